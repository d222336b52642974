"""How large a model may be."""

from ..errors import ModelError

MOST_IN_FORMULA = 8_000
MOST_IN_PASS = 40_000
"""Operations for each row. The C compiler needs minutes for more."""


def check_size(subject: str, operations: int, most: int) -> None:
    if operations > most:
        raise ModelError(
            f"{subject} {operations:,} operations for each row, and symopt compiles at most {most:,}. Turn "
            "repeated terms into rows of data, a Sum over indexed parameters or so.dot, which stay loops."
        )
