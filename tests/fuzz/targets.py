"""The fuzz targets. A target may return or raise InputError; anything else is a finding."""

import io
import json
import tarfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import msgspec

from numawise.agent.manage.nri import live_containers
from numawise.formats.files.archive import decompressed, tar_members
from numawise.formats.files.filetree import ArchiveTree
from numawise.formats.files.paste import outputs_of
from numawise.formats.files.text import STDIN, decode_text
from numawise.formats.kubelet import podresources
from numawise.formats.kubelet.checkpoints import CHECKPOINT_FILES, parse_checkpoints
from numawise.formats.kubelet.command import command_text, kubelet_arguments
from numawise.formats.kubelet.config import parse_kubelet_config
from numawise.formats.kubelet.contents import KIND, contents_of
from numawise.formats.kubelet.distributions.layers import added_up
from numawise.formats.kubelet.flags import parse_flags
from numawise.formats.kubelet.folders import USUAL_DIR
from numawise.formats.kubelet.prepared import DRA_FILE, parse_prepared
from numawise.formats.machines.machine import describe_machine
from numawise.formats.objects import qos
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import objects_in
from numawise.formats.objects.plans import decode_plan, stored_spec
from numawise.formats.rpc import cri
from numawise.formats.rpc.protobuf import decode, message_class
from numawise.formats.simulation.traces import parse_trace
from numawise.formats.snapshot.contents import take_snapshot
from numawise.formats.snapshot.envelope import encode_snapshot
from numawise.formats.usage import prometheus
from numawise.formats.usage.metrics_api import MetricsReader
from numawise.host.nri import frames, messages
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.resources import CPU, MAX_AMOUNT, MEMORY, format_quantity, parse_amount
from oracle import wire
from tests import cluster_files, pastes, usage_files
from tests.agent.test_claims import checkpoint as prepared
from tests.formats.test_distributions import FORMS
from tests.formats.test_memory_listings import FORMS as COUNTS
from tests.fuzz.samples import COLLECTED, GANGS, OBJECTS, PLAN, SETTINGS, WORKLOADS
from tests.machine_files import Link, tar_bytes


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]

    def __call__(self, data):
        with suppress(InputError):
            self.check(data)


def must_parse(parse, *arguments):
    """Parse our own output, and fail if it is refused."""
    try:
        return parse(*arguments)
    except InputError as error:
        raise AssertionError(error) from error


def cpu_list(data):
    ids = IdSet.parse(decode_text(data))
    assert must_parse(IdSet.parse, str(ids)) == ids


def quantity(data):
    for resource in (MEMORY, CPU):
        amount = parse_amount(resource, decode_text(data))
        assert must_parse(parse_amount, resource, format_quantity(resource, amount)) == amount


def machine_paste(data):
    with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))):
        machine = describe_machine([STDIN]).machine
    for groups in (machine.cores, [node.cpus for node in machine.numa_nodes]):
        assert IdSet.union(groups) == machine.cpus
        assert sum(map(len, groups)) == len(machine.cpus) > 0


def kubelet_command(data):
    if commands := list(filter(None, map(command_text, outputs_of(decode_text(data))))):
        parse_flags(kubelet_arguments(commands, []))


def ttrpc(data):
    whole, reader = frames.FrameReader().feed(data), frames.FrameReader()
    pieces = (data[at : at + 7] for at in range(0, len(data), 7))
    assert [frame for piece in pieces for frame in must_parse(reader.feed, piece)] == whole
    assert must_parse(frames.FrameReader().feed, b"".join(map(frames.encode_frame, whole))) == whole
    for frame in whole:
        decode(frame.body, frames.Request)


def protobuf(data):
    with suppress(InputError):
        podresources.listed_pods(decode(data, message_class(podresources.ListReply)))
    with suppress(InputError):
        request = decode(data, messages.SynchronizeRequest)
        live_containers(request.sandboxes, request.containers)
    edited, expected = decode(data, cri.CreateRequest), decode(data, cri.CreateRequest)
    cri.set_resources(edited, cri.LinuxResources(cpus="1-2"))
    expected.config.linux.resources.cpus = "1-2"
    assert must_parse(decode, edited.SerializeToString(), cri.CreateRequest) == expected


def tar(data):
    with decompressed(data) as stream:
        members = list(tar_members(stream))
    tree = ArchiveTree(members)
    for path, _ in members:
        tree.read(path)
        tree.names(path)


def tar_round_trip(data):
    """Read back a name and a link that `tarfile` wrote in each of its long forms."""
    name = "a" + data.decode(errors="replace").replace("\0", "") + "b"
    if len(name.encode()) > 4096 or name.count("/") > 100:  # past the reader's limits
        return
    files = {name: "1", "link": Link(name)}
    for tar_format in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        with decompressed(tar_bytes(files, tar_format=tar_format)) as stream:
            members = must_parse(list, tar_members(stream))
        assert members == [(name, b"1"), ("link", str(Link(name)))]


def annotations(data):
    values = data.decode(errors="replace").split("\n")
    must_parse(qos.qos_of, *[*values, "", "", "", ""][:5])


def cluster_objects(data):
    """What is accepted must also come back from a snapshot."""
    taken = take_snapshot(objects_in("in.json", data))
    must_parse(parse_cluster, objects_in("saved.json", encode_snapshot(taken.objects)))


def _check_readings(moments):
    for moment in moments:
        readings = [one for sample in moment.pods.values() for one in sample.containers]
        for one in (*readings, *moment.nodes.values()):
            assert all(n is None or 0 <= n <= MAX_AMOUNT for n in (one.nanocores, one.memory))


def metrics_objects(data):
    reader = MetricsReader()
    list(reader.taking(objects_in("in.json", data)))
    _check_readings(reader.moments()[0])


