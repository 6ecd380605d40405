# SPDX-License-Identifier: BSD-3-Clause
"""Runs unmodified ucx_perftest and checks its route. It checks no data."""

import os
import re
import tempfile
from pathlib import Path
from typing import List

import common
import protocols
from common import SAFE, BenchError, Record
from workloads import Workload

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


def measure(transport: str, workloads: List[Workload]) -> List[Record]:
    launch = os.path.join(os.environ["CIS_SOURCE_DIR"], "test/apps/launch.sh")
    with tempfile.TemporaryDirectory() as directory:
        batch = Path(directory, "batch")
        batch.write_text(
            "".join(f"w{i} {w.argument}\n" for i, w in enumerate(workloads))
        )
        output = common.run(
            [
                "bash",
                "-c",
                LAUNCH,
                launch,
                "-m",
                "cuda",
                "-f",
                "-v",
                "-b",
                str(batch),
            ],
            common.environment(
                transport,
                CIS_APP_TIMEOUT=str(common.TIME_LIMIT - 10),
                UCX_CUDA_IPC_SAFE_REPORT="y",
                **common.FORCE_IPC,
                **protocols.log_settings(directory),
            ),
        )
        check_choices(transport, directory)

    # The first column has the iterations, and the last their overall rate.
    results = re.findall(r"^w\d+, *(\d+),.*,(\d+)$", output, re.MULTILINE)
    if len(results) != len(workloads):
        raise BenchError("ucx_perftest left out results:\n" + output[-2000:])
    counts = [int(count) for count, _ in results]
    if transport == SAFE:
        size = sum(n * w.size for n, w in zip(counts, workloads))
        check_counters(output, sum(counts), size)
    return [
        {"operations": count, "seconds": count / max(1, int(rate))}
        for count, (_, rate) in zip(counts, results)
    ]
