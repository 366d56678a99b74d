"""The `graphmetrics` command. Exit 0: passed. 1: a gate failed. 2: the run is invalid."""

import atexit
import gc
import importlib
import os
from typing import Any

import click

from graphmetrics.reports.escaping import printable

# Each command lives in the module of its name, as `command`, and is imported only when it is called.
COMMANDS = {
    "demo": "Compare, diagnose and repair an int8 model on real images, offline.",
    "inspect": "Show a model's inputs and outputs, and what would be inferred.",
    "eval": "Score a model, or saved predictions, on a data set.",
    "compare": "Show what changed between two models, and where.",
    "diagnose": "Find the tensors that lost the accuracy, and repair them.",
    "inputs": "Write a model's preprocessed inputs, for another runtime.",
    "report": "Merge saved states into one report.",
    "export": "Write metrics as one ONNX graph.",
    "attach": "Write a model and its metrics as one ONNX file.",
    "drift": "Show which devices' predictions have moved, without labels.",
    "doctor": "Check that a provider counts exactly.",
}


class InvalidRun(click.ClickException):
    exit_code = 2

    def format_message(self) -> str:
        return "\n".join(printable(line) for line in self.message.splitlines())


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Importing makes many objects and no garbage; collecting meanwhile takes 30 ms.
        gc.set_threshold(100_000)
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Python's and click's own exit code for a failure is 1, which a pipeline would read as a failed gate.
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            raise InvalidRun("interrupted") from None
        except Exception as error:
            if os.environ.get("GRAPHMETRICS_TRACEBACK"):
                raise
            expected = isinstance(error, ValueError | OSError | click.ClickException)
            raise InvalidRun(str(error) if expected else f"{type(error).__name__}: {error}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="graphmetrics")
def main() -> None:
    """Evaluation metrics that ship with the model.

    Exit 0: passed. 1: a gate failed. 2: the run is invalid.
    """
    # Spares the interpreter's last collections, which take 40 ms over the modules loaded here.
    atexit.register(gc.freeze)
