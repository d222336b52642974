# A solve as a Python object.

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

cdef enum:
    LARGEST_KEPT = 64  # A result keeps the metric of up to this many parameters,
    SMALL_WORK = 10000000  # even at the cost of a further pass this long.


@cython.final
@cython.no_gc
cdef class Answer:
    """Where a solve ended, as plain values. `runtime.outcome.Outcome` reads it."""

    cdef readonly int status
    cdef readonly double value
    cdef readonly double decrement
    cdef readonly Py_ssize_t iterations
    cdef readonly Py_ssize_t evaluations
    cdef readonly int metric
    cdef readonly bytes x
    cdef readonly bytes marks
    cdef readonly bytes matrix  # The metric's lower triangle, if it is kept
    cdef readonly bytes root    # The whitened rows' triangle, if it was used

    def natural_inverse(self):
        """The inverse of the kept natural metric, or None if it is too near singular for plain sweeps."""
        if self.matrix is None or self.metric != NATURAL:
            return None
        cdef Py_ssize_t d = len(self.marks), i, j, k
        cdef const double* m = <const double*><const char*>self.matrix
        inverse = numpy.empty((d, d))
        cdef double* a = <double*>address_of(inverse, 8 * d * d)
        cdef double pivot
        for i in range(d):
            for j in range(i + 1):
                a[i * d + j] = a[j * d + i] = -m[i * d + j]
        for k in range(d):  # Sweeping -M on every pivot gives M⁻¹, and keeps it exactly symmetric.
            pivot = a[k * d + k]
            if not pivot < 0:
                return None
            for i in range(d):
                for j in range(i + 1):
                    if i != k and j != k:
                        a[i * d + j] = a[j * d + i] = a[i * d + j] - a[k * d + i] / pivot * a[k * d + j]
            for i in range(d):
                a[i * d + k] = a[k * d + i] = a[k * d + i] / pivot
            a[k * d + k] = -1 / pivot
        for k in range(d):
            if not a[k * d + k] * m[k * d + k] < 1e8:
                return None
        return inverse


cdef inline bytes packed(const void* values, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>values, size)


cdef inline double* carve(double** free_space, Py_ssize_t n) noexcept:
    free_space[0] += rounded_up(n)
    return free_space[0] - rounded_up(n)


cdef void place_point(Point* point, double** free_space, Py_ssize_t d, Py_ssize_t width) noexcept:
    point.x = carve(free_space, d)
    point.sums = carve(free_space, SUMS_HEAD + rounded_up(d) + d * width)
    point.g = point.sums + SUMS_HEAD
    point.m = point.g + rounded_up(d)


cdef inline bint keeps_metric(Solve* s) noexcept nogil:
    return s.d <= LARGEST_KEPT and s.stores_metric and not s.system.arms


cdef int solve_for_answer(Solve* s) noexcept nogil:
    """Solve, and end in the metric that error bars need if that is cheap."""
    cdef int status = run_solve(s)
    if status == CONVERGED and s.predicts and s.here.name != NATURAL and keeps_metric(s):
        if pass_work(s.evaluator, NATURAL) < SMALL_WORK:
            use_metric(s, NATURAL)
    return status


