"""Line charts as SVG."""

from __future__ import annotations

import math
from html import escape

Curve = dict[int, float]  # By step.

WIDTH, HEIGHT, LEFT, MARGIN, BOTTOM = 460, 250, 52, 14, 40
MOST_POINTS = 400


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers, from at most `low` to at least `high`."""
    span = (high - low) or abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 5)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [step * i for i in range(first - (first == last), last + 1)]


def thinned(curve: Curve) -> list[tuple[float, float]]:
    """Each point is the mean of as many steps as it takes to keep them few."""
    points, size = sorted(curve.items()), math.ceil(len(curve) / MOST_POINTS)
    runs = (points[i : i + size] for i in range(0, len(points), size))
    return [(run[-1][0], sum(value for _, value in run) / len(run)) for run in runs]


def line_chart(title: str, curves: dict[str, Curve], marked_step: int) -> str:
    """A curve's name is also its class in the style sheet."""
    lines = {name: thinned(curve) for name, curve in curves.items() if curve}
    if not lines:
        return ""
    steps, values = zip(*(point for line in lines.values() for point in line))
    across, up = ticks(0, max(*steps, marked_step, 5)), ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + (WIDTH - LEFT - MARGIN) * step / across[-1], 1)

    def y(value: float) -> float:
        share = (up[-1] - value) / (up[-1] - up[0])
        return round(MARGIN + (HEIGHT - MARGIN - BOTTOM) * share, 1)

    parts = [f'<text x="{x(across[-1] / 2)}" y="{HEIGHT - 4}" class="middle">step</text>']
    for tick in up:
        parts.append(f'<path class="grid" d="M{LEFT} {y(tick)}H{WIDTH - MARGIN}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(tick) + 4}" class="end">{tick:.4g}</text>')
    for tick in across:
        parts.append(f'<text x="{x(tick)}" y="{HEIGHT - 22}" class="middle">{tick:.0f}</text>')
    parts.append(f'<path class="marked" d="M{x(marked_step)} {MARGIN}V{HEIGHT - BOTTOM}"/>')
    for name, line in lines.items():
        points = " ".join(f"{x(step)},{y(value)}" for step, value in line)
        parts.append(f'<polyline class="{name}" points="{points}"/>')
        if len(line) <= 30:
            parts += (f'<circle class="{name}" cx="{x(a)}" cy="{y(b)}" r="2"/>' for a, b in line)
    legend = "".join(f' <span class="{name}">{name}</span>' for name in lines)
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">{"".join(parts)}</svg></figure>'
    )
