"""One module per table.

A group's docstring is its heading and its introduction. Its `cases()` yields `harness.Case`s and does
no work itself, so that a case that fails takes no other with it.
"""
