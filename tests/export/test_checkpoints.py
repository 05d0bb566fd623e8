"""Checkpoints that need exporting."""

import json
import os
import sys

import numpy as np
import pytest
import sentence_transformers as library
import soundfile
import torch
import transformers
from sentence_transformers.sentence_transformer import modules
from support import kiln
from support.hub import VOCABULARY, sentences, write_tokenizer


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KILN_PYTHON", sys.executable)
    monkeypatch.setenv("KILN_PROVIDER_DIR", str(kiln.CPU_PROVIDER.parent))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 256}
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=32, **sizes)
    transformers.BertModel(config).save_pretrained(write_tokenizer(tmp_path / "net"))
    (tmp_path / "text.txt").write_text("\n".join(sentences(48)))
    return tmp_path / "net"


def prepare(checkpoint, scratch, **flags):
    from kiln_hf.prepare import Request, prepare

    said = []
    (scratch := checkpoint.parent / scratch).mkdir()
    return prepare(
        Request(str(checkpoint), scratch, checkpoint.parent / "text.txt", say=said.append, **flags)
    ), said


def test_the_folder_holds_on_fresh_text_when_optimum_loads_it(checkpoint, tmp_path):
    import kiln_client

    done = kiln.run("convert", "net", "--samples", "text.txt", "--goal", "size", "-o", "out/", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "out/report.json").read_text())["source"]["export_check"]["error"] < 1e-4
    model = kiln_client.load(tmp_path / "out")
    assert "Kiln" in model.providers[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    feed = tokenizer(sentences(8, seed=1), padding=True, return_tensors="pt")
    want = transformers.AutoModel.from_pretrained(checkpoint)(**feed).last_hidden_state.detach()
    assert torch.cosine_similarity(model(**feed).last_hidden_state.mean(1), want.mean(1)).min() > 0.995


def test_an_export_is_kept_and_one_that_strays_is_refused(checkpoint):
    import onnx
    from kiln_hf.errors import Refusal

    first, said = prepare(checkpoint, "first")
    second, said_again = prepare(checkpoint, "second")
    assert len(said) == 2 and not said_again and (first.model, first.about) == (second.model, second.about)
    model = onnx.load(first.model)
    weights = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weights.raw_data = (onnx.numpy_helper.to_array(weights) * 3).tobytes()
    onnx.save(model, os.fspath(first.model))
    with pytest.raises(Refusal, match="differs from PyTorch"):
        prepare(checkpoint, "third")
    with pytest.raises(Refusal, match="was not trained for"):
        prepare(checkpoint, "fourth", task="text-classification")


SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def bert(head):
    def build(folder):
        config = transformers.BertConfig(vocab_size=len(VOCABULARY), **SIZES)
        getattr(transformers, f"Bert{head}")(config).save_pretrained(write_tokenizer(folder))
        rows = zip(sentences(4), sentences(4, seed=1), strict=True)
        (folder.parent / "a.csv").write_text("\n".join(map(",".join, [("question", "context"), *rows])))
        return {"samples": folder.parent / "a.csv", "columns": None if "Question" in head else "context"}

    return build


def pictures(folder):
    from PIL import Image

    (folder := folder.with_name("photos")).mkdir()
    for index in range(3):
        pixels = np.random.default_rng(index).integers(256, size=(60, 60 + 30 * index, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return {"samples": folder}


def vit(folder):
    config = transformers.ViTConfig(image_size=32, **SIZES)
    transformers.ViTForImageClassification(config).half().save_pretrained(folder)
    transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    return pictures(folder)


def detr(folder):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    unnamed = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None}
    config = transformers.DetrConfig(backbone_config=backbone, **unnamed, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 96}).save_pretrained(folder)
    return pictures(folder)


def wav2vec2(folder):
    convolutions = {"conv_dim": [8, 8], "conv_stride": [8, 8], "conv_kernel": [8, 8]}
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**SIZES, **convolutions)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    (folder := folder.with_name("clips")).mkdir()
    soundfile.write(folder / "a.flac", np.random.default_rng(0).uniform(-1, 1, (9000, 2)), 44100)
    return {"samples": folder}


