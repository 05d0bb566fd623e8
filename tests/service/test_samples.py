"""Samples in every form give the same feeds, and bad ones are named."""

import base64
import io
import json
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import kiln
from support.graphs import Graph, mlp, random_feeds, save_model
from support.verify import verify

X = np.random.default_rng(0).standard_normal((12, 3, 4)).astype(np.float32)
IDS = np.random.default_rng(1).integers(0, 50, (12, 3))


def model(with_ids=True, batch="batch"):
    g = Graph()
    y = g.Relu(g.input("x", [batch, 3, 4]))
    if with_ids:
        y = g.Add(y, g.Gather(g.weight(50, 4), g.input("ids", [batch, 3], np.int64)))
    g.output(y, [batch, 3, 4], name="y")
    return g.model()


def check(folder, samples, *options, **kind):
    return verify(folder, model(**kind), model(**kind), samples, *options)


def npy_bytes(array, **options):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, **options)
    return stream.getvalue()


def archive(path, members, zip64=False):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members:
            with file.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return path


def npz(save=np.savez, *unnamed, **arrays):
    def write(folder):
        save(folder / "样本 1.npz", *unnamed, **arrays)
        return folder / "样本 1.npz"

    return write


def raw(data):
    def write(folder):
        (folder / "samples").write_bytes(data)
        return folder / "samples"

    return write


def folder_of_npz(folder):
    for i in range(12):
        np.savez(folder / f"{11 - i}.npz", x=X[i : i + 1], ids=IDS[i : i + 1])
    for stray in (".DS_Store", "._0.npz", "README.txt"):
        (folder / stray).write_text("stray")
    (folder / os.fsdecode(b"caf\xe9.txt")).touch()
    (folder / "latest").symlink_to("gone")
    (folder / "old.npz").mkdir()
    os.mkfifo(folder / "pipe")
    return folder


def onnx_test_data(folder):
    for i in range(12):
        (data := folder / f"test_data_set_{i}").mkdir()
        tensors = numpy_helper.from_array(X[i : i + 1]), helper.make_tensor("ids", 6, [1, 3], IDS[i])
        for k, tensor in enumerate(tensors):
            (data / f"input_{k}.pb").write_bytes(tensor.SerializeToString())
    np.savez(folder / "test_data_0.npz", inputs=X)
    return folder


def polygraphy_feed(i):
    def encode(array):
        return {"array": base64.b64encode(npy_bytes(array)).decode(), "polygraphy_class": "ndarray"}

    return {"x": encode(X[i : i + 1]), "ids": encode(IDS[i : i + 1])}


def polygraphy_json(indices=range(12)):
    return json.dumps([polygraphy_feed(i) for i in indices], indent=4).encode()


def polygraphy_folder(folder):
    for i in range(12):
        (folder / f"{i:05}.json").write_text(json.dumps(polygraphy_feed(i), indent=4))
    (folder / "config.json").write_text('{"array": "no samples"}')
    return folder


FORMS = {
    "compressed": npz(np.savez_compressed, x=X, ids=IDS),
    "big-endian": npz(x=X.astype(">f4"), ids=IDS.astype(">i4")),
    "fortran": npz(x=np.asfortranarray(X), ids=np.asfortranarray(IDS)),
    "other widths": npz(x=X.astype(np.float64), ids=IDS.astype(np.uint8)),
    "one axis more": npz(x=X[:, None], ids=IDS[:, None]),
    "unnamed": npz(np.savez, X, IDS),
    "extras": npz(ids=IDS, names=np.array(["a"] * 12), labels=np.arange(12), loss=[np.nan], x=X),
    "pickled extra": npz(x=X, ids=IDS, files=np.array([{}] * 12)),
    "unnamed, with labels": npz(np.savez, X, IDS, np.arange(12)),
    "repeats": npz(x=np.concatenate([X, X]), ids=np.concatenate([IDS, IDS])),
    "zip64": lambda folder: archive(
        folder / "s.npz", [("x.npy", npy_bytes(X, version=(2, 0))), ("ids.npy", npy_bytes(IDS))], True
    ),
    "beside a large array": npz(np.savez_compressed, padding=np.zeros(9 << 20, bool), x=X, ids=IDS),
    "folder": folder_of_npz,
    "test data": onnx_test_data,
    "polygraphy": raw(polygraphy_json()),
    "polygraphy folder": polygraphy_folder,
    "polygraphy lists, joined": raw(polygraphy_json(range(5)) + b"\n[]" + polygraphy_json(range(5, 12))),
    "polygraphy lines": raw("".join(json.dumps(polygraphy_feed(i)) + "\n" for i in range(12)).encode()),
    "polygraphy from Windows": raw(b"\xef\xbb\xbf" + polygraphy_json().replace(b"\n", b"\r\n")),
}


