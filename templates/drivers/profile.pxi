# Following a direction in which the derivatives say little: one parameter is moved, ever further, and f is
# minimised over the rest by a second solve.

from libc.math cimport expm1, log, log1p, pow, rint

cdef enum:
    MOVED = -1              # In place of a status: a lower point was found, and the solve goes on from there.
    MOST_LEGS = 40          # Of a walk; enough to come back from 10³⁰
    LEG_ITERATIONS = 30     # A leg starts close to the valley's floor.

cdef double FIRST_LEG = 1e-3        # Of the parameter's size: a cubic term already shows, and no barrier is jumped.
cdef double LONGEST_STRIDE = 30     # From each leg to the next: a quadratic rise grows by less than ABRUPT.
cdef double SHORTEST_STRIDE = 1.1   # An exponential tail, too, then grows by less than ABRUPT.
cdef double ABRUPT = 1e4            # A rise of so many times the resolution ends a level stretch without warning.

cdef enum End:  # Of a walk
    LEVEL, LOWER, RISE, WALL, BOUND

cdef struct Walk:
    End end
    double reach        # How far f stayed level
    bint is_shrinking   # Whether it ended before the parameter was back at the size of its start
    bint is_abrupt      # Whether a rise came without warning

cdef struct Profile:
    Solve* solve        # Made when first needed
    double* direction
    Point last          # The furthest point at which f had not risen
    double* leg         # The step that led there
    double* step


cdef Profile* new_profile(Arena* arena, Space space) except NULL:
    cdef Profile* p = <Profile*>allocate(arena, sizeof(Profile))
    p.direction, p.leg, p.step = doubles(arena, space.d), doubles(arena, space.d), doubles(arena, space.d)
    allocate_point(&p.last, arena, space, 0)
    return p


cdef Solve* second_solve(Solve* s) noexcept nogil:
    """With the same problem, bounds and metric. NULL if there is no memory, which stops the first."""
    if s.profile.solve == NULL:
        with gil, <Owner>s.clock.owner:
            made = <Solve*>allocate(&(<Owner>s.clock.owner).arena, sizeof(Solve))
            prepare_solve(made, s.evaluator, (<Workspace>s.clock.owner).plan)
            s.profile.solve = made
    if (second := s.profile.solve) != NULL:
        second.problem, second.tol, second.max_iter = s.problem, sqrt(0.01 * RESOLUTION), LEG_ITERATIONS
        second.problem.first_metric, second.method.has_trust_region = s.metric, True
        second.region.stride = 0
        second.bounds.low, second.bounds.high = s.bounds.low, s.bounds.high
        memcpy(second.bounds.fixed, s.bounds.fixed, s.d)
    return second


cdef double profile_at(Solve* s, Solve* second, Py_ssize_t j, double target) noexcept nogil:
    """The least rise of f with parameter j there, or 0 if that cannot be told from none."""
    p, x = s.profile, s.profile.last.coordinates
    cdef double power = log(target / x[j]) / log1p(-p.leg[j] / x[j]), curved
    second.here.f = INFINITY
    for guess in range(3):  # The valley may be straight, a power law, or along this parameter alone.
        for i in range(s.d):
            curved = x[i] * expm1(power * log1p(-p.leg[i] / x[i])) if guess == 1 else NAN
            p.step[i] = 0 if guess == 2 else curved if isfinite(curved) else p.leg[i] * (target - x[j]) / p.leg[j]
            if not s.bounds.fixed[i]:
                p.step[i] += SHAKE * pseudorandom(i) * min(natural_length(s, i), fabs(x[i]))
        p.step[j] = target - x[j]
        plus(s.space, &second.trial, &p.last, 1, p.step, &s.bounds)
        if evaluate_point(s.evaluator, s.here.name, &second.trial) and second.trial.f < second.here.f:
            second.here, second.trial = second.trial, second.here
        if second.here.f <= s.here.f + resolution(s) + SHAKE * s.scales.reference:
            break
    if second.here.f == INFINITY:
        return INFINITY
    second.bounds.fixed[j] = True
    copy_point(s.space, &second.start, &second.here)
    forget(second, s.scales.first_value)
    second.metric, second.scales.hidden_noise = s.metric, s.scales.hidden_noise
    descend(second)
    rise, blur = second.here.f - s.here.f, max(resolution(s), NOISE_MARGIN * second.scales.noise)
    return rise if rise < -blur or rise > blur + second.newton.decrement else 0


