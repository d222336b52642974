"""The names in one kernel: its variables, its buffers, and the arithmetic of their indices."""

import math
import re
from dataclasses import dataclass, field

from ..graph.nodes import Axis, Node, Source
from ..graph.schedule import Schedule
from ..runtime.signature import Signature


def indented(header: str, lines: list[str]) -> list[str]:
    return [header, *(f"    {line}" for line in lines)]


def plus(*terms: str) -> str:
    """A sum of whole numbers or a pointer's offset, without its zeros."""
    return " + ".join(term for term in terms if term != "0") or "0"


def times(left: str, right: str) -> str:
    if "0" in (left, right):
        return "0"
    factors = [f"({factor})" if " " in factor else factor for factor in (left, right)]
    return right if left == "1" else left if right == "1" else "*".join(factors)


@dataclass
class Scope:
    """The variables and the helpers that one kernel has come to use."""

    signature: Signature
    schedule: Schedule
    helpers: set[str]
    variables: dict[str, str] = field(default_factory=dict)
    """Each local variable's type."""
    names: dict[Node, str] = field(default_factory=dict)
    columns: dict[str, int] = field(default_factory=dict)
    axes: dict[Axis, int] = field(default_factory=dict)
    buffers: dict[str, tuple[bool, Axis | None]] = field(default_factory=dict)
    """Scratch arrays: whether each has rows, and its axis."""

    def declare(self, name: str, kind: str = "vec") -> str:
        self.variables[name] = kind
        return name

    def name(self, node: Node) -> str:
        if node not in self.names:
            is_whole = node.op in ("read", "slice") and node.args[0].equals(0) and node.value[0].kind != "v"
            name = self.label(node.value[0]) if is_whole else ""
            self.names[node] = name if name and name not in self.names.values() else f"t{len(self.names)}"
        return self.names[node]

    def label(self, source: Source) -> str:
        """A user's name cut down to letters and digits, and made unique by a number."""
        number = source.variable + (0 if source.kind in "xv" else len(self.signature.params))
        name = (self.signature.params + self.signature.data)[number].name
        letters = re.sub("[^A-Za-z0-9]", "", name).lstrip("0123456789")
        return f"{letters[:12] or 'symbol'}_{number}"

    def offset(self, variable: int) -> str:
        earlier = self.signature.params[:variable]
        if any(param.rank for param in earlier):
            return f"call.offset[{variable}]"
        return str(sum(math.prod(param.shape) for param in earlier))

    def number(self, axis: Axis) -> int:
        for outer in axis.chain:
            self.axes.setdefault(outer, len(self.axes))
        return self.axes[axis]

    def size(self, axis: Axis) -> str:
        return f"n{self.number(axis)}"

    def counter(self, axis: Axis) -> str:
        return self.declare(f"k{self.number(axis)}", "Py_ssize_t")

    def span(self, axis: Axis | None) -> str:
        """The doubles that a buffer along this axis holds for each row."""
        return f"span{self.number(axis)}" if axis else "1"

    def buffer(self, node: Node) -> str:
        name = f"{self.name(node)}_stored"
        self.buffers[name] = node.row, node.axis
        return name

    def cell(self, row: bool, axis: Axis | None) -> str:
        """The index of the current row and position in a buffer."""
        index = "0"
        for outer in axis.chain if axis else ():
            index = plus(times(index, f"padded({self.size(outer)})"), self.counter(outer))
        return plus(times("i", self.span(axis)) if row else "0", index)

    def start(self, source: Source) -> tuple[str, str]:
        """A pointer to an array's entries in the tile's first row, and the step to the next row."""
        if source.kind in "xv":
            return plus(f"call.{source.kind}", self.offset(source.variable)), "0"
        label = self.label(source)
        self.columns[label] = source.variable
        if source.kind == "shared":
            return f"{label}_data", "0"
        return f"{label}_data + first*{label}_step", f"{label}_step"

    def use(self, helper: str, *args: str) -> str:
        self.helpers.add(helper)
        return f"{helper}({', '.join(args)})"
