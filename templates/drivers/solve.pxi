# The solve: a method's own approach, if it has one, then Newton or Gauss-Newton steps until a minimum is
# certified.

cdef struct Progress:
    int idle                # Steps in a row that lowered neither f nor the decrement
    int slow                # Steps in a row that converged only linearly
    int patience            # How many of those call for the Hessian
    int polishing           # Steps in the Hessian that are left before the natural metric returns
    int crawling            # Steps that gained far less than the undamped one promised
    int home                # The metric to return to
    bint resolved           # Whether the natural metric has had its say on a singular Hessian
    int remedies            # Those tried since f last fell


cdef void find_newton_step(Solve* s) noexcept nogil:
    cdef System* m = &s.system
    cdef double forcing = 0.1, radius = s.radius if is_trusting(s) else INFINITY
    if m.matrix_free:
        if s.last_decrement:
            forcing = min(forcing, max(sqrt(sqrt(s.last_decrement / (s.first_value - s.here.f or 1))), 1e-4))
        if s.met_flat_slope:  # Only an accurate step is sure to show it again.
            forcing = 1e-12
        s.decrement = descend_iteratively(
            m, s.here.g, 0, s.weight,
            Accuracy(forcing, 1e4 * s.tol * s.tol * s.reference + s.noise, radius, 4 * s.d + 20), s.direction,
        )
        s.met_flat_slope = m.guessed
        return
    s.decrement = descend_small(m, s.direction)
    if s.decrement >= 0:
        return
    factorise(m, 0, NULL)
    s.decrement = descend(m, s.direction)
    # A step that will be damped anyway need not be accurate.
    if is_doubtful(m) and (
        s.careful or m.guessed or s.decrement <= 1e-6 * s.reference + s.noise
        or not weighted_norm(s.weight, s.direction, s.d) > 1.1 * radius
    ):
        factorise_carefully(m)
        s.decrement = descend(m, s.direction)


cdef void assess(Solve* s) noexcept nogil:
    """Find the undamped step within the active set, and its decrement."""
    cdef System* m = &s.system
    cdef Py_ssize_t j
    cdef bint again = True
    hold_active(s)
    load_system(m, &s.here, s.metric, s.held)
    gauge(s, weighted_norm(m.scale, s.here.x, s.d))
    if is_trusting(s):
        update_weights(s)
    while again:
        find_newton_step(s)
        again = False
        for j in range(s.d if s.constrained else 0):
            if m.unit[j] and leaves_bounds(s, j, s.direction[j]):
                s.held[j], m.unit[j], again = True, 0, True


cdef inline bint may_be_rounding(Solve* s) noexcept nogil:
    """Rounding excuses no large decrement where f can fall without limit, as when a variance collapses."""
    if s.squares or not (s.likelihood or s.here.f < 0):
        return True
    return s.decrement <= 1e-4 * (1 if s.likelihood else s.here.magnitude)


cdef inline bint is_stationary(Solve* s) noexcept nogil:
    cdef Py_ssize_t j
    cdef double wanted = s.tol * s.tol * s.reference
    if s.system.truncated:
        return False
    if s.decrement <= s.floor and may_be_rounding(s):
        return True
    if s.metric == HESSIAN and s.system.least < 1e-5 and not s.system.matrix_free:
        return False  # Only on the very floor of a curved valley does the Hessian show whether it is level.
    if s.decrement > DBL_EPSILON * s.reference and s.tol > 1e-7 and has_long_steps(s):
        return False  # A loose tolerance must not hide a parameter that is running off.
    if s.decrement <= wanted:
        return True
    # The last step is still to be taken, and will shrink the distance as the one before did. That saves a
    # pass, where it is safe: on many rows, or if the step is tiny already.
    if not (s.decrement <= 1e4 * wanted and s.decrement * s.decrement <= wanted * s.last_decrement):
        return False
    for j in range(s.d if s.pieces < 1e4 else 0):
        if fabs(s.direction[j]) > 200 * s.tol * fabs(s.here.x[j]):
            return False
    return True


cdef bint is_stationary_within_rounding(Solve* s) noexcept nogil:
    """The test for a point from which no step leads lower."""
    cdef Py_ssize_t j
    if s.system.truncated or not may_be_rounding(s):
        return False
    if s.decrement <= max(1e-12 * s.reference, 100 * s.floor, min(s.noise, 2e-5 * s.here.magnitude)):
        return True
    for j in range(s.d):
        if not fabs(s.direction[j]) <= 1e-10 * fabs(s.here.x[j]):
            return False
    return True


