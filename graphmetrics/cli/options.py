"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    """Several click options as one decorator, listed in the order given."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable KEY=VALUE option."""
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"expected KEY=VALUE, got {value!r}")
    return dict(value.split("=", 1) for value in values)


def provider_option(prefix: str, whose: str) -> Decorator:
    return click.option(
        f"--{prefix}provider-option",
        f"{prefix}provider_options".replace("-", "_"),
        multiple=True,
        metavar="KEY=VALUE",
        callback=pairs,
        help=f"An option of {whose}. Repeatable.",
    )


# Passes `provider`, `provider_options` and `threads`, as the Python API names them.
device_options = together(
    click.option("--provider", default="cpu", show_default=True, help="The onnxruntime provider to run on."),
    provider_option("", "the provider"),
    click.option("--threads", type=click.IntRange(min=1), help="Threads that onnxruntime may use."),
)
