"""The manual's code and commands run, and its flags, presets and links exist."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from support import MINI, ROOT, circle, tiny

import uedlab
from uedlab.envs.domains.carracing.track import line_to_text
from uedlab.envs.registry import presets
from uedlab.envs.wrappers import Monitor, TimeLimit
from uedlab.training.trainer import Trainer

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# What the API reference documents, such as `uedlab.train`.
DOCUMENTED = [name for page in PAGES for name in re.findall(r"^::: (.*)", page.read_text(), re.M)]
PUBLIC = {name: thing for name in uedlab.__all__ if callable(thing := getattr(uedlab, name))}
FLAGS = set(re.findall(r"--(\w+)", (ROOT / "docs/flags.md").read_text()))
OF_OTHER_PROGRAMS = """help case presets seeds name from head port address nodes ntasks exclusive
    block nproc_per_node nnodes rdzv_backend rdzv_endpoint index cycles rounds seconds extra
    leap_prob novelty_coef arms minutes methods sees_all_parts tasks factor only"""
_SHORT = "--num_processes 4 --num_steps 8 --num_threads 1 --num_workers 1 --test_interval 0"
_TRAINING = (
    f"{_SHORT} --num_env_steps 96 --final_episodes 1 --final_videos false --archive_interval 1"
)
TINY_BUDGETS = {
    "train": _TRAINING,
    "imitate": f"{_SHORT} --epochs 1 --final_episodes 1 --final_videos false",
    "eval": "--num_episodes 1 --num_workers 1",
    "collect": "--episodes 2 --num_workers 1",
    "frames": "--episodes 1",
    "probe": "--num_episodes 20 --num_failures 1 --num_workers 1",
    "report": "--resamples 100",
}
EXAMPLE_CYCLES = 3
# The runs that pages take for granted, by the words that refer to them.
EARLIER_RUNS = {"--prefix accel": "accel_1", "RUN": "RUN", "NAME": "NAME"}
# These reach the network, or take a cluster, minutes or other simulators. Each has its own test.
TESTED_ELSEWHERE = (
    r"tracks fetch$|--ray_address|^pipeline|^compare|a_run_of_dcd|highway|point_maze|pendulum\.py"
)


def blocks(language, pages=PAGES):
    pattern = rf"```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def commands(page):
    pattern = r"^(?:uedlab |python -m (?=train|eval))(.*?)\s*(?:#.*)?$"
    lines = re.findall(pattern, "".join(blocks("sh", [page])), re.MULTILINE)
    return [line for line in lines if not re.search(TESTED_ELSEWHERE, line)]


each_example = pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))


@pytest.fixture
def one_core(monkeypatch):
    """The defaults then start no workers and no threads, on any machine."""
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)


@pytest.fixture
def short_tests(monkeypatch):
    """An untrained student would use all of an episode's steps, which may be thousands."""
    monkeypatch.setattr("uedlab.algos.play_levels.Monitor", lambda env: Monitor(TimeLimit(env, 20)))


