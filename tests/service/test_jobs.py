"""A job's way through a real broker and worker, and all that can befall it."""

import json
import os
import signal
import sys

import pytest
from kiln_client import KilnError
from support.cluster import is_running, kill, until, write_model


def test_submit_wait_fetch(running, tmp_path):
    model = write_model(tmp_path / "模型 one.onnx", padding_bytes=10 << 20)
    script = running.script('echo w >"$results/weights-1.bin"; printf "a\\033[31m\\n"; succeed')
    job = running.finish(running.start("submit", model, "--samples", script, "--max_error=0.2")).split()[0]
    assert "verified" in running.kiln("wait", job[:6])

    (tmp_path / "out").mkdir()
    outputs = ("--report", "out/r.json", "--html", "out/r.html", "--save-recipe", "out/recipe.json")
    running.kiln("fetch", "模型 one", "-o", "out/m.onnx", *outputs)
    assert (tmp_path / "out/m.onnx").read_bytes() == model.read_bytes()
    assert set(os.listdir(tmp_path / "out")) == {"m.onnx", "weights-1.bin", "r.json", "r.html", "recipe.json"}
    assert running.json("report", job) == json.loads((tmp_path / "out/r.json").read_text())
    assert "verified" in running.kiln("report", "out/r.json")
    assert "a\\x1b[31m\n" in running.kiln("logs", job)
    assert [(row["job"], row["verdict"]) for row in running.json("list")] == [(job, "verified")]
    assert "no job" in running.kiln("wait", "ffff0", status=2)


def test_a_rejected_job_hands_out_its_report_alone(running, tmp_path):
    job = running.submit("reject")
    running.kiln("wait", job.id, status=1)
    running.kiln("fetch", job.id, "-o", "m.onnx", "--report", "r.json", status=1)
    assert (tmp_path / "r.json").exists() and not (tmp_path / "m.onnx").exists()
    running.kiln("fetch", "relu", status=2)


def test_failures_give_no_verdict_and_only_accidents_are_retried(running):
    cases = [
        ("refuse 2 'bad samples'", 1, "bad samples"),
        ("succeed; kill -SEGV $$", 3, "signal 11"),
        ("succeed; exit 9", 3, "exited with 9"),
        ("true", 1, "without a report"),
        ('succeed; echo x >>"$results/model.onnx"', 1, "not the one that its report names"),
        ("succeed; reject", 3, "must have no model"),
    ]
    for script, attempts, cause in cases:
        job = running.submit(script)
        with pytest.raises(KilnError, match=cause):
            job.wait()
        assert job.status()["attempts"] == attempts and "verdict" not in job.status()
    running.kiln("wait", job.id, status=3)
    assert running.submit("succeed").wait()["verdict"] == "verified"


def test_limits_kill_the_child(running):
    convert = ("convert", running.model, "--samples")
    assert "--timeout" in running.kiln(*convert, running.script("sleep 100"), "--timeout", 1, status=2)
    hog = running.script(f"exec {sys.executable} -Sc \"import time; x = b'x' * 2**26; time.sleep(100)\"")
    assert "--memory" in running.kiln(*convert, hog, "--memory", "32M", status=2)


def test_a_repeat_is_a_cache_hit_unless_its_timing_was_noisy(running):
    def is_cached(script, **options):
        job = running.submit(script, **options)
        job.wait()
        return job.status()["cached"]

    noisy = """extra=', "latency": {"noisy": true}'; succeed"""
    assert [is_cached("succeed"), is_cached("succeed"), is_cached("succeed", seed=1)] == [False, True, False]
    assert [is_cached(noisy), is_cached(noisy)] == [False, False]


def test_tuning_choices_reach_later_jobs(running, tmp_path):
    write = """echo '{"version": 1, "choices": {"%s": "x"}}' >"$results/tuning.json"; """
    running.submit(write % "first" + "succeed").wait()
    job = running.submit(write % "second" + 'succeed "$(cat "$folder/tuning.json")"')
    running.kiln("wait", job.id)
    running.kiln("fetch", job.id, "-o", "seen", "--tuning", "all")
    assert json.loads((tmp_path / "seen").read_text())["choices"] == {"first": "x"}
    assert json.loads((tmp_path / "all").read_text())["choices"] == {"first": "x", "second": "x"}


