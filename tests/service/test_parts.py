"""A model of several files: an encoder with its decoder, from a checkpoint to a folder."""

import html
import json

import pytest
from kiln_client import KilnError
from kiln_client.inputs import gather
from kiln_hf.prepare import Request
from support.hub import sentences, write_files
from support.kiln import stock_session
from support.translator import translate, translator_checkpoint

pytest.importorskip("transformers")
PARTS = ("encoder_model.onnx", "decoder_model_merged.onnx")
QUICK = {"goal": "size", "threads": 1}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sessions(folder):
    return [stock_session(folder / name) for name in PARTS]


@pytest.fixture
def served(cluster, tmp_path):
    write_files(tmp_path, {"text.txt": "\n".join(sentences(64))})
    cluster.serve()
    cluster.start_worker(runner=None)
    return cluster


def submit(served, tmp_path, samples="text.txt", traits=None, **options):
    checkpoint = translator_checkpoint(tmp_path / "net", **(traits or {}))
    return served.client.submit(checkpoint, tmp_path / samples, **QUICK, **options)


def test_both_parts_are_converted_and_every_client_gives_the_folder_back(served, tmp_path):
    job = submit(served, tmp_path, output=tmp_path / "out")
    report = job.wait()
    files = contents(job.fetch(tmp_path / "out"))
    assert report["verdict"] == "verified" and report["task"]["name"] == "translation"
    assert set(files) == {*PARTS, "report.json", *report["files"]} and "generation_config.json" in files
    assert [part["file"] for part in report["parts"]] == list(PARTS)
    assert all(part["converted_bytes"] < part["source_bytes"] / 2 for part in report["parts"])
    output, fused = report["outputs"][0], report["runs"][0]
    assert output["measure"] == "wer" and output["error"] < output["bound"] <= report["budget"]
    assert fused["kernel_calls"] >= fused["expected_kernel_calls"] > report["samples"]["held_out"]
    assert [probe["passed"] for probe in report["probes"]] == [True, True]

    original, converted = sessions(tmp_path / "net/onnx"), sessions(tmp_path / "out")
    for text in sentences(8, seed=1):
        assert len(words := translate(*converted, text)) == len(text.split())
        assert words == translate(*original, text)

    served.kiln("fetch", "net", "-o", "again", "--save-recipe", "recipe.json")
    assert contents(tmp_path / "again") == files
    assert "name a folder" in served.kiln("fetch", "net", "-o", "alone.onnx", status=2)
    with pytest.raises(KilnError, match="name a folder"):
        job.fetch(tmp_path / "alone.onnx")

    # The recipe gives the same bytes, and a changed part is the user's.
    replay = ("convert", "net", "--samples", "text.txt", "--recipe", "recipe.json", "--threads", 1)
    served.kiln(*replay, "-o", "again")
    assert (
        json.loads((tmp_path / "again/report.json").read_text())["hashes"]["result"]
        == report["hashes"]["result"]
    )
    (tmp_path / "again" / PARTS[0]).write_text("mine")
    assert "exists" in served.kiln("fetch", job.id, "-o", "again", status=2)


def test_a_fault_of_the_cached_steps_alone_is_rejected_and_the_page_shows_it(served, tmp_path):
    job = submit(served, tmp_path, traits={"spike": 1e4, "disturbance": 3}, scaling="row")
    report = job.wait()
    assert report["verdict"] != "verified" and "secret" not in json.dumps(report)
    served.kiln("fetch", job.id, "-o", "out/", "--html", "page.html", status=1)
    assert set(contents(tmp_path / "out")) == {"report.json"}
    page = (tmp_path / "page.html").read_text()
    worst = sentences(64)[report["outputs"][0]["worst_samples"][0]["sample"]]
    assert "<b>secret" not in page
    assert " ".join(translate(*sessions(tmp_path / "net/onnx"), worst)[:4]) in html.unescape(page)


def test_too_few_words_end_the_job_with_the_number_of_samples_to_give(served, tmp_path):
    report = submit(served, tmp_path, max_error=0.001).wait()
    assert report["verdict"] == "unproven" and "samples in all" in report["reason"] and not report["plans"]
    with pytest.raises(KilnError, match="can only be wer"):
        submit(served, tmp_path, metric="top1").wait()


def test_no_companion_can_take_the_place_of_a_part(served, tmp_path):
    request = Request(str(translator_checkpoint(tmp_path / "net")), tmp_path, tmp_path / "text.txt")
    spec, files, _ = gather(request, {}, None, None)
    spec["files"].append(spec["files"][0] | {"path": f"folder/{PARTS[0]}"})
    with pytest.raises(KilnError, match="cannot go into"):
        served.client._submit_spec(spec, files, no_cache=False)
