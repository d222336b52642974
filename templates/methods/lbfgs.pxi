# Limited-memory BFGS. Options: the number of pairs kept.
# Memory: the number of updates and the scale of the first estimate, then a ring of records. Each holds
# a place to work in, then s and y, both divided by √(sᵀy).

cdef inline double* lbfgs_record(Solve* s, Py_ssize_t update) noexcept nogil:
    return s.memory + 8 + (update % <Py_ssize_t>s.options[0]) * (8 + 2 * rounded_up(s.d))


{# Once for any size, and once for each small one, whose vector then stays in registers. #}
{% for n in ["any"] + small_sizes | list %}
cdef void lbfgs_two_loops_{{ n }}(Solve* s) noexcept nogil:
{% if n == "any" %}
    cdef Py_ssize_t d = s.d
    cdef double* q = s.direction
{% else %}
    cdef Py_ssize_t d = {{ n }}
    cdef double q[{{ n }}]
{% endif %}
    cdef Py_ssize_t k, kept = <Py_ssize_t>s.options[0], count = min(<Py_ssize_t>s.memory[0], kept)
    cdef Py_ssize_t y = 8 + rounded_up(d), size = y + rounded_up(d)
    cdef double* first = s.memory + 8
    cdef double* last = first + (kept - 1) * size
    cdef double* record = lbfgs_record(s, <Py_ssize_t>s.memory[0])
    set_multiple(q, -1, s.gradient, d)
    for k in range(count):
        record = last if record == first else record - size
        record[0] = inner(record + 8, q, d)
        add_multiple(q, -record[0], record + y, d)
    set_multiple(q, s.memory[1], q, d)
    for k in range(count):
        add_multiple(q, record[0] - inner(record + y, q, d), record + 8, d)
        record = first if record == last else record + size
{% if n != "any" %}
    set_multiple(s.direction, 1, q, d)
{% endif %}


{% endfor %}
cdef void lbfgs_direction(Solve* s) noexcept nogil:
    s.rate = 1
    if s.memory[0] == 0:
        set_multiple(s.direction, -1, s.gradient, s.d)
        s.rate = steepest_rate(s)
{% for n in small_sizes %}
    elif s.d == {{ n }}:
        lbfgs_two_loops_{{ n }}(s)
{% endfor %}
    else:
        lbfgs_two_loops_any(s)


cdef void lbfgs_remember(Solve* s) noexcept nogil:
    cdef double* record = lbfgs_record(s, <Py_ssize_t>s.memory[0])
    cdef double curvature = gradient_change(s, s.probe), scale
    if curvature > 0:
        scale = 1 / sqrt(curvature)
        set_multiple(record + 8, scale, s.step, s.d)
        set_multiple(record + 8 + rounded_up(s.d), scale, s.probe, s.d)
        s.memory[0] += 1
        s.memory[1] = curvature / inner(s.probe, s.probe, s.d)


cdef void define_lbfgs(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.remember = lbfgs_direction, lbfgs_remember
    method.memory = 8 + <Py_ssize_t>options[0] * (8 + 2 * rounded_up(d))
    method.searches, method.flatness = True, 0.9