@pytest.fixture(scope="module")
def clean_hash(tmp_path_factory):
    return check(tmp_path_factory.mktemp("clean"), {"x": X, "ids": IDS}).report["hashes"]["samples"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, clean_hash, form):
    (tmp_path / "in").mkdir()
    result = check(tmp_path, FORMS[form](tmp_path / "in"))
    assert result.verdict == "verified"
    assert result.report["samples"]["distinct"] == 12
    assert result.report["hashes"]["samples"] == clean_hash


@pytest.mark.parametrize("form", ["compressed", "folder", "test data", "polygraphy", "polygraphy folder"])
def test_a_job_gets_the_same_samples(tmp_path, clean_hash, form):
    (folder := tmp_path / "我的 样本").mkdir()
    result = kiln.convert(tmp_path, model(), FORMS[form](folder), "--precision", "fp32", "--threads", 1)
    assert result.verdict == "verified", result.stderr
    assert result.report["hashes"]["samples"] == clean_hash


def test_bfloat16_arrays_are_read_as_their_values(tmp_path):
    narrow = X.astype(ml_dtypes.bfloat16)
    hashes = [check(tmp_path, {"x": x, "ids": IDS}).report["hashes"] for x in (narrow, narrow.astype("f4"))]
    assert hashes[0]["samples"] == hashes[1]["samples"]


def test_nan_is_a_missing_value_where_the_model_answers_it(tmp_path):
    def build(missing):
        g = Graph()
        x = g.input("x", ["batch", 3, 4])
        g.output(g.Where(g.IsNaN(x), missing, x), ["batch", 3, 4], name="y")
        return g.model()

    samples = {"x": np.where(X > 1, np.float32("nan"), X)}
    assert verify(tmp_path, build(0.0), build(0.0), samples).verdict == "verified"
    assert verify(tmp_path, build(0.0), build(3.0), samples).verdict == "rejected"


