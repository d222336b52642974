# Whether a point at which the steps have ended is a minimum that the data determine. The checks only choose
# the directions that are in doubt, at next to no cost; `follow` then asks f itself. Each gives 0 if it finds
# nothing, MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    MOST_WEAK = 16          # Parameters to follow. More are weak only by chance, or for one reason.
    MOST_DIRECTIONS = 4     # The first is a mixture of all that lack curvature.
    LONG_SOLVE = 30         # Iterations, next to which a Hessian is cheap
    MOST_COMPARED = 200     # Parameters whose paths are compared in pairs

cdef double WEAK = 1e-11            # Of the reference: the most that an exponential tail has left when it stops
cdef double FAR = 64                # f has a limit if it is level out to this multiple of a parameter.
cdef double PLATEAU = 0.02          # Of its size: a parameter that can move further is undetermined.
cdef double TAKES_PART = 1e-6       # Of a direction's scaled length: smaller entries are its rounding error.
cdef double LEADS = 1e-3            # The same for the parameter by which it is followed
cdef double HESSIAN_BLUR = 1e-7     # The slope that remains gives a level valley this much scaled curvature.
cdef double UNSETTLED = 1.2         # A regular metric changes by a far smaller factor in the last step.
cdef double INFLATED = 1e8          # Of the reference: no regular metric gives a parameter's path more effect.
cdef double TRIAL_SHARE = 1e-3      # Of a standard error: the distance at which a metric is tested
cdef double UNDERFLOWS = 1e-140     # The square of a residual this small leaves no digits for the tolerance.

cdef struct Certificate:
    char* marks     # What it found about each parameter
    char* settled   # Whether that is held, or has been followed
    char* is_sound


cdef Certificate* new_certificate(Arena* arena, Py_ssize_t d) except NULL:
    cdef Certificate* c = <Certificate*>allocate(arena, sizeof(Certificate))
    c.marks, c.settled = <char*>allocate(arena, d), <char*>allocate(arena, d)
    c.is_sound = <char*>allocate(arena, d)
    return c


cdef inline double effect(Solve* s, Py_ssize_t j) noexcept nogil:
    """How much the metric says that f changes, if this parameter alone moves by its own size."""
    return (s.system.scale[j] * size_of(s, j)) ** 2


cdef inline double faint(Solve* s) noexcept nogil:
    return WEAK * s.scales.reference + ABRUPT * s.scales.noise


cdef void mark_along(Solve* s, const double* v, char mark) noexcept nogil:
    cdef double least = TAKES_PART * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        if fabs(v[j]) * s.system.scale[j] > least:
            s.certificate.marks[j] = mark


cdef int follow(Solve* s, Py_ssize_t j, bint is_weak) noexcept nogil:
    """Judge the profile's direction by f on both sides, as parameter j moves and the rest adapt."""
    cdef Walk inward, outward
    cdef double sign = copysign(1, s.here.coordinates[j]), size = span_of(s, j)
    cdef double extent = max(size, natural_length(s, j))
    cdef double farthest = extent * (FAR * FAR if not is_weak else 1 / RESOLUTION if is_on_bound(&s.bounds, s.here.coordinates, j) else 1)
    last, marks = &s.profile.last, s.certificate.marks
    s.certificate.settled[j] = True
    inward = walk(s, j, -sign, farthest)
    if inward.end == LOWER:
        return jump(s, last)
    cdef bint has_grown = fabs(s.here.coordinates[j]) > FAR * FAR * (fabs(s.start.coordinates[j]) or 1)
    cdef bint has_limit = inward.is_shrinking and (is_weak or has_grown or not inward.is_abrupt)
    outward = walk(s, j, sign, max(FAR * size * has_limit, farthest))
    if outward.end == LOWER or (has_limit and outward.end == BOUND and outward.reach):
        s.bounds.pinned[j] = AT_LIMIT * (outward.end == BOUND)
        return jump(s, last)
    if has_limit and outward.end == LEVEL:
        for i in range(s.d):
            marks[i] = RUNS_OFF if i == j or fabs(last.coordinates[i]) > 2 * size_of(s, i) > 0 else marks[i]
        return cross_infinity(s, j) or DIVERGED
    reach = max(inward.reach, outward.reach)
    if is_weak and inward.end == outward.end == RISE and (reach * s.system.scale[j]) ** 2 > resolution(s) / ABRUPT:
        return 0  # The metric was right, and the estimate is merely close to zero.
    if is_weak and (reach > 0.5 * size or LEVEL in (inward.end, outward.end)):
        marks[j] = WITHOUT_EFFECT
    elif is_weak and reach > PLATEAU * size:
        marks[j] = UNDETERMINED
    elif reach > PLATEAU * extent:
        mark_along(s, s.profile.direction, UNDETERMINED)
    return 0


