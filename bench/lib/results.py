# SPDX-License-Identifier: BSD-3-Clause
"""The timings of a workload, and the targets that a GPU must meet."""

import statistics
from typing import Callable, Dict, Iterator, List, NamedTuple

import common
from common import BARE, KERNEL, SAFE, STOCK, Record
from workloads import LARGE, SMALL, Workload


class Result:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        # Seconds per operation, by transport; one sample per run.
        self.samples: Dict[str, List[float]] = {}

    def median(self, transport: str) -> float:
        return statistics.median(self.samples[transport])

    def spread(self, transport: str) -> float:
        """From the fastest run to the slowest, as a share of the median."""
        samples = self.samples[transport]
        return (max(samples) - min(samples)) / self.median(transport)

    def ratio(self, other: str, ours: str = SAFE) -> float:
        """Above 1 where cuda_safe is the faster."""
        return self.median(other) / self.median(ours)


class Target(NamedTuple):
    name: str
    against: str
    least: float
    covers: Callable[[Workload], bool]
    ours: str = SAFE


TARGETS = [
    Target(
        "message rate up to 64 KiB",
        STOCK,
        5,
        lambda w: w.group == "bandwidth" and w.size <= SMALL,
        KERNEL,
    ),
    Target(
        "scattered pieces", STOCK, 10, lambda w: w.group == "scattered", KERNEL
    ),
    Target("latency", STOCK, 1, lambda w: w.group == "latency"),
    Target(
        "bandwidth from 16 MiB",
        BARE,
        0.98,
        lambda w: w.group == "bandwidth" and w.size >= LARGE,
    ),
    Target("every workload", STOCK, 0.97, lambda w: True),
]


def judge(results: List[Result]) -> Iterator[Record]:
    """A target is met only if its worst workload meets it."""
    for target in TARGETS:
        ratios = {
            result.workload.name: result.ratio(target.against, target.ours)
            for result in results
            if target.covers(result.workload) and target.ours in result.samples
        }
        below = sorted(name for name in ratios if ratios[name] < target.least)
        verdict = common.MISSED if below else common.MET
        yield {
            "target": target.name,
            "with": target.ours,
            "against": target.against,
            "least": target.least,
            "worst": min(ratios.values(), default=None),
            "workloads": len(ratios),
            "below": below,
            "verdict": verdict if ratios else common.NOT_MEASURED,
        }
