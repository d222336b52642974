# How kernels read their inputs and write their results. `count` is how many lanes remain, and may exceed
# LANES. Lanes past the last repeat the first, so that they cost nothing unusual; sums leave them out.


cdef extern from * nogil:
    """
    VEC_INLINE vec_double vec_read_some(const double* source, Py_ssize_t count) {
    #if LANES == 8
        return __builtin_ia32_loadupd512_mask((void*)source, vec_of(*source), (1 << count) - 1);
    #elif LANES == 4
        vec_mask live = vec_less(vec_lane_numbers(), (double)count);
        return vec_select(live, __builtin_ia32_maskloadpd256((void*)source, live), vec_of(*source));
    #else
        return vec_of(*source);
    #endif
    }
    #define vec_usually(x) __builtin_expect(x, 1)
    """
    vec read_some "vec_read_some"(const double* source, Py_ssize_t count)
    bint usually "vec_usually"(bint condition)


cdef inline vec read(const double* source, Py_ssize_t step, Py_ssize_t count) noexcept nogil:
    cdef double values[LANES]
    cdef int l
    if usually(step == 1):
        if usually(count >= LANES):
            return load(source)
        return read_some(source, count)
    if step == 0:
        return splat(source[0])
    for l in range(LANES):
        values[l] = source[l*step if l < count else 0]
    return load(values)


cdef inline bint is_uniform(vec value) noexcept nogil:
    return not any_lane(not_equal(value, splat(lane(value, 0))))


cdef inline vec gather(const double* source, Py_ssize_t step, vec index, Py_ssize_t count) noexcept nogil:
    cdef double values[LANES]
    cdef int l, used
    if step == 0 and is_uniform(index):
        return splat(source[<Py_ssize_t>lane(index, 0)])
    for l in range(LANES):
        used = l if l < count else 0
        values[l] = source[used*step + <Py_ssize_t>lane(index, used)]
    return load(values)


cdef inline void put_lanes(double* target, Py_ssize_t step, vec value, Py_ssize_t count) noexcept nogil:
    if usually(step == 1 and count >= LANES):
        store(target, value)
    else:
        put_each_lane(target, step, value, count)


cdef void put_each_lane(double* target, Py_ssize_t step, vec value, Py_ssize_t count) noexcept nogil:
    cdef int l
    for l in range(min(count, LANES)):
        target[l*step] = lane(value, l)


cdef inline void add_lanes(double* target, Py_ssize_t step, vec value, Py_ssize_t count) noexcept nogil:
    put_lanes(target, step, read(target, step, count) + value, count)


cdef inline void add_entry(const Call* call, Py_ssize_t i, Py_ssize_t j, double value) noexcept nogil:
    if call.slot[i] < call.slot[j]:
        i, j = j, i
    call.m[i*call.width + call.slot[j]] += value


cdef inline void add_cross_entry(const Call* call, Py_ssize_t i, Py_ssize_t j, double value) noexcept nogil:
    # Two reads that turn out to be one parameter meet on the diagonal from both sides.
    add_entry(call, i, j, 2*value if i == j else value)


cdef inline double largest_lane(vec value) noexcept nogil:
    cdef double largest = lane(value, 0)
    cdef int l
    for l in range(1, LANES):
        largest = max(largest, lane(value, l))
    return largest


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    # To whole cache lines, which are whole vectors too.
    return (count + 7) & ~7


cdef inline Py_ssize_t rows_in_tile(Py_ssize_t doubles_per_row) noexcept nogil:
    # Enough rows for matrix products to run at full speed, within 8 MB.
    return max(8, min(128, (1 << 20)//(doubles_per_row + 1) & ~7))


cdef inline void clear(double* target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        target[k] = 0


cdef void clear_rows(const Call* call, Py_ssize_t lines, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i, j
    lines *= call.stop - call.start
    if call.row_step == 1:
        for j in range(length):
            clear(call.out + j*call.column_step, lines)
    else:
        for i in range(lines):
            for j in range(length):
                call.out[i*call.row_step + j*call.column_step] = 0
