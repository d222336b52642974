# Newton's step by linear conjugate gradient, on exact products of the Hessian with vectors.

cdef void newton_cg_direction(Solve* s) noexcept nogil:
    solve_metric(s, HESSIAN, 0, False)
    s.rate = 1


cdef void define_newton_cg(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.flatness = newton_cg_direction, 0.9
