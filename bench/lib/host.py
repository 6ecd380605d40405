# SPDX-License-Identifier: BSD-3-Clause
"""Counts the host work of both transports, and judges it by the targets."""

import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional

import callgrind
import common
from common import KIB, SAFE, STOCK, BenchError, Options, Record, argument

WINDOW = 64


class Case(NamedTuple):
    kind: str
    name: str
    argument: str


class Row(NamedTuple):
    """A figure per operation. Without a limit it is only for information."""

    what: str
    case: str
    safe: float
    stock: float
    target: str = ""
    limit: Optional[float] = None
    strict: bool = False

    def verdict(self) -> str:
        if self.limit is None:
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
                )
    lone = {"size": 4 * KIB, "pieces": 256, "random": 1}
    for op in ("put", "get"):
        yield Case("lone", f"{op}, lone", argument(op, **lone))
    for name, fields in [
        ("lone, one empty poll", dict(lone, empty_polls=1)),
        ("window, always one buffer", dict(window, size=4 * KIB, pieces=1)),
        ("window, 64 allocations", dict(window, size=4 * KIB, allocations=64)),
        ("window, too large to gather", dict(window, size=65 * KIB, pieces=64)),
    ]:
        yield Case("no target", "put, " + name, argument("put", **fields))
    for op, name in (("tag", "posted ahead"), ("unexpected", "unexpected")):
        yield Case(
            "tag",
            f"tag, {name}",
            argument(op, size=4 * KIB, random=1, **window),
        )
    for kind, count in (("keys", 10), ("many keys", 100 if quick else 10000)):
        yield Case(
            kind,
            f"keys, {count:,} cached",
            argument(
                "keys", pieces=count, allocations=count, random=1, rounds=1000
            ),
        )


def per_operation(counts: Record, operations: int) -> Record:
    return {name: count / operations for name, count in counts.items()}


def profile(work: callgrind.Work, counts: Record, case: Case) -> Record:
    # Both tools must agree on where the driver starts, and valgrind must not
    # have changed the path through the transport.
    seen = sum(work.driver_calls.values())
    if seen != counts["calls"]:
        raise BenchError(
            f"{case.name}: callgrind saw {seen} driver calls, "
            f"the simulator {counts['calls']}"
        )
    totals = {
        "instructions": sum(work.instructions.values()),
        "allocations": work.allocations,
        "system_calls": work.system_calls,
        "locks": work.locks,
        "atomics": work.atomics,
    }
    operations = counts["operations"]
    return {
        **per_operation(totals, operations),
        "functions": per_operation(work.instructions, operations),
        "driver": per_operation(work.driver_calls, operations),
    }


def run(
    prefix: List[str], transport: str, selected: List[Case]
) -> List[Record]:
    arguments = [case.argument for case in selected]
    return common.run_records(
        [*prefix, common.program("host_work"), transport, *arguments],
        common.environment(
            transport,
            # The scan for freed memory is paid per second, not per operation.
            UCX_CUDA_IPC_SAFE_CHECK_INTERVAL="3600s",
            **common.FORCE_IPC,
        ),
    )


def measure(transport: str, selected: List[Case]) -> Dict[str, Record]:
    counts = dict(zip(selected, run([], transport, selected)))
    figures = {}
    for case, found in counts.items():
        if found["open_calls"] != 0:
            raise BenchError(f"{case.name}: {transport} missed its cache")
        figures[case.name] = per_operation(found, found["operations"])

    # Under valgrind UCP can lose its registration cache, which adds work.
    profiled = [case for case in selected if case.kind != "tag"]
    if profiled:
        with tempfile.TemporaryDirectory() as name:
            run(callgrind.command(Path(name)), transport, profiled)
            for number, case in enumerate(profiled, 1):
                work = callgrind.read(Path(name), number)
                figures[case.name].update(profile(work, counts[case], case))
    return figures


