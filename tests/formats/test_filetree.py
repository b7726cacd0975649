import io
import tarfile

import pytest

from numawise.formats.files import archive
from numawise.formats.files.filetree import ArchiveTree, FolderTree
from numawise.model.errors import InputError
from tests.machine_files import Link, tar_bytes, write_folder

DEEP = "/".join(["folder"] * 16)
FILES = {"a/text": "12\n\0\0", "b/link": Link("../a"), "b/gone": Link("none"), f"{DEEP}/é": "deep"}


def tree_of(data):
    with archive.decompressed(data) as stream:
        return ArchiveTree(archive.tar_members(stream))


def check(tree):
    assert tree.read("a/text") == tree.read("b/link/text") == "12"
    assert tree.read(f"{DEEP}/é") == "deep"
    assert [tree.read(path) for path in ("a", "b/gone", "a/text/more")] == [None] * 3
    assert [tree.names(path) for path in ("b", "b/link", "c")] == [["gone", "link"], ["text"], []]


def test_a_folder_is_read_as_a_tree(tmp_path):
    check(FolderTree(write_folder(tmp_path, FILES)))


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
@pytest.mark.parametrize(
    "tar_format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
)
def test_an_archive_is_read_as_a_tree(compression, tar_format):
    check(tree_of(tar_bytes(FILES, compression, "./", tar_format)))


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_hard_links_and_long_targets(tar_format):
    packed = io.BytesIO(tar_bytes(FILES, tar_format=tar_format))
    with tarfile.open(fileobj=packed, mode="a", format=tar_format) as file:
        link = tarfile.TarInfo("b/hard")
        link.type, link.linkname = tarfile.LNKTYPE, f"{DEEP}/é"
        file.addfile(link)
    assert tree_of(packed.getvalue()).read("b/hard") == "deep"


def test_links_stay_inside_the_archive(tmp_path):
    (tmp_path / "outside").write_text("text")
    outside = f"{tmp_path}/outside"
    tree = tree_of(tar_bytes({"a": Link(outside), "b": Link("../" * 20 + outside), "c": Link("c")}))
    assert (tree.read("a"), tree.read("b")) == (None, None)
    with pytest.raises(InputError, match="loop"):
        tree.read("c")


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_an_archive_cut_short_is_refused(compression):
    data = tar_bytes(FILES, compression)
    with pytest.raises(InputError, match="cut short"):
        tree_of(data[: min(len(data) - 6, 1536)])


def test_a_damaged_header_is_refused():
    data = tar_bytes(FILES)
    with pytest.raises(InputError, match="damaged header"):
        tree_of(data[:1024] + b"?" * 512 + data[1536:])


def test_a_huge_member_is_refused_from_its_header():
    member = tarfile.TarInfo("huge")
    for member.size in (1 << 30, 1 << 40):
        with pytest.raises(InputError, match="limit of 512 MiB"):
            tree_of(member.tobuf(tarfile.GNU_FORMAT))


def test_members_are_limited(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)
    assert tree_of(tar_bytes({"a": "", "b": ""})).names("") == ["a", "b"]
    with pytest.raises(InputError, match="limit of 2 members"):
        tree_of(tar_bytes({"a": "", "b": "", "c": ""}))


def test_a_large_file_matters_only_if_it_is_read():
    tree = tree_of(tar_bytes({"log": "x" * 1_200_001, "small": "1"}))
    assert tree.read("small") == "1"
    with pytest.raises(InputError, match="log: larger than the limit of 1 MiB"):
        tree.read("log")
