# Decompositions of small row-major matrices.

cdef void absorb_rows(double* r, Py_ssize_t n, double* tile, Py_ssize_t rows, Py_ssize_t step) noexcept nogil:
    """Update the n×n triangle r by Householder reflections, so that rᵀr gains tileᵀtile.

    Column j of the tile starts at tile[j*step]. The tile is destroyed.
    """
    for k in range(n):
        column = tile + k * step
        below = dot(column, column, rows)
        if below < DBL_MIN:
            continue
        diagonal = -copysign(sqrt(r[k * n + k] * r[k * n + k] + below), r[k * n + k])
        head = r[k * n + k] - diagonal
        weight = 1 / (diagonal * head)
        r[k * n + k] = diagonal
        for j in range(k + 1, n):
            amount = (head * r[k * n + j] + dot(column, tile + j * step, rows)) * weight
            r[k * n + j] += amount * head
            axpy(tile + j * step, amount, column, rows)


cdef inline double jacobi_tangent(double first, double second, double between) noexcept nogil:
    """The tangent of the rotation that makes a symmetric 2×2 matrix diagonal."""
    cdef double ratio = (second - first) / (2 * between)
    if fabs(ratio) > 1e100:
        return 0.5 / ratio
    return copysign(1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio))


cdef void rotate(double* p, double* q, Py_ssize_t n, Py_ssize_t step, double tangent) noexcept nogil:
    cdef double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine
    for i in range(n):
        p[i * step], q[i * step] = (
            cosine * p[i * step] - sine * q[i * step], sine * p[i * step] + cosine * q[i * step]
        )


cdef void diagonalise(double* a, Py_ssize_t n, double* values, double* vectors) noexcept nogil:
    """The eigenvalues of a symmetric matrix, which is destroyed, and its eigenvectors as rows."""
    cdef double tangent, negligible = 0.1 * DBL_EPSILON * sqrt(dot(a, a, n * n)) / n
    cdef bint rotated
    set_zero(vectors, n * n)
    for p in range(n):
        vectors[p * n + p] = 1
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                if fabs(a[p * n + q]) > negligible:
                    tangent = jacobi_tangent(a[p * n + p], a[q * n + q], a[p * n + q])
                    rotate(a + p * n, a + q * n, n, 1, tangent)
                    rotate(a + p, a + q, n, n, tangent)
                    rotate(vectors + p * n, vectors + q * n, n, 1, tangent)
                    a[p * n + q] = a[q * n + p] = 0
                    rotated = True
        if not rotated:
            break
    for p in range(n):
        values[p] = a[p * n + p]


cdef void orthogonalise(double* a, Py_ssize_t n) noexcept nogil:
    """Turn the n rows [R z] into [ΣVᵀ Uᵀz], where R = UΣVᵀ, by rotating them in pairs."""
    cdef Py_ssize_t p, q, sweep, width = n + 1
    cdef bint rotated
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                first, second = dot(a + p * width, a + p * width, n), dot(a + q * width, a + q * width, n)
                between = dot(a + p * width, a + q * width, n)
                if fabs(between) > n * DBL_EPSILON * sqrt(first * second) and min(first, second) > 1e-60:
                    rotate(a + p * width, a + q * width, width, 1, jacobi_tangent(first, second, between))
                    rotated = True
        if not rotated:
            break
