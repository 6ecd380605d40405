# SPDX-License-Identifier: BSD-3-Clause
"""Usage: python nixl_lifetimes.py kept|renewed|objects

An owner gives up its GPU memory and takes new memory, round after round. In
each round a reader that stays connected reads SIZE bytes and compares them,
and then waits until the memory that the owner gave up has come back.

  kept     sleep and wake as in vLLM, under one registration and one handshake
  renewed  the same, with a new registration and handshake after each wake
  objects  a tensor, a registration and a handshake for each round, as in Ray
"""

import ctypes
import multiprocessing
import sys
import time
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint64
from multiprocessing.connection import Connection
from typing import Any

import torch
from cuda_array import call, pattern
from nixl import nixl_agent, nixl_agent_config

SIZE, BLOCK, ROUNDS = 16 << 20, 64 << 10, 4
MODE = sys.argv[1]

# What the owner offers in a round: an address, and a new handshake or None.
Offers = Iterator[tuple[int, bytes | None]]


def start(name: str) -> Any:
    torch.cuda.synchronize()
    agent = nixl_agent(name, nixl_agent_config(backends=[]))
    # vLLM gives UCX these two settings when its sleep mode is on.
    sleeping = {"engine_config": "RCACHE_ENABLE=n,TLS=^cuda_ipc"}
    agent.create_backend("UCX", {} if MODE == "objects" else sleeping)
    return agent


def wake(address: c_uint64) -> None:
    pinned_by_fd_on_device = (ctypes.c_int * 8)(1, 1, 1, 0)
    read_write_on_device = (ctypes.c_int * 3)(1, 0, 3)
    chunk, size, zero = c_uint64(), c_size_t(SIZE), c_uint64(0)

    call("cuMemCreate", byref(chunk), size, pinned_by_fd_on_device, zero)
    call("cuMemMap", address, size, zero, chunk, zero)
    call("cuMemRelease", chunk)
    call("cuMemSetAccess", address, size, read_write_on_device, c_size_t(1))


def sleeper(agent: Any) -> Offers:
    address, size, zero = c_uint64(), c_size_t(SIZE), c_uint64(0)
    call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
    cache = [(address.value, SIZE, 0, "")]

    for turn in range(ROUNDS):
        wake(address)
        metadata = None
        if turn == 0 or MODE == "renewed":
            registration = agent.register_memory(cache, "VRAM")
            metadata = agent.get_agent_metadata()
        yield address.value, metadata
        if MODE == "renewed":
            agent.deregister_memory(registration)
        call("cuMemUnmap", address, size)
        yield 0, None


def object_store(agent: Any) -> Offers:
    for _ in range(ROUNDS):
        tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
        registration = agent.register_memory(tensor)
        yield tensor.data_ptr(), agent.get_agent_metadata()
        agent.deregister_memory(registration)
        del tensor
        torch.cuda.empty_cache()
        yield 0, None


def own(reader: Connection) -> None:
    agent = start("owner")
    offers = object_store(agent) if MODE == "objects" else sleeper(agent)
    reader.send("started")
    while True:
        seed = reader.recv()
        address, metadata = next(offers)
        if address:
            data = pattern(seed, SIZE)
            call("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(SIZE))
            torch.cuda.synchronize()
        reader.send((address, metadata))


def read(agent: Any, local: int, remote: int) -> None:
    def blocks(base: int) -> Any:
        spans = [(base + at, BLOCK, 0) for at in range(0, SIZE, BLOCK)]
        return agent.get_xfer_descs(spans, "VRAM")

    handle = agent.initialize_xfer(
        "READ", blocks(local), blocks(remote), "owner"
    )
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)
    if state != "DONE":
        sys.exit(f"the read ended as {state}")


def wait_until_free(before: int) -> None:
    deadline = time.monotonic() + 20
    while (held := before - torch.cuda.mem_get_info()[0]) >= SIZE // 2:
        if time.monotonic() > deadline:
            sys.exit(f"{held} bytes that the owner gave up are still held")
        time.sleep(0.01)


def main() -> None:
    fork = multiprocessing.get_context("fork")
    owner, far_end = fork.Pipe()
    process = fork.Process(target=own, args=(far_end,), daemon=True)
    process.start()
    far_end.close()

    cache = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    agent = start("reader")
    agent.register_memory(cache)
    owner.recv()
    before = torch.cuda.mem_get_info()[0]

    for seed in range(ROUNDS):
        owner.send(seed)
        address, metadata = owner.recv()
        if metadata is not None:
            if seed > 0:
                agent.remove_remote_agent("owner")
            agent.add_remote_agent(metadata)
        read(agent, cache.data_ptr(), address)
        if cache.cpu().numpy().tobytes() != pattern(seed, SIZE):
            sys.exit(f"round {seed} delivered wrong bytes")
        owner.send(None)
        owner.recv()
        wait_until_free(before)

    agent.remove_remote_agent("owner")
    process.kill()
    print(f"read {ROUNDS * SIZE} bytes correctly, and all memory came back")


if __name__ == "__main__":
    main()
