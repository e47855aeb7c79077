"""A score follows from the student, the test and the seed, and from nothing else."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from stubs import Echo, Scripted, ScriptedEnv, script
from support import MINI, tiny

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.algos.repeatable import OwnStreams
from uedlab.envs.domains.multigrid.cells import MAZE
from uedlab.envs.grid.pictures import picture
from uedlab.envs.grid.world import START
from uedlab.evaluation.trials import Trial
from uedlab.util.errors import Diverged
from uedlab.util.images import Film
from uedlab.util.sections import Settings

FEW = {"cvar_num_levels": 6, "cvar_num_episodes": 2}
ROOM = "#####\n#>..#\n#..G#\n#####\n"


class Field(gymnasium.Env):
    """Three steps, each paid the action that was taken."""

    def __init__(self, side=1.0, size=2):
        self.observation_space = spaces.Box(0, side, (size,))
        self.action_space = spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def step(self, action):
        return self._seen(), float(action[0]), False, False, {}

    def _seen(self):
        return self.np_random.random(self.observation_space.shape, np.float32)


for name, own in {"Field": {}, "WideField": {"side": 9.0}, "DeepField": {"size": 3}}.items():
    gymnasium.register(f"{name}-v0", Field, kwargs=own, max_episode_steps=3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    flags = {"xpid": "r_0", "archive_interval": 1, "lr": 0.05, "num_env_steps": 288}
    return uedlab.train(**tiny(log_dir=tmp_path_factory.mktemp("runs"), **flags)).path


@pytest.fixture(scope="module")
def field_run(tmp_path_factory):
    flags = {"env_name": "Field-v0", "num_env_steps": 96, "num_workers": 1}
    return uedlab.train(**tiny(log_dir=tmp_path_factory.mktemp("runs"), **flags)).path


def test_the_lanes_change_no_episode(run, field_run):
    for student, env_id in ((run, MINI), (field_run, "Field-v0")):
        how = {"num_episodes": 7, "num_workers": 1}
        played = [uedlab.evaluate(student, env_id, num_processes=n, **how) for n in (1, 3, 7)]
        [returns] = {tuple(results[env_id].returns) for results in played}
        assert len(set(returns)) > 1
    one, other = (uedlab.cvar("pretrained:maze", num_processes=n, **FEW) for n in (2, 12))
    assert one.measured.tolist() == other.measured.tolist()


def test_each_level_draws_from_its_own_stream():
    network, logits, playing = Echo(), torch.zeros(40, 2), np.arange(40)[::-1]
    streams, steps = OwnStreams(3, "x"), np.full(40, 5)
    alone = [streams.choose(network, logits[:1], playing[[at]], steps[:1])[0] for at in range(40)]
    assert streams.choose(network, logits, playing, steps).tolist() == alone
    assert streams.choose(network, logits, playing, steps + 1).tolist() != alone
    assert 10 < sum(alone) < 30


def test_a_level_files_name_changes_no_episode(run):
    Path("mine").mkdir()
    for name in "ab":
        Path(f"mine/{name}.txt").write_text(ROOM)
    one, other = uedlab.evaluate(run, levels="mine", num_episodes=20).values()
    assert one.returns.tolist() == other.returns.tolist() and one.returns.std() > 0


def test_the_envs_own_verdict_outranks_the_return(monkeypatch):
    def slow_ones_succeed(env):
        return env.levels[:, 0] // 250

    monkeypatch.setattr(ScriptedEnv, "reported_successes", slow_ones_succeed)
    result = Trial("scripted", Scripted("scripted", Settings())).play(Echo(), 5, 2, seed=0)
    assert result.solved.tolist() == (result.returns == 0).tolist()
    assert result.solved_rate == 0.4


def test_without_a_success_test_there_is_no_solved_rate(field_run):
    results = uedlab.evaluate(field_run, num_episodes=2, num_workers=1, accumulator="mean")
    assert results.solved_rate is results["Field-v0"].solved_rate is None
    for path in (results.table, results.table.with_suffix(".json")):
        assert "test_returns" in path.read_text() and "solved_rate" not in path.read_text()
    with pytest.raises(uedlab.UserError, match="no success test"):
        uedlab.report(field_run, metric="solved_rate")


def test_a_nan_stops_play():
    with pytest.raises(Diverged, match="reward"):
        play_levels(Echo(), ScriptedEnv(1), script(2, np.nan)[None], None)
    network = Echo()
    network.logits.data[0] = -np.inf  # a masked action
    assert play_levels(network, ScriptedEnv(1), script(2)[None], None).steps == 2
    network.logits.data[0] = np.nan
    with pytest.raises(Diverged, match="policy"):
        play_levels(network, ScriptedEnv(1), script(2)[None], OwnStreams(0))


def test_other_bounds_are_played_and_other_shapes_refused(field_run):
    how = {"num_episodes": 2, "num_workers": 1}
    assert uedlab.evaluate(field_run, "WideField-v0", **how)["WideField-v0"].lengths.sum() == 6
    with pytest.raises(uedlab.UserError, match="cannot play DeepField"):
        uedlab.evaluate(field_run, "DeepField-v0", **how)


def test_python_calls_choose_the_checkpoint(run):
    def scores(policy, **flags):
        returns = uedlab.evaluate(policy, MINI, num_episodes=30, **flags)[MINI].returns
        return returns.tolist(), uedlab.cvar(policy, **FEW, **flags).measured.tolist()

    early = scores(uedlab.load_policy(run, "model_1"))
    assert early == scores(None, base_path=run.parent, xpid="r_0", model_tar="model_1")
    assert early != scores(run)
    with pytest.raises(uedlab.UserError, match="has no adversary_agent"):
        uedlab.cvar(run, model_name="adversary_agent")


def test_python_calls_write_only_when_asked(run):
    how = {"num_episodes": 3, "cvar": True, "expert_return": 2, **FEW}
    means = uedlab.evaluate(run, MINI, **how).means
    assert {f"normalized_return:{MINI}", "cvar:100"} < set(means) and not any(Path().iterdir())
    table = uedlab.evaluate(run, MINI, result_path="out", **how).table
    rows = list(csv.reader(table.read_text().splitlines()))[1:]
    assert {name: [float(value)] for name, value in rows} == means
    uedlab.cvar(run, result_path="worst", **FEW)
    assert Path("worst/r_0-model-agent-cvar/r_0/rates.json").is_file()


def test_a_flag_that_cannot_apply_is_refused_by_name(run):
    policy = uedlab.load_policy(run)
    for call, student, flag in [
        (uedlab.evaluate, policy, {"model_tar": "model_1"}),
        (uedlab.evaluate, run, {"prefix": "r"}),
        (uedlab.cvar, run, {"benchmark": "maze"}),
        (uedlab.cvar, run, {"cvar": False}),
        (uedlab.cvar, run, {"plugin": "absent.py"}),
        (uedlab.report, run, {"plugin": "absent.py"}),
    ]:
        with pytest.raises(uedlab.UserError, match=next(iter(flag))):
            call(student, **flag)


def test_long_names_fit_and_nothing_is_overwritten(run):
    Path("room.txt").write_text(ROOM)
    for name in ("\xe9" * 126 + "_1", "\xe9" * 126 + "_2"):
        Path(name).mkdir()
        for file in ("meta.json", "model.tar"):
            Path(name, file).write_bytes((run / file).read_bytes())
        for _ in range(2):
            how = {"num_episodes": 1, "record_video": True, "result_path": "out"}
            uedlab.evaluate(name, levels="room.txt", **how)
    assert [len([*Path(folder).iterdir()]) for folder in ("out", "videos")] == [8, 4]
    assert all(Image.open(path).width == 80 for path in Path("videos").glob("*-room.gif"))


def test_a_record_outlives_its_table(run):
    how = {"num_episodes": 1, "result_path": "out"}
    uedlab.evaluate(run, MINI, **how).table.unlink()
    assert uedlab.evaluate(run, MINI, **how).table.name == "r_0-model-agent_redo.csv"


def test_the_largest_maze_makes_a_small_picture_in_which_the_agent_shows():
    level = np.zeros((512, 512), np.uint8)
    empty = picture(MAZE, level)
    level[9, 9] = START
    assert empty.shape == (512, 512, 3)
    assert (picture(MAZE, level) != empty).any(axis=2).sum() == 25


def test_a_film_keeps_small_frames_whole_and_shrinks_large_ones():
    film, small = Film(), np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    film.append(small)
    film.append(np.zeros((1600, 40, 3), np.uint8))
    assert np.array_equal(film[0], small)
    assert [frame.shape for frame in film] == [(5, 7, 3), (800, 20, 3)]
