"""Inverting an information matrix that may be singular, ill-conditioned or too large to form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add, mul
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .blocks import dense
from .solvers import LinearPlan

_EPSILON = np.finfo(float).eps
EIGENVALUE_FLOOR = 1024 * _EPSILON
"""With a unit diagonal, smaller eigenvalues are rounding errors of the sum over rows."""
SINGULAR_VALUE_FLOOR = 256 * _EPSILON
"""The same for a factor with unit columns."""
PRODUCT_FLOOR = 1e-22
"""The same as the first, for curvatures that products with the matrix give."""
ILL_CONDITIONED = 1e8
"""Beyond this condition number, an inverse of the matrix itself has lost half its digits."""
LARGEST_COMPILED = 64
"""LAPACK inverts larger matrices more quickly than the core does."""
_LARGEST_LEAK = 1e-4
_FACTOR_LEAK = (16 * SINGULAR_VALUE_FLOOR) ** 2
_NO_GROUPS, _NO_BLOCKS = np.zeros((0, 1), int), np.zeros((0, 1, 1))

type Product = Callable[[np.ndarray], np.ndarray]
"""A matrix times some columns."""


@dataclass(frozen=True)
class Arrow:
    """A symmetric matrix in which each group of parameters meets only itself and the shared ones."""

    shared: np.ndarray  # The flat indices of the s shared parameters: all of them, for a dense matrix.
    groups: np.ndarray  # (n, k) flat indices.
    corner: np.ndarray  # (s, s)
    edge: np.ndarray  # (n, k, s)
    blocks: np.ndarray  # (n, k, k)

    @classmethod
    def dense(cls, matrix: np.ndarray) -> Arrow:
        d = len(matrix)
        return cls(np.arange(d), _NO_GROUPS, matrix, np.zeros((0, 1, d)), _NO_BLOCKS)

    @classmethod
    def packed(cls, m: np.ndarray, groups: np.ndarray) -> Arrow:
        """From the rows that a kernel fills: the shared slots, then one for each grouped array."""
        shared = np.setdiff1d(np.arange(len(m)), groups)
        s = len(shared)
        return cls(shared, groups, _mirrored(m[shared, :s]), m[groups, :s], _mirrored(m[groups, s:]))

    @classmethod
    def of_rows(cls, rows: np.ndarray, groups: np.ndarray) -> Arrow:
        """From the rows of the core's triangular factor: each group's, then the shared ones."""
        shared, (n, k) = np.setdiff1d(np.arange(len(rows)), groups), groups.shape
        grouped = rows[: n * k].reshape(n, k, -1)
        return cls(shared, groups, rows[n * k :, k:], grouped[..., k:], grouped[..., :k])

    def diagonal(self) -> np.ndarray:
        diagonal = np.empty(self.shared.size + self.groups.size)
        diagonal[self.shared] = self.corner.diagonal()
        diagonal[self.groups] = self.blocks.diagonal(axis1=1, axis2=2)
        return diagonal

    def scaled(self, scale: np.ndarray) -> Arrow:
        """DMD, with exact zeros wherever D is zero."""
        shared, grouped = scale[self.shared], scale[self.groups][:, :, None]

        def times(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.where((left == 0) | (right == 0), 0, matrix) * left * right

        return replace(
            self,
            corner=times(self.corner, shared[:, None], shared),
            edge=times(self.edge, grouped, shared),
            blocks=times(self.blocks, grouped, grouped.mT),
        )

    def __matmul__(self, columns: np.ndarray) -> np.ndarray:
        shared, grouped = columns[self.shared], columns[self.groups]
        product = np.empty_like(columns)
        product[self.shared] = self.corner @ shared + np.tensordot(self.edge, grouped, ((0, 1), (0, 1)))
        product[self.groups] = self.edge @ shared + self.blocks @ grouped
        return product


def _mirrored(lower: np.ndarray) -> np.ndarray:
    return np.tril(lower) + np.tril(lower, -1).mT


@dataclass(frozen=True)
class Factored:
    """The symmetric matrix `left @ right.T`, plus such a product for each group on the diagonal at `groups`.

    Without groups, a leading axis may hold many.
    """

    left: np.ndarray
    right: np.ndarray
    groups: np.ndarray
    block_left: np.ndarray
    block_right: np.ndarray

    @classmethod
    def square_of(
        cls, root: np.ndarray, groups: np.ndarray = _NO_GROUPS, block_root: np.ndarray = _NO_BLOCKS
    ) -> Factored:
        return cls(root, root, groups, block_root, block_root)

    def mapped(self, side: Callable[..., tuple[np.ndarray, np.ndarray]], groups: np.ndarray) -> Factored:
        """With `side` applied to the columns and the blocks of each factor."""
        left = side(self.left, self.block_left)
        right = left if self.right is self.left else side(self.right, self.block_right)
        return Factored(left[0], right[0], groups, left[1], right[1])

    def diagonal(self) -> np.ndarray:
        diagonal = np.einsum("...ij,...ij->...i", self.left, self.right)
        if self.groups.size:
            diagonal[self.groups] += np.vecdot(self.block_left, self.block_right)
        return diagonal

    def along(self, gradients: Any) -> np.ndarray:
        """gᵀCg for each dense or sparse row g. Forming C would lose the digits that correlations cancel."""
        left = gradients @ self.left
        variances = np.einsum("ij,ij->i", left, left if self.right is self.left else gradients @ self.right)
        slots = [gradients[:, slot] for slot in self.groups.T] if self.groups.size else []
        for columns in zip(self.block_left.T, self.block_right.T, strict=True) if slots else ():
            u, v = (reduce(add, map(mul, slots, column, strict=True)) for column in columns)
            variances += (u * v).sum(axis=1)
        return variances

    def scaled(self, scale: np.ndarray) -> Factored:
        """DCD"""
        rows = scale[:, None]
        return self.mapped(lambda columns, blocks: (columns * rows, blocks * rows[self.groups]), self.groups)

    def column(self, j: int) -> np.ndarray:
        column = self.left @ self.right[j]
        for group, k in np.argwhere(self.groups == j):
            column[self.groups[group]] += self.block_left[group] @ self.block_right[group, k]
        return column

    def dense(self) -> np.ndarray:
        matrix = self.left @ self.right.mT
        if self.groups.size:
            matrix[self.groups[:, :, None], self.groups[:, None, :]] += self.block_left @ self.block_right.mT
        return _mirrored(matrix)


@dataclass(frozen=True)
class Inverse:
    """A generalised inverse, in units in which the information has a unit diagonal."""

    scale: np.ndarray  # The size of those units; zero for parameters that are held.
    covariance: Factored
    null: Factored | None  # Covers the directions in which there is no information, if there are any.
    leak: float  # How much of `null` rounding can put in a direction of unit variance.
    rank: Any
    condition: Any  # Roughly the condition number of the scaled information, outside `null`.

    @classmethod
    def unknown(cls, free: np.ndarray) -> Inverse:
        """In place of one that would mean nothing."""
        return cls(1.0 * free, Factored.square_of(np.zeros((len(free), 0))), None, 0, int(free.sum()), 1.0)

    def undetermined(self) -> np.ndarray:
        if self.null is None:
            return np.zeros(len(self.scale), bool)
        return (self.scale != 0) & self._unseen(self.null.diagonal(), self.covariance.diagonal(), 1.0)

    def undetermined_along(self, gradients: Any) -> np.ndarray:
        if self.null is None:
            return np.zeros(gradients.shape[0], bool)
        null, variance = (part.scaled(self.scale).along(gradients) for part in (self.null, self.covariance))
        return self._unseen(null, variance, gradients**2 @ self.scale**2)

    def _unseen(self, null: np.ndarray, variance: np.ndarray, size: np.ndarray | float) -> np.ndarray:
        return null > np.minimum(self.leak * variance, _LARGEST_LEAK * size)

    def sandwich(self, meat: Arrow) -> Factored:
        """CBC, from B as `whitened` gives it."""
        n, k, s = meat.edge.shape
        unit, edge = np.eye(s + n * k, s), np.vstack([np.zeros((s, s)), meat.edge.reshape(n * k, s)])
        left, right = np.vstack([meat.corner, edge[s:]]), unit
        if n:
            left, right = np.hstack([left, unit]), np.hstack([unit, edge])
        units = np.broadcast_to(np.eye(k), (n, k, k))
        return self._unwhitened(Factored(left, right, meat.groups, meat.blocks, units))

    def stack_whitened(self, lower: np.ndarray, is_factor: np.ndarray) -> np.ndarray:
        """WᵀMW along a first axis, from the lower triangle of each M or of an L whose LLᵀ it is."""
        units, root = self.scale[..., None], self.covariance.left
        lower = np.where(units == 0, 0, lower) * units
        whitened = root.mT @ _mirrored(np.where(units.mT == 0, 0, lower) * units.mT) @ root
        half = root[is_factor].mT @ lower[is_factor]
        whitened[is_factor] = half @ half.mT
        return whitened

    def of_other(self, times: Product) -> Inverse:
        """The inverse of another matrix, outside this one's `null`."""
        root = self.covariance
        inner = invert(self.whitened(times), np.append(root.left.any(axis=0), root.block_left.any(axis=1)))
        covariance = self._unwhitened(inner.covariance.scaled(inner.scale))
        return replace(
            self, covariance=covariance, rank=inner.rank, condition=inner.condition * self.condition
        )

    def of_similar(self, times: Product) -> Inverse | None:
        """The same, if that matrix is clearly positive there."""
        other = self.of_other(times)
        accuracy = EIGENVALUE_FLOOR * np.sqrt(self.condition)
        return other if 0 < other.rank == self.rank and other.condition * accuracy < self.condition else None

    def directions(self, part: Factored) -> np.ndarray:
        """The columns of a root, in the parameters' units. Groups do not meet, so they share the last few."""
        root = part.scaled(self.scale)
        if not root.groups.size:
            return root.left
        slots = np.zeros((len(self.scale), root.groups.shape[1]))
        slots[root.groups] = root.block_left
        return np.hstack([root.left, slots])

    def whitened(self, times: Product) -> Arrow:
        """WᵀMW, for C = WWᵀ.

        Products with M cancel row by row, and so keep twice the digits of a formed M, as QR does.
        """
        root, directions = self.covariance, self.directions(self.covariance)
        (n, k), s, units = root.groups.shape, root.left.shape[1], self.scale[:, None]
        products = np.where(units == 0, 0, times(directions)) * units
        grouped = root.block_left.mT @ products[root.groups]
        corner, blocks = root.left.T @ products[:, :s], grouped[..., s:] if n else _NO_BLOCKS
        return Arrow(np.arange(s), s + np.arange(n * k).reshape(n, k), corner, grouped[..., :s], blocks)

    def is_null(self, times: Product) -> bool:
        """Whether products confirm that the matrix has no curvature along a mixture of `null`."""
        if self.null is None:
            return True
        directions = self.directions(self.null)
        v = directions @ (1 + np.random.default_rng(0).random(directions.shape[1:]))
        product = np.where(self.scale == 0, 0, times(v[:, None])[:, 0])
        curvature = np.vdot(v, product) - self.covariance.along((product * self.scale)[None])[0]
        return bool(abs(curvature) < PRODUCT_FLOOR * np.sum((v / np.where(self.scale, self.scale, 1)) ** 2))

    def _unwhitened(self, inner: Factored) -> Factored:
        """W·inner·Wᵀ"""
        root = self.covariance

        def side(columns: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            whole = root.left @ columns[: root.left.shape[1]]
            whole[root.groups] += root.block_left @ columns[inner.groups]
            return whole, root.block_left @ blocks

        return inner.mapped(side, root.groups)


def _units(lengths: np.ndarray, free: np.ndarray) -> np.ndarray:
    return free / np.where(free & (lengths > 0), lengths, 1)


class _Split(NamedTuple):
    """Of scaled matrices over any batch. Each direction is a column of either `root` or `null`."""

    root: np.ndarray  # Of the inverse
    null: np.ndarray
    values: np.ndarray  # The eigenvalues of `root`'s columns, flat

    @classmethod
    def of(cls, values: np.ndarray, vectors: np.ndarray, floor: float, free: np.ndarray) -> _Split:
        kept = values > floor * values.max(axis=-1, keepdims=True, initial=1)
        vectors, weights = vectors * free[..., None], kept / np.sqrt(np.where(kept, values, 1))
        return cls(vectors * weights[..., None, :], vectors * ~kept[..., None, :], values[kept])


def _split(matrices: np.ndarray, free: np.ndarray) -> _Split:
    values, vectors = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0))
    return _Split.of(values, vectors, EIGENVALUE_FLOOR, free)


