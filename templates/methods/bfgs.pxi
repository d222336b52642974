# BFGS. Memory: the number of updates, then B, the d×d estimate of the inverse Hessian.

cdef void bfgs_direction(Solve* s) noexcept nogil:
    cdef Py_ssize_t i
    if s.memory[0] == 0:
        set_multiple(s.direction, -1, s.gradient, s.d)
        s.rate = steepest_rate(s)
        return
    for i in range(s.d):
        s.direction[i] = -inner(s.memory + 1 + i * s.d, s.gradient, s.d)
    s.rate = 1


cdef void bfgs_remember(Solve* s) noexcept nogil:
    """B ← (I - ρsyᵀ)B(I - ρysᵀ) + ρssᵀ"""
    cdef Py_ssize_t i, d = s.d
    cdef double* b = s.memory + 1
    cdef double* y = s.probe
    cdef double* by = s.direction
    cdef double curvature = gradient_change(s, y), along
    if not curvature > 0:
        return
    if s.memory[0] == 0:
        set_zero(b, d * d)
        along = curvature / inner(y, y, d)
        for i in range(d):
            b[i * d + i] = along
    for i in range(d):
        by[i] = inner(b + i * d, y, d) / curvature
    along = (1 + inner(y, by, d)) / curvature
    for i in range(d):
        add_multiple(b + i * d, along * s.step[i] - by[i], s.step, d)
        add_multiple(b + i * d, -s.step[i], by, d)
    s.memory[0] += 1


cdef void define_bfgs(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.remember = bfgs_direction, bfgs_remember
    method.memory, method.searches, method.flatness = 1 + d * d, True, 0.9
