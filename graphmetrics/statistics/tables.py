"""The state of a statistic that keeps records, in an exported graph: tables of a fixed capacity."""

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.programs import UpdateGraph
from graphmetrics.statistics.records import OVERFLOW, SAMPLES, Recorded
from graphmetrics.statistics.statistic import INVALID, State

# How many records each table holds; and a flag that the host raises for one run, to get the values.
HELD, SUMMARIZE = "records", "summarize"

CAPACITY = 65_536


class FixedTables:
    """Adds `state.<prefix>*` and `next_state.<prefix>*`. As the contract has it, all are int64 or float64."""

    def __init__(self, update: UpdateGraph, prefix: str, statistic: Recorded, capacity: int) -> None:
        graph, batch = update.graph, update.batches[statistic.inputs]
        self._statistic, capacities = statistic, statistic.capacities(capacity)
        self._tables = {table: np.array([index]) for index, table in enumerate(capacities)}
        sizes = {name: capacities[_table(name)] + 1 for name in statistic.columns}
        sizes |= {HELD: len(capacities)} | dict.fromkeys((SAMPLES, OVERFLOW, INVALID, SUMMARIZE), 1)
        state = {
            name: graph.input(
                f"state.{prefix}{name}",
                float if statistic.columns.get(name) == "float64" else "int64",
                [size],
            )
            for name, size in sizes.items()
        }
        self.asked = graph.cast(state[SUMMARIZE], bool)
        self.columns = [f"state.{prefix}{name}" for name in statistic.columns]
        new = statistic.records(batch)
        first = {_table(name): new[name] for name in reversed(statistic.columns)}
        counts = graph.concatenate(*(graph.step("Length", first[table]) for table in capacities))
        room = state[HELD], counts, np.array([*capacities.values()]), state[SAMPLES], state[OVERFLOW]
        starts, state[HELD], state[SAMPLES], state[OVERFLOW] = graph.steps(
            "FindRoom", *room, batch.keep
        ).values()
        for name, table in ((name, _table(name)) for name in statistic.columns):
            rows = graph.step(
                "NextRows", first[table], starts, self._tables[table], np.int64(capacities[table])
            )
            state[name] = graph.step("PutRows", state[name], rows, graph.cast(new[name], state[name].dtype))
        state[INVALID] = graph.step("CountFalse", state[INVALID], batch.keep)
        state[SUMMARIZE] = graph.value(np.zeros(1, np.int64))
        for name, value in state.items():
            update.give(f"next_state.{prefix}{name}", value, [sizes[name]])
        self._state = state

    def held(self, graph: Graph) -> State:
        """The next state, as a summary reads it."""

        def trimmed(name: str) -> Value:
            return graph.step("HeldRows", self._state[name], self._state[HELD], self._tables[_table(name)])

        return self._state | {name: trimmed(name) for name in self._statistic.columns}


def without_room(statistic: Recorded, arrays: Arrays, prefix: str) -> Arrays:
    """The tensors of a state file, less the room and the flag that a host saves with them."""
    arrays = dict(arrays)
    arrays.pop(prefix + SUMMARIZE, None)
    held = dict(zip(statistic.capacities(1), np.ravel(arrays.pop(prefix + HELD, [])).tolist(), strict=False))
    for name in statistic.columns:
        if (column := arrays.get(prefix + name)) is not None:
            count = held.setdefault(_table(name), column.size)
            if column.ndim != 1 or not 0 <= count <= column.size:
                raise ValueError(f"its tensor {prefix + name!r} lacks some of its {count} records")
            arrays[prefix + name] = column[: int(count)]
    return arrays


def _table(column: str) -> str:
    return column.partition(".")[0]
