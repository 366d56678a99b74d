"""Tries the usual preprocessing on a few labelled images, where nothing states the model's own.

It never picks one: where one is clearly better than raw pixels, the run stops and names its flags.
"""

import math
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.data.preprocessing import Feeder, Preprocessing
from graphmetrics.data.recipes import CONVENTIONS, FILES, Steps, read_recipe
from graphmetrics.evaluation.options import checked
from graphmetrics.evaluation.runner import Runner
from graphmetrics.tasks.masks import Target
from graphmetrics.tasks.source import Frames
from graphmetrics.tasks.task import Task

_ROUND, _MASK_ROUND, _ROUNDS = 16, 4, 6
_MOST_BYTES = 128 << 20


class Example(NamedTuple):
    inputs: list[Array]  # of one sample, with raw pixels
    frames: Frames
    preds: Array
    target: Target


@dataclass
class _Trial:
    flags: str
    feeder: Feeder
    losses: dict[int, float] = field(default_factory=dict)


def require_preprocessing(runner: Runner, task: Task, size: int, read: Callable[[int], Example]) -> None:
    """`read` gives one of the first `size` samples, for the runner's first output."""
    feeder = runner.unstated
    if feeder is None or task.LOSS is None:
        return
    raw = _Trial("--preprocess raw", Feeder(feeder.port, Preprocessing()))
    rivals = [_Trial(flags, Feeder(feeder.port, steps)) for flags, steps in _rivals(runner, feeder).items()]
    # A mean and a std that were given are in the inputs already, and each rival applies them afresh.
    undo = Feeder(
        feeder.port, Preprocessing(scale=feeder.steps.std, mean=tuple(-m for m in feeder.steps.mean))
    )
    at = runner.feeders.index(feeder)
    examples: list[Example] = []

    def loss(trial: _Trial, at: int) -> float:
        if at not in trial.losses:
            trial.losses[at] = _loss(runner, task, None if trial is raw else trial.feeder, examples[at])
        return trial.losses[at]

    def tally(trial: _Trial) -> tuple[int, int]:
        """How many samples it does clearly better on, and how many worse, if the first are enough."""
        every = range(len(examples))
        wins = sum(loss(raw, at) > 0 and loss(trial, at) < 0.67 * loss(raw, at) for at in every)
        return wins, sum(loss(raw, at) < 0.67 * loss(trial, at) for at in every) if wins >= len(
            every
        ) / 8 else wins

    step = _MASK_ROUND if task.dense else _ROUND
    rows = np.random.default_rng(0).permutation(size)[: _ROUNDS * step].tolist()
    for start in range(0, len(rows), step):
        for row in sorted(rows[start : start + step]):
            with suppress(ValueError):  # the run names a bad sample when it comes to it
                example = read(row)
                example.inputs[at] = undo.from_arrays(example.inputs[at])[0]
                examples.append(example)
        inputs = [example.inputs[at] for example in examples]
        if (
            not examples
            or not all(each.min() > -0.5 and each.max() < 255.5 for each in inputs)
            or max(each.max() for each in inputs) < 1.01
        ):
            return  # not pixels
        scores = [(trial, *tally(trial)) for trial in rivals]
        rivals = [trial for trial, wins, losses in scores if wins - losses >= len(examples) / 8]
        constant = task.least_blind_loss([each[2:] for each in examples])
        fewest = 2 if task.dense else 4
        better = {
            trial.flags: total
            for trial, wins, losses in scores
            if trial in rivals and (total := sum(trial.losses.values())) < 0.8 * constant
            if wins - losses >= 3 * math.sqrt(wins + losses)
            or (wins >= fewest and not losses and total <= 0.1 * constant and start + step >= len(rows))
        }
        if better:
            raise ValueError(_complaint(runner, task, examples, sum(raw.losses.values()), better))
        if not rivals or sum(each.nbytes for each in inputs) > _MOST_BYTES:
            return


def _rivals(runner: Runner, feeder: Feeder) -> dict[str, Preprocessing]:
    """By their flags. Only what they do to the pixels' values is tried, and what was given stays."""
    given = {key: runner.given_steps[key] for key in ("color", "mean", "std") if key in runner.given_steps}
    recipes: dict[str, Steps] = {}
    for file in (Path(runner.name).with_name(name) for name in FILES):
        with suppress(ValueError):
            recipes[f"--preprocess {shlex.quote(str(file))}"] = read_recipe(
                file, feeder.size, classifies=False
            )
    usual = [steps for name, steps in CONVENTIONS.items() if name not in ("raw", "clip")]
    if feeder.channels == 1:
        usual = [steps for steps in usual if "," not in steps.get("mean", "")]
    else:
        usual += [{"color": "bgr"}, CONVENTIONS["unit"] | {"color": "bgr"}]
    for steps in usual:
        if flags := " ".join(f"--{key} {value}" for key, value in steps.items() if key not in given):
            recipes[flags] = steps
    values = ("color", "scale", "mean", "std")
    kept: Steps = given | (
        {"color": "rgb"} if "color" in given else {}
    )  # the channels are in that order already
    return {
        flags: Preprocessing(**checked({key: steps[key] for key in values if key in steps}) | kept)
        for flags, steps in recipes.items()
    }


def _loss(runner: Runner, task: Task, feeder: Feeder | None, example: Example) -> float:
    inputs, frames, preds, target = example
    try:
        if feeder is not None:
            pairs = zip(runner.feeders, inputs, strict=True)
            inputs = [feeder.from_arrays(x)[0] if own.port == feeder.port else x for own, x in pairs]
            preds = runner.predict(inputs, frames).values[0]
        return task.loss(preds, target)
    except ValueError:  # such as NaN from inputs far out of range
        return math.inf


def _complaint(
    runner: Runner, task: Task, examples: list[Example], raw: float, better: dict[str, float]
) -> str:
    ranked = sorted(better, key=better.__getitem__)
    best = ranked[0]
    what = task.LOSS or ""
    close = [
        flags
        for flags in ranked[1:]
        if better[flags] <= better[best] + 0.1 * (min(raw, 1e300) - better[best])
    ]
    return (
        f"nothing states the scale of the pixels for {runner.name}. On {len(examples)} samples it makes "
        f"{what.format(raw)} on pixels of 0 to 255, and {what.format(better[best])} with\n  {best}\n"
        + "".join(f"and about as few with\n  {flags}\n" for flags in close)
        + "Add the flags that it was trained with, or --preprocess FILE; --preprocess raw keeps raw pixels"
    )
