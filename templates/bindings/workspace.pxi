# A solve as a Python object.

from cpython.bytes cimport PyBytes_FromStringAndSize

cdef object NEW_RECORD = tuple.__new__  # A named tuple's own constructor would show in the time of a small fit.


cdef inline bytes packed(const void* values, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>values, size)


cdef class Workspace(Passes):
    """All the memory of a solve that follows a plan. It can be used again and again."""

    cdef Solve state
    cdef readonly object plan
    cdef object observer, answer_type
    cdef Py_ssize_t default_max_iter
    cdef double default_tol, seconds

    def __init__(self, host, plan):
        Passes.__init__(self, host, plan.layout, plan.blocks)
        prepare_solve(&self.state, &self.evaluator, plan)
        self.plan, self.answer_type = plan, host.answer_type
        self.default_max_iter, self.default_tol = plan.max_iter, plan.tol

    cdef int take_inputs(self, inputs) except -1:
        cdef Solve* s = &self.state
        self.attach(inputs.data)
        copy(s.start.x, <double*>address_of(inputs.parameters.x, 8 * s.space.size), s.space.size)
        return take_bounds(&s.bounds, inputs.parameters, s.d)

    cpdef int set_limits(self, limits) except -1:
        """From a `runtime.abi.Limits`, or the defaults for None. The time runs from now."""
        cdef Solve* s = &self.state
        s.tol, s.max_iter, self.evaluator.threads = self.default_tol, self.default_max_iter, 0
        if limits is not None:
            s.tol = s.tol if limits.tol is None else limits.tol
            s.max_iter = s.max_iter if limits.max_iter is None else limits.max_iter
            self.evaluator.threads = limits.threads
        self.seconds = INFINITY if limits is None else limits.max_time
        self.start_clock(self.seconds)
        return 0

    def solve(self, inputs, limits, observer):
        """The `runtime.abi.Answer` for checked inputs."""
        try:
            self.take_inputs(inputs)
            self.set_limits(limits)
            self.observer, self.state.observed = observer, observer is not None
            return self.run_solve()
        finally:
            self.data, self.observer, self.state.observed = None, None, False

    cdef object run_solve(self):
        cdef Solve* s = &self.state
        with nogil:
            status = run_solve(s)
        self.raise_errors()
        value, decrement, iterations, evaluations = s.here.f, s.newton.decrement, s.iterations, s.evaluator.evaluations
        limit = self.seconds if status == MAX_TIME else s.newton.limit
        x, marks = packed(s.here.x, 8 * s.space.size), packed(s.certificate.marks, s.d)
        metric = matrix = qr = None
        if s.problem.keeps_metric and (s.here.name == NATURAL or s.here.name == HESSIAN):
            metric, matrix = PASS_NAMES[s.here.name], packed(s.here.m, 8 * s.d * s.d)
            if s.system.solver.uses_qr and status == CONVERGED:
                qr = packed(s.system.qr.triangle, 8 * (s.d + 1) * (s.d + 1))
        return NEW_RECORD(self.answer_type, ({{ abi.Answer._fields | join(", ") }}))

    def step(self, inputs, memory, double eta):
        """The parameters and the method's memory after one bare step, or None if f is not finite."""
        try:
            self.take_inputs(inputs)
            return self.run_step(memory, eta)
        finally:
            self.data = None

    cdef tuple run_step(self, memory, double eta):
        cdef Solve* s = &self.state
        cdef Py_ssize_t size = s.method.memory_size
        if memory is None:
            set_zero(s.method.memory, size)
        else:
            copy(s.method.memory, <double*>address_of(memory, 8 * size), size)
        self.set_limits(None)
        with nogil:
            status = run_step(s, eta)
        self.raise_errors()
        if status == NOT_FINITE:
            return None
        return view_of(s.here.x, s.space.size).copy(), view_of(s.method.memory, size).copy() if size else None
