# UᵀDU of a stored M in block-arrow form: groups of parameters that meet only each other and the shared ones,
# and are eliminated first. A dense M has no groups.

cdef enum: LARGEST_ELIMINATED = 400  # LAPACK is quicker on larger dense matrices.

cdef struct Cholesky:
    LinearSolver solver
    Py_ssize_t block_size   # Parameters in each group
    Py_ssize_t grouped      # Parameters in all the groups
    Py_ssize_t width
    Py_ssize_t* order       # The parameter of each row of the factor
    Py_ssize_t* diagonal    # The column of each row's diagonal entry


cdef int prepare_cholesky(System* m, Arena* arena, plan) except -1:
    cdef Cholesky* c = m.cholesky
    c.block_size, c.grouped, c.width = plan.blocks.size, plan.blocks.grouped, plan.blocks.width
    c.order, c.diagonal = integers(arena, plan.blocks.order), integers(arena, plan.blocks.diagonal)
    c.solver = LinearSolver(
        is_iterative=False, uses_qr=False, load=cholesky_load, multiply=cholesky_multiply,
        model_decrease=decrease_by_product, factor=cholesky_factor, refine=refine_dense, solve=factor_solve,
        least_pivot=factor_least_pivot, least_direction=factor_least_direction, null_part=cholesky_null_part,
        inverse_form=factor_inverse_form, selected_inverse=factor_selected_inverse,
    )
    if c.block_size or m.d > LARGEST_DIAGONALISED:
        c.solver.refine = refine_by_products
    return 0


cdef inline Py_ssize_t row_of(Cholesky* c, Py_ssize_t r, Py_ssize_t column) noexcept nogil:
    """The row whose diagonal entry is in this column of row r."""
    return r - c.diagonal[r] + column if column < c.block_size else c.grouped - c.block_size + column


