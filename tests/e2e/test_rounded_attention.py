"""Lowering lets an attention round only where int8 layers feed it."""

import onnx
import pytest
from support import kiln
from support.graphs import encoder, random_feeds


@pytest.mark.parametrize(
    "options, rounds", [((), True), (("--keep-ops", "Attention"), False), (("--precision", "fp16"), False)]
)
def test_only_attention_after_int8_layers_may_round(tmp_path, options, rounds):
    model = encoder(width=32, heads=1)
    feeds = random_feeds(model, 16, batch=1, length=64)
    done = kiln.convert(
        tmp_path, model, feeds, "--goal", "size", "--max-error", 0.1, "--device", "cpu", *options
    )
    assert done.verdict == "verified", done.stdout + done.stderr
    (node,) = (node for node in onnx.load(done.output).graph.node if node.op_type.startswith("Attention"))
    assert any(attribute.name == "may_round" for attribute in node.attribute) == rounds
