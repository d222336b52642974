# Levenberg and Marquardt's step, with the damping that keeps it within a trusted radius.

cdef enum:
    FIRST_STEPS = 2         # After them the radius has been tried against f.
    STRAIGHT_STEPS = 10     # Bending the first steps leads more solves astray than it speeds up.
    MOST_TRIALS = 200       # In a step: enough to halve or double the radius across any range of scales
    MOST_RESTRAINTS = 30    # In a step, after which a radius too short for f to tell is given up
    MOST_FADINGS = 3        # In a step. A parameter may also fade because its amplitude does.
    DAMPING_ROUNDS = 30     # Of the search for a damping. After a third of them it takes any step within the radius.

cdef double STRIDE = 2              # The most that a step moves a nonlinear parameter, in its own sizes
cdef double HESSIAN_STRIDE = 0.5    # Less at first, since a Hessian may be indefinite and then says little
cdef double HESSIAN_RADIUS = 0.2    # Of the length of x: the first radius, for the same reason
cdef double FADED = 1e-4            # Of a diagonal entry: a step that leaves less has left the model behind.
cdef double SLACK = 1.1             # A step's length need match the radius no better.
cdef double POOR = 0.25, GOOD = 0.75, PRECISE = 0.01  # Of the ratio of the fall to the predicted one, as is usual
cdef double BEND = 0.15             # Of a step: the length of its correction
cdef double PLAIN_PIVOT = 1e-6      # Above it, the decrement is known to more digits than the ratio needs.
cdef double AMPLITUDES_SHARE = 0.8  # Of the decrement: with so much, the other parameters can wait.

cdef struct TrustRegion:
    double* weight  # Of each parameter, in the length of a step
    double radius   # 0 until it is found afresh
    double damping
    double stride   # In place of the metric's own, unless 0
    double* step
    double* work


cdef TrustRegion* new_trust_region(Arena* arena, Py_ssize_t d) except NULL:
    cdef TrustRegion* region = <TrustRegion*>allocate(arena, sizeof(TrustRegion))
    region.weight, region.step, region.work = doubles(arena, d), doubles(arena, d), doubles(arena, d)
    return region


cdef inline void reset_region(Solve* s) noexcept nogil:
    s.region.radius = 0
    set_zero(s.region.weight, s.d)


cdef inline bint uses_trust_region(Solve* s) noexcept nogil:
    return s.method.has_trust_region and s.metric == s.problem.first_metric


cdef void update_weights(Solve* s) noexcept nogil:
    """Lengths are weighted by the largest scales seen, so that a parameter that fades cannot run off."""
    for j in range(s.d):
        s.region.weight[j] = 1 if s.method.unscaled else max(s.region.weight[j], s.system.scale[j])
    if s.region.radius == 0:
        for j in range(s.d):
            s.region.step[j] = s.here.coordinates[j] if may_move(&s.system, j) else 0
        s.region.radius = weighted_norm(s.region.weight, s.region.step, s.d) or sqrt(2 * s.here.magnitude) or 1
        if s.metric == HESSIAN:
            s.region.radius *= HESSIAN_RADIUS
        if s.problem.linear:
            s.region.radius = INFINITY


cdef inline double stride_limit(Solve* s, Py_ssize_t j) noexcept nogil:
    """The metric has seen the model only here, so it cannot vouch for more. An amplitude holds no surprise."""
    cdef double stride = HESSIAN_STRIDE if s.metric == HESSIAN and s.iterations < FIRST_STEPS else STRIDE
    return INFINITY if s.problem.amplitude[j] else (s.region.stride or stride) * span_of(s, j)


cdef inline void restrain(Solve* s, Py_ssize_t j, double length, double limit) noexcept nogil:
    """Give the parameter so much weight that it moves no further than the limit, in a step of this length."""
    s.region.radius = min(s.region.radius, length)
    s.region.weight[j] = max(s.region.weight[j], s.region.radius / limit)


cdef bint restrain_strides(Solve* s, double length) noexcept nogil:
    """False if the step throws no parameter far."""
    cdef bint found = False
    for j in range(0 if s.method.unscaled else s.d):
        if fabs(s.step.taken[j]) > SLACK * SLACK * stride_limit(s, j):
            restrain(s, j, length, stride_limit(s, j))
            found = True
    return found


