# The outer product of the terms' gradients: the direction is -(Σgᵢgᵢᵀ)⁻¹g.

cdef void outer_product_direction(Solve* s) noexcept nogil:
    s.step.rate = unscaled_rate(s, solve_metric(s, OUTER_PRODUCT, 0, False))


cdef void define_outer_product(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.wolfe_curvature = outer_product_direction, 0.5
