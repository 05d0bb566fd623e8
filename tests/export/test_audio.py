"""Sound as people save it."""

import numpy as np
import pytest
import soundfile
from kiln_hf.media import read_audio


def test_stereo_at_another_rate_keeps_its_pitch(tmp_path):
    tone = np.sin(2 * np.pi * 440 * np.arange(88200) / 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([tone, 0 * tone], 1), 44100)
    wave, is_cut = read_audio(tmp_path / "a.wav", 16000, 1)
    assert is_cut and len(wave) == 16000 and np.abs(np.fft.rfft(wave)).argmax() == 440
    assert wave[1000:-1000].max() == pytest.approx(0.5, abs=0.01)
