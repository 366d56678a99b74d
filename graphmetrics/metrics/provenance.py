"""Where a state's samples came from, so that a report can refuse to count them twice or to blend models."""

import heapq
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_KEYS = "graphmetrics.streams", "graphmetrics.model"
# Past this many, the lowest ids are kept: two totals of much the same streams still share some.
MOST_STREAMS = 4096


class Provenance(NamedTuple):
    """Two states share samples if they share one of their random `streams` ids. `models` are SHA-256s."""

    streams: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> "Provenance":
        return cls(*(frozenset(filter(None, metadata.get(key, "").split(","))) for key in _KEYS))

    def metadata(self) -> dict[str, str]:
        return {key: ",".join(sorted(ids)) for key, ids in zip(_KEYS, self, strict=True) if ids}

    def identified(self, stream: str | None = None) -> "Provenance":
        """With this id, or a random one, unless it has an id already."""
        return self if self.streams else self._replace(streams=frozenset([stream or os.urandom(8).hex()]))

    def without_samples(self) -> "Provenance":
        return Provenance(models=self.models)


def joined(parts: Iterable[Provenance]) -> Provenance:
    streams, models = (frozenset().union(*each) for each in zip(*parts, strict=True))
    return Provenance(frozenset(heapq.nsmallest(MOST_STREAMS, streams)), models)
