"""Does a method care how the parameters are written? Proved or refuted in SymPy; nothing is compiled."""

from .check import check_invariance
from .table import InvarianceTable, invariance_table
from .verdict import Counterexample, Verdict

__all__ = ["Counterexample", "InvarianceTable", "Verdict", "check_invariance", "invariance_table"]
