"""The front end's stages, in order."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import feeds, genai, generation, hub, language, preprocess
from .checkpoint import DECODER, ENCODER, MODEL, Checkpoint, open_checkpoint
from .errors import USAGE, Refusal
from .export import Export
from .graph import Graph, read_graph
from .samples import RawSample, SampleLog
from .tasks import Task, borrow_task, choose_task, find_task, refine_task

CHECKED_SAMPLES = {"text": 32, "image": 8, "audio": 8}
CHECKED_PROMPTS = 4


@dataclass(frozen=True)
class Request:
    """The command's operand and flags. What was not given is None."""

    source: str
    scratch: Path
    samples: Path | None = None
    task: str | None = None
    columns: str | None = None
    preprocessor: str | None = None
    metric: str | None = None
    max_error: str | None = None
    trust_remote_code: bool = False
    target: str | None = None
    say: Callable[[str], None] = lambda _: None


@dataclass
class Prepared:
    """A job's files. `options` are those that the task settled, and `about` goes into the report."""

    model: Path
    samples: Path | None
    name: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    companions: dict[str, Path] = field(default_factory=dict)  # By their place in the result's folder.
    previews: list[dict[str, str]] = field(default_factory=list)  # One a sample. They stay on the client.
    inputs: list[Path] = field(default_factory=list)  # Read, and not sent.
    encoder: Path | None = None  # It lies beside `model`, which is then its decoder.
    generation: Path | None = None  # The settings of a model that generates text.

    def save_about(self, scratch: Path) -> Path:
        (path := scratch / "about.json").write_text(json.dumps(self.about, sort_keys=True))
        return path


def names_a_checkpoint(source: str) -> bool:
    if source.startswith(hub.SCHEME):
        return not hub.parse_address(source).path
    return Path(source, "config.json").is_file()


def _open_preprocessor(request: Request) -> Checkpoint:
    assert request.preprocessor is not None
    name = request.preprocessor
    is_local = Path(name).is_dir() or name.startswith((".", "/", hub.SCHEME))
    return open_checkpoint(name if is_local else hub.SCHEME + name, request.trust_remote_code)


def _set_measure(request: Request, checkpoint: Checkpoint, task: Task, graph: Graph, job: Prepared) -> None:
    """A measure of the user's takes the precision's budget, as for any model."""
    job.about["task"] = {"name": task.name}
    if request.metric is not None:
        return
    metrics = {output: task.metric(checkpoint, output) for output in graph.outputs}
    is_uniform = len(set(metrics.values())) == 1
    job.options["metric"] = (
        metrics[graph.outputs[0]] if is_uniform else ",".join(map("=".join, metrics.items()))
    )
    if task.budget is None:
        return
    try:
        budget = task.budget if request.max_error is None else float(request.max_error)
    except ValueError:
        raise Refusal(f"--max-error takes a number, not '{request.max_error}'", USAGE) from None
    job.options["max-error"] = repr(budget)
    job.about["task"]["budget"] = task.terms.format(100 * budget, 1 - budget)


@dataclass
class _Samples:
    """Raw samples are read before the export, so that a fault in them shows at once."""

    request: Request
    task: Task
    log: SampleLog = field(default_factory=SampleLog)
    raw: list[RawSample] = field(default_factory=list)

    def read(self) -> "_Samples":
        path = self.request.samples
        if path and not path.exists():
            raise Refusal(f"cannot read {path}: there is no such file or folder")
        if path and not feeds.holds_tensors(path):
            self.raw = preprocess.read_raw_samples(path, self.task, self.request.columns, self.log)
            self._check_some(len(self.raw))
        elif self.request.columns is not None:
            raise Refusal("--columns needs --samples with a file of text", USAGE)
        return self

    def _check_some(self, count: int) -> None:
        if not count:
            first = "".join(f" ({each['place']}: {each['reason']})" for each in self.log.skips[:1])
            raise Refusal(f"{self.request.samples} holds no {self.task.medium} that can be used{first}")

    def write(
        self, preprocessor: Any, owner: Checkpoint, model: Checkpoint, graph: Graph, job: Prepared
    ) -> None:
        """`owner` is the preprocessor's checkpoint, and `model` the one that names the classes."""
        if not self.raw:
            return
        assert self.request.samples
        job.inputs += [self.request.samples, *(sample.file for sample in self.raw if sample.file)]
        job.samples = self.request.scratch / "samples"
        job.samples.mkdir()
        labels = []
        encoded = preprocess.encode(self.raw, preprocessor, owner, self.task, graph, self.log)
        for index, sample in enumerate(encoded):
            feeds.save_feed(feeds.fit_feed(sample.arrays, graph), job.samples / f"{index:06}.npz")
            job.previews.append(sample.preview)
            labels.append(sample.label)
        self._check_some(len(job.previews))
        if self.task.has_classes:
            feeds.add_labels(job.samples, labels, model, self.log)
        job.about["raw_samples"] = self.log.to_json()


def _prepare_file(request: Request) -> Prepared:
    job = Prepared(Path(request.source), request.samples)
    if request.source.startswith(hub.SCHEME):
        address = hub.parse_address(request.source)
        graph, snapshot = hub.fetch_model(address)
        job.model = graph.path
        job.about["source"] = {"name": str(address), "revision": snapshot.commit}
    if request.preprocessor is None:
        return job

    checkpoint, graph = _open_preprocessor(request), read_graph(job.model)
    task, is_known = (
        (find_task(request.task), True) if request.task else borrow_task(checkpoint, graph.outputs)
    )
    if task.has_decoder:
        raise Refusal(f"{task.name} takes a checkpoint with its encoder and decoder, not one file", USAGE)
    samples = _Samples(request, task).read()
    if not samples.raw:
        raise Refusal("--preprocessor needs --samples with text, images or audio", USAGE)
    preprocessor = preprocess.load_preprocessor(checkpoint, task)
    samples.write(preprocessor, checkpoint, checkpoint, graph, job)
    if task.continues_text:
        job.generation = generation.save(generation.describe(checkpoint, preprocessor), request.scratch)
    if is_known:
        _set_measure(request, checkpoint, task, graph, job)
    return job


