# A search along a direction, projected on the bounds, for a point that meets the strong Wolfe conditions.

cdef double SUFFICIENT_DECREASE = 1e-4
cdef double LOOSE_SEARCH = 0.9, CLOSE_SEARCH = 0.1  # The usual shares of the slope at which a search ends

cdef struct Sample:
    double length
    double change   # Of f
    double slope


cdef double cubic_minimum(Sample a, Sample b) noexcept nogil:
    """Of the cubic through two samples; NaN if it has none."""
    cdef double mean = a.slope + b.slope - 3 * (a.change - b.change) / (a.length - b.length)
    cdef double root = copysign(sqrt(mean * mean - a.slope * b.slope), b.length - a.length)
    return b.length - (b.length - a.length) * (b.slope + root - mean) / (b.slope - a.slope + 2 * root)


cdef double next_length(Sample before, Sample best, Sample beyond) noexcept nogil:
    cdef double span = beyond.length - best.length, share, by_parabola
    if beyond.length == INFINITY:
        share = cubic_minimum(before, best) / best.length
        return best.length * (min(max(share, 1.1), 100) if share > 1 else 4)
    if not isfinite(beyond.change):
        return best.length + (0.25 if best.length else 0.1) * span
    share = (cubic_minimum(best, beyond) - best.length) / span
    by_parabola = -0.5 * best.slope * span / (beyond.change - best.change - best.slope * span)
    if beyond.change > best.change and not share <= by_parabola:  # A cubic overshoots at a steep wall.
        share = 0.5 * (share + by_parabola) if share < 1 else by_parabola
    return best.length + span * (min(max(share, 0.02), 0.9) if isfinite(share) else 0.5)


cdef double trial_slope(Solve* s) noexcept nogil:
    """Along the projected path."""
    cdef double slope = 0
    if not s.step.clipped:
        return dot(s.trial.g, s.step.direction, s.d)
    for j in range(s.d):
        if not is_on_bound(&s.bounds, s.trial.coordinates, j):
            slope += s.trial.g[j] * s.step.direction[j]
    return slope


cdef bint search_line(Solve* s, double slope, double curvature) noexcept nogil:
    """Leave a lower point in `trial`, and its multiple of `direction` in `rate`. False if none was found."""
    cdef Sample best = Sample(0, 0, slope), before = best, beyond = Sample(INFINITY, INFINITY, 0), sample
    cdef double length = s.step.rate, bound = first_bound(s, s.step.direction), expected
    cdef int attempt, refinements = 0
    for attempt in range(100):
        if not place_trial(s, length, s.step.direction):
            if beyond.length < INFINITY:
                break
            length *= 100
            continue
        sample = Sample(length, INFINITY, 0)
        expected = dot(s.here.g, s.step.taken, s.d) if s.step.clipped else length * slope
        if expected < 0 and evaluate_trial(s):
            sample.change, sample.slope = -trial_decrease(s), trial_slope(s)
        if s.clock.stop:
            return False
        if sample.change > SUFFICIENT_DECREASE * expected or sample.change >= best.change:
            beyond = sample
            if -length * slope < 1e-3 * s.scales.floor:
                break
        else:
            if fabs(sample.slope) <= -curvature * slope or (s.step.clipped and beyond.length < INFINITY):
                s.step.rate, s.step.decrease = length, -sample.change
                return True
            if sample.slope * (beyond.length - length) > 0:
                beyond = best
            before, best = best, sample
            s.trial, s.spare = s.spare, s.trial
        refinements += best.length > 0 and beyond.length < INFINITY
        if refinements > 8:
            break
        length = next_length(before, best, beyond)
        if best.length == 0 and length < bound < beyond.length:  # Land on a bound rather than creep up to it.
            length = bound
    if best.length == 0:
        return False
    s.trial, s.spare = s.spare, s.trial
    place_trial(s, best.length, s.step.direction)
    s.step.rate, s.step.decrease = best.length, -best.change
    return True


cdef double steepest_rate(Solve* s) noexcept nogil:
    """The rate to try along the gradient when nothing is known of the curvature."""
    cdef double slope = sqrt(dot(s.method.gradient, s.method.gradient, s.d))
    cdef double length = sqrt(dot(s.here.coordinates, s.here.coordinates, s.d)) or 1
    return min(length, 2 * s.here.magnitude / slope or length) / slope


cdef double unscaled_rate(Solve* s, double decrement) noexcept nogil:
    """The rate to try with a metric on another scale than the Hessian's, from the last step's curvature."""
    cdef double curvature = gradient_change(s, s.method.work) if s.iterations else 0
    if curvature > 0:
        s.system.solver.multiply(&s.system, s.step.taken, s.method.work)
        return fabs(dot(s.step.taken, s.method.work, s.d)) / curvature
    return 1 if s.problem.likelihood else s.here.magnitude / decrement or 1


cdef double gradient_change(Solve* s, double* y) noexcept nogil:
    """y, the change of the free parameters' gradient over the last move s. Gives sᵀy."""
    after, before = s.here.g, s.trial.g
    for j in range(s.d):
        y[j] = after[j] - before[j]
    drop_held(&s.bounds, y, s.d)
    return dot(s.step.taken, y, s.d)


cdef double search_direction(Solve* s) noexcept nogil:
    """Take the method's direction, less what the bounds forbid. Gives the slope along it."""
    hold_active(&s.bounds, s.here.coordinates, s.here.g, s.d, False)
    copy(s.method.gradient, s.here.g, s.d)
    drop_held(&s.bounds, s.method.gradient, s.d)
    s.method.direction(s)
    for j in range(s.d if s.bounds.any else 0):
        if s.bounds.held[j] or leaves_bounds(&s.bounds, s.here.coordinates, j, s.step.direction[j]):
            s.step.direction[j] = 0
    return dot(s.method.gradient, s.step.direction, s.d)


cdef int approach(Solve* s) noexcept nogil:
    """Follow the method's directions until f all but stops falling. Gives 0 then, or else a status."""
    cdef double share = s.tol * (s.tol if isfinite(s.method.fixed_rate) else sqrt(s.tol))
    cdef bint found
    s.method.memory[0] = 0
    while s.iterations < s.max_iter:
        estimate_scales(s, 0)
        negligible = share * max(s.scales.reference, fall_so_far(s)) + 100 * s.scales.floor
        slope = search_direction(s)
        if isfinite(s.method.fixed_rate):
            if not place_trial(s, s.method.fixed_rate, s.step.direction):
                return 0
            if not evaluate_trial(s):
                return UNSTABLE
            found, s.step.decrease = True, -dot(s.here.g, s.step.taken, s.d)
        else:
            found = slope < 0 and 0 < s.step.rate < INFINITY and search_line(s, slope, s.method.wolfe_curvature)
        if found:
            move(s)
            if s.method.update != NULL:
                s.method.update(s)
            if s.step.decrease <= negligible:
                return 0
        elif s.method.memory_size and s.method.memory[0] and not s.clock.stop:
            s.method.memory[0] = 0
        else:
            return 0
    return MAX_ITER
