# Linear systems in a metric M, scaled to a unit diagonal so that the parameters' units do not matter.
# Drivers see a `System` and the `LinearSolver` that serves it. Each solver has a file, and a state of its own.

cdef double DOUBTFUL_PIVOT = 1e-9  # Below it, elimination has lost over half of the digits.
cdef double ELIMINATION_CUTOFF = 1e-14  # The rounding error of a pivot

cdef struct Accuracy:  # Of an iterative solve
    double forcing      # Stop when the residual has fallen by this factor,
    double decisive     # unless the decrement is below this, where it must be known well.
    double radius       # Stop at this weighted length.

cdef struct LinearSolver:
    bint is_iterative   # If so, it has no inverse_form or selected_inverse.
    bint uses_qr
    # Puts M's diagonal in `scale`.
    void (*load)(System* m) noexcept nogil
    void (*multiply)(System* m, const double* v, double* out) noexcept nogil
    # How much the quadratic model says that a step lowers f
    double (*model_decrease)(System* m, const double* step) noexcept nogil
    # Of M + damping·weight². All below refer to that matrix.
    void (*factor)(System* m, double damping, const double* weight) noexcept nogil
    # Factors again by a solver that keeps more digits. NULL if there is none.
    void (*refine)(System* m, double damping, const double* weight) noexcept nogil
    # step = -|M|⁻¹g. Gives the decrement gᵀ|M|⁻¹g.
    double (*solve)(System* m, Accuracy accuracy, double* step) noexcept nogil
    # Gives `least`, having searched further, if need be, for a curvature below `sought`.
    double (*least_pivot)(System* m, double sought) noexcept nogil
    # The step along which the curvature is `least`
    void (*least_direction)(System* m, double* out) noexcept nogil
    # Keeps only the part of a step along which M has no curvature. False if M is not singular.
    bint (*null_part)(System* m, double* v) noexcept nogil
    # bᵀ|M|⁻¹b
    double (*inverse_form)(System* m, const double* b) noexcept nogil
    # Row j of a root of the scaled M⁻¹: entry (i, j) of that is the dot product of two rows.
    void (*selected_inverse)(System* m, Py_ssize_t j, double* row) noexcept nogil

cdef struct System:
    Evaluator* evaluator
    Py_ssize_t d
    LinearSolver* solver    # The one in use
    LinearSolver* direct    # The one that a stored M starts with
    Factor* factors         # What the direct solvers share
{% for name in linear_solvers %}
    {{ name | camel }}* {{ name }}
{% endfor %}

    Point* at
    int metric
    const char* held        # Parameters that may not move
    double summation_noise  # The scaled gradient's rounding error along directions without curvature
    bint signed             # Whether negative curvature keeps its sign, as in the textbook step

    double* scale           # The root of M's diagonal, or 0 for a parameter without effect
    double* inverse_scale   # 0 for a parameter that is held or without effect
    double least            # The least pivot
    double cutoff           # Smaller pivots are taken as zero.
    bint guessed            # Whether the last step has a part of unknown length, for want of curvature
    bint truncated          # Whether an iterative solve ended early
    double* vector          # Scratch, for the files of this folder
    double* product


cdef int prepare_system(System* m, Evaluator* e, plan) except -1:
    cdef Arena* arena = &(<Owner>e.clock.owner).arena
    m.evaluator, m.d = e, e.space.d
    m.scale, m.inverse_scale = doubles(arena, m.d), doubles(arena, m.d)
    m.vector, m.product = doubles(arena, m.d), doubles(arena, m.d)
    prepare_factor(m, arena, plan)
{% for name in linear_solvers %}
    m.{{ name }} = <{{ name | camel }}*>allocate(arena, sizeof({{ name | camel }}))
    prepare_{{ name }}(m, arena, plan)
    if plan.linear_solver == "{{ name }}":
        m.direct = &m.{{ name }}.solver
{% endfor %}
    m.solver = m.direct
    return 0


cdef inline double diagonal_entry(System* m, const Point* at, Py_ssize_t j) noexcept nogil:
    """Of the metric that a point holds."""
    return at.m[j * m.evaluator.width + m.evaluator.slot[j]]


cdef inline void leave_out(System* m, Py_ssize_t j) noexcept nogil:
    m.inverse_scale[j] = 0


cdef inline bint may_move(System* m, Py_ssize_t j) noexcept nogil:
    return m.inverse_scale[j] != 0


cdef inline void leave_out_held(System* m) noexcept nogil:
    """And those without effect."""
    for j in range(m.d):
        if m.scale[j] < 1e-150:  # Its square would underflow.
            m.scale[j] = 0
        m.inverse_scale[j] = 0 if m.held[j] or m.scale[j] == 0 else 1 / m.scale[j]


cdef void scale_flat_parameters(System* m) noexcept nogil:
    """Give a scale to those with a zero diagonal entry that still have a slope or meet others in M."""
    for j in range(m.d):
        m.vector[j] = 0 if m.held[j] else pseudorandom(j)
    m.solver.multiply(m, m.vector, m.product)
    for j in range(m.d):
        if m.scale[j] == 0:
            size, slope = fabs(m.at.coordinates[j]) or 1, fabs(m.at.g[j])
            m.scale[j] = sqrt(fabs(m.product[j]))
            if slope * size > DBL_EPSILON * m.at.magnitude:  # On the scale of f, so that a faint slope stays so
                m.scale[j] = sqrt(max(slope * size, m.at.magnitude)) / size


cdef void load_system(System* m, Point* at, int metric, const char* held) noexcept nogil:
    """Take up the metric at a point. If the point does not hold it, it is reached through products."""
    cdef bint flat = False
    m.at, m.metric, m.held, m.truncated, m.guessed = at, metric, held, False, False
    m.solver = m.direct if at.name == metric else &m.conjugate_gradient.solver
    m.solver.load(m)
    for j in range(m.d):
        m.scale[j] = sqrt(fabs(m.scale[j]))
        flat |= m.scale[j] == 0
    if flat:
        scale_flat_parameters(m)
    leave_out_held(m)


cdef inline bint is_doubtful(System* m) noexcept nogil:
    """Whether `refine` would do better than the factor in hand."""
    return not m.least > DOUBTFUL_PIVOT and m.solver.refine != NULL


cdef inline bint may_hide_zero(System* m) noexcept nogil:
    """A pivot p leaves later ones an error of ε/p, so a zero among them can pass for more than the least."""
    return not m.least > 100 * DOUBTFUL_PIVOT and m.solver.refine != NULL


cdef inline double solve_directly(System* m, double* step) noexcept nogil:
    return m.solver.solve(m, Accuracy(0, 0, INFINITY), step)


cdef double decrease_by_product(System* m, const double* step) noexcept nogil:
    m.solver.multiply(m, step, m.product)
    return -dot(m.at.g, step, m.d) - 0.5 * dot(m.product, step, m.d)
