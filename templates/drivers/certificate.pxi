# Whether a stationary point is a minimum that the data determine. Each check gives 0 if it finds nothing,
# MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    LONG_SOLVE = 30     # Iterations, next to which a Hessian is cheap
    LONG_STREAK = 8


cdef bint has_long_steps(Solve* s) noexcept nogil:
    """Whether some parameter's step is neither small nor dying away. Those steps are left in `probe`."""
    cdef double step, small = max(s.tol, 1e-6)
    cdef bint suspect = False
    for j in range(s.d):
        step = fabs(s.step.direction[j])
        s.certificate.probe[j] = 0
        if step > small * size_of(s, j) and step > 0.1 * fabs(s.newton.last_step[j]):
            s.certificate.probe[j], suspect = s.step.direction[j], True
    return suspect


cdef int check_weak(Solve* s) noexcept nogil:
    """Look at the parameters that f hardly depends on, since rounding may have hidden their slopes."""
    cdef double weak = 1e-10 * s.scales.reference
    cdef bint suspect
    cdef int verdict = 0
    cdef char if_flat = WITHOUT_EFFECT
    if not s.problem.squares and s.here.magnitude < 1e-10 * (s.scales.first_value - s.here.f):
        weak, if_flat = 1e-4 * (s.scales.first_value - s.here.f), UNMARKED  # f itself has faded away.
    for turn in range(2):  # Along the way that was travelled, then away from zero
        suspect = False
        for j in range(s.d):
            s.certificate.probe[j] = 0
            effect = (s.system.scale[j] * size_of(s, j)) ** 2
            if may_move(&s.system, j) and not s.certificate.marks[j] and effect < weak:
                s.certificate.probe[j], suspect = s.here.coordinates[j] if turn else travel(s, j), True
        verdict = probe(s, s.certificate.probe, True, if_flat) if suspect else 0
        if verdict or not suspect:
            break
    return verdict


cdef bint has_grown_into_null_space(Solve* s) noexcept nogil:
    """Whether the marked parameters all grew until only their ratios matter, as a and k in a·t/(k + t)."""
    cdef bint known = False
    for j in range(s.d):
        s.certificate.probe[j] = s.here.coordinates[j] if s.certificate.marks[j] else 0
        if s.certificate.marks[j]:
            if fabs(s.here.coordinates[j]) < 1e4 * fabs(s.start.coordinates[j]):
                return False
            known |= s.start.coordinates[j] != 0
    length = weighted_norm(s.system.scale, s.certificate.probe, s.d)
    s.system.solver.null_part(&s.system, s.certificate.probe)
    return known and weighted_norm(s.system.scale, s.certificate.probe, s.d) > 0.9 * length


cdef int check_null_space(Solve* s, bint exact) noexcept nogil:
    """Name the redundant parameters, unless the curvature vanished because they ran off."""
    if s.system.least > s.system.cutoff:
        return 0
    for j in range(s.d):
        s.certificate.probe[j] = pseudorandom(j) * s.system.inverse_scale[j]
    if not s.system.solver.null_part(&s.system, s.certificate.probe):
        return 0
    mark_along(s, s.certificate.probe, UNDETERMINED)
    if exact:
        return 0
    if has_grown_into_null_space(s):
        for j in range(s.d):
            s.certificate.marks[j] = RUNS_OFF if s.certificate.marks[j] else UNMARKED
        return DIVERGED
    for turn in range(2):
        for j in range(s.d):
            s.certificate.probe[j] = s.here.coordinates[j] if turn else travel(s, j)
        s.system.solver.null_part(&s.system, s.certificate.probe)
        for j in range(s.d):
            if not s.certificate.marks[j]:
                s.certificate.probe[j] = 0
        if verdict := probe(s, s.certificate.probe, False, UNMARKED):
            return verdict
    return 0


cdef double least_natural_pivot(Solve* s) noexcept nogil:
    """At the spare point; NaN if the metric is not finite there."""
    cdef LinearSolver* solver = s.system.solver
    if not evaluate_point(s.evaluator, NATURAL, &s.spare):
        return NAN
    load_system(&s.system, &s.spare, NATURAL, s.bounds.held)
    s.system.solver.factor(&s.system, 0, NULL)
    least = s.system.least
    load_system(&s.system, &s.here, s.metric, s.bounds.held)
    s.system.solver, s.system.least = solver, 0
    return least


cdef bint has_become_singular(Solve* s) noexcept nogil:
    """Whether the natural metric is singular here, but not at a point without pattern near the start."""
    copy_point(s.space, &s.spare, &s.here)
    if not least_natural_pivot(s) < 1e-12:
        return False
    for j in range(s.d):
        size = s.start.coordinates[j] or min(fabs(s.here.coordinates[j]), 1)
        s.certificate.probe[j] = 0 if s.bounds.fixed[j] else 0.05 * pseudorandom(j) * size
    plus(s.space, &s.spare, &s.start, 1, s.certificate.probe, &s.bounds)
    return least_natural_pivot(s) > 1e-10


