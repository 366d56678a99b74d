"""The table of options as flags."""

import contextlib
import re
from pathlib import Path
from typing import Any

import click

from graphmetrics.evaluation import options as table

_NUMBERS = re.compile(r"[-+.\d][-+.\d/,e]*(?<=[\d.,])\]?")


class Command(click.Command):
    """Takes the options that the table lists for its name. One not given is None, so a file can set it."""

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.options = table.options_of(name, "command line")
        self.params += map(_flag, self.options.values())
        self.epilog = (sides := table.about_sides(name, spelling)) and f"\b\n{sides}"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes `--mean 0.485 0.456 0.406` too: an option of click's has a fixed number of values."""
        several = [spelling(name) for name, option in self.options.items() if option.type is table.Numbers]
        words: list[str] = []
        for word in args:
            # The last word is such an option's value: "--mean=0.485", or what follows a bare "--mean".
            last, before = ["", "", *words][:-3:-1]
            flag = last.partition("=")[0] if "=" in last else before
            if flag in several and _NUMBERS.fullmatch(word) and not Path(word).exists():
                words[-1] += f" {word}"
            else:
                words.append(word)
        return super().parse_args(ctx, words)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for flag in self.get_params(ctx):
            option = self.options.get(flag.name or "")
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                text = option.description + " Repeatable." * flag.multiple if option else row[1]
                title = option.group if option and len(self.options) > 10 else "Options"
                groups.setdefault(title, []).append((row[0], text))
        for title, rows in groups.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def spelling(name: str) -> str:
    """An option's flag, to show to the user."""
    return re.split("[ /]", _flags(table.OPTIONS[name]))[0]


def _flags(option: table.Option) -> str:
    if not option.flags:
        return f"--{option.name.replace('_', '-')}"
    return re.sub("--(no-)?", rf"\g<0>{option.side}-", option.flags) if option.side else option.flags


def _flag(option: table.Option) -> click.Option:
    def gathered(_context: click.Context, _flag: click.Parameter, words: tuple[str, ...]) -> Any:
        if option.type is not table.Pairs:
            return [parse_spec(word) if option.metavar == table.SPEC else word for word in words] or None
        for word in (word for word in words if "=" not in word):
            raise click.BadParameter(f"expected KEY=VALUE, got {word!r}")
        return dict(word.split("=", 1) for word in words) or None

    form: dict[str, Any] = {"type": option.type if option.type in (int, float) else str}
    if option.type is bool:
        form = {"is_flag": True, "default": None}
    elif option.type in (table.Words, table.Pairs, table.Gates) or option.metavar == table.SPEC:
        form = {"multiple": True, "callback": gathered}
    names = [*_flags(option).split(), option.name]
    return click.Option(names, metavar=option.metavar, hidden=bool(option.side), **form)


def parse_spec(spec: str) -> dict[str, Any]:
    """`top5=Accuracy:top_k=5` as an entry for `from_config`."""
    head, _, tail = spec.partition(":")
    alias, _, name = head.rpartition("=")
    params = {}
    # Commas inside [...] belong to a list.
    for option in filter(str.strip, re.split(r",(?![^\[]*\])", tail)):
        key, equals, text = (part.strip() for part in option.partition("="))
        if not equals:
            raise ValueError(
                f"--metric {spec}: expected OPTION=VALUE, got {option!r}, as in Accuracy:top_k=5"
            )
        params[key.replace("-", "_")] = _value(text)
    return {"name": name.strip(), "params": params, "alias": alias.strip()}


def _value(text: str) -> Any:
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            return parse(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text in ("None", "null"):  # "none" is a way to average
        return None
    return [_value(item.strip()) for item in text[1:-1].split(",")] if re.fullmatch(r"\[.*\]", text) else text
