# A whole solve, and a bare step.

cdef enum:
    CHEAP_PASS = 10000000   # The work of a last pass that spares error bars from reading the data again
    MOST_RETRIED = 100      # Parameters. With more, a failure is seldom the luck of the first steps.
    RETRIES = 2             # A third rescues next to nothing more.
    MOST_RESCUES = 20       # Of a solve whose steps keep failing
    OPENING_STEPS = 10      # For each parameter: together they cost about as much as a few of Newton's.

cdef double BEYOND_REASON = 1e30  # Growth that no change of units accounts for
cdef double NEAR_OVERFLOW = 1e100  # Beyond it, squares overflow or vanish, so that no certificate holds.


cdef int prepare_solve(Solve* s, Evaluator* e, plan) except -1:
    """Allocate all that a solve needs to follow a `runtime.compiled.plan.Plan`."""
    cdef Arena* arena = &(<Owner>e.clock.owner).arena
    cdef Py_ssize_t d = e.space.d, k
    s.evaluator, s.clock, s.space, s.d = e, e.clock, e.space, d
    s.problem = Problem(
        method_pass=PASS_NUMBERS[plan.method_pass], first_metric=PASS_NUMBERS[plan.metric],
        stores_metric=plan.stores_metric, keeps_metric=plan.keeps_metric, predicts=plan.predicts,
        squares=plan.squares, likelihood=plan.likelihood, linear=plan.linear,
        amplitude=<char*>allocate(arena, d), pieces=0,
    )
    for k in plan.amplitudes:
        memset(s.problem.amplitude + e.offset[k], True, e.offset[k + 1] - e.offset[k])
    allocate_bounds(&s.bounds, arena, d)
    allocate_point(&s.start, arena, s.space, 0)
    allocate_point(&s.here, arena, s.space, plan.stored_width)
    allocate_point(&s.trial, arena, s.space, plan.stored_width)
    allocate_point(&s.spare, arena, s.space, plan.stored_width)
    s.step.direction, s.step.taken = doubles(arena, d), doubles(arena, d)
    s.method, s.newton = new_method(arena, plan.recipe, d), new_newton(arena, d)
    s.region, s.certificate = new_trust_region(arena, d), new_certificate(arena, s.space)
    s.bundle = <Bundle*>allocate(arena, sizeof(Bundle))
    s.opening = new_method(arena, plan.opening, d) if plan.opening else NULL
    return prepare_system(&s.system, e, plan)


cdef int name_runaways(Solve* s, int status) noexcept nogil:
    """A solve that ended once parameters had grown beyond all reason has diverged."""
    cdef double limit = NEAR_OVERFLOW if status == CONVERGED else BEYOND_REASON
    cdef bint marked = False
    if status == UNSTABLE or memchr(s.certificate.marks, RUNS_OFF, s.d) != NULL:
        return status
    for j in range(s.d):
        if fabs(s.here.coordinates[j]) > limit * (fabs(s.start.coordinates[j]) or 1):
            s.certificate.marks[j], marked = RUNS_OFF, True
    return DIVERGED if marked else status


cdef void forget(Solve* s, double first_value) noexcept nogil:
    """Any earlier solve."""
    s.iterations, s.system.solver = 0, s.system.direct
    s.step.decrease = s.scales.hidden_noise = s.region.damping = s.region.radius = 0
    s.scales.first_value, s.scales.first_extent = first_value, -1
    s.newton.decrement = s.newton.limit = NAN
    s.newton.last_decrement, s.newton.careful, s.newton.met_flat_slope = 0, False, False
    s.newton.was_regular = s.newton.is_slow = False
    reset_bounds(&s.bounds, s.d)
    for j in range(s.d):
        s.newton.last_step[j] = s.region.weight[j] = s.certificate.marks[j] = 0


cdef bint begin(Solve* s, int name) noexcept nogil:
    """Evaluate the start."""
    copy_point(s.space, &s.here, &s.start)
    s.problem.pieces = 0
    for j in range(s.evaluator.terms):
        s.problem.pieces += s.evaluator.term[j].rows * s.evaluator.term[j].pieces
    cdef bint is_finite = evaluate_point(s.evaluator, name, &s.here)
    forget(s, s.here.f)
    estimate_scales(s, 0)
    return is_finite


