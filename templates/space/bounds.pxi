# Bounds on the coordinates, and the active set, for batch and stochastic methods alike.

cdef struct Bounds:
    bint any        # Whether anything is bounded, fixed or pinned
    double* low
    double* high
    char* fixed     # By the user
    char* pinned    # By the solver, until it lets go
    char* held      # Either of those, or pressed against a bound


cdef int allocate_bounds(Bounds* b, Arena* arena, Py_ssize_t d) except -1:
    b.low, b.high, b.fixed = doubles(arena, d), doubles(arena, d), <char*>allocate(arena, 3 * d)
    b.pinned, b.held = b.fixed + d, b.fixed + 2 * d
    return 0


cdef int take_bounds(Bounds* b, parameters, Py_ssize_t d) except -1:
    copy(b.low, <double*>address_of(parameters.low, 8 * d), d)
    copy(b.high, <double*>address_of(parameters.high, 8 * d), d)
    memcpy(b.fixed, address_of(parameters.fixed, d), d)
    return 0


cdef inline void reset_bounds(Bounds* b, Py_ssize_t d) noexcept nogil:
    b.any = False
    for j in range(d):
        b.held[j] = b.pinned[j] = False
        b.any |= b.fixed[j] != 0 or b.low[j] > -INFINITY or b.high[j] < INFINITY


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return low if x < low else high if x > high else x


cdef inline bint is_on_bound(const Bounds* b, const double* x, Py_ssize_t j) noexcept nogil:
    return x[j] <= b.low[j] or x[j] >= b.high[j]


cdef inline bint leaves_bounds(const Bounds* b, const double* x, Py_ssize_t j, double change) noexcept nogil:
    return (change < 0 and x[j] <= b.low[j]) or (change > 0 and x[j] >= b.high[j])


cdef inline void hold_active(Bounds* b, const double* x, const double* g, Py_ssize_t d, bint ties) noexcept nogil:
    """Hold what is fixed, and what the gradient presses against a bound or, with `ties`, leaves there."""
    for j in range(d if b.any else 0):
        b.held[j] = (b.fixed[j] | b.pinned[j]) != 0 or leaves_bounds(b, x, j, -g[j])
        b.held[j] |= ties and g[j] == 0 and is_on_bound(b, x, j)


cdef inline void drop_held(const Bounds* b, double* v, Py_ssize_t d) noexcept nogil:
    for j in range(d if b.any else 0):
        if b.held[j]:
            v[j] = 0
