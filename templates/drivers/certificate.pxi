# Whether a point at which the steps have ended is a minimum that the data determine. The checks only choose
# the directions that are in doubt, at next to no cost; `follow` then asks f itself. Each gives 0 if it finds
# nothing, MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    MOST_WEAK = 16          # Parameters to follow. More are weak only by chance, or for one reason.
    MOST_DIRECTIONS = 4     # The first is a mixture of all that lack curvature.
    FEW = 8                 # Parameters. With more, a long walk costs as much as hundreds of solves.
    LONG_SOLVE = 30         # Iterations, next to which a Hessian is cheap
    MOST_COMPARED = 200     # Parameters whose paths are compared in pairs

cdef double WEAK = 1e-11            # Of the reference: the most effect that an exponential tail has when it stops
cdef double FAR = 4096              # A parameter's growth that is no mere correction of its start
cdef double PLATEAU = 0.02          # Of its size: a parameter that can move further is undetermined.
cdef double TAKES_PART = 1e-6       # Of a direction's scaled length: smaller entries are its rounding error.
cdef double CLEAR_PIVOT = 1e-3      # A direction with more curvature is no weaker than its parameters are.
cdef double HESSIAN_BLUR = 1e-7     # The slope that remains gives a level valley this much scaled curvature.
cdef double UNSETTLED = 1.2         # A regular metric changes by a far smaller factor in the last step.
cdef double INFLATED = 1e8          # Of the reference: more effect than a regular metric gives a parameter's path
cdef double UNDERFLOWS = 1e-140     # The square of a residual this small leaves no digits for the tolerance.

cdef enum: OPEN, SETTLED, REDUNDANT  # Of a parameter: not yet judged; held or followed; followed along a level valley

cdef struct Certificate:
    char* marks         # What it found about each parameter
    char* state
    char* is_sound      # Whether each seems weak only because its estimate is zero
    double* direction   # The one in doubt
    Point last          # The furthest point of a walk at which f had not risen
    double* leg         # The step that led there


cdef Certificate* new_certificate(Arena* arena, Space space) except NULL:
    cdef Certificate* c = <Certificate*>allocate(arena, sizeof(Certificate))
    c.marks, c.direction, c.leg = <char*>allocate(arena, 3 * space.d), doubles(arena, space.d), doubles(arena, space.d)
    c.state, c.is_sound = c.marks + space.d, c.marks + 2 * space.d
    allocate_point(&c.last, arena, space, 0)
    return c


cdef inline double faint(Solve* s) noexcept nogil:
    return WEAK * s.scales.reference + ABRUPT * s.scales.noise


cdef inline double effect(Solve* s, Py_ssize_t j) noexcept nogil:
    """How much the metric says that f changes, if this parameter alone moves by its own size."""
    return (s.system.scale[j] * size_of(s, j)) ** 2


cdef inline bint is_weak(Solve* s, Py_ssize_t j) noexcept nogil:
    return effect(s, j) <= faint(s) and not (s.certificate.state[j] or s.certificate.is_sound[j])


cdef inline bint has_symmetry(Solve* s, System* m) noexcept nogil:
    """Whether a metric of many parameters has been singular all along. To follow that would show nothing."""
    return s.d > FEW and not s.newton.was_regular and fabs(m.least) <= m.cutoff


cdef void mark_along(Solve* s, const double* v, char mark) noexcept nogil:
    cdef double least = TAKES_PART * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        if fabs(v[j]) * s.system.scale[j] > least:
            s.certificate.marks[j] = mark


cdef bint rises_at(Solve* s, double length) noexcept nogil:
    """Along the direction in doubt, with nothing adapting."""
    place_trial(s, length, s.certificate.direction)
    return not evaluate_trial(s) or s.trial.f > s.here.f + resolution(s)


