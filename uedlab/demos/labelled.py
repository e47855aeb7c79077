"""Which episodes a file of labels was made for. A digest of each is kept beside the file."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uedlab.demos.episodes import Episodes, damage_explained
from uedlab.demos.feedback import Press, add_presses, feedback_file
from uedlab.demos.fingerprints import digest
from uedlab.util.errors import UserError
from uedlab.util.files import atomic_write, write_text


def _digests_beside(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.json")


def _digest(source: Episodes, index: int) -> str:
    """Of what every format keeps as it is."""
    episode = source[index]
    return digest([rows.astype(np.float64).ravel() for rows in (episode.actions, episode.rewards)])


def _recorded(labels: Path) -> dict[int, str]:
    if not (labels.exists() and (path := _digests_beside(labels)).exists()):
        return {}
    with damage_explained(str(path)):
        return {int(index): one for index, one in json.loads(path.read_bytes()).items()}


def check_labels(source: Episodes, labels: Path) -> None:
    """Refuse labels that were made for other episodes. A file from elsewhere cannot be checked."""
    for index, wanted in _recorded(labels).items():
        if index >= len(source) or _digest(source, index) != wanted:
            raise UserError(
                f"{labels} labels another dataset: episode {index} of {source.name} differs."
            )


def add_labels(source: Episodes, presses: Sequence[Press]) -> None:
    """Add to the dataset's own labels, which `check_labels` must have passed."""
    recorded = _recorded(labels := feedback_file(source))
    if fresh := {press.episode for press in presses} - recorded.keys():
        recorded |= {index: _digest(source, index) for index in sorted(fresh)}
        write_text(_digests_beside(labels), json.dumps(recorded) + "\n")
    add_presses(source, presses)


def copy_labels(source: Episodes, labels: Path) -> None:
    """Copy the dataset's own labels, if it has any, to the file `labels`."""
    if not (Path(source.name).exists() and (own := feedback_file(source)).exists()):
        return
    check_labels(source, own)
    if labels.exists() and labels.read_bytes() != own.read_bytes():
        raise UserError(f"{labels} already exists; give another --out.")
    for old, new in ((_digests_beside(own), _digests_beside(labels)), (own, labels)):
        if old.exists():
            with atomic_write(new) as file:
                file.write(old.read_bytes())
