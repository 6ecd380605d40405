# SPDX-License-Identifier: BSD-3-Clause
"""Usage: python beside_stock.py [PATH_OF_UCX_CUDA_SAFE]

Runs kv_cache.py on stock UCX and on cuda_safe, with each of PyTorch's two usual
allocators, and prints what differs. It fails if a run fails, or if cuda_safe
did not carry its reads.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = [sys.executable, str(Path(__file__).with_name("kv_cache.py"))]
ALLOCATORS = {"caching": False, "expandable": True}
ROW = "{:<12}{:<11}{:<10}{:>12}{:>21}"


def run(wrapper: list[str], expandable: bool) -> str:
    settings = {
        "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}",
        "UCX_PROTO_INFO": "used",
        "CUDASIM_REPORT": "1",
    }
    if wrapper:
        settings["UCX_CUDA_IPC_SAFE_REPORT"] = "y"
    done = subprocess.run(
        wrapper + EXAMPLE,
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(f"{done.stdout}\nkv_cache.py ended with {done.returncode}")
    return done.stdout


def find(pattern: str, output: str) -> str:
    found = re.search(pattern, output, re.DOTALL)
    return found[1] if found else "unknown"


def route(output: str) -> str:
    """The transport in UCX's own table of the protocols that it used."""
    return find(r"remote memory read.*?\| (\w+)/\S+ *\|\n", output)


def submissions(output: str) -> str:
    """The simulator counts them for any route. On a GPU only cuda_safe does."""
    calls = re.findall(r" (?:cuMemcpy\w*|cuLaunchKernel)=(\d+)", output)
    if calls:
        return str(sum(map(int, calls)))
    return find(r" batches=(\d+)", output)


def main() -> None:
    tool = sys.argv[1] if len(sys.argv) > 1 else "ucx-cuda-safe"
    sides = {"stock": [], "cuda_safe": [tool, "run", "--require", "--"]}

    titles = "Allocator", "UCX", "Route", "Submissions", "Held after the kill"
    print(ROW.format(*titles), flush=True)
    for allocator, expandable in ALLOCATORS.items():
        for side, wrapper in sides.items():
            output = run(wrapper, expandable)
            held = find(r"held after the kill: (\d+ MiB)", output)
            cells = allocator, side, route(output), submissions(output), held
            print(ROW.format(*cells), flush=True)

            size = find(r"blocks, (\d+) bytes", output)
            if wrapper and f" get_bytes={size} " not in output:
                sys.exit(f"{output}\ncuda_safe did not carry the {size} bytes")
    print("Each run", find(r"(read \d+ blocks.*?correct)", output) + ".")


if __name__ == "__main__":
    main()
