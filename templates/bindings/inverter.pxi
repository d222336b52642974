# The inverses behind error bars, for one fit or for many.

@cython.final
cdef class Inverter(Owner):
    """Inverts small dense matrices of one size. It keeps the GIL, so threads may share it."""

    cdef Evaluator evaluator
    cdef System system
    cdef Point point
    cdef char* none_held
    cdef double* root

    def __init__(self, plan):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t d = plan.stored_width
        e.clock, e.space, e.width = &self.clock, Space(d, d), d
        e.slot = integers(&self.arena, plan.blocks.slots)
        allocate_point(&self.point, &self.arena, e.space, 0)
        prepare_system(&self.system, e, plan)
        self.point.name = HESSIAN
        self.none_held, self.root = <char*>allocate(&self.arena, d), doubles(&self.arena, d * d)

    cdef double invert_one(self, const double* matrix, const char* held, double* root) noexcept:
        cdef System* m = &self.system
        self.point.m = <double*>matrix
        load_system(m, &self.point, HESSIAN, held)
        if not solve_small(m, m.vector) >= 0:
            m.solver.factor(m, 0, NULL)
        if not m.least > 0:
            return INFINITY
        for j in range(m.d):
            m.solver.selected_inverse(m, j, root + j * m.d)
        return dot(root, root, m.d * m.d)

    def invert(self, matrices, held):
        """For each lower triangle: the scales, a root of the scaled inverse, and that inverse's trace.

        What is held or has no information gets a scale of 0. The trace is infinite if elimination fails.
        """
        cdef Py_ssize_t i, d = self.system.d, n = len(matrices)
        scales, roots, traces = EMPTY((n, d)), numpy.zeros((n, d, d)), EMPTY(n)
        cdef const double* matrix = <double*>address_of(matrices, 8 * n * d * d)
        cdef const char* is_held = <char*>address_of(held, n * d)
        cdef double* scale = <double*>address_of(scales, -1)
        cdef double* root = <double*>address_of(roots, -1)
        cdef double* trace = <double*>address_of(traces, -1)
        for i in range(n):
            trace[i] = self.invert_one(matrix + i * d * d, is_held + i * d, root + i * d * d)
            copy(scale + i * d, self.system.inverse_scale, d)
        return scales, roots, traces

    def inverse(self, matrix, double largest_trace):
        """The whole inverse of one matrix, in its own units; None if it is too near singular."""
        cdef Py_ssize_t i, j, d = self.system.d
        cdef const double* scale = self.system.inverse_scale
        if not self.invert_one(<double*>address_of(matrix, 8 * d * d), self.none_held, self.root) < largest_trace:
            return None
        inverse = EMPTY((d, d))
        cdef double* out = <double*>address_of(inverse, -1)
        for i in range(d):
            if scale[i] == 0:
                return None
            for j in range(i + 1):
                out[i * d + j] = out[j * d + i] = dot(self.root + i * d, self.root + j * d, d) * scale[i] * scale[j]
        return inverse


@cython.final
cdef class Factoriser(Passes):
    """Factors a model's metrics by products, where the matrices themselves have lost their digits."""

    cdef System system
    cdef Point point

    def __init__(self, host, layout, plan):
        Passes.__init__(self, host, layout, plan.blocks)
        allocate_point(&self.point, &self.arena, self.evaluator.space, plan.stored_width)
        prepare_system(&self.system, &self.evaluator, plan)

    def factor(self, name, data, x, held):
        """The rows of the R whose RᵀR is the metric, in the order of elimination. None if it is not finite."""
        cdef Evaluator* e = &self.evaluator
        cdef int metric = PASS_NUMBERS[name]
        cdef const char* is_held = <char*>address_of(held, e.space.d)
        cdef bint is_finite
        self.attach(data)
        copy(self.point.x, <double*>address_of(x, 8 * e.space.size), e.space.size)
        self.start_clock(INFINITY)
        with nogil:
            if is_finite := evaluate_point(e, metric, &self.point):
                load_system(&self.system, &self.point, metric, is_held)
                refine_by_products(&self.system, 0, NULL)
        self.raise_errors()
        return view_of(take_root(&self.system), e.space.d * e.width).reshape(-1, e.width).copy() if is_finite else None
