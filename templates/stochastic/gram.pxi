# Small symmetric matrices, LANES of them at once: entry (i, j) of all is the vec at i*n + j.

cdef void extend_factor(Py_ssize_t n, Py_ssize_t i, const vec* gram, double damping, vec* factor) noexcept nogil:
    # Row i of the Cholesky factor of gram + damping*I, whose diagonal is kept inverted.
    cdef vec rest, least = damping + 1e-14*gram[i*n + i]    # Rounding must not make a pivot negative
    for j in range(i + 1):
        rest = gram[i*n + j]
        for k in range(j):
            rest -= factor[i*n + k]*factor[j*n + k]
        if j < i:
            factor[i*n + j] = rest*factor[j*n + j]
        else:
            factor[i*n + i] = splat(1.0)/v_sqrt(at_least(rest, 0.0) + least)


cdef void solve_for_last(Py_ssize_t n, Py_ssize_t last, const vec* factor, vec* solution) noexcept nogil:
    # The right side is (0, ..., 0, 1), which leaves only the back substitution.
    cdef vec rest
    solution[last] = factor[last*n + last]*factor[last*n + last]
    for j in range(last - 1, -1, -1):
        rest = splat(0.0)
        for i in range(last, j, -1):
            rest -= factor[i*n + j]*solution[i]
        solution[j] = rest*factor[j*n + j]


cdef inline void rotate(vec* a, vec* b, vec cosine, vec sine) noexcept nogil:
    cdef vec first = a[0]
    a[0] = cosine*first - sine*b[0]
    b[0] = sine*first + cosine*b[0]


cdef void diagonalise(Py_ssize_t n, Py_ssize_t used, vec* matrix, vec* vectors) noexcept nogil:
    # Jacobi's rotations, on the lower triangle. Unlike LAPACK's methods they are the same in every lane.
    # Leaves the eigenvalues on the diagonal, and the eigenvectors as rows.
    cdef vec entry, gap, tangent, cosine, sine, trace = splat(0.0)
    cdef mask matters
    cdef bint rotated = True
    for p in range(used):
        trace += matrix[p*n + p]
        for q in range(used):
            vectors[p*n + q] = splat(1.0 if p == q else 0.0)
    for _ in range(30):
        rotated = False
        for q in range(used):
            for p in range(q):
                entry = matrix[q*n + p]
                matters = less(1e-14*trace + 1e-150, v_abs(entry))
                if not any_lane(matters):
                    continue
                rotated = True
                gap = 0.5*(matrix[q*n + q] - matrix[p*n + p])
                tangent = keep(matters, entry/(gap + times_sign_of(v_sqrt(gap*gap + entry*entry), gap)))
                cosine = splat(1.0)/v_sqrt(1.0 + tangent*tangent)
                sine = tangent*cosine
                matrix[p*n + p] -= tangent*entry
                matrix[q*n + q] += tangent*entry
                matrix[q*n + p] = splat(0.0)
                for k in range(p):
                    rotate(matrix + p*n + k, matrix + q*n + k, cosine, sine)
                for k in range(p + 1, q):
                    rotate(matrix + k*n + p, matrix + q*n + k, cosine, sine)
                for k in range(q + 1, used):
                    rotate(matrix + k*n + p, matrix + k*n + q, cosine, sine)
                for k in range(used):
                    rotate(vectors + p*n + k, vectors + q*n + k, cosine, sine)
        if not rotated:
            return
