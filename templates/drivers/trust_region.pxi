# Levenberg and Marquardt's step, with the damping that keeps it within a trusted radius.

cdef enum:
    STRAIGHT_STEPS = 10  # Bending the first steps leads more solves astray than it speeds up.


cdef inline bint is_trusting(Solve* s) noexcept nogil:
    return s.method.trusts and s.metric == s.first_metric


cdef void update_weights(Solve* s) noexcept nogil:
    """Lengths are weighted by the largest scales seen, so that a parameter that fades cannot run off."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.weight[j] = 1 if s.method.unscaled else max(s.weight[j], s.system.scale[j])
    if s.radius == 0:
        for j in range(s.d):
            s.probe[j] = s.here.x[j] if s.system.unit[j] else 0
        s.radius = weighted_norm(s.weight, s.probe, s.d) or sqrt(2 * s.here.magnitude) or 1
        if s.metric == HESSIAN:  # It may be indefinite, and then says little of how far to go.
            s.radius *= 0.3
        if s.linear:
            s.radius = INFINITY


cdef void damp(Solve* s, double* step) noexcept nogil:
    """The damped step whose length is about the radius, by Newton's method on the reciprocal length."""
    cdef System* m = &s.system
    cdef Py_ssize_t j, attempt
    cdef double low = 0, high = 0, length, damping = s.damping
    for j in range(s.d):
        if m.unit[j]:
            high += (s.here.g[j] / s.weight[j]) ** 2
    high = sqrt(high) / s.radius
    for attempt in range(30):
        if not low < damping < high:
            damping = max(1e-3 * high, sqrt(low) * sqrt(high))
        factorise(m, damping, s.weight)
        if m.least < 1e-12 and is_doubtful(m) and not m.rooted and take_root(m):
            factorise(m, damping, s.weight)
        descend(m, step)
        length = weighted_norm(s.weight, step, s.d)
        if m.least < 0 and attempt < 20:
            low, high, damping = damping, max(high, 100 * damping), 10 * damping
            continue
        if fabs(length - s.radius) <= 0.1 * s.radius or (length < s.radius and attempt >= 10):
            break
        if length > s.radius:
            low = damping
        else:
            high = damping
        for j in range(s.d):
            m.product[j] = s.weight[j] * (s.weight[j] * step[j] / length)
        damping += (length - s.radius) / s.radius / inverse_form(m, m.product)
    s.damping = damping


cdef double propose(Solve* s, const double* step) noexcept nogil:
    """Place the trial, and give the decrease that the model predicts."""
    cdef double projected, length
    if not place_trial(s, 1, step):
        return 0
    projected = model_decrease(&s.system, s.step)
    if not s.clipped:
        return projected
    # Projection can ruin a step through a narrow valley; stopping at the first bound cannot.
    length = min(first_bound(s, step), 1)
    place_trial(s, length, step)
    length = model_decrease(&s.system, s.step)
    if length > projected:
        return length
    place_trial(s, 1, step)
    return projected


cdef inline bint is_plain_newton(Solve* s) noexcept nogil:
    """Whether the model's decrease along `direction` is half the decrement, without multiplying it out."""
    cdef System* m = &s.system
    return not (s.constrained or m.matrix_free) and m.least > 1e-6 and s.decrement > 1e4 * s.floor


cdef void bend_step(Solve* s, double length) noexcept nogil:
    """A straight step climbs the wall of a curved valley. Try a short second step, back down from there."""
    cdef double radius = s.radius, damping = s.damping
    cdef bint lower
    s.spare, s.here, s.trial = s.here, s.trial, s.spare
    load_system(&s.system, &s.here, s.metric, s.held)
    s.radius, s.damping = 0.15 * length, 4 * damping
    damp(s, s.probe)
    s.radius, s.damping = radius, damping
    lower = place_trial(s, 1, s.probe) and evaluate_trial(s) and s.trial.f < s.here.f
    if not lower:
        s.here, s.trial = s.trial, s.here
    s.here, s.spare = s.spare, s.here
    copy(s.step, s.trial.x, s.d)
    add_multiple(s.step, -1, s.here.x, s.d)
    s.decrease = trial_decrease(s)
    load_system(&s.system, &s.here, s.metric, s.held)


