# SPDX-License-Identifier: BSD-3-Clause
"""Times the transports in turn, and reports."""

import itertools
import json
from typing import List

import common
import perftest
import plot
from common import (
    BARE,
    KERNEL,
    SAFE,
    STOCK,
    UNBATCHED,
    BenchError,
    Options,
    Record,
)
from results import Result, judge
from workloads import Workload, all_workloads

TRANSPORTS = [SAFE, STOCK, BARE, UNBATCHED, KERNEL]

# What makes each of these columns; the user's own settings do not outrank it.
VARIANTS = {
    UNBATCHED: {"UCX_CUDA_IPC_SAFE_GATHER": "n"},
    KERNEL: {"UCX_CUDA_IPC_SAFE_KERNEL": "y", "UCX_CUDA_IPC_SAFE_REPORT": "y"},
}


def measure(column: str, workloads: List[Workload]) -> List[Record]:
    """Returns nothing if copies did the kernel's work."""
    group = workloads[0].group
    if group == "perftest":
        return perftest.measure(column, workloads)

    transport = SAFE if column in VARIANTS else column
    totals: Record = {}
    figures = common.run_figures(
        common.measuring("speed", transport, *(w.argument for w in workloads)),
        {
            **common.environment(transport, **common.FORCE_IPC),
            **VARIANTS.get(column, {}),
        },
        totals if column == KERNEL else None,
    )
    if column == KERNEL and (
        totals.get("kernel_fallbacks")
        or (group == "scattered" and not totals.get("kernel_launches"))
    ):
        print(f"{group}: copies did the kernel's work, so that run is left out")
        return []
    return figures


def measure_group(results: List[Result], repeats: int) -> None:
    workloads = [result.workload for result in results]
    transports = (
        [SAFE, STOCK] if workloads[0].group == "perftest" else TRANSPORTS
    )
    for repeat in range(repeats):
        # The order turns, so that none always finds the GPU cold or hot.
        first = repeat % len(transports)
        for transport in transports[first:] + transports[:first]:
            for result, found in zip(results, measure(transport, workloads)):
                result.samples.setdefault(transport, []).append(
                    found["seconds"] / found["operations"]
                )


def describe(machine: Record) -> str:
    if machine["simulated"]:
        return "SIMULATED DRIVER: these times mean nothing about any GPU"
    if machine["cards"] == 1:
        where = f"One {machine['card']} for both ranks (not NVLink)"
    else:
        where = "{card} to {other_card}, link: {link}".format(**machine)
    return f"{where}, driver {machine['driver']}, UCX {machine['ucx']}"


def print_group(group: str, results: List[Result], simulated: bool) -> None:
    rows = [["", *(cell for name in TRANSPORTS for cell in (name, "spread"))]]
    rows[0] += ["x stock", "x bare", "" if simulated else "GB/s"]
    for result in results:
        row = [result.workload.name[len(group) + 1 :]]
        for transport in TRANSPORTS:
            runs = len(result.samples.get(transport, []))
            row.append(f"{result.median(transport) * 1e6:.3f}" if runs else "-")
            row.append(f"{result.spread(transport):.0%}" if runs > 1 else "-")
        for other in (STOCK, BARE):
            row.append(
                f"{result.ratio(other):.2f}" if other in result.samples else "-"
            )
        speed = result.workload.size / result.median(SAFE) / 1e9
        rows.append([*row, "" if simulated else f"{speed:.2f}"])

    checked = "route" if group == "perftest" else "data and route"
    unit = "simulator's microseconds" if simulated else "microseconds"
    common.print_table(
        f"{group}: median {unit} per operation; {checked} checked", rows
    )


def print_verdicts(verdicts: List[Record]) -> None:
    rows = [["", "at least", "worst", "workloads met", "verdict"]]
    for v in verdicts:
        rows.append(
            [
                v["target"],
                f"{v['with']}: {v['least']:g} x {v['against']}",
                "-" if v["worst"] is None else f"{v['worst']:.3f}",
                f"{v['workloads'] - len(v['below'])} of {v['workloads']}",
                v["verdict"],
            ]
        )
    common.print_table("Targets", rows)


def summary(result: Result) -> Record:
    return {
        "name": result.workload.name,
        **result.workload._asdict(),
        "seconds_per_operation": {
            transport: {
                "median": result.median(transport),
                "spread": result.spread(transport),
                "samples": samples,
            }
            for transport, samples in result.samples.items()
        },
        "ratios": {t: result.ratio(t) for t in result.samples if t != SAFE},
    }


def earlier_results(options: Options, others: List[Workload]) -> List[Result]:
    """What timed.json already has for these workloads."""
    path = options.output / "timed.json"
    saved = json.loads(path.read_text())["workloads"] if path.exists() else []
    times = {found["name"]: found["seconds_per_operation"] for found in saved}
    results = [Result(w) for w in others if w.name in times]
    for result in results:
        for transport, found in times[result.workload.name].items():
            result.samples[transport] = found["samples"]
    return results


def report(
    options: Options,
    machine: Record,
    results: List[Result],
    failures: List[str],
) -> bool:
    verdicts = []
    if machine["simulated"]:
        print(f"\nNo verdict on speed. {describe(machine)}")
    elif options.quick:
        print("\nNo verdict on speed: a quick run is too short")
    elif machine["cards"] == 1:
        print("\nNo verdict on speed: the targets are for two cards")
    else:
        verdicts = list(judge(results))
        print_verdicts(verdicts)

    print()
    common.write_json(
        options.output / "timed.json",
        {
            "machine": machine,
            "note": describe(machine),
            "workloads": [summary(result) for result in results],
            "failures": failures,
            "targets": verdicts,
        },
    )
    path = options.output / "timed.svg"
    path.write_text(plot.draw(describe(machine), results), encoding="utf-8")
    print(f"Wrote {path}")

    if failures:
        print("FAILED: " + ", ".join(failures))
    return not failures and all(v["verdict"] != common.MISSED for v in verdicts)


def main(options: Options) -> bool:
    machine = common.describe_machine()
    quick = options.quick or (machine["simulated"] and not options.full)
    selected = [w for w in all_workloads(quick) if options.selects(w.name)]
    if not selected:
        raise BenchError(f"no workload matches '{options.pattern}'")
    print(describe(machine))

    others = [w for w in all_workloads(quick) if w not in selected]
    results = earlier_results(options, others) if options.append else []
    failures = []
    for group, workloads in itertools.groupby(selected, lambda w: w.group):
        measured = [Result(workload) for workload in workloads]
        try:
            measure_group(measured, options.repeats or (1 if quick else 5))
        except BenchError as error:
            # Time on a GPU is scarce, so the other groups still run.
            print(f"\n{group}: FAILED: {error}")
            failures.append(group)
            continue
        print_group(group, measured, machine["simulated"])
        results += measured
    return report(options, machine, results, failures)
