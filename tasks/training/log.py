"""A run's log: progress lines and TensorBoard events."""

import os
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

# PyTorch's SummaryWriter would import TensorFlow, which is installed beside it.
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ..system.progress import status
from .counts import padding_share
from .state import Evaluation

_SECONDS_BETWEEN_LINES = 10


class Log:
    def __init__(self, folder: Path, start: int, steps: int) -> None:
        folder.mkdir(exist_ok=True)
        path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._records = RecordWriter(path.open("wb"))
        self._write(file_version="brain.Event:2")
        # Makes TensorBoard forget the steps that a killed run made after its last checkpoint.
        self._write(step=start and start + 1, session_log=SessionLog(status=SessionLog.START))
        self._start, self._steps = start, steps
        self._began = self._printed = time.monotonic()
        self._unprinted: list[float] = []

    def close(self) -> None:
        self._records.close()

    def step(
        self,
        step: int,
        update: Mapping[str, float],
        counts: Mapping[str, int],
        losses: Mapping[str, float],
    ) -> None:
        """`counts` are of this step alone, as are `losses`, which are by dataset."""
        scalars = {f"train/{name}": value for name, value in update.items()}
        scalars |= {f"training_loss/{dataset}": loss for dataset, loss in losses.items()}
        for name, count in counts.items():
            if name.endswith("padding"):
                scalars[f"data/{name}_share"] = padding_share(counts, name.removesuffix("padding"))
            else:
                scalars[f"data/{name}"] = count
        self._write_scalars(step, scalars)

        self._unprinted.append(update["loss"])
        now = time.monotonic()
        if step in (self._start + 1, self._steps) or now - self._printed >= _SECONDS_BETWEEN_LINES:
            pace = (now - self._began) / (step - self._start)
            left = timedelta(seconds=round(pace * (self._steps - step)))
            count = len(self._unprinted)
            loss = f"loss {sum(self._unprinted) / count:.4f}"
            loss += f" (mean of {count:,} steps)" if count > 1 else ""
            timing = f"{pace:.2f} s/step, {left} left"
            status(f"Step {step:,} of {self._steps:,}: {loss}, {timing}")
            self._printed, self._unprinted = now, []

    def evaluation(self, evaluation: Evaluation) -> None:
        scalars = evaluation.scalars()
        self._write_scalars(evaluation.step, scalars)
        for name, value in scalars.items():
            status(f"Step {evaluation.step:,}: {name} {value:.4g}")
        if evaluation.step == self._start:
            self._began = time.monotonic()

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
