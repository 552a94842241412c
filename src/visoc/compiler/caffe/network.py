"""From a `prototxt` and its `caffemodel` to a graph."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from onnx import TensorProto, helper

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, MissingFileError, ModelError
from visoc.base.files import PathLike, file_errors
from visoc.base.limits import Size, check_size
from visoc.compiler.caffe.arithmetic import ARITHMETIC
from visoc.compiler.caffe.blobs import read_weights
from visoc.compiler.caffe.layer import Layer
from visoc.compiler.caffe.regions import REGIONS, custom_layer
from visoc.compiler.caffe.shaping import SHAPING
from visoc.compiler.caffe.spatial import SPATIAL
from visoc.compiler.caffe.ssd import SSD
from visoc.compiler.caffe.weighted import WEIGHTED
from visoc.compiler.text_format import Message, read_message
from visoc.graph.custom import check_registered
from visoc.graph.ir import CUSTOM_DOMAIN, Graph, Node
from visoc.graph.shapes import infer_and_fold

_CONVERTERS = WEIGHTED | SPATIAL | ARITHMETIC | SHAPING | SSD | REGIONS
_INPUTS = ("Input", "MemoryData", "DummyData")
_TRAINING = re.compile(r"(?i)(Annotated|Image|HDF5|Window|ImageSeg)?_?Data|.*Loss|Accuracy")
# Old-style files write INNER_PRODUCT for InnerProduct.
_SPELLINGS = {kind.lower(): kind for kind in (*_CONVERTERS, *_INPUTS, "Silence", "Python")}
_LAYER_KEYS = "name type bottom top include exclude phase param blobs_lr weight_decay loss_weight propagate_down"


def _beside(path: Path, suffix: str) -> list[Path]:
    """The file of the same name, or else all of that kind in the folder."""
    with file_errors(path, "read"):
        path.stat()
        files = sorted(file for file in path.parent.iterdir() if file.suffix.lower() == suffix)
    return [file for file in files if file.stem == path.stem] or files


def find_files(source: PathLike, weights: PathLike | None) -> tuple[Path, Path | None]:
    """The prototxt and the caffemodel, given either or both."""
    path = Path(source)
    if path.suffix.lower() == ".caffemodel":
        if len(found := _beside(path, ".prototxt")) != 1:
            raise ArgumentError(f"{path} holds only weights; name its prototxt as the model, and it with --weights")
        return found[0], Path(weights or path)
    found = [Path(weights)] if weights else _beside(path, ".caffemodel")
    return path, found[0] if len(found) == 1 else None


def _kind(layer: Message) -> str:
    written: str = layer.get("type", str)
    kind = _SPELLINGS.get(written.replace("_", "").lower(), written)
    return str(layer.get("python_param", Message).get("layer", str)) if kind == "Python" else kind


def _runs_in_inference(layer: Message) -> bool:
    def holds(rule: Message) -> bool:
        staged = rule.get("stage", [str]) or rule.get("min_level", 0) > 0 or rule.get("max_level", 0) < 0
        return rule.get("phase", ("TEST", "TRAIN")) == "TEST" and not staged

    included, excluded = (list(map(holds, layer.get(key, [Message]))) for key in ("include", "exclude"))
    return any(included or [True]) and not any(excluded)


def _input_shapes(net: Message, layers: list[Message]) -> dict[str, list[int]]:
    names, lengths = net.get("input", [str]), net.get("input_dim", [int])
    shapes = [shape.get("dim", [int]) for shape in net.get("input_shape", [Message])]
    shapes = shapes or [lengths[start : start + 4] for start in range(0, len(lengths), 4)]
    for layer in layers:
        tops, key = layer.get("top", [str]), "input_param" if _kind(layer) == "Input" else "dummy_data_param"
        own = [shape.get("dim", [int]) for shape in layer.get(key, Message).get("shape", [Message])]
        if _kind(layer) == "MemoryData":
            layer.get("transform_param", Message).read()
            memory = layer.get("memory_data_param", Message)
            tops, own = tops[:1], [[memory.get(key, int) for key in ("batch_size", "channels", "height", "width")]]
        names, shapes = names + tops, shapes + (own * len(tops) if len(own) == 1 else own)
    if not names or len(set(names)) != len(shapes) or not all(shape and min(shape) > 0 for shape in shapes):
        raise ModelError(f"{net.path} must declare its inputs, each with a name and a shape")
    return dict(zip(names, shapes, strict=True))


def _empty_graph(shapes: dict[str, list[int]], size: Size | None, one_item: bool) -> Graph:
    first = next(iter(shapes.values()))
    if size and len(first) != 4:
        raise ArgumentError("a size was given, but the model's input is not one batch of pictures")
    batch = first[0] if one_item else 1
    shapes = {name: [1 if shape[0] == batch else shape[0], *shape[1:]] for name, shape in shapes.items()}
    if len(first := next(iter(shapes.values()))) == 4:
        first[2:] = check_size(size or (first[3], first[2]), "the input's size")[::-1]
    types = {name: helper.make_tensor_type_proto(TensorProto.FLOAT, shape) for name, shape in shapes.items()}
    return Graph([], list(shapes), [], {}, types)


class _Importer:
    """Caffe's layers may overwrite a blob. Its last version keeps the blob's name."""

    def __init__(self, graph: Graph, layers: list[Message], weights: Path | None) -> None:
        self._graph, self._weights_file = graph, weights
        self._tensors = {name: name for name in graph.inputs}
        self._writes_left = Counter(top for layer in layers for top in layer.get("top", [str]))
        self._unread: dict[str, None] = {}
        self._notes: dict[str, object] = {}
        for layer in layers:
            self._add(layer)
        graph.outputs = [self._tensors[blob] for blob in self._unread]

    @cached_property
    def _weights(self) -> dict[str, list[list[Array]]]:
        return read_weights(self._weights_file) if self._weights_file else {}

    def _blobs(self, layer: Message, name: str) -> list[Array]:
        if not self._weights_file and _kind(layer) in _CONVERTERS:
            raise MissingFileError(f"cannot tell which caffemodel belongs to {layer.path}; name it with --weights")
        # NNIE's suffixes are added to the prototxt after training.
        found = self._weights.get(name) or self._weights.get(re.sub("(_hp|_cpu)+$", "", name), [[]])
        return found.pop(0) if len(found) > 1 else found[0]

    def _add(self, message: Message) -> None:
        message.read(f"{_LAYER_KEYS} {' '.join(key for key in message.fields if key.endswith('_param'))}")
        graph, kind, bottoms, tops = (
            self._graph,
            _kind(message),
            message.get("bottom", [str]),
            message.get("top", [str]),
        )
        name = message.get("name", "") or f"line {message.line}"
        if missing := [bottom for bottom in bottoms if bottom not in self._tensors]:
            raise message.error(f"layer {name!r} reads {missing[0]!r}, which no earlier layer makes")
        for bottom in bottoms:
            self._unread.pop(bottom, None)
        if kind == "Silence":
            return
        inputs = [self._tensors[bottom] for bottom in bottoms]
        layer = Layer(graph, message, name, kind, inputs, tops, partial(self._blobs, message, name), self._notes)
        layer.require(tops and all(tops) and (bottoms or kind not in _CONVERTERS), "it needs a bottom and a top")
        made = _CONVERTERS.get(kind, custom_layer)(layer)
        made = [made] if isinstance(made, str) else made
        layer.require(len(made) == len(tops), f"it makes {len(made)} top(s), not {len(tops)}")
        for top, tensor in zip(tops, made, strict=True):
            self._name(layer, top, tensor)
        if layer.nodes:  # the one that stands for the layer takes its name
            weighted = (node for node in layer.nodes if node.op in ("Conv", "ConvTranspose", "Gemm"))
            next(weighted, layer.nodes[-1]).name = name
        self._infer(layer)

    def _name(self, layer: Layer, top: str, tensor: str) -> None:
        graph = self._graph
        self._writes_left[top] -= 1
        is_last = not self._writes_left[top] and top not in graph.inputs
        name = self._tensors[top] = top if is_last else f"{top}/{layer.name}/{self._writes_left[top]}"
        self._unread[top] = None
        if tensor in graph.constants:
            graph.constants[name] = graph.constants[tensor]
            self._notes |= {name: self._notes[tensor]} if tensor in self._notes else {}
            return
        if not any(tensor in node.outputs for node in layer.nodes):
            tensor = layer("Identity", tensor)
        for node in layer.nodes:
            node.inputs, node.outputs = ([name if n == tensor else n for n in ns] for ns in (node.inputs, node.outputs))

    def _infer(self, layer: Layer) -> None:
        """Later layers need the shapes of this one's tops."""
        graph, made = self._graph, [name for node in layer.nodes for name in node.outputs]
        try:
            part = infer_and_fold(replace(graph, nodes=layer.nodes, inputs=layer.inputs, outputs=made))
        except ModelError as error:
            raise layer.message.error(str(error)) from None
        graph.nodes += part.nodes
        for name in made:
            layer.require(all(length is None or length > 0 for length in _declared(graph, name)), "its top is empty")


