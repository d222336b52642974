"""Laurent series in one small quantity. A coefficient is worked out only when it is asked for.

Beside its coefficients, a series has *tails*: what is left once the first terms are taken away, written so
that nothing cancels. Only the Taylor series of single functions are ever cut short, so a formula with several
scales needs a polynomial for each, and none in several variables.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Protocol

import sympy as sp

from .monomials import (
    ONE,
    UNIT,
    Monomial,
    NoSeries,
    Terms,
    as_one_term,
    atom,
    merged,
    raised,
    simplest,
    times,
    total,
)
from .polynomials import Truncation

SMALL = sp.Dummy("small")
MOST_CANCELLED = 12
"""Orders. A sum in which more cancel is taken to be zero throughout."""


class Series:
    start = 0
    """No coefficient below this order is other than zero."""

    def __init__(self, *parts: Series) -> None:
        self.parts = parts
        self._coefficients: dict[int, Terms] = {}
        self._tails: dict[tuple[int, Truncation], Terms] = {}

    def __getitem__(self, order: int) -> Terms:
        if order not in self._coefficients:
            self._coefficients[order] = self._coefficient(order) if order >= self.start else {}
        return self._coefficients[order]

    def _coefficient(self, order: int) -> Terms:
        raise NotImplementedError

    def _tail(self, order: int, cut: Truncation) -> Terms:
        raise NotImplementedError

    @cached_property
    def order(self) -> int:
        """Of the first term that is not zero."""
        for order in range(self.start, self.start + MOST_CANCELLED + 1):
            if self[order]:
                return order
        raise NoSeries

    @property
    def leading(self) -> Terms:
        return times(self[self.order], atom(SMALL, self.order))

    @cached_property
    def cancelled(self) -> int:
        """The orders that are lost in evaluating it as written."""
        return max((part.cancelled for part in self.parts), default=0)

    @cached_property
    def arguments(self) -> Terms:
        """The leading terms of its functions' arguments, the largest of each kind."""
        return _largest([part.arguments for part in self.parts])

    @cached_property
    def ratios(self) -> set[Monomial]:
        """Between the leading terms of whatever it adds."""
        return set[Monomial]().union(*(part.ratios for part in self.parts))

    @property
    def step(self) -> int:
        """The order of the largest of its functions' arguments."""
        return min(map(_degree, self.arguments), default=1)

    @cached_property
    def variable(self) -> Terms | None:
        """z, if the series is one term times a function of z with plain numbers as coefficients."""
        if not self.arguments:
            return None
        z = min(self.arguments, key=_degree)
        is_alone = all(
            merged(m, z, -(_degree(m) // _degree(z))) == UNIT for m in {*self.arguments, *self.ratios}
        )
        return {z: self.arguments[z]} if is_alone else None

    def tail(self, order: int, cut: Truncation) -> Terms:
        """The sum of the terms from this order on, divided by SMALL**order."""
        if order < self.order:
            return times(cut.root(self.order - order), self.tail(self.order, cut))
        if (order, cut) not in self._tails:
            self._tails[order, cut] = self._tail(order, cut)
        return self._tails[order, cut]

    def value(self, cut: Truncation) -> Terms:
        """The whole, as one polynomial if it can be: then all its derivatives keep their digits too."""
        if (z := self.variable) is None:
            return times(cut.root(self.order), as_one_term(self.tail(self.order, cut)))
        ((monomial, scale),), (first,) = z.items(), self[self.order].values()

        def taylor(k: int) -> Fraction:
            return sum(self[self.order + k * _degree(monomial)].values(), Fraction()) / (first * scale**k)

        size = times(
            {merged(monomial, frozenset([(SMALL, _degree(monomial))]), -1): scale},
            cut.root(_degree(monomial)),
        )
        return times(times(self[self.order], cut.root(self.order)), cut.polynomial(taylor, size))


def _degree(monomial: Monomial) -> int:
    return dict(monomial).get(SMALL, 0)


def _largest(candidates: Sequence[Terms]) -> Terms:
    return {m: max(abs(terms.get(m, Fraction())) for terms in candidates) for own in candidates for m in own}


class Term(Series):
    """factor·SMALL**start"""

    def __init__(self, factor: Terms, start: int = 0) -> None:
        super().__init__()
        self.factor, self.start = factor, start

    def _coefficient(self, order: int) -> Terms:
        return self.factor if order == self.start else {}

    def _tail(self, order: int, cut: Truncation) -> Terms:
        return self[order]


class Sum(Series):
    def __init__(self, *parts: Series) -> None:
        super().__init__(*parts)
        self.start = min(part.start for part in parts)

    def _coefficient(self, order: int) -> Terms:
        return simplest(total(part[order] for part in self.parts))

    def _tail(self, order: int, cut: Truncation) -> Terms:
        return total(part.tail(order, cut) for part in self.parts)

    @cached_property
    def cancelled(self) -> int:
        return max(0, *(self.order - part.order + part.cancelled for part in self.parts))

    @cached_property
    def ratios(self) -> set[Monomial]:
        first, *others = (monomial for part in self.parts for monomial in part.leading)
        return {merged(other, first, -1) for other in others}.union(*(part.ratios for part in self.parts))


class Product(Series):
    def __init__(self, left: Series, right: Series) -> None:
        super().__init__(*sorted((left, right), key=lambda part: not isinstance(part, Term)))
        self.start = left.start + right.start

    def _coefficient(self, order: int) -> Terms:
        left, right = self.parts
        orders = range(left.start, 1 + (left.start if isinstance(left, Term) else order - right.start))
        return total(times(left[k], right[order - k]) for k in orders if left[k])

    def _tail(self, order: int, cut: Truncation) -> Terms:
        left, right = self.parts
        split = order - right.order
        terms = [times(left[k], right.tail(order - k, cut)) for k in range(left.start, split) if left[k]]
        if rest := left.tail(split, cut):
            terms.append(times(as_one_term(rest), as_one_term(right.tail(right.order, cut))))
        return total(terms)


class Grouped(Series):
    def __init__(self, whole: Series) -> None:
        super().__init__(whole)
        self.start = whole.start

    def _coefficient(self, order: int) -> Terms:
        return as_one_term(self.parts[0][order])

    def _tail(self, order: int, cut: Truncation) -> Terms:
        return self.parts[0].tail(order, cut)


class Change(Series):
    start = 1

    def _coefficient(self, order: int) -> Terms:
        return self.parts[0][order]

    def _tail(self, order: int, cut: Truncation) -> Terms:
        return self.parts[0].tail(order, cut)


class Outer(Protocol):
    """A function, about the limit of its argument."""

    def coefficient(self, k: int) -> Terms: ...

    def remainder(self, count: int, change: Terms, cut: Truncation) -> Terms:
        """What its first terms leave, divided by change**count."""


class Applied(Series):
    """A function of a limit plus a change that tends to zero."""

    def __init__(self, outer: Outer, change: Series) -> None:
        super().__init__(change)
        self._outer, self._powers = outer, [Term(ONE), change]

    def _power(self, k: int) -> Series:
        while len(self._powers) <= k:
            self._powers.append(product(self._powers[-1], self.parts[0]))
        return self._powers[k]

    def _coefficient(self, order: int) -> Terms:
        powers = (self._power(k)[order] for k in range(order // self.parts[0].start + 1))
        return total(times(own, self._outer.coefficient(k)) for k, own in enumerate(powers) if own)

    def _tail(self, order: int, cut: Truncation) -> Terms:
        (change,), outer = self.parts, self._outer
        count = -(-order // change.order)
        size = times(cut.root(change.order), as_one_term(change.tail(change.order, cut)))
        rest = times(raised(size, count), outer.remainder(count, size, cut))
        first = (
            times(self._power(k).tail(order, cut), c) for k in range(count) if (c := outer.coefficient(k))
        )
        return total([*first, times(cut.root(-order), rest)])

    @cached_property
    def arguments(self) -> Terms:
        return _largest([self.parts[0].leading, self.parts[0].arguments])

    @cached_property
    def ratios(self) -> set[Monomial]:
        return self.parts[0].ratios.union(self._outer.coefficient(0), self._outer.coefficient(1))


class Closed(Series):
    """A series whose first tail, which is all of it, has a closed form."""

    def __init__(self, whole: Series, form: Callable[[Truncation], Terms], cancelled: int = 0) -> None:
        super().__init__(whole)
        self.start, self._form, self._cancelled = whole.start, form, cancelled

    def _coefficient(self, order: int) -> Terms:
        return self.parts[0][order]

    def _tail(self, order: int, cut: Truncation) -> Terms:
        return self._form(cut) if order == self.start else self.parts[0].tail(order, cut)

    @cached_property
    def cancelled(self) -> int:
        return self.parts[0].cancelled + self._cancelled


def _terms_of(series: Series) -> Sequence[Series]:
    is_polynomial = isinstance(series, Sum) and all(isinstance(part, Term) for part in series.parts)
    return series.parts if is_polynomial else [series]


def add(*parts: Series) -> Series:
    flat = [term for part in parts for term in _terms_of(part)]
    terms = [part for part in flat if isinstance(part, Term)]
    sums = {start: simplest(total(term[start] for term in terms)) for start in {term.start for term in terms}}
    kept = [Term(sums[start], start) for start in sorted(sums) if sums[start]]
    whole = [*kept, *(part for part in flat if part not in terms)] or [Term({})]
    return Sum(*whole) if len(whole) > 1 else whole[0]


def grouped(series: Series) -> Series:
    """A sum as a factor. Its coefficients are not multiplied out, so that t − t0 keeps its digits."""
    terms = _terms_of(series)
    if isinstance(terms[0], Term):
        return add(*(Term(as_one_term(term[term.start]), term.start) for term in terms))
    return Grouped(series) if isinstance(series, Sum) else series


def change_of(series: Series) -> Series | None:
    """A series without its constant term, unless nothing is left."""
    terms = _terms_of(series)
    if not isinstance(terms[0], Term):
        return Change(series)
    return add(*moving) if (moving := [term for term in terms if term.start > 0]) else None


def product(*parts: Series) -> Series:
    factor, start, others = ONE, 0, []
    for part in parts:
        if isinstance(part, Term):
            factor, start = times(factor, part.factor), start + part.start
        else:
            others.append(part)
    if not factor or not others:
        return Term(factor, start)
    if len(others) == 1 and len(terms := _terms_of(others[0])) > 1:
        return add(*(product(Term(factor, start), term) for term in terms))
    while len(others) > 1:  # In pairs, to keep the recursion shallow
        others.append(Product(others.pop(0), others.pop(0)))
    return others[0] if (factor, start) == (ONE, 0) else Product(Term(factor, start), others[0])
