# A second solve of the same problem, which looks elsewhere while the first keeps its point and its factor.

from libc.math cimport expm1, log, log1p, pow, rint

cdef enum:
    MOVED = -1              # In place of a status: a lower point was found, and the solve goes on from there.
    LONG_DESCENT = 200      # Iterations. Few solves that take more ever converge.

cdef double SECOND_TOL = 1e-7   # Its square is well below the resolution.
cdef double START_SHIFT = 0.1   # Of each parameter: enough to break a symmetry, and to stay the user's start
cdef double SHORT_STRIDE = 0.5  # Of a parameter's size, so that it keeps its sign at first


cdef Solve* second_solve(Solve* s, Py_ssize_t max_iter, double stride) noexcept nogil:
    """Made when first needed. NULL if there is no memory for it, which stops the first."""
    if s.second == NULL:
        with gil, <Owner>s.clock.owner:
            made = <Solve*>allocate(&(<Owner>s.clock.owner).arena, sizeof(Solve))
            prepare_solve(made, s.evaluator, (<Workspace>s.clock.owner).plan)
            s.second, made.is_second = made, True
    if (second := s.second) != NULL:
        second.problem, second.tol, second.max_iter, second.region.stride = s.problem, SECOND_TOL, max_iter, stride
        second.bounds.low, second.bounds.high, second.method.has_trust_region = s.bounds.low, s.bounds.high, True
        memcpy(second.bounds.fixed, s.bounds.fixed, s.d)
    return second


cdef void descend_from_here(Solve* second, int metric, double first_value) noexcept nogil:
    second.metric = second.problem.first_metric = metric
    copy_point(second.space, &second.start, &second.here)
    forget(second, first_value)
    descend(second)


cdef System* factor_aside(Solve* s, int metric, const char* held) noexcept nogil:
    """That metric here, without those parameters. NULL if it is not finite."""
    cdef Solve* second = second_solve(s, 0, 0)
    if second == NULL:
        return NULL
    m = &second.system
    copy_point(s.space, &second.here, &s.here)
    if not evaluate_point(s.evaluator, pass_of(s, metric), &second.here):
        return NULL
    load_system(m, &second.here, metric, held)
    m.solver.factor(m, 0, NULL)
    if may_hide_zero(m):
        m.solver.refine(m, 0, NULL)
    return m


cdef int jump(Solve* s, const Point* point) noexcept nogil:
    """Go to a point that no model of f predicted."""
    memset(s.certificate.marks, UNMARKED, s.d)
    memset(s.bounds.pinned, False, s.d)
    if s.iterations >= s.max_iter:
        return MAX_ITER
    copy_point(s.space, &s.trial, point)
    if not evaluate_trial(s):
        return STALLED
    s.newton.last_decrement = 0
    set_zero(s.newton.last_step, s.d)
    reset_region(s)
    move(s)
    return MOVED


cdef int try_from(Solve* s, const Point* origin, const double* step, double stride, char* held) noexcept nogil:
    """Solve from origin + step, at first without the parameters `held`. MOVED if that ends lower, or else 0."""
    cdef Solve* second = second_solve(s, LONG_DESCENT, stride)
    cdef int metric = s.problem.first_metric
    if second == NULL:
        return 0
    plus(s.space, &second.here, origin, 1, step, &s.bounds)
    if not evaluate_point(s.evaluator, pass_of(s, metric), &second.here):
        return 0
    for turn in range(1 if held == NULL else 0, 2):
        memcpy(second.bounds.fixed, s.bounds.fixed if turn else held, s.d)
        descend_from_here(second, metric, second.here.f)
    return jump(s, &second.here) if second.here.f < s.here.f - resolution(s) - NEGLIGIBLE * unit_of_f(s) else 0


cdef int start_again(Solve* s, int attempt) noexcept nogil:
    """Beside the start, first with short strides and then with any. A failure is often the luck of a step."""
    for j in range(s.d):
        shift = START_SHIFT * pseudorandom(j + attempt * s.d) * (s.start.coordinates[j] or 1)
        s.newton.work[j] = 0 if s.bounds.fixed[j] else shift
    return try_from(s, &s.start, s.newton.work, INFINITY if attempt else SHORT_STRIDE, NULL)


cdef int cross_infinity(Solve* s, Py_ssize_t j, const Point* further) noexcept nogil:
    """A valley that follows powers of parameter j goes on where that has the other sign: a + b·xᶜ at c = 0."""
    x, far = s.here.coordinates, further.coordinates
    cdef double ratio = -sqrt(fabs((s.start.coordinates[j] or 1) / x[j]))
    for i in range(s.d):
        power = rint(log(far[i] / x[i]) / log(far[j] / x[j]))
        s.newton.work[i] = x[i] * (pow(ratio, power) - 1) if isfinite(power) else 0
    return try_from(s, &s.here, s.newton.work, 0, NULL)
