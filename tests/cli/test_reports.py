import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import networks
from support.graphs import Net, run_onnxruntime

import visoc


def test_analyze_finds_the_layer_that_does_the_harm(command, tmp_path, random):
    net, identity = Net(), np.eye(8).reshape(8, 8, 1, 1)
    riding = net("Relu", net("Conv", net("Relu", net.conv(net.input([1, 4, 8, 8]), 4, 8)), identity, np.full(8, 100.0)))
    harmed = net("Relu", net("Conv", riding, identity, np.full(8, -100.0)))
    (tmp_path / "float.onnx").write_bytes(net.model(net.conv(harmed, 8, 4)))
    np.save(tmp_path / "x", x := random.random((16, 4, 8, 8), np.float32))
    command("compile", "float.onnx", "--calibrate", "x.npy", "--precision", "*=int8", "-o", "int8.onnx")
    report = json.loads(
        command("analyze", "int8.onnx", "x.npy", "--float", "float.onnx", "--json", "-", "--dump", "Conv4").stdout
    )
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert (report["worst"][0], report["check"]["passed"]) == ("Conv4", False)
    assert (layers["Conv4"]["runs_on"], layers["Conv4"]["precision"]) == ("engine", "int8")
    assert layers["Conv6"]["own_error"] < 0.03 < 0.1 < layers["Conv6"]["accumulated_error"]
    dumped = np.load(next((tmp_path / "tensors").glob("*Conv4.npz")))
    np.testing.assert_allclose(dumped["float"], run_onnxruntime(net.model(harmed), x[:1])[0], atol=1e-4)
    assert 0.01 < abs(dumped["quantised"] - dumped["float"]).max() < 1
    command("analyze", "int8.onnx", "x.npy", fails="--float")


@pytest.mark.slow
def test_the_page_stands_alone_in_a_browser_and_keeps_text_as_text(command, files, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    label = "<img src=x onerror=document.title='run'>"
    visoc.compile(files / "float.onnx", files / "pictures", labels=[label] * 3).save(tmp_path / "<i>.onnx")
    shown = command(
        "analyze", "<i>.onnx", files / "pictures", "--float", files / "float.onnx", "--html", "page.html"
    ).stdout
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.title(), page.inner_text("h1"), complaints) == ("<i>.onnx", "<i>.onnx", [])
        assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "page.html").as_uri()]
        assert page.eval_on_selector_all("img", "all => all.map(picture => picture.naturalWidth)") == [120] * 8
        assert label in page.inner_text("figcaption")
        assert page.locator("table").first.locator("tr").count() == 1 + 5
        assert page.locator("td").first.inner_text() in shown.split("Every layer")[0]
        assert all(
            plot.locator("rect").count() == page.locator("table").last.locator("tr").count() - 1
            for plot in page.locator("svg").all()
        )
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_profile_accounts_for_every_multiply_add(command, tmp_path, random):
    net = Net()
    data = net.model(net.conv(net("Relu", net.conv(net.input([1, 3, 20, 30]), 3, 16, 3)), 16, 8, 1, 2))
    visoc.compile(data, random.random((16, 3, 20, 30))).save(tmp_path / "a.onnx")
    report = json.loads(command("profile", "a.onnx", "--json", "-").stdout)
    assert [layer["multiply_adds"] for layer in report["layers"] if layer["multiply_adds"]] == [
        600 * 16 * 27,
        150 * 8 * 16,
    ]
    assert report["weight_bytes"] == sum(layer["weight_bytes"] for layer in report["layers"]) > 16 * 27 + 8 * 16
    shown = command("profile", "a.onnx", "--trace", "trace.json").stdout
    assert all(word in shown for word in ("GMAC/s", "of the limit", "of arena"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event.get("cat") == "layer"} == {
        row["name"] for row in report["layers"]
    }


def test_eval_scores_class_folders(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data := networks.classifier())
    preprocess = visoc.load(data, preset="imagenet").preprocess
    for seed, rank in enumerate([0, 0, 3, 9]):  # two right, one among the best five, one not
        scores = run_onnxruntime(data, preprocess(networks.frames(1, seed)[0])[0])[0][0]
        (folder := tmp_path / "set" / f"kind_{np.argsort(-scores)[rank]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(networks.photo(seed)).save(folder / f"{seed}.png")
    (tmp_path / "labels.txt").write_text("".join(f"Kind {k}\n" for k in range(21)))
    arguments = "eval", "model.onnx", "set", "--preset", "imagenet", "--json", "-"
    assert json.loads(command(*arguments, "--labels", "labels.txt").stdout) == {
        "pictures": 4,
        "top-1": 0.5,
        "top-5": 0.75,
    }
    command(*arguments, fails="names no one class")


def test_eval_gives_the_same_map_from_coco_and_yolo_labels(command, files, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    shutil.copy(files / "pictures/0.png", tmp_path / "images")
    best = visoc.load(files / "int8.onnx").predict(networks.frames(1)[0])[0]
    (x1, y1, x2, y2), label = best.boxes[0].tolist(), int(best.classes[0])
    # The best detection is right, and a second class has one tiny box that is missed: precisions of 1 and 0.
    truths = [(label, [x1, y1, x2 - x1, y2 - y1]), ((label + 1) % 3, [0, 0, 1, 1])]
    lines = [f"{k}\t{(x + w / 2) / 120} {(y + h / 2) / 90} {w / 120:e} {h / 90}\r\n" for k, (x, y, w, h) in truths]
    (tmp_path / "labels/0.txt").write_bytes("".join(lines).encode("utf-8-sig"))
    coco = {
        "images": [{"id": 9, "file_name": "0.png"}],
        "categories": [{"id": 30 - k, "name": f"thing {k}"} for k in range(3)],
        "annotations": [{"image_id": 9, "category_id": 30 - k, "bbox": box} for k, box in truths],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    for options in ([], ["--annotations", "coco.json"], ["--annotations", "labels"]):
        scores = json.loads(command("eval", files / "int8.onnx", "images", "--json", "-", *options).stdout)
        assert scores == pytest.approx({"pictures": 1, "mAP50-95": 0.5, "mAP50": 0.5})
    (tmp_path / "labels/0.txt").write_text("0 50 50 20 20\n")
    command("eval", files / "int8.onnx", "images", fails="0.txt, line 1")
