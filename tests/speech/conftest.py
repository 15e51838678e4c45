import json

import numpy as np
import pytest


@pytest.fixture
def tone():
    def make(seconds=1.0, rate=16_000, hertz=440):
        times = np.arange(round(seconds * rate)) / rate
        return (0.5 * np.sin(2 * np.pi * hertz * times)).astype(np.float32)

    return make


@pytest.fixture
def write_audio(tmp_path):
    import soundfile

    def write(name, samples, rate=16_000, subtype=None):
        soundfile.write(tmp_path / name, samples, rate, subtype)
        return tmp_path / name

    return write


@pytest.fixture
def write_manifest(tmp_path):
    """Writes a Jasper manifest. An entry is a duration, or the keys that differ from a 1 s clip."""

    def write(*entries, name="manifest.json"):
        records = []
        for number, entry in enumerate(entries):
            keys = entry if isinstance(entry, dict) else {"original_duration": entry}
            duration = keys.get("original_duration", 1.0)
            files = [{"fname": f"{number}.wav", "duration": duration, "speed": 1.0}]
            records.append({"transcript": "hi", "original_duration": 1.0, "files": files} | keys)
        (tmp_path / name).write_text(json.dumps(records))
        return tmp_path / name

    return write
