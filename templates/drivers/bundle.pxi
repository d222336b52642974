# No gradient vanishes on a kink. The point is stationary if some weighted mean of the gradients around it does,
# and otherwise that mean leads along the kinks. This is the proximal bundle method, keeping only the active cuts.

from libc.string cimport memmove

cdef enum: NULL_STEPS = 30  # In a row, for each parameter and one more

cdef double LOCALITY = 1e-3     # A cut from afar is lowered by this share of its climb, since f need not be convex.
cdef double STIFFNESS = 1e-2    # Of f: the curvature lent over a parameter's size, as |r| has none

cdef struct Bundle:  # Cuts are planes below f, each from the gradient at a point nearby.
    Py_ssize_t count
    bint is_vertex      # Whether the solve ended where f rises linearly in every direction
    double* cuts        # Records of a `Cut` and two vectors, in coordinates in which the metric is the identity
    double* gram
    double* mean        # Of the gradients
    double* offset      # Of the trial from here

cdef struct Cut:
    double share, next_share
    double gap          # How far it passes below f here


cdef inline Cut* cut_at(Solve* s, Py_ssize_t i) noexcept nogil:
    return <Cut*>(s.bundle.cuts + i * (3 + 2 * s.d))


cdef inline double* slope_of(Cut* cut) noexcept nogil:
    """Its gradient, which is followed by the offset of its point."""
    return <double*>(cut + 1)


cdef double error_of(Cut* cut, Py_ssize_t d) noexcept nogil:
    offset = slope_of(cut) + d
    return max(cut.gap, LOCALITY * max(fabs(dot(slope_of(cut), offset, d)), dot(offset, offset, d)))


cdef void weigh_cuts(Solve* s, double rate) noexcept nogil:
    """Minimise ½·rate·‖mean‖² + the mean error over the shares, dropping any that reaches zero."""
    b, d = s.bundle, s.d
    cdef Py_ssize_t i, k, n, leaving = 0
    while leaving >= 0:
        n, leaving, length = b.count - 1, -1, 1.0
        last = cut_at(s, n)
        for i in range(n):  # Normal equations in the differences from the last cut
            copy(b.mean, slope_of(cut_at(s, i)), d)
            axpy(b.mean, -1, slope_of(last), d)
            along = dot(b.mean, slope_of(last), d)
            for k in range(n):
                b.gram[i * (n + 1) + k] = dot(b.mean, slope_of(cut_at(s, k)), d) - along
            b.gram[i * (n + 1) + n] = (error_of(last, d) - error_of(cut_at(s, i), d)) / rate - along
        solve_semidefinite(b.gram, n)
        last.next_share = 1
        for i in range(n):
            cut_at(s, i).next_share = b.gram[i * (n + 1) + n]
            last.next_share -= b.gram[i * (n + 1) + n]
        for i in range(n + 1):
            cut = cut_at(s, i)
            if not cut.next_share >= 0 and not cut.share > length * (cut.share - cut.next_share):
                leaving, length = i, cut.share / (cut.share - cut.next_share) if cut.next_share < 0 else 0
        for i in range(n + 1 if length else 0):
            cut = cut_at(s, i)
            cut.share = max(cut.share + length * (cut.next_share - cut.share), 0) if leaving >= 0 else cut.next_share
        if leaving >= 0:
            drop_cut(s, leaving)


cdef void drop_cut(Solve* s, Py_ssize_t i) noexcept nogil:
    s.bundle.count -= 1
    memmove(cut_at(s, i), cut_at(s, s.bundle.count), (3 + 2 * s.d) * sizeof(double))


cdef void add_cut(Solve* s, Point* point) noexcept nogil:
    cut = cut_at(s, s.bundle.count)
    whiten(&s.system, point.g, slope_of(cut))
    copy(slope_of(cut) + s.d, s.bundle.offset, s.d)
    cut.share, cut.gap = s.bundle.count == 0, max(s.here.f - point.f + dot(slope_of(cut), s.bundle.offset, s.d), 0)
    s.bundle.count += 1


