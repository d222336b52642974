# Looking at f far from a point, where its derivatives say nothing.

cdef enum: MOVED = -1  # In place of a status: a lower point was found, and the solve goes on from there.

cdef enum Shape:  # Of f on both sides of a point
    BOWL, FLAT, SLOPE, LOWER

cdef struct Certificate:
    char* marks             # What it found about each parameter
    char* streak            # For each parameter, the steps in a row that went one way without shrinking
    double* probe           # The direction in which it is looking
    double highest_rise     # Of f, at the ends of the last probe


cdef Certificate* new_certificate(Arena* arena, Py_ssize_t d) except NULL:
    cdef Certificate* c = <Certificate*>allocate(arena, sizeof(Certificate))
    c.marks, c.streak, c.probe = <char*>allocate(arena, d), <char*>allocate(arena, d), doubles(arena, d)
    return c


cdef double rise_along(Solve* s, double length, const double* v) noexcept nogil:
    """How much higher f is there. Infinite beyond a bound, or where f is not finite."""
    if not place_trial(s, min(length, first_bound(s, v)), v):
        return INFINITY
    evaluate_trial(s)
    return s.trial.f - s.here.f


cdef int jump_to_trial(Solve* s) noexcept nogil:
    """Go to a trial that no model of f predicted."""
    s.newton.last_decrement = s.region.radius = 0
    set_zero(s.newton.last_step, s.d)
    if s.iterations >= s.max_iter:
        return MAX_ITER
    move(s)
    return MOVED


cdef Shape shape_along(Solve* s, double* v, double length, double level) noexcept nogil:
    """Compare f at both ends with f here. Changes up to `level` count as none. Leaves v reversed."""
    cdef int side, flat = 0
    s.certificate.highest_rise = 0
    for side in range(2):
        rise = rise_along(s, length, v)
        s.certificate.highest_rise = max(s.certificate.highest_rise, rise)
        if rise < -level:
            return LOWER
        # A bound that is reached at once says nothing of what lies beyond.
        flat += rise <= level and (not s.step.clipped or first_bound(s, v) > 0.01 * length)
        rescale(v, -1, s.d)
    return BOWL if flat == 0 else SLOPE if flat == 1 else FLAT


cdef void mark_along(Solve* s, const double* v, char mark) noexcept nogil:
    """Mark the parameters that take part in a direction."""
    cdef bint large
    cdef double least = 1e-6 * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        large = mark != UNDETERMINED and fabs(v[j]) > 0.1 * size_of(s, j)
        if large or fabs(v[j]) * s.system.scale[j] > least:
            s.certificate.marks[j] = mark


cdef int probe(Solve* s, double* v, bint curved, char if_flat) noexcept nogil:
    """Look along v, as far as the parameters are large. `curved` says that the metric sees a bowl there.

    Where f is flat on one side and rises on the other, it has only been approaching a limit.
    """
    cdef double relative = 0, predicted = 0, level = 16 * s.scales.noise + 1e-12 * s.scales.reference, length
    for j in range(s.d):
        if v[j]:
            relative = max(relative, fabs(v[j]) / max(size_of(s, j), fabs(v[j]) * 1e-30))
    if not 0 < relative < INFINITY:
        return 0
    rescale(v, 0.9 / relative, s.d)
    if not curved:  # A null direction is known only so well.
        level += DBL_EPSILON * weighted_norm(s.system.scale, v, s.d) ** 2
    shape = shape_along(s, v, 1, level)
    if shape != BOWL and shape != LOWER and curved:  # An estimate near zero has no size to go by.
        predicted = -s.system.solver.model_decrease(&s.system, v) - dot(s.here.g, v, s.d)
        length = sqrt(1e4 * level / predicted)
        if 1 < length < INFINITY and s.certificate.highest_rise <= 10 * predicted + level:
            shape = shape_along(s, v, length, 1e2 * level)
    if shape == LOWER:
        return jump_to_trial(s)
    if shape == SLOPE:
        mark_along(s, v, RUNS_OFF)
        return DIVERGED
    if shape == FLAT and if_flat != UNMARKED:
        mark_along(s, v, if_flat)
    return NO_EFFECT if shape == FLAT and if_flat == WITHOUT_EFFECT else 0
