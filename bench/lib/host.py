# SPDX-License-Identifier: BSD-3-Clause
"""Counts the host work of both transports, and judges it by the targets."""

import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

import callgrind
import common
from common import KIB, SAFE, STOCK, BenchError, Options, Record, argument

WINDOW = 64
DELAY = "Median microseconds until the last copy starts"

# The operation, its name, and the most submissions for a window.
TAG_WINDOWS = (("tag", "posted ahead", 13), ("unexpected", "unexpected", 3))

# For most cases time passes in turns, so that neither valgrind nor a busy
# machine changes a count.
BY_TURNS = {
    "UCX_CUDA_IPC_SAFE_GATHER_TIME": "3600s",
    "UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT": "60s",
}


class Case(NamedTuple):
    kind: str
    name: str
    argument: str
    most_submissions: float = 0
    by_clock: bool = False

    def settings(self) -> Tuple[bool, bool]:
        """Cases that agree in these can share their processes."""
        return self.kind == "kernel", self.by_clock


class Row(NamedTuple):
    """A figure per operation, and its target if it has one."""

    what: str
    case: str
    safe: float
    stock: Optional[float]  # None if it cannot do that.
    target: str = ""
    limit: float = 0
    strict: bool = False

    def verdict(self) -> str:
        if not self.target:
            return ""
        met = self.safe < self.limit if self.strict else self.safe <= self.limit
        return common.MET if met else common.MISSED


Figures = Dict[str, Dict[str, Record]]  # By case, then by transport.


def cases(quick: bool) -> Iterator[Case]:
    window = {"window": WINDOW, "pieces": (2 if quick else 8) * WINDOW}
    sizes = [4 * KIB] if quick else [8, 4 * KIB, 64 * KIB]

    for op in ("put", "get"):
        for random, order in enumerate(("ascending", "random")):
            for size in sizes:
                yield Case(
                    "window",
                    f"{op} {common.size_name(size)}, window, {order}",
                    argument(op, size=size, random=random, **window),
                    0.05,
                )
    lone = {"size": 4 * KIB, "pieces": 256, "random": 1}
    for op in ("put", "get"):
        yield Case("lone", f"{op}, lone", argument(op, **lone))
    for name, fields in [
        ("lone, one empty poll", dict(lone, empty_polls=1)),
        ("window, always one buffer", dict(window, size=4 * KIB, pieces=1)),
        (
            "window, too large to gather",
            dict(window, size=1025 * KIB, pieces=64),
        ),
    ]:
        yield Case("no target", "put, " + name, argument("put", **fields))
    for op, name, most in TAG_WINDOWS:
        yield Case(
            "tag",
            f"tag, {name}",
            argument(op, size=4 * KIB, random=1, **window),
            most / WINDOW,
        )
    yield Case("lone tag", "tag, lone", argument("tag", **lone))
    yield Case(
        "no target",
        "tag, lone, one empty poll",
        argument("tag", empty_polls=1, **lone),
    )
    yield Case(
        "keys",
        "keys, pack, unpack and release",
        argument("keys", pieces=10, allocations=10, random=1, rounds=1000),
    )
    yield Case(
        "chunked",
        "keys, the same over two chunks",
        argument("keys", chunked=1, rounds=100),
    )