@each_example
def test_python_examples_run(code, capsys, monkeypatch, one_core, short_tests):
    """Each training ends after a few cycles, as if a callback had stopped it."""
    whole_cycle = Trainer.cycle

    def cycle(trainer):
        played = whole_cycle(trainer)
        if trainer.cycles == EXAMPLE_CYCLES:
            trainer.stop()
        return played

    monkeypatch.setattr(Trainer, "cycle", cycle)
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.slow
@each_example
def test_python_examples_run_to_their_end(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_commands_run_on_tiny_budgets(cli, page, monkeypatch, one_core, short_tests, started):
    monkeypatch.setattr("uedlab.evaluation.watching.MAX_STEPS", 3)  # GIFs are slow to write
    Path("examples").mkdir()
    for name in ("examples/hurdles", "examples/accel_variant.py"):
        Path(name).symlink_to(ROOT / name)
    grid = (ROOT / (name := "examples/compare_methods.yaml")).read_text()
    Path(name).write_text(grid.replace(", accel, online_accel", "").replace(": 1000", ": 10"))
    Path("mine.yaml").write_text("seed: 3")
    for name, text in (
        ("my_mazes/a.txt", "####\n#>G#\n####"),
        ("PATH/Italy.csv", line_to_text(circle())),
    ):
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    for mention, name in EARLIER_RUNS.items():
        if any(mention in line for line in commands(page)):
            run = uedlab.train(**tiny("learnability", xpid=name))
            shutil.copy(run.path / "model.tar", run.path / "model_5000.tar")
    for line in commands(page):
        words = shlex.split(line)
        budget = TINY_BUDGETS.get(words[words[0] == "dataset"], "")
        budget = "" if "--checkpoint" in words else budget
        budget += f" {_TRAINING} --num_trials 1" * (words[0] == "sweep")
        if (page.stem, words[0]) == ("tutorial", "train"):  # its buffer needs finished episodes
            budget += " --num_steps 128 --num_env_steps 1024"
        budget += " --cvar_num_levels 10" * ("--cvar" in words)
        status, _, notices = cli(*words, *budget.split())
        assert status == 0, (line, notices)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_names_and_links_exist(page):
    text = page.read_text()
    assert set(re.findall(r"--([a-z]\w*[a-z])\b", text)) <= FLAGS | set(OF_OTHER_PROGRAMS.split())
    assert set(re.findall(r"`((?:mg|maze|cr|bipedal)_\w*[a-z])`", text)) <= set(presets())
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor.startswith("uedlab."):
            assert f"::: {anchor}\n" in target.read_text()
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_the_api_page_names_all_that_is_public():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert set(uedlab.__all__) - named == {"__version__"}
    assert all(hasattr(uedlab, name) for name in uedlab.__all__)


def test_the_reference_documents_all_that_is_public():
    assert {f"uedlab.{name}" for name in uedlab.__all__} - {*DOCUMENTED} == {"uedlab.__version__"}


def own_functions(thing):
    """It, or a class's public methods but for those that override a documented one."""
    if inspect.isfunction(thing):
        return [thing]
    bases = getattr(thing, "__mro__", ())[1:]
    names = [name for name in vars(thing) if not any(hasattr(base, name) for base in bases)]
    members = [getattr(thing, name, None) for name in names if not name.startswith("_")]
    return [one for one in members if inspect.isfunction(one) or inspect.ismethod(one)]


def test_public_functions_give_their_arguments_and_returns():
    functions = [function for thing in PUBLIC.values() for function in own_functions(thing)]
    assert len(functions) > 100
    for function in functions:
        text, signature = inspect.getdoc(function) or "", inspect.signature(function)
        missing = [one for one in signature.parameters if one != "self" and f"{one}:" not in text]
        if signature.return_annotation is not None and not re.search("Returns:|Yields:", text):
            missing.append("its result")
        assert not missing, function.__qualname__


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_docstring_examples_run(name, own_domains):
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), {}, "example", None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


def test_the_how_to_page_shows_the_examples_sweep():
    [shown] = blocks("yaml", [ROOT / "docs/how-to/paper.md"])
    assert (ROOT / "examples/compare_methods.yaml").read_text().endswith(shown)


def test_the_flag_reference_is_current():
    page = runpy.run_path(ROOT / "docs/make_flags.py")["page"]
    assert page() == (ROOT / "docs/flags.md").read_text(), "run `make docs`"


def test_the_readmes_gif_can_be_made(monkeypatch):
    uedlab.train(**tiny("learnability", xpid="readme"))
    monkeypatch.setattr("sys.argv", ["", "readme", "readme", "--out=a.gif", f"--env_names={MINI}"])
    runpy.run_path(ROOT / "docs/make_gif.py", run_name="__main__")
    assert Path("a.gif").read_bytes().startswith(b"GIF")


def test_the_walkers_gif_can_be_made(monkeypatch):
    short = {"num_envs": 4, "num_steps": 256, "num_mini_batch": 1, "num_env_steps": 2048}
    flags = {"physics": "box2d", "num_workers": 1, "test_interval": 0, "log_dir": "logs"}
    uedlab.train(preset="walker_best", xpid="walker", **short, **flags)
    monkeypatch.setattr("sys.argv", ["", "logs/walker", "--out=a.gif"])
    runpy.run_path(ROOT / "docs/make_walker_gif.py", run_name="__main__")
    assert Path("a.gif").read_bytes().startswith(b"GIF")


def test_the_page_of_presets_has_every_one():
    page = (ROOT / "docs/presets.md").read_text()
    recipes = [path.stem for path in (ROOT / "uedlab/presets/recipes").glob("*.yaml")]
    built_in = [
        name
        for name, source in presets().items()
        if (
            source.is_relative_to(ROOT / "uedlab")
            if isinstance(source, Path)
            else source["recipe"] in recipes
        )
    ]
    assert len(built_in) > 50
    assert [name for name in built_in if f"`{name}`" not in page] == []
