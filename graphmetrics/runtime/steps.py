"""Run a graph, or a single step, on arrays at hand."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from numpy.typing import NDArray

from graphmetrics.graphs.link import DType, Graph
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.runtime.session import shared_session


def run_graph(graph: bytes, feeds: Mapping[str, Any], *, seldom: bool = False) -> Arrays:
    """All its results, by name."""
    session = shared_session(graph, seldom=seldom)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def run_step(step: str, *arguments: NDArray[Any], seldom: bool = False) -> Arrays:
    """The results of `Graph.steps`. A step with only one calls it "result"."""
    graph = _linked(step, tuple((each.dtype, each.ndim) for each in arguments))
    return run_graph(graph, {f"in{at}": each for at, each in enumerate(arguments)}, seldom=seldom)


@cache
def _linked(step: str, forms: tuple[tuple[DType, int], ...]) -> bytes:
    graph = Graph()
    inputs = (graph.input(f"in{at}", dtype, [None] * rank) for at, (dtype, rank) in enumerate(forms))
    return graph.serialize(graph.steps(step, *inputs))
