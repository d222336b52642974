# Whether a stationary point is a minimum that the data determine. Each check gives 0 if it finds nothing,
# MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    LONG_SOLVE = 30     # Iterations, next to which a Hessian is cheap
    LONG_STREAK = 8


cdef bint has_long_steps(Solve* s) noexcept nogil:
    """Whether some parameter's step is neither small nor dying away. Those steps are left in `probe`."""
    cdef Py_ssize_t j
    cdef double step, small = max(s.tol, 1e-6)
    cdef bint suspect = False
    for j in range(s.d):
        step = fabs(s.direction[j])
        s.probe[j] = 0
        if step > small * size_of(s, j) and step > 0.1 * fabs(s.last_step[j]):
            s.probe[j], suspect = s.direction[j], True
    return suspect


cdef int check_faint(Solve* s) noexcept nogil:
    """Look at the parameters that f hardly depends on, since rounding may have hidden their slopes."""
    cdef Py_ssize_t j, turn
    cdef double faint = 1e-10 * s.reference
    cdef bint suspect
    cdef int verdict = 0
    cdef Mark if_flat = WITHOUT_EFFECT
    if not s.squares and s.here.magnitude < 1e-10 * (s.first_value - s.here.f):
        faint, if_flat = 1e-4 * (s.first_value - s.here.f), UNMARKED  # f itself has faded away.
    for turn in range(2):  # Along the way that was travelled, then away from zero
        suspect = False
        for j in range(s.d):
            s.probe[j] = 0
            if s.system.unit[j] and not s.marks[j] and (s.system.scale[j] * size_of(s, j)) ** 2 < faint:
                s.probe[j], suspect = s.here.x[j] - (0 if turn else s.start[j]), True
        verdict = probe(s, s.probe, True, if_flat) if suspect else 0
        if verdict or not suspect:
            break
    return verdict


cdef bint has_grown_into_null_space(Solve* s) noexcept nogil:
    """Whether the marked parameters all grew until only their ratios matter, as a and k in a·t/(k + t)."""
    cdef Py_ssize_t j
    cdef bint known = False
    cdef double length
    for j in range(s.d):
        s.probe[j] = s.here.x[j] if s.marks[j] else 0
        if s.marks[j]:
            if fabs(s.here.x[j]) < 1e4 * fabs(s.start[j]):
                return False
            known |= s.start[j] != 0
    length = weighted_norm(s.system.scale, s.probe, s.d)
    null_part(&s.system, s.probe)
    return known and weighted_norm(s.system.scale, s.probe, s.d) > 0.9 * length


cdef int check_null_space(Solve* s, bint exact) noexcept nogil:
    """Name the redundant parameters, unless the curvature vanished because they ran off."""
    cdef Py_ssize_t j, turn
    cdef int verdict
    if s.system.least > s.system.cutoff:
        return 0
    for j in range(s.d):
        s.probe[j] = scattered(j) * s.system.unit[j]
    if not null_part(&s.system, s.probe):
        return 0
    mark_along(s, s.probe, UNDETERMINED)
    if exact:
        return 0
    if has_grown_into_null_space(s):
        for j in range(s.d):
            s.marks[j] = RUNS_OFF if s.marks[j] else UNMARKED
        return DIVERGED
    for turn in range(2):
        for j in range(s.d):
            s.probe[j] = s.here.x[j] - (0 if turn else s.start[j])
        null_part(&s.system, s.probe)
        for j in range(s.d):
            if not s.marks[j]:
                s.probe[j] = 0
        if verdict := probe(s, s.probe, False, UNMARKED):
            return verdict
    return 0


cdef double least_natural_pivot(Solve* s) noexcept nogil:
    """At the spare point; NaN if the metric is not finite there."""
    cdef double least
    cdef bint rooted = s.system.rooted
    if not evaluate_point(s.evaluator, NATURAL, &s.spare):
        return NAN
    load_system(&s.system, &s.spare, NATURAL, s.held)
    factorise(&s.system, 0, NULL)
    least = s.system.least
    load_system(&s.system, &s.here, s.metric, s.held)
    s.system.rooted, s.system.least = rooted, 0
    return least


cdef bint has_become_singular(Solve* s) noexcept nogil:
    """Whether the natural metric is singular here, but not at a point without pattern near the start."""
    cdef Py_ssize_t j
    copy(s.spare.x, s.here.x, s.d)
    if not least_natural_pivot(s) < 1e-12:
        return False
    for j in range(s.d):
        s.spare.x[j] = s.start[j] + 0.05 * scattered(j) * (s.start[j] or min(fabs(s.here.x[j]), 1))
        s.spare.x[j] = s.start[j] if s.fixed[j] else min(max(s.spare.x[j], s.low[j]), s.high[j])
    return least_natural_pivot(s) > 1e-10


