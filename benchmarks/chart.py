"""Draws docs/inference.svg from the first table of docs/performance.md, so that each figure is written once."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
SERIES = {"AVX-512": (2, "#2563eb"), "AVX2": (5, "#f59e0b")}  # each one's column, and its colour
LEFT, TOP, UNIT, BAR, ROW = 190, 64, 190, 13, 36


def text(x, y, words, anchor="start"):
    return f'<text x="{x:g}" y="{y}" text-anchor="{anchor}">{words}</text>'


def bar(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:g}" height="{BAR}" fill="{colour}"/>'


def shapes(rows):
    yield text(16, 24, "Speed beside the fastest of ONNX Runtime and OpenVINO, on one thread")
    for k, (name, (column, colour)) in enumerate(SERIES.items()):
        yield bar(LEFT + 100 * k, 37, BAR, colour) + text(LEFT + 100 * k + 18, 48, name)
        for number, row in enumerate(rows):
            y, width = TOP + number * ROW + k * (BAR + 1), float(row[column]) * UNIT
            yield bar(LEFT, y, width, colour) + text(LEFT + width + 5, y + 11, f"{row[column]}x")
    for number, row in enumerate(rows):
        yield text(LEFT - 8, TOP + number * ROW + 18, row[0], "end")
    bottom = TOP + len(rows) * ROW
    yield f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="#111" stroke-dasharray="4"/>'
    yield text(LEFT + UNIT, bottom + 14, "the fastest peer", "middle")


if __name__ == "__main__":
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
    rows = [[cell.strip(" *") for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    size = f'width="720" height="{TOP + len(rows) * ROW + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    (DOCS / "inference.svg").write_text("\n".join([head, f'<rect {size} fill="#fff"/>', *shapes(rows), "</svg>\n"]))