cdef int follow(Solve* s, Py_ssize_t j, bint weak) noexcept nogil:
    """Judge the direction in doubt by f on both sides, as parameter j moves and the rest adapt."""
    c, x, size, start = s.certificate, s.here.coordinates[j], span_of(s, j), fabs(s.start.coordinates[j]) or 1
    cdef bint has_grown = fabs(x) > FAR * start, is_bounded = is_on_bound(&s.bounds, s.here.coordinates, j)
    # A weak parameter is sought only nearby, since a solve is local, unless a bound has put it where it is.
    cdef double reach = 1 if s.d > FEW else 1 / RESOLUTION if is_bounded else 1 if weak else FAR * FAR
    cdef double extent = max(size, natural_length(s, j)), smallest = start if has_grown else fabs(x)
    cdef Walk inward = walk(s, j, -copysign(1, x), reach * extent, smallest / clip(reach, 10, FAR)), outward = inward
    cdef bint has_limit = inward.is_shrinking and (weak or has_grown or inward.end == RISE), has_ends
    if inward.end != LOWER:
        outward = walk(s, j, copysign(1, x), max(sqrt(FAR) * size * has_limit, reach * extent), 0)
    if outward.end == LOWER or (has_limit and outward.end == BOUND and outward.reach):
        verdict, s.bounds.pinned[j] = jump(s, &c.last), AT_LIMIT * (outward.end == BOUND)
        return verdict
    if has_limit and outward.end == LEVEL:
        for i in range(s.d):
            c.marks[i] = RUNS_OFF if i == j or fabs(c.last.coordinates[i]) > 2 * size_of(s, i) > 0 else c.marks[i]
        return cross_infinity(s, j, &c.last) or DIVERGED
    reach, c.state[j] = max(inward.reach, outward.reach), SETTLED
    if not weak and reach > PLATEAU * extent:
        # Redundancy has no end, and the natural metric always shows it. A peak shrunk onto one row is not that.
        has_ends = (inward.is_shrinking or outward.end == ABRUPT_RISE) and (
            has_grown or (s.newton.was_regular and s.problem.first_metric == NATURAL and not is_perfect(s))
        )
        c.state[j] = REDUNDANT
        mark_along(s, c.direction, WITHOUT_EFFECT if has_ends else UNDETERMINED)
        return NO_EFFECT if has_ends else 0
    if weak and reach > PLATEAU * (extent if (reach * s.system.scale[j]) ** 2 > resolution(s) / ABRUPT else size):
        has_ends = inward.end == outward.end == ABRUPT_RISE
        set_zero(c.direction, s.d)
        c.direction[j] = 0.5 * size
        c.marks[j] = UNDETERMINED if has_ends or (rises_at(s, 1) and rises_at(s, -1)) else WITHOUT_EFFECT
    return 0


cdef int follow_direction(Solve* s) noexcept nogil:
    """By the parameter that changes most for its size, and above all by one that has grown or is not an amplitude."""
    cdef Py_ssize_t j, leader = -1
    v = s.certificate.direction
    cdef double best = 0, least = sqrt(TAKES_PART) * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        score = fabs(v[j]) / size_of(s, j) * (1 + log1p(fabs(s.here.coordinates[j] / (s.start.coordinates[j] or 1))))
        score *= 1 if s.problem.amplitude[j] else LONGEST_STRIDE
        if fabs(v[j]) * s.system.scale[j] > least and score > best and not s.certificate.state[j]:
            leader, best = j, score
    return follow(s, leader, False) if leader >= 0 else 0


cdef int excuse_silenced(Solve* s) noexcept nogil:
    """A rate has no effect while its amplitude is held at zero. Another rate may set that free, though."""
    cdef bint presses, silences, found = False
    c, v, scale = s.certificate, s.certificate.direction, s.system.scale
    for j in range(s.d):
        presses = fabs(s.here.g[j]) * span_of(s, j) > NEGLIGIBLE * unit_of_f(s)
        silences = s.bounds.held[j] and scale[j] and (s.here.coordinates[j] == 0 if s.bounds.fixed[j] else presses)
        v[j] = copysign(NUDGE * sqrt(s.here.magnitude or 1) / scale[j], s.here.g[j]) if silences else 0
    plus(s.space, &s.trial, &s.here, 1, v, NULL)
    for j in range(s.d if s.bounds.any and evaluate_trial(s) else 0):
        if scale[j] == 0 and not c.state[j] and fabs(s.trial.g[j]) > FAR * fabs(s.here.g[j]):
            c.marks[j], c.state[j], found = UNDETERMINED, SETTLED, True
        v[j] *= not s.bounds.fixed[j]
    if found and s.d <= MOST_RETRIED and (verdict := try_from(s, &s.here, v, 0, s.bounds.held)):
        return verdict
    for j in range(s.d if found and s.d <= FEW else 0):
        set_zero(v, s.d)
        v[j] = s.here.coordinates[j] or 1
        if c.marks[j] and walk(s, j, copysign(1, v[j]), FAR * FAR * span_of(s, j), 0).end == LOWER:
            return jump(s, &c.last)
    return 0


cdef void excuse_unread(Solve* s) noexcept nogil:
    """An array may have entries that no row reads."""
    c, v, scale, offset = s.certificate, s.certificate.direction, s.system.scale, s.evaluator.offset
    for k in range(s.evaluator.variables):
        alive = dot(scale + offset[k], scale + offset[k], offset[k + 1] - offset[k])
        for j in range(offset[k], offset[k + 1]):
            v[j] = fabs(pseudorandom(j)) * (s.here.coordinates[j] or 1) if alive and not (scale[j] or c.state[j]) else 0
    for length in (-FAR, -1.0, 1.0, FAR):
        if place_trial(s, length, v) and not (evaluate_trial(s) and fabs(s.trial.f - s.here.f) <= s.scales.noise):
            return
    for j in range(s.d):
        if v[j]:
            c.marks[j], c.state[j] = UNDETERMINED, SETTLED


