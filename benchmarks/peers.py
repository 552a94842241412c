"""The models that benchmarks use, and each peer's own way to quantise and run them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import visoc
from visoc.tools.rivals import quantise_with_onnxruntime

DATA = Path(os.environ.get("VISOC_TEST_DATA", "data"))
BUILD = Path(__file__).parents[1] / "build" / "benchmarks"


@dataclass(frozen=True)
class Subject:
    name: str
    source: str
    preset: str | None = None
    size: tuple[int, int] | None = None

    @property
    def location(self):
        return self.source if self.source.startswith("timm/") else DATA / "models/onnx" / self.source

    @property
    def pictures(self):
        return sorted((DATA / ("imagenet" if self.source.startswith("timm/") else "coco/images")).iterdir())

    def load_float(self, **options):
        return visoc.load(self.location, preset=self.preset, size=self.size, **options)

    def tensors(self, pictures):
        preprocess = self.load_float().preprocess
        return [preprocess(visoc.read_image(path))[0] for path in pictures]

    def file(self, maker, fold=0, body=False):
        """The model as `maker` quantises it on one fold of four, made once. The `body` ends at the head's tensors."""
        path = BUILD / f"{self.name}{'.body' * body}.{maker}.{fold}.{'xml' if maker == 'nncf' else 'onnx'}"
        if not path.exists():
            BUILD.mkdir(parents=True, exist_ok=True)
            model = self.load_float()
            if body:
                model = visoc.Model(model.graph.cut(model.graph.inputs, model.recipe.head.tensors), model.recipe)
            MAKERS[maker](self, model, self.pictures[fold::4], path)
        return path


SUBJECTS = {
    subject.name: subject
    for subject in (
        Subject("resnet18", "timm/resnet18.a1_in1k"),
        Subject("resnet50", "timm/resnet50.a1_in1k"),
        Subject("mobilenetv2", "timm/mobilenetv2_100.ra_in1k"),
        Subject("mobilenetv3", "timm/mobilenetv3_small_100.lamb_in1k"),
        Subject("yolov5n", "yolov5n/yolov5n.onnx"),
        Subject("yolov8n", "yolov8n/yolov8n.onnx"),
        Subject("yolox-nano", "yolox_nano/yolox_nano.onnx", "yolox"),
        Subject("yunet", "yunet/yunet_n_dynamic.onnx", "yunet"),
        Subject("ultraface", "ultraface/version-RFB-320.onnx", "ultraface"),
        Subject("resnet18-320", "timm/resnet18.a1_in1k", size=(320, 320)),
        Subject("mobilenetv2-160", "timm/mobilenetv2_100.ra_in1k", size=(160, 160)),
        Subject("resnet50-160", "timm/resnet50.a1_in1k", size=(160, 160)),
        Subject("mobilenetv3-320", "timm/mobilenetv3_small_100.lamb_in1k", size=(320, 320)),
        Subject("yunet-320x192", "yunet/yunet_n_dynamic.onnx", "yunet", (320, 192)),
    )
}


def subject_named(name):
    """One of ours, or any ONNX file that takes pictures."""
    return SUBJECTS.get(name) or Subject(Path(name).stem, str(Path(name).resolve()), "raw")


def _float(_subject, model, _pictures, path):
    """The float model with fixed shapes and folded constants, which is the peers' best case."""
    onnx.save(onnx.shape_inference.infer_shapes(model.graph.to_onnx()), path)


def _visoc(subject, _model, pictures, path):
    visoc.compile(subject.location, pictures, preset=subject.preset, size=subject.size).save(path)


def _onnxruntime(subject, model, pictures, path):
    quantise_with_onnxruntime(model, subject.tensors(pictures), path)


def _nncf(subject, model, pictures, path):
    import nncf
    import openvino

    nncf.disable_logging()
    theirs, data = openvino.Core().read_model(model.graph.to_onnx().SerializeToString()), subject.tensors(pictures)
    quantised = nncf.quantize(theirs, nncf.Dataset(data), preset=nncf.QuantizationPreset.MIXED, subset_size=len(data))
    openvino.save_model(quantised, path, compress_to_fp16=False)


MAKERS = {"float": _float, "visoc": _visoc, "onnxruntime": _onnxruntime, "nncf": _nncf}


def openvino_runner(path, threads, **settings):
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        **settings,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda tensor: [
        np.asarray(array) for array in request.infer([tensor], share_inputs=True, share_outputs=True).values()
    ]
