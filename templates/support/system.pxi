# Linear systems in a metric M, scaled to a unit diagonal so that the parameters' units do not matter.
#
# A stored M is an arrow: groups of parameters that meet only each other and the shared ones. A dense M is
# an arrow without groups. It is factored as UᵀDU, groups first. Where that is not accurate enough, a dense
# M is diagonalised, if possible from the whitened rows' triangular factor, which keeps twice the digits.

cdef double DOUBTFUL_PIVOT = 1e-9
cdef double DENSE_CUTOFF = 1e-14

cdef enum:
    LARGEST_ROTATED = 16      # Larger matrices are diagonalised by LAPACK,
    LARGEST_ELIMINATED = 400  # and factored by it.
    LARGEST_DIAGONALISED = 2000

cdef struct System:
    Evaluator* evaluator
    Py_ssize_t d
    Py_ssize_t arms         # Parameters in each group
    Py_ssize_t grouped      # Parameters in all the groups
    Py_ssize_t width
    Py_ssize_t* order       # The parameter of each row of the factor
    Py_ssize_t* lead        # The column of each row's diagonal entry
    bint has_whitened
    bint has_diagonal

    Point* at
    int metric
    bint matrix_free
    const char* held        # Parameters that may not move
    double* scale           # The root of M's diagonal, or 0 for a parameter without effect
    double* unit            # 1/scale, or 0 for a parameter that is held or without effect
    double summation_noise  # The scaled gradient's rounding error along directions without curvature
    bint signed             # Whether negative curvature keeps its sign, as in the textbook step

    double* factor          # U, or the eigenvectors as rows
    double* pivot           # D, or the eigenvalues
    double* slope           # The gradient in the factor's basis
    double* y
    double cutoff           # Smaller pivots are taken as zero.
    double least            # The least pivot
    bint spectral
    bint rooted             # Whether `root` holds the whitened rows' factor at this point
    bint guessed            # Whether the last step has a part of unknown length, for want of curvature
    bint truncated          # Whether conjugate gradient ended early
    Buffer root
    Buffer square
    double* residual        # Conjugate gradient's vectors
    double* conjugate
    double* product


cdef inline Py_ssize_t row_of(System* m, Py_ssize_t r, Py_ssize_t c) noexcept nogil:
    """The row whose diagonal entry is in row r's column c."""
    return r - m.lead[r] + c if c < m.arms else m.grouped - m.arms + c


