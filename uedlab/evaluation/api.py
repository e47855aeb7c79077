"""Evaluating from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uedlab.evaluation.result_files import result_folder
from uedlab.evaluation.runner import Evaluation, Results
from uedlab.evaluation.students import students_of_call
from uedlab.runs.policy import Policy


def evaluate(
    policy: Policy | str | Path | None = None,
    env_names: str | Sequence[str] | None = None,
    **flags: Any,
) -> Results:
    """Play a student as `uedlab eval` does.

    Args:
        policy: A loaded policy or a run folder. Without one, `xpid` or `prefix` chooses the runs.
        env_names: The ids to play; by default the domain's.
        **flags: Any flag of `uedlab eval`. The CSV is written only if `result_path` or
            `accumulator` is given.

    Returns:
        The episodes by env id or file stem, run after run.

    Raises:
        UserError: For a flag that cannot apply, such as `model_tar` beside a loaded policy.

    Examples:
        >>> import uedlab
        >>> results = uedlab.evaluate("pretrained:maze", "MultiGrid-MiniMaze-v0", num_episodes=5)
        >>> results.solved_rate, results["MultiGrid-MiniMaze-v0"].returns.shape
        (1.0, (5,))
    """
    students, options = students_of_call(policy, flags | {"env_names": env_names})
    evaluation = Evaluation(students, options)
    if writes := "result_path" in flags or options.accumulator:
        result_folder(options)
    results = evaluation.play()
    if writes:
        results.table = evaluation.save(results)
    evaluation.watch()
    return results
