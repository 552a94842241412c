"""The C functions at either end of the network: a frame in, and results out. They call Python's own kernels."""

from typing import Any

from visoc.base.limits import MAX_PIXELS, MAX_SIDE
from visoc.export.program import Control, Program, Status, word
from visoc.export.records import Records, c_int, is_null, refuse
from visoc.heads.kernels import BOX, CLASS, POINTS, SCORE, Detect
from visoc.image.color import COLORS, LAST_STANDARD_DEFINITION_LINE, default_color
from visoc.image.formats import FORMATS
from visoc.image.job import job_fields, pack_job
from visoc.image.placement import Placement, to_source
from visoc.simd import (
    Pointer,
    Real,
    Var,
    Vec,
    call,
    concat,
    constant_data,
    f32,
    i32,
    index,
    index_type,
    kernel_address,
    leave,
    link,
    loop,
    select,
    stack_array,
    when,
)

FRAME_FORMATS = ("nv12", "rgb24", "nv21", "yuv420p", "bgr24", "gray")  # in the order of the header's numbers
ROOMY_SIDE = 8192  # the stated arena has scratch for frames of this width and height
_PLANES = 3
_WIDTH, _HEIGHT, _FORMAT, _COLOR = range(_PLANES, _PLANES + 4)  # the int32 fields of a frame, after its strides


def _choose(condition: Vec, if_true: Any, if_false: Any) -> Vec:
    return select(condition, index(if_true), index(if_false))


class FrameFunctions:
    def __init__(self, program: Program, records: Records) -> None:
        model = program.model
        assert model.preprocess
        self._program, self._records, self._preprocess = program, records, model.preprocess
        if model.direct_input:
            self._destination, self._offset = model.direct_input[0], program.engine + model.direct_input[1]
        else:
            self._destination, self._offset = model.preprocess.destination, program.places[model.inputs[0].name]

    def scratch_bytes(self) -> int:
        """What the kernels ask for on the largest frames. Given no scratch, they return that and touch nothing."""
        preprocess, size, needs = self._preprocess, (ROOMY_SIDE, ROOMY_SIDE), [0]
        job = pack_job(size, False, Placement.fit((0, 0, *size), preprocess.size, preprocess.fit), [])
        for format in FRAME_FORMATS[:2]:
            kernel, constants = preprocess.kernel(format, COLORS[0], self._destination)
            run = link(kernel, self._program.plan.target.emulated()).call
            needs.append(run(job, constants, 0, 0, 0, 0, 0))
        return max(needs)

    def set_frame(self, arena: Pointer, frame: Pointer) -> Vec:
        base, program, preprocess, destination = (
            self._records.open(arena),
            self._program,
            self._preprocess,
            self._destination,
        )
        refuse(is_null(frame), Status.BAD_ARGUMENT)
        planes, fields = frame.view(index_type()), (frame.view(index_type()) + _PLANES).view(i32)
        width, height, format, color = (index(fields[k]) for k in (_WIDTH, _HEIGHT, _FORMAT, _COLOR))
        refuse(
            (width.min(height) < 1) | (width.max(height) > MAX_SIDE) | (color < 0) | (color > len(COLORS)),
            Status.BAD_ARGUMENT,
        )
        refuse(width > index(MAX_PIXELS) // height, Status.BAD_ARGUMENT)
        usual = [COLORS.index(preprocess.color or default_color(LAST_STANDARD_DEFINITION_LINE + k)) for k in (0, 1)]
        color = select(color > 0, color - 1, _choose(height > LAST_STANDARD_DEFINITION_LINE, usual[1], usual[0]))

        placement = preprocess.place((index(0), index(0), width, height), _choose)
        rows = [value for k in range(_PLANES) for value in (planes[k], index(fields[k]))]
        values = job_fields((width, height), 0, placement, rows)
        job = stack_array(index_type(), len(values))
        for k, value in enumerate(values):
            job[k] = index(value)

        for number, name in enumerate(FRAME_FORMATS):
            with when(format.equals(number)):
                for k, plane in enumerate(FORMATS[name].planes):
                    row_bytes = (width + (plane.across - 1)) // plane.across * plane.step
                    refuse(planes[k].equals(0) | (abs(index(fields[k])) < row_bytes), Status.BAD_ARGUMENT)
                kernels, constants = zip(*(preprocess.kernel(name, each, destination) for each in COLORS), strict=True)
                needed = call(
                    kernel_address(kernels[0]),
                    job,
                    constant_data(b"".join(constants)) + color * len(constants[0]),
                    base + self._offset,
                    index(destination.row_stride),
                    index(destination.plane_stride),
                    base + program.fixed_bytes,
                    word(base, Control.SCRATCH_BYTES)[0],
                )
                refuse(needed > 0, Status.ARENA_TOO_SMALL)
                for k, value in enumerate((*placement.offset, *placement.scaled, *placement.region)):
                    word(base, Control.PLACEMENT + k)[0] = index(value)
                word(base + program.addresses, 0)[0] = (base + self._offset).address
                word(base, Control.FIRST_ROW)[0] = int(bool(program.model.direct_input))
                word(base, Control.GIVEN)[0], word(base, Control.END_ROW)[0] = 1, 0
                leave(int(Status.OK))
        return index(int(Status.BAD_ARGUMENT))

    def results(self, arena: Pointer, threshold: Real, results: Pointer, capacity: Vec) -> Vec:
        program, base, capacity = self._program, self._records.open(arena), c_int(capacity)
        assert program.model.direct_head
        kernel, bindings = program.model.direct_head
        refuse(is_null(results) | (capacity < 0) | ~((threshold >= 0.0) & (threshold <= 1.0)), Status.BAD_ARGUMENT)
        refuse(self._records.rows_done(base) < len(program.names), Status.OUT_OF_ORDER)
        records, written = (base + program.records).view(f32), Var(index(0))
        count = call(
            kernel_address(kernel),
            base + program.engine,
            constant_data(bindings.tobytes()),
            threshold,
            base + program.fixed_bytes,
            records,
        )
        offset, scaled, low, high = (
            concat([word(base, Control.PLACEMENT + k + axis)[0].to(i32).to(f32) for axis in (0, 1)])
            for k in (0, 2, 4, 6)
        )
        length = max(kernel.record_length, POINTS)  # a classifier's results have a box too, of zeros
        for number in loop(count):
            record, out = records + number * kernel.record_length, results.view(f32) + written.value * length
            pairs, visible = [high.like(0.0)] * 2, number >= 0
            if isinstance(kernel, Detect):
                pairs = [to_source(record.load(k, 2), offset, scaled, low, high) for k in range(BOX, length, 2)]
                pairs[:2] = [corner.clip(low, high) for corner in pairs[:2]]
                visible = ~(~(pairs[1] > pairs[0])).any()
            with when(visible & (written.value < capacity)):
                out[SCORE], out.view(i32)[CLASS], out[BOX] = record[SCORE], record[CLASS].to(i32), concat(pairs)
                written.value += 1
        return written.value
