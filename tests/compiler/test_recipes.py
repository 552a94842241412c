import re

import numpy as np
import pytest
import yaml
from support import caffe, networks
from support.graphs import Net
from support.networks import SIZE, frames
from typer.testing import CliRunner

import visoc
from visoc.cli.models import app

OWN = """\
model: .\\net.prototxt
preset: yolov3
preprocess:
  size: 96x64
  mean: [0.001, 2, 3]
  order: bgr
head:
  anchors: 1,2, 3,4, 5,6, 7,8, 9,10, 11,12
  iou: 0.001
labels: names.txt
"""
AIPP = """\
aipp_op {
  aipp_mode: static
  input_format: YUV420SP_U8
  csc_switch: true
  src_image_size_w: 96
  src_image_size_h: 64
  mean_chn_0: 100
  min_chn_0: 4.5
  var_reci_chn_1: 0.001
  max_src_image_size: 9
}
"""
NNIE = """\
[prototxt_file] D:\\work\\net.prototxt
[caffemodel_file] .\\net.caffemodel
[image_list] list.txt
[image_type] 1
[norm_type] 5
[mean_file] means.txt
[data_scale] 0.001
[RGB_order] RGB
[internal_stride] 16
"""
HORIZON = """\
model_parameters:
  prototxt: ".\\net.prototxt"
  caffe_model: net.caffemodel
  march: bayes
input_parameters:
  input_name:
  input_type_rt: nv12
  input_type_train: bgr
  input_layout_train: NCHW
  norm_type: data_mean_and_scale
  mean_value: 104 117 123
  scale_value: 0.001
calibration_parameters:
  cal_data_dir: samples
  calibration_type: max
compiler_parameters:
  optimize_level: O3
"""
FORMATS = {"own": OWN, "aipp": AIPP, "nnie": NNIE, "horizon": HORIZON}
VARIANTS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "gbk": lambda text: ("# 模型配置\n" + text.replace("\n", " # 两种分类\n")).encode("gbk"),
    "utf-8": lambda text: ("# 模型配置\n" + text.replace("\n", " # 两种分类\n")).encode(),
    "tabs": lambda text: re.sub(r"  |(?<=[:\]]) ", "\t", text).replace("\n", "\t\n").encode(),
    "exponents": lambda text: text.replace("0.001", "1e-3").encode(),
}


@pytest.fixture
def folder(tmp_path):
    caffe.yolov3().save(tmp_path)
    (tmp_path / "names.txt").write_text("cat\nhot dog\n")
    (tmp_path / "means.txt").write_text("1\n2\n0.001\n")
    for number, frame in enumerate(frames(8)):
        visoc.write_image(tmp_path / f"{number}.png", frame)
    (tmp_path / "list.txt").write_text("".join(f".\\{number}.png\n" for number in range(8)))
    return tmp_path


