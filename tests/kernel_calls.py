"""Calls a model's kernels directly, to test the passes that no public function exposes."""

import ctypes

import numpy as np

from symopt.runtime.inputs.validation import check_inputs

POINTERS = (
    "x offset extent column stride start stop f g m slot width v out row_step column_step work work_size"
    " products watch"
)


class Call(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ssize_t) for name in POINTERS.split()]


Kernel = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.POINTER(Call))


class Kernels:
    def __init__(self, model, start, data=None):
        self.model, self.inputs = model, check_inputs(model.signature, start, data)
        self.x = self.inputs.parameters.x
        self.d = len(self.x)

    def _run(self, name, term, **fields):
        layout, data = self.inputs.parameters.layout, self.inputs.data
        fields = {
            "x": self.x,
            "offset": np.array(layout.offsets, np.intp),
            "extent": np.array([*layout.extents, *data.extents], np.intp),
            "column": np.array([column.ctypes.data for column in data.columns], np.intp),
            "stride": np.array(data.strides, np.intp),
            "stop": data.rows[term],
            "slot": np.arange(self.d),
            "width": self.d,
            **fields,
        }
        call = Call(**{k: v.ctypes.data if isinstance(v, np.ndarray) else v for k, v in fields.items()})
        kernel = Kernel(self.model.addresses(name)[term])
        if needed := kernel(call):
            work = np.full(needed + 8, np.nan)
            call.work, call.work_size = work.ctypes.data, needed
            kernel(call)
            assert np.isnan(work[needed:]).all()

    def sums(self, name, v=None, terms=None, **layout):
        """f, g, the lower triangle of M, and the product or diagonal."""
        f, g, out = np.zeros(2), np.zeros(self.d), np.zeros(self.d)
        m = np.zeros((self.d, layout.get("width", self.d)))
        for term in terms or range(len(self.model.signature.terms)):
            self._run(name, term, f=f, g=g, m=m, out=out, v=0 if v is None else v, **layout)
        return f[0], g, m, out

    def rows(self, name, order="C"):
        blocks = []
        for k, term in enumerate(self.model.signature.terms):
            if lines := term.whitened if name == "whitened" else term.residuals:
                length = {"residuals": 1, "jacobian": self.d, "whitened": self.d + 1}[name]
                out = np.full((lines * self.inputs.data.rows[k], length), np.nan, order=order)
                self._run(name, k, out=out, row_step=out.strides[0] // 8, column_step=out.strides[1] // 8)
                blocks.append(out)
        return np.concatenate(blocks)
