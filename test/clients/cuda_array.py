# SPDX-License-Identifier: BSD-3-Clause
"""Two mpi4py ranks exchange buffers that have only __cuda_array_interface__.

Usage: mpirun -n 2 python cuda_array.py BYTES [--async | --pool]

Each rank uploads BYTES, sends them, receives as many, and downloads and
compares those. --async takes the buffers from the default pool, and --pool
from an exportable one. The caller checks the route.
"""

import ctypes
import random
import sys
from typing import Any

driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    result = getattr(driver, name)(*arguments)
    if result != 0:
        raise RuntimeError(f"{name} answered {result}")


def exportable_pool() -> ctypes.c_void_p:
    # CUmemPoolProps: pinned, shared by descriptor, on a device, the first.
    properties = (ctypes.c_uint32 * 22)(1, 1, 1, 0)
    pool = ctypes.c_void_p()
    call("cuMemPoolCreate", ctypes.byref(pool), properties)
    return pool


class DeviceArray:
    """What CuPy, Numba and PyTorch look like to mpi4py."""

    def __init__(self, size: int) -> None:
        self.size = ctypes.c_size_t(size)
        self.address = ctypes.c_uint64()
        if "--async" in sys.argv:
            call("cuMemAllocAsync", ctypes.byref(self.address), self.size, None)
            call("cuCtxSynchronize")
        elif "--pool" in sys.argv:
            where = ctypes.byref(self.address)
            pool = exportable_pool()
            call("cuMemAllocFromPoolAsync", where, self.size, pool, None)
            call("cuCtxSynchronize")
        else:
            call("cuMemAlloc_v2", ctypes.byref(self.address), self.size)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address.value, False),
        }

    def upload(self, data: bytes) -> None:
        call("cuMemcpyHtoD_v2", self.address, data, self.size)
        call("cuCtxSynchronize")

    def download(self) -> bytes:
        data = ctypes.create_string_buffer(self.size.value)
        call("cuMemcpyDtoH_v2", data, self.address, self.size)
        return data.raw

    def free(self) -> None:
        call("cuMemFree_v2", self.address)


class HostArray:
    """Pageable memory, with the same methods."""

    def __init__(self, size: int) -> None:
        self.data = ctypes.create_string_buffer(size)
        self.address = ctypes.c_uint64(ctypes.addressof(self.data))

    def upload(self, data: bytes) -> None:
        self.data.raw = data

    def download(self) -> bytes:
        return self.data.raw


def use_first_gpu() -> None:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)


def pattern(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


def main() -> None:
    size = int(sys.argv[1])
    use_first_gpu()
    from mpi4py import (
        MPI,
    )  # Importing it starts MPI, which looks for a context.

    world = MPI.COMM_WORLD
    peer = 1 - world.rank
    outgoing: Any = DeviceArray(size)
    incoming: Any = DeviceArray(size)

    outgoing.upload(pattern(world.rank, size))
    world.Sendrecv(outgoing, peer, recvbuf=incoming, source=peer)
    if incoming.download() != pattern(peer, size):
        print(f"rank {world.rank}: wrong bytes", file=sys.stderr)
        world.Abort(1)

    world.Barrier()
    outgoing.free()
    incoming.free()


if __name__ == "__main__":
    main()
