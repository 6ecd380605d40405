# SPDX-License-Identifier: BSD-3-Clause
"""The targets for speed that a GPU must meet."""

from statistics import median
from typing import Callable, Dict, Iterator, List, NamedTuple

from common import BARE, KERNEL, MET, MISSED, NOT_MEASURED, SAFE, STOCK, Record
from workloads import LARGE, SMALL, Workload, all_workloads

UNDECIDED = "undecided"

# Seconds per operation, by column; one figure for each turn.
Seconds = Dict[str, List[float]]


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
        0.99,
        lambda w: w.group == "bandwidth" and w.size >= LARGE,
    ),
    Target("every workload", STOCK, 0.97, lambda w: True),
]


def verdict_on(target: Target, seconds: Seconds) -> str:
    """Only a ratio that holds for every pair of turns decides."""
    ours, theirs = seconds[target.ours], seconds[target.against]
    if min(len(ours), len(theirs)) < 2:
        return UNDECIDED
    if min(theirs) / max(ours) >= target.least:
        return MET
    return MISSED if max(theirs) / min(ours) < target.least else UNDECIDED


def judge(by_name: Dict[str, Seconds]) -> Iterator[Record]:
    """A target is met only if each of its workloads meets it."""
    for target in TARGETS:
        covered = {
            w.name: by_name[w.name]
            for w in all_workloads(quick=False)
            if target.covers(w)
            and {target.ours, target.against} <= set(by_name.get(w.name, {}))
        }
        found = {name: verdict_on(target, covered[name]) for name in covered}
        ratios = [
            median(seconds[target.against]) / median(seconds[target.ours])
            for seconds in covered.values()
        ]
        yield {
            "target": target.name,
            "with": target.ours,
            "against": target.against,
            "least": target.least,
            "worst": min(ratios, default=None),
            "workloads": len(found),
            "below": [name for name in found if found[name] == MISSED],
            "undecided": [name for name in found if found[name] == UNDECIDED],
            "verdict": min(
                found.values(),
                key=[MISSED, UNDECIDED, MET].index,
                default=NOT_MEASURED,
            ),
        }