def _describe(checkpoint: Checkpoint) -> dict[str, Any]:
    """A local folder's path stays out of the report."""
    snapshot = checkpoint.snapshot
    source = {
        "name": hub.SCHEME + snapshot.repository if snapshot else checkpoint.name,
        "revision": snapshot and snapshot.commit,
        "license": checkpoint.licence,
    }
    return {key: value for key, value in source.items() if value}


def _own_graphs(checkpoint: Checkpoint, task: Task, names: tuple[str, ...]) -> list[Graph]:
    """All of them, from one folder; or none."""
    graphs = [graph for name in names if (graph := checkpoint.own_graph(name))]
    is_whole = len(graphs) == len(names) and len({graph.path.parent for graph in graphs}) == 1
    if is_whole and task.continues_text and not language.has_cache(graphs[0]) and checkpoint.weights():
        return []
    return graphs if is_whole and set(task.outputs) & set(graphs[-1].outputs) else []


def _prepare_checkpoint(request: Request) -> Prepared:
    checkpoint = open_checkpoint(request.source, request.trust_remote_code)
    if not checkpoint.config:
        raise Refusal(f"{request.source} has no config.json; name an ONNX file, as in hf://OWNER/REPO/PATH")
    task = choose_task(checkpoint, request.task)
    if (task.has_decoder or task.continues_text) and request.samples is None:
        raise Refusal(f"{task.name} needs --samples: text made of random inputs would show nothing", USAGE)
    samples = _Samples(request, task).read()
    if request.task is None:
        task = refine_task(checkpoint, task, [text for each in samples.raw for text in each.texts])
    owner = checkpoint if request.preprocessor is None else _open_preprocessor(request)
    preprocessor = preprocess.load_preprocessor(owner, task)
    (saved := request.scratch / "preprocessor").mkdir()
    preprocess.save_preprocessor(preprocessor, owner, task, saved)  # Use leaves settings in a tokenizer.

    names = (ENCODER, DECODER) if task.has_decoder else (MODEL,)
    source, export, graphs = _describe(checkpoint), None, _own_graphs(checkpoint, task, names)
    if graphs:
        source["onnx"] = " and ".join(each.path.relative_to(checkpoint.folder).as_posix() for each in graphs)
    else:
        export = Export(checkpoint, task, request.say)
        graphs, source["exporter"] = list(map(export.graph, names)), export.exporter

    graph = graphs[0]  # It takes the samples.
    job = Prepared(graphs[-1].path, request.samples, checkpoint.name, about={"source": source})
    if task.has_decoder:
        settings = generation.describe(checkpoint, preprocess.load_tokenizer(owner))
        job.encoder, job.generation = graph.path, generation.save(settings, request.scratch)
    if task.continues_text:
        job.generation = generation.save(generation.describe(checkpoint, preprocessor), request.scratch)
    if task.continues_text and request.target == "onnxruntime":
        settings = genai.describe(checkpoint, graph, generation.describe(checkpoint, preprocessor))
        (saved / genai.FILE).write_text(json.dumps(settings, indent=2))
    job.companions = {path.name: path for path in sorted(saved.iterdir()) if path.is_file()}
    job.companions |= checkpoint.companions()
    job.inputs = [path for each in (checkpoint, owner) for path in each.folder.iterdir()]
    samples.write(preprocessor, owner, checkpoint, graph, job)
    if export and job.samples:
        count = CHECKED_PROMPTS if task.continues_text else CHECKED_SAMPLES[task.medium]
        chosen = feeds.choose_feeds(job.samples, graph, count)
        source["export_check"] = export.check(graph, chosen)
    _set_measure(request, checkpoint, task, graph, job)
    return job


def prepare(request: Request) -> Prepared:
    """Raises Refusal. The result's files last as long as the request's scratch folder."""
    if request.task is not None:
        find_task(request.task)
    if names_a_checkpoint(request.source):
        return _prepare_checkpoint(request)
    if request.preprocessor is None and (request.task is not None or request.columns is not None):
        raise Refusal("--task and --columns need a checkpoint, or --preprocessor", USAGE)
    return _prepare_file(request)


@dataclass(frozen=True)
class Prompt:
    model: Path
    generation: Path
    tokens: list[int]
    room: int | None  # For new tokens, in the model's context.


def prepare_prompt(request: Request, text: str) -> Prompt:
    """For `kiln generate`, whose source is a result's folder."""
    checkpoint = open_checkpoint(request.source, request.trust_remote_code)
    if not (task := choose_task(checkpoint, None)).continues_text:
        raise Refusal(f"{request.source} is for {task.name}; `kiln generate` runs language models", USAGE)
    tokenizer, context = preprocess.load_tokenizer(checkpoint), language.context_length(checkpoint)
    tokens = language.tokenize(tokenizer, RawSample("the prompt", (text.encode(errors="replace").decode(),)))
    if not tokens:
        raise Refusal("the prompt is empty", USAGE)
    if context and len(tokens) >= context:
        raise Refusal(f"the prompt has {len(tokens)} tokens, and the model's context holds {context}", USAGE)
    settings = generation.save(generation.describe(checkpoint, tokenizer), request.scratch)
    return Prompt(checkpoint.folder / MODEL, settings, tokens, context and context - len(tokens))
