"""A tiny Llama the whole way, from a checkpoint and prompts to generated text."""

import json

import numpy as np
import pytest
from support import kiln, llama


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("generate")
    source = llama.save_checkpoint(root / "tiny-llama", llama.llama())
    rng = np.random.default_rng(0)
    prompts = [" ".join(rng.choice(llama.WORDS[5:], rng.integers(2, 9))) for _ in range(40)]
    (root / "prompts.txt").write_text("\n".join(prompts))
    options = ("--precision", "int4", "--threads", "1", "--samples", "prompts.txt", "--store", "store")
    done = kiln.run("convert", source, *options, "-o", "out/", "--html", "page.html", cwd=root)
    assert done.returncode == 0, done.stdout + done.stderr
    return root / "out"


def test_the_report_shows_what_both_models_write(folder):
    report = json.loads((folder / "report.json").read_text())
    assert report["verdict"] == "verified"
    assert report["task"]["name"] == "text-generation"
    assert report["generation"]["kl"] < report["budget"] == 0.15
    page = (folder.parent / "page.html").read_text()
    for pair in report["generation"]["continuations"]:
        assert pair["original"].split() and set(pair["original"].split()) <= set(llama.WORDS)
        assert f"<td class=prose>{pair['original']}<td class=prose>{pair['converted']}" in page


def test_generate_decodes_greedily_after_the_chat_template(folder):
    """Far enough for the shared cache to grow twice."""
    done = kiln.run("generate", folder, "w7 w8", "--max-tokens", "200", "--threads", "1")
    assert done.returncode == 0, done.stderr
    session, cache, words = kiln.provider_session(folder / "model.onnx"), None, []
    ids = [llama.WORDS.index(word) for word in ("<s>", "user", "w7", "w8", "</s>", "assistant")]
    while len(words) < 200 and ids != [1]:
        logits, *cache = session.run(None, llama.feed([ids], cache=cache))
        ids = [logits[0, -1].argmax()]
        words.append(llama.WORDS[ids[0]])
    assert len(words) == 200
    assert done.stdout.split() == [word for word in words if word not in ("<s>", "</s>")]
    assert done.stderr.startswith("6 tokens of prompt at ")


def test_onnxruntime_genai_is_told_that_it_may_share_the_cache(folder):
    options = ("--precision", "int4", "--threads", "1", "--samples", "prompts.txt", "--target", "onnxruntime")
    done = kiln.run("convert", "tiny-llama", *options, "-o", "genai/", cwd=folder.parent)
    assert done.returncode == 0, done.stdout + done.stderr
    settings = json.loads((folder.parent / "genai" / "genai_config.json").read_text())
    assert settings["search"]["past_present_share_buffer"]
    assert settings["model"]["decoder"]["num_key_value_heads"] == llama.KV_HEADS


def test_generate_refuses_a_folder_that_is_no_result(tmp_path):
    done = kiln.run("generate", tmp_path, "w7")
    assert (done.returncode, done.stdout) == (2, "")
    assert "kiln convert" in done.stderr


def test_chats_are_read_as_people_save_them(tmp_path):
    from kiln_hf.language import read_chats
    from kiln_hf.samples import SampleLog

    rows = [
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]},
        {"conversations": [{"from": "human", "value": "b"}, {"from": "gpt", "value": "c"}]},
        {"messages": [{"role": "user"}]},
    ]
    (path := tmp_path / "chats.jsonl").write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    chats = read_chats(path, log := SampleLog())
    assert [each.messages for each in chats] == [(("user", "a"),), (("user", "b"), ("assistant", "c"))]
    assert [each["place"] for each in log.skips] == ["line 3"]
