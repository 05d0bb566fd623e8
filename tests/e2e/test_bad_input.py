"""A bad model, bad samples or a bad option end with exit status 2, the cause, and no model."""

import gzip
import os
import pickle
import platform
import re
import subprocess

import numpy as np
import onnx
import pytest
from support import graphs, kiln

MODEL = graphs.mlp()
BYTES = MODEL.SerializeToString()
ROWS = np.random.default_rng(0).standard_normal((48, 64), np.float32)


def assert_refused(result, cause):
    assert result.status == 2, result.stdout + result.stderr
    assert re.search(cause, result.stderr), result.stderr
    assert not result.output.exists() and result.report is None


def test_a_missing_model(tmp_path):
    assert_refused(kiln.convert(tmp_path, tmp_path / "absent.onnx"), "absent.onnx.*No such file")


def test_a_model_that_crashes_the_runtime(tmp_path):
    g = graphs.Graph()
    g.output(g.Conv(g.input("x", [1, 1, 4, 4]), g.weight(1, 1, 1, 1), strides=[0, 0]), None)
    assert_refused(kiln.convert(tmp_path, g.model()), "ONNX Runtime (crashed|.* cannot load)")


def dividing(divisor):
    g = graphs.Graph()
    x = g.Cast(g.input("x", ["batch", 64]), to=onnx.TensorProto.INT32)
    quotient = g.Div(x, g.Add(g.Sub(x, x), np.array(divisor, np.int32)))
    g.output(g.Cast(quotient, to=onnx.TensorProto.FLOAT), ["batch", 64], name="y")
    return g.model()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there does a division by zero trap")
