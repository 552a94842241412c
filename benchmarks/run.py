"""Prints visoc's ratios against its peers. Run nothing else meanwhile."""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

SUITES = [
    "preprocess", "images", "tensors", "vision", "media", "inference", "device", "video", "cameras", "batch",
    "footprint", "export",
]  # fmt: skip
ONLY_IF_NAMED = ["accuracy", "live_cameras", "endurance"]


def rerun_as_avx2():
    shim = Path(__file__).resolve().parents[1] / "build" / "avx2_only.so"
    shim.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("avx2_only.c"), "-o", shim], check=True)
    arguments = [argument for argument in sys.argv if argument != "--avx2"]
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"LD_PRELOAD": str(shim)})


if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # so that the peers report nothing to their makers
    os.environ["NNCF_CI"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} by default; also {', '.join(ONLY_IF_NAMED)}")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--avx2", action="store_true", help="hide later instructions from visoc and its peers alike")
    options = parser.parse_args()
    if options.avx2:
        rerun_as_avx2()
    for suite in options.suites or SUITES:
        importlib.import_module(suite).main(options)
