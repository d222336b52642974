# Steps that are blocked by a kink, or by a wall beyond which f is not finite. If that belongs to one parameter,
# as when a breakpoint meets a data point, the parameter is pinned while the others converge.

cdef enum: AT_KINK = 1, AT_WALL = 2, AT_LIMIT = 3  # Why a parameter is pinned

cdef enum: MOST_UNBLOCKED = 200  # Parameters. Each costs a pass, and a step of the bundle costs their cube.

cdef double JUMP_SHARE = 0.01  # A kink keeps more than this of a change of slope, however closely it is bracketed.


cdef double slope_at(Solve* s, double length) noexcept nogil:
    place_trial(s, length, s.step.direction)
    return trial_slope(s) if evaluate_trial(s) else NAN


cdef bint find_kink(Solve* s, double within) noexcept nogil:
    """Where the slope along the step jumps upward, just ahead. Go to its lower side; `trial` is the other."""
    cdef double near = 0, far = within
    cdef double before = dot(s.here.g, s.step.direction, s.d)
    after = slope_at(s, far)
    jump = after - before
    while jump > -DYING * before and after - before > JUMP_SHARE * jump:  # A smooth change shrinks with the interval.
        if (far - near) * fabs(before) <= DYING * s.scales.noise and far - near < within * JUMP_SHARE**2:
            place_trial(s, near, s.step.direction)
            s.trial, s.spare = s.spare, s.trial
            if not (evaluate_point(s.evaluator, s.here.name, &s.spare) and isfinite(slope_at(s, far))):
                break
            s.here, s.spare = s.spare, s.here
            if s.trial.f < s.here.f:
                s.here, s.trial = s.trial, s.here
            return True
        middle = 0.5 * (near + far)
        if not near < middle < far:
            break
        slope = slope_at(s, middle)
        if slope - before > min(after - slope, -before):
            far, after = middle, slope
        else:
            near, before = middle, slope
    return False


cdef bint pin_at_kink(Solve* s) noexcept nogil:
    """If only one parameter's slope jumps between `here` and `trial`, and changes sign."""
    cdef Py_ssize_t j, chosen = 0
    jump = s.newton.work
    for j in range(s.d):
        jump[j] = fabs(s.trial.g[j] - s.here.g[j]) * s.system.inverse_scale[j]
        if s.bounds.pinned[j] == AT_KINK:  # Where several meet, the bundle is quicker.
            return False
        chosen = j if jump[j] > jump[chosen] else chosen
    if s.trial.g[chosen] * s.here.g[chosen] >= 0 or dot(jump, jump, s.d) > (1 + JUMP_SHARE**2) * jump[chosen] ** 2:
        return False
    s.bounds.pinned[chosen], s.bounds.any = AT_KINK, True
    return True


cdef bint pin_at_walls(Solve* s) noexcept nogil:
    """Each parameter that cannot go downhill by itself. False if there is none."""
    cdef bint found = False
    set_zero(s.newton.work, s.d)
    for j in range(s.d):
        s.newton.work[j] = -copysign(4 * fabs(s.newton.last_step[j]) + HALF_THE_DIGITS * span_of(s, j), s.here.g[j])
        if not s.bounds.held[j] and s.here.g[j] and place_trial(s, 1, s.newton.work) and not evaluate_trial(s):
            s.bounds.pinned[j], s.bounds.any, found = AT_WALL, True, True
        s.newton.work[j] = 0
    return found


cdef int unblock(Solve* s, double released) noexcept nogil:
    """Gives CONVERGED at a minimum on kinks, and otherwise MOVED. `released` is f when pins were last let go."""
    cdef double length = weighted_norm(s.system.scale, s.step.direction, s.d), most = 1
    for j in range(s.d):  # What lies further off is no kink, however faint the derivatives are.
        most = min(most, DYING * span_of(s, j) / fabs(s.step.direction[j]))
    cdef double close = min(HALF_THE_DIGITS * sqrt(s.here.magnitude) / length, most)
    cdef double crawled = min(close + 4 * weighted_norm(s.system.scale, s.newton.last_step, s.d) / length, most)
    if s.d > MOST_UNBLOCKED or s.system.solver.is_iterative:
        return MOVED
    if not isfinite(slope_at(s, crawled)) and pin_at_walls(s):
        reset_region(s)
    elif find_kink(s, close) or (crawled > 2 * close and find_kink(s, crawled)):
        if s.here.f < released - resolution(s) and pin_at_kink(s):
            reset_region(s)
        elif slide(s):
            return CONVERGED
    return MOVED


cdef int release_pins(Solve* s, double released) noexcept nogil:
    """Once the rest have ended. Gives 0 if there were none, and EDGE if walls have let f fall no further."""
    cdef int status = 0
    cdef bint has_fallen = s.here.f < released - NEGLIGIBLE * unit_of_f(s)
    for j in range(s.d if s.bounds.any else 0):
        s.certificate.marks[j] = AT_EDGE if s.bounds.pinned[j] == AT_WALL and not has_fallen else UNMARKED
        if s.bounds.pinned[j] in (AT_KINK, AT_WALL):
            s.bounds.pinned[j], status = False, EDGE if s.certificate.marks[j] else status or MOVED
    return status
