# The Newton or Gauss-Newton step at a point, within the active set.

cdef double LOOSEST_FORCING = 0.1, TIGHTEST_FORCING = 1e-4  # Of an iterative solve's residual, as steps converge
cdef double FULL_ACCURACY = 1e-12
cdef double NEAR = 1e-6             # Of the reference: below this decrement, steps are about digits.
cdef double FAINT_DERIVATIVE = 1e-10, FAINT_CURVATURE = 1e-6  # Of the model's size: either may be rounding error.
cdef double SHAKE = 64 * DBL_EPSILON  # Of x: enough to change every rounding
cdef double SHAKEN = 1e-3           # Of a diagonal entry: a real one changes a billion times less with that.

cdef struct Newton:
    double decrement        # gᵀM⁻¹g
    double limit            # What that was last held to
    double last_decrement   # Before the last move, if that was a whole Newton step; else 0
    double* last_step
    bint careful            # Whether every doubtful factor is refined
    bint met_flat_slope     # Whether an iterative solve last ended on a slope without curvature
    bint is_slow            # Whether the last whole steps that rounding left alone converged only linearly
    bint was_regular        # Whether the metric was clearly not singular at any point so far
    bint has_stalled        # Whether the steps ended because no remedy led lower
    char* is_noise          # Whether each parameter is held because its derivative is only rounding error
    double* work


cdef Newton* new_newton(Arena* arena, Py_ssize_t d) except NULL:
    cdef Newton* newton = <Newton*>allocate(arena, sizeof(Newton))
    newton.last_step, newton.work = doubles(arena, d), doubles(arena, d)
    newton.is_noise = <char*>allocate(arena, d)
    return newton


cdef void find_newton_step(Solve* s) noexcept nogil:
    cdef System* m = &s.system
    cdef double forcing = LOOSEST_FORCING, radius = s.region.radius if uses_trust_region(s) else INFINITY, decisive
    if m.solver.is_iterative:
        if s.newton.last_decrement:
            forcing = sqrt(sqrt(s.newton.last_decrement / (fall_so_far(s) or 1)))
            forcing = clip(forcing, TIGHTEST_FORCING, LOOSEST_FORCING)
        if s.newton.met_flat_slope:  # Only an accurate step is sure to show it again.
            forcing = FULL_ACCURACY
        decisive = (FORESIGHT * s.tol) ** 2 * s.scales.reference + s.scales.noise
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
        s.newton.careful or m.guessed or s.newton.decrement <= NEAR * s.scales.reference + s.scales.noise
        or not weighted_norm(s.region.weight, s.step.direction, s.d) > SLACK * radius
    ):
        m.solver.refine(m, 0, NULL)
        s.newton.decrement = solve_directly(m, s.step.direction)


cdef bint shake(Solve* s, const Point* point, int name, double sign) noexcept nogil:
    """Run a pass at `spare`, which differs from the point only in its last digits."""
    for j in range(s.d):
        s.newton.work[j] = SHAKE * pseudorandom(j) * point.coordinates[j]
    plus(s.space, &s.spare, point, sign, s.newton.work, &s.bounds)
    return evaluate_point(s.evaluator, name, &s.spare)


cdef double rounding_of_f(Solve* s, const Point* point) noexcept nogil:
    """As found by shaking, since a formula may cancel digits unseen. Unlike a cusp, rounding shows both ways."""
    cdef double one_way = fabs(s.spare.f - point.f) if shake(s, point, point.name, 1) else 0
    return min(one_way, fabs(s.spare.f - point.f)) if shake(s, point, point.name, -1) else 0


cdef void hold_noise(Solve* s, double extent) noexcept nogil:
    """A derivative that is only rounding error changes altogether when x does in its last digits."""
    cdef double root = sqrt(2 * s.here.magnitude) + HALF_THE_DIGITS * extent
    cdef double faintest = (root + extent) * (FAINT_CURVATURE if s.metric == HESSIAN else FAINT_DERIVATIVE)
    cdef bint is_doubted = False
    m, is_noise = &s.system, s.newton.is_noise
    for j in range(s.d):
        is_noise[j] = m.scale[j] * span_of(s, j) < faintest and may_move(m, j) and s.here.name == s.metric
        is_doubted |= is_noise[j]
    if not is_doubted:
        return
    is_doubted = shake(s, &s.here, s.metric, 1)
    for j in range(s.d):
        change = fabs(diagonal_entry(m, &s.spare, j) - diagonal_entry(m, &s.here, j))
        is_noise[j] &= is_doubted and change + ((s.spare.g[j] - s.here.g[j]) / root) ** 2 > SHAKEN * m.scale[j] ** 2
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
    if s.bounds.any or not s.newton.last_decrement:  # A whole Newton step has broken any symmetry.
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
    if s.newton.last_decrement > ABRUPT * s.scales.floor:
        s.newton.is_slow = s.newton.decrement > DYING**2 * s.newton.last_decrement
    s.newton.was_regular = s.newton.was_regular or (s.metric == s.problem.first_metric and is_regular(m))


cdef void take_last_step(Solve* s) noexcept nogil:
    """The step in hand is free accuracy. It needs no pass unless it changes f noticeably."""
    if s.newton.decrement <= s.scales.floor and s.system.least > CLEAR_PIVOT:
        return
    if s.iterations >= s.max_iter or not place_trial(s, 1, s.step.direction):
        return
    if s.newton.decrement <= 10 * RESOLUTION * s.scales.reference and not s.step.clipped and is_short(s):
        copy_point(s.space, &s.here, &s.trial)
        s.here.f -= 0.5 * s.newton.decrement
        s.iterations += 1
        report(s)
    elif evaluate_trial(s) and s.trial.f <= s.here.f + (s.scales.noise if s.here.f else 0):
        move(s)


cdef inline bint is_short(Solve* s) noexcept nogil:
    """Whether the step is too short for the metric to change along it, or for f to leave its domain."""
    for j in range(s.d):
        if fabs(s.step.taken[j]) > NUDGE * fabs(s.here.coordinates[j]) and not s.problem.amplitude[j]:
            return False
    return weighted_norm(s.system.scale, s.step.taken, s.d) ** 2 <= HALF_THE_DIGITS * s.scales.reference
