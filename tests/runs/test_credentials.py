"""Passwords and keys stay out of what people share."""

import json
import re
import shutil
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from support import CYCLE, tiny

import uedlab
from uedlab.util import errors
from uedlab.util.credentials import masked, restored, stowed
from uedlab.util.files import log_message
from uedlab.util.keywords import write_keywords

SECRET = "s3cr3t-0123456789abcdef"


@pytest.fixture(autouse=True)
def _own_data_folder(monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr(errors, "_credentials", set())


@pytest.mark.parametrize(
    "keywords",
    [
        f"{{api_key: {SECRET}}}",
        f"{{hfToken: {SECRET}, size: 3}}",
        f"{{key: {SECRET}}}",
        f"{{server: {{port: 80, PASSWORD: {SECRET}}}}}",
        f"{{headers: {{Authorization: Bearer {SECRET}}}}}",
        f"{{url: 'postgres://me:{SECRET}@example.invalid/db'}}",
        f"{{url: 'https://example.invalid/sim?id=3&token={SECRET}'}}",
    ],
)
def test_each_form_is_hidden_and_comes_back(keywords):
    settings = {"env_kwargs": keywords}
    assert SECRET not in str([masked(settings), stowed(settings)])
    assert masked(stowed(settings)) == masked(settings)
    assert restored(stowed(settings)) == settings


ODD = ["Qx7!#$%^*Zy9", "Qx7/+=@:?Zy9", "Qx7|~ é\\Zy9", "Qx7&;,Zy9"]
FORMS = [
    *({name: "%s"} for name in ("token", "auth", "PGPASSWORD", "api_key_2", "db_pass", "secret")),
    {"auth": ["me", "%s"]},
    {"api_keys": ["first", "%s"]},
    {"headers": [["X-Api-Key", "%s"]]},
    {"argv": ["sim", "--password", "%s", "--fast"]},
    {"url": "amqp://me@example.invalid:%s@example.invalid:5672/"},
    {"url": "https://example.invalid/?access_token=%s&page=2"},
    {"dsn": "host=example.invalid password=%s port=1"},
    {"dsn": "Server=example.invalid;Pwd={%s};Initial Catalog=a"},
    {"command": "sim --api-key %s --fast"},
    {"config": '{"user": "me", "password": "%s"}'},
    {"header": "Authorization: Basic %s"},
    *({name: "%s"} for name in ("openai_key", "WANDB_KEY")),
    *({name: "me:%s"} for name in ("login", "proxy_user")),
    {"command": "curl -s -u 'me:%s' example.invalid"},
    {"command": "curl --user me:%s example.invalid"},
    {"command": "mysql -h example.invalid -p'%s' db"},
    {"argv": ["curl", "-u", "me:%s"]},
    {"argv": ["sshpass", "-p", "%s", "ssh"]},
    {"env": [{"name": "API_TOKEN", "value": "%s"}]},
    {"env": [{"ParameterKey": "DbPass", "ParameterValue": "%s"}]},
    {"headers": [["Accept", "text"], ["Cookie", "%s"]]},
    {"options": ["user", "me", "password", "%s"]},
]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_no_part_of_a_credential_shows_whatever_its_characters(form):
    for secret in ODD:
        keywords = json.loads(json.dumps(form).replace("%s", json.dumps(secret)[1:-1]))
        settings = {"env_kwargs": write_keywords(keywords)}
        hidden = [masked(settings), stowed(settings)]
        assert not re.search("Qx7|Zy9", str(hidden))
        assert [*map(masked, hidden)] == [hidden[0]] * 2
        assert restored(hidden[1]) == settings


@pytest.mark.parametrize("text", [f"https://{SECRET}@example.invalid", f"sk-{SECRET}"])
def test_a_token_is_known_by_its_form_under_any_name(text):
    assert SECRET not in str(masked({"remote": text}))


def test_a_short_key_of_an_unknown_service_is_known_by_its_jumble():
    assert masked({"acme_key": "Qx7pl2Zy9"}) == {"acme_key": "<hidden>"}


def test_a_number_comes_back_as_a_number_here_and_elsewhere(monkeypatch):
    kept = stowed({"password": 4711, "passcode": "0815"})
    assert not re.search("4711|0815", re.sub("-[0-9a-f]{16}", "", str(kept)))
    assert restored(kept) == {"password": 4711, "passcode": "0815"}
    monkeypatch.setenv("UEDLAB_PASSWORD", "12")
    assert restored(kept)["password"] == 12


def test_what_an_earlier_release_half_hid_still_comes_back():
    stand_in = stowed({"password": "front"})["password"]
    stored = {"url": f"redis://me:{stand_in}@back@example.invalid"}
    whole = {"url": "redis://me:front@back@example.invalid"}
    assert restored(stored) == restored(stowed(stored)) == whole
    assert masked(stored) == masked(whole)


def test_a_games_keys_and_tokens_are_left_alone():
    keywords = {
        **{"eos_token": "<eos>", "pad_token": 128009, "token": "red", "max_tokens": 9},
        **{"key": "yellow", "obs_key": "observation", "secret": 7, "password_length": 4},
        **{"url": "http://example.invalid:80/a?b=c", "mission": "pick up the key: it is red"},
        **{"tokens": ["a", "the"], "objects": ["key", "door"], "passage": "narrow and long"},
        **{
            "map_key": "maze13x13",
            "image_key": "camera0_rgb",
            "goal_key": "position3",
            "user": "me",
        },
        **{"start": "docker run -u 1000:1000 -p 80:80 sim", "serve": "python -u sim:main"},
        **{"items": [{"name": "key", "value": "red"}], "pairs": [["key", "door"], ["token", 3]]},
    }
    settings = dict(uedlab.train(**tiny(), dry_run=True).settings)
    settings["env_kwargs"] = write_keywords(keywords)
    settings["level_ranges"] = "{secret: [0, 9], key: [red, blue]}"
    settings["coded_observations"] = '{"token": [[0, 1, 2]], "secret": [[0, 1]]}'
    assert stowed(settings) == settings


@pytest.mark.usefixtures("own_domains")
def test_an_error_that_quotes_a_credential_does_not_show_it(cli):
    def connect(url):
        raise ConnectionError(f"{url} refused the password {url.split(':')[2].split('@')[0]}")

    uedlab.register_env("Remote-v0", connect)
    flags = ["--env_name=Remote-v0", f"--env_kwargs={{url: 'db://me:{SECRET}@example.invalid'}}"]
    status, _, notices = cli("train", *flags)
    assert (status, "refused the password <hidden>" in notices) == (2, True)
    log_message(Path(), f"the env printed {SECRET}", show=False)
    assert SECRET not in notices + Path("out.log").read_text()


@pytest.mark.parametrize("ranges", ["{api_key: [a, b]}", "{url: ['db://a:b@c.invalid', none]}"])
def test_a_credential_cannot_be_part_of_a_level(ranges):
    with pytest.raises(uedlab.UserError, match="Give it in --env_kwargs"):
        uedlab.train(env_name="CartPole-v1", level_ranges=ranges)


def test_a_pipeline_and_a_minari_dataset_keep_none(monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setattr(Remote, "given", set())
    spec = EnvSpec("Remote-v0", f"{__name__}:Remote", kwargs={"password": f"2{SECRET}"})
    monkeypatch.setitem(gymnasium.registry, "Remote-v0", spec)
    pipeline = {
        "output": "project",
        "variables": {"mine": SECRET},
        "environment": {"env_name": "Remote-v0", "env_kwargs": {"token": "${variables.mine}"}},
        "stages": {"collect": {"expert": "random", "episodes": 1, "num_workers": 1}},
    }
    Path("a.yaml").write_text(json.dumps(pipeline))
    dataset = uedlab.run_pipeline("a.yaml").results["collect"]["dataset"]
    back = uedlab.convert(uedlab.convert(dataset, "project/m", "minari"), "project/back")
    uedlab.imitate(back, dry_run=True, num_workers=1)
    assert Remote.given == {(SECRET, f"2{SECRET}")}
    files = [file for file in Path("project").rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


class Remote(CartPoleEnv):
    given = None

    def __init__(self, token, password):
        super().__init__()
        self.given.add((token, password))


@pytest.mark.usefixtures("own_domains")
def test_no_file_of_a_project_holds_one_and_every_command_still_gets_it(monkeypatch):
    given = set()
    uedlab.register_env(
        "Remote-v0", lambda api_key: given.add(api_key) or gymnasium.make("CartPole-v1")
    )
    flags = {"env_name": "Remote-v0", "env_kwargs": {"api_key": SECRET}, "num_workers": 1}
    place = {"log_dir": "project/logs", "xpid": "a"}
    uedlab.train(**tiny(num_env_steps=CYCLE, **flags), **place)
    run = uedlab.train(checkpoint=True, num_env_steps=2 * CYCLE, **place)
    few = {"num_episodes": 2, "num_workers": 1, "result_path": "project/results"}
    uedlab.evaluate(run, env_kwargs=f"{{api_key: {SECRET}}}", **few)
    uedlab.report(run, result_path="project/results", out="project/report")
    assert (
        uedlab.collect(str(run.path), episodes=1, out="project/dataset").environment["env_kwargs"]
        == f"{{api_key: {SECRET}}}"
    )
    assert given == {SECRET}
    files = [file for file in Path("project").rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []

    shutil.rmtree(".local/share/uedlab")  # as on someone else's machine
    with pytest.raises(uedlab.UserError, match="UEDLAB_API_KEY"):
        uedlab.load_policy(run)
    monkeypatch.setenv("UEDLAB_API_KEY", "theirs")
    uedlab.load_policy(run)
    assert given == {SECRET, "theirs"}