cdef inline double entry(System* m, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef const Py_ssize_t* slot = m.evaluator.slot
    return m.at.m[i * m.width + slot[j]] if slot[i] >= slot[j] else m.at.m[j * m.width + slot[i]]


cdef void multiply(System* m, const double* v, double* out) noexcept nogil:
    """out = M v"""
    cdef Py_ssize_t r, c, i, j
    cdef double value
    set_zero(out, m.d)
    if m.matrix_free:
        run_pass(m.evaluator, m.metric - NATURAL + NATURAL_TIMES, m.at.x, v, out)
        return
    for r in range(m.d):
        i = m.order[r]
        out[i] += entry(m, i, i) * v[i]
        for c in range(m.lead[r] + 1, m.width):
            j = m.order[row_of(m, r, c)]
            value = entry(m, i, j)
            out[i] += value * v[j]
            out[j] += value * v[i]


cdef void estimate_diagonal(System* m) noexcept nogil:
    """Without a pass for the diagonal, one product gives each array a common scale."""
    cdef Py_ssize_t k, j, start, n
    cdef double typical
    for k in range(m.evaluator.variables):
        start = m.evaluator.offset[k]
        n = m.evaluator.offset[k + 1] - start
        set_zero(m.y, m.d)
        for j in range(start, start + n):
            m.y[j] = copysign(1, scattered(j))
        multiply(m, m.y, m.product)
        typical = sqrt(inner(m.product + start, m.product + start, n) / n)
        for j in range(start, start + n):
            m.scale[j] = typical


cdef void scale_flat_parameters(System* m) noexcept nogil:
    """Give a scale to those with a zero diagonal entry that still have a slope or meet others in M."""
    cdef Py_ssize_t j
    for j in range(m.d):
        m.y[j] = scattered(j)
    multiply(m, m.y, m.product)
    for j in range(m.d):
        if m.scale[j] == 0:
            m.scale[j] = sqrt(fabs(m.at.g[j] / (m.at.x[j] or 1) or m.product[j]))


cdef inline void hold(System* m) noexcept nogil:
    """Leave out the parameters that are held or without effect."""
    cdef Py_ssize_t j
    for j in range(m.d):
        if m.scale[j] < 1e-150:
            m.scale[j] = 0
        m.unit[j] = 0 if m.held[j] or m.scale[j] == 0 else 1 / m.scale[j]


cdef void load_system(System* m, Point* at, int metric, const char* held) noexcept nogil:
    """Take up the metric at a point. If the point does not hold it, it is reached through products."""
    cdef Py_ssize_t j
    cdef bint flat = False
    m.at, m.metric, m.held, m.matrix_free = at, metric, held, at.name != metric
    m.rooted = m.truncated = m.guessed = False
    if not m.matrix_free:
        for j in range(m.d):
            m.scale[j] = at.m[j * m.width + m.evaluator.slot[j]]
    elif metric == NATURAL and m.has_diagonal:
        run_pass(m.evaluator, NATURAL_DIAGONAL, at.x, NULL, m.scale)
    else:
        estimate_diagonal(m)
    for j in range(m.d):
        m.scale[j] = sqrt(fabs(m.scale[j]))
        flat |= m.scale[j] == 0
    if flat:
        scale_flat_parameters(m)
    hold(m)


cdef void fill_scaled(System* m, double* out, double damping, const double* weight) noexcept nogil:
    """The upper triangle of the scaled M + damping·weight², with the identity for what cannot move."""
    cdef Py_ssize_t r, c, i, j
    cdef double* row
    for r in range(m.d):
        i, row = m.order[r], out + r * m.width
        for c in range(m.lead[r], m.width):
            j = m.order[row_of(m, r, c)]
            row[c] = entry(m, i, j) * m.unit[i] * m.unit[j]
        if m.unit[i] == 0:
            row[m.lead[r]] = 1
        elif damping:
            row[m.lead[r]] += min(damping * (weight[i] * m.unit[i]) * (weight[i] * m.unit[i]), 1e300)


cdef void adopt_triangle(System* m, const double* r, Py_ssize_t step) noexcept nogil:
    """Take the factor from a triangle whose rᵀr is the scaled matrix."""
    cdef Py_ssize_t k
    cdef double diagonal
    m.least, m.spectral = INFINITY, False
    for k in range(m.d):
        diagonal = r[k * step + k]
        set_multiple(m.factor + k * m.d + k, 1 / diagonal if diagonal else 0, r + k * step + k, m.d - k)
        m.pivot[k] = diagonal * diagonal
        m.least = min(m.least, m.pivot[k])


cdef void eliminate(System* m) noexcept nogil:
    cdef Py_ssize_t r, c, width = m.width
    cdef double pivot, inverse, ratio, least = INFINITY
    cdef double* row
    for r in range(m.d):
        row = m.factor + r * width
        pivot = row[m.lead[r]]
        if 0 < m.grouped <= r and fabs(pivot) < 1e-11:  # It has gathered the rounding errors of every group.
            pivot = 0
        m.pivot[r] = pivot
        least = min(least, pivot)
        inverse = 1 / pivot if fabs(pivot) > m.cutoff else 0
        for c in range(m.lead[r] + 1, width):
            if inverse == 0 and fabs(row[c]) > 1e-4:  # Only an indefinite matrix has such an entry.
                least = min(least, -fabs(row[c]))
            ratio = row[c] * inverse
            add_multiple(m.factor + row_of(m, r, c) * width + c, -ratio, row + c, width - c)
            row[c] = ratio
    m.least, m.spectral = least, False


cdef void transform(System* m, const double* b, double* y) noexcept nogil:
    """A gradient b in the factor's basis."""
    cdef Py_ssize_t r, c
    if m.spectral:
        for r in range(m.d):
            m.residual[r] = b[r] * m.unit[r]
        for r in range(m.d):
            y[r] = inner(m.factor + r * m.d, m.residual, m.d)
        return
    for r in range(m.d):
        y[r] = b[m.order[r]] * m.unit[m.order[r]]
    for r in range(m.d):
        for c in range(m.lead[r] + 1, m.width):
            y[row_of(m, r, c)] -= m.factor[r * m.width + c] * y[r]


cdef void restore(System* m, double* y, double* out) noexcept nogil:
    """A step y in the factor's basis, which is destroyed, as a step of the parameters."""
    cdef Py_ssize_t r, c
    cdef double total
    if m.spectral:
        set_zero(out, m.d)
        for r in range(m.d):
            add_multiple(out, y[r], m.factor + r * m.d, m.d)
        for r in range(m.d):
            out[r] *= m.unit[r]
        return
    for r in range(m.d - 1, -1, -1):
        total = y[r]
        for c in range(m.width - 1, m.lead[r], -1):
            total -= m.factor[r * m.width + c] * y[row_of(m, r, c)]
        y[r] = total
        out[m.order[r]] = total * m.unit[m.order[r]]


cdef double* reduce_root(System* m, double damping, const double* weight) noexcept nogil:
    """The triangle [R z] of the scaled whitened rows, with rows appended for damping and for what is held."""
    cdef Py_ssize_t i, j, n = m.d + 1, rows = 2 * m.d
    cdef double* triangle = m.square.data
    cdef double* tile = triangle + n * n
    set_zero(triangle, n * n + n * rows)
    for j in range(n):
        for i in range(min(j + 1, m.d)):
            tile[j * rows + i] = m.root.data[i * n + j] * (m.unit[j] if j < m.d else 1)
    for j in range(m.d):
        if m.unit[j] == 0:
            tile[j * rows + m.d + j] = 1
        elif damping:
            tile[j * rows + m.d + j] = min(sqrt(damping) * weight[j] * m.unit[j], 1e150)
    absorb_rows(triangle, n, tile, rows, rows)
    return triangle


cdef void factorise(System* m, double damping, const double* weight) noexcept nogil:
    """Factor M + damping·weight²."""
    cdef Py_ssize_t k, n = m.d + 1
    cdef double* triangle
    if m.rooted:
        triangle = reduce_root(m, damping, weight)
        adopt_triangle(m, triangle, n)
        m.cutoff = 0
        for k in range(m.d):
            m.slope[k] = triangle[k * n + k] * triangle[k * n + m.d]
        return
    m.cutoff = DENSE_CUTOFF
    fill_scaled(m, m.factor, damping, weight)
    m.y[0] = 0
    if m.d > LARGEST_ELIMINATED and not m.arms:
        run_errand(m.evaluator, CHOLESKY, m.d, m.factor, NULL, m.y)  # Sets y[0] if it succeeds.
    if m.y[0]:
        adopt_triangle(m, m.factor, m.d)
    else:
        eliminate(m)
    transform(m, m.at.g, m.slope)


cdef inline bint is_doubtful(System* m) noexcept nogil:
    """Whether `factorise_carefully` would do better than the factor in hand."""
    if m.least > DOUBTFUL_PIVOT or m.spectral:
        return False
    return not (m.matrix_free or m.arms or m.d > LARGEST_DIAGONALISED)


cdef bint take_root(System* m) noexcept nogil:
    """Work from the whitened rows' factor from now on, if the metric has one."""
    cdef Py_ssize_t n = m.d + 1
    if not (reserve(&m.square, 3 * n * n) and reserve(&m.root, n * n)):
        m.evaluator.stop = OUT_OF_MEMORY
    elif m.metric == NATURAL and m.has_whitened and not m.rooted:
        m.rooted = run_pass(m.evaluator, WHITENED, m.at.x, NULL, m.root.data)
        m.rooted &= all_finite(m.root.data, n * n)
    return m.rooted


cdef bint balance(System* m, const double* scaled) noexcept nogil:
    """Enlarge the scales where an indefinite matrix's diagonal is dwarfed by the rest. False if nowhere."""
    cdef Py_ssize_t i, j
    cdef double largest
    cdef bint changed = False
    for i in range(m.d):
        largest = 0
        for j in range(m.d):
            largest = max(largest, fabs(scaled[min(i, j) * m.d + max(i, j)]))
        if largest > 100:
            m.scale[i] *= sqrt(largest)
            m.unit[i], changed = 1 / m.scale[i], True
    return changed


cdef void factorise_carefully(System* m) noexcept nogil:
    """Diagonalise a dense M."""
    cdef Py_ssize_t i, j, d = m.d
    cdef double largest = 0
    cdef double* a
    take_root(m)
    if m.evaluator.stop:
        return
    m.spectral = True
    if m.rooted:
        a = reduce_root(m, 0, NULL)
        if d > LARGEST_ROTATED:
            run_errand(m.evaluator, SINGULAR_VECTORS, d, a, NULL, NULL)
        else:
            orthogonalise(a, d)
        for i in range(d):
            m.pivot[i] = inner(a, a, d)
            set_multiple(m.factor + i * d, 1 / sqrt(m.pivot[i]) if m.pivot[i] else 0, a, d)
            m.slope[i] = sqrt(m.pivot[i]) * a[d]
            a += d + 1
    else:
        a = m.square.data
        fill_scaled(m, a, 0, NULL)
        if balance(m, a):
            fill_scaled(m, a, 0, NULL)
        for i in range(d):
            for j in range(i):
                a[i * d + j] = a[j * d + i]
        if d > LARGEST_ROTATED:
            run_errand(m.evaluator, EIGENVECTORS, d, a, m.pivot, m.factor)
        else:
            diagonalise(a, d, m.pivot, m.factor)
        transform(m, m.at.g, m.slope)
    m.least = INFINITY
    for i in range(d):
        m.least, largest = min(m.least, m.pivot[i]), max(largest, fabs(m.pivot[i]))
    m.cutoff = (largest or 1) * (((1000 + 10 * d) * DBL_EPSILON) ** 2 if m.rooted else (32 + d) * DBL_EPSILON)


cdef double descend(System* m, double* step) noexcept nogil:
    """step = -|M|⁻¹g, from the factor. Gives the decrement gᵀ|M|⁻¹g."""
    cdef Py_ssize_t r
    cdef double decrement = 0, noise = -1
    m.guessed = False
    for r in range(m.d):
        if fabs(m.pivot[r]) > m.cutoff:
            m.y[r] = -m.slope[r] / (m.pivot[r] if m.signed else fabs(m.pivot[r]))
        else:  # Without curvature, a real slope calls for a long step, and rounding error for none.
            if noise < 0:
                noise = m.summation_noise + 1e-10 * sqrt(inner(m.slope, m.slope, m.d))
            m.y[r] = 0 if m.rooted or m.signed or fabs(m.slope[r]) <= noise else -m.slope[r] / m.cutoff
            m.guessed |= m.y[r] != 0
        decrement -= m.y[r] * m.slope[r]
    restore(m, m.y, step)
    return decrement


cdef double inverse_form(System* m, const double* b) noexcept nogil:
    """bᵀ|M|⁻¹b, leaving b transformed in `y`."""
    cdef Py_ssize_t r
    cdef double total = 0
    transform(m, b, m.y)
    for r in range(m.d):
        if fabs(m.pivot[r]) > m.cutoff:
            total += m.y[r] * m.y[r] / fabs(m.pivot[r])
    return total


cdef double model_decrease(System* m, const double* step) noexcept nogil:
    """How much the quadratic model says that a step lowers f."""
    cdef Py_ssize_t i, n = m.d + 1
    cdef double change, total = 0
    if not m.rooted:
        multiply(m, step, m.product)
        return -inner(m.at.g, step, m.d) - 0.5 * inner(m.product, step, m.d)
    for i in range(m.d):
        change = inner(m.root.data + i * n + i, step + i, m.d - i)
        total -= change * (m.root.data[i * n + m.d] + 0.5 * change)
    return total


cdef bint null_part(System* m, double* v) noexcept nogil:
    """Keep only the part of the step v along which M has no curvature. False if M is not singular."""
    cdef Py_ssize_t r, c
    cdef bint singular = False
    for r in range(m.d):
        singular |= fabs(m.pivot[r]) <= m.cutoff
    if m.matrix_free or not singular:
        return False
    for r in range(m.d):
        v[r] = v[r] * m.scale[r] if m.unit[r] else 0
    if m.spectral:  # The singular vectors of zero are not accurate, so the others are taken away.
        for r in range(m.d):
            if fabs(m.pivot[r]) > m.cutoff:
                add_multiple(v, -inner(m.factor + r * m.d, v, m.d), m.factor + r * m.d, m.d)
        for r in range(m.d):
            v[r] *= m.unit[r]
    else:
        for r in range(m.d):
            m.y[r] = v[m.order[r]] if fabs(m.pivot[r]) <= m.cutoff else 0
        restore(m, m.y, v)
    return True


cdef void least_direction(System* m, double* out) noexcept nogil:
    """The step along which the curvature is `least`."""
    cdef Py_ssize_t r, lowest = 0
    if m.matrix_free:
        copy(out, m.conjugate, m.d)
        return
    for r in range(m.d):
        if m.pivot[r] < m.pivot[lowest]:
            lowest = r
    set_zero(m.y, m.d)
    m.y[lowest] = 1
    restore(m, m.y, out)
