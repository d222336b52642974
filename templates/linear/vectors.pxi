# Loops over vectors, for batch and stochastic methods alike. What is written comes first.

cdef extern from * nogil:
    """
    /* Out of line, so that the loops of a few entries beside it stay short. */
    static __attribute__((noinline))
    void symopt_long_axpy(double* y, double c, const double* x, Py_ssize_t n) {
        _Pragma("omp simd")
        for (Py_ssize_t i = 0; i < n; i++) y[i] += c * x[i];
    }
    """
    void long_axpy "symopt_long_axpy"(double* y, double c, const double* x, Py_ssize_t n)

cdef enum: SHORT = 16  # Shorter loops are quicker one entry at a time.


cdef double long_dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec p = splat(0.0), q = p, r = p, s = p  # Four sums, so that none waits for another
    cdef double rest = 0
    for _ in range(n // (4 * LANES)):
        p, q = p + load(a) * load(b), q + load(a + LANES) * load(b + LANES)
        r, s = r + load(a + 2 * LANES) * load(b + 2 * LANES), s + load(a + 3 * LANES) * load(b + 3 * LANES)
        a, b = a + 4 * LANES, b + 4 * LANES
    for _ in range(<size_t>n // LANES & 3):
        p, a, b = p + load(a) * load(b), a + LANES, b + LANES
    for i in range(n & (LANES - 1)):
        rest += a[i] * b[i]
    return rest + total((p + q) + (r + s))


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    if n >= SHORT:
        return long_dot(a, b, n)
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void axpy(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    if n >= SHORT:
        long_axpy(y, c, x, n)
        return
    for i in range(n):
        y[i] += c * x[i]


cdef inline void rescale(double* y, double c, Py_ssize_t n) noexcept nogil:
    set_multiple(y, c, y, n)


cdef inline void set_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    for i in range(n):
        y[i] = c * x[i]


cdef inline void axpby(double* y, double a, const double* x, double b, Py_ssize_t n) noexcept nogil:
    for i in range(n):
        y[i] = b * y[i] + a * x[i]


cdef inline void copy(double* y, const double* x, Py_ssize_t n) noexcept nogil:
    memcpy(y, x, n * sizeof(double))


cdef inline void set_zero(double* y, Py_ssize_t n) noexcept nogil:
    memset(y, 0, n * sizeof(double))


cdef inline double weighted_norm(const double* weight, const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    for i in range(n):
        total += (weight[i] * x[i]) * (weight[i] * x[i])
    return sqrt(total)


cdef inline bint all_finite(const double* x, Py_ssize_t n) noexcept nogil:
    # Few entries are read one by one: a vector load would wait for the scalar stores that have just filled x.
    if n >= 4 * SHORT and isfinite(long_dot(x, x, n)):
        return True
    for i in range(n):  # The squares may have overflowed.
        if not isfinite(x[i]):
            return False
    return True


cdef inline double pseudorandom(Py_ssize_t j) noexcept nogil:
    """Entry j of a fixed vector without pattern, of magnitude from 0.5 to 1.5."""
    cdef unsigned long long bits = (j + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 31)) * 0xBF58476D1CE4E5B9ULL
    return (0.5 + (bits >> 44) / 1048576.0) * (1 if bits >> 43 & 1 else -1)
