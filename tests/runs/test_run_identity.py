"""Runs that are moved, renamed, mixed up, or cut short at their very end."""

import errno
import json
import os
import shlex
import shutil
import signal
import stat
from pathlib import Path

import pytest
import torch
from support import CYCLE, assert_same, rows, tiny

import uedlab
from uedlab.training import final_outputs
from uedlab.training.trainer import Trainer
from uedlab.util.errors import Interrupted
from uedlab.util.files import write_text


def train(xpid="run", cycles=2, **flags):
    flags = {"log_dir": "logs", "lr_decay_fraction": 0, "screenshot_interval": 0} | flags
    return uedlab.train(**tiny(xpid=xpid, num_env_steps=cycles * CYCLE, **flags)).path


def resume(path, cycles=3, **flags):
    where = {"log_dir": Path(path).parent, "xpid": Path(path).name}
    return uedlab.train(**where, checkpoint=True, num_env_steps=cycles * CYCLE, **flags).path


def files(run):
    return {str(p.relative_to(run)): p.read_bytes() for p in run.rglob("*") if p.is_file()}


def forget_origin(run):
    """As the first release saved it."""
    content = torch.load(run / "model.tar", weights_only=True)
    del content["origin"]
    torch.save(content, run / "model.tar")


def test_a_copy_resumes_where_it_lies_under_its_new_name_or_through_a_link():
    before = files(original := train())
    shutil.copytree(original, "other/renamed")
    Path("logs/link").symlink_to("../other/renamed")
    resume("other/renamed")
    assert_same(resume("logs/link", 4), train("whole", 4))
    assert files(original) == before
    assert files(train("again", log_dir="elsewhere"))["model.tar"] == before["model.tar"]


def test_a_moved_run_no_longer_needs_the_run_that_it_was_fine_tuned_from():
    train("base")
    Path("other").mkdir()
    train(xpid_finetune="base").rename("other/run")
    assert_same(resume("other/run"), train("whole", 3, xpid_finetune="base"))


@pytest.mark.parametrize(
    ("file", "theirs", "has_origin", "cause"),
    [
        ("model.tar", {"seed": 2}, True, "--seed 2 where the run has 1"),
        ("model.tar", {"seed": 2}, False, "not trained with --seed 1"),
        ("meta.json", {"gamma": 0.5}, True, "--gamma 0.99 where the run has 0.5"),
        ("logs.csv", {"gamma": 0.5}, True, "different runs"),
        ("logs.csv", {"num_steps": 12}, False, "different runs"),
    ],
)
def test_a_file_from_another_run_is_refused(file, theirs, has_origin, cause):
    run = train()
    if not has_origin:
        forget_origin(run)
    other = train("other", **theirs)
    if not has_origin:
        forget_origin(other)
    shutil.copy(other / file, run)
    before = files(run)
    with pytest.raises(uedlab.UserError, match=cause):
        resume(run)
    assert files(run) == before


def test_a_lost_log_only_warns_but_another_runs_checkpoint_is_not_played(capsys):
    run = train()
    (run / "logs.csv").unlink()
    assert len(rows(resume(run))) == 1
    assert "lacks 2 of the 2 rows" in capsys.readouterr().err
    shutil.copy(train("other", seed=2) / "model.tar", run)
    with pytest.raises(uedlab.UserError, match="comes from another run"):
        uedlab.load_policy(run)


@pytest.mark.parametrize("step", ["thinning", "_test_greedily", "save_gif"])
def test_a_run_cut_short_in_its_final_outputs_makes_them_on_resume(monkeypatch, step):
    flags = {"archive_interval": 1, "keep_checkpoints": 3, "final_episodes": 2, "log_interval": 4}
    unlink = Path.unlink

    def die(*_):
        raise KeyboardInterrupt

    def die_thinning(path, **options):
        if path.suffix == ".tar" and len(list(path.parent.glob("model_*.tar"))) == 4:
            die()
        unlink(path, **options)

    monkeypatch.setattr(
        final_outputs, "save_gif", lambda path, *_: write_text(Path(path.name), "drawn")
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            *(Path, "unlink", die_thinning) if step == "thinning" else (final_outputs, step, die)
        )
        train(cycles=7, **flags, final_videos=True)
    run, whole = resume("logs/run", 7), train("whole", 7, **flags)
    assert_same(run, whole)
    assert (run / "final_eval.json").read_text() == (whole / "final_eval.json").read_text()
    kept = ["model", "model_1", "model_4", "model_7"]
    assert sorted(path.stem for path in run.glob("*.tar")) == kept
    assert sorted(path.stem for path in Path().glob("*.gif")) == kept


def test_a_finished_run_makes_final_outputs_that_are_asked_for_later():
    run = resume(train(), 2, final_episodes=3)
    assert len(json.loads((run / "final_eval.json").read_text())["returns"]) == 3


def test_without_a_success_test_no_rate_is_logged():
    flags = {"env_name": "Pendulum-v1", "test_env_names": "Pendulum-v1", "test_num_episodes": 1}
    run = train(cycles=1, num_workers=1, final_episodes=1, **flags)
    record = json.loads((run / "final_eval.json").read_text())
    assert (record["accuracy"], record["solved"]) == (None, None)
    assert rows(run)[0]["solved_rate:Pendulum-v1"] == ""


@pytest.mark.parametrize("plugin", ["mine.py", "mine_as_module"])
def test_the_resume_hint_runs_from_another_folder(cli, capsys, monkeypatch, plugin):
    Path(plugin).with_suffix(".py").touch()
    cycle = Trainer.cycle
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "cycle", lambda own: signal.raise_signal(15) or cycle(own))
        train("-a $b", plugin=plugin)
    words = shlex.split(capsys.readouterr().err.partition("Resume with: ")[2])
    assert words[0] == "cd" or f"--plugin={Path(plugin).absolute()}" in words
    monkeypatch.chdir(words[1] if words[0] == "cd" else "logs")
    status, _, notices = cli(*words[words.index("train") :])
    assert (status, "Resuming at cycle 1" in notices) == (0, True)


def test_latest_works_where_links_are_refused(cli, monkeypatch):
    train("first", 1)

    def refuse(*_, **__):
        raise OSError(errno.EPERM, "A required privilege is not held")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    train("second", 1)
    newest = train("third", 1)
    assert resume("logs/latest") == newest
    assert uedlab.load_policy("logs/latest").counters.cycles == 3
    newest.rename("gone")
    with pytest.raises(uedlab.UserError, match="moved or deleted"):
        resume("logs/latest")


def test_a_folder_that_cannot_be_synced_still_takes_files_of_any_name(monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    write_text(path := Path("a" * 255), "whole")
    assert path.read_text() == "whole"
