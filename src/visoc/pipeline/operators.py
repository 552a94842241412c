"""Any image or vision operator as a stage."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from visoc.base.errors import ArgumentError, check_choice
from visoc.base.settings import unknown_key
from visoc.image.frame import Frame
from visoc.pipeline.arguments import SettingError
from visoc.pipeline.item import Item, as_original, with_frame
from visoc.pipeline.legs import Step
from visoc.pipeline.stages import Function, Infer, Stage, StageLike, function_name
from visoc.runtime.model import Model

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel

_KEEPING_PLACES = ("visoc.vision.filters", "visoc.vision.levels", "visoc.vision.planes", "visoc.image.convert")
_FIRST_PARAMETERS = ("frame", "a", "before")
_EARLIER_FRAME = ("b", "after")


def vision_operators() -> dict[str, Callable[..., Any]]:
    """Those that start from a camera's frame."""
    from visoc import vision

    functions = {name: each for name in vision.__all__ if inspect.isfunction(each := getattr(vision, name))}
    return {
        name: f for name, f in functions.items() if next(iter(inspect.signature(f).parameters)) in _FIRST_PARAMETERS
    }


def module_of(operator: object) -> str:
    return str(getattr(getattr(operator, "func", operator), "__module__", ""))


class Apply(Stage):
    """Calls `operator(frame, **arguments)` on the device. The operator may be named, if it is in `visoc.vision`.

    A `Frame` that it returns replaces the channel's; anything else goes to `item.measures[name]`. An operator of two
    frames gets the previous one and the present one.
    """

    def __init__(self, operator: str | Callable[..., Any], /, *, name: str | None = None, **arguments: Any) -> None:
        if isinstance(operator, str):
            check_choice("operator", operator, operators := vision_operators())
            operator = operators[operator]
        if not callable(operator):
            raise ArgumentError(f"an operator is a function of a frame, not {type(operator).__name__}")
        self.operator, self.arguments, self.name = operator, arguments, str(name or function_name(operator))
        own = module_of(operator).startswith("visoc.")
        self._moves_pixels = own and module_of(operator) not in _KEEPING_PLACES
        self._compares = self._follows_corners = False
        if own:
            self._check(inspect.signature(operator))

    def _check(self, signature: inspect.Signature) -> None:
        known = [name for name in signature.parameters if name != "out"][1:]
        for name in self.arguments.keys() - set(known):
            raise SettingError((name,), unknown_key(name, known) if known else "this operator has no settings")
        unset = [name for name in known if signature.parameters[name].default is inspect.Parameter.empty]
        unset = [name for name in unset if name not in self.arguments]
        self._compares, self._follows_corners = any(name in unset for name in _EARLIER_FRAME), "points" in unset
        for name in set(unset) - {*_EARLIER_FRAME, "points"}:
            raise SettingError((), f"{name!r} is missing")
        if inspect.isfunction(self.operator) and all(map(np.isscalar, self.arguments.values())):
            trial = Frame.from_array(np.zeros((96, 64), np.uint8), "yuv420p")  # finds bad values before the start
            self._call(trial, trial)

    def _call(self, earlier: Frame, frame: Frame) -> Any:
        arguments = self.arguments
        if self._follows_corners:
            arguments = arguments | {"points": vision_operators()["corners"](earlier)}
        return self.operator(earlier, frame, **arguments) if self._compares else self.operator(frame, **arguments)

    def _applied(self, earlier: Frame, item: Item) -> Item:
        answer = self._call(earlier, item.frame)
        if not isinstance(answer, Frame):
            return item._replace(measures={**item.measures, self.name: answer})
        return as_original(item, answer) if self._moves_pixels else with_frame(item, answer)

    def start(self, channel: Channel) -> Step:
        if not self._compares:
            return Step(self.name, lambda item: self._applied(item.frame, item), "parallel")
        last: Item | None = None

        def compare(item: Item) -> Item:
            nonlocal last
            alike = last and (last.scene, last.frame.size) == (item.scene, item.frame.size)
            earlier, last = last if last and alike else item, item
            return self._applied(earlier.frame, item)

        return Step(self.name, compare, "serial")


def as_stage(given: StageLike) -> Stage:
    if isinstance(given, Stage):
        return given
    if isinstance(given, Model):
        return Infer(given)
    if isinstance(given, type) or not callable(given):
        raise SettingError(("stages",), "each should be a stage such as Infer(model) or Track(), or a function")
    return Apply(given) if module_of(given).startswith(("visoc.vision", "visoc.image")) else Function(given)