@pytest.mark.parametrize("order", [1, -1])
def test_verify_names_the_model_that_crashes_the_runtime(tmp_path, order):
    paths, scratch = [tmp_path / "sound.onnx", tmp_path / "crashing.onnx"], tmp_path / "scratch"
    onnx.save(dividing(1), paths[0])
    onnx.save(dividing(0), paths[1])
    scratch.mkdir()
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":handle_sigfpe=0"
    environment = os.environ | {"TMPDIR": str(scratch), "ASAN_OPTIONS": sanitizer}
    done = subprocess.run(
        [kiln.KILN, "verify", *paths[::order], "--allow-unproven"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert "crashing.onnx on ONNX Runtime crashed" in done.stderr
    assert not list(scratch.iterdir())


def safetensors(header_bytes):
    return header_bytes.to_bytes(8, "little") + b'{"w":{}}'.ljust(header_bytes)


NO_MODELS = {
    "empty": (b"", "empty; download"),
    "cut": (BYTES[: len(BYTES) // 2], "cut short.*again"),
    "zero-filled": (BYTES[:100].ljust(len(BYTES), b"\0"), "damaged.*again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer.*git lfs pull"),
    "page": (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>", "web page.*raw file"),
    "server's answer": (b'{"error":"Invalid password."}', "text.*Invalid password"),
    "xml": (b'<?xml version="1.0"?><net/>', "text that starts '<.xml"),
    "onnx text": (onnx.printer.to_text(MODEL).encode(), "as text.*onnx.save"),
    "pytorch": (b"PK\3\4" + bytes(60), "PyTorch.*torch.onnx.export"),
    "pickle": (pickle.dumps(ROWS), "pickle.*export"),
    "safetensors": (safetensors(200), "safetensors.*export"),
    "safetensors of length '<'": (safetensors(60), "safetensors"),
    "safetensors of length 0x80": (safetensors(128), "safetensors"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(60), "TensorFlow Lite"),
    "gzip": (gzip.compress(BYTES), "gzip.*unpack"),
}


@pytest.mark.parametrize("kind", NO_MODELS)
def test_a_file_that_is_no_whole_model(tmp_path, kind):
    content, cause = NO_MODELS[kind]
    (tmp_path / "broken.onnx").write_bytes(content)
    assert_refused(kiln.convert(tmp_path, tmp_path / "broken.onnx"), f"broken.onnx.*{cause}")


def test_a_folder_for_a_model(tmp_path):
    assert_refused(kiln.convert(tmp_path, tmp_path), "folder.*kiln batch")


def edited(edit):
    model = onnx.load_from_string(BYTES)
    edit(model)
    return model


def with_cycle(model):
    model.graph.node[0].input[0] = "y"


@pytest.mark.parametrize("command", ["inspect", "verify", "submit"])
def test_every_command_refuses_alike(tmp_path, command):
    (path := tmp_path / "model.onnx").write_bytes(NO_MODELS["lfs"][0])
    more = {"inspect": [], "verify": [path], "submit": ["--store", tmp_path / "store"]}[command]
    done = kiln.run(command, path, *more)
    assert (done.returncode, done.stdout) == (2, "") and "git lfs pull" in done.stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "edit, cause",
    [
        pytest.param(with_cycle, "cycle.*layer0.*export", id="cycle"),
        pytest.param(lambda m: setattr(m.opset_import[0], "version", 99), "Opset 99.*older opset", id="new"),
        pytest.param(lambda m: setattr(m.opset_import[0], "version", 5), "Add.*opset 7 or newer", id="old"),
        pytest.param(lambda m: setattr(m, "ir_version", 99), r"\(Unsupported model IR version: 99", id="ir"),
    ],
)
def test_a_model_that_nothing_can_run(tmp_path, edit, cause):
    result = kiln.convert(tmp_path, edited(edit))
    assert_refused(result, cause)
    assert "::" not in result.stderr and ".cc:" not in result.stderr


def test_a_node_that_reads_what_nothing_makes(tmp_path):
    g = graphs.Graph()
    g.output(g.Add(g.linear(g.input("x", ["batch", 64]), 64, 64), "phantom"), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model()), "phantom")


def test_an_op_that_the_reference_cannot_run(tmp_path):
    g = graphs.Graph()
    g.output(g.Conjure(g.linear(g.input("x", ["batch", 64]), 64, 64), domain="org.example"), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model()), "Conjure.*standard ops")


def link_to_outside(data):
    data.symlink_to(data.rename(data.parents[1] / "elsewhere"))


@pytest.mark.parametrize(
    "damage, cause",
    [
        pytest.param(lambda data: data.unlink(), "No such file", id="missing"),
        pytest.param(lambda data: data.write_bytes(bytes(100)), "cut short", id="cut"),
        pytest.param(lambda data: data.write_bytes(NO_MODELS["lfs"][0]), "git lfs pull", id="lfs"),
        pytest.param(link_to_outside, "link to outside", id="link"),
    ],
)
def test_damaged_external_data(tmp_path, damage, cause):
    source = graphs.save_model(MODEL, tmp_path / "in" / "model.onnx", external_data=True)
    damage(tmp_path / "in" / "model.onnx.data")
    assert_refused(kiln.convert(tmp_path, source), f"model.onnx.data.*{cause}")


@pytest.mark.parametrize("location", ["../weights", "{folder}/weights", "*/_ORT_MEM_ADDR_/*"])
@pytest.mark.parametrize("holder", ["initialiser", "branch", "function"])
def test_external_data_outside_the_folder(tmp_path, holder, location):
    (tmp_path / "weights").write_bytes(bytes(4))
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    constant = onnx.helper.make_node("Constant", [], ["w"], value=tensor)
    model = onnx.load_from_string(BYTES)
    if holder == "initialiser":
        model.graph.initializer.append(tensor)
    elif holder == "branch":
        model.graph.node.add(op_type="If").attribute.add(name="then_branch").g.node.append(constant)
    else:
        model.functions.add(name="f").node.append(constant)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "model.onnx").write_bytes(model.SerializeToString())
    assert_refused(kiln.convert(tmp_path, tmp_path / "in" / "model.onnx"), "outside the model's folder")


@pytest.mark.parametrize(
    "arrays, cause",
    [
        pytest.param({"features": ROWS}, "'x'", id="name"),
        pytest.param({"x": ROWS[:, :63]}, "63", id="width"),
        pytest.param({"x": ROWS.reshape(48, 2, 2, 16)}, "'x'", id="rank"),
        pytest.param({"x": ROWS.astype(str)}, "float32", id="type"),
        pytest.param({"x": ROWS * np.nan}, "NaN, which reaches the output", id="nan"),
        pytest.param({"x": ROWS.astype(object)}, "pickled.*save plain", id="objects"),
        pytest.param({f"arr_{i}": row for i, row in enumerate(ROWS)}, "both be 'x'; stack", id="unstacked"),
        pytest.param({"x": ROWS[:0]}, "no samples|empty", id="none"),
    ],
)
def test_samples_that_do_not_fit(tmp_path, arrays, cause):
    np.savez(tmp_path / "samples.npz", **arrays)
    assert_refused(kiln.convert(tmp_path, MODEL, tmp_path / "samples.npz"), cause)


def test_missing_samples(tmp_path):
    assert_refused(kiln.convert(tmp_path, MODEL, tmp_path / "absent.npz"), "absent.npz.*No such file")


def test_samples_that_the_model_cannot_run(tmp_path):
    g = graphs.Graph()
    embedded = g.Gather(g.weight(10, 64), g.input("ids", ["batch"], np.int64), name="lookup")
    g.output(g.linear(embedded, 64, 64), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model(), [{"ids": np.array([i])} for i in range(48)]), "lookup")


