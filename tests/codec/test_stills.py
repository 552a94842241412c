import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.networks import photo

import visoc
from visoc.codec.sources import find_sources
from visoc.codec.stills import encode_image, read_images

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


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF"])
def test_damaged_pictures_give_a_frame_or_our_error(random, format):
    good = np.frombuffer(encoded(Image.fromarray(UPRIGHT), format), np.uint8)
    with pytest.raises(visoc.MediaError):
        visoc.read_image(good[: len(good) // 2].tobytes())
    for _ in range(100):
        data = good.copy()
        data[random.integers(0, 200, 3)] = random.integers(0, 256, 3)
        try:
            assert visoc.read_image(data.tobytes()).size
        except visoc.MediaError as error:
            assert str(error).startswith("cannot read the picture: ")


def test_a_folder_is_read_in_natural_order_and_the_rest_is_named(tmp_path, caplog):
    names = ["2.JPG", "10.jpeg", "a/1.png", "a/clip.mp4", "照片.jpg"]
    (tmp_path / "a").mkdir()
    for name in [*names, "Thumbs.db", "notes.txt", "._2.JPG"]:
        (tmp_path / name).touch()
    assert [source.location.relative_to(tmp_path).as_posix() for source in find_sources([tmp_path])] == names
    assert all(name in caplog.text for name in ("Thumbs.db", "notes.txt", "._2.JPG"))


def pillow_rgb(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")).astype(int)


def smooth(size):
    return Image.fromarray(photo(1, (size[0] // 8, size[1] // 8))).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("size", [(64, 48), (67, 45)])
@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2", "4:4:4"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_comes_as_its_planes_and_agrees_with_pillow_in_every_orientation(size, subsampling, progressive):
    for orientation in STORED:
        (exif := Image.Exif())[0x0112] = orientation
        data = encoded(smooth(size), "JPEG", subsampling=subsampling, progressive=progressive, exif=exif)
        frame = visoc.read_image(data)
        assert (frame.color, frame.siting) == ("bt601-full", "center")
        assert orientation > 1 or frame.format == f"yuv{subsampling.replace(':', '')}p"
        assert abs(frame.to_array("rgb24") - pillow_rgb(data)).max() <= 5


def test_a_jpeg_of_rgb_is_not_taken_for_yuv():
    data = encoded(smooth((64, 48)), "JPEG", keep_rgb=True)
    np.testing.assert_array_equal(visoc.read_image(data).to_array("rgb24"), pillow_rgb(data))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_cut_anywhere_is_refused_and_a_trailer_does_no_harm(progressive):
    data = encoded(smooth((160, 120)), "JPEG", progressive=progressive)
    for length in range(3, len(data) - 50, 97):
        with pytest.raises(visoc.MediaError, match="cut short"):
            visoc.read_image(data[:length])
    assert visoc.read_image(data + b"a motion photo's video").to_bytes() == visoc.read_image(data).to_bytes()


@pytest.mark.parametrize(
    ("orientation", "at_least", "size"),
    [(1, (80, 60), (80, 60)), (1, (81, 60), (160, 120)), (1, (400, 10), (640, 480)), (6, (120, 160), (120, 160))],
)
def test_a_jpeg_is_decoded_no_larger_than_needed(orientation, at_least, size):
    (exif := Image.Exif())[0x0112] = orientation
    data = encoded(smooth((640, 480)), "JPEG", exif=exif)
    (frame,) = read_images([data], at_least=at_least)
    expected = Image.fromarray(pillow_rgb(data).astype(np.uint8)).resize(size, Image.Resampling.BOX)
    assert abs(frame.to_array("rgb24").astype(int) - expected).mean() < 3


@pytest.mark.parametrize("format", ["nv12", "yuyv422", "yuv444p", "p010le", "bgra", "gray"])
def test_jpeg_out_keeps_the_colours_of_any_frame(format):
    frame = visoc.convert(visoc.Frame.from_pillow(smooth((66, 600))), format)
    fine, coarse = (encode_image(frame, quality=quality) for quality in (98, 20))
    assert abs(pillow_rgb(fine) - frame.to_array("rgb24")).mean() < 2.5
    assert len(fine) > 2 * len(coarse)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm", "jp2", "tga"])
@pytest.mark.parametrize("format", ["rgba", "gray16le", "nv12"])
def test_lossless_files_keep_all_that_they_can_hold(random, suffix, format):
    frame = visoc.convert(visoc.Frame.from_array(random.integers(0, 256, (6, 8, 4), np.uint8), "rgba"), format)
    back = visoc.read_image(encode_image(frame, suffix))
    np.testing.assert_array_equal(back.to_array(back.format), frame.to_array(back.format))
    assert suffix != "png" or back.format == format.replace("nv12", "rgb24")


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_a_palette_with_transparency_at_each_depth(depth):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([10, 20, 30, 200, 100, 0])
    frame = visoc.read_image(encoded(image, transparency=b"\0\x80", bits=depth))
    assert frame.to_array("rgba").tolist() == [[[10, 20, 30, 0], [200, 100, 0, 128]]]


def png_header(width, height):
    fields = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + fields + struct.pack(">I", zlib.crc32(fields)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"hello, this is text" * 9, "not a picture"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (png_header(60_000, 60_000), "60000x60000 is past the limit"),
        (png_header(16_384, 12_288), "cut short"),  # 201 megapixels are within it
    ],
    ids=range(5),
)
def test_the_cause_is_named(data, cause):
    with pytest.raises(visoc.MediaError, match=cause):
        visoc.read_image(data)


def test_content_decides_where_the_name_does_not(tmp_path):
    Image.fromarray(UPRIGHT).save(tmp_path / "still.gif")
    Image.fromarray(UPRIGHT).save(tmp_path / "moving.gif", append_images=[Image.fromarray(~UPRIGHT)], save_all=True)
    Image.fromarray(UPRIGHT).save(tmp_path / "nameless", "PNG")
    found = find_sources([tmp_path / name for name in ("still.gif", "moving.gif", "nameless")])
    assert [source.is_picture for source in found] == [True, False, True]
