"""Vectorisation.

Kernels are written in SIMD types, so no compiler's report covers them. This is the share of the floating-
point arithmetic in each compiled kernel's loops that is packed, from `objdump`. Paths through libm, such as
that for the sine of a huge number, are left out, and a loop with no other path scores 0. A row is the
model's worst pass.
"""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

import symopt as so

from ..curves import SURVEYED, gauss1
from ..harness import Case, Row
from ..likelihoods import LIKELIHOODS

PASSES = ("value", "gradient", "natural", "hessian", "jacobian")

# For x86-64, then for aarch64
_PACKED = re.compile(r"v?(add|sub|mul|div|sqrt|fn?m(add|sub)\d+)pd |f(add|sub|mul|div|sqrt|ml[as])\s+[vz]")
_SCALAR = re.compile(r"v?(add|sub|mul|div|sqrt|fn?m(add|sub)\d+)sd |f(add|sub|mul|div|sqrt|n?m(add|sub))\s+d")
_JUMP = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z)\s.*?([0-9a-f]+) <")
_NO_NEXT = re.compile(r"(jmp|ret|b)(\s|$)|.*@plt>")


def instructions_at(address: int) -> dict[int, str]:
    """The loaded function that starts there, by each instruction's place in its file."""
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    starts = [(int(fields[0].split("-")[0], 16), fields[-1]) for fields in mappings]
    binary = max(start for start in starts if start[0] <= address)[1]
    offset = address - min(start for start, path in starts if path == binary)
    command = ["objdump", "-d", "--no-show-raw-insn", f"--start-address={offset}", binary]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    body = listing.partition(">:\n")[2].partition("\n\n")[0]
    return {int(place, 16): text for place, text in re.findall(r"^ *([0-9a-f]+):\t(.*)$", body, re.MULTILINE)}


def in_loops(instructions: dict[int, str]) -> list[str]:
    """Those that lie on a cycle of the control flow that calls no library."""
    numbers = {place: k for k, place in enumerate(instructions)}
    texts = list(instructions.values())
    edges = [(k, k + 1) for k, text in enumerate(texts[:-1]) if not _NO_NEXT.match(text)]
    for k, jump in enumerate(map(_JUMP.match, texts)):
        if jump and int(jump[2], 16) in numbers:
            edges.append((k, numbers[int(jump[2], 16)]))
    flow = scipy.sparse.coo_matrix((np.ones(len(edges)), np.transpose(edges)), (len(texts),) * 2)
    labels = scipy.sparse.csgraph.connected_components(flow, connection="strong")[1]
    return [text for text, size in zip(texts, np.bincount(labels)[labels], strict=True) if size > 1]


def packed_share(problem: so.Problem) -> Row:
    problem.model.prepare(PASSES)
    shares = {}
    for name in PASSES:
        if address := problem.model.addresses(name)[0]:
            texts = in_loops(instructions_at(address))
            packed, scalar = (sum(1 for _ in filter(kind.match, texts)) for kind in (_PACKED, _SCALAR))
            shares[name] = 100 * packed / max(packed + scalar, 1)
    worst = min(shares, key=shares.__getitem__)
    return Row(shares[worst], unit="%", target=90, at_least=True, detail=f"`{worst}`")


def cases() -> Iterator[Case]:
    for curve in (gauss1, *SURVEYED):
        yield Case(curve.title, packed_share, curve.problem)
    for name in ("Poisson", "Bernoulli"):
        yield Case(f"Decay, `{name}`", packed_share, LIKELIHOODS[name].problem)