cdef int follow_direction(Solve* s) noexcept nogil:
    """By the parameter that changes most for its size, and above all by one that has grown."""
    cdef Py_ssize_t j, leader = -1
    cdef double* v = s.profile.direction
    cdef double score, best = 0, least = LEADS * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        growth = fabs(s.here.coordinates[j] / (s.start.coordinates[j] or 1))
        score = fabs(v[j]) / size_of(s, j) * (1 + log1p(growth))
        if fabs(v[j]) * s.system.scale[j] > least and score > best and not s.certificate.settled[j]:
            leader, best = j, score
    return follow(s, leader, False) if leader >= 0 else 0


cdef int excuse_silent(Solve* s) noexcept nogil:
    """Neither a rate whose amplitude is held at zero has an effect, nor an array's entry that no row reads."""
    cdef const Py_ssize_t* offset = s.evaluator.offset
    cdef bint silences, is_read, may_wake = False
    v, scale, marks = s.profile.direction, s.system.scale, s.certificate.marks
    for j in range(s.d):
        silences = s.bounds.held[j] and scale[j] and (s.here.coordinates[j] == 0 or not s.bounds.fixed[j])
        v[j] = copysign(TRIAL_SHARE * sqrt(s.here.magnitude or 1) / scale[j], s.here.g[j]) if silences else 0
    plus(s.space, &s.trial, &s.here, 1, v, NULL)
    cdef bint has_moved = s.bounds.any and evaluate_trial(s), is_unread = True
    copy(s.profile.step, v, s.d)
    set_zero(v, s.d)
    for k in range(s.evaluator.variables):
        is_read = dot(scale + offset[k], scale + offset[k], offset[k + 1] - offset[k]) > 0
        for j in range(offset[k], offset[k + 1]):
            if scale[j] == 0 and not s.bounds.fixed[j]:
                marks[j] = UNDETERMINED if has_moved and fabs(s.trial.g[j]) > FAR * fabs(s.here.g[j]) else UNMARKED
                may_wake |= marks[j] != UNMARKED
                v[j] = is_read * fabs(pseudorandom(j)) * (s.here.coordinates[j] or 1)
    for length in (-FAR * FAR, -0.9, 0.9, FAR * FAR):
        if is_unread and place_trial(s, length, v):
            is_unread = evaluate_trial(s) and fabs(s.trial.f - s.here.f) <= s.scales.noise
    for j in range(s.d):
        marks[j] = UNDETERMINED if is_unread and v[j] else marks[j]
        s.certificate.settled[j] |= marks[j]
        s.profile.step[j] *= not s.bounds.fixed[j]
    return try_from(s, &s.here, 0, s.bounds.held) if may_wake else 0


cdef inline bint is_weak(Solve* s, Py_ssize_t j) noexcept nogil:
    return effect(s, j) <= faint(s) and not (s.certificate.settled[j] or s.certificate.is_sound[j])


