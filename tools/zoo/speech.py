"""Synthesised speech, and the models that hear it."""

from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import numpy as np
import piper
import scipy.signal
from zoo import text
from zoo.catalogue import Part

VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
RATE = 16000


def utterances(part: Part, count: int) -> list[np.ndarray]:
    """The first `count` of the part's sentences, spoken."""
    voice = piper.PiperVoice.load(
        huggingface_hub.hf_hub_download(*VOICE), huggingface_hub.hf_hub_download(VOICE[0], VOICE[1] + ".json")
    )
    without_randomness = piper.SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return [
        scipy.signal.resample_poly(chunk.audio_float_array, RATE, chunk.sample_rate)
        for sentence in text.sentences(part)[:count]
        for chunk in voice.synthesize(sentence, without_randomness)
    ]


def recording(part: Part, spoken: list[np.ndarray]) -> np.ndarray:
    """Joins them at various volumes, with pauses and noise."""
    pieces = [piece for each in spoken for piece in (each * part.rng.uniform(0.1, 0.6), np.zeros(2 * RATE))]
    audio = np.concatenate(pieces)
    return (audio + part.rng.normal(0, 0.003, audio.shape)).astype(np.float32)


def whisper_encoder(path: Path) -> Callable[[Part], list]:
    """A sample is up to 30 seconds of a few sentences, in any order."""
    import transformers
    from zoo import exported

    repository = "openai/whisper-tiny"
    model = transformers.WhisperModel.from_pretrained(repository, attn_implementation="eager").encoder
    extract = transformers.WhisperFeatureExtractor.from_pretrained(repository)

    def feed(audio: np.ndarray) -> dict[str, np.ndarray]:
        return {"input_features": extract(audio, sampling_rate=RATE, return_tensors="np").input_features}

    axes = [{name: {0: "batch"}} for name in ("input_features", "last_hidden_state")]
    exported.export(path, model, exported.last_hidden_state, feed(np.zeros(RATE, np.float32)), *axes)

    def feeds(part: Part) -> list:
        spoken = utterances(part, 4)
        orders = [part.rng.permutation(len(spoken))[: part.rng.integers(1, 5)] for _ in range(part.count)]
        return [feed(recording(part, [spoken[i] for i in order])) for order in orders]

    return feeds
