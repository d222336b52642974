# Vectors, and the decompositions of small row-major matrices.

cdef extern from * nogil:
    """
    /* Cython cannot permit a sum to be reordered, which vectorising it needs. */
    static __attribute__((noinline))
    double symopt_long_inner(const double* a, const double* b, Py_ssize_t n) {
        double lanes[32] = {0}, sum = 0;
        Py_ssize_t i = 0, k;
        for (; i + 32 <= n; i += 32)
            for (k = 0; k < 32; k++) lanes[k] += a[i + k] * b[i + k];
        _Pragma("omp simd reduction(+:sum)")
        for (k = 0; k < 32; k++) sum += lanes[k];
        _Pragma("omp simd reduction(+:sum)")
        for (k = i; k < n; k++) sum += a[k] * b[k];
        return sum;
    }
    /* Out of line, so that the loops of a few entries beside it stay short. */
    static __attribute__((noinline))
    void symopt_long_add(double* y, double c, const double* x, Py_ssize_t n) {
        _Pragma("omp simd")
        for (Py_ssize_t i = 0; i < n; i++) y[i] += c * x[i];
    }
    """
    double long_inner "symopt_long_inner"(const double* a, const double* b, Py_ssize_t n)
    void long_add "symopt_long_add"(double* y, double c, const double* x, Py_ssize_t n)

cdef enum:
    SHORT = 16  # Shorter loops are quicker one entry at a time.


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if n >= SHORT:
        return long_inner(a, b, n)
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void add_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if n >= SHORT:
        long_add(y, c, x, n)
        return
    for i in range(n):
        y[i] += c * x[i]


cdef inline void set_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] = c * x[i]


cdef inline void copy(double* y, const double* x, Py_ssize_t n) noexcept nogil:
    memcpy(y, x, n * sizeof(double))


cdef inline void set_zero(double* y, Py_ssize_t n) noexcept nogil:
    memset(y, 0, n * sizeof(double))


cdef inline double weighted_norm(const double* weight, const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += (weight[i] * x[i]) * (weight[i] * x[i])
    return sqrt(total)


cdef inline bint all_finite(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    # Few entries are read one by one: a vector load would wait for the scalar stores that have just filled x.
    if n >= 4 * SHORT and isfinite(long_inner(x, x, n)):
        return True
    for i in range(n):  # The squares may have overflowed.
        if not isfinite(x[i]):
            return False
    return True


cdef inline double scattered(Py_ssize_t j) noexcept nogil:
    """Entry j of a fixed vector without pattern, of magnitude from 0.5 to 1.5."""
    cdef unsigned long long bits = (j + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 31)) * 0xBF58476D1CE4E5B9ULL
    return (0.5 + (bits >> 44) / 1048576.0) * (1 if bits >> 43 & 1 else -1)


cdef void absorb_rows(double* r, Py_ssize_t n, double* tile, Py_ssize_t rows, Py_ssize_t step) noexcept nogil:
    """Update the n×n triangle r by Householder reflections, so that rᵀr gains tileᵀtile.

    Column j of the tile starts at tile[j*step]. The tile is destroyed.
    """
    cdef Py_ssize_t j, k
    cdef double below, diagonal, head, weight, amount
    cdef double* column
    for k in range(n):
        column = tile + k * step
        below = inner(column, column, rows)
        if below < DBL_MIN:
            continue
        diagonal = -copysign(sqrt(r[k * n + k] * r[k * n + k] + below), r[k * n + k])
        head = r[k * n + k] - diagonal
        weight = 1 / (diagonal * head)
        r[k * n + k] = diagonal
        for j in range(k + 1, n):
            amount = (head * r[k * n + j] + inner(column, tile + j * step, rows)) * weight
            r[k * n + j] += amount * head
            add_multiple(tile + j * step, amount, column, rows)


cdef inline double jacobi_tangent(double first, double second, double between) noexcept nogil:
    """The tangent of the rotation that makes a symmetric 2×2 matrix diagonal."""
    cdef double ratio = (second - first) / (2 * between)
    if fabs(ratio) > 1e100:
        return 0.5 / ratio
    return copysign(1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio))


cdef void rotate(double* p, double* q, Py_ssize_t n, Py_ssize_t step, double tangent) noexcept nogil:
    cdef double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine
    cdef Py_ssize_t i
    for i in range(n):
        p[i * step], q[i * step] = (
            cosine * p[i * step] - sine * q[i * step], sine * p[i * step] + cosine * q[i * step]
        )


cdef void diagonalise(double* a, Py_ssize_t n, double* values, double* vectors) noexcept nogil:
    """The eigenvalues of a symmetric matrix, which is destroyed, and its eigenvectors as rows."""
    cdef Py_ssize_t p, q, sweep
    cdef double tangent, negligible = 0.1 * DBL_EPSILON * sqrt(inner(a, a, n * n)) / n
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
    cdef double first, second, between
    cdef bint rotated
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                first, second = inner(a + p * width, a + p * width, n), inner(a + q * width, a + q * width, n)
                between = inner(a + p * width, a + q * width, n)
                if fabs(between) > n * DBL_EPSILON * sqrt(first * second) and min(first, second) > 1e-60:
                    rotate(a + p * width, a + q * width, width, 1, jacobi_tangent(first, second, between))
                    rotated = True
        if not rotated:
            break
