# Circular functions. A sine and a cosine of one angle share all their arithmetic once inlined.


cdef inline vec turned_sine(vec x, int quarter_turns) noexcept nogil:
    # sin(x + quarter_turns*pi/2) for |x| < 1e6, where multiples of these 33-bit parts of pi/2 are exact.
    cdef vec shifted = x*0.6366197723675814 + ROUNDER
    cdef vec n = shifted - ROUNDER
    cdef vec r = x - n*1.5707963267341256 - n*6.077100506303966e-11 - n*2.0222662487959506e-21
    cdef vec z = r*r
    cdef vec z2 = z*z
    cdef vec sine = r + r*z*(
        -0.16666666666666666 + 0.008333333333330946*z
        + z2*(-0.000198412698367542 + 2.7557316100283695e-06*z
        + z2*(-2.5051131372218632e-08 + 1.5918095236696272e-10*z)))
    cdef vec cosine = 1.0 + z*(-0.5 + z*(
        0.041666666666666664 - 0.0013888888888887395*z
        + z2*(2.480158729876295e-05 - 2.755731727031051e-07*z
        + z2*(2.087614597263508e-09 - 1.1382611119025631e-11*z))))
    cdef mask quadrant = bits_of(shifted) + quarter_turns
    return times_sign_of(select(-(quadrant & 1), cosine, sine), from_bits(shift_left(quadrant, 62)))


cdef inline vec mend_large_angles(vec found, double (*function)(double) noexcept nogil, vec x) noexcept nogil:
    cdef mask large = less(1e6, v_abs(x))
    if any_rare_lane(large):
        return select(large, each_lane(function, x), found)
    return found


cdef inline vec v_sin(vec x) noexcept nogil:
    return mend_large_angles(turned_sine(x, 0), libm.sin, x)


cdef inline vec v_cos(vec x) noexcept nogil:
    return mend_large_angles(turned_sine(x, 1), libm.cos, x)


cdef inline vec v_tan(vec x) noexcept nogil:
    return mend_large_angles(turned_sine(x, 0)/turned_sine(x, 1), libm.tan, x)


cdef inline vec angle_of(vec rise, vec run) noexcept nogil:
    # atan(rise/run), neither negative, measured from the nearest of 0, pi/4 and pi/2.
    cdef mask steep = less(2.414213562373095*run, rise)
    cdef mask flat = less_equal(rise, 0.41421356237309503*run)
    cdef vec above = select(flat, rise, select(steep, -run, rise - run))
    cdef vec r = above/select(flat, run, select(steep, rise, rise + run))
    cdef vec eighths = keep(~flat, select(steep, splat(2.0), splat(1.0)))
    cdef vec z = r*r
    cdef vec z2 = z*z
    cdef vec series = r*z*(
        -0.3333333333333333 + 0.19999999999995513*z
        + z2*(-0.1428571428466518 + 0.11111111015146714*z
        + z2*(-0.0909090457366906 + 0.07692183087342026*z
        + z2*(-0.06664509989818045 + 0.058581362519061465*z
        + z2*(-0.05085383488842831 + 0.03922974453661223*z
        + z2*(-0.019174543572021332))))))
    return eighths*0.7853981633974483 + (r + (series + eighths*3.061616997868383e-17))


cdef inline vec v_atan(vec x) noexcept nogil:
    return times_sign_of(angle_of(v_abs(x), splat(1.0)), x)


cdef inline vec v_atan2(vec y, vec x) noexcept nogil:
    cdef vec slope = select(equal(v_abs(y), v_abs(x)), keep(not_equal(y, 0.0), splat(1.0)), v_abs(y/x))
    cdef vec angle = angle_of(slope, splat(1.0))
    cdef mask leftward = less(times_sign_of(splat(1.0), x), 0.0)
    return times_sign_of(select(leftward, 3.141592653589793 - angle, angle), y)


cdef inline vec v_asin(vec x) noexcept nogil:
    return times_sign_of(angle_of(v_abs(x), v_sqrt((1.0 - x)*(1.0 + x))), x)


cdef inline vec v_acos(vec x) noexcept nogil:
    cdef vec angle = angle_of(v_sqrt((1.0 - x)*(1.0 + x)), v_abs(x))
    return select(less(x, 0.0), 3.141592653589793 - angle, angle)


cdef inline vec sinc_near_zero(int order, vec x) noexcept nogil:
    # For |x| <= 2
    cdef vec z = x*x
    cdef vec z2 = z*z
    if order == 0:
        return (
            1.0 - 0.16666666666666666*z
            + z2*(0.008333333333333318 - 0.0001984126984126487*z
            + z2*(2.7557319223177785e-06 - 2.505210830994998e-08*z
            + z2*(1.6059039541640157e-10 - 7.647012366532732e-13*z
            + z2*(2.8082288088631115e-15 - 7.837945610181508e-18*z)))))
    if order == 1:
        return x*(
            -0.3333333333333333 + 0.03333333333333333*z
            + z2*(-0.0011904761904761897 + 2.2045855379186546e-05*z
            + z2*(-2.505210838508929e-07 + 1.9270852571264893e-09*z
            + z2*(-1.0706027351677243e-11 + 4.498265617118817e-14*z
            + z2*(-1.4783072780303226e-16 + 3.747900146237837e-19*z)))))
    if order == 2:
        return (
            -0.3333333333333333 + 0.09999999999999999*z
            + z2*(-0.005952380952380938 + 0.0001543209876542756*z
            + z2*(-2.2546897546159925e-06 + 2.1197937795697005e-08*z
            + z2*(-1.391783407130471e-10 + 6.747359243108968e-13*z
            + z2*(-2.5125673532570467e-15 + 7.08836558093394e-18*z)))))
    return x*(
        0.2 - 0.023809523809523808*z
        + z2*(0.0009259259259259253 - 1.8037518037516045e-05*z
        + z2*(2.1197937864280369e-07 - 1.670140556001385e-09*z
        + z2*(9.446494651928957e-12 - 4.024762318314554e-14*z
        + z2*(1.3374948994869426e-16 - 3.4208567853789864e-19*z)))))


cdef inline vec v_sinc(vec n, vec x) noexcept nogil:
    # The n-th derivative of sin(x)/x, n = 0 to 3 and the same in all lanes.
    cdef int order = <int>lane(n, 0)
    cdef vec inverse = splat(1.0)/x
    cdef vec sine = keep(less(v_abs(x), POSITIVE_INFINITY), v_sin(x))
    cdef vec cosine = keep(less(v_abs(x), POSITIVE_INFINITY), v_cos(x))
    cdef vec found = sine*inverse
    if order >= 1:
        found = (cosine - found)*inverse
    if order >= 2:
        found = (-sine - 2.0*found)*inverse
    if order >= 3:
        found = (-cosine - 3.0*found)*inverse
    return select(less(v_abs(x), 2.0), sinc_near_zero(order, x), found)
