"""A grid's pictures show what the agent sees and where it has been."""

import numpy as np
from support import maze

import uedlab
from uedlab.envs.grid.world import FORWARD

LEVEL = maze("############", "#.>.......G#", "############")


def centres(picture):
    return [tuple(pixel) for pixel in picture[24, 8::16].tolist()]


def test_the_view_is_tinted_and_the_trail_dotted_until_the_next_episode():
    domain = uedlab.make_domain("MultiGrid-Maze-v0")
    env = domain.make_env(1)
    env.reset(np.arange(1), LEVEL[None])
    first = centres(env.render(0))
    floor, tinted = first[1], first[3]
    assert floor != tinted
    assert first[3:10] == [tinted] * 4 + [floor] * 3
    for _ in range(2):
        env.step(np.array([FORWARD]))
        last = centres(env.render(0))
    assert last[2] == last[3] not in (floor, tinted)
    assert last[5:10] == [tinted] * 4 + [floor]
    env.reset(np.arange(1), LEVEL[None])
    assert centres(env.render(0)) == first == centres(domain.picture(LEVEL))
