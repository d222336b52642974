# The covariance C of the terms' gradients. The prior variance σ² may be NaN, for none.
#
# With M = Σgᵢgᵢᵀ, NC = M - ggᵀ/N. So both (C/N)⁻¹ḡ and (I + C/(Nσ²))⁻¹ḡ are multiples of
# u = (M + λI)⁻¹g, where λ is 0 and N²σ².

cdef void covariance_natural_direction(Solve* s) noexcept nogil:
    cdef double n = s.problem.pieces, variance = s.method.covariance_natural.prior_variance
    cdef bint aggressive = isfinite(variance)
    cdef double decrement = solve_metric(s, OUTER_PRODUCT, n * n * variance if aggressive else 0, True)
    cdef double multiple = (n * variance if aggressive else n) / max(1 - decrement / n, DBL_EPSILON)
    set_multiple(s.step.direction, multiple, s.step.direction, s.d)
    s.step.rate = unscaled_rate(s, decrement) / multiple


cdef void define_covariance_natural(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.wolfe_curvature = covariance_natural_direction, 0.5
