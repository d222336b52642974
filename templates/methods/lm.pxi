# Levenberg-Marquardt: the step is -(JᵀJ + λD)⁻¹g. Options: λ, and whether D is the identity.

cdef void lm_step(Solve* s) noexcept nogil:
    solve_metric(s, NATURAL, s.options[0], s.method.unscaled)


cdef void define_lm(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.textbook, method.trusts, method.unscaled = lm_step, True, options[1] != 0
