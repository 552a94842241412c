"""ONNX's own tests of each operator that importing rewrites, folds or drops."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as onnx_cases

import visoc

MODULES = (
    "add batchnorm clip concat constant conv div dropout flatten gemm hardsigmoid hardswish identity matmul mul pad "
    "reducemean reshape shape sigmoid slice spacetodepth sub swish"
)


def collect():
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(onnx_cases.__path__):  # releases differ in their underscores
            if module.name.replace("_", "").replace("normalization", "norm") in MODULES.split():
                importlib.import_module(f"{onnx_cases.__name__}.{module.name}")
    return {
        case.name: case
        for case in onnx_cases._NodeTestCases
        # Sequences and optional values are no tensors, and dropout in training is random.
        if all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        and "training_dropout" not in case.name
    }


CASES = collect()


@pytest.mark.parametrize("name", CASES)
def test_the_case_passes_as_it_is_and_with_constant_operands(name):
    case = CASES[name]
    inputs, outputs = ([np.asarray(value) for value in values] for values in case.data_sets[0])
    fixed = onnx.ModelProto.FromString(case.model.SerializeToString())  # rewrites need weights that are constants
    for port, value in zip(fixed.graph.input[1:], inputs[1:], strict=True):
        fixed.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    for model, given in ((case.model, inputs), (fixed, inputs[:1])):
        for ours, theirs in zip(visoc.load(model.SerializeToString(), threads=1).forward(*given), outputs, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=max(case.atol, 1e-6))
