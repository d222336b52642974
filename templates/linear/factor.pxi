# What the direct solvers share: a basis in which the scaled M is diagonal, and all that follows from it.

cdef struct Factor:
    double* basis   # The U of UᵀDU, or the eigenvectors as rows
    double* pivot   # D, or the eigenvalues
    double* slope   # The gradient in the basis
    double* y
    void (*to_basis)(System* m, const double* gradient, double* y) noexcept nogil
    void (*from_basis)(System* m, double* y, double* step) noexcept nogil  # Destroys y.


cdef int prepare_factor(System* m, Arena* arena, plan) except -1:
    cdef Factor* f = <Factor*>allocate(arena, sizeof(Factor))
    m.factors, f.basis = f, doubles(arena, m.d * plan.stored_width)
    f.pivot, f.slope, f.y = doubles(arena, m.d), doubles(arena, m.d), doubles(arena, m.d)
    return 0


cdef double factor_solve(System* m, Accuracy accuracy, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double decrement = 0, noise = -1
    cdef bint is_level
    m.guessed = False
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            f.y[r] = -f.slope[r] / (f.pivot[r] if m.signed else fabs(f.pivot[r]))
        else:  # Without curvature, a real slope calls for a long step, and rounding error for none.
            if noise < 0:
                noise = m.summation_noise + 1e-10 * sqrt(dot(f.slope, f.slope, m.d))
            is_level = m.solver.uses_qr or m.signed or fabs(f.slope[r]) <= noise
            f.y[r] = 0 if is_level else -f.slope[r] / max(m.cutoff, ELIMINATION_CUTOFF)
            m.guessed |= f.y[r] != 0
        decrement -= f.y[r] * f.slope[r]
    f.from_basis(m, f.y, step)
    return decrement


cdef double factor_least_pivot(System* m, double sought) noexcept nogil:
    return m.least


cdef void factor_least_direction(System* m, double* out) noexcept nogil:
    cdef Factor* f = m.factors
    cdef Py_ssize_t r, lowest = 0
    for r in range(m.d):
        if f.pivot[r] < f.pivot[lowest]:
            lowest = r
    set_zero(f.y, m.d)
    f.y[lowest] = 1
    f.from_basis(m, f.y, out)


cdef bint scale_if_singular(System* m, double* v) noexcept nogil:
    cdef bint singular = False
    for r in range(m.d):
        singular |= fabs(m.factors.pivot[r]) <= m.cutoff
    for r in range(m.d if singular else 0):
        v[r] = v[r] * m.scale[r] if may_move(m, r) else 0
    return singular


cdef double factor_inverse_form(System* m, const double* b) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double form = 0
    f.to_basis(m, b, f.y)
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            form += f.y[r] * f.y[r] / fabs(f.pivot[r])
    return form


cdef void factor_selected_inverse(System* m, Py_ssize_t j, double* row) noexcept nogil:
    for r in range(m.d):
        m.vector[r] = m.scale[j] if r == j else 0
    m.factors.to_basis(m, m.vector, row)
    for r in range(m.d):
        if row[r]:
            row[r] /= sqrt(m.factors.pivot[r])


cdef inline bint is_regular(System* m) noexcept nogil:
    """Whether no pivot of a stored M is close to zero, whatever their signs."""
    for r in range(m.d):
        if m.solver.is_iterative or not fabs(m.factors.pivot[r]) > DOUBTFUL_PIVOT:
            return False
    return True