cdef class Workspace(Passes):
    """All the memory of a solve that follows a `runtime.plan.Plan`. It can be used again and again."""

    cdef Solve state
    cdef Buffer memory
    cdef Py_ssize_t default_max_iter
    cdef double default_tol

    def __init__(self, host, plan):
        Passes.__init__(self, host, plan.layout, plan.structure.slots, plan.structure.width)
        cdef Solve* s = &self.state
        cdef System* m = &s.system
        cdef const Py_ssize_t* offset = self.evaluator.offset
        cdef Py_ssize_t d = self.evaluator.d, k
        s.evaluator = m.evaluator = &self.evaluator
        s.d = m.d = d
        for k, option in enumerate(plan.recipe.options):
            s.options[k] = option
        s.method.fixed_rate = NAN
        define_method(plan.recipe.template, &s.method, s.options, d)
        s.method_pass, s.first_metric = PASS_NUMBERS[plan.method_pass], PASS_NUMBERS[plan.metric]
        s.stores_metric, s.predicts, s.squares = plan.stores_metric, plan.predicts, plan.squares
        s.likelihood, s.linear = plan.likelihood, plan.linear
        self.default_max_iter, self.default_tol = plan.max_iter, plan.tol
        m.has_whitened, m.has_diagonal = plan.has_whitened, plan.has_diagonal
        m.width, m.arms, m.grouped = plan.structure.width, plan.structure.arms, plan.structure.grouped
        m.order, m.lead = integers(plan.structure.order), integers(plan.structure.leads)
        self.divide_memory(m.width if s.stores_metric or has_metric(s.method_pass) else 0)
        memset(s.amplitude, False, d)
        for k in plan.amplitudes:
            memset(s.amplitude + offset[k], True, offset[k + 1] - offset[k])

    cdef int divide_memory(self, Py_ssize_t width) except -1:
        cdef Solve* s = &self.state
        cdef System* m = &s.system
        cdef Py_ssize_t d = s.d, k
        cdef double** vectors[18]
        vectors[:] = [
            &s.start, &s.low, &s.high, &s.gradient, &s.direction, &s.step, &s.last_step, &s.probe, &s.weight,
            &m.scale, &m.unit, &m.pivot, &m.slope, &m.y, &m.residual, &m.conjugate, &m.product,
            <double**>&s.fixed,
        ]
        cdef Py_ssize_t point = SUMS_HEAD + 2 * rounded_up(d) + rounded_up(d * width)
        cdef Py_ssize_t rest = rounded_up(d * width) + max(s.method.memory, 1)
        if not reserve(&self.memory, 18 * rounded_up(d) + 3 * point + rest):
            raise MemoryError()
        cdef double* free_space = self.memory.data
        for k in range(18):
            vectors[k][0] = carve(&free_space, d)
        s.held, s.streak, s.marks = s.fixed + d, s.fixed + 2 * d, s.fixed + 3 * d  # Bytes, in the last vector
        s.amplitude, s.pinned = s.fixed + 4 * d, s.fixed + 5 * d
        place_point(&s.here, &free_space, d, width)
        place_point(&s.trial, &free_space, d, width)
        place_point(&s.spare, &free_space, d, width)
        m.factor, s.memory = carve(&free_space, d * width), free_space
        return 0

    def __dealloc__(self):
        free(self.memory.data)
        free(self.state.system.order)
        free(self.state.system.lead)
        free(self.state.system.root.data)
        free(self.state.system.square.data)

    cdef int take_parameters(self, parameters) except -1:
        cdef Solve* s = &self.state
        copy(s.start, <double*>address_of(parameters.x, 8 * s.d), s.d)
        copy(s.low, <double*>address_of(parameters.low, 8 * s.d), s.d)
        copy(s.high, <double*>address_of(parameters.high, 8 * s.d), s.d)
        memcpy(s.fixed, address_of(parameters.fixed, s.d), s.d)
        return 0

    def solve(self, inputs, double tol, Py_ssize_t max_iter, double max_time, int threads, observer):
        """Solve on checked inputs. A `tol` or `max_iter` below zero, or no `threads`, means the default."""
        try:
            self.attach(inputs.data)
            self.take_parameters(inputs.parameters)
            self.observer = observer
            return self.run_solve(tol, max_iter, max_time, threads)
        finally:
            self.data = self.elsewhere = self.observer = None

    cdef inline void set_limits(self, double tol, Py_ssize_t max_iter, double max_time, int threads) noexcept:
        cdef Solve* s = &self.state
        s.tol = tol if tol >= 0 else self.default_tol
        s.max_iter = max_iter if max_iter >= 0 else self.default_max_iter
        s.observed = self.observer is not None
        self.arm(threads, max_time)

    cdef Answer run_solve(self, double tol, Py_ssize_t max_iter, double max_time, int threads):
        cdef Solve* s = &self.state
        cdef Answer answer = Answer.__new__(Answer)
        cdef bint kept = keeps_metric(s)
        self.set_limits(tol, max_iter, max_time, threads)
        with nogil:
            answer.status = solve_for_answer(s)
        self.raise_errors()
        answer.value, answer.decrement, answer.metric = s.here.f, s.decrement, s.here.name
        answer.iterations, answer.evaluations = s.iterations, self.evaluator.evaluations
        answer.x, answer.marks = packed(s.here.x, 8 * s.d), packed(s.marks, s.d)
        if kept and (s.here.name == NATURAL or s.here.name == HESSIAN):
            answer.matrix = packed(s.here.m, 8 * s.d * s.d)
            if s.system.rooted and answer.status == CONVERGED:
                answer.root = packed(s.system.root.data, 8 * (s.d + 1) * (s.d + 1))
        return answer

    def step(self, inputs, memory, double eta):
        """The status, the parameters and the method's memory after one bare step. NaN means no `eta`."""
        try:
            self.attach(inputs.data)
            self.take_parameters(inputs.parameters)
            return self.run_step(memory, eta)
        finally:
            self.data = self.elsewhere = None

    cdef tuple run_step(self, memory, double eta):
        cdef Solve* s = &self.state
        cdef Py_ssize_t size = s.method.memory
        cdef int status
        if memory is None:
            set_zero(s.memory, size)
        else:
            copy(s.memory, <double*>address_of(memory, 8 * size), size)
        self.set_limits(-1, -1, INFINITY, 0)
        with nogil:
            status = run_step(s, eta)
        self.raise_errors()
        return status, view_of(s.here.x, s.d).copy(), view_of(s.memory, size).copy() if size else None
