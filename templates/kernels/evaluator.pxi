# Passes over the data. The rows are cut into chunks that depend only on the problem, and the chunks' sums
# are added in order, so that the result does not depend on the number of threads.

from posix.stdlib cimport posix_memalign

cdef enum:
    CHUNK_WORK = 1000000    # In arithmetic operations, roughly
    SLICE_WORK = 30000000   # Between looks at the clock inside a pass
    LEAST_ROWS = 256        # Of a chunk
    MOST_CHUNKS = 256
    MOST_PARTIAL = 4000000  # Doubles in all the chunks' sums
    TILE_ROWS = 256         # Whitened rows absorbed at a time

cdef double THREAD_SECONDS = 8e-5  # The least share of a pass that repays starting a thread
cdef double START_SECONDS = 0.1    # The time past the limit that the first pass may take
cdef double FASTEST_PACE = 1e-11   # Seconds per unit of work, until a pass has been timed

cdef struct Buffer:
    double* data
    Py_ssize_t size

cdef struct Timing:  # Of one term's pass
    double work
    double seconds  # The least seen for that work, as if on one thread

cdef struct TermRows:
    Py_ssize_t rows
    const double** column
    Py_ssize_t* stride
    Py_ssize_t cost, pieces, residuals, whitened
    Timing timing[PASS_COUNT]

cdef struct Scratch:  # One thread's
    Buffer work, tile

cdef struct Evaluator:
    Clock* clock
    Space space
    Py_ssize_t variables
    Py_ssize_t* offset
    Py_ssize_t* extent
    Py_ssize_t* slot
    Py_ssize_t width, terms
    TermRows* term
    Kernel* kernels         # By pass, then by term
    bint loaded[PASS_COUNT]
    bint is_remote          # Whether the data's own workers evaluate in place of the kernels
    int threads             # 0 until the default is needed
    int passes_alone        # Those to run on one thread, because the other CPUs were found busy
    Scratch scratch[MOST_THREADS]
    Buffer partial
    Py_ssize_t evaluations

cdef struct Sweep:  # One term's share of a pass
    Evaluator* evaluator
    TermRows* term
    Kernel kernel
    int name
    const double* x
    const double* v
    double* out
    Py_ssize_t size, chunk_rows, slice_rows


cdef bint reserve(Buffer* buffer, Py_ssize_t size) noexcept nogil:
    """Make room for `size` aligned doubles. A buffer only grows, and loses its content when it does."""
    cdef void* memory
    if size > buffer.size:
        if posix_memalign(&memory, 64, size * sizeof(double)):
            return False
        free(buffer.data)
        buffer.data, buffer.size = <double*>memory, size
    return True


cdef inline Py_ssize_t result_size(Evaluator* e, int name) noexcept nogil:
    """The doubles that a pass sums. Sums are f, Σ|fᵢ| and padding; g, padded; and the metric."""
    cdef Py_ssize_t d = e.space.d
    cdef Output output = OUTPUT[name]
    if output == GIVES_METRIC or output == GIVES_GRADIENT:
        return SUMS_HEAD + padded(d) + (output == GIVES_METRIC) * d * e.width
    if output == GIVES_PRODUCT or output == GIVES_DIAGONAL:
        return d
    return SUMS_HEAD if output == GIVES_VALUE else (d + 1) * (d + 1) if output == GIVES_QR else 0


cdef inline Py_ssize_t row_length(Evaluator* e, int name) noexcept nogil:
    return e.space.d if OUTPUT[name] == GIVES_JACOBIAN else 1


cdef inline Py_ssize_t row_work(Evaluator* e, TermRows* term, int name) noexcept nogil:
    cdef Output output = OUTPUT[name]
    if output == GIVES_VALUE or output == GIVES_RESIDUALS:
        return term.cost + 8
    return 3 * term.cost + 16 + (e.width * e.width if output == GIVES_METRIC or output == GIVES_QR else 0)


cdef double pass_work(Evaluator* e, int name) noexcept nogil:
    cdef double work = 0
    for t in range(e.terms):
        work += <double>e.term[t].rows * row_work(e, &e.term[t], name)
    return work


cdef inline void check_time(Evaluator* e) noexcept nogil:
    check_clock(e.clock, e.evaluations > 1)  # A start that has been evaluated is a state to return.


cdef void check_inside_pass(void* evaluator) noexcept nogil:
    """Only on the thread that called the solve."""
    cdef Evaluator* e = <Evaluator*>evaluator
    check_clock(e.clock, e.evaluations > 1 or now() > e.clock.deadline + START_SECONDS)


cdef bint helper_looks(Watch* watch) noexcept nogil:
    return has_stopped(watch, (<Evaluator*>watch.context).clock)


