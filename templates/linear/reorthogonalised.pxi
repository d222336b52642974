# Elimination that takes its doubtful pivots from products with M, for a metric that has no QR factor.
#
# Pivot r is vᵀMv along v = U⁻¹eᵣ, which elimination makes M-orthogonal to the earlier directions. A stored M
# gives it to within ε|v|². A product forms each row's derivative along v first, so that its cancellation is
# not squared, and gives it as well as QR would. This is Gram-Schmidt in M, started from the rough factor.
#
# A column of the factor is a stage. Groups do not meet, so one product serves a stage of all of them.

cdef double SOUND_PIVOT = 1e-4      # Above it, |v| is too small to matter unless an earlier pivot was doubtful.
cdef double ZERO_PIVOT = (1000 * DBL_EPSILON) ** 2  # Times |v|²: what rounding leaves of a product's zero
cdef double UNSEEN_PIVOT = 1e-12    # Times |v|²: a smaller one may be the rounding error of a sum, or of x.
cdef double JIGGLE = 16 * DBL_EPSILON   # A relative change in x that is as good as none
cdef double STEADY = 1.0 / 32       # The relative change in a real pivot that a jiggle may cause

cdef enum:
    MOST_ROUNDS = 6     # Of products for a stage. Each gains at least three digits.
    JIGGLES = 3         # Rounding error is steady through them once in some thousands of times.

cdef struct Reorthogonalised:
    LinearSolver solver
    double damping
    const double* weight
    Point jiggled
    double* length      # |v|² of each row of the factor, in the scaled parameters
    double* curvature   # vᵀMv of each row of the stage, less its part along the earlier directions
    double* overlap     # That part


cdef int prepare_reorthogonalised(System* m, Arena* arena, plan) except -1:
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef Py_ssize_t n = m.d if plan.stores_metric else 0
    o.length, o.curvature, o.overlap = doubles(arena, n), doubles(arena, n), doubles(arena, n)
    o.solver = m.cholesky.solver
    o.solver.factor, o.solver.refine, o.solver.multiply = reorthogonalised_factor, NULL, iterative_multiply
    return allocate_point(&o.jiggled, arena, m.evaluator.space, 0)


cdef void find_directions(System* m, Py_ssize_t stage) noexcept nogil:
    """Put the sum of the stage's v in `vector`, and set their lengths."""
    cdef Cholesky* c = m.cholesky
    y, length = m.factors.y, m.reorthogonalised.length
    for r in range(m.d):
        y[r] = c.diagonal[r] == stage and may_move(m, c.order[r])
        if c.diagonal[r] == stage:
            length[r] = 0
    substitute_back(m, y, m.vector)
    for r in range(m.d):
        if c.diagonal[r] <= stage:
            length[row_of(c, r, stage)] += y[r] * y[r]


cdef bint measure_stage(System* m, Py_ssize_t stage, const double* x, double size) noexcept nogil:
    """Set its curvatures and overlaps at x, from a product with `size` times v. False if that fails.

    For each earlier row, `y` is left with the multiple of its direction that v still holds.
    """
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    y, pivot = m.factors.y, m.factors.pivot
    find_directions(m, stage)
    rescale(m.vector, size, m.d)
    if not run_pass(m.evaluator, PRODUCT_WITH[m.metric], x, m.vector, m.product):
        return False
    for j in range(m.d):
        if not may_move(m, j):
            m.product[j] = 0
        elif o.damping:
            m.product[j] += o.damping * o.weight[j] * (o.weight[j] * m.vector[j])
    rescale(m.product, 1 / size, m.d)
    substitute_until(m, m.product, y, stage)
    for r in range(m.d - 1, -1, -1):
        if c.diagonal[r] == stage:
            o.curvature[r], o.overlap[r] = y[r], 0
        elif c.diagonal[r] < stage:
            multiple, own = y[r] / pivot[r] if pivot[r] else 0, row_of(c, r, stage)
            o.curvature[own] -= multiple * y[r]
            o.overlap[own] += fabs(multiple * y[r])
            y[r] = multiple
    return all_finite(m.product, m.d)


cdef inline bint is_below(System* m, Py_ssize_t r, double limit) noexcept nogil:
    """Whether the row's diagonal entry is, per unit of |v|²."""
    return fabs(diagonal_of(m, r)[0]) < limit * m.reorthogonalised.length[r]


cdef bint has_doubtful_pivot(System* m, Py_ssize_t stage) noexcept nogil:
    cdef bint small = False
    for r in range(m.d):
        if m.cholesky.diagonal[r] == stage:
            m.reorthogonalised.length[r] = 1
            small |= is_below(m, r, SOUND_PIVOT)
    if small:
        find_directions(m, stage)
    for r in range(m.d if small else 0):
        if m.cholesky.diagonal[r] == stage and is_below(m, r, DOUBTFUL_PIVOT):
            return True
    return False


