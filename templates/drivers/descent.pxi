# Newton or Gauss-Newton steps until the point is stationary, and what is tried when they fail.

cdef enum:
    MOST_IDLE = 5           # Steps in a row that lower neither f nor the decrement; one, within rounding
    FIRST_PATIENCE = 4      # Slow or crawling steps before something else is tried
    POLISHING = 8           # Newton steps that are enough near a minimum
    LONG_POLISHING = 50     # And those that get to show whether the other metric does better

cdef double SLOW = 0.2          # Of the last fall: the Hessian pays if the next is no smaller.
cdef double CRAWL = 1e-4        # Of the decrement: a step that gains less is blocked by something.
cdef double NO_GAIN = 0.9       # Of the least decrement so far
cdef double VANISHING = 0.02    # Of a parameter: steps this long towards zero are those of x⁵⁰ or a lower power.
cdef double BOTTOMLESS = -1e250  # Below it, squares of slopes overflow.

cdef struct Progress:
    int idle                # Steps in a row that lowered neither f nor the decrement
    int slow                # Steps in a row that converged only linearly
    int patience            # How many of those call for the Hessian
    int polishing           # Steps in the Hessian that are left before the natural metric returns
    int crawling            # Steps that gained far less than the undamped one promised
    int home                # The metric to return to
    bint resolved           # Whether the natural metric has had its say on a singular Hessian
    int remedies            # Those tried since f last fell
    double released         # f when parameters were last let go from their pins


cdef bint try_zeros(Solve* s) noexcept nogil:
    """Where f and some parameters tend to zero together, no relative test ever holds: go to the limit."""
    for j in range(s.d):
        s.newton.work[j] = -s.here.coordinates[j] if s.step.direction[j] / s.here.coordinates[j] < -VANISHING else 0
    if not (place_trial(s, 1, s.newton.work) and evaluate_trial(s)) or s.trial.magnitude > NEAR * s.here.magnitude:
        return False
    s.step.rate, s.step.decrease = 0, s.here.f - s.trial.f
    return s.step.decrease >= 0


cdef bint find_lower_point(Solve* s) noexcept nogil:
    if has_faded(s) and try_zeros(s):
        return True
    # f cannot judge so small a step, but g will.
    if s.newton.decrement <= s.scales.noise and not s.system.guessed and place_trial(s, 1, s.step.direction):
        if evaluate_trial(s) and s.trial.f <= s.here.f + 2 * s.scales.noise:
            s.step.rate, s.step.decrease = 1, 0
            return True
    if uses_trust_region(s) and not (s.system.guessed and s.system.least > -10 * ELIMINATION_CUTOFF):
        return trust_region_step(s)
    s.step.rate = 1
    for j in range(s.d):
        s.step.rate = min(s.step.rate, stride_limit(s, j) / fabs(s.step.direction[j]))
    curvature = CLOSE_SEARCH if s.system.guessed else LOOSE_SEARCH
    return s.newton.decrement > 0 and search_line(s, -s.newton.decrement, curvature)


cdef void choose_metric(Solve* s, Progress* progress, double last_decrease) noexcept nogil:
    """Large residuals or a robust loss slow the natural metric down near the minimum, but not the Hessian."""
    if s.metric != progress.home:
        progress.polishing -= 1
        if progress.polishing <= 0:
            use_metric(s, progress.home)
    elif s.metric == NATURAL and not progress.resolved:
        if SLOW * last_decrease < s.step.decrease < 10 * NEAR * s.scales.reference:
            progress.slow += 1
        else:
            progress.slow = max(progress.slow - 1, 0)
        if progress.slow >= progress.patience:
            progress.slow, progress.patience, progress.polishing = 0, FIRST_PATIENCE * progress.patience, POLISHING
            use_metric(s, HESSIAN)


cdef bint needs_whitened_rows(Solve* s, Progress* progress) noexcept nogil:
    """A Hessian that seems singular may only be ill-conditioned, as with an offset in the data. QR can tell."""
    cdef System* m = &s.system
    if s.metric != HESSIAN or progress.resolved or not (m.qr.is_offered and m.least > -DOUBTFUL_PIVOT):
        return False
    progress.resolved = has_eigenvalue_within(m, RESOLUTION)
    if not (progress.resolved and use_metric(s, NATURAL)):
        return False
    progress.home, s.region.radius = NATURAL, 0
    return True


cdef inline bint is_crawling(Solve* s, Progress* progress) noexcept nogil:
    """True ever more rarely while steps gain next to nothing of what the model promises."""
    if not 0 < s.step.decrease < CRAWL * s.newton.decrement:
        return False
    progress.crawling += 1
    return progress.crawling >= FIRST_PATIENCE and progress.crawling & (progress.crawling - 1) == 0


cdef void measure_noise(Solve* s) noexcept nogil:
    """Find f's rounding error from its fourth differences, since a formula may cancel digits unseen."""
    cdef double values[8]
    cdef double largest = 0
    for j in range(s.d):
        if fabs(s.step.direction[j]) > NUDGE * size_of(s, j):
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
    if is_stationary_within(s, max(resolution(s), FORESIGHT * s.scales.floor) if progress.remedies < 2 else INFINITY):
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
        progress.polishing = LONG_POLISHING
        use_metric(s, NATURAL if s.metric == HESSIAN else HESSIAN)
    else:
        return IMPRECISE if s.newton.decrement <= NOISE_MARGIN**2 * s.scales.noise else STALLED
    return MOVED


cdef int descend(Solve* s) noexcept nogil:
    """Step until the point is stationary, which gives CONVERGED, or until that fails."""
    cdef Progress progress = Progress(0, 0, FIRST_PATIENCE, 0, 0, s.problem.first_metric, False, 0, INFINITY)
    cdef double last_decrease, previous = INFINITY, checkpoint = s.here.f, lowest = INFINITY
    cdef bint stalled = False
    cdef int status
    while not s.clock.stop:
        s.bundle.is_vertex = False
        if s.here.f < BOTTOMLESS:
            return DIVERGED
        assess_point(s)
        if needs_whitened_rows(s, &progress):
            assess_point(s)
        if checkpoint - s.here.f > NEAR * s.scales.reference + resolution(s):
            checkpoint, progress.remedies = s.here.f, 0
        if s.here.f < lowest - s.scales.noise or not s.newton.decrement > NO_GAIN * previous:
            progress.idle, lowest, previous = 0, min(lowest, s.here.f), s.newton.decrement
        else:
            progress.idle += 1
        stalled |= progress.idle > (1 if s.newton.decrement <= s.scales.noise else MOST_IDLE)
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
