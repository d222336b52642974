# The undamped step of a few parameters, written out for each size so that it stays in registers. In a fit of
# few rows, the loops of `factorise` and `descend` would take longer than the pass over the data.

{% for n in small_sizes %}
cdef double descend_{{ n }}(System* m, double* step) noexcept nogil:
    cdef double inverse, ratio, least = INFINITY, decrement = 0
{% for r in range(n) %}
    cdef double unit{{ r }} = m.unit[{{ r }}], y{{ r }} = m.at.g[{{ r }}] * unit{{ r }}
{% for c in range(r) %}
    cdef double a{{ c }}{{ r }} = m.at.m[{{ r * n + c }}] * unit{{ c }} * unit{{ r }}
{% endfor %}
    cdef double a{{ r }}{{ r }} = 1 if m.at.m[{{ r * n + r }}] > 0 or unit{{ r }} == 0 else -1
{% endfor %}
{% for r in range(n) %}
    m.pivot[{{ r }}], m.slope[{{ r }}], inverse, least = a{{ r }}{{ r }}, y{{ r }}, 1 / a{{ r }}{{ r }}, min(least, a{{ r }}{{ r }})
{% for c in range(r + 1, n) %}
    ratio = a{{ r }}{{ c }} * inverse
{% for k in range(c, n) %}
    a{{ c }}{{ k }} -= ratio * a{{ r }}{{ k }}
{% endfor %}
    y{{ c }} -= ratio * y{{ r }}
    m.factor[{{ r * n + c }}] = a{{ r }}{{ c }} = ratio
{% endfor %}
    decrement += y{{ r }} * y{{ r }} * inverse
    y{{ r }} *= -inverse
{% endfor %}
{% for r in range(n) | reverse %}
{% for c in range(r + 1, n) | reverse %}
    y{{ r }} -= a{{ r }}{{ c }} * y{{ c }}
{% endfor %}
    step[{{ r }}] = y{{ r }} * unit{{ r }}
{% endfor %}
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


{% endfor %}
cdef inline double descend_small(System* m, double* step) noexcept nogil:
    """As `factorise` without damping, then `descend`. NaN unless M is small and clearly positive definite."""
    if m.arms or m.rooted:
        return NAN
{% for n in small_sizes %}
    elif m.d == {{ n }}:
        return descend_{{ n }}(m, step)
{% endfor %}
    return NAN
