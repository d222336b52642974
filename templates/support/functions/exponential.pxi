# Exponentials, logarithms and what is made of them. Polynomials are Chebyshev fits, evaluated in pairs of
# terms to halve the chain of dependent operations.


cdef extern from *:
    const double LN2_HIGH "0x1.62e42feep-1"     # Short, so that a whole multiple is exact
    const double LN2_LOW "0x1.a39ef35793c76p-33"


cdef inline vec reduced_expm1(vec x, vec tail, vec* half_scale) noexcept nogil:
    # Gives e such that exp(x + tail) = 2**n * (1 + e), and sets half_scale to 2**(n - 1), or to 0 where
    # that is subnormal. x is in [-708.5, 710] and tail is tiny.
    cdef vec shifted = x*1.4426950408889634 + (ROUNDER + 1022.0)
    cdef vec n = shifted - (ROUNDER + 1022.0)
    cdef vec r = (x - n*LN2_HIGH) - n*LN2_LOW + tail
    cdef vec r2 = r*r
    half_scale[0] = from_bits(shift_left(bits_of(shifted), 52))
    # (exp(r) - 1 - r)/r**2 for |r| <= log(2)/2
    return r + r2*(
        0.5000000000000001 + 0.16666666666666669*r
        + r2*(0.04166666666662404 + 0.008333333333330055*r
        + r2*(0.0013888888917258759 + 0.00019841269863088255*r
        + r2*(2.4801521225986432e-05 + 2.7557268406190795e-06*r
        + r2*(2.7620121717381933e-07 + 2.51004110820149e-08*r)))))


cdef inline vec exp_of_sum(vec x, vec tail) noexcept nogil:
    # Results under 3.2e-308 are 0: subnormal numbers would stall all the arithmetic that follows.
    cdef vec half_scale
    cdef vec e = reduced_expm1(at_most(at_least(x, -708.5), 710.0), tail, &half_scale)
    return (2.0 + 2.0*e)*half_scale


cdef extern from * nogil:
    """
    #if LANES == 8
    VEC_INLINE vec_double vec_sixteenth_power(vec_double index) {
        const vec_double
            low = {1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
                1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927},
            high = {1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
                1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474};
        __asm__("vpermi2pd %2, %1, %0" : "+v"(index) : "v"(low), "v"(high));
        return index;
    }
    VEC_INLINE vec_double vec_scaled(vec_double x, vec_double power) {
        __asm__("vscalefpd %2, %1, %0" : "=v"(x) : "v"(x), "v"(power));
        return x;
    }
    #else
    #define vec_sixteenth_power(index) (index)
    #define vec_scaled(x, power) (x)
    #endif
    """
    # With AVX-512 only.
    vec sixteenth_power "vec_sixteenth_power"(vec index)    # 2**(k/16), k being the lowest four bits
    vec scaled "vec_scaled"(vec x, vec power)               # x * 2**floor(power)


cdef inline vec v_exp(vec x) noexcept nogil:
    if LANES != 8:
        return exp_of_sum(x, splat(-0.0))   # Unlike adding 0, adding -0 compiles to nothing
    # A table that fits two registers halves the polynomial.
    cdef vec bounded = at_most(x, 710.0)
    cdef vec shifted = bounded*1.4426950408889634 + ROUNDER/16
    cdef vec n = shifted - ROUNDER/16
    cdef vec r = (bounded - n*LN2_HIGH) - n*LN2_LOW
    cdef vec r2 = r*r
    cdef vec power = sixteenth_power(shifted)
    # exp(r) - 1 for |r| <= log(2)/32
    cdef vec e = r + r2*(
        0.5 + 0.16666666665296223*r
        + r2*(0.04166666666495362 + 0.008333449934107185*r + r2*0.0013889034639665864))
    return scaled(keep(~less(x, -708.0), power + power*e), n)


cdef inline vec v_expm1(vec x) noexcept nogil:
    cdef vec half_scale
    cdef vec e = reduced_expm1(at_most(at_least(x, -50.0), 710.0), splat(-0.0), &half_scale)
    return 2.0*(half_scale*e + (half_scale - 0.5))


cdef extern from * nogil:
    """
    VEC_INLINE vec_double vec_frexp_512(vec_double x, vec_double* exponent) {
    #if LANES == 8
        vec_double whole, part;
        __asm__("vgetexppd %1, %0" : "=v"(whole) : "v"(x));
        __asm__("vgetmantpd $15, %1, %0" : "=v"(x) : "v"(x));
        __asm__("vgetexppd %1, %0" : "=v"(part) : "v"(x));
        *exponent = whole - part;
    #endif
        return x;
    }
    """
    vec split_in_hardware "vec_frexp_512"(vec x, vec* exponent)


cdef inline vec split_exponent(vec x, vec* exponent) noexcept nogil:
    # Gives m in [0.75, 1.5) with x = m * 2**exponent. Where log(x) is not finite, the exponent is log(x).
    if LANES == 8:
        return split_in_hardware(x, exponent)
    cdef mask subnormal = less(x, 2.2250738585072014e-308)
    cdef mask pattern = bits_of(select(subnormal, x*18014398509481984.0, x))
    cdef mask biased = shift_right(pattern + 0x0008000000000000LL, 52)
    cdef vec whole = from_bits(biased | bits_of(splat(ROUNDER))) - (ROUNDER + 1023.0)
    cdef vec limit = select(equal(x, 0.0), splat(-POSITIVE_INFINITY), from_bits(bits_of(x) | less(x, 0.0)))
    exponent[0] = select(less(0.0, x) & less(x, POSITIVE_INFINITY), whole - keep(subnormal, splat(54.0)), limit)
    return from_bits(pattern - shift_left(biased - 1023, 52))


