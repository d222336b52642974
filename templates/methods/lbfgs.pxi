# Limited-memory BFGS.
# Memory: the number of updates and the scale of the first estimate, then a ring of records. Each holds
# a place to work in, then s and y, both divided by √(sᵀy).

cdef inline double* lbfgs_record(Solve* s, Py_ssize_t update) noexcept nogil:
    return s.method.memory + 8 + (update % <Py_ssize_t>s.method.lbfgs.memory) * (8 + 2 * padded(s.d))


{# Once for any size, and once for each small one, whose vector then stays in registers. #}
{% for n in ["any"] + small_sizes | list %}
cdef void lbfgs_two_loops_{{ n }}(Solve* s) noexcept nogil:
{% if n == "any" %}
    cdef Py_ssize_t d = s.d
    cdef double* q = s.step.direction
{% else %}
    cdef Py_ssize_t d = {{ n }}
    cdef double q[{{ n }}]
{% endif %}
    cdef Py_ssize_t k, kept = <Py_ssize_t>s.method.lbfgs.memory, count = min(<Py_ssize_t>s.method.memory[0], kept)
    cdef Py_ssize_t y = 8 + padded(d), size = y + padded(d)
    cdef double* first = s.method.memory + 8
    cdef double* last = first + (kept - 1) * size
    cdef double* record = lbfgs_record(s, <Py_ssize_t>s.method.memory[0])
    set_multiple(q, -1, s.method.gradient, d)
    for k in range(count):
        record = last if record == first else record - size
        record[0] = dot(record + 8, q, d)
        axpy(q, -record[0], record + y, d)
    set_multiple(q, s.method.memory[1], q, d)
    for k in range(count):
        axpy(q, record[0] - dot(record + y, q, d), record + 8, d)
        record = first if record == last else record + size
{% if n != "any" %}
    set_multiple(s.step.direction, 1, q, d)
{% endif %}


{% endfor %}
cdef void lbfgs_direction(Solve* s) noexcept nogil:
    s.step.rate = 1
    if s.method.memory[0] == 0:
        set_multiple(s.step.direction, -1, s.method.gradient, s.d)
        s.step.rate = steepest_rate(s)
{% for n in small_sizes %}
    elif s.d == {{ n }}:
        lbfgs_two_loops_{{ n }}(s)
{% endfor %}
    else:
        lbfgs_two_loops_any(s)


cdef void lbfgs_update(Solve* s) noexcept nogil:
    cdef double* record = lbfgs_record(s, <Py_ssize_t>s.method.memory[0])
    cdef double curvature = gradient_change(s, s.method.work), scale
    if curvature > 0:
        scale = 1 / sqrt(curvature)
        set_multiple(record + 8, scale, s.step.taken, s.d)
        set_multiple(record + 8 + padded(s.d), scale, s.method.work, s.d)
        s.method.memory[0] += 1
        s.method.memory[1] = curvature / dot(s.method.work, s.method.work, s.d)


cdef void define_lbfgs(Method* method, Py_ssize_t d) noexcept nogil:
    method.direction, method.update = lbfgs_direction, lbfgs_update
    method.memory_size = 8 + <Py_ssize_t>method.lbfgs.memory * (8 + 2 * padded(d))
    method.has_line_search, method.wolfe_curvature = True, 0.9