@pytest.mark.parametrize(
    "flag, value",
    [("--precision", "int9"), ("--max-error", "nan"), ("--keep-nodes", "("), ("--no-such-flag", "1")],
)
def test_a_bad_option(tmp_path, flag, value):
    assert_refused(kiln.convert(tmp_path, MODEL, None, flag, value), flag.removeprefix("--"))


@pytest.mark.parametrize("typed, meant", [("--precison", "--precision"), ("--max_eror", "--max-error")])
def test_a_mistyped_flag_gets_a_suggestion(tmp_path, typed, meant):
    assert_refused(kiln.convert(tmp_path, MODEL, None, typed, "1"), f"did you mean {meant}")


def test_a_report_that_cannot_be_written_stops_verify_at_once(tmp_path):
    source = graphs.save_model(MODEL, tmp_path / "model.onnx")
    done = kiln.run("verify", source, source, "--report", tmp_path / "absent" / "report.json")
    assert (done.returncode, done.stdout) == (2, "") and "absent" in done.stderr


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    kiln.convert(folder, MODEL, None, "--goal", "size", "--threads", 1, "--save-recipe", folder / "r.json")
    return (folder / "r.json").read_text()


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"layer1"', '"layer7"', "'layer7', which the model lacks"),
        ('"grain": "', '"grain": "fine ', r"layers\[0\]: 'grain' cannot be 'fine "),
        ('"wide"', '"wdie"', r"layers\[0\].*wide"),
        ('"kiln_recipe": 2', '"kiln_recipe": 2.0', "'kiln_recipe' must be an integer"),
    ],
)
def test_a_slip_in_an_edited_recipe(tmp_path, recipe, old, new, cause):
    (tmp_path / "r.json").write_text(recipe.replace(old, new, 1))
    assert_refused(kiln.convert(tmp_path, MODEL, None, "--recipe", tmp_path / "r.json"), cause)


def test_the_output_never_replaces_the_input(tmp_path):
    source = graphs.save_model(MODEL, tmp_path / "converted.onnx")
    result = kiln.convert(tmp_path, source, graphs.random_feeds(MODEL), "--goal", "size")
    assert result.status == 2
    assert source.read_bytes() == BYTES
