import pytest

from numawise.formats.files.text import decode_text, read_bytes
from numawise.model.errors import InputError


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_text(encoding, newline):
    assert decode_text(f"name: café{newline}".encode(encoding)) == "name: café\n"


def test_bytes_that_are_not_text_are_located():
    with pytest.raises(InputError, match="line 2 is not valid UTF-8"):
        decode_text(b"a: 1\nb: \xff\n")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml: No such file"):
        read_bytes(tmp_path / "gone.yaml")


def test_the_size_limit_holds_for_files_and_for_endless_streams(tmp_path):
    (tmp_path / "fits").write_bytes(b"1234")
    (tmp_path / "large").write_bytes(b"12345")
    assert read_bytes(tmp_path / "fits", 4) == b"1234"
    for source in (tmp_path / "large", "/dev/zero"):
        with pytest.raises(InputError, match="past the limit"):
            read_bytes(source, 4)
