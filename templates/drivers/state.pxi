# The state of a solve, and what every driver does with it. Each driver keeps its own in its file.

cdef double RESOLUTION = 1e-12      # Of the reference: smaller changes of f mean nothing to a user.
cdef double NOISE_MARGIN = 16       # Rounding errors are estimated only roughly.
cdef double HALF_THE_DIGITS = 1.5e-8
cdef double BLURRED_FALL = 1e-10    # Of the reference: the slopes at both ends give a smaller one more digits.
cdef double SUM_ROUNDING = 100 * DBL_EPSILON  # Of a gradient's sum over many rows

cdef struct Problem:
    int method_pass         # The pass that the method's `direction` reads
    int first_metric        # The metric with which `converge` begins
    bint stores_metric      # Whether `converge` forms it
    bint keeps_metric       # Whether the answer holds it
    bint predicts           # Whether there is a natural metric
    bint squares            # Whether f is a sum of squares
    bint likelihood         # Whether f has the units of a log-likelihood
    bint linear             # Whether f is quadratic
    char* amplitude         # Whether each parameter enters the predictions linearly
    double pieces           # The number of fᵢ

cdef struct Scales:  # Of f and of its errors
    double first_value
    double first_extent     # The length of x in the metric, at the first Newton step
    double reference        # The size of f against which the decrement is measured
    double floor            # The decrement that rounding alone would give
    double noise            # The rounding error of f
    double hidden_noise     # As measured, where it is more than can be foreseen

cdef struct Step:
    double* direction
    double rate             # The multiple of it to try, or that was taken
    double* taken           # From `here` to `trial`
    bint clipped            # Whether a bound cut it
    double decrease         # Of f, by the last move

cdef struct Solve:
    Evaluator* evaluator
    Clock* clock
    Space space
    Py_ssize_t d            # The space's tangent size
    Problem problem
    Bounds bounds
    double tol
    Py_ssize_t max_iter
    bint observed           # Whether Python is told of each iterate

    Point start, here
    Point trial             # After a move, the point that was left
    Point spare
    Py_ssize_t iterations
    int metric
    System system
    Scales scales
    Step step

    Method* method
    Method* opening         # NULL, or the method to begin with if the Hessian is indefinite
    Newton* newton
    TrustRegion* region
    Certificate* certificate
    Bundle* bundle
    Solve* second
    bint is_second          # Whether this is one, which wants only f


cdef inline double travel(Solve* s, Py_ssize_t j) noexcept nogil:
    return minus(s.space, &s.here, &s.start, j)


cdef inline double size_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """A length that is natural to parameter j, even if its estimate is zero."""
    return max(fabs(s.here.coordinates[j]), fabs(travel(s, j)))


cdef inline double span_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """As `size_of`. A parameter that started at zero may have shown no size, and 1 then stands in."""
    return size_of(s, j) if s.start.coordinates[j] else max(size_of(s, j), 1)


cdef inline double natural_length(Solve* s, Py_ssize_t j) noexcept nogil:
    """How far parameter j alone must move to change f by the reference. 0 if the metric cannot say."""
    return sqrt(s.scales.reference + s.scales.noise / HALF_THE_DIGITS) / s.system.scale[j] if s.system.scale[j] else 0


cdef inline double resolution(Solve* s) noexcept nogil:
    """The least change of f that counts."""
    return RESOLUTION * s.scales.reference + NOISE_MARGIN * s.scales.noise


cdef inline bint has_own_unit(Solve* s) noexcept nogil:
    """Whether a change of ½ in f is one standard error, however small f is."""
    return s.problem.likelihood and not s.problem.squares


cdef inline double unit_of_f(Solve* s) noexcept nogil:
    """The decrement of a step of one standard error, or what stands for that."""
    return 1 if has_own_unit(s) else s.scales.reference / s.problem.pieces


cdef inline double fall_so_far(Solve* s) noexcept nogil:
    return s.scales.first_value - s.here.f


cdef inline bint has_faded(Solve* s) noexcept nogil:
    """Whether f has shrunk to rounding error, next to what it was."""
    return s.here.magnitude < RESOLUTION**2 * fall_so_far(s)