def prometheus_answer(data):
    reader = prometheus.RangeReader()
    for query in prometheus.queries():
        reader.add(query, data)
    _check_readings(reader.moments())


def distribution(data):
    found = contents_of(decode_text(data))
    if found.layers:
        total = added_up(found.layers)
        parse_kubelet_config({"kind": KIND} | total.values | parse_flags(total.arguments).values)


def checkpoint(name, data):
    parse_checkpoints({name: data})


def plan(data):
    """What is accepted is also written so that it is read alike."""
    found = decode_plan(data).plan()
    written = msgspec.json.encode({"metadata": {"name": "a"}, "spec": stored_spec(found, 0)})
    assert must_parse(lambda: decode_plan(written).plan()) == found


def _objects(*names):
    """Return each of these samples with a Node."""
    return _json(*([cluster_files.node(), OBJECTS[name].subject] for name in names))


def _json(*documents):
    return [json.dumps(one).encode() for one in documents]


def _tar(tar_format, compression=""):
    files = {"a/b": "1\n", "a/c": Link("../a/b"), "long/" * 22 + "d": "2"}
    packed = tar_bytes(files, compression, tar_format=tar_format)
    return packed if compression else packed.rstrip(b"\0") + bytes(1024)


def _texts(*texts):
    return [text.encode() for text in texts]


_FLAGS = "--cpu-manager-policy=static --reserved-cpus 0-1 --reserved-memory '0:memory=1Gi'"
_MAPS = "--kube-reserved=cpu=1 --eviction-hard=memory.available<1Gi --feature-gates=A=true"
_REQUEST = wire.encode({1: "a", 2: "Synchronize", 3: b"\x18\x01", 4: 9})
_CPU = {"cpuset_pool": "a", "numa_number": 2, "numa_ids": "0-1", "full_pcpus_pairing": True}
_MEMORY = {"numa_binding": "true", "numa_exclusive": "false"}
_LISTINGS = pastes.LSCPU, pastes.PARSABLE, pastes.EXTENDED, pastes.OLD_JSON, pastes.NUMACTL
_SCRIPTS = "k3s, installer", "k3s, log", "bootstrap.sh, variable", "nodeadm, MIME", "k0s, unit"

TARGETS = {
    "cpu-lists": Target(cpu_list, _texts("0-3,8", " 1 - 2\n", "65535")),
    "quantities": Target(quantity, _texts("500m", "1.5Gi", "+.1e-3", "9223372036854775")),
    "machine-pastes": Target(
        machine_paste, _texts(*_LISTINGS, f"a@b:~$ x\n{pastes.PARSABLE}$ y\n{pastes.NVIDIA}")
    ),
    "kubelet-flags": Target(
        kubelet_command,
        _texts(f"/bin/kubelet {_FLAGS} {_MAPS}", f"[Service]\nExecStart=/bin/kubelet \\\n{_FLAGS}"),
    ),
    "csv": Target(
        parse_trace,
        _texts("node;cpu;memory;gpu\na;7,5;16Gi;2\n", "pod,cpu,memory_mib,start\na,1,9,2024-01-31"),
    ),
    "ttrpc": Target(
        ttrpc,
        [frames.encode_frame(frames.Frame(one, 1, 1, _REQUEST)) * 2 for one in frames.Channel],
    ),
    "protobuf": Target(
        protobuf,
        [
            wire.encode({2: {1: {1: "app"}, 15: {1: {3: 2, 6: "0"}}}, 3: {7: {1: "a", 2: "b"}}}),
            wire.encode({2: {15: {1: {3: 2}}}, 4: {1: {1: "app"}}}),
            wire.encode({1: {1: "a", 3: {1: "app", 3: b"\1\2", 4: {2: 2**63}}}}),
        ],
    ),
    "tar": Target(
        tar, [_tar(tarfile.PAX_FORMAT), _tar(tarfile.GNU_FORMAT), _tar(tarfile.USTAR_FORMAT, "xz")]
    ),
    "tar-round-trip": Target(tar_round_trip, _texts("/x", "é = 1", "long/" * 22)),
    "dra": Target(
        cluster_objects, _objects("slice", "class", "template", "claim", "taint-rule", "claiming")
    ),
    "rules": Target(
        cluster_objects,
        _objects("namespace", "apart", "near", "volume", "volume-claim", "mounting", "budget"),
    ),
    "workloads": Target(cluster_objects, _objects(*WORKLOADS)),
    "gangs": Target(cluster_objects, _objects(*GANGS)),
    "reports": Target(cluster_objects, _objects("koordinator", "volcano")),
    "plan": Target(plan, _json(PLAN.subject)),
    "distributions": Target(
        distribution,
        [*_json(*SETTINGS.values()), *_texts(*(FORMS[form][0] for form in _SCRIPTS))],
    ),
    "hugepages": Target(
        machine_paste,
        _texts(*(pastes.LSCPU + pastes.NUMACTL + text for text, _, _ in COUNTS.values())),
    ),
    **{
        name.rpartition("/")[2]: Target(
            partial(checkpoint, name), _texts(COLLECTED[f"{USUAL_DIR}/{name}"])
        )
        for name in CHECKPOINT_FILES
    },
    DRA_FILE: Target(parse_prepared, _texts(prepared(web=["gpu-0"]))),
    "metrics-api": Target(
        metrics_objects,
        _texts(json.dumps([usage_files.pods(web=("15n", "1.5Ki")), usage_files.nodes(a=(1, 2))])),
    ),
    "prometheus": Target(prometheus_answer, _texts(usage_files.matrix(1_700_000_000, "0.25"))),
    "qos": Target(
        annotations, _texts(f"dedicated_cores\n{json.dumps(_MEMORY)}\n{json.dumps(_CPU)}\nnone")
    ),
}
