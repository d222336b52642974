"""Audit symopt's convergence beside SciPy, with a line for each model and for each fit that went wrong."""

import argparse
import re
import shelve
import sys
from collections import Counter
from contextlib import nullcontext

from .catalogue import MODELS
from .verdicts import FITS, Verdict, audit, tally


def line(name: str, verdicts: list[Verdict]) -> str:
    counts = "".join(f"{count:>8}" for count in vars(tally(verdicts)).values())
    statuses = Counter(verdict.status for verdict in verdicts).most_common()
    return f"{name:28}{counts}  {', '.join(f'{status} {count}' for status, count in statuses)}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the models whose name matches")
    parser.add_argument("--fits", type=int, default=FITS, metavar="N", help=f"for each model; default {FITS}")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    parser.add_argument("--memo", metavar="FILE", help="keeps SciPy's work; delete it if the audit changes")
    options = parser.parse_args()
    names = [name for name in MODELS if re.search(options.k, name)]
    if not names or options.fits < 1:
        parser.error(f"there is nothing to fit; the models are {'; '.join(MODELS)}")

    print(" " * 28 + "".join(f"{head:>8}" for head in ("fits", "false", "symopt", "SciPy", "alone")))
    verdicts = []
    with shelve.open(options.memo) if options.memo else nullcontext() as memo:
        for name in names:
            found = audit(MODELS[name], options.fits, options.seed, memo)
            print(line(name, found), flush=True)
            verdicts += found
    for verdict in verdicts:
        if verdict.falsehood or verdict.scipy_alone:
            print("FALSE" if verdict.falsehood else "ALONE", verdict)
    total = tally(verdicts)
    print(line("All", verdicts))
    print(
        f"False convergences: {total.false}. The best minimum: symopt {total.symopt_best / total.fits:.1%}, "
        f"SciPy {total.scipy_best / total.fits:.1%}, SciPy alone {total.scipy_alone / total.fits:.2%}."
    )
    return int(total.false > 0)


if __name__ == "__main__":
    sys.exit(main())