@pytest.mark.parametrize(
    ("build", "task", "metric"),
    [
        (bert("ForTokenClassification"), "token-classification", "top1"),
        (bert("ForQuestionAnswering"), "question-answering", "top1"),
        (vit, "image-classification", "top1"),
        (detr, "object-detection", "boxes"),
        (wav2vec2, "automatic-speech-recognition", "ctc:0"),
    ],
)
def test_each_kind_of_checkpoint_is_exported_as_pytorch_runs_it(tmp_path, monkeypatch, build, task, metric):
    from kiln_hf.prepare import Request, prepare

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "scratch").mkdir()
    job = prepare(Request(str(tmp_path / "net"), tmp_path / "scratch", **build(tmp_path / "net")))
    assert (job.about["task"]["name"], job.options["metric"]) == (task, metric)
    assert job.about["source"]["export_check"]["error"] < 1e-4
    assert {"tokenizer_config.json", "preprocessor_config.json"} & set(job.companions)


@pytest.mark.parametrize("kind", ["SentenceTransformer", "CrossEncoder"])
def test_sentence_transformers_loads_a_folder_on_the_provider(checkpoint, tmp_path, kind):
    """The folder is put together here, with the export for its model."""
    import kiln_client
    from kiln_hf.prepare import Request, prepare

    texts = sentences(4)
    if kind == "CrossEncoder":
        texts = list(zip(texts, sentences(4, seed=1), strict=True))
        config = transformers.AutoConfig.from_pretrained(checkpoint, num_labels=1, initializer_range=0.5)
        transformers.BertForSequenceClassification(config).save_pretrained(checkpoint)
    else:
        stages = [modules.Transformer(str(checkpoint)), modules.Pooling(64, "cls")]
        checkpoint = tmp_path / "pooled"
        library.SentenceTransformer(modules=stages).save(str(checkpoint), create_model_card=False)
    job = prepare(Request(str(checkpoint), tmp_path))
    assert job.options["metric"] == ("order" if kind == "CrossEncoder" else "pooled-cls")
    for name, path in (
        job.companions | {"model.onnx": job.model, "report.json": job.save_about(tmp_path)}
    ).items():
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_bytes(path.read_bytes())

    ours, theirs = kiln_client.load(tmp_path / "out"), getattr(library, kind)(str(checkpoint))
    assert "Kiln" in (ours.model if kind == "CrossEncoder" else ours[0].auto_model).providers[0]
    got, want = (
        getattr(each, "predict" if kind == "CrossEncoder" else "encode")(texts) for each in (ours, theirs)
    )
    np.testing.assert_allclose(got, want, atol=1e-4)


BART_SIZES = {"layers": 1, "attention_heads": 2, "ffn_dim": 128}


def test_bart_decodes_under_its_own_rules_as_optimum_does(tmp_path, monkeypatch):
    """A budget this wide lowers all, so that the page has the original's texts to compare."""
    import kiln_client

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KILN_PYTHON", sys.executable)
    monkeypatch.setenv("KILN_PROVIDER_DIR", str(kiln.CPU_PROVIDER.parent))
    torch.manual_seed(0)
    sizes = {f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in BART_SIZES.items()}
    tokens = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
    config = transformers.BartConfig(len(VOCABULARY), 32, d_model=64, init_std=0.3, **sizes, **tokens)
    original = transformers.BartForConditionalGeneration(config).eval()
    rules = {"min_length": 8, "max_length": 16, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}
    original.generation_config.update(**rules, forced_bos_token_id=2, forced_eos_token_id=3)
    original.save_pretrained(write_tokenizer(tmp_path / "net"))
    (tmp_path / "text.txt").write_text("\n".join(texts := sentences(48)))

    flags = ("--goal", "size", "--max-error", 3, "--allow-unproven", "--html", "page.html")
    done = kiln.run("convert", "net", "--samples", "text.txt", *flags, "-o", "out/", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report, page = (
        json.loads((tmp_path / "out/report.json").read_text()),
        (tmp_path / "page.html").read_text(),
    )
    tokenizer, converted = (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "out"),
        kiln_client.load(tmp_path / "out"),
    )
    assert report["outputs"][0]["worst_samples"] and "Kiln" in converted.decoder.providers[0]
    for worst in report["outputs"][0]["worst_samples"]:
        feed = tokenizer(texts[worst["sample"]], return_tensors="pt", return_token_type_ids=False)
        for model in (original, converted)[: 1 + (report["outputs"][0]["run"] == "fused")]:
            words = tokenizer.convert_ids_to_tokens(model.generate(**feed)[0])
            assert f">{' '.join(word for word in words if word[0] != '[' or word == '[UNK]')}<" in page
