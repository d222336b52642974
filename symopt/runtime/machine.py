"""The threads and the memory that this process may use."""

import os

from ..errors import ModelError


def default_threads() -> int:
    """The CPUs that this process may use, or fewer if OMP_NUM_THREADS says so."""
    available = os.process_cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(available, int(asked)) if asked.isdecimal() and int(asked) else available


def require_memory(doubles: int, what: str, alternative: str) -> None:
    """Refuse at once what would take more than half of the machine's memory."""
    if doubles > 2**24 and 16 * doubles > (
        memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    ):
        raise ModelError(
            f"{what} would take {8 * doubles / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB. "
            f"Use {alternative}."
        )
