"""No command deletes or overwrites what it did not write."""

import json
import shutil
from pathlib import Path

import pytest
from support import CYCLE, tiny
from tensorboard.summary import Writer

import uedlab
from uedlab.runs.folder import RunFolder
from uedlab.runs.scout_path import Attempt, ScoutPath, read_scout_path, save_scout_path
from uedlab.runs.top_levels import read_snapshots
from uedlab.util.files import staged

CART = {"env_name": "CartPole-v1", "episodes": 1, "num_workers": 1, "out": "d"}


def test_resuming_and_thinning_spare_the_users_files_in_a_run():
    flags = tiny("plr", log_dir="logs", xpid="a", archive_interval=2, checkpoint=True)
    run = uedlab.train(**flags | {"num_env_steps": 5 * CYCLE, "screenshot_interval": 1}).path
    notes = ["screenshots/update99 notes.txt", "screenshots/update4-best.png", "model_50.tar"]
    notes += ["top_levels/2031.json", "top_levels/last_words.txt", "top_levels/8-paper.png"]
    for name in notes:
        (run / name).write_text("mine")
    for name in ("model_5.tar", "model_100.tar"):
        shutil.copy(run / "model.tar", run / name)
    board = set((run / "tensorboard").iterdir())
    writer = Writer(str(run / "tensorboard"))
    writer.add_scalar("mine", 1.0, step=10**9)
    writer.close()
    theirs = [*(run / name for name in notes), run / "model_5.tar", run / "model_100.tar"]
    theirs += set((run / "tensorboard").iterdir()) - board
    before = [path.read_bytes() for path in theirs]

    shutil.copy(run / "model_2.tar", run / "model.tar")
    uedlab.train(**flags | {"num_env_steps": 4 * CYCLE, "keep_checkpoints": 1})
    assert [path.read_bytes() for path in theirs] == before
    assert not (run / "model_2.tar").exists()
    assert [path.name for path in run.glob("screenshots/update4*")] == ["update4-best.png"]


def test_a_users_file_keeps_a_name_that_the_run_would_give():
    flags = tiny("plr", log_dir="logs", xpid="a", checkpoint=True, screenshot_interval=1)
    flags |= {"archive_interval": 1, "final_episodes": 1}
    run = uedlab.train(**flags | {"num_env_steps": CYCLE}).path
    names = ["final_eval.json", "model_2.tar", "screenshots/update1.png", "top_levels/2.json"]
    names += ["screenshots/update99.png", "top_levels/2-1.png", "top_levels/last-1.png"]
    for name in names:
        (run / name).write_text("mine")

    for cycles in (2, 3):
        uedlab.train(**flags | {"num_env_steps": cycles * CYCLE, "final_episodes": cycles})
    assert {(run / name).read_text() for name in names} == {"mine"}
    assert len(json.loads((run / "final_eval_redo.json").read_text())["returns"]) == 3
    assert uedlab.load_policy(run, "model_2_redo").counters.cycles == 2
    assert read_snapshots(RunFolder(run), [2 / 3])[2][0].picture.ndim == 3


@pytest.mark.parametrize("is_ours", [True, False])
def test_without_a_ledger_a_record_is_known_by_its_content(is_ours):
    run = RunFolder(Path.cwd())
    earlier = json.dumps({"format_version": 1} if is_ours else {"mine": 1})
    run.scout_path.write_text(earlier)
    attempt = Attempt([0.0], 1.0, True, {})
    example = ScoutPath(7, "a level", attempt, attempt)
    save_scout_path(run, example)
    assert read_scout_path(run) == example
    assert (run.scout_path.read_text() == earlier) != is_ours


def test_a_link_named_latest_that_is_the_users_stays():
    Path("logs/paper").mkdir(parents=True)
    Path("logs/latest").symlink_to("paper")
    uedlab.train(**tiny(log_dir="logs", num_env_steps=CYCLE))
    assert Path("logs/latest").readlink() == Path("paper")


def test_replay_replaces_only_a_gif_of_ours():
    uedlab.collect("random", **CART, max_episode_steps=2)
    for _ in range(2):
        uedlab.replay("d", gif="ours.gif")
    Path("theirs.gif").write_text("mine")
    with pytest.raises(uedlab.UserError, match="another --gif"):
        uedlab.replay("d", gif="theirs.gif")
    assert Path("theirs.gif").read_text() == "mine"


def test_labels_erase_no_notes_and_no_file_beside_a_conversion():
    uedlab.collect("random", **CART)
    Path("new.csv").write_text("episode,step,value\n0,1,1\n")
    uedlab.replay("d", labels="new.csv")
    Path("a.npz.feedback-v1.csv.json").write_text("mine")
    with pytest.raises(uedlab.UserError, match="already exists"):
        uedlab.convert("d", "a.npz")
    Path("d/feedback-v1.csv").write_text("episode,step,value,why\n0,0,1,a good push\n")
    with pytest.raises(uedlab.UserError, match="would erase"):
        uedlab.replay("d", labels="new.csv")
    assert "a good push" in Path("d/feedback-v1.csv").read_text()


def test_an_output_replaces_neither_a_broken_link_nor_a_file_that_came_meanwhile():
    Path("a.pt2").symlink_to("unmounted/a.pt2")
    with pytest.raises(uedlab.UserError, match="already exists"):
        uedlab.export("pretrained:maze", "a.pt2")
    with pytest.raises(uedlab.UserError, match="already exists"), staged(Path("b")) as draft:
        draft.write_text("ours")
        Path("b").write_text("mine")
    assert Path("b").read_text() == "mine"
