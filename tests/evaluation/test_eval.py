import csv
import shutil
from pathlib import Path

import gymnasium
import pytest
import torch
from PIL import Image
from support import MINI, tiny

import uedlab
from uedlab.envs.domains.multigrid.domain import MazeDomain
from uedlab.envs.registry import suite
from uedlab.util.images import Window

SHORT = "####\n#>G#\n####\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in (1, 2, 10):
        uedlab.train(
            **tiny("paired", log_dir=folder, xpid=f"ued_{seed}", seed=seed, archive_interval=5)
        )
    return folder


@pytest.fixture
def evaluate(cli, runs):
    """Gives the CSV as a dict of rows, and what was printed."""

    def run(flags):
        status, output, notices = cli(
            "eval", "--base_path", runs, "--num_episodes=7", *flags.split()
        )
        assert status == 0, notices
        path = next(line for line in output.splitlines() if line.endswith(".csv")).removeprefix(
            "Wrote "
        )
        table = {name: values for name, *values in csv.reader(Path(path).read_text().splitlines())}
        return table, output + notices

    return run


def test_one_column_per_episode_and_no_overwriting(evaluate):
    table, printed = evaluate(f"--env_names {MINI} --result_path out --verbose")
    assert list(table) == ["metric", f"test_returns:{MINI}"]
    assert table["metric"] == list("0123456")
    for part in ("10 cycles, 10 gradient updates", "+/-", "quartiles", "evaluating"):
        assert part in printed
    assert evaluate(f"--env_names {MINI} --result_path out")[0] == table
    assert {path.stem for path in Path("out").glob("*.csv")} == {
        "latest-model-agent",
        "latest-model-agent_redo",
    }


def test_one_column_per_run(evaluate):
    table, printed = evaluate(f"--env_names {MINI} --prefix ued --accumulator mean --max_seeds 2")
    assert list(table) == ["metric", f"solved_rate:{MINI}", f"test_returns:{MINI}"]
    assert table["metric"] == ["0", "1"]
    assert "ued_2:" in printed


def test_each_choice_changes_the_episodes(evaluate):
    flags = [
        "",
        "--seed 2",
        "--deterministic",
        "--xpid ued_1",
        "--model_tar model_5",
        "--model_name adversary_agent",
    ]
    tables = [str(evaluate(f"--env_names {MINI} --num_episodes 200 {flag}")[0]) for flag in flags]
    assert len(set(tables)) == len(flags)


@pytest.mark.parametrize(
    ("flags", "lanes"), [("--num_processes 3", 3), ("--max_num_processes 2", 2)]
)
def test_lanes(evaluate, monkeypatch, flags, lanes):
    made, make_env = [], MazeDomain.make_env
    monkeypatch.setattr(MazeDomain, "make_env", lambda self, n: made.append(n) or make_env(self, n))
    evaluate(f"--env_names {MINI} {flags}")
    assert made[-1] == lanes


def test_benchmarks(evaluate):
    table, _ = evaluate("--benchmark maze12 --accumulator mean")
    assert sum(name.startswith("solved_rate:") for name in table) == 12
    assert len({uedlab.make_domain(env_id).env_id for env_id in suite("maze")}) == 10


def test_a_users_mazes(evaluate):
    Path("mine").mkdir()
    Path("mine/=short,1.txt").write_text(SHORT.replace("\n", "\r\n"), encoding="utf-16")
    Path("mine/walled.txt").write_text("#####\n#>#G#\n#####")
    Path("mine/sketch.png").write_bytes(b"\x89PNG")
    table, printed = evaluate("--levels mine")
    assert float(table["solved_rate:=short,1"][0]) > 0.3
    assert table["solved_rate:walled"] == ["0.0"]
    assert "walled.txt cannot be solved" in printed


def test_a_maze_file_allows_two_steps_per_cell(runs):
    Path("short.txt").write_text(SHORT)
    returns = uedlab.evaluate(runs / "ued_1", levels="short.txt")["short"].returns
    assert returns.max() == pytest.approx(1 - 0.9 / 24)


def test_watching(evaluate, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr(Window, "show", lambda _, picture: shown.append(picture))
    _, printed = evaluate(f"--env_names {MINI} --render --record_video --singleton_env")
    with Image.open(f"videos/ued_10-{MINI}.gif") as video:
        assert len(shown) >= video.n_frames > 1
    assert "--singleton_env has no effect" in printed


class _Touches:
    def __reduce__(self):
        return Path("ran").touch, ()


def _flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[1000] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "corrupt"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (_flip_a_byte, "corrupt"),
        (lambda path: torch.save(_Touches(), path), "pickled code"),
        (lambda path: torch.save({"format_version": 99, "runner_state_dict": {}}, path), "Upgrade"),
        (lambda path: path.with_name("meta.json").write_text("{"), "meta.json is damaged"),
    ],
)
def test_a_bad_checkpoint_exits_2(cli, runs, damage, cause):
    shutil.copytree(runs / "ued_1", "logs/run")
    damage(Path("logs/run/model.tar"))
    for line in ("eval --base_path logs", "train --log_dir logs --checkpoint --num_env_steps 1e4"):
        status, _, notices = cli(*line.split(), "--xpid", "run")
        assert (status, cause in notices) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["logs"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--xpid ued_3", "unknown run"),
        ("--prefix none_such", "no run"),
        ("--model_tar model_6", "model_5.tar"),
        ("--benchmark maze13", "'maze12'"),
        ("--env_names Nope", "Nope"),
        ("--levels absent.txt", "absent.txt"),
        ("--levels x --benchmark maze", "give one"),
        ("--num_episodes 0", "--num_episodes"),
    ],
)
def test_mistakes_exit_2(cli, runs, flags, cause):
    status, _, notices = cli("eval", "--base_path", runs, *flags.split())
    assert (status, cause in notices) == (2, True)
    assert not list(Path().iterdir())


def test_acting_in_gymnasium_agrees_with_evaluate(runs):
    policy, env = uedlab.load_policy(runs / "ued_1"), gymnasium.make("uedlab/MultiGrid-MiniMaze-v0")

    def actions():
        policy.reset()
        seen, taken, done = env.reset()[0], [], False
        while not done:
            taken.append(policy.act(seen, deterministic=True))
            seen, reward, terminated, truncated, _ = env.step(taken[-1])
            done = terminated or truncated
        return taken, reward

    assert actions() == actions()
    assert uedlab.evaluate(
        policy, "MultiGrid-MiniMaze-v0", deterministic=True
    ).mean_return == pytest.approx(actions()[1])


@pytest.mark.parametrize(("flag", "status"), [("use_global_critic", 0), ("use_global_policy", 2)])
def test_only_a_global_policy_is_tied_to_its_grid_size(cli, flag, status):
    uedlab.train(**tiny(network="conv", **{flag: True}))
    assert cli("eval", "--num_episodes=1", "--env_names", "MultiGrid-MiniMaze-v0")[0] == 0
    assert cli("eval", "--num_episodes=1", "--env_names", "MultiGrid-MediumMaze-v0")[0] == status


def test_a_presets_known_scores_are_printed_beside_the_runs(cli):
    uedlab.train(**tiny(preset="maze_fast"))
    output = cli("eval", "--benchmark=maze12", "--num_episodes=1")[1]
    assert "For comparison, maze_fast unchanged, after 5 core minutes: mean" in output
