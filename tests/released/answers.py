"""What the commands and the library answer to the files in `inputs`.

Recordings depend on those files, so add new ones and leave the old as they are.
"""

import gc
import io
import json
import os
import pkgutil
import runpy
import shlex
import shutil
import sys
import tempfile
import tomllib
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import yaml

from tests.paths import ROOT
from tests.released.compare import may_grow, may_shrink

INPUTS = Path(__file__).with_name("inputs")
RULES = {
    **dict.fromkeys(("findings", "remedies", "documents", "groups", "rules"), may_grow),
    **dict.fromkeys(("versions", "additionalPrinterColumns", "shortNames", "enum"), may_grow),
    "required": may_shrink,
}

_SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
_FREE = {"message", "warnings", "expected", "seen", "remedy", "error", "assumptions", "missing"}
_FREE |= {"spent", "expr", "summary"}


def load_all(text):
    return list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def load(file):
    return load_all(file.read_text())[0]


@contextmanager
def workspace():
    """A copy of the inputs, in which each `NAME.tree.yaml` is unpacked as the folder `NAME`."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(INPUTS, temporary, dirs_exist_ok=True))
        for tree in INPUTS.glob("*.tree.yaml"):
            for name, content in load(tree).items():
                file = folder / tree.name.partition(".")[0] / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(content if isinstance(content, str) else json.dumps(content))
        yield folder


def command_lines():
    lines = (INPUTS / "commands.txt").read_text().replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def run(line, folder):
    """Run a console script in this process. It gets a kubeconfig that does not exist."""
    script, *arguments = shlex.split(line)
    out, thresholds, status = io.TextIOWrapper(io.BytesIO(), "utf-8"), gc.get_threshold(), 0
    with (
        chdir(folder),
        mock.patch.dict(os.environ, KUBECONFIG="no-kubeconfig", NODE_NAME=""),
        mock.patch.object(sys, "argv", [script, *arguments]),
        redirect_stdout(out),
        redirect_stderr(io.StringIO()),
    ):
        try:
            pkgutil.resolve_name(_SCRIPTS[script])()
        except SystemExit as stop:
            status = int(stop.code or 0)
        finally:
            gc.set_threshold(*thresholds)
    out.seek(0)
    return {"status": status} | _without_prose(_printed(line, out.read()))


def _printed(line, text):
    if not text:
        return {}
    if "-o json" in line or " snapshot " in line:
        return {"output": json.loads(text)}
    if "-o yaml" in line:
        return {"output": load_all(text)[0]}
    if "manifests dashboard" in line:
        return {"output": {"uid": json.loads(text)["uid"]}}
    if "manifests rbac" in line:  # Others refer to the names. The rights follow the code's needs.
        named = ((one["kind"], one["metadata"]) for one in load_all(text))
        return {"documents": [f"{kind} {m.get('namespace', '')}/{m['name']}" for kind, m in named]}
    if " manifests " in line:
        return {"documents": load_all(text)}
    return {"completions": text.split()} if "kubectl_complete" in line else {"prints": True}


def _without_prose(value, key=""):
    """Of free text and of a search's effort, only the type is held."""
    if isinstance(value, dict):
        if key == "assumed":
            return {subject: f"<{type(text).__name__}>" for subject, text in value.items()}
        kept = (pair for pair in value.items() if pair[0] != "description")
        return {name: _without_prose(one, name) for name, one in kept}
    if isinstance(value, list):
        is_prose = key in _FREE and all(isinstance(one, str) for one in value)
        return "<list of str>" if is_prose else [_without_prose(one) for one in value]
    return f"<{type(value).__name__}>" if key in _FREE and value is not None else value


def program(folder):
    with chdir(folder):
        return json.loads(json.dumps(runpy.run_path("program.py")["answers"]))
