"""Every example, and every Python block of the README and the manual, runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).absolute().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def relative(path):
    return str(path.relative_to(ROOT))


def run(script, folder):
    process = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=relative)
def test_example_runs_and_shows_something(example, tmp_path):
    assert run(example, tmp_path).strip() or any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=relative
)
def test_blocks_run_in_order(page, tmp_path):
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):  # Blank lines keep the page's line numbers in a traceback.
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    (tmp_path / "page.py").write_text(script, "utf-8")
    run("page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
