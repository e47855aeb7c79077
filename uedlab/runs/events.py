"""Cutting TensorBoard's event files back, so that a resumed run repeats no step."""

import struct
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

# A record is its length, that number's checksum, the event, and the event's checksum.
_HEAD, _CHECKSUM_BYTES = struct.Struct("<Q4x"), 4


def trim_events(folder: Path, last_step: int) -> None:
    """Each file ends before its first later step, or before a record that a crash cut short."""
    for path in folder.glob("events.out.tfevents.*"):
        with path.open("r+b") as file:
            end, size = 0, path.stat().st_size
            while len(head := file.read(_HEAD.size)) == _HEAD.size:
                [length] = _HEAD.unpack(head)
                after = end + _HEAD.size + length + _CHECKSUM_BYTES
                if after > size or Event.FromString(file.read(length)).step > last_step:
                    break
                end = file.seek(after)
            file.truncate(end)
