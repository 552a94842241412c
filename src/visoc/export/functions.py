"""The library's C functions, which the header documents. All of their state is in the caller's arena."""

import numpy as np

from visoc.base.arrays import CACHE_LINE
from visoc.engine.transfer import SLOT_BYTES
from visoc.export.frames import FrameFunctions
from visoc.export.program import MAX_THREADS, Control, Program, Status, word
from visoc.export.records import INTEGER_TYPES, Field, Names, Records, c_int, is_null, refuse
from visoc.simd import (
    Pointer,
    Vec,
    call,
    constant_data,
    f32,
    i32,
    index,
    index_type,
    kernel_address,
    leave,
    loop,
    select,
    when,
)
from visoc.simd.driver import Column, Driver, State
from visoc.simd.kernel import Emit
from visoc.tensor.blocked import BLOCK


class Functions:
    def __init__(self, program: Program, weights_inside: bool) -> None:
        model = program.model
        self._program, self._weights_inside, self.records = program, weights_inside, Records(program)
        self._frames = FrameFunctions(program, self.records) if model.preprocess else None
        self._steps, self._layers = Names(program.names), Names([node.label for node in program.layers])
        self._labels = Names(model.decoder.labels.tolist() if model.decoder else [])
        shared = max(program.shared_scratch_bytes, self._frames.scratch_bytes() if self._frames else 0)
        self.base_bytes = CACHE_LINE + program.fixed_bytes + shared
        self.bytes_per_thread = program.plan.scratch_bytes

    def named(self) -> dict[str, Emit]:
        functions: list[Emit] = [self.init, self.set_tensor, self.begin, self.work, self.run, self.tensor, self.read]
        functions += [self.tensor_name, self.set_hook, self.set_layer]
        functions += [self._frames.set_frame] if self._frames else []
        functions += [self._frames.results, self.label] if self._frames and self._program.model.decoder else []
        return {function.__name__: function for function in functions}

    def init(self, arena: Pointer, size: Vec, weights: Pointer, threads: Vec) -> None:
        program, base, threads = self._program, self.records.open(arena, initialised=False), c_int(threads)
        refuse((threads < 1) | (threads > MAX_THREADS), Status.BAD_ARGUMENT)
        refuse(size < threads * self.bytes_per_thread + self.base_bytes, Status.ARENA_TOO_SMALL)
        if self._weights_inside:
            refuse(~is_null(weights), Status.BAD_WEIGHTS)
            weights = constant_data(self.records.weights)
        else:
            refuse(is_null(weights) | ((weights.address & (CACHE_LINE - 1)) > 0), Status.BAD_WEIGHTS)
            refuse(~weights.view(i32)[0].equals(self.records.signature), Status.BAD_WEIGHTS)
        base.clear(size - CACHE_LINE)
        word(base, Control.WEIGHTS)[0], word(base, Control.THREADS)[0] = (weights + CACHE_LINE).address, threads
        word(base, Control.SCRATCH_BYTES)[0] = size - (CACHE_LINE + program.fixed_bytes)
        tables, table = program.tables(), (base + program.table).view(index_type())
        for k in loop(tables[0].size):
            table[k] = index(constant_data(tables.tobytes()).view(i32)[(threads - 1) * tables[0].size + k])
        for number, row in enumerate(program.rows()):
            table[number * len(Column) + Column.FUNCTION] = kernel_address(row.kernel).address
        for name, place in program.places.items():
            word(base + program.addresses, program.floats.index(name))[0] = (base + place).address
        word(base, Control.SEAL)[0] = self.records.seal(base)

    def set_tensor(self, arena: Pointer, number: Vec, values: Pointer) -> None:
        base, number, model = self.records.open(arena), c_int(number), self._program.model
        refuse(is_null(values) | (number < 0) | (number >= len(model.inputs)), Status.BAD_ARGUMENT)
        word(base + self._program.addresses, number)[0] = values.address
        word(base, Control.GIVEN)[0] |= index(1) << number
        word(base, Control.FIRST_ROW)[0], word(base, Control.END_ROW)[0] = 0, 0
        for k, value in enumerate((0, 0, *model.preprocess.size * 2) if model.preprocess else ()):
            word(base, Control.PLACEMENT + k)[0] = value

    def set_hook(self, arena: Pointer, hook: Pointer, data: Pointer) -> None:
        base = self.records.open(arena)
        word(base, Control.HOOK)[0], word(base, Control.HOOK_DATA)[0] = hook.address, data.address

    def set_layer(self, arena: Pointer, name: Pointer, function: Pointer, data: Pointer) -> None:
        pair = word(self.records.open(arena) + self._program.callbacks, self._layers.find(name) * 2)
        refuse(is_null(function), Status.BAD_ARGUMENT)
        word(pair, 0)[0], word(pair, 1)[0] = function.address, data.address

    def begin(self, arena: Pointer, stop_at: Pointer) -> None:
        program, base = self._program, self.records.open(arena)
        refuse(~word(base, Control.GIVEN)[0].equals((1 << len(program.model.inputs)) - 1), Status.OUT_OF_ORDER)
        for number in loop(len(program.layers)):
            refuse(word(base + program.callbacks, number * 2)[0].equals(0), Status.OUT_OF_ORDER)
        end = word(base, Control.END_ROW)
        with when(~is_null(stop_at)):
            end[0] = index(self.records.record(self.records.tensor_names.find(stop_at))[Field.READY])
        end[0] = select(is_null(stop_at), index(len(program.names)), end[0])
        word(base, Control.GIVEN)[0] = 0  # the run overwrites its input
        for name, slot in program.plan.slots.items():
            if name in program.floats:
                word(base + (program.engine + slot * SLOT_BYTES), 0)[0] = word(
                    base + program.addresses, program.floats.index(name)
                )[0]
        (base + program.state).clear(program.state_bytes)
        skipped = self.records.steps_before(base, word(base, Control.FIRST_ROW)[0])
        (base + program.state).view(i32)[State.DONE] = skipped.to(i32)

    def work(self, arena: Pointer, thread: Vec) -> None:
        program, base, thread = self._program, self.records.open(arena), c_int(thread)
        threads, first, end, hook = (
            word(base, k)[0] for k in (Control.THREADS, Control.FIRST_ROW, Control.END_ROW, Control.HOOK)
        )
        refuse((thread < 0) | (thread >= threads), Status.BAD_ARGUMENT)
        refuse(end.equals(0), Status.OUT_OF_ORDER)

        def drive(start: Vec, stop: Vec) -> None:
            weights, scratch = (
                Pointer.at(word(base, Control.WEIGHTS)[0]),
                base + (thread * self.bytes_per_thread + program.fixed_bytes),
            )
            call(
                kernel_address(Driver()),
                base + program.table,
                start,
                stop,
                base + program.state,
                base + program.engine,
                weights,
                scratch,
                thread,
                threads,
            )
            refuse((base + program.state).view(i32).atomic_load(State.STOP) > 0, Status.LAYER_FAILED)

        with when(hook.equals(0) | (thread > 0)):
            drive(first, end)
            leave(int(Status.OK))
        for row in loop(first, end):
            for finished in (0, 1):
                if finished:
                    drive(row, row + 1)
                call(
                    Pointer.at(hook),
                    Pointer.at(word(base, Control.HOOK_DATA)[0]),
                    row,
                    self._steps[row],
                    index(finished),
                )

    def run(self, arena: Pointer, stop_at: Pointer) -> None:
        self.begin(arena, stop_at)
        self.work(arena, index(0))

    def _readable(self, arena: Pointer, name: Pointer, out: Pointer) -> tuple[Pointer, Pointer, Pointer]:
        """A tensor's record, and its integers and its floats, each null if it has none now."""
        base = self.records.open(arena)
        record, done = self.records.record(self.records.tensor_names.find(name)), self.records.rows_done(base)
        refuse(is_null(out), Status.BAD_ARGUMENT)
        has_integers, has_floats = done <= index(record[Field.INTEGERS_LOST]), record[Field.FLOATS] >= 0
        refuse((done < index(record[Field.READY])) | ~(has_integers | has_floats), Status.OUT_OF_ORDER)
        floats = word(base + self._program.addresses, index(record[Field.FLOATS].max(0)))[0]
        integers = select(has_integers, (base + record[Field.INTEGERS]).address, 0)
        return record, Pointer.at(integers), Pointer.at(select(has_floats, floats, 0), f32)

    def tensor(self, arena: Pointer, name: Pointer, out: Pointer) -> None:
        record, integers, floats = self._readable(arena, name, out)
        scales = constant_data(self.records.scales).view(f32) + record[Field.SCALES]
        for k, pointer in enumerate(
            (integers.address, select(is_null(integers), index(0), scales.address), floats.address)
        ):
            out.view(index_type())[k] = pointer
        (out.view(index_type()) + 3).view(i32).copy_from(record, Field.ZERO + 1)

    def read(self, arena: Pointer, name: Pointer, out: Pointer, capacity: Vec) -> None:
        record, integers, floats = self._readable(arena, name, out)
        channels, height, width, plane, row, pixel = (index(record[k]) for k in range(Field.CHANNELS, Field.ZERO))
        refuse(capacity < channels * height * width, Status.BAD_ARGUMENT)
        with when(~is_null(floats)):
            out.view(f32).copy_from(floats, channels * height * width)
            leave(int(Status.OK))
        scales = constant_data(self.records.scales).view(f32) + record[Field.SCALES]
        for number, type_name in enumerate(INTEGER_TYPES, 1):
            with when(record[Field.TYPE].equals(number)):
                for line in loop(channels * height):
                    channel = line // height
                    start = integers.view(np.dtype(type_name)) + (
                        channel // BLOCK * plane + line % height * row + channel % BLOCK
                    )
                    for x in loop(width):
                        out.view(f32)[line * width + x] = (start[x * pixel].to(i32) - record[Field.ZERO]).to(
                            f32
                        ) * scales[channel]

    def tensor_name(self, number: Vec) -> Vec:
        return self.records.tensor_names.address_or_null(c_int(number))

    def label(self, number: Vec) -> Vec:
        return self._labels.address_or_null(c_int(number))
