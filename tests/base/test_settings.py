import pytest

import visoc
from visoc.base.settings import Settings, read_lines, resolve_path
from visoc.base.yaml_files import read_yaml


class Stage(Settings):
    name: str
    threshold: float = 0.5


class Job(Settings):
    stages: list[Stage | int]
    path: str = ""


TEXT = 'stages:\n  - name: no  # 注释\n    threshold: 1e-3\n  - 7\npath: "C:\\new\\表.onnx"\n'


def read(tmp_path, data):
    (tmp_path / "job.yaml").write_bytes(data)
    return read_yaml(tmp_path / "job.yaml").validate(Job)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("  ", "\t").replace(": ", ":\t").encode(),
        "# 两种分类 聟 x: [\n".encode("gbk") + TEXT.encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    assert read(tmp_path, data) == Job(stages=[Stage(name="no", threshold=0.001), 7], path="C:\\new\\表.onnx")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.replace("threshold", "treshold").encode(), "line 3: .*'treshold'; did you mean 'threshold'"),
        (TEXT.replace("1e-3", "high").encode(), r"line 3: stages\[0\].threshold: .*number"),
        (b"path: a\n", "'stages' is missing"),
        (b"path: a\npath: b\n", "line 2: the key 'path' is given twice"),
        (b"path: [a\nstages: b\n", "line 2: this is not valid YAML"),
        (TEXT.encode("gbk"), "line 5: this is not UTF-8"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (b"# nothing\n", "holds no settings"),
        (b"a: &a [*a]", "nests too deep"),
    ],
)
def test_an_error_names_the_place_and_the_cause(tmp_path, data, message):
    with pytest.raises(visoc.ArgumentError, match=message):
        read(tmp_path, data)


def test_anchors_merge(tmp_path):
    job = read(tmp_path, b"stages:\n- &a {name: 1, threshold: 0.1}\n- {<<: *a, name: b}\n")
    assert job.stages == [Stage(name="1", threshold=0.1), Stage(name="b", threshold=0.1)]


def test_lines_lose_comments_and_paths_may_be_written_for_windows(tmp_path):
    (tmp_path / "list").write_bytes("# 类别\r\n".encode("gbk") + b"C#\t# a language\r\n\r\n\tsub\\a.jpg\r\n")
    assert read_lines(tmp_path / "list") == {2: "C#", 4: "sub\\a.jpg"}
    assert resolve_path(".\\sub\\a.jpg", tmp_path) == tmp_path / "sub" / "a.jpg"
    assert resolve_path("D:\\work\\list", tmp_path) == tmp_path / "list"
