# The state of a solve, and what every driver does with it.

cdef enum:
    MOST_OPTIONS = 12

cdef enum Mark:  # What the certificate found about a parameter
    UNMARKED, UNDETERMINED, RUNS_OFF, WITHOUT_EFFECT

cdef struct Solve

cdef struct Method:
    # A method with a `direction` approaches the minimum by line searches; `converge` then finishes.
    # One without is `converge` itself, in its own metric.
    void (*direction)(Solve*) noexcept nogil    # Sets `direction`, and `rate`, the multiple to try first
    void (*remember)(Solve*) noexcept nogil     # Learns from `step` and from the gradient at `trial`
    void (*textbook)(Solve*) noexcept nogil     # Sets `direction` for a bare step, where that differs
    Py_ssize_t memory       # Doubles kept between steps. The first is zero until there is something in them.
    double flatness         # A line search ends when the slope has fallen by this factor.
    double fixed_rate       # In place of a line search, unless NaN
    bint searches           # Whether a bare step has a line search
    bint trusts             # Whether `converge` uses a trust region
    bint unscaled           # Whether that region is a ball in the parameters' own units

cdef struct Solve:
    Evaluator* evaluator
    System system
    Method method
    Py_ssize_t d
    double options[MOST_OPTIONS]
    double* memory

    # The problem
    int method_pass         # The pass that the method's `direction` reads
    int first_metric        # The metric with which `converge` begins
    bint stores_metric      # Whether `converge` forms it
    bint predicts           # Whether there is a natural metric
    bint squares            # Whether f is a sum of squares
    bint likelihood         # Whether f has the units of a log-likelihood
    bint linear             # Whether f is quadratic
    char* amplitude         # Whether each parameter enters the predictions linearly

    # The request
    double* start
    double* low
    double* high
    char* fixed
    bint constrained        # Whether anything is bounded or fixed
    double tol
    Py_ssize_t max_iter
    bint observed           # Whether Python is told of each iterate

    Point here
    Point trial             # After a move, the point that was left
    Point spare
    double first_value
    double pieces           # The number of fᵢ
    Py_ssize_t iterations
    int metric
    char* held
    char* pinned            # Whether each parameter is held at a kink
    double* gradient        # With zeros for what is held
    double* direction
    double rate
    double* step            # From `here` to `trial`
    bint clipped            # Whether a bound cut that step
    double decrease         # Of f, by the last move

    # Judging the point
    double decrement        # gᵀM⁻¹g
    double last_decrement   # Before the last move, if that was a whole Newton step; else 0
    double* last_step
    double reference        # The size of f against which the decrement is measured
    double floor            # The decrement that rounding alone would give
    double noise            # The rounding error of f
    double hidden_noise     # As measured, where it is more than can be foreseen
    bint careful            # Whether every doubtful factor is refined
    bint met_flat_slope     # Whether conjugate gradient last ended on a slope without curvature
    char* streak            # For each parameter, the steps in a row that went one way without shrinking
    char* marks
    double* probe
    double highest_rise     # Of f, at the ends of the last probe

    # The trust region
    double* weight
    double radius
    double damping


cdef inline double size_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """A length that is natural to parameter j, even if its estimate is zero."""
    return max(fabs(s.here.x[j]), fabs(s.here.x[j] - s.start[j]))


cdef inline bint leaves_bounds(Solve* s, Py_ssize_t j, double change) noexcept nogil:
    return (change < 0 and s.here.x[j] <= s.low[j]) or (change > 0 and s.here.x[j] >= s.high[j])


cdef void hold_active(Solve* s) noexcept nogil:
    """Hold what is fixed, and what the gradient presses against a bound."""
    cdef Py_ssize_t j
    if s.constrained:
        for j in range(s.d):
            s.held[j] = (s.fixed[j] | s.pinned[j]) != 0 or leaves_bounds(s, j, -s.here.g[j])


cdef bint place_trial(Solve* s, double length, const double* direction) noexcept nogil:
    """Put `trial` along a direction, projected on the bounds. False if that is no move."""
    cdef Py_ssize_t j
    cdef double* x = s.trial.x
    cdef const double* origin = s.here.x
    cdef double* step = s.step
    cdef bint moved = False
    s.clipped = False
    for j in range(s.d):
        x[j] = origin[j] + length * direction[j]
    if s.constrained:
        for j in range(s.d):
            if x[j] < s.low[j] or x[j] > s.high[j]:
                x[j], s.clipped = min(max(x[j], s.low[j]), s.high[j]), True
    for j in range(s.d):
        step[j] = x[j] - origin[j]
        moved |= step[j] != 0
    return moved


