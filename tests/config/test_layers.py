"""The order of precedence, `--explain`, and the spellings of one setting."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import MINI, tiny

import uedlab
from uedlab.runs.identity import experiment_of
from uedlab.training.resolve import resolve

CAR = {"env_name": "CarRacing-Bezier-Adversarial-v0"}


def explanation(cli, *words):
    status, output, notices = cli("train", "--dry_run", "--explain", *words)
    assert status == 0
    return json.loads(output), dict(re.findall(r"^--(\w+) .*? from (.*)$", notices, re.MULTILINE))


def test_explain_names_the_layer_of_every_value_that_is_not_a_default(cli):
    Path("mine.yaml").write_text("lr: 0.25\nseed: 7\n")
    words = "--method accel --config mine.yaml --seed 8 --num_envs 12 --level_replay_strategy gae"
    values, sources = explanation(cli, *words.split())
    assert (values["lr"], values["seed"], values["num_mini_batch"]) == (0.25, 8, 4)
    assert sources["lr"] == "the config file mine.yaml"
    assert sources["seed"] == sources["num_envs"] == "the flags"
    assert sources["optimizer"] == "recipe general, part student"
    assert sources["level_editor_prob"] == "recipe maze, method accel"
    assert sources["num_mini_batch"] == "the choice of a lane count"
    assert sources["test_env_names"] == "the domain multigrid"
    assert sources["use_editor"] == "dcd's spelling of method accel"
    assert "gae_lambda" not in sources


def test_a_stored_run_explains_itself_only_when_asked(cli):
    uedlab.train(**tiny(xpid="run", explain=True))
    assert explanation(cli, "--xpid=run", "--checkpoint")[1]["lr"] == "the stored run"
    assert " from the " not in cli("train", "--xpid=run", "--checkpoint")[2]


def test_mixing_the_spellings_keeps_its_meaning_and_warns(capsys):
    mixed = resolve({"method": "plr", "use_plr": True}).settings
    assert re.search("warning: --method plr .* --use_plr.*dcd's defaults", capsys.readouterr().err)
    theirs = resolve({"ued_algo": "domain_randomization", "use_plr": True}).settings
    assert "warning" not in capsys.readouterr().err
    assert mixed == theirs
    assert (mixed["network"], mixed["recurrent_hidden_size"]) == ("conv", 256)


def test_switches_and_ordinary_settings_say_the_same():
    common = {"preset": "mg_25b_plr", "level_replay_prob": 0.5}
    theirs = resolve(common | {"ued_algo": "minimax"}).settings
    ours = {"method": "repaired", "teacher_reward": "minimax", "learn_from_new_levels": True}
    assert resolve(common | ours).settings == theirs


def test_the_track_generator_is_a_setting_which_dcds_commands_set():
    def first_track(**flags):
        settings = resolve(CAR | flags).settings
        return uedlab.make_domain(CAR["env_name"], settings).generate(1, np.random.default_rng(0))

    direct, on_grid = first_track(method="dr"), first_track(track_generator="random_teacher")
    assert not np.array_equal(direct, on_grid)
    assert np.array_equal(first_track(method="plr"), direct)
    assert np.array_equal(first_track(ued_algo="domain_randomization"), direct)
    assert np.array_equal(first_track(ued_algo="domain_randomization", use_plr=True), on_grid)
    assert np.array_equal(first_track(preset="cr_plr"), on_grid)


def test_a_run_stored_without_the_generator_keeps_the_one_that_it_had():
    now = dict(resolve({"preset": "cr_plr"}).settings)
    stored = {name: value for name, value in now.items() if name != "track_generator"}
    assert uedlab.make_domain(CAR["env_name"], stored).options.track_generator == "random_teacher"
    assert experiment_of(stored) == experiment_of(now)
    assert experiment_of(stored) != experiment_of(now | {"track_generator": "direct"})


def test_num_envs_is_num_processes_everywhere(cli):
    Path("mine.yaml").write_text("Num-Envs: 16\n")
    Path("grid.yaml").write_text("base: {num_processes: 8}\ngrid: {num_envs: [16, 32]}\n")
    for flags in ({"num_envs": 16}, {"num_processes": 16}, {"config": "mine.yaml"}):
        settings = resolve(flags).settings
        assert settings["num_envs"] == settings["num_processes"] == 16
    assert re.findall(r"--num_\w+=(\d+)", cli("sweep", "grid.yaml", "--print")[1]) == ["16", "32"]
    assert uedlab.evaluate("pretrained:maze", MINI, num_envs=2, num_episodes=3).mean_return > 0
    assert "--num_envs or --num_processes cannot be" in cli("train", "--num_processes", 0)[2]
    with pytest.raises(uedlab.UserError, match="--num_envs is given twice"):
        resolve({"num_envs": 16, "num_processes": 32})
