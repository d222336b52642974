# The natural metric through the QR factor of the whitened rows [J r], which keeps twice the digits.

cdef double SPOILT = 1e-3  # Of a gradient's size: far more than rounding makes two passes differ by

cdef struct Qr:
    LinearSolver solver
    bint is_offered     # Whether the model has whitened rows
    double* triangle    # [R z], of d + 1 rows and columns
    double* work        # Three times as large. Both are allocated when first needed.


cdef int prepare_qr(System* m, Arena* arena, plan) except -1:
    m.qr.is_offered, m.qr.solver = plan.has_whitened, m.cholesky.solver
    m.qr.solver.uses_qr, m.qr.solver.factor, m.qr.solver.model_decrease = True, qr_factor, qr_model_decrease
    return 0


cdef bint keeps_gradient(System* m) noexcept nogil:
    """Whether Rᵀz is g. A row far out in a likelihood's tail has a slope but next to no weight, and spoils z."""
    cdef Py_ssize_t n = m.d + 1
    for j in range(m.d):
        slope = 0.0
        for i in range(j + 1):
            slope += m.qr.triangle[i * n + j] * m.qr.triangle[i * n + m.d]
        size = sqrt(m.at.magnitude) + fabs(m.qr.triangle[j * n + j] * m.at.x[j])
        if fabs(slope - m.at.g[j]) > SPOILT * (fabs(m.at.g[j]) + m.scale[j] * size):
            return False
    return True


cdef bint switch_to_qr(System* m) noexcept nogil:
    """Until the next load, if the metric has such a factor."""
    cdef Qr* qr = m.qr
    cdef Py_ssize_t size = (m.d + 1) * (m.d + 1)
    if qr.triangle == NULL:
        qr.triangle = <double*>try_allocate(&(<Owner>m.evaluator.clock.owner).arena, 4 * size * sizeof(double))
        qr.work = qr.triangle + size
    if qr.triangle == NULL:
        m.evaluator.clock.stop = OUT_OF_MEMORY
    elif m.metric == NATURAL and qr.is_offered and not m.solver.uses_qr:
        if run_pass(m.evaluator, WHITENED, m.at.x, NULL, qr.triangle) and all_finite(qr.triangle, size):
            m.solver = &qr.solver if keeps_gradient(m) else m.solver
    return m.solver.uses_qr


cdef double* scaled_triangle(System* m, double damping, const double* weight) noexcept nogil:
    """[R z] of the scaled whitened rows, with rows appended for damping and for what is held."""
    cdef Py_ssize_t i, j, n = m.d + 1, rows = 2 * m.d
    cdef double* triangle = m.qr.work
    cdef double* tile = triangle + n * n
    set_zero(triangle, n * n + n * rows)
    for j in range(n):
        for i in range(min(j + 1, m.d)):
            tile[j * rows + i] = m.qr.triangle[i * n + j] * (m.inverse_scale[j] if j < m.d else 1)
    for j in range(m.d):
        if not may_move(m, j):
            tile[j * rows + m.d + j] = 1
        elif damping:
            tile[j * rows + m.d + j] = min(sqrt(damping) * weight[j] * m.inverse_scale[j], 1e150)
    absorb_rows(triangle, n, tile, rows, rows)
    return triangle


cdef void qr_factor(System* m, double damping, const double* weight) noexcept nogil:
    cdef Py_ssize_t k, n = m.d + 1
    cdef double* triangle = scaled_triangle(m, damping, weight)
    use_triangle(m, &m.qr.solver, 0)
    adopt_triangle(m, triangle, n)
    for k in range(m.d):
        m.factors.slope[k] = triangle[k * n + k] * triangle[k * n + m.d]


cdef double qr_model_decrease(System* m, const double* step) noexcept nogil:
    cdef Py_ssize_t i, n = m.d + 1
    cdef double change, decrease = 0
    for i in range(m.d):
        change = dot(m.qr.triangle + i * n + i, step + i, m.d - i)
        decrease -= change * (m.qr.triangle[i * n + m.d] + 0.5 * change)
    return decrease
