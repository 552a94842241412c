"""Small generated Caffe models. The caffemodel is written byte by byte, so it shares nothing with the reader."""

from dataclasses import dataclass, field

import numpy as np


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def blob(array, old=False):
    data = _field(5, np.asarray(array, "<f4").tobytes())
    if old:
        return b"".join(_field(k, n) for k, n in enumerate((1, 1, 1, 1, *array.shape)[-4:], 1)) + data
    return _field(7, _field(1, b"".join(map(_varint, array.shape)))) + data


@dataclass
class CaffeNet:
    """Calls add layers and return their tops' names. `old` writes `layers`, as before 2015."""

    shapes: dict
    old: bool = False
    text: str = ""
    weights: dict = field(default_factory=dict)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __call__(self, kind, *bottoms, settings="", blobs=(), name=None, tops=None):
        """Each of `blobs` is an array, or the shape of a random one."""
        name = name or f"layer{len(self.weights)}"
        self.weights[name] = [
            self.random.normal(0, 1.4 / np.sqrt(np.prod(each[1:])), each) if isinstance(each, tuple) else each
            for each in blobs
        ]
        links = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops or [name]]
        start = f"layers {{\n  type: {kind}" if self.old else f'layer {{\n  type: "{kind}"'
        self.text += f'{start}\n  name: "{name}"\n  {" ".join(links)}\n  {settings}\n}}\n'
        return tops if tops and len(tops) > 1 else (tops or [name])[0]

    def conv(self, x, inputs, outputs, size=1, stride=1, bias=0.0, **more):
        settings = (
            f"convolution_param {{ num_output: {outputs} kernel_size: {size} stride: {stride} pad: {size // 2} }}"
        )
        blobs = [(outputs, inputs, size, size), self.random.normal(bias, 0.1, outputs)]
        return self("CONVOLUTION" if self.old else "Convolution", x, settings=settings, blobs=blobs, **more)

    def dense(self, x, inputs, outputs, **more):
        kind, settings = (
            "INNER_PRODUCT" if self.old else "InnerProduct",
            f"inner_product_param {{ num_output: {outputs} }}",
        )
        return self(kind, x, settings=settings, blobs=[(outputs, inputs), (outputs,)], **more)

    def save(self, folder, stem="net"):
        """Returns the prototxt's path."""
        head = ""
        for name, shape in self.shapes.items():
            dims = " ".join(f"{'input_dim' if self.old else 'dim'}: {length}" for length in shape)
            head += f'input: "{name}"\n' + (f"{dims}\n" if self.old else f"input_shape {{ {dims} }}\n")
        (folder / f"{stem}.prototxt").write_text(head + self.text)
        layer, title, blobs = (2, 4, 6) if self.old else (100, 1, 7)
        layers = [
            _field(
                layer, _field(title, name.encode()) + b"".join(_field(blobs, blob(each, self.old)) for each in arrays)
            )
            for name, arrays in self.weights.items()
        ]
        (folder / f"{stem}.caffemodel").write_bytes(b"".join(layers))
        return folder / f"{stem}.prototxt"

    def inputs(self):
        random = np.random.default_rng(1)
        return {name: random.normal(0, 1, shape).astype(np.float32) for name, shape in self.shapes.items()}


def _maps(net, count=2):
    """Of 16 channels, at strides 8 and 16."""
    x = "data"
    for inputs, outputs, name in ((3, 8, "first"), (8, 16, "second"), (16, 16, "fine"), (16, 16, "coarse"))[
        : 2 + count
    ]:
        x = net("ReLU", net.conv(x, inputs, outputs, 3, 2, name=name), tops=[name])
    return ("fine", "coarse")[:count]


def ssd(classes=4, scoring="Softmax", prior="clip: false", output="code_type: CENTER_SIZE"):
    net, boxes, scores, priors = CaffeNet({"data": (1, 3, 64, 96)}), [], [], []
    sizes = "min_size: 12 max_size: 24 aspect_ratio: 2 step: 8 offset: 0.4", "min_size: 30 min_size: 50"
    for x, size, count in zip(_maps(net), sizes, (4, 2), strict=True):
        for parts, width in ((boxes, 4), (scores, classes)):
            by_pixel = net("Permute", net.conv(x, 16, count * width), settings="permute_param { order: [0, 2, 3, 1] }")
            parts.append(net("Flatten", by_pixel))
        variances = "variance: 0.1 variance: 0.15 variance: 0.2 variance: 0.25"
        priors.append(net("PriorBox", x, "data", settings=f"prior_box_param {{ {size} {variances} {prior} }}"))
    net.weights["first"][0] /= 64  # it takes bytes
    shape = f"reshape_param {{ shape {{ dim: 0 dim: -1 dim: {classes} }} }}"
    rows = net("Reshape", net("Concat", *scores), settings=shape)
    scored = net("Flatten", net(scoring, rows, settings="softmax_param { axis: 2 }" * (scoring == "Softmax")))
    joined = net("Concat", *boxes), scored, net("Concat", *priors, settings="concat_param { axis: 2 }")
    settings = f"num_classes: {classes} share_location: true background_label_id: 0 keep_top_k: 250 {output}"
    nms = "confidence_threshold: 0.3 nms_param { nms_threshold: 0.4 top_k: 300 }"
    net("DetectionOutput", *joined, settings=f"detection_output_param {{ {settings} {nms} }}", name="detection_out")
    return net


def yolov3(classes=2):
    net = CaffeNet({"data": (1, 3, 64, 96)})
    for x in _maps(net)[::-1]:
        net.conv(x, 16, 3 * (5 + classes), name=f"{x}_out")
    return net


PROPOSALS = (
    "feat_stride: 8 base_size: 8 min_size: 4 ratio: 0.5 ratio: 1 scale: 2 scale: 4 pre_nms_topn: 200 post_nms_topn: 20"
)


def two_stage(pooling="ROIPooling"):
    """Faster R-CNN, or with PSROIPooling R-FCN."""
    net = CaffeNet({"data": (1, 3, 64, 96), "im_info": (1, 3)})
    (x,) = _maps(net, 1)
    pairs = net("Reshape", net.conv(x, 16, 8), settings="reshape_param { shape { dim: 0 dim: 2 dim: -1 dim: 0 } }")
    scores = net(
        "Reshape",
        net("Softmax", pairs),
        settings="reshape_param { shape { dim: 0 dim: 8 dim: -1 dim: 0 } }",
        name="rpn_scores",
    )
    offsets = net("Power", net.conv(x, 16, 16), settings="power_param { scale: 0.2 }", name="rpn_offsets")
    net(
        "Proposal",
        scores,
        offsets,
        "im_info",
        settings=f"proposal_param {{ {PROPOSALS} nms_thresh: 0.6 }}",
        name="rois",
    )
    if pooling == "ROIPooling":
        settings, width = "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.125 }", 96
    else:
        settings, width = "psroi_pooling_param { output_dim: 4 group_size: 2 spatial_scale: 0.125 }", 16
    pooled = net(pooling, x, "rois", settings=settings, name="pooled")
    net("Softmax", net.dense(pooled, width, 3), name="cls_prob")
    net.dense(pooled, width, 12, name="bbox_pred")
    return net
