# SPDX-License-Identifier: BSD-3-Clause
"""Finds a transport's own work in callgrind's output.

Each function is recorded once per chain of callers, so the calls form a tree.
The transport's work is everything from a call into its module downwards: libc
and libucs included, the driver and the benchmark's callbacks left out.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, DefaultDict, Iterable, List, Set

from common import BenchError

if TYPE_CHECKING:
    Tally = Counter[str]

ROOT = "measured_rounds"
MODULE = re.compile(r"/libuct_cuda(ipcsafe)?\.so[.\d]*$")
DRIVER = re.compile(r"/lib(cuda|nvidia-ml)\.so[.\d]*$")
HEAP = re.compile(
    r"(__libc_)?([mcv]alloc|realloc|(posix_)?memalign|aligned_alloc)(@.*)?$"
)
# The locks that a whole process shares: the module's, and stock's caches'.
LOCK = re.compile(r"(cis_lock|_*pthread_rwlock_(rd|wr)lock)(@.*)?$")
# Valgrind hides the vDSO, through which this call stays out of the kernel.
CLOCK = re.compile(r"_*clock_gettime(@.*)?$")


class Node:
    """A function under one chain of callers."""

    def __init__(self) -> None:
        self.object = ""
        self.events: Tally = Counter()
        self.calls: Tally = Counter()


class Work:
    """What the transport did."""

    def __init__(self) -> None:
        self.instructions = 0
        self.driver_calls = 0
        self.allocations = 0
        self.locks = 0
        self.system_calls = 0


def command(directory: Path) -> List[str]:
    """Leaves a file PID.N for the Nth measurement of each process."""
    return [
        "env",
        # Valgrind would run the simulator's large copies a byte at a time.
        "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x7fffffff"
        ":glibc.cpu.x86_rep_stosb_threshold=0x10000",
        "valgrind",
        "--quiet",
        # Otherwise it misses UCM's hooks in code that has already run.
        "--smc-check=all",
        "--tool=callgrind",
        "--separate-callers=64",
        "--separate-recs=1",
        "--collect-systime=yes",
        "--compress-strings=no",
        "--compress-pos=no",
        "--zero-before=" + ROOT,
        "--dump-after=" + ROOT,
        f"--callgrind-out-file={directory}/%p",
        f"--log-file={directory}/%p.log",
    ]


def parse(lines: Iterable[str]) -> DefaultDict[str, Node]:
    nodes: DefaultDict[str, Node] = defaultdict(Node)
    node, current_object, callee = Node(), "", ""
    events: List[str] = []
    inclusive = False

    for line in lines:
        key, _, value = line.partition("=")
        if line.startswith("events:"):
            events = line.split()[1:]
        elif key == "ob":
            current_object = value
        elif key == "fn":
            node = nodes[value]
            node.object = current_object
        elif key == "cfn":
            callee = value
        elif key == "calls":
            node.calls[callee] += int(value.split()[0])
            inclusive = True
        elif line[:1].isdigit():
            # The line after "calls" repeats what the callee's own lines say.
            if not inclusive:
                costs = dict(zip(events, map(int, line.split()[1:])))
                node.events.update(costs)
            inclusive = False
    return nodes


def function(chain: str) -> str:
    return chain.partition("'")[0]


def add_work(work: Work, lines: Iterable[str]) -> None:
    nodes = parse(lines)
    roots = [chain for chain in nodes if function(chain) == ROOT]
    if len(roots) != 1:
        raise BenchError(f"callgrind saw {ROOT} {len(roots)} times, not once")
    benchmark = nodes[roots[0]].object
    seen: Set[str] = set()

    def visit(chain: str, calls: int, inside: bool) -> None:
        node, name = nodes[chain], function(chain)
        if DRIVER.search(node.object):
            if inside:
                work.driver_calls += calls
            return
        if node.object == benchmark:
            inside = False
        elif MODULE.search(node.object):
            inside = True

        if inside:
            work.allocations += calls if HEAP.match(name) else 0
            work.locks += calls if LOCK.match(name) else 0
        if chain in seen:
            return
        seen.add(chain)
        if inside:
            work.instructions += node.events["Ir"]
            if not CLOCK.match(name):
                work.system_calls += node.events["sysCount"]
        for callee, count in node.calls.items():
            visit(callee, count, inside)

    visit(roots[0], 1, False)


def read(directory: Path, number: int) -> Work:
    """The sum over both ranks, for the measurement with this number."""
    work = Work()
    for path in directory.glob(f"*.{number}"):
        add_work(work, path.read_text().splitlines())
    if not work.instructions:
        raise BenchError("callgrind saw no call into the transport")
    return work
