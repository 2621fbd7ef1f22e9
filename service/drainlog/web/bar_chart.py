"""Lays out stacked bars over time."""

from collections import Counter
from typing import NamedTuple

from drainlog.model.units import DAY, Duration, Instant, to_datetime

WIDTH, HEIGHT = 440, 150
LEFT, TOP, BOTTOM = 36, 8, 128

_LABELS = 4
# A name keeps its colour whatever else is in the chart.
_COLOURS = {
    **dict.fromkeys(("Expired", "evicted"), "blue"),
    **dict.fromkeys(("Underutilized", "preempted"), "teal"),
    **dict.fromkeys(("Drifted", "deleted"), "violet"),
    **dict.fromkeys(("Unhealthy", "forced"), "red"),
    **dict.fromkeys(("Manual", "abandoned"), "amber"),
    **dict.fromkeys(("Empty", "kubelet-evicted"), "green"),
    **dict.fromkeys(("Interrupted", "taint-evicted"), "pink"),
    "AtRisk": "orange",
    "Cordoned": "olive",
}


class Piece(NamedTuple):
    y: float
    height: float
    colour: str


class Bar(NamedTuple):
    x: float
    since: Instant
    until: Instant
    title: str
    pieces: list[Piece]


class BarChart(NamedTuple):
    bars: list[Bar]
    bar_width: float
    levels: list[tuple[float, int]]
    labels: list[tuple[float, str]]
    legend: list[tuple[str, str, int]]  # name, colour, total
    width: int = WIDTH
    height: int = HEIGHT
    left: int = LEFT


def bar_chart(start: Instant, width: Duration, counts: list[dict[str, int]]) -> BarChart:
    totals = sum(map(Counter, counts), Counter[str]())
    legend = [(name, _COLOURS.get(name, "grey"), total) for name, total in totals.most_common()]
    half = _round_up((max(sum(bucket.values()) for bucket in counts) + 1) // 2)
    unit, step = (BOTTOM - TOP) / (2 * half), (WIDTH - LEFT) / len(counts)
    spelling = "%b %d" if width >= DAY else "%b %d %H:%M" if width * len(counts) > DAY else "%H:%M"
    bars, labels = [], []
    for index, bucket in enumerate(counts):
        x, since, y, pieces = round(LEFT + index * step, 1), start + index * width, float(BOTTOM), []
        for name, colour, _ in legend:
            if name in bucket:
                height = max(1.0, bucket[name] * unit)
                y -= height
                pieces.append(Piece(round(y, 1), round(height, 1), colour))
        if pieces:
            parts = ", ".join(f"{number:,} {name}" for name, number in bucket.items())
            bars.append(Bar(x, since, since + width - 1, f"{to_datetime(since):%Y-%m-%d %H:%M}: {parts}", pieces))
        if index % -(-len(counts) // _LABELS) == 0:
            labels.append((x, to_datetime(since).strftime(spelling)))
    levels = [(round(BOTTOM - level * unit, 1), level) for level in (0, half, 2 * half)]
    return BarChart(bars, round(step * 0.8, 1), levels, labels, legend)


def _round_up(number: int) -> int:
    """Rounds up to one significant digit."""
    magnitude: int = 10 ** (len(str(number)) - 1)
    return max(1, -(-number // magnitude) * magnitude)
