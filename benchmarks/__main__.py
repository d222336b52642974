"""Time symopt beside its peers and print the tables in Markdown."""

import argparse
import ast
import os
import sys
import time
from pathlib import Path

from . import report
from .worker import run_group


def main() -> int:
    groups = {path.stem: path for path in sorted(Path(__file__).with_name("groups").glob("[!_]*.py"))}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="group", help=f"any of {', '.join(groups)}; default all")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that the cases run")
    parser.add_argument("--write", action="store_true", help="also refresh the tables of docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"no group named {', '.join(sorted(unknown))}; choose from {', '.join(groups)}")
    if options.write and (options.quick or options.k):
        parser.error("--write takes whole groups at full size")
    os.environ["BENCHMARKS_QUICK"] = str(int(options.quick))

    hardware, outcomes = report.hardware(), []
    print(hardware)
    for group in options.groups or groups:
        started = time.perf_counter()
        lines = [report.heading(ast.get_docstring(ast.parse(groups[group].read_text())) or group)]
        print(f"\n{lines[0]}", flush=True)
        for work, row in run_group(group, options.k):
            lines.append(report.line(work, row))
            outcomes.append("failed" if isinstance(row, str) else row.met)
            print(lines[-1], flush=True)
        print(f"{group} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
        if options.write:
            report.refresh_page([("hardware", hardware), (group, "\n".join(lines))])
    met, missed, failed = (outcomes.count(outcome) for outcome in (True, False, "failed"))
    print(f"\nTargets met: {met}. Missed: {missed}. Cases that failed: {failed}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
