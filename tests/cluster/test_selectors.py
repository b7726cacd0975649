"""CEL selectors: Kubernetes' verdict, or else a plain cause, at a bounded cost."""

import json
import subprocess
import sys

import pytest

from numawise.cluster.dra import selectors
from numawise.cluster.dra.cel.program import Program
from numawise.cluster.dra.selectors import matches
from numawise.formats.objects.dra.slices import decode_slice
from numawise.formats.objects.items import objects_in
from numawise.model.dra import DeviceId, PublishedDevice, Version
from tests import selector_corpus as corpus
from tests.dra_files import GPUS, resource_slice

A = f"device.attributes['{GPUS}']"
THIRTY = str(list(range(30)))


def published(document):
    text = json.dumps(resource_slice("a", GPUS, [document])).encode()
    return decode_slice(next(objects_in("in.json", text))).devices[0]


def gpu(**values):
    attributes = tuple((f"{GPUS}/{name}", value) for name, value in values.items())
    return PublishedDevice(DeviceId(GPUS, "a", "gpu"), attributes)


def doubled(first, step, times):
    """Bind each variable to `step` of the one before."""
    text = f"size(v{times}) > 0"
    for n in range(times, 0, -1):
        text = f"cel.bind(v{n}, {step.replace('@', f'v{n - 1}')}, {text})"
    return f"cel.bind(v0, {first}, {text})"


DEVICE = published(corpus.DEVICE)


@pytest.fixture
def runs(monkeypatch):
    """The programs that the library has run."""
    selectors._judge.cache_clear()
    seen, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda self, data: seen.append(self) or run(self, data))
    return seen


def test_the_corpus_has_its_verdicts():
    assert [one for one in corpus.TRUE if matches((one,), DEVICE) is not True] == []
    assert [one for one in corpus.FALSE if matches((one,), DEVICE) is not False] == []


def test_a_failure_is_one_plain_line_and_nothing_is_printed(capfd):
    odd = ["\x1b[2J\n" * 500, f"{A}['\\x1b[2J\\n'] == 1", "'\ud800' == ''", "", "b'v' == b'v'"]
    for selector in (*corpus.FAILING, *corpus.REFUSED, *corpus.BEYOND_US, *odd):
        cause = matches((selector,), DEVICE)
        assert isinstance(cause, str), selector
        assert cause.isprintable() and 0 < len(cause) <= 120, selector
        assert not any(noise in cause for noise in ("<input>", "INVALID_", "UNKNOWN", "_plain"))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        (f"{A}.model == 'x'", 'it reads "model", which a device lacks'),
        (f"{A}.cuda == '9.0.0'", "it mixes a version, a quantity or a list with another type"),
        (f"{A}.cuda.isLessThan(semver('9'))", "'9' is not a version such as 1.2.0"),
        ("device.driver ==", "it has a syntax error at line 1, column 17"),
        ("true || " * 2000 + "true", "it is longer than 10,240 bytes"),
        ("(" * 4000 + "true" + ")" * 4000, "it is nested too deeply"),
        ("[" + "1," * 2000 + "1] == []", "it has more than 1,000 terms"),
        ("optional.of(1)" + ".optMap(x, x)" * 25, "it has optMap() more than 3 times"),
    ],
    ids=range(8),
)
def test_the_cause_is_named(selector, cause):
    assert matches((selector,), DEVICE) == cause


@pytest.mark.parametrize(
    "selector",
    [
        doubled(f"{A}.uuid", "@ + @", 25),
        doubled("[1]", "@ + @", 25),
        doubled("{1: 1}", "{@: @}", 25),
        doubled("[]", "@.map(x, {x: x})", 25),
        doubled(f"{A}.uuid", "@.replace('', @)", 4),
        doubled(f"{A}.uuid", "@.split('-').join(@)", 4),
        f"{THIRTY}.all(a, {THIRTY}.all(b, {THIRTY}.all(c, {THIRTY}.all(d, true))))",
        f"{A}.uuid.matches('(a|.*0){{1000}}')",
        f"{A}.uuid.matches('.{{1000}}')",
    ],
    ids=range(9),
)
def test_what_can_grow_is_never_run(selector, runs):
    assert matches((selector,), DEVICE) == "it may take too long to evaluate"
    assert not runs


def test_a_later_selector_is_not_reached_after_a_false_one():
    assert matches(("false", f"{A}.absent"), DEVICE) is False
    assert isinstance(matches((f"{A}.absent", "false"), DEVICE), str)
    assert matches((), DEVICE) is True


def test_devices_that_differ_only_in_what_is_not_read_share_a_run(runs):
    selector = f"cel.bind(g, {A}, g.model == 'h100' && has(g.uuid))"
    found = [
        matches((selector,), gpu(uuid=f"u{n}", model=("h100", "l4")[n % 2])) for n in range(99)
    ]
    assert found == [n % 2 == 0 for n in range(99)]
    assert len(runs) == 2


def test_uuids_that_are_not_named_share_a_run(runs):
    both = f"{A}.uuid != 'u1'", f"{A}.uuid in ['u1', 'u2', 'u3']"
    assert [n for n in range(99) if matches(both, gpu(uuid=f"u{n}"))] == [2, 3]
    assert len(runs) == 7


def test_a_selector_that_tells_every_device_apart_runs_out_of_time(runs):
    selector = f"{THIRTY}.all(a, {THIRTY}.all(b, a + b >= 0)) && {A}.uuid.endsWith('0')"
    found = [matches((selector,), gpu(uuid=f"u{n}")) for n in range(500)]
    assert found[:2] == [True, False]
    assert found[-1] == "it takes too long to evaluate for so many unlike devices"
    assert len(runs) < 50


def test_many_long_selectors_are_bounded_together():
    many = tuple(f"{n} in {list(range(400))}" for n in range(32))
    assert matches(many, DEVICE) == "the request's selectors are too long in all"


def test_one_is_not_true():
    assert [matches((f"{A}.x == 1",), gpu(x=x)) for x in (1, True, "1")] == [True, False, False]


@pytest.mark.parametrize(
    "value", ["x" * 65, "a\0", "\ud800", 2**63, (1, 2), Version("1")], ids=range(6)
)
def test_an_odd_value_has_no_verdict(value):
    selector = f"{A}.x.major() == 1" if isinstance(value, Version) else f"string({A}.x) == 'a'"
    assert isinstance(matches((selector,), gpu(x=value)), str)


def test_a_selector_reads_whether_a_device_allows_several_allocations():
    selector = ("device.allowMultipleAllocations",)
    assert matches(selector, DEVICE) is False
    assert matches(selector, published(corpus.DEVICE | {"allowMultipleAllocations": True})) is True


def test_without_the_library_the_verdict_is_unknown():
    script = """
import sys
from numawise.cluster.dra.selectors import matches
assert matches((), None) and "cel_expr_python" not in sys.modules
sys.modules["cel_expr_python"] = None
print(matches(("true",), None))
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said == "cel-expr-python, which evaluates selectors, is not installed\n"
