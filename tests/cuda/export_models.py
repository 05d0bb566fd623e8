"""Writes tiny models of random weights, as PyTorch exports them: FOLDER/NAME/{model.onnx,samples}.

It needs the zoo's environment, and downloads nothing.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from support.graphs import save_feeds
from zoo.exported import TOKENS, _decode, export, last_hidden_state, logits

WIDTH, HEADS, VOCABULARY, SAMPLES = 32, 2, 50, 16
SIZES = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1, "intermediate_size": 64}
RNG = np.random.default_rng(0)


def tokens(length):
    mask = np.ones((2, length), np.int64)
    mask[0, -2:] = 0
    return {"input_ids": RNG.integers(0, VOCABULARY, (2, length)), "attention_mask": mask}


def bert(path, attention, dynamo=False):
    config = transformers.BertConfig(
        **SIZES, vocab_size=VOCABULARY, max_position_embeddings=16, attn_implementation=attention
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    feeds = [tokens(6) for _ in range(SAMPLES)]
    export(path, model, last_hidden_state, feeds[0], dict.fromkeys(feeds[0], TOKENS), {"y": TOKENS}, dynamo)
    return feeds


def gpt2(path):
    config = transformers.GPT2Config(
        n_embd=WIDTH,
        n_head=HEADS,
        n_layer=1,
        n_positions=16,
        vocab_size=VOCABULARY,
        attn_implementation="eager",
    )
    slots = ("key", "value")

    def feed(past, length):
        shape = (2, HEADS, past, WIDTH // HEADS)
        return {
            "input_ids": RNG.integers(0, VOCABULARY, (2, length)),
            "attention_mask": np.ones((2, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (2, 1)),
        } | {f"past.{slot}": RNG.standard_normal(shape, np.float32) for slot in slots}

    inputs = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
    inputs |= {f"past.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = {"logits": TOKENS} | {f"present.{slot}": {0: "batch", 2: "total"} for slot in slots}
    export(path, transformers.GPT2LMHeadModel(config), _decode, feed(2, 3), inputs, outputs)
    return [feed(0, 5) if i % 2 else feed(4, 1) for i in range(SAMPLES)]


def classifier(path, model, dynamo=False):
    feeds = [{"pixel_values": RNG.standard_normal((2, 3, 16, 16), np.float32)} for _ in range(SAMPLES)]
    export(path, model.eval(), logits, feeds[0], {"pixel_values": {0: "batch"}}, {"y": {0: "batch"}}, dynamo)
    return feeds


def vit(path, **options):
    config = transformers.ViTConfig(**SIZES, image_size=16, patch_size=8, num_labels=10)
    return classifier(path, transformers.ViTForImageClassification(config), **options)


def resnet(path):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[64, 64], depths=[1, 1], num_labels=10)
    return classifier(path, transformers.ResNetForImageClassification(config))


MODELS = {
    "bert-eager": lambda path: bert(path, "eager"),
    "bert-sdpa": lambda path: bert(path, "sdpa"),
    "bert-dynamo": lambda path: bert(path, "sdpa", dynamo=True),
    "gpt2": gpt2,
    "vit": vit,
    "resnet": resnet,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for name, write in MODELS.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True)
        save_feeds(write(folder / "model.onnx"), folder / "samples")
