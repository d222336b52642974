# Nonlinear conjugate gradient.
# Memory: the steps since a restart, the last decrease of f to first order, the last gradient and direction.

cdef double cg_beta(Solve* s, const double* before, const double* last) noexcept nogil:
    """The share of the last direction in the next."""
    d, g, y = s.d, s.method.gradient, s.method.work
    cdef double along, squared = dot(g, g, d)
    if s.method.cg.update == CG_FLETCHER_REEVES:  # It alone does not restart by itself when it jams.
        return squared / dot(before, before, d) if <Py_ssize_t>s.method.memory[0] % (2 * d) else 0
    copy(y, g, d)
    axpy(y, -1, before, d)
    if s.method.cg.update == CG_POLAK_RIBIERE:
        return max(dot(g, y, d) / dot(before, before, d), 0)
    along = dot(last, y, d)
    return (dot(g, y, d) - 2 * dot(y, y, d) * dot(last, g, d) / along) / along if along > 0 else 0


cdef void cg_direction(Solve* s) noexcept nogil:
    cdef Py_ssize_t d = s.d
    cdef double* before = s.method.memory + 2
    cdef double* last = before + d
    set_multiple(s.step.direction, -1, s.method.gradient, d)
    if s.method.memory[0] == 0:
        s.step.rate = steepest_rate(s)
    else:
        axpy(s.step.direction, cg_beta(s, before, last), last, d)
        if not dot(s.step.direction, s.method.gradient, d) < 0:
            set_multiple(s.step.direction, -1, s.method.gradient, d)
        s.step.rate = -s.method.memory[1] / dot(s.step.direction, s.method.gradient, d)
    copy(before, s.method.gradient, d)


cdef void cg_update(Solve* s) noexcept nogil:
    s.method.memory[1] = -dot(s.trial.g, s.step.taken, s.d)
    s.method.memory[0] = s.method.memory[0] + 1 if s.method.memory[1] > 0 else 0
    copy(s.method.memory + 2 + s.d, s.step.direction, s.d)


cdef void define_cg(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.update = cg_direction, cg_update
    method.memory_size, method.has_line_search, method.wolfe_curvature = 2 + 2 * d, True, 0.01
