"""Conversations to packed batches, as a plain script would make them. It checks nothing.

Takes a JSON Lines file and a model's folder, whose chat template writes ChatML.
"""

import bisect
import json
import sys
from pathlib import Path

import fastokens
import minijinja
import numpy as np

LENGTH, BATCH_SIZE, AT_ONCE = 2048, 8, 4096

rows, model = Path(sys.argv[1]), Path(sys.argv[2])
tokenizer = fastokens.Tokenizer.from_json_str((model / "tokenizer.json").read_text())
templates = {"chat": (model / "chat_template.jinja").read_text()}
jinja = minijinja.Environment(templates=templates, trim_blocks=True, lstrip_blocks=True)
jinja.add_filter("tojson", lambda value: json.dumps(value, ensure_ascii=False))
*header, end = np.frombuffer(
    tokenizer.encode_batch_flat(["<|im_start|>assistant\n<|im_end|>"])[0], np.int32
)


def encode(lines):
    texts = [jinja.render_template("chat", **json.loads(line)) for line in lines]
    ids, offsets = tokenizer.encode_batch_flat(texts)
    ids, offsets = np.frombuffer(ids, np.int32), np.frombuffer(offsets, np.int64)
    starts, ends = np.flatnonzero(ids == header[0]), np.flatnonzero(ids == end)
    starts = starts[ids[starts + 1] == header[1]]
    edges = np.zeros(len(ids) + 1, np.int8)
    # The header's line feed may be one token with the start of the answer.
    edges[starts + len(header)], edges[ends[ends.searchsorted(starts)] + 1] = 1, -1
    labels = np.where(edges[:-1].cumsum(dtype=np.int8), ids, -100)
    return ids, labels, offsets[:-1].tolist(), np.minimum(np.diff(offsets), LENGTH).tolist()


def best_fit(lengths):
    packed, free = [], []
    for number in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        place = bisect.bisect_left(free, (lengths[number], 0))
        room, row = free.pop(place) if place < len(free) else (LENGTH, len(packed))
        if row == len(packed):
            packed.append([])
        packed[row].append(number)
        bisect.insort(free, (room - lengths[number], row))
    return packed


def batches():
    lines = rows.read_bytes().splitlines()
    np.random.default_rng(0).shuffle(lines)
    for first in range(0, len(lines), AT_ONCE):
        ids, labels, starts, lengths = encode(lines[first : first + AT_ONCE])
        packed = best_fit(lengths)
        for top in range(0, len(packed), BATCH_SIZE):
            batch = np.zeros((4, BATCH_SIZE, LENGTH), np.int64)
            batch[1] = -100
            for row, numbers in enumerate(packed[top : top + BATCH_SIZE]):
                at = 0
                for segment, number in enumerate(numbers, 1):
                    size, start = lengths[number], starts[number]
                    cell = batch[:, row, at : at + size]
                    cell[0], cell[1] = ids[start : start + size], labels[start : start + size]
                    cell[2], cell[3], at = np.arange(size), segment, at + size
            yield dict(
                zip(("input_ids", "labels", "position_ids", "segment_ids"), batch, strict=True)
            )


totals = np.zeros(3, np.int64)
for batch in batches():
    real = batch["segment_ids"] > 0
    totals += real.size, np.count_nonzero(real), batch["input_ids"].sum(where=real)
print(*totals)