cdef void excuse_zeros(Solve* s) noexcept nogil:
    """An estimate of zero has no size, and so seems weak. It is sound if its slope grows as the metric says."""
    cdef double distance = sqrt(ABRUPT * resolution(s)) or UNDERFLOWS
    v, m = s.profile.direction, &s.system
    for j in range(s.d):
        v[j] = distance * pseudorandom(j) * m.inverse_scale[j] if is_weak(s, j) else 0
    if place_trial(s, 1, v) and evaluate_trial(s):
        m.solver.multiply(m, s.step.taken, v)
        for j in range(s.d):
            if fabs(s.trial.g[j] - s.here.g[j] - v[j]) < 0.5 * fabs(s.step.taken[j]) * m.scale[j] ** 2:
                s.certificate.is_sound[j] = True


cdef int check_weak(Solve* s) noexcept nogil:
    """Follow the parameters that f hardly depends on, the weakest first."""
    cdef Py_ssize_t j, weakest, followed = 0
    cdef bint is_dead = False, has_silent = False, has_weak = False
    marks = s.certificate.marks
    for j in range(s.d):
        has_silent |= s.system.scale[j] == 0 and not s.bounds.fixed[j]
        has_weak |= is_weak(s, j)
    if has_silent and (verdict := excuse_silent(s)):
        return verdict
    if not has_weak:
        return 0
    excuse_zeros(s)
    while not s.clock.stop:
        weakest = -1
        for j in range(s.d):  # They may run off together, or have an effect only together.
            s.profile.direction[j] = s.here.coordinates[j] or pseudorandom(j) if is_weak(s, j) else 0
            if s.profile.direction[j] and (weakest < 0 or effect(s, j) < effect(s, weakest)):
                weakest = j
        if weakest < 0 or (followed >= MOST_WEAK and (is_dead or s.system.scale[weakest])):
            break
        if verdict := follow(s, weakest, True):
            return verdict
        followed, is_dead = followed + 1, is_dead or marks[weakest] == WITHOUT_EFFECT
    cdef bint is_exact = s.problem.squares and s.here.f <= resolution(s)  # Nothing is lower than a perfect fit.
    for j in range(s.d if is_dead else 0):
        if marks[j] == WITHOUT_EFFECT or is_weak(s, j):
            marks[j] = UNDETERMINED if is_exact else WITHOUT_EFFECT
    return NO_EFFECT if is_dead and not is_exact else 0


