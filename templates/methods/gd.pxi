# Gradient descent. Options: eta. Memory: the last decrease of f to first order.

cdef void gd_direction(Solve* s) noexcept nogil:
    set_multiple(s.direction, -1, s.gradient, s.d)
    s.rate = s.memory[0] / inner(s.gradient, s.gradient, s.d) if s.memory[0] else steepest_rate(s)


cdef void gd_remember(Solve* s) noexcept nogil:
    s.memory[0] = max(-inner(s.trial.g, s.step, s.d), 0)


cdef void define_gd(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.fixed_rate = gd_direction, options[0]
    method.memory, method.searches, method.flatness = 1, True, 0.5
    if not isfinite(method.fixed_rate):
        method.remember = gd_remember
