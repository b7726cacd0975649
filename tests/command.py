"""Runs the command in this process, which is quicker than the `numawise` fixture."""

from typer.testing import CliRunner

from numawise.cli.main import app


def invoke(*arguments, stdin=None):
    """Return the result. Bad input raises InputError here, as only `main` turns it into 2."""
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
