"""The loader's images for both CPUs, beside GNU ld's. One of the two cannot run here."""

import shutil
import struct
import subprocess

import pytest

import visoc
from visoc.simd import TARGETS, object_code
from visoc.simd.loader import link_image


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpu"), [("avx2", "x86_64"), ("neon", "aarch64")])
@pytest.mark.parametrize("interpolation", ["linear", "cubic-aa"])
def test_relocated_code_equals_gnu_lds(tmp_path, name, cpu, interpolation):
    if not shutil.which(f"{cpu}-linux-gnu-ld"):
        pytest.skip(f"needs {cpu}-linux-gnu-ld")
    preprocess = visoc.Preprocess((8, 8), interpolation=interpolation, layout="nhwc", dtype="uint8")
    code = object_code(
        {"kernel": preprocess.kernel("nv12", "bt709-full", preprocess.destination)[0].emit}, TARGETS[name]
    )
    image, entry = link_image(code, "kernel")

    # Tell ld where the loader put each section. Without their merge flag, it keeps constants in their order.
    table, count, names_at = struct.unpack_from("<40xQ12xHH", code)
    headers = [struct.unpack_from("<IIQQQQIIQ", code, table + 64 * number) for number in range(count)]
    plain, script, end = bytearray(code), [], 0
    for number, (name_offset, _, flags, _, _, size, _, _, alignment) in enumerate(headers):
        if flags & 2:
            section = code[headers[names_at][4] + name_offset :].split(b"\0")[0].decode()
            struct.pack_into("<Q", plain, table + 64 * number + 8, flags & ~0x10)
            start = -(-end // alignment) * alignment
            script.append(f"{section} {start} : {{ *({section}) }}")
            end = start + size
    (tmp_path / "a.o").write_bytes(plain)
    (tmp_path / "script").write_text(f"memcpy = {-(-end // 8) * 8}; SECTIONS {{ {' '.join(script)} }}")
    subprocess.run([f"{cpu}-linux-gnu-ld", "--no-relax", "-T", "script", "a.o", "-o", "a"], cwd=tmp_path, check=True)
    subprocess.run([f"{cpu}-linux-gnu-objcopy", "-O", "binary", "a", "a.bin"], cwd=tmp_path, check=True)
    assert (entry, len(script) > 1) == (0, True)
    assert image[:end] == (tmp_path / "a.bin").read_bytes()