def _split_factor(factors: np.ndarray, free: np.ndarray) -> tuple[_Split, np.ndarray]:
    """With the left singular vectors."""
    left, values, right = np.linalg.svd(factors)
    return _Split.of(values**2, right.mT, SINGULAR_VALUE_FLOOR**2, free), left


def _joined(
    like: Arrow, scale: np.ndarray, blocks: _Split, edge: np.ndarray, corner: _Split, leak: float
) -> Inverse:
    """From each group's own inverse, the edge whitened by it, and the inverse of what that leaves shared."""

    def extended(columns: np.ndarray, own: np.ndarray) -> Factored:
        columns = columns[:, columns.any(axis=0)]
        full = np.empty((len(scale), columns.shape[1]))
        full[like.shared], full[like.groups] = columns, -blocks.root @ (edge @ columns)
        return Factored.square_of(full, like.groups, own)

    values = np.append(corner.values, blocks.values)
    null = extended(corner.null, blocks.null) if values.size < np.count_nonzero(scale) else None
    condition = values.max(initial=1) / values.min(initial=1)
    return Inverse(scale, extended(corner.root, blocks.root), null, leak, values.size, condition)


def invert(information: Arrow, free: np.ndarray) -> Inverse:
    """Invert over the `free` parameters: eliminate each group's block, then solve for the shared ones."""
    scale = _units(np.sqrt(np.abs(information.diagonal())), free)
    matrix = information.scaled(scale)
    blocks = _split(matrix.blocks, free[matrix.groups])
    edge = blocks.root.mT @ matrix.edge
    corner = _split(matrix.corner - np.tensordot(edge, edge, ((0, 1), (0, 1))), free[matrix.shared])
    return _joined(matrix, scale, blocks, edge, corner, EIGENVALUE_FLOOR)