def gathering_cases(quick: bool) -> Iterator[Case]:
    def scattered(op: str, size: int, count: int, **more: int) -> str:
        return argument(
            op, size=size, window=count, pieces=count, random=1, **more
        )

    yield Case(
        "gathering",
        "scattered, 1,024 gets of 128 KiB",
        scattered("get", 128 * KIB, 1024),
        64 / 1024,
    )
    yield Case(
        "gathering",
        "scattered, 4,096 gets of 32 KiB",
        scattered("get", 32 * KIB, 4096),
        0.02,
    )
    yield Case(
        "list",
        "list of 2,048 puts of 128 KiB",
        scattered("put", 128 * KIB, 2048, list=1),
        16 / 2048,
    )
    rounds = 1 if quick else 50
    yield Case(
        "kernel",
        f"kernel, {rounds * 2000:,} gets of 45 KiB",
        scattered("get", 45 * KIB, 2000, rounds=rounds),
        1 / 100,
    )
    for op in ("put", "tag"):
        yield Case(
            "kernel",
            f"kernel, {op}, window, always one buffer",
            argument(
                op, size=4 * KIB, window=WINDOW, pieces=1, rounds=8, turns=8
            ),
            0.1,
        )
    for name, burst, most in (
        ("in bursts", WINDOW, 4),
        ("one per turn", 1, 10),
    ):
        yield Case(
            "gathering",
            f"paced tag messages, {name}",
            argument(
                "tag",
                size=4 * KIB,
                window=burst,
                pieces=WINDOW,
                random=1,
                turns=8,
                rounds=8 * WINDOW // burst,
            ),
            most / WINDOW,
        )


def clock_cases() -> Iterator[Case]:
    """These keep the default settings, so a busy machine changes them."""
    usual = {"size": 4 * KIB, "window": WINDOW, "pieces": WINDOW, "rounds": 200}
    blocks = {"size": 32 * KIB, "window": 4096, "pieces": 4096, "rounds": 5}
    few = {"window": 8, "pieces": 8, "compute": 100}

    def case(kind: str, name: str, op: str, most: float, **fields: int) -> Case:
        workload = argument(op, **{**usual, **fields})
        return Case(kind, "by the clock, " + name, workload, most, True)

    yield case("gathering", "a window of puts", "put", 0.05, random=1)
    yield case(
        "gathering", "4,096 puts of 32 KiB", "put", 0.02, random=1, **blocks
    )
    for op, name, most in TAG_WINDOWS:
        yield case("tag", f"tag, {name}", op, most / WINDOW, random=1)
    for op in ("put", "tag"):
        name = f"kernel, {op}, always one buffer"
        yield case("kernel", name, op, 0.1, pieces=1, turns=8)
    yield case("gathering", "8 puts and no further call", "put", 0, **few)


def per_operation(counts: Record, operations: int) -> Record:
    return {name: count / operations for name, count in counts.items()}


def profile(work: callgrind.Work, counts: Record, case: Case) -> Record:
    # Both tools must agree on where the driver starts, and valgrind must not
    # have changed the path through the transport.
    if work.driver_calls != counts["calls"]:
        raise BenchError(
            f"{case.name}: callgrind saw {work.driver_calls} driver calls, "
            f"the simulator {counts['calls']}"
        )
    totals = {
        "instructions": work.instructions,
        "allocations": work.allocations,
        "system_calls": work.system_calls,
        "locks": work.locks,
    }
    return per_operation(totals, counts["operations"])


def run(
    prefix: List[str], transport: str, selected: List[Case]
) -> List[Record]:
    arguments = [case.argument for case in selected]
    first = selected[0]
    return common.run_figures(
        [*prefix, common.built("bench/host_work"), transport, *arguments],
        common.environment(
            transport,
            UCX_CUDA_IPC_SAFE_KERNEL="y" if first.kind == "kernel" else "n",
            **({} if first.by_clock else BY_TURNS),
            **common.FORCE_IPC,
        ),
    )


def measure(transport: str, selected: List[Case]) -> Dict[str, Record]:
    counts: Dict[Case, Record] = {}
    if transport == STOCK:
        selected = [c for c in selected if c.kind not in ("list", "chunked")]
    for settings in sorted({case.settings() for case in selected}):
        alike = [case for case in selected if case.settings() == settings]
        counts.update(zip(alike, run([], transport, alike)))
    figures = {}
    for case, found in counts.items():
        if found["open_calls"] != 0:
            raise BenchError(f"{case.name}: {transport} missed its cache")
        if transport == SAFE and (found["launches"] > 0) != (
            case.kind == "kernel"
        ):
            raise BenchError(f"{case.name}: the wrong mover was used")
        found["submissions"] = found["copy_calls"] + found["launches"]
        figures[case.name] = per_operation(found, found["operations"])
        if "delay" in found:
            figures[case.name]["delay"] = found["delay"]

    kinds = ("window", "lone", "tag", "lone tag", "keys", "chunked")
    profiled = [c for c in selected if c.kind in kinds and not c.by_clock]
    if profiled:
        with tempfile.TemporaryDirectory() as name:
            run(callgrind.command(Path(name)), transport, profiled)
            for number, case in enumerate(profiled, 1):
                work = callgrind.read(Path(name), number)
                figures[case.name].update(profile(work, counts[case], case))
    return figures


