"""What the front end tells a worker of how a checkpoint generates text."""

import pytest
from kiln_hf import generation
from kiln_hf.checkpoint import Checkpoint
from kiln_hf.tasks import TASKS, choose_task, refine_task
from support.hub import write_files

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
CONFIG = {"architectures": ["BartForConditionalGeneration"], "is_encoder_decoder": True, "bos_token_id": 0}
SPEECH = {"lang_to_id": {"<|en|>": 7, "<|de|>": 8}, "task_to_id": {"translate": 5, "transcribe": 6}}
SPEECH |= {"no_timestamps_token_id": 9}


def checkpoint(folder, config=None, rules=None, **files):
    files |= {"config.json": CONFIG | (config or {})} | ({"generation_config.json": rules} if rules else {})
    return Checkpoint(write_files(folder, files), None, False)


@pytest.fixture(scope="module")
def tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>")


def test_pieces_spell_the_text_even_where_tokens_split_a_character(tmp_path, tokenizer):
    pieces, text = generation.describe(checkpoint(tmp_path), tokenizer)["pieces"], "a café , 你好"
    tokens = [*tokenizer(text)["input_ids"], tokenizer.eos_token_id]
    assert "".join(pieces[token] for token in tokens).encode("latin-1").decode() == text


@pytest.mark.parametrize(
    ("rules", "field", "want"),
    [
        (SPEECH | {"forced_decoder_ids": [[1, None], [2, 6]]}, "forced", [[7, 8], [6], [9]]),
        (SPEECH | {"language": "German", "task": "translate"}, "forced", [[8], [5], [9]]),
        (SPEECH, "forced", [[7, 8], [9]]),
        ({"no_timestamps_token_id": 9, "forced_decoder_ids": [[1, 9]]}, "forced", [[9]]),
        ({"forced_bos_token_id": 0}, "forced", [[0]]),
        ({"max_length": 142}, "max_tokens", 141),
        ({"min_length": 56}, "min_tokens", 55),
        ({"bad_words_ids": [[4]], "suppress_tokens": [3]}, "suppressed", [3, 4]),
    ],
)
def test_the_rules_are_read_as_transformers_reads_them(tmp_path, tokenizer, rules, field, want):
    assert generation.describe(checkpoint(tmp_path, rules=rules), tokenizer)[field] == want


def test_the_task_follows_the_medium_the_configuration_and_the_prompts(tmp_path):
    both = checkpoint(tmp_path / "a", {"task_specific_params": {"summarization": {}, "translation": {}}})
    assert choose_task(both, None).name == "translation"
    assert refine_task(both, TASKS["translation"], ["Summarize: a", "summarize: b"]).name == "summarization"
    assert refine_task(both, TASKS["translation"], ["summarize: a", "b"]).name == "translation"
    summaries = checkpoint(tmp_path / "b", {"task_specific_params": {"summarization": {}}})
    assert choose_task(summaries, None).name == "summarization"
    speech = checkpoint(tmp_path / "c", **{"preprocessor_config.json": {"sampling_rate": 16000}})
    assert choose_task(speech, None) == choose_task(speech, "automatic-speech-recognition")
    assert choose_task(speech, None).name == "speech-to-text"
