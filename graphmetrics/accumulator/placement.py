"""Where a metric's batches were really counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphmetrics.runtime.session import CPU_PROVIDER


@dataclass(frozen=True)
class Placement:
    """Covers the batches that this object was given since its last reset, not those loaded or merged in.

    Attributes:
        provider: onnxruntime's name for the provider that was asked for.
        batches: How many it counted. None for the CPU provider, which counts all.
        on_cpu: How many the CPU counted in its place, by reason.
        cpu_operators: The operators that onnxruntime ran on the CPU within the provider's batches.
    """

    provider: str = CPU_PROVIDER
    batches: int | None = None
    on_cpu: Mapping[str, int] = field(default_factory=dict)
    cpu_operators: tuple[str, ...] = ()

    def __str__(self) -> str:
        if not self.on_cpu and not self.cpu_operators:
            return self.provider if self.batches != 0 else f"{self.provider} (no batch yet)"
        parts = [f"{self.provider} for {_batches(self.batches)}"] if self.batches else []
        if self.cpu_operators:
            parts[0] += f", with {', '.join(self.cpu_operators)} on the CPU"
        parts += [f"{CPU_PROVIDER} for {_batches(count)} ({why})" for why, count in self.on_cpu.items()]
        return "; ".join(parts)


def _batches(count: int) -> str:
    return "1 batch" if count == 1 else f"{count:,} batches"
