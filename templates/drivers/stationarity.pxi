# Whether the decrement is small enough for the certificate to be asked.

cdef inline bint may_be_rounding(Solve* s) noexcept nogil:
    """Rounding excuses no large decrement where f can fall without limit, as when a variance collapses."""
    if s.problem.squares or not (s.problem.likelihood or s.here.f < 0):
        return True
    return s.newton.decrement <= 1e-4 * (1 if s.problem.likelihood else s.here.magnitude)


cdef inline bint is_stationary(Solve* s) noexcept nogil:
    cdef double wanted = s.tol * s.tol * s.scales.reference, decrement = s.newton.decrement
    if s.system.truncated:
        return False
    if decrement <= s.scales.floor and may_be_rounding(s):
        return True
    if s.metric == HESSIAN and s.system.least < 1e-5 and not s.system.solver.is_iterative:
        return False  # Only on the very floor of a curved valley does the Hessian show whether it is level.
    if decrement > DBL_EPSILON * s.scales.reference and s.tol > 1e-7 and has_long_steps(s):
        return False  # A loose tolerance must not hide a parameter that is running off.
    if decrement <= wanted:
        return True
    # The last step is still to be taken, and will shrink the distance as the one before did. That saves a
    # pass, where it is safe: on many rows, or if the step is tiny already.
    if not (decrement <= 1e4 * wanted and decrement * decrement <= wanted * s.newton.last_decrement):
        return False
    for j in range(s.d if s.problem.pieces < 1e4 else 0):
        if fabs(s.step.direction[j]) > 200 * s.tol * fabs(s.here.coordinates[j]):
            return False
    return True


cdef bint is_stationary_within_rounding(Solve* s) noexcept nogil:
    """The test for a point from which no step leads lower."""
    cdef double noise = min(s.scales.noise, 2e-5 * s.here.magnitude)
    if s.system.truncated or not may_be_rounding(s):
        return False
    if s.newton.decrement <= max(1e-12 * s.scales.reference, 100 * s.scales.floor, noise):
        return True
    for j in range(s.d):
        if not fabs(s.step.direction[j]) <= 1e-10 * fabs(s.here.coordinates[j]):
            return False
    return True
