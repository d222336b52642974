# What a file of methods/ supplies, and the step in a metric that several share.

{% for name, method in methods.items() %}
{% for option, choices in method.choices().items() %}
cdef enum:
{% for choice in choices %}
    {{ (name ~ "_" ~ choice) | upper }}
{% endfor %}

{% endfor %}
{% if method.option_names() %}
cdef struct {{ name | camel }}Options:
    double {{ method.option_names() | join(", ") }}

{% endif %}
{% endfor %}
cdef struct Method:
    # A method with a `direction` approaches the minimum by line searches; `converge` then finishes.
    # One without is `converge` itself, in its own metric.
    void (*direction)(Solve*) noexcept nogil    # Sets the step's direction, and the rate to try first
    void (*update)(Solve*) noexcept nogil       # Learns from the step taken and from the gradient at `trial`
    void (*bare_step)(Solve*) noexcept nogil    # Sets the direction for `step`, where that differs
    Py_ssize_t memory_size  # Doubles kept between steps. The first is zero until there is something in them.
    double wolfe_curvature  # A line search ends when the slope has fallen by this factor.
    double fixed_rate       # In place of a line search, unless NaN
    bint has_line_search    # In a bare step
    bint has_trust_region   # In `converge`
    bint unscaled           # Whether that region is a ball in the parameters' own units
{% for name, method in methods.items() if method.option_names() %}
    {{ name | camel }}Options {{ name }}
{% endfor %}
    double* memory
    double* gradient        # With zeros for what is held
    double* work


cdef Method* new_method(Arena* arena, recipe, Py_ssize_t d) except NULL:
    cdef Method* method = <Method*>allocate(arena, sizeof(Method))
    method.fixed_rate = NAN
{% for name, method in methods.items() %}
    {{ "if" if loop.first else "elif" }} recipe.template == "{{ name }}":
{% if method.option_names() %}
        method.{{ name }} = recipe.options
{% endif %}
        define_{{ name }}(method, d)
{% endfor %}
    else:
        raise KeyError(recipe.template)
    method.memory, method.gradient = doubles(arena, method.memory_size + 1), doubles(arena, d)
    method.work = doubles(arena, d)
    return method


cdef double solve_metric(Solve* s, int metric, double damping, bint unscaled) noexcept nogil:
    """direction = -(M + damping·D)⁻¹g, where D is M's diagonal or the identity. Gives the decrement."""
    cdef System* m = &s.system
    cdef double forcing = FULL_ACCURACY if m.signed else LOOSEST_FORCING
    # Estimating the scales takes passes, and they need not be exact.
    if s.here.name == metric or s.iterations & 3 == 0 or m.signed:
        load_system(m, &s.here, metric, s.bounds.held)
    else:
        leave_out_held(m)
    for j in range(s.d):
        s.method.work[j] = 1 if unscaled else m.scale[j]
    m.solver.factor(m, damping, s.method.work)
    if damping == 0 and is_doubtful(m):
        m.solver.refine(m, 0, NULL)
    if m.solver.is_iterative and s.iterations:  # Ever more accurately, for superlinear convergence
        forcing = min(forcing, sqrt(sqrt(fabs(s.step.decrease) / (fabs(fall_so_far(s)) or 1))))
    return m.solver.solve(m, Accuracy(max(forcing, FULL_ACCURACY), 0, INFINITY), s.step.direction)
