import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numawise.host.nri.frames import MAX_MESSAGE, Channel, Frame, FrameReader, encode_frame
from numawise.model.errors import InputError

FRAMES = st.builds(
    Frame, st.sampled_from(Channel), st.integers(0, 2**32 - 1), st.integers(1, 2), st.binary()
)


def chunk(channel, data):
    return struct.pack(">II", channel, len(data)) + data


@settings(max_examples=30)
@given(st.lists(FRAMES, max_size=4), st.integers(1, 40))
def test_frames_survive_any_split(frames, size):
    data, reader = b"".join(map(encode_frame, frames)), FrameReader()
    assert [
        f for at in range(0, len(data), size) for f in reader.feed(data[at : at + size])
    ] == frames


def test_each_channel_is_a_stream_of_its_own():
    message = bytes.fromhex("00000002 00000003 01 00") + b"hi"
    data = chunk(1, message[:7]) + chunk(2, message) + chunk(1, message[7:] + message)
    assert FrameReader().feed(data) == [Frame(channel, 3, 1, b"hi") for channel in (2, 1, 1)]


@pytest.mark.parametrize(
    "data",
    [b"HTTP/1.1 400", chunk(3, b""), chunk(1, struct.pack(">IIBB", MAX_MESSAGE + 1, 1, 1, 0))],
)
def test_a_bad_header_is_refused_before_its_body_comes(data):
    with pytest.raises(InputError):
        FrameReader().feed(data)
