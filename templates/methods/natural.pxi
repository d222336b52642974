# The natural gradient, of which Gauss-Newton is the least-squares case: the step is -(ΣJᵀM_Y J)⁻¹g.

cdef void natural_step(Solve* s) noexcept nogil:
    solve_metric(s, NATURAL, 0, False)


cdef void define_natural(Method* method, Py_ssize_t d) noexcept nogil:
    method.bare_step = natural_step
