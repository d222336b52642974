# The evaluator as a Python object.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_CheckSignals

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char* memory, Py_ssize_t size, int flags)

import numpy

cdef object EMPTY = numpy.empty

cdef enum:
    LARGE_RESULT = 1 << 24  # Doubles, from which Python checks that there is memory


cdef void* allocate(Py_ssize_t count, Py_ssize_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef Py_ssize_t* integers(values) except NULL:
    cdef Py_ssize_t* out = <Py_ssize_t*>allocate(len(values), sizeof(Py_ssize_t))
    cdef Py_ssize_t i
    for i, value in enumerate(values):
        out[i] = value
    return out


cdef void* address_of(array, Py_ssize_t size) except? NULL:
    """Of an array that the caller keeps alive, and of `size` contiguous bytes unless that is negative."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES if size < 0 else PyBUF_C_CONTIGUOUS)
    cdef void* address = view.buf
    cdef Py_ssize_t found = view.len
    PyBuffer_Release(&view)
    if 0 <= size != found:
        raise ValueError(f"An array of {size} bytes is needed, not {found}.")
    return address


cdef object view_of(const double* values, Py_ssize_t n):
    """An array on compiled code's memory, which must not outlive it."""
    return numpy.frombuffer(PyMemoryView_FromMemory(<char*>values, n * sizeof(double), PyBUF_WRITE))


cdef class Passes:
    """Runs a model's passes for one layout of the parameters. It serves one thread at a time.

    `host` is a `runtime.host.Host`, which does what needs Python.
    """

    cdef Evaluator evaluator
    cdef Py_ssize_t columns
    cdef Py_ssize_t parameter_extents
    cdef Py_ssize_t data_extents
    cdef bint grouped       # Whether metrics are stored by groups
    cdef object host
    cdef object data        # Kept alive while the evaluator points into it
    cdef object elsewhere
    cdef object observer
    cdef object error

    def __init__(self, host, layout, slots, Py_ssize_t width):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t
        signature = host.kernels.signature
        self.host, self.columns = host, len(signature.data)
        self.grouped = width != layout.size or slots != list(range(width))
        self.parameter_extents, self.data_extents = len(layout.extents), 0
        for variable in signature.data:
            self.data_extents += variable.rank
        e.owner, e.d, e.variables, e.width = <void*>self, layout.size, len(signature.params), width
        e.offset, e.slot = integers(layout.offsets), integers(slots)
        e.extent = integers(layout.extents + (0,) * self.data_extents)
        e.term = <TermRows*>allocate(len(signature.terms), sizeof(TermRows))
        e.terms = len(signature.terms)
        e.kernels = <Kernel*>allocate(PASS_COUNT * e.terms, sizeof(Kernel))
        for t, term in enumerate(signature.terms):
            e.term[t].column = <const double**>allocate(self.columns, sizeof(double*))
            e.term[t].stride = <Py_ssize_t*>allocate(self.columns, sizeof(Py_ssize_t))
            e.term[t].cost, e.term[t].pieces = term.cost, term.pieces
            e.term[t].residuals, e.term[t].whitened = term.residuals, max(term.whitened, 1)

    def __dealloc__(self):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t k
        for k in range(e.terms):
            free(e.term[k].column)
            free(e.term[k].stride)
        for k in range(MOST_THREADS):
            free(e.scratch[k].work.data)
            free(e.scratch[k].tile.data)
        free(e.offset)
        free(e.slot)
        free(e.extent)
        free(e.term)
        free(e.kernels)
        free(e.partial.data)

    cdef attach(self, data):
        """Read this checked data from now on.

        Data with a method `run_pass(name, x, v, out, grouped)` is evaluated by that, in place of the kernels.
        """
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k
        self.data, self.elsewhere = data, getattr(data, "run_pass", None)
        e.elsewhere = self.elsewhere is not None
        for t in range(e.terms):
            e.term[t].rows = data.rows[t]
            if not e.elsewhere:
                columns, strides = data.of_term(t)
                for k in range(self.columns):
                    e.term[t].column[k], e.term[t].stride[k] = <double*>address_of(columns[k], -1), strides[k]
        for k in range(0 if e.elsewhere else self.data_extents):
            e.extent[self.parameter_extents + k] = data.extents[k]

    cdef void arm(self, int threads, double seconds) noexcept:
        cdef Evaluator* e = &self.evaluator
        e.threads, e.stop, e.next_poll, e.unclocked = threads, 0, 0, 0
        e.deadline = now() + seconds if seconds < INFINITY else INFINITY

    cdef int raise_errors(self) except -1:
        error, self.error = self.error, None
        if error is not None:
            raise error
        if self.evaluator.stop == OUT_OF_MEMORY:
            raise MemoryError()
        return 0

    def run(self, name, data, x, v, int threads, bint keep):
        """A pass's sums or rows, as `runtime.evaluation` reads them. With `keep`, the data stays attached."""
        cdef Evaluator* e = &self.evaluator
        cdef int number = PASS_NUMBERS[name]
        cdef Py_ssize_t t, size = result_size(e, number)
        if data is not self.data:
            self.attach(data)
        for t in range(0 if size else e.terms):
            size += e.term[t].rows * e.term[t].residuals * (e.d if number == JACOBIAN else 1)
        out = EMPTY(size) if size < LARGE_RESULT else self.host.large_result(name, size)
        cdef const double* at = <double*>address_of(x, 8 * e.d)
        cdef const double* times = NULL if v is None else <double*>address_of(v, 8 * e.d)
        cdef double* result = <double*>address_of(out, 8 * size)
        self.arm(threads, INFINITY)
        with nogil:
            run_pass(e, number, at, times, result)
        if not keep:
            self.data = self.elsewhere = None
        self.raise_errors()
        return out

    cdef void run_errand(self, Errand errand, Py_ssize_t n, double* a, double* b, double* c) noexcept:
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t
        try:
            if errand == LOAD_KERNELS:
                for t, address in enumerate(self.host.kernels.addresses(PASS_NAMES[n])):
                    e.kernels[n * e.terms + t] = <Kernel><size_t>address
                e.loaded[n] = True
            elif errand == EVALUATE_ELSEWHERE:
                v = view_of(b, e.d).copy() if NATURAL_TIMES <= n <= OUTER_PRODUCT_TIMES else None
                x, out = view_of(a, e.d).copy(), view_of(c, result_size(e, n))
                self.elsewhere(PASS_NAMES[n], x, v, out, self.grouped)
            elif errand == COUNT_THREADS:
                e.threads = self.host.default_threads()
            elif errand == POLL:
                PyErr_CheckSignals()
            elif errand == REPORT_ITERATE:
                if self.observer(n, view_of(a, e.d).copy(), c[0], view_of(b, e.d).copy()):
                    post(&e.stop, STOPPED)
            elif errand == EIGENVECTORS:
                self.host.diagonalise(view_of(a, n * n), view_of(b, n), view_of(c, n * n), n)
            elif errand == SINGULAR_VECTORS:
                self.host.orthogonalise(view_of(a, n * (n + 1)), n)
            else:
                c[0] = self.host.cholesky(view_of(a, n * n), n)
        except BaseException as error:
            self.error = error
            post(&e.stop, INTERRUPTED)
