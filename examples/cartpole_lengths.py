"""A level space for an environment whose constructor does not take the parameters.

uedlab train --plugin examples/cartpole_lengths.py --env_name CartPoleLengths-v0 \
    --method accel --level_ranges '{length: [0.1, 2.0], force: [2, 20]}'
"""

import gymnasium

import uedlab


def apply(env, length=0.5, force=10):
    cart = env.unwrapped
    cart.length, cart.force_mag = length, force
    cart.polemass_length = cart.masspole * length  # the constructor derives it once


uedlab.register_env("CartPoleLengths-v0", lambda: gymnasium.make("CartPole-v1"), apply)
