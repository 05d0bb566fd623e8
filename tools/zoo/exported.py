"""Pretrained models from the Hugging Face hub, exported with PyTorch."""

import warnings

import numpy as np
import torch
import transformers
from support.kiln import stock_session
from tokenizers import Tokenizer
from zoo import images, text

BERT = "google-bert/bert-base-uncased"
TOKENS = {0: "batch", 1: "length"}


class Positional(torch.nn.Module):
    """Gives a model the flat lists of inputs and outputs that an exporter wants."""

    def __init__(self, model, call, names):
        super().__init__()
        self.model, self.call, self.names = model, call, names

    def forward(self, *inputs):
        return self.call(self.model, **dict(zip(self.names, inputs, strict=True)))


def export(path, model, call, example, inputs, outputs, dynamo=False):
    """Exports `call(model, **example)`. `inputs` and `outputs` map names to their dynamic axes.

    The dynamo exporter takes the model as it is, so `call` must only unwrap the model's result.
    """
    tensors = {name: torch.from_numpy(example[name]) for name in inputs}
    if dynamo:
        options = {"kwargs": tensors, "dynamic_shapes": inputs, "opset_version": 18, "external_data": False}
    else:
        model = Positional(model, call, list(inputs)).eval()
        options = {"args": tuple(tensors.values()), "dynamic_axes": inputs | outputs, "opset_version": 17}
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, f=path, dynamo=dynamo, verbose=False, **names, **options)


def last_hidden_state(model, **inputs):
    return model(**inputs).last_hidden_state


def logits(model, **inputs):
    return model(**inputs).logits


def _export_encoder(path, model, call, input_names, outputs, dynamo=False):
    tokenizer = Tokenizer.from_pretrained(BERT)
    # The example is padded: a tracer would otherwise find the mask needless and drop it.
    example = text.encode(tokenizer, ["A short one.", "And one that is a little longer."])
    export(path, model, call, example, dict.fromkeys(input_names, TOKENS), outputs, dynamo)

    def feeds(part):
        encoded = [text.encode(tokenizer, batch) for batch in text.batches(part)]
        return [{name: feed[name] for name in input_names} for feed in encoded]

    return feeds


def bert(path, layers=12, attention="eager", dynamo=False):
    """With fewer layers, the first ones of the real model."""
    transformers.logging.set_verbosity_error()
    model = transformers.BertModel.from_pretrained(
        BERT, num_hidden_layers=layers, attn_implementation=attention, add_pooling_layer=False
    )
    names = ["input_ids", "attention_mask", "token_type_ids"]
    return _export_encoder(path, model, last_hidden_state, names, {"last_hidden_state": TOKENS}, dynamo)


def distilbert_sst2(path):
    """Shares BERT's vocabulary."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", attn_implementation="sdpa"
    )
    return _export_encoder(path, model, logits, ["input_ids", "attention_mask"], {"logits": {0: "batch"}})


def reranker(path):
    """Scores a query beside a passage. It shares BERT's vocabulary."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "cross-encoder/ms-marco-MiniLM-L6-v2", attn_implementation="eager"
    )
    names = ["input_ids", "attention_mask", "token_type_ids"]
    _export_encoder(path, model, logits, names, {"logits": {0: "batch"}})
    return lambda part: text.mixed_batches(Tokenizer.from_pretrained(BERT), part, 4, 128, pairs=True)


def _decode(model, input_ids, attention_mask, position_ids, **past):
    tensors = list(past.values())
    cache = transformers.DynamicCache(list(zip(tensors[::2], tensors[1::2], strict=True)))
    # Transformers builds its causal mask with vmap, which cannot be traced.
    positions = torch.arange(attention_mask.shape[1])
    visible = (positions <= positions[tensors[0].shape[2] :, None]) & attention_mask[:, None, None, :].bool()
    mask = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
    result = model(input_ids, past_key_values=cache, attention_mask=mask, position_ids=position_ids)
    return result.logits, *(t for layer in result.past_key_values.layers for t in (layer.keys, layer.values))


def distilgpt2(path):
    """One sample in four is a prompt with an empty cache. The rest are one step after a prompt."""
    repository = "distilbert/distilgpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(repository, attn_implementation="eager")
    tokenizer = Tokenizer.from_pretrained(repository)
    config = model.config
    slots = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]

    def zeros(length):
        return [
            np.zeros((1, config.n_head, length, config.n_embd // config.n_head), np.float32) for _ in slots
        ]

    def feed(ids, past):
        start = past[0].shape[2]
        return {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, start + len(ids)), np.int64),
            "position_ids": np.arange(start, start + len(ids), dtype=np.int64)[None],
        } | {f"past.{slot}": tensor for slot, tensor in zip(slots, past, strict=True)}

    inputs = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
    inputs |= {f"past.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = {"logits": TOKENS} | {f"present.{slot}": {0: "batch", 2: "total"} for slot in slots}
    export(path, model, _decode, feed([1, 2, 3], zeros(2)), inputs, outputs)
    session = stock_session(path)

    def sample(i, sentence):
        ids = tokenizer.encode(sentence).ids
        cut = len(ids) * 2 // 3
        prompt = feed(ids[:cut], zeros(0))
        return prompt if i % 4 == 3 else feed([ids[cut]], session.run(None, prompt)[1:])

    return lambda part: [sample(*pair) for pair in enumerate(text.sentences(part)[: part.count])]


def t5_small(path):
    """Encoder and decoder in one graph. The decoder reads the start of the model's own translation."""
    repository = "google-t5/t5-small"
    model = transformers.T5ForConditionalGeneration.from_pretrained(repository)
    tokenizer = Tokenizer.from_pretrained(repository)

    def translating(sentences):
        source = text.encode(tokenizer, [f"translate English to German: {each}" for each in sentences])
        ids, mask = source["input_ids"], source["attention_mask"]
        target = model.generate(
            torch.from_numpy(ids), attention_mask=torch.from_numpy(mask), max_new_tokens=7
        )
        return {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": target.numpy()}

    def call(model, **inputs):
        return logits(model, use_cache=False, **inputs)

    target = {0: "batch", 1: "target_length"}
    inputs = {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": target}
    example = translating(["A short one.", "And one that is a little longer."])
    export(path, model, call, example, inputs, {"logits": target})
    return lambda part: [translating(batch) for batch in text.batches(part)]


def _export_classifier(path, repository, mean, deviation):
    model = transformers.AutoModelForImageClassification.from_pretrained(
        repository, attn_implementation="eager"
    )
    example = {"pixel_values": np.zeros((2, 3, 224, 224), np.float32)}
    export(path, model, logits, example, {"pixel_values": {0: "batch"}}, {"logits": {0: "batch"}})
    return lambda part: [
        {"pixel_values": images.to_tensor(crop, mean, deviation)}
        for crop in images.photograph_crops(part, 224)
    ]


def vit_base(path):
    return _export_classifier(path, "google/vit-base-patch16-224", 0.5, 0.5)


def resnet_50(path):
    return _export_classifier(path, "microsoft/resnet-50", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
