"""Runs the command in this process, which is quicker than the `numawise` fixture."""

import pytest
from typer.testing import CliRunner

from numawise.cli.main import app
from numawise.model.errors import InputError


def invoke(*arguments, stdin=None):
    """Return the result. Bad input raises InputError here, as only `main` turns it into 2."""
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)


def refusal(*arguments, stdin=None):
    """Return the message with which the command refuses its input."""
    with pytest.raises(InputError) as error:
        invoke(*arguments, stdin=stdin)
    return str(error.value)