cdef bint restrain_surprises(Solve* s, double length, double ratio) noexcept nogil:
    """A lower trial is still suspect if a parameter has lost its effect there, or jumped a pole at zero."""
    cdef bint found = False
    for j in range(s.d if s.here.name == s.metric and not s.method.unscaled else 0):
        x = s.here.coordinates[j]
        if fabs(s.step.taken[j]) > POOR * fabs(x) and not s.problem.amplitude[j] and (
            fabs(diagonal_entry(&s.system, &s.trial, j)) < FADED * s.system.scale[j] ** 2
            or (x * s.trial.coordinates[j] < 0 and ratio > 1 / POOR)
        ):
            restrain(s, j, length, 0.5 * fabs(s.step.taken[j]))
            found = True
    return found


cdef void damp(Solve* s, double* step) noexcept nogil:
    """The damped step whose length is about the radius, by Newton's method on the reciprocal length."""
    cdef System* m = &s.system
    cdef double low = 0, high = 0, length, damping = s.region.damping
    for j in range(s.d):
        if may_move(m, j):
            high += (s.here.g[j] / s.region.weight[j]) ** 2
    high = sqrt(high) / s.region.radius
    for attempt in range(DAMPING_ROUNDS):
        if not low < damping < high:
            damping = max(1e-3 * high, sqrt(low) * sqrt(high))
        m.solver.factor(m, damping, s.region.weight)
        if m.least < RESOLUTION and is_doubtful(m):
            m.solver.refine(m, damping, s.region.weight)
        solve_directly(m, step)
        length = weighted_norm(s.region.weight, step, s.d)
        if m.least < 0 and attempt < 2 * DAMPING_ROUNDS // 3:
            low, high, damping = damping, max(high, 100 * damping), 10 * damping
            continue
        if (2 - SLACK) * s.region.radius * (3 * attempt < DAMPING_ROUNDS) <= length <= SLACK * s.region.radius:
            break
        if length > s.region.radius:
            low = damping
        else:
            high = damping
        for j in range(s.d):
            s.region.work[j] = s.region.weight[j] * (s.region.weight[j] * step[j] / length)
        damping += (length - s.region.radius) / s.region.radius / m.solver.inverse_form(m, s.region.work)
    s.region.damping = damping


cdef double propose(Solve* s, const double* step) noexcept nogil:
    """Place the trial, and give the decrease that the model predicts."""
    if not place_trial(s, 1, step):
        return 0
    projected = s.system.solver.model_decrease(&s.system, s.step.taken)
    if not s.step.clipped:
        return projected
    # Projection can ruin a step through a narrow valley; stopping at the first bound cannot.
    length = min(first_bound(s, step), 1)
    place_trial(s, length, step)
    length = s.system.solver.model_decrease(&s.system, s.step.taken)
    if length > projected:
        return length
    place_trial(s, 1, step)
    return projected


cdef inline bint is_plain_newton(Solve* s) noexcept nogil:
    """Whether the model's decrease along `direction` is half the decrement, without multiplying it out."""
    cdef bint is_exact = not (s.bounds.any or s.system.solver.is_iterative)
    return is_exact and s.system.least > PLAIN_PIVOT and s.newton.decrement > ABRUPT * s.scales.floor


cdef void bend_step(Solve* s, double length) noexcept nogil:
    """A straight step climbs the wall of a curved valley. Try a short second step, back down from there."""
    cdef double radius = s.region.radius, damping = s.region.damping
    cdef bint lower
    s.spare, s.here, s.trial = s.here, s.trial, s.spare
    load_system(&s.system, &s.here, s.metric, s.bounds.held)
    s.region.radius, s.region.damping = BEND * length, 4 * damping
    damp(s, s.region.step)
    s.region.radius, s.region.damping = radius, damping
    lower = place_trial(s, 1, s.region.step) and evaluate_trial(s) and s.trial.f < s.here.f
    if not lower:
        s.here, s.trial = s.trial, s.here
    s.here, s.spare = s.spare, s.here
    measure_step(s)
    s.step.decrease = trial_decrease(s)
    load_system(&s.system, &s.here, s.metric, s.bounds.held)


