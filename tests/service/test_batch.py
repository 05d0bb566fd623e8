import csv
import json
import os
import signal

import pytest
from support.cluster import until, write_model

MANIFEST = json.dumps({"version": 1, "models": [{"model": "relu.onnx"}]})


def add_model(folder, script):
    write_model(folder / "model.onnx")
    (folder / "samples.npz").write_text(script + "\n")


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
    assert (
        "<b>" not in page and 'href="text_weak.int8.html"' in page and (out / "text_weak.int8.html").exists()
    )


@pytest.mark.parametrize("flags", [(), ("--no-cache",)])
def test_an_interrupted_batch_resumes_without_redoing_work(running, tmp_path, flags):
    add_model(tmp_path / "zoo/a", "succeed")
    add_model(tmp_path / "zoo/b", f"await '{tmp_path}/gate'; succeed")
    first = running.start("batch", "zoo", "-o", "out", *flags)
    until((tmp_path / "out/a.int8.json").exists)
    first.send_signal(signal.SIGINT)
    assert "resumes" in running.finish(first, -signal.SIGINT)
    (tmp_path / "gate").touch()
    (tmp_path / "out/.kiln-batch/store").mkdir(parents=True)
    running.kiln("batch", "zoo", "-o", "out", *flags)
    assert [row["attempts"] for row in running.json("list")] == [1, 1]
    assert not (tmp_path / "out/.kiln-batch").exists()


def test_no_cache_redoes_a_batch_that_ran_to_its_end(running, tmp_path):
    add_model(tmp_path / "zoo/模型", "reject")
    for _ in range(2):
        table = running.kiln("batch", "zoo", "-o", "out", "--no-cache", "-q", status=1)
    assert [row["attempts"] for row in running.json("list")] == [1, 1]
    assert "Model  Precision" in table and "模型   int8" in table


def rows_of(folder):
    return {row["name"]: row for row in json.loads((folder / "index.json").read_text())["jobs"]}


@pytest.mark.parametrize(
    ("script", "status"), [("reject", 1), ('succeed; report unproven "${hash%% *}"', 1), ("refuse 2 no", 2)]
)
def test_the_model_of_an_earlier_run_is_set_aside(running, tmp_path, script, status):
    add_model(tmp_path / "zoo/a", "succeed good")
    running.kiln("batch", "zoo", "-o", "out")
    (tmp_path / "zoo/a/samples.npz").write_text(script + "\n")
    running.kiln("batch", "zoo", "-o", "out", status=status)
    names = {path.name.removeprefix("a.int8.") for path in (tmp_path / "out").glob("a.*")}
    earlier = {f"{suffix}.previous" for suffix in ("onnx", "json", "html", "recipe.json")}
    assert names == earlier | ({"json", "html"} if status == 1 else set())
    assert (tmp_path / "out/a.int8.onnx.previous").read_text() == "good"
    assert not [name for name in os.listdir(tmp_path / "out") if name.startswith(".")]


@pytest.mark.parametrize("name", ["a.int8.onnx", "a.int8.json", "a.int8.recipe.json", "index.html"])
def test_a_file_that_kiln_never_wrote_stays(running, tmp_path, name):
    add_model(tmp_path / "zoo/a", "reject")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert "not known as Kiln's" in running.kiln("batch", "zoo", "-o", "out", status=2)
    assert (tmp_path / "out" / name).read_text() == "mine" and running.json("list") == []


def test_the_index_shows_size_both_speed_ups_and_noise(running, tmp_path):
    figures = {"latency": {"speedup": 3.72, "stock_speedup": 0.98, "noisy": True}}
    figures["size"] = {"source_bytes": 100_000_001, "converted_bytes": 107_000_001}
    add_model(tmp_path / "zoo/a", f"extra=', {json.dumps(figures)[1:-1]}'; succeed")
    table = running.kiln("batch", "zoo", "-o", "out")
    for shown in ("107 MB (107%)", "3.72x (noisy)", "0.98x (noisy)", "a/samples.npz"):
        assert shown in table and shown in (tmp_path / "out/index.html").read_text()
    (record,) = csv.DictReader((tmp_path / "out/index.csv").read_text().splitlines())
    assert (record["converted_bytes"], record["stock_speedup"], record["noisy"]) == (
        "107000001",
        "0.98",
        "true",
    )
    assert rows_of(tmp_path / "out")["a"].items() >= (figures["latency"] | figures["size"]).items()


def test_another_machine_can_redo_a_batch(running, tmp_path):
    for index, state in enumerate((tmp_path / "state", "/dev/null")):
        add_model(tmp_path / "zoo/a", f"succeed {index}")
        printed = running.kiln("batch", "zoo", "-o", "out", env={"XDG_STATE_HOME": str(state)})
    assert "cannot be resumed" in printed and (tmp_path / "out/a.int8.onnx").read_text() == "1"
    assert (tmp_path / "state/kiln").stat().st_mode & 0o077 == 0


def test_which_samples_a_model_gets(running, tmp_path):
    files = ["lone/calib.npz", "sets/test_data_set_0/input_0.pb", "sets/mean.npy", "pair/a.npz"]
    for name in (*files, "two/x.npz", "two/y.npz", "../given.npz"):
        (path := tmp_path / "zoo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("succeed\n")
    for name in ("lone/model", "sets/model", "pair/a", "pair/b", "two/model"):
        write_model(tmp_path / f"zoo/{name}.onnx")
    (tmp_path / "zoo/lone/config.json").write_text("{}")

    printed = running.kiln("batch", "zoo", "-o", "out", "-q", status=3)  # A script cannot be a data set.
    rows = rows_of(tmp_path / "out")
    assert {name: row["samples"] for name, row in rows.items()} == {
        "lone": "lone/calib.npz",
        "pair/a": "pair/a.npz",
        "pair/b": "",
        "sets": "sets/test_data_set_*",
        "two": "",
    }
    assert rows["lone"]["result"] == "verified" and "job" not in rows["two"] and "--samples" in printed
    running.kiln("batch", "zoo", "-o", "out", "--samples", "given.npz")
    assert {row["samples"] for row in rows_of(tmp_path / "out").values()} == {"given.npz"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("index.json", MANIFEST.encode(), "both an input and a result"),
        ("wide.json", MANIFEST.encode("utf-16"), "save it as UTF-8"),
        ("more.json", MANIFEST.replace("{", '{"max-error": 0.01, ', 1).encode(), 'no "max-error"'),
        ("newer.json", MANIFEST.replace("1", "2").encode(), '"version" is the number 1'),
        ("cut.json", MANIFEST[:-1].encode(), "line 1 is not JSON"),
        ("empty.json", b"", "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.endswith(".json") else "",
)
def test_a_bad_manifest_is_refused_and_left_as_it_is(cluster, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in cluster.kiln("batch", name, "-o", ".", status=2)
    assert (tmp_path / name).read_bytes() == content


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

    run({**model, "name": "../up", "precision": "fp8", "max_error": 0.25, "allow_unproven": True})
    orders = json.loads((tmp_path / "out/_._up.fp8.onnx").read_text())
    assert orders["spec"]["options"] == {
        "precision": "fp8",
        "max-error": "0.25",
        "seed": "4",
        "allow-unproven": "true",
    }
