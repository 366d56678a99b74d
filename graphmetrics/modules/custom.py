"""The base class of users' own metrics."""

from torch import Tensor, nn

State = dict[str, Tensor]


class Statistic(nn.Module):
    """Subclass this, then write it to a file with `graphmetrics.export_statistic`.

    The methods return new tensors and leave their arguments alone. Python control flow may not depend on
    tensor values or on the batch size.
    """

    # If set, targets must be whole numbers below it: others are refused, or dropped by an exported graph.
    num_classes: int | None = None
    higher_is_better: bool | None = True

    def empty(self) -> State:
        """The state before any sample: int64 or float64 zeros."""
        raise NotImplementedError

    def update(self, state: State, preds: Tensor, target: Tensor) -> State:
        """The state after a batch. Add a parameter `weight` to receive float64 `[batch]` sample weights."""
        raise NotImplementedError

    def merge(self, first: State, second: State) -> State:
        """The state after the samples of both. By default, their sum."""
        return {name: first[name] + second[name] for name in first}

    def summary(self, state: State) -> Tensor:
        """The metric's value."""
        raise NotImplementedError
