"""The figures as Markdown, JSON and a bar chart."""

from __future__ import annotations

import json
import math
import statistics
from html import escape
from typing import Any, NamedTuple

OURS = "minigluon"


class Row(NamedTuple):
    title: str
    figures: dict[str, dict[str, Any]]  # By framework, for those that ran.
    flops: float | None = None  # Of a step, if its time goes to products.

    @property
    def best_rate(self) -> float | None:
        """The FLOP/s of the fastest round of any framework."""
        times = [each["step_ms"] for x in self.figures.values() for each in x["rounds"]]
        return 1e3 * self.flops / min(times) if self.flops and times else None

    def share_of(self, peak: float | None) -> float | None:
        """Return our FLOP/s over `peak`."""
        if not (peak and self.flops and OURS in self.figures):
            return None
        return 1e3 * self.flops / self.figures[OURS]["step_ms"] / peak

    @property
    def lead(self) -> float | None:
        """The fastest peer's step time over ours."""
        peers = [x["step_ms"] for name, x in self.figures.items() if name != OURS]
        return (
            min(peers) / self.figures[OURS]["step_ms"] if peers and OURS in self.figures else None
        )


def mean_lead(rows: list[Row]) -> float | None:
    """Return the geometric mean of the leads that are known."""
    leads = [row.lead for row in rows if row.lead]
    return statistics.geometric_mean(leads) if leads else None


def number(x: float | None) -> str:
    return "-" if x is None else f"{x:,.0f}" if x >= 100 else f"{x:#.3g}".rstrip(".")


def table(heading: str, columns: list[str], lines: list[list[str]], rows: str = "Workload") -> str:
    lines = [[rows, *columns], ["---", *["---:"] * len(columns)], *lines]
    return "\n".join([heading, "", *(f"| {' | '.join(line)} |" for line in lines)])


def versions(by_name: dict[str, str]) -> str:
    return f"Versions: {', '.join(f'{name} {version}' for name, version in by_name.items())}."


def markdown(title: str, rows: list[Row], frameworks: list[str], peak: float | None = None) -> str:
    """Return tables of step time, first steps and memory, and the frameworks' versions."""

    def lines(*keys: str) -> list[list[str]]:
        def cell(figures: dict[str, Any] | None) -> str:
            return " / ".join(number(figures[key]) for key in keys) if figures else "-"

        return [[row.title, *(cell(row.figures.get(x)) for x in frameworks)] for row in rows]

    steps = [[*line, number(row.lead)] for line, row in zip(lines("step_ms"), rows)]
    steps.append(["Geometric mean", *[""] * len(frameworks), number(mean_lead(rows))])
    columns, lead = [*frameworks, "Lead"], "The lead is the fastest peer's time over ours."
    if peak:
        columns.append("Of peak")
        lead += f" The peak is a large product's {number(peak / 1e9)} GFLOP/s."
        for line, share in zip(steps, [*(row.share_of(peak) for row in rows), None]):
            line.append(f"{share:.0%}" if share else "")
    ran = {name: x["rounds"][0]["version"] for row in rows for name, x in row.figures.items()}
    parts = [
        table(f"{title}: median, in ms. {lead}", columns, steps),
        table("First step, in s: empty / warm cache.", frameworks, lines("cold_s", "warm_s")),
        table("Peak memory of the whole process, in MiB.", frameworks, lines("peak_mib")),
        versions(ran),
    ]
    return "\n\n".join(parts)


def as_json(title: str, rows: list[Row], peak: float | None, notes: list[str]) -> str:
    """Return every figure, each round's included."""
    workloads = {
        row.title: {"lead": row.lead, "of_peak": row.share_of(peak), "frameworks": row.figures}
        for row in rows
    }
    whole = {"title": title, "workloads": workloads, "mean_lead": mean_lead(rows)}
    return json.dumps({**whole, "peak_flops": peak, "notes": notes}, indent=2) + "\n"


def chart(title: str, rows: list[Row]) -> str:
    """Return an SVG with bars from 1, on a log scale: wins to the right, losses to the left."""
    named = [*((row.title, row.lead) for row in rows), ("Geometric mean", mean_lead(rows))]
    leads = [(name, lead) for name, lead in named if lead]
    powers = [math.log2(lead) for _, lead in leads]
    low, high = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    width, left, right, top, pitch = 720, 240, 660, 60, 24
    bottom = top + pitch * len(leads)

    def place(power: float) -> float:
        return round(left + (right - left) * (power - low) / (high - low), 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, across: float, down: float, color: str) -> str:
        return f'<rect x="{x:g}" y="{y:g}" width="{across:g}" height="{down:g}" fill="{color}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 34}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        box(0, 0, width, bottom + 34, "white"),
        text(16, 24, f"{title}: minigluon's lead"),
        text(16, 42, "The fastest peer's time over ours. Above 1, minigluon is faster."),
    ]
    for tick in range(low, high + 1):
        parts.append(box(place(tick) - 0.5, top, 1, bottom - top, "#ddd" if tick else "#222"))
        parts.append(text(place(tick), bottom + 18, f"{2**tick:.3g}", "middle"))
    for position, ((name, lead), power) in enumerate(zip(leads, powers)):
        y, (start, end) = top + pitch * position, sorted([place(0), place(power)])
        parts.append(text(left - 50, y + 16, name, "end"))
        parts.append(box(start, y + 4, end - start, 16, "#2b6cb0" if lead >= 1 else "#c05621"))
        label = (end + 5, "start") if lead >= 1 else (start - 5, "end")
        parts.append(text(label[0], y + 16, f"{lead:.2f}", label[1]))
    return "\n".join([*parts, "</svg>\n"])