cdef bint is_worth_retrying(Solve* s, int status) noexcept nogil:
    """After a failure, or where parameters have lost an effect that they had or a bound took from them."""
    if not (s.method.has_trust_region and s.d <= MOST_RETRIED):
        return False
    if status == CONVERGED:
        return (s.newton.was_regular or s.bounds.any) and memchr(s.certificate.marks, UNDETERMINED, s.d) != NULL
    return status in (STALLED, IMPRECISE, DIVERGED, NO_EFFECT, EDGE, RUNNING)


cdef int converge(Solve* s) noexcept nogil:
    """Descend until the certificate is satisfied. A long descent pauses for it too, with the status RUNNING."""
    cdef int status = MOVED, rescues = 0, retries = 0
    cdef Py_ssize_t max_iter = s.max_iter, pause = s.iterations + LONG_DESCENT if s.d <= FEW else max_iter
    while status in (MOVED, RUNNING):
        s.max_iter = min(pause, max_iter)
        status, s.max_iter = descend(s), max_iter
        if status == MAX_ITER and s.iterations < max_iter:
            pause, status = 2 * s.iterations, RUNNING
        rescues += status != CONVERGED
        if status == CONVERGED or (status in (STALLED, IMPRECISE, RUNNING) and rescues <= MOST_RESCUES):
            status = certify(s, status)
        while retries < RETRIES and is_worth_retrying(s, status):
            status, retries = start_again(s, retries) or status, retries + 1
    if status == CONVERGED:
        take_last_step(s)
    return status


cdef void leave_indefinite_start(Solve* s) noexcept nogil:
    """An indefinite Hessian says little of where to go, and a large one is dear: take secant steps first."""
    cdef Py_ssize_t max_iter = s.max_iter
    load_system(&s.system, &s.here, HESSIAN, s.bounds.fixed)
    s.system.solver.factor(&s.system, 0, NULL)
    if s.system.least < -CLEAR_PIVOT and evaluate_point(s.evaluator, GRADIENT, &s.here):
        s.method, s.opening, s.max_iter = s.opening, s.method, min(OPENING_STEPS * s.d, (max_iter + 1) // 2)
        approach(s)
        s.method, s.opening, s.max_iter = s.opening, s.method, max_iter


cdef int run_solve(Solve* s) noexcept nogil:
    """Minimise from `start`, within the bounds. The answer is `here`. Gives the status."""
    cdef int status = 0
    s.evaluator.evaluations, s.system.signed = 0, False
    if not begin(s, s.problem.method_pass):
        return s.clock.stop or NOT_FINITE
    report(s)
    if s.method.direction != NULL:
        status = approach(s)
    elif s.opening != NULL:
        leave_indefinite_start(s)
    if status == 0:
        status = converge(s) if use_metric(s, s.problem.first_metric) else STALLED
    status = s.clock.stop or name_runaways(s, status)
    if status == CONVERGED and s.problem.predicts and s.problem.keeps_metric and s.here.name != NATURAL:
        if pass_work(s.evaluator, NATURAL) < CHEAP_PASS:
            use_metric(s, NATURAL)
    return status


cdef int run_step(Solve* s, double eta) noexcept nogil:
    """One bare step from `start` to `here`, with the memory in place. Gives 0 or a status."""
    s.system.signed = True
    if not begin(s, s.problem.method_pass):
        return s.clock.stop or NOT_FINITE
    if s.method.direction != NULL:
        slope = search_direction(s)
    else:
        s.method.bare_step(s)
    if not isfinite(eta):
        eta = s.method.fixed_rate
    if isfinite(eta) or not s.method.has_line_search:
        place_trial(s, eta if isfinite(eta) else 1, s.step.direction)
        if s.method.update != NULL:
            evaluate_trial(s)
    elif not (slope < 0 and search_line(s, slope, s.method.wolfe_curvature)):
        return s.clock.stop
    move(s)
    if s.method.update != NULL and s.here.f < INFINITY:
        s.method.update(s)
    return s.clock.stop
