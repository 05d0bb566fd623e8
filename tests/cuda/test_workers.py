"""Workers and the kiln command with no card, and with an emulated one that is faulty."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from support import graphs, kiln
from support.cluster import Cluster, until

no_card = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as started:
        started.serve("--attempts", 2)
        yield started


def faulty(fault):
    return {"KILN_PROVIDER_DIR": str(kiln.BUILD / "tests" / "faulty"), "KILN_EMULATED_FAULT": fault}


@no_card
def test_without_a_card_cuda_is_refused_and_any_uses_the_cpu(tmp_path):
    model = graphs.mlp()
    feeds = graphs.random_feeds(model, 16)
    refused = kiln.convert(tmp_path, model, feeds, "--device", "cuda", name="refused")
    assert refused.status == 3 and "no GPU" in refused.stderr and refused.report is None
    done = kiln.convert(tmp_path, model, feeds, "--device", "any", "--precision", "fp32")
    assert done.status == 0 and "placement" not in done.report

    doctor = kiln.run("doctor")
    assert doctor.returncode == 0
    assert "cuda  unavailable: no GPU" in doctor.stdout and "any uses the CPU" in doctor.stdout


SICK_CARDS = [
    ("wrong", "of the Linear check"),
    ("refuses", "refuses every float32 GEMM"),
    ("crash", "crashed"),
]


@pytest.mark.parametrize(("fault", "cause"), SICK_CARDS)
def test_a_card_that_fails_its_self_check_keeps_the_worker_out(cluster, fault, cause):
    said = cluster.kiln("worker", "--device", "cuda", env=faulty(fault), status=3)
    assert "emulated GPU" in said and "fails its self-check" in said and cause in said
    assert cluster.json("status")["workers"] == []


def test_the_doctor_names_a_wrong_kernel(cluster):
    shown = cluster.kiln("doctor", env=faulty("wrong"), status=3)
    assert "cuda:0  emulated GPU (sm_90" in shown and "of the Linear check" in shown
    assert "any uses the CPU" in shown


def run_untimed(folder, provider, *arguments, **variables):
    """The test build of kiln, with `provider` as its CUDA provider."""
    (folder / "lib").mkdir(exist_ok=True)
    for name, path in {"cpu": kiln.CPU_PROVIDER, "cuda": kiln.BUILD / "tests" / provider}.items():
        if not (folder / "lib" / f"libkiln_{name}.so").exists():
            (folder / "lib" / f"libkiln_{name}.so").symlink_to(path)
    model = graphs.mlp((32, 64, 32))
    files = graphs.save_model(model, folder / "mlp.onnx"), "-o", folder / "out.onnx"
    samples = graphs.save_feeds(graphs.random_feeds(model, 32), folder / "samples")
    command = [kiln.BUILD / "tests/emulated/kiln", "convert", *files, "--samples", samples, *arguments]
    environment = os.environ | {"KILN_PROVIDER_DIR": str(folder / "lib")} | variables
    done = subprocess.run(
        [*command, "--report", folder / "r.json"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "r.json").read_text()), done.stderr


def test_any_device_is_the_cpu_if_the_card_fails_its_self_check(tmp_path):
    report, said = run_untimed(
        tmp_path, "faulty/libkiln_cuda.so", "--goal", "size", KILN_EMULATED_FAULT="crash"
    )
    assert report["verdict"] == "verified" and "placement" not in report
    assert "using the CPU" in said and "fails its self-check: it crashed" in said


def test_a_whole_job_runs_on_a_card_in_exclusive_process_mode_and_is_not_timed(tmp_path):
    exclusive = {"KILN_EMULATED_EXCLUSIVE": str(tmp_path / "card.lock")}
    report, _ = run_untimed(tmp_path, "libkiln_cuda_emulated.so", "--goal", "size", **exclusive)
    (fused,) = (run for run in report["runs"] if run["name"] == "fused")
    assert report["verdict"] == "verified" and "emulated GPU" in json.dumps(report["hardware"])
    assert fused["kernel_calls"] == fused["expected_kernel_calls"] > 0 and 0 < fused["error"] < 0.05
    assert report["placement"]["host_ops"] == {} and (tmp_path / "card.lock").exists()
    assert not [value for value in report["latency"].values() if isinstance(value, int | float)]
    assert not [plan for plan in report["plans"] if plan["ms"]]


@pytest.mark.parametrize(
    ("fault", "cause"), [("error", "illegal memory access"), ("memory", "out of memory")]
)
def test_a_device_failure_fails_an_attempt_with_its_cause(cluster, tmp_path, fault, cause):
    worker = cluster.start_worker("--device", "cuda", runner=None, env=faulty(fault))
    model = graphs.save_model(graphs.mlp(), tmp_path / "mlp.onnx")
    job = cluster.kiln("submit", model, "--allow-unproven", "--device", "cuda").split()[0]
    assert cause in cluster.kiln("wait", job, status=3)
    assert cluster.kiln("logs", job).count(cause) >= 2, "each attempt should say why it failed"
    assert worker.poll() is None
    until(lambda: [each["device"] for each in cluster.json("status")["workers"]] == ["cuda"])


# As a conversion does: the provider starts from the choices that came with the job, and adds to them.
RUN_MODEL = """
import shutil, sys
from pathlib import Path
from cuda.conftest import EmulatedGpu
from support import graphs

folder, repeats = Path(sys.argv[1]), sys.argv[2]
choices = folder / "results" / "tuning.json"
if (folder / "tuning.json").exists():
    shutil.copy(folder / "tuning.json", choices)
gpu, model = EmulatedGpu(), graphs.mlp((8, 8))
gpu.session(model, tuning=str(choices), autotune=repeats).run(None, graphs.random_feeds(model, 1)[0])
print(gpu.state.last_algorithm, gpu.state.gemms)
"""


def test_tuning_reaches_other_workers_and_production(cluster, gpu, tmp_path):
    def run_on_a_new_worker(repeats):
        environment = {"PYTHONPATH": kiln.PYTHONPATH, "KILN_BUILD_DIR": str(kiln.BUILD)}
        worker = cluster.start_worker(env=environment)
        job = cluster.submit(f'succeed "$({sys.executable} -c {shlex.quote(RUN_MODEL)} "$folder" {repeats})"')
        cluster.kiln("wait", job.id)
        cluster.kiln("fetch", job.id, "-o", f"used-{repeats}", "--tuning", "fetched.json")
        worker.terminate()
        worker.wait()
        return [int(word) for word in (tmp_path / f"used-{repeats}").read_text().split()]

    fastest, products = run_on_a_new_worker(3)
    assert fastest == 2 and products > 3
    cluster.broker.terminate()
    cluster.broker.wait()
    cluster.serve()
    assert run_on_a_new_worker(5) == [fastest, 1]

    model = graphs.mlp((8, 8))
    assert len(json.loads((tmp_path / "fetched.json").read_text())["choices"]) == 1
    gpu.session(model, tuning=str(tmp_path / "fetched.json")).run(None, graphs.random_feeds(model, 1)[0])
    assert gpu.state.last_algorithm == fastest
