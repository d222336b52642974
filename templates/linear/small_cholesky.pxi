# The undamped step of a few parameters, written out for each size so that it stays in registers. In a fit of
# few rows, the loops of `factor` and `solve` would take longer than the pass over the data.
# M is eliminated unscaled, so as not to wait for the scales' roots; the factor that is left is the scaled one.

{% for n in small_sizes %}
cdef double solve_{{ n }}(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
{% for r in range(n) %}
    cdef double unit{{ r }} = m.inverse_scale[{{ r }}], free{{ r }} = m.held[{{ r }}] == 0, y{{ r }} = m.at.g[{{ r }}] * free{{ r }}
{% for c in range(r) %}
    cdef double a{{ c }}{{ r }} = m.at.m[{{ r * n + c }}] * (free{{ c }} * free{{ r }})
{% endfor %}
    cdef double a{{ r }}{{ r }} = 1 if m.held[{{ r }}] else m.at.m[{{ r * n + r }}]
{% endfor %}
{% for r in range(n) %}
    inverse, f.slope[{{ r }}] = 1 / a{{ r }}{{ r }}, y{{ r }} * unit{{ r }}
    f.pivot[{{ r }}] = pivot = 1 if m.held[{{ r }}] else a{{ r }}{{ r }} * unit{{ r }} * unit{{ r }}
    least = min(least, pivot)
{% for c in range(r + 1, n) %}
    ratio = a{{ r }}{{ c }} * inverse
{% for k in range(c, n) %}
    a{{ c }}{{ k }} -= ratio * a{{ r }}{{ k }}
{% endfor %}
    y{{ c }} -= ratio * y{{ r }}
    a{{ r }}{{ c }}, f.basis[{{ r * n + c }}] = ratio, ratio * unit{{ c }} * m.scale[{{ r }}]
{% endfor %}
    decrement += y{{ r }} * inverse * y{{ r }}
    y{{ r }} *= -inverse
{% endfor %}
{% for r in range(n) | reverse %}
{% for c in range(r + 1, n) | reverse %}
    y{{ r }} -= a{{ r }}{{ c }} * y{{ c }}
{% endfor %}
    step[{{ r }}] = y{{ r }}
{% endfor %}
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


{% endfor %}
cdef inline double solve_small(System* m, double* step) noexcept nogil:
    """As `factor` without damping, then `solve`. NaN unless M is small and clearly positive definite."""
    if m.cholesky.block_size or m.solver.factor != cholesky_factor:
        return NAN
{% for n in small_sizes %}
    elif m.d == {{ n }}:
        return solve_{{ n }}(m, step)
{% endfor %}
    return NAN
