"""Results that are folders: from a name or a checkpoint, through a real worker."""

import json
import os
import shutil

import pytest
from kiln_client import KilnError
from kiln_client.connection import describe
from support.hub import commit_of, sentences, serve_hub, text_checkpoint, write_files

pytest.importorskip("transformers")
QUICK = ("--goal", "size", "--threads", 1)
NEEDED = {"model.onnx", "report.json", "README.md", "config.json", "modules.json", "1_Pooling/config.json"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def served(cluster, tmp_path, monkeypatch):
    lines = [f"<b>secret</b> {line}" for line in sentences(48)]
    (tmp_path / "text.txt").write_text("\n".join([*lines, "secret " * 50]))
    with serve_hub(tmp_path, monkeypatch) as hub:
        cluster.checkpoint = text_checkpoint(hub.folder / "owner/net/main")
        write_files(cluster.checkpoint, {"train.txt": "secret", "trainer_state.json": "secret"})
        cluster.serve()
        cluster.start_worker(runner=None)
        yield cluster


def test_a_name_and_text_give_a_folder_that_fetch_gives_back(served, tmp_path):
    said = served.kiln("convert", "hf://owner/net", "--samples", "text.txt", "--html", "page.html", *QUICK)
    files = contents(tmp_path / "net.int8")
    report, card = json.loads(files["report.json"]), files["README.md"].decode()
    assert {*NEEDED, "tokenizer_config.json"} <= set(files) == {*report["files"], "model.onnx", "report.json"}
    assert report["verdict"] == "verified" and report["source"]["revision"] == commit_of("main")
    assert (report["outputs"][0]["measure"], report["budget"]) == ("pooled-mean", 0.005)
    assert "49 used, 1 truncated" in said and "at least 0.995" in said
    assert "    verified: net, int8" in card and 'base_model: "owner/net"' in card and '"mit"' in card
    assert not any(b"secret" in each or bytes(tmp_path) in each for each in files.values())
    page = (tmp_path / "page.html").read_text()
    assert "<b>secret" not in page
    worst = report["outputs"][0]["worst_samples"][0]["sample"]
    assert (tmp_path / "text.txt").read_text().split("\n")[worst].split("</b>")[-1][:100] in page

    served.kiln("fetch", "net", "-o", "again")
    served.kiln("fetch", "net", "-o", "alone.onnx")
    served.client.job("net").fetch(tmp_path / "by python")
    assert contents(tmp_path / "again") == contents(tmp_path / "by python") == files
    assert (tmp_path / "alone.onnx").read_bytes() == files["model.onnx"]
    assert not (tmp_path / "config.json").exists()

    # Nothing of the user's is replaced, by either client, and no link is followed.
    (tmp_path / "again/README.md").write_text("mine")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/1_Pooling").symlink_to(tmp_path / "tmp")
    for name in ("again", "linked"):
        assert "exists" in served.kiln("fetch", "net", "-o", name, status=2)
        with pytest.raises(KilnError, match="exists"):
            served.client.job("net").fetch(tmp_path / name)
    assert (tmp_path / "again/README.md").read_text() == "mine"
    assert os.listdir(tmp_path / "linked") == ["1_Pooling"]


def test_a_later_result_replaces_only_what_was_kilns(served, tmp_path):
    out = write_files(tmp_path / "out", {"notes.txt": "mine"})
    convert = ("convert", "--samples", "text.txt", *QUICK)
    assert "is an input" in served.kiln(*convert, served.checkpoint, "-o", served.checkpoint, status=2)
    job = served.client.submit(served.checkpoint, tmp_path / "text.txt", goal="size", output=out)
    job.wait()
    job.fetch(out)
    first = contents(out)

    bare = ("--preprocessor", served.checkpoint, "--rounding", "away", "--report", "out/report.json")
    served.kiln(*convert, served.checkpoint / "onnx/model.onnx", *bare, "-o", "out/")
    second = contents(out)
    assert {name for name in second if ".previous" not in name} == {"model.onnx", "report.json", "notes.txt"}
    assert (
        second["config.json.previous"] == first["config.json"]
        and second["report.json"] != first["report.json"]
    )

    served.kiln(*convert, served.checkpoint, "--max-error", 1e-12, "-o", "out/", status=1)
    third = contents(out)
    assert "model.onnx" not in third and third["model.onnx.previous"] == second["model.onnx"]
    assert json.loads(third["report.json"])["verdict"] != "verified" and third["notes.txt"] == b"mine"


def test_a_batch_takes_names_and_folders(served, tmp_path):
    shutil.copytree(served.checkpoint, tmp_path / "tuned")
    models = [{"model": model, "samples": "text.txt"} for model in ("hf://owner/net", "tuned")]
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "models": models}))
    served.kiln("batch", "list.json", "-o", "out", *QUICK)
    assert all(set(contents(tmp_path / "out" / name)) >= NEEDED for name in ("owner_net.int8", "tuned.int8"))
    assert '"tuned.int8/"' in (tmp_path / "out/index.json").read_text()
    assert not any(b"secret" in content for content in contents(tmp_path / "out").values())


def test_what_cannot_be_obeyed_is_refused(cluster, tmp_path):
    write_files(
        tmp_path, {"a.txt": "w1", "t5/config.json": {"architectures": ["T5ForConditionalGeneration"]}}
    )
    assert "--preprocessor" in cluster.kiln("convert", cluster.model, "--samples", "a.txt", status=2)
    assert "--task" in cluster.kiln("convert", cluster.model, "--allow-unproven", "--task", "ner", status=2)
    assert "step by step" in cluster.kiln("convert", "t5", "--samples", "a.txt", status=2)


@pytest.mark.parametrize("path", ["folder/model.onnx", "folder/.git/config", "folder/a//b"])
def test_a_companion_cannot_take_an_unsafe_place(cluster, path):
    files = {"model/m.onnx": cluster.model, path: cluster.model}
    spec = {
        "name": "m",
        "model": "model/m.onnx",
        "files": [describe(at, place) for place, at in files.items()],
    }
    with pytest.raises(KilnError, match="cannot go into a result's folder"):
        cluster.serve()._submit_spec(spec, files, no_cache=False)
