import io

import numpy as np
import pytest
from PIL import Image
from support.networks import photo

import visoc
from visoc.codec.sources import find_sources

UPRIGHT = photo(0, (40, 24))
# How a camera stores the upright picture for each EXIF orientation.
STORED = {
    1: UPRIGHT, 2: UPRIGHT[:, ::-1], 3: UPRIGHT[::-1, ::-1], 4: UPRIGHT[::-1], 5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT), 7: UPRIGHT[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(UPRIGHT, -1),
}  # fmt: skip


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", STORED)
def test_pictures_are_upright_from_paths_bytes_and_files(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    (path := tmp_path / "a.jpg").write_bytes(data := encoded(Image.fromarray(STORED[orientation]), exif=exif))
    for source in (path, str(path), data, io.BytesIO(data)):
        np.testing.assert_array_equal(visoc.read_image(source).to_array("rgb24"), UPRIGHT)


def test_sixteen_bits_palettes_and_cmyk():
    ramp = np.arange(256).reshape(16, 16)
    assert (visoc.read_image(encoded(Image.fromarray((ramp * 257).astype(np.uint16)))).to_array("gray") == ramp).all()
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([10, 20, 30, 200, 100, 0])
    assert visoc.read_image(encoded(palette, transparency=b"\0\x80")).to_array("rgb24").tolist() == [
        [[10, 20, 30], [200, 100, 0]]
    ]
    cmyk = encoded(Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK"), "JPEG")
    assert abs(visoc.read_image(cmyk).to_array("rgb24").astype(int) - (200, 40, 90)).max() <= 2


def test_what_is_written_reads_back(tmp_path):
    visoc.write_image(tmp_path / "a.PNG", visoc.Frame.from_array(UPRIGHT, "bgr24"))
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "a.PNG")), UPRIGHT[..., ::-1])
    assert [path.name for path in tmp_path.iterdir()] == ["a.PNG"]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF"])
def test_damaged_pictures_give_a_frame_or_our_error(random, format):
    good = np.frombuffer(encoded(Image.fromarray(UPRIGHT), format), np.uint8)
    with pytest.raises(visoc.MediaError):
        visoc.read_image(good[: len(good) // 2].tobytes())
    for _ in range(100):
        data = good.copy()
        data[random.integers(0, 200, 3)] = random.integers(0, 256, 3)
        try:
            assert visoc.read_image(data.tobytes()).format in ("rgb24", "gray")
        except visoc.MediaError as error:
            assert str(error).startswith("cannot read the picture: ")


def test_a_folder_is_read_in_natural_order_and_the_rest_is_named(tmp_path, caplog):
    names = ["2.JPG", "10.jpeg", "a/1.png", "a/clip.mp4", "照片.jpg"]
    (tmp_path / "a").mkdir()
    for name in [*names, "Thumbs.db", "notes.txt", "._2.JPG"]:
        (tmp_path / name).touch()
    assert [source.location.relative_to(tmp_path).as_posix() for source in find_sources([tmp_path])] == names
    assert all(name in caplog.text for name in ("Thumbs.db", "notes.txt", "._2.JPG"))
