import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, reference, words

import uedlab
from uedlab.envs.domains.multigrid.manifest import MANIFEST
from uedlab.envs.registry import presets
from uedlab.training.resolve import resolve

_DATASET = ROOT / "tests/fixtures/format_1/dataset"  # for the preset that imitates
_SHRUNK = {"num_processes": 4, "num_steps": 8, "num_env_steps": 64, "recurrent_hidden_size": 4}
_NO_TESTS = {"test_interval": 0, "num_threads": 1, "log_dir": "logs"}


@pytest.mark.parametrize("preset", MANIFEST.all_presets)
def test_every_preset_runs(preset):
    search = {"sfl_num_candidates": 4, "sfl_keep": 2, "sfl_num_steps": 9} if "sfl" in preset else {}
    assert (
        uedlab.train(
            preset=preset, **_SHRUNK, **_NO_TESTS, **search, dataset=_DATASET
        ).counters.cycles
        == 2
    )


def paper_experiments():
    table = reference("paper_settings.json")
    experiments = table["experiments"]
    assert len(experiments) == 21
    return [
        (name, one["settings"], table["defaults"] | one["settings"])
        for name, one in experiments.items()
    ]


def test_paper_presets_hold_the_published_settings():
    for name, _, expected in paper_experiments():
        ours = resolve({"preset": name}).settings
        if name == "mg_60b_uni_robust_plr":
            assert ours["num_env_steps"] * ours["level_replay_prob"] > 1.1 * 20_000 * 32 * 256
            del expected["num_env_steps"]
        if name == "mg_60b_uni_accel_empty":  # as in the code that was released with the paper
            expected["base_levels"] = "single"
        assert {flag: ours[flag] for flag in expected} == expected
        by_updates = "60b" in name or name.startswith("bipedal")
        assert ours["max_student_updates"] == (20_000 if by_updates else None)
        assert ours["redraw_start_direction"] == name.startswith("mg_")
        assert not ours["bootstrap_timelimits"]


def test_dcds_own_command_lines_resolve_to_the_same():
    for name, typed, expected in paper_experiments():
        ours = resolve({flag: str(value) for flag, value in typed.items()}).settings
        assert {flag: ours[flag] for flag in expected} == expected
        assert ours["method"] == resolve({"preset": name}).settings["method"]


def test_dcds_own_command_lines_run_a_cycle(cli):
    smaller = {"num_processes": 4, "num_steps": 8, "num_env_steps": 32, "num_workers": 1}
    for name, _, complete in paper_experiments():
        fewer = {flag: min(complete[flag], 2) for flag in ("num_mini_batch", "adv_num_mini_batch")}
        flags = complete | smaller | fewer | _NO_TESTS | {"xpid": name, "ppo_epoch": 1}
        status, _, notices = cli("train", *words(flags))
        assert (status, "Finished: 1 cycles" in notices) == (0, True), notices


@pytest.mark.parametrize(
    ("flags", "table"),
    [
        (
            "method lr gae_lambda entropy_coef staleness_coef num_edits",
            {
                "mg_maxmc_plr": ["robust_plr", 3e-4, 0.98, 0, 0.3, 0],
                "mg_parallel_plr": ["parallel_plr", 3e-4, 0.95, 0, 0.5, 0],
                "mg_maxmc_accel": ["accel", 3e-4, 0.98, 0, 0.5, 20],
                "mg_parallel_accel": ["parallel_accel", 1e-4, 0.98, 1e-3, 0.5, 20],
            },
        ),
        (
            "method num_processes num_steps lr gamma ppo_epoch clip_param",
            {
                "mg_sfl": ["sfl", 256, 256, 2.5e-4, 0.99, 4, 0.04],
                "mg_mna_plr": ["robust_plr", 256, 512, 5e-4, 0.995, 4, 0.04],
            },
        ),
        (
            "method entropy_coef adv_entropy_coef cloning_coef cloning_interval",
            {
                "mg_25b_paired_entropy": ["paired", 0.005, 0.01, 0, 1],
                "mg_25b_paired_cloning": ["paired", 0.005, 0.05, 0.1, 25],
                "mg_60b_uni_paired_entropy": ["paired", 0.005, 0.05, 0, 1],
                "mg_60b_uni_paired_cloning": ["paired", 0.005, 0.005, 0.01, 5],
            },
        ),
    ],
)
def test_newer_presets_hold_their_papers_settings(flags, table):
    for preset, expected in table.items():
        settings = resolve({"preset": preset}).settings
        assert [settings[flag] for flag in flags.split()] == expected


def test_no_preset_trains_on_a_test_maze():
    for preset in MANIFEST.all_presets:
        env_name = resolve({"preset": preset, "dataset": _DATASET}).settings["env_name"]
        assert uedlab.make_domain(env_name).task.family == "design"


def test_the_manual_names_every_preset_with_values_of_its_own():
    manual = " ".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    files = [file for file in presets().values() if isinstance(file, Path)]
    ours = {file.stem for file in files if file.parent.name == "presets"}
    assert "maze_best" in ours
    assert ours <= set(re.findall(r"\w+", manual))


@pytest.mark.parametrize("flags", [{}, {"preset": "gym_episodic"}], ids=str)
def test_a_run_whose_preset_has_gone_trains_on(flags):
    shutil.copytree(ROOT / "tests/fixtures/format_3/cartpole", "logs/old")
    before = uedlab.load_policy("logs/old")
    steps = 2 * before.settings["num_env_steps"]
    run = uedlab.train(xpid="old", log_dir="logs", checkpoint=True, num_env_steps=steps, **flags)
    assert run.settings["preset"] == "gym_episodic"
    assert run.counters.cycles == 2 * before.counters.cycles
    with pytest.raises(uedlab.UserError, match="preset 'gym_episodic'"):
        resolve({"preset": "gym_episodic"})
    with pytest.raises(uedlab.UserError, match="preset 'key_episodic'"):
        resolve({"xpid": "old", "log_dir": "logs", "checkpoint": True, "preset": "key_episodic"})
