import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import MINI, ROOT, close, reference, tiny

import uedlab
from uedlab.compat.ids import copy_id
from uedlab.envs.registry import domains, suite
from uedlab.reports import statistics as stats
from uedlab.reports.comparison import Comparison
from uedlab.reports.reading import aligned, read_log
from uedlab.reports.settings import ReportSettings
from uedlab.reports.sources import gather
from uedlab.reports.tables import Table, tables_of
from uedlab.runs.folder import RunFolder


def tables(*sources, **flags):
    """By name, without drawing anything."""
    options, notes = ReportSettings(resamples=100, **flags), []
    study = Comparison(gather(sources, options, notes), options, notes)
    return {table.name: table.rows for table in tables_of(study)} | {"notes": " ".join(notes)}


def write_table(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    lines = [["metric", *range(len(rows[0]) - 1)], *rows]
    Path(name).write_text("\n".join(",".join(map(str, line)) for line in lines))


def test_aggregates_by_hand():
    scores = np.array([[0, 0.2, 0.4, 1.4], [0.1, 0.3, 0.9, 0.7]])
    close(stats.mean(scores).value, 0.5)
    close(stats.interquartile_mean(scores).value, (0.2 + 0.3 + 0.4 + 0.7) / 4)
    close(stats.optimality_gap(scores).value, (1 + 0.8 + 0.6 + 0 + 0.9 + 0.7 + 0.1 + 0.3) / 8)
    close(stats.optimality_gap(np.array([[-300, -100]]), best=-150).value, 0.5)
    close(stats.optimality_gap(np.array([[-300, 100]]), best=0).value, 150)
    # On the first environment X wins 2 pairs and ties 1 of 4; on the second it loses all.
    close(stats.improvement(np.array([[1, 0], [3, 0]]), np.array([[1, 1], [2, 1]])).value, 2.5 / 8)


def test_intervals_by_hand():
    assert stats.mean(np.ones((1, 3))) == (1, None, None)
    reach = 4.3027 * 0.3 / 3**0.5
    for tests in (1, 12):  # more tests of the same students say nothing more of the next one
        runs = np.array([[0.2], [0.5], [0.8]]).repeat(tests, axis=1)
        close(stats.mean(runs), [0.5, 0.5 - reach, 0.5 + reach])
        close(stats.mean(runs, is_rate=True), [0.5, 0, 1])
    _, low, high = stats.improvement(runs + 1, runs)
    assert 0.4 < low < 0.6 and high == 1  # three wins of three can be luck


@pytest.mark.parametrize("runs", [3, 5, 10])
@pytest.mark.parametrize("is_rate", [False, True])
def test_intervals_cover_the_truth_though_one_student_plays_every_test(runs, is_rate):
    rng, difficulty = np.random.default_rng(0), np.linspace(-1, 1, 12)

    def scores(count, skill=1.0):
        raw = rng.normal(skill, 1, (count, 1)) + rng.normal(difficulty, 0.4, (count, 12))
        return 1 / (1 + np.exp(-raw)) if is_rate else raw

    def estimates(ours, theirs):
        return [
            stats.mean(ours, is_rate),
            stats.interquartile_mean(ours, is_rate, resamples=100),
            stats.optimality_gap(ours, 1 if is_rate else 4, is_rate),
            stats.improvement(ours[:1500], theirs),
        ]

    truth = np.array([one.value for one in estimates(scores(20_000), scores(1000, 0.5))])
    _, low, high = np.array([estimates(scores(runs), scores(runs, 0.5)) for _ in range(300)]).T
    assert ((truth >= low.T) & (truth <= high.T)).mean(axis=0).min() >= 0.9


@given(*(arrays(float, (runs, 3), elements=st.integers(0, 3)) for runs in (2, 4)))
def test_the_chances_of_improvement_add_up_to_one(scores, others):
    close(stats.improvement(scores, others).value + stats.improvement(others, scores).value, 1)


def test_accels_published_mean_comes_out():
    result = reference("published_results.json")["results"]["mg_60_blocks-accel_20k_updates"]
    rows = [[f"solved_rate:{k}", *v["solved_rate"]["per_seed"]] for k, v in result["envs"].items()]
    write_table("accel.csv", rows)
    found = tables("accel.csv")
    assert round(found["summary"][0][2].value, 3) == 0.875
    assert [row[0] for row in found["published"]][:2] == ["accel", "mg_60b_uni_accel_empty"]


def test_our_published_scores_are_the_recorded_ones():
    results = {
        one["experiment"]: one for one in reference("published_results.json")["results"].values()
    }
    known = [one for manifest in domains.values() for one in manifest.references if one.published]
    assert {one.preset for one in known} == set(results)
    for one in known:
        close(
            one.scores,
            results[one.preset]["mean_over_envs"][one.metric]["per_seed"],
            rtol=5e-3,
            atol=1e-3,
        )
        assert set(suite(one.suite)) == set(map(copy_id, results[one.preset]["envs"]))


def test_published_scores_need_the_same_environments():
    rows = [[f"solved_rate:{env_id}", 1, 0] for env_id in suite("maze12")]
    write_table("all.csv", rows)
    write_table("most.csv", rows[1:])
    assert "published" in tables("all.csv") and "published" not in tables("most.csv")
    assert "not every run has them" in tables("all.csv", "most.csv")["notes"]


def test_seeds_are_grouped_by_setting_and_the_page_stands_alone(cli):
    for name, flags in {"a": {"lr": 0.1}, "b": {"lr": 0.2}, "c": {"method": "accel"}}.items():
        for seed in (1, 2):
            uedlab.train(
                **tiny(**flags, seed=seed, log_interval=seed, xpid=f"{name}_{seed}", log_dir="logs")
            )
        few = ["--cvar", "--cvar_num_levels=2", "--cvar_num_episodes=1", "--num_episodes=4"]
        assert (
            cli("eval", "--base_path=logs", f"--prefix={name}", f"--env_names={MINI}", *few)[0] == 0
        )
    assert cli("report", "logs", "--out=out", "--title=<b>$x^{$", "--resamples=100")[0] == 0
    summary = list(csv.DictReader(Path("out/summary.csv").read_text().splitlines()))
    assert [(row["Setting"], row["Seeds"]) for row in summary] == [
        ("accel", "2"),
        ("dr lr=0.1", "2"),
        ("dr lr=0.2", "2"),
    ]
    for name in ("summary", "environments", "cvar", "learning", "levels"):
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    page = Path("out/index.html").read_text()
    assert (page.count('src="data:image/png'), page.count("src="), "<b>" in page) == (7, 7, False)
    assert {path.suffix for path in Path("out").glob("improvement.*")} == {".csv", ".md", ".tex"}


def test_a_report_never_overwrites_other_files(cli):
    write_table("out/summary.csv", [["solved_rate:x", 1, 0]])
    status, _, notices = cli("report", "out/summary.csv", "--out=out")
    assert (status, "would be lost" in notices) == (2, True)


def test_a_solve_rate_above_1_is_refused():
    write_table("percent.csv", [["solved_rate:x", 85, 90]])
    with pytest.raises(uedlab.UserError, match="from 85 to 90"):
        tables("percent.csv")


def test_results_of_an_earlier_run_of_the_same_name_are_ignored(cli):
    run = uedlab.train(**tiny(xpid="run", test_env_names=MINI)).path
    cli("eval", "--num_episodes=1")
    assert tables(run)["environments"][0][0] == "MultiGrid-Labyrinth-v0"
    meta = json.loads((run / "meta.json").read_text())
    (run / "meta.json").write_text(json.dumps(meta | {"date_start": "later"}))
    assert "last tests in training" in tables(run)["notes"]


def test_dcds_logs_and_tables_are_read():
    for trial in (0, 1):
        (run := Path(f"runs/ued-x_{trial}")).mkdir(parents=True)
        args = {
            "ued_algo": "domain_randomization",
            "use_plr": True,
            "seed": trial,
            "env_name": MINI,
        }
        (run / "meta.json").write_text(json.dumps({"args": args, "env": {"KEY": "secret"}}))
        (run / "logs.csv").write_text(
            "# _tick,_time,steps\n0,0,10\n1,60,20,7\n1,9000,20,8\n2,9060,30,\n3,9120,40,9\n4,9"
        )
        (run / "fields.csv").write_text("_tick,_time,steps\n_tick,_time,steps,late\n")
    log = read_log(RunFolder(run))
    close(log["late"], [np.nan, 8, np.nan, 9])
    close(log["minutes"], [0, 1, 2, 3])
    write_table("eval_results/ued-x-model-agent.csv", [["test_returns:a", 1, 3, 5, 7]])
    assert [(row[0], row[-1]) for row in tables("runs")["runs"]] == [("plr", 2), ("plr", 6)]


def test_the_first_record_format_opens():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "kept")
    assert tables("kept/accel")["cvar"][0][0] == "accel"


