"""The exported library beside Python's `predict`, on a 1080p NV12 frame and one thread; and its bytes on each board."""

import subprocess
from functools import partial

from peers import BUILD, DATA, SUBJECTS
from tables import show

import visoc
from visoc.export.library import export
from visoc.tools.rivals import race

BOARDS = ["cortex-a53", "cortex-a76", "cortex-a7"]


def compare(subject):
    model, folder, raw = (
        visoc.load(subject.file("visoc"), threads=1),
        BUILD / subject.name,
        DATA / "video/1920x1080.nv12",
    )
    facts = export(model, folder, "host", verify=subject.pictures[0])
    subprocess.run(["make", "--silent", "example"], cwd=folder, check=True)
    frame, ours, theirs = visoc.Frame.from_buffer(raw.read_bytes(), "nv12", (1920, 1080)), [], []
    for _ in range(5):
        theirs.append(race({"Python": partial(model.predict, frame)}, rounds=20, seconds=0)["Python"])
        printed = subprocess.run(
            ["./example", raw.resolve(), "1920", "1080"], cwd=folder, capture_output=True, check=True
        )
        ours.append(float(printed.stdout.splitlines()[-1].split()[0]))
    same = [name for name in BOARDS if export(model, folder / name, name, verify=subject.pictures[0])["verified"]]
    return subject.name, min(ours), min(theirs), facts["code"], ", ".join(["host", *same])


def main(options):
    rows = [compare(SUBJECTS[name]) for name in options.models or ["resnet18", "mobilenetv2", "yolov8n", "yolox-nano"]]
    show("C library", ["model", "C ms", "Python ms", "code", "identical on"], rows)
