"""Start-up time and resident memory, each in a fresh process. Linux only."""

import os
import subprocess
import sys
import tempfile
import time

from inference import DEFAULT_MODELS
from peers import SUBJECTS
from tables import show

_STATUS = """
def megabytes(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) / 1024
"""
_RUNTIMES = {
    "visoc": ("from visoc import load", "run = load(sys.argv[1], threads=1).forward"),
    "onnxruntime": (
        "import onnxruntime as ort; options = ort.SessionOptions(); options.intra_op_num_threads = 1",
        "session = ort.InferenceSession(sys.argv[1], options); "
        "run = lambda x: session.run(None, {session.get_inputs()[0].name: x})",
    ),
}


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", f"import sys\n{_STATUS}\n{code}", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()[-1]


def resident(runtime, path, shape):
    """Megabytes after five runs: all of the process, and what came after the imports."""
    imports, opening = _RUNTIMES[runtime]
    code = f"""import numpy; {imports}
before = megabytes("VmRSS"); {opening}
for _ in range(5): run(numpy.ones({shape}, "f"))
print("%.0f (%.0f)" % (megabytes("VmRSS"), megabytes("VmRSS") - before))"""
    python(code, path)  # fills the caches
    return python(code, path)


def command(*arguments, **environment):
    code = "import atexit, visoc.cli; atexit.register(lambda: print(megabytes('VmHWM'))); visoc.cli.main()"
    start = time.perf_counter()
    peak = float(python(code, *arguments, **environment))
    return time.perf_counter() - start, round(peak)


def main(options):
    yolo, rows = SUBJECTS["yolov8n"], []
    with tempfile.TemporaryDirectory() as folder:
        run = "run", yolo.file("visoc"), yolo.pictures[0]
        rows += [
            (f"run on one picture, {state} cache", *command(*run, VISOC_CACHE=folder)) for state in ("empty", "warm")
        ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = "compile", yolo.location, "--calibrate", yolo.pictures[0].parent, "-o", f"{folder}/a.onnx"
        rows.append(("compile on 128 pictures, empty cache", *command(*arguments, VISOC_CACHE=folder)))
    show("YOLOv8n from the command line", ["command", "seconds", "peak MB"], rows)
    rows = []
    for subject in (SUBJECTS[name] for name in options.models or DEFAULT_MODELS):
        files = [("visoc", "visoc"), *(("onnxruntime", maker) for maker in ("float", "onnxruntime", "visoc"))]
        shape = subject.load_float().preprocess.shape
        rows.append((subject.name, *(resident(runtime, subject.file(maker), shape) for runtime, maker in files)))
    show("Resident MB (after imports)", ["model", "visoc", "ORT float", "ORT int8", "ORT on our file"], rows)
