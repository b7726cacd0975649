import gzip
import io
import os
import sys

import pytest

from numawise.formats.machines.hwloc import read_hwloc
from numawise.formats.machines.machine import read_machine
from numawise.model.errors import InputError
from tests.machine_files import HWLOC_XML, sysfs_files, tar_bytes, write_folder


@pytest.mark.parametrize("top", ["", "./", "/", "host/", "tmp/copies/host/"])
def test_an_archive_is_known_by_content_whatever_its_top_folder(tmp_path, top):
    (tmp_path / "machine.xml").write_bytes(tar_bytes(sysfs_files(), "gz", top))
    folder = write_folder(tmp_path / "root", sysfs_files())
    assert read_machine(tmp_path / "machine.xml") == read_machine(folder)


@pytest.mark.parametrize(
    "data",
    [
        HWLOC_XML.replace("\n", "\r\n").encode("utf-16"),
        f"\n{HWLOC_XML}".encode("utf-8-sig"),
        gzip.compress(HWLOC_XML.encode()),
    ],
    ids=["utf-16", "bom", "gzip"],
)
def test_xml_as_people_save_it_on_standard_input(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert read_machine("-") == read_hwloc(HWLOC_XML)


def test_the_running_machine_has_every_online_cpu():
    assert len(read_machine().cpus) == os.sysconf("SC_NPROCESSORS_ONLN")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "this is empty"),
        (b"kind: Pod", "this is none of them"),
        (b"\x89PNG\r\n\x1a\n", "this is none of them"),
        (b"PK\x03\x04", "zip is not read"),
        (gzip.compress(b" " * (17 << 20), 1), "past the 16 MiB"),
    ],
    ids=["empty", "yaml", "picture", "zip", "large"],
)
def test_other_files_are_refused_by_name(tmp_path, data, message):
    (tmp_path / "other").write_bytes(data)
    with pytest.raises(InputError, match=f"other: .*{message}"):
        read_machine(tmp_path / "other")
