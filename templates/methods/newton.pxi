# Newton's method: the step is -H⁻¹g.

cdef void newton_step(Solve* s) noexcept nogil:
    solve_metric(s, HESSIAN, 0, False)


cdef void define_newton(Method* method, Py_ssize_t d) noexcept nogil:
    method.bare_step, method.has_trust_region = newton_step, True
