"""A broker and workers as real processes. Their jobs are shell scripts, run by scripted_job.sh."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from kiln_client import Client
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build")).resolve()
KILN = BUILD / "bin" / "kiln"
RUNNER = Path(__file__).with_name("scripted_job.sh")


def until(condition, timeout_s=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def free_port():
    """Below the ephemeral range, where a peer could take it, or connect to itself, between brokers."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def write_model(path, padding_bytes=0):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    model.doc_string = os.urandom(padding_bytes // 2).hex()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.store = self.folder / "store"
        self.endpoint = f"tcp://127.0.0.1:{free_port()}"
        self.model = write_model(self.folder / "relu.onnx")
        self.log = (self.folder / "servers.log").open("a")
        self.processes, self.broker, self.client = [], None, None
        self.script_count = 0
        (self.folder / "tmp").mkdir()
        # A background shell has SIGINT ignored, and kiln would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Ends what still runs, workers first. A sanitizer's complaint shows as a bad status."""
        if self.client:
            self.client.close()
        statuses = []
        for process in sorted(self.processes, key=lambda each: each is self.broker):
            if process.poll() is None:
                process.send_signal(signal.SIGCONT)
                process.send_signal(signal.SIGINT)
                statuses.append(process.wait(60))
        self.log.close()
        log = self.read_log()
        assert set(statuses) <= {0, -signal.SIGINT} and "Sanitizer" not in log, log

    def read_log(self):
        return (self.folder / "servers.log").read_text()

    def start(self, *arguments, prefix=(), env=(), **options):
        """Starts `kiln ARGUMENTS`, aimed at the broker."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KILN_")}
        environment["KILN_PYTHON"] = sys.executable
        environment |= {"KILN_BROKER": self.endpoint, "TMPDIR": str(self.folder / "tmp"), **dict(env)}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [str(word) for word in (*prefix, KILN, *arguments)]
        process = subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **options)
        self.processes.append(process)
        return process

    def kiln(self, *arguments, status=0, **options):
        """Runs a command to its end, checks its exit status, and returns all that it printed."""
        return self.finish(self.start(*arguments, **options), status)

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=120)
        assert process.returncode == status, f"{process.returncode}: {stdout}{stderr}"
        return stdout + stderr

    def json(self, *arguments):
        return json.loads(self.kiln(*arguments, "--json"))

    def start_broker(self, *arguments, **options):
        listen = ("--store", self.store, "--listen", self.endpoint)
        self.broker = self.start("broker", *listen, *arguments, stderr=self.log, **options)
        return self.broker

    def serve(self, *arguments, keys=(), **options):
        """Starts the broker, and connects the client once it is up."""
        starts = self.read_log().count("broker_started")
        self.start_broker(*arguments, **options)
        until(lambda: self.read_log().count("broker_started") > starts or self.broker.poll() is not None)
        assert self.broker.poll() is None, self.read_log()
        self.client = self.client or Client(self.endpoint, *keys)
        return self.client

    def start_worker(self, *arguments, runner=RUNNER, **options):
        choice = ("--runner", runner) if runner else ()
        return self.start("worker", "--threads", 1, *choice, *arguments, stderr=self.log, **options)

    def script(self, text):
        self.script_count += 1
        path = self.folder / "scripts" / str(self.script_count) / "script.sh"
        path.parent.mkdir(parents=True)
        path.write_text(text + "\n")
        return path

    def submit(self, text, **options):
        return self.client.submit(options.pop("model", self.model), self.script(text), **options)

    def submit_gated(self, then="succeed", **options):
        """Submits a job that runs until `gate.touch()`, and waits for it to start."""
        gate = self.folder / f"gate-{self.script_count}"
        job = self.submit(f"echo $$ >'{gate}.pid'; progress 0.5 gated; await '{gate}'; {then}", **options)
        until(lambda: job.status().get("stage") == "gated")
        return job, gate

    def child_of(self, gate):
        return int(Path(f"{gate}.pid").read_text())


def kill(process):
    process.kill()
    process.wait()
