"""TensorBoard's event files: writing one, and cutting them back when a run resumes."""

import io
import re
import struct
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from uedlab.util.files import append

# A record is its length, that number's checksum, the event, and the event's checksum.
_HEAD = struct.Struct("<Q4x")
_CHECKSUM_BYTES = 4
_BINS = 30


class EventFile:
    """Writes at once. TensorBoard's own writer has a thread, which dies with a traceback when the
    disk is full."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = folder / f"events.out.tfevents.{seconds:010}.{nanoseconds:09}"
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._summary([Summary.Value(tag=k, simple_value=v) for k, v in values.items()], step)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        low = float(values.min())
        high = float(values.max())
        counts, edges = histogram_of(values)
        sums = {"num": len(values), "sum": values.sum(), "sum_squares": values @ values}
        bins = HistogramProto(min=low, max=high, bucket_limit=edges[1:], bucket=counts, **sums)
        self._summary([Summary.Value(tag=tag, histo=bins)], step)

    def picture(self, tag: str, png: bytes, size: tuple[int, int], step: int) -> None:
        image = Summary.Image(width=size[0], height=size[1], colorspace=3, encoded_image_string=png)
        self._summary([Summary.Value(tag=tag, image=image)], step)

    def _summary(self, values: list[Summary.Value], step: int) -> None:
        self._write(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
        append(self._path, record.getvalue())


def histogram_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts and edges. NumPy alone refuses values that differ only by rounding."""
    low = values.min()
    span = np.ptp(values)
    counts, edges = np.histogram((values - low) / (span or 1), _BINS, (0, 1))
    return counts, low + edges * span


def _is_ours(path: Path) -> bool:
    """A callback may write here too. Files of earlier releases are known by one of our tags."""
    has_our_name = re.fullmatch(r"events\.out\.tfevents\.\d{10}\.\d{9}", path.name)
    return bool(has_our_name) or b"total_student_grad_updates" in path.read_bytes()


def trim_events(folder: Path, last_step: int) -> None:
    """Each file ends before its first later step, or before a record that a crash cut short."""
    for path in filter(_is_ours, folder.glob("events.out.tfevents.*")):
        with path.open("r+b") as file:
            end = 0
            size = path.stat().st_size
            while len(head := file.read(_HEAD.size)) == _HEAD.size:
                [length] = _HEAD.unpack(head)
                after = end + _HEAD.size + length + _CHECKSUM_BYTES
                if after > size or Event.FromString(file.read(length)).step > last_step:
                    break
                end = file.seek(after)
            file.truncate(end)