cdef inline bint may_be_inflated(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    for j in range(s.d if s.problem.likelihood and not s.problem.squares and s.here.name == NATURAL else 0):
        diagonal = s.system.scale[j] ** 2
        if fabs(s.here.g[j]) * size_of(s, j) > TRIAL_SHARE and not s.bounds.held[j] and (
            diagonal > UNSETTLED * diagonal_entry(&s.system, &s.trial, j)
            or diagonal * travel(s, j) ** 2 > INFLATED * s.scales.reference
        ):
            return s.iterations > 0
    return False


cdef int check_step(Solve* s, bint has_stalled) noexcept nogil:
    """The steps to a regular minimum die away, and f rises beyond it as the metric says."""
    cdef double decrement = s.newton.decrement, rise = max(TRIAL_SHARE**2 * unit_of_f(s), ABRUPT * s.scales.noise)
    cdef bint is_doubted = has_long_steps(s) or converges_slowly(s)
    if (has_stalled or may_be_inflated(s)) and place_trial(s, sqrt(2 * rise / decrement), s.step.direction):
        if not evaluate_trial(s):
            mark_along(s, s.step.direction, AT_EDGE)
            return EDGE
        if s.step.clipped and s.trial.f < s.here.f:  # The edge is a bound.
            return jump(s, &s.trial)
        is_doubted |= not (s.step.clipped or s.trial.f - s.here.f > 0.1 * rise)
    if not is_doubted or s.problem.linear:
        return 0
    copy(s.profile.direction, s.step.direction, s.d)
    return follow_direction(s)


cdef bint find_flat_direction(Solve* s, System* m) noexcept nogil:
    """One along which the metric curves downward, or too little to be seen within the parameters' sizes."""
    cdef double least = m.solver.least_pivot(m, -HESSIAN_BLUR) if m.metric == HESSIAN else m.least, longest = 0
    v = s.profile.direction
    if least > (-HESSIAN_BLUR if m.solver.is_iterative else LEADS):
        return False
    for j in range(s.d):
        v[j] = pseudorandom(j) * m.inverse_scale[j]
    if least >= -HESSIAN_BLUR and m.solver.null_part(m, v):
        return True
    m.solver.least_direction(m, v)
    for j in range(s.d):
        longest = max(longest, fabs(v[j]) / size_of(s, j) if v[j] else 0)
    return least < faint(s) * longest**2 or (m.metric == HESSIAN and least < HESSIAN_BLUR)


cdef int check_curvature(Solve* s, int metric) noexcept nogil:
    """Follow the metric's flat directions. After each, it is factored again without the parameter that led."""
    cdef System* m = &s.system
    for turn in range(MOST_DIRECTIONS):
        if turn or metric != s.metric:
            if (second := second_solve(s)) == NULL:
                break
            copy_point(s.space, &second.here, &s.here)
            if not evaluate_point(s.evaluator, metric if s.problem.stores_metric else GRADIENT, &second.here):
                break
            m = &second.system
            load_system(m, &second.here, metric, s.certificate.settled)
            m.solver.factor(m, 0, NULL)
            if is_doubtful(m):
                m.solver.refine(m, 0, NULL)
        if not find_flat_direction(s, m):
            break
        if s.problem.linear:  # Its valleys are straight.
            mark_along(s, s.profile.direction, UNDETERMINED if m.least <= m.cutoff else UNMARKED)
            break
        if (verdict := follow_direction(s)) or s.d > 32:
            return verdict
    return 0


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether a solve in the natural metric calls for the exact Hessian.

    Saddles repel that metric's steps, so these reach one only along a line of symmetry: some parameter stays
    where it began, or two move alike.
    """
    cdef System* m = &s.system
    if s.metric != NATURAL or s.problem.linear or m.solver.is_iterative:
        return False
    if s.problem.squares and s.here.f <= resolution(s):
        return False
    if s.iterations > LONG_SOLVE or s.iterations < 2 or m.least < DOUBTFUL_PIVOT or s.problem.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if s.bounds.held[i]:
            continue
        distance = fabs(travel(s, i))
        if (distance * m.scale[i]) ** 2 <= RESOLUTION * s.scales.reference:
            return True
        for j in range(i if s.d <= MOST_COMPARED else 0):
            if fabs(fabs(travel(s, j)) - distance) <= HALF_THE_DIGITS * distance:
                return True
    return False


cdef bint has_underflowed(Solve* s) noexcept nogil:
    """Whether the model's values or derivatives are so small, yet not zero, that their squares vanish."""
    cdef double magnitude = s.here.magnitude
    for j in range(s.d if s.problem.squares else 0):
        if magnitude < DBL_MIN and 0 < fabs(s.here.coordinates[j]) * s.system.scale[j] < UNDERFLOWS:
            return True
        if s.here.name == NATURAL and diagonal_entry(&s.system, &s.here, j) < DBL_MIN and not s.bounds.held[j]:
            if fabs(s.here.g[j] * s.here.coordinates[j]) > RESOLUTION * magnitude:
                return True
    return False


cdef int certify(Solve* s, int status) noexcept nogil:
    """That status, with which the steps ended, unless a closer look gives another or MOVED."""
    for j in range(s.d):
        s.certificate.marks[j], s.certificate.settled[j], s.certificate.is_sound[j] = UNMARKED, s.bounds.held[j] and not s.newton.is_noise[j], False
    if not s.problem.squares and s.here.magnitude < RESOLUTION**2 * (s.scales.first_value - s.here.f):
        s.scales.noise += DBL_EPSILON * weighted_norm(s.system.scale, s.here.coordinates, s.d) ** 2
    if has_underflowed(s):
        return TOO_SMALL
    if s.bundle.is_vertex:
        return status
    return (
        check_step(s, s.newton.has_stalled) or check_weak(s) or check_curvature(s, s.metric)
        or (check_curvature(s, HESSIAN) if may_be_saddle(s) else 0) or status
    )