cdef bint start_bundle(Solve* s) noexcept nogil:
    """With the metric made positive definite."""
    m, b, d, weight = &s.system, s.bundle, s.d, s.newton.work
    if b.cuts == NULL:
        b.cuts = <double*>try_allocate(&(<Owner>s.clock.owner).arena, (d + 3) * (3 * d + 8) * sizeof(double))
        b.gram = b.cuts + (d + 3) * (2 * d + 3)
        b.mean, b.offset = b.gram + (d + 3) * (d + 3), b.gram + (d + 3) * (d + 4)
    if b.cuts == NULL:
        return False
    cdef bint has_rows = s.metric == HESSIAN and s.evaluator.width == d and s.problem.pieces > d
    copy_point(s.space, &s.spare, &s.here)
    if has_rows and evaluate_point(s.evaluator, ROW_OUTER_PRODUCT, &s.spare):
        axpby(s.spare.m, 1, s.here.m, s.problem.pieces / s.here.magnitude, d * d)
        load_system(m, &s.spare, ROW_OUTER_PRODUCT, s.bounds.held)
    else:
        load_system(m, &s.here, s.metric, s.bounds.held)
    for j in range(d):
        weight[j] = sqrt(STIFFNESS * max(fabs(s.here.g[j]) * span_of(s, j), s.here.magnitude)) / span_of(s, j)
        weight[j] *= m.metric == HESSIAN or m.scale[j] < NUDGE * weight[j]
        m.scale[j] = max(m.scale[j], weight[j])
    leave_out_held(m)
    factor_definite(m, weight)
    b.count = 0
    set_zero(b.offset, d)
    add_cut(s, &s.here)
    return True


cdef Py_ssize_t count_free(Solve* s) noexcept nogil:
    cdef Py_ssize_t count = 0
    for j in range(s.d):
        count += not s.bounds.held[j]
    return count


cdef bint slide(Solve* s) noexcept nogil:
    """From a kink between `here` and `trial`. True if it ends where zero is a subgradient."""
    cdef double rate = 1, first = s.here.f, error, slope, gain, last_gain = INFINITY
    cdef double finest = RESOLUTION * s.here.magnitude, most = max(negligible(s), finest)  # Cuts rest on f itself.
    cdef Py_ssize_t i, null_steps = 0, d = s.d
    b = s.bundle
    if not start_bundle(s):
        return False
    add_cut(s, &s.trial)
    while null_steps < NULL_STEPS * (d + 1) and b.count <= d + 2 and s.iterations < s.max_iter:
        weigh_cuts(s, rate)
        set_zero(b.mean, d)
        error = 0
        for i in range(b.count):
            axpy(b.mean, cut_at(s, i).share, slope_of(cut_at(s, i)), d)
            error += cut_at(s, i).share * error_of(cut_at(s, i), d)
        slope, null_steps = dot(b.mean, b.mean, d), null_steps + 1
        gain = rate * slope + error
        limit = min(DYING * max(resolution(s), finest) * null_steps, most)  # It eases while f cannot judge steps.
        if slope + error <= limit:
            if b.count == 1 or s.scales.noise > most:  # It has left the kinks, or f is too coarse to vouch for them.
                break
            if first - s.here.f > s.here.magnitude / s.problem.pieces and start_bundle(s):  # The metric is out of date.
                first, rate, last_gain = s.here.f, 1, INFINITY
                continue
            s.newton.decrement, s.newton.limit, b.is_vertex = slope + error, limit, b.count > count_free(s)
            set_zero(s.step.direction, d)
            load_system(&s.system, &s.here, s.metric, s.bounds.held)
            s.system.solver.factor(&s.system, 0, NULL)
            return True
        if gain <= DYING * limit or not gain < last_gain:  # The step is too short to tell, or too long for the cuts.
            rate, last_gain, null_steps = rate * (16 if gain <= DYING * limit else 0.1), INFINITY, null_steps + d
            continue
        last_gain = gain
        set_multiple(b.offset, -rate, b.mean, d)
        unwhiten(&s.system, b.offset, s.newton.work)
        length = min(first_bound(s, s.newton.work), 1)
        rescale(b.offset, length, d)
        if not place_trial(s, length, s.newton.work) or s.clock.stop:
            break
        if not evaluate_trial(s):
            continue
        add_cut(s, &s.trial)
        fall = s.here.f - s.trial.f
        if fall > DYING * length * gain:
            for i in reversed(range(b.count)):
                cut = cut_at(s, i)
                cut.gap -= fall + dot(slope_of(cut), b.offset, d)
                axpy(slope_of(cut) + d, -1, b.offset, d)
                if cut.gap < -resolution(s) and b.count > 1:  # f is not convex, and this cut would bar the way.
                    drop_cut(s, i)
            rate, last_gain, null_steps = rate * (2 if fall > 0.5 * gain else 1), INFINITY, 0
            move(s)
            if s.step.clipped:
                break
    return False
