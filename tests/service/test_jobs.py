"""A job's way through a real broker and worker, and all that can befall it."""

import json
import os
import re
import select
import shutil
import signal
import socket
import sys
import time

import pytest
from kiln_client import Client, KilnError
from support.cluster import RUNNER, is_running, kill, until, write_model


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
    hog = running.script(f"{sys.executable} -Sc \"import time; x = b'x' * 2**26; time.sleep(100)\"; true")
    assert "--memory" in running.kiln(*convert, hog, "--memory", "32M", status=2)


def test_a_repeat_is_a_cache_hit_even_if_its_timing_was_noisy(running):
    def is_cached(script, **options):
        job = running.submit(script, **options)
        job.wait()
        return job.status()["cached"]

    noisy = """extra=', "latency": {"noisy": true}'; succeed"""
    assert [is_cached("succeed"), is_cached("succeed"), is_cached("succeed", seed=1)] == [False, True, False]
    assert [is_cached(noisy), is_cached(noisy)] == [False, True]


def test_priority_and_memory_decide_who_gets_what(cluster):
    cluster.serve()
    large = cluster.submit("succeed", memory_mib=4096, priority=9)
    jobs = [cluster.submit(f"succeed {priority}", priority=priority) for priority in (-1, 0, 5)]
    cluster.start_worker("--memory", "1G")
    for job in jobs:
        job.wait()
    started = re.findall(r'job_started job="(\w+)"', cluster.read_log())
    assert started == [job.id for job in reversed(jobs)]
    assert (large.status()["state"], large.status()["workers"]) == ("queued", 0)


def test_a_log_is_cut_at_its_limit(running):
    job = running.submit("head -c 17000000 /dev/zero | tr '\\0' x; succeed")
    assert job.wait()["verdict"] == "verified"
    log = running.kiln("logs", job.id)
    assert 15 << 20 < len(log) <= 16 << 20 and log.endswith("at its limit of 16 MiB)\n")


def test_python_takes_arrays(cluster, tmp_path):
    cluster.serve()
    model = write_model(tmp_path / "net/onnx/model.onnx")
    job = cluster.client.submit(model, {"file": [[1.0]], "allow_pickle": [[2.0]]}, smooth=False)
    assert job.status()["name"] == "net"
    with pytest.raises(KilnError, match="must map input names"):
        cluster.client.submit(model, [[1.0], [2.0]])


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


def test_sigterm_drains(running):
    job, gate = running.submit_gated()
    waiting = running.submit("succeed")
    running.worker.terminate()
    os.kill(running.child_of(gate), signal.SIGTERM)
    gate.touch()
    assert running.worker.wait(60) == 0
    assert (job.status()["state"], waiting.status()["state"]) == ("done", "queued")


@pytest.mark.parametrize(
    ("flags", "number"),
    [(("--drain", 0), signal.SIGTERM), (("--drain", 1), signal.SIGTERM), ((), signal.SIGINT)],
)
def test_a_preempted_worker_hands_its_job_back(cluster, flags, number):
    cluster.serve()
    worker = cluster.start_worker(*flags)
    job, gate = cluster.submit_gated()
    worker.send_signal(number)
    assert worker.wait(60) == 0 and not is_running(cluster.child_of(gate))
    until(lambda: job.status()["state"] == "queued")
    assert job.status()["attempts"] == 0


def test_a_killed_worker_takes_its_child_along_and_a_stopped_one_is_fenced(cluster, tmp_path):
    cluster.serve("--lease", 2, "--attempts", 50)
    worker = cluster.start_worker()
    job, gate = cluster.submit_gated("echo finished $PPID; succeed $PPID")
    child = cluster.child_of(gate)
    kill(worker)
    until(lambda: not is_running(child))

    stopped = cluster.start_worker()
    until(lambda: (view := job.status())["attempts"] > 1 and view.get("stage") == "gated")
    stopped.send_signal(signal.SIGSTOP)
    until(lambda: job.status()["state"] == "queued")
    gate.touch()
    heir = cluster.start_worker()
    job.wait()
    heir.terminate()
    heir.wait(60)
    stopped.send_signal(signal.SIGCONT)
    cluster.submit("succeed").wait()  # So it has said all that it had to say of its old job.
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
    convert.send_signal(signal.SIGINT)
    running.finish(convert, -signal.SIGINT)
    assert job.status()["state"] == "running"
    (tmp_path / "shared").touch()
    running.finish(waiter)

    # Watched with status, since to wait for it would be to keep it alive.
    convert, job = start_convert("alone")
    convert.send_signal(signal.SIGINT)
    running.finish(convert, -signal.SIGINT)
    assert "nobody was waiting" in until(lambda: job.status().get("failure"), 20)["message"]


