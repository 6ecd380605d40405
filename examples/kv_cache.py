# SPDX-License-Identifier: BSD-3-Clause
"""Moves a paged KV cache between two processes, with PyTorch and NIXL.

Usage: ucx-cuda-safe run -- python kv_cache.py

A prefill process owns a cache. The decode process reads its blocks into other
places of its own, compares every byte, and kills the prefill process. It then
says how much of the dead process's GPU memory is still occupied. Nothing here
knows of cuda_safe, so without the wrapper the same program runs on stock UCX.
"""

import multiprocessing
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
from nixl import nixl_agent, nixl_agent_config

# A block holds the keys and values of 16 tokens, for 8 heads of 128 numbers.
LAYERS, BLOCKS, BLOCK_SHAPE = 8, 128, (2, 16, 8, 128)
MIB = 1 << 20
PATIENCE = 3  # Seconds for the memory to come back.


def start(name: str, contents: Any) -> tuple[Any, Any]:
    cache = contents.cuda()
    torch.cuda.synchronize()
    agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
    agent.register_memory(cache)
    return agent, cache


def blocks(agent: Any, cache: Any, order: list[int]) -> Any:
    return agent.get_xfer_descs([layer[i] for layer in cache for i in order])


def occupied() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def prefill(contents: Any, decode: Connection) -> None:
    decode.recv()
    agent, cache = start("prefill", contents)
    where = blocks(agent, cache, list(range(BLOCKS)))
    decode.send((agent.get_agent_metadata(), agent.get_serialized_descs(where)))
    decode.recv()  # Until it is killed.


def main() -> None:
    # The simulated driver runs no kernels, so the host makes the contents.
    expected = torch.randn(LAYERS, BLOCKS, *BLOCK_SHAPE, dtype=torch.half)

    # A process may fork only before it has used CUDA.
    fork = multiprocessing.get_context("fork")
    pipe, far_end = fork.Pipe()
    owner = fork.Process(target=prefill, args=(expected, far_end), daemon=True)
    owner.start()
    far_end.close()

    agent, cache = start("decode", torch.zeros_like(expected))
    before = occupied()
    pipe.send("allocate")
    metadata, remote = pipe.recv()

    # Block i of the prefill process becomes block table[i] here.
    table = torch.randperm(BLOCKS).tolist()
    read = agent.initialize_xfer(
        "READ",
        blocks(agent, cache, table),
        agent.deserialize_descs(remote),
        agent.add_remote_agent(metadata),
    )
    state = agent.transfer(read)
    while state == "PROC":
        state = agent.check_xfer_state(read)
    agent.release_xfer_handle(read)
    if state != "DONE":
        sys.exit(f"the read ended as {state}")

    found = cache.cpu()[:, table]
    if not torch.equal(found.view(torch.uint8), expected.view(torch.uint8)):
        sys.exit("the read delivered wrong bytes")
    print(f"read {LAYERS * BLOCKS} blocks, {cache.nbytes} bytes, all correct")

    owner.kill()
    owner.join()
    deadline = time.monotonic() + PATIENCE
    while occupied() > before and time.monotonic() < deadline:
        time.sleep(0.05)
    print(f"held after the kill: {max(occupied() - before, 0) // MIB} MiB")


if __name__ == "__main__":
    main()
