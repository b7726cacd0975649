"""A reader for the saved output of `simulate -o json` or `-o yaml`."""

from numawise.formats.files.documents import read_documents
from numawise.formats.files.text import Source, source_name
from numawise.formats.files.wire import convert
from numawise.model.errors import InputError, located, quoted
from numawise.simulation.results import Simulation


def read_simulation(source: Source) -> Simulation:
    documents = read_documents(source)
    with located(source_name(source)):
        match documents:
            case [{"variants": _, "version": 1} as document]:
                return convert(document, Simulation)
            case [{"variants": _, "version": version}]:
                raise InputError(f"version {quoted(version)} is not 1: use a newer numawise")
        raise InputError("expected what `numawise simulate -o json` prints")
