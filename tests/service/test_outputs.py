"""Exit status 0 means fit to ship, and no output costs the user a file."""

import json
import os
import signal

import pytest
from kiln_client import KilnError
from support.cluster import until, write_model
from support.graphs import mlp, random_feeds, save_feeds, save_model

UNPROVEN = 'succeed weak; report unproven "${hash%% *}"'
RECIPE = {"precision": "fp16", "seed": 3, "flat_qdq": False}


@pytest.fixture
def convert(running, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(script, *flags, model="relu.onnx", status=0):
        return running.kiln("convert", model, "--samples", running.script(script), *flags, status=status)

    return run


def test_no_samples_is_refused_before_any_work(cluster, tmp_path):
    cluster.serve()
    for command in ("convert", "submit"):
        assert "--allow-unproven" in cluster.kiln(command, "relu.onnx", status=2)
    assert "--samples" in cluster.kiln("submit", "hf://a/b/c.onnx", env={"HF_HUB_OFFLINE": "1"}, status=2)
    with pytest.raises(KilnError, match="without samples"):
        cluster.client.submit(cluster.model)
    assert cluster.json("list") == []
    cluster.client.submit(cluster.model, allow_unproven=True)


def test_an_unproven_model_is_handed_out_only_on_request(running, convert, tmp_path):
    files = ("-o", "m.onnx", "--report", "r.json", "--save-recipe", "recipe.json")
    assert "would prove it" in convert(UNPROVEN, *files, status=1)
    job = running.json("list")[0]["job"]
    running.kiln("wait", job, status=1)
    running.kiln("fetch", job, *files, status=1)
    running.kiln("report", job, "--save-recipe", "recipe.json", status=1)
    with pytest.raises(KilnError, match="allow_unproven=True"):
        running.client.job(job).fetch(tmp_path / "m.onnx")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "unproven"
    assert not (tmp_path / "m.onnx").exists() and not (tmp_path / "recipe.json").exists()

    running.kiln("wait", job, "--allow-unproven")
    running.kiln("fetch", job, "-o", "fetched", "--allow-unproven")
    convert(UNPROVEN, "-o", "converted", "--allow-unproven")
    submitted = running.submit(UNPROVEN, allow_unproven=True)
    submitted.wait()
    with pytest.warns(UserWarning, match="is unproven: as scripted"):
        submitted.fetch(tmp_path / "python")
    assert {(tmp_path / name).read_text() for name in ("fetched", "converted", "python")} == {"weak"}


def test_an_unproven_job_may_have_no_model(convert):
    assert "made no model" in convert('report unproven ""', "--allow-unproven", status=1)


def test_a_source_is_never_written_over(running, convert, tmp_path):
    source, script = running.model.read_bytes(), running.script("succeed small")
    (tmp_path / "soft").symlink_to("relu.onnx")
    os.link(running.model, tmp_path / "hard")
    job = running.client.submit(running.model, script)
    job.wait()
    for name in ("relu.onnx", "soft", "hard"):
        assert "is an input" in convert("succeed small", "-o", name, status=2)
        assert "is an input" in running.kiln("fetch", job.id, "-o", name, status=2)
        with pytest.raises(KilnError, match="is an input"):
            job.fetch(tmp_path / name)
    assert "is an input" in running.kiln("report", job.id, "--html", script, status=2)
    with pytest.raises(KilnError, match="is an input"):
        running.client.convert(running.model, script, script)
    assert running.model.read_bytes() == source and len(running.json("list")) == 1


def test_verify_spares_weights_and_each_file_of_samples(cluster, tmp_path):
    model = save_model(mlp(), tmp_path / "net/model.onnx", external_data=True)
    samples = save_feeds(random_feeds(mlp(), 2), tmp_path / "samples")
    inputs = [*model.parent.iterdir(), *samples.iterdir()]
    assert len(inputs) > 3
    for path in inputs:
        flags = ("--samples", samples, "--report", path)
        assert "is an input" in cluster.kiln("verify", model, model, *flags, status=2)


@pytest.mark.parametrize("name", ["relu.onnx", "notes.txt", "out.onnx", "dangling"])
def test_a_workers_extra_file_replaces_nothing(running, tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "dangling").symlink_to("nowhere")
    source = running.model.read_bytes()
    job = running.submit(f'echo theirs >"$results/{name}"; succeed small')
    job.wait()
    assert "would replace" in running.kiln("fetch", job.id, "-o", "out.onnx", status=2)
    with pytest.raises(KilnError, match="would replace"):
        job.fetch(tmp_path / "out.onnx")
    assert (running.model.read_bytes(), (tmp_path / "notes.txt").read_text()) == (source, "mine")
    assert (tmp_path / "dangling").is_symlink() and not (tmp_path / "out.onnx").exists()


def test_two_outputs_cannot_share_a_file(convert, tmp_path):
    (tmp_path / "here").symlink_to(".")
    for spelling in ("./o.onnx", "here/o.onnx", tmp_path / "o.onnx"):
        assert "both name" in convert("succeed", "-o", "o.onnx", "--report", spelling, status=2)
    assert "both name" in convert("succeed", "--html", "./relu.int8.onnx", status=2)


def test_a_default_name_is_replaced_only_for_the_same_model(running, convert, tmp_path):
    first, result = write_model(tmp_path / "a/encoder.onnx", 16), tmp_path / "encoder.int8.onnx"
    second = write_model(tmp_path / "b/encoder.onnx", 16)
    convert("succeed one", model=first)
    assert "another model" in convert("succeed two", model=second, status=2)
    assert result.read_text() == "one" and len(running.json("list")) == 1

    write_model(first, 16)  # Retrained.
    convert("succeed three", model="a/encoder.onnx")
    convert("succeed four", model=first.rename(tmp_path / "encoder.onnx"))
    assert result.read_text() == "four"

    other = running.submit("succeed five", model=second)
    other.wait()
    assert "another model" in running.kiln("fetch", other.id, status=2)
    result.write_text("edited")
    assert "not known as Kiln's" in convert("succeed six", model="encoder.onnx", status=2)
    assert result.read_text() == "edited"
    convert("succeed six", "-o", result, model=second)
    assert result.read_text() == "six"


def test_a_rerun_without_receipts_keeps_the_earlier_model(convert, tmp_path, monkeypatch):
    for index, result in enumerate(("old", "old", "new")):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"container-{index}"))
        convert(f"succeed ai.kiln-{result}")
    kept = {path.name: path.read_text() for path in tmp_path.glob("relu.int8.*")}
    assert kept == {"relu.int8.onnx": "ai.kiln-new", "relu.int8.onnx.previous": "ai.kiln-old"}


