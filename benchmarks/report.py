"""Markdown tables of the rows, and their place in the manual."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from .harness import ROOT, Row

PAGE = ROOT / "docs" / "benchmarks.md"
_END = "<!-- end of tables -->"
_PACKAGES = ("numpy", "scipy", "jax", "optimistix", "casadi", "scikit-learn", "glum", "iminuit", "lmfit")
_SCALES = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "bytes": ((1e9, "GB"), (1e6, "MB")),
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    scales = _SCALES.get(unit, ((1, unit),))
    factor, name = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return f"{number(value / factor)}{'' if name in ('%', '×') else ' '}{name}".strip()


def line(work: str, row: Row | str) -> str:
    """One line of a table, for a row or for the reason that there is none."""
    if isinstance(row, str):
        cells = [work, "", row, "", "", "", "", "**failed**"]
    else:
        if row.target is None:
            target = ""
        elif row.ratio is None:
            target = f"{'≥' if row.at_least else '≤'} {quantity(row.target, row.unit)}"
        else:
            target = f"≥ {number(row.target)}×"
        cells = [
            f"{work}, {row.detail}" if row.detail else work,
            quantity(row.ours, row.unit),
            row.peer,
            "" if row.theirs is None else quantity(row.theirs, row.unit),
            "" if row.digits is None else f"{row.digits:.0f}",
            "" if row.ratio is None else f"{number(row.ratio)}×",
            target,
            {None: "", True: "yes", False: "**no**"}[row.met],
        ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def heading(description: str) -> str:
    """A group's title, introduction and column names, from its docstring."""
    title, _, introduction = description.strip().partition("\n")
    parts = [
        f"### {title.rstrip('.')}",
        introduction.strip(),
        "| Work | symopt | Peer | Peer's figure | Digits shared | Ratio | Target | Met |\n"
        "|---|--:|---|--:|--:|--:|--:|---|",
    ]
    return "\n\n".join(filter(None, parts))


def hardware() -> str:
    """The processor, compiler and peers' versions, in a paragraph."""
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = next((name for name in ("avx512f", "avx2", "sve", "asimd") if f" {name}" in info), "no SIMD")
    compiler = subprocess.run(["c++", "--version"], capture_output=True, text=True).stdout.splitlines()[0]
    installed = {found.name.lower(): found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    return (
        f"Measured on {os.process_cpu_count()} cores of {model[1] if model else platform.machine()} "
        f"({vectors}), with {compiler}, Python {platform.python_version()}, {versions}."
    )


def refresh_page(sections: Iterable[tuple[str, str]]) -> None:
    """Replace each named section of the manual's page, or add it after the others."""
    text = PAGE.read_text()
    for name, body in sections:
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        if opening not in text:
            text = text.replace(_END, f"{opening}{closing}\n\n{_END}")
        before, after = text.partition(opening)[0], text.partition(closing)[2]
        text = f"{before}{opening}\n{body}\n{closing}{after}"
    PAGE.write_text(text)
