# A walk along a valley: one parameter is moved ever further, and after each leg f is minimised over the rest.

cdef enum:
    MOST_LEGS = 48          # Enough to come back from 10³⁰
    LEG_ITERATIONS = 30     # A leg ends close to the valley's floor.

cdef double NUDGE = 1e-3            # Of a parameter's size: a cubic term already shows, and no barrier is jumped.
cdef double LONGEST_STRIDE = 30     # From one leg to the next: a quadratic rise grows by less than ABRUPT.
cdef double SHORTEST_STRIDE = 1.2   # An exponential tail, too, then grows by less than ABRUPT.
cdef double NEAR_STRIDE = 4         # Around the parameter's own size, lest a breakpoint step over all the data
cdef double ABRUPT = 1e4            # A rise of so many resolutions ends a level stretch without warning.

cdef enum End:
    LEVEL, LOWER, RISE, ABRUPT_RISE, BOUND

cdef struct Walk:
    End end
    double reach        # How far f stayed level
    bint is_shrinking   # Whether it ended on the way to zero, before the parameter was as small as at the start


cdef double profile_at(Solve* s, Solve* second, Py_ssize_t j, double target, double nudge) noexcept nogil:
    """The least rise of f with parameter j there, or 0 if that cannot be told from none."""
    c, x, step = s.certificate, s.certificate.last.coordinates, s.newton.work
    cdef double share = (target - x[j]) / c.leg[j], power = log(target / x[j]) / log1p(-c.leg[j] / x[j])
    second.here.f = INFINITY
    for guess in range(3):  # The valley may be straight, a power law, or along this parameter alone.
        for i in range(s.d):
            curved = x[i] * expm1(power * log1p(-c.leg[i] / x[i])) if guess == 1 else NAN
            step[i] = 0 if guess == 2 else curved if isfinite(curved) else share * c.leg[i]
            step[i] += nudge * pseudorandom(i) * min(natural_length(s, i), fabs(x[i]))
            second.bounds.fixed[i] = s.bounds.fixed[i] or c.state[i] == REDUNDANT or i == j
            step[i] = target - x[j] if i == j else 0 if second.bounds.fixed[i] else step[i]
        plus(s.space, &second.trial, &c.last, 1, step, &s.bounds)
        if evaluate_point(s.evaluator, s.here.name, &second.trial) and second.trial.f < second.here.f:
            second.here, second.trial = second.trial, second.here
        if second.here.f <= s.here.f + resolution(s) + nudge * s.scales.reference:
            break
    if second.here.f == INFINITY:
        return INFINITY
    descend_from_here(second, s.metric, s.scales.first_value)
    rise, blur = second.here.f - s.here.f, max(resolution(s), NOISE_MARGIN * second.scales.noise)
    if rise < -blur:
        return rise if rise < -NOISE_MARGIN * rounding_of_f(s, &second.here) else 0
    return rise if rise > blur + (0 if second.system.guessed else second.newton.decrement) else 0


cdef void note_regularity(Solve* s, Solve* second) noexcept nogil:
    """Redundancy is everywhere. A metric that is regular where a walk has led shows that the model has none."""
    m = &second.system
    if not s.newton.was_regular and second.here.name == s.problem.first_metric == NATURAL and isfinite(second.here.f):
        load_system(m, &second.here, NATURAL, s.bounds.fixed)
        for i in range(s.d):
            if not (s.bounds.fixed[i] or m.scale[i] > UNDERFLOWS):  # The factor would leave it out, and seem regular.
                return
        m.solver.factor(m, 0, NULL)
        s.newton.was_regular = m.least > PLAIN_PIVOT and is_regular(m)


cdef Walk walk(Solve* s, Py_ssize_t j, double sign, double farthest, double smallest) noexcept nogil:
    """Until f rises, or has been level for that far. Towards zero it first goes by factors, to `smallest`."""
    cdef Solve* second = second_solve(s, LEG_ITERATIONS, 0)
    c, x, natural = s.certificate, s.here.coordinates[j], natural_length(s, j) or INFINITY
    cdef bint shrinking = sign * x < 0
    cdef Walk found = Walk(LEVEL, 0, shrinking)
    cdef double unit = fabs(x) or min(span_of(s, j), natural), stride = LONGEST_STRIDE, lowest = 0
    cdef double gone = max(NUDGE * min(natural / unit, 1) / stride, DBL_EPSILON)
    cdef double gentle = ABRUPT * max(resolution(s), RESOLUTION * fall_so_far(s) * has_faded(s))
    copy_point(s.space, &c.last, &s.here)
    set_multiple(c.leg, sign * gone * unit / c.direction[j], c.direction, s.d)
    for _ in range(MOST_LEGS if second != NULL else 0):
        if leaves_bounds(&s.bounds, c.last.coordinates, j, sign):
            found.end, found.is_shrinking = found.end or BOUND, found.is_shrinking and found.end != LEVEL
            break
        pace = min(stride, NEAR_STRIDE) if 1 / NEAR_STRIDE <= gone < FAR else stride
        ahead = gone * pace if shrinking or lowest else min(gone * pace, farthest / unit)
        target = clip(x / (1 + ahead) if shrinking else x + sign * unit * ahead, s.bounds.low[j], s.bounds.high[j])
        rise = profile_at(s, second, j, target, NUDGE)  # That keeps the rest off a saddle, but may miss a narrow floor.
        rise = profile_at(s, second, j, target, 0) if rise > gentle else rise
        if rise > gentle:
            note_regularity(s, second)
        if s.clock.stop or (lowest and not rise < lowest):
            break
        if found.end == LEVEL and rise > gentle and found.reach and pace > SHORTEST_STRIDE:
            stride = sqrt(pace)
            continue
        if found.end == LEVEL or rise < 0:
            found.end = LOWER if rise < 0 else ABRUPT_RISE if rise > gentle else RISE if rise else LEVEL
            found.reach = found.reach if rise else fabs(target - x)
        if rise > NEGLIGIBLE * unit_of_f(s):  # A lower barrier may still hide a fall.
            break
        for i in range(s.d):
            c.leg[i] = minus(s.space, &second.here, &c.last, i)
        copy_point(s.space, &c.last, &second.here)
        gone, lowest = ahead, min(rise, 0)
        if shrinking and fabs(target) <= smallest and not lowest:  # Then on through zero
            shrinking, found.is_shrinking, gone = False, found.end != LEVEL, 2 / min(stride, NEAR_STRIDE)
        if not (shrinking or lowest) and max(gone, 1 if sign * x < 0 else 0) >= farthest / unit:
            break
    return found
