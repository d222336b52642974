# Passes over the data. The rows are cut into chunks that depend only on the problem, and the chunks' sums
# are added in order, so that the result does not depend on the number of threads.

cdef enum:
    SUMS_HEAD = 8           # Sums are f, Σ|fᵢ| and padding; g, padded; and the metric.
    CHUNK_WORK = 1000000    # Work is counted roughly in arithmetic operations.
    SLICE_WORK = 30000000   # Between looks at the clock inside a pass
    CLOCK_WORK = 200000     # Between looks at the clock from one pass to the next
    LEAST_ROWS = 256        # Of a chunk
    MOST_CHUNKS = 256
    MOST_PARTIAL = 4000000  # Doubles in all the chunks' sums
    TILE_ROWS = 256         # Whitened rows absorbed at a time

cdef double POLL_SECONDS = 0.05
cdef double THREAD_SECONDS = 8e-5  # The least share of a pass that repays starting a thread
cdef double FASTEST_PACE = 1e-11   # Seconds per unit of work, until a pass has been timed

cdef enum Errand:  # What compiled code asks of Python
    LOAD_KERNELS, EVALUATE_ELSEWHERE, COUNT_THREADS, POLL, REPORT_ITERATE
    EIGENVECTORS, SINGULAR_VECTORS, CHOLESKY

cdef struct Timing:  # Of one term's pass
    double work
    double seconds  # The least seen for that work, as if on one thread

cdef struct TermRows:
    Py_ssize_t rows
    const double** column
    Py_ssize_t* stride
    Py_ssize_t cost
    Py_ssize_t pieces
    Py_ssize_t residuals
    Py_ssize_t whitened
    Timing timing[PASS_COUNT]

cdef struct Scratch:  # One thread's
    Buffer work
    Buffer tile

cdef struct Evaluator:
    Py_ssize_t d
    Py_ssize_t variables
    Py_ssize_t* offset
    Py_ssize_t* extent
    Py_ssize_t* slot
    Py_ssize_t width
    Py_ssize_t terms
    TermRows* term
    Kernel* kernels         # By pass, then by term
    bint loaded[PASS_COUNT]
    bint elsewhere          # Whether Python evaluates in place of the kernels
    int threads             # 0 until the default is needed
    int passes_alone        # Those to run on one thread, because the other CPUs were found busy
    Scratch scratch[MOST_THREADS]
    Buffer partial
    void* owner             # The `Passes` that runs errands
    int stop                # 0, or the status that ends the solve
    double deadline
    double next_poll
    double unclocked        # Work since the last look at the clock
    Py_ssize_t evaluations

cdef struct Sweep:  # One term's share of a pass
    Evaluator* evaluator
    TermRows* term
    Kernel kernel
    int name
    const double* x
    const double* v
    double* out
    Py_ssize_t size
    Py_ssize_t chunk_rows
    Py_ssize_t slice_rows


cdef void run_errand(
    Evaluator* e, Errand errand, Py_ssize_t n, const void* a, const void* b, void* c
) noexcept nogil:
    """Ask Python. An exception is kept for the caller, and stops the solve."""
    with gil:
        (<Passes>e.owner).run_errand(errand, n, <double*>a, <double*>b, <double*>c)


cdef inline bint has_metric(int name) noexcept nogil:
    return NATURAL <= name <= CUSTOM


cdef inline Py_ssize_t result_size(Evaluator* e, int name) noexcept nogil:
    """The doubles that a pass sums. "whitened" gives the triangular factor of its rows."""
    if name <= CUSTOM:
        return SUMS_HEAD + (name != VALUE) * rounded_up(e.d) + has_metric(name) * e.d * e.width
    if name == WHITENED:
        return (e.d + 1) * (e.d + 1)
    return 0 if name == RESIDUALS or name == JACOBIAN else e.d


cdef inline Py_ssize_t row_work(Evaluator* e, TermRows* term, int name) noexcept nogil:
    if name == VALUE or name == RESIDUALS:
        return term.cost + 8
    return 3 * term.cost + 16 + (e.width * e.width if has_metric(name) or name == WHITENED else 0)


