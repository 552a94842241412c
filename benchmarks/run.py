"""Prints visoc's ratios against its peers. Run nothing else meanwhile."""

import argparse
import importlib
import os
import sys

SUITES = ["preprocess", "inference", "video", "startup", "accuracy"]

if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # so that the peers report nothing to their makers
    os.environ["NNCF_CI"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all but accuracy by default")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    options = parser.parse_args()
    for suite in options.suites or SUITES[:-1]:
        importlib.import_module(suite).main(options)
