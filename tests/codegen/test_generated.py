import runpy
from pathlib import Path

FOLDER = Path(__file__).absolute().parents[2] / "generated"


def test_the_samples_are_fresh():
    samples = runpy.run_path(str(FOLDER / "refresh.py"))["samples"]()
    stored = {path.name: path.read_text("utf-8") for path in FOLDER.glob("*.pyx")}
    stale = [name for name in sorted({*samples, *stored}) if samples.get(name) != stored.get(name)]
    assert not stale, "Run `python generated/refresh.py`."
