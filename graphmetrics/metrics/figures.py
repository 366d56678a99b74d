"""What a metric declares of its value, for gates and reports to go by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """A number to rank models by.

    Attributes:
        range: The least and the greatest value; infinite where open.
        axis: "class" where `compute` gives a value for each class, label or output. The figure is their mean.
    """

    name: str
    higher_is_better: bool
    range: tuple[float, float]
    axis: str | None = None
