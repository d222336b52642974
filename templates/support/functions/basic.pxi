# Bit patterns, rounding, and the way out to scalar functions.


from libc cimport math as libm


cdef extern from * nogil:
    """
    typedef unsigned long long vec_unsigned __attribute__((vector_size(8 * LANES)));
    #define vec_shift_left(m, n) ((vec_mask)((vec_unsigned)(m) << (n)))
    #define vec_shift_right(m, n) ((vec_mask)((vec_unsigned)(m) >> (n)))
    #define vec_rarely(m) __builtin_expect(vec_any(m), 0)
    """
    mask bits_of "(vec_mask)"(vec x)
    vec from_bits "(vec_double)"(mask m)
    mask shift_left "vec_shift_left"(mask m, int n)
    mask shift_right "vec_shift_right"(mask m, int n)
    bint any_rare_lane "vec_rarely"(mask m)
    const double POSITIVE_INFINITY "__builtin_inf()"
    const double NOT_A_NUMBER "((double)NAN)"
    const double ROUNDER "0x1.8p52"     # Adding it rounds to a whole number, which the low bits then hold


cdef extern from * nogil:
    """
    #if LANES > 2
    VEC_INLINE vec_double vec_at_least(vec_double x, double low) {
        __asm__("vmaxpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(vec_of(low)));
        return x;
    }
    VEC_INLINE vec_double vec_at_most(vec_double x, double high) {
        __asm__("vminpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(vec_of(high)));
        return x;
    }
    #else
    #define vec_at_least(x, low) vec_select(vec_less(x, low), vec_of(low), x)
    #define vec_at_most(x, high) vec_select(vec_less(high, x), vec_of(high), x)
    #endif
    """
    # Both pass a NaN on.
    vec at_least "vec_at_least"(vec x, double low)
    vec at_most "vec_at_most"(vec x, double high)


cdef extern from * nogil:
    """
    VEC_INLINE vec_double vec_sqrt(vec_double x) {
    #if LANES > 2
        __asm__("vsqrtpd %1, %0" : "=v"(x) : "v"(x));
        return x;
    #else
        return (vec_double){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])};
    #endif
    }
    """
    vec v_sqrt "vec_sqrt"(vec x)


cdef inline vec v_abs(vec x) noexcept nogil:
    return from_bits(bits_of(x) & 0x7fffffffffffffffLL)


cdef inline vec times_sign_of(vec x, vec signed_value) noexcept nogil:
    return from_bits(bits_of(x) ^ (bits_of(signed_value) & ~0x7fffffffffffffffLL))


cdef inline vec leading_half(vec x) noexcept nogil:
    # 26 bits, so that a product of two is exact with or without fused multiply-add.
    return from_bits(bits_of(x) & ~0x7ffffffLL)


cdef inline vec v_sign(vec x) noexcept nogil:
    return select(less(0.0, v_abs(x)), times_sign_of(splat(1.0), x), x)


cdef inline vec v_min(vec a, vec b) noexcept nogil:
    return select(less(a, b) | not_equal(a, a), a, b)


cdef inline vec v_max(vec a, vec b) noexcept nogil:
    return select(less(b, a) | not_equal(a, a), a, b)


cdef inline vec v_floor(vec x) noexcept nogil:
    cdef vec shift = times_sign_of(splat(4503599627370496.0), x)    # From 2**52 on, every double is whole
    cdef vec nearest = select(less(v_abs(x), 4503599627370496.0), (x + shift) - shift, x)
    return nearest - keep(less(x, nearest), splat(1.0))


cdef inline vec v_ceil(vec x) noexcept nogil:
    return 0.0 - v_floor(-x)


cdef vec each_lane(double (*function)(double) noexcept nogil, vec x) noexcept nogil:
    # What depends only on parameters is the same in every lane, and is worked out once.
    cdef double given[LANES]
    cdef double found[LANES]
    cdef int i
    store(given, x)
    for i in range(LANES):
        if i and given[i] == given[i - 1] and given[i] != 0:
            found[i] = found[i - 1]
        else:
            found[i] = function(given[i])
    return load(found)


cdef vec each_lane_of_two(double (*function)(double, double) noexcept nogil, vec a, vec b) noexcept nogil:
    cdef double first[LANES]
    cdef double second[LANES]
    cdef double found[LANES]
    cdef int i
    store(first, a)
    store(second, b)
    for i in range(LANES):
        if i and first[i] == first[i - 1] and second[i] == second[i - 1]:
            found[i] = found[i - 1]
        else:
            found[i] = function(first[i], second[i])
    return load(found)


cdef inline vec v_mod(vec a, vec b) noexcept nogil:
    cdef vec rest = each_lane_of_two(libm.fmod, a, b)
    return rest + keep(less(times_sign_of(rest, b), 0.0), b)


cdef inline vec v_hypot(vec a, vec b) noexcept nogil:
    cdef vec square = a*a + b*b
    cdef mask extreme = ~(less(1e-290, square) & less(square, 1e300)) & (not_equal(a, 0.0) | not_equal(b, 0.0))
    if any_rare_lane(extreme):
        return select(extreme, each_lane_of_two(libm.hypot, a, b), v_sqrt(square))
    return v_sqrt(square)
