"""Results drawn on frames."""

from visoc.heads.result import Result
from visoc.image.draw import Canvas, class_color
from visoc.image.frame import Frame
from visoc.pipeline.item import Item

_CLASSES_SHOWN = 3


def _details(result: Result, row: int) -> list[Result]:
    return [column[row] for column in result.details.values() if column[row]]


def _caption(result: Result, row: int) -> str:
    number = "" if result.ids is None else f"#{result.ids[row]} "
    named = "".join(f" / {detail.labels[0]}" for detail in _details(result, row) if detail.kind == "classes")
    return f"{number}{result.labels[row]} {result.scores[row]:.2f}{named}"


def _draw_shapes(canvas: Canvas, result: Result) -> None:
    for row, box in enumerate(result.boxes):
        color = class_color(int(result.classes[row]))
        canvas.box(box, color)
        for point in result.points[row] if result.points is not None else ():
            canvas.dot(point, color)
        for detail in _details(result, row):
            _draw_shapes(canvas, detail)


def annotated(frame: Frame, result: Result) -> Frame:
    """A copy of the frame with the result drawn on it."""
    if not len(result):
        return frame
    canvas = Canvas(copy := frame.copy())
    _draw_shapes(canvas, result)
    if result.kind == "classes":
        corners = [(0, row * canvas.line_height) for row in range(min(len(result), _CLASSES_SHOWN))]
    else:
        corners = [(round(x), round(y) - canvas.line_height) for x, y in result.boxes[:, :2].tolist()]
    for row in reversed(range(len(corners))):  # over all lines, and the best on top
        canvas.caption(_caption(result, row), *corners[row], class_color(int(result.classes[row])))
    return copy


def picture(item: Item, draw: bool = True) -> Frame:
    """The channel's frame, with its result if it has one and `draw` is set."""
    return annotated(item.frame, item.to_frame(item.result)) if draw and item.result else item.frame
