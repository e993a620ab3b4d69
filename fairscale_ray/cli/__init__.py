"""The command line. Commands import their work when called, so that --help stays instant."""

import gc
import sys

import typer

from fairscale_ray.cli import models, studies
from fairscale_ray.cli.audit import audit, plan, repair
from fairscale_ray.common.errors import InputError, RunError

app = typer.Typer(
    help="Measure and reduce demographic bias in medical-image classifiers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    studies.demo,
    studies.init,
    studies.inspect,
    studies.check,
    studies.run,
    models.predict,
    models.explain,
    models.export,
    plan,
    audit,
    repair,
    studies.ui,
):
    app.command()(command)


def main() -> None:
    # The libraries' millions of objects last as long as the command, and looking through them takes seconds.
    gc.set_threshold(100_000)
    try:
        app(prog_name="fairscale-ray")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
