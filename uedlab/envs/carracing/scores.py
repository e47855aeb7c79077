"""Published returns, one per training seed, as released with dcd."""

from uedlab.envs.manifest import REPLAY_PAPER, references

_RETURNS = {
    "cr_dr": (-17.8, 427.9, 461.9, -2.5, 465.9, 515.2, 538.4, 425.1, 125.1, 482.6),
    "cr_paired": (22.0, 20.7, 17.8, 66.3, 5.4, -80.7, -184.0, -164.0, 236.1, 322.0),
    "cr_plr": (335.8, 448.1, 592.1, 413.8, 413.7, 486.1, 319.1, 196.1, 298.1, 532.3),
    "cr_repaired": (288.3, 323.1, 182.8, 289.6, 340.0, 540.8, 480.0, -96.7, 197.9, 404.4),
    "cr_robust_plr": (552.5, 594.3, 579.5, 569.9, 495.9, 537.1, 525.5, 581.6, 485.1, 388.1),
}
REFERENCES = references(_RETURNS, "f1", REPLAY_PAPER, "5M steps", "return")
