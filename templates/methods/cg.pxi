# Nonlinear conjugate gradient. Options: the update, by its place in the list below.
# Memory: the steps since a restart, the last decrease of f to first order, the last gradient and direction.

cdef enum:
    POLAK_RIBIERE, FLETCHER_REEVES, HAGER_ZHANG


cdef double cg_beta(Solve* s, const double* before, const double* last) noexcept nogil:
    """The share of the last direction in the next."""
    cdef Py_ssize_t d = s.d
    cdef const double* g = s.gradient
    cdef double* y = s.probe
    cdef double along, squared = inner(g, g, d)
    if s.options[0] == FLETCHER_REEVES:  # It alone does not restart by itself when it jams.
        return squared / inner(before, before, d) if <Py_ssize_t>s.memory[0] % (2 * d) else 0
    copy(y, g, d)
    add_multiple(y, -1, before, d)
    if s.options[0] == POLAK_RIBIERE:
        return max(inner(g, y, d) / inner(before, before, d), 0)
    along = inner(last, y, d)
    return (inner(g, y, d) - 2 * inner(y, y, d) * inner(last, g, d) / along) / along if along > 0 else 0


cdef void cg_direction(Solve* s) noexcept nogil:
    cdef Py_ssize_t d = s.d
    cdef double* before = s.memory + 2
    cdef double* last = before + d
    set_multiple(s.direction, -1, s.gradient, d)
    if s.memory[0] == 0:
        s.rate = steepest_rate(s)
    else:
        add_multiple(s.direction, cg_beta(s, before, last), last, d)
        if not inner(s.direction, s.gradient, d) < 0:
            set_multiple(s.direction, -1, s.gradient, d)
        s.rate = -s.memory[1] / inner(s.direction, s.gradient, d)
    copy(before, s.gradient, d)


cdef void cg_remember(Solve* s) noexcept nogil:
    s.memory[1] = -inner(s.trial.g, s.step, s.d)
    s.memory[0] = s.memory[0] + 1 if s.memory[1] > 0 else 0
    copy(s.memory + 2 + s.d, s.direction, s.d)


cdef void define_cg(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.remember = cg_direction, cg_remember
    method.memory, method.searches, method.flatness = 2 + 2 * d, True, 0.01
