"""A tiny encoder and decoder, laid out as Optimum exports them, that translates word by word."""

import numpy as np
import onnx
from onnx import numpy_helper, parser
from support.hub import VOCABULARY, WORDS, write_files, write_tokenizer

WIDTH, START, END = 128, VOCABULARY.index("[CLS]"), VOCABULARY.index("[SEP]")
TOKENS = [*VOCABULARY, *(f"<b>secret{index}" for index in range(len(WORDS)))]
HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
KEYS, VALUES = "past_key_values.0.decoder.key", "past_key_values.0.encoder.value"

ENCODER = f"""{HEADER} encoder (int64[b, s] input_ids, int64[b, s] attention_mask)
    => (float[b, s, {WIDTH}] last_hidden_state) {{
    embedded = Gather(table, input_ids)
    last_hidden_state = MatMul(embedded, mix)
}}"""

# Step t reads the source's token t + 1, and is disturbed by the token that it was fed.
BRANCH = """{0} () => (float[b, n, v] {0}_logits, float[b, 1, m, w] {0}_keys, float[b, 1, s, w] {0}_given) {{
    {0}_embedded = Gather(table, input_ids)
    {1}
    {0}_length = Shape<start = 2, end = 3>({0}_keys)
    {0}_count = Shape<start = 1>(input_ids)
    {0}_first = Sub({0}_length, {0}_count)
    {0}_steps = Slice(steps, {0}_first, {0}_length)
    {0}_source = Shape<start = 1>(encoder_attention_mask)
    {0}_last = Sub({0}_source, one)
    {0}_places = Min({0}_steps, {0}_last)
    {0}_read = Gather<axis = 2>({0}_values, {0}_places)
    {0}_flat = Squeeze({0}_read, one)
    {0}_hidden = Add({0}_flat, {0}_key)
    {0}_logits = MatMul({0}_hidden, head)
}}"""
FIRST = """first_key = MatMul(first_embedded, key)
    first_keys = Unsqueeze(first_key, one)
    first_value = MatMul(encoder_hidden_states, value)
    first_values = Unsqueeze(first_value, one)
    first_given = Identity(first_values)"""
LATER = f"""later_raised = Add(later_embedded, spike)
    later_key = MatMul(later_raised, key)
    later_new = Unsqueeze(later_key, one)
    later_keys = Concat<axis = 2>("{KEYS}", later_new)
    later_values = Identity("{VALUES}")
    later_given = Slice(later_values, one, one, two)"""
DECODER = f"""{HEADER} decoder (int64[b, s] encoder_attention_mask, int64[b, n] input_ids,
    float[b, s, {WIDTH}] encoder_hidden_states, float[b, 1, p, {WIDTH}] "{KEYS}",
    float[b, 1, q, {WIDTH}] "{VALUES}", bool[1] use_cache_branch)
    => (float[b, n, {len(TOKENS)}] logits, float[b, 1, m, {WIDTH}] "present.0.decoder.key",
        float[b, 1, r, {WIDTH}] "present.0.encoder.value") {{
    logits, "present.0.decoder.key", "present.0.encoder.value" = If(use_cache_branch) <
        then_branch = {BRANCH.format("later", LATER)}, else_branch = {BRANCH.format("first", FIRST)}>
}}"""


def _save(path, text, weights):
    model = parser.parse_model(text)
    for name, array in weights.items():
        array = np.asarray(array)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype(np.float32 if array.dtype.kind == "f" else np.int64), name)
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def translator_checkpoint(folder, disturbance=0.3, spike=0.0):
    """`spike` is added to a channel that fp32 ignores, in the cached steps alone."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(len(TOKENS), WIDTH)) / np.sqrt(WIDTH)
    mix, value, key = (np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0] for _ in range(3))
    key[0] = 0
    sources = [END, *map(VOCABULARY.index, WORDS)]
    head = np.zeros((WIDTH, len(TOKENS)))
    head[:, [END, *range(len(VOCABULARY), len(TOKENS))]] = 10 * (table @ mix @ value)[sources].T
    _save(folder / "onnx/encoder_model.onnx", ENCODER, {"table": table, "mix": mix})
    weights = {"table": table, "key": key * disturbance, "value": value, "head": head}
    weights |= {"spike": np.eye(WIDTH)[0] * spike, "steps": np.arange(1, 64), "one": [1], "two": [2]}
    _save(folder / "onnx/decoder_model_merged.onnx", DECODER, weights)

    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}
    rules = {"decoder_start_token_id": START, "eos_token_id": END, "pad_token_id": 0, "max_length": 48}
    files = {"config.json": config, "generation_config.json": rules, "vocab.txt": "\n".join(TOKENS)}
    return write_files(write_tokenizer(folder), files)


def translate(encoder, decoder, text):
    """Greedy decoding in NumPy, on two sessions. Returns the words."""
    ids = np.array([[START, *map(VOCABULARY.index, text.split()), END]])
    feed = {"encoder_attention_mask": np.ones_like(ids)}
    feed["encoder_hidden_states"] = encoder.run(
        None, {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    )[0]
    feed[KEYS] = feed[VALUES] = np.zeros((1, 1, 0, WIDTH), np.float32)
    tokens = [START]
    while tokens[-1] != END and len(tokens) < 48:
        feed |= {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([len(tokens) > 1])}
        logits, feed[KEYS], values = decoder.run(None, feed)
        feed[VALUES] = feed[VALUES] if len(tokens) > 1 else values
        tokens.append(int(logits.argmax()))
    return [TOKENS[token] for token in tokens[1:] if token != END]
