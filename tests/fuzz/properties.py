"""What must hold of a sample after any one change. A check raises an exception if it does not."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path

import typer
from msgspec.structs import replace

from numawise.cli.main import app
from numawise.formats.kubelet.config import parse_kubelet_config, read_settings
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import objects_in
from numawise.formats.usage.metrics_api import MetricsReader
from numawise.model.errors import InputError, located
from tests.fuzz.samples import COLLECTED
from tests.machine_files import tar_bytes

_FILES = "rest.json changed.json"
_LENIENT = f"audit {_FILES}", f"headroom --estimate {_FILES}"
"""These read an object in their own way, so they run even if a cluster cannot be made of it."""
_QUESTIONS = (
    *(f"{command} pod.json {_FILES}" for command in ("explain", "capacity", "defrag")),
    *(f"{command} {_FILES}" for command in ("can-drain", "simulate")),
)


@cache
def _command():
    return typer.main.get_command(app)


def run(line):
    """Return what the command prints. It may refuse its input, but must name a file of it."""
    printed = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with redirect_stdout(printed), redirect_stderr(io.StringIO()):
        try:
            _command().main(line.split(), standalone_mode=False)
        except InputError as error:
            assert ".json" in str(error) or line.startswith("simulate"), f"{line}: {error}"
            return None
    return printed.buffer.getvalue()


def _write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def _verdicts(files):
    answer = run(f"place {files} -o json")
    return answer and [(p["node"], p["numa"], p["reason"]) for p in json.loads(answer)["pods"]]


def commands_answer_or_refuse(sample, document):
    """Also, a snapshot places pods as its source does. This writes to the working folder."""
    _write("rest.json", sample.beside)
    _write("changed.json", document)
    _write("pod.json", sample.asked)
    verdicts = _verdicts(_FILES)
    for line in _LENIENT if verdicts is None else (*_LENIENT, *_QUESTIONS):
        run(line)
    for flag in ("", "--anonymise"):
        saved = run(f"snapshot {_FILES} {flag}")
        if verdicts is not None:
            assert saved, f"snapshot {flag} refuses what place reads"
            _write("saved.json", saved)
            again = _verdicts("saved.json")
            assert again is not None, f"snapshot {flag} cannot be read back"
            first = 1 if flag else 0  # nodes are renamed
            assert [one[first:] for one in again] == [one[first:] for one in verdicts], flag


def a_collected_file_is_read_or_refused(sample, document):
    [path], name = sample.beside, "changed.json.tar"
    _write(name, tar_bytes(COLLECTED | {path: json.dumps(document)}))
    _write("pod.json", sample.asked)
    for line in (f"explain pod.json {name}", f"preflight --machine {name} --state {name}"):
        run(line)
    run(f"audit --host {name}")


def _read(sample, document):
    usage, data = MetricsReader(), json.dumps([*sample.beside, document]).encode()
    return parse_cluster(usage.taking(objects_in("in.json", data))), usage.moments()


def a_slip_changes_nothing_in_silence(sample, document):
    """It is refused, or told of, or else all that is read stays the same."""
    meant, usage = _read(sample, sample.subject)
    with suppress(InputError):
        found, used = _read(sample, document)
        is_told = set(found.warnings) - set(meant.warnings)
        is_told = is_told or any(pod.gang and pod.gang.invalid for pod in found.pods)
        is_told = is_told or "which numawise does not know" in repr(found.others)
        assert is_told or (replace(found, warnings=meant.warnings), used) == (meant, usage)


def settings_are_read_or_refused(_, document):
    try:
        _settings(document)
    except InputError as error:
        assert "changed.json" in str(error)


def _settings(document):
    _write("changed.json", document)
    found = read_settings(["changed.json"])
    said = {text for text in found.warnings if not text.startswith("assumed")}
    with located(found.name):
        return parse_kubelet_config(found.values), said


def a_slip_changes_no_setting_in_silence(sample, document):
    meant, usual = _settings(sample)
    with suppress(InputError):
        found, said = _settings(document)
        assert said - usual or found == meant
