"""No flag silently does nothing."""

from functools import lru_cache

import pytest
from support import plain, reference, tiny, trained, words

from uedlab.compat.switches import UnusedSettings
from uedlab.envs.domains.carracing.manifest import CarSettings
from uedlab.evaluation.settings import EvalSettings
from uedlab.runs.identity import train_sections

_SCORED = {"level_replay_strategy": "value_l1", "level_replay_prob": 0.6, "num_steps": 60}
_RANGED = {
    "env_name": "Pendulum-v1", "level_ranges": "{g: {low: 1., high: 19., nominal: 10.}}",
    "max_episode_steps": 2, "solved_return": -5, "num_workers": 1, "num_env_steps": 1200,
}  # fmt: skip
# Flags to start from, and for each of these a change that must alter the trained weights.
CHANGES = [
    (
        {"method": "dr", "solvable_only": False, "carry_episodes": False, "num_steps": 60,
         "ppo_epoch": 2, "bootstrap_rollout_end": False},
        {
            "algo": "a2c", "optimizer": "rmsprop", "lr": 0.1, "lr_decay_fraction": 1, "eps": 0.1,
            "gamma": 0.5, "gae_lambda": 0.5, "use_gae": False, "entropy_coef": 1,
            "policy_loss_coef": 2, "recall_coef": 0.1, "familiarity_coef": 0.1,
            "weight_decay": 1,
            "value_loss_coef": 2, "max_grad_norm": 0.001, "ppo_epoch": 1, "num_mini_batch": 1,
            "clip_param": 0.001, "clip_value_loss": False, "normalize_advantages": "minibatch",
            "clip_reward": 0.1, "normalize_returns": True, "use_popart": True, "seed": 2,
            "num_processes": 2, "num_steps": 50, "num_env_steps": 3000, "max_student_updates": 12,
            "carry_episodes": True, "bootstrap_timelimits": True, "bootstrap_rollout_end": True,
            "network": "mlp", "recurrent_arch": "lstm", "recurrent_agent": False,
            "recurrent_hidden_size": 4, "use_reset_random_dr": True, "singleton_env": True,
            "solvable_only": True, "env_name": "MultiGrid-MiniAdversarial-v0", "method": "plr",
        },
    ),
    ({"method": "dr", "algo": "a2c", "optimizer": None}, {"alpha": 0.5}),
    ({"method": "dr", "network": "conv"}, {"use_global_critic": True, "use_global_policy": True}),
    (
        {"method": "plr", **_SCORED, "solvable_only": False, "level_replay_seed_buffer_size": 6},
        {
            "level_replay_strategy": "least_confidence", "level_replay_score_transform": "max",
            "level_replay_temperature": 0.1, "level_replay_prob": 1,
            "level_replay_alpha": 0.1, "level_replay_max_score_coef": 1,
            "level_replay_seed_buffer_size": 3, "level_replay_seed_buffer_priority": "score",
            "level_replay_redraw": False, "staleness_coef": 0.9, "staleness_temperature": 0.1,
            "staleness_transform": "max", "train_full_distribution": False,
            "reject_unsolvable_seeds": True, "handle_timelimits": True,
            "redraw_start_direction": True, "no_exploratory_grad_updates": True,
        },
    ),
    (
        {"method": "plr", **_SCORED, "level_replay_score_transform": "eps_greedy",
         "level_replay_seed_buffer_size": 99, "level_replay_rho": 0},
        {"level_replay_eps": 1, "level_replay_rho": 1, "level_replay_schedule": "proportionate"},
    ),
    (
        {"method": "accel", **_SCORED, "level_editor_prob": 1},
        {
            "level_editor_prob": 0.3, "num_edits": 1, "base_levels": "easy", "use_editor": False,
            "maze_edits": "overwrite", "goal_move_prob": 0.9, "winding_share": 0.9,
            "learn_from_new_levels": True, "reorient_children": True,
        },
    ),
    (
        {"method": "paired", "adv_ppo_epoch": 2, "level_replay_rho": 0},
        {
            "ued_algo": "flexible_paired", "use_plr": True, "teacher_network": "conv",
            "recurrent_adversary_env": True, "adv_entropy_coef": 1, "adv_max_grad_norm": 0.001,
            "adv_ppo_epoch": 1, "adv_num_mini_batch": 1, "adv_normalize_returns": True,
            "adv_clip_reward": 0.01, "adv_use_popart": True, "cloning_coef": 1,
        },
    ),
    ({"method": "paired", "cloning_coef": 1}, {"cloning_interval": 3, "cloning_two_way": False}),
    ({"method": "repaired", **_SCORED},
     {"protagonist_plr": True, "antagonist_plr": True, "teacher_reward": "minimax"}),
    ({"method": "traced", **_SCORED, "level_replay_seed_buffer_size": 6, "level_replay_rho": 0},
     {"traced_alpha": 0, "traced_beta": 50}),
    ({"method": "sfl", "sfl_score": "returns", "sfl_num_steps": 300, "sfl_num_candidates": 30},
     {"sfl_score": "success", "sfl_bell_width": "variance"}),
    (
        {"method": "sfl"},
        {
            "sfl_num_candidates": 20, "sfl_num_steps": 9, "sfl_num_episodes": 1, "sfl_keep": 1,
            "sfl_num_lanes": 2, "sfl_interval": 1, "sfl_buffer_share": 1,
            "sfl_ties": "random",
        },
    ),
    (
        {"method": "online_accel", "env_name": "KeyMaze-13-v0", "key_edits": "toggle",
         "num_steps": 130, "level_replay_rho": 0},
        {
            "online_child_prob": 0.1, "zero_until_solved": False, "key_edits": "mixed",
            "piece_move_prob": 1, "reorient_children": False,
        },
    ),
    (
        {"method": "learnability", "num_steps": 60},
        {
            "learnability_replay_prob": 0.1, "learnability_child_prob": 0, "learnability_power": 9,
            "learnability_decay": 0, "learnability_hard_steps": 99,
        },
    ),
    (
        {"method": "dr", "env_name": "Sokoban-9-v0", "num_steps": 60},
        {"network_width": 16, "network_depth": 3},
    ),
    ({"method": "dr", "env_name": "CartPole-v1", "num_workers": 1},
     {"normalize_observations": False}),
    ({"method": "dr"}, {"recipe": "general"}),
    ({"method": "dr", "recipe": "general"}, {"coded_observations": "{}"}),
    (
        {"method": "adr", **_RANGED, "adr_queue_size": 2, "adr_low": 0.1, "adr_high": 0.2},
        {"adr_step": 0.3, "adr_queue_size": 9, "adr_pin_prob": 0.1, "adr_high": 0.9},
    ),
    ({"method": "adr", **_RANGED, "adr_queue_size": 4, "adr_high": 0.7}, {"adr_low": 0.6}),
    (
        {"method": "doraemon", **_RANGED, "doraemon_success_rate": 0.1},
        {"doraemon_success_rate": 0.99, "doraemon_updates": 2, "doraemon_kl_bound": 0.001},
    ),
]  # fmt: skip
UNUSED = {"weight_log_interval": 5, "min_rad_ratio": 0.1, "max_rad_ratio": 2, "use_sketch": False}
OF_CAR_RACING = {
    name: not field.default if field.annotation is bool else 7
    for name, field in CarSettings.model_fields.items()
} | {"track_generator": "random_teacher"}
# The tests of logs, resuming, commands, plugins, other runs and other domains have these.
TESTED_ELSEWHERE = """
    preset config dry_run plugin xpid log_dir checkpoint disable_checkpoint checkpoint_interval
    archive_interval checkpoint_basis xpid_finetune model_finetune log_interval screenshot_interval
    screenshot_batch_size log_grad_norm log_action_complexity log_replay_complexity
    log_plr_buffer_stats verbose render test_env_names test_interval test_num_episodes
    test_num_processes device no_cuda num_threads fuse num_workers level_ranges max_episode_steps
    solved_return alp_fit_interval alp_random_share keep_checkpoints final_episodes final_videos
    held_out_instructions batch_size dataset split num_train use_feedback labels expert
    expert_checkpoint greedy trust_pickle dagger_decay dagger_epochs dagger_capacity
    max_core_minutes explain env_kwargs layout_edits test_levels wandb_project physics
    allow_hidden_state max_stall_steps critic_sees_level allow_idle_ranges history action_std
    contact_friction scout scale_rewards step_seconds
"""


