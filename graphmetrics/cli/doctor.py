"""`graphmetrics doctor`: what each provider counts exactly, where, and how fast."""

import logging
from typing import Any

import click

from graphmetrics.cli.console import echo
from graphmetrics.cli.options import Command
from graphmetrics.metrics.checkup import CASES, SAMPLES, Finding, examine
from graphmetrics.reports.columns import aligned
from graphmetrics.reports.escaping import printable
from graphmetrics.runtime import builds, providers
from graphmetrics.runtime.session import Device, LibrariesAbsent, ort


@click.command("doctor", cls=Command)
@click.option("--provider", help="The provider to check. By default, every one that is installed.")
def command(provider: str | None, provider_options: dict[str, Any] | None) -> None:
    """Check that a provider counts exactly.

    Runs every statistic on inputs with known answers: duplicates in bulk, large counts, ties, scores on a
    threshold's edge, infinities and NaN. Exit 1: a provider miscounts. 2: one fails to open, or one build
    of onnxruntime has overwritten another.
    """
    if provider_options and not provider:
        raise ValueError("--provider-option needs --provider")
    if problem := builds.damage():
        raise ValueError(problem)
    log = logging.getLogger("graphmetrics")
    level, exact, broken = log.level, True, []
    log.setLevel(logging.ERROR)  # the table tells what ran on the CPU
    try:
        echo(f"onnxruntime {ort.__version__}, with {', '.join(providers.installed())}")
        for name in [provider] if provider else providers.installed():
            try:
                exact &= _check(Device(name, provider_options))
            except ValueError as error:
                if isinstance(error, LibrariesAbsent) and not provider:
                    echo(f"  Not checked: {error}.")
                else:
                    broken.append(str(error))
    finally:
        log.setLevel(level)
    if broken:
        raise ValueError("\n".join(broken))
    if not exact:
        echo("\nMetrics refuse to use a provider for what it miscounts.")
        raise click.exceptions.Exit(1)


def _check(device: Device) -> bool:
    simulated = ", simulated on the CPU" if providers.is_simulated(device.kind) else ""
    echo(f"\n{device.name} ({device.kind.profile} profile{simulated})")
    rows = [("statistic", "result", f"{SAMPLES:,} samples", "ran on")]
    exact, reasons = True, dict[str, None]()
    for name, case in CASES.items():
        finding = examine(case, device)
        exact &= not finding.failed
        reasons |= dict.fromkeys(finding.placement.on_cpu if finding.placement else ())
        time = "" if finding.seconds is None else f"{finding.seconds * 1000:,.2f} ms"
        rows.append((name, "WRONG" if finding.failed else "exact", time, _where(finding)))
    echo("\n".join(aligned(rows, right=[2])))
    for reason in reasons:
        echo(f"  On the CPU because {printable(reason)}.")
    return exact


def _where(finding: Finding) -> str:
    placement, wrong = finding.placement, f"; fails: {', '.join(finding.failed)}" if finding.failed else ""
    if placement is None:
        return f"not used{wrong}"
    if placement.on_cpu:
        return f"the CPU{wrong}"
    operators = f", with {', '.join(placement.cpu_operators)} on the CPU" if placement.cpu_operators else ""
    return f"{placement.provider}{operators}{'' if finding.holds_float32 else ', in fp16'}{wrong}"