cdef inline bint has_grown(Solve* s, Py_ssize_t j, double growth, double whole) noexcept nogil:
    """By this factor; or by less, if its effect now dwarfs the `whole` effect of x, so that others cancel it."""
    if fabs(s.here.x[j]) * s.system.scale[j] > 1e3 * whole:
        growth = 100
    return 0 < growth * fabs(s.start[j]) < fabs(s.here.x[j])


cdef int check_growth(Solve* s, double least) noexcept nogil:
    """If the metric became singular only as some parameters grew, they have run off along a curved valley."""
    cdef Py_ssize_t j
    cdef bint comparable = s.predicts and s.stores_metric, grown = False
    cdef double growth = 1e6 if comparable else 1e10, whole = INFINITY
    if s.linear or least > 1e-6:
        return 0
    if comparable:
        multiply(&s.system, s.here.x, s.probe)
        whole = sqrt(fabs(inner(s.probe, s.here.x, s.d)))
    for j in range(s.d):
        grown |= has_grown(s, j, growth, whole)
    if not (grown and (has_become_singular(s) if comparable else least < 1e-9)):
        return 0
    for j in range(s.d):
        s.marks[j] = RUNS_OFF if has_grown(s, j, growth, whole) else s.marks[j]
    return DIVERGED


cdef bint is_dead(Solve* s, Py_ssize_t j) noexcept nogil:
    return s.system.scale[j] == 0 and not s.fixed[j] and not s.marks[j]


cdef void excuse_by_held(Solve* s) noexcept nogil:
    """A parameter may lack effect only because another is held, as a rate does whose amplitude is zero."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.probe[j] = 0
        if s.held[j] and s.system.scale[j] and (s.here.x[j] == 0 or not s.fixed[j]):
            s.probe[j] = copysign(1e-3 * sqrt(s.here.magnitude or 1) / s.system.scale[j], s.here.g[j])
        s.trial.x[j] = s.here.x[j] + s.probe[j]
    if evaluate_trial(s):
        for j in range(s.d):
            if is_dead(s, j) and s.trial.g[j]:
                s.marks[j] = UNDETERMINED


cdef void excuse_unused_entries(Solve* s) noexcept nogil:
    """An array may have entries that no row reads."""
    cdef const Py_ssize_t* offset = s.evaluator.offset
    cdef Py_ssize_t j, k, alive
    cdef bint found = False
    set_zero(s.probe, s.d)
    for k in range(s.evaluator.variables):
        alive = 0
        for j in range(offset[k], offset[k + 1]):
            alive += s.system.scale[j] != 0
        for j in range(offset[k], offset[k + 1]):
            if alive and is_dead(s, j):
                s.probe[j], found = fabs(scattered(j)) * (s.here.x[j] or 1), True
    found = found and shape_along(s, s.probe, 1e3, s.noise) == FLAT
    if found and shape_along(s, s.probe, 0.9, s.noise) == FLAT:
        for j in range(s.d):
            if s.probe[j]:
                s.marks[j] = UNDETERMINED


cdef bint is_flat_bottomed(Solve* s, Py_ssize_t j) noexcept nogil:
    """Whether the parameter is at a minimum of higher order, as x is in x⁴ at zero."""
    set_zero(s.probe, s.d)
    s.probe[j] = 0.5 * (size_of(s, j) or 1)
    return shape_along(s, s.probe, 1, s.noise) == BOWL and shape_along(s, s.probe, 1e-3, s.noise) != LOWER


cdef int check_dead(Solve* s, bint exact) noexcept nogil:
    """A parameter to which f does not respond at all has not been fitted."""
    cdef Py_ssize_t j, dead = 0
    cdef int verdict = 0
    for j in range(s.d):
        dead += is_dead(s, j)
    if dead and not exact:
        if s.constrained:
            excuse_by_held(s)
        excuse_unused_entries(s)
    for j in range(s.d if dead else 0):
        if is_dead(s, j):
            if exact:
                s.marks[j] = UNDETERMINED
            elif verdict or not is_flat_bottomed(s, j):
                s.marks[j], verdict = WITHOUT_EFFECT, NO_EFFECT
    return verdict


cdef int check_edge(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    cdef Py_ssize_t j, place
    cdef bint suspect = False
    cdef double predicted
    if s.squares or not s.likelihood or s.iterations == 0 or s.here.name != NATURAL:
        return 0
    if first_bound(s, s.direction) < 100:  # The edge is a bound, which the last step will reach.
        set_multiple(s.direction, max(first_bound(s, s.direction), 1), s.direction, s.d)
        return 0
    for j in range(s.d):
        place, s.probe[j] = j * s.system.width + s.evaluator.slot[j], 0
        if fabs(s.here.g[j]) * size_of(s, j) > 1e-3 and (
            s.here.m[place] > 1.2 * s.trial.m[place]
            or s.here.m[place] * (s.here.x[j] - s.start[j]) ** 2 > 1e8 * s.pieces
        ):
            s.probe[j], suspect = copysign(0.1 * s.system.unit[j], s.here.g[j]), True
    if not suspect:
        return 0
    predicted = -model_decrease(&s.system, s.probe)
    if not (predicted > 1e3 * s.noise and rise_along(s, 1, s.probe) < 0.05 * predicted and not s.clipped):
        return 0
    mark_along(s, s.probe, RUNS_OFF)
    return EDGE


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether the exact Hessian is worth its cost.

    Saddles repel the natural metric's steps, so these reach one only along a line of symmetry: some
    parameter stays where it began, or two move alike.
    """
    cdef Py_ssize_t i, j
    cdef double travel
    cdef System* m = &s.system
    if s.linear or m.matrix_free:
        return False
    if s.iterations > LONG_SOLVE or s.iterations < 2 or m.least < DOUBTFUL_PIVOT or s.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if s.held[i]:
            continue
        travel = fabs(s.here.x[i] - s.start[i])
        if (travel * m.scale[i]) ** 2 <= 1e-12 * s.reference:
            return True
        for j in range(i if s.d <= 200 else 0):
            if fabs(fabs(s.here.x[j] - s.start[j]) - travel) <= 1e-8 * travel:
                return True
    return False


