# SPDX-License-Identifier: BSD-3-Clause
"""Has `ucx-cuda-safe compare` time the workloads, and judges its figures."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Dict, List

import common
import targets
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
from targets import Seconds
from workloads import SMALL, Workload, all_workloads

COLUMNS = [SAFE, STOCK, KERNEL, UNBATCHED, BARE]


def plan_row(workload: Workload, turns: int, known: Seconds) -> str:
    """A line of a plan, as src/tools/compare/plan.h describes it."""
    bulk = workload.group == "scattered" or (
        workload.group == "bandwidth" and workload.size > SMALL
    )
    fields = {
        "name": workload.name,
        "unit": "GB/s" if bulk else "us",
        "size": workload.size,
        "workload": workload.argument,
        "group": workload.group if turns else "earlier",
        "turns": turns,
        "launches": int(workload.group == "scattered"),
        **{name: ",".join(map(str, known[name])) for name in known},
    }
    if workload.group == "bandwidth":
        fields["curve"] = workload.op
    if workload.group == "perftest":
        fields["program"] = str(Path(__file__).with_name("perftest.py"))
    return "\t".join(f"{name}={value}" for name, value in fields.items()) + "\n"


def seconds_by_name(found: Record) -> Dict[str, Seconds]:
    return {
        row["name"]: {
            column: row[column]["seconds"]
            for column in COLUMNS
            if "seconds" in row.get(column, {})
        }
        for row in found.get("speed", [])
    }


def make_plan(options: Options, quick: bool) -> str:
    saved = options.output / "timed.json"
    append = options.append and saved.exists()
    earlier = seconds_by_name(json.loads(saved.read_text()) if append else {})
    turns = options.repeats or (1 if quick else 5)

    plan = ""
    for workload in all_workloads(quick):
        if options.selects(workload.name):
            columns = [SAFE, STOCK] if workload.group == "perftest" else COLUMNS
            plan += plan_row(workload, turns, {name: [] for name in columns})
        elif earlier.get(workload.name):
            plan += plan_row(workload, 0, earlier[workload.name])
    return plan


def compare(plan: str, quick: bool, plot: Path) -> Record:
    """The command prints its table as it would for a user."""
    command = [
        common.built("src/tools/ucx-cuda-safe"),
        "compare",
        "--json",
        f"--plot={plot}",
        f"--timeout={common.TIME_LIMIT}",
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(plan)
        file.flush()
        result = subprocess.run(
            command + (["--quick"] if quick else []),
            env=common.environment(
                SAFE, CIS_COMPARE_PLAN=file.name, PYTHONDONTWRITEBYTECODE="1"
            ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    if not result.stdout:
        raise BenchError(f"compare ended with status {result.returncode}")
    return dict(json.loads(result.stdout))


def print_verdicts(verdicts: List[Record]) -> None:
    rows = [["", "at least", "worst", "workloads met", "verdict"]]
    for v in verdicts:
        met = v["workloads"] - len(v["below"]) - len(v["undecided"])
        rows.append(
            [
                v["target"],
                f"{v['with']}: {v['least']:g} x {v['against']}",
                "-" if v["worst"] is None else f"{v['worst']:.3f}",
                f"{met} of {v['workloads']}",
                v["verdict"],
            ]
        )
    common.print_table("Targets", rows)


def judge(found: Record) -> bool:
    """Adds the verdicts to what compare found, and says whether all is well."""
    found["targets"] = []
    if found["machine"]["simulated"]:
        print("\nNo verdict on speed: the driver is simulated")
    elif found["quick"]:
        print("\nNo verdict on speed: a quick run is too short")
    elif found["machine"]["cards"] == 1:
        print("\nNo verdict on speed: the targets are for two cards")
    else:
        found["targets"] = list(targets.judge(seconds_by_name(found)))
        print_verdicts(found["targets"])

    # Unlike compare, the benchmark fails with stock too: its targets need it.
    failed = [
        row["name"]
        for row in found["speed"]
        if any("failure" in row.get(column, {}) for column in COLUMNS)
    ]
    if failed:
        print("FAILED: " + "; ".join(failed))
    found["ok"] = not failed and all(
        v["verdict"] != common.MISSED for v in found["targets"]
    )
    return bool(found["ok"])


def main(options: Options) -> bool:
    quick = options.quick or (
        not options.full and common.describe_machine()["simulated"]
    )
    if not any(options.selects(w.name) for w in all_workloads(quick)):
        raise BenchError(f"no workload matches '{options.pattern}'")

    plot = options.output / "timed.svg"
    found = compare(make_plan(options, quick), quick, plot)
    passed = judge(found)
    print(f"\nWrote {plot}")
    common.write_json(options.output / "timed.json", found)
    return passed
