# BFGS. Memory: the number of updates, then B, the d×d estimate of the inverse Hessian.

cdef void bfgs_direction(Solve* s) noexcept nogil:
    if s.method.memory[0] == 0:
        set_multiple(s.step.direction, -1, s.method.gradient, s.d)
        s.step.rate = steepest_rate(s)
        return
    for i in range(s.d):
        s.step.direction[i] = -dot(s.method.memory + 1 + i * s.d, s.method.gradient, s.d)
    s.step.rate = 1


cdef void bfgs_update(Solve* s) noexcept nogil:
    """B ← (I - ρsyᵀ)B(I - ρysᵀ) + ρssᵀ"""
    d, b, y, by = s.d, s.method.memory + 1, s.method.work, s.step.direction
    cdef double curvature = gradient_change(s, y), along
    if not curvature > 0:
        return
    if s.method.memory[0] == 0:
        set_zero(b, d * d)
        along = curvature / dot(y, y, d)
        for i in range(d):
            b[i * d + i] = along
    for i in range(d):
        by[i] = dot(b + i * d, y, d) / curvature
    along = (1 + dot(y, by, d)) / curvature
    for i in range(d):
        axpy(b + i * d, along * s.step.taken[i] - by[i], s.step.taken, d)
        axpy(b + i * d, -s.step.taken[i], by, d)
    s.method.memory[0] += 1


cdef void define_bfgs(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.update = bfgs_direction, bfgs_update
    method.memory_size, method.has_line_search, method.wolfe_curvature = 1 + d * d, True, 0.9
