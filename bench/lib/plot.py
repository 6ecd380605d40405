# SPDX-License-Identifier: BSD-3-Clause
"""Draws the timings as SVG, since a GPU host may have no plotting library."""

import math
from html import escape
from typing import Callable, Iterator, List, Sequence

from common import BARE, SAFE, STOCK, size_name
from results import Result
from workloads import OPS

COLOURS = {BARE: "#777777", STOCK: "#d55e00", SAFE: "#0072b2"}
WIDTH, PANEL, ROW = 1020, 270, 17


def text(
    x: float, y: float, words: str, anchor: str = "start", style: str = ""
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f"<text {place} {style}>{escape(words)}</text>"


def line(points: Sequence[Sequence[float]], colour: str, width: int = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    stroke = f'stroke="{colour}" stroke-width="{width}"'
    return f'<polyline points="{path}" fill="none" {stroke}/>'


def log_scale(
    low: float, high: float, start: float, end: float
) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: start + (end - start) * math.log(value / low) / span


def powers(base: int, values: List[float]) -> List[float]:
    """The ticks of an axis that holds these values."""
    low = math.floor(math.log(min(values), base))
    high = math.ceil(math.log(max(values), base))
    return [float(base**n) for n in range(low, max(high, low + 1) + 1)]


def size_panel(
    left: float, top: float, results: List[Result], ticks: List[float]
) -> Iterator[str]:
    """Time against size, with a bar from the fastest run to the slowest."""
    sizes = [result.workload.size for result in results]
    right, bottom = left + PANEL - 15, top + PANEL
    x = log_scale(sizes[0], sizes[-1], left + 10, right - 10)
    y = log_scale(ticks[0], ticks[-1], bottom, top)

    title = f"{results[0].workload.op}: microseconds per operation"
    yield text(left, top - 12, title, style='font-weight="bold"')
    for tick in ticks:
        yield line([(left, y(tick)), (right, y(tick))], "#dddddd")
        yield text(left - 5, y(tick) + 4, f"{tick * 1e6:g}", "end")
    for size in sizes[::-1][:: math.ceil(len(sizes) / 4)]:
        yield line([(x(size), bottom), (x(size), bottom + 4)], "black")
        yield text(x(size), bottom + 17, size_name(size), "middle")

    for transport, colour in COLOURS.items():
        points = [(x(r.workload.size), y(r.median(transport))) for r in results]
        yield line(points, colour, 2)
        for result, (cx, cy) in zip(results, points):
            samples = result.samples[transport]
            yield line([(cx, y(min(samples))), (cx, y(max(samples)))], colour)
            yield f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="3" fill="{colour}"/>'


def ratio_bars(top: float, results: List[Result]) -> Iterator[str]:
    ticks = powers(2, [0.5, 4] + [result.ratio(STOCK) for result in results])
    x = log_scale(ticks[0], ticks[-1], 330, WIDTH - 60)
    bottom = top + ROW * len(results)

    title = f"Time of {STOCK} / time of {SAFE}: above 1, {SAFE} took less"
    yield text(20, top - 28, title, style='font-weight="bold"')
    for tick in ticks:
        colour = "black" if tick == 1 else "#dddddd"
        yield line([(x(tick), top), (x(tick), bottom)], colour)
        yield text(x(tick), top - 6, f"{tick:g}", "middle")
    for index, result in enumerate(results):
        ratio, y = result.ratio(STOCK), top + ROW * (index + 0.5)
        colour = COLOURS[SAFE if ratio >= 1 else STOCK]
        yield text(320, y + 4, result.workload.name, "end")
        yield line([(x(1), y), (x(ratio), y)], colour, 10)
        yield text(max(x(1), x(ratio)) + 5, y + 4, f"{ratio:.2f}")


def draw(title: str, results: List[Result]) -> str:
    parts = [text(20, 28, title, style='font-size="17" font-weight="bold"')]
    top = 60

    by_size = [r for r in results if r.workload.group == "bandwidth"]
    if by_size:
        for index, (name, colour) in enumerate(COLOURS.items()):
            left = 20 + 120 * index
            parts.append(
                line([(left, top - 8), (left + 24, top - 8)], colour, 3)
            )
            parts.append(text(left + 30, top - 4, name))
        times = [t for r in by_size for c in COLOURS for t in r.samples[c]]
        for index, op in enumerate(OPS):
            panel = [r for r in by_size if r.workload.op == op]
            if panel:
                left = 70 + index * (PANEL + 60)
                parts += size_panel(left, top + 35, panel, powers(10, times))
        top += PANEL + 80

    parts += ratio_bars(top + 35, results)
    height = top + 55 + ROW * len(results)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
            f'height="{height}" font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
