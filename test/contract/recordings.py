# SPDX-License-Identifier: BSD-3-Clause
"""Usage: recordings.py FILE..., under contrib/sim, with CIS_BUILD_DIR set.

Holds the simulator to files of observations from real drivers. For each, it
runs the same tests on a simulator with that version and number of cards, and
fails unless every answer comes back the same. Details and costs are not held.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Line = dict[str, Any]
Answers = dict[tuple[str, str], str]


def read(path: Path) -> list[Line]:
    lines = map(json.loads, path.read_text().splitlines())
    return [line for line in lines if "answer" in line]


def answers(lines: list[Line]) -> Answers:
    return {(line["test"], line["question"]): line["answer"] for line in lines}


def simulate(recorded: list[Line]) -> Answers:
    tests: dict[str, set[str]] = {}
    for line in recorded:
        program, _, test = line["test"].partition(":")
        tests.setdefault(program, set()).add(test)

    with tempfile.NamedTemporaryFile() as output:
        environment = dict(
            os.environ,
            CIS_OBSERVATIONS=output.name,
            CUDASIM_VERSION=str(recorded[0]["cuda"]),
            CUDASIM_DEVICES=str(max(line["cards"] for line in recorded)),
        )
        for program, names in tests.items():
            path = Path(os.environ["CIS_BUILD_DIR"], "test/contract", program)
            # A test that fails leaves its questions unanswered.
            subprocess.run(
                [path, "--gtest_filter=" + ":".join(names)],
                env=environment,
                stdout=subprocess.DEVNULL,
                check=False,
            )
        return answers(read(Path(output.name)))


def agrees(path: Path) -> bool:
    recorded = read(path)
    if not recorded:
        print(f"{path.name} has no answers")
        return False

    real, simulated = answers(recorded), simulate(recorded)
    wrong = [key for key in real if simulated.get(key) != real[key]]
    for key in wrong:
        print(
            f"{path.name}: {key[1]} ({key[0]}): the driver says {real[key]}, "
            f"the simulator {simulated.get(key, 'nothing')}"
        )
    print(f"{path.name}: {len(real) - len(wrong)} of {len(real)} answers agree")
    return not wrong


if __name__ == "__main__":
    verdicts = [agrees(Path(name)) for name in sys.argv[1:]]
    sys.exit(not verdicts or not all(verdicts))
