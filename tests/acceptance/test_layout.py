"""The shape of the source tree. import-linter checks the order of its layers."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
PACKAGE = ROOT / "symopt"


def test_the_root_holds_few_modules():
    assert 0 < len(list(PACKAGE.glob("*.py"))) <= 8


def test_no_two_modules_share_a_name():
    names = Counter(path.name for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_mirror_the_layers():
    layers = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - {"templates"}
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} | {"runtime"} == layers | {
        "acceptance"
    }
