"""Jobs: submitting, waiting and fetching."""

import json
import os
import secrets
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from .connection import Connection, KilnError, Message, Status, StrPath, describe
from .inputs import Samples, model_files, model_name, sample_files
from .provider import open_session

MODEL, REPORT, RECIPE = "model.onnx", "report.json", "recipe.json"
UPLOAD_TRIES = 3


def _option_text(value: str | float) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Job:
    connection: Connection
    id: str

    def status(self) -> Message:
        """The broker's description of it: state, stage, verdict and so on."""
        return self.connection.call("job", job=self.id)[0]

    def cancel(self) -> None:
        self.connection.call("cancel", job=self.id)

    def wait(self, timeout_s: float | None = None) -> Message:
        """Returns the report, whatever its verdict. A job that failed or was cancelled raises."""
        began, view = time.monotonic(), self.status()
        while view["state"] in ("queued", "running"):
            if timeout_s is not None and time.monotonic() - began > timeout_s:
                raise TimeoutError(f"job {self.id} is still {view['state']}")
            view, _ = self.connection.call("job", job=self.id, revision=view["revision"])
        return self.report()

    def _outcome(self) -> tuple[Message, dict[str, Message]]:
        view, payload = self.connection.call("job", job=self.id)
        if failure := view.get("failure"):
            raise KilnError(failure["status"], failure["message"])
        if view["state"] != "done":
            raise KilnError(Status.USAGE, f"job {self.id} is still {view['state']}")
        outcome = msgpack.unpackb(payload)
        return outcome, {file["path"]: file for file in outcome["files"]}

    def report(self) -> Message:
        report: Message = json.loads(b"".join(self.connection.read(self._outcome()[1][REPORT])))
        return report

    def fetch(self, path: StrPath) -> Path:
        """Writes the model, with any weights beside it. A rejected job raises; an unproven one warns."""
        outcome, files = self._outcome()
        judgement = f"job {self.id} is {outcome['verdict']}: {outcome.get('reason', '')}"
        if MODEL not in files:
            raise KilnError(Status.NOT_FOUND, judgement)
        if outcome["verdict"] != "verified":
            warnings.warn(judgement, stacklevel=2)
        for name in files.keys() - {MODEL, REPORT, RECIPE}:
            self.connection.download(files[name], Path(path).with_name(Path(name).name))
        self.connection.download(files[MODEL], Path(path))
        return Path(path)

    def session(self, path: StrPath, device: str = "cpu", threads: int = 0) -> Any:
        """Waits, fetches the model to `path`, and opens it with Kiln's provider."""
        self.wait()
        return open_session(self.fetch(path), device, threads)


class Client:
    """The arguments default to $KILN_BROKER, $KILN_KEY and $KILN_BROKER_KEY."""

    def __init__(
        self, endpoint: str | None = None, key: StrPath | None = None, broker_key: StrPath | None = None
    ) -> None:
        endpoint = endpoint or os.environ.get("KILN_BROKER")
        if not endpoint:
            raise KilnError(Status.USAGE, "give the broker's endpoint, or set KILN_BROKER")
        self.connection = Connection(
            endpoint,
            key or os.environ.get("KILN_KEY") or None,
            broker_key or os.environ.get("KILN_BROKER_KEY") or None,
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def status(self) -> Message:
        return self.connection.call("status")[0]

    def job(self, id_or_name: str) -> Job:
        """By its id or the start of that, or the newest verified job of a model's name."""
        return Job(self.connection, self.connection.call("job", job=id_or_name, by_name=True)[0]["job"])

    def submit(
        self,
        model: StrPath,
        samples: Samples | None = None,
        *,
        name: str | None = None,
        recipe: StrPath | None = None,
        priority: int = 0,
        memory_mib: int = 0,
        timeout_s: int = 0,
        no_cache: bool = False,
        **options: str | float,
    ) -> Job:
        """Returns once the job is durable.

        `samples` is a path, an array with samples along its first axis, a mapping of input names to
        such arrays, or a list of whole feeds. `options` are the job options of the kiln command, as
        `max_error`. A limit of 0 is the worker's default.
        """
        model = Path(model)
        files = model_files(model)
        spec: Message = {
            "name": name or model_name(model),
            "model": f"model/{model.name}",
            "options": {key.replace("_", "-"): _option_text(value) for key, value in options.items()},
        }
        if recipe is not None:
            spec["recipe"] = "recipe/recipe.json"
            files[spec["recipe"]] = Path(recipe)
        with tempfile.TemporaryDirectory() as scratch:
            if samples is not None:
                spec["samples"], more = sample_files(samples, Path(scratch))
                files |= more
            spec["files"] = [describe(local, place) for place, local in files.items()]
            return self._submit_spec(
                spec, files, priority=priority, memory_mib=memory_mib, timeout_s=timeout_s, no_cache=no_cache
            )

    def convert(self, model: StrPath, samples: Samples | None, output: StrPath, **options: Any) -> Any:
        """`submit` and `Job.session` in one call. The session runs on the job's `device`, if given."""
        device = "cuda" if options.get("device") == "cuda" else "cpu"
        return self.submit(model, samples, **options).session(output, device, int(options.get("threads", 0)))

    def _submit_spec(self, spec: Message, files: dict[str, Path], **fields: Any) -> Job:
        job = Job(self.connection, secrets.token_hex(8))
        for _ in range(UPLOAD_TRIES):
            try:
                self.connection.call("submit", msgpack.packb(spec), job=job.id, **fields)
                return job
            except KilnError as error:
                if error.status != Status.NOT_FOUND:
                    raise
            for file in spec["files"]:
                self.connection.upload(file, files[file["path"]])
        raise KilnError(Status.STORE, "the store keeps losing the job's files")