def test_ctrl_c_in_a_long_search_keeps_what_was_found(running, tmp_path):
    search = "progress 0.5 search; echo 'step 130 rounding layer 3 of 8' >&3"
    ended = """await "$folder/end-search"; extra=', "search_cut": true'"""
    script = running.script(f"{search}; {ended}; await '{tmp_path}/gate'; succeed found")

    def interrupt(name):
        convert = running.start("convert", running.model, "--samples", script, "-o", name)
        while "search" not in convert.stderr.readline():
            assert convert.poll() is None
        job = running.client.job(running.json("list")[0]["job"])
        time.sleep(3)
        assert (job.status()["step"], job.status()["step_left_s"]) == ("rounding layer 3 of 8", 130)
        convert.send_signal(signal.SIGINT)
        while "Ctrl-C again cancels" not in convert.stderr.readline():
            assert convert.poll() is None
        return convert, job

    convert, _ = interrupt("kept.onnx")
    (tmp_path / "gate").touch()
    assert "verified" in running.finish(convert, -signal.SIGINT)
    assert (tmp_path / "kept.onnx").read_text() == "found"

    # The same work runs again, since a search that was cut is not cached.
    (tmp_path / "gate").unlink()
    convert, job = interrupt("lost.onnx")
    convert.send_signal(signal.SIGINT)
    running.finish(convert, -signal.SIGINT)
    assert job.status()["state"] == "cancelled"
    assert not (tmp_path / "lost.onnx").exists()


def test_progress_names_the_step_and_the_time_left(running, tmp_path):
    steps = "echo 'step 130 rounding layer 3 of 8' >&3; progress 0.5 search"
    script = running.script(f"{steps}; await '{tmp_path}/gate'; succeed")
    convert = running.start("convert", running.model, "--samples", script)
    while "search" not in (line := convert.stderr.readline()):
        assert convert.poll() is None
    assert line == "relu int8: search (50%), rounding layer 3 of 8, 2 min left\n"
    (tmp_path / "gate").touch()
    running.finish(convert)


def test_a_missing_broker_or_worker_is_named(cluster):
    command = cluster.start("status")
    with Client(cluster.endpoint) as client, pytest.raises(KilnError, match="no broker answers"):
        client.status()
    assert "no broker answers" in cluster.finish(command, 3)
    cluster.serve()
    worker = cluster.start_worker("--precision", "fp16", "--idle-exit", 1)
    assert "no connected worker" in cluster.kiln(
        "submit", cluster.model, "--allow-unproven", "--precision", "fp8"
    )
    assert worker.wait(60) == 0
    assert cluster.client.status()["jobs"]["queued"] == 1


def test_a_worker_whose_handshakes_fail_still_exits_when_idle(cluster):
    """As behind a tunnel whose broker is down. Its second connection has nobody reading its events."""
    cluster.serve()
    worker = cluster.start_worker("--idle-exit", 4)
    until(lambda: cluster.client.status()["workers"])
    kill(cluster.broker)
    handshakes = 0
    with socket.create_server(("127.0.0.1", int(cluster.endpoint.rpartition(":")[2]))) as tunnel:
        while worker.poll() is None:
            if select.select([tunnel], [], [], 0.1)[0]:
                tunnel.accept()[0].close()
                handshakes += 1
    assert worker.returncode == 3 and handshakes < 100


@pytest.mark.parametrize("lost", ["scratch", "runner"])
def test_a_worker_that_loses_what_it_needs_is_sick_until_it_is_back(cluster, tmp_path, lost):
    cluster.serve("--attempts", 1)
    (tmp_path / "scratch").mkdir()
    cluster.start_worker("--scratch", "scratch", runner=shutil.copy(RUNNER, tmp_path / "runner"))
    until(lambda: cluster.client.status()["workers"])
    (tmp_path / lost).rename(tmp_path / "away")
    job = cluster.submit("succeed")
    assert lost in until(lambda: cluster.client.status()["workers"][0].get("sick"))
    assert (job.status()["attempts"], job.status()["workers"]) == (0, 0)
    (tmp_path / "away").rename(tmp_path / lost)
    assert job.wait()["verdict"] == "verified"