cdef bint try_bold_step(Solve* s, const double* step, double decrement, double least_ratio) noexcept nogil:
    """Take a step from beyond the radius if f falls about as predicted, and find the radius afresh there."""
    if not (place_trial(s, 1, step) and not s.step.clipped and evaluate_trial(s)):
        return False
    s.step.decrease = trial_decrease(s)
    if not least_ratio < s.step.decrease / (0.5 * decrement) < 1 / least_ratio:
        return False
    s.step.rate = 0
    reset_region(s)
    return True


cdef bint fit_amplitudes(Solve* s) noexcept nogil:
    """Step only in the parameters that enter linearly, if their being too small is most of the misfit.

    While they are, so are the other parameters' derivatives, and so is the radius.
    """
    cdef System* m = &s.system
    cdef Py_ssize_t j, amplitudes = 0
    for j in range(s.d):
        amplitudes += s.problem.amplitude[j]
    if amplitudes == 0 or amplitudes == s.d or m.solver.is_iterative:
        return False
    for j in range(s.d):
        if not s.problem.amplitude[j]:
            leave_out(m, j)
    m.solver.factor(m, 0, NULL)
    decrement = solve_directly(m, s.region.step)
    length = weighted_norm(s.region.weight, s.region.step, s.d)
    if decrement > AMPLITUDES_SHARE * s.newton.decrement and m.least > 10 * CLEAR_PIVOT and length > s.region.radius:
        if try_bold_step(s, s.region.step, decrement, POOR):
            return True
    load_system(m, &s.here, s.metric, s.bounds.held)
    return False


cdef bint leave_start(Solve* s) noexcept nogil:
    """The first radius is a guess, so a longer step may be worth a try."""
    if s.metric == NATURAL:
        return fit_amplitudes(s)
    return s.system.least > -s.system.cutoff and try_bold_step(s, s.step.direction, s.newton.decrement, GOOD)


cdef bint trust_region_step(Solve* s) noexcept nogil:
    """Leave a lower point in `trial`. `rate` is 1 if it is the undamped step. False if there is none."""
    cdef double whole = weighted_norm(s.region.weight, s.step.direction, s.d), length, predicted, ratio
    cdef bint rejected = False, damped
    cdef int restrained = 0
    if s.iterations == 0 and whole > SLACK * s.region.radius and leave_start(s):
        return True
    for attempt in range(MOST_TRIALS):
        damped = not whole <= SLACK * s.region.radius
        if not damped and is_plain_newton(s):
            predicted, length = 0.5 * s.newton.decrement * place_trial(s, 1, s.step.direction), whole
        elif not damped:
            predicted, length = propose(s, s.step.direction), whole
        else:
            if s.system.solver.is_iterative:
                set_multiple(s.region.step, s.region.radius / whole, s.step.direction, s.d)
            else:
                damp(s, s.region.step)
            predicted, length = propose(s, s.region.step), s.region.radius
        if s.clock.stop:
            break
        if restrain_strides(s, length):
            whole, restrained = weighted_norm(s.region.weight, s.step.direction, s.d), restrained + 1
            continue
        if damped and 0 <= predicted <= s.scales.noise and not s.step.clipped:  # Too short for f to tell
            if rejected or restrained > MOST_RESTRAINTS:
                break
            s.region.radius *= 10
            continue
        ratio = -INFINITY
        if predicted > 0 and evaluate_trial(s):
            s.step.decrease = trial_decrease(s)
            ratio = s.step.decrease / predicted
            if ratio > 0 and restrained < MOST_FADINGS and restrain_surprises(s, length, ratio):
                whole, restrained = weighted_norm(s.region.weight, s.step.direction, s.d), restrained + 1
                continue
            if ratio < POOR and s.iterations >= STRAIGHT_STEPS and not (s.step.clipped or s.system.solver.is_iterative):
                bend_step(s, length)
                ratio, damped = s.step.decrease / predicted, True
        if not ratio >= POOR:
            s.region.radius = (0.5 if ratio > -1 else 0.25) * min(s.region.radius, length)
            s.region.damping *= 2
        elif ratio > GOOD:
            s.region.radius = max(s.region.radius, (2 if fabs(ratio - 1) > PRECISE else 4) * length)
            s.region.damping *= 0.5
        if ratio > SUFFICIENT_DECREASE:
            s.step.rate = 0 if damped else 1
            return True
        rejected = True
        if not s.region.radius > 0:
            break
    return False
