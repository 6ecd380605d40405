# SPDX-License-Identifier: BSD-3-Clause
"""Usage: interpret.py [--print]

Runs the PTX that the module ships, thread by thread. Each access must be
aligned and inside a piece, and each byte must be written once, and rightly.
Then it plants faults in the PTX, each of which must be caught. --print only
prints the PTX.

The kernel's threads share nothing, so their order cannot matter. This says
nothing about a GPU's memory model, its compiler or its speed.
"""

import json
import operator
import random
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

SHIPPED = (
    Path(__file__).parents[2] / "src/uct/cuda_ipc_safe/copy/kernel/ptx.inc"
)
TILE, THREADS, MOST_STEPS = 2048, 256, 20_000
# Far apart and above 4 GiB, so that a truncated address shows.
SOURCES, DESTINATIONS, SLOT = 0x7F00_FFFF_0000, 0x7E00_FFFF_0000, 8 * TILE

OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "and": operator.and_,
    "cvt.u32": int,
    "cvt.u64": int,
    "mad.lo": lambda a, b, c: a * b + c,
    "min": min,
    "mov": int,
    "mul.wide": operator.mul,
    "neg": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "selp": lambda a, b, which: a if which else b,
    "setp.eq": operator.eq,
    "setp.ge": operator.ge,
    "setp.gt": operator.gt,
    "setp.lt": operator.lt,
    "setp.ne": operator.ne,
    "shl": lambda a, by: a << min(by, 64),
    "shr": operator.rshift,
    "sub": operator.sub,
    "xor": operator.xor,
}
# Values are kept unsigned, so these would need more for a signed type.
HEED_SIGN = ("cvt", "min", "mul", "setp", "shr")


class KernelError(Exception):
    """The kernel did something wrong."""


class Piece(NamedTuple):
    dst: int
    src: int
    length: int


class Instruction(NamedTuple):
    guard: str
    name: str
    bits: int
    operands: list[str]


def byte_at(address: int) -> int:
    return address % 251


class Launch:
    def __init__(self, pieces: list[Piece]) -> None:
        table, tiles = b"", 0
        for piece in pieces:
            table += struct.pack("<QQII", *piece, tiles)
            tiles += -(-piece.length // TILE)
        self.parameters = struct.pack("<II", len(pieces), tiles) + table
        self.unwritten = {
            p.dst + i: p.src + i for p in pieces for i in range(p.length)
        }
        self.readable = set(self.unwritten.values())

    def load(self, space: str, address: int, size: int) -> bytes:
        if space == "param" and address + size <= len(self.parameters):
            return self.parameters[address : address + size]
        addresses = range(address, address + size)
        if space != "global" or not self.readable.issuperset(addresses):
            raise KernelError(f"a read outside, at {address:#x}")
        return bytes(map(byte_at, addresses))

    def store(self, address: int, data: bytes) -> None:
        for at, byte in enumerate(data, address):
            if at not in self.unwritten:
                raise KernelError(f"a write outside or again, at {at:#x}")
            if byte != byte_at(self.unwritten.pop(at)):
                raise KernelError(f"a wrong byte at {at:#x}")


class Registers(dict[str, int]):
    def __missing__(self, name: str) -> int:
        if name.startswith("%"):
            raise KernelError(f"{name} is read before it is written")
        return int(name, 0)


class Kernel:
    def __init__(self, lines: list[str]) -> None:
        self.code: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for line in lines:
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)
            elif line[0] not in ".{})":
                self.code.append(self.parse(line))

    @staticmethod
    def parse(line: str) -> Instruction:
        words = re.findall(r"[^\s,;{}]+", line)
        guard = words.pop(0)[1:] if line.startswith("@") else ""
        typed = re.fullmatch(r"(.+)\.([bsu])(\d+)", words[0])
        if typed is None:
            return Instruction(guard, words[0], 0, words[1:])
        if typed[2] == "s" and typed[1].startswith((*HEED_SIGN, "ld")):
            sys.exit(f"the interpreter does not know {words[0]}")
        return Instruction(guard, typed[1], int(typed[3]), words[1:])

    @staticmethod
    def access(it: Instruction, registers: Registers, launch: Launch) -> None:
        verb, space = it.name.split(".")[:2]
        names = [name for name in it.operands if name[0] != "["]
        (place,) = (name[1:-1] for name in it.operands if name[0] == "[")
        address = sum(registers[term] for term in place.split("+")) % 2**64
        size = it.bits // 8
        if address % (size * len(names)) != 0:
            raise KernelError(f"a misaligned access at {address:#x}")
        for name in names:
            if verb == "ld":
                data = launch.load(space, address, size)
                registers[name] = int.from_bytes(data, "little")
            else:
                value = registers[name] % 2**it.bits
                launch.store(address, value.to_bytes(size, "little"))
            address += size

    @staticmethod
    def compute(it: Instruction, registers: Registers) -> None:
        result, *sources = it.operands
        values = (registers[name] % 2**it.bits for name in sources)
        bits = {"mul.wide": 64, "cvt.u64": 64, "cvt.u32": 32}.get(
            it.name, it.bits
        )
        registers[result] = OPERATIONS[it.name](*values) % 2**bits

    def run_thread(self, registers: Registers, launch: Launch) -> set[int]:
        """Returns which instructions it ran."""
        at, ran = 0, set()
        for _ in range(MOST_STEPS):
            it = self.code[at]
            at += 1
            if it.guard and bool(registers[it.guard.lstrip("!")]) == (
                it.guard[0] == "!"
            ):
                continue
            ran.add(at - 1)
            if it.name == "ret":
                return ran
            if it.name.startswith("bra"):
                at = self.labels[it.operands[0]]
            elif it.name.startswith(("ld.", "st.")):
                self.access(it, registers, launch)
            else:
                self.compute(it, registers)
        raise KernelError("a thread does not end")

    def run(self, pieces: list[Piece], blocks: int) -> set[int]:
        launch, ran = Launch(pieces), set()
        for thread in range(blocks * THREADS):
            special = {
                "%nctaid.x": blocks,
                "%ctaid.x": thread // THREADS,
                "%tid.x": thread % THREADS,
                "cis_copy_param_0": 0,
            }
            ran |= self.run_thread(Registers(special), launch)
        if launch.unwritten:
            raise KernelError(f"{len(launch.unwritten)} bytes were not written")
        return ran