def judge(case: Case, safe: Record, stock: Record) -> Iterator[Row]:
    def row(what: str, key: str, target: str, limit: Optional[float]) -> Row:
        return Row(what, case.name, safe[key], stock[key], target, limit)

    def share(what: str, key: str, parts: int) -> Row:
        target = f"<= stock / {parts}" if parts > 1 else "<= stock"
        return row(what, key, target, stock[key] / parts)

    if case.kind == "window":
        yield row("Driver calls", "calls", "<= 0.5", 0.5)
        yield share("Instructions", "instructions", 3)
    elif case.kind == "tag":
        calls = row("Driver calls", "calls", "< stock", stock["calls"])
        yield calls._replace(strict=True)
    elif case.kind == "lone":
        yield row("Driver calls", "calls", "<= 10", 10)
        yield share("Copy calls", "copy_calls", 1)
        yield share("Event calls", "event_calls", 1)
        yield share("Pointer queries", "pointer_calls", 1)
        # Nothing is shared with other operations, so this is about stock's.
        yield row("Instructions", "instructions", "", None)
    elif case.kind == "no target":
        yield row("Driver calls", "calls", "", None)
        yield row("Instructions", "instructions", "", None)
    else:
        yield row("Driver calls", "calls", "", None)
        yield share("Instructions", "instructions", 2)
        yield row("Locks taken", "locks", "", None)

    if case.kind in ("window", "lone"):
        yield row("Heap allocations", "allocations", "none", 0)
        yield row("System calls", "system_calls", "none", 0)
        yield row("Locks taken", "locks", "none", 0)
        yield row("Atomic instructions", "atomics", "", None)


def judge_all(selected: List[Case], figures: Figures) -> Iterator[Row]:
    for case in selected:
        yield from judge(
            case, figures[case.name][SAFE], figures[case.name][STOCK]
        )

    by_kind = {case.kind: case.name for case in selected}
    if "keys" in by_kind and "many keys" in by_kind:
        few, many = by_kind["keys"], by_kind["many keys"]
        safe, stock = (
            figures[many][t]["instructions"] / figures[few][t]["instructions"]
            for t in (SAFE, STOCK)
        )
        yield Row("Instructions", f"{many} / {few}", safe, stock, "<= 1.2", 1.2)


def print_rows(rows: List[Row]) -> None:
    heading = ["", SAFE, STOCK, "ratio", "target", "verdict"]
    for what in sorted(
        {row.what for row in rows}, key=[r.what for r in rows].index
    ):
        group = [row for row in rows if row.what == what]
        judged = [row for row in group if row.target]
        if len(judged) > 2 and len({row[2:] for row in judged}) == 1:
            group = [
                judged[0]._replace(case=f"all {len(judged)} with a target"),
                *(row for row in group if not row.target),
            ]
        table = [
            [
                row.case,
                f"{row.safe:.4g}",
                f"{row.stock:.4g}",
                f"{row.safe / row.stock:.3f}" if row.stock else "",
                row.target,
                row.verdict(),
            ]
            for row in group
        ]
        common.print_table(what + " per operation", [heading, *table])


def write_profiles(path: Path, figures: Figures) -> None:
    lines = []
    for case, transports in figures.items():
        for transport, found in transports.items():
            if "functions" not in found:
                continue
            lines.append(f"{case}: {transport}, per operation")
            for key, unit in (
                ("functions", "instructions"),
                ("driver", "calls"),
            ):
                for name in sorted(
                    found[key], key=found[key].get, reverse=True
                ):
                    lines.append(f"{found[key][name]:10.2f} {unit:12} {name}")
            lines.append("")
    path.write_text("\n".join(lines))
    print(f"Wrote {path}")


def main(options: Options) -> bool:
    if shutil.which("valgrind") is None:
        raise BenchError("valgrind is missing: install it")
    selected = [c for c in cases(options.quick) if options.selects(c.name)]
    if not selected:
        raise BenchError(f"no workload matches '{options.pattern}'")

    figures: Figures = {case.name: {} for case in selected}
    for transport in (SAFE, STOCK):
        print(f"Counting the work of {transport}", flush=True)
        for name, found in measure(transport, selected).items():
            figures[name][transport] = found

    rows = list(judge_all(selected, figures))
    print_rows(rows)
    print()
    write_profiles(options.output / "host-profile.txt", figures)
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
