"""Decoders as bare ONNX files: the verdict by KL divergence, and the fused cache."""

import json
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import kiln, llama
from support.fused import kernel_calls
from support.graphs import mlp, random_feeds, save_feeds, save_model

ALONE = ("--threads", "1")
INT4 = ("--precision", "int4", *ALONE)


def texts(count, length, vocabulary=200, seed=1):
    return np.random.default_rng(seed).integers(0, vocabulary, (count, 1, length))


def prompts(count=32, length=6, vocabulary=200):
    return [llama.feed(ids) for ids in texts(count, length, vocabulary)]


@pytest.fixture(scope="module", params=[{}, {"tied": False, "interleaved": True, "window": 20}])
def converted(request, tmp_path_factory):
    model = llama.llama(**request.param)
    return model, kiln.convert(tmp_path_factory.mktemp("llama"), model, prompts(), *INT4)


def test_the_verdict_is_by_kl_and_covers_the_loop(converted):
    report = converted[1].report
    assert report["verdict"] == "verified", converted[1].stdout
    assert report["budget"] == 0.15
    assert [(each["name"], each["measure"]) for each in report["outputs"]] == [("logits", "kl")]
    names = [probe["name"] for probe in report["probes"] if probe["passed"]]
    assert names == ["decoding step by step", "a context of 512 tokens", "a left-padded batch"]
    found = report["generation"]
    assert 0 < found["kl"] == report["error"] < found["kl_p99"]
    assert min(found["prompt_tokens_per_second"], found["decode_tokens_per_second"]) > 0
    assert found["shares_cache"]
    assert report["runs"][-1]["kernel_calls"] == report["runs"][-1]["expected_kernel_calls"]
    assert len(found["continuations"]) == 3
    assert report["ops"] == {"BlockLinear": 15, "Rotary": 4, "CachedAttention": 2, "Norm": 5}


def test_only_the_first_layer_computes_a_mask(converted):
    ops = [node.op_type for node in onnx.load(converted[1].output).graph.node]
    later = ops[ops.index("CachedAttention_1") :]
    assert not {"Where", "Concat", "Mul", "Reshape"} & set(later)


def test_the_provider_runs_every_fused_op(converted):
    ops, session = converted[1].report["ops"], kiln.provider_session(converted[1].output)
    before = {family: kernel_calls(family) for family in ops}
    session.run(None, prompts(1)[0])
    assert {family: kernel_calls(family) - count for family, count in before.items()} == ops


def padded_batch():
    mask = (np.arange(70) >= np.array([[0], [9], [37]])).astype(np.int64)
    return texts(3, 70, seed=4)[:, 0], mask


@pytest.mark.parametrize("open_session", [kiln.stock_session, kiln.provider_session])
def test_steps_give_what_one_run_does(converted, open_session):
    model, done = converted
    ids, mask = padded_batch()
    session, cache, parts = open_session(done.output), None, []
    for start, end in [(0, 40), (40, 67), (67, 68), (68, 69), (69, 70)]:
        logits, *cache = session.run(None, llama.feed(ids[:, start:end], mask[:, :end], cache))
        parts.append(logits)
    got, real = np.concatenate(parts, 1), mask == 1
    assert llama.divergences(session.run(None, llama.feed(ids, mask))[0], got)[real].max() < 2e-3
    want = kiln.stock_session(model).run(None, llama.feed(ids, mask))[0]
    assert llama.divergences(want, got)[real].mean() < 0.1


@pytest.mark.parametrize("open_session", [kiln.stock_session, kiln.provider_session])
def test_a_cache_with_room_to_spare_is_filled_in_place(converted, open_session):
    ids, mask = padded_batch()
    session = open_session(converted[1].output)
    _, *cache = session.run(None, llama.feed(ids[:, :69], mask[:, :69]))
    want, *present = session.run(None, llama.feed(ids[:, 69:], mask, cache))

    roomy = [np.pad(each, [(0, 0), (0, 0), (0, 31), (0, 0)], constant_values=np.nan) for each in cache]
    inputs = llama.feed(ids[:, 69:], mask, roomy)
    values = {name: ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(x)) for name, x in inputs.items()}
    binding = session.io_binding()
    binding.bind_output("logits")
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        if name.startswith("past"):
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), want)
    for filled, exact in zip(roomy, present, strict=True):
        np.testing.assert_array_equal(filled[:, :, :70], exact)
        assert np.isnan(filled[:, :, 70:]).all()


