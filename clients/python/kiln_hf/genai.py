"""The file from which onnxruntime-genai loads a language model's folder."""

from typing import Any

from .checkpoint import MODEL, Checkpoint
from .graph import Graph
from .language import PAST, context_length

FILE = "genai_config.json"
LONGEST_TEXT = 4096  # Its default for a text, which it makes room for.


def describe(checkpoint: Checkpoint, graph: Graph, rules: dict[str, Any]) -> dict[str, Any]:
    """`rules` are generation.describe's. The graph says all that the type of model would."""
    config, context = checkpoint.config, context_length(checkpoint) or LONGEST_TEXT
    keys = [graph.shapes[name] for name in graph.inputs if name.startswith(PAST) and name.endswith(".key")]
    _, shared_heads, _, head_size = keys[0] if keys else [0] * 4
    heads = config.get("num_attention_heads") or config.get("n_head") or shared_heads
    inputs = {name: name for name in ("input_ids", "attention_mask", "position_ids") if name in graph.inputs}
    decoder: dict[str, Any] = {
        "filename": MODEL,
        "session_options": {"provider_options": []},
        "head_size": head_size,
        "hidden_size": config.get("hidden_size") or heads * head_size,
        "num_attention_heads": heads,
        "num_key_value_heads": shared_heads,
        "num_hidden_layers": len(keys),
        "inputs": inputs | {"past_key_names": f"{PAST}.%d.key", "past_value_names": f"{PAST}.%d.value"},
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
    }
    model = {"type": "decoder", "vocab_size": config.get("vocab_size", len(rules["pieces"]))}
    model |= {"context_length": context, "bos_token_id": config.get("bos_token_id") or 0}
    model |= {"eos_token_id": rules["end"] or [rules["pad"]], "pad_token_id": rules["pad"]}
    search = {
        "do_sample": False,
        "max_length": min(context, LONGEST_TEXT),
        "past_present_share_buffer": False,  # The worker turns it on where the verdict covers that.
    }
    search["repetition_penalty"] = rules["repetition_penalty"]
    return {"model": model | {"decoder": decoder}, "search": search}