def invert_factor(factor: np.ndarray | Arrow, free: np.ndarray) -> Inverse:
    """Invert FᵀF from F, which keeps twice the digits. An `Arrow` holds a block-triangular F."""
    if not isinstance(factor, Arrow):
        factor = Arrow.dense(np.pad(factor, ((0, len(free) - len(factor)), (0, 0))))
    shared, groups, lengths = factor.shared, factor.groups, np.empty(len(free))
    lengths[groups] = np.hypot.reduce(factor.blocks, axis=1)
    lengths[shared] = np.hypot.reduce(np.vstack([factor.corner, *factor.edge.swapaxes(0, 1)]), initial=0)
    scale = _units(lengths, free)

    def scaled(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        return np.where(units == 0, 0, rows) * units

    blocks, turn = _split_factor(scaled(factor.blocks, scale[groups][:, None]), free[groups])
    corner, _ = _split_factor(scaled(factor.corner, scale[shared]), free[shared])
    return _joined(factor, scale, blocks, turn.mT @ scaled(factor.edge, scale[shared]), corner, _FACTOR_LEAK)


@cache
def inverter(core: ModuleType, size: int) -> Any:
    return core.Inverter(LinearPlan(dense(size)))


def invert_dense(core: ModuleType, information: np.ndarray, free: np.ndarray) -> Inverse:
    """`invert`, by a Cholesky factor in the usual case that the matrix is well-conditioned."""
    if len(free) <= LARGEST_COMPILED:
        (scale,), (root,), (condition,) = inverter(core, len(free)).invert(information[None], ~free)
        root = root[:, free]
    else:
        scale, root, condition = _lapack_root(information, free)
    if condition < ILL_CONDITIONED and 0 < np.count_nonzero(scale) == root.shape[1]:
        return Inverse(scale, Factored.square_of(root), None, 0, root.shape[1], condition)
    return invert(Arrow.dense(information), free)


def _lapack_root(information: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    scale, root = _units(np.sqrt(np.abs(information.diagonal())), free), np.zeros((len(free), free.sum()))
    matrix = information[np.ix_(free, free)] * scale[free] * scale[free, None]
    try:
        root[free] = np.linalg.inv(np.linalg.cholesky(matrix, upper=True))
    except np.linalg.LinAlgError:
        return scale, root, np.inf
    return scale, root, float(np.vdot(root, root))


def invert_stack(
    core: ModuleType, lower: np.ndarray, is_factor: np.ndarray, free: np.ndarray
) -> tuple[Inverse, np.ndarray]:
    """The inverses of many small matrices, along a first axis, and the parameters that each leaves open.

    Each is given as its lower triangle or, where `is_factor`, as an L whose LLᵀ it is.
    """
    scale, root, condition = inverter(core, free.shape[1]).invert(lower, ~free)
    undetermined, rank = free & (scale == 0), np.count_nonzero(scale, axis=1)
    for i in np.flatnonzero(is_factor | ~(condition < ILL_CONDITIONED)):
        matrix, own = lower[i], free[i]
        if is_factor[i] and np.isfinite(matrix).all():
            one = invert_factor(matrix.T, own)
        else:
            one = invert(Arrow.dense(_mirrored(matrix)), own)
        root[i], rank[i], scale[i], undetermined[i] = 0, one.rank, one.scale, one.undetermined()
        root[i, :, : one.covariance.left.shape[1]] = one.covariance.left
    return Inverse(scale, Factored.square_of(root), None, 0, rank, condition), undetermined
