# SPDX-License-Identifier: BSD-3-Clause
"""Sends GPU tensors between two Ray actors over NIXL, and checks every byte.

Usage: python ray_job.py, on a running cluster with two GPUs in one node

Ray starts the actors, so a wrapper around this script would not reach them.
RUNTIME_ENV puts it around each actor. ucx-cuda-safe must be on the nodes' PATH.
"""

import json
import subprocess
import sys
import time
from typing import Any

import ray
import torch

RUNTIME_ENV = {"py_executable": "ucx-cuda-safe run --require -- python"}
OBJECTS, SIZE = 8, 16 << 20
PATIENCE = 30  # Seconds for Ray to drop an object and the memory to come back.


def contents(seed: int) -> Any:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (SIZE,), dtype=torch.uint8, generator=generator)


class Worker:
    def make(self, seed: int) -> Any:
        return contents(seed).cuda()

    def check(self, tensor: Any, seed: int) -> bool:
        return bool(
            tensor.is_cuda and torch.equal(tensor.cpu(), contents(seed))
        )

    def occupied(self) -> int:
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        return int(total - free)


def main() -> None:
    ray.init(address="auto", runtime_env=RUNTIME_ENV)
    ray.method(tensor_transport="nixl")(Worker.make)
    actor = ray.remote(num_gpus=1)(Worker)
    sender, receiver = actor.remote(), actor.remote()
    before = ray.get(sender.occupied.remote())

    for seed in range(OBJECTS):
        if not ray.get(receiver.check.remote(sender.make.remote(seed), seed)):
            sys.exit(f"object {seed} has wrong bytes")
    print(f"moved {OBJECTS} objects, {OBJECTS * SIZE} bytes, all correct")

    deadline = time.monotonic() + PATIENCE
    while True:
        held = ray.get(sender.occupied.remote()) - before
        if held < SIZE or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    print(f"held on the sender's GPU: {max(held, 0) >> 20} MiB")

    status = subprocess.check_output(["ucx-cuda-safe", "status", "--json"])
    total = json.loads(status)["total"]
    print(
        "cuda_safe read {get_bytes} bytes, {fallbacks} fallbacks".format(
            **total
        )
    )


if __name__ == "__main__":
    main()