cdef bint try_zeros(Solve* s) noexcept nogil:
    """Where f and some parameters tend to zero together, no relative test ever holds: go to the limit."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.probe[j] = -s.here.x[j] if s.direction[j] / s.here.x[j] < -0.02 else 0
    if not (place_trial(s, 1, s.probe) and evaluate_trial(s)) or s.trial.magnitude > 1e-6 * s.here.magnitude:
        return False
    s.rate, s.decrease = 0, s.here.f - s.trial.f
    return s.decrease >= 0


cdef bint find_lower_point(Solve* s) noexcept nogil:
    if s.here.magnitude < 1e-24 * (s.first_value - s.here.f) and try_zeros(s):
        return True
    # f cannot judge so small a step, but g will.
    if s.decrement <= s.noise and not s.system.guessed and place_trial(s, 1, s.direction):
        if evaluate_trial(s) and s.trial.f <= s.here.f + 2 * s.noise:
            s.rate, s.decrease = 1, 0
            return True
    if is_trusting(s) and not (s.system.guessed and s.system.least > -1e-13):
        return trust_region_step(s)
    s.rate = 1
    return s.decrement > 0 and search_line(s, -s.decrement, 0.1 if s.system.guessed else 0.9)


cdef bint follow_streaks(Solve* s) noexcept nogil:
    """Count the steps that do not die away. True once a likelihood has faded to nothing along them."""
    cdef Py_ssize_t j
    cdef bint running = False
    for j in range(s.d):
        if s.step[j] * s.last_step[j] > 0.7 * s.last_step[j] * s.last_step[j]:
            s.streak[j] += s.streak[j] < 100
        else:
            s.streak[j] -= (s.streak[j] + 3) >> 2
        running |= s.streak[j] >= LONG_STREAK
        s.last_step[j] = s.step[j]
    return running and s.likelihood and s.here.magnitude < 1e-12


cdef void choose_metric(Solve* s, Progress* progress, double last_decrease) noexcept nogil:
    """Large residuals or a robust loss slow the natural metric down near the minimum, but not the Hessian."""
    if s.metric != progress.home:
        progress.polishing -= 1
        if progress.polishing <= 0:
            use_metric(s, progress.home)
    elif s.metric == NATURAL and not progress.resolved:
        if 0.2 * last_decrease < s.decrease < 1e-5 * s.reference:
            progress.slow += 1
        else:
            progress.slow = max(progress.slow - 1, 0)
        if progress.slow >= progress.patience:
            progress.slow, progress.patience, progress.polishing = 0, 4 * progress.patience, 8
            use_metric(s, HESSIAN)


cdef bint needs_whitened_rows(Solve* s, Progress* progress) noexcept nogil:
    """A Hessian that seems singular may only be ill-conditioned, as with an offset in the data. QR can tell."""
    cdef System* m = &s.system
    cdef Py_ssize_t r
    if s.metric != HESSIAN or progress.resolved or not (m.has_whitened and m.spectral and m.least > -1e-9):
        return False
    for r in range(s.d):
        progress.resolved |= fabs(m.pivot[r]) < 1e-12
    if not (progress.resolved and use_metric(s, NATURAL)):
        return False
    progress.home, s.radius = NATURAL, 0
    return True


cdef inline bint is_crawling(Solve* s, Progress* progress) noexcept nogil:
    """True ever more rarely while steps gain next to nothing of what the model promises."""
    if not 0 < s.decrease < 1e-4 * s.decrement:
        return False
    progress.crawling += 1
    return progress.crawling >= 4 and progress.crawling & (progress.crawling - 1) == 0


cdef void measure_noise(Solve* s) noexcept nogil:
    """Find f's rounding error from its fourth differences, since a formula may cancel digits unseen."""
    cdef double values[8]
    cdef double largest = 0
    cdef Py_ssize_t j, k
    for j in range(s.d):
        if fabs(s.direction[j]) > 1e-3 * size_of(s, j):
            return
    for k in range(8):
        place_trial(s, (k + 1) / 64.0, s.direction)
        if not evaluate_trial(s):
            return
        values[k] = s.trial.f - s.here.f
    for k in range(4):
        largest = max(
            largest, fabs(values[k] + values[k + 4] - 4 * (values[k + 1] + values[k + 3]) + 6 * values[k + 2])
        )
    s.hidden_noise = max(s.hidden_noise, largest)


cdef int remedy_stall(Solve* s, Progress* progress) noexcept nogil:
    """Try the next way out of a point from which no step led lower. Gives 0 while there is hope."""
    progress.idle = 0
    if pin_kinks(s):
        return 0
    progress.remedies += 1
    s.radius = s.last_decrement = 0
    set_zero(s.weight, s.d)
    if progress.remedies == 1:
        s.careful = True
        measure_noise(s)
    elif progress.remedies == 2 and s.predicts:
        progress.polishing = 50
        use_metric(s, NATURAL if s.metric == HESSIAN else HESSIAN)
    elif progress.remedies > 5 or s.metric != HESSIAN or check_curvature(s) != MOVED:
        return STALLED
    return 0


cdef void take_last_step(Solve* s) noexcept nogil:
    """The step in hand is free accuracy. It needs no pass unless it changes f noticeably."""
    if s.decrement <= s.floor and s.system.least > 1e-3:
        return
    if s.iterations >= s.max_iter or not place_trial(s, 1, s.direction):
        return
    if s.decrement <= 1e-11 * s.reference and not s.clipped and is_short(s):
        copy(s.here.x, s.trial.x, s.d)
        s.here.f -= 0.5 * s.decrement
        s.iterations += 1
        report(s)
    elif evaluate_trial(s) and s.trial.f <= s.here.f + (s.noise if s.here.f else 0):
        move(s)