@pytest.mark.parametrize("batch", ["batch", "n"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_are_cut_along_the_axis_that_names_the_batch(tmp_path, batch, order):
    g = Graph()
    g.output(g.Add(g.input("state", [3, batch, 4]), g.input("x", [batch, 4])), [3, batch, 4], name="y")
    x, state = X[:, 0], np.asarray(X.transpose(1, 0, 2), order=order)
    (folder := tmp_path / "feeds").mkdir()
    for i in range(12):
        np.savez(folder / f"{i}.npz", x=x[i : i + 1], state=state[:, i : i + 1])
    apart, together = (verify(tmp_path, g.model(), g.model(), s) for s in (folder, {"x": x, "state": state}))
    assert together.report["samples"]["distinct"] == 12
    assert together.report["hashes"]["samples"] == apart.report["hashes"]["samples"]


def test_external_data_of_length_0_runs_as_far_as_its_shape(tmp_path):
    saved = save_model(mlp(), tmp_path / "in" / "model.onnx", external_data=True)
    proto = onnx.load(saved, load_external_data=False)
    lengths = [entry for t in proto.graph.initializer for entry in t.external_data if entry.key == "length"]
    for entry in lengths:
        entry.value = "0"
    onnx.save(proto, saved)
    feeds = random_feeds(mlp(), 12)
    result = kiln.convert(tmp_path, saved, feeds, "--precision", "fp32")
    assert lengths and result.verdict == "verified", result.stderr
    assert kiln.session_error(kiln.stock_session(result.output), kiln.stock_session(mlp()), feeds) < 1e-5


def test_a_model_in_a_hub_cache(tmp_path):
    cache = tmp_path / "hub 缓存" / "models--owner--tiny-mlp"
    saved = save_model(mlp(), cache / "blobs" / "model.onnx", external_data=True)
    (snapshot := cache / "snapshots" / "0a1b" / "onnx").mkdir(parents=True)
    for blob, file in enumerate(sorted(saved.parent.iterdir())):
        file.rename(file.with_name(str(blob)))
        (snapshot / file.name).symlink_to(f"../../../blobs/{blob}")
    path = snapshot / "model.onnx"
    result = kiln.convert(tmp_path, path, None, "--precision", "fp32", "--threads", 1)
    assert result.verdict == "unproven" and result.report["name"] == "tiny-mlp"
    assert verify(tmp_path, path, result.output).verdict == "unproven"


def test_a_lone_array_feeds_a_lone_input(tmp_path):
    named = check(tmp_path, {"x": X}, with_ids=False)
    lone = check(tmp_path, raw(npy_bytes(X))(tmp_path), with_ids=False)
    assert lone.report["hashes"]["samples"] == named.report["hashes"]["samples"]


def test_batches_follow_the_model_or_the_flag(tmp_path):
    assert check(tmp_path, {"x": X, "ids": IDS}, batch=4).report["samples"]["count"] == 3
    assert (
        check(tmp_path, {"x": X}, "--input-shapes", "6x3x4", with_ids=False).report["samples"]["count"] == 2
    )


def test_the_three_spellings_of_shapes_agree(tmp_path):
    spellings = (
        "x:[2,3,4] ids:[2, 3]",
        "x:2x3x4,ids:2x3",
        "x:2,3,4,ids:2,3",
        "'x': (2, 3, 4);ids:2X3",
        "ids:2,3",
        "ids:5,3",
    )
    results = [check(tmp_path, None, "--input-shapes", spelling) for spelling in spellings]
    assert {result.verdict for result in results} == {"unproven"}
    *same, other = (result.report["hashes"]["samples"] for result in results)
    assert len(set(same)) == 1 and other not in same


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("z:1x3", ["'z:1x3'", "'x', 'ids'"]),
        ("x:1x3x5", ["[1, 3, 5]", "[?, 3, 4]"]),
        ("x:big", ["cannot read"]),
    ],
)
def test_bad_shapes_are_named(tmp_path, spec, words):
    result = check(tmp_path, None, "--input-shapes", spec)
    assert result.status == 2 and all(word in result.stderr for word in words), result.stderr


def test_generated_inputs_suit_their_use(tmp_path):
    """The candidate is right only for a mask of ones, and ids outside the table would not run."""

    def build(uses_mask):
        g = Graph()
        ids, mask = (g.input(name, ["batch", "length"], np.int64) for name in ("tokens", "attention_mask"))
        rows = g.Gather(g.weight(7), g.Cast(ids, to=6))
        g.output(g.Mul(rows, g.Cast(mask, to=1)) if uses_mask else rows, ["batch", "length"], name="y")
        return g.model()

    result = verify(tmp_path, build(True), build(False))
    assert result.verdict == "unproven" and "generated" in result.reason
    assert result.report["samples"]["distinct"] == 16


def with_nan():
    x = X.copy()
    x[7, 1, 1] = np.nan
    return x


def flipped_bit(folder):
    path = npz(x=X, ids=IDS)(folder)
    data = bytearray(path.read_bytes())
    data[400] ^= 1
    path.write_bytes(data)
    return path


HUGE = npy_bytes(X).replace(b"(12, 3, 4), }" + b" " * 20, b"(4294967296, 4294967296, 4), }".ljust(33))

