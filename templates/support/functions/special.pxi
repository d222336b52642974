# The special functions that are common enough in models to be vectorised.


cdef inline vec exp_of_square(vec x, double sign) noexcept nogil:
    # exp(sign*x**2), without the rounding of the square
    cdef vec a = at_most(v_abs(x), 30.0)
    cdef vec high = leading_half(a)
    return exp_of_sum(sign*high*high, sign*(a - high)*(a + high))


cdef inline vec erfcx_of_magnitude(vec x) noexcept nogil:
    cdef vec a = v_abs(x)
    cdef vec inverse = splat(1.0)/(a + 4.0)
    cdef vec t = keep(less(a, POSITIVE_INFINITY), (a - 4.0)*inverse)
    cdef vec t2 = t*t
    # (a + 4)*erfcx(a) for t in [-1, 1]
    return inverse*(
        1.095995661000491 - 0.976548729080882*t
        + t2*(0.7732087022652305 - 0.5408538313132359*t
        + t2*(0.33085158787832425 - 0.1740109372398951*t
        + t2*(0.0763815149035804 - 0.02637005334114636*t
        + t2*(0.006112055709425008 - 0.0002809588561761663*t
        + t2*(-0.00045505297648525974 + 0.0001768127558246703*t
        + t2*(-3.634189815734297e-06 - 1.8860623869611058e-05*t
        + t2*(4.692357838082307e-06 + 1.423490191441101e-06*t
        + t2*(-8.436204025935691e-07 - 7.434152285505024e-08*t
        + t2*(1.2250562055092748e-07 - 3.182121907694927e-10*t
        + t2*(-1.5265540766876378e-08 + 7.222424596989434e-10*t
        + t2*(1.2056126062974666e-09 - 7.944018485510838e-11*t))))))))))))


cdef inline vec v_erfcx(vec x) noexcept nogil:
    cdef vec right = erfcx_of_magnitude(x)
    if any_lane(less(x, 0.0)):
        return select(less(x, 0.0), 2.0*exp_of_square(x, 1.0) - right, right)
    return right


cdef inline vec v_erfc(vec x) noexcept nogil:
    cdef vec right = select(equal(x, 0.0), splat(1.0), exp_of_square(x, -1.0)*erfcx_of_magnitude(x))
    return select(less(x, 0.0), 2.0 - right, right)


cdef inline vec v_erf(vec x) noexcept nogil:
    cdef vec z = x*x
    cdef vec z2 = z*z
    cdef vec central = x*(
        1.1283791670955126 - 0.37612638903183543*z
        + z2*(0.11283791670945006 - 0.02686617064323777*z
        + z2*(0.0052239776071164225 - 0.0008548325975389692*z
        + z2*(0.00012055294904839707 - 1.492473690741966e-05*z
        + z2*(1.6447424703317362e-06 - 1.6208483801871705e-07*z
        + z2*(1.3720064546777686e-08 - 7.795898827002142e-10*z))))))
    return select(less(z, 1.0), central, times_sign_of(1.0 - v_exp(-z)*erfcx_of_magnitude(x), x))


cdef inline vec v_loggamma(vec x) noexcept nogil:
    # Stirling's series from 7.5 on. Below, the recurrence leads to 2 + t with |t| <= 1/2.
    cdef mask large = less_equal(7.5, x)
    cdef mask small = less(x, 1.5)
    cdef vec t = x - ((x + ROUNDER) - ROUNDER)
    cdef vec steps = x - t
    cdef vec product = select(less(steps, 0.5), x*(1.0 + x), select(small, x, splat(1.0)))
    cdef int i
    for i in range(2, 7):
        product = select(less(<double>i, steps), product*(t + <double>i), product)
    cdef vec logarithm = v_log(select(large, x, product))
    cdef vec t2 = t*t
    cdef vec near_two = t*(
        0.42278433509846713 + 0.3224670334241132*t
        + t2*(-0.06735230105319814 + 0.02058080842778457*t
        + t2*(-0.0073855510286681535 + 0.002890510330738737*t
        + t2*(-0.0011927539120010226 + 0.0005096695248853096*t
        + t2*(-0.00022315475074520367 + 9.945750909889392e-05*t
        + t2*(-4.4926351103833334e-05 + 2.050726741605779e-05*t
        + t2*(-9.438458716242811e-06 + 4.374374916915131e-06*t
        + t2*(-2.0449201467015115e-06 + 9.578663334114758e-07*t
        + t2*(-4.303558760359961e-07 + 2.0304806751615227e-07*t
        + t2*(-1.3412819758517287e-07 + 6.379047507619774e-08*t))))))))))
    cdef vec inverse = splat(1.0)/x
    cdef vec z = inverse*inverse
    cdef vec z2 = z*z
    cdef vec series = inverse*(
        0.08333333333333326 - 0.0027777777774522284*z
        + z2*(0.0007936505797842768 - 0.000595186408249416*z
        + z2*(0.0008360446267170013 - 0.0016197619811747891*z)))
    cdef vec stirling = (x - 0.5)*(logarithm - 1.0) + (0.4189385332046727 + series)
    cdef vec found = select(large, stirling, near_two + select(small, -logarithm, logarithm))
    return select(less(x, 0.0), splat(NOT_A_NUMBER), found)


