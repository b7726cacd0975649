import re

import pytest

import numawise
from tests.paths import ROOT

MANUAL = (ROOT / "docs" / "reference" / "library.md").read_text()


def test_the_manuals_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, names)
    assert names["codec"].aligned


def test_every_public_name_is_in_the_manual():
    assert [name for name in numawise.__all__ if not re.search(rf"\b{name}\b", MANUAL)] == []
    with pytest.raises(AttributeError):
        _ = numawise.take_packed
