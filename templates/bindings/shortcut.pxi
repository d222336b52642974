# The quick way in for small fits, where Python's validation would take longer than the solve. It accepts only
# what is plainly right, and declines anything else without saying why: Python has the last word.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport rint

cdef enum:
    SCAN_PART = 1 << 16     # The values that a thread checks at a time
    PARTS_PER_THREAD = 6    # The least that repay starting one

cdef struct Range:
    double low, high
    bint integer


cdef bint is_within(const double* values, Py_ssize_t n, Py_ssize_t stride, Range allowed) noexcept nogil:
    cdef Py_ssize_t i, good = 0
    if stride == 1:
        for i in range(n):
            good += (values[i] >= allowed.low) & (values[i] <= allowed.high)
    else:
        for i in range(n):
            good += (values[i * stride] >= allowed.low) & (values[i * stride] <= allowed.high)
    if allowed.integer and good == n:
        for i in range(n):
            good -= values[i * stride] != rint(values[i * stride])
    return good == n


cdef struct Scan:
    const double* values
    Py_ssize_t n, stride
    Range allowed
    int faulty


cdef void scan_part(void* context, Py_ssize_t part, int thread) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t start = part * SCAN_PART, n = min(SCAN_PART, scan.n - start)
    if not is_within(scan.values + start * scan.stride, n, scan.stride, scan.allowed):
        atomic_store(&scan.faulty, True)


cdef inline double plain_number(value) noexcept:
    """NaN unless it is a float, or an int that a float holds exactly."""
    cdef int overflow
    cdef long long whole
    if type(value) is float or type(value) is FLOAT64:  # Another subclass may carry a unit.
        return PyFloat_AS_DOUBLE(value)
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow and -2**53 <= whole <= 2**53:
            return whole
    return NAN


cdef bint read_vector(array, Py_buffer* view) except -1:
    """Whether it is an ndarray of aligned native doubles with one axis. If so, the view must be released."""
    if type(array) is not NDARRAY or array.dtype is not DOUBLE:
        return False
    PyObject_GetBuffer(array, view, PyBUF_STRIDES)
    if view.ndim == 1 and view.shape[0] and not (<size_t>view.buf | <size_t>view.strides[0]) & 7:
        return True
    PyBuffer_Release(view)
    return False


cdef object NDARRAY = numpy.ndarray, DOUBLE = numpy.dtype(float), FLOAT64 = numpy.float64
cdef double EXACT = 2.0**53 - 1  # Integers that convert to no more than this were not rounded.
cdef str REALS = "?bBhHiIlLqQfd"  # The dtypes that Python converts without a word


