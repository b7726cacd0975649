import pytest

from numawise.formats.files.text import OR_CP1252, decode_text, read_bytes
from numawise.model.errors import InputError


@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_text(encoding, newline):
    assert decode_text(f"name: café{newline}".encode(encoding)) == "name: café\n"


def test_bytes_that_are_not_text_are_located():
    with pytest.raises(InputError, match="line 2 is not valid UTF-8"):
        decode_text(b"a: 1\nb: \xff\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_csv_may_also_be_in_cp1252(encoding):
    text = "pod\ncafé\nMüller\n€5\nœuvre\n\x1a"
    assert decode_text(text.encode(encoding), OR_CP1252) == text


def test_a_stray_byte_in_utf8_csv_leaves_the_other_names_intact():
    assert decode_text("节点\n".encode() + b"caf\xe9\x81", OR_CP1252) == "节点\ncafé\ufffd"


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