def verify(folder, original, candidate, samples, *options):
    paths = [save_model(each, folder / f"{i}.onnx") for i, each in enumerate((original, candidate))]
    files = ("--samples", save_feeds(samples, folder / "samples"), "--report", folder / "report.json")
    done = kiln.run("verify", *paths, "--metric", "kl", *ALONE, *files, *options)
    assert done.returncode < 2, done.stderr
    return json.loads((folder / "report.json").read_text())


def with_noise(model, share):
    noisy = onnx.load_from_string(model.SerializeToString())
    for tensor in (each for each in noisy.graph.initializer if len(each.dims) == 2):
        values = onnx.numpy_helper.to_array(tensor)
        noise = share * values.std() * np.random.default_rng(0).standard_normal(values.shape, np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values + noise, tensor.name))
    return noisy


def test_the_figures_are_numpys_on_a_vocabulary_too_large_to_keep(tmp_path):
    """Texts of this length are judged as they are."""
    model, ids = llama.llama(vocabulary=3000), texts(8, 128, 3000)
    noisy = with_noise(model, 0.05)
    report = verify(tmp_path, model, noisy, [llama.feed(each) for each in ids], "--max-error", "0.2")
    want, got = (kiln.stock_session(each).run(None, llama.feed(ids[:, 0]))[0] for each in (model, noisy))
    each = llama.divergences(want, got)
    log_p, log_q = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (want, got))
    loss = np.take_along_axis((log_p - log_q)[:, :-1], ids[:, 0, 1:, None], -1).mean()
    found = report["generation"]
    assert found["tokens"] == 8 * 128
    assert found["kl"] == pytest.approx(each.mean(), rel=0.005)
    assert found["kl_p99"] == pytest.approx(np.quantile(each, 0.99), rel=0.05)
    assert found["top1_agreement"] == pytest.approx((want.argmax(-1) == got.argmax(-1)).mean(), abs=0.002)
    assert found["perplexity_ratio"] == pytest.approx(np.exp(loss), rel=1e-4)


def test_a_fault_that_only_a_long_context_shows_is_not_verified(tmp_path):
    samples = [llama.feed(each) for each in texts(8, 128)]
    report = verify(tmp_path, llama.llama(), llama.llama(window=150), samples, "--max-error", "0.01")
    assert report["error"] < 1e-9
    assert report["verdict"] == "unproven"
    assert [probe["name"] for probe in report["probes"] if not probe["passed"]] == ["a context of 512 tokens"]


@pytest.mark.parametrize(("precision", "budget", "bits"), [("int4", 0.15, {4}), ("int8", 0.01, {8})])
def test_onnxruntime_gets_its_own_ops(tmp_path, precision, budget, bits):
    options = ("--precision", precision, "--metric", "kl", "--goal", "size", "--target", "onnxruntime")
    done = kiln.convert(tmp_path, llama.llama(window=20), prompts(), *options, *ALONE)
    assert done.verdict == "verified", done.stdout
    assert done.report["budget"] == budget
    assert len(done.report["probes"]) == 3
    assert done.report["generation"]["shares_cache"]
    result = onnx.load(done.output)
    own = [node for node in result.graph.node if node.domain]
    counts = Counter(node.op_type for node in own)
    assert counts == {
        "MatMulNBits": 11,
        "RotaryEmbedding": 4,
        "GroupQueryAttention": 2,
        "SkipSimplifiedLayerNormalization": 4,
    }
    assert [run["name"] for run in done.report["runs"]] == ["portable"]
    assert {each.i for node in own for each in node.attribute if each.name == "bits"} == bits
    assert sum(np.prod(each.dims) == 200 * 8 * min(bits) for each in result.graph.initializer) == 1


def test_kl_judges_any_models_class_scores(tmp_path):
    model = mlp()
    noisy, feeds = with_noise(model, 0.05), random_feeds(model, 32)
    report = verify(tmp_path, model, noisy, feeds, "--max-error", "0.01")
    want, got = (np.array([kiln.stock_session(m).run(None, f)[0] for f in feeds]) for m in (model, noisy))
    assert report["error"] == pytest.approx(llama.divergences(want, got).mean(), rel=1e-4)
    assert "generation" not in report
