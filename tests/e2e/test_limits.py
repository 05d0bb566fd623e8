"""Past a limit comes a refusal that names it, at little cost. The large files here are sparse."""

import io
import re
import resource
import struct
import zipfile

import numpy as np
import onnx
import pytest
from support import graphs, kiln

GIB = 1 << 30


def cap():
    """Each process gets 1 GiB of its own memory, 30 s of processor time, and no large file."""
    for limit, most in ((resource.RLIMIT_DATA, GIB), (resource.RLIMIT_CPU, 30), (resource.RLIMIT_FSIZE, GIB)):
        resource.setrlimit(limit, (most, most))


def assert_refused(cause, *arguments):
    done = kiln.run(*arguments, preexec_fn=cap, timeout=120)
    assert done.returncode == 2 and re.search(cause, done.stderr), done.stderr


def assert_not_converted(cause, folder, *arguments):
    assert_refused(
        cause, "convert", *arguments, "--allow-unproven", "--threads", 1, "-o", folder / "out.onnx"
    )
    assert not (folder / "out.onnx").exists()


def sparse(path, size_bytes, start=b""):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size_bytes)
    return path


def relu(shape=("batch",), name="x", dtype=np.float32):
    g = graphs.Graph()
    g.output(g.Relu(g.input(name, shape, dtype)), shape, dtype)
    return g.model()


def field(number, content):
    """A length-delimited protobuf field. Repeats of a message's field are merged on reading."""
    length = [len(content) >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)]
    return bytes([number << 3 | 2, *length, 0]) + content


def with_external(folder, sizes):
    model = relu()
    for i, size_bytes in enumerate(sizes):
        tensor = model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[1], data_location=1)
        tensor.external_data.add(key="location", value=sparse(folder / f"w{i}", size_bytes).name)
    return model.SerializeToString()


def nested(_):
    graph = b""
    for _ in range(2000):
        graph = field(1, field(5, field(6, graph)))
    return relu().SerializeToString() + field(7, graph)


def with_rank(_):
    model = relu()
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [1] * 33, [0]))
    return model.SerializeToString()


MODELS = {
    "external bytes": (lambda folder: with_external(folder, [129 * GIB] * 2), "limit of 256 GiB; split"),
    "external files": (lambda folder: with_external(folder, [4] * 16385), "limit of 16384 external.*in one"),
    "nodes": (lambda _: field(7, b"\x0a\x00" * 1_000_001), "limit of 1000000 nodes.*split"),
    "nesting": (nested, "limit of 100 messages; flatten"),
    "name": (lambda _: relu(name="x" * 65537).SerializeToString(), "limit of 65536; shorten"),
    "input's rank": (lambda _: relu([1] * 33).SerializeToString(), "rank 33, past the limit of 32; merge"),
    "weight's rank": (with_rank, "rank 33, past the limit of 32; merge"),
}


@pytest.mark.parametrize("limit", MODELS)
def test_a_model_past_a_limit(tmp_path, limit):
    make, cause = MODELS[limit]
    (path := tmp_path / "model.onnx").write_bytes(make(tmp_path))
    assert_not_converted(cause, tmp_path, path)
    assert_refused(cause, "inspect", path)


def test_a_protobuf_past_its_limit(tmp_path):
    path = sparse(tmp_path / "model.onnx", 2 * GIB, relu().SerializeToString())
    assert_not_converted("limit of 2 GiB; save it with external data", tmp_path, path)


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def zeros(*shape):
    def write(folder):
        header = npy_header(shape)
        return sparse(folder / "samples.npy", len(header) + 4 * int(np.prod(shape)), header)

    return write


