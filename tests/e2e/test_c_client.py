"""The C library's consent to unproven models."""

import ctypes

import pytest
from support.cluster import BUILD, Cluster

UNPROVEN = 'succeed weak; report unproven "${hash%% *}"'


class Library:
    def __init__(self, endpoint):
        self.library, self.client = ctypes.CDLL(str(BUILD / "lib/libkiln.so")), ctypes.c_void_p()
        self.library.kiln_client_error.restype = ctypes.c_char_p
        assert self.library.kiln_client_open(endpoint.encode(), None, None, ctypes.byref(self.client)) == 0

    def call(self, name, *arguments):
        return getattr(self.library, f"kiln_client_{name}")(self.client, *arguments)

    def submit(self, model, *settings):
        job = ctypes.create_string_buffer(17)
        words = (ctypes.c_char_p * (len(settings) + 1))(*(str(each).encode() for each in settings))
        return self.call("submit", bytes(model), words, job), job.value


@pytest.fixture
def library(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.serve()
        cluster.start_worker()
        library = Library(cluster.endpoint)
        library.cluster = cluster
        yield library
        library.call("close")


def test_an_unproven_model_needs_consent(library, tmp_path):
    model, script, out = library.cluster.model, library.cluster.script(UNPROVEN), tmp_path / "out.onnx"
    assert library.submit(model)[0] == 2 and b"without samples" in library.call("error")

    _, job = library.submit(model, "samples", script)
    assert library.call("wait", job) == 1 and b"would prove it" in library.call("error")
    assert library.call("fetch", job, bytes(out), bytes(tmp_path / "r.json")) == 1
    assert (tmp_path / "r.json").exists() and not out.exists()
    assert library.call("allow_unproven", job) == 0
    assert library.call("fetch", job, bytes(model), None) == 2
    assert library.call("fetch", job, bytes(out), None) == 0 and out.read_text() == "weak"

    _, job = library.submit(model, "samples", script, "allow-unproven", "true")
    assert library.call("wait", job) == 0


def test_versions_and_aliases(library, tmp_path):
    for content in "ab":
        _, job = library.submit(
            library.cluster.model, "samples", library.cluster.script(f"succeed {content}")
        )
        assert library.call("wait", job) == 0
    found, version, out = ctypes.create_string_buffer(17), ctypes.c_uint(), tmp_path / "out.onnx"
    assert library.call("find", b"relu", found, ctypes.byref(version)) == 0
    assert (found.value, version.value) == (job, 2)
    assert [library.call("alias", b"relu", b"live", number) for number in (1, 0, 3)] == [0, 2, 2]
    assert library.call("fetch", b"relu@live", bytes(out), None) == 0 and out.read_text() == "a"
