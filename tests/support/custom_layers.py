"""Generated models that have layers of a domain of their own."""

import onnx
from onnx import helper


def finished(net, *outputs, domain="ai.visoc"):
    ends = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(net.nodes, "net", net.inputs, ends, net.constants)
    opsets = [helper.make_opsetid("", net.opset), helper.make_opsetid(domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
