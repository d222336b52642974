# Passes that are put together from simpler kernels, for d parameters.


cdef inline Py_ssize_t share_work(const Call* call, Call* inner, Py_ssize_t own, Kernel a, Kernel b) noexcept nogil:
    # Keeps `own` doubles and leaves the rest to the kernels. Gives the space needed in all.
    inner.work_size = -1
    cdef Py_ssize_t needed = own + max(a(inner), b(inner) if b else 0)
    inner.work, inner.work_size = call.work + own, call.work_size - own
    return needed


cdef Py_ssize_t metric_from_rows(const Call* call, Py_ssize_t d, Kernel write_rows, Py_ssize_t lines,
                                 Py_ssize_t sides, bint by_column) noexcept nogil:
    # The kernel writes J, and beside it WJ if there are two sides, for a tile of rows.
    cdef Call inner = call[0]
    cdef Py_ssize_t tile = rows_in_tile(lines*sides*d), beside = (sides - 1)*d
    inner.stop = min(call.stop, call.start + tile)
    inner.out = call.work
    # Columns a power of two apart would compete for the same cache sets.
    inner.column_step = tile*lines + 8 if by_column else 1
    inner.row_step = 1 if by_column else padded(sides*d)
    cdef Py_ssize_t needed = share_work(call, &inner, (tile*lines + 8)*padded(sides*d), write_rows, NULL)
    while needed <= call.work_size and inner.start < call.stop:
        write_rows(&inner)
        if by_column:
            dots(d, d, (inner.stop - inner.start)*lines, inner.out, inner.column_step,
                 inner.out + beside*inner.column_step, inner.column_step, call.m, call.width, True)
        else:
            axpys(d, d, (inner.stop - inner.start)*lines, inner.out, 1, inner.row_step,
                  inner.out + beside, inner.row_step, call.m, call.width, True)
        inner.start, inner.stop = inner.stop, min(call.stop, inner.stop + tile)
    return needed


cdef Py_ssize_t metric_from_products(const Call* call, Py_ssize_t d, Kernel gradient, Kernel times) noexcept nogil:
    # One product for each slot: the parameters that share one never meet, so they can be moved together.
    cdef Call inner = call[0]
    cdef Py_ssize_t i, slot, needed = share_work(call, &inner, 2*padded(d), gradient, times)
    if call.work_size < needed:
        return needed
    gradient(&inner)
    inner.v, inner.out = call.work, call.work + padded(d)
    for slot in range(call.width):
        for i in range(d):
            call.work[i], inner.out[i] = call.slot[i] == slot, 0
        times(&inner)
        for i in range(d):
            if call.slot[i] >= slot:
                call.m[i*call.width + slot] += inner.out[i]
    return needed


cdef Py_ssize_t rows_from_products(const Call* call, Py_ssize_t d, Kernel along_v, Kernel last) noexcept nogil:
    cdef Call inner = call[0]
    cdef Py_ssize_t j, needed = share_work(call, &inner, padded(d), along_v, last)
    if call.work_size < needed:
        return needed
    if last:
        last(&inner)
    clear(call.work, d)
    inner.v = call.work
    for j in range(d):
        call.work[j] = 1
        inner.out = call.out + j*call.column_step
        along_v(&inner)
        call.work[j] = 0
    return needed
