"""A run's timeline and a training curve, as SVG of bounded size."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from tfnb.probes.runtime_names import short_device
from tfnb.probes.trace.events import Event, lanes
from tfnb.view.text import printable, shorten

_WIDTH = 760
_COLOURS = ("#56b4e9", "#e69f00", "#3cbf9b", "#cc79a7", "#f0e442", "#f08a4b")  # after Okabe and Ito
_OTHER, _TRANSFER, _LINE, _BAD = "#9aa5b1", "#e1e4e8", "#0072b2", "#d55e00"
_ROW, _MOST_ROWS, _LETTER = 20, 8, 6.4
_PANEL_WIDTH, _PANEL_HEIGHT, _MOST_PANELS, _MOST_POINTS = 380, 170, 12, 300


def timeline(events: Sequence[Event]) -> str:
    """A band for each device, with a bar for each op."""
    devices = sorted({event.device for event in events})
    left = 20 + _LETTER * max((len(short_device(device)) for device in devices), default=0)
    span = max((event.start + event.duration for event in events), default=0) or 1
    scale = (_WIDTH - left - 24) / span
    spent: Counter[str] = Counter()
    for event in events:
        spent[event.op] += 0 if event.is_transfer else math.ceil(event.duration)
    costly = [op for op, time in spent.most_common(len(_COLOURS)) if time]
    colours = dict(zip(costly, _COLOURS, strict=False))
    rows = [min(row, _MOST_ROWS - 1) for row in lanes(events)]
    parts, top = [], 8.0
    for device in devices:
        own = [(e, row) for e, row in zip(events, rows, strict=True) if e.device == device]
        height = _ROW * (1 + max(row for _, row in own))
        parts.append(_rect(left, top, span * scale, height, "#f6f8fa"))
        parts.append(_text(left - 8, top + 14, short_device(device), "end"))
        drawn = set()  # at most one sliver to a pixel
        for event, row in own:
            x, y, width = left + event.start * scale, top + row * _ROW, event.duration * scale
            if width >= 1 or (row, int(x)) not in drawn:
                drawn.add((row, int(x)))
                fill = _TRANSFER if event.is_transfer else colours.get(event.op, _OTHER)
                parts.append(_rect(x, y + 1, max(width - 0.5, 1), _ROW - 2, fill))
            if (room := int((width - 6) / _LETTER)) >= min(6, len(event.name)):
                label = "waiting for input" if event.is_transfer else event.name
                parts.append(_text(x + 3, y + 14, shorten(label, room)))
        top += height + 6
    for tick in _ticks(0, span, 7):
        parts.append(_rect(left + tick * scale, top - 4, 1, 5, "#57606a"))
        parts.append(_text(left + tick * scale, top + 13, time_text(tick), "middle"))
    if any(not event.is_transfer and event.op not in colours for event in events):
        colours["other ops"] = _OTHER
    if any(event.is_transfer for event in events):
        colours["Send and Recv"] = _TRANSFER
    x, top = left, top + 26
    for label, colour in colours.items():
        if x + 16 + _LETTER * len(label) > _WIDTH:
            x, top = left, top + 18
        parts += [_rect(x, top, 11, 11, colour), _text(x + 15, top + 10, label)]
        x += 30 + _LETTER * len(label)
    return _svg(parts, _WIDTH, top + 20)


def curves(series: Mapping[str, Sequence[float]], steps: int) -> str:
    """A panel for each series, since each has its own scale. NaN and infinity are marked."""
    shown = list(series.items())[:_MOST_PANELS]
    parts = []
    for index, (name, values) in enumerate(shown):
        x, y = _PANEL_WIDTH * (index % 2), _PANEL_HEIGHT * (index // 2)
        panel = _panel(name, np.asarray(values, float), steps)
        parts.append(f'<g transform="translate({x} {y})">{panel}</g>')
    return _svg(parts, _PANEL_WIDTH * min(2, len(shown)), _PANEL_HEIGHT * math.ceil(len(shown) / 2))


def time_text(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= 0.9995 * size:
            return f"{microseconds / size:.3g} {unit}"
    return f"{microseconds:.3g} µs"


def _panel(name: str, values: np.ndarray, steps: int) -> str:
    left, right, top, bottom = 62, _PANEL_WIDTH - 20, 26, _PANEL_HEIGHT - 24
    finite = np.flatnonzero(np.isfinite(values))
    low, high = (values[finite].min(), values[finite].max()) if finite.size else (0, 0)
    margin = (high / 20 - low / 20) or abs(high) / 10 or 1
    low, high = max(low - margin, -8e307), min(high + margin, 8e307)

    def across(step: float) -> float:
        return left + (right - left) * step / max(1, steps - 1)

    def up(value: float) -> float:
        return float(bottom - (bottom - top) * ((np.clip(value, low, high) - low) / (high - low)))

    parts = [_text(left, 16, f"{shorten(name, 34)} = {values[-1]:.4g}")]
    for tick in _ticks(low, high, 5):
        parts.append(_rect(left, up(tick), right - left, 1, _TRANSFER))
        parts.append(_text(left - 6, up(tick) + 4, f"{tick:.4g}", "end"))
    for tick in _ticks(0, max(1, steps - 1), min(6, max(1, steps - 1))):
        parts.append(_text(across(tick), bottom + 16, f"{tick:,.0f}", "middle"))
    kept: list[int] = []  # the extremes of each stretch, so that a spike is never thinned away
    for stretch in np.array_split(finite, min(_MOST_POINTS, finite.size)) if finite.size else ():
        kept += sorted((stretch[values[stretch].argmin()], stretch[values[stretch].argmax()]))
    points = " ".join(f"{across(step):.1f},{up(values[step]):.1f}" for step in kept)
    style = f'fill="none" stroke="{_LINE}" stroke-width="1.5" stroke-linecap="round"'
    parts.append(f'<polyline points="{points}" {style}/>')
    bad = np.flatnonzero(~np.isfinite(values))
    parts += [_rect(x, top - 4, 2, 6, _BAD) for x in np.unique(across(bad).round())]  # type: ignore
    if bad.size:
        parts.append(_text(right, top + 14, f"not finite at step {bad[0]:,}", "end", _BAD))
    return "".join(parts)


def _ticks(low: float, high: float, most: int) -> list[float]:
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _rect(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start", fill: str = "#1f2328") -> str:
    legal = escape(printable(text))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}">{legal}</text>'


def _svg(parts: list[str], width: float, height: float) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="11"'
    body = _rect(0, 0, width, height, "#fff") + "".join(parts)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{body}</svg>'
