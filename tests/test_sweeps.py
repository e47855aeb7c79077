import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import MINI, ROOT, command, plain, reference, rows, tiny

import uedlab
from uedlab.runs.checkpoint import load_checkpoint

MISHAPS = """
import os, signal, uedlab
from uedlab.curricula.methods.dr import DomainRandomization

class Mishaps(DomainRandomization):
    def cycle(self):
        if self.arena.settings["lr"] == 0.5:
            raise KeyError("broken")
        if self.student.updates == 5 and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().cycle()

uedlab.register_method("mishaps", Mishaps)
"""


def write(name, **content):
    Path(name).write_text(
        json.dumps(content) if name.endswith("json") else yaml.safe_dump(content, sort_keys=False)
    )
    return name


def printed(cli, *arguments):
    status, output, notices = cli("sweep", *arguments, "--print")
    assert status == 0, notices
    return [
        dict(word[2:].split("=", 1) for word in shlex.split(line)[3:])
        for line in output.splitlines()
    ]


def test_dcds_grids_give_its_names_order_and_defaults(cli):
    grid = {"lr": [0.0001, 0.001], "entropy_coef": [0, 0.01], "ued_algo": ["paired"]}
    runs = printed(
        cli, write("grid.json", grid=grid, xpid_prefix="try"), "--num_trials=2", "--start_index=3"
    )
    assert [(run["lr"], run["seed"]) for run in runs[:3]] == [
        ("0.0001", "91"),
        ("0.0001", "92"),
        ("0.001", "91"),
    ]
    assert (len(runs), runs[0]["ppo_epoch"], runs[0]["recurrent_adversary_env"]) == (
        8,
        "20",
        "True",
    )
    assert runs[0]["xpid"] == (
        "ued-try-MultiGrid-GoalLastAdversarial-v0-paired-lstm256ae"
        "-lr0.0001-epoch20-mb1-v0.5-gc0.5-henv0.0-ha0_3"
    )
    assert cli("sweep", "grid", "--count")[1] == "4\n"
    assert list(Path().iterdir()) == [Path("grid.json")]


def test_names_of_replay_editing_and_carracing(cli):
    cases = [
        {"preset": "mg_60b_uni_accel_empty"},
        {"preset": "cr_dr", "grayscale": True},
        {"preset": "maze_fast"},
    ]
    accel, car, fast = (run["xpid"] for run in printed(cli, write("grid.yaml", cases=cases)))
    assert accel.endswith(
        "-noexpgrad-lstm256a-lr0.0001-epoch5-mb1-v0.5-gc0.5-henv0.0-ha0.0-plr0.8-rho0.5-n4000"
        "-st0.3-positive_value_loss-rank-t0.3-editor1.0-random-n5-baseeasy-tl_0"
    )
    assert "-v0_12pts_gray-domain_randomization-lr0.0003" in car
    assert "-gc0.5-no_clipv-gamma-0.99-lambda0.9-gclip0.2-henv" in car
    assert "-learnability-gru96a-" in fast


def test_every_paper_experiment_works_as_a_grid(cli):
    for name, experiment in reference("paper_settings.json")["experiments"].items():
        grid = {flag: [value] for flag, value in experiment["settings"].items()}
        [run] = printed(cli, write(f"{name}.json", grid=grid))
        assert run["xpid"].startswith(f"ued-{experiment['settings']['env_name']}")


def test_only_colliding_names_get_a_hash(cli):
    base = tiny(log_dir="logs")
    [alone] = printed(cli, write("one.yaml", base=base))
    both = write("two.yaml", base=base, grid={"gamma": [0.995, 0.9]})
    hashed = [run["xpid"] for run in printed(cli, both)]
    assert len({alone["xpid"], *hashed}) == 3 and len(hashed[0]) == len(alone["xpid"]) + 9
    uedlab.train(**alone)
    assert [run["xpid"] for run in printed(cli, both)] == [alone["xpid"], hashed[1]]
    assert printed(cli, "one.yaml", "--gamma=0.9")[0]["xpid"] == hashed[1]


def test_printed_commands_keep_text_as_text(cli):
    [run] = printed(cli, write("grid.yaml", xpid_prefix="a b;$(c)'/d", base=tiny()))
    assert run["xpid"].startswith("ued-a b;$(c)'-d-")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gird: {}", "Did you mean 'grid'"),
        ("grid: {lrr: [1]}", "Did you mean '--lr'"),
        ("grid: {lr: []}", "0 settings"),
        ("grid: {lr: [1, -1]}", "--lr cannot be"),
        ("grid:\n  lr: [1]\n  lr: [2]", "line 3"),
        ("base: {plugin: x.py}", "cannot set plugin"),
        ("cases: [{}, {method: plr, carry_episodes: true}]", "setting 2 of the sweep"),
        ("eval: {benchmark: maz}", "unknown benchmark"),
        ("base: &a {lr: *a}", "levels deep"),
    ],
)
def test_a_mistake_starts_nothing(cli, text, message):
    Path("grid.yaml").write_text(text)
    status, _, notices = cli("sweep", "grid.yaml")
    assert (status, message in notices, Path("logs").exists()) == (2, True, False), notices


def test_a_failure_stops_no_other_run_a_death_resumes_and_finished_runs_are_skipped():
    Path("mishaps.py").write_text(MISHAPS)
    base = tiny("mishaps", log_dir="logs", checkpoint_interval=2)
    write(
        "grid.yaml",
        base=base,
        grid={"lr": [0.5, 0.01]},
        eval={"env_names": MINI, "num_episodes": 2},
    )
    result = command("sweep", "grid.yaml", "--plugin=mishaps.py")
    assert result.returncode == 1
    assert "KeyError: 'broken'" in result.stderr and "1 of 2 runs failed" in result.stderr
    [run] = Path("logs").glob("*lr0.01*")
    assert "Resuming at cycle 4" in (run / "out.log").read_text()
    assert len(rows(run)) == 10 and len(list(run.glob("eval/*.csv"))) == 1
    again = command("sweep", "grid.yaml", "--plugin=mishaps.py", "--lr=0.01")
    assert (again.returncode, "of which 1 are finished" in again.stderr) == (0, True)


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_the_local_weights():
    """Ray picks an outer address and calls home, so it gets a network with no way out."""
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    setup = [*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*setup, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    base = tiny("accel", checkpoint_interval=20, num_env_steps=96 * 600)
    write("grid.yaml", base=base, eval={"env_names": MINI, "num_episodes": 2})
    subprocess.run(
        [*setup, sys.executable, ROOT / "tests" / "ray_cluster.py"], check=True, timeout=600
    )
    local = uedlab.sweep("grid.yaml", num_trials=2, log_dir="local")
    messages = [(Path("on_ray") / run.name / "out.log").read_text() for run in local]
    assert sum("Resuming at cycle" in text for text in messages) == 1
    for run in local:
        ours, theirs = (
            load_checkpoint(Path(top) / run.name / "model.tar") for top in ("local", "on_ray")
        )
        assert plain(ours) == plain(theirs)