def inflating(folder):
    """Its directory, which is all that should be read, gives each array 4 GB."""
    with zipfile.ZipFile(path := folder / "samples.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for i in range(20):
            archive.writestr(f"{i}.npy", npy_header((10**9,)))
    entry = re.compile(rb"(PK\x01\x02.{20}).{4}", re.DOTALL)
    path.write_bytes(entry.sub(lambda match: match[1] + struct.pack("<I", 4 * 10**9), path.read_bytes()))
    return path


def many_arrays(folder):
    with zipfile.ZipFile(path := folder / "samples.npz", "w") as archive:
        for i in range(16385):
            archive.writestr(f"{i}.npy", b"")
    return path


SAMPLES = {
    "count": (zeros(1_000_001, 1), "limit of 1000000 samples.*enough"),
    "none of any size": (zeros(1 << 40, 0), "limit of 1000000 samples.*enough"),
    "bytes": (zeros(1024, 17 << 20), "64 GiB.*enough"),
    "inflated": (inflating, "limit of 64 GiB; use fewer"),
    "arrays": (many_arrays, "limit of 16384 arrays; stack"),
}


@pytest.mark.parametrize("limit", SAMPLES)
def test_samples_past_a_limit(tmp_path, limit):
    write, cause = SAMPLES[limit]
    model, samples = graphs.save_model(relu(("batch", "n")), tmp_path / "model.onnx"), write(tmp_path)
    assert_not_converted(cause, tmp_path, model, "--samples", samples)
    assert_refused(cause, "verify", model, model, "--samples", samples)


def test_one_tensor_past_its_limit(tmp_path):
    model = graphs.save_model(relu(("batch", "n")), tmp_path / "model.onnx")
    assert_refused("limit of 2 GiB; use", "verify", model, model, "--samples", zeros(1, 1 << 29)(tmp_path))
    assert_not_converted("limit of 1 GiB.*--samples", tmp_path, model, "--input-shapes", "1x1000000000")


def endless_loop(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        endless (float[1] x) => (float[1] y) <bool yes = {1}> {
            y = Loop("", yes, x) <body = turn (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
                on = Identity(go)
                w = Neg(v)
            }>
        }""")
    return graphs.save_model(model, folder / "model.onnx")


def test_an_endless_loop_ends_at_the_time_limit(tmp_path):
    path, cause = endless_loop(tmp_path), "limit of 1 s; raise it with --timeout"
    assert_not_converted(cause, tmp_path, path, "--timeout", 1)
    assert_refused(cause, "verify", path, path, "--allow-unproven", "--timeout", 1)


def test_inspect_and_verify_end_at_the_memory_limit(tmp_path):
    g = graphs.Graph()
    y = g.input("x", [1])
    for _ in range(30000):
        y = g.Neg(y)
    g.output(y, [1])
    path, cause = graphs.save_model(g.model(), tmp_path / "model.onnx"), "limit of 8 MiB.*--memory"
    assert_refused(cause, "inspect", path, "--memory", "8M")
    assert_refused(cause, "verify", path, path, "--allow-unproven", "--memory", "8M")


FOUR_TERABYTES = {
    "constant": lambda g, x: g.Add(x, g.ConstantOfShape(np.array([10**6, 10**6]))),
    "expanded": lambda g, x: g.Expand(x, [10**6, 10**6]),
}


@pytest.mark.parametrize("kind", FOUR_TERABYTES)
def test_a_tensor_that_no_machine_holds_is_bad_input(tmp_path, kind):
    g = graphs.Graph()
    g.output(g.ReduceMax(FOUR_TERABYTES[kind](g, g.input("x", [1]))), [1, 1])
    path = graphs.save_model(g.model(), tmp_path / "model.onnx")
    assert_not_converted("more memory than", tmp_path, path)


def test_a_huge_tensor_ends_at_the_memory_limit(tmp_path):
    g = graphs.Graph()
    huge = g.Expand(g.input("x", [1]), [150_000_000])
    g.output(g.ReduceMax(g.CumSum(g.Reshape(huge, [-1, 2]), 1)), [1, 1])
    path = graphs.save_model(g.model(), tmp_path / "model.onnx")
    result = kiln.convert(tmp_path, path, None, "--memory", "200M", "--threads", 1)
    assert result.status == 2 and "limit of 200 MiB of memory; raise it with --memory" in result.stderr


@pytest.mark.parametrize("gibibytes", [2.1, 3, 9, 33])
def test_a_job_runs_under_a_limit_on_address_space(tmp_path, gibibytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (int(gibibytes * GIB),) * 2)

    model = graphs.save_model(graphs.mlp(), tmp_path / "model.onnx")
    flags = ("--allow-unproven", "--goal", "size", "--threads", 1, "--store", tmp_path / "store")
    done = kiln.run("convert", model, *flags, "-o", tmp_path / "out.onnx", preexec_fn=limit)
    assert done.returncode == 0, done.stderr
