import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from support import MINI, ROOT, command, plain, reference, rows, tiny

import uedlab
from uedlab.runs.checkpoint import load_checkpoint
from uedlab.sampling.range_text import read_ranges
from uedlab.sweeps import running
from uedlab.sweeps.jobs import OK
from uedlab.util.files import claimed

MISHAPS = """
import os, signal, uedlab
from uedlab.methods.dr import DomainRandomization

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
        dict(word[2:].split("=", 1) for word in shlex.split(line) if word.startswith("--"))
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
        "-st0.3-positive_value_loss-rank-t0.3-editor1.0-random-n5-basesingle-tl_0"
    )
    assert "-v0_12pts_gray-domain_randomization-lr0.0003" in car
    assert "-gc0.5-no_clipv-gamma-0.99-lambda0.9-gclip0.2-henv" in car
    assert "-online_accel-gru96a-" in fast


def test_every_paper_experiment_works_as_a_grid(cli):
    for name, experiment in reference("paper_settings.json")["experiments"].items():
        grid = {flag: [value] for flag, value in experiment["settings"].items()}
        [run] = printed(cli, write(f"{name}.json", grid=grid))
        assert run["xpid"].startswith(f"ued-{experiment['settings']['env_name']}")


def test_only_colliding_names_get_a_hash(cli):
    base = tiny(log_dir="logs")
    [alone] = printed(cli, write("one.yaml", base=base))
    both = write("two.yaml", base=base, grid={"gamma": [0.99, 0.9]})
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
        ("cases: [{}, {method: paired, carry_episodes: true}]", "setting 2 of the sweep"),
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


@pytest.fixture
def carried_out(monkeypatch):
    """Sweeps run their jobs in this process. Gives the jobs that they have run."""
    done = []

    def run_here(jobs, *_):
        done.extend(jobs)
        return ((job, job.carry_out()) for job in jobs)

    monkeypatch.setattr(running, "run_locally", run_here)
    return done


BRIEF = tiny(num_env_steps=96, log_dir="logs")
EVAL = {"env_names": MINI, "num_episodes": 1}


def test_names_leave_room_for_the_evaluation_and_the_log(carried_out):
    grid = write("g.yaml", xpid_prefix="é" * 120, base=BRIEF, grid={"lr": [0.1, 0.2]}, eval=EVAL)
    first, second = uedlab.sweep(grid)
    assert first != second
    assert [len(list(run.glob("eval/*"))) for run in (first, second)] == [2, 2]


def test_earlier_runs_are_found_under_any_of_their_names(cli, carried_out):
    grid = write("g.yaml", xpid_prefix="x" * 240, base=BRIEF)
    [run] = uedlab.sweep(grid, evaluate=False)
    for name in (f"ued-{'x' * 231}_0", f"ued-{'x' * 231}-0123abcd_0"):  # the first release's
        run = run.rename(run.with_name(name))
        assert uedlab.sweep(grid, evaluate=False, short_names=True) == [run]
    assert len(carried_out) == 1
    assert printed(cli, grid, "--num_trials=2")[1]["xpid"] == run.name[:-1] + "1"


def test_short_names_are_the_method_and_a_hash(cli, carried_out):
    grid = write("g.yaml", base=BRIEF)
    [run] = uedlab.sweep(grid, evaluate=False, short_names=True)
    assert (run.name[:3], len(run.name)) == ("dr-", len("dr-01234567_0"))
    assert printed(cli, grid)[0]["xpid"] == run.name
    run.rename(run.with_name(run.name[:-1] + "1"))
    status, _, notices = cli("sweep", grid, "--short_names", "--num_trials=2")
    assert (status, "other settings or another seed" in notices) == (2, True)


def test_runs_of_a_preset_that_has_changed_are_pointed_out(cli):
    flags = tiny("accel", preset="mg_60b_uni_accel_empty", num_env_steps=96, log_dir="logs")
    grid = write("g.yaml", base=flags)
    [old] = printed(cli, grid, "--base_levels=easy")
    uedlab.train(**old)
    assert "have --base_levels easy" in cli("sweep", grid, "--count")[2]
    assert printed(cli, grid, "--base_levels=easy") == [old]


def test_a_moved_sweep_is_done_but_a_stale_evaluation_is_not(carried_out):
    grid = write("g.yaml", base=BRIEF, eval=EVAL)
    uedlab.sweep(grid)
    Path("logs").rename("moved")
    [run] = uedlab.sweep(grid, log_dir="moved")
    assert (len(carried_out), Path("logs").exists()) == (1, False)
    [record] = run.glob("eval/*.json")
    record.write_text(record.read_text().replace('"weights": "', '"weights": "0'))
    uedlab.sweep(grid, log_dir="moved", final_episodes=1)
    assert (len(list(run.glob("eval/*.csv"))), (run / "final_eval.json").exists()) == (2, True)
    shutil.copy(uedlab.train(**BRIEF, seed=9).path / "model.tar", run)
    with pytest.raises(uedlab.Unfinished):
        uedlab.sweep(grid, log_dir="moved")
    assert "comes from another run" in carried_out[-1].log.read_text()
    (run / "model.tar").unlink()
    assert (uedlab.sweep(grid, log_dir="moved"), len(carried_out)) == ([run], 3)


def test_each_warning_reaches_the_terminal_once(cli, carried_out):
    base = BRIEF | {"method": "robust_plr", "sfl_keep": 7}
    grid = write("g.yaml", base=base, grid={"lr": [0.1, 0.2]})
    notices = cli("sweep", grid, "--evaluate=false")[2]
    assert [notices.count(text) for text in ("--sfl_keep has no", "never trained")] == [1, 1]


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ({}, "cpu"),
        ({"device": "cuda"}, "cuda"),
        ({"ray_address": "auto"}, "cpu"),
        ({"ray_address": "auto", "gpus_per_run": 0.5}, "auto"),
    ],
)
def test_only_a_run_with_a_gpu_share_may_choose_a_gpu(monkeypatch, flags, device):
    jobs = []
    for runner in ("run_locally", "run_on_ray"):
        monkeypatch.setattr(running, runner, lambda own, *_: jobs.extend(own) or [(own[0], OK)])
    uedlab.sweep(write("g.yaml", base=BRIEF | {"device": "auto"}), **flags)
    assert [job.flags["device"] for job in jobs] == [device]


def test_a_grid_keeps_the_types_of_constructor_arguments(cli):
    Path("g.yaml").write_text(
        "base: {env_name: FrozenLake-v1}\ngrid:\n  env_kwargs: [{is_slippery: false}]"
    )
    assert yaml.safe_load(printed(cli, "g.yaml")[0]["env_kwargs"]) == {"is_slippery": False}


@pytest.mark.parametrize("is_log", [True, False])
def test_a_grid_takes_a_range_on_a_log_scale(cli, is_log):
    ranges = {"level_ranges": {"g": {"low": 5.0, "high": 15.0, "log": is_log}}}
    base = {"env_name": "Pendulum-v1", "max_episode_steps": 4} | ranges
    [run] = printed(cli, write("g.yaml", base=base, eval=ranges))
    assert read_ranges(run["level_ranges"])["g"].is_log == is_log


@pytest.mark.slow
def test_printed_commands_run_from_another_folder(cli, carried_out, monkeypatch):
    Path("elsewhere").mkdir()
    Path("nothing.py").touch()
    grid = write("g.yaml", base={"config": write("mine.yaml", **BRIEF)}, eval=EVAL)
    train = cli("sweep", grid, "--plugin=nothing.py", "--print")[1]
    report = cli("sweep", grid, "--plugin=nothing.py")[1].removeprefix("Next: ")
    monkeypatch.chdir("elsewhere")
    for line, name, said in ((train, "train", "spent its budget"), (report, "report", "Wrote")):
        words = shlex.split(line)
        assert Path(words[words.index(name) - 1]).name == "uedlab"
        status, *output = cli(*words[words.index(name) :])
        assert (status, said in "".join(output)) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_job_saves_and_stops_with_its_sweep(end):
    write("g.yaml", base=BRIEF | {"num_env_steps": 96 * 3000, "checkpoint_interval": 0})
    sweep = subprocess.Popen([sys.executable, "-m", "uedlab", "sweep", "g.yaml"])
    while not rows("logs/latest"):
        assert sweep.poll() is None
        time.sleep(0.05)
    getattr(sweep, end)()
    sweep.wait()
    with claimed(Path("logs/latest"), seconds=50):
        assert uedlab.load_policy("logs/latest").counters.cycles == len(rows("logs/latest")) < 3000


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