def lay_out(shapes: list[tuple[int, int, int]]) -> list[Piece]:
    return [
        Piece(DESTINATIONS + i * SLOT + dst, SOURCES + i * SLOT + src, length)
        for i, (dst, src, length) in enumerate(shapes)
    ]


def launches() -> Iterator[tuple[list[Piece], int]]:
    """Each width of word at its bounds, then all pairs of alignments."""
    for word, apart in ((16, 0), (8, 8), (4, 4), (1, 1)):
        lengths = [word * n + 3 for n in (17, 49, 81, 113)]
        shapes = [(13, 13 + apart, length) for length in [*lengths, 2]]
        yield lay_out([*shapes, (0, apart, TILE + word)]), 1
    yield lay_out([(0, 0, 5 * TILE + 1), (1, 1, 7 * TILE), (0, 0, 6 * TILE)]), 2
    yield lay_out([(3, 3, 40)]), 1

    choose = random.Random(0)
    pairs = [(dst, src) for dst in range(16) for src in range(16)]
    for longest in (16, 300):
        shapes = [(*pair, choose.randint(1, longest)) for pair in pairs]
        yield lay_out(shapes[:170]), 3
        yield lay_out(shapes[170:]), 1


def check(lines: list[str]) -> None:
    kernel, ran = Kernel(lines), set()
    for pieces, blocks in launches():
        ran |= kernel.run(pieces, blocks)
    for at, it in enumerate(kernel.code):
        if at not in ran and it.name.startswith(("ld.", "st.")):
            sys.exit(f"no launch reaches {it}")


def faults(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each store lost, each load moved, each unsigned bound turned round, and
    the masks and shifts that find a thread's place."""
    for at, line in enumerate(lines):
        for pattern, replacement in (
            (r"^st\.global.*", ".lost"),
            (r"^(ld\.global.*)\]", r"\1+16]"),
            (r"^setp\.ge", "setp.gt"),
            (r"^(and\.b.*), 31;", r"\1, 15;"),
            (r"^(shl\.b.*), 11;", r"\1, 10;"),
            (r"^(shl\.b.*), 3;", r"\1, 2;"),
        ):
            if re.search(pattern, line):
                yield at, re.sub(pattern, replacement, line)


def is_caught(lines: list[str]) -> bool:
    try:
        check(lines)
    except KernelError:
        return True
    return False


def main() -> None:
    quoted = [
        line for line in SHIPPED.read_text().splitlines() if line[0] == '"'
    ]
    lines = [json.loads(line).strip() for line in quoted]
    if sys.argv[1:] == ["--print"]:
        print("\n".join(lines))
        return

    check(lines)
    planted = list(faults(lines))
    for at, line in planted:
        if not is_caught([*lines[:at], line, *lines[at + 1 :]]):
            sys.exit(f"'{line}' for '{lines[at]}' went unnoticed")
    pieces = sum(len(pieces) for pieces, _ in launches())
    print(
        f"{pieces} pieces were right, and {len(planted)} planted faults caught"
    )


if __name__ == "__main__":
    main()
