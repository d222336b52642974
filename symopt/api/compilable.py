"""Formulas that keep their compiled kernels."""

from functools import cached_property

from ..modelling.formulation import Formulation
lazy from ..codegen.model import Model


class Compilable(Formulation):
    @cached_property
    def model(self) -> Model:
        """The lowered problem and its compiled kernels, shared by its solvers."""
        return Model(self)
