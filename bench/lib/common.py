# SPDX-License-Identifier: BSD-3-Clause
"""Starts the measuring programs, and formats what they found."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence

SAFE = "cuda_safe"
STOCK = "cuda_ipc"
BARE = "bare"
UNBATCHED = "unbatched"  # cuda_safe with a copy call and an event for each
KERNEL = "kernel"  # cuda_safe with its copy kernel

KIB = 1 << 10
MIB = 1 << 20

MET = "met"
MISSED = "MISSED"
NOT_MEASURED = "not measured"

TIME_LIMIT = 900  # Seconds for one program; only a hang comes near it.

# UCP's estimates could otherwise send some tag messages another way.
FORCE_IPC = {"UCX_RNDV_THRESH": "0", "UCX_RNDV_SCHEME": "get_zcopy"}

Record = Dict[str, Any]


class BenchError(Exception):
    """A measurement could not be made, or its data or route was wrong."""


class Options(NamedTuple):
    pattern: str
    quick: bool
    full: bool
    repeats: Optional[int]
    output: Path
    append: bool = False

    def selects(self, name: str) -> bool:
        return re.search(self.pattern, name) is not None


def built(path: str) -> str:
    return os.path.join(os.environ["CIS_BUILD_DIR"], path)


def measuring(*words: str) -> List[str]:
    """The command for a job of src/tools/measure/measure.h."""
    request = " ".join(["measure", *words])
    return [built("src/tools/ucx-cuda-safe-probe"), request]


def environment(transport: str, **settings: str) -> Dict[str, str]:
    """UCX with one IPC transport. The user's own settings win over the rest."""
    return {
        "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on",
        "UCX_CUDA_IPC_SAFE_ENABLE_GET_ZCOPY": "on",
        # UCX 1.22 spins for 50 ms per memory hook; older ones lack the setting.
        "UCX_MEM_BISTRO_GRACE_DURATION": "0",
        "UCX_WARN_UNUSED_ENV_VARS": "n",
        **settings,
        **os.environ,
        "UCX_TLS": "self,posix,cuda_copy," + transport,
    }


def run(command: Sequence[str], env: Dict[str, str]) -> str:
    """Returns all that the command printed."""
    try:
        result = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=TIME_LIMIT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    if result.returncode != 0:
        raise BenchError(
            "{}\nended with status {}:\n{}".format(
                " ".join(command), result.returncode, result.stdout[-2000:]
            )
        )
    return result.stdout


def run_records(command: Sequence[str], env: Dict[str, str]) -> List[Record]:
    """Returns the command's answers, and shows UCX's messages."""
    records = []
    joined = ["sh", "-c", 'exec "$@" 3>&1', "sh", *command]
    for line in run(joined, env).splitlines():
        if "\t" in line and re.match(r"\w+=", line):
            fields = (field.partition("=") for field in line.split("\t"))
            records.append({name: value for name, _, value in fields})
        else:
            print(line)
    return records


def run_figures(command: Sequence[str], env: Dict[str, str]) -> List[Record]:
    return [
        {name: float(value) for name, value in record.items()}
        for record in run_records(command, env)
    ]


def describe_machine() -> Record:
    found = run_records(measuring("machine"), environment(SAFE))[0]
    return dict(
        found, cards=int(found["cards"]), simulated=found["simulated"] == "1"
    )


def argument(op: str, **fields: int) -> str:
    """A workload, as measure/workload.h describes it."""
    return ",".join([op, *(f"{k}={v}" for k, v in fields.items())])


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    """The first row is the heading; the first column is flush left."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table)]
    print("\n" + title)
    for name, *cells in table:
        right = (cell.rjust(w) for cell, w in zip(cells, widths[1:]))
        print("  ".join(["", name.ljust(widths[0]), *right]).rstrip())


def write_json(path: Path, record: Record) -> None:
    path.write_text(json.dumps(record, indent=1) + "\n")
    print(f"Wrote {path}")
