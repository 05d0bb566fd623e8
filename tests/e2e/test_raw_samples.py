"""The front end alone: raw samples as people save them, and the tensors that they must give."""

import json
from pathlib import Path

import numpy as np
import pytest
from kiln_hf.checkpoint import Checkpoint
from kiln_hf.columns import read_texts
from kiln_hf.errors import Refusal
from kiln_hf.prepare import Request, prepare
from kiln_hf.samples import SampleLog
from kiln_hf.tasks import TASKS, choose_task
from support.hub import VOCABULARY, image_checkpoint, text_checkpoint, write_files, write_tokenizer

ROWS = [("good, very good", "1"), ('a "bad" café', "0")]
TABLES = {
    "plain.csv": b'text,label\n"good, very good",1\n"a ""bad"" caf\xc3\xa9",0\n',
    "excel.CSV": '\ufeffText;Label\r\ngood, very good;1\r\n;\r\n"a ""bad"" café";0\r\n\r\n'.encode(),
    "titled.csv": 'Reviews,,\n\nid,text,label\n7,"good, very good",1\n8,"a ""bad"" café",0\n'.encode(),
    "headless.tsv": 'good, very good\t1\ra "bad" café\t0'.encode(),
    "unicode.tsv": 'sentence\tlabel\r\ngood, very good\t1\r\na "bad" café\t0\r\n'.encode("utf-16"),
    "lines.jsonl": "\n\n".join(
        json.dumps({"text": a, "label": int(b), "by": "a b"}) for a, b in ROWS
    ).encode(),
}


def read(tmp_path, name, content, task="text-classification", columns=None):
    (tmp_path / name).write_bytes(content)
    log = SampleLog()
    return read_texts(tmp_path / name, TASKS[task], columns, log), log


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_the_same_samples_however_it_was_saved(tmp_path, name):
    samples, _ = read(tmp_path, name, TABLES[name])
    assert [(*sample.texts, sample.label) for sample in samples] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "task", "columns", "want"),
    [
        ("a.csv", "text\none, two\nthree\n", "fill-mask", None, [("one, two",), ("three",)]),
        ("a.txt", "text\n\nx\ty \u2028z\n", "fill-mask", None, [("text",), ("x\ty \u2028z",)]),
        ("a.tsv", '"so" it is\tb c\nd e\tf g\n', "reranking", None, [('"so" it is', "b c"), ("d e", "f g")]),
        (
            "a.tsv",
            "a b c\tvery good\n" * 4 + "d e f\tvery good",
            "text-classification",
            None,
            [("a b c",)] * 4 + [("d e f",)],
        ),
        ("a.csv", "passage,qid,query\np q,1,r s\n", "reranking", None, [("r s", "p q")]),
        ("a.csv", "title,body\na b,c d\n", "text-classification", "body", [("c d",)]),
        ("a.csv", "title,body\na b,c d\n", "feature-extraction", "2,title", [("c d",), ("a b",)]),
        ("a.jsonl", '{"tokens": ["a", "b"], "ner_tags": [0, 1]}', "token-classification", None, [("a b",)]),
    ],
)
def test_the_columns_that_are_taken(tmp_path, name, content, task, columns, want):
    assert [sample.texts for sample in read(tmp_path, name, content.encode(), task, columns)[0]] == want


def test_what_is_in_doubt_is_refused_or_named(tmp_path):
    table = b"title,body,label\na b,c d,1\n"
    with pytest.raises(Refusal, match="its columns are title, body, label.*--columns"):
        read(tmp_path, "a.csv", table)
    with pytest.raises(Refusal, match="no column 'txt'"):
        read(tmp_path, "a.csv", table, columns="txt")
    with pytest.raises(Refusal, match="line 2 .* not UTF-8"):
        read(tmp_path, "a.txt", "one\ncafé\n".encode("cp1252"))
    samples, log = read(tmp_path, "a.csv", b"text,label\na,1\nb,c,0\n,1\nd,0\n")
    assert len(samples) == 2 and [skip["place"] for skip in log.skips] == ["line 3", "line 4"]


@pytest.mark.parametrize(
    ("config", "want"),
    [
        ({"architectures": ["BertForSequenceClassification"], "id2label": {0: "x"}}, "reranking"),
        ({"architectures": ["XForSequenceClassification"], "problem_type": "regression"}, "regression"),
        ({"architectures": ["BertForTokenClassification"]}, "token-classification"),
        ({"architectures": ["DistilBertForQuestionAnswering"]}, "question-answering"),
        ({"architectures": ["MPNetModel"]}, "feature-extraction"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "image-classification"),
        ({"architectures": ["MarianMTModel"], "is_encoder_decoder": True}, "translation"),
        ({"architectures": ["GPT2LMHeadModel"]}, "text-generation"),
        ({"architectures": ["LlavaForConditionalGeneration"]}, "step by step"),
        ({"architectures": ["BertForPreTraining"]}, "give --task"),
    ],
)
def test_the_task_is_read_from_the_configuration(tmp_path, config, want):
    checkpoint = Checkpoint(write_files(tmp_path, {"config.json": config}), None, False)
    if want in TASKS:
        assert choose_task(checkpoint, None).name == want
    else:
        with pytest.raises(Refusal, match=want):
            choose_task(checkpoint, None)