cdef bint orthogonalise_stage(System* m, Py_ssize_t stage) noexcept nogil:
    """Correct its column of U and its diagonal entries, until those are not differences of larger numbers."""
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef bint settled
    for attempt in range(MOST_ROUNDS):
        if not measure_stage(m, stage, m.at.x, 1):
            return False
        settled = True
        for r in range(m.d):
            if c.diagonal[r] < stage:
                m.factors.basis[r * c.width + stage] += m.factors.y[r]
            elif c.diagonal[r] == stage and may_move(m, c.order[r]):
                diagonal_of(m, r)[0] = o.curvature[r]
                settled &= o.overlap[r] <= max(fabs(o.curvature[r]), ZERO_PIVOT * o.length[r])
                if is_below(m, r, ZERO_PIVOT):
                    diagonal_of(m, r)[0] = 0
        if settled:
            break
    return True


cdef void drop_unsteady_pivots(System* m, Py_ssize_t stage) noexcept nogil:
    """Zero those that change with the rounding of x and v.

    A Hessian's curvature along a bent valley is such a one, as is any that cancels only in a sum over rows.
    """
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef bint suspect, measured
    for turn in range(JIGGLES):
        suspect = False
        for r in range(m.d):
            suspect |= m.cholesky.diagonal[r] == stage and diagonal_of(m, r)[0] != 0 and is_below(m, r, UNSEEN_PIVOT)
            m.vector[r] = JIGGLE * may_move(m, r) * pseudorandom((turn + 1) * m.d + r) * m.at.coordinates[r]
        if not suspect:
            return
        plus(m.evaluator.space, &o.jiggled, m.at, 1, m.vector, NULL)
        measured = measure_stage(m, stage, o.jiggled.x, pseudorandom(turn))
        for r in range(m.d):
            if m.cholesky.diagonal[r] == stage and is_below(m, r, UNSEEN_PIVOT):
                pivot = diagonal_of(m, r)
                if not (measured and fabs(o.curvature[r] - pivot[0]) <= STEADY * fabs(pivot[0])):
                    pivot[0] = 0


cdef void reorthogonalised_factor(System* m, double damping, const double* weight) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef Factor* f = m.factors
    cdef bint regained, stale = False  # Whether the stored entries lack what a regained pivot takes from them
    use_triangle(m, &o.solver, ZERO_PIVOT)
    fill_scaled(m, f.basis, damping, weight)
    o.damping, o.weight, m.least = damping, weight, INFINITY
    for stage in range(c.width):
        if stale or has_doubtful_pivot(m, stage):
            if not orthogonalise_stage(m, stage):
                cholesky_factor(m, damping, weight)
                return
            drop_unsteady_pivots(m, stage)
        regained = False
        for r in range(m.d):
            if c.diagonal[r] != stage:
                continue
            if is_below(m, r, DOUBTFUL_PIVOT) and (stale or diagonal_of(m, r)[0] != 0):
                # The rest of its row is rounding error. The later stages' products will fill it in.
                set_zero(diagonal_of(m, r) + 1, c.width - stage - 1)
                regained = True
            m.least = min(m.least, eliminate_row(m, r))
        stale |= regained
    substitute_forward(m, m.at.g, f.slope)
    for r in range(m.d):  # A long null direction magnifies the gradient's rounding error.
        if f.pivot[r] == 0 and fabs(f.slope[r]) <= m.summation_noise * sqrt(o.length[r]):
            f.slope[r] = 0


cdef void refine_by_products(System* m, double damping, const double* weight) noexcept nogil:
    """Until the next load, if the metric has products. The outer product need only lead near the minimum."""
    if OUTPUT[PRODUCT_WITH[m.metric]] == GIVES_PRODUCT and m.metric != OUTER_PRODUCT:
        reorthogonalised_factor(m, damping, weight)
    else:
        cholesky_factor(m, damping, weight)


cdef double* take_root(System* m) noexcept nogil:
    """Turn UᵀDU into the R, laid out like U, whose RᵀR is M itself. A row without positive curvature is zero."""
    cdef Cholesky* c = m.cholesky
    for r in range(m.d):
        row, pivot = m.factors.basis + r * c.width, m.factors.pivot[r]
        root = sqrt(pivot) if pivot > m.cutoff and may_move(m, c.order[r]) else 0
        set_zero(row, c.diagonal[r])
        row[c.diagonal[r]] = 1
        for column in range(c.diagonal[r], c.width):
            j = c.order[row_of(c, r, column)]
            row[column] = row[column] * root * m.scale[j] if may_move(m, j) else 0
    return m.factors.basis