def test_fetching_a_name_again_gives_its_newer_result(running, tmp_path):
    for result in ("last week's", "this week's"):
        running.submit(f'succeed "{result}"', model=write_model(tmp_path / "weekly.onnx", 16)).wait()
        running.kiln("fetch", "weekly")
        assert (tmp_path / "weekly.int8.onnx").read_text() == result


def test_a_denied_model_is_set_aside_with_its_report(convert, tmp_path):
    files = ("-o", "m.onnx", "--report", "r.json", "--save-recipe", "plan.json")
    convert("succeed first", *files)
    convert("refuse 2 'bad samples'", *files, status=2)
    convert("reject", "-o", "m.onnx", status=1)
    assert (tmp_path / "m.onnx").read_text() == "first"  # No report beside it says otherwise.

    assert "kept as m.onnx.previous" in convert("reject", *files, status=1)
    convert("succeed second", *files)
    convert(UNPROVEN, *files, status=1)
    kept = {path.name: path.read_text() for path in tmp_path.glob("m.onnx*")}
    assert kept == {"m.onnx.previous": "first", "m.onnx.previous-2": "second"}
    verdicts = {path.name: json.loads(path.read_text())["verdict"] for path in tmp_path.glob("r.json*")}
    assert verdicts == {"r.json": "unproven", "r.json.previous": "verified", "r.json.previous-2": "verified"}
    assert not (tmp_path / "plan.json").exists()


