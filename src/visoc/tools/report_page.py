"""An analysis as one HTML page that needs no other file and runs no script."""

import base64
import io
from collections.abc import Sequence
from html import escape

from PIL import Image

from visoc.heads.result import Result
from visoc.image.frame import Frame
from visoc.pipeline.drawing import annotated
from visoc.tools.analysis import Analysis, LayerReport

COLUMNS = ("layer", "runs on", "precision", "algorithm", "output", "own error", "accumulated", "ms")
_PICTURE_SIDE = 640
_PLOT_WIDTH, _PLOT_HEIGHT, _AXIS_WIDTH = 1000, 170, 60
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --bar: #3b82c4; --wide: #d9822b; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1, td { overflow-wrap: anywhere; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 3px 8px; border-bottom: 1px solid var(--line); }
td + td { white-space: nowrap; }
th:nth-child(n+6), td:nth-child(n+6) { text-align: right; }
svg { width: 100%; } svg text { font-size: 12px; fill: currentColor; } svg line { stroke: var(--line); }
rect { fill: var(--bar); } rect.wide { fill: var(--wide); }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: 1em; } figure { margin: 0 0 1em; } img { max-width: 100%; }
.fails { color: #d33; }
"""


def cells(layer: LayerReport) -> list[str]:
    errors = ["" if error is None else f"{error:.1%}" for error in (layer.own_error, layer.accumulated_error)]
    return [
        layer.name,
        layer.runs_on,
        layer.precision,
        layer.algorithm,
        layer.shape,
        *errors,
        f"{layer.milliseconds:.3f}",
    ]


def _table(layers: Sequence[LayerReport]) -> str:
    rows = ["".join(f"<th>{name}</th>" for name in COLUMNS)]
    rows += ["".join(f"<td>{escape(cell)}</td>" for cell in cells(layer)) for layer in layers]
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _plot(title: str, layers: Sequence[LayerReport], values: Sequence[float | None], format: str) -> str:
    top, step = max(filter(None, values), default=1), (_PLOT_WIDTH - _AXIS_WIDTH) / len(layers)
    marks = []
    for share in (0, 0.5, 1):
        y = _PLOT_HEIGHT * (1 - share)
        marks.append(f'<line x1="{_AXIS_WIDTH}" x2="{_PLOT_WIDTH}" y1="{y}" y2="{y}"/>')
        marks.append(f'<text x="{_AXIS_WIDTH - 6}" y="{y + 4}" text-anchor="end">{top * share:{format}}</text>')
    for number, (layer, value) in enumerate(zip(layers, values, strict=True)):
        height = _PLOT_HEIGHT * (value or 0) / top
        marks.append(
            f'<rect class="{"" if layer.precision == "int8" else "wide"}" x="{_AXIS_WIDTH + number * step:.1f}" '
            f'y="{_PLOT_HEIGHT - height:.1f}" width="{step * 0.8:.1f}" height="{height:.1f}">'
            f"<title>{escape(layer.name)}: {value or 0:{format}}</title></rect>"
        )
    box = f"0 -10 {_PLOT_WIDTH} {_PLOT_HEIGHT + 20}"
    return f'<h3>{title}</h3><svg viewBox="{box}" role="img" aria-label="{title}">{"".join(marks)}</svg>'


def _figure(caption: str, frame: Frame, result: Result) -> str:
    picture, file = Image.fromarray(annotated(frame, result).to_array("rgb24")), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(file, "JPEG", quality=85)
    best = ", ".join(f"{label} {score:.2f}" for label, score in zip(result.labels[:5], result.scores, strict=False))
    data = base64.b64encode(file.getvalue()).decode()
    return (
        f'<figure><img alt="{caption} result" src="data:image/jpeg;base64,{data}">'
        f"<figcaption><b>{caption}</b>: {escape(best) or 'nothing'}</figcaption></figure>"
    )


def render_page(analysis: Analysis, title: str) -> str:
    layers, verdict = analysis.layers, analysis.verdict
    pairs = "".join(
        _figure("Float", frame, old) + _figure("Quantised", frame, new) for frame, old, new in analysis.pictures
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
<p class="{verdict.outcome}">It {verdict.outcome} its check {escape(str(verdict))}.</p>
<h2>The five worst layers</h2>{_table(analysis.worst())}
<p>A layer's own error is what rounding its inputs and weights does to its output. The accumulated error is what its
output has in the whole quantised model. Both are RMS, as a share of the float tensor's spread.</p>
<h2>In running order</h2><p>Blue layers have 8 bits, and orange ones 16 or float. Point at a bar for its name.</p>
{_plot("Own error", layers, [layer.own_error for layer in layers], ".1%")}
{_plot("Accumulated error", layers, [layer.accumulated_error for layer in layers], ".1%")}
{_plot("Milliseconds", layers, [layer.milliseconds for layer in layers], ".2f")}
{f'<h2>Results side by side</h2><div class="pair">{pairs}</div>' if pairs else ""}
<h2>Every layer</h2>{_table(layers)}
</body></html>
"""
