# Newton's step by linear conjugate gradient, on exact products of the Hessian with vectors.

cdef void newton_cg_direction(Solve* s) noexcept nogil:
    solve_metric(s, HESSIAN, 0, False)
    s.step.rate = 1


cdef void define_newton_cg(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.wolfe_curvature = newton_cg_direction, 0.9