cdef inline bint is_perfect(Solve* s) noexcept nogil:
    """Nothing is lower than a sum of squares of zero."""
    return s.problem.squares and s.here.f <= resolution(s)


cdef inline int pass_of(Solve* s, int metric) noexcept nogil:
    return metric if s.problem.stores_metric else GRADIENT


cdef inline bint measure_step(Solve* s) noexcept nogil:
    """From `here` to `trial`. False if that is no move."""
    cdef bint moved = False
    for j in range(s.d):
        s.step.taken[j] = minus(s.space, &s.trial, &s.here, j)
        moved |= s.step.taken[j] != 0
    return moved


cdef bint place_trial(Solve* s, double length, const double* direction) noexcept nogil:
    """Put `trial` along a direction, projected on the bounds. False if that is no move."""
    s.step.clipped = plus(s.space, &s.trial, &s.here, length, direction, &s.bounds)
    return measure_step(s)


cdef double first_bound(Solve* s, const double* direction) noexcept nogil:
    """The multiple of a direction that just reaches the nearest bound ahead."""
    cdef double length = INFINITY, bound
    for j in range(s.d if s.bounds.any else 0):
        if direction[j] and not leaves_bounds(&s.bounds, s.here.coordinates, j, direction[j]):
            bound = s.bounds.high[j] if direction[j] > 0 else s.bounds.low[j]
            length = min(length, (bound - s.here.coordinates[j]) / direction[j])
    return length * (1 + 4 * DBL_EPSILON)


cdef inline void report(Solve* s) noexcept nogil:
    if s.observed and not s.clock.stop:
        call_observer(s)


cdef void call_observer(Solve* s) noexcept with gil:
    cdef Workspace owner = <Workspace>s.clock.owner
    with owner:
        x, gradient = view_of(s.here.x, s.space.size).copy(), view_of(s.here.g, s.d).copy()
        if owner.observer(s.iterations, x, s.here.f, gradient):
            atomic_store(&s.clock.stop, STOPPED)


cdef inline bint evaluate_trial(Solve* s) noexcept nogil:
    if all_finite(s.trial.x, s.space.size):
        return evaluate_point(s.evaluator, s.here.name, &s.trial)
    s.trial.f = INFINITY
    return False


cdef double trial_decrease(Solve* s) noexcept nogil:
    """How much lower f is at `trial`. Where rounding hides that, the slopes at both ends tell."""
    cdef double decrease = s.here.f - s.trial.f, blur = s.scales.noise + BLURRED_FALL * s.scales.reference, by_slopes
    if fabs(decrease) > blur:
        return decrease
    by_slopes = -0.5 * (dot(s.here.g, s.step.taken, s.d) + dot(s.trial.g, s.step.taken, s.d))
    return by_slopes if fabs(by_slopes) <= 2 * blur or decrease == 0 else decrease


cdef inline void move(Solve* s) noexcept nogil:
    s.here, s.trial = s.trial, s.here
    s.iterations += 1
    report(s)


cdef void estimate_scales(Solve* s, double extent) noexcept nogil:
    """Find the scales of f and of its errors. `extent` is the length of x in the metric."""
    cdef double magnitude = 2 * s.here.magnitude, root = sqrt(magnitude)
    s.scales.reference = magnitude
    if s.problem.likelihood:
        s.scales.reference = max(min(magnitude, s.problem.pieces), 1.0 if has_own_unit(s) else 0.0)
    elif not s.problem.squares:  # A constant added to f must not loosen the test.
        s.scales.reference = min(magnitude, 2 * max(fall_so_far(s), 0))
    s.scales.floor = (DBL_EPSILON * (root + extent)) ** 2
    s.scales.noise = 2 * DBL_EPSILON * root * (root + extent) + s.scales.floor + s.scales.hidden_noise
    s.system.summation_noise = SUM_ROUNDING * root


cdef bint use_metric(Solve* s, int metric) noexcept nogil:
    """Work in this metric from here on, if it is finite here."""
    cdef int name = pass_of(s, metric)
    if s.here.name != name:
        copy_point(s.space, &s.trial, &s.here)
        if not evaluate_point(s.evaluator, name, &s.trial):
            return False
        s.here, s.trial = s.trial, s.here
    s.metric, s.newton.last_decrement = metric, 0
    return True
