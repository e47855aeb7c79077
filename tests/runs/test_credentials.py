"""Passwords and keys stay out of what people share."""

import shutil
from pathlib import Path

import gymnasium
import pytest
from support import CYCLE, tiny

import uedlab
from uedlab.envs.gymnasium_ids.credentials import masked, restored, stowed

SECRET = "s3cr3t-0123456789abcdef"


@pytest.fixture(autouse=True)
def _own_data_folder(monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)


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


def test_a_games_keys_and_tokens_are_left_alone():
    settings = {
        "env_kwargs": "{eos_token: <eos>, key: yellow, max_tokens: 9, obs_key: observation}"
    }
    assert stowed(settings) == settings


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
