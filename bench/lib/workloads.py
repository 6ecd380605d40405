# SPDX-License-Identifier: BSD-3-Clause
"""The timed workloads. One pair of processes runs a whole group."""

from typing import Iterator, NamedTuple

from common import KIB, MIB, argument, size_name

WINDOW = 64
OPS = ("put", "get", "tag")
SIZES = [8, 64, 512, 4 * KIB, 16 * KIB] + [64 * KIB << 2 * n for n in range(7)]
SMALL, LARGE = 64 * KIB, 16 * MIB  # Where the targets end and start.


class Workload(NamedTuple):
    group: str
    op: str
    size: int
    argument: str
    detail: str = ""

    @property
    def name(self) -> str:
        name = f"{self.group} {self.op} {size_name(self.size)}"
        return f"{name}, {self.detail}" if self.detail else name


def own_workloads(quick: bool) -> Iterator[Workload]:
    def make(
        group: str, op: str, size: int, detail: str = "", **fields: int
    ) -> Workload:
        fields.setdefault("window", WINDOW)
        # Enough memory to defeat the GPU's cache with large pieces.
        fields.setdefault("pieces", max(2, min(4 * WINDOW, 256 * MIB // size)))
        fields.setdefault("random", 1)
        fields.setdefault("milliseconds", 0 if quick else 50)
        return Workload(
            group, op, size, argument(op, size=size, **fields), detail
        )

    for op in OPS:
        for size in [8] if quick else [8, SMALL]:
            yield make("latency", op, size, window=1)

    for op in OPS:
        for size in [8, 4 * KIB, SMALL] if quick else SIZES:
            yield make("bandwidth", op, size)

    count = 300 if quick else 100000
    for op in ("put", "get"):
        detail = f"{count:,} pieces"
        yield make(
            "scattered", op, 45 * KIB, detail, window=count, pieces=count
        )

    # The time is what is left to wait after a millisecond without a call.
    yield make(
        "overlap",
        "get",
        4 * KIB,
        "after 1 ms",
        window=32,
        compute=1,
        rounds=4 if quick else 200,
        milliseconds=0,
    )

    for count in [2] if quick else [1, 2, 4, 8]:
        for op in ("put", "tag"):
            yield make(
                "threads", op, 4 * KIB, f"{count} at once", threads=count
            )

    # A tag message also registers, packs and unpacks inside the timed part.
    count = 4 if quick else 64
    yield make(
        "first-touch",
        "tag",
        2 * MIB,
        window=1,
        pieces=count,
        allocations=count,
        fresh=1,
        random=0,
    )

    for count in [10, 100] if quick else [10, 100, 1000, 10000]:
        for op in ("get", "tag"):
            yield make(
                "cached",
                op,
                4 * KIB,
                f"{count:,} allocations",
                pieces=max(count, 4 * WINDOW),
                allocations=count,
            )


def perftest_workloads(quick: bool) -> Iterator[Workload]:
    for test in ("tag_lat", "tag_bw", "ucp_put_bw", "ucp_get"):
        for size in [SMALL] if quick else [8, SMALL, LARGE]:
            count = 20 if quick else 500 if size == LARGE else 10000
            options = {"s": size, "n": count, "w": count // 10}
            if test != "tag_lat":
                options["O"] = WINDOW
            yield Workload("perftest", test, size, argument(test, **options))


def all_workloads(quick: bool) -> Iterator[Workload]:
    yield from own_workloads(quick)
    yield from perftest_workloads(quick)