cdef bint try_bold_step(Solve* s, const double* step, double decrement, double least_ratio) noexcept nogil:
    """Take a step from beyond the radius if f falls about as predicted, and find the radius afresh there."""
    if not (place_trial(s, 1, step) and not s.clipped and evaluate_trial(s)):
        return False
    s.decrease = trial_decrease(s)
    if not least_ratio < s.decrease / (0.5 * decrement) < 1 / least_ratio:
        return False
    s.rate = s.radius = 0
    set_zero(s.weight, s.d)
    return True


cdef bint fit_amplitudes(Solve* s) noexcept nogil:
    """Step only in the parameters that enter linearly, if their being too small is most of the misfit.

    While they are, so are the other parameters' derivatives, and so is the radius.
    """
    cdef System* m = &s.system
    cdef Py_ssize_t j, amplitudes = 0
    cdef double decrement
    for j in range(s.d):
        amplitudes += s.amplitude[j]
    if amplitudes == 0 or amplitudes == s.d or m.matrix_free:
        return False
    for j in range(s.d):
        m.unit[j] *= s.amplitude[j]
    factorise(m, 0, NULL)
    decrement = descend(m, s.probe)
    if decrement > 0.8 * s.decrement and m.least > 0.01 and weighted_norm(s.weight, s.probe, s.d) > s.radius:
        if try_bold_step(s, s.probe, decrement, 0.2):
            return True
    load_system(m, &s.here, s.metric, s.held)
    return False


cdef bint leave_start(Solve* s) noexcept nogil:
    """The first radius is a guess, so a longer step may be worth a try."""
    if s.metric == NATURAL:
        return fit_amplitudes(s)
    return s.system.least > -s.system.cutoff and try_bold_step(s, s.direction, s.decrement, 0.7)


cdef bint trust_region_step(Solve* s) noexcept nogil:
    """Leave a lower point in `trial`. `rate` is 1 if it is the undamped step. False if there is none."""
    cdef double whole = weighted_norm(s.weight, s.direction, s.d), length, predicted, ratio
    cdef bint rejected = False, damped
    cdef int attempt
    if s.iterations == 0 and whole > 1.1 * s.radius and leave_start(s):
        return True
    for attempt in range(200):
        damped = not whole <= 1.1 * s.radius
        if not damped and is_plain_newton(s):
            predicted, length = 0.5 * s.decrement * place_trial(s, 1, s.direction), whole
        elif not damped:
            predicted, length = propose(s, s.direction), whole
        else:
            if s.system.matrix_free:
                set_multiple(s.probe, s.radius / whole, s.direction, s.d)
            else:
                damp(s, s.probe)
            predicted, length = propose(s, s.probe), s.radius
        if s.evaluator.stop:
            break
        if damped and 0 <= predicted <= s.noise and not s.clipped:  # f could not tell such a step from none.
            if rejected:
                break
            s.radius *= 10
            continue
        ratio = -INFINITY
        if predicted > 0 and evaluate_trial(s):
            s.decrease = trial_decrease(s)
            ratio = s.decrease / predicted
            if ratio < 0.25 and s.iterations >= STRAIGHT_STEPS and not (s.clipped or s.system.matrix_free):
                bend_step(s, length)
                ratio, damped = s.decrease / predicted, True
        if not ratio >= 0.25:
            s.radius = (0.5 if ratio > -1 else 0.25) * min(s.radius, length)
            s.damping *= 2
        elif ratio > 0.75:
            s.radius = max(s.radius, (2 if fabs(ratio - 1) > 0.01 else 4) * length)
            s.damping *= 0.5
        if ratio > SUFFICIENT_DECREASE:
            s.rate = 0 if damped else 1
            return True
        rejected = True
        if not s.radius > 0:
            break
    return False
