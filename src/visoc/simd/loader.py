"""Maps a kernel's object into this process on Linux, without LLVM.

Loading LLVM costs 50 MB of resident memory, more than most models, and a warm start needs it for nothing else. A
kernel is one function with constant pools and calls to libc, which takes only the few relocations below. Any
other object is left to LLVM's linker. The numbers are those of the ELF specification and each CPU's supplement.
"""

import ctypes
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from visoc.base.arrays import round_up

_X86_64, _AARCH64 = 62, 183
_SYMBOLS, _RELOCATIONS = 2, 4
_WRITABLE, _ALLOCATED = 1, 2
# Jumps to the address that follows: libc may lie beyond the reach of a call.
_FAR_JUMP = {_X86_64: bytes.fromhex("ff2502000000cccc"), _AARCH64: struct.pack("<II", 0x58000050, 0xD61F0200)}
_RELATIVE_32 = {(_X86_64, 2), (_X86_64, 4), (_AARCH64, 261)}
_BRANCHES, _PAGE = (282, 283), 275
_OFFSET_IN_PAGE_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class UnusualObjectError(Exception):
    """The object needs a full linker."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    patches: int
    alignment: int


def _records(code: bytes, section: _Section, format: str) -> Iterator[tuple[int, ...]]:
    return struct.iter_unpack(format, code[section.offset : section.offset + section.size])


def _patched(machine: int, kind: int, word: int, place: int, target: int) -> int:
    """The 32 bits at `place`, made to refer to `target`. The image starts on a page, so offsets serve as addresses."""
    if (machine, kind) in _RELATIVE_32:
        return (target - place) & 0xFFFFFFFF
    if machine == _AARCH64 and kind in _BRANCHES:
        return word | (target - place) >> 2 & 0x3FFFFFF
    if machine == _AARCH64 and kind == _PAGE:
        pages = (target >> 12) - (place >> 12)
        return word | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if machine == _AARCH64 and kind in _OFFSET_IN_PAGE_SHIFTS:
        return word | (target & 0xFFF) >> _OFFSET_IN_PAGE_SHIFTS[kind] << 10
    raise UnusualObjectError


def link_image(code: bytes, symbol: str) -> tuple[bytearray, int]:
    """An image that runs at any page, and the offset of `symbol` in it."""
    machine, table, count = struct.unpack_from("<18xH20xQ12xH", code)
    if not code.startswith(b"\x7fELF\x02\x01") or machine not in _FAR_JUMP:
        raise UnusualObjectError
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", code, table + 64 * number)) for number in range(count)]
    image, starts = bytearray(), {}

    def append(data: bytes, alignment: int) -> int:
        image.extend(bytes(round_up(len(image), alignment) - len(image)) + data)
        return len(image) - len(data)

    for number, section in enumerate(sections):
        if section.flags & _WRITABLE:
            raise UnusualObjectError
        if section.flags & _ALLOCATED:
            starts[number] = append(code[section.offset : section.offset + section.size], max(section.alignment, 1))
    symbols = next(section for section in sections if section.kind == _SYMBOLS)
    names, places = [], []
    for name_offset, home, value in _records(code, symbols, "<I2xHQ8x"):
        start = sections[symbols.link].offset + name_offset
        names.append(code[start : code.index(0, start)].decode())
        places.append(starts.get(home, 0) + value)
        if names[-1] and not home:
            address = ctypes.cast(ctypes.CDLL(None)[names[-1]], ctypes.c_void_p).value
            places[-1] = append(_FAR_JUMP[machine] + struct.pack("<Q", address), 8)
    for section in (section for section in sections if section.kind == _RELOCATIONS and section.patches in starts):
        for offset, kind, number, addend in _records(code, section, "<QIIq"):
            place = starts[section.patches] + offset
            (word,) = struct.unpack_from("<I", image, place)
            struct.pack_into("<I", image, place, _patched(machine, kind, word, place, places[number] + addend))
    return image, places[names.index(symbol)]


def map_object(code: bytes, symbol: str) -> tuple[int, mmap.mmap]:
    """The address of `symbol`, and the memory to keep alive."""
    image, entry = link_image(code, symbol)
    memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    memory.write(image)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    # Linux brings the instruction cache up to date when a page first becomes executable.
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise UnusualObjectError
    return start + entry, memory
