# SPDX-License-Identifier: BSD-3-Clause
"""Two NIXL agents, in two processes, read and write each other's GPU memory.

Usage: python nixl_transfer.py

Every byte is compared. With UCX_CUDA_IPC_SAFE_REPORT=y, the first process must
report SIZE as both put_bytes and get_bytes. No test runs this, because NIXL's
wheel needs a module of its own; see docs/mpi-and-nixl.md.
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection
from typing import Any

from cuda_array import DeviceArray, pattern, use_first_gpu
from nixl_cu12 import nixl_agent

SIZE = 8 << 20


def start(name: str) -> tuple[Any, DeviceArray, list[tuple[int, int, int]]]:
    use_first_gpu()
    agent = nixl_agent(name)
    array = DeviceArray(SIZE)
    agent.register_memory([(array.address.value, SIZE, 0, "")], "VRAM")
    return agent, array, [(array.address.value, SIZE, 0)]


def target(pipe: Connection) -> None:
    agent, array, region = start("target")
    array.upload(pattern(1, SIZE))
    pipe.send((agent.get_agent_metadata(), region))
    pipe.recv()
    if array.download() != pattern(2, SIZE):
        sys.exit("WRITE delivered wrong bytes")


def initiator(pipe: Connection) -> None:
    agent, array, region = start("initiator")
    metadata, remote = pipe.recv()
    peer = agent.add_remote_agent(metadata)

    def move(operation: str) -> None:
        mine, theirs = (
            agent.get_xfer_descs(r, "VRAM") for r in (region, remote)
        )
        handle = agent.initialize_xfer(operation, mine, theirs, peer)
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)
        if state != "DONE":
            sys.exit(f"{operation} ended as {state}")

    move("READ")
    if array.download() != pattern(1, SIZE):
        sys.exit("READ delivered wrong bytes")
    array.upload(pattern(2, SIZE))
    move("WRITE")
    agent.remove_remote_agent(peer)
    pipe.send("done")


def main() -> None:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    other = context.Process(target=target, args=(far,), daemon=True)
    other.start()
    far.close()
    initiator(near)
    other.join()
    if other.exitcode != 0:
        sys.exit("the target failed")
    print(f"read and wrote {SIZE} bytes correctly")


if __name__ == "__main__":
    main()
