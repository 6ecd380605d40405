#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Runs unmodified ucx_perftest and checks its route. It checks no data.

`compare` starts this in place of the measuring program, with the same request
(src/tools/measure/measure.h). A workload is a test and its options, such as
tag_bw,s=8,n=100.
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import List

import common
import protocols
from common import SAFE, BenchError

ANSWERS = 3  # CIS_PROBE_FD
LAUNCH = 'source "$0" && run_perftest "$@"'


def check_choices(transport: str, directory: str) -> None:
    tables = protocols.read_logs(directory)
    if not tables:
        raise BenchError("wrong route: UCP chose no protocol for device memory")
    for operation, choices in tables.items():
        for choice in choices:
            if transport + "/" not in choice.lanes:
                raise BenchError(
                    f"wrong route: UCP avoids {transport} for {operation} "
                    f"of {choice.sizes} bytes, but '{choice.protocol}'"
                )


def check_counters(output: str, operations: int, size: int) -> None:
    """The warm-up comes on top, so these are lower limits."""

    def total(names: str) -> int:
        return sum(map(int, re.findall(rf" (?:{names})=(\d+)", output)))

    carried = total("put_bytes|get_bytes")
    trouble = total("fallbacks|failed_ops")
    if carried < size or total("put_ops|get_ops") < operations or trouble:
        raise BenchError(
            f"wrong route: {SAFE} carried {carried} of {size} bytes for "
            f"ucx_perftest, with {trouble} fallbacks and failures"
        )


def measure(transport: str, workloads: List[str]) -> List[str]:
    """Returns an answer for each workload."""
    launch = os.path.join(os.environ["CIS_SOURCE_DIR"], "test/apps/launch.sh")
    tests = [re.sub(r",(\w)=", r" -\1 ", workload) for workload in workloads]
    with tempfile.TemporaryDirectory() as directory:
        batch = Path(directory, "batch")
        batch.write_text("".join(f"w{i} -t {t}\n" for i, t in enumerate(tests)))
        options = ["-m", "cuda", "-f", "-v", "-b", str(batch)]
        output = common.run(
            ["bash", "-c", LAUNCH, launch, *options],
            {
                **os.environ,
                **protocols.log_settings(directory),
                "CIS_APP_TIMEOUT": str(common.TIME_LIMIT - 10),
                "UCX_CUDA_IPC_SAFE_REPORT": "y",
            },
        )
        check_choices(transport, directory)

    # The first column has the iterations, and the last their overall rate.
    results = re.findall(r"^w\d+, *(\d+),.*,(\d+)$", output, re.MULTILINE)
    if len(results) != len(workloads):
        raise BenchError("ucx_perftest left out results:\n" + output[-2000:])
    counts = [int(count) for count, _ in results]
    if transport == SAFE:
        sizes = map(int, re.findall(r",s=(\d+)", " ".join(workloads)))
        total = sum(count * size for count, size in zip(counts, sizes))
        check_counters(output, sum(counts), total)
    return [
        f"operations={count}\tseconds={count / max(1, int(rate))}"
        for count, (_, rate) in zip(counts, results)
    ]


def main(request: str) -> int:
    _, _, transport, *workloads = request.split()
    with open(ANSWERS, "w", encoding="utf-8") as answers:
        try:
            print(*measure(transport, workloads), sep="\n", file=answers)
        except BenchError as error:
            print("error=" + " ".join(str(error).split()), file=answers)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
