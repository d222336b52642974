# What Python and compiled code agree on, generated from `symopt.runtime.abi`.

cdef enum:
{% for name, value in abi.CONSTANTS.items() %}
    {{ name }} = {{ value }}
{% endfor %}

cdef enum:
    {{ abi.STATUSES | join(", ") | upper | wordwrap(100) | indent }}

cdef enum Output:
    GIVES_{{ abi.OUTPUTS | join(", GIVES_") | upper | wordwrap(94) | indent }}

cdef enum:
    {{ abi.PASSES | join(", ") | upper | wordwrap(100) | indent }}
    PASS_COUNT

cdef Output OUTPUT[PASS_COUNT]
cdef int PRODUCT_WITH[PASS_COUNT]  # The pass that multiplies a metric by a vector
{% for name, item in abi.PASSES.items() %}
OUTPUT[<int>{{ name | upper }}] = GIVES_{{ item.output | upper }}
{% if item.times %}
PRODUCT_WITH[<int>{{ name | upper }}] = {{ item.times | upper }}
{% endif %}
{% endfor %}

cdef tuple PASS_NAMES = tuple("""
    {{ abi.PASSES | join(" ") | wordwrap(100) | indent }}
""".split())
cdef dict PASS_NUMBERS = dict(zip(PASS_NAMES, range(PASS_COUNT)))
