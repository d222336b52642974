# Newton or Gauss-Newton steps, until a minimum is certified.

cdef double[2] FAINT_DERIVATIVE = [1e-10, 1e-6]
cdef double JITTER = 64 * DBL_EPSILON
cdef double SHAKEN = 1e-3

cdef struct Newton:
    double decrement        # gᵀM⁻¹g
    double limit            # What that was last held to
    double last_decrement   # Before the last move, if that was a whole Newton step; else 0
    double* last_step
    bint was_regular
    bint careful            # Whether every doubtful factor is refined
    bint met_flat_slope     # Whether an iterative solve last ended on a slope without curvature
    bint has_stalled        # Whether the steps ended because none led lower
    char* is_noise          # Whether each parameter is held because its derivative is only rounding error
    double* work

cdef struct Progress:
    int idle                # Steps in a row that lowered neither f nor the decrement
    int slow                # Steps in a row that converged only linearly
    int patience            # How many of those call for the Hessian
    int polishing           # Steps in the Hessian that are left before the natural metric returns
    int crawling            # Steps that gained far less than the undamped one promised
    int home                # The metric to return to
    bint resolved           # Whether the natural metric has had its say on a singular Hessian
    int remedies            # Those tried since f last fell
    double released         # f when parameters were last let go from walls


cdef Newton* new_newton(Arena* arena, Py_ssize_t d) except NULL:
    cdef Newton* newton = <Newton*>allocate(arena, sizeof(Newton))
    newton.last_step, newton.work = doubles(arena, d), doubles(arena, d)
    newton.is_noise = <char*>allocate(arena, d)
    return newton


cdef void find_newton_step(Solve* s) noexcept nogil:
    cdef System* m = &s.system
    cdef double forcing = 0.1, radius = s.region.radius if uses_trust_region(s) else INFINITY, decisive
    if m.solver.is_iterative:
        if s.newton.last_decrement:
            forcing = sqrt(sqrt(s.newton.last_decrement / (s.scales.first_value - s.here.f or 1)))
            forcing = min(0.1, max(forcing, 1e-4))
        if s.newton.met_flat_slope:  # Only an accurate step is sure to show it again.
            forcing = 1e-12
        decisive = 1e4 * s.tol * s.tol * s.scales.reference + s.scales.noise
        m.solver.factor(m, 0, s.region.weight)
        s.newton.decrement = m.solver.solve(m, Accuracy(forcing, decisive, radius), s.step.direction)
        s.newton.met_flat_slope = m.guessed
        return
    s.newton.decrement = solve_small(m, s.step.direction)
    if s.newton.decrement >= 0:
        return
    m.solver.factor(m, 0, NULL)
    s.newton.decrement = solve_directly(m, s.step.direction)
    # A step that will be damped anyway need not be accurate.
    if is_doubtful(m) and (
        s.newton.careful or m.guessed or s.newton.decrement <= 1e-6 * s.scales.reference + s.scales.noise
        or not weighted_norm(s.region.weight, s.step.direction, s.d) > 1.1 * radius
    ):
        m.solver.refine(m, 0, NULL)
        s.newton.decrement = solve_directly(m, s.step.direction)


cdef void hold_noise(Solve* s, double extent) noexcept nogil:
    """A derivative that is only rounding error changes altogether when x does in its last digits."""
    cdef double root = sqrt(2 * s.here.magnitude), faintest = (root + extent) * FAINT_DERIVATIVE[<int>(s.metric == HESSIAN)]
    cdef bint is_doubted = False
    m, is_noise = &s.system, s.newton.is_noise
    for j in range(s.d):
        is_noise[j] = m.scale[j] * span_of(s, j) < faintest and may_move(m, j)
        is_doubted |= is_noise[j]
    if not is_doubted:
        return
    for j in range(s.d):
        s.newton.work[j] = JITTER * pseudorandom(j) * s.here.coordinates[j]
    plus(s.space, &s.spare, &s.here, 1, s.newton.work, &s.bounds)
    is_doubted = s.here.name == s.metric and evaluate_point(s.evaluator, s.metric, &s.spare)
    for j in range(s.d):
        diagonal = diagonal_entry(m, &s.here, j) if is_noise[j] and is_doubted else NAN
        is_noise[j] = isfinite(diagonal) and (
            fabs(diagonal_entry(m, &s.spare, j) - diagonal) + (s.spare.g[j] - s.here.g[j]) ** 2 / (root + HALF_THE_DIGITS * extent) ** 2
            > SHAKEN * m.scale[j] ** 2
        )
        if is_noise[j]:
            s.bounds.held[j] = s.bounds.any = True
            m.scale[j] = 0
            leave_out(m, j)