cdef inline double entry(System* m, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef const Py_ssize_t* slot = m.evaluator.slot
    cdef Py_ssize_t width = m.cholesky.width
    return m.at.m[i * width + slot[j]] if slot[i] >= slot[j] else m.at.m[j * width + slot[i]]


cdef void cholesky_load(System* m) noexcept nogil:
    for j in range(m.d):
        m.scale[j] = diagonal_entry(m, m.at, j)


cdef void cholesky_multiply(System* m, const double* v, double* out) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    set_zero(out, m.d)
    for r in range(m.d):
        i = c.order[r]
        out[i] += entry(m, i, i) * v[i]
        for column in range(c.diagonal[r] + 1, c.width):
            j = c.order[row_of(c, r, column)]
            value = entry(m, i, j)
            out[i] += value * v[j]
            out[j] += value * v[i]


cdef void fill_scaled(System* m, double* out, double damping, const double* weight) noexcept nogil:
    """The upper triangle of the scaled M + damping·weight², with the identity for what cannot move."""
    cdef Cholesky* c = m.cholesky
    cdef const double* unit = m.inverse_scale
    for r in range(m.d):
        i, row = c.order[r], out + r * c.width
        for column in range(c.diagonal[r], c.width):
            j = c.order[row_of(c, r, column)]
            row[column] = entry(m, i, j) * unit[i] * unit[j]
        if unit[i] == 0:
            row[c.diagonal[r]] = 1
        elif damping:
            row[c.diagonal[r]] += min(damping * (weight[i] * unit[i]) * (weight[i] * unit[i]), 1e300)


cdef inline void use_triangle(System* m, LinearSolver* solver, double cutoff) noexcept nogil:
    m.solver, m.cutoff = solver, cutoff
    m.factors.to_basis, m.factors.from_basis = substitute_forward, substitute_back


cdef void cholesky_factor(System* m, double damping, const double* weight) noexcept nogil:
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    fill_scaled(m, m.factors.basis, damping, weight)
    if m.d > LARGEST_ELIMINATED and not m.cholesky.block_size and lapack_cholesky(m):
        adopt_triangle(m, m.factors.basis, m.d)
    else:
        eliminate(m)
    substitute_forward(m, m.at.g, m.factors.slope)


cdef bint lapack_cholesky(System* m) noexcept with gil:
    """Whether the matrix is clearly positive definite. If not, it is left as it was."""
    with <Owner>m.evaluator.clock.owner:
        upper = view_of(m.factors.basis, m.d * m.d).reshape(m.d, m.d)
        try:
            root = numpy.linalg.cholesky(upper.T).T
        except numpy.linalg.LinAlgError:
            return False
        if root.diagonal().min() > 1e-6:
            upper[:] = root
            return True
    return False


cdef void adopt_triangle(System* m, const double* r, Py_ssize_t step) noexcept nogil:
    """Take the factor from a triangle whose rᵀr is the scaled matrix."""
    cdef Factor* f = m.factors
    m.least = INFINITY
    for k in range(m.d):
        diagonal = r[k * step + k]
        set_multiple(f.basis + k * m.d + k, 1 / diagonal if diagonal else 0, r + k * step + k, m.d - k)
        f.pivot[k] = diagonal * diagonal
        m.least = min(m.least, f.pivot[k])


cdef inline double eliminate_row(System* m, Py_ssize_t r) noexcept nogil:
    """Gives its pivot, or less if the matrix is plainly indefinite."""
    cdef Cholesky* c = m.cholesky
    cdef Py_ssize_t column, width = c.width
    cdef double* u = m.factors.basis
    cdef double* row = u + r * width
    cdef double least = row[c.diagonal[r]], inverse = 1 / least if fabs(least) > m.cutoff else 0, ratio
    m.factors.pivot[r] = least
    for column in range(c.diagonal[r] + 1, width):
        if inverse == 0 and fabs(row[column]) > 1e-4:  # Only an indefinite matrix has such an entry.
            least = min(least, -fabs(row[column]))
        ratio = row[column] * inverse
        axpy(u + row_of(c, r, column) * width + column, -ratio, row + column, width - column)
        row[column] = ratio
    return least


cdef inline double* diagonal_of(System* m, Py_ssize_t r) noexcept nogil:
    return m.factors.basis + r * m.cholesky.width + m.cholesky.diagonal[r]


cdef void eliminate(System* m) noexcept nogil:
    cdef double least = INFINITY
    for r in range(m.d):
        if 0 < m.cholesky.grouped <= r and fabs(diagonal_of(m, r)[0]) < 1e-11:
            diagonal_of(m, r)[0] = 0  # It has gathered the rounding errors of every group.
        least = min(least, eliminate_row(m, r))
    m.least = least


cdef inline void substitute_until(System* m, const double* gradient, double* y, Py_ssize_t end) noexcept nogil:
    """By the rows whose diagonal entries lie before this column."""
    cdef Cholesky* c = m.cholesky
    cdef const double* u = m.factors.basis
    for r in range(m.d):
        y[r] = gradient[c.order[r]] * m.inverse_scale[c.order[r]]
    for r in range(m.d):
        for column in range(c.diagonal[r] + 1, min(end + 1, c.width)):
            y[row_of(c, r, column)] -= u[r * c.width + column] * y[r]


cdef void substitute_forward(System* m, const double* gradient, double* y) noexcept nogil:
    substitute_until(m, gradient, y, m.cholesky.width)


cdef void substitute_back(System* m, double* y, double* step) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    cdef const double* u = m.factors.basis
    for r in range(m.d - 1, -1, -1):
        rest = y[r]
        for column in range(c.width - 1, c.diagonal[r], -1):
            rest -= u[r * c.width + column] * y[row_of(c, r, column)]
        y[r] = rest
        step[c.order[r]] = rest * m.inverse_scale[c.order[r]]


cdef bint cholesky_null_part(System* m, double* v) noexcept nogil:
    cdef Factor* f = m.factors
    if not scale_if_singular(m, v):
        return False
    for r in range(m.d):
        f.y[r] = v[m.cholesky.order[r]] if fabs(f.pivot[r]) <= m.cutoff else 0
    substitute_back(m, f.y, v)
    return True


{% include "linear/small_cholesky.pxi" %}