cdef int check_curvature(Solve* s) noexcept nogil:
    """Leave along a direction of negative curvature, if the loaded Hessian has one."""
    cdef System* m = &s.system
    cdef Py_ssize_t j, attempt
    cdef double length = INFINITY
    cdef bint blocked = False
    if m.matrix_free and not m.least < -1e-7:
        for j in range(s.d):
            s.gradient[j] = scattered(j) * m.scale[j]
        m.summation_noise = 0
        descend_iteratively(m, s.gradient, 0, NULL, Accuracy(1e-4, 0, INFINITY, min(2 * s.d, 50)), s.probe)
    if not m.least < -1e-7:
        return 0
    least_direction(m, s.probe)
    for j in range(s.d):
        if s.probe[j]:
            length = min(length, (size_of(s, j) or 1) / fabs(s.probe[j]))
    length = max(length, sqrt(s.here.magnitude / -m.least))
    for attempt in range(40):
        for j in range(2):
            if place_trial(s, -length if j else length, s.probe) and evaluate_trial(s):
                if s.trial.f < s.here.f - s.noise:
                    return leap(s)
            blocked = s.clipped or (j and blocked)
        length *= 0.25
        if -m.least * length * length < s.noise:
            break
    return SADDLE if m.least < -1e-4 and not blocked and attempt > 2 else 0


cdef int check_hessian(Solve* s) noexcept nogil:
    """`check_curvature` from a solve in the natural metric, which is left loaded unless the point moves."""
    cdef int verdict
    cdef bint rooted = s.system.rooted
    copy(s.spare.x, s.here.x, s.d)
    if not evaluate_point(s.evaluator, HESSIAN, &s.spare):
        return 0
    load_system(&s.system, &s.spare, HESSIAN, s.held)
    factorise(&s.system, 0, NULL)
    if s.system.least < 0 and is_doubtful(&s.system):
        factorise_carefully(&s.system)
    verdict = check_curvature(s)
    if verdict != MOVED:
        load_system(&s.system, &s.here, s.metric, s.held)
        s.system.rooted = rooted
    return verdict


cdef bint has_underflowed(Solve* s) noexcept nogil:
    """Whether the model's values or derivatives are so small, yet not zero, that their squares vanish."""
    cdef Py_ssize_t j
    cdef double magnitude = s.here.magnitude
    for j in range(s.d if s.squares else 0):
        if magnitude < DBL_MIN and 0 < fabs(s.here.x[j]) * s.system.scale[j] < 1e-140:
            return True
        if s.here.name == NATURAL and entry(&s.system, j, j) < DBL_MIN and not s.held[j]:
            if fabs(s.here.g[j] * s.here.x[j]) > 1e-12 * magnitude:
                return True
    return False


cdef int certify(Solve* s) noexcept nogil:
    """CONVERGED, MOVED or a failure, at a point whose decrement is negligible."""
    cdef bint exact = s.squares and s.here.f <= 100 * s.floor  # Nothing is lower than a perfect fit.
    cdef bint suspect = s.metric == NATURAL and not exact and may_be_saddle(s)
    cdef double least = s.system.least
    cdef int verdict
    memset(s.marks, UNMARKED, s.d)
    if has_underflowed(s):
        return TOO_SMALL
    verdict = check_edge(s) or check_null_space(s, exact)
    if not exact:
        if verdict == 0 and (s.metric == HESSIAN or suspect):
            verdict = check_hessian(s) if suspect else check_curvature(s)
        if verdict == 0 or verdict == SADDLE:  # A saddle with no way out may be a plateau.
            verdict = check_faint(s) or verdict
        if verdict == 0 and has_long_steps(s):
            verdict = probe(s, s.probe, True, UNDETERMINED)
        verdict = verdict or check_growth(s, least)
    return verdict or check_dead(s, exact) or CONVERGED
