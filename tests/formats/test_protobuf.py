"""What the services rely on in their protobuf messages."""

import subprocess
import sys

import pytest

from numawise.formats.kubelet.podresources import ListReply, listed_pods
from numawise.formats.rpc import cri
from numawise.formats.rpc.protobuf import decode, message_class
from numawise.model.errors import InputError
from oracle.wire import Message, encode


@pytest.mark.parametrize("data", ["0a05", "0a01ff", "28ff", "0b"])
def test_damaged_bytes_are_refused(data):
    with pytest.raises(InputError, match="not a protobuf message"):
        decode(bytes.fromhex(data), cri.Id)


def test_setting_resources_keeps_unknown_fields_at_every_level():
    later = {999: "from a later CRI"}
    resources = {3: 2, 6: "0-7"} | later
    sent = {2: {15: {1: resources} | later} | later, 3: {7: {1: "key", 2: "value"}} | later} | later
    request = decode(encode(sent), cri.CreateRequest)
    cri.set_resources(request, cri.LinuxResources(cpus="1-2"))
    resources[6] = "1-2"
    assert request.SerializeToString() == encode(sent)


def test_setting_an_affinity_replaces_the_old_one_and_can_use_all_64_bits():
    request = decode(encode({3: {6: {1: 1}}}), cri.UpdateRequest)
    cri.set_resources(request, cri.WindowsResources(affinity_cpus=[cri.GroupAffinity(mask=2**63)]))
    masks = Message(request.SerializeToString()).child(3).children(6)
    assert [mask.number(1) for mask in masks] == [2**63]


def test_podresources_memory_with_no_topology_or_a_negative_node_has_no_numa_node():
    blocks = [{1: "memory", 2: 2**63}, {1: "memory", 3: {1: {1: 2**64 - 1}}}]
    [pod] = listed_pods(decode(encode({1: {3: {4: blocks}}}), message_class(ListReply)))
    [first, second] = pod.containers[0].memory
    assert first.size == 2**63 and not first.numa and not second.numa


def test_the_commands_and_the_json_reader_start_without_protobuf():
    modules = "numawise.cli.main, numawise.formats.kubelet.state"
    code = f"import sys, {modules}; assert 'google.protobuf' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
