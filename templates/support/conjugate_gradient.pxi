# Linear systems in a metric that is known only through its products with vectors.

cdef struct Accuracy:
    double forcing      # Stop when the residual has fallen by this factor,
    double decisive     # unless the decrement is below this, where it must be known well.
    double radius       # Stop at this weighted length.
    Py_ssize_t products


cdef double reach(
    const double* weight, const double* x, const double* p, double radius, Py_ssize_t n
) noexcept nogil:
    """The multiple of p that takes x to the weighted radius."""
    cdef double pp = 0, xp = 0, room = radius * radius
    cdef Py_ssize_t j
    for j in range(n):
        pp += (weight[j] * p[j]) * (weight[j] * p[j])
        xp += (weight[j] * x[j]) * (weight[j] * p[j])
        room -= (weight[j] * x[j]) * (weight[j] * x[j])
    return (sqrt(xp * xp + pp * max(room, 0)) - xp) / pp


cdef double descend_iteratively(
    System* m, const double* g, double damping, const double* weight, Accuracy accuracy, double* step
) noexcept nogil:
    """step = -(M + damping·weight²)⁻¹g by preconditioned conjugate gradient. Gives the decrement.

    It ends at a direction without positive curvature, which `least_direction` then gives.
    """
    cdef Py_ssize_t j, iteration, d = m.d
    cdef double* residual = m.residual
    cdef double* p = m.conjugate
    cdef double size, first = 0, previous = INFINITY, curvature, length, limit, decrement = 0, forcing
    set_zero(step, d)
    set_zero(p, d)
    set_multiple(residual, -1, g, d)
    m.least, m.truncated, m.guessed = INFINITY, False, False
    for iteration in range(accuracy.products):
        for j in range(d):
            m.y[j] = residual[j] * m.unit[j] * m.unit[j]
        size = inner(m.y, residual, d)
        first = first or size
        forcing = accuracy.forcing if decrement > accuracy.decisive else min(accuracy.forcing, 1e-5)
        if size <= forcing * forcing * first or (iteration and size <= 1e-2 * m.summation_noise**2):
            return decrement
        add_multiple(m.y, size / previous, p, d)
        copy(p, m.y, d)
        previous = size
        multiply(m, p, m.product)
        if damping:
            for j in range(d):
                m.product[j] += damping * weight[j] * weight[j] * p[j]
        curvature, length = inner(p, m.product, d), weighted_norm(m.scale, p, d)
        if m.evaluator.stop or not isfinite(curvature):
            break
        m.least = min(m.least, curvature / length / length)
        if m.least <= 1e-14 and not (m.signed and m.least < -1e-14):
            if m.least < -1e-14 or sqrt(size) > m.summation_noise + 1e-10 * sqrt(first):
                m.guessed = m.least >= -1e-14
                length = size / max(fabs(curvature), 1e-14 * length * length)
                if accuracy.radius < INFINITY:
                    length = min(length, reach(weight, step, p, accuracy.radius, d))
                add_multiple(step, length, p, d)
                decrement += length * size
            set_multiple(p, 1 / weighted_norm(m.scale, p, d), p, d)
            return decrement
        length = size / curvature
        limit = reach(weight, step, p, accuracy.radius, d) if accuracy.radius < INFINITY else INFINITY
        add_multiple(step, min(length, limit), p, d)
        decrement += length * size
        if length > limit:
            break
        add_multiple(residual, -length, m.product, d)
    else:
        if size <= 1e-4 * first:
            return decrement
    m.truncated = True
    return decrement
