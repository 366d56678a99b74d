"""Migrates a run's state from format 1, which knew only classification's counts."""

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.metrics.loading import from_bytes
from graphmetrics.tasks.rows import AGREEMENT, Json


def migrate(tree: Json, tensors: dict[str, Array]) -> None:
    """In place, to the tree and the tensors of format 2."""

    def tensor(value: Array) -> str:
        tensors[name := f"migrated {len(tensors)}"] = value
        return name

    for book in tree["books"]:
        plan, tallies = book.pop("plan"), book.pop("tallies")
        sides, plan["name"] = range(len(plan["scores"])), plan.pop("task")
        views = [f"{side}.decisions" for side in sides if plan["labelled"]] + [AGREEMENT] * (len(sides) - 1)

        def groups(counts: str, samples: int, views: list[str] = views) -> list[object]:
            return [dict(zip(views, map(tensor, tensors[counts].astype(float)), strict=True)), samples]

        tallies.sort(key=lambda tally: tally["reading"], reverse=True)  # probabilities before logits
        for tally in tallies:
            totals = {name: np.array([count]) for name, count in tally["totals"].items()}
            totals |= {f"{side}.ties": totals.pop(f"ties{side}", np.zeros(1, int)) for side in sides}
            totals |= {
                f"{view}.holders": each for view, each in zip(views, tensors[tally["holders"]], strict=True)
            }
            for side, name in enumerate(book["suites"]):
                state = from_bytes(tensors[name].tobytes()).state() if name else {}
                saw_logits = any(state[key][0] for key in state if key.endswith("saw_logits"))
                totals[f"{side}.ranges"] = np.array([0, 0, 0, 0, 0, saw_logits])
            tally["totals"], tally["whole"] = (
                {n: tensor(each) for n, each in totals.items()},
                groups(*tally["whole"]),
            )
            for parts in tally["slices"].values():
                parts |= {value: groups(*part) for value, part in parts.items()}
            for example in (each for examples in tally["examples"].values() for each in examples):
                example[2] = {key.replace("pixels", "{}"): value for key, value in example[2].items()}
            if len(sides) == 2 and totals.get("ignored"):
                tree["notes"] = [*dict.fromkeys([*tree["notes"], _IGNORED])]
        if not plan["classes"]:
            plan = {key: plan[key] for key in plan.keys() - {"threshold", "ignored", "curves"}}
            tree["notes"] = [*dict.fromkeys([*tree["notes"], _TOTALS])]
            rest: Json = {"slices": {}, "totals": {}, "examples": {}}
            tallies = [{"reading": plan["scores"], "whole": [{}, tree["samples"]], **rest}]
        # Every mask was scored at the output's size.
        marks = ["scored at output"] * bool(plan["dense"] and plan["labelled"] and tree["samples"])
        book |= {"task": plan, "readings": tallies if tree["samples"] else [], "read_as": {}, "marks": marks}


_TOTALS = "A state of an earlier release kept only totals, so its samples are in no interval, slice or list."
_IGNORED = "A state of an earlier release counted ignored positions in its agreement and closeness."