cdef inline bint is_short(Solve* s) noexcept nogil:
    """Whether the step is too short for the metric to change along it, or for f to leave its domain."""
    return weighted_norm(s.system.scale, s.step, s.d) <= 1e-4 * sqrt(s.reference)


cdef int converge(Solve* s) noexcept nogil:
    cdef Progress progress = Progress(0, 0, 4, 0, 0, s.first_metric, False, 0)
    cdef double last_decrease, previous = INFINITY
    cdef bint stalled = False
    cdef int status
    while not s.evaluator.stop:
        assess(s)
        if needs_whitened_rows(s, &progress):
            assess(s)
        progress.idle = progress.idle + 1 if s.decrease <= s.noise and s.decrement > 0.9 * previous else 0
        previous = s.decrement
        stalled |= progress.idle > (1 if s.decrement <= s.noise else 5)
        if is_stationary(s) or (stalled and is_stationary_within_rounding(s)):
            status = MOVED if release_pins(s) else certify(s)
            if status == CONVERGED:
                take_last_step(s)
            if status != MOVED:
                return status
            stalled, previous = False, INFINITY
        elif stalled:
            if status := remedy_stall(s, &progress):
                return status
            stalled, previous = False, INFINITY
        elif s.iterations >= s.max_iter:
            return MAX_ITER
        elif is_crawling(s, &progress) and pin_kinks(s):
            progress.crawling = 0
        else:
            last_decrease = s.decrease
            stalled = not find_lower_point(s)
            if not stalled:
                s.last_decrement = s.decrement if s.rate == 1 and not s.clipped else 0
                if s.decrease > 1e-6 * s.reference + 100 * s.noise:
                    progress.remedies = 0
                move(s)
                if follow_streaks(s) or s.here.f < -1e250:
                    return DIVERGED
                choose_metric(s, &progress, last_decrease)
    return s.evaluator.stop


cdef int name_runaways(Solve* s, int status) noexcept nogil:
    """A solve that ended while parameters were growing without limit has diverged."""
    cdef Py_ssize_t j
    cdef double limit = 1e100 if status == CONVERGED else 1e30
    cdef bint marked = False, faded = status == DIVERGED or status == NO_EFFECT
    if status == UNSTABLE or memchr(s.marks, RUNS_OFF, s.d) != NULL:
        return status
    for j in range(s.d):
        if (faded and s.streak[j] >= LONG_STREAK) or fabs(s.here.x[j]) > limit * (fabs(s.start[j]) or 1):
            s.marks[j], marked = RUNS_OFF, True
    return DIVERGED if marked else status


cdef bint begin(Solve* s, int name) noexcept nogil:
    """Forget any earlier solve, and evaluate the start."""
    cdef Py_ssize_t j
    s.iterations, s.met_flat_slope = 0, False
    s.decrease = s.last_decrement = s.hidden_noise = s.radius = s.damping = s.pieces = 0
    s.decrement, s.careful, s.constrained, s.system.rooted = NAN, False, False, False
    for j in range(s.d):
        s.here.x[j], s.last_step[j], s.weight[j] = s.start[j], 0, 0
        s.held[j] = s.pinned[j] = s.streak[j] = s.marks[j] = 0
        s.constrained |= s.fixed[j] != 0 or s.low[j] > -INFINITY or s.high[j] < INFINITY
    for j in range(s.evaluator.terms):
        s.pieces += s.evaluator.term[j].rows * s.evaluator.term[j].pieces
    if not evaluate_point(s.evaluator, name, &s.here):
        return False
    s.first_value = s.here.f
    gauge(s, 0)
    return True


cdef int run_solve(Solve* s) noexcept nogil:
    """Minimise from `start`, within `low`, `high` and `fixed`. The answer is `here`. Gives the status."""
    cdef int status = 0
    s.evaluator.evaluations, s.system.signed = 0, False
    if not begin(s, s.method_pass):
        return s.evaluator.stop or NOT_FINITE
    report(s)
    if s.method.direction != NULL:
        s.memory[0] = 0
        status = approach(s)
    if status == 0:
        status = converge(s) if use_metric(s, s.first_metric) else STALLED
    return s.evaluator.stop or name_runaways(s, status)


cdef int run_step(Solve* s, double eta) noexcept nogil:
    """One bare step from `start` to `here`, with the memory in place. Gives 0 or a status."""
    cdef double slope
    s.system.signed = True
    if not begin(s, s.method_pass):
        return s.evaluator.stop or NOT_FINITE
    if s.method.direction != NULL:
        slope = aim(s)
    else:
        s.method.textbook(s)
    if not isfinite(eta):
        eta = s.method.fixed_rate
    if isfinite(eta) or not s.method.searches:
        place_trial(s, eta if isfinite(eta) else 1, s.direction)
        if s.method.remember != NULL:
            evaluate_trial(s)
    elif not (slope < 0 and search_line(s, slope, s.method.flatness)):
        return s.evaluator.stop
    move(s)
    if s.method.remember != NULL and s.here.f < INFINITY:
        s.method.remember(s)
    return s.evaluator.stop
