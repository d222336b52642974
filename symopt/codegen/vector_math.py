"""Picking out the vector functions that a kernel module needs, so that no others are compiled.

The files in templates/support/functions/ are split into blocks by two blank lines. A block is included
if a name that it defines is asked for, or is used by another included block.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from .rendering import render, template_folder

_FOLDER = "support/functions"
_NOT_CODE = re.compile(r'""".*?"""|#[^\n]*|"[^"\n]*"', re.DOTALL)
_DEFINITION = re.compile(r"^cdef (?:inline )?\w+ (\w+) ?[(:]|^from .* (\w+)$", re.MULTILINE)
_DECLARATION = re.compile(r"^    (?:[\w*]+ )*(\w+) *(?:\(|=|$)", re.MULTILINE)


@dataclass(frozen=True)
class _Block:
    text: str
    uses: tuple[str, ...]


def support(names: Iterable[str], besides: str = "") -> str:
    """The Cython that defines `v_<name>` for each name ("dots" and "axpys" have no prefix).

    It belongs after support/vector.pxi. What the text `besides` already holds is left out.
    """
    return "".join(f"{block.text}\n\n\n" for block in _needed(names) if block.text not in besides)


def needs_scipy(names: Iterable[str]) -> bool:
    """Whether a module with these functions imports SciPy."""
    return any("cython_special" in block.uses for block in _needed(names))


def _needed(names: Iterable[str]) -> list[_Block]:
    """The blocks for these names, each after those that it uses."""
    blocks = _blocks()
    seen: set[_Block] = set()
    ordered: list[_Block] = []

    def include(block: _Block) -> None:
        if block not in seen:
            seen.add(block)
            for name in block.uses:
                if name in blocks:
                    include(blocks[name])
            ordered.append(block)

    for name in sorted(names):
        include(blocks.get(f"v_{name}") or blocks[name])
    return ordered


@cache
def _blocks() -> dict[str, _Block]:
    """Every block, under each name that it defines."""
    blocks = {}
    for path in (template_folder() / _FOLDER).iterdir():
        source = render(f"{_FOLDER}/{path.name}") if path.suffix == ".j2" else path.read_text("utf-8")
        for text in source.split("\n\n\n"):
            code = _NOT_CODE.sub("", text).strip()
            block = _Block(text.strip(), tuple(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code)))
            pattern = _DECLARATION if code.startswith(("cdef extern", "cdef enum")) else _DEFINITION
            for match in pattern.finditer(code):
                blocks[match[match.lastindex or 0]] = block
    return blocks