def test_a_report_that_cannot_be_written_leaves_the_earlier_pair(running, convert, tmp_path):
    convert("succeed first", "-o", "m.onnx", "--report", "r.json")
    job = running.submit("""extra=", \\"pad\\": \\"$(seq -s ' ' 9000)\\""; succeed second""")
    job.wait()
    limit = ("prlimit", "--fsize=9000")
    running.kiln("fetch", job.id, "-o", "m.onnx", "--report", "r.json", prefix=limit, status=3)
    assert (tmp_path / "m.onnx").read_text() == "first" and "pad" not in (tmp_path / "r.json").read_text()


def test_a_recipe_settles_the_jobs_precision(running, convert, tmp_path):
    (recipe := tmp_path / "plan.json").write_text("\ufeff" + json.dumps(RECIPE))
    convert("succeed", "--recipe", recipe)
    assert (tmp_path / "relu.fp16.onnx").exists()
    assert running.submit("succeed", recipe=recipe).status()["precision"] == "fp16"
    for name, value in (("precision", "int8"), ("seed", 0), ("format", "qdq")):
        assert "a recipe whose" in convert("succeed", "--recipe", recipe, f"--{name}", value, status=2)
        with pytest.raises(KilnError, match=f"whose {name} is"):
            running.submit("succeed", recipe=recipe, **{name: value})
    convert("succeed", "--recipe", recipe, "--precision", "fp16,int8", status=2)


def test_a_flag_is_obeyed_or_refused(running, convert):
    assert "given twice" in convert("succeed", "--keep-ops", "Gemm", "--keep-ops", "Conv", status=2)
    job = running.submit("succeed")
    job.wait()
    assert "int8" in running.kiln("fetch", job.id, "--precision", "fp16", status=2)


def test_python_spells_lists_as_the_command_does(running, tmp_path):
    options = {"keep_ops": ["Gemm", "MatMul"], "keep_nodes": ("a|b", "c"), "quant_bounds": (-127, 127)}
    options |= {"input_shapes": {"x": (1, 3)}, "metric": None, "smooth": False}
    job = running.submit('succeed "$(cat "$folder/job.json")"', **options)
    job.wait()
    assert json.loads(job.fetch(tmp_path / "orders").read_text())["spec"]["options"] == {
        "keep-ops": "Gemm,MatMul",
        "keep-nodes": "(a|b)|(c)",
        "quant-bounds": "-127,127",
        "input-shapes": "x:1x3",
        "smooth": "off",
    }
    with pytest.raises(KilnError, match="not bytes"):
        running.submit("succeed", keep_ops=b"Gemm")


def test_a_full_stdout_is_a_failure(running):
    job = running.submit("succeed")
    with open("/dev/full", "w") as full:
        for arguments in (["--version"], ["list", "--json"], ["wait", job.id], ["inspect", "relu.onnx"]):
            process = running.start(*arguments, stdout=full)
            assert "cannot write to stdout" in process.communicate()[1] and process.returncode == 3


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGHUP, signal.SIGUSR1])
def test_no_signal_leaves_samples_behind(cluster, tmp_path, number):
    model = save_model(mlp(), tmp_path / "net.onnx")
    samples = save_feeds(random_feeds(mlp(), 32), tmp_path / "samples")
    command = cluster.start("convert", model, "--samples", samples, "--threads", 1, env={"KILN_BROKER": ""})
    if number == signal.SIGPIPE:
        command.stderr.close()
    else:
        until(lambda: os.listdir(tmp_path / "tmp"))
        command.send_signal(number)
    assert command.wait(120) == -number and not os.listdir(tmp_path / "tmp")
