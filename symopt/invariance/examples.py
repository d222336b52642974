"""Concrete examples of undefined functions, for numbers to be put in."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

import sympy as sp

from ..expressions.undefined import Partial


class Examples:
    """A random cubic for each undefined function, of about unit size and of the function's declared sign."""

    def __init__(self, generator: random.Random) -> None:
        self._generator = generator
        self._cubics: dict[tuple[Any, int], dict[tuple[int, ...], sp.Rational]] = {}

    def value(self, partial: Partial, args: Sequence[Any]) -> Any:
        total = 0
        for powers, coefficient in self._cubic(partial.function, len(args)).items():
            if factor := math.prod(map(math.perm, powers, partial.orders, strict=True)):
                lowered = zip(args, powers, partial.orders, strict=True)
                monomial = math.prod((x ** (n - k) for x, n, k in lowered if n > k), start=args[0] ** 0)
                total += monomial * factor * coefficient.p / coefficient.q
        return total

    def chosen(self) -> dict[Any, sp.Lambda]:
        chosen = {}
        for (function, arity), cubic in self._cubics.items():
            z = sp.symbols(f"z1:{arity + 1}")
            terms = (
                coefficient * sp.Mul(*map(sp.Pow, z, powers, strict=True))
                for powers, coefficient in cubic.items()
            )
            chosen[function] = sp.Lambda(z, sp.Add(*terms))
        return chosen

    def _cubic(self, function: Any, arity: int) -> dict[tuple[int, ...], sp.Rational]:
        if (function, arity) not in self._cubics:
            pairs = itertools.combinations_with_replacement(range(arity), 2)
            monomials = [(), *((k,) for k in range(arity)), *pairs, *((k, k, k) for k in range(arity))]
            scale = sp.Rational(-1 if function(sp.Dummy()).is_nonpositive else 1, 10 * arity)
            self._cubics[function, arity] = {
                tuple(map(factors.count, range(arity))): scale * self._generator.randint(1, 9)
                for factors in monomials
            }
        return self._cubics[function, arity]
