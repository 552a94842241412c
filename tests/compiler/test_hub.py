import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.networks import frames

import visoc
from visoc.compiler import hub

SETTINGS = {
    "input_size": [3, 32, 48],
    "crop_pct": 0.9,
    "interpolation": "bicubic",
    "mean": [0.5] * 3,
    "std": [0.25] * 3,
}


class Weights(dict):
    """Random weights under timm's names, and PyTorch's layers in NumPy to run them with."""

    random = np.random.default_rng(0)

    def conv(self, x, name, outputs, size=1, stride=1, depthwise=False, bias=False):
        shape = outputs, 1 if depthwise else len(x), size, size
        weights = self[f"{name}.weight"] = self.random.normal(0, 1 / np.sqrt(np.prod(shape[1:])), shape)
        padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        y = np.einsum("oikl,oyxkl->oyx" if depthwise else "oikl,iyxkl->oyx", weights, windows)
        return y + self.setdefault(f"{name}.bias", self.random.normal(0, 1, outputs))[:, None, None] if bias else y

    def norm(self, x, name):
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (
            self.setdefault(f"{name}.{p}", self.random.uniform(0.5, 2, len(x)))[:, None, None] for p in parts
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias

    def linear(self, x, name):
        logits = self.conv(x, name, 7, bias=True).ravel()
        self[f"{name}.weight"] = self[f"{name}.weight"][..., 0, 0]
        return logits


def pooled(x):
    return x.mean((1, 2), keepdims=True)


def resnet(w, x, bottleneck):
    x = w.norm(w.conv(x, "conv1", 8, 7, 2), "bn1").clip(0)
    x = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))[:, ::2, ::2].max(
        (3, 4)
    )
    for block, width, stride in (("layer1.0", 8, 1), ("layer2.0", 12, 2), ("layer2.1", 12, 1)):
        y = x
        for k, (size, step) in enumerate([(1, 1), (3, stride), (1, 1)] if bottleneck else [(3, stride), (3, 1)], 1):
            y = w.norm(w.conv(y if k == 1 else y.clip(0), f"{block}.conv{k}", width, size, step), f"{block}.bn{k}")
        x = (
            y + (x if stride == 1 else w.norm(w.conv(x, f"{block}.downsample.0", width, 1, 2), f"{block}.downsample.1"))
        ).clip(0)
    return w.linear(pooled(x), "fc")


def mobilenet(w, x, version):
    def hard(x):
        return (x / 6 + 0.5).clip(0, 1)

    def late(x):
        return x * hard(x) if version == 3 else x.clip(0, 6)

    def early(x):
        return x.clip(0, None if version == 3 else 6)

    x = late(w.norm(w.conv(x, "conv_stem", 8, 3, 2), "bn1"))
    x = early(w.norm(w.conv(x, "blocks.0.0.conv_dw", 8, 3, 2 if version == 3 else 1, True), "blocks.0.0.bn1"))
    x = w.norm(w.conv(x, "blocks.0.0.conv_pw", 6), "blocks.0.0.bn2")
    for block, stride, act in (("blocks.1.0", 2, early), ("blocks.1.1", 1, early), ("blocks.2.0", 2, late)):
        y = act(w.norm(w.conv(x, f"{block}.conv_pw", 12), f"{block}.bn1"))
        y = act(w.norm(w.conv(y, f"{block}.conv_dw", 12, 5, stride, True), f"{block}.bn2"))
        if version == 3:
            y = y * hard(
                w.conv(
                    w.conv(pooled(y), f"{block}.se.conv_reduce", 4, bias=True).clip(0),
                    f"{block}.se.conv_expand",
                    12,
                    bias=True,
                )
            )
        y = w.norm(w.conv(y, f"{block}.conv_pwl", 6), f"{block}.bn3")
        x = y + x if stride == 1 else y
    if version == 2:
        return w.linear(pooled(late(w.norm(w.conv(x, "conv_head", 9), "bn2"))), "classifier")
    x = late(w.norm(w.conv(x, "blocks.3.0.conv", 9), "blocks.3.0.bn1"))
    return w.linear(late(w.conv(pooled(x), "conv_head", 10, bias=True)), "classifier")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_download", lambda _, file: tmp_path / file)

    def write(architecture, weights):
        (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": SETTINGS}))
        save_file({name: value.astype(np.float32) for name, value in weights.items()}, tmp_path / "model.safetensors")

    return write


@pytest.mark.parametrize(
    ("architecture", "network", "variant"),
    [
        ("resnet18", resnet, False),
        ("resnet50", resnet, True),
        ("mobilenetv2_100", mobilenet, 2),
        ("mobilenetv3_small_100", mobilenet, 3),
    ],
)
def test_each_family_is_built_from_its_weights(publish, architecture, network, variant):
    preprocess = visoc.Preprocess(
        (48, 32), fit="center-crop", crop_fraction=0.9, interpolation="cubic-aa", mean=127.5, std=63.75
    )
    frame, weights = frames(1)[0], Weights()
    logits = network(weights, preprocess(frame)[0][0], variant)
    publish(architecture, weights)
    expected = np.sort(np.exp(logits) / np.exp(logits).sum())[:-6:-1]
    np.testing.assert_allclose(visoc.load("timm/tiny").predict(frame).scores, expected, atol=1e-4)


def test_layers_that_would_be_ignored_are_refused(publish):
    resnet(weights := Weights(), np.zeros((3, 32, 48)), False)
    publish("resnet18", weights | {"layer1.0.se.fc1.weight": np.zeros(3)})
    with pytest.raises(visoc.ModelError, match=r"layer1\.0\.se"):
        visoc.load("timm/tiny")
    publish("vit_base_patch16_224", weights)
    with pytest.raises(visoc.ModelError, match="export it to ONNX"):
        visoc.load("timm/tiny")
