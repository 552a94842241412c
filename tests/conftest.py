import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from visoc.simd import TARGETS, runnable_targets

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import ONNX Runtime before visoc can say so
# Tests keep their kernels apart from the user's.
os.environ.setdefault("VISOC_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "visoc"))

# Each test process claims cores among its own devices only.
_claims = tempfile.TemporaryDirectory(prefix="visoc-claims-")
os.environ["VISOC_CLAIMS"] = _claims.name


@pytest.fixture
def random():
    return np.random.default_rng(0)


def _target_cases():
    """The host's best, AVX2 and the portable form are quick tests; every other target is a slow one."""
    quick = {next(iter(runnable_targets())), "avx2", "portable"}
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in TARGETS]


@pytest.fixture(params=_target_cases())
def target(request):
    """Each target: itself where this CPU runs it, or else its widths and packing in portable primitives."""
    return runnable_targets().get(request.param) or TARGETS[request.param].emulated()


@pytest.fixture
def host(target, monkeypatch):
    """Make each target in turn the one that the public interface picks."""
    monkeypatch.setitem(runnable_targets(), target.name, target)
    monkeypatch.setenv("VISOC_TARGET", target.name)
    return target


@pytest.fixture(scope="session")
def real_data():
    """Real models, pictures and video, which the project cannot ship. See benchmarks/README.md for the layout."""
    folder = Path(os.environ.get("VISOC_TEST_DATA", "no-such-folder"))
    if not folder.is_dir():
        pytest.skip("set VISOC_TEST_DATA to a folder of real models and pictures")
    return folder
