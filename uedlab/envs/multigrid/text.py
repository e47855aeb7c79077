"""A maze as text."""

from functools import partial

from uedlab.envs.grid import text
from uedlab.envs.multigrid.cells import MAZE

from_text, to_text = partial(text.from_text, MAZE), partial(text.to_text, MAZE)