def run(tmp_path, source, samples, **flags):
    pytest.importorskip("transformers")
    (scratch := tmp_path / f"scratch-{len(list(tmp_path.iterdir()))}").mkdir()
    job = prepare(Request(str(source), scratch, Path(samples), **flags))
    return job, [dict(np.load(path)) for path in sorted(job.samples.iterdir())]


def test_text_passes_through_the_models_tokenizer(tmp_path):
    (tmp_path / "a.tsv").write_text(f"text\tlabel\nw1 café\tGood\n{'w2 ' * 40}\t0\n")
    job, feeds = run(tmp_path, text_checkpoint(tmp_path / "net", ["bad", "good"]), tmp_path / "a.tsv")
    assert [VOCABULARY[index] for index in feeds[0]["input_ids"][0]] == ["[CLS]", "w1", "café", "[SEP]"]
    assert feeds[1]["input_ids"].shape == (1, 24) and [feed["labels"][0] for feed in feeds] == [1, 0]
    assert job.about["raw_samples"]["truncated"] == 1 and job.options["metric"] == "top1"


def test_a_rerankers_sample_is_passages_of_one_query(tmp_path):
    (tmp_path / "a.tsv").write_text(
        "w1 w1\tw3 w4\nw2 w2\tw5 w5\nw1 w1\tw6 w7 w8\nw2 w2\tw9 w9\nw0 w0\tw1 w2\n"
    )
    job, feeds = run(
        tmp_path, text_checkpoint(tmp_path / "net", ["score"]), tmp_path / "a.tsv", max_error="0.1"
    )
    assert [[VOCABULARY[row[1]] for row in feed["input_ids"]] for feed in feeds] == [["w1"] * 2, ["w2"] * 2]
    assert job.options == {"metric": "order", "max-error": "0.1"} and "10%" in job.about["task"]["budget"]
    assert job.about["raw_samples"]["skips"][0]["place"] == "line 5"


def test_a_bare_model_takes_no_task_from_a_base_models_tokenizer(tmp_path):
    model = text_checkpoint(tmp_path / "net", ["bad", "good"]) / "onnx/model.onnx"
    config = {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
    base = write_files(write_tokenizer(tmp_path / "base"), {"config.json": config})
    (tmp_path / "a.txt").write_text("w1 w2\n")
    for flags, metric in (({}, None), ({"task": "text-classification"}, "top1")):
        job, feeds = run(tmp_path, model, tmp_path / "a.txt", preprocessor=str(base), **flags)
        assert job.options.get("metric") == metric and feeds[0]["input_ids"].tolist() == [[2, 6, 7, 3]]


def test_pictures_are_upright_and_in_colour_whatever_their_form(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    upright = pillow.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8) * 4)
    photos = write_files(tmp_path / "photos", {"cat/.DS_Store": "", "dog/broken.jpg": "no picture"})
    exif = pillow.Exif()
    exif[0x0112] = 6
    upright.save(photos / "cat/grey.png")
    upright.convert("RGBA").save(photos / "cat/rgba.PNG")
    upright.rotate(90).save(photos / "dog/turned.png", exif=exif)
    pillow.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(photos / "dog/wide.png")
    job, feeds = run(tmp_path, image_checkpoint(tmp_path / "net"), photos)
    assert [feed["labels"][0] for feed in feeds] == [0, 0, 1, 1]
    for feed in feeds:
        np.testing.assert_allclose(feed["pixel_values"][0], [np.asarray(upright) / 255] * 3, atol=0.005)
    assert [skip["place"] for skip in job.about["raw_samples"]["skips"]] == ["dog/broken.jpg"]


def test_a_repositorys_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        pytest.importorskip("transformers.dynamic_module_utils"), "HF_MODULES_CACHE", str(tmp_path)
    )
    monkeypatch.syspath_prepend(tmp_path)
    code = f"from transformers import BertTokenizer\nopen('{tmp_path}/ran', 'w').close()\n"
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    files = {"own.py": code + "class Own(BertTokenizer): pass\n", "tokenizer_config.json": settings}
    net = write_files(text_checkpoint(tmp_path / "net"), files | {"config.json": {"model_type": "own"}})
    (tmp_path / "a.txt").write_text("w1 w2\n")
    with pytest.raises(Refusal, match="--trust-remote-code"):
        run(tmp_path, net, tmp_path / "a.txt")
    assert not (tmp_path / "ran").exists()
    run(tmp_path, net, tmp_path / "a.txt", trust_remote_code=True)
    assert (tmp_path / "ran").exists()
