"""Sinks as Cython. A sum stays in a register or a buffer for as long as its place does not change."""

from collections.abc import Iterable
from dataclasses import replace

from ..graph.nodes import Node
from ..graph.schedule import resolved
from ..graph.sinks import Body, Sink
from .printing import ATOM, Expressions
from .scope import Scope, indented, plus, times


def with_scales_apart(sink: Sink) -> Sink:
    """The sink with factors (scale, *rest), where the loops need not apply the scale."""
    if not is_summed_in_lanes(sink):
        return sink
    graph = sink.factors[0].graph
    parts = [(f, graph.one) if f.rank <= 1 else graph.split(f) for f in map(resolved, sink.factors)]
    rest = sorted((rest for _, rest in parts if not rest.equals(1)), key=lambda node: node.number)
    return replace(sink, factors=(graph.product(scale for scale, _ in parts), *(rest or [graph.one])))


def is_summed_in_lanes(sink: Sink) -> bool:
    return not (sink.is_block or sink.axis or sink.target == "rows") and all(p.rank == 1 for p in sink.places)


class Accumulation:
    def __init__(self, scope: Scope, body: Body) -> None:
        self.scope, self.body = scope, body
        self.start: list[str] = []
        self.finish: list[str] = []
        self._sums: dict[tuple[Node, ...], str] = {}
        self._live: dict[Node, str] = {}
        self._length = scope.offset(len(scope.signature.params))
        if body.cleared is not None:
            length = plus(times(str(body.cleared[0]), self._length), str(body.cleared[1]))
            self.start.append(scope.use("clear_rows", "call", str(body.lines), length))

    def add_all(self, sinks: Iterable[Sink], printer: Expressions) -> None:
        scattered: dict[str, Sink] = {}
        for sink in sinks:
            if sink.target == "rows" and self._write_line(sink, printer):
                continue
            if printer.count == "1" and sink.target != "rows":
                factors = [factor for factor in sink.factors if not factor.equals(1)] or sink.factors[:1]
                value = f"lane({printer.product(factors).code}, 0)"
                printer.lines.append(self._statement(sink, printer, "0", value))
            elif is_summed_in_lanes(sink):
                self._sum_in_lanes(sink, printer)
            elif (
                sink.axis
                and not sink.axis.parent
                and sink.target != "rows"
                and all(map(_is_fixed, sink.places))
            ):
                self._sum_in_buffer(sink, printer)
            else:
                scattered[self.scope.declare(f"part{len(scattered)}")] = sink
        if scattered:
            self._scatter(scattered, printer)

    def _scatter(self, parts: dict[str, Sink], printer: Expressions) -> None:
        """Add lane by lane, or all at once where the rows belong to one group, as they mostly do."""
        for name, sink in parts.items():
            printer.lines.append(f"{name} = {printer.product(sink.factors).code}")
        lines = indented(
            f"for {self.scope.declare('l', 'int')} in range(min({printer.count}, LANES)):",
            [self._statement(sink, printer, "l", f"lane({name}, l)") for name, sink in parts.items()],
        )
        if printer.stage.axis is None and all(sink.target != "rows" for sink in parts.values()):
            indices = dict.fromkeys(p.args[0] for sink in parts.values() for p in sink.places if p.rank > 1)
            alike = " and ".join(self.scope.use("is_uniform", printer.variable(index)) for index in indices)
            sums = [
                self._statement(s, printer, "0", f"total(keep(live, {name}))") for name, s in parts.items()
            ]
            lines = [*indented(f"if {alike}:", sums), *indented("else:", lines)]
        printer.lines += lines

    def _sum_in_lanes(self, sink: Sink, printer: Expressions) -> None:
        scale, *factors = sink.factors
        if (key := tuple(factors)) not in self._sums:
            self._sums[key] = self.scope.declare(f"sum{len(self._sums)}")
            self.start.append(f"{self._sums[key]} = splat(0.0)")
            product = "*".join(self._in_live_lanes(factor, printer) for factor in factors)
            printer.lines.append(f"{self._sums[key]} += {product}")
        value = f"total({self._sums[key]})"
        if not scale.equals(1):
            text = printer.text(scale)
            value = f"{text.within(ATOM) if resolved(scale).rank == 0 else f'lane({text.code}, 0)'}*{value}"
        self.finish.append(self._statement(sink, printer, "0", value))

    def _in_live_lanes(self, node: Node, printer: Expressions) -> str:
        """The node with zeros in the lanes past the last row."""
        if node not in self._live:
            self._live[node] = self.scope.declare(f"kept{len(self._live)}")
            printer.lines.append(f"{self._live[node]} = keep(live, {printer.vector(node).code})")
        return self._live[node]

    def _sum_in_buffer(self, sink: Sink, printer: Expressions) -> None:
        scope, axis = self.scope, sink.axis
        assert axis is not None
        buffer, counter = f"sums{len(scope.buffers)}", scope.counter(axis)
        scope.buffers[buffer] = False, axis
        self.start.append(scope.use("clear", buffer, scope.span(axis)))
        cell = f"{buffer} + {counter}"
        printer.lines.append(f"store({cell}, load({cell}) + {printer.product(sink.factors).code})")
        self.finish.append(f"for {counter} in range({scope.size(axis)}):")
        self.finish.append(f"    {self._statement(sink, printer, '0', f'{buffer}[{counter}]')}")

    def _write_line(self, sink: Sink, printer: Expressions) -> bool:
        """Write all the lanes at once, if they are evenly spaced."""
        place = sink.places[0] if sink.places else None
        if place is not None and place.op == "read" and place.rank > 1:
            return False
        target, value = f"call.out + {self._cell(sink, printer, '0')}", printer.product(sink.factors).code
        if self.body.has_room:
            printer.lines.append(f"store({target}, {value})")
            return True
        if place is not None and place.op == "slice":
            step = plus("call.column_step", "call.row_step" if sink.is_diagonal else "0")
        else:
            step = times("1" if sink.axis else str(self.body.lines), "call.row_step")
        # Several reads of an array may be the same entry.
        param = self.scope.signature.params[place.value[0].variable] if place else None
        is_shared = param is not None and bool(param.rank or param.shape)
        printer.lines.append(
            self.scope.use("add_lanes" if is_shared else "put_lanes", target, step, value, printer.count)
        )
        return True

    def _position(self, place: Node, printer: Expressions, lane: str) -> str:
        source, axis = place.value
        along = plus(self.scope.counter(axis), lane if axis is printer.stage.axis else "0") if axis else "0"
        return plus(self.scope.offset(source.variable), printer.whole(place.args[0], lane), along)

    def _cell(self, sink: Sink, printer: Expressions, lane: str) -> str:
        row = plus("first - call.start + i", "0" if sink.axis else lane) if printer.stage.row else "0"
        along = self.scope.counter(sink.axis) if sink.axis and (sink.is_diagonal or not sink.places) else "0"
        line = plus(times(row, str(self.body.lines)), str(sink.line), along)
        columns = [self._position(place, printer, lane) for place in sink.places]
        column = plus(*columns, self._length if sink.is_beyond else "0")
        return plus(times(line, "call.row_step"), times(column, "call.column_step"))

    def _statement(self, sink: Sink, printer: Expressions, lane: str, value: str) -> str:
        if sink.target in ("f", "magnitude"):
            return f"call.f[{int(sink.target == 'magnitude')}] += {value}"
        if sink.target == "rows":
            return f"call.out[{self._cell(sink, printer, lane)}] += {value}"
        positions = [self._position(place, printer, lane) for place in sink.places]
        if sink.target != "m":
            return f"call.{sink.target}[{positions[0]}] += {value}"
        if not self.scope.signature.groupings and all(position.isdigit() for position in positions):
            column, row = sorted(positions, key=int)
            return f"call.m[{plus(times(row, 'call.width'), column)}] += {value}"
        helper = "add_entry" if sink.places[0] is sink.places[1] else "add_cross_entry"
        return self.scope.use(helper, "call", *positions, value)


def _is_fixed(place: Node) -> bool:
    """Whether a place is the same in every row."""
    return resolved(place.args[0]).rank <= 1
