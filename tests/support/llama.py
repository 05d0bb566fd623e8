"""Tiny random decoders, spelled as Optimum exports the Llama family, and their checkpoint's folder."""

import json

import numpy as np
from support.graphs import Graph, save_model

WIDTH, HIDDEN, HEADS, KV_HEADS, SIZE, LAYERS = 64, 96, 4, 2, 16, 2
END = np.iinfo(np.int64).max
WORDS = ["<s>", "</s>", "<unk>", "user", "assistant", *(f"w{i}" for i in range(195))]


def _norm(g, x):
    mean = g.ReduceMean(g.Pow(x, 2.0), axes=[-1])
    gain = 1 + 0.1 * g.rng.standard_normal(WIDTH, np.float32)
    return g.Mul(gain, g.Mul(x, g.Div(1.0, g.Sqrt(g.Add(mean, 1e-5)))))


def _heads(g, x, count):
    split = g.Reshape(g.MatMul(x, g.weight(WIDTH, count * SIZE)), [0, 0, count, SIZE])
    return g.Transpose(split, perm=[0, 2, 1, 3])


def _turn(g, x, interleaved):
    if not interleaved:
        first, second = g.Slice(x, [0], [SIZE // 2], [3]), g.Slice(x, [SIZE // 2], [END], [3])
        return g.Concat(g.Neg(second), first, axis=-1)
    even, odd = (g.Slice(x, [start], [END], [3], [2]) for start in (0, 1))
    pairs = g.Concat(g.Unsqueeze(g.Neg(odd), [-1]), g.Unsqueeze(even, [-1]), axis=-1)
    return g.Reshape(pairs, [0, 0, 0, SIZE])


def _repeat(g, x):
    batch, length = (g.Slice(g.Shape(x), [axis], [axis + 1]) for axis in (0, 2))
    shape = g.Concat(batch, [KV_HEADS], [HEADS // KV_HEADS], length, [SIZE], axis=0)
    return g.Reshape(g.Expand(g.Unsqueeze(x, [2]), shape), g.Concat(batch, [HEADS], length, [SIZE], axis=0))


def _seen(g, ids, mask, window):
    past = g.Gather(g.Shape("past_key_values.0.key"), 2)
    total = g.Add(past, g.Gather(g.Shape(ids), 1))
    keys, queries = g.Range(0, total, 1), g.Unsqueeze(g.Range(past, total, 1), [1])
    seen = g.LessOrEqual(keys, queries)
    if window:
        seen = g.And(seen, g.Greater(keys, g.Sub(queries, window)))
    return g.And(seen, g.Unsqueeze(g.Cast(mask, to=9), [1, 2]))


def llama(vocabulary=200, tied=True, interleaved=False, window=0, seed=0):
    g = Graph(seed)
    ids = g.input("input_ids", ["batch", "length"], np.int64)
    mask = g.input("attention_mask", ["batch", "total"], np.int64)
    positions = g.input("position_ids", ["batch", "length"], np.int64)
    table = g.weight(vocabulary, WIDTH, scale=0.15, name="table")
    x, seen = g.Gather(table, ids), _seen(g, ids, mask, window)

    rates = (1e4 ** -np.linspace(0, 1, SIZE // 2, endpoint=False)).astype(np.float32)
    angles = g.Mul(g.Cast(g.Unsqueeze(positions, [2]), to=1), np.repeat(rates, 1 + interleaved))
    angles = angles if interleaved else g.Concat(angles, angles, axis=-1)
    cos, sin = g.Unsqueeze(g.Cos(angles), [1]), g.Unsqueeze(g.Sin(angles), [1])

    presents = {}
    for layer in range(LAYERS):
        h = _norm(g, x)
        q, k, v = (_heads(g, h, count) for count in (HEADS, KV_HEADS, KV_HEADS))
        q, k = (g.Add(g.Mul(each, cos), g.Mul(_turn(g, each, interleaved), sin)) for each in (q, k))
        for name, new in (("key", k), ("value", v)):
            past = g.input(f"past_key_values.{layer}.{name}", ["batch", KV_HEADS, "past", SIZE])
            presents[f"present.{layer}.{name}"] = g.Concat(past, new, axis=-2)
        k, v = list(presents.values())[-2:]
        own = g.Slice(seen, [0], g.Unsqueeze(g.Gather(g.Shape(k), 2), [0]), [3])
        scores = g.Mul(g.MatMul(q, g.Transpose(_repeat(g, k), perm=[0, 1, 3, 2])), SIZE**-0.5)
        weights = g.Softmax(g.Add(scores, g.Where(own, 0.0, np.finfo(np.float32).min)), axis=-1)
        rows = g.Concat(g.Slice(g.Shape(h), [0], [2]), [-1], axis=0)
        mixed = g.Reshape(g.Transpose(g.MatMul(weights, _repeat(g, v)), perm=[0, 2, 1, 3]), rows)
        x = g.Add(x, g.MatMul(mixed, g.weight(WIDTH, WIDTH)))
        h = _norm(g, x)
        gate = g.MatMul(h, g.weight(WIDTH, HIDDEN))
        hidden = g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.MatMul(h, g.weight(WIDTH, HIDDEN)))
        x = g.Add(x, g.MatMul(hidden, g.weight(HIDDEN, WIDTH)))

    head = g.Transpose(table) if tied else g.weight(WIDTH, vocabulary, scale=0.15)
    g.output(g.MatMul(_norm(g, x), head), ["batch", "length", vocabulary], name="logits")
    for name, value in presents.items():
        g.output(value, ["batch", KV_HEADS, "total", SIZE], name=name)
    return g.model()


def feed(ids, mask=None, cache=None):
    """For a batch of token ids. `cache` is the rest of an earlier run's outputs."""
    ids = np.asarray(ids, np.int64)
    cache = cache or [np.zeros((len(ids), KV_HEADS, 0, SIZE), np.float32)] * (2 * LAYERS)
    mask = np.ones((len(ids), cache[0].shape[2] + ids.shape[1]), np.int64) if mask is None else mask
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
    names = [f"past_key_values.{layer}.{name}" for layer in range(LAYERS) for name in ("key", "value")]
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions} | dict(
        zip(names, cache, strict=True)
    )


def _log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergences(want, got):
    """KL(want ‖ got) for each row of logits."""
    log_p, log_q = _log_softmax(want), _log_softmax(got)
    return (np.exp(log_p) * (log_p - log_q)).sum(-1)


def save_checkpoint(folder, model):
    """With its own ONNX file, so that no PyTorch is needed, and a chat template."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    save_model(model, folder / "onnx" / "model.onnx")
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": len(WORDS)}
    config |= {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    config |= {"num_hidden_layers": LAYERS, "max_position_embeddings": 1024}
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": 0, "eos_token_id": 1}))
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "<s> {% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
    template += "{% if add_generation_prompt %}assistant{% endif %}"
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template, **special).save_pretrained(folder)
    return folder