cdef Walk walk(Solve* s, Py_ssize_t j, double sign, double farthest) noexcept nogil:
    """Until f rises, or has been level for that far. Towards zero it goes by factors, back to the start's size."""
    cdef Solve* second = second_solve(s)
    cdef Walk found = Walk(LEVEL, 0, sign * s.here.coordinates[j] < 0, True)
    p, x = s.profile, s.here.coordinates[j]
    cdef double unit = fabs(x) or min(size_of(s, j) or 1, natural_length(s, j) or INFINITY), lowest = 0
    cdef double stride = LONGEST_STRIDE, gone = FIRST_LEG * min(natural_length(s, j) / unit or 1, 1) / stride
    cdef double smallest = min(fabs(x) / max(10, min(farthest / span_of(s, j), 1e4)), fabs(s.start.coordinates[j]) or 1)
    cdef double fall = s.scales.first_value - s.here.f
    cdef bint shrinking = sign * x < 0, has_faded = s.here.magnitude < RESOLUTION * fall, abrupt
    gone = max(gone, DBL_EPSILON)
    copy_point(s.space, &p.last, &s.here)
    set_multiple(p.leg, sign * gone * unit / p.direction[j], p.direction, s.d)
    for _ in range(MOST_LEGS if second != NULL else 0):
        if leaves_bounds(&s.bounds, p.last.coordinates, j, sign):
            return Walk(LOWER if lowest else BOUND, found.reach, False, True)
        ahead = gone * stride if shrinking or lowest else min(gone * stride, farthest / unit)
        target = clip(x / (1 + ahead) if shrinking else x + sign * unit * ahead, s.bounds.low[j], s.bounds.high[j])
        rise = profile_at(s, second, j, target)
        if s.clock.stop or (lowest and not rise < lowest):
            break
        if rise > 0:
            abrupt = rise > ABRUPT * max(resolution(s), RESOLUTION * fall if has_faded else 0)
            if not (abrupt and found.reach and stride > SHORTEST_STRIDE**2):
                return Walk(RISE if rise < INFINITY else WALL, found.reach, shrinking, abrupt)
            stride = sqrt(stride)
            continue
        for i in range(s.d):
            p.leg[i] = minus(s.space, &second.here, &p.last, i)
        copy_point(s.space, &p.last, &second.here)
        gone, lowest, found = ahead, rise, Walk(LOWER if rise else LEVEL, fabs(target - x), shrinking, True)
        if shrinking and fabs(target) <= smallest and not lowest:
            shrinking, found.is_shrinking, gone = False, False, 2 / stride  # Then through zero, if the parameter is small for its effect
            if farthest <= unit:
                break
        elif not (shrinking or lowest) and gone >= farthest / unit:
            break
    return found


cdef int jump(Solve* s, const Point* point) noexcept nogil:
    """Go to a point that no model of f predicted."""
    if s.iterations >= s.max_iter:
        return MAX_ITER
    copy_point(s.space, &s.trial, point)
    if not evaluate_trial(s):
        return STALLED
    s.newton.last_decrement = 0
    set_zero(s.newton.last_step, s.d)
    reset_region(s)
    move(s)
    return MOVED


cdef int try_from(Solve* s, const Point* origin, double stride, const char* held_first) noexcept nogil:
    """Solve afresh from the profile's step beyond that point. Gives MOVED if that ends lower, and otherwise 0."""
    cdef Solve* second = second_solve(s)
    if second == NULL:
        return 0
    plus(s.space, &second.here, origin, 1, s.profile.step, &s.bounds)
    copy_point(s.space, &second.start, &second.here)
    second.metric = second.problem.first_metric = s.problem.first_metric
    if not evaluate_point(s.evaluator, second.metric if s.problem.stores_metric else GRADIENT, &second.here):
        return 0
    second.max_iter, second.region.stride = 200, stride
    for turn in range(1 if held_first == NULL else 0, 2):
        memcpy(second.bounds.fixed, s.bounds.fixed if turn else held_first, s.d)
        forget(second, second.here.f)
        descend(second)
    return jump(s, &second.here) if second.here.f < s.here.f - resolution(s) - NEGLIGIBLE * unit_of_f(s) else 0


cdef int cross_infinity(Solve* s, Py_ssize_t j) noexcept nogil:
    """A valley that follows powers of parameter j goes on where that has the other sign, as a + b·xᶜ does at c = 0."""
    x, far = s.here.coordinates, s.profile.last.coordinates
    cdef double ratio = -sqrt(fabs((s.start.coordinates[j] or 1) / x[j]))
    for i in range(s.d):
        power = rint(log(far[i] / x[i]) / log(far[j] / x[j]))
        s.profile.step[i] = x[i] * (pow(ratio, power) - 1) if isfinite(power) else 0
    return try_from(s, &s.here, 0, NULL)
