"""A scheduled body as a kernel: its loops, and what they add to the results."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..graph.nodes import Axis, Node, reachable
from ..graph.schedule import REDUCTIONS, Schedule, Stage, is_repeated, resolved
from ..graph.sinks import Body, Sink
from ..runtime.signature import Signature
from . import stopping
from .accumulation import Accumulation
from .printing import Expressions
from .scope import Scope, indented, plus, times


@dataclass(frozen=True)
class Kernel:
    """The parts of one function, for templates/kernels/kernel.pxi.j2."""

    name: str
    operations: int
    declarations: list[tuple[str, str]]
    columns: dict[str, int]
    sizes: list[str]
    buffers: list[tuple[str, str]]
    row_size: str | None  # The doubles of scratch space for each row of a tile, if rows are taken in tiles.
    once: list[str]
    tile: list[str]
    finish: list[str]


@dataclass
class _Loop:
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


class KernelWriter:
    def __init__(self, body: Body, schedule: Schedule, signature: Signature, helpers: set[str]) -> None:
        self.body, self.scope = body, Scope(signature, schedule, helpers)
        self.results = Accumulation(self.scope, body)

    def write(self, name: str) -> Kernel:
        scope, once, tile = self.scope, list[str](), list[str]()
        for stage in scope.schedule.stages:
            (tile if stage.row else once).extend(
                self._products(stage) if stage.is_product else self._loop(stage)
            )
        sizes = list(self._sizes())
        per_row = [scope.span(axis) for row, axis in scope.buffers.values() if row]
        buffers = [
            (buffer, times("padded(tile)" if row else "1", scope.span(axis)))
            for buffer, (row, axis) in scope.buffers.items()
        ]
        by_kind: dict[str, list[str]] = {}
        for variable, kind in scope.variables.items():
            by_kind.setdefault(kind, []).append(variable)
        declarations = [
            (kind, line.rstrip(","))
            for kind, names in by_kind.items()
            for line in textwrap.wrap(", ".join(names), 96)
        ]
        return Kernel(
            name,
            scope.schedule.operations,
            declarations,
            scope.columns,
            sizes,
            buffers,
            plus(*per_row) if per_row else None,
            [*self.results.start, *once],
            tile,
            self.results.finish,
        )

    def _sizes(self) -> Iterator[str]:
        scope = self.scope
        for axis in list(scope.axes):
            printer = Expressions(scope, Stage(False, None, False))
            for node in reachable([axis.size]):
                if not is_repeated(node):
                    scope.schedule.kept.add(node)
                    printer.define(node)
            size = printer.whole(axis.size)
            yield from printer.lines
            yield f"{scope.declare(scope.size(axis), 'Py_ssize_t')} = {size}"
            span = times(scope.span(axis.parent), f"padded({scope.size(axis)})")
            yield f"{scope.declare(scope.span(axis), 'Py_ssize_t')} = {span}"

    def _loop(self, stage: Stage) -> list[str]:
        scope, printer, loop = self.scope, Expressions(self.scope, stage), _Loop()
        for node in stage.nodes:
            if node.op in REDUCTIONS:
                self._reduce(node, printer, loop)
            else:
                printer.define(node)
        self.results.add_all(stage.sinks, printer)
        if not (stage.row or stage.axis):
            return printer.lines
        axes = stage.axis.chain if stage.axis else ()
        levels = [("i", "rows")] * stage.row + [(scope.counter(axis), scope.size(axis)) for axis in axes]
        checks = stopping.Checks(stage, levels)
        counter, size = levels.pop()
        head = [f"count = {size} - {counter}"]
        if any("live" in line for line in printer.lines):
            head.append(f"{scope.declare('live', 'mask')} = less(lane_numbers(), <double>count)")
        lanes = checks.innermost(scope, counter, size, [*head, *printer.lines, f"{counter} += LANES"])
        lines = [*loop.before, f"{counter} = 0", *lanes, *loop.after]
        for counter, size in reversed(levels):
            lines = indented(f"for {counter} in range({size}):", [*checks.at_start(counter), *lines])
        return checks.at_start(None) + lines

    def _reduce(self, node: Node, printer: Expressions, loop: _Loop) -> None:
        scope, term = self.scope, printer.vector(node.args[0]).code
        running = scope.declare(f"{scope.name(node)}_running")
        if node.op == "sum":
            loop.before.append(f"{running} = splat(0.0)")
            printer.lines.append(f"{running} += keep(live, {term})")
            result = f"total({running})"
        else:
            loop.before.append(f"{running} = splat(-INFINITY)")
            printer.lines.append(f"{running} = select(live, {scope.use('v_max', running, term)}, {running})")
            result = scope.use("largest_lane", running)
        if node.rank > 1:
            loop.after.append(f"{scope.buffer(node)}[{scope.cell(node.row, node.axis)}] = {result}")
        else:
            loop.after.append(f"{scope.declare(scope.name(node))} = splat({result})")

    def _products(self, stage: Stage) -> list[str]:
        rows = "rows" if stage.row else "1"
        lines = []
        for node in stage.nodes:
            lines += stopping.before_product(rows, [node if node.op == "outer" else node.args[0]])
            lines.append(self._product(node, rows))
        for sink in stage.sinks:
            lines += [*stopping.before_product(rows, sink.factors), self._block(sink, rows)]
        return lines

    def _array(self, node: Node) -> tuple[str, str]:
        """A pointer to a node's values along its axis, and the step from row to row."""
        node = resolved(node)
        if is_repeated(node):
            pointer, step = self.scope.start(node.value[0])
            return plus(pointer, str(int(node.args[0].value))), step
        return self.scope.buffer(node), self.scope.span(node.axis) if node.row else "0"

    def _product(self, node: Node, rows: str) -> str:
        shape, transposed = (node.value, False) if node.op == "outer" else node.value
        helper = (
            "outer_products" if node.op == "outer" else "transposed_times" if transposed else "matrix_times"
        )
        operands = (part for arg in node.args for part in self._array(arg))
        result = self.scope.buffer(node), self.scope.span(node.axis)
        return self.scope.use(helper, rows, *map(str, shape), *operands, *result)

    def _block(self, sink: Sink, rows: str) -> str:
        (left, left_step), right = map(self._array, sink.factors)
        axes: list[Axis] = [factor.axis for factor in sink.factors if factor.axis]
        height, width = map(self.scope.size, axes)
        first, *second = (
            plus(self.scope.offset(p.value[0].variable), str(int(p.args[0].value))) for p in sink.places
        )
        variable, others = sink.places[0].value[0].variable, [s for s in self.body.sinks if s is not sink]
        is_alone = all(place.value[0].variable != variable for other in others for place in other.places)
        if sink.target == "g" and is_alone and first == self.scope.offset(variable):
            product = f"Product({', '.join((height, width, rows, left, left_step, *right))})"
            return self.scope.use("add_gradient", "call", str(variable), product)
        if sink.target == "m":
            target = f"call.m + {times(first, 'call.width')} + call.slot[{second[0]}]", "call.width"
        else:
            target = plus(f"call.{sink.target}", first), width
        is_diagonal = sink.target == "m" and sink.places[0] is sink.places[1]
        return self.scope.use(
            "axpys", height, width, rows, left, "1", left_step, *right, *target, str(is_diagonal)
        )
