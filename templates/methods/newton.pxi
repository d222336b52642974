# Newton's method: the step is -H⁻¹g.

cdef void newton_step(Solve* s) noexcept nogil:
    solve_metric(s, HESSIAN, 0, False)


cdef void define_newton(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.textbook, method.trusts = newton_step, True