cdef void assess_point(Solve* s) noexcept nogil:
    """Find the undamped step within the active set, and its decrement."""
    cdef System* m = &s.system
    cdef bint again = True
    hold_active(&s.bounds, s.here.coordinates, s.here.g, s.d, False)
    load_system(m, &s.here, s.metric, s.bounds.held)
    extent = weighted_norm(m.scale, s.here.coordinates, s.d)
    estimate_scales(s, extent)
    if s.scales.first_extent < 0:
        s.scales.first_extent = extent
    hold_noise(s, extent)
    if uses_trust_region(s):
        update_weights(s)
    while again:
        find_newton_step(s)
        again = False
        for j in range(s.d if s.bounds.any else 0):
            if may_move(m, j) and leaves_bounds(&s.bounds, s.here.coordinates, j, s.step.direction[j]):
                s.bounds.held[j] = again = True
                leave_out(m, j)


cdef bint try_zeros(Solve* s) noexcept nogil:
    """Where f and some parameters tend to zero together, no relative test ever holds: go to the limit."""
    for j in range(s.d):
        s.newton.work[j] = -s.here.coordinates[j] if s.step.direction[j] / s.here.coordinates[j] < -0.02 else 0
    if not (place_trial(s, 1, s.newton.work) and evaluate_trial(s)) or s.trial.magnitude > 1e-6 * s.here.magnitude:
        return False
    s.step.rate, s.step.decrease = 0, s.here.f - s.trial.f
    return s.step.decrease >= 0


cdef bint find_lower_point(Solve* s) noexcept nogil:
    if s.here.magnitude < 1e-24 * (s.scales.first_value - s.here.f) and try_zeros(s):
        return True
    # f cannot judge so small a step, but g will.
    if s.newton.decrement <= s.scales.noise and not s.system.guessed and place_trial(s, 1, s.step.direction):
        if evaluate_trial(s) and s.trial.f <= s.here.f + 2 * s.scales.noise:
            s.step.rate, s.step.decrease = 1, 0
            return True
    if uses_trust_region(s) and not (s.system.guessed and s.system.least > -1e-13):
        return trust_region_step(s)
    s.step.rate = 1
    for j in range(s.d):
        s.step.rate = min(s.step.rate, stride_limit(s, j) / fabs(s.step.direction[j]))
    return s.newton.decrement > 0 and search_line(s, -s.newton.decrement, 0.1 if s.system.guessed else 0.9)


cdef void choose_metric(Solve* s, Progress* progress, double last_decrease) noexcept nogil:
    """Large residuals or a robust loss slow the natural metric down near the minimum, but not the Hessian."""
    if s.metric != progress.home:
        progress.polishing -= 1
        if progress.polishing <= 0:
            use_metric(s, progress.home)
    elif s.metric == NATURAL and not progress.resolved:
        if 0.2 * last_decrease < s.step.decrease < 1e-5 * s.scales.reference:
            progress.slow += 1
        else:
            progress.slow = max(progress.slow - 1, 0)
        if progress.slow >= progress.patience:
            progress.slow, progress.patience, progress.polishing = 0, 4 * progress.patience, 8
            use_metric(s, HESSIAN)


cdef bint needs_whitened_rows(Solve* s, Progress* progress) noexcept nogil:
    """A Hessian that seems singular may only be ill-conditioned, as with an offset in the data. QR can tell."""
    cdef System* m = &s.system
    if s.metric != HESSIAN or progress.resolved or not (m.qr.is_offered and m.least > -1e-9):
        return False
    progress.resolved = has_eigenvalue_within(m, 1e-12)
    if not (progress.resolved and use_metric(s, NATURAL)):
        return False
    progress.home, s.region.radius = NATURAL, 0
    return True


cdef inline bint is_crawling(Solve* s, Progress* progress) noexcept nogil:
    """True ever more rarely while steps gain next to nothing of what the model promises."""
    if not 0 < s.step.decrease < 1e-4 * s.newton.decrement:
        return False
    progress.crawling += 1
    return progress.crawling >= 4 and progress.crawling & (progress.crawling - 1) == 0


cdef void measure_noise(Solve* s) noexcept nogil:
    """Find f's rounding error from its fourth differences, since a formula may cancel digits unseen."""
    cdef double values[8]
    cdef double largest = 0
    for j in range(s.d):
        if fabs(s.step.direction[j]) > 1e-3 * size_of(s, j):
            return
    for k in range(8):
        place_trial(s, (k + 1) / 64.0, s.step.direction)
        if not evaluate_trial(s):
            return
        values[k] = s.trial.f - s.here.f
    for k in range(4):
        largest = max(
            largest, fabs(values[k] + values[k + 4] - 4 * (values[k + 1] + values[k + 3]) + 6 * values[k + 2])
        )
    s.scales.hidden_noise = max(s.scales.hidden_noise, largest)


cdef int remedy_stall(Solve* s, Progress* progress) noexcept nogil:
    """Try the next way out of a point from which no step led lower. Gives MOVED while there is hope."""
    progress.idle, s.newton.last_decrement = 0, 0
    if is_stationary_within(s, max(resolution(s), 100 * s.scales.floor) if progress.remedies < 2 else INFINITY):
        s.scales.hidden_noise = max(s.scales.hidden_noise, s.newton.decrement - s.scales.noise)
        return CONVERGED
    progress.remedies += 1
    reset_region(s)
    if progress.remedies == 1:
        return unblock(s, progress.released)
    if progress.remedies == 2:
        s.newton.careful = True
        measure_noise(s)
    elif progress.remedies == 3 and s.problem.predicts:
        progress.polishing = 50
        use_metric(s, NATURAL if s.metric == HESSIAN else HESSIAN)
    else:
        return IMPRECISE if s.newton.decrement <= 100 * s.scales.noise else STALLED
    return MOVED