cdef inline vec log_series(vec s) noexcept nogil:
    # 2*atanh(s)/s - 2 for |s| <= 0.2
    cdef vec z = s*s
    cdef vec z2 = z*z
    return z*(
        0.6666666666666666 + 0.400000000000078*z
        + z2*(0.2857142856733919 + 0.22222223037807243*z
        + z2*(0.18181738454723026 + 0.15388834677801916*z
        + z2*(0.1321036048513262 + 0.13604015707124079*z))))


cdef inline vec v_log(vec x) noexcept nogil:
    # log(1 + f) = 2*atanh(s), and 2*s = f - s*f keeps the rounding of s out of the leading term.
    cdef vec exponent
    cdef vec f = split_exponent(x, &exponent) - 1.0
    cdef vec s = f/(2.0 + f)
    return exponent*LN2_HIGH + (f + (s*(log_series(s) - f) + exponent*LN2_LOW))


cdef inline vec v_log1p(vec x) noexcept nogil:
    cdef vec rounded = 1.0 + x
    return v_log(rounded) + keep(less(0.0, rounded) & less(x, 1e300), (x - (rounded - 1.0))/rounded)


cdef inline vec power_of_magnitude(vec x, vec y) noexcept nogil:
    # exp(y*log(x)) magnifies the error of the product, so that is carried in two parts.
    cdef vec exponent
    cdef vec f = split_exponent(x, &exponent) - 1.0
    cdef vec inverse = splat(1.0)/(2.0 + f)
    cdef vec s_high = leading_half(f*inverse)
    cdef vec s_low = ((f - 2.0*s_high) - s_high*leading_half(f) - s_high*(f - leading_half(f)))*inverse
    cdef vec s = s_high + s_low
    cdef vec rest = s*log_series(s) + (2.0*s_low + exponent*LN2_LOW)
    cdef vec logarithm = exponent*LN2_HIGH + 2.0*s_high + rest
    cdef vec high = leading_half(logarithm)
    cdef vec low = (exponent*LN2_HIGH - high) + 2.0*s_high + rest
    cdef vec tail = (y - leading_half(y))*high + y*low
    cdef mask in_range = less(v_abs(y*logarithm), 710.0)
    return exp_of_sum(select(in_range, leading_half(y)*high, y*logarithm), keep(in_range, tail))


cdef inline vec v_pow(vec x, vec y) noexcept nogil:
    cdef vec size = v_abs(x)
    cdef vec power = select(equal(y, 0.0) | equal(size, 1.0), splat(1.0), power_of_magnitude(size, y))
    cdef mask whole, undefined
    if any_rare_lane(less_equal(x, 0.0)):
        whole = equal(v_floor(y), y)
        undefined = ~whole & less(x, 0.0) & less(size, POSITIVE_INFINITY)
        power = times_sign_of(power, keep(whole & not_equal(v_floor(0.5*y), 0.5*y), x))
        return select(undefined, splat(NOT_A_NUMBER), power)
    return power


cdef inline vec v_sigmoid(vec x) noexcept nogil:
    # The compiler shares this exponential with sigmoid(-x) and softplus(x).
    cdef vec e = v_exp(-v_abs(x))
    return select(less(x, 0.0), e, splat(1.0))/(1.0 + e)


cdef inline vec v_softplus(vec x) noexcept nogil:
    cdef vec e = v_exp(-v_abs(x))
    cdef vec s = e/(2.0 + e)
    cdef vec z = s*s
    cdef vec z2 = z*z
    # 2*atanh(s)/s - 2 for s <= 1/3
    cdef vec series = z*(
        0.6666666666666666 + 0.40000000000014585*z
        + z2*(0.2857142856710876 + 0.22222222717427864*z
        + z2*(0.18181789436132859 + 0.15385570064958623*z
        + z2*(0.13314144209654935 + 0.12001072809590713*z
        + z2*(0.08800738486144674 + 0.1616404561194353*z)))))
    return at_least(x, 0.0) + (e + s*(series - e))


cdef inline vec v_tanh(vec x) noexcept nogil:
    cdef vec e = v_expm1(at_most(2.0*v_abs(x), 50.0))
    return times_sign_of(e/(2.0 + e), x)


cdef inline vec v_sinh(vec x) noexcept nogil:
    cdef mask huge = less(700.0, v_abs(x))      # exp(x) overflows a little before sinh(x) does
    cdef vec e = v_expm1(v_abs(x) - keep(huge, splat(2.0)))
    return times_sign_of(select(huge, e*3.694528049465325, 0.5*(e + e/(e + 1.0))), x)


cdef inline vec v_cosh(vec x) noexcept nogil:
    cdef mask huge = less(700.0, v_abs(x))
    cdef vec e = v_exp(v_abs(x) - keep(huge, splat(2.0)))
    return select(huge, e*3.694528049465325, 0.5*e + splat(0.5)/e)


cdef inline vec v_asinh(vec x) noexcept nogil:
    cdef vec a = v_abs(x)
    cdef mask huge = less(1e20, a)
    cdef vec logarithm = v_log1p(a + keep(~huge, a*a/(1.0 + v_sqrt(1.0 + a*a))))
    return times_sign_of(logarithm + keep(huge, splat(LN2_HIGH + LN2_LOW)), x)


cdef inline vec v_acosh(vec x) noexcept nogil:
    cdef vec t = x - 1.0
    cdef mask huge = less(1e20, x)
    return v_log1p(t + keep(~huge, v_sqrt(t)*v_sqrt(x + 1.0))) + keep(huge, splat(LN2_HIGH + LN2_LOW))


cdef inline vec v_atanh(vec x) noexcept nogil:
    cdef vec a = v_abs(x)
    return times_sign_of(0.5*v_log1p(2.0*(a/(1.0 - a))), x)
