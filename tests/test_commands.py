"""Reading flags, files and presets, and refusing mistakes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, tiny, words

import uedlab
from uedlab.cli import main
from uedlab.runs.identity import train_sections
from uedlab.sweeps.settings import SweepSettings


@pytest.fixture
def resolved(cli):
    def dry_run(*flags):
        status, output, _ = cli("train", "--dry_run", *flags)
        assert status == 0
        return json.loads(output)

    return dry_run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env_name MultiGrid-Labirinth-v0", "Did you mean 'MultiGrid-Labyrinth-v0'"),
        ("--test_env_names Nope-v0", "Nope-v0"),
        ("--learning_rate 1", "unknown flag"),
        ("--num_step 1", "'--num_steps'"),
        ("--preset maze_fats", "'maze_fast'"),
        ("--method acel", "'accel'"),
        ("--network con", "'conv'"),
        ("--method paired --teacher_network con", "'conv'"),
        ("--gamma 1.5", "--gamma"),
        ("--lr nan", "--lr"),
        ("--num_processes 0", "--num_processes"),
        ("--num_processes 2.5", "--num_processes"),
        ("--use_gae maybe", "--use_gae"),
        ("--lr", "expected one argument"),
        ("--num_env_steps 10", "less than one cycle"),
        ("--num_mini_batch 7", "must divide"),
        ("--ued_algo paired --recurrent_adversary_env --adv_num_mini_batch 5", "must divide"),
        ("--algo acktr", "acktr never worked"),
        ("--algo ucb", "ucb never worked"),
        ("--algo mixreg", "mixreg never worked"),
        ("--method dr --use_plr true", "clashes"),
        ("--method paired --carry_episodes", "whole episodes"),
        ("--ued_algo domain_randomization --use_editor", "needs --use_plr"),
        ("--ued_algo paired --use_plr --use_editor", "domain_randomization"),
        ("--ued_algo alp_gmm", "a box of numbers"),
        ("--ued_algo minimax --use_plr --antagonist_plr", "needs an antagonist"),
        ("--method paired --env_name MultiGrid-Maze-v0", "design env"),
        ("--method robust_plr --level_replay_prob 0", "never train"),
        ("--method plr --level_replay_strategy off", "never fills"),
        ("--method plr --level_replay_strategy random", "train_full_distribution false"),
        ("--method plr --level_replay_strategy value_l2", "'value_l1'"),
        ("--method plr --level_replay_strategy mna --level_replay_redraw", "redraw false"),
        ("--method sfl --sfl_keep 99999", "more than"),
        ("--use_global_critic", "--network conv"),
        ("--device quantum", "--device cpu"),
        ("--xpid ../up", "plain folder name"),
        ("--xpid latest", "only the link"),
        ("--config absent.yaml", "absent.yaml"),
        ("--plugin absent.py", "no file"),
        ("--plugin absent_module", "absent_module"),
        ("--xpid_finetune absent", "absent"),
    ],
)
def test_a_mistake_exits_2_names_its_cause_and_writes_nothing(cli, flags, cause):
    status, _, notices = cli("train", *flags.split())
    assert status == 2
    assert cause in notices.splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lr: 1\nentropy_cof: 1", "line 2: unknown setting '--entropy_cof'"),
        ("lr: 1\nlr: 2", "already set on line 1"),
        ("lr: [1", "not valid YAML"),
        ("ppo:\n  lr: 1", "nothing nested"),
        ("plugin: other.py", "cannot import code"),
    ],
)
def test_a_bad_config_file_is_explained(cli, text, cause):
    Path("mine.yaml").write_text(text)
    status, _, notices = cli("train", "--config", "mine.yaml")
    assert (status, cause in notices) == (2, True)


def test_flags_beat_the_file_which_beats_the_preset(resolved):
    Path("mine.yaml").write_text("preset: maze_dr\r\nlr: 1e-2\r\nseed: 5\r\n", encoding="utf-8-sig")
    settings = resolved("--config", "mine.yaml", "--seed=7")
    assert [settings[name] for name in ("seed", "lr", "num_steps", "eps")] == [7, 0.01, 64, 1e-5]
    assert [path.name for path in Path().iterdir()] == ["mine.yaml"]


def test_booleans_are_read_as_dcd_reads_them(resolved):
    settings = resolved("--verbose", "--use_gae=N", "--log_grad_norm", "Yes", "--use_popart", "1")
    names = ("verbose", "use_gae", "log_grad_norm", "use_popart")
    assert [settings[name] for name in names] == [True, False, True, True]


@pytest.mark.parametrize(
    ("flags", "method", "network"),
    [
        ("", "online_accel", "planes_skip"),
        ("--method accel", "accel", "planes_skip"),
        ("--ued_algo domain_randomization", "dr", "conv"),
        ("--ued_algo domain_randomization --use_plr", "plr", "conv"),
        ("--use_plr false", "paired", "conv"),
        ("--ued_algo flexible_paired --use_plr", "repaired", "conv"),
    ],
)
def test_dcds_switches_bring_dcds_defaults(resolved, flags, method, network):
    settings = resolved(*flags.split(), "--recurrent_hidden_size=8")
    assert (settings["method"], settings["network"]) == (method, network)


@pytest.mark.parametrize("arguments", ["--help", "list", "train --help", "eval --help"])
def test_help_and_list_do_not_import_torch(arguments):
    line = [sys.executable, "-X", "importtime", "-m", "uedlab", *arguments.split()]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "uedlab.cli" in result.stderr
    assert " torch\n" not in result.stderr


def test_the_scripts_run_from_another_folder():
    run = [sys.executable, ROOT / "train.py", *words(tiny())]
    assert "Finished" in subprocess.run(run, capture_output=True, text=True, check=True).stderr
    subprocess.run([sys.executable, ROOT / "eval.py", "--num_episodes=1"], check=True)
    assert Path("eval_results/latest-model-agent.csv").exists()


def test_a_presets_redraw_gives_way_to_the_users_score():
    flags = {"preset": "key_plr", "dry_run": True}
    assert uedlab.train(**flags).settings["level_replay_redraw"] is True
    assert (
        uedlab.train(**flags, level_replay_strategy="mna").settings["level_replay_redraw"] is None
    )


def test_the_python_calls_take_every_flag_of_their_commands(capsys):
    settings = dict(uedlab.train(**tiny(), dry_run=True).settings)
    assert settings.keys() == {name for one in train_sections() for name in one.model_fields}
    assert uedlab.train(**settings).settings == settings
    del settings["xpid"], settings["dry_run"]
    Path("grid.yaml").write_text("cases: [{}]")
    uedlab.sweep("grid.yaml", **settings, **SweepSettings(count=True).model_dump())
    assert capsys.readouterr().out == "1\n"


def test_help_shows_the_usual_flags_and_help_all_the_rest(capsys):
    shown = []
    for more in ([], ["all"]):
        with pytest.raises(SystemExit):
            main(["train", "--help", *more])
        shown.append(capsys.readouterr().out)
    usual, every = (re.findall(r"^  (--\w+)", text, re.MULTILINE) for text in shown)
    assert 20 <= len(usual) <= 30 and len(every) > 150 and set(usual) < set(every)
    assert "--help all" in shown[0] and "Prioritised level replay" not in shown[0]


def test_eval_levels_and_export_take_a_runs_path(cli):
    run = uedlab.train(**tiny("plr", log_dir="elsewhere", xpid="a"))
    assert cli("eval", "elsewhere/a", "--num_episodes=2")[0] == 0
    assert Path("eval_results/a-model-agent.csv").exists()
    assert cli("levels", run.path)[0] == cli("export", run.path, "--out=a.pt2")[0] == 0
    assert cli("eval", "pretrained:maze", "--num_episodes=1")[0] == 0
    assert cli("eval", "elsewhere/a", "--xpid=b")[0] == 2