cdef bint caller_looks(Watch* watch) noexcept nogil:
    check_inside_pass(watch.context)
    return helper_looks(watch)


cdef inline void call_kernel(Sweep* sweep, Call* call, Buffer* work) noexcept nogil:
    call.work, call.work_size = work.data, work.size
    cdef Py_ssize_t needed = sweep.kernel(call)
    if needed > work.size:
        if reserve(work, needed):
            call.work, call.work_size = work.data, work.size
            sweep.kernel(call)
        else:
            atomic_store(&sweep.evaluator.clock.stop, OUT_OF_MEMORY)


cdef void visit_rows(Sweep* sweep, Py_ssize_t start, Py_ssize_t stop, double* out, int thread) noexcept nogil:
    """Add these rows' share to `out`."""
    cdef Evaluator* e = sweep.evaluator
    cdef Scratch* scratch = &e.scratch[thread]
    cdef Py_ssize_t per_row = sweep.term.whitened, tile_rows
    cdef Watch watch = Watch(CLOCK_WORK, caller_looks, e)
    cdef Call call
    if thread:
        watch.look = helper_looks
    call.x, call.v, call.offset, call.extent = sweep.x, sweep.v, e.offset, e.extent
    call.column, call.stride, call.slot, call.width = sweep.term.column, sweep.term.stride, e.slot, e.width
    call.start, call.stop, call.products, call.watch = start, stop, NULL, &watch
    call.f, call.g, call.m, call.out = out, out + SUMS_HEAD, out + SUMS_HEAD + padded(e.space.d), out
    call.row_step, call.column_step = row_length(e, sweep.name), 1
    if OUTPUT[sweep.name] != GIVES_QR:
        if sweep.size == 0:
            call.out += start * sweep.term.residuals * call.row_step
        call_kernel(sweep, &call, &scratch.work)
        return
    tile_rows = max(TILE_ROWS // per_row, 1)
    call.column_step = padded(tile_rows * per_row) + 8
    if not reserve(&scratch.tile, call.column_step * (e.space.d + 1)):
        atomic_store(&e.clock.stop, OUT_OF_MEMORY)
        return
    call.out = scratch.tile.data
    while call.start < stop and not must_stop(&call, <double>TILE_ROWS * e.space.d * e.space.d):
        call.stop = min(call.start + tile_rows, stop)
        call_kernel(sweep, &call, &scratch.work)
        absorb_rows(out, e.space.d + 1, call.out, (call.stop - call.start) * per_row, call.column_step)
        call.start = call.stop


cdef void sum_chunk(Sweep* sweep, Py_ssize_t chunk, double* out, int thread) noexcept nogil:
    cdef Py_ssize_t start = chunk * sweep.chunk_rows
    cdef Py_ssize_t stop = min(start + sweep.chunk_rows, sweep.term.rows)
    set_zero(out, sweep.size)
    if sweep.size == 0:  # Rows go straight to their places.
        out = sweep.out
    while start < stop and not atomic_load(&sweep.evaluator.clock.stop):
        visit_rows(sweep, start, min(start + sweep.slice_rows, stop), out, thread)
        start += sweep.slice_rows
        if thread == 0:
            check_inside_pass(sweep.evaluator)


cdef void chunk_task(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>context
    sum_chunk(sweep, chunk, sweep.evaluator.partial.data + chunk * padded(sweep.size), thread)


cdef void add_chunk(Sweep* sweep, double* part) noexcept nogil:
    cdef Py_ssize_t i, j, n = sweep.evaluator.space.d + 1
    if OUTPUT[sweep.name] != GIVES_QR:
        long_axpy(sweep.out, 1, part, sweep.size)
        return
    for i in range(n):
        for j in range(i):
            part[i * n + j], part[j * n + i] = part[j * n + i], 0
    absorb_rows(sweep.out, n, part, n, n)


cdef int threads_that_pay(Sweep* sweep, double work) noexcept nogil:
    cdef Evaluator* e = sweep.evaluator
    cdef Timing timing = sweep.term.timing[sweep.name]
    cdef double pace = timing.seconds / timing.work if timing.work else FASTEST_PACE
    cdef double shares = work * pace / THREAD_SECONDS
    if shares < 2:
        return 1
    if e.passes_alone:
        e.passes_alone -= 1
        return 1
    if e.threads == 0:
        with gil, <Owner>e.clock.owner:
            e.threads = (<Passes>e.clock.owner).host.default_threads()
    return <int>max(min(shares, e.threads), 1)


cdef void note_time(Sweep* sweep, double work, int threads, double seconds) noexcept nogil:
    cdef Timing* timing = &sweep.term.timing[sweep.name]
    if sweep.evaluator.clock.stop:
        return
    if timing.work != work:
        timing.work, timing.seconds = work, INFINITY
    if threads > 1 and seconds > 1.5 * timing.seconds:
        sweep.evaluator.passes_alone = 8
    timing.seconds = min(timing.seconds, seconds * threads)


cdef void sweep_in_chunks(Sweep* sweep, double work) noexcept nogil:
    cdef Evaluator* e = sweep.evaluator
    cdef Py_ssize_t rows = sweep.term.rows, size = padded(sweep.size), chunks = 1, chunk
    # A chunk must be large next to its sums, which are cleared and added once each.
    cdef double most = min(work / max(CHUNK_WORK, 32.0 * size), MOST_PARTIAL / (size + 1.0))
    while 2 * chunks <= min(most, rows // LEAST_ROWS, MOST_CHUNKS):
        chunks *= 2
    sweep.chunk_rows = ((rows + chunks - 1) // chunks + 63) & ~63
    sweep.slice_rows = (<Py_ssize_t>(SLICE_WORK / work * rows) + LEAST_ROWS) & ~(LEAST_ROWS - 1)
    chunks = (rows + sweep.chunk_rows - 1) // sweep.chunk_rows
    cdef int threads = min(chunks, threads_that_pay(sweep, work))
    cdef double began = now()
    cdef Idle idle = Idle(check_inside_pass, e)
    if not reserve(&e.partial, 8 + size * (chunks if threads > 1 else 1)):
        e.clock.stop = OUT_OF_MEMORY
    elif threads > 1:
        run_tasks(chunk_task, sweep, chunks, threads, &idle)
        for chunk in range(0 if e.clock.stop else chunks):
            add_chunk(sweep, e.partial.data + chunk * size)
    else:
        for chunk in range(chunks):
            sum_chunk(sweep, chunk, e.partial.data, 0)
            if e.clock.stop:
                break
            add_chunk(sweep, e.partial.data)
    note_time(sweep, work, threads, now() - began)


cdef bint run_pass(Evaluator* e, int name, const double* x, const double* v, double* out) noexcept nogil:
    """Write a pass's sums, or its rows, to `out`. False if the solve must stop: the clock says why."""
    cdef Clock* clock = e.clock
    cdef Sweep sweep
    sweep.evaluator, sweep.name, sweep.x, sweep.v, sweep.out = e, name, x, v, out
    sweep.size = result_size(e, name)
    if not (e.loaded[name] or e.is_remote or clock.stop):
        load_kernels(e, name)
    if clock.stop:
        return False
    e.evaluations += 1
    set_zero(out, sweep.size)
    if e.is_remote:
        run_remotely(e, name, x, v, out)
        check_time(e)
        return not clock.stop
    for t in range(e.terms):
        sweep.term, sweep.kernel = &e.term[t], e.kernels[name * e.terms + t]
        if sweep.kernel == NULL or sweep.term.rows == 0:
            continue
        work = <double>sweep.term.rows * row_work(e, sweep.term, name)
        if work < 2 * CHUNK_WORK:
            visit_rows(&sweep, 0, sweep.term.rows, sweep.out, 0)
        else:
            sweep_in_chunks(&sweep, work)
        if sweep.size == 0:
            sweep.out += sweep.term.rows * sweep.term.residuals * row_length(e, name)
        spend(clock, work + sweep.size)
    if clock.unclocked > CLOCK_WORK or clock.deadline < INFINITY:
        check_time(e)
    return not clock.stop


cdef void load_kernels(Evaluator* e, int name) noexcept with gil:
    cdef Py_ssize_t t
    cdef Passes owner = <Passes>e.clock.owner
    with owner:
        for t, address in enumerate(owner.host.addresses(PASS_NAMES[name], owner.is_over)):
            e.kernels[name * e.terms + t], e.loaded[name] = <Kernel><size_t>address, True


cdef void run_remotely(Evaluator* e, int name, const double* x, const double* v, double* out) noexcept with gil:
    cdef Passes owner = <Passes>e.clock.owner
    with owner:
        vector = view_of(v, e.space.d).copy() if OUTPUT[name] == GIVES_PRODUCT else None
        sums = view_of(out, result_size(e, name))
        owner.data.run_pass(PASS_NAMES[name], view_of(x, e.space.size).copy(), vector, sums, owner.grouped)


cdef bint evaluate_point(Evaluator* e, int name, Point* point) noexcept nogil:
    """Run a pass at the point's x. Unless all is finite, give False and make f infinite."""
    point.name = name
    if run_pass(e, name, point.x, NULL, point.sums) and all_finite(point.sums, result_size(e, name)):
        point.f, point.magnitude = point.sums[0], point.sums[1]
        return True
    point.f = INFINITY
    return False
