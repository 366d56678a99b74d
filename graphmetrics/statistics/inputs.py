"""What a statistic takes: named ports, their padding, and what their shapes and values must be."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

Dims = tuple[int, ...]

# Stands for a size that an exported graph leaves free. No class count equals it.
FREE_SIZE = 2**40
# Ends the name of a tensor that has no axis of samples. Each piece of a batch gets it whole.
SHARED = "/shared"


@dataclass(frozen=True)
class InputPort:
    """One tensor of a batch. Its values must be numbers that `dtype` holds.

    Attributes:
        name: An argument of `update`, "preds" or "target"; or one of its keys, as in "preds.boxes".
        shape: That of one sample. Its first may be a name, a free size: equal wherever it stands, and padded.
        padding: What fills a free size, and an `optional` port that is not given.
        classes: Makes the values whole numbers below this, or else the padding of a free size.
        range: The least and the greatest value of a floating port.
        hint: Follows a complaint about its shape.
        read: Makes other tensors of a `preds` and a `target` that are no arrays, such as strings; or none.
    """

    name: str
    dtype: str = "float32"
    shape: tuple[int | str, ...] = ()
    padding: float = 0
    classes: int | None = None
    range: tuple[float, float] | None = None
    optional: bool = False
    hint: str = ""
    read: Callable[[Any, Any], dict[str, Any]] | None = field(default=None, compare=False)

    @cached_property
    def side(self) -> str:
        return self.name.partition(".")[0]

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def free(self) -> str | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], str) else None

    @cached_property
    def key(self) -> str:
        return self.name.partition(".")[2]


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A statistic gets these as a `PortBatch`. The subclass `Reading` is for scores and their labels."""

    ports: tuple[InputPort, ...]

    # A class that reads and checks the ports in the place of `PortBatch`.
    batch: ClassVar[Any] = None

    def require_bounded(self, shapes: Mapping[str, Dims]) -> None:
        """Raises `ValueError` for sizes past a limit."""

    def decoded(self, piece: dict[str, Any], start: int) -> dict[str, Any]:
        """What a graph gets for the samples from `start` on. Ports of objects become numbers here."""
        return piece

    def layout(self, shapes: Mapping[str, Dims]) -> Any:
        """What a graph needs to know of a batch's shapes, or None. Raises `ValueError` if they do not fit."""
        free_sizes(self.ports, shapes)


def free_sizes(ports: Sequence[InputPort], shapes: Mapping[str, Dims]) -> dict[str, int]:
    """The size of each named axis, and of "batch", in the ports that have a shape."""
    wanted = {port.name: ("batch", *port.shape) for port in ports if port.name in shapes}
    sizes: dict[str, int] = {}
    for name, axes in wanted.items():
        sizes = {
            axis: n for axis, n in zip(axes, shapes[name], strict=False) if isinstance(axis, str)
        } | sizes
    filled = {name: tuple(sizes.get(str(axis), axis) for axis in axes) for name, axes in wanted.items()}
    if any(shapes[name] != shape for name, shape in filled.items()):
        given = " and ".join(f"{name} of shape {shown(shapes[name])}" for name in wanted)
        raise ValueError(
            f"{given} do not fit this metric: expected {' and '.join(map(shown, filled.values()))}"
            + "".join({f". {port.hint}" for port in ports if port.hint})
        )
    return sizes


def shown(shape: Iterable[int | str]) -> str:
    return f"[{', '.join('?' if size == FREE_SIZE else str(size) for size in shape)}]"
