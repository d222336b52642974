# Whether the decrement is small enough for the certificate to be asked.

cdef double NEGLIGIBLE = 1e-4       # Of the unit of f: a step of a hundredth of a standard error
cdef double LONG_STEP = 1e-6        # Of a parameter's size. Shorter ones would take it nowhere.
cdef double DYING = 0.1             # Steps to a regular minimum end by shrinking faster than this.
cdef double CURVED_VALLEY = 1e-5    # Below this pivot, only its very floor shows whether a Hessian is singular.
cdef double FORESIGHT = 100         # The most tolerances that the last step is trusted to cover
cdef double MANY_PIECES = 1e4       # With so many, a pass is worth saving whatever the parameters' sizes.


cdef double negligible(Solve* s) noexcept nogil:
    """The most that rounding may excuse: far less than a standard error.

    A perfect fit has none. There it is the last digits of the model, as measured by the start, or else by the
    lesser of the fall and the answer: a start may be far off, and a parameter may fly off.
    """
    cdef double start = min(weighted_norm(s.system.scale, s.start.coordinates, s.d), s.scales.first_extent)
    if s.problem.likelihood:
        return NEGLIGIBLE
    s.system.solver.multiply(&s.system, s.here.coordinates, s.newton.work)
    size = min(fall_so_far(s), fabs(dot(s.newton.work, s.here.coordinates, s.d)))
    return max(NEGLIGIBLE * unit_of_f(s), DBL_EPSILON * size, (RESOLUTION * start) ** 2)


cdef bint is_stationary_within(Solve* s, double rounding) noexcept nogil:
    s.newton.limit = min(rounding, negligible(s))
    return s.newton.decrement <= s.newton.limit and not s.system.truncated


cdef inline bint has_long_steps(Solve* s) noexcept nogil:
    for j in range(s.d):
        if fabs(s.step.direction[j]) > max(max(LONG_STEP, s.tol) * size_of(s, j), DYING * fabs(s.newton.last_step[j])):
            return True
    return False


cdef inline bint is_stationary(Solve* s) noexcept nogil:
    cdef double wanted = s.tol * s.tol * s.scales.reference, decrement = s.newton.decrement
    s.newton.limit = wanted
    if s.system.truncated:
        return False
    if decrement <= s.scales.floor:
        return decrement <= wanted or is_stationary_within(s, s.scales.floor)
    if s.metric == HESSIAN and s.system.least < CURVED_VALLEY and not (s.system.solver.is_iterative or s.is_second):
        return False
    if s.tol > HALF_THE_DIGITS and decrement > DBL_EPSILON * s.scales.reference and has_long_steps(s):
        return False  # A loose tolerance must not hide a parameter that is running off.
    if decrement <= wanted:
        return True
    # The last step is still to be taken, and will shrink the distance as the one before did. That saves a
    # pass, where it is safe: on many rows, or if the step is tiny already.
    if not (decrement <= FORESIGHT**2 * wanted and decrement * decrement <= wanted * s.newton.last_decrement):
        return False
    for j in range(s.d if s.problem.pieces < MANY_PIECES else 0):
        if fabs(s.step.direction[j]) > 2 * FORESIGHT * s.tol * fabs(s.here.coordinates[j]):
            return False
    s.newton.limit = FORESIGHT**2 * wanted
    return True
