import json
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support import MINI, ROOT, TINY

import uedlab

PIPELINE = """
output: runs
variables: {count: 3}
environment: {env_name: CartPole-v1}
stages:
  collect: {expert: random, episodes: "${variables.count}", num_workers: 1}
  replay: {gif: first.gif}
  feedback: {labels: labels.csv}
  imitate: {epochs: 2e0, lr: 1e-2, use_feedback: weight, num_steps: 8, num_workers: 1}
  eval: {num_episodes: "${stages.collect.result.episodes}", num_workers: 1}
"""
PLUGIN = """
class Notes:
    def __init__(self, prefix):
        self.prefix, self.lines = prefix, []

    def log(self, values):
        self.lines.append(values)

def measure(context, notes, size):
    context.folder.mkdir()
    context.log({"size": size})
    return {"lines": notes.lines, "prefix": notes.prefix, "twice": context.variables["twice"]}
"""


@pytest.fixture(autouse=True)
def _files():
    Path("a.yaml").write_text(PIPELINE)
    Path("labels.csv").write_text("episode,step,value\n0,1,1\n")
    Path("mine.py").write_text(PLUGIN)


def test_all_stages_run_in_turn_and_are_recorded():
    done = uedlab.run_pipeline("a.yaml", "variables.count=2")
    assert done.path == Path("runs/001").absolute()
    assert done.results["collect"]["episodes"] == 2
    assert done.results["eval"]["test_returns"] > 5
    assert (done.path / "replay/first.gif").exists()
    config = yaml.safe_load((done.path / "config.yaml").read_text())
    assert config["stages"]["eval"] == {"num_episodes": 2, "num_workers": 1}
    assert json.loads((done.path / "spaces.json").read_text())["action_space"]["n"] == 2
    stages = json.loads((done.path / "stages.json").read_text())["stages"]
    times = [stage[edge] for stage in stages.values() for edge in ("start", "end")]
    assert (len(times), times) == (10, sorted(times))
    assert stages["imitate"]["seconds"] > 0


def test_stages_and_their_saving_can_be_skipped(cli):
    skips = [f"stages.{name}.skip=true" for name in ("feedback", "imitate", "eval")]
    for number in ("001", "002"):
        assert cli("pipeline", "a.yaml", *skips, "stages.collect.save=false")[0] == 0
        assert [one.name for one in Path("runs", number).iterdir() if one.is_dir()] == ["replay"]


def test_values_mean_what_they_mean_as_flags():
    Path("a.yaml").write_text(PIPELINE.replace("count: 3", "count: 010"))
    skips = [f"stages.{name}.skip=true" for name in ("feedback", "imitate", "eval")]
    changes = ["stages.replay.episodes=9", "stages.imitate.use_feedback=no"]
    assert uedlab.run_pipeline("a.yaml", *skips, *changes).results["collect"]["episodes"] == 10


def test_eval_plays_in_the_pipelines_environment_or_refuses():
    flags = {"env_name": "CartPole-v1", "num_workers": 1, "num_env_steps": 96, "log_dir": "logs"}
    run = uedlab.train(**TINY | flags)
    skips = [f"stages.{name}.skip=true" for name in ("collect", "replay", "feedback", "imitate")]
    changes = [f"stages.eval.run={run.path}", "stages.eval.num_episodes=1"]
    with pytest.raises(uedlab.UserError, match="cannot change a run's max_episode_steps"):
        uedlab.run_pipeline("a.yaml", *skips, *changes, "environment.max_episode_steps=5")
    changes.append("environment.env_kwargs.sutton_barto_reward=true")
    assert uedlab.run_pipeline("a.yaml", *skips, *changes).results["eval"]["test_returns"] == -1


def test_users_functions_objects_and_loggers(monkeypatch):
    sent = []
    run = SimpleNamespace(log=sent.append)
    wandb = SimpleNamespace(init=lambda **options: sent.append(options) or nullcontext(run))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    Path("b.yaml").write_text("""
variables:
  word: a
  notes: {_target_: "mine.py:Notes", prefix: "${variables.word}"}
stages:
  first: &stage
    variables: {twice: "${variables.word}${variables.word}"}
    logger: ${variables.notes}
    function: mine.py:measure
    notes: ${variables.notes}
    size: 4
  second: {<<: *stage, logger: {wandb: {project: p}}, size: 5}
""")
    done = uedlab.run_pipeline("b.yaml")
    assert done.results["first"] == {"lines": [{"size": 4}, {}], "prefix": "a", "twice": "aa"}
    assert sent[:2] == [{"job_type": "second", "project": "p"}, {"size": 5}]
    config = yaml.safe_load((done.path / "config.yaml").read_text())
    assert config["variables"]["notes"] == {"_target_": "mine.py:Notes", "prefix": "a"}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("stage.eval.seed=1", "Did you mean 'stages'"),
        ("stages.eval.num_episode=1", "stage eval: unknown key 'num_episode'"),
        ("stages.imitate.lr=-1", "--lr"),
        ("stages.score.seed=1", "unknown kind"),
        ("stages.collect.seed=${stages.eval.result.x}", "nothing that comes before"),
        ("stages.eval.seed=${variables.seed}", "nothing that comes before"),
        ("stages.eval.function=mine.py:measure", "mine.py:measure"),
        ("environment.env_name=CartPol-v1", "CartPole-v1"),
        ("format_version=2", "Upgrade"),
        ("seed", "an override looks like"),
    ],
)
def test_a_mistake_is_found_before_starting(cli, override, cause):
    status, _, notices = cli("pipeline", "a.yaml", override)
    assert (status, cause in notices, Path("runs").exists()) == (2, True, False), notices


@pytest.mark.slow
def test_the_example_runs_on_a_tiny_budget():
    small = [f"stages.teacher.{name}={value!r}" for name, value in TINY.items()]
    small += ["stages.teacher.learnability_hard_steps=3", "stages.imitate.epochs=1"]
    small += [
        "stages.collect.episodes=3",
        "stages.collect.threshold=0",
        "stages.imitate.num_threads=1",
    ]
    small += [f"stages.{name}.num_episodes=1" for name in ("teacher_score", "eval")]
    done = uedlab.run_pipeline(ROOT / "examples/clone_maze_agent.yaml", *small)
    assert done.results["collect"]["env_name"] == MINI
    assert 0 <= done.results["eval"]["solved_rate"] <= 1


def test_a_stage_takes_either_spelling_of_a_flag():
    skips = [f"stages.{name}.skip=true" for name in ("replay", "eval")]
    done = uedlab.run_pipeline("a.yaml", *skips, "stages.imitate.num_envs=3")
    (meta,) = done.path.glob("imitate/**/meta.json")
    assert json.loads(meta.read_text())["args"]["num_processes"] == 3
