# SPDX-License-Identifier: BSD-3-Clause
"""Usage: check_compare.py CHECK, beside the files that test-compare.sh left."""

import json
import statistics
import sys
from pathlib import Path
from typing import List
from xml.etree import ElementTree

found = json.loads(Path("found.json").read_text())
table = Path("table").read_text()


def outcomes(transport: str) -> List[str]:
    return [next(iter(row[transport].values())) for row in found["safety"]]


def failures(transport: str) -> List[str]:
    return [row[transport].get("failure", "") for row in found["speed"]]


def plotted() -> List[str]:
    texts = ElementTree.parse("plot.svg").getroot().itertext()
    return [text for text in texts if text.strip()]


def healthy() -> None:
    assert found["ok"] and "mean nothing" in table
    assert "link: NVLink" in table and found["machine"]["simulated"]
    assert outcomes("cuda_safe") == ["comes back", "comes back", "an error"]
    assert outcomes("cuda_ipc") == 2 * ["stays occupied"] + [
        "garbage, no error"
    ]
    assert found["closing"] == {"outcome": "waits", "use": "background"}

    assert len(found["speed"]) == 8 and "overlap" in found["speed"][7]["name"]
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
        assert row["name"] in plotted()
    assert "mean nothing" in " ".join(plotted())
    assert "stock cuda_ipc: stays occupied" in plotted()


def spreads() -> None:
    """The figures are those of the plan in test-compare.sh."""
    shown = {
        "apart": "2.5",
        "slower": "0.4",
        "overlapping": "undecided",
        "touching": "undecided",
        "one <turn> & no more": "undecided",
    }
    assert [row["name"] for row in found["speed"]] == list(shown)
    for row in found["speed"]:
        name = row["name"]
        line = next(x for x in table.splitlines() if x.startswith(name))
        assert line.split()[-1] == shown[name]
        assert plotted()[plotted().index(name) + 1] == shown[name]
        assert row["undecided"] == (shown[name] == "undecided")


def no_compiler() -> None:
    assert found["ok"] and not any(failures("kernel") + failures("cuda_safe"))
    assert all("stood in" in row["kernel"]["note"] for row in found["speed"])
    assert "cannot load a kernel" in found["closing"]["note"]
    assert "stood in" in table and "failed" not in table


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
    assert all("stood in" in row["kernel"]["note"] for row in found["speed"])


globals()[sys.argv[1]]()
