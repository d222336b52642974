# A metric of the user's own: the direction is -M⁻¹g.

cdef void metric_direction(Solve* s) noexcept nogil:
    cdef double decrement = solve_metric(s, CUSTOM, 0, False)
    s.step.rate = unscaled_rate(s, decrement) if s.iterations else 1


cdef void define_metric(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.wolfe_curvature = metric_direction, 0.5
