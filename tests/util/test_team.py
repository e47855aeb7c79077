import time

import numpy as np
import pytest

from uedlab.native import helpers
from uedlab.native.code import Code, word
from uedlab.native.team import Program, team


def counting():
    """Chunk i adds 1 to entry i, by way of its thread's scratch memory."""
    code = Code(3)
    arguments, chunk, scratch = code.parameters
    place = code.load(arguments) + 8 * chunk
    code.builder.store(word(code.load(place)), code.pointer(scratch))
    with code.loop(0, 2000):
        code.builder.atomic_rmw("add", code.pointer(scratch), word(1), "seq_cst")
    code.builder.store(word(code.load(scratch) - 1999), code.pointer(place))
    return Program(code.compile(), 8)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_every_chunk_runs_once_whether_helpers_are_awake_or_not(size):
    program, counts, expected = counting(), np.zeros(9, np.int64), np.zeros(9, np.int64)
    with helpers(size):
        for job, chunks in enumerate(np.random.default_rng(0).integers(10, size=600).tolist()):
            team().run(program, chunks, [counts.ctypes.data], 10**9)
            expected[:chunks] += 1
            assert (counts == expected).all()
            time.sleep(0.05 * (job % 200 == 0))