def test_curves_are_compared_over_the_span_that_they_share():
    grid, values = aligned(
        [(np.array([0.0, 4]), np.array([0.0, 8])), (np.arange(1.0, 4), np.ones(3))]
    )
    close([grid, *values], [[1, 2, 3], [2, 4, 6], [1, 1, 1]])
    grid, values = aligned([(np.array([3.0]), np.array([5.0])), (np.arange(4.0), np.ones(4))])
    close([grid, *values], [[3], [5], [1]])


def test_users_text_stays_text_in_every_format():
    table = Table("t", "", "", ["name"], [["=a_b|<i>&%"]])
    assert table.as_csv().splitlines()[1] == "'=a_b|<i>&%"
    assert r"=a\_b\|\<i\>\&%" in table.as_markdown()
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&\%" in table.as_latex()
    assert "=a_b|&lt;i&gt;&amp;%" in table.as_html()


@pytest.mark.parametrize(
    ("cell", "message"), [("oops", "line 3: expected numbers"), ("1,2,3", "line 3")]
)
def test_a_damaged_table_is_explained(cli, cell, message):
    write_table("bad.csv", [["solved_rate:a", 1], ["solved_rate:b", cell]])
    status, _, notices = cli("report", "bad.csv")
    assert (status, message in notices, Path("report").exists()) == (2, True, False)
