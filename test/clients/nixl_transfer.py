# SPDX-License-Identifier: BSD-3-Clause
"""Moves a KV cache between NIXL agents, block by block, and compares each byte.

Usage: python nixl_transfer.py [--host | --pool | --container | LIBUCP]

The first process reads the second's cache and writes another back. It then
kills the second, starts it again under the same name, and does the same with
new data. With UCX_CUDA_IPC_SAFE_REPORT=y it must report 2 * SIZE as put_bytes
and as get_bytes. Given a LIBUCP, it first opens a context of that other UCX,
as MPI would. --host puts its own cache in host memory, and --pool takes both
from exportable pools. --container, for root, starts the second in a container,
and only once.
"""

import ctypes
import importlib.metadata
import importlib.util
import multiprocessing
import random
import sys
import types
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cuda_array import DeviceArray, HostArray, pattern, use_first_gpu

# NIXL needs PyTorch only to recognise tensors.
if importlib.util.find_spec("torch") is None:
    sys.modules["torch"] = types.ModuleType("torch")
    sys.modules["torch"].__dict__["Tensor"] = type("Tensor", (), {})

BLOCK, BLOCKS = 4096, 4096
SIZE = BLOCK * BLOCKS
# Block i of the first process is block PLACES[i] of the second.
PLACES = random.Random(0).sample(range(BLOCKS), BLOCKS)


def gathered(data: bytes) -> bytes:
    return b"".join(data[i * BLOCK : (i + 1) * BLOCK] for i in PLACES)


def segment(cache: DeviceArray | HostArray) -> str:
    return "DRAM" if isinstance(cache, HostArray) else "VRAM"


def start(
    name: str, on_host: bool = False, has_thread: bool = True
) -> tuple[Any, Any]:
    from nixl_cu12 import nixl_agent, nixl_agent_config

    use_first_gpu()
    config = nixl_agent_config(enable_prog_thread=has_thread, backends=[])
    agent = nixl_agent(name, config)
    # Handling errors takes TCP, and UCX 1.20 cannot reach itself by loopback.
    has_tcp = not importlib.metadata.version("nixl-cu12").startswith("0.")
    mode = "peer" if has_tcp else "none"
    agent.create_backend("UCX", {"ucx_error_handling_mode": mode})
    cache = HostArray(SIZE) if on_host else DeviceArray(SIZE)
    agent.register_memory([(cache.address.value, SIZE, 0, "")], segment(cache))
    return agent, cache


def target(pipe: Connection, seed: int) -> None:
    agent, cache = start("target")
    cache.upload(pattern(seed, SIZE))
    pipe.send((agent.get_agent_metadata(), cache.address.value))
    pipe.recv()
    pipe.send(gathered(cache.download()) == pattern(seed + 10, SIZE))
    pipe.recv()  # Until it is killed.


def exchange(
    agent: Any, cache: DeviceArray | HostArray, seed: int, is_restart: bool
) -> None:
    context = multiprocessing.get_context("spawn")
    if "--container" in sys.argv:
        context.set_executable(
            str(Path(__file__).with_name("python-in-container"))
        )
    pipe, far = context.Pipe()
    other = context.Process(target=target, args=(far, seed), daemon=True)
    other.start()
    far.close()
    metadata, remote = pipe.recv()
    # Not right after the kill: NIXL 1.3 could then close the endpoint twice,
    # here and from its error callback.
    if is_restart:
        agent.remove_remote_agent("target")
    peer = agent.add_remote_agent(metadata)

    def blocks(base: int, places: Any, kind: str) -> Any:
        spans = [(base + place * BLOCK, BLOCK, 0) for place in places]
        return agent.get_xfer_descs(spans, kind)

    def move(operation: str) -> None:
        mine = blocks(cache.address.value, range(BLOCKS), segment(cache))
        theirs = blocks(remote, PLACES, "VRAM")
        handle = agent.initialize_xfer(operation, mine, theirs, peer)
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)
        if state != "DONE":
            sys.exit(f"{operation} ended as {state}")

    move("READ")
    if cache.download() != gathered(pattern(seed, SIZE)):
        sys.exit("READ delivered wrong bytes")
    cache.upload(pattern(seed + 10, SIZE))
    move("WRITE")
    pipe.send("written")
    if not pipe.recv():
        sys.exit("WRITE delivered wrong bytes")

    if is_restart:
        agent.remove_remote_agent(peer)
    other.kill()
    other.join()


def open_other_ucx(libucp: str) -> None:
    tag_feature = (ctypes.c_uint64 * 32)(1, 1)
    context = ctypes.byref(ctypes.c_void_p())
    if ctypes.CDLL(libucp).ucp_init_version(1, 16, tag_feature, None, context):
        sys.exit("the other UCX does not start")


def main() -> None:
    for libucp in sys.argv[1:]:
        if not libucp.startswith("--"):
            open_other_ucx(libucp)
    agent, cache = start("initiator", on_host="--host" in sys.argv)
    exchange(agent, cache, seed=1, is_restart=False)
    if "--container" not in sys.argv:
        exchange(agent, cache, seed=2, is_restart=True)
    print(f"read and wrote {BLOCKS} blocks correctly")


if __name__ == "__main__":
    main()
