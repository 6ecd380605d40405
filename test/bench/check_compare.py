# SPDX-License-Identifier: BSD-3-Clause
"""Usage: check_compare.py CHECK, beside the files that test-compare.sh left."""

import json
import statistics
import sys
from pathlib import Path
from typing import List

found = json.loads(Path("found.json").read_text())
table = Path("table").read_text()


def outcomes(transport: str) -> List[str]:
    return [next(iter(row[transport].values())) for row in found["safety"]]


def failures(transport: str) -> List[str]:
    return [row[transport].get("failure", "") for row in found["speed"]]


def healthy() -> None:
    assert found["ok"] and "mean nothing" in table
    assert "link: NVLink" in table and found["machine"]["simulated"]
    assert outcomes("cuda_safe") == ["comes back", "comes back", "an error"]
    assert outcomes("cuda_ipc") == 2 * ["stays occupied"] + [
        "garbage, no error"
    ]
    assert found["closing"] == {"outcome": "waits", "use": "background"}

    assert len(found["speed"]) == 7
    for row in found["speed"]:
        ours, stock = row["cuda_safe"], row["cuda_ipc"]
        ratio = ours["median"] / stock["median"]
        if row["unit"] == "us":
            ratio = 1 / ratio
            middle = statistics.median(ours["samples"])
            spread = (max(ours["samples"]) - min(ours["samples"])) / middle
            assert abs(ours["median"] / middle - 1) < 1e-3
            assert abs(ours["spread"] - spread) < 1e-2
        assert abs(row["ratio"] / ratio - 1) < 1e-2
        assert len(ours["samples"]) == 2 and row["name"] in table
        assert len(row["kernel"]["samples"]) == 2


def broken_stock() -> None:
    crash, hang = "crashed (Killed)", "no answer in 15 s"

    assert found["ok"] and not any(failures("cuda_safe"))
    assert failures("cuda_ipc")[:6] == ["", crash, "", crash, "", hang]
    assert failures("cuda_ipc")[6].startswith("not tried") and hang in table
    assert outcomes("cuda_ipc") == 3 * [crash]
    assert outcomes("cuda_safe") == ["comes back", "comes back", "an error"]
    assert found["machine"]["cards"] == 1 and "One Simulated GPU" in table
    assert found["closing"]["outcome"] == "blocks"
    assert "UCX_CUDA_IPC_SAFE_CLOSE=progress" in table


def fallback() -> None:
    assert not found["ok"] and found["machine"]["link"] == "PCIe"
    assert all("wrong route" in why for why in failures("cuda_safe"))
    assert all("wrong route" in why for why in outcomes("cuda_safe"))
    assert not any(failures("cuda_ipc"))
    assert not any("ratio" in row for row in found["speed"])


def broken_kernel() -> None:
    assert not found["ok"] and "crashed (Killed)" in failures("kernel")
    assert not any(failures("cuda_safe") + failures("cuda_ipc"))


def unsafe() -> None:
    assert not found["ok"] and not any(failures("cuda_safe"))
    assert outcomes("cuda_safe")[0] == "stays occupied"
    assert outcomes("cuda_ipc")[2] == "not tried"
    assert all("kernel" in why for why in failures("kernel"))


globals()[sys.argv[1]]()
