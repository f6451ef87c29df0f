"""A report as an SVG picture: a box for each kernel, and an arrow for each cut."""

from __future__ import annotations

import html
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minigluon.compiler.explain.report import Report, Step

_COLOURS = {"fused": "#d5ecd4", "library": "#d6e4f7", "host": "#fbe6c2", "fallback": "#f8d7d4"}
_LINE, _LETTER, _GAP, _MARGIN = 16, 7.3, 22, 90  # In pixels.
_LONGEST = 100
_HEAD = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" '
    'font-family="monospace" font-size="12"><rect width="{0}" height="{1}" fill="white"/>'
)


def draw(report: Report) -> str:
    """Return the picture, with the forward pass above the backward one."""
    passes = {"forward": report.forward, "backward": report.backward}
    rows = {title: [_rows(i, x) for i, x in enumerate(steps, 1)] for title, steps in passes.items()}
    longest = max((len(x) for boxes in rows.values() for box in boxes for x in box), default=20)
    width = int(min(longest, _LONGEST) * _LETTER) + 16
    parts, y = [_text(8, _LINE, report.name)], _LINE
    for title, steps in passes.items():
        if steps:
            parts.append(_text(8, y + 2 * _LINE, title))
            y += 3 * _LINE
        bottoms: list[int] = []
        for position, (step, lines) in enumerate(zip(steps, rows[title])):
            height = len(lines) * _LINE + 8
            parts.append(
                f'<rect x="{_MARGIN}" y="{y}" width="{width}" height="{height}" rx="6" '
                f'fill="{_COLOURS.get(step.kind, "#eee")}" stroke="#555"/>'
            )
            for i, line in enumerate(lines):
                colour = "#000" if i <= len(step.origins) else "#666"
                parts.append(_text(_MARGIN + 8, y + (i + 1) * _LINE, line, colour))
            sources = {cut.position for cut in step.cuts if cut.position < position}
            parts += [_arrow(bottoms[i], y, position - i) for i in sorted(sources)]
            bottoms.append(y + height)
            y += height + _GAP
    return "\n".join([_HEAD.format(_MARGIN + width + 8, y + 8), *parts, "</svg>\n"])


def _rows(number: int, step: Step) -> list[str]:
    calls = [f"  {x._replace(file=os.path.basename(x.file))}" for x in step.origins]
    return [f"{number} {step.kind}", *calls, *step.reasons]


def _text(x: int, y: int, text: str, colour: str = "#000") -> str:
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
    safe = html.escape("".join(c if c.isprintable() else "?" for c in text))  # XML has no NUL.
    return f'<text x="{x}" y="{y}" fill="{colour}" xml:space="preserve">{safe}</text>'


def _arrow(start: int, end: int, distance: int) -> str:
    """Join neighbours by a straight line, and others by a curve in the margin."""
    if distance == 1:
        path = f"M{_MARGIN + 30} {start}V{end}m-4 -7l4 7l4 -7"
    else:
        far = _MARGIN - min(10 + 12 * distance, _MARGIN + 20)
        path = f"M{_MARGIN} {start - 8}C{far} {start - 8} {far} {end + 12} {_MARGIN} {end + 12}"
        path += "m-7 -4l7 4l-7 4"
    return f'<path d="{path}" fill="none" stroke="#555"/>'
