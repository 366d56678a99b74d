"""The base of every exported module."""

from typing import ClassVar

from torch import nn

from graphmetrics.modules.primitives import Primitives


class Step(nn.Module):
    """One stateless piece of an update, merge or summary, exported to `graphs/<ClassName>.onnx`.

    `example` gives a dtype and shape for each argument of `forward`, such as `"f32[N,C] i32[]"`; letters are
    sizes left symbolic. A step that names no dtype in its body, and takes its constants as arguments, holds
    for other dtypes and ranks too. A step with several results returns a `NamedTuple`.

    To loop, write one round as a step for `Graph.loop`: `torch.while_loop` refuses tensors that shrink.
    """

    example: ClassVar[str]

    def __init__(self, ops: Primitives | None = None) -> None:
        super().__init__()
        self.ops = ops or Primitives()