def weights_by_cycle(flags):
    flags = {"num_env_steps": 10**4} | flags
    if not flags.keys().isdisjoint(
        {"use_plr", "use_editor", "no_exploratory_grad_updates", "ued_algo"}
    ):
        method = flags.pop("method")
        flags = {**tiny(method), **flags, "method": None, "preset": f"maze_{method}"}
    trainer = trained(**flags)
    for _ in range(12):
        trainer.cycle()
        yield plain([agent.network.state_dict() for agent in trainer.arena.agents.values()])


@lru_cache(maxsize=1)  # the changes to one base are tested in a row
def outcome(*flags):
    return list(weights_by_cycle(dict(flags)))


@pytest.mark.parametrize(
    ("base", "name", "value"),
    [
        pytest.param(base, *change, id=change[0])
        for base, changes in CHANGES
        for change in changes.items()
    ],
)
def test_the_flag_changes_what_is_learned(base, name, value):
    pairs = zip(outcome(*base.items()), weights_by_cycle(base | {name: value}), strict=True)
    assert any(usual != changed for usual, changed in pairs)


def test_equal_flags_learn_the_same():
    assert outcome(("method", "paired")) == outcome(("method", "paired"), ("seed", 1))


@pytest.mark.parametrize(
    "flags",
    [
        *({name: value} for name, value in (UNUSED | OF_CAR_RACING).items()),
        {"alpha": 0.5},
        {"adv_entropy_coef": 0.5},
        {"level_replay_prob": 0.5},
        {"model_finetune": "model_5"},
        {"ppo_epoch": 3, "algo": "a2c"},
        {"level_replay_prob": 0.9, "method": "parallel_plr"},
        {"singleton_env": True, "method": "paired"},
        {"winding_share": 0.5, "method": "paired"},
        *({"maze_edits": "mixed", "method": name} for name in ("dr", "sfl", "plr", "paired")),
        {"maze_edits": "mixed", "method": "learnability", "learnability_child_prob": 0},
        {"goal_move_prob": 0.9, "winding_share": 0},
        *({"redraw_start_direction": True, "method": name} for name in ("dr", "paired")),
        *({"handle_timelimits": True, "method": name} for name in ("dr", "learnability")),
        {"handle_timelimits": True, "method": "plr", "level_replay_strategy": "maxmc"},
        {"level_replay_max_score_coef": 0.9, "method": "plr", "level_replay_strategy": "maxmc"},
        {"staleness_temperature": 2, "staleness_coef": 0, "method": "plr"},
        {"level_replay_temperature": 2, "level_replay_score_transform": "max", "method": "plr"},
        {"base_levels": "easy", "level_editor_prob": 0, "method": "accel"},
        {"cloning_coef": 1, "method": "minimax"},
        {"bootstrap_rollout_end": True},
        {"test_interval": 7, "test_env_names": ""},
        {"recurrent_hidden_size": 9, "recurrent_agent": False},
        {"winding_share": 0.5, "env_name": "MultiGrid-Maze-v0"},
    ],
    ids=str,
)
def test_a_flag_without_effect_warns(cli, flags):
    status, _, notices = cli("train", "--dry_run", *words(tiny(**flags)))
    assert (status, f"warning: --{next(iter(flags))} has no effect" in notices) == (0, True)


def test_every_flag_is_covered():
    flags = {
        name
        for section in train_sections()
        if section.__module__.startswith("uedlab.")
        for name in section.model_fields
    }
    changed = {name for _, changes in CHANGES for name in changes}
    assert flags == {
        *changed,
        *UnusedSettings.model_fields,
        *OF_CAR_RACING,
        *TESTED_ELSEWHERE.split(),
    }


def test_all_of_dcds_flags_exist_with_its_defaults():
    ours = {
        name: field.default for one in train_sections() for name, field in one.model_fields.items()
    }
    theirs = reference("paper_settings.json")["defaults"]
    assert len(theirs) + len(["log_dir", "xpid"]) == 101
    del theirs["env_name"], theirs["test_env_names"]  # ours come from the default domain
    assert {name: ours[name] for name in theirs} == theirs


def test_all_of_dcds_eval_flags_exist():
    theirs = """base_path xpid prefix max_seeds model_tar model_name env_names benchmark
        num_episodes num_processes max_num_processes accumulator result_path deterministic
        verbose render record_video seed singleton_env"""
    assert set(theirs.split()) <= set(EvalSettings.model_fields)
