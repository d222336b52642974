# Products in which zero wins over a factor that is not finite.


cdef inline vec gated(vec gate, vec other) noexcept nogil:
    return keep(not_equal(gate, 0.0), gate*other)


cdef inline vec both_gated(vec a, vec b) noexcept nogil:
    return keep(not_equal(a, 0.0) & not_equal(b, 0.0), a*b)


cdef inline vec times_log(vec factor, vec logarithm) noexcept nogil:
    # 0*log(0) is 0, but the log of a negative number stays NaN.
    return keep(not_equal(factor, 0.0) | not_equal(logarithm, logarithm), factor*logarithm)
