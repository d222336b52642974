# A minimum may lie on a kink, as when a breakpoint meets a data point. No gradient vanishes there, but the
# slope in one parameter changes sign. That parameter is pinned while the others converge.

cdef enum: MOST_PINNED = 200  # With more parameters, looking at each would take too long.


cdef double slope_beyond(Solve* s, Py_ssize_t j, double change) noexcept nogil:
    """The slope in parameter j after changing it alone, as a multiple of the slope here."""
    set_zero(s.certificate.probe, s.d)
    s.certificate.probe[j] = change
    return s.trial.g[j] / s.here.g[j] if place_trial(s, 1, s.certificate.probe) and evaluate_trial(s) else NAN


cdef bint is_at_kink(Solve* s, Py_ssize_t j, double within) noexcept nogil:
    """Whether the slope in j jumps to the other sign just downhill. If so, `trial` is put there."""
    cdef const double* scale = s.system.scale
    cdef double near = 0, far = copysign(within, -s.here.g[j]), middle, jump
    cdef double smooth = scale[j] * within  # How far a scaled slope may change without a kink
    if not slope_beyond(s, j, far) < 0 or fabs(s.trial.g[j] - s.here.g[j]) < 10 * scale[j] * smooth:
        return False
    while fabs(far - near) > 1e-14 * size_of(s, j) + 1e-9 * within:
        middle = 0.5 * (near + far)
        near, far = (near, middle) if slope_beyond(s, j, middle) < 0 else (middle, far)
    slope_beyond(s, j, far)
    jump = fabs(s.trial.g[j] - s.here.g[j]) / scale[j]
    for i in range(s.d):  # Along an oblique kink, f might still fall.
        if i != j and fabs(s.trial.g[i] - s.here.g[i]) * s.system.inverse_scale[i] > 0.01 * jump + 2 * smooth:
            return False
    return s.trial.f <= s.here.f + 4 * s.scales.noise + fabs(s.trial.g[j] * (far - near))


cdef inline double kink_reach(Solve* s, Py_ssize_t j) noexcept nogil:
    cdef double size = size_of(s, j)
    return max(1e-9 * min(size or 1, sqrt(s.here.magnitude) / s.system.scale[j]), 1e-13 * size)


cdef bint pin_kinks(Solve* s) noexcept nogil:
    """Move to a kink that the steps have been crossing, and pin its parameter. False if there is none."""
    for j in range(s.d if s.d <= MOST_PINNED and s.iterations < s.max_iter else 0):
        within = kink_reach(s, j) + 4 * fabs(s.newton.last_step[j])
        if may_move(&s.system, j) and s.here.g[j] and is_at_kink(s, j, within):
            s.bounds.pinned[j] = s.bounds.any = True
            jump_to_trial(s)
            return True
    return False


cdef bint release_pins(Solve* s) noexcept nogil:
    """Free each pinned parameter whose kink no longer holds it. False if all hold."""
    cdef bint released = False
    for j in range(s.d if s.bounds.any else 0):
        if s.bounds.pinned[j] and s.here.g[j] and not is_at_kink(s, j, kink_reach(s, j)):
            s.bounds.pinned[j], s.region.radius, released = False, 0, True
    return released
