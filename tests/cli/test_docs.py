"""The manual's own examples and links."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import networks
from support.clips import write_clip
from typer.main import get_command

import visoc
from visoc.cli.commands import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def folder(files, tmp_path_factory):
    """Generated stand-ins for the files that the examples name."""
    made = tmp_path_factory.mktemp("manual")
    shutil.copytree(files / "pictures", made / "pictures")
    shutil.copy(files / "float.onnx", made / "yolov8n.onnx")
    visoc.load(files / "int8.onnx", labels=["person", "car", "dog"]).save(made / "yolov8n.int8.onnx")
    (made / "yolox_nano.onnx").write_bytes(networks.yolox())
    visoc.compile(networks.classifier(), made / "pictures", preset="imagenet").save(made / "resnet18.int8.onnx")
    Image.fromarray(networks.photo(0, (640, 480))).save(made / "photo.jpg")
    write_clip(made / "street.mp4", [networks.photo(seed // 4, (640, 480)) for seed in range(30)])
    return made


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "page.py").write_text("\n".join(examples(page)))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_pipeline_file_is_valid(folder, command):
    (folder / "cameras.yaml").write_text(examples(ROOT / "docs/pipeline.md", "yaml")[0])
    assert "gate, gate/small, archive" in command("pipeline", folder / "cameras.yaml", "--check", PASSWORD="a").stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`]*`", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path


def test_every_command_option_and_public_name_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES)
    commands = get_command(app).commands
    options = {max(option.opts, key=len) for command in commands.values() for option in command.params}
    wanted = [*(f"visoc {name}" for name in commands), *(o for o in options if o.startswith("--")), *visoc.__all__]
    assert [name for name in wanted if name not in manual] == []
