# Loops over vectors, for batch and stochastic methods alike. What is written comes first.

cdef extern from * nogil:
    """
    /* Cython cannot permit a sum to be reordered, which vectorising it needs. */
    static __attribute__((noinline))
    double symopt_long_dot(const double* a, const double* b, Py_ssize_t n) {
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
    void symopt_long_axpy(double* y, double c, const double* x, Py_ssize_t n) {
        _Pragma("omp simd")
        for (Py_ssize_t i = 0; i < n; i++) y[i] += c * x[i];
    }
    """
    double long_dot "symopt_long_dot"(const double* a, const double* b, Py_ssize_t n)
    void long_axpy "symopt_long_axpy"(double* y, double c, const double* x, Py_ssize_t n)

cdef enum: SHORT = 16  # Shorter loops are quicker one entry at a time.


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