def judge(case: Case, safe: Record, stock: Record) -> Iterator[Row]:
    def row(what: str, key: str, limit: float) -> Row:
        target = f"<= {limit:.4g}" if limit else "none"
        return Row(what, case.name, safe[key], stock.get(key), target, limit)

    def beside_stock(what: str, key: str) -> Row:
        return row(what, key, stock[key])._replace(target="<= stock")

    if case.most_submissions:
        yield row(
            "Copy calls and launches", "submissions", case.most_submissions
        )

    if case.kind == "window":
        yield row("Driver calls", "calls", 0.5)
        yield beside_stock("Instructions", "instructions")
    elif case.kind == "lone":
        yield row("Driver calls", "calls", stock["calls"] + 1)
        yield beside_stock("Copy calls", "copy_calls")
        yield beside_stock("Event calls", "event_calls")
        yield beside_stock("Pointer queries", "pointer_calls")
    elif case.kind == "tag":
        calls = beside_stock("Driver calls", "calls")
        yield calls._replace(target="< stock", strict=True)
    elif case.kind == "lone tag":
        yield row("Driver calls", "calls", stock["calls"] + 1)
    elif case.kind == "keys":
        yield beside_stock("Driver calls", "calls")
    elif "delay" in safe:
        yield row(DELAY, "delay", 1000)
    elif case.kind == "no target":
        yield Row("Driver calls", case.name, safe["calls"], stock["calls"])

    if "allocations" in safe:
        yield row("Heap allocations", "allocations", 0)
        if case.kind in ("lone", "tag", "lone tag"):
            yield beside_stock("Instructions", "instructions")._replace(
                target=""
            )
    if case.kind in ("window", "lone"):
        yield row("System calls", "system_calls", 0)
        yield row("Process-wide locks", "locks", 0)


def print_rows(rows: List[Row]) -> None:
    tables: Dict[str, List[List[str]]] = {}
    for row in rows:
        heading = ["", SAFE, STOCK, "target", "verdict"]
        figures = [
            f"{row.safe:.4g}",
            "-" if row.stock is None else f"{row.stock:.4g}",
        ]
        tables.setdefault(row.what, [heading]).append(
            [row.case, *figures, row.target, row.verdict()]
        )
    for what, table in tables.items():
        common.print_table(
            what if what == DELAY else what + " per operation", table
        )


def main(options: Options) -> bool:
    if shutil.which("valgrind") is None:
        raise BenchError("valgrind is missing: install it")
    selected = [
        c
        for c in (
            *cases(options.quick),
            *gathering_cases(options.quick),
            *([] if options.quick else clock_cases()),
        )
        if options.selects(c.name)
    ]
    if not selected:
        raise BenchError(f"no workload matches '{options.pattern}'")

    figures: Figures = {case.name: {} for case in selected}
    for transport in (SAFE, STOCK):
        print(f"Counting the work of {transport}", flush=True)
        for name, found in measure(transport, selected).items():
            figures[name][transport] = found

    rows = [
        row
        for case in selected
        for row in judge(
            case, *(figures[case.name].get(t, {}) for t in (SAFE, STOCK))
        )
    ]
    print_rows(rows)
    print()
    common.write_json(
        options.output / "host.json",
        {
            "machine": common.describe_machine(),
            "figures": figures,
            "targets": [dict(r._asdict(), verdict=r.verdict()) for r in rows],
        },
    )

    verdicts = [row.verdict() for row in rows]
    missed = verdicts.count(common.MISSED)
    print(f"{verdicts.count(common.MET)} targets met, {missed} missed")
    return missed == 0
