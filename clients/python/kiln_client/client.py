"""Jobs: submitting, waiting and fetching."""

import json
import os
import secrets
import tempfile
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
from kiln_hf.prepare import Request

from .compare import compare, names_a_file
from .connection import Connection, KilnError, Message, Status, StrPath
from .folder import check_folder, names_a_folder, save_folder
from .inputs import Samples, gather, save_samples
from .options import Option, option_texts
from .outputs import REPORT, check_one_file, check_output, main_file, save_model
from .pretrained import load
from .provider import open_session
from .versions import list_versions, move_alias

UPLOAD_TRIES = 3


@dataclass(frozen=True)
class Job:
    connection: Connection
    id: str
    allows_unproven: bool = False

    def status(self) -> Message:
        """The broker's description of it: state, stage, verdict and so on."""
        return self.connection.call("job", job=self.id)[0]

    @property
    def version(self) -> int | None:
        """Its number under its name, once it is verified."""
        version: int | None = self.status().get("version")
        return version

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

    def fetch(self, path: StrPath, *, allow_unproven: bool = False) -> Path:
        """Writes a verified model, with any weights beside it, and raises for any other.

        A path that ends with a slash gets a folder, and so does a checkpoint's result unless it is an .onnx.
        With `allow_unproven`, here or in the `submit` that gave this object, an unproven one only warns.
        """
        outcome, files = self._outcome()
        judgement = f"job {self.id} is {outcome['verdict']}: {outcome.get('reason', '')}"
        is_unproven = outcome["verdict"] == "unproven"
        has_model = main_file(files) in files
        if not has_model or (is_unproven and not (allow_unproven or self.allows_unproven)):
            if is_unproven:
                way = "fetch" if has_model else "submit"
                judgement += (
                    " As a rule, more samples from real use, with varied answers, would prove it;"
                    f" to take it as it is, {way} it with allow_unproven=True."
                )
            raise KilnError(Status.NOT_FOUND, judgement)
        if is_unproven:
            warnings.warn(judgement, stacklevel=2)
        if self.status().get("earlier_verifier"):
            warnings.warn(f"job {self.id} was judged by an earlier verifier; submit it again", stacklevel=2)
        save = save_folder if names_a_folder(path, files) else save_model
        save(self.connection, self.id, files, Path(path))
        return Path(path)

    def session(
        self, path: StrPath, device: str = "cpu", threads: int = 0, *, allow_unproven: bool = False
    ) -> Any:
        """Waits, fetches the model to `path`, and opens it with Kiln's provider.

        An encoder with its decoder is no one session, so it is opened as `load` opens it.
        """
        has_parts = "parts" in self.wait()
        fetched = self.fetch(path, allow_unproven=allow_unproven)
        return (
            load(fetched, device=device, threads=threads)
            if has_parts
            else open_session(fetched, device, threads)
        )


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

    def job(
        self,
        id_or_name: str,
        *,
        precision: str | None = None,
        target: str | None = None,
        metric: str | None = None,
        max_error: float | None = None,
    ) -> Job:
        """By "NAME@VERSION", "NAME@ALIAS", a name that is not in doubt, or its id or the start of that.

        The keywords choose among a name's versions, as the flags of `kiln fetch` do.
        """
        budget = None if max_error is None else float(max_error)
        flags = {"precision": precision, "target": target, "metric": metric, "max_error": budget}
        view, _ = self.connection.call("job", b"", job=id_or_name, by_name=True, **flags)
        return Job(self.connection, view["job"])

    def fetch(self, reference: str, path: StrPath, **choices: Any) -> Job:
        """`job` and `Job.fetch` in one call. The job's `version` says which one was written."""
        job = self.job(reference, **choices)
        job.fetch(path)
        return job

    def models(self, name: str | None = None) -> list[Message]:
        """What `kiln models --json` prints: every version, by name and then newest first."""
        return list_versions(self.connection, name)

    def alias(self, reference: str, version: int | str | Job) -> Message:
        """Points "NAME@ALIAS" at a version, given by number, by another alias or by its job."""
        return move_alias(
            self.connection, reference, to=version.id if isinstance(version, Job) else str(version)
        )

    def delete_alias(self, reference: str) -> Message:
        """The answer's "previous" is 0 if there was no such alias."""
        return move_alias(self.connection, reference, delete=True)

    def aliases(self, name: str) -> list[Message]:
        """Each with its version, and who set it when."""
        aliases: list[Message] = self.connection.call("aliases", name=name)[0]["aliases"]
        return aliases

    def compare(self, a: Job | StrPath, b: Job | StrPath) -> Message:
        """What `kiln compare --json` prints. Each is a job, a version such as "net@3", or a report's file."""
        operands: list[StrPath | Message] = []
        known: dict[str, Message] = {}
        for side, each in (("a", a), ("b", b)):
            operand = each.id if isinstance(each, Job) else each
            if names_a_file(operand):
                operands.append(operand)
                continue
            view, _ = self.connection.call("job", job=operand, by_name=True)
            operands.append(Job(self.connection, view["job"]).report())
            known[side] = {"label": operand, "job": view["job"], "version": view.get("version")}
        comparison = compare(*operands)
        return comparison | {side: comparison[side] | more for side, more in known.items()}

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
        output: StrPath | None = None,
        task: str | None = None,
        columns: str | Sequence[str] | None = None,
        preprocessor: StrPath | None = None,
        trust_remote_code: bool = False,
        **options: Option,
    ) -> Job:
        """Returns once the job is durable.

        `samples` is a path, an array with samples along its first axis, a mapping of input names to
        such arrays, or a list of whole feeds. `options` are the job options of the kiln command, as
        `max_error`; one that takes several values takes a list. A limit of 0 is the worker's default.
        `model` may be a hub name or a checkpoint's folder, and `samples` then raw, as for the command.
        With `output`, the path that the model will be fetched to is checked before any work.
        """
        texts = option_texts(options)
        allows_unproven = texts.get("allow-unproven") == "true"
        if samples is None and not allows_unproven:
            raise KilnError(
                Status.USAGE,
                "without samples no result can be verified; give real inputs, or allow_unproven=True",
            )
        with tempfile.TemporaryDirectory() as scratch:
            request = Request(
                os.fspath(model),
                Path(scratch),
                None if samples is None else save_samples(samples, Path(scratch)),
                task,
                columns if columns is None or isinstance(columns, str) else ",".join(columns),
                None if preprocessor is None else os.fspath(preprocessor),
                texts.get("metric") if recipe is None else "",  # A recipe has its own measure and budget.
                texts.get("max-error"),
                trust_remote_code,
                texts.get("target"),
            )
            spec, files, inputs = gather(request, texts, name, None if recipe is None else Path(recipe))
            if output is not None and names_a_folder(output, files):
                check_folder(Path(output), spec, inputs)
            elif output is not None:
                check_one_file(Path(output), "encoder" in spec)
                check_output(Path(output), inputs)
            job = self._submit_spec(
                spec, files, priority=priority, memory_mib=memory_mib, timeout_s=timeout_s, no_cache=no_cache
            )
        return Job(self.connection, job.id, allows_unproven)

    def convert(self, model: StrPath, samples: Samples | None, output: StrPath, **options: Any) -> Any:
        """`submit` and `Job.session` in one call. The session runs on the job's `device`, if given."""
        device = "cuda" if options.get("device") == "cuda" else "cpu"
        job = self.submit(model, samples, output=output, **options)
        return job.session(output, device, int(options.get("threads") or 0))

    def _submit_spec(self, spec: Message, files: dict[str, Path], **fields: Any) -> Job:
        job = Job(self.connection, secrets.token_hex(8))
        for file in spec["files"] if fields["no_cache"] else ():
            self.connection.check(file)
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
