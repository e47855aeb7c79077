"""The CarRacing domain's ids, settings, suite and presets. Importing this is cheap."""

from collections.abc import Mapping
from typing import Literal

from uedlab.arguments import LearnerSettings, LevelSettings
from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.envs.manifest import REPLAY_PAPER, Manifest, WorstCaseSet, references
from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Settings, setting

_RETURNS = {
    "cr_dr": (-17.8, 427.9, 461.9, -2.5, 465.9, 515.2, 538.4, 425.1, 125.1, 482.6),
    "cr_paired": (22.0, 20.7, 17.8, 66.3, 5.4, -80.7, -184.0, -164.0, 236.1, 322.0),
    "cr_plr": (335.8, 448.1, 592.1, 413.8, 413.7, 486.1, 319.1, 196.1, 298.1, 532.3),
    "cr_repaired": (288.3, 323.1, 182.8, 289.6, 340.0, 540.8, 480.0, -96.7, 197.9, 404.4),
    "cr_robust_plr": (552.5, 594.3, 579.5, 569.9, 495.9, 537.1, 525.5, 581.6, 485.1, 388.1),
}
REFERENCES = references(_RETURNS, "f1", REPLAY_PAPER, "5M steps", "return")
TRAINING_ID, BEZIER_ID, VANILLA_ID = (
    f"CarRacing-{name}-v0" for name in ("Bezier-Adversarial", "Bezier", "Vanilla")
)
# Circuit -> its limit in frames.
F1_LIMITS = {
    **dict.fromkeys(["Australia", "Austria", "Belgium", "Italy", "Monaco"], 1500),
    **dict.fromkeys(["Brazil", "France", "Germany", "Hungary", "Netherlands"], 2000),
    **dict.fromkeys(["Russia", "Singapore", "Spain", "UK", "USA"], 2000),
    **dict.fromkeys(["Bahrain", "China", "Malaysia", "Portugal"], 2500),
    **dict.fromkeys(["LagunaSeca", "Mexico"], 3000),
}
F1_IDS = {f"CarRacingF1-{name}-v0": name for name in sorted(F1_LIMITS)}


class CarSettings(Section):
    """CarRacing"""

    shapes_student = ("grayscale", "crop_frame", "num_action_repeat", "frame_stack")
    only_through_levels = (
        *("num_control_points", "use_categorical_adv", "use_skip", "choose_start_pos"),
        *("sparse_rewards", "num_goal_bins", "track_generator"),
    )
    training_only = ("reward_shaping", "end_bonus")

    grayscale: bool = setting(False, "One grey channel per frame.")
    crop_frame: bool = setting(False, "Crop frames to 84 x 84, without the dashboard.")
    num_action_repeat: int = setting(1, "Frames per action.", ge=1, le=1000)
    frame_stack: int = setting(1, "Frames per observation.", ge=1, le=64)
    reward_shaping: bool = setting(False, "In training: end bonus, grass penalty, early stop.")
    end_bonus: float = setting(100.0, "Shaping's bonus for a lap, leaving the field or the limit.")
    solved_above: float | None = setting(
        None, "The return above which an episode is solved. By default it must cover 95% of a lap."
    )
    num_control_points: int = setting(12, "Points of a track's curve.", ge=4, le=99)
    track_generator: Literal["direct", "random_teacher"] = setting(
        "direct", "New tracks have well-spaced points, or points on a random teacher's grid."
    )
    use_categorical_adv: bool = setting(False, "The teacher picks grid cells, not coordinates.")
    use_skip: bool = setting(False, "After four points, the teacher may skip one.")
    choose_start_pos: bool = setting(False, "The teacher also picks where the car starts.")
    sparse_rewards: bool = setting(False, "In training, pay only on reaching a goal.")
    num_goal_bins: int = setting(1, "The stretches of a lap that can be the goal.", ge=1, le=1000)

    @property
    def shapes_rewards(self) -> bool:
        return self.reward_shaping and not self.sparse_rewards

    def idle(self, settings: Settings) -> Mapping[str, str]:
        idle = {} if self.shapes_rewards else {"end_bonus": "without reward shaping"}
        if self.sparse_rewards:
            idle["reward_shaping"] = "with --sparse_rewards"
        else:
            idle["num_goal_bins"] = "without --sparse_rewards"
        if not settings.uses("make_design_env"):
            of_teachers = ("use_categorical_adv", "use_skip", "choose_start_pos")
            idle |= dict.fromkeys(of_teachers, "without a trained teacher")
        if settings.env_name != TRAINING_ID or not settings.uses("generate"):
            idle["track_generator"] = f"with {settings.method} on {settings.env_name}"
        elif settings.of(LevelSettings).use_reset_random_dr:
            idle["track_generator"] = "with --use_reset_random_dr"
        return idle

    def name_parts(self, spelled: Mapping[str, str], settings: Settings) -> Mapping[str, str]:
        unclipped = "-no_clipv-gamma-{gamma}-lambda{gae_lambda}-gclip{clip_param}"
        return {
            "env": f"_{self.num_control_points}pts{'_gray' * self.grayscale}",
            "learner": ""
            if settings.of(LearnerSettings).clip_value_loss
            else unclipped.format(**spelled),
        }

    def check(self, settings: Settings) -> None:
        if self.sparse_rewards and self.num_goal_bins < 2:
            raise UserError("--sparse_rewards needs --num_goal_bins 2 or more, such as 24.")
        if self.sparse_rewards and settings.env_name not in (TRAINING_ID, BEZIER_ID):
            raise UserError(f"--sparse_rewards needs a Bezier track, such as {TRAINING_ID}.")


_HERE = "uedlab.envs.domains.carracing"
MANIFEST = Manifest(
    name="carracing",
    env_ids=(TRAINING_ID, BEZIER_ID, VANILLA_ID, *F1_IDS),
    domain=f"{_HERE}.domain:CarDomain",
    settings=CarSettings,
    networks={"conv": f"{_HERE}.networks:ConvDriver", "pooled": f"{_HERE}.networks:PooledDriver"},
    teacher_networks={"conv": f"{_HERE}.networks:TrackTeacher"},
    suites={"f1": tuple(env_id for env_id, name in F1_IDS.items() if name != "LagunaSeca")},
    eval_env_ids=(VANILLA_ID,),
    test_env_ids=(VANILLA_ID,),
    recipes=built_in_recipes("car"),
    presets=built_in_presets("car_", "cr_"),
    references=REFERENCES,
    worst_case=WorstCaseSet(TRAINING_ID, 100, by_return=True),
    metric="return",
    keys="none=0 0 0,left=-1 0 0,right=1 0 0,up=0 0.5 0,down=0 0 0.8",
    best_return=900,
    commands={"tracks": (f"{_HERE}.f1:command", "Fetch the F1 tracks: uedlab tracks fetch.")},
)
