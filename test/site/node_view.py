# SPDX-License-Identifier: BSD-3-Clause
"""Prints what each rank of a host-only job sees of its node.

A program picks its GPU by its rank on the node, so that must not change.
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
node = world.Split_type(MPI.COMM_TYPE_SHARED)
window = MPI.Win.Allocate_shared(8, comm=world)
window.Fence()
memoryview(window.tomemory())[0] = 10 + world.rank
window.Fence()
neighbour = memoryview(window.Shared_query(1 - world.rank)[0])[0]
window.Free()

views = world.gather(f"{node.rank} of {node.size} reads {neighbour}")
if views is not None:
    print(*views, sep=", ")