cdef double pass_work(Evaluator* e, int name) noexcept nogil:
    cdef double work = 0
    cdef Py_ssize_t t
    for t in range(e.terms):
        work += <double>e.term[t].rows * row_work(e, &e.term[t], name)
    return work


cdef void check_clock(Evaluator* e) noexcept nogil:
    cdef double time = now()
    e.unclocked = 0
    if time > e.deadline and e.evaluations > 1:  # The start is always evaluated, to have a state to return.
        post(&e.stop, MAX_TIME)
    elif e.next_poll == 0:
        e.next_poll = time + POLL_SECONDS
    elif time > e.next_poll:
        run_errand(e, POLL, 0, NULL, NULL, NULL)
        e.next_poll = now() + POLL_SECONDS


cdef inline void call_kernel(Sweep* sweep, Call* call, Buffer* work) noexcept nogil:
    call.work, call.work_size = work.data, work.size
    cdef Py_ssize_t needed = sweep.kernel(call)
    if needed > work.size:
        if reserve(work, needed):
            call.work, call.work_size = work.data, work.size
            sweep.kernel(call)
        else:
            post(&sweep.evaluator.stop, OUT_OF_MEMORY)


cdef void visit_rows(Sweep* sweep, Py_ssize_t start, Py_ssize_t stop, double* out, int thread) noexcept nogil:
    """Add these rows' share to `out`."""
    cdef Evaluator* e = sweep.evaluator
    cdef Scratch* scratch = &e.scratch[thread]
    cdef Py_ssize_t per_row = sweep.term.whitened, tile_rows
    cdef Call call
    call.x, call.v, call.offset, call.extent = sweep.x, sweep.v, e.offset, e.extent
    call.column, call.stride, call.slot, call.width = sweep.term.column, sweep.term.stride, e.slot, e.width
    call.start, call.stop, call.products = start, stop, NULL
    call.f, call.g, call.m, call.out = out, out + SUMS_HEAD, out + SUMS_HEAD + rounded_up(e.d), out
    call.row_step, call.column_step = e.d if sweep.name == JACOBIAN else 1, 1
    if sweep.name != WHITENED:
        if sweep.size == 0:
            call.out += start * sweep.term.residuals * call.row_step
        call_kernel(sweep, &call, &scratch.work)
        return
    tile_rows = max(TILE_ROWS // per_row, 1)
    call.column_step = rounded_up(tile_rows * per_row) + 8
    if not reserve(&scratch.tile, call.column_step * (e.d + 1)):
        post(&e.stop, OUT_OF_MEMORY)
        return
    call.out = scratch.tile.data
    while call.start < stop:
        call.stop = min(call.start + tile_rows, stop)
        call_kernel(sweep, &call, &scratch.work)
        absorb_rows(out, e.d + 1, call.out, (call.stop - call.start) * per_row, call.column_step)
        call.start = call.stop


cdef void sum_chunk(Sweep* sweep, Py_ssize_t chunk, double* out, int thread) noexcept nogil:
    cdef Py_ssize_t start = chunk * sweep.chunk_rows
    cdef Py_ssize_t stop = min(start + sweep.chunk_rows, sweep.term.rows)
    set_zero(out, sweep.size)
    if sweep.size == 0:  # Rows go straight to their places.
        out = sweep.out
    while start < stop and not peek(&sweep.evaluator.stop):
        visit_rows(sweep, start, min(start + sweep.slice_rows, stop), out, thread)
        start += sweep.slice_rows
        if thread == 0:
            check_clock(sweep.evaluator)


cdef void chunk_task(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>context
    sum_chunk(sweep, chunk, sweep.evaluator.partial.data + chunk * rounded_up(sweep.size), thread)


cdef void add_chunk(Sweep* sweep, double* part) noexcept nogil:
    cdef Py_ssize_t i, j, n = sweep.evaluator.d + 1
    if sweep.name != WHITENED:
        long_add(sweep.out, 1, part, sweep.size)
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
        run_errand(e, COUNT_THREADS, 0, NULL, NULL, NULL)
    return <int>max(min(shares, e.threads), 1)


cdef void note_time(Sweep* sweep, double work, int threads, double seconds) noexcept nogil:
    cdef Timing* timing = &sweep.term.timing[sweep.name]
    if sweep.evaluator.stop:
        return
    if timing.work != work:
        timing.work, timing.seconds = work, INFINITY
    if threads > 1 and seconds > 1.5 * timing.seconds:
        sweep.evaluator.passes_alone = 8
    timing.seconds = min(timing.seconds, seconds * threads)


cdef void sweep_in_chunks(Sweep* sweep, double work) noexcept nogil:
    cdef Evaluator* e = sweep.evaluator
    cdef Py_ssize_t rows = sweep.term.rows, size = rounded_up(sweep.size), chunks = 1, chunk
    # A chunk must be large next to its sums, which are cleared and added once each.
    cdef double most = min(work / max(CHUNK_WORK, 32.0 * size), MOST_PARTIAL / (size + 1.0))
    while 2 * chunks <= min(most, rows // LEAST_ROWS, MOST_CHUNKS):
        chunks *= 2
    sweep.chunk_rows = ((rows + chunks - 1) // chunks + 63) & ~63
    sweep.slice_rows = (<Py_ssize_t>(SLICE_WORK / work * rows) + LEAST_ROWS) & ~(LEAST_ROWS - 1)
    chunks = (rows + sweep.chunk_rows - 1) // sweep.chunk_rows
    cdef int threads = min(chunks, threads_that_pay(sweep, work))
    cdef double began = now()
    if not reserve(&e.partial, 8 + size * (chunks if threads > 1 else 1)):
        e.stop = OUT_OF_MEMORY
    elif threads > 1:
        run_tasks(chunk_task, sweep, chunks, threads)
        for chunk in range(chunks):
            add_chunk(sweep, e.partial.data + chunk * size)
    else:
        for chunk in range(chunks):
            sum_chunk(sweep, chunk, e.partial.data, 0)
            add_chunk(sweep, e.partial.data)
    note_time(sweep, work, threads, now() - began)


cdef bint run_pass(Evaluator* e, int name, const double* x, const double* v, double* out) noexcept nogil:
    """Write a pass's sums, or its rows, to `out`. False if the solve must stop: `e.stop` says why."""
    cdef Sweep sweep
    cdef Py_ssize_t t
    cdef double work
    sweep.evaluator, sweep.name, sweep.x, sweep.v, sweep.out = e, name, x, v, out
    sweep.size = result_size(e, name)
    if not (e.loaded[name] or e.elsewhere or e.stop):
        run_errand(e, LOAD_KERNELS, name, NULL, NULL, NULL)
    if e.stop:
        return False
    e.evaluations += 1
    set_zero(out, sweep.size)
    if e.elsewhere:
        run_errand(e, EVALUATE_ELSEWHERE, name, x, v, out)
        check_clock(e)
        return not e.stop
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
            sweep.out += sweep.term.rows * sweep.term.residuals * (e.d if name == JACOBIAN else 1)
        e.unclocked += work + sweep.size + CLOCK_WORK // 16  # The cost of a loop is not known.
    if e.unclocked > CLOCK_WORK or e.deadline < INFINITY:
        check_clock(e)
    return not e.stop


cdef struct Point:
    double* x
    double* sums
    double* g
    double* m
    double f
    double magnitude  # Σ|fᵢ|
    int name          # The pass that was run here


cdef bint evaluate_point(Evaluator* e, int name, Point* point) noexcept nogil:
    """Run a pass at the point's x. Unless all is finite, give False and make f infinite."""
    point.name = name
    if run_pass(e, name, point.x, NULL, point.sums) and all_finite(point.sums, result_size(e, name)):
        point.f, point.magnitude = point.sums[0], point.sums[1]
        return True
    point.f = INFINITY
    return False