def test_cancel_kills_the_child_and_ends_a_followed_log(running):
    job, gate = running.submit_gated()
    follower = running.start("logs", job.id, "--follow", "--json")
    assert running.json("status")["workers"][0]["job"] == job.id
    assert running.json("cancel", job.id)["state"] == "cancelled"
    until(lambda: not is_running(running.child_of(gate)))
    assert json.loads(running.finish(follower))["line"].startswith("attempt 1")


def test_sigterm_drains_and_a_second_signal_hands_the_job_back(running):
    job, gate = running.submit_gated()
    waiting = running.submit("succeed")
    running.worker.terminate()
    os.kill(running.child_of(gate), signal.SIGTERM)
    gate.touch()
    assert running.worker.wait(60) == 0
    assert (job.status()["state"], waiting.status()["state"]) == ("done", "queued")

    worker = running.start_worker("--drain", 1)
    job, gate = running.submit_gated()
    worker.terminate()
    assert worker.wait(60) == 0
    assert (job.status()["state"], job.status()["attempts"]) == ("queued", 0)


def test_a_killed_worker_takes_its_child_along_and_a_stopped_one_is_fenced(cluster, tmp_path):
    cluster.serve("--lease", 2, "--attempts", 50)
    worker = cluster.start_worker()
    job, gate = cluster.submit_gated("echo finished $PPID; succeed $PPID")
    child = cluster.child_of(gate)
    kill(worker)
    until(lambda: not is_running(child))

    stopped = cluster.start_worker()
    until(lambda: job.status()["attempts"] > 1 and job.status().get("stage") == "gated")
    stopped.send_signal(signal.SIGSTOP)
    until(lambda: job.status()["state"] == "queued")
    gate.touch()
    heir = cluster.start_worker()
    job.wait()
    stopped.send_signal(signal.SIGCONT)
    until(lambda: len(cluster.client.status()["workers"]) == 2)
    assert job.fetch(tmp_path / "result").read_text() == str(heir.pid)
    assert f"finished {stopped.pid}" not in cluster.kiln("logs", job.id)


def test_a_job_and_those_who_wait_ride_out_a_restart(running):
    job, gate = running.submit_gated()
    waiter = running.start("wait", job.id)
    assert "gated" in waiter.stderr.readline()
    kill(running.broker)
    gate.touch()
    running.serve()
    assert "verified" in running.finish(waiter)
    assert job.status()["attempts"] == 1


def test_ctrl_c_cancels_only_what_nobody_else_awaits(running, tmp_path):
    def start_convert(name):
        script = running.script(f"progress 0.5 gated; await '{tmp_path / name}'; succeed")
        process = running.start("convert", running.model, "--samples", script, "--name", name)
        while "gated" not in process.stderr.readline():
            assert process.poll() is None
        return process, running.client.job(running.json("list")[0]["job"])

    convert, job = start_convert("shared")
    waiter = running.start("wait", job.id)
    waiter.stderr.readline()
    convert.terminate()
    running.finish(convert, -signal.SIGTERM)
    with pytest.raises(TimeoutError):
        job.wait(3)
    (tmp_path / "shared").touch()
    running.finish(waiter)

    convert, job = start_convert("alone")
    convert.terminate()
    with pytest.raises(KilnError, match="nobody was waiting"):
        job.wait(20)


def test_a_missing_broker_or_worker_is_named(cluster):
    assert "no broker answers" in cluster.kiln("status", status=3)
    cluster.serve()
    worker = cluster.start_worker("--precision", "fp16", "--idle-exit", 1)
    assert "no connected worker" in cluster.kiln("submit", cluster.model, "--precision", "fp8")
    assert worker.wait(60) == 0
    assert cluster.client.status()["jobs"]["queued"] == 1