def _declared(graph: Graph, name: str) -> list[int | None]:
    lengths = graph.types[name].tensor_type.shape.dim if name in graph.types else []
    return [length.dim_value if length.HasField("dim_value") else None for length in lengths]


def read_caffe(prototxt: Path, weights: Path | None, size: Size | None) -> Graph:
    """The network for inference, for one picture, and at `size` if that is given. Outputs are in the file's order."""
    net = read_message(prototxt)
    net.read("name input input_dim input_shape layer layers force_backward state debug_info")
    layers = list(filter(_runs_in_inference, net.get("layer", [Message]) + net.get("layers", [Message])))
    inputs = [layer for layer in layers if _kind(layer) in _INPUTS]
    layers = [layer for layer in layers if _kind(layer) not in _INPUTS]
    if not layers:
        raise ModelError(f"{prototxt} has no layers")
    for layer in layers:
        if _TRAINING.fullmatch(_kind(layer)):
            raise layer.error(f"a {_kind(layer)} layer is for training; use the model's deploy prototxt")
    unknown = [layer for layer in layers if _kind(layer) not in (*_CONVERTERS, "Silence")]
    check_registered(
        Node(_kind(layer), [], [""], name=layer.get("name", ""), domain=CUSTOM_DOMAIN) for layer in unknown
    )
    shapes = _input_shapes(net, inputs)
    # The first axis of a sequence counts its steps.
    one_item = len(next(iter(shapes.values()))) == 4 and not any(_kind(layer) in ("LSTM", "RNN") for layer in layers)
    graph = _empty_graph(shapes, size, one_item)
    _Importer(graph, layers, weights)
    return graph
