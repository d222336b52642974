# Limited-memory BFGS. Options: the number of pairs kept.
# Memory: the number of updates and the scale of the first estimate, then a ring of records. Each holds
# 1/sᵀy and a place to work in, then s and y.

cdef inline double* lbfgs_record(Solve* s, Py_ssize_t update) noexcept nogil:
    return s.memory + 8 + (update % <Py_ssize_t>s.options[0]) * (8 + 2 * rounded_up(s.d))


cdef void lbfgs_direction(Solve* s) noexcept nogil:
    cdef Py_ssize_t k, d = s.d, updates = <Py_ssize_t>s.memory[0]
    cdef Py_ssize_t oldest = max(updates - <Py_ssize_t>s.options[0], 0), y = 8 + rounded_up(d)
    cdef double* q = s.direction
    cdef double* record
    set_multiple(q, -1, s.gradient, d)
    if updates == 0:
        s.rate = steepest_rate(s)
        return
    for k in range(updates - 1, oldest - 1, -1):
        record = lbfgs_record(s, k)
        record[1] = record[0] * inner(record + 8, q, d)
        add_multiple(q, -record[1], record + y, d)
    set_multiple(q, s.memory[1], q, d)
    for k in range(oldest, updates):
        record = lbfgs_record(s, k)
        add_multiple(q, record[1] - record[0] * inner(record + y, q, d), record + 8, d)
    s.rate = 1


cdef void lbfgs_remember(Solve* s) noexcept nogil:
    cdef double* record = lbfgs_record(s, <Py_ssize_t>s.memory[0])
    cdef double curvature = gradient_change(s, s.probe)
    if curvature > 0:
        record[0] = 1 / curvature
        copy(record + 8, s.step, s.d)
        copy(record + 8 + rounded_up(s.d), s.probe, s.d)
        s.memory[0] += 1
        s.memory[1] = curvature / inner(s.probe, s.probe, s.d)


cdef void define_lbfgs(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.direction, method.remember = lbfgs_direction, lbfgs_remember
    method.memory, method.searches, method.flatness = 8 + <Py_ssize_t>options[0] * (8 + 2 * rounded_up(d)), True, 0.9
