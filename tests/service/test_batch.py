import csv
import json
import signal

from support.cluster import until, write_model


def add_model(folder, script):
    write_model(folder / "model.onnx")
    (folder / "samples").mkdir()
    (folder / "samples/script.sh").write_text(script + "\n")


def test_a_folder_goes_on_past_failures(running, tmp_path):
    add_model(tmp_path / "zoo/=<b>good", "succeed")
    add_model(tmp_path / "zoo/text/weak", "reject")
    (tmp_path / "zoo/broken.onnx").write_text("<html>")
    table = running.kiln("batch", "zoo", "-o", "zoo/out", "--precision", "int8,fp16", status=2)
    assert "text/weak" in table

    out = tmp_path / "zoo/out"
    rows = json.loads((out / "index.json").read_text())["jobs"]
    results = [(row["name"], row["result"]) for row in rows if row["precision"] == "fp16"]
    assert results == [("=<b>good", "verified"), ("broken", "failed"), ("text/weak", "rejected")]
    assert {path.name for path in out.glob("*.onnx")} == {"=<b>good.int8.onnx", "=<b>good.fp16.onnx"}
    assert next(csv.DictReader((out / "index.csv").read_text().splitlines()))["name"] == "'=<b>good"
    page = (out / "index.html").read_text()
    assert "<b>" not in page and 'href="text_weak.int8.html"' in page and (out / "text_weak.int8.html").exists()


def test_an_interrupted_batch_resumes_without_redoing_work(running, tmp_path):
    add_model(tmp_path / "zoo/a", "succeed")
    add_model(tmp_path / "zoo/b", f"await '{tmp_path}/gate'; succeed")
    first = running.start("batch", "zoo", "-o", "out")
    until((tmp_path / "out/a.int8.json").exists)
    first.terminate()
    assert "resumes" in running.finish(first, -signal.SIGTERM)
    (tmp_path / "gate").touch()
    running.kiln("batch", "zoo", "-o", "out")
    assert [row["attempts"] for row in running.json("list")] == [1, 1]
    assert not (tmp_path / "out/.kiln-batch").exists()


def test_manifests(running, tmp_path):
    def run(*models, status=0):
        text = json.dumps({"version": 1, "models": models}, indent=1).replace("\n", "\r\n")
        (tmp_path / "zoo/list.json").write_text("\ufeff" + text)
        return running.kiln("batch", "zoo/list.json", "-o", "out", "--seed", 4, status=status)

    add_model(tmp_path / "zoo/a", 'succeed "$(cat "$folder/job.json")"')
    model = {"model": "a/model.onnx"}
    assert "would both be written" in run({**model, "name": "x/y"}, {**model, "name": "x_y"}, status=2)
    assert "max-error" in run({**model, "max_eror": 1}, status=2)
    assert not (tmp_path / "out").exists()

    run({**model, "name": "../up", "precision": "fp8", "max_error": 0.25})
    orders = json.loads((tmp_path / "out/_._up.fp8.onnx").read_text())
    assert orders["spec"]["options"] == {"precision": "fp8", "max-error": "0.25", "seed": "4"}