cdef void take_last_step(Solve* s) noexcept nogil:
    """The step in hand is free accuracy. It needs no pass unless it changes f noticeably."""
    if s.newton.decrement <= s.scales.floor and s.system.least > 1e-3:
        return
    if s.iterations >= s.max_iter or not place_trial(s, 1, s.step.direction):
        return
    if s.newton.decrement <= 1e-11 * s.scales.reference and not s.step.clipped and is_short(s):
        copy_point(s.space, &s.here, &s.trial)
        s.here.f -= 0.5 * s.newton.decrement
        s.iterations += 1
        report(s)
    elif evaluate_trial(s) and s.trial.f <= s.here.f + (s.scales.noise if s.here.f else 0):
        move(s)


cdef inline bint is_short(Solve* s) noexcept nogil:
    """Whether the step is too short for the metric to change along it, or for f to leave its domain."""
    return weighted_norm(s.system.scale, s.step.taken, s.d) <= 1e-4 * sqrt(s.scales.reference)


cdef int descend(Solve* s) noexcept nogil:
    """Step until the point is stationary, which gives CONVERGED, or until that fails."""
    cdef Progress progress = Progress(0, 0, 4, 0, 0, s.problem.first_metric, False, 0, INFINITY)
    cdef double last_decrease, previous = INFINITY, checkpoint = s.here.f, lowest = INFINITY
    cdef bint stalled = False
    cdef int status
    while not s.clock.stop:
        s.bundle.is_vertex = False
        if s.here.f < -1e250:
            return DIVERGED
        assess_point(s)
        if needs_whitened_rows(s, &progress):
            assess_point(s)
        s.newton.was_regular |= s.system.least > LEADS
        if checkpoint - s.here.f > 1e-6 * s.scales.reference + 100 * s.scales.noise:
            checkpoint, progress.remedies = s.here.f, 0
        if s.here.f < lowest - s.scales.noise or not s.newton.decrement > 0.9 * previous:
            progress.idle, lowest, previous = 0, min(lowest, s.here.f), s.newton.decrement
        else:
            progress.idle += 1
        stalled |= progress.idle > (1 if s.newton.decrement <= s.scales.noise else 5)
        s.newton.has_stalled = stalled and progress.remedies > 0
        if is_stationary(s):
            status = CONVERGED
        elif stalled:
            status = remedy_stall(s, &progress)
        elif s.iterations >= s.max_iter:
            return MAX_ITER
        elif is_crawling(s, &progress):
            status = unblock(s, progress.released)
        else:
            last_decrease = s.step.decrease
            stalled = not find_lower_point(s)
            if not stalled:
                s.newton.last_decrement = s.newton.decrement if s.step.rate == 1 and not s.step.clipped else 0
                copy(s.newton.last_step, s.step.taken, s.d)
                move(s)
                choose_metric(s, &progress, last_decrease)
            continue
        stalled, previous, s.step.decrease = status != MOVED, INFINITY, 0
        if stalled:
            if (status := release_pins(s, progress.released) or status) != MOVED:
                return status
            progress.released, progress.remedies = s.here.f, 0
    return s.clock.stop


cdef int start_again(Solve* s, int attempt) noexcept nogil:
    for j in range(s.d):
        s.profile.step[j] = 0 if s.bounds.fixed[j] else RJ * pseudorandom(j + attempt * s.d) * (s.start.coordinates[j] or 1)
    return try_from(s, &s.start, RS if attempt % 2 == 0 else 1e9, NULL)


cdef int converge(Solve* s) noexcept nogil:
    cdef int status = MOVED, rescues = 0, attempts = 0
    cdef Py_ssize_t max_iter = s.max_iter, pause = s.iterations + <Py_ssize_t>INST
    while status == MOVED:
        s.max_iter = min(pause, max_iter)
        status = descend(s)
        s.max_iter = max_iter
        if status == MAX_ITER and s.iterations < max_iter:
            pause, status = 2 * s.iterations, RUNNING
        rescues += status != CONVERGED
        if status == CONVERGED or (status in (STALLED, IMPRECISE, RUNNING) and rescues <= 20):
            status = certify(s, status)
        while (status in (STALLED, IMPRECISE, DIVERGED, NO_EFFECT, EDGE, RUNNING) or (status == CONVERGED and s.newton.was_regular and memchr(s.certificate.marks, UNDETERMINED, s.d))) and attempts < RETRIES and s.method.has_trust_region and s.problem.stores_metric:
            status, attempts = start_again(s, attempts) or status, attempts + 1
        if status == RUNNING:
            status = MOVED
    if status == CONVERGED:
        take_last_step(s)
    return status
