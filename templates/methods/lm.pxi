# Levenberg-Marquardt: the step is -(JᵀJ + λD)⁻¹g.

cdef void lm_step(Solve* s) noexcept nogil:
    solve_metric(s, NATURAL, s.method.lm.damping, s.method.unscaled)


cdef void define_lm(Method* method, Py_ssize_t d) noexcept nogil:
    method.bare_step, method.has_trust_region, method.unscaled = lm_step, True, method.lm.scaling == LM_IDENTITY
