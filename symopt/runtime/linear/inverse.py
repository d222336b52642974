"""Inverting an information matrix that may be singular, ill-conditioned or too large to form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from .blocks import dense
from .solvers import LinearPlan

_EPSILON = np.finfo(float).eps
EIGENVALUE_FLOOR = 1024 * _EPSILON
"""With a unit diagonal, smaller eigenvalues are rounding errors of the sum over rows."""
SINGULAR_VALUE_FLOOR = 256 * _EPSILON
"""The same for a factor with unit columns."""
ILL_CONDITIONED = 1e8
"""Beyond this condition number, an inverse of the matrix itself has lost half its digits."""
LARGEST_COMPILED = 64
"""LAPACK inverts larger matrices more quickly than the core does."""
_LARGEST_LEAK = 1e-4
_NO_GROUPS, _NO_BLOCKS = np.zeros((0, 1), int), np.zeros((0, 1, 1))

type Product = Callable[[np.ndarray], np.ndarray]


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
    """The symmetric matrix `left @ right.T`, plus `blocks` on the diagonal at `groups`.

    Without groups, a leading axis may hold many.
    """

    left: np.ndarray
    right: np.ndarray
    groups: np.ndarray
    blocks: np.ndarray

    @classmethod
    def square_of(cls, root: np.ndarray) -> Factored:
        return cls(root, root, _NO_GROUPS, _NO_BLOCKS)

    def diagonal(self) -> np.ndarray:
        diagonal = np.einsum("...ij,...ij->...i", self.left, self.right)
        if self.groups.size:
            diagonal[self.groups] += self.blocks.diagonal(axis1=1, axis2=2)
        return diagonal

    def along(self, gradients: Any) -> np.ndarray:
        """gᵀCg for each dense or sparse row g. Forming C would lose the digits that correlations cancel."""
        left = gradients @ self.left
        variances = np.einsum("ij,ij->i", left, left if self.right is self.left else gradients @ self.right)
        if self.groups.size:
            slots = list(enumerate(gradients[:, slot] for slot in self.groups.T))
            variances += sum((u * v) @ self.blocks[:, i, j] for i, u in slots for j, v in slots)
        return variances

    def scaled(self, scale: np.ndarray) -> Factored:
        """DCD"""
        left, blocks = self.left * scale[:, None], self.blocks
        right = left if self.right is self.left else self.right * scale[:, None]
        if self.groups.size:
            blocks = blocks * scale[self.groups][:, :, None] * scale[self.groups][:, None, :]
        return Factored(left, right, self.groups, blocks)

    def column(self, j: int) -> np.ndarray:
        column = self.left @ self.right[j]
        for group, k in np.argwhere(self.groups == j):
            column[self.groups[group]] += self.blocks[group, k]
        return column

    def dense(self) -> np.ndarray:
        matrix = self.left @ self.right.mT
        if self.groups.size:
            matrix[self.groups[:, :, None], self.groups[:, None, :]] += self.blocks
        return _mirrored(matrix)


@dataclass(frozen=True)
class Inverse:
    """A generalised inverse, in units in which the information has a unit diagonal."""

    scale: np.ndarray  # The size of those units; zero for parameters that are held.
    covariance: Factored
    null: Factored | None  # Covers the directions in which there is no information, if there are any.
    leak: float  # How much of `null` rounding can put in a direction of unit variance.
    rank: Any
    condition: Any  # Roughly the condition number of the scaled information; infinite if it is singular.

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
        """CBC, for C = A + UUᵀ with A block diagonal."""
        meat, root, blocks = meat.scaled(self.scale), self.covariance.left, self.covariance.blocks
        groups, filled = self.covariance.groups, meat @ root
        cross = np.zeros_like(root)
        cross[groups] = blocks @ filled[groups]
        left = np.hstack([cross + root @ (root.T @ filled), root])
        return Factored(left, np.hstack([root, cross]), groups, blocks @ meat.blocks @ blocks)

    def stacked_sandwich(self, lower: np.ndarray) -> Factored:
        """CBC along a first axis, from the lower triangle of each B."""
        units, root = self.scale[:, None] * self.scale[..., None], self.covariance.left
        meat = np.where(units == 0, 0, _mirrored(lower)) * units
        return replace(self.covariance, left=root @ (root.mT @ meat @ root))

    def sandwich_by_products(self, times: Product) -> Factored:
        """CBC for a dense C and the B that `times` multiplies by."""
        values, vectors = self._whitened(times)
        return Factored.square_of(self.covariance.left @ vectors * np.sqrt(np.maximum(values, 0)))

    def of_similar(self, times: Product) -> Inverse | None:
        """The inverse of a matrix much like this one's, if it is clearly positive outside `null`."""
        if not self.rank:
            return None
        values, vectors = self._whitened(times)
        if not values[0] > EIGENVALUE_FLOOR * np.linalg.norm(self.covariance.left) * values[-1]:
            return None
        return replace(self, covariance=Factored.square_of(self.covariance.left @ vectors / np.sqrt(values)))

    def _whitened(self, times: Product) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of UᵀMU, for C = UUᵀ.

        Products with M cancel row by row, and so keep twice the digits of a formed M, as QR does.
        """
        free, root = self.scale != 0, self.covariance.left * self.scale[:, None]
        products = np.column_stack([times(column.copy()) for column in root.T])
        values, vectors = np.linalg.eigh(root[free].T @ products[free])
        return values, vectors


def _units(lengths: np.ndarray, free: np.ndarray) -> np.ndarray:
    return free / np.where(free & (lengths > 0), lengths, 1)


def _split(matrices: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A root of the inverse, the null space and the eigenvalues, of scaled matrices over any batch."""
    held = ~free[..., None] * np.eye(free.shape[-1])
    values, vectors = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0) + held)
    kept = values > EIGENVALUE_FLOOR * np.maximum(values[..., -1:], 1)
    root = vectors * (kept / np.sqrt(np.where(kept, values, 1)))[..., None, :]
    return root * free[..., None], vectors * ~kept[..., None, :] * free[..., None], np.where(kept, values, 0)


