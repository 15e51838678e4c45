"""Features beside WhisperFeatureExtractor's, and the padding of CTC batches, on real clips.

Usage: speech.py [MANIFEST]. The default is the manifest in PROMPTMIX_TEST_DATA.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from measure import real_datasets
from transformers import WhisperFeatureExtractor

from promptmix.speech.audio import load_audio
from promptmix.speech.ctc import bucket_by_duration
from promptmix.speech.features import log_mel, pad_features
from promptmix.speech.manifest import read_manifests
from promptmix.speech.options import SAMPLE_RATE

REPEATS = 3
CTC_BATCH_SIZE = 8


def cpu_seconds(extract: Callable[[np.ndarray], object], clips: list[np.ndarray]) -> float:
    """The least of several runs."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        for clip in clips:
            extract(clip)
        times.append(time.process_time() - start)
    return min(times)


def compare_features(clips: list[np.ndarray]) -> None:
    # Threads that wait for each other would add to the baseline's CPU time.
    torch.set_num_threads(1)
    extractor = WhisperFeatureExtractor()

    def whisper(clip: np.ndarray) -> np.ndarray:
        return extractor(clip, sampling_rate=SAMPLE_RATE)["input_features"]

    def padded(clip: np.ndarray) -> np.ndarray:
        return pad_features([log_mel(clip)])[0]

    audio = sum(map(len, clips)) / SAMPLE_RATE
    difference = max(np.abs(whisper(clip) - padded(clip)).max() for clip in clips)
    print(f"{len(clips)} clips, {audio:.0f} s. Largest difference: {difference:.1e}\n")
    methods = {"WhisperFeatureExtractor": whisper, "log_mel, padded": padded, "log_mel": log_mel}
    seconds = {name: cpu_seconds(extract, clips) for name, extract in methods.items()}
    print("| Features | Audio-seconds per CPU-second | Share of the extractor's time |")
    print("|---|---|---|")
    for name, used in seconds.items():
        print(f"| {name} | {audio / used:,.0f} | {used / seconds['WhisperFeatureExtractor']:.2f} |")


def compare_padding(lengths: list[int]) -> None:
    print(f"\n| Buckets | Padding in batches of {CTC_BATCH_SIZE} |\n|---|---|")
    for buckets in (1, 4, 8):
        batches = bucket_by_duration(lengths, CTC_BATCH_SIZE, buckets, key=0)
        cells = sum(len(batch) * max(lengths[row] for row in batch) for batch in batches)
        print(f"| {buckets} | {1 - sum(lengths) / cells:.0%} |")


def main(path: str | None = None) -> None:
    entries = read_manifests([path or real_datasets().parent / "speech/manifest.json"]).entries
    clips = [load_audio(e.variant().path, e.offset, e.variant().duration) for e in entries]
    compare_features(clips)
    compare_padding(list(map(len, clips)))


if __name__ == "__main__":
    main(*sys.argv[1:])
