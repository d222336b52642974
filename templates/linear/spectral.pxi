# A dense M diagonalised, where elimination is not accurate enough: by the SVD of its QR factor if it has one.

cdef double BLURRED_EIGENVALUE = 1e-11  # A smaller one of a stored M has fewer than four digits.

cdef enum:
    LARGEST_ROTATED = 16  # Larger matrices are diagonalised by LAPACK.
    LARGEST_DIAGONALISED = 2000

cdef struct Spectral:
    LinearSolver solver     # By eigenvalues
    LinearSolver by_svd


cdef int prepare_spectral(System* m, Arena* arena, plan) except -1:
    cdef Spectral* s = m.spectral
    s.solver, s.by_svd = m.cholesky.solver, m.qr.solver
    s.solver.refine = s.by_svd.refine = NULL
    s.solver.null_part = s.by_svd.null_part = spectral_null_part
    return 0


cdef void refine_dense(System* m, double damping, const double* weight) noexcept nogil:
    if damping:  # It removes the null space, so that a triangle is enough.
        if not m.solver.uses_qr and switch_to_qr(m):
            qr_factor(m, damping, weight)
        elif not m.solver.uses_qr and m.least > -DOUBTFUL_PIVOT:
            refine_by_products(m, damping, weight)
        return
    switch_to_qr(m)
    if not m.evaluator.clock.stop:
        decompose(m)
        if not m.solver.uses_qr and fabs(m.least) < BLURRED_EIGENVALUE:
            resolve_eigenvalues(m)


cdef void decompose(System* m) noexcept nogil:
    cdef double largest = 0, rounding
    m.factors.to_basis, m.factors.from_basis = to_eigenvectors, from_eigenvectors
    if m.solver.uses_qr:
        m.solver, rounding = &m.spectral.by_svd, ((1000 + 10 * m.d) * DBL_EPSILON) ** 2
        factor_by_svd(m)
    else:
        m.solver, rounding = &m.spectral.solver, (32 + m.d) * DBL_EPSILON
        factor_by_eigenvalues(m)
    m.least = INFINITY
    for i in range(m.d):
        m.least, largest = min(m.least, m.factors.pivot[i]), max(largest, fabs(m.factors.pivot[i]))
    m.cutoff = (largest or 1) * rounding


cdef void resolve_eigenvalues(System* m) noexcept nogil:
    """Tell small ones from zeros by products. If all are zeros, the eigenvectors stay: they give the shortest step."""
    cdef Py_ssize_t blurred = 0, zeros = 0
    cdef double cutoff = m.cutoff
    for r in range(m.d):
        if fabs(m.factors.pivot[r]) < BLURRED_EIGENVALUE:
            blurred, cutoff = blurred + 1, max(cutoff, fabs(m.factors.pivot[r]))
    refine_by_products(m, 0, NULL)
    for r in range(m.d):
        zeros += m.factors.pivot[r] == 0
    if m.solver != &m.reorthogonalised.solver:
        decompose(m)
    elif zeros >= blurred:
        decompose(m)
        m.cutoff = cutoff


cdef void factor_by_svd(System* m) noexcept nogil:
    cdef Factor* f = m.factors
    cdef Py_ssize_t i, d = m.d
    cdef double* a = scaled_triangle(m, 0, NULL)
    if d > LARGEST_ROTATED:
        lapack_orthogonalise(m, a)
    else:
        orthogonalise(a, d)
    for i in range(d):
        f.pivot[i] = dot(a, a, d)
        set_multiple(f.basis + i * d, 1 / sqrt(f.pivot[i]) if f.pivot[i] else 0, a, d)
        f.slope[i] = sqrt(f.pivot[i]) * a[d]
        a += d + 1


cdef void lapack_orthogonalise(System* m, double* a) noexcept with gil:
    with <Owner>m.evaluator.clock.owner:
        rows = view_of(a, m.d * (m.d + 1)).reshape(m.d, m.d + 1)
        left, singular, right = numpy.linalg.svd(rows[:, :m.d])
        rows[:, :m.d], rows[:, m.d] = singular[:, None] * right, rows[:, m.d] @ left


cdef void factor_by_eigenvalues(System* m) noexcept nogil:
    cdef Py_ssize_t i, j, d = m.d
    cdef double* a = m.qr.work
    fill_scaled(m, a, 0, NULL)
    if balance(m, a):
        fill_scaled(m, a, 0, NULL)
    for i in range(d):
        for j in range(i):
            a[i * d + j] = a[j * d + i]
    if d > LARGEST_ROTATED:
        lapack_diagonalise(m, a)
    else:
        diagonalise(a, d, m.factors.pivot, m.factors.basis)
    to_eigenvectors(m, m.at.g, m.factors.slope)


cdef void lapack_diagonalise(System* m, double* a) noexcept with gil:
    with <Owner>m.evaluator.clock.owner:
        matrix = numpy.nan_to_num(view_of(a, m.d * m.d).reshape(m.d, m.d), posinf=1e150, neginf=-1e150)
        view_of(m.factors.pivot, m.d)[:], columns = numpy.linalg.eigh(matrix)
        view_of(m.factors.basis, m.d * m.d)[:] = columns.T.ravel()


cdef bint balance(System* m, const double* scaled) noexcept nogil:
    """Enlarge the scales where an indefinite matrix's diagonal is dwarfed by the rest. False if nowhere."""
    cdef bint changed = False
    for i in range(m.d):
        largest = 0
        for j in range(m.d):
            largest = max(largest, fabs(scaled[min(i, j) * m.d + max(i, j)]))
        if largest > 100:
            m.scale[i] *= sqrt(largest)
            m.inverse_scale[i], changed = 1 / m.scale[i], True
    return changed


cdef void to_eigenvectors(System* m, const double* gradient, double* y) noexcept nogil:
    for r in range(m.d):
        m.product[r] = gradient[r] * m.inverse_scale[r]
    for r in range(m.d):
        y[r] = dot(m.factors.basis + r * m.d, m.product, m.d)


cdef void from_eigenvectors(System* m, double* y, double* step) noexcept nogil:
    set_zero(step, m.d)
    for r in range(m.d):
        axpy(step, y[r], m.factors.basis + r * m.d, m.d)
    for r in range(m.d):
        step[r] *= m.inverse_scale[r]


cdef bint spectral_null_part(System* m, double* v) noexcept nogil:
    """The singular vectors of zero are not accurate, so the others are taken away."""
    cdef Factor* f = m.factors
    if not scale_if_singular(m, v):
        return False
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            axpy(v, -dot(f.basis + r * m.d, v, m.d), f.basis + r * m.d, m.d)
    for r in range(m.d):
        v[r] *= m.inverse_scale[r]
    return True


cdef bint has_eigenvalue_within(System* m, double limit) noexcept nogil:
    """Of zero. False unless M has been diagonalised."""
    for r in range(m.d if m.solver.null_part == spectral_null_part else 0):
        if fabs(m.factors.pivot[r]) < limit:
            return True
    return False