cdef void excuse_zeros(Solve* s) noexcept nogil:
    """An estimate of zero has no size, and so seems weak. It is sound if its slope grows as the metric says."""
    v, is_sound, m = s.certificate.direction, s.certificate.is_sound, &s.system
    for j in range(s.d):
        v[j] = is_weak(s, j) * (sqrt(ABRUPT * resolution(s)) or UNDERFLOWS) * pseudorandom(j) * m.inverse_scale[j]
    if place_trial(s, 1, v) and evaluate_trial(s):
        m.solver.multiply(m, s.step.taken, v)
        for j in range(s.d):
            is_sound[j] = 2 * fabs(s.trial.g[j] - s.here.g[j] - v[j]) < fabs(s.step.taken[j]) * m.scale[j] ** 2


cdef Py_ssize_t find_weakest(Solve* s) noexcept nogil:
    """Or -1. The direction is that of all the weak, as they may run off together or have an effect only so."""
    cdef Py_ssize_t j, weakest = -1
    for j in range(s.d):
        s.certificate.direction[j] = s.here.coordinates[j] or pseudorandom(j) if is_weak(s, j) else 0
        if s.certificate.direction[j] and (weakest < 0 or effect(s, j) < effect(s, weakest)):
            weakest = j
    return weakest


cdef bint have_run_off(Solve* s) noexcept nogil:
    """Whether f rises the way that the weak came, and is level beyond. In a walk, others may take over."""
    v, marks = s.certificate.direction, s.certificate.marks
    for j in range(s.d):
        v[j] = travel(s, j) if effect(s, j) <= faint(s) else 0
    if rises_at(s, 1) or not rises_at(s, DYING - 1):
        return False
    for j in range(s.d):
        marks[j] = RUNS_OFF if v[j] else marks[j]
    return True


cdef int check_weak(Solve* s) noexcept nogil:
    """Follow the parameters that f hardly depends on."""
    cdef Py_ssize_t j, followed = 0
    cdef bint is_dead = False
    marks = s.certificate.marks
    if find_weakest(s) < 0:
        return 0
    if verdict := excuse_silenced(s):
        return verdict
    excuse_unread(s)
    excuse_zeros(s)
    while (j := find_weakest(s)) >= 0 and (followed < MOST_WEAK or not (is_dead or s.system.scale[j])):
        if verdict := follow(s, j, True) or s.clock.stop:
            return verdict
        if marks[j] == WITHOUT_EFFECT and not is_dead and have_run_off(s):
            return DIVERGED
        followed, is_dead = followed + 1, is_dead or marks[j] == WITHOUT_EFFECT
    for j in range(s.d if is_dead else 0):
        if marks[j] == WITHOUT_EFFECT or is_weak(s, j):
            marks[j] = UNDETERMINED if is_perfect(s) else WITHOUT_EFFECT
    return NO_EFFECT if is_dead and not is_perfect(s) else 0


