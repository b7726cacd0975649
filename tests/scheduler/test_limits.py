import gzip
import io
import json

from tests.cluster_files import container, pod
from tests.kube.fake_api import in_loop
from tests.scheduler.rig import scheduling


async def endless():
    while True:
        yield b" " * (1 << 20)


def asking(document, names=("a",)):
    return json.dumps({"Pod": document, "NodeNames": names}).encode()


@in_loop
async def test_a_body_past_a_limit_is_refused_and_logged_and_the_next_is_served(caplog):
    crowd = [container(1, name=f"c{n}") for n in range(1001)]
    packed = {"Content-Encoding": "gzip"}
    cases = [
        (b" " * (17 << 20), {}, 413, "16 MiB"),
        (endless(), {}, 413, "16 MiB"),
        (gzip.compress(b" " * (64 << 20), 1), packed, 413, "16 MiB"),
        (b'{"Pod":' + b"[" * 1_000_000, {}, 400, "nested deeper"),
        (asking(pod(), ["a"] * 50_001), {}, 400, "50,000 nodes"),
        (asking(pod(cpu="1e999999999")), {}, 400, "too large"),
        (asking(pod(containers=crowd)), {}, 400, "1,000"),
    ]
    async with scheduling(shadow=True, a=(7, 8)) as cluster:
        for body, headers, status, cause in cases:
            data = io.BytesIO(body) if isinstance(body, bytes) else body
            async with cluster.http.post(f"{cluster.url}/filter", data=data, headers=headers) as r:
                assert r.status == status
                assert cause in (await r.json())["Error"]
            assert cause in [one for one in caplog.records if one.msg == "bad request"][-1].error
        assert (await cluster.filter(pod(), "a"))["NodeNames"] == ["a"]
