"""Katalyst's QoS annotations, and a pod's own topology policy."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, check_spelling, parse_choice, parse_flag, text_of
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.machine import MAX_NUMA_NODES
from numawise.model.qos import BUILT_IN_POOLS, NO_QOS, SHARE_POOL, Qos, QosClass

_KATALYST = "katalyst.kubewharf.io/"
QOS_LEVEL = _KATALYST + "qos_level"
MEMORY_ENHANCEMENT = _KATALYST + "memory_enhancement"
CPU_ENHANCEMENT = _KATALYST + "cpu_enhancement"
TOPOLOGY_POLICY = "numawise.io/topology-policy"
VOLCANO_POLICY = "volcano.sh/numa-topology-policy"
QOS_ANNOTATIONS = (QOS_LEVEL, MEMORY_ENHANCEMENT, CPU_ENHANCEMENT, TOPOLOGY_POLICY, VOLCANO_POLICY)

_BINDING, _EXCLUSIVE = "numa_binding", "numa_exclusive"
_COUNT, _IDS = _KATALYST + "numa_number", _KATALYST + "numa_ids"
_POOL, _PAIRING, _EVENLY = "cpuset_pool", "full_pcpus_pairing", "distribute_evenly_across_numa"
ENHANCEMENT_KEYS = (
    *(_BINDING, _EXCLUSIVE, _POOL, _PAIRING, _EVENLY),
    *(_COUNT, _IDS, "numa_number", "numa_ids"),
)
_MAX_NAME = 63


def parse_numa_ids(text: str) -> IdSet:
    """Parse NUMA nodes from an annotation. Higher ids would only cost memory and time."""
    ids = IdSet.parse(text)
    if ids.bits >> MAX_NUMA_NODES:
        raise InputError(f"{quoted(text)} is past the limit of {MAX_NUMA_NODES:,} NUMA nodes")
    return ids


def parse_qos(annotations: Mapping[str, Scalar]) -> Qos:
    """Parse a pod's QoS annotations. A malformed one sets `Qos.invalid` and does not raise."""
    return qos_of(*(text_of(annotations.get(name)) for name in QOS_ANNOTATIONS))


@lru_cache(maxsize=4096)
def qos_of(level: str, memory: str, cpu: str, policy: str, volcano_policy: str) -> Qos:
    """Parse the values of the QoS annotations, with "" for an absent one."""
    try:
        qos = Qos(level=parse_choice(QOS_LEVEL, level, QosClass) if level else None)
        with located(MEMORY_ENHANCEMENT):
            qos = _with_memory(qos, _enhancement(memory, (_BINDING, _EXCLUSIVE)))
        with located(CPU_ENHANCEMENT):
            qos = _with_cpu(qos, _enhancement(cpu, (_POOL, _PAIRING, _EVENLY)))
        if chosen := policy or volcano_policy:
            name = TOPOLOGY_POLICY if policy else VOLCANO_POLICY
            qos = replace(qos, policy=parse_choice(name, chosen, TopologyPolicy))
    except InputError as error:
        return Qos(invalid=str(error))
    return NO_QOS if qos == NO_QOS else qos


def _enhancement(text: str, keys: tuple[str, ...]) -> dict[str, Scalar]:
    """Parse an enhancement's JSON. We accept a bare `true`, for which Katalyst drops the object."""
    try:
        values = msgspec.json.decode(text or "{}", type=dict[str, Scalar])
    except (msgspec.DecodeError, RecursionError):
        raise InputError(
            f'{quoted(text)} is not a JSON object such as {{"{keys[0]}": "true"}}'
        ) from None
    check_spelling(values, keys)
    return values


def _is_on(values: dict[str, Scalar], key: str) -> bool:
    return parse_flag(key, values.get(key) or False)


def _with_memory(qos: Qos, values: dict[str, Scalar]) -> Qos:
    binding = _is_on(values, _BINDING)
    exclusive = _is_on(values, _EXCLUSIVE) and binding and qos.level is QosClass.DEDICATED
    return replace(qos, numa_binding=binding, numa_exclusive=exclusive)


def _with_cpu(qos: Qos, values: dict[str, Scalar]) -> Qos:
    pool = text_of(values.get(_POOL)) or SHARE_POOL
    if len(pool) > _MAX_NAME or (pool != SHARE_POOL and pool in BUILT_IN_POOLS):
        raise InputError(f"{_POOL}: {quoted(pool)} is a built-in pool, or longer than {_MAX_NAME}")
    count = text_of(values.get(_COUNT, values.get("numa_number"))) or "0"
    if not (count.isascii() and count.isdigit() and len(count) < 5):
        raise InputError(f"{_COUNT}: {quoted(count)} is not a number of NUMA nodes")
    with located(_IDS):
        ids = parse_numa_ids(text_of(values.get(_IDS, values.get("numa_ids"))))
    if ids and int(count) not in (0, len(ids)):
        raise InputError(f"{_COUNT} is {count}, but {_IDS} names {len(ids)}")
    whole_cores = _is_on(values, _PAIRING)
    if qos.numa_exclusive and (whole_cores or _is_on(values, _EVENLY)):
        raise InputError(f"{_EXCLUSIVE} cannot be combined with {_PAIRING} or {_EVENLY}")
    return replace(
        qos,
        numa_binding=qos.numa_binding or bool(ids or int(count)),
        numa_count=len(ids) or int(count),
        numa_ids=ids,
        whole_cores=whole_cores,
        pool=pool,
    )
