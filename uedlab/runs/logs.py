"""Everything that a run writes for people to read."""

import io
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from uedlab.runs.events import EventFile, trim_events
from uedlab.runs.folder import RunFolder
from uedlab.runs.table import Table, csv_text
from uedlab.runs.top_levels import drop_snapshots_after
from uedlab.runs.wandb_mirror import WandbMirror
from uedlab.util.files import atomic_write, log_message, write_text
from uedlab.util.images import image_grid

Row = dict[str, float | None]


class Logs:
    """Opening them drops whatever was written after the given row, step and cycle."""

    def __init__(
        self,
        folder: RunFolder,
        rows: int,
        steps: int,
        cycles: int,
        mirror: WandbMirror | None = None,
    ) -> None:
        self.folder, self._mirror = folder, mirror
        drop_snapshots_after(folder, cycles)
        self.table = Table(folder.path, rows)
        trim_events(folder.tensorboard, steps if cycles else -1)
        self._board = EventFile(folder.tensorboard)
        for path in folder.screenshots.glob("update*"):
            if (match := re.match(r"update(\d+)", path.name)) and int(match[1]) >= cycles:
                path.unlink()

    def row(
        self,
        row: Mapping[str, float | None],
        steps: int,
        unplotted: Collection[str],
        histograms: Mapping[str, np.ndarray],
    ) -> None:
        self.table.append(row)
        plotted = {k: v for k, v in row.items() if v is not None and k not in unplotted}
        tagged = {name.replace(":", "/"): float(value) for name, value in plotted.items()}
        self._board.scalars(tagged, steps)
        for tag, values in histograms.items():
            self._board.histogram(tag, values, steps)
        if self._mirror:
            self._mirror.row(tagged, histograms)

    def pictures(self, pictures: Sequence[np.ndarray], cycle: int, label: str, steps: int) -> None:
        grid = image_grid(pictures)
        grid.save(png := io.BytesIO(), "PNG")
        self.folder.screenshots.mkdir(exist_ok=True)
        with atomic_write(self.folder.screenshots / f"update{cycle}{label}.png") as file:
            file.write(png.getvalue())
        self._board.picture("levels", png.getvalue(), grid.size, steps)
        if self._mirror:
            self._mirror.picture("levels", grid, steps)

    def level_table(self, columns: Mapping[str, np.ndarray], cycle: int, label: str) -> None:
        self.folder.screenshots.mkdir(exist_ok=True)
        rows = [list(columns), *zip(*(column.tolist() for column in columns.values()), strict=True)]
        write_text(self.folder.screenshots / f"update{cycle}{label}.csv", csv_text(rows))

    def message(self, text: str, show: bool = True) -> None:
        log_message(self.folder.path, text, show)

    def sync(self) -> None:
        """Call before a checkpoint, which counts on these rows being there."""
        self.table.sync()