cdef inline bint has_grown(Solve* s, Py_ssize_t j, double growth, double whole) noexcept nogil:
    """By this factor; or by less, if its effect now dwarfs the `whole` effect of x, so that others cancel it."""
    if fabs(s.here.coordinates[j]) * s.system.scale[j] > 1e3 * whole:
        growth = 100
    return 0 < growth * fabs(s.start.coordinates[j]) < fabs(s.here.coordinates[j])


cdef int check_growth(Solve* s, double least) noexcept nogil:
    """If the metric became singular only as some parameters grew, they have run off along a curved valley."""
    cdef bint comparable = s.problem.predicts and s.problem.stores_metric, grown = False
    cdef double growth = 1e6 if comparable else 1e10, whole = INFINITY
    if s.problem.linear or least > 1e-6:
        return 0
    if comparable:
        s.system.solver.multiply(&s.system, s.here.coordinates, s.certificate.probe)
        whole = sqrt(fabs(dot(s.certificate.probe, s.here.coordinates, s.d)))
    for j in range(s.d):
        grown |= has_grown(s, j, growth, whole)
    if not (grown and (has_become_singular(s) if comparable else least < 1e-9)):
        return 0
    for j in range(s.d):
        s.certificate.marks[j] = RUNS_OFF if has_grown(s, j, growth, whole) else s.certificate.marks[j]
    return DIVERGED


cdef bint is_insensitive(Solve* s, Py_ssize_t j) noexcept nogil:
    return s.system.scale[j] == 0 and not s.bounds.fixed[j] and not s.certificate.marks[j]


cdef void excuse_by_held(Solve* s) noexcept nogil:
    """A parameter may lack effect only because another is held, as a rate does whose amplitude is zero."""
    for j in range(s.d):
        s.certificate.probe[j] = 0
        if s.bounds.held[j] and s.system.scale[j] and (s.here.coordinates[j] == 0 or not s.bounds.fixed[j]):
            s.certificate.probe[j] = copysign(1e-3 * sqrt(s.here.magnitude or 1) / s.system.scale[j], s.here.g[j])
    plus(s.space, &s.trial, &s.here, 1, s.certificate.probe, NULL)
    if evaluate_trial(s):
        for j in range(s.d):
            if is_insensitive(s, j) and s.trial.g[j]:
                s.certificate.marks[j] = UNDETERMINED


cdef void excuse_unused_entries(Solve* s) noexcept nogil:
    """An array may have entries that no row reads."""
    cdef const Py_ssize_t* offset = s.evaluator.offset
    cdef Py_ssize_t j, k, alive
    cdef bint found = False
    set_zero(s.certificate.probe, s.d)
    for k in range(s.evaluator.variables):
        alive = 0
        for j in range(offset[k], offset[k + 1]):
            alive += s.system.scale[j] != 0
        for j in range(offset[k], offset[k + 1]):
            if alive and is_insensitive(s, j):
                s.certificate.probe[j], found = fabs(pseudorandom(j)) * (s.here.coordinates[j] or 1), True
    found = found and shape_along(s, s.certificate.probe, 1e3, s.scales.noise) == FLAT
    if found and shape_along(s, s.certificate.probe, 0.9, s.scales.noise) == FLAT:
        for j in range(s.d):
            if s.certificate.probe[j]:
                s.certificate.marks[j] = UNDETERMINED


cdef bint is_flat_bottomed(Solve* s, Py_ssize_t j) noexcept nogil:
    """Whether the parameter is at a minimum of higher order, as x is in x⁴ at zero."""
    cdef double* v = s.certificate.probe
    set_zero(v, s.d)
    v[j] = 0.5 * (size_of(s, j) or 1)
    return shape_along(s, v, 1, s.scales.noise) == BOWL and shape_along(s, v, 1e-3, s.scales.noise) != LOWER


cdef int check_insensitive(Solve* s, bint exact) noexcept nogil:
    """A parameter to which f does not respond at all has not been fitted."""
    cdef Py_ssize_t j, insensitive = 0
    cdef int verdict = 0
    for j in range(s.d):
        insensitive += is_insensitive(s, j)
    if insensitive and not exact:
        if s.bounds.any:
            excuse_by_held(s)
        excuse_unused_entries(s)
    for j in range(s.d if insensitive else 0):
        if is_insensitive(s, j):
            if exact:
                s.certificate.marks[j] = UNDETERMINED
            elif verdict or not is_flat_bottomed(s, j):
                s.certificate.marks[j], verdict = WITHOUT_EFFECT, NO_EFFECT
    return verdict


