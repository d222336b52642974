# The evaluator as a Python object.

cdef object EMPTY = numpy.empty

cdef enum: LARGE_RESULT = 1 << 24  # Doubles, from which Python checks that there is memory


cdef class Passes(Owner):
    """Runs a model's passes for one layout of the parameters. It serves one thread at a time.

    `host` is a `runtime.compiled.host.Host`, which does what needs Python.
    """

    cdef Evaluator evaluator
    cdef Py_ssize_t columns, parameter_extents, data_extents
    cdef bint grouped       # Whether metrics are stored by groups
    cdef object host
    cdef object data        # Kept alive while the evaluator points into it

    def __init__(self, host, layout, blocks):
        cdef Py_ssize_t t
        e, arena, signature = &self.evaluator, &self.arena, host.kernels.signature
        self.host, self.columns, self.grouped = host, len(signature.data), blocks.size > 0
        self.parameter_extents, self.data_extents = len(layout.extents), 0
        for variable in signature.data:
            self.data_extents += variable.rank
        e.clock, e.space = &self.clock, Space(size=layout.size, d=len(blocks.slots))
        e.variables, e.terms, e.width = len(signature.params), len(signature.terms), blocks.width
        e.offset, e.slot = integers(arena, layout.offsets), integers(arena, blocks.slots)
        e.extent = integers(arena, layout.extents + (0,) * self.data_extents)
        e.term = <TermRows*>allocate(arena, e.terms * sizeof(TermRows))
        e.kernels = <Kernel*>allocate(arena, PASS_COUNT * e.terms * sizeof(Kernel))
        for t, term in enumerate(signature.terms):
            e.term[t].column = <const double**>allocate(arena, self.columns * sizeof(double*))
            e.term[t].stride = <Py_ssize_t*>allocate(arena, self.columns * sizeof(Py_ssize_t))
            e.term[t].cost, e.term[t].pieces = term.cost, term.pieces
            e.term[t].residuals, e.term[t].whitened = term.residuals, max(term.whitened, 1)

    def __dealloc__(self):
        for k in range(MOST_THREADS):
            free(self.evaluator.scratch[k].work.data)
            free(self.evaluator.scratch[k].tile.data)
        free(self.evaluator.partial.data)

    cdef attach(self, data):
        """Read this checked data from now on."""
        cdef Evaluator* e = &self.evaluator
        self.data, e.is_remote = data, data.is_remote
        for t in range(e.terms):
            e.term[t].rows = data.rows[t]
            if not e.is_remote:
                columns, strides = data.of_term(t)
                for k in range(self.columns):
                    e.term[t].column[k], e.term[t].stride[k] = <double*>address_of(columns[k], -1), strides[k]
        for k in range(0 if e.is_remote else self.data_extents):
            e.extent[self.parameter_extents + k] = data.extents[k]

    def run(self, name, data, x, v, int threads, bint keep):
        """A pass's sums or rows, flat. With `keep`, the data stays attached."""
        cdef Evaluator* e = &self.evaluator
        cdef int number = PASS_NUMBERS[name]
        cdef Py_ssize_t t, size = result_size(e, number)
        if data is not self.data:
            self.attach(data)
        for t in range(0 if size else e.terms):
            size += e.term[t].rows * e.term[t].residuals * row_length(e, number)
        out = EMPTY(size) if size < LARGE_RESULT else self.host.large_result(name, size)
        cdef const double* at = <double*>address_of(x, 8 * e.space.size)
        cdef const double* times = NULL if v is None else <double*>address_of(v, 8 * e.space.d)
        cdef double* result = <double*>address_of(out, 8 * size)
        e.threads = threads
        self.start_clock(INFINITY)
        with nogil:
            run_pass(e, number, at, times, result)
        if not keep:
            self.data = None
        self.raise_errors()
        return out
