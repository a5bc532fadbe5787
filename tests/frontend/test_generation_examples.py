"""The chat and the transcription, with Hugging Face's weights, which the first run downloads."""

import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import transformers

from kernel_projects import python_environment

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.exhaustive


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_chat_starts_again_without_torch(monkeypatch, capsys, tmp_path):
    options = ["--tokens=8", "--length=128", f"--folder={tmp_path}"]
    run_example(monkeypatch, "generate.py", *options)
    assert capsys.readouterr().out.startswith("The capital of France is Paris")

    script = "import runpy, sys; sys.modules['torch'] = None; "
    script += f"runpy.run_path({str(EXAMPLES / 'generate.py')!r}, run_name='__main__')"
    ran = subprocess.run(
        [sys.executable, "-c", script, *options],
        input="What is the capital of Italy?\nAnd of Spain?\n",
        env=python_environment(),
        capture_output=True,
        text=True,
    )
    expected = ["The capital of Italy is Rome.", "The capital of Spain is Madrid."]
    assert [
        line[: len(each)] for line, each in zip(ran.stdout.splitlines(), expected, strict=True)
    ] == expected, ran.stderr


@pytest.mark.filterwarnings("ignore")
def test_whisper_gives_the_tokens_of_transformers(monkeypatch, capsys, tmp_path):
    """Noise stands in for speech: Whisper hears a word or two in it."""
    noise = np.random.default_rng(0).normal(0, 100, 44_100)
    with wave.open(path := str(tmp_path / "noise.wav"), "wb") as file:
        file.setparams((1, 2, 22_050, 0, "NONE", ""))
        file.writeframes(noise.astype("<i2").tobytes())
    samples = run_example(monkeypatch, "transcribe.py", path, "--ids")["read_wav"](path)

    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    expected = model.generate(features)[0].tolist()
    assert 0 < len(expected) < 20
    assert list(map(int, capsys.readouterr().out.splitlines()[0].split())) == expected
