# Gradient descent. Memory: the last decrease of f to first order.

cdef void gd_direction(Solve* s) noexcept nogil:
    set_multiple(s.step.direction, -1, s.method.gradient, s.d)
    last = s.method.memory[0]
    s.step.rate = last / dot(s.method.gradient, s.method.gradient, s.d) if last else steepest_rate(s)


cdef void gd_update(Solve* s) noexcept nogil:
    s.method.memory[0] = max(-dot(s.trial.g, s.step.taken, s.d), 0)


cdef void define_gd(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.fixed_rate = gd_direction, method.gd.eta
    method.memory_size, method.has_line_search, method.wolfe_curvature = 1, True, 0.5
    if not isfinite(method.fixed_rate):
        method.update = gd_update