cdef double first_bound(Solve* s, const double* direction) noexcept nogil:
    """The multiple of a direction that just reaches the nearest bound ahead."""
    cdef Py_ssize_t j
    cdef double length = INFINITY, bound
    if s.constrained:
        for j in range(s.d):
            if direction[j] and not leaves_bounds(s, j, direction[j]):
                bound = s.high[j] if direction[j] > 0 else s.low[j]
                length = min(length, (bound - s.here.x[j]) / direction[j])
    return length * (1 + 4 * DBL_EPSILON)


cdef inline bint evaluate_trial(Solve* s) noexcept nogil:
    if all_finite(s.trial.x, s.d):
        return evaluate_point(s.evaluator, s.here.name, &s.trial)
    s.trial.f = INFINITY
    return False


cdef double trial_decrease(Solve* s) noexcept nogil:
    """How much lower f is at `trial`. Where rounding hides that, the slopes at both ends tell."""
    cdef double decrease = s.here.f - s.trial.f, blur = s.noise + 1e-10 * s.reference, by_slopes
    if fabs(decrease) > blur:
        return decrease
    by_slopes = -0.5 * (inner(s.here.g, s.step, s.d) + inner(s.trial.g, s.step, s.d))
    return by_slopes if fabs(by_slopes) <= 2 * blur or decrease == 0 else decrease


cdef inline void report(Solve* s) noexcept nogil:
    if s.observed and not s.evaluator.stop:
        run_errand(s.evaluator, REPORT_ITERATE, s.iterations, s.here.x, s.here.g, &s.here.f)


cdef inline void move(Solve* s) noexcept nogil:
    s.here, s.trial = s.trial, s.here
    s.iterations += 1
    report(s)


cdef void gauge(Solve* s, double extent) noexcept nogil:
    """Find the scales of f and of its errors. `extent` is the length of x in the metric."""
    cdef double magnitude = 2 * s.here.magnitude, root = sqrt(magnitude)
    s.reference = magnitude
    if s.likelihood:
        s.reference = min(magnitude, s.pieces)
    elif not s.squares:  # A constant added to f must not loosen the test.
        s.reference = min(magnitude, 2 * max(s.first_value - s.here.f, 0))
    s.floor = (DBL_EPSILON * (root + extent)) ** 2
    s.noise = 2 * DBL_EPSILON * root * (root + extent) + s.floor + s.hidden_noise
    s.system.summation_noise = 100 * DBL_EPSILON * root


cdef bint use_metric(Solve* s, int metric) noexcept nogil:
    """Work in this metric from here on, if it is finite here."""
    cdef int name = metric if s.stores_metric else GRADIENT
    if s.here.name != name:
        copy(s.trial.x, s.here.x, s.d)
        if not evaluate_point(s.evaluator, name, &s.trial):
            return False
        s.here, s.trial = s.trial, s.here
    s.metric, s.last_decrement = metric, 0
    return True


cdef double solve_metric(Solve* s, int metric, double damping, bint unscaled) noexcept nogil:
    """direction = -(M + damping·D)⁻¹g, where D is M's diagonal or the identity. Gives the decrement."""
    cdef System* m = &s.system
    cdef Py_ssize_t j
    cdef Accuracy accuracy
    cdef double forcing = 1e-12 if m.signed else 0.1
    # Estimating the scales takes passes, and they need not be exact.
    if s.here.name == metric or s.iterations & 3 == 0 or m.signed:
        load_system(m, &s.here, metric, s.held)
    else:
        hold(m)
    for j in range(s.d):
        s.weight[j] = 1 if unscaled else m.scale[j]
    if m.matrix_free:
        if s.iterations:  # Ever more accurately as the minimum nears, for superlinear convergence
            forcing = min(forcing, sqrt(sqrt(fabs(s.decrease) / (fabs(s.first_value - s.here.f) or 1))))
        accuracy = Accuracy(max(forcing, 1e-12), 0, INFINITY, 4 * s.d + 20)
        return descend_iteratively(m, s.here.g, damping, s.weight, accuracy, s.direction)
    factorise(m, damping, s.weight)
    if damping == 0 and is_doubtful(m):
        factorise_carefully(m)
    return descend(m, s.direction)