def write(folder, text, name="recipe.cfg"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def load(folder, text, **options):
    return visoc.load(folder / "net.prototxt", recipe=write(folder, text), **options)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("format", FORMATS)
def test_a_recipe_reads_the_same_however_it_was_saved(folder, format, variant):
    expected = load(folder, FORMATS[format]).recipe
    for name in ("names.txt", "means.txt"):
        write(folder, VARIANTS[variant]((folder / name).read_text()), name)
    assert load(folder, VARIANTS[variant](FORMATS[format])).recipe == expected


@pytest.mark.parametrize(
    ("format", "expected", "ignored"),
    [
        ("own", ("bgr", (0.001, 2, 3), (255,), None), ""),
        ("aipp", ("bgr", (104.5, 0, 0), (1, 1000, 1), "bt601-limited"), "max_src_image_size"),
        ("nnie", ("rgb", pytest.approx((1, 2, 0.001)), (1000,), None), "internal_stride"),
        ("horizon", ("bgr", (104, 117, 123), (1000,), "bt601-full"), "march, optimize_level"),
    ],
)
def test_each_format_gives_its_preprocessing_and_lists_what_it_ignores(folder, caplog, format, expected, ignored):
    found = load(folder, FORMATS[format]).recipe.preprocess
    assert (found.order, found.mean, found.std, found.color) == expected
    assert caplog.text.strip().endswith(ignored)


@pytest.mark.parametrize(
    ("format", "key", "wrong"),
    [("own", "order", "ordre"), ("own", "labels", "lables"), ("aipp", "csc_switch", "csc_swich"),
     ("nnie", "RGB_order", "rgb_order"), ("horizon", "mean_value", "mean_values"), ("horizon", "march", "marhc"),
     ("horizon", "input_parameters", "input_parameter")],
)  # fmt: skip
def test_a_misspelt_key_is_named_with_its_line_and_the_right_one(folder, format, key, wrong):
    line = FORMATS[format].partition(key)[0].count("\n") + 1
    with pytest.raises(visoc.Error, match=f"line {line}: .*'{wrong}'; did you mean '{key}'"):
        load(folder, FORMATS[format].replace(key, wrong))


@pytest.mark.parametrize(
    ("format", "old", "new", "message"),
    [
        ("own", "bgr", "brg", "line 6: preprocess.order.*'brg'"),
        ("aipp", "mean_chn_0: 100", "matrix_r0c0: 100", "matrix_r0c0"),
        ("aipp", "mean_chn_0: 100", "rotation_angle: 90", "rotation_angle"),
        ("aipp", "YUV420SP_U8", "RAW12", "line 3: input_format"),
        ("aipp", "96", "224", "224x64, but the model takes 96x64"),
        ("aipp", "mean_chn_0: 100", "crop: true load_start_pos_w: 2", "crop must lie within"),
        ("nnie", "[internal_stride] 16", "[sparse_rate] 0.5", "line 9: sparse_rate"),
        ("nnie", "means.txt", "null", "needs a mean_file"),
        ("horizon", "104 117 123", "104 117", "line 11.*mean_value"),
        ("horizon", "NCHW", "NHWC", "layout"),
        ("horizon", "calibration_type: max", "run_on_cpu: frist", "no layer 'frist'; did you mean 'first'"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(folder, format, old, new, message):
    with pytest.raises(visoc.Error, match=message):
        load(folder, FORMATS[format].replace(old, new))


def aipp(**keys):
    return "aipp_op{aipp_mode:static " + " ".join(f"{key}:{value}" for key, value in keys.items()) + "}"


@pytest.mark.parametrize(
    ("matrix", "bias"),
    [
        (None, 16),
        ([[256, 0, 359], [256, -88, -183], [256, 454, 0]], 0),
        ([[298, 541, 0], [298, -55, -136], [298, 0, 459]], 16),
    ],
)
def test_aipp_converts_a_raw_buffer_as_the_chip_does(folder, random, matrix, bias):
    keys = {f"matrix_r{row}c{column}": matrix[row][column] for row, column in np.ndindex(3, 3)} if matrix else {}
    model = load(folder, aipp(input_format="YUV420SP_U8", csc_switch="true", input_bias_0=bias, min_chn_2=9, **keys))
    luma, chroma = random.integers(0, 256, SIZE[::-1], np.uint8), (90, 170)
    frame = visoc.Frame.from_buffer(luma.tobytes() + bytes(chroma) * (luma.size // 4), "nv12", SIZE)
    planes = np.stack([luma - float(bias), *(np.full(luma.shape, level - 128) for level in chroma)])
    expected = np.tensordot(matrix or [[298, 516, 0], [298, -100, -208], [298, 0, 409]], planes, 1) / 256
    np.testing.assert_allclose(model.preprocess(frame)[0][0], expected.clip(0, 255) - [[[0]], [[0]], [[9]]], atol=1)


def test_aipp_swaps_crops_normalises_and_then_pads(folder):
    keys = {"src_image_size_w": 120, "src_image_size_h": 90, "load_start_pos_w": 6, "load_start_pos_h": 10}
    keys |= {"crop_size_w": 90, "crop_size_h": 60, "left_padding_size": 6, "bottom_padding_size": 4, "padding_value": 2}
    text = aipp(
        input_format="RGB888_U8", rbuv_swap_switch=1, crop=1, padding=1, mean_chn_0=50, var_reci_chn_0=0.5, **keys
    )
    pixels = (networks.photo(0)[10:70, 6:96, ::-1] - [50, 0, 0]) * [0.5, 1, 1]
    expected = np.pad(pixels, [(0, 4), (6, 0), (0, 0)], constant_values=2).transpose(2, 0, 1)
    np.testing.assert_allclose(load(folder, text).preprocess(frames(1)[0])[0][0], expected, atol=1e-3)


def test_dynamic_aipp_leaves_the_parameters_to_each_call(folder):
    recipe = write(folder, "aipp_op { aipp_mode: dynamic max_src_image_size: 260000 }")
    model, frame = visoc.compile(folder / "net.prototxt", frames(8), recipe=recipe, ranges="min-max"), frames(1)[0]
    tensor = visoc.Preprocess(SIZE, fit="stretch", order="bgr", std=300)(frame, roi=(5, 5, 80, 60))[0]
    found = model.with_preprocess(order="bgr", std=300).predict(frame, roi=(5, 5, 80, 60))
    np.testing.assert_array_equal(found.outputs[0], model.forward(tensor)[0])
    assert model.recipe.preprocess.order == "rgb"
    with pytest.raises(visoc.ArgumentError, match="compiled for inputs from 0 to 1"):
        model.with_preprocess(std=1)


def test_an_nnie_file_names_its_model_and_data_and_its_suffixes_count(folder):
    text = (folder / "net.prototxt").read_text().replace('name: "second"', 'name: "second_hp"')
    text = re.sub('(top|bottom): "first"', r'\1: "first_report"', text.replace('name: "coarse"', 'name: "coarse_cpu"'))
    write(folder, text, "net.prototxt")
    model = visoc.compile(recipe=write(folder, NNIE + "[compile_mode] 2\n"), ranges="min-max")
    bits = {row.name: row.bits for row in model.network.plan.info if row.bits}
    assert [port.name for port in model.outputs] == ["coarse_out", "fine_out", "first_report"]
    assert bits["second_hp"] == 16
    assert "coarse_cpu" not in bits
    with pytest.raises(visoc.ArgumentError, match="also an input"):
        model.save(folder / "means.txt")


def test_an_nnie_mean_image_is_subtracted_pixel_by_pixel(folder, random):
    mean, pixels = random.uniform(80, 160, (1, 3, 68, 100)), networks.photo(0, SIZE)
    write(folder, caffe.blob(mean, old=True), "mean.binaryproto")
    model = load(folder, NNIE.replace("[norm_type] 5", "[norm_type] 4").replace("means.txt", "mean.binaryproto"))
    expected = visoc.load(folder / "net.prototxt").forward((pixels.transpose(2, 0, 1) - mean[..., 2:-2, 2:-2]) / 1000)
    np.testing.assert_allclose(
        model.predict(visoc.Frame.from_array(pixels, "rgb24")).outputs[0], expected[0], atol=1e-5
    )


def same_file(folder, first, second):
    first.save(folder / "first.onnx")
    second.save(folder / "second.onnx")
    return (folder / "first.onnx").read_bytes() == (folder / "second.onnx").read_bytes()


def test_horizons_raw_samples_calibrate_as_their_pictures_do(folder):
    (folder / "samples").mkdir()
    pictures = [networks.photo(seed, SIZE) for seed in range(8)]
    for number, pixels in enumerate(pictures):
        pixels[..., ::-1].transpose(2, 0, 1).astype(np.float32).tofile(folder / f"samples/{number}.bgr")
    recipe, given = write(folder, HORIZON), [visoc.Frame.from_array(pixels, "rgb24") for pixels in pictures]
    assert same_file(folder, visoc.compile(recipe=recipe), visoc.compile(calibrate=given, recipe=recipe))


@pytest.mark.parametrize("vendor", ["nnie", "horizon"])
def test_vendors_ready_tensors_calibrate_as_arrays_do(folder, random, vendor):
    net, samples = Net(), random.normal(0, 1, (8, 5, 4, 4)).astype(np.float32)
    data = net.model(net.conv(net.input([1, 5, 4, 4]), 5, 3))
    np.savetxt(folder / "tensors.txt", samples.reshape(8, -1))
    (folder / "samples").mkdir()
    for number, sample in enumerate(samples):
        sample.tofile(folder / f"samples/{number}.bin")
    texts = {
        "nnie": "[image_list] tensors.txt\n[image_type] 0",
        "horizon": "input_parameters: {input_type_train: featuremap}\ncalibration_parameters: {cal_data_dir: samples}",
    }
    assert same_file(folder, visoc.compile(data, recipe=write(folder, texts[vendor])), visoc.compile(data, samples))


def test_our_recipe_wins_over_a_file_that_it_includes(folder):
    write(folder, NNIE, "nnie.cfg")
    text = "include: nnie.cfg\npreset: yolov3\npreprocess: {order: bgr}\nlabels: [no, 1]"
    recipe = visoc.load(recipe=write(folder, text)).recipe
    assert (recipe.preprocess.order, recipe.preprocess.std, recipe.labels) == ("bgr", (1000,), ("no", "1"))


def test_info_prints_a_recipe_that_can_be_edited_and_given_back(folder):
    def command(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    path, compiled = caffe.ssd().save(folder, "ssd"), folder / "int8.onnx"
    printed = command("info", path)
    assert visoc.load(path, recipe=write(folder, printed)).recipe == visoc.load(path).recipe
    edited = yaml.safe_load(printed) | {"labels": ["猫", "b", "c"], "calibrate": "list.txt", "ranges": "min-max"}
    edited["head"]["iou"] = 0.2
    command("compile", path, "--recipe", write(folder, yaml.safe_dump(edited, allow_unicode=True)), "-o", compiled)
    again = command("info", compiled)
    assert yaml.safe_load(again) == {key: edited[key] for key in ("preprocess", "head", "labels")}
    assert visoc.load(compiled, recipe=write(folder, again.replace("iou: 0.2", "iou: 0.7"))).recipe.head.iou == 0.7
    with pytest.raises(visoc.ArgumentError, match="compile the float model"):
        visoc.load(compiled, recipe={"preprocess": {"mean": 0}})


@pytest.mark.slow
def test_real_vendor_files(real_data):
    recipes, net = real_data / "recipes", Net()
    data = net.model(net.conv(net.input([1, 3, 224, 224]), 3, 2))
    expected = {
        "aipp_default_matrix.cfg": ("bgr", (123, 117, 104), 1, "bt601-limited"),
        "aipp_jpeg_matrix.cfg": ("rgb", (123, 117, 104), 1, "bt601-full"),
        "aipp_dynamic.cfg": ("rgb", (0,), 255, None),
        "horizon_yolov8_nv12.yaml": ("rgb", (0,), 255, "bt601-full"),
        "nnie_yolov3_inst.cfg": ("bgr", (0,), pytest.approx(1 / 0.0039062), None),
    }
    for name, values in expected.items():
        found = visoc.load(data, recipe=recipes / name).recipe.preprocess
        assert (found.order, found.mean, found.std[0], found.color) == values
