"""The end of a solve, its uncertainty and its report."""