cdef int check_edge(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    cdef bint suspect = False
    if s.problem.squares or not s.problem.likelihood or s.iterations == 0 or s.here.name != NATURAL:
        return 0
    if first_bound(s, s.step.direction) < 100:  # The edge is a bound, which the last step will reach.
        set_multiple(s.step.direction, max(first_bound(s, s.step.direction), 1), s.step.direction, s.d)
        return 0
    for j in range(s.d):
        diagonal, s.certificate.probe[j] = diagonal_entry(&s.system, &s.here, j), 0
        if fabs(s.here.g[j]) * size_of(s, j) > 1e-3 and (
            diagonal > 1.2 * diagonal_entry(&s.system, &s.trial, j)
            or diagonal * travel(s, j) ** 2 > 1e8 * s.problem.pieces
        ):
            s.certificate.probe[j], suspect = copysign(0.1 * s.system.inverse_scale[j], s.here.g[j]), True
    if not suspect:
        return 0
    predicted = -s.system.solver.model_decrease(&s.system, s.certificate.probe)
    if not predicted > 1e3 * s.scales.noise:
        return 0
    if not rise_along(s, 1, s.certificate.probe) < 0.05 * predicted or s.step.clipped:
        return 0
    mark_along(s, s.certificate.probe, RUNS_OFF)
    return EDGE


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether the exact Hessian is worth its cost.

    Saddles repel the natural metric's steps, so these reach one only along a line of symmetry: some
    parameter stays where it began, or two move alike.
    """
    cdef System* m = &s.system
    if s.problem.linear or m.solver.is_iterative:
        return False
    if s.iterations > LONG_SOLVE or s.iterations < 2 or m.least < DOUBTFUL_PIVOT or s.problem.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if s.bounds.held[i]:
            continue
        distance = fabs(travel(s, i))
        if (distance * m.scale[i]) ** 2 <= 1e-12 * s.scales.reference:
            return True
        for j in range(i if s.d <= 200 else 0):
            if fabs(fabs(travel(s, j)) - distance) <= 1e-8 * distance:
                return True
    return False


cdef int check_curvature(Solve* s) noexcept nogil:
    """Leave along a direction of negative curvature, if the loaded Hessian has one."""
    cdef System* m = &s.system
    cdef double length = INFINITY
    cdef bint blocked = False
    if not m.solver.least_pivot(m, -1e-7) < -1e-7:
        return 0
    m.solver.least_direction(m, s.certificate.probe)
    for j in range(s.d):
        if s.certificate.probe[j]:
            length = min(length, (size_of(s, j) or 1) / fabs(s.certificate.probe[j]))
    length = max(length, sqrt(s.here.magnitude / -m.least))
    for attempt in range(40):
        for j in range(2):
            if place_trial(s, -length if j else length, s.certificate.probe) and evaluate_trial(s):
                if s.trial.f < s.here.f - s.scales.noise:
                    return jump_to_trial(s)
            blocked = s.step.clipped or (j and blocked)
        length *= 0.25
        if -m.least * length * length < s.scales.noise:
            break
    return SADDLE if m.least < -1e-4 and not blocked and attempt > 2 else 0


cdef int check_hessian(Solve* s) noexcept nogil:
    """`check_curvature` from a solve in the natural metric, which is left loaded unless the point moves."""
    cdef LinearSolver* solver = s.system.solver
    copy_point(s.space, &s.spare, &s.here)
    if not evaluate_point(s.evaluator, HESSIAN, &s.spare):
        return 0
    load_system(&s.system, &s.spare, HESSIAN, s.bounds.held)
    s.system.solver.factor(&s.system, 0, NULL)
    if s.system.least < 0 and is_doubtful(&s.system):
        s.system.solver.refine(&s.system, 0, NULL)
    verdict = check_curvature(s)
    if verdict != MOVED:
        load_system(&s.system, &s.here, s.metric, s.bounds.held)
        s.system.solver = solver
    return verdict


cdef bint has_underflowed(Solve* s) noexcept nogil:
    """Whether the model's values or derivatives are so small, yet not zero, that their squares vanish."""
    cdef double magnitude = s.here.magnitude
    for j in range(s.d if s.problem.squares else 0):
        if magnitude < DBL_MIN and 0 < fabs(s.here.coordinates[j]) * s.system.scale[j] < 1e-140:
            return True
        if s.here.name == NATURAL and diagonal_entry(&s.system, &s.here, j) < DBL_MIN and not s.bounds.held[j]:
            if fabs(s.here.g[j] * s.here.coordinates[j]) > 1e-12 * magnitude:
                return True
    return False


cdef int certify(Solve* s) noexcept nogil:
    """CONVERGED, MOVED or a failure, at a point whose decrement is negligible."""
    cdef bint exact = s.problem.squares and s.here.f <= 100 * s.scales.floor  # Nothing is lower than a perfect fit.
    cdef bint suspect = s.metric == NATURAL and not exact and may_be_saddle(s)
    cdef double least = s.system.least
    memset(s.certificate.marks, UNMARKED, s.d)
    if has_underflowed(s):
        return TOO_SMALL
    verdict = check_edge(s) or check_null_space(s, exact)
    if not exact:
        if verdict == 0 and (s.metric == HESSIAN or suspect):
            verdict = check_hessian(s) if suspect else check_curvature(s)
        if verdict == 0 or verdict == SADDLE:  # A saddle with no way out may be a plateau.
            verdict = check_weak(s) or verdict
        if verdict == 0 and has_long_steps(s):
            verdict = probe(s, s.certificate.probe, True, UNDETERMINED)
        verdict = verdict or check_growth(s, least)
    return verdict or check_insensitive(s, exact) or CONVERGED
