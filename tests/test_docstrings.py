import doctest
import importlib
import re
from pathlib import Path

import pytest

import ssod_jax
from ssod_jax import parts

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("ssod_jax/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)[`(]", (ROOT / "docs/api.md").read_text())
    assert not {*ssod_jax.__all__, *parts.__all__} - set(listed)
