"""Starting a student from another run's: ours or dcd's."""

from typing import Any

from torch import Tensor

from uedlab.algos.learner import Learner
from uedlab.arguments import FinetuneSettings, RunSettings
from uedlab.methods.base import STUDENT
from uedlab.runs.checkpoint import load_from_run, must_fit
from uedlab.runs.folder import RunFolder
from uedlab.util.errors import notice
from uedlab.util.sections import Settings


def take_over(learner: Learner, settings: Settings) -> None:
    """Load the student and optimiser that `--xpid_finetune` names, if it names any."""
    asked = settings.of(FinetuneSettings)
    if asked.xpid_finetune is None:
        return
    folder = RunFolder.under(settings.of(RunSettings).log_dir, asked.xpid_finetune)
    state = load_from_run(folder, asked.model_finetune)
    path = folder.checkpoint(asked.model_finetune)
    with must_fit(path, "this run's network"):
        weights = state["agent_state_dict"][STUDENT]
        learner.network.load_state_dict(weights)
        if learner.popart and folder.settings(needed=()).get("use_popart") and "arena" in state:
            learner.popart.load_state_dict(state["arena"]["agents"][STUDENT]["learner"]["popart"])
        moments = _moments_by_name(state["optimizer_state_dict"].get(STUDENT), weights, learner)
        names = [name for name, _ in learner.network.named_parameters()]
        if moments:
            by_index = {i: moments[name] for i, name in enumerate(names) if name in moments}
            learner.optimizer.load_state_dict({"state": by_index})
    notice(f"Took the student{' and its optimiser' if moments else ''} from {path}.")


def _moments_by_name(
    optimizer: dict[str, Any] | None, weights: dict[str, Tensor], learner: Learner
) -> dict[str, Any]:
    """Empty if the other run used another kind of optimiser. dcd orders parameters differently."""
    if not optimizer or not learner.optimizer.is_like(optimizer):
        return {}
    parameters = dict(learner.network.named_parameters())
    names = [name for name in weights if name in parameters]
    keys = optimizer["param_groups"][0]["params"]
    moments = optimizer["state"]
    return {name: moments[key] for name, key in zip(names, keys, strict=True) if key in moments}