cdef inline bint may_be_inflated(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    for j in range(s.d if has_own_unit(s) and s.here.name == NATURAL and s.iterations else 0):
        if fabs(s.here.g[j]) * size_of(s, j) > NUDGE and not s.bounds.held[j] and (
            s.system.scale[j] ** 2 > UNSETTLED * diagonal_entry(&s.system, &s.trial, j)
            or (s.system.scale[j] * travel(s, j)) ** 2 > INFLATED * s.scales.reference
        ):
            return True
    return False


cdef int check_step(Solve* s) noexcept nogil:
    """The steps to a regular minimum die away, Newton's very fast, and f rises beyond it as the metric says."""
    cdef double decrement = s.newton.decrement, rise = max(NUDGE**2 * unit_of_f(s), ABRUPT * s.scales.noise)
    cdef bint is_doubted = has_long_steps(s) or (s.here.name == HESSIAN and s.newton.is_slow)
    if (s.newton.has_stalled or may_be_inflated(s)) and place_trial(s, sqrt(2 * rise / decrement), s.step.direction):
        if not evaluate_trial(s):
            mark_along(s, s.step.direction, AT_EDGE)
            return EDGE
        if s.step.clipped and s.trial.f < s.here.f:  # The edge is a bound.
            return jump(s, &s.trial)
        is_doubted |= not (s.step.clipped or s.trial.f - s.here.f > DYING * rise)
    if not is_doubted or s.problem.linear or (s.here.name == HESSIAN and has_symmetry(s, &s.system)):
        return 0
    copy(s.certificate.direction, s.step.direction, s.d)
    return follow_direction(s)


cdef bint find_flat_direction(Solve* s, System* m) noexcept nogil:
    """One along which the metric curves downward, or too little to be seen within the parameters' sizes."""
    cdef double least = m.solver.least_pivot(m, -HESSIAN_BLUR) if m.metric == HESSIAN else m.least, longest = 0
    v = s.certificate.direction
    if least > (-HESSIAN_BLUR if m.solver.is_iterative else CLEAR_PIVOT):
        return False
    for j in range(s.d):
        v[j] = pseudorandom(j) * m.inverse_scale[j]
    if least >= -HESSIAN_BLUR and m.solver.null_part(m, v):
        return True
    m.solver.least_direction(m, v)
    for j in range(s.d):
        longest = max(longest, fabs(v[j]) / size_of(s, j) if v[j] else 0)
    cdef bint is_blurred = m.metric == HESSIAN and least < HESSIAN_BLUR
    return not s.problem.linear and (is_blurred or least < faint(s) * longest**2)


cdef int check_curvature(Solve* s, int metric) noexcept nogil:
    """Follow the metric's flat directions. After each, it is factored again without the parameter that led."""
    cdef System* m = &s.system
    for turn in range(MOST_DIRECTIONS if s.d <= FEW and not s.problem.linear else 1):
        if turn or metric != s.metric or may_hide_zero(m) or memcmp(s.bounds.held, s.certificate.state, s.d):
            m = factor_aside(s, metric, s.certificate.state)
        if m == NULL or not find_flat_direction(s, m):
            break
        if s.problem.linear or has_symmetry(s, m):
            mark_along(s, s.certificate.direction, UNDETERMINED)
        elif verdict := follow_direction(s):
            return verdict
    return 0


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether a solve in the natural metric calls for the exact Hessian.

    Saddles repel that metric's steps, so these reach one only along a line of symmetry: some parameter stays
    where it began, or two move alike.
    """
    cdef System* m = &s.system
    if s.metric != NATURAL or s.problem.linear or m.solver.is_iterative or is_perfect(s):
        return False
    if not 2 <= s.iterations <= LONG_SOLVE or m.least < DOUBTFUL_PIVOT or s.problem.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if not s.bounds.held[i] and (travel(s, i) * m.scale[i]) ** 2 <= RESOLUTION * s.scales.reference:
            return True
        for j in range(i if s.d <= MOST_COMPARED and not s.bounds.held[i] else 0):
            if fabs(fabs(travel(s, j) / travel(s, i)) - 1) <= HALF_THE_DIGITS:
                return True
    return False


cdef int certify(Solve* s, int status) noexcept nogil:
    """That status, with which the steps ended, unless a closer look gives another or MOVED."""
    c, m = s.certificate, &s.system
    for j in range(s.d):
        c.marks[j], c.state[j], c.is_sound[j] = UNMARKED, s.bounds.held[j], False
        if c.state[j] and not (s.bounds.fixed[j] or s.bounds.pinned[j]):  # A bound that f does not press holds nothing.
            c.state[j] = not s.newton.is_noise[j] and fabs(s.here.g[j]) * span_of(s, j) > faint(s)
        if s.problem.squares and (  # Values or derivatives so small, yet not zero, that their squares vanish
            (s.here.magnitude < DBL_MIN and 0 < fabs(s.here.coordinates[j]) * m.scale[j] < UNDERFLOWS)
            or (s.here.name == NATURAL and diagonal_entry(m, &s.here, j) < DBL_MIN and not s.bounds.held[j]
                and fabs(s.here.g[j] * s.here.coordinates[j]) > RESOLUTION * s.here.magnitude)
        ):
            return TOO_SMALL
    # A fit passes for perfect by the size of its derivatives, and beside a pole those are as large. So ask f.
    if status == CONVERGED and s.newton.decrement > NEGLIGIBLE * unit_of_f(s):
        if shake(s, &s.here, s.here.name, 1) and s.spare.f < DYING * s.here.f:
            return jump(s, &s.spare)
    if s.newton.has_stalled or s.evaluator.evaluations > LONG_SOLVE:
        if (rounding := rounding_of_f(s, &s.here)) > max(ABRUPT * s.scales.noise, negligible(s)):
            s.newton.decrement = 2 * rounding
            return IMPRECISE
    if has_faded(s) and not s.problem.squares:  # What is left of f may be the cancellation of larger terms.
        s.scales.noise += DBL_EPSILON * weighted_norm(m.scale, s.here.coordinates, s.d) ** 2
    return status if s.bundle.is_vertex else (
        check_step(s) or check_weak(s) or check_curvature(s, s.metric)
        or (check_curvature(s, HESSIAN) if may_be_saddle(s) else 0) or status
    )