cdef inline vec polygamma_by_series(int order, vec x) noexcept nogil:
    # For x >= -1/2: the first terms of the sum of (x + k)**-(order + 1), then Euler-Maclaurin's formula.
    cdef double[8] bernoulli = [1.0/6, -1.0/30, 1.0/42, -1.0/30, 5.0/66, -691.0/2730, 7.0/6, -3617.0/510]
    cdef double factor = -1.0
    cdef vec found = splat(0.0)
    cdef vec inverse, power, term
    cdef int k, _, terms = 9 + 2*order
    for k in range(terms + 1):
        inverse = splat(1.0)/(x + <double>k)
        power = splat(1.0)
        for _ in range(order):
            power = power*inverse
        found = found + power*inverse*<double>(0.5 if k == terms else 1.0)
    term = power*(0.5*(order + 1))
    for k in range(8):
        term = term*(inverse*inverse)
        found = found + bernoulli[k]*term
        term = term*((order + 2.0*k + 2.0)*(order + 2.0*k + 3.0)/((2.0*k + 3.0)*(2.0*k + 4.0)))
    for k in range(order):
        factor *= -1.0 - k
    return factor*(found + (power/splat(order) if order else -v_log(x + <double>terms)))


cdef vec polygamma_anywhere(int order, vec x) noexcept nogil:
    # The difference between the values at x and, up to sign, at 1 - x has period 1.
    cdef vec near = x - v_floor(x + 0.5)
    cdef vec mirrored = polygamma_by_series(order, 1.0 - x) - polygamma_by_series(order, 1.0 - near)
    cdef mask negative = less(x, 0.0)
    return polygamma_by_series(order, select(negative, near, x)) + keep(negative, mirrored*<double>(1 - order%2*2))


cdef double scalar_polygamma(double order, double x) noexcept nogil:
    if 0 <= order <= 170 and order == <int>order:
        return lane(polygamma_anywhere(<int>order, splat(x)), 0)
    return NOT_A_NUMBER


cdef inline vec v_polygamma(vec n, vec x) noexcept nogil:
    cdef double order = lane(n, 0)
    if (order == 0 or order == 1 or order == 2) and not any_rare_lane(not_equal(n, order) | less(x, 0.0)):
        return polygamma_by_series(<int>order, x)
    return each_lane_of_two(scalar_polygamma, n, x)


cdef extern from *:
    """
    /* exp(-(k/4)**2)/pi, halved for k = 0 */
    static const double vec_node_weights[26] = {
        0.15915494309189535, 0.29902446510372366, 0.24789998861930593, 0.18136750608957886,
        0.11709966304863832, 0.06672137678689243, 0.033549615174146834, 0.014887551487783037,
        0.005830048930056387, 0.002014810997298772, 0.00061448263638567, 0.00016538575794068584,
        3.9282560692794874e-05, 8.234072037663923e-06, 1.5231501724646621e-06, 2.4864743044832886e-07,
        3.582105865656037e-08, 4.55413654670324e-09, 5.109599595451596e-10, 5.059188713200906e-11,
        4.4206698309835716e-12, 3.4088545407919113e-13, 2.3197546274792352e-14, 1.3931209375186925e-15,
        7.383270480955346e-17, 3.4532015562339372e-18,
    };
    """
    const double* NODE_WEIGHTS "vec_node_weights"


cdef vec complex_erfcx(vec real, vec imaginary, bint want_imaginary) noexcept nogil:
    # The integral for the Faddeeva function by the trapezoidal rule, with step 1/2 and the residue of its
    # pole. Unlike a rational fit, this keeps the digits of the small real part in a Voigt profile's wings.
    cdef vec a = at_most(v_abs(real), 1e300)
    cdef vec b = at_most(v_abs(imaginary), 1e300)
    cdef vec shrink = at_most(splat(1e9)/(a + b), 1.0)     # Far out the function goes as 1/z, and z**4 would overflow
    a = a*shrink
    b = b*shrink
    # Of two interleaved grids, each lane takes the one whose nodes keep away from the pole.
    cdef vec offset = 2.0*b - ((2.0*b + ROUNDER) - ROUNDER)
    cdef mask midpoints = less(v_abs(offset), 0.25)
    cdef vec node = keep(midpoints, splat(0.25))
    cdef vec found = splat(0.0)
    cdef vec weight, below, above
    cdef int k
    for k in range(13):
        weight = select(midpoints, splat(NODE_WEIGHTS[2*k + 1]), splat(NODE_WEIGHTS[2*k]))
        below = b - node
        above = b + node
        weight = weight/((below*below + a*a)*(above*above + a*a))
        if want_imaginary:
            found = found - weight*(a*a + below*above)
        else:
            found = found + weight*(a*a + b*b + node*node)
        node = node + 0.5
    found = found*shrink*(b if want_imaginary else a)

    cdef mask near = less(a, 6.283185307179586) & less(b, 27.0)
    cdef mask mirrored = less(real, 0.0)
    cdef vec size, cosine, sine, growth, across, along, residue
    if any_lane(near | mirrored):
        # 2*exp(z**2) is size*(cosine + i*sine), and the residue is that over (along + i*across).
        size = 2.0*v_exp((v_abs(real) - v_abs(imaginary))*(v_abs(real) + v_abs(imaginary)))
        growth = keep(not_equal(size, 0.0) & (near | mirrored), 2.0*v_abs(real*imaginary))
        cosine = v_cos(growth)
        sine = v_sin(growth)
        growth = v_exp(12.566370614359172*a)*select(midpoints, splat(1.0), splat(-1.0))
        along = 1.0 + growth*turned_sine(6.283185307179586*offset, 1)
        across = growth*turned_sine(6.283185307179586*offset, 0)
        residue = sine*along - cosine*across if want_imaginary else cosine*along + sine*across
        found = found + keep(near, size*residue/(along*along + across*across))
        found = select(mirrored, found - size*sine if want_imaginary else size*cosine - found, found)
    return times_sign_of(found, imaginary) if want_imaginary else found


cdef inline vec v_erfcx_re(vec a, vec b) noexcept nogil:
    return complex_erfcx(a, b, False)


cdef inline vec v_erfcx_im(vec a, vec b) noexcept nogil:
    return complex_erfcx(a, b, True)
