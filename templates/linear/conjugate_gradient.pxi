# A metric that is known only through its products with vectors.

cdef double NO_CURVATURE = 1e-14  # The rounding error of the scaled M along a direction

cdef struct ConjugateGradient:
    LinearSolver solver
    bint has_diagonal       # Whether the model has a pass for the natural metric's diagonal
    double damping
    const double* weight
    double* residual
    double* direction


cdef int prepare_conjugate_gradient(System* m, Arena* arena, plan) except -1:
    cdef ConjugateGradient* c = m.conjugate_gradient
    c.has_diagonal, c.residual, c.direction = plan.has_diagonal, doubles(arena, m.d), doubles(arena, m.d)
    c.solver = LinearSolver(
        is_iterative=True, uses_qr=False, load=iterative_load, multiply=iterative_multiply,
        model_decrease=decrease_by_product, factor=iterative_factor, refine=NULL, solve=iterative_solve,
        least_pivot=iterative_least_pivot, least_direction=iterative_least_direction,
        null_part=iterative_null_part, inverse_form=NULL, selected_inverse=NULL,
    )
    return 0


cdef void iterative_multiply(System* m, const double* v, double* out) noexcept nogil:
    set_zero(out, m.d)
    run_pass(m.evaluator, PRODUCT_WITH[m.metric], m.at.x, v, out)


cdef void iterative_load(System* m) noexcept nogil:
    """Without a pass for the diagonal, one product gives each array a common scale."""
    if m.metric == NATURAL and m.conjugate_gradient.has_diagonal:
        run_pass(m.evaluator, NATURAL_DIAGONAL, m.at.x, NULL, m.scale)
        return
    for k in range(m.evaluator.variables):
        start = m.evaluator.offset[k]
        n = m.evaluator.offset[k + 1] - start
        set_zero(m.vector, m.d)
        for j in range(start, start + n):
            m.vector[j] = copysign(1, pseudorandom(j))
        iterative_multiply(m, m.vector, m.product)
        typical = sqrt(dot(m.product + start, m.product + start, n) / n)
        for j in range(start, start + n):
            m.scale[j] = typical


cdef void iterative_factor(System* m, double damping, const double* weight) noexcept nogil:
    m.conjugate_gradient.damping, m.conjugate_gradient.weight = damping, weight


cdef double iterative_solve(System* m, Accuracy accuracy, double* step) noexcept nogil:
    set_multiple(m.conjugate_gradient.residual, -1, m.at.g, m.d)
    return iterate(m, accuracy, 4 * m.d + 20, step)


cdef double iterative_least_pivot(System* m, double sought) noexcept nogil:
    cdef ConjugateGradient* c = m.conjugate_gradient
    if not m.least < sought:
        for j in range(m.d):
            c.residual[j] = -pseudorandom(j) * m.scale[j]
        m.summation_noise = c.damping = 0
        iterate(m, Accuracy(1e-4, 0, INFINITY), min(2 * m.d, 50), m.factors.y)
    return m.least


cdef void iterative_least_direction(System* m, double* out) noexcept nogil:
    copy(out, m.conjugate_gradient.direction, m.d)


cdef bint iterative_null_part(System* m, double* v) noexcept nogil:
    return False


cdef double reach(
    const double* weight, const double* x, const double* p, double radius, Py_ssize_t n
) noexcept nogil:
    """The multiple of p that takes x to the weighted radius."""
    cdef double pp = 0, xp = 0, room = radius * radius
    for j in range(n):
        pp += (weight[j] * p[j]) * (weight[j] * p[j])
        xp += (weight[j] * x[j]) * (weight[j] * p[j])
        room -= (weight[j] * x[j]) * (weight[j] * x[j])
    return (sqrt(xp * xp + pp * max(room, 0)) - xp) / pp


cdef double iterate(System* m, Accuracy accuracy, Py_ssize_t products, double* step) noexcept nogil:
    """Solve for the right side in `residual`, with M's diagonal as preconditioner. Gives the decrement.

    It ends at a direction without positive curvature, which `least_direction` then gives.
    """
    cdef ConjugateGradient* c = m.conjugate_gradient
    cdef Py_ssize_t j, iteration, d = m.d
    weight, residual, p = c.weight, c.residual, c.direction
    cdef double size, first = 0, previous = INFINITY, curvature, length, limit, decrement = 0, forcing
    set_zero(step, d)
    set_zero(p, d)
    m.least, m.truncated, m.guessed = INFINITY, False, False
    for iteration in range(products):
        for j in range(d):
            m.vector[j] = residual[j] * m.inverse_scale[j] * m.inverse_scale[j]
        size = dot(m.vector, residual, d)
        first = first or size
        forcing = accuracy.forcing if decrement > accuracy.decisive else min(accuracy.forcing, 1e-5)
        if size <= forcing * forcing * first or (iteration and size <= 1e-2 * m.summation_noise**2):
            return decrement
        axpy(m.vector, size / previous, p, d)
        copy(p, m.vector, d)
        previous = size
        iterative_multiply(m, p, m.product)
        for j in range(d if c.damping else 0):
            m.product[j] += c.damping * weight[j] * weight[j] * p[j]
        curvature, length = dot(p, m.product, d), weighted_norm(m.scale, p, d)
        if m.evaluator.clock.stop or not isfinite(curvature):
            break
        m.least = min(m.least, curvature / length / length)
        if m.least <= NO_CURVATURE and not (m.signed and m.least < -NO_CURVATURE):
            if m.least < -NO_CURVATURE or sqrt(size) > m.summation_noise + 1e-10 * sqrt(first):
                m.guessed = m.least >= -NO_CURVATURE
                length = size / max(fabs(curvature), NO_CURVATURE * length * length)
                if accuracy.radius < INFINITY:
                    length = min(length, reach(weight, step, p, accuracy.radius, d))
                axpy(step, length, p, d)
                decrement += length * size
            rescale(p, 1 / weighted_norm(m.scale, p, d), d)
            return decrement
        length = size / curvature
        limit = reach(weight, step, p, accuracy.radius, d) if accuracy.radius < INFINITY else INFINITY
        axpy(step, min(length, limit), p, d)
        decrement += length * size
        if length > limit:
            break
        axpy(residual, -length, m.product, d)
    else:
        if size <= 1e-4 * first:
            return decrement
    m.truncated = True
    return decrement
