# SPDX-License-Identifier: BSD-3-Clause
"""Reads UCP's choice of protocols for device memory from UCX_PROTO_INFO."""

import re
import tempfile
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional

import common
from common import MIB, SAFE, STOCK, BenchError, Options

HINT = r"\([a-z,-]+\)"
TABLES = {
    "tag send": r"tagged message by ucp_tag_send\* from cuda",
    "tag receive": r"rendezvous data fetch into cuda\S* (memory )?from cuda",
    "put": r"remote memory write by ucp_put\* from cuda.* to cuda",
    "get": r"remote memory read by ucp_get\* into cuda.* from cuda",
}


class Choice(NamedTuple):
    sizes: str
    protocol: str
    lanes: str


def log_settings(directory: str) -> Dict[str, str]:
    """One file per process, or their lines would be mixed."""
    return {"UCX_PROTO_INFO": "y", "UCX_LOG_FILE": directory + "/ucx.%p"}


def operation_of(title: str) -> Optional[str]:
    """A hint, such as "(multi)", has its own table and stays in the name."""
    hint = "".join(re.findall(HINT, title))
    for name, pattern in TABLES.items():
        if re.match(pattern, re.sub(HINT, "", title)):
            return name + hint
    return None


def read_logs(directory: str) -> Dict[str, List[Choice]]:
    """By operation, for messages that are not empty."""
    choices: Dict[str, List[Choice]] = {}
    for path in sorted(Path(directory).glob("ucx.*")):
        operation = None
        for line in path.read_text(errors="replace").splitlines():
            cells = [cell.strip() for cell in line.split("|")[1:-1]]
            if re.search(r" UCX +(WARN|ERROR) ", line):
                print(line)
            elif len(cells) in (1, 2):  # Older UCX has the endpoint in front.
                operation = operation_of(cells[-1])
            elif (
                operation and len(cells) == 3 and cells[0] not in ("0", "Range")
            ):
                known = choices.setdefault(operation, [])
                if Choice(*cells) not in known:
                    known.append(Choice(*cells))
    return choices


def ask_ucp(transport: str) -> Dict[str, List[Choice]]:
    """UCP prints all sizes as soon as it has sent one."""
    command = common.measuring(
        "speed",
        transport,
        *(common.argument(op, size=16 * MIB) for op in ("tag", "put", "get")),
    )
    with tempfile.TemporaryDirectory() as directory:
        common.run_records(
            command, common.environment(transport, **log_settings(directory))
        )
        choices = read_logs(directory)
    if not choices:
        raise BenchError("UCX printed no protocols for device memory")
    return choices


def main(options: Options) -> bool:
    found = {transport: ask_ucp(transport) for transport in (SAFE, STOCK)}
    for transport, choices in found.items():
        rows = [["", "bytes", "protocol", "through"]]
        for operation in filter(options.selects, sorted(choices)):
            rows += [[operation, *choice] for choice in choices[operation]]
        common.print_table(f"With {transport}", rows)
    print()
    common.write_json(options.output / "protocols.json", found)
    return True