BAD = {
    "name": (npz(image=X, ids=IDS), ["'image', 'ids'", "'x', 'ids'"]),
    "shape": (npz(x=X[:, :2], ids=IDS), ["[12, 2, 4]", "[?, 3, 4]"]),
    "counts": (npz(x=X, ids=IDS[:5]), ["12 samples", "holds 5"]),
    "nan": (npz(x=with_nan(), ids=IDS), ["NaN", "sample 7"]),
    "fraction": (npz(x=X, ids=IDS + 0.5), ["does not fit", "int64"]),
    "overflow": (npz(x=X.astype(np.float64) * 1e300, ids=IDS), ["does not fit", "float32"]),
    "text": (npz(x=np.array(["a"] * 12), ids=IDS), ["plain numbers"]),
    "objects": (npz(x=np.array([X[0], None], object), ids=IDS), ["pickled"]),
    "pickle": (raw(pickle.dumps(X)), ["pickle"]),
    "no rows": (npz(x=X[:0], ids=IDS[:0]), ["no samples"]),
    "out of table": (npz(x=X, ids=IDS + 50), ["does not run on sample"]),
    "cut array": (raw(npy_bytes(X)[:-4]), ["cut short"]),
    "cut archive": (lambda folder: raw(npz(x=X)(folder).read_bytes()[:300])(folder), ["truncated"]),
    "cut json": (raw(polygraphy_json()[:-1]), ["cut short"]),
    "after the json": (raw(polygraphy_json() + b"null"), ["feed 12", "not a JSON object"]),
    "checksum": (flipped_bit, ["damaged"]),
    "huge shape": (raw(HUGE), ["too large"]),
    "twice": (lambda folder: archive(folder / "s.npz", [("x.npy", npy_bytes(X))] * 2), ["two arrays named"]),
    "empty folder": (lambda folder: folder, ["no samples"]),
    "missing": (lambda folder: folder / "absent.npz", ["absent.npz", "No such file"]),
}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("fault", BAD)
def test_bad_samples_are_named(tmp_path, fault):
    write, words = BAD[fault]
    (tmp_path / "in").mkdir()
    result = check(tmp_path, write(tmp_path / "in"))
    assert result.status == 2 and result.report is None
    assert all(word in result.stderr for word in words), result.stderr


def test_a_report_never_replaces_an_input(tmp_path):
    path = save_model(model(), tmp_path / "model.onnx")
    result = verify(tmp_path, path, path, None, "--html", path)
    assert result.status == 2 and path.read_bytes() == model().SerializeToString()


def test_generated_sizes_are_ones_that_the_model_runs_with(tmp_path):
    g = Graph()
    image = g.input("x", ["batch", 3, "height", "width"])
    g.output(g.Add(image, g.weight(48, 1)), None, name="y")
    assert verify(tmp_path, g.model(), g.model()).verdict == "unproven"


def encoded_case(kind):
    """An input's type, the op that makes numbers of it, and sample i of it."""
    numbers = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    if kind == "sequence":
        reader = helper.make_node("ConcatFromSequence", ["x"], ["read"], axis=0)
        return (
            helper.make_sequence_type_proto(numbers),
            reader,
            lambda i: numpy_helper.from_list([X[i, 0, :2]] * 2),
        )
    if kind == "optional":
        reader = helper.make_node("OptionalGetElement", ["x"], ["read"])
        return (
            helper.make_optional_type_proto(numbers),
            reader,
            lambda i: numpy_helper.from_optional(X[i, 0, :2]),
        )
    dtype = TensorProto.STRING if kind == "string" else TensorProto.FLOAT8E5M2
    spell = (lambda value: str(value).encode()) if kind == "string" else float
    return (
        helper.make_tensor_type_proto(dtype, [2]),
        helper.make_node("Cast", ["x"], ["read"], to=TensorProto.FLOAT),
        lambda i: helper.make_tensor("x", dtype, [2], [spell(2**i), spell(-1)]),
    )


@pytest.mark.parametrize("kind", ["sequence", "optional", "string", "e5m2"])
def test_inputs_that_are_no_plain_tensors(tmp_path, kind):
    type_proto, reader, sample = encoded_case(kind)

    def build(factor):
        g = Graph(opset=21)
        g.inputs.append(helper.make_value_info("x", type_proto))
        g.nodes.append(reader)
        g.output(g.Mul("read", factor), None, name="y")
        return g.model()

    for i in range(8):
        (data := tmp_path / "in" / f"test_data_set_{i}").mkdir(parents=True)
        (data / "input_0.pb").write_bytes(sample(i).SerializeToString())
    assert verify(tmp_path, build(1.0), build(1.0), tmp_path / "in").verdict == "verified"
    generated = verify(tmp_path, build(1.0), build(1.5))
    assert generated.verdict == "rejected" and generated.output["rel_l2"] == pytest.approx(0.5)
