"""What a finished run does last: thin its archives, test greedily, and record videos."""

import json

from uedlab.arguments import EvalSettings, RunSettings, TestSettings
from uedlab.evaluation.trials import Trial, id_trials
from uedlab.evaluation.watching import episode_frames
from uedlab.models.network import Network
from uedlab.runs.folder import RunFolder, evenly_spaced
from uedlab.runs.logs import Logs
from uedlab.runs.policy import load_policy
from uedlab.util.errors import warn
from uedlab.util.files import write_text
from uedlab.util.images import save_gif
from uedlab.util.settings import Settings

FORMAT_VERSION = 1


def finish(folder: RunFolder, settings: Settings, network: Network, logs: Logs) -> None:
    testing = settings.of(TestSettings)
    if count := settings.of(RunSettings).keep_checkpoints:
        names = list(folder.archives().values())
        for name in set(names) - set(evenly_spaced(names, count)):
            folder.checkpoint(name).unlink()
    if not (testing.final_episodes or testing.final_videos):
        return
    [trial] = id_trials([settings["env_name"]], settings)
    if testing.final_episodes:
        logs.message(_test_greedily(folder, trial, network, testing, settings["seed"]))
    if testing.final_videos:
        students = {
            name: load_policy(folder.path, name).network for name in folder.archives().values()
        }
        options = EvalSettings(deterministic=True, seed=settings["seed"])
        for name, student in (students | {"model": network}).items():
            if not (frames := episode_frames(trial, student, options)):
                return warn(f"{trial.name} cannot draw itself, so there is no video.")
            save_gif(folder.path / "videos" / f"{name}.gif", frames, trial.domain.frames_per_second)


def _test_greedily(
    folder: RunFolder, trial: Trial, network: Network, testing: TestSettings, seed: int
) -> str:
    count = testing.final_episodes
    result = trial.play(network, count, testing.test_num_processes, seed, deterministic=True)
    record = {"format_version": FORMAT_VERSION, **result.summary(), "accuracy": result.solved_rate}
    record |= {"returns": result.returns.tolist(), "solved": result.solved.tolist()}
    if trial.domain.has("instruction"):
        record["instructions"] = [*map(trial.domain.instruction, trial.levels(count, seed))]
    write_text(folder.path / "final_eval.json", json.dumps(record) + "\n")
    return (
        f"{count} greedy episodes: return {result.mean_return:.3f} +/- {result.returns.std():.3f}, "
        f"accuracy {result.solved_rate:.2f}."
    )
