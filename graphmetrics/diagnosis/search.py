"""Ranks quantizers by the damage that each does alone, and finds few and mild changes that undo it."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from itertools import count

from graphmetrics.diagnosis.quantizers import Quantizer
from graphmetrics.diagnosis.remedies import attempt, keeps_to_seven_bits
from graphmetrics.diagnosis.simulation import AS_IT_IS, FLOAT, Change, Distortion, Plan

_WORST = 10  # are always measured singly
_SETS = 16  # at the start
_GOOD_ENOUGH = 0.4  # the share of a quantizer's damage that a mild remedy may leave


class Search:
    """Keeps sets of quantizers in a heap by their damage, and halves the worst until it is a single one."""

    def __init__(
        self, errors: Mapping[Quantizer, Distortion], damage: Callable[[Plan], float], *, singly: bool
    ) -> None:
        self._errors, self._damage, self._order = errors, damage, count()
        self._heap: list[tuple[float, int, list[Quantizer]]] = []
        self.changes: dict[Quantizer, Change] = {}
        self._narrow = keeps_to_seven_bits(errors)
        # Those with much noise of their own lie together, which leaves more halves harmless.
        noisy = sorted(errors, key=lambda each: -errors[each].noise / (errors[each].signal or 1))
        size = 1 if singly else max(1, len(noisy) // _SETS)
        for at in range(0, len(noisy), size):
            self._measure(noisy[at : at + size])

    def _push(self, damage: float, group: list[Quantizer]) -> None:
        heapq.heappush(self._heap, (-damage, next(self._order), group))

    def _measure(self, group: list[Quantizer]) -> None:
        self._push(self._damage(dict.fromkeys(group, AS_IT_IS)), group)

    def _worst(self) -> tuple[float, Quantizer]:
        while len((entry := heapq.heappop(self._heap))[2]) > 1:
            half = len(entry[2]) // 2
            self._measure(entry[2][:half])
            self._measure(entry[2][half:])
        return -entry[0], entry[2][0]

    def ranking(self) -> dict[Quantizer, tuple[float, bool]]:
        """Each one's damage, and whether it was measured singly. If not, it is an even share of its set's."""
        for damage, each in [self._worst() for _ in range(min(_WORST, len(self._errors)))]:
            self._push(damage, [each])
        return {each: (-key / len(group), len(group) == 1) for key, _, group in self._heap for each in group}

    def total(self, changes: Plan) -> float:
        return self._damage(dict.fromkeys(self._errors, AS_IT_IS) | dict(changes))

    def repair(self, target: float, remedies: Sequence[str]) -> dict[Quantizer, Change]:
        """Goes on until the damage is down to `target` or no remedy is left. Gives the changes needed."""
        total = self.total(self.changes)
        while total > target and self._heap and -self._heap[0][0] > target / 1000:
            damage, each = self._worst()
            if found := self._mildest(each, damage, remedies):
                self.changes[each] = found[1]
                self._push(found[0], [each])
                total = self.total(self.changes)
        needed = dict(self.changes)
        for each in reversed(self.changes):
            if self.total(fewer := {k: v for k, v in needed.items() if k is not each}) <= max(target, total):
                needed = fewer
        return needed

    def _mildest(
        self, each: Quantizer, damage: float, remedies: Sequence[str]
    ) -> tuple[float, Change] | None:
        """Of the remedies beyond the one that it has: the first that is good enough, or else the best."""
        had, found = self.changes.get(each, AS_IT_IS), []
        for remedy in () if had is FLOAT else remedies[remedies.index(had.remedy) + 1 if had.remedy else 0 :]:
            if one := attempt(
                remedy, each, self._errors[each], lambda c: self._damage({each: c}), narrow=self._narrow
            ):
                found.append(one)
                if one[0] < _GOOD_ENOUGH * damage:
                    break
        return min((one for one in found if one[0] < 0.9 * damage), key=lambda one: one[0], default=None)