def invert(information: Arrow, free: np.ndarray) -> Inverse:
    """Invert over the `free` parameters: eliminate each group's block, then solve for the shared ones."""
    scale = _units(np.sqrt(np.abs(information.diagonal())), free)
    matrix, shared, groups = information.scaled(scale), information.shared, information.groups
    block_root, block_null, block_values = _split(matrix.blocks, free[groups])
    whitened = block_root.mT @ matrix.edge
    complement = matrix.corner - np.tensordot(whitened, whitened, ((0, 1), (0, 1)))
    root, null, values = _split(complement, free[shared])

    def extended(columns: np.ndarray, blocks: np.ndarray) -> Factored:
        full = np.empty((len(free), columns.shape[1]))
        full[shared], full[groups] = columns, -block_root @ (whitened @ columns)
        return Factored(full, full, groups, blocks @ blocks.mT)

    values = np.concatenate([values, block_values.ravel()])
    return Inverse(
        scale,
        extended(root, block_root),
        None if values.all() else extended(null[:, null.any(axis=0)], block_null),
        EIGENVALUE_FLOOR,
        int(np.count_nonzero(values) - np.count_nonzero(~free)),
        values.max() / values.min() if values.all() else np.inf,
    )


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
    core: ModuleType, lower: np.ndarray, is_qr: np.ndarray, free: np.ndarray
) -> tuple[Inverse, np.ndarray]:
    """The inverses of many small matrices, along a first axis, and the parameters that each leaves open.

    Each is given as its lower triangle or, where `is_qr`, as an L whose LLᵀ it is.
    """
    scale, root, condition = inverter(core, free.shape[1]).invert(lower, ~free)
    undetermined, rank = free & (scale == 0), np.count_nonzero(scale, axis=1)
    for i in np.flatnonzero(is_qr | ~(condition < ILL_CONDITIONED)):
        matrix, own = lower[i], free[i]
        one = invert_factor(matrix.T, own) if is_qr[i] else invert(Arrow.dense(_mirrored(matrix)), own)
        root[i], rank[i], scale[i], undetermined[i] = 0, one.rank, one.scale, one.undetermined()
        root[i, :, : one.covariance.left.shape[1]] = one.covariance.left
    return Inverse(scale, Factored.square_of(root), None, 0, rank, condition), undetermined


def invert_factor(factor: np.ndarray, free: np.ndarray) -> Inverse:
    """Invert FᵀF from F, which keeps twice the digits."""
    scale = _units(np.hypot.reduce(factor, axis=0), free)
    _, values, vectors = np.linalg.svd(factor[:, free] * scale[free])
    rank = int(np.count_nonzero(values > SINGULAR_VALUE_FLOOR * values.max(initial=1)))
    basis = np.zeros((len(free), len(vectors)))
    basis[free] = vectors.T
    root, null = basis[:, :rank] / values[:rank], basis[:, rank:]
    condition = np.inf if null.size else (values.max(initial=1) / values.min(initial=1)) ** 2
    leak = (16 * SINGULAR_VALUE_FLOOR) ** 2
    unseen = Factored.square_of(null) if null.size else None
    return Inverse(scale, Factored.square_of(root), unseen, leak, rank, condition)
