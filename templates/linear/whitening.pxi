# Coordinates in which a stored metric, made positive definite, is the identity.

cdef void factor_definite(System* m, double* weight) noexcept nogil:
    """Of M + weight², with the weights raised as far as that needs."""
    cdef double share = sqrt(ELIMINATION_CUTOFF)
    m.solver.factor(m, 1, weight)
    while m.least <= m.cutoff and share < 1 / DOUBTFUL_PIVOT:
        for j in range(m.d):
            weight[j] = max(weight[j], share * m.scale[j])
        m.solver.factor(m, 1, weight)
        share *= 4


cdef void whiten(System* m, const double* gradient, double* out) noexcept nogil:
    m.factors.to_basis(m, gradient, out)
    for r in range(m.d):
        out[r] /= sqrt(m.factors.pivot[r])


cdef void unwhiten(System* m, const double* y, double* step) noexcept nogil:
    for r in range(m.d):
        m.factors.y[r] = y[r] / sqrt(m.factors.pivot[r])
    m.factors.from_basis(m, m.factors.y, step)


cdef void solve_semidefinite(double* a, Py_ssize_t n) noexcept nogil:
    """Turn the last column of the n rows [A b] into A⁻¹b. It is very long along a direction that A lacks."""
    cdef double least = DBL_MIN
    for i in range(n):
        least = max(least, DBL_EPSILON * a[i * (n + 2)])
    for i in range(n):
        row = a + i * (n + 1)
        rescale(row + i, 1 / max(row[i], least), n + 1 - i)
        for k in range(n):
            if k != i:
                axpy(a + k * (n + 1) + i + 1, -a[k * (n + 1) + i], row + i + 1, n - i)