@cython.final
cdef class Shortcut(Workspace):
    """A workspace for a plain problem of scalars that also reads and checks the user's own inputs."""

    cdef dict parameter_places, data_places
    cdef tuple term_columns
    cdef Range* allowed     # Of each column
    cdef double* shared     # The values that all rows share
    cdef Py_ssize_t* lengths
    cdef bint busy, robust
    cdef object request_type

    def __init__(self, host, plan, low, high):
        cdef Py_ssize_t k
        Workspace.__init__(self, host, plan)
        signature = host.kernels.signature
        self.parameter_places, self.data_places, self.request_type = {}, {}, host.request_type
        self.robust = signature.robust
        self.term_columns = tuple([term.columns for term in signature.terms])
        self.allowed = <Range*>allocate(&self.arena, (self.columns + self.state.d) * sizeof(Range))
        self.shared = doubles(&self.arena, self.columns)
        self.lengths = integers(&self.arena, [0] * self.columns)
        for k, variable in enumerate(signature.data):
            self.data_places[variable.name] = k
            self.allowed[k] = Range(variable.low, variable.high, variable.integer)
        for k, variable in enumerate(signature.params):
            self.parameter_places[variable.name] = k
            self.allowed[self.columns + k] = Range(low[k], high[k], False)

    cdef inline Py_ssize_t place_of(self, dict places, key) except -2:
        return places.get(key if type(key) is str else getattr(key, "name", None), -1)

    cdef bint read_start(self, start) except -1:
        cdef Solve* s = &self.state
        cdef Py_buffer view
        for j in range(s.d):
            s.start.x[j], s.bounds.fixed[j], allowed = NAN, False, self.allowed[self.columns + j]
            s.bounds.low[j], s.bounds.high[j] = allowed.low, allowed.high
        if type(start) is dict and len(<dict>start) == s.d:
            for key, value in (<dict>start).items():
                if (j := self.place_of(self.parameter_places, key)) < 0:
                    return False
                s.start.x[j] = plain_number(value)
        elif (type(start) is list or type(start) is tuple) and len(start) == s.d:
            for j in range(s.d):
                s.start.x[j] = plain_number(start[j])
        elif read_vector(start, &view):
            for j in range(s.d if view.shape[0] == s.d else 0):
                s.start.x[j] = (<double*>(<char*>view.buf + j * view.strides[0]))[0]
            PyBuffer_Release(&view)
        return True

    cdef bint read_bounds(self, bounds) except -1:
        cdef Solve* s = &self.state
        if type(bounds) is not dict:
            return False
        for key, pair in (<dict>bounds).items():
            j = self.place_of(self.parameter_places, key)
            if j < 0 or type(pair) is not tuple or len(<tuple>pair) != 2:
                return False
            low = -INFINITY if (<tuple>pair)[0] is None else plain_number((<tuple>pair)[0])
            high = INFINITY if (<tuple>pair)[1] is None else plain_number((<tuple>pair)[1])
            s.bounds.low[j], s.bounds.high[j] = max(s.bounds.low[j], low), min(s.bounds.high[j], high)
            if not (low < high and s.bounds.low[j] < s.bounds.high[j]):
                return False
        return True

    cdef bint read_fixed(self, fixed) except -1:
        if type(fixed) is not tuple and type(fixed) is not list:
            return False
        for key in fixed:
            if (j := self.place_of(self.parameter_places, key)) < 0:
                return False
            self.state.bounds.fixed[j] = True
        return True

    cdef bint is_sound(self, Scan scan, int threads) except -1:
        cdef Py_ssize_t parts = (scan.n + SCAN_PART - 1) // SCAN_PART
        if parts < 2 * PARTS_PER_THREAD:
            return is_within(scan.values, scan.n, scan.stride, scan.allowed)
        threads = min(threads or <int>self.host.default_threads(), parts // PARTS_PER_THREAD)
        with nogil:
            run_tasks(scan_part, &scan, parts, threads)
        return not scan.faulty

    cdef list read_data(self, data, int threads):
        """The columns in order, or None."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t k, t, stride, found = 0
        cdef Py_buffer view
        cdef Range allowed
        cdef list columns = [None] * self.columns
        if self.columns and type(data) is not dict:
            return None
        for key, value in (<dict>data if self.columns else NOTHING).items():
            if (k := self.place_of(self.data_places, key)) < 0:
                if type(key) is str or hasattr(key, "name"):
                    continue
                return None
            allowed = self.allowed[k]
            if type(value) is list:
                value = numpy.array([plain_number(entry) for entry in <list>value])
            elif type(value) is NDARRAY and value.dtype is not DOUBLE:
                if value.dtype.kind != "f":
                    allowed.low, allowed.high = max(allowed.low, -EXACT), min(allowed.high, EXACT)
                value = value.astype(DOUBLE) if value.ndim == 1 and value.dtype.char in REALS else None
            if read_vector(value, &view):
                values, stride, self.lengths[k] = <double*>view.buf, view.strides[0] // 8, view.shape[0]
                PyBuffer_Release(&view)
            else:
                self.shared[k] = plain_number(value)
                values, stride, self.lengths[k] = &self.shared[k], 0, 0
            if columns[k] is not None:
                return None
            columns[k], found = value, found + 1
            if not self.is_sound(Scan(values, self.lengths[k] or 1, stride, allowed, False), threads):
                return None
            for t in range(e.terms):
                e.term[t].column[k], e.term[t].stride[k] = values, stride
        for t in range(e.terms):
            e.term[t].rows = 0
            for k in <tuple>self.term_columns[t]:
                if self.lengths[k] and e.term[t].rows and self.lengths[k] != e.term[t].rows:
                    return None
                e.term[t].rows = e.term[t].rows or self.lengths[k]
            e.term[t].rows = e.term[t].rows or 1
        return columns if found == self.columns else None

    cdef list read(self, start, data, bounds, fixed, int threads):
        """The columns, if all is plainly right."""
        cdef Solve* s = &self.state
        if not (self.read_start(start) and (bounds is None or self.read_bounds(bounds))):
            return None
        for j in range(s.d):
            if not (isfinite(s.start.x[j]) and s.bounds.low[j] <= s.start.x[j] <= s.bounds.high[j]):
                return None
        return self.read_data(data, threads) if self.read_fixed(fixed) else None

    cdef int copy_if_small(self, list columns) except -1:
        """Turn the arrays into bytes, for error bars that need them after the user has refilled them."""
        cdef Py_ssize_t k, size = 0
        for k in range(self.columns):
            size += self.lengths[k]
        for k in range(self.columns if size <= LARGEST_COPIED else 0):
            if self.lengths[k]:
                columns[k] = columns[k].tobytes()
        return 0

    def attempt(self, start, data, bounds, fixed, limits):
        """An `Answer` and a `Request` of `runtime.abi`, or None to leave it to Python."""
        cdef Solve* s = &self.state
        if self.busy:
            return None
        self.busy = True
        try:
            self.set_limits(limits)
            if (columns := self.read(start, data, bounds, fixed, self.evaluator.threads)) is None:
                return None
            answer = self.run_solve()
            if self.robust or not s.problem.keeps_metric or s.here.name not in (NATURAL, HESSIAN):
                self.copy_if_small(columns)
            plan, start, fixed = self.plan, packed(s.start.x, 8 * s.d), packed(s.bounds.fixed, s.d)
            low, high = packed(s.bounds.low, 8 * s.d), packed(s.bounds.high, 8 * s.d)
            return answer, NEW_RECORD(self.request_type, ({{ abi.Request._fields | join(", ") }}))
        finally:
            self.busy = False

    def attempt_step(self, start, data, memory, double eta):
        """What `step` gives, or None to leave it to Python."""
        if self.busy:
            return None
        self.busy = True
        try:
            columns = self.read(start, data, None, (), 0)
            return None if columns is None else self.run_step(memory, eta)
        finally:
            self.busy = False


cdef dict NOTHING = {}
