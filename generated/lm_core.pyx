# cython: cdivision=True, boundscheck=False, wraparound=False, binding=False, cpow=True
# distutils: extra_compile_args = -fno-tree-slp-vectorize
# Packing the few entries of a small problem into vectors costs more in shuffles than it saves.
# symopt's solver core. It reaches a model only through the addresses of its kernels.

# The one interface between a model's kernels and the solver core. `symopt.runtime.signature.PASSES`
# says what each kernel computes.

cdef struct Product:
    # A matrix parameter's gradient, not multiplied out: entry (i, j) is Σₗ left[l, i]·right[l, j].
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t rows
    const double* left
    Py_ssize_t left_step
    const double* right
    Py_ssize_t right_step

cdef struct Call:
    const double* x             # The flat parameters
    const Py_ssize_t* offset    # Where each parameter starts in x, and last the length of x
    const Py_ssize_t* extent    # The shapes of the signature's tables, one after another
    const double** column       # Row 0 of each data variable; a row's own entries are contiguous
    const Py_ssize_t* stride    # Doubles from one row to the next: any sign, and 0 if shared by all
    Py_ssize_t start            # The rows to visit; 0 and 1 for a term without rows
    Py_ssize_t stop
    double* f                   # f[0] += Σ fᵢ, f[1] += Σ |fᵢ|
    double* g                   # += the gradient
    # Entry (i, j) of a metric is added once, to m[i*width + slot[j]], where slot[i] >= slot[j].
    # Dense: slot[j] = j and width = d. With grouped parameters, the s shared ones may instead take
    # slots 0 to s-1 in order, and every entry of the k-th grouped array slot s + k.
    double* m
    const Py_ssize_t* slot
    Py_ssize_t width
    const double* v             # The vector that a product multiplies
    # A product or a diagonal is added to out. Rows overwrite it: with R of them per row of data, entry j
    # of the k-th of row i goes to out[((i - start)*R + k)*row_step + j*column_step].
    double* out
    Py_ssize_t row_step
    Py_ssize_t column_step
    double* work                # Scratch space, aligned to 64 bytes
    Py_ssize_t work_size
    # NULL, or one for each parameter. A kernel may leave a parameter's whole gradient there in place of g.
    Product* products

# A kernel returns the doubles of scratch space that it needs, and does nothing if it was given fewer.
ctypedef Py_ssize_t (*Kernel)(const Call* call) noexcept nogil

cdef enum:
    VALUE
    GRADIENT
    NATURAL
    HESSIAN
    OUTER_PRODUCT
    ROW_OUTER_PRODUCT
    CUSTOM
    NATURAL_TIMES
    HESSIAN_TIMES
    ROW_OUTER_PRODUCT_TIMES
    OUTER_PRODUCT_TIMES
    NATURAL_DIAGONAL
    RESIDUALS
    JACOBIAN
    WHITENED
    PASS_COUNT

cdef enum:
    RUNNING
    CONVERGED
    MAX_ITER
    MAX_TIME
    STOPPED
    STALLED
    DIVERGED
    NO_EFFECT
    EDGE
    SADDLE
    TOO_SMALL
    UNSTABLE
    NOT_FINITE
    INVALID_START
    INVALID_DATA
    INTERRUPTED
    OUT_OF_MEMORY

PASS_NAMES = ('value', 'gradient', 'natural', 'hessian', 'outer_product', 'row_outer_product', 'custom', 'natural_times', 'hessian_times', 'row_outer_product_times', 'outer_product_times', 'natural_diagonal', 'residuals', 'jacobian', 'whitened')
cdef dict PASS_NUMBERS = dict(zip(PASS_NAMES, range(PASS_COUNT)))

# Memory, the clock and threads.

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcpy, memset
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_mutex_init(pthread_mutex_t*, const void*)
    int pthread_mutex_destroy(pthread_mutex_t*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, const void*)
    int pthread_cond_destroy(pthread_cond_t*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)

cdef extern from * nogil:
    """
    #define symopt_claim(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    #define symopt_peek(flag) __atomic_load_n(flag, __ATOMIC_RELAXED)
    #define symopt_post(flag, value) __atomic_store_n(flag, value, __ATOMIC_RELAXED)
    """
    Py_ssize_t claim "symopt_claim"(Py_ssize_t* counter)
    int peek "symopt_peek"(int* flag)
    void post "symopt_post"(int* flag, int value)

cdef enum:
    MOST_THREADS = 256


cdef struct Buffer:
    double* data
    Py_ssize_t size


cdef inline Py_ssize_t rounded_up(Py_ssize_t doubles) noexcept nogil:
    """Rounded up to whole cache lines."""
    return (doubles + 7) & ~7


cdef bint reserve(Buffer* buffer, Py_ssize_t size) noexcept nogil:
    """Make room for `size` aligned doubles. A buffer only grows, and loses its content when it does."""
    cdef void* memory
    if size > buffer.size:
        if posix_memalign(&memory, 64, size * sizeof(double)):
            return False
        free(buffer.data)
        buffer.data, buffer.size = <double*>memory, size
    return True


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

cdef struct Team:
    Task task
    void* context
    Py_ssize_t count
    Py_ssize_t claimed      # Tasks
    Py_ssize_t arrived      # Threads
    # Under the lock:
    pthread_mutex_t lock
    pthread_cond_t all_done
    Py_ssize_t finished     # Tasks
    int members             # Threads that still need this record


cdef void leave_team(Team* team, Py_ssize_t finished, bint waits) noexcept nogil:
    pthread_mutex_lock(&team.lock)
    team.finished += finished
    if team.finished == team.count:
        pthread_cond_signal(&team.all_done)
    while waits and team.finished < team.count:
        pthread_cond_wait(&team.all_done, &team.lock)
    team.members -= 1
    cdef bint last = team.members == 0
    pthread_mutex_unlock(&team.lock)
    if last:
        pthread_cond_destroy(&team.all_done)
        pthread_mutex_destroy(&team.lock)
        free(team)


cdef Py_ssize_t take_tasks(Team* team, int thread) noexcept nogil:
    cdef Py_ssize_t index, finished = 0
    while (index := claim(&team.claimed)) < team.count:
        team.task(team.context, index, thread)
        finished += 1
    return finished


cdef void* help_team(void* argument) noexcept nogil:
    cdef Team* team = <Team*>argument
    leave_team(team, take_tasks(team, claim(&team.arrived)), False)
    return NULL


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int threads) noexcept nogil:
    """Run tasks 0 to count - 1, with the caller as thread 0.

    No pool outlives the call, so forks are safe. The caller waits for tasks, not for threads: on a busy
    machine, a helper may not start until all is done, and then just ends.
    """
    cdef Team* team = <Team*>calloc(1, sizeof(Team)) if threads > 1 else NULL
    cdef pthread_t handle
    cdef Py_ssize_t k
    if team == NULL:
        for k in range(count):
            task(context, k, 0)
        return
    threads = min(threads, MOST_THREADS)
    team.task, team.context, team.count, team.arrived, team.members = task, context, count, 1, threads
    pthread_mutex_init(&team.lock, NULL)
    pthread_cond_init(&team.all_done, NULL)
    for k in range(1, threads):
        if pthread_create(&handle, NULL, help_team, team):  # The others do a refused thread's share.
            leave_team(team, 0, False)
        else:
            pthread_detach(handle)
    leave_team(team, take_tasks(team, 0), True)


# Vectors, and the decompositions of small row-major matrices.

cdef extern from * nogil:
    """
    /* Cython cannot permit a sum to be reordered, which vectorising it needs. */
    static __attribute__((noinline))
    double symopt_long_inner(const double* a, const double* b, Py_ssize_t n) {
        double lanes[32] = {0}, sum = 0;
        Py_ssize_t i = 0, k;
        for (; i + 32 <= n; i += 32)
            for (k = 0; k < 32; k++) lanes[k] += a[i + k] * b[i + k];
        _Pragma("omp simd reduction(+:sum)")
        for (k = 0; k < 32; k++) sum += lanes[k];
        _Pragma("omp simd reduction(+:sum)")
        for (k = i; k < n; k++) sum += a[k] * b[k];
        return sum;
    }
    /* Out of line, so that the loops of a few entries beside it stay short. */
    static __attribute__((noinline))
    void symopt_long_add(double* y, double c, const double* x, Py_ssize_t n) {
        _Pragma("omp simd")
        for (Py_ssize_t i = 0; i < n; i++) y[i] += c * x[i];
    }
    """
    double long_inner "symopt_long_inner"(const double* a, const double* b, Py_ssize_t n)
    void long_add "symopt_long_add"(double* y, double c, const double* x, Py_ssize_t n)

cdef enum:
    SHORT = 16  # Shorter loops are quicker one entry at a time.


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if n >= SHORT:
        return long_inner(a, b, n)
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void add_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if n >= SHORT:
        long_add(y, c, x, n)
        return
    for i in range(n):
        y[i] += c * x[i]


cdef inline void set_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] = c * x[i]


cdef inline void copy(double* y, const double* x, Py_ssize_t n) noexcept nogil:
    memcpy(y, x, n * sizeof(double))


cdef inline void set_zero(double* y, Py_ssize_t n) noexcept nogil:
    memset(y, 0, n * sizeof(double))


cdef inline double weighted_norm(const double* weight, const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += (weight[i] * x[i]) * (weight[i] * x[i])
    return sqrt(total)


cdef inline bint all_finite(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    # Few entries are read one by one: a vector load would wait for the scalar stores that have just filled x.
    if n >= 4 * SHORT and isfinite(long_inner(x, x, n)):
        return True
    for i in range(n):  # The squares may have overflowed.
        if not isfinite(x[i]):
            return False
    return True


cdef inline double scattered(Py_ssize_t j) noexcept nogil:
    """Entry j of a fixed vector without pattern, of magnitude from 0.5 to 1.5."""
    cdef unsigned long long bits = (j + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 31)) * 0xBF58476D1CE4E5B9ULL
    return (0.5 + (bits >> 44) / 1048576.0) * (1 if bits >> 43 & 1 else -1)


cdef void absorb_rows(double* r, Py_ssize_t n, double* tile, Py_ssize_t rows, Py_ssize_t step) noexcept nogil:
    """Update the n×n triangle r by Householder reflections, so that rᵀr gains tileᵀtile.

    Column j of the tile starts at tile[j*step]. The tile is destroyed.
    """
    cdef Py_ssize_t j, k
    cdef double below, diagonal, head, weight, amount
    cdef double* column
    for k in range(n):
        column = tile + k * step
        below = inner(column, column, rows)
        if below < DBL_MIN:
            continue
        diagonal = -copysign(sqrt(r[k * n + k] * r[k * n + k] + below), r[k * n + k])
        head = r[k * n + k] - diagonal
        weight = 1 / (diagonal * head)
        r[k * n + k] = diagonal
        for j in range(k + 1, n):
            amount = (head * r[k * n + j] + inner(column, tile + j * step, rows)) * weight
            r[k * n + j] += amount * head
            add_multiple(tile + j * step, amount, column, rows)


cdef inline double jacobi_tangent(double first, double second, double between) noexcept nogil:
    """The tangent of the rotation that makes a symmetric 2×2 matrix diagonal."""
    cdef double ratio = (second - first) / (2 * between)
    if fabs(ratio) > 1e100:
        return 0.5 / ratio
    return copysign(1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio))


cdef void rotate(double* p, double* q, Py_ssize_t n, Py_ssize_t step, double tangent) noexcept nogil:
    cdef double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine
    cdef Py_ssize_t i
    for i in range(n):
        p[i * step], q[i * step] = (
            cosine * p[i * step] - sine * q[i * step], sine * p[i * step] + cosine * q[i * step]
        )


cdef void diagonalise(double* a, Py_ssize_t n, double* values, double* vectors) noexcept nogil:
    """The eigenvalues of a symmetric matrix, which is destroyed, and its eigenvectors as rows."""
    cdef Py_ssize_t p, q, sweep
    cdef double tangent, negligible = 0.1 * DBL_EPSILON * sqrt(inner(a, a, n * n)) / n
    cdef bint rotated
    set_zero(vectors, n * n)
    for p in range(n):
        vectors[p * n + p] = 1
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                if fabs(a[p * n + q]) > negligible:
                    tangent = jacobi_tangent(a[p * n + p], a[q * n + q], a[p * n + q])
                    rotate(a + p * n, a + q * n, n, 1, tangent)
                    rotate(a + p, a + q, n, n, tangent)
                    rotate(vectors + p * n, vectors + q * n, n, 1, tangent)
                    a[p * n + q] = a[q * n + p] = 0
                    rotated = True
        if not rotated:
            break
    for p in range(n):
        values[p] = a[p * n + p]


cdef void orthogonalise(double* a, Py_ssize_t n) noexcept nogil:
    """Turn the n rows [R z] into [ΣVᵀ Uᵀz], where R = UΣVᵀ, by rotating them in pairs."""
    cdef Py_ssize_t p, q, sweep, width = n + 1
    cdef double first, second, between
    cdef bint rotated
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                first, second = inner(a + p * width, a + p * width, n), inner(a + q * width, a + q * width, n)
                between = inner(a + p * width, a + q * width, n)
                if fabs(between) > n * DBL_EPSILON * sqrt(first * second) and min(first, second) > 1e-60:
                    rotate(a + p * width, a + q * width, width, 1, jacobi_tangent(first, second, between))
                    rotated = True
        if not rotated:
            break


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


# Linear systems in a metric M, scaled to a unit diagonal so that the parameters' units do not matter.
#
# A stored M is an arrow: groups of parameters that meet only each other and the shared ones. A dense M is
# an arrow without groups. It is factored as UᵀDU, groups first. Where that is not accurate enough, a dense
# M is diagonalised, if possible from the whitened rows' triangular factor, which keeps twice the digits.

cdef double DOUBTFUL_PIVOT = 1e-9
cdef double DENSE_CUTOFF = 1e-14

cdef enum:
    LARGEST_ROTATED = 16      # Larger matrices are diagonalised by LAPACK,
    LARGEST_ELIMINATED = 400  # and factored by it.
    LARGEST_DIAGONALISED = 2000

cdef struct System:
    Evaluator* evaluator
    Py_ssize_t d
    Py_ssize_t arms         # Parameters in each group
    Py_ssize_t grouped      # Parameters in all the groups
    Py_ssize_t width
    Py_ssize_t* order       # The parameter of each row of the factor
    Py_ssize_t* lead        # The column of each row's diagonal entry
    bint has_whitened
    bint has_diagonal

    Point* at
    int metric
    bint matrix_free
    const char* held        # Parameters that may not move
    double* scale           # The root of M's diagonal, or 0 for a parameter without effect
    double* unit            # 1/scale, or 0 for a parameter that is held or without effect
    double summation_noise  # The scaled gradient's rounding error along directions without curvature
    bint signed             # Whether negative curvature keeps its sign, as in the textbook step

    double* factor          # U, or the eigenvectors as rows
    double* pivot           # D, or the eigenvalues
    double* slope           # The gradient in the factor's basis
    double* y
    double cutoff           # Smaller pivots are taken as zero.
    double least            # The least pivot
    bint spectral
    bint rooted             # Whether `root` holds the whitened rows' factor at this point
    bint guessed            # Whether the last step has a part of unknown length, for want of curvature
    bint truncated          # Whether conjugate gradient ended early
    Buffer root
    Buffer square
    double* residual        # Conjugate gradient's vectors
    double* conjugate
    double* product


cdef inline Py_ssize_t row_of(System* m, Py_ssize_t r, Py_ssize_t c) noexcept nogil:
    """The row whose diagonal entry is in row r's column c."""
    return r - m.lead[r] + c if c < m.arms else m.grouped - m.arms + c


cdef inline double entry(System* m, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef const Py_ssize_t* slot = m.evaluator.slot
    return m.at.m[i * m.width + slot[j]] if slot[i] >= slot[j] else m.at.m[j * m.width + slot[i]]


cdef void multiply(System* m, const double* v, double* out) noexcept nogil:
    """out = M v"""
    cdef Py_ssize_t r, c, i, j
    cdef double value
    set_zero(out, m.d)
    if m.matrix_free:
        run_pass(m.evaluator, m.metric - NATURAL + NATURAL_TIMES, m.at.x, v, out)
        return
    for r in range(m.d):
        i = m.order[r]
        out[i] += entry(m, i, i) * v[i]
        for c in range(m.lead[r] + 1, m.width):
            j = m.order[row_of(m, r, c)]
            value = entry(m, i, j)
            out[i] += value * v[j]
            out[j] += value * v[i]


cdef void estimate_diagonal(System* m) noexcept nogil:
    """Without a pass for the diagonal, one product gives each array a common scale."""
    cdef Py_ssize_t k, j, start, n
    cdef double typical
    for k in range(m.evaluator.variables):
        start = m.evaluator.offset[k]
        n = m.evaluator.offset[k + 1] - start
        set_zero(m.y, m.d)
        for j in range(start, start + n):
            m.y[j] = copysign(1, scattered(j))
        multiply(m, m.y, m.product)
        typical = sqrt(inner(m.product + start, m.product + start, n) / n)
        for j in range(start, start + n):
            m.scale[j] = typical


cdef void scale_flat_parameters(System* m) noexcept nogil:
    """Give a scale to those with a zero diagonal entry that still have a slope or meet others in M."""
    cdef Py_ssize_t j
    for j in range(m.d):
        m.y[j] = scattered(j)
    multiply(m, m.y, m.product)
    for j in range(m.d):
        if m.scale[j] == 0:
            m.scale[j] = sqrt(fabs(m.at.g[j] / (m.at.x[j] or 1) or m.product[j]))


cdef inline void hold(System* m) noexcept nogil:
    """Leave out the parameters that are held or without effect."""
    cdef Py_ssize_t j
    for j in range(m.d):
        if m.scale[j] < 1e-150:
            m.scale[j] = 0
        m.unit[j] = 0 if m.held[j] or m.scale[j] == 0 else 1 / m.scale[j]


cdef void load_system(System* m, Point* at, int metric, const char* held) noexcept nogil:
    """Take up the metric at a point. If the point does not hold it, it is reached through products."""
    cdef Py_ssize_t j
    cdef bint flat = False
    m.at, m.metric, m.held, m.matrix_free = at, metric, held, at.name != metric
    m.rooted = m.truncated = m.guessed = False
    if not m.matrix_free:
        for j in range(m.d):
            m.scale[j] = at.m[j * m.width + m.evaluator.slot[j]]
    elif metric == NATURAL and m.has_diagonal:
        run_pass(m.evaluator, NATURAL_DIAGONAL, at.x, NULL, m.scale)
    else:
        estimate_diagonal(m)
    for j in range(m.d):
        m.scale[j] = sqrt(fabs(m.scale[j]))
        flat |= m.scale[j] == 0
    if flat:
        scale_flat_parameters(m)
    hold(m)


cdef void fill_scaled(System* m, double* out, double damping, const double* weight) noexcept nogil:
    """The upper triangle of the scaled M + damping·weight², with the identity for what cannot move."""
    cdef Py_ssize_t r, c, i, j
    cdef double* row
    for r in range(m.d):
        i, row = m.order[r], out + r * m.width
        for c in range(m.lead[r], m.width):
            j = m.order[row_of(m, r, c)]
            row[c] = entry(m, i, j) * m.unit[i] * m.unit[j]
        if m.unit[i] == 0:
            row[m.lead[r]] = 1
        elif damping:
            row[m.lead[r]] += min(damping * (weight[i] * m.unit[i]) * (weight[i] * m.unit[i]), 1e300)


cdef void adopt_triangle(System* m, const double* r, Py_ssize_t step) noexcept nogil:
    """Take the factor from a triangle whose rᵀr is the scaled matrix."""
    cdef Py_ssize_t k
    cdef double diagonal
    m.least, m.spectral = INFINITY, False
    for k in range(m.d):
        diagonal = r[k * step + k]
        set_multiple(m.factor + k * m.d + k, 1 / diagonal if diagonal else 0, r + k * step + k, m.d - k)
        m.pivot[k] = diagonal * diagonal
        m.least = min(m.least, m.pivot[k])


cdef void eliminate(System* m) noexcept nogil:
    cdef Py_ssize_t r, c, width = m.width
    cdef double pivot, inverse, ratio, least = INFINITY
    cdef double* row
    for r in range(m.d):
        row = m.factor + r * width
        pivot = row[m.lead[r]]
        if 0 < m.grouped <= r and fabs(pivot) < 1e-11:  # It has gathered the rounding errors of every group.
            pivot = 0
        m.pivot[r] = pivot
        least = min(least, pivot)
        inverse = 1 / pivot if fabs(pivot) > m.cutoff else 0
        for c in range(m.lead[r] + 1, width):
            if inverse == 0 and fabs(row[c]) > 1e-4:  # Only an indefinite matrix has such an entry.
                least = min(least, -fabs(row[c]))
            ratio = row[c] * inverse
            add_multiple(m.factor + row_of(m, r, c) * width + c, -ratio, row + c, width - c)
            row[c] = ratio
    m.least, m.spectral = least, False


cdef void transform(System* m, const double* b, double* y) noexcept nogil:
    """A gradient b in the factor's basis."""
    cdef Py_ssize_t r, c
    if m.spectral:
        for r in range(m.d):
            m.residual[r] = b[r] * m.unit[r]
        for r in range(m.d):
            y[r] = inner(m.factor + r * m.d, m.residual, m.d)
        return
    for r in range(m.d):
        y[r] = b[m.order[r]] * m.unit[m.order[r]]
    for r in range(m.d):
        for c in range(m.lead[r] + 1, m.width):
            y[row_of(m, r, c)] -= m.factor[r * m.width + c] * y[r]


cdef void restore(System* m, double* y, double* out) noexcept nogil:
    """A step y in the factor's basis, which is destroyed, as a step of the parameters."""
    cdef Py_ssize_t r, c
    cdef double total
    if m.spectral:
        set_zero(out, m.d)
        for r in range(m.d):
            add_multiple(out, y[r], m.factor + r * m.d, m.d)
        for r in range(m.d):
            out[r] *= m.unit[r]
        return
    for r in range(m.d - 1, -1, -1):
        total = y[r]
        for c in range(m.width - 1, m.lead[r], -1):
            total -= m.factor[r * m.width + c] * y[row_of(m, r, c)]
        y[r] = total
        out[m.order[r]] = total * m.unit[m.order[r]]


cdef double* reduce_root(System* m, double damping, const double* weight) noexcept nogil:
    """The triangle [R z] of the scaled whitened rows, with rows appended for damping and for what is held."""
    cdef Py_ssize_t i, j, n = m.d + 1, rows = 2 * m.d
    cdef double* triangle = m.square.data
    cdef double* tile = triangle + n * n
    set_zero(triangle, n * n + n * rows)
    for j in range(n):
        for i in range(min(j + 1, m.d)):
            tile[j * rows + i] = m.root.data[i * n + j] * (m.unit[j] if j < m.d else 1)
    for j in range(m.d):
        if m.unit[j] == 0:
            tile[j * rows + m.d + j] = 1
        elif damping:
            tile[j * rows + m.d + j] = min(sqrt(damping) * weight[j] * m.unit[j], 1e150)
    absorb_rows(triangle, n, tile, rows, rows)
    return triangle


cdef void factorise(System* m, double damping, const double* weight) noexcept nogil:
    """Factor M + damping·weight²."""
    cdef Py_ssize_t k, n = m.d + 1
    cdef double* triangle
    if m.rooted:
        triangle = reduce_root(m, damping, weight)
        adopt_triangle(m, triangle, n)
        m.cutoff = 0
        for k in range(m.d):
            m.slope[k] = triangle[k * n + k] * triangle[k * n + m.d]
        return
    m.cutoff = DENSE_CUTOFF
    fill_scaled(m, m.factor, damping, weight)
    m.y[0] = 0
    if m.d > LARGEST_ELIMINATED and not m.arms:
        run_errand(m.evaluator, CHOLESKY, m.d, m.factor, NULL, m.y)  # Sets y[0] if it succeeds.
    if m.y[0]:
        adopt_triangle(m, m.factor, m.d)
    else:
        eliminate(m)
    transform(m, m.at.g, m.slope)


cdef inline bint is_doubtful(System* m) noexcept nogil:
    """Whether `factorise_carefully` would do better than the factor in hand."""
    if m.least > DOUBTFUL_PIVOT or m.spectral:
        return False
    return not (m.matrix_free or m.arms or m.d > LARGEST_DIAGONALISED)


cdef bint take_root(System* m) noexcept nogil:
    """Work from the whitened rows' factor from now on, if the metric has one."""
    cdef Py_ssize_t n = m.d + 1
    if not (reserve(&m.square, 3 * n * n) and reserve(&m.root, n * n)):
        m.evaluator.stop = OUT_OF_MEMORY
    elif m.metric == NATURAL and m.has_whitened and not m.rooted:
        m.rooted = run_pass(m.evaluator, WHITENED, m.at.x, NULL, m.root.data)
        m.rooted &= all_finite(m.root.data, n * n)
    return m.rooted


cdef bint balance(System* m, const double* scaled) noexcept nogil:
    """Enlarge the scales where an indefinite matrix's diagonal is dwarfed by the rest. False if nowhere."""
    cdef Py_ssize_t i, j
    cdef double largest
    cdef bint changed = False
    for i in range(m.d):
        largest = 0
        for j in range(m.d):
            largest = max(largest, fabs(scaled[min(i, j) * m.d + max(i, j)]))
        if largest > 100:
            m.scale[i] *= sqrt(largest)
            m.unit[i], changed = 1 / m.scale[i], True
    return changed


cdef void factorise_carefully(System* m) noexcept nogil:
    """Diagonalise a dense M."""
    cdef Py_ssize_t i, j, d = m.d
    cdef double largest = 0
    cdef double* a
    take_root(m)
    if m.evaluator.stop:
        return
    m.spectral = True
    if m.rooted:
        a = reduce_root(m, 0, NULL)
        if d > LARGEST_ROTATED:
            run_errand(m.evaluator, SINGULAR_VECTORS, d, a, NULL, NULL)
        else:
            orthogonalise(a, d)
        for i in range(d):
            m.pivot[i] = inner(a, a, d)
            set_multiple(m.factor + i * d, 1 / sqrt(m.pivot[i]) if m.pivot[i] else 0, a, d)
            m.slope[i] = sqrt(m.pivot[i]) * a[d]
            a += d + 1
    else:
        a = m.square.data
        fill_scaled(m, a, 0, NULL)
        if balance(m, a):
            fill_scaled(m, a, 0, NULL)
        for i in range(d):
            for j in range(i):
                a[i * d + j] = a[j * d + i]
        if d > LARGEST_ROTATED:
            run_errand(m.evaluator, EIGENVECTORS, d, a, m.pivot, m.factor)
        else:
            diagonalise(a, d, m.pivot, m.factor)
        transform(m, m.at.g, m.slope)
    m.least = INFINITY
    for i in range(d):
        m.least, largest = min(m.least, m.pivot[i]), max(largest, fabs(m.pivot[i]))
    m.cutoff = (largest or 1) * (((1000 + 10 * d) * DBL_EPSILON) ** 2 if m.rooted else (32 + d) * DBL_EPSILON)


cdef double descend(System* m, double* step) noexcept nogil:
    """step = -|M|⁻¹g, from the factor. Gives the decrement gᵀ|M|⁻¹g."""
    cdef Py_ssize_t r
    cdef double decrement = 0, noise = -1
    m.guessed = False
    for r in range(m.d):
        if fabs(m.pivot[r]) > m.cutoff:
            m.y[r] = -m.slope[r] / (m.pivot[r] if m.signed else fabs(m.pivot[r]))
        else:  # Without curvature, a real slope calls for a long step, and rounding error for none.
            if noise < 0:
                noise = m.summation_noise + 1e-10 * sqrt(inner(m.slope, m.slope, m.d))
            m.y[r] = 0 if m.rooted or m.signed or fabs(m.slope[r]) <= noise else -m.slope[r] / m.cutoff
            m.guessed |= m.y[r] != 0
        decrement -= m.y[r] * m.slope[r]
    restore(m, m.y, step)
    return decrement


cdef double inverse_form(System* m, const double* b) noexcept nogil:
    """bᵀ|M|⁻¹b, leaving b transformed in `y`."""
    cdef Py_ssize_t r
    cdef double total = 0
    transform(m, b, m.y)
    for r in range(m.d):
        if fabs(m.pivot[r]) > m.cutoff:
            total += m.y[r] * m.y[r] / fabs(m.pivot[r])
    return total


cdef double model_decrease(System* m, const double* step) noexcept nogil:
    """How much the quadratic model says that a step lowers f."""
    cdef Py_ssize_t i, n = m.d + 1
    cdef double change, total = 0
    if not m.rooted:
        multiply(m, step, m.product)
        return -inner(m.at.g, step, m.d) - 0.5 * inner(m.product, step, m.d)
    for i in range(m.d):
        change = inner(m.root.data + i * n + i, step + i, m.d - i)
        total -= change * (m.root.data[i * n + m.d] + 0.5 * change)
    return total


cdef bint null_part(System* m, double* v) noexcept nogil:
    """Keep only the part of the step v along which M has no curvature. False if M is not singular."""
    cdef Py_ssize_t r, c
    cdef bint singular = False
    for r in range(m.d):
        singular |= fabs(m.pivot[r]) <= m.cutoff
    if m.matrix_free or not singular:
        return False
    for r in range(m.d):
        v[r] = v[r] * m.scale[r] if m.unit[r] else 0
    if m.spectral:  # The singular vectors of zero are not accurate, so the others are taken away.
        for r in range(m.d):
            if fabs(m.pivot[r]) > m.cutoff:
                add_multiple(v, -inner(m.factor + r * m.d, v, m.d), m.factor + r * m.d, m.d)
        for r in range(m.d):
            v[r] *= m.unit[r]
    else:
        for r in range(m.d):
            m.y[r] = v[m.order[r]] if fabs(m.pivot[r]) <= m.cutoff else 0
        restore(m, m.y, v)
    return True


cdef void least_direction(System* m, double* out) noexcept nogil:
    """The step along which the curvature is `least`."""
    cdef Py_ssize_t r, lowest = 0
    if m.matrix_free:
        copy(out, m.conjugate, m.d)
        return
    for r in range(m.d):
        if m.pivot[r] < m.pivot[lowest]:
            lowest = r
    set_zero(m.y, m.d)
    m.y[lowest] = 1
    restore(m, m.y, out)


# The undamped step of a few parameters, written out for each size so that it stays in registers. In a fit of
# few rows, the loops of `factorise` and `descend` would take longer than the pass over the data.
# M is eliminated unscaled, so as not to wait for the scales' roots; the factor that is left is the scaled one.

cdef double descend_1(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    decrement += y0 * inverse * y0
    y0 *= -inverse
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_2(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[2] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[3]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    decrement += y1 * inverse * y1
    y1 *= -inverse
    step[1] = y1
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_3(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[3] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[4]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[6] * (free0 * free2)
    cdef double a12 = m.at.m[7] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[8]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    y2 -= ratio * y1
    a12, m.factor[5] = ratio, ratio * unit2 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    decrement += y2 * inverse * y2
    y2 *= -inverse
    step[2] = y2
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_4(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[4] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[5]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[8] * (free0 * free2)
    cdef double a12 = m.at.m[9] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[10]
    cdef double unit3 = m.unit[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[12] * (free0 * free3)
    cdef double a13 = m.at.m[13] * (free1 * free3)
    cdef double a23 = m.at.m[14] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[15]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    y3 -= ratio * y0
    a03, m.factor[3] = ratio, ratio * unit3 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    y2 -= ratio * y1
    a12, m.factor[6] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    y3 -= ratio * y1
    a13, m.factor[7] = ratio, ratio * unit3 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    y3 -= ratio * y2
    a23, m.factor[11] = ratio, ratio * unit3 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, m.slope[3] = 1 / a33, y3 * unit3
    m.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    decrement += y3 * inverse * y3
    y3 *= -inverse
    step[3] = y3
    y2 -= a23 * y3
    step[2] = y2
    y1 -= a13 * y3
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a03 * y3
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_5(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[5] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[6]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[10] * (free0 * free2)
    cdef double a12 = m.at.m[11] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[12]
    cdef double unit3 = m.unit[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[15] * (free0 * free3)
    cdef double a13 = m.at.m[16] * (free1 * free3)
    cdef double a23 = m.at.m[17] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[18]
    cdef double unit4 = m.unit[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[20] * (free0 * free4)
    cdef double a14 = m.at.m[21] * (free1 * free4)
    cdef double a24 = m.at.m[22] * (free2 * free4)
    cdef double a34 = m.at.m[23] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[24]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    y3 -= ratio * y0
    a03, m.factor[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    y4 -= ratio * y0
    a04, m.factor[4] = ratio, ratio * unit4 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    y2 -= ratio * y1
    a12, m.factor[7] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    y3 -= ratio * y1
    a13, m.factor[8] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    y4 -= ratio * y1
    a14, m.factor[9] = ratio, ratio * unit4 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    y3 -= ratio * y2
    a23, m.factor[13] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    y4 -= ratio * y2
    a24, m.factor[14] = ratio, ratio * unit4 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, m.slope[3] = 1 / a33, y3 * unit3
    m.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    y4 -= ratio * y3
    a34, m.factor[19] = ratio, ratio * unit4 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, m.slope[4] = 1 / a44, y4 * unit4
    m.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    decrement += y4 * inverse * y4
    y4 *= -inverse
    step[4] = y4
    y3 -= a34 * y4
    step[3] = y3
    y2 -= a24 * y4
    y2 -= a23 * y3
    step[2] = y2
    y1 -= a14 * y4
    y1 -= a13 * y3
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a04 * y4
    y0 -= a03 * y3
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_6(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[6] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[7]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[12] * (free0 * free2)
    cdef double a12 = m.at.m[13] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[14]
    cdef double unit3 = m.unit[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[18] * (free0 * free3)
    cdef double a13 = m.at.m[19] * (free1 * free3)
    cdef double a23 = m.at.m[20] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[21]
    cdef double unit4 = m.unit[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[24] * (free0 * free4)
    cdef double a14 = m.at.m[25] * (free1 * free4)
    cdef double a24 = m.at.m[26] * (free2 * free4)
    cdef double a34 = m.at.m[27] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[28]
    cdef double unit5 = m.unit[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[30] * (free0 * free5)
    cdef double a15 = m.at.m[31] * (free1 * free5)
    cdef double a25 = m.at.m[32] * (free2 * free5)
    cdef double a35 = m.at.m[33] * (free3 * free5)
    cdef double a45 = m.at.m[34] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[35]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    a15 -= ratio * a05
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    y3 -= ratio * y0
    a03, m.factor[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    y4 -= ratio * y0
    a04, m.factor[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    y5 -= ratio * y0
    a05, m.factor[5] = ratio, ratio * unit5 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    y2 -= ratio * y1
    a12, m.factor[8] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    y3 -= ratio * y1
    a13, m.factor[9] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    y4 -= ratio * y1
    a14, m.factor[10] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    y5 -= ratio * y1
    a15, m.factor[11] = ratio, ratio * unit5 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    y3 -= ratio * y2
    a23, m.factor[15] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    y4 -= ratio * y2
    a24, m.factor[16] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    y5 -= ratio * y2
    a25, m.factor[17] = ratio, ratio * unit5 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, m.slope[3] = 1 / a33, y3 * unit3
    m.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    y4 -= ratio * y3
    a34, m.factor[22] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    y5 -= ratio * y3
    a35, m.factor[23] = ratio, ratio * unit5 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, m.slope[4] = 1 / a44, y4 * unit4
    m.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    y5 -= ratio * y4
    a45, m.factor[29] = ratio, ratio * unit5 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, m.slope[5] = 1 / a55, y5 * unit5
    m.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
    least = min(least, pivot)
    decrement += y5 * inverse * y5
    y5 *= -inverse
    step[5] = y5
    y4 -= a45 * y5
    step[4] = y4
    y3 -= a35 * y5
    y3 -= a34 * y4
    step[3] = y3
    y2 -= a25 * y5
    y2 -= a24 * y4
    y2 -= a23 * y3
    step[2] = y2
    y1 -= a15 * y5
    y1 -= a14 * y4
    y1 -= a13 * y3
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a05 * y5
    y0 -= a04 * y4
    y0 -= a03 * y3
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_7(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[7] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[8]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[14] * (free0 * free2)
    cdef double a12 = m.at.m[15] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[16]
    cdef double unit3 = m.unit[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[21] * (free0 * free3)
    cdef double a13 = m.at.m[22] * (free1 * free3)
    cdef double a23 = m.at.m[23] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[24]
    cdef double unit4 = m.unit[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[28] * (free0 * free4)
    cdef double a14 = m.at.m[29] * (free1 * free4)
    cdef double a24 = m.at.m[30] * (free2 * free4)
    cdef double a34 = m.at.m[31] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[32]
    cdef double unit5 = m.unit[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[35] * (free0 * free5)
    cdef double a15 = m.at.m[36] * (free1 * free5)
    cdef double a25 = m.at.m[37] * (free2 * free5)
    cdef double a35 = m.at.m[38] * (free3 * free5)
    cdef double a45 = m.at.m[39] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[40]
    cdef double unit6 = m.unit[6], free6 = m.held[6] == 0, y6 = m.at.g[6] * free6
    cdef double a06 = m.at.m[42] * (free0 * free6)
    cdef double a16 = m.at.m[43] * (free1 * free6)
    cdef double a26 = m.at.m[44] * (free2 * free6)
    cdef double a36 = m.at.m[45] * (free3 * free6)
    cdef double a46 = m.at.m[46] * (free4 * free6)
    cdef double a56 = m.at.m[47] * (free5 * free6)
    cdef double a66 = 1 if m.held[6] else m.at.m[48]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    a15 -= ratio * a05
    a16 -= ratio * a06
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    a26 -= ratio * a06
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    a36 -= ratio * a06
    y3 -= ratio * y0
    a03, m.factor[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    a46 -= ratio * a06
    y4 -= ratio * y0
    a04, m.factor[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    a56 -= ratio * a06
    y5 -= ratio * y0
    a05, m.factor[5] = ratio, ratio * unit5 * m.scale[0]
    ratio = a06 * inverse
    a66 -= ratio * a06
    y6 -= ratio * y0
    a06, m.factor[6] = ratio, ratio * unit6 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    a26 -= ratio * a16
    y2 -= ratio * y1
    a12, m.factor[9] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    a36 -= ratio * a16
    y3 -= ratio * y1
    a13, m.factor[10] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    a46 -= ratio * a16
    y4 -= ratio * y1
    a14, m.factor[11] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    a56 -= ratio * a16
    y5 -= ratio * y1
    a15, m.factor[12] = ratio, ratio * unit5 * m.scale[1]
    ratio = a16 * inverse
    a66 -= ratio * a16
    y6 -= ratio * y1
    a16, m.factor[13] = ratio, ratio * unit6 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    a36 -= ratio * a26
    y3 -= ratio * y2
    a23, m.factor[17] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    a46 -= ratio * a26
    y4 -= ratio * y2
    a24, m.factor[18] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    a56 -= ratio * a26
    y5 -= ratio * y2
    a25, m.factor[19] = ratio, ratio * unit5 * m.scale[2]
    ratio = a26 * inverse
    a66 -= ratio * a26
    y6 -= ratio * y2
    a26, m.factor[20] = ratio, ratio * unit6 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, m.slope[3] = 1 / a33, y3 * unit3
    m.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    a46 -= ratio * a36
    y4 -= ratio * y3
    a34, m.factor[25] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    a56 -= ratio * a36
    y5 -= ratio * y3
    a35, m.factor[26] = ratio, ratio * unit5 * m.scale[3]
    ratio = a36 * inverse
    a66 -= ratio * a36
    y6 -= ratio * y3
    a36, m.factor[27] = ratio, ratio * unit6 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, m.slope[4] = 1 / a44, y4 * unit4
    m.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    a56 -= ratio * a46
    y5 -= ratio * y4
    a45, m.factor[33] = ratio, ratio * unit5 * m.scale[4]
    ratio = a46 * inverse
    a66 -= ratio * a46
    y6 -= ratio * y4
    a46, m.factor[34] = ratio, ratio * unit6 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, m.slope[5] = 1 / a55, y5 * unit5
    m.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
    least = min(least, pivot)
    ratio = a56 * inverse
    a66 -= ratio * a56
    y6 -= ratio * y5
    a56, m.factor[41] = ratio, ratio * unit6 * m.scale[5]
    decrement += y5 * inverse * y5
    y5 *= -inverse
    inverse, m.slope[6] = 1 / a66, y6 * unit6
    m.pivot[6] = pivot = 1 if m.held[6] else a66 * unit6 * unit6
    least = min(least, pivot)
    decrement += y6 * inverse * y6
    y6 *= -inverse
    step[6] = y6
    y5 -= a56 * y6
    step[5] = y5
    y4 -= a46 * y6
    y4 -= a45 * y5
    step[4] = y4
    y3 -= a36 * y6
    y3 -= a35 * y5
    y3 -= a34 * y4
    step[3] = y3
    y2 -= a26 * y6
    y2 -= a25 * y5
    y2 -= a24 * y4
    y2 -= a23 * y3
    step[2] = y2
    y1 -= a16 * y6
    y1 -= a15 * y5
    y1 -= a14 * y4
    y1 -= a13 * y3
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a06 * y6
    y0 -= a05 * y5
    y0 -= a04 * y4
    y0 -= a03 * y3
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double descend_8(System* m, double* step) noexcept nogil:
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.unit[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.unit[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[8] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[9]
    cdef double unit2 = m.unit[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[16] * (free0 * free2)
    cdef double a12 = m.at.m[17] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[18]
    cdef double unit3 = m.unit[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[24] * (free0 * free3)
    cdef double a13 = m.at.m[25] * (free1 * free3)
    cdef double a23 = m.at.m[26] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[27]
    cdef double unit4 = m.unit[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[32] * (free0 * free4)
    cdef double a14 = m.at.m[33] * (free1 * free4)
    cdef double a24 = m.at.m[34] * (free2 * free4)
    cdef double a34 = m.at.m[35] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[36]
    cdef double unit5 = m.unit[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[40] * (free0 * free5)
    cdef double a15 = m.at.m[41] * (free1 * free5)
    cdef double a25 = m.at.m[42] * (free2 * free5)
    cdef double a35 = m.at.m[43] * (free3 * free5)
    cdef double a45 = m.at.m[44] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[45]
    cdef double unit6 = m.unit[6], free6 = m.held[6] == 0, y6 = m.at.g[6] * free6
    cdef double a06 = m.at.m[48] * (free0 * free6)
    cdef double a16 = m.at.m[49] * (free1 * free6)
    cdef double a26 = m.at.m[50] * (free2 * free6)
    cdef double a36 = m.at.m[51] * (free3 * free6)
    cdef double a46 = m.at.m[52] * (free4 * free6)
    cdef double a56 = m.at.m[53] * (free5 * free6)
    cdef double a66 = 1 if m.held[6] else m.at.m[54]
    cdef double unit7 = m.unit[7], free7 = m.held[7] == 0, y7 = m.at.g[7] * free7
    cdef double a07 = m.at.m[56] * (free0 * free7)
    cdef double a17 = m.at.m[57] * (free1 * free7)
    cdef double a27 = m.at.m[58] * (free2 * free7)
    cdef double a37 = m.at.m[59] * (free3 * free7)
    cdef double a47 = m.at.m[60] * (free4 * free7)
    cdef double a57 = m.at.m[61] * (free5 * free7)
    cdef double a67 = m.at.m[62] * (free6 * free7)
    cdef double a77 = 1 if m.held[7] else m.at.m[63]
    inverse, m.slope[0] = 1 / a00, y0 * unit0
    m.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    a15 -= ratio * a05
    a16 -= ratio * a06
    a17 -= ratio * a07
    y1 -= ratio * y0
    a01, m.factor[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    a26 -= ratio * a06
    a27 -= ratio * a07
    y2 -= ratio * y0
    a02, m.factor[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    a36 -= ratio * a06
    a37 -= ratio * a07
    y3 -= ratio * y0
    a03, m.factor[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    a46 -= ratio * a06
    a47 -= ratio * a07
    y4 -= ratio * y0
    a04, m.factor[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    a56 -= ratio * a06
    a57 -= ratio * a07
    y5 -= ratio * y0
    a05, m.factor[5] = ratio, ratio * unit5 * m.scale[0]
    ratio = a06 * inverse
    a66 -= ratio * a06
    a67 -= ratio * a07
    y6 -= ratio * y0
    a06, m.factor[6] = ratio, ratio * unit6 * m.scale[0]
    ratio = a07 * inverse
    a77 -= ratio * a07
    y7 -= ratio * y0
    a07, m.factor[7] = ratio, ratio * unit7 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, m.slope[1] = 1 / a11, y1 * unit1
    m.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    a26 -= ratio * a16
    a27 -= ratio * a17
    y2 -= ratio * y1
    a12, m.factor[10] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    a36 -= ratio * a16
    a37 -= ratio * a17
    y3 -= ratio * y1
    a13, m.factor[11] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    a46 -= ratio * a16
    a47 -= ratio * a17
    y4 -= ratio * y1
    a14, m.factor[12] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    a56 -= ratio * a16
    a57 -= ratio * a17
    y5 -= ratio * y1
    a15, m.factor[13] = ratio, ratio * unit5 * m.scale[1]
    ratio = a16 * inverse
    a66 -= ratio * a16
    a67 -= ratio * a17
    y6 -= ratio * y1
    a16, m.factor[14] = ratio, ratio * unit6 * m.scale[1]
    ratio = a17 * inverse
    a77 -= ratio * a17
    y7 -= ratio * y1
    a17, m.factor[15] = ratio, ratio * unit7 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, m.slope[2] = 1 / a22, y2 * unit2
    m.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    a36 -= ratio * a26
    a37 -= ratio * a27
    y3 -= ratio * y2
    a23, m.factor[19] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    a46 -= ratio * a26
    a47 -= ratio * a27
    y4 -= ratio * y2
    a24, m.factor[20] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    a56 -= ratio * a26
    a57 -= ratio * a27
    y5 -= ratio * y2
    a25, m.factor[21] = ratio, ratio * unit5 * m.scale[2]
    ratio = a26 * inverse
    a66 -= ratio * a26
    a67 -= ratio * a27
    y6 -= ratio * y2
    a26, m.factor[22] = ratio, ratio * unit6 * m.scale[2]
    ratio = a27 * inverse
    a77 -= ratio * a27
    y7 -= ratio * y2
    a27, m.factor[23] = ratio, ratio * unit7 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, m.slope[3] = 1 / a33, y3 * unit3
    m.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    a46 -= ratio * a36
    a47 -= ratio * a37
    y4 -= ratio * y3
    a34, m.factor[28] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    a56 -= ratio * a36
    a57 -= ratio * a37
    y5 -= ratio * y3
    a35, m.factor[29] = ratio, ratio * unit5 * m.scale[3]
    ratio = a36 * inverse
    a66 -= ratio * a36
    a67 -= ratio * a37
    y6 -= ratio * y3
    a36, m.factor[30] = ratio, ratio * unit6 * m.scale[3]
    ratio = a37 * inverse
    a77 -= ratio * a37
    y7 -= ratio * y3
    a37, m.factor[31] = ratio, ratio * unit7 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, m.slope[4] = 1 / a44, y4 * unit4
    m.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    a56 -= ratio * a46
    a57 -= ratio * a47
    y5 -= ratio * y4
    a45, m.factor[37] = ratio, ratio * unit5 * m.scale[4]
    ratio = a46 * inverse
    a66 -= ratio * a46
    a67 -= ratio * a47
    y6 -= ratio * y4
    a46, m.factor[38] = ratio, ratio * unit6 * m.scale[4]
    ratio = a47 * inverse
    a77 -= ratio * a47
    y7 -= ratio * y4
    a47, m.factor[39] = ratio, ratio * unit7 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, m.slope[5] = 1 / a55, y5 * unit5
    m.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
    least = min(least, pivot)
    ratio = a56 * inverse
    a66 -= ratio * a56
    a67 -= ratio * a57
    y6 -= ratio * y5
    a56, m.factor[46] = ratio, ratio * unit6 * m.scale[5]
    ratio = a57 * inverse
    a77 -= ratio * a57
    y7 -= ratio * y5
    a57, m.factor[47] = ratio, ratio * unit7 * m.scale[5]
    decrement += y5 * inverse * y5
    y5 *= -inverse
    inverse, m.slope[6] = 1 / a66, y6 * unit6
    m.pivot[6] = pivot = 1 if m.held[6] else a66 * unit6 * unit6
    least = min(least, pivot)
    ratio = a67 * inverse
    a77 -= ratio * a67
    y7 -= ratio * y6
    a67, m.factor[55] = ratio, ratio * unit7 * m.scale[6]
    decrement += y6 * inverse * y6
    y6 *= -inverse
    inverse, m.slope[7] = 1 / a77, y7 * unit7
    m.pivot[7] = pivot = 1 if m.held[7] else a77 * unit7 * unit7
    least = min(least, pivot)
    decrement += y7 * inverse * y7
    y7 *= -inverse
    step[7] = y7
    y6 -= a67 * y7
    step[6] = y6
    y5 -= a57 * y7
    y5 -= a56 * y6
    step[5] = y5
    y4 -= a47 * y7
    y4 -= a46 * y6
    y4 -= a45 * y5
    step[4] = y4
    y3 -= a37 * y7
    y3 -= a36 * y6
    y3 -= a35 * y5
    y3 -= a34 * y4
    step[3] = y3
    y2 -= a27 * y7
    y2 -= a26 * y6
    y2 -= a25 * y5
    y2 -= a24 * y4
    y2 -= a23 * y3
    step[2] = y2
    y1 -= a17 * y7
    y1 -= a16 * y6
    y1 -= a15 * y5
    y1 -= a14 * y4
    y1 -= a13 * y3
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a07 * y7
    y0 -= a06 * y6
    y0 -= a05 * y5
    y0 -= a04 * y4
    y0 -= a03 * y3
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least, m.cutoff, m.spectral = least, DENSE_CUTOFF, False
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef inline double descend_small(System* m, double* step) noexcept nogil:
    """As `factorise` without damping, then `descend`. NaN unless M is small and clearly positive definite."""
    if m.arms or m.rooted:
        return NAN
    elif m.d == 1:
        return descend_1(m, step)
    elif m.d == 2:
        return descend_2(m, step)
    elif m.d == 3:
        return descend_3(m, step)
    elif m.d == 4:
        return descend_4(m, step)
    elif m.d == 5:
        return descend_5(m, step)
    elif m.d == 6:
        return descend_6(m, step)
    elif m.d == 7:
        return descend_7(m, step)
    elif m.d == 8:
        return descend_8(m, step)
    return NAN


# Linear systems in a metric that is known only through its products with vectors.

cdef struct Accuracy:
    double forcing      # Stop when the residual has fallen by this factor,
    double decisive     # unless the decrement is below this, where it must be known well.
    double radius       # Stop at this weighted length.
    Py_ssize_t products


cdef double reach(
    const double* weight, const double* x, const double* p, double radius, Py_ssize_t n
) noexcept nogil:
    """The multiple of p that takes x to the weighted radius."""
    cdef double pp = 0, xp = 0, room = radius * radius
    cdef Py_ssize_t j
    for j in range(n):
        pp += (weight[j] * p[j]) * (weight[j] * p[j])
        xp += (weight[j] * x[j]) * (weight[j] * p[j])
        room -= (weight[j] * x[j]) * (weight[j] * x[j])
    return (sqrt(xp * xp + pp * max(room, 0)) - xp) / pp


cdef double descend_iteratively(
    System* m, const double* g, double damping, const double* weight, Accuracy accuracy, double* step
) noexcept nogil:
    """step = -(M + damping·weight²)⁻¹g by preconditioned conjugate gradient. Gives the decrement.

    It ends at a direction without positive curvature, which `least_direction` then gives.
    """
    cdef Py_ssize_t j, iteration, d = m.d
    cdef double* residual = m.residual
    cdef double* p = m.conjugate
    cdef double size, first = 0, previous = INFINITY, curvature, length, limit, decrement = 0, forcing
    set_zero(step, d)
    set_zero(p, d)
    set_multiple(residual, -1, g, d)
    m.least, m.truncated, m.guessed = INFINITY, False, False
    for iteration in range(accuracy.products):
        for j in range(d):
            m.y[j] = residual[j] * m.unit[j] * m.unit[j]
        size = inner(m.y, residual, d)
        first = first or size
        forcing = accuracy.forcing if decrement > accuracy.decisive else min(accuracy.forcing, 1e-5)
        if size <= forcing * forcing * first or (iteration and size <= 1e-2 * m.summation_noise**2):
            return decrement
        add_multiple(m.y, size / previous, p, d)
        copy(p, m.y, d)
        previous = size
        multiply(m, p, m.product)
        if damping:
            for j in range(d):
                m.product[j] += damping * weight[j] * weight[j] * p[j]
        curvature, length = inner(p, m.product, d), weighted_norm(m.scale, p, d)
        if m.evaluator.stop or not isfinite(curvature):
            break
        m.least = min(m.least, curvature / length / length)
        if m.least <= 1e-14 and not (m.signed and m.least < -1e-14):
            if m.least < -1e-14 or sqrt(size) > m.summation_noise + 1e-10 * sqrt(first):
                m.guessed = m.least >= -1e-14
                length = size / max(fabs(curvature), 1e-14 * length * length)
                if accuracy.radius < INFINITY:
                    length = min(length, reach(weight, step, p, accuracy.radius, d))
                add_multiple(step, length, p, d)
                decrement += length * size
            set_multiple(p, 1 / weighted_norm(m.scale, p, d), p, d)
            return decrement
        length = size / curvature
        limit = reach(weight, step, p, accuracy.radius, d) if accuracy.radius < INFINITY else INFINITY
        add_multiple(step, min(length, limit), p, d)
        decrement += length * size
        if length > limit:
            break
        add_multiple(residual, -length, m.product, d)
    else:
        if size <= 1e-4 * first:
            return decrement
    m.truncated = True
    return decrement


# The state of a solve, and what every driver does with it.

cdef enum:
    MOST_OPTIONS = 12

cdef enum Mark:  # What the certificate found about a parameter
    UNMARKED, UNDETERMINED, RUNS_OFF, WITHOUT_EFFECT

cdef struct Solve

cdef struct Method:
    # A method with a `direction` approaches the minimum by line searches; `converge` then finishes.
    # One without is `converge` itself, in its own metric.
    void (*direction)(Solve*) noexcept nogil    # Sets `direction`, and `rate`, the multiple to try first
    void (*remember)(Solve*) noexcept nogil     # Learns from `step` and from the gradient at `trial`
    void (*textbook)(Solve*) noexcept nogil     # Sets `direction` for a bare step, where that differs
    Py_ssize_t memory       # Doubles kept between steps. The first is zero until there is something in them.
    double flatness         # A line search ends when the slope has fallen by this factor.
    double fixed_rate       # In place of a line search, unless NaN
    bint searches           # Whether a bare step has a line search
    bint trusts             # Whether `converge` uses a trust region
    bint unscaled           # Whether that region is a ball in the parameters' own units

cdef struct Solve:
    Evaluator* evaluator
    System system
    Method method
    Py_ssize_t d
    double options[MOST_OPTIONS]
    double* memory

    # The problem
    int method_pass         # The pass that the method's `direction` reads
    int first_metric        # The metric with which `converge` begins
    bint stores_metric      # Whether `converge` forms it
    bint predicts           # Whether there is a natural metric
    bint squares            # Whether f is a sum of squares
    bint likelihood         # Whether f has the units of a log-likelihood
    bint linear             # Whether f is quadratic
    char* amplitude         # Whether each parameter enters the predictions linearly

    # The request
    double* start
    double* low
    double* high
    char* fixed
    bint constrained        # Whether anything is bounded or fixed
    double tol
    Py_ssize_t max_iter
    bint observed           # Whether Python is told of each iterate

    Point here
    Point trial             # After a move, the point that was left
    Point spare
    double first_value
    double pieces           # The number of fᵢ
    Py_ssize_t iterations
    int metric
    char* held
    char* pinned            # Whether each parameter is held at a kink
    double* gradient        # With zeros for what is held
    double* direction
    double rate
    double* step            # From `here` to `trial`
    bint clipped            # Whether a bound cut that step
    double decrease         # Of f, by the last move

    # Judging the point
    double decrement        # gᵀM⁻¹g
    double last_decrement   # Before the last move, if that was a whole Newton step; else 0
    double* last_step
    double reference        # The size of f against which the decrement is measured
    double floor            # The decrement that rounding alone would give
    double noise            # The rounding error of f
    double hidden_noise     # As measured, where it is more than can be foreseen
    bint careful            # Whether every doubtful factor is refined
    bint met_flat_slope     # Whether conjugate gradient last ended on a slope without curvature
    char* streak            # For each parameter, the steps in a row that went one way without shrinking
    char* marks
    double* probe
    double highest_rise     # Of f, at the ends of the last probe

    # The trust region
    double* weight
    double radius
    double damping


cdef inline double size_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """A length that is natural to parameter j, even if its estimate is zero."""
    return max(fabs(s.here.x[j]), fabs(s.here.x[j] - s.start[j]))


cdef inline bint leaves_bounds(Solve* s, Py_ssize_t j, double change) noexcept nogil:
    return (change < 0 and s.here.x[j] <= s.low[j]) or (change > 0 and s.here.x[j] >= s.high[j])


cdef void hold_active(Solve* s) noexcept nogil:
    """Hold what is fixed, and what the gradient presses against a bound."""
    cdef Py_ssize_t j
    if s.constrained:
        for j in range(s.d):
            s.held[j] = (s.fixed[j] | s.pinned[j]) != 0 or leaves_bounds(s, j, -s.here.g[j])


cdef bint place_trial(Solve* s, double length, const double* direction) noexcept nogil:
    """Put `trial` along a direction, projected on the bounds. False if that is no move."""
    cdef Py_ssize_t j
    cdef double* x = s.trial.x
    cdef const double* origin = s.here.x
    cdef double* step = s.step
    cdef bint moved = False
    s.clipped = False
    for j in range(s.d):
        x[j] = origin[j] + length * direction[j]
    if s.constrained:
        for j in range(s.d):
            if x[j] < s.low[j] or x[j] > s.high[j]:
                x[j], s.clipped = min(max(x[j], s.low[j]), s.high[j]), True
    for j in range(s.d):
        step[j] = x[j] - origin[j]
        moved |= step[j] != 0
    return moved


cdef double first_bound(Solve* s, const double* direction) noexcept nogil:
    """The multiple of a direction that just reaches the nearest bound ahead."""
    cdef Py_ssize_t j
    cdef double length = INFINITY, bound
    if s.constrained:
        for j in range(s.d):
            if direction[j] and not leaves_bounds(s, j, direction[j]):
                bound = s.high[j] if direction[j] > 0 else s.low[j]
                length = min(length, (bound - s.here.x[j]) / direction[j])
    return length * (1 + 4 * DBL_EPSILON)


cdef inline bint evaluate_trial(Solve* s) noexcept nogil:
    if all_finite(s.trial.x, s.d):
        return evaluate_point(s.evaluator, s.here.name, &s.trial)
    s.trial.f = INFINITY
    return False


cdef double trial_decrease(Solve* s) noexcept nogil:
    """How much lower f is at `trial`. Where rounding hides that, the slopes at both ends tell."""
    cdef double decrease = s.here.f - s.trial.f, blur = s.noise + 1e-10 * s.reference, by_slopes
    if fabs(decrease) > blur:
        return decrease
    by_slopes = -0.5 * (inner(s.here.g, s.step, s.d) + inner(s.trial.g, s.step, s.d))
    return by_slopes if fabs(by_slopes) <= 2 * blur or decrease == 0 else decrease


cdef inline void report(Solve* s) noexcept nogil:
    if s.observed and not s.evaluator.stop:
        run_errand(s.evaluator, REPORT_ITERATE, s.iterations, s.here.x, s.here.g, &s.here.f)


cdef inline void move(Solve* s) noexcept nogil:
    s.here, s.trial = s.trial, s.here
    s.iterations += 1
    report(s)


cdef void gauge(Solve* s, double extent) noexcept nogil:
    """Find the scales of f and of its errors. `extent` is the length of x in the metric."""
    cdef double magnitude = 2 * s.here.magnitude, root = sqrt(magnitude)
    s.reference = magnitude
    if s.likelihood:
        s.reference = min(magnitude, s.pieces)
    elif not s.squares:  # A constant added to f must not loosen the test.
        s.reference = min(magnitude, 2 * max(s.first_value - s.here.f, 0))
    s.floor = (DBL_EPSILON * (root + extent)) ** 2
    s.noise = 2 * DBL_EPSILON * root * (root + extent) + s.floor + s.hidden_noise
    s.system.summation_noise = 100 * DBL_EPSILON * root


cdef bint use_metric(Solve* s, int metric) noexcept nogil:
    """Work in this metric from here on, if it is finite here."""
    cdef int name = metric if s.stores_metric else GRADIENT
    if s.here.name != name:
        copy(s.trial.x, s.here.x, s.d)
        if not evaluate_point(s.evaluator, name, &s.trial):
            return False
        s.here, s.trial = s.trial, s.here
    s.metric, s.last_decrement = metric, 0
    return True


cdef double solve_metric(Solve* s, int metric, double damping, bint unscaled) noexcept nogil:
    """direction = -(M + damping·D)⁻¹g, where D is M's diagonal or the identity. Gives the decrement."""
    cdef System* m = &s.system
    cdef Py_ssize_t j
    cdef Accuracy accuracy
    cdef double forcing = 1e-12 if m.signed else 0.1
    # Estimating the scales takes passes, and they need not be exact.
    if s.here.name == metric or s.iterations & 3 == 0 or m.signed:
        load_system(m, &s.here, metric, s.held)
    else:
        hold(m)
    for j in range(s.d):
        s.weight[j] = 1 if unscaled else m.scale[j]
    if m.matrix_free:
        if s.iterations:  # Ever more accurately as the minimum nears, for superlinear convergence
            forcing = min(forcing, sqrt(sqrt(fabs(s.decrease) / (fabs(s.first_value - s.here.f) or 1))))
        accuracy = Accuracy(max(forcing, 1e-12), 0, INFINITY, 4 * s.d + 20)
        return descend_iteratively(m, s.here.g, damping, s.weight, accuracy, s.direction)
    factorise(m, damping, s.weight)
    if damping == 0 and is_doubtful(m):
        factorise_carefully(m)
    return descend(m, s.direction)


# A search along a direction, projected on the bounds, for a point that meets the strong Wolfe conditions.

cdef double SUFFICIENT_DECREASE = 1e-4

cdef struct Sample:
    double length
    double change   # Of f
    double slope


cdef double cubic_minimum(Sample a, Sample b) noexcept nogil:
    """Of the cubic through two samples; NaN if it has none."""
    cdef double mean = a.slope + b.slope - 3 * (a.change - b.change) / (a.length - b.length)
    cdef double root = copysign(sqrt(mean * mean - a.slope * b.slope), b.length - a.length)
    return b.length - (b.length - a.length) * (b.slope + root - mean) / (b.slope - a.slope + 2 * root)


cdef double next_length(Sample before, Sample best, Sample beyond) noexcept nogil:
    cdef double span = beyond.length - best.length, share, by_parabola
    if beyond.length == INFINITY:
        share = cubic_minimum(before, best) / best.length
        return best.length * (min(max(share, 1.1), 100) if share > 1 else 4)
    if not isfinite(beyond.change):
        return best.length + (0.25 if best.length else 0.1) * span
    share = (cubic_minimum(best, beyond) - best.length) / span
    by_parabola = -0.5 * best.slope * span / (beyond.change - best.change - best.slope * span)
    if beyond.change > best.change and not share <= by_parabola:  # A cubic overshoots at a steep wall.
        share = 0.5 * (share + by_parabola) if share < 1 else by_parabola
    return best.length + span * (min(max(share, 0.02), 0.9) if isfinite(share) else 0.5)


cdef double trial_slope(Solve* s) noexcept nogil:
    """Along the projected path."""
    cdef double slope = 0
    cdef Py_ssize_t j
    if not s.clipped:
        return inner(s.trial.g, s.direction, s.d)
    for j in range(s.d):
        if s.low[j] < s.trial.x[j] < s.high[j]:
            slope += s.trial.g[j] * s.direction[j]
    return slope


cdef bint search_line(Solve* s, double slope, double flatness) noexcept nogil:
    """Leave a lower point in `trial`, and its multiple of `direction` in `rate`. False if none was found."""
    cdef Sample best = Sample(0, 0, slope), before = best, beyond = Sample(INFINITY, INFINITY, 0), sample
    cdef double length = s.rate, bound = first_bound(s, s.direction), expected
    cdef int attempt, refinements = 0
    for attempt in range(100):
        if not place_trial(s, length, s.direction):
            if beyond.length < INFINITY:
                break
            length *= 100
            continue
        sample = Sample(length, INFINITY, 0)
        expected = inner(s.here.g, s.step, s.d) if s.clipped else length * slope
        if expected < 0 and evaluate_trial(s):
            sample.change, sample.slope = -trial_decrease(s), trial_slope(s)
        if s.evaluator.stop:
            return False
        if sample.change > SUFFICIENT_DECREASE * expected or sample.change >= best.change:
            beyond = sample
            if -length * slope < 1e-3 * s.floor:
                break
        else:
            if fabs(sample.slope) <= -flatness * slope or (s.clipped and beyond.length < INFINITY):
                s.rate, s.decrease = length, -sample.change
                return True
            if sample.slope * (beyond.length - length) > 0:
                beyond = best
            before, best = best, sample
            s.trial, s.spare = s.spare, s.trial
        refinements += best.length > 0 and beyond.length < INFINITY
        if refinements > 8:
            break
        length = next_length(before, best, beyond)
        if best.length == 0 and length < bound < beyond.length:  # Land on a bound rather than creep up to it.
            length = bound
    if best.length == 0:
        return False
    s.trial, s.spare = s.spare, s.trial
    place_trial(s, best.length, s.direction)
    s.rate, s.decrease = best.length, -best.change
    return True


cdef double steepest_rate(Solve* s) noexcept nogil:
    """The rate to try along the gradient when nothing is known of the curvature."""
    cdef double slope = sqrt(inner(s.gradient, s.gradient, s.d))
    cdef double length = sqrt(inner(s.here.x, s.here.x, s.d)) or 1
    return min(length, 2 * s.here.magnitude / slope or length) / slope


cdef double unscaled_rate(Solve* s, double decrement) noexcept nogil:
    """The rate to try with a metric on another scale than the Hessian's, from the last step's curvature."""
    cdef double curvature = gradient_change(s, s.probe) if s.iterations else 0
    if curvature > 0:
        multiply(&s.system, s.step, s.probe)
        return fabs(inner(s.step, s.probe, s.d)) / curvature
    return 1 if s.likelihood else s.here.magnitude / decrement or 1


cdef double gradient_change(Solve* s, double* y) noexcept nogil:
    """y, the change of the free parameters' gradient over the last move s. Gives sᵀy."""
    cdef Py_ssize_t j
    cdef const double* after = s.here.g
    cdef const double* before = s.trial.g
    for j in range(s.d):
        y[j] = after[j] - before[j]
    for j in range(s.d if s.constrained else 0):
        if s.held[j]:
            y[j] = 0
    return inner(s.step, y, s.d)


cdef double aim(Solve* s) noexcept nogil:
    """Take the method's direction, less what the bounds forbid. Gives the slope along it."""
    cdef Py_ssize_t j
    hold_active(s)
    copy(s.gradient, s.here.g, s.d)
    if s.constrained:
        for j in range(s.d):
            if s.held[j]:
                s.gradient[j] = 0
    s.method.direction(s)
    if s.constrained:
        for j in range(s.d):
            if s.held[j] or leaves_bounds(s, j, s.direction[j]):
                s.direction[j] = 0
    return inner(s.gradient, s.direction, s.d)


cdef int approach(Solve* s) noexcept nogil:
    """Follow the method's directions until f all but stops falling. Gives 0 then, or else a status."""
    cdef double slope, negligible
    cdef double share = s.tol * (s.tol if isfinite(s.method.fixed_rate) else sqrt(s.tol))
    cdef bint found
    while s.iterations < s.max_iter:
        gauge(s, 0)
        negligible = share * max(s.reference, s.first_value - s.here.f) + 100 * s.floor
        slope = aim(s)
        if isfinite(s.method.fixed_rate):
            if not place_trial(s, s.method.fixed_rate, s.direction):
                return 0
            if not evaluate_trial(s):
                return UNSTABLE
            found, s.decrease = True, -inner(s.here.g, s.step, s.d)
        else:
            found = slope < 0 and 0 < s.rate < INFINITY and search_line(s, slope, s.method.flatness)
        if found:
            move(s)
            if s.method.remember != NULL:
                s.method.remember(s)
            if s.decrease <= negligible:
                return 0
        elif s.method.memory and s.memory[0] and not s.evaluator.stop:
            s.memory[0] = 0
        else:
            return 0
    return MAX_ITER


# Levenberg and Marquardt's step, with the damping that keeps it within a trusted radius.

cdef enum:
    STRAIGHT_STEPS = 10  # Bending the first steps leads more solves astray than it speeds up.


cdef inline bint is_trusting(Solve* s) noexcept nogil:
    return s.method.trusts and s.metric == s.first_metric


cdef void update_weights(Solve* s) noexcept nogil:
    """Lengths are weighted by the largest scales seen, so that a parameter that fades cannot run off."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.weight[j] = 1 if s.method.unscaled else max(s.weight[j], s.system.scale[j])
    if s.radius == 0:
        for j in range(s.d):
            s.probe[j] = s.here.x[j] if s.system.unit[j] else 0
        s.radius = weighted_norm(s.weight, s.probe, s.d) or sqrt(2 * s.here.magnitude) or 1
        if s.metric == HESSIAN:  # It may be indefinite, and then says little of how far to go.
            s.radius *= 0.3
        if s.linear:
            s.radius = INFINITY


cdef void damp(Solve* s, double* step) noexcept nogil:
    """The damped step whose length is about the radius, by Newton's method on the reciprocal length."""
    cdef System* m = &s.system
    cdef Py_ssize_t j, attempt
    cdef double low = 0, high = 0, length, damping = s.damping
    for j in range(s.d):
        if m.unit[j]:
            high += (s.here.g[j] / s.weight[j]) ** 2
    high = sqrt(high) / s.radius
    for attempt in range(30):
        if not low < damping < high:
            damping = max(1e-3 * high, sqrt(low) * sqrt(high))
        factorise(m, damping, s.weight)
        if m.least < 1e-12 and is_doubtful(m) and not m.rooted and take_root(m):
            factorise(m, damping, s.weight)
        descend(m, step)
        length = weighted_norm(s.weight, step, s.d)
        if m.least < 0 and attempt < 20:
            low, high, damping = damping, max(high, 100 * damping), 10 * damping
            continue
        if fabs(length - s.radius) <= 0.1 * s.radius or (length < s.radius and attempt >= 10):
            break
        if length > s.radius:
            low = damping
        else:
            high = damping
        for j in range(s.d):
            m.product[j] = s.weight[j] * (s.weight[j] * step[j] / length)
        damping += (length - s.radius) / s.radius / inverse_form(m, m.product)
    s.damping = damping


cdef double propose(Solve* s, const double* step) noexcept nogil:
    """Place the trial, and give the decrease that the model predicts."""
    cdef double projected, length
    if not place_trial(s, 1, step):
        return 0
    projected = model_decrease(&s.system, s.step)
    if not s.clipped:
        return projected
    # Projection can ruin a step through a narrow valley; stopping at the first bound cannot.
    length = min(first_bound(s, step), 1)
    place_trial(s, length, step)
    length = model_decrease(&s.system, s.step)
    if length > projected:
        return length
    place_trial(s, 1, step)
    return projected


cdef inline bint is_plain_newton(Solve* s) noexcept nogil:
    """Whether the model's decrease along `direction` is half the decrement, without multiplying it out."""
    cdef System* m = &s.system
    return not (s.constrained or m.matrix_free) and m.least > 1e-6 and s.decrement > 1e4 * s.floor


cdef void bend_step(Solve* s, double length) noexcept nogil:
    """A straight step climbs the wall of a curved valley. Try a short second step, back down from there."""
    cdef double radius = s.radius, damping = s.damping
    cdef bint lower
    s.spare, s.here, s.trial = s.here, s.trial, s.spare
    load_system(&s.system, &s.here, s.metric, s.held)
    s.radius, s.damping = 0.15 * length, 4 * damping
    damp(s, s.probe)
    s.radius, s.damping = radius, damping
    lower = place_trial(s, 1, s.probe) and evaluate_trial(s) and s.trial.f < s.here.f
    if not lower:
        s.here, s.trial = s.trial, s.here
    s.here, s.spare = s.spare, s.here
    copy(s.step, s.trial.x, s.d)
    add_multiple(s.step, -1, s.here.x, s.d)
    s.decrease = trial_decrease(s)
    load_system(&s.system, &s.here, s.metric, s.held)


cdef bint try_bold_step(Solve* s, const double* step, double decrement, double least_ratio) noexcept nogil:
    """Take a step from beyond the radius if f falls about as predicted, and find the radius afresh there."""
    if not (place_trial(s, 1, step) and not s.clipped and evaluate_trial(s)):
        return False
    s.decrease = trial_decrease(s)
    if not least_ratio < s.decrease / (0.5 * decrement) < 1 / least_ratio:
        return False
    s.rate = s.radius = 0
    set_zero(s.weight, s.d)
    return True


cdef bint fit_amplitudes(Solve* s) noexcept nogil:
    """Step only in the parameters that enter linearly, if their being too small is most of the misfit.

    While they are, so are the other parameters' derivatives, and so is the radius.
    """
    cdef System* m = &s.system
    cdef Py_ssize_t j, amplitudes = 0
    cdef double decrement
    for j in range(s.d):
        amplitudes += s.amplitude[j]
    if amplitudes == 0 or amplitudes == s.d or m.matrix_free:
        return False
    for j in range(s.d):
        m.unit[j] *= s.amplitude[j]
    factorise(m, 0, NULL)
    decrement = descend(m, s.probe)
    if decrement > 0.8 * s.decrement and m.least > 0.01 and weighted_norm(s.weight, s.probe, s.d) > s.radius:
        if try_bold_step(s, s.probe, decrement, 0.2):
            return True
    load_system(m, &s.here, s.metric, s.held)
    return False


cdef bint leave_start(Solve* s) noexcept nogil:
    """The first radius is a guess, so a longer step may be worth a try."""
    if s.metric == NATURAL:
        return fit_amplitudes(s)
    return s.system.least > -s.system.cutoff and try_bold_step(s, s.direction, s.decrement, 0.7)


cdef bint trust_region_step(Solve* s) noexcept nogil:
    """Leave a lower point in `trial`. `rate` is 1 if it is the undamped step. False if there is none."""
    cdef double whole = weighted_norm(s.weight, s.direction, s.d), length, predicted, ratio
    cdef bint rejected = False, damped
    cdef int attempt
    if s.iterations == 0 and whole > 1.1 * s.radius and leave_start(s):
        return True
    for attempt in range(200):
        damped = not whole <= 1.1 * s.radius
        if not damped and is_plain_newton(s):
            predicted, length = 0.5 * s.decrement * place_trial(s, 1, s.direction), whole
        elif not damped:
            predicted, length = propose(s, s.direction), whole
        else:
            if s.system.matrix_free:
                set_multiple(s.probe, s.radius / whole, s.direction, s.d)
            else:
                damp(s, s.probe)
            predicted, length = propose(s, s.probe), s.radius
        if s.evaluator.stop:
            break
        if damped and 0 <= predicted <= s.noise and not s.clipped:  # f could not tell such a step from none.
            if rejected:
                break
            s.radius *= 10
            continue
        ratio = -INFINITY
        if predicted > 0 and evaluate_trial(s):
            s.decrease = trial_decrease(s)
            ratio = s.decrease / predicted
            if ratio < 0.25 and s.iterations >= STRAIGHT_STEPS and not (s.clipped or s.system.matrix_free):
                bend_step(s, length)
                ratio, damped = s.decrease / predicted, True
        if not ratio >= 0.25:
            s.radius = (0.5 if ratio > -1 else 0.25) * min(s.radius, length)
            s.damping *= 2
        elif ratio > 0.75:
            s.radius = max(s.radius, (2 if fabs(ratio - 1) > 0.01 else 4) * length)
            s.damping *= 0.5
        if ratio > SUFFICIENT_DECREASE:
            s.rate = 0 if damped else 1
            return True
        rejected = True
        if not s.radius > 0:
            break
    return False


# Looking at f far from a point, where its derivatives say nothing.

cdef enum:
    MOVED = -1  # In place of a status: a lower point was found, and the solve goes on from there.

cdef enum Shape:  # Of f on both sides of a point
    BOWL, FLAT, SLOPE, LOWER


cdef double rise_along(Solve* s, double length, const double* v) noexcept nogil:
    """How much higher f is there. Infinite beyond a bound, or where f is not finite."""
    if not place_trial(s, min(length, first_bound(s, v)), v):
        return INFINITY
    evaluate_trial(s)
    return s.trial.f - s.here.f


cdef int leap(Solve* s) noexcept nogil:
    """Go to a trial that no model of f predicted."""
    s.last_decrement = s.radius = 0
    set_zero(s.last_step, s.d)
    if s.iterations >= s.max_iter:
        return MAX_ITER
    move(s)
    return MOVED


cdef Shape shape_along(Solve* s, double* v, double length, double level) noexcept nogil:
    """Compare f at both ends with f here. Changes up to `level` count as none. Leaves v reversed."""
    cdef int side, flat = 0
    cdef double rise
    s.highest_rise = 0
    for side in range(2):
        rise = rise_along(s, length, v)
        s.highest_rise = max(s.highest_rise, rise)
        if rise < -level:
            return LOWER
        # A bound that is reached at once says nothing of what lies beyond.
        flat += rise <= level and (not s.clipped or first_bound(s, v) > 0.01 * length)
        set_multiple(v, -1, v, s.d)
    return BOWL if flat == 0 else SLOPE if flat == 1 else FLAT


cdef void mark_along(Solve* s, const double* v, Mark mark) noexcept nogil:
    """Mark the parameters that take part in a direction."""
    cdef Py_ssize_t j
    cdef bint large
    cdef double least = 1e-6 * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        large = mark != UNDETERMINED and fabs(v[j]) > 0.1 * size_of(s, j)
        if large or fabs(v[j]) * s.system.scale[j] > least:
            s.marks[j] = mark


cdef int probe(Solve* s, double* v, bint curved, Mark if_flat) noexcept nogil:
    """Look along v, as far as the parameters are large. `curved` says that the metric sees a bowl there.

    Where f is flat on one side and rises on the other, it has only been approaching a limit.
    """
    cdef Py_ssize_t j
    cdef double relative = 0, predicted = 0, level = 16 * s.noise + 1e-12 * s.reference, length
    cdef Shape shape
    for j in range(s.d):
        if v[j]:
            relative = max(relative, fabs(v[j]) / max(size_of(s, j), fabs(v[j]) * 1e-30))
    if not 0 < relative < INFINITY:
        return 0
    set_multiple(v, 0.9 / relative, v, s.d)
    if not curved:  # A null direction is known only so well.
        level += DBL_EPSILON * weighted_norm(s.system.scale, v, s.d) ** 2
    shape = shape_along(s, v, 1, level)
    if shape != BOWL and shape != LOWER and curved:  # An estimate near zero has no size to go by.
        predicted = -model_decrease(&s.system, v) - inner(s.here.g, v, s.d)
        length = sqrt(1e4 * level / predicted)
        if 1 < length < INFINITY and s.highest_rise <= 10 * predicted + level:
            shape = shape_along(s, v, length, 1e2 * level)
    if shape == LOWER:
        return leap(s)
    if shape == SLOPE:
        mark_along(s, v, RUNS_OFF)
        return DIVERGED
    if shape == FLAT and if_flat != UNMARKED:
        mark_along(s, v, if_flat)
    return NO_EFFECT if shape == FLAT and if_flat == WITHOUT_EFFECT else 0


# Whether a stationary point is a minimum that the data determine. Each check gives 0 if it finds nothing,
# MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    LONG_SOLVE = 30     # Iterations, next to which a Hessian is cheap
    LONG_STREAK = 8


cdef bint has_long_steps(Solve* s) noexcept nogil:
    """Whether some parameter's step is neither small nor dying away. Those steps are left in `probe`."""
    cdef Py_ssize_t j
    cdef double step, small = max(s.tol, 1e-6)
    cdef bint suspect = False
    for j in range(s.d):
        step = fabs(s.direction[j])
        s.probe[j] = 0
        if step > small * size_of(s, j) and step > 0.1 * fabs(s.last_step[j]):
            s.probe[j], suspect = s.direction[j], True
    return suspect


cdef int check_faint(Solve* s) noexcept nogil:
    """Look at the parameters that f hardly depends on, since rounding may have hidden their slopes."""
    cdef Py_ssize_t j, turn
    cdef double faint = 1e-10 * s.reference
    cdef bint suspect
    cdef int verdict = 0
    cdef Mark if_flat = WITHOUT_EFFECT
    if not s.squares and s.here.magnitude < 1e-10 * (s.first_value - s.here.f):
        faint, if_flat = 1e-4 * (s.first_value - s.here.f), UNMARKED  # f itself has faded away.
    for turn in range(2):  # Along the way that was travelled, then away from zero
        suspect = False
        for j in range(s.d):
            s.probe[j] = 0
            if s.system.unit[j] and not s.marks[j] and (s.system.scale[j] * size_of(s, j)) ** 2 < faint:
                s.probe[j], suspect = s.here.x[j] - (0 if turn else s.start[j]), True
        verdict = probe(s, s.probe, True, if_flat) if suspect else 0
        if verdict or not suspect:
            break
    return verdict


cdef bint has_grown_into_null_space(Solve* s) noexcept nogil:
    """Whether the marked parameters all grew until only their ratios matter, as a and k in a·t/(k + t)."""
    cdef Py_ssize_t j
    cdef bint known = False
    cdef double length
    for j in range(s.d):
        s.probe[j] = s.here.x[j] if s.marks[j] else 0
        if s.marks[j]:
            if fabs(s.here.x[j]) < 1e4 * fabs(s.start[j]):
                return False
            known |= s.start[j] != 0
    length = weighted_norm(s.system.scale, s.probe, s.d)
    null_part(&s.system, s.probe)
    return known and weighted_norm(s.system.scale, s.probe, s.d) > 0.9 * length


cdef int check_null_space(Solve* s, bint exact) noexcept nogil:
    """Name the redundant parameters, unless the curvature vanished because they ran off."""
    cdef Py_ssize_t j, turn
    cdef int verdict
    if s.system.least > s.system.cutoff:
        return 0
    for j in range(s.d):
        s.probe[j] = scattered(j) * s.system.unit[j]
    if not null_part(&s.system, s.probe):
        return 0
    mark_along(s, s.probe, UNDETERMINED)
    if exact:
        return 0
    if has_grown_into_null_space(s):
        for j in range(s.d):
            s.marks[j] = RUNS_OFF if s.marks[j] else UNMARKED
        return DIVERGED
    for turn in range(2):
        for j in range(s.d):
            s.probe[j] = s.here.x[j] - (0 if turn else s.start[j])
        null_part(&s.system, s.probe)
        for j in range(s.d):
            if not s.marks[j]:
                s.probe[j] = 0
        if verdict := probe(s, s.probe, False, UNMARKED):
            return verdict
    return 0


cdef double least_natural_pivot(Solve* s) noexcept nogil:
    """At the spare point; NaN if the metric is not finite there."""
    cdef double least
    cdef bint rooted = s.system.rooted
    if not evaluate_point(s.evaluator, NATURAL, &s.spare):
        return NAN
    load_system(&s.system, &s.spare, NATURAL, s.held)
    factorise(&s.system, 0, NULL)
    least = s.system.least
    load_system(&s.system, &s.here, s.metric, s.held)
    s.system.rooted, s.system.least = rooted, 0
    return least


cdef bint has_become_singular(Solve* s) noexcept nogil:
    """Whether the natural metric is singular here, but not at a point without pattern near the start."""
    cdef Py_ssize_t j
    copy(s.spare.x, s.here.x, s.d)
    if not least_natural_pivot(s) < 1e-12:
        return False
    for j in range(s.d):
        s.spare.x[j] = s.start[j] + 0.05 * scattered(j) * (s.start[j] or min(fabs(s.here.x[j]), 1))
        s.spare.x[j] = s.start[j] if s.fixed[j] else min(max(s.spare.x[j], s.low[j]), s.high[j])
    return least_natural_pivot(s) > 1e-10


cdef inline bint has_grown(Solve* s, Py_ssize_t j, double growth, double whole) noexcept nogil:
    """By this factor; or by less, if its effect now dwarfs the `whole` effect of x, so that others cancel it."""
    if fabs(s.here.x[j]) * s.system.scale[j] > 1e3 * whole:
        growth = 100
    return 0 < growth * fabs(s.start[j]) < fabs(s.here.x[j])


cdef int check_growth(Solve* s, double least) noexcept nogil:
    """If the metric became singular only as some parameters grew, they have run off along a curved valley."""
    cdef Py_ssize_t j
    cdef bint comparable = s.predicts and s.stores_metric, grown = False
    cdef double growth = 1e6 if comparable else 1e10, whole = INFINITY
    if s.linear or least > 1e-6:
        return 0
    if comparable:
        multiply(&s.system, s.here.x, s.probe)
        whole = sqrt(fabs(inner(s.probe, s.here.x, s.d)))
    for j in range(s.d):
        grown |= has_grown(s, j, growth, whole)
    if not (grown and (has_become_singular(s) if comparable else least < 1e-9)):
        return 0
    for j in range(s.d):
        s.marks[j] = RUNS_OFF if has_grown(s, j, growth, whole) else s.marks[j]
    return DIVERGED


cdef bint is_dead(Solve* s, Py_ssize_t j) noexcept nogil:
    return s.system.scale[j] == 0 and not s.fixed[j] and not s.marks[j]


cdef void excuse_by_held(Solve* s) noexcept nogil:
    """A parameter may lack effect only because another is held, as a rate does whose amplitude is zero."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.probe[j] = 0
        if s.held[j] and s.system.scale[j] and (s.here.x[j] == 0 or not s.fixed[j]):
            s.probe[j] = copysign(1e-3 * sqrt(s.here.magnitude or 1) / s.system.scale[j], s.here.g[j])
        s.trial.x[j] = s.here.x[j] + s.probe[j]
    if evaluate_trial(s):
        for j in range(s.d):
            if is_dead(s, j) and s.trial.g[j]:
                s.marks[j] = UNDETERMINED


cdef void excuse_unused_entries(Solve* s) noexcept nogil:
    """An array may have entries that no row reads."""
    cdef const Py_ssize_t* offset = s.evaluator.offset
    cdef Py_ssize_t j, k, alive
    cdef bint found = False
    set_zero(s.probe, s.d)
    for k in range(s.evaluator.variables):
        alive = 0
        for j in range(offset[k], offset[k + 1]):
            alive += s.system.scale[j] != 0
        for j in range(offset[k], offset[k + 1]):
            if alive and is_dead(s, j):
                s.probe[j], found = fabs(scattered(j)) * (s.here.x[j] or 1), True
    found = found and shape_along(s, s.probe, 1e3, s.noise) == FLAT
    if found and shape_along(s, s.probe, 0.9, s.noise) == FLAT:
        for j in range(s.d):
            if s.probe[j]:
                s.marks[j] = UNDETERMINED


cdef bint is_flat_bottomed(Solve* s, Py_ssize_t j) noexcept nogil:
    """Whether the parameter is at a minimum of higher order, as x is in x⁴ at zero."""
    set_zero(s.probe, s.d)
    s.probe[j] = 0.5 * (size_of(s, j) or 1)
    return shape_along(s, s.probe, 1, s.noise) == BOWL and shape_along(s, s.probe, 1e-3, s.noise) != LOWER


cdef int check_dead(Solve* s, bint exact) noexcept nogil:
    """A parameter to which f does not respond at all has not been fitted."""
    cdef Py_ssize_t j, dead = 0
    cdef int verdict = 0
    for j in range(s.d):
        dead += is_dead(s, j)
    if dead and not exact:
        if s.constrained:
            excuse_by_held(s)
        excuse_unused_entries(s)
    for j in range(s.d if dead else 0):
        if is_dead(s, j):
            if exact:
                s.marks[j] = UNDETERMINED
            elif verdict or not is_flat_bottomed(s, j):
                s.marks[j], verdict = WITHOUT_EFFECT, NO_EFFECT
    return verdict


cdef int check_edge(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    cdef Py_ssize_t j, place
    cdef bint suspect = False
    cdef double predicted
    if s.squares or not s.likelihood or s.iterations == 0 or s.here.name != NATURAL:
        return 0
    if first_bound(s, s.direction) < 100:  # The edge is a bound, which the last step will reach.
        set_multiple(s.direction, max(first_bound(s, s.direction), 1), s.direction, s.d)
        return 0
    for j in range(s.d):
        place, s.probe[j] = j * s.system.width + s.evaluator.slot[j], 0
        if fabs(s.here.g[j]) * size_of(s, j) > 1e-3 and (
            s.here.m[place] > 1.2 * s.trial.m[place]
            or s.here.m[place] * (s.here.x[j] - s.start[j]) ** 2 > 1e8 * s.pieces
        ):
            s.probe[j], suspect = copysign(0.1 * s.system.unit[j], s.here.g[j]), True
    if not suspect:
        return 0
    predicted = -model_decrease(&s.system, s.probe)
    if not (predicted > 1e3 * s.noise and rise_along(s, 1, s.probe) < 0.05 * predicted and not s.clipped):
        return 0
    mark_along(s, s.probe, RUNS_OFF)
    return EDGE


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether the exact Hessian is worth its cost.

    Saddles repel the natural metric's steps, so these reach one only along a line of symmetry: some
    parameter stays where it began, or two move alike.
    """
    cdef Py_ssize_t i, j
    cdef double travel
    cdef System* m = &s.system
    if s.linear or m.matrix_free:
        return False
    if s.iterations > LONG_SOLVE or s.iterations < 2 or m.least < DOUBTFUL_PIVOT or s.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if s.held[i]:
            continue
        travel = fabs(s.here.x[i] - s.start[i])
        if (travel * m.scale[i]) ** 2 <= 1e-12 * s.reference:
            return True
        for j in range(i if s.d <= 200 else 0):
            if fabs(fabs(s.here.x[j] - s.start[j]) - travel) <= 1e-8 * travel:
                return True
    return False


cdef int check_curvature(Solve* s) noexcept nogil:
    """Leave along a direction of negative curvature, if the loaded Hessian has one."""
    cdef System* m = &s.system
    cdef Py_ssize_t j, attempt
    cdef double length = INFINITY
    cdef bint blocked = False
    if m.matrix_free and not m.least < -1e-7:
        for j in range(s.d):
            s.gradient[j] = scattered(j) * m.scale[j]
        m.summation_noise = 0
        descend_iteratively(m, s.gradient, 0, NULL, Accuracy(1e-4, 0, INFINITY, min(2 * s.d, 50)), s.probe)
    if not m.least < -1e-7:
        return 0
    least_direction(m, s.probe)
    for j in range(s.d):
        if s.probe[j]:
            length = min(length, (size_of(s, j) or 1) / fabs(s.probe[j]))
    length = max(length, sqrt(s.here.magnitude / -m.least))
    for attempt in range(40):
        for j in range(2):
            if place_trial(s, -length if j else length, s.probe) and evaluate_trial(s):
                if s.trial.f < s.here.f - s.noise:
                    return leap(s)
            blocked = s.clipped or (j and blocked)
        length *= 0.25
        if -m.least * length * length < s.noise:
            break
    return SADDLE if m.least < -1e-4 and not blocked and attempt > 2 else 0


cdef int check_hessian(Solve* s) noexcept nogil:
    """`check_curvature` from a solve in the natural metric, which is left loaded unless the point moves."""
    cdef int verdict
    cdef bint rooted = s.system.rooted
    copy(s.spare.x, s.here.x, s.d)
    if not evaluate_point(s.evaluator, HESSIAN, &s.spare):
        return 0
    load_system(&s.system, &s.spare, HESSIAN, s.held)
    factorise(&s.system, 0, NULL)
    if s.system.least < 0 and is_doubtful(&s.system):
        factorise_carefully(&s.system)
    verdict = check_curvature(s)
    if verdict != MOVED:
        load_system(&s.system, &s.here, s.metric, s.held)
        s.system.rooted = rooted
    return verdict


cdef bint has_underflowed(Solve* s) noexcept nogil:
    """Whether the model's values or derivatives are so small, yet not zero, that their squares vanish."""
    cdef Py_ssize_t j
    cdef double magnitude = s.here.magnitude
    for j in range(s.d if s.squares else 0):
        if magnitude < DBL_MIN and 0 < fabs(s.here.x[j]) * s.system.scale[j] < 1e-140:
            return True
        if s.here.name == NATURAL and entry(&s.system, j, j) < DBL_MIN and not s.held[j]:
            if fabs(s.here.g[j] * s.here.x[j]) > 1e-12 * magnitude:
                return True
    return False


cdef int certify(Solve* s) noexcept nogil:
    """CONVERGED, MOVED or a failure, at a point whose decrement is negligible."""
    cdef bint exact = s.squares and s.here.f <= 100 * s.floor  # Nothing is lower than a perfect fit.
    cdef bint suspect = s.metric == NATURAL and not exact and may_be_saddle(s)
    cdef double least = s.system.least
    cdef int verdict
    memset(s.marks, UNMARKED, s.d)
    if has_underflowed(s):
        return TOO_SMALL
    verdict = check_edge(s) or check_null_space(s, exact)
    if not exact:
        if verdict == 0 and (s.metric == HESSIAN or suspect):
            verdict = check_hessian(s) if suspect else check_curvature(s)
        if verdict == 0 or verdict == SADDLE:  # A saddle with no way out may be a plateau.
            verdict = check_faint(s) or verdict
        if verdict == 0 and has_long_steps(s):
            verdict = probe(s, s.probe, True, UNDETERMINED)
        verdict = verdict or check_growth(s, least)
    return verdict or check_dead(s, exact) or CONVERGED


# A minimum may lie on a kink, as when a breakpoint meets a data point. No gradient vanishes there, but the
# slope in one parameter changes sign. That parameter is pinned while the others converge.

cdef enum:
    MOST_PINNED = 200  # With more parameters, looking at each would take too long.


cdef double slope_beyond(Solve* s, Py_ssize_t j, double change) noexcept nogil:
    """The slope in parameter j after changing it alone, as a multiple of the slope here."""
    set_zero(s.probe, s.d)
    s.probe[j] = change
    return s.trial.g[j] / s.here.g[j] if place_trial(s, 1, s.probe) and evaluate_trial(s) else NAN


cdef bint is_at_kink(Solve* s, Py_ssize_t j, double within) noexcept nogil:
    """Whether the slope in j jumps to the other sign just downhill. If so, `trial` is put there."""
    cdef const double* scale = s.system.scale
    cdef Py_ssize_t i
    cdef double near = 0, far = copysign(within, -s.here.g[j]), middle, jump
    cdef double smooth = scale[j] * within  # How far a scaled slope may change without a kink
    if not slope_beyond(s, j, far) < 0 or fabs(s.trial.g[j] - s.here.g[j]) < 10 * scale[j] * smooth:
        return False
    while fabs(far - near) > 1e-14 * size_of(s, j) + 1e-9 * within:
        middle = 0.5 * (near + far)
        near, far = (near, middle) if slope_beyond(s, j, middle) < 0 else (middle, far)
    slope_beyond(s, j, far)
    jump = fabs(s.trial.g[j] - s.here.g[j]) / scale[j]
    for i in range(s.d):  # Along an oblique kink, f might still fall.
        if i != j and fabs(s.trial.g[i] - s.here.g[i]) * s.system.unit[i] > 0.01 * jump + 2 * smooth:
            return False
    return s.trial.f <= s.here.f + 4 * s.noise + fabs(s.trial.g[j] * (far - near))


cdef inline double kink_reach(Solve* s, Py_ssize_t j) noexcept nogil:
    cdef double size = size_of(s, j)
    return max(1e-9 * min(size or 1, sqrt(s.here.magnitude) / s.system.scale[j]), 1e-13 * size)


cdef bint pin_kinks(Solve* s) noexcept nogil:
    """Move to a kink that the steps have been crossing, and pin its parameter. False if there is none."""
    cdef Py_ssize_t j
    for j in range(s.d if s.d <= MOST_PINNED and s.iterations < s.max_iter else 0):
        if s.system.unit[j] and s.here.g[j] and is_at_kink(s, j, kink_reach(s, j) + 4 * fabs(s.last_step[j])):
            s.pinned[j] = s.constrained = True
            leap(s)
            return True
    return False


cdef bint release_pins(Solve* s) noexcept nogil:
    """Free each pinned parameter whose kink no longer holds it. False if all hold."""
    cdef Py_ssize_t j
    cdef bint released = False
    for j in range(s.d if s.constrained else 0):
        if s.pinned[j] and s.here.g[j] and not is_at_kink(s, j, kink_reach(s, j)):
            s.pinned[j], s.radius, released = False, 0, True
    return released


# The solve: a method's own approach, if it has one, then Newton or Gauss-Newton steps until a minimum is
# certified.

cdef struct Progress:
    int idle                # Steps in a row that lowered neither f nor the decrement
    int slow                # Steps in a row that converged only linearly
    int patience            # How many of those call for the Hessian
    int polishing           # Steps in the Hessian that are left before the natural metric returns
    int crawling            # Steps that gained far less than the undamped one promised
    int home                # The metric to return to
    bint resolved           # Whether the natural metric has had its say on a singular Hessian
    int remedies            # Those tried since f last fell


cdef void find_newton_step(Solve* s) noexcept nogil:
    cdef System* m = &s.system
    cdef double forcing = 0.1, radius = s.radius if is_trusting(s) else INFINITY
    if m.matrix_free:
        if s.last_decrement:
            forcing = min(forcing, max(sqrt(sqrt(s.last_decrement / (s.first_value - s.here.f or 1))), 1e-4))
        if s.met_flat_slope:  # Only an accurate step is sure to show it again.
            forcing = 1e-12
        s.decrement = descend_iteratively(
            m, s.here.g, 0, s.weight,
            Accuracy(forcing, 1e4 * s.tol * s.tol * s.reference + s.noise, radius, 4 * s.d + 20), s.direction,
        )
        s.met_flat_slope = m.guessed
        return
    s.decrement = descend_small(m, s.direction)
    if s.decrement >= 0:
        return
    factorise(m, 0, NULL)
    s.decrement = descend(m, s.direction)
    # A step that will be damped anyway need not be accurate.
    if is_doubtful(m) and (
        s.careful or m.guessed or s.decrement <= 1e-6 * s.reference + s.noise
        or not weighted_norm(s.weight, s.direction, s.d) > 1.1 * radius
    ):
        factorise_carefully(m)
        s.decrement = descend(m, s.direction)


cdef void assess(Solve* s) noexcept nogil:
    """Find the undamped step within the active set, and its decrement."""
    cdef System* m = &s.system
    cdef Py_ssize_t j
    cdef bint again = True
    hold_active(s)
    load_system(m, &s.here, s.metric, s.held)
    gauge(s, weighted_norm(m.scale, s.here.x, s.d))
    if is_trusting(s):
        update_weights(s)
    while again:
        find_newton_step(s)
        again = False
        for j in range(s.d if s.constrained else 0):
            if m.unit[j] and leaves_bounds(s, j, s.direction[j]):
                s.held[j], m.unit[j], again = True, 0, True


cdef inline bint may_be_rounding(Solve* s) noexcept nogil:
    """Rounding excuses no large decrement where f can fall without limit, as when a variance collapses."""
    if s.squares or not (s.likelihood or s.here.f < 0):
        return True
    return s.decrement <= 1e-4 * (1 if s.likelihood else s.here.magnitude)


cdef inline bint is_stationary(Solve* s) noexcept nogil:
    cdef Py_ssize_t j
    cdef double wanted = s.tol * s.tol * s.reference
    if s.system.truncated:
        return False
    if s.decrement <= s.floor and may_be_rounding(s):
        return True
    if s.metric == HESSIAN and s.system.least < 1e-5 and not s.system.matrix_free:
        return False  # Only on the very floor of a curved valley does the Hessian show whether it is level.
    if s.decrement > DBL_EPSILON * s.reference and s.tol > 1e-7 and has_long_steps(s):
        return False  # A loose tolerance must not hide a parameter that is running off.
    if s.decrement <= wanted:
        return True
    # The last step is still to be taken, and will shrink the distance as the one before did. That saves a
    # pass, where it is safe: on many rows, or if the step is tiny already.
    if not (s.decrement <= 1e4 * wanted and s.decrement * s.decrement <= wanted * s.last_decrement):
        return False
    for j in range(s.d if s.pieces < 1e4 else 0):
        if fabs(s.direction[j]) > 200 * s.tol * fabs(s.here.x[j]):
            return False
    return True


cdef bint is_stationary_within_rounding(Solve* s) noexcept nogil:
    """The test for a point from which no step leads lower."""
    cdef Py_ssize_t j
    if s.system.truncated or not may_be_rounding(s):
        return False
    if s.decrement <= max(1e-12 * s.reference, 100 * s.floor, min(s.noise, 2e-5 * s.here.magnitude)):
        return True
    for j in range(s.d):
        if not fabs(s.direction[j]) <= 1e-10 * fabs(s.here.x[j]):
            return False
    return True


cdef bint try_zeros(Solve* s) noexcept nogil:
    """Where f and some parameters tend to zero together, no relative test ever holds: go to the limit."""
    cdef Py_ssize_t j
    for j in range(s.d):
        s.probe[j] = -s.here.x[j] if s.direction[j] / s.here.x[j] < -0.02 else 0
    if not (place_trial(s, 1, s.probe) and evaluate_trial(s)) or s.trial.magnitude > 1e-6 * s.here.magnitude:
        return False
    s.rate, s.decrease = 0, s.here.f - s.trial.f
    return s.decrease >= 0


cdef bint find_lower_point(Solve* s) noexcept nogil:
    if s.here.magnitude < 1e-24 * (s.first_value - s.here.f) and try_zeros(s):
        return True
    # f cannot judge so small a step, but g will.
    if s.decrement <= s.noise and not s.system.guessed and place_trial(s, 1, s.direction):
        if evaluate_trial(s) and s.trial.f <= s.here.f + 2 * s.noise:
            s.rate, s.decrease = 1, 0
            return True
    if is_trusting(s) and not (s.system.guessed and s.system.least > -1e-13):
        return trust_region_step(s)
    s.rate = 1
    return s.decrement > 0 and search_line(s, -s.decrement, 0.1 if s.system.guessed else 0.9)


cdef bint follow_streaks(Solve* s) noexcept nogil:
    """Count the steps that do not die away. True once a likelihood has faded to nothing along them."""
    cdef Py_ssize_t j
    cdef bint running = False
    for j in range(s.d):
        if s.step[j] * s.last_step[j] > 0.7 * s.last_step[j] * s.last_step[j]:
            s.streak[j] += s.streak[j] < 100
        else:
            s.streak[j] -= (s.streak[j] + 3) >> 2
        running |= s.streak[j] >= LONG_STREAK
        s.last_step[j] = s.step[j]
    return running and s.likelihood and s.here.magnitude < 1e-12


cdef void choose_metric(Solve* s, Progress* progress, double last_decrease) noexcept nogil:
    """Large residuals or a robust loss slow the natural metric down near the minimum, but not the Hessian."""
    if s.metric != progress.home:
        progress.polishing -= 1
        if progress.polishing <= 0:
            use_metric(s, progress.home)
    elif s.metric == NATURAL and not progress.resolved:
        if 0.2 * last_decrease < s.decrease < 1e-5 * s.reference:
            progress.slow += 1
        else:
            progress.slow = max(progress.slow - 1, 0)
        if progress.slow >= progress.patience:
            progress.slow, progress.patience, progress.polishing = 0, 4 * progress.patience, 8
            use_metric(s, HESSIAN)


cdef bint needs_whitened_rows(Solve* s, Progress* progress) noexcept nogil:
    """A Hessian that seems singular may only be ill-conditioned, as with an offset in the data. QR can tell."""
    cdef System* m = &s.system
    cdef Py_ssize_t r
    if s.metric != HESSIAN or progress.resolved or not (m.has_whitened and m.spectral and m.least > -1e-9):
        return False
    for r in range(s.d):
        progress.resolved |= fabs(m.pivot[r]) < 1e-12
    if not (progress.resolved and use_metric(s, NATURAL)):
        return False
    progress.home, s.radius = NATURAL, 0
    return True


cdef inline bint is_crawling(Solve* s, Progress* progress) noexcept nogil:
    """True ever more rarely while steps gain next to nothing of what the model promises."""
    if not 0 < s.decrease < 1e-4 * s.decrement:
        return False
    progress.crawling += 1
    return progress.crawling >= 4 and progress.crawling & (progress.crawling - 1) == 0


cdef void measure_noise(Solve* s) noexcept nogil:
    """Find f's rounding error from its fourth differences, since a formula may cancel digits unseen."""
    cdef double values[8]
    cdef double largest = 0
    cdef Py_ssize_t j, k
    for j in range(s.d):
        if fabs(s.direction[j]) > 1e-3 * size_of(s, j):
            return
    for k in range(8):
        place_trial(s, (k + 1) / 64.0, s.direction)
        if not evaluate_trial(s):
            return
        values[k] = s.trial.f - s.here.f
    for k in range(4):
        largest = max(
            largest, fabs(values[k] + values[k + 4] - 4 * (values[k + 1] + values[k + 3]) + 6 * values[k + 2])
        )
    s.hidden_noise = max(s.hidden_noise, largest)


cdef int remedy_stall(Solve* s, Progress* progress) noexcept nogil:
    """Try the next way out of a point from which no step led lower. Gives 0 while there is hope."""
    progress.idle = 0
    if pin_kinks(s):
        return 0
    progress.remedies += 1
    s.radius = s.last_decrement = 0
    set_zero(s.weight, s.d)
    if progress.remedies == 1:
        s.careful = True
        measure_noise(s)
    elif progress.remedies == 2 and s.predicts:
        progress.polishing = 50
        use_metric(s, NATURAL if s.metric == HESSIAN else HESSIAN)
    elif progress.remedies > 5 or s.metric != HESSIAN or check_curvature(s) != MOVED:
        return STALLED
    return 0


cdef void take_last_step(Solve* s) noexcept nogil:
    """The step in hand is free accuracy. It needs no pass unless it changes f noticeably."""
    if s.decrement <= s.floor and s.system.least > 1e-3:
        return
    if s.iterations >= s.max_iter or not place_trial(s, 1, s.direction):
        return
    if s.decrement <= 1e-11 * s.reference and not s.clipped and is_short(s):
        copy(s.here.x, s.trial.x, s.d)
        s.here.f -= 0.5 * s.decrement
        s.iterations += 1
        report(s)
    elif evaluate_trial(s) and s.trial.f <= s.here.f + (s.noise if s.here.f else 0):
        move(s)


cdef inline bint is_short(Solve* s) noexcept nogil:
    """Whether the step is too short for the metric to change along it, or for f to leave its domain."""
    return weighted_norm(s.system.scale, s.step, s.d) <= 1e-4 * sqrt(s.reference)


cdef int converge(Solve* s) noexcept nogil:
    cdef Progress progress = Progress(0, 0, 4, 0, 0, s.first_metric, False, 0)
    cdef double last_decrease, previous = INFINITY
    cdef bint stalled = False
    cdef int status
    while not s.evaluator.stop:
        assess(s)
        if needs_whitened_rows(s, &progress):
            assess(s)
        progress.idle = progress.idle + 1 if s.decrease <= s.noise and s.decrement > 0.9 * previous else 0
        previous = s.decrement
        stalled |= progress.idle > (1 if s.decrement <= s.noise else 5)
        if is_stationary(s) or (stalled and is_stationary_within_rounding(s)):
            status = MOVED if release_pins(s) else certify(s)
            if status == CONVERGED:
                take_last_step(s)
            if status != MOVED:
                return status
            stalled, previous = False, INFINITY
        elif stalled:
            if status := remedy_stall(s, &progress):
                return status
            stalled, previous = False, INFINITY
        elif s.iterations >= s.max_iter:
            return MAX_ITER
        elif is_crawling(s, &progress) and pin_kinks(s):
            progress.crawling = 0
        else:
            last_decrease = s.decrease
            stalled = not find_lower_point(s)
            if not stalled:
                s.last_decrement = s.decrement if s.rate == 1 and not s.clipped else 0
                if s.decrease > 1e-6 * s.reference + 100 * s.noise:
                    progress.remedies = 0
                move(s)
                if follow_streaks(s) or s.here.f < -1e250:
                    return DIVERGED
                choose_metric(s, &progress, last_decrease)
    return s.evaluator.stop


cdef int name_runaways(Solve* s, int status) noexcept nogil:
    """A solve that ended while parameters were growing without limit has diverged."""
    cdef Py_ssize_t j
    cdef double limit = 1e100 if status == CONVERGED else 1e30
    cdef bint marked = False, faded = status == DIVERGED or status == NO_EFFECT
    if status == UNSTABLE or memchr(s.marks, RUNS_OFF, s.d) != NULL:
        return status
    for j in range(s.d):
        if (faded and s.streak[j] >= LONG_STREAK) or fabs(s.here.x[j]) > limit * (fabs(s.start[j]) or 1):
            s.marks[j], marked = RUNS_OFF, True
    return DIVERGED if marked else status


cdef bint begin(Solve* s, int name) noexcept nogil:
    """Forget any earlier solve, and evaluate the start."""
    cdef Py_ssize_t j
    s.iterations, s.met_flat_slope = 0, False
    s.decrease = s.last_decrement = s.hidden_noise = s.radius = s.damping = s.pieces = 0
    s.decrement, s.careful, s.constrained, s.system.rooted = NAN, False, False, False
    for j in range(s.d):
        s.here.x[j], s.last_step[j], s.weight[j] = s.start[j], 0, 0
        s.held[j] = s.pinned[j] = s.streak[j] = s.marks[j] = 0
        s.constrained |= s.fixed[j] != 0 or s.low[j] > -INFINITY or s.high[j] < INFINITY
    for j in range(s.evaluator.terms):
        s.pieces += s.evaluator.term[j].rows * s.evaluator.term[j].pieces
    if not evaluate_point(s.evaluator, name, &s.here):
        return False
    s.first_value = s.here.f
    gauge(s, 0)
    return True


cdef int run_solve(Solve* s) noexcept nogil:
    """Minimise from `start`, within `low`, `high` and `fixed`. The answer is `here`. Gives the status."""
    cdef int status = 0
    s.evaluator.evaluations, s.system.signed = 0, False
    if not begin(s, s.method_pass):
        return s.evaluator.stop or NOT_FINITE
    report(s)
    if s.method.direction != NULL:
        s.memory[0] = 0
        status = approach(s)
    if status == 0:
        status = converge(s) if use_metric(s, s.first_metric) else STALLED
    return s.evaluator.stop or name_runaways(s, status)


cdef int run_step(Solve* s, double eta) noexcept nogil:
    """One bare step from `start` to `here`, with the memory in place. Gives 0 or a status."""
    cdef double slope
    s.system.signed = True
    if not begin(s, s.method_pass):
        return s.evaluator.stop or NOT_FINITE
    if s.method.direction != NULL:
        slope = aim(s)
    else:
        s.method.textbook(s)
    if not isfinite(eta):
        eta = s.method.fixed_rate
    if isfinite(eta) or not s.method.searches:
        place_trial(s, eta if isfinite(eta) else 1, s.direction)
        if s.method.remember != NULL:
            evaluate_trial(s)
    elif not (slope < 0 and search_line(s, slope, s.method.flatness)):
        return s.evaluator.stop
    move(s)
    if s.method.remember != NULL and s.here.f < INFINITY:
        s.method.remember(s)
    return s.evaluator.stop


# Levenberg-Marquardt: the step is -(JᵀJ + λD)⁻¹g. Options: λ, and whether D is the identity.

cdef void lm_step(Solve* s) noexcept nogil:
    solve_metric(s, NATURAL, s.options[0], s.method.unscaled)


cdef void define_lm(Method* method, const double* options, Py_ssize_t d) noexcept nogil:
    method.textbook, method.trusts, method.unscaled = lm_step, True, options[1] != 0


cdef int define_method(str template, Method* method, const double* options, Py_ssize_t d) except -1:
    if template == "lm":
        define_lm(method, options, d)
        return 0
    raise KeyError(template)


# The evaluator as a Python object.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_CheckSignals

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char* memory, Py_ssize_t size, int flags)

import numpy

cdef object EMPTY = numpy.empty

cdef enum:
    LARGE_RESULT = 1 << 24  # Doubles, from which Python checks that there is memory


cdef void* allocate(Py_ssize_t count, Py_ssize_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef Py_ssize_t* integers(values) except NULL:
    cdef Py_ssize_t* out = <Py_ssize_t*>allocate(len(values), sizeof(Py_ssize_t))
    cdef Py_ssize_t i
    for i, value in enumerate(values):
        out[i] = value
    return out


cdef void* address_of(array, Py_ssize_t size) except? NULL:
    """Of an array that the caller keeps alive, and of `size` contiguous bytes unless that is negative."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES if size < 0 else PyBUF_C_CONTIGUOUS)
    cdef void* address = view.buf
    cdef Py_ssize_t found = view.len
    PyBuffer_Release(&view)
    if 0 <= size != found:
        raise ValueError(f"An array of {size} bytes is needed, not {found}.")
    return address


cdef object view_of(const double* values, Py_ssize_t n):
    """An array on compiled code's memory, which must not outlive it."""
    return numpy.frombuffer(PyMemoryView_FromMemory(<char*>values, n * sizeof(double), PyBUF_WRITE))


cdef class Passes:
    """Runs a model's passes for one layout of the parameters. It serves one thread at a time.

    `host` is a `runtime.host.Host`, which does what needs Python.
    """

    cdef Evaluator evaluator
    cdef Py_ssize_t columns
    cdef Py_ssize_t parameter_extents
    cdef Py_ssize_t data_extents
    cdef bint grouped       # Whether metrics are stored by groups
    cdef object host
    cdef object data        # Kept alive while the evaluator points into it
    cdef object elsewhere
    cdef object observer
    cdef object error

    def __init__(self, host, layout, slots, Py_ssize_t width):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t
        signature = host.kernels.signature
        self.host, self.columns = host, len(signature.data)
        self.grouped = width != layout.size or slots != list(range(width))
        self.parameter_extents, self.data_extents = len(layout.extents), 0
        for variable in signature.data:
            self.data_extents += variable.rank
        e.owner, e.d, e.variables, e.width = <void*>self, layout.size, len(signature.params), width
        e.offset, e.slot = integers(layout.offsets), integers(slots)
        e.extent = integers(layout.extents + (0,) * self.data_extents)
        e.term = <TermRows*>allocate(len(signature.terms), sizeof(TermRows))
        e.terms = len(signature.terms)
        e.kernels = <Kernel*>allocate(PASS_COUNT * e.terms, sizeof(Kernel))
        for t, term in enumerate(signature.terms):
            e.term[t].column = <const double**>allocate(self.columns, sizeof(double*))
            e.term[t].stride = <Py_ssize_t*>allocate(self.columns, sizeof(Py_ssize_t))
            e.term[t].cost, e.term[t].pieces = term.cost, term.pieces
            e.term[t].residuals, e.term[t].whitened = term.residuals, max(term.whitened, 1)

    def __dealloc__(self):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t k
        for k in range(e.terms):
            free(e.term[k].column)
            free(e.term[k].stride)
        for k in range(MOST_THREADS):
            free(e.scratch[k].work.data)
            free(e.scratch[k].tile.data)
        free(e.offset)
        free(e.slot)
        free(e.extent)
        free(e.term)
        free(e.kernels)
        free(e.partial.data)

    cdef attach(self, data):
        """Read this checked data from now on.

        Data with a method `run_pass(name, x, v, out, grouped)` is evaluated by that, in place of the kernels.
        """
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k
        self.data, self.elsewhere = data, getattr(data, "run_pass", None)
        e.elsewhere = self.elsewhere is not None
        for t in range(e.terms):
            e.term[t].rows = data.rows[t]
            if not e.elsewhere:
                columns, strides = data.of_term(t)
                for k in range(self.columns):
                    e.term[t].column[k], e.term[t].stride[k] = <double*>address_of(columns[k], -1), strides[k]
        for k in range(0 if e.elsewhere else self.data_extents):
            e.extent[self.parameter_extents + k] = data.extents[k]

    cdef void arm(self, int threads, double seconds) noexcept:
        cdef Evaluator* e = &self.evaluator
        e.threads, e.stop, e.next_poll, e.unclocked = threads, 0, 0, 0
        e.deadline = now() + seconds if seconds < INFINITY else INFINITY

    cdef int raise_errors(self) except -1:
        error, self.error = self.error, None
        if error is not None:
            raise error
        if self.evaluator.stop == OUT_OF_MEMORY:
            raise MemoryError()
        return 0

    def run(self, name, data, x, v, int threads, bint keep):
        """A pass's sums or rows, as `runtime.evaluation` reads them. With `keep`, the data stays attached."""
        cdef Evaluator* e = &self.evaluator
        cdef int number = PASS_NUMBERS[name]
        cdef Py_ssize_t t, size = result_size(e, number)
        if data is not self.data:
            self.attach(data)
        for t in range(0 if size else e.terms):
            size += e.term[t].rows * e.term[t].residuals * (e.d if number == JACOBIAN else 1)
        out = EMPTY(size) if size < LARGE_RESULT else self.host.large_result(name, size)
        cdef const double* at = <double*>address_of(x, 8 * e.d)
        cdef const double* times = NULL if v is None else <double*>address_of(v, 8 * e.d)
        cdef double* result = <double*>address_of(out, 8 * size)
        self.arm(threads, INFINITY)
        with nogil:
            run_pass(e, number, at, times, result)
        if not keep:
            self.data = self.elsewhere = None
        self.raise_errors()
        return out

    cdef void run_errand(self, Errand errand, Py_ssize_t n, double* a, double* b, double* c) noexcept:
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t
        try:
            if errand == LOAD_KERNELS:
                for t, address in enumerate(self.host.kernels.addresses(PASS_NAMES[n])):
                    e.kernels[n * e.terms + t] = <Kernel><size_t>address
                e.loaded[n] = True
            elif errand == EVALUATE_ELSEWHERE:
                v = view_of(b, e.d).copy() if NATURAL_TIMES <= n <= OUTER_PRODUCT_TIMES else None
                x, out = view_of(a, e.d).copy(), view_of(c, result_size(e, n))
                self.elsewhere(PASS_NAMES[n], x, v, out, self.grouped)
            elif errand == COUNT_THREADS:
                e.threads = self.host.default_threads()
            elif errand == POLL:
                PyErr_CheckSignals()
            elif errand == REPORT_ITERATE:
                if self.observer(n, view_of(a, e.d).copy(), c[0], view_of(b, e.d).copy()):
                    post(&e.stop, STOPPED)
            elif errand == EIGENVECTORS:
                self.host.diagonalise(view_of(a, n * n), view_of(b, n), view_of(c, n * n), n)
            elif errand == SINGULAR_VECTORS:
                self.host.orthogonalise(view_of(a, n * (n + 1)), n)
            else:
                c[0] = self.host.cholesky(view_of(a, n * n), n)
        except BaseException as error:
            self.error = error
            post(&e.stop, INTERRUPTED)


# A solve as a Python object.

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

cdef enum:
    LARGEST_KEPT = 64  # A result keeps the metric of up to this many parameters,
    SMALL_WORK = 10000000  # even at the cost of a further pass this long.


@cython.final
@cython.no_gc
cdef class Answer:
    """Where a solve ended, as plain values. `runtime.outcome.Outcome` reads it."""

    cdef readonly int status
    cdef readonly double value
    cdef readonly double decrement
    cdef readonly Py_ssize_t iterations
    cdef readonly Py_ssize_t evaluations
    cdef readonly int metric
    cdef readonly bytes x
    cdef readonly bytes marks
    cdef readonly bytes matrix  # The metric's lower triangle, if it is kept
    cdef readonly bytes root    # The whitened rows' triangle, if it was used

    def natural_inverse(self):
        """The inverse of the kept natural metric, or None if it is too near singular for plain sweeps."""
        if self.matrix is None or self.metric != NATURAL:
            return None
        cdef Py_ssize_t d = len(self.marks), i, j, k
        cdef const double* m = <const double*><const char*>self.matrix
        inverse = numpy.empty((d, d))
        cdef double* a = <double*>address_of(inverse, 8 * d * d)
        cdef double pivot
        for i in range(d):
            for j in range(i + 1):
                a[i * d + j] = a[j * d + i] = -m[i * d + j]
        for k in range(d):  # Sweeping -M on every pivot gives M⁻¹, and keeps it exactly symmetric.
            pivot = a[k * d + k]
            if not pivot < 0:
                return None
            for i in range(d):
                for j in range(i + 1):
                    if i != k and j != k:
                        a[i * d + j] = a[j * d + i] = a[i * d + j] - a[k * d + i] / pivot * a[k * d + j]
            for i in range(d):
                a[i * d + k] = a[k * d + i] = a[k * d + i] / pivot
            a[k * d + k] = -1 / pivot
        for k in range(d):
            if not a[k * d + k] * m[k * d + k] < 1e8:
                return None
        return inverse


cdef inline bytes packed(const void* values, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>values, size)


cdef inline double* carve(double** free_space, Py_ssize_t n) noexcept:
    free_space[0] += rounded_up(n)
    return free_space[0] - rounded_up(n)


cdef void place_point(Point* point, double** free_space, Py_ssize_t d, Py_ssize_t width) noexcept:
    point.x = carve(free_space, d)
    point.sums = carve(free_space, SUMS_HEAD + rounded_up(d) + d * width)
    point.g = point.sums + SUMS_HEAD
    point.m = point.g + rounded_up(d)


cdef inline bint keeps_metric(Solve* s) noexcept nogil:
    return s.d <= LARGEST_KEPT and s.stores_metric and not s.system.arms


cdef int solve_for_answer(Solve* s) noexcept nogil:
    """Solve, and end in the metric that error bars need if that is cheap."""
    cdef int status = run_solve(s)
    if status == CONVERGED and s.predicts and s.here.name != NATURAL and keeps_metric(s):
        if pass_work(s.evaluator, NATURAL) < SMALL_WORK:
            use_metric(s, NATURAL)
    return status


cdef class Workspace(Passes):
    """All the memory of a solve that follows a `runtime.plan.Plan`. It can be used again and again."""

    cdef Solve state
    cdef Buffer memory
    cdef Py_ssize_t default_max_iter
    cdef double default_tol

    def __init__(self, host, plan):
        Passes.__init__(self, host, plan.layout, plan.structure.slots, plan.structure.width)
        cdef Solve* s = &self.state
        cdef System* m = &s.system
        cdef const Py_ssize_t* offset = self.evaluator.offset
        cdef Py_ssize_t d = self.evaluator.d, k
        s.evaluator = m.evaluator = &self.evaluator
        s.d = m.d = d
        for k, option in enumerate(plan.recipe.options):
            s.options[k] = option
        s.method.fixed_rate = NAN
        define_method(plan.recipe.template, &s.method, s.options, d)
        s.method_pass, s.first_metric = PASS_NUMBERS[plan.method_pass], PASS_NUMBERS[plan.metric]
        s.stores_metric, s.predicts, s.squares = plan.stores_metric, plan.predicts, plan.squares
        s.likelihood, s.linear = plan.likelihood, plan.linear
        self.default_max_iter, self.default_tol = plan.max_iter, plan.tol
        m.has_whitened, m.has_diagonal = plan.has_whitened, plan.has_diagonal
        m.width, m.arms, m.grouped = plan.structure.width, plan.structure.arms, plan.structure.grouped
        m.order, m.lead = integers(plan.structure.order), integers(plan.structure.leads)
        self.divide_memory(m.width if s.stores_metric or has_metric(s.method_pass) else 0)
        memset(s.amplitude, False, d)
        for k in plan.amplitudes:
            memset(s.amplitude + offset[k], True, offset[k + 1] - offset[k])

    cdef int divide_memory(self, Py_ssize_t width) except -1:
        cdef Solve* s = &self.state
        cdef System* m = &s.system
        cdef Py_ssize_t d = s.d, k
        cdef double** vectors[18]
        vectors[:] = [
            &s.start, &s.low, &s.high, &s.gradient, &s.direction, &s.step, &s.last_step, &s.probe, &s.weight,
            &m.scale, &m.unit, &m.pivot, &m.slope, &m.y, &m.residual, &m.conjugate, &m.product,
            <double**>&s.fixed,
        ]
        cdef Py_ssize_t point = SUMS_HEAD + 2 * rounded_up(d) + rounded_up(d * width)
        cdef Py_ssize_t rest = rounded_up(d * width) + max(s.method.memory, 1)
        if not reserve(&self.memory, 18 * rounded_up(d) + 3 * point + rest):
            raise MemoryError()
        cdef double* free_space = self.memory.data
        for k in range(18):
            vectors[k][0] = carve(&free_space, d)
        s.held, s.streak, s.marks = s.fixed + d, s.fixed + 2 * d, s.fixed + 3 * d  # Bytes, in the last vector
        s.amplitude, s.pinned = s.fixed + 4 * d, s.fixed + 5 * d
        place_point(&s.here, &free_space, d, width)
        place_point(&s.trial, &free_space, d, width)
        place_point(&s.spare, &free_space, d, width)
        m.factor, s.memory = carve(&free_space, d * width), free_space
        return 0

    def __dealloc__(self):
        free(self.memory.data)
        free(self.state.system.order)
        free(self.state.system.lead)
        free(self.state.system.root.data)
        free(self.state.system.square.data)

    cdef int take_parameters(self, parameters) except -1:
        cdef Solve* s = &self.state
        copy(s.start, <double*>address_of(parameters.x, 8 * s.d), s.d)
        copy(s.low, <double*>address_of(parameters.low, 8 * s.d), s.d)
        copy(s.high, <double*>address_of(parameters.high, 8 * s.d), s.d)
        memcpy(s.fixed, address_of(parameters.fixed, s.d), s.d)
        return 0

    def solve(self, inputs, double tol, Py_ssize_t max_iter, double max_time, int threads, observer):
        """Solve on checked inputs. A `tol` or `max_iter` below zero, or no `threads`, means the default."""
        try:
            self.attach(inputs.data)
            self.take_parameters(inputs.parameters)
            self.observer = observer
            return self.run_solve(tol, max_iter, max_time, threads)
        finally:
            self.data = self.elsewhere = self.observer = None

    cdef inline void set_limits(self, double tol, Py_ssize_t max_iter, double max_time, int threads) noexcept:
        cdef Solve* s = &self.state
        s.tol = tol if tol >= 0 else self.default_tol
        s.max_iter = max_iter if max_iter >= 0 else self.default_max_iter
        s.observed = self.observer is not None
        self.arm(threads, max_time)

    cdef Answer run_solve(self, double tol, Py_ssize_t max_iter, double max_time, int threads):
        cdef Solve* s = &self.state
        cdef Answer answer = Answer.__new__(Answer)
        cdef bint kept = keeps_metric(s)
        self.set_limits(tol, max_iter, max_time, threads)
        with nogil:
            answer.status = solve_for_answer(s)
        self.raise_errors()
        answer.value, answer.decrement, answer.metric = s.here.f, s.decrement, s.here.name
        answer.iterations, answer.evaluations = s.iterations, self.evaluator.evaluations
        answer.x, answer.marks = packed(s.here.x, 8 * s.d), packed(s.marks, s.d)
        if kept and (s.here.name == NATURAL or s.here.name == HESSIAN):
            answer.matrix = packed(s.here.m, 8 * s.d * s.d)
            if s.system.rooted and answer.status == CONVERGED:
                answer.root = packed(s.system.root.data, 8 * (s.d + 1) * (s.d + 1))
        return answer

    def step(self, inputs, memory, double eta):
        """The status, the parameters and the method's memory after one bare step. NaN means no `eta`."""
        try:
            self.attach(inputs.data)
            self.take_parameters(inputs.parameters)
            return self.run_step(memory, eta)
        finally:
            self.data = self.elsewhere = None

    cdef tuple run_step(self, memory, double eta):
        cdef Solve* s = &self.state
        cdef Py_ssize_t size = s.method.memory
        cdef int status
        if memory is None:
            set_zero(s.memory, size)
        else:
            copy(s.memory, <double*>address_of(memory, 8 * size), size)
        self.set_limits(-1, -1, INFINITY, 0)
        with nogil:
            status = run_step(s, eta)
        self.raise_errors()
        return status, view_of(s.here.x, s.d).copy(), view_of(s.memory, size).copy() if size else None


# The quick way in for small fits, where the Python gate would take longer than the solve. It accepts only
# what is plainly right, and declines anything else without saying why: the gate has the last word.

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport rint

cdef enum:
    SCAN_PART = 1 << 16     # The values that a thread checks at a time
    PARTS_PER_THREAD = 6    # The least that repay starting one

cdef struct Limits:
    double low
    double high
    bint integer


cdef bint is_within(const double* values, Py_ssize_t n, Py_ssize_t stride, Limits limits) noexcept nogil:
    cdef Py_ssize_t i, good = 0
    if stride == 1:
        for i in range(n):
            good += (values[i] >= limits.low) & (values[i] <= limits.high)
    else:
        for i in range(n):
            good += (values[i * stride] >= limits.low) & (values[i * stride] <= limits.high)
    if limits.integer and good == n:
        for i in range(n):
            good -= values[i * stride] != rint(values[i * stride])
    return good == n


cdef struct Scan:
    const double* values
    Py_ssize_t n
    Py_ssize_t stride
    Limits limits
    int faulty


cdef void scan_part(void* context, Py_ssize_t part, int thread) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t start = part * SCAN_PART, n = min(SCAN_PART, scan.n - start)
    if not is_within(scan.values + start * scan.stride, n, scan.stride, scan.limits):
        post(&scan.faulty, True)


cdef inline double plain_number(value) noexcept:
    """NaN unless it is a float, or an int that a float holds exactly."""
    cdef int overflow
    cdef long long whole
    if PyFloat_Check(value):
        return PyFloat_AS_DOUBLE(value)
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow and -2**53 <= whole <= 2**53:
            return whole
    return NAN


cdef bint read_vector(array, Py_buffer* view) except -1:
    """Whether it is an ndarray of aligned native doubles with one axis. If so, the view must be released."""
    if type(array) is not NDARRAY or array.dtype is not DOUBLE:
        return False
    PyObject_GetBuffer(array, view, PyBUF_STRIDES)
    if view.ndim == 1 and view.shape[0] and not (<size_t>view.buf | <size_t>view.strides[0]) & 7:
        return True
    PyBuffer_Release(view)
    return False


cdef object NDARRAY = numpy.ndarray, DOUBLE = numpy.dtype(float)
cdef str REALS = "?bBhHiIlLqQfd"  # The dtypes that the gate converts without a word


@cython.final
cdef class Shortcut(Workspace):
    """A workspace for a plain problem of scalars that also reads and checks the user's own inputs."""

    cdef dict parameter_places
    cdef dict data_places
    cdef tuple term_columns
    cdef Limits* limits     # Of each column
    cdef double* shared     # The values that all rows share
    cdef Py_ssize_t* lengths
    cdef bint busy
    cdef bint robust

    def __init__(self, host, plan, low, high):
        Workspace.__init__(self, host, plan)
        cdef Py_ssize_t k
        signature = host.kernels.signature
        self.parameter_places, self.data_places = {}, {}
        self.robust = any([term.robust for term in signature.terms])
        self.term_columns = tuple([term.columns for term in signature.terms])
        self.limits = <Limits*>allocate(self.columns + self.state.d, sizeof(Limits))
        self.shared = <double*>allocate(self.columns, sizeof(double))
        self.lengths = <Py_ssize_t*>allocate(self.columns, sizeof(Py_ssize_t))
        for k, variable in enumerate(signature.data):
            self.data_places[variable.name] = k
            self.limits[k] = Limits(variable.low, variable.high, variable.integer)
        for k, variable in enumerate(signature.params):
            self.parameter_places[variable.name] = k
            self.limits[self.columns + k] = Limits(low[k], high[k], False)

    def __dealloc__(self):
        free(self.limits)
        free(self.shared)
        free(self.lengths)

    cdef inline Py_ssize_t place_of(self, dict places, key) except -2:
        return places.get(key if type(key) is str else getattr(key, "name", None), -1)

    cdef bint read_start(self, start) except -1:
        cdef Solve* s = &self.state
        cdef Py_ssize_t j
        cdef Py_buffer view
        for j in range(s.d):
            s.start[j], s.fixed[j] = NAN, False
            s.low[j], s.high[j] = self.limits[self.columns + j].low, self.limits[self.columns + j].high
        if type(start) is dict and len(<dict>start) == s.d:
            for key, value in (<dict>start).items():
                if (j := self.place_of(self.parameter_places, key)) < 0:
                    return False
                s.start[j] = plain_number(value)
        elif (type(start) is list or type(start) is tuple) and len(start) == s.d:
            for j in range(s.d):
                s.start[j] = plain_number(start[j])
        elif read_vector(start, &view):
            for j in range(s.d if view.shape[0] == s.d else 0):
                s.start[j] = (<double*>(<char*>view.buf + j * view.strides[0]))[0]
            PyBuffer_Release(&view)
        return True

    cdef bint read_bounds(self, bounds) except -1:
        cdef Solve* s = &self.state
        cdef Py_ssize_t j
        cdef double low, high
        if type(bounds) is not dict:
            return False
        for key, pair in (<dict>bounds).items():
            j = self.place_of(self.parameter_places, key)
            if j < 0 or type(pair) is not tuple or len(<tuple>pair) != 2:
                return False
            low = -INFINITY if (<tuple>pair)[0] is None else plain_number((<tuple>pair)[0])
            high = INFINITY if (<tuple>pair)[1] is None else plain_number((<tuple>pair)[1])
            s.low[j], s.high[j] = max(s.low[j], low), min(s.high[j], high)
            if not (low < high and s.low[j] < s.high[j]):
                return False
        return True

    cdef bint read_fixed(self, fixed) except -1:
        cdef Py_ssize_t j
        if type(fixed) is not tuple and type(fixed) is not list:
            return False
        for key in fixed:
            if (j := self.place_of(self.parameter_places, key)) < 0:
                return False
            self.state.fixed[j] = True
        return True

    cdef bint is_sound(self, Scan scan, int threads) except -1:
        cdef Py_ssize_t parts = (scan.n + SCAN_PART - 1) // SCAN_PART
        if parts < 2 * PARTS_PER_THREAD:
            return is_within(scan.values, scan.n, scan.stride, scan.limits)
        threads = min(threads or <int>self.host.default_threads(), parts // PARTS_PER_THREAD)
        with nogil:
            run_tasks(scan_part, &scan, parts, threads)
        return not scan.faulty

    cdef list read_data(self, data, int threads):
        """The columns in order, or None."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t k, t, stride, found = 0
        cdef const double* values
        cdef Py_buffer view
        cdef list columns = [None] * self.columns
        if self.columns and type(data) is not dict:
            return None
        for key, value in (<dict>data if self.columns else NOTHING).items():
            if (k := self.place_of(self.data_places, key)) < 0:
                if type(key) is str or hasattr(key, "name"):
                    continue
                return None
            if type(value) is list:
                value = numpy.array([plain_number(entry) for entry in <list>value])
            elif type(value) is NDARRAY and value.dtype is not DOUBLE:
                value = value.astype(DOUBLE) if value.ndim == 1 and value.dtype.char in REALS else None
            if read_vector(value, &view):
                values, stride, self.lengths[k] = <double*>view.buf, view.strides[0] // 8, view.shape[0]
                PyBuffer_Release(&view)
            else:
                self.shared[k] = plain_number(value)
                values, stride, self.lengths[k] = &self.shared[k], 0, 0
            if columns[k] is not None:
                return None
            columns[k], found = value, found + 1
            if not self.is_sound(Scan(values, self.lengths[k] or 1, stride, self.limits[k], False), threads):
                return None
            for t in range(e.terms):
                e.term[t].column[k], e.term[t].stride[k] = values, stride
        for t in range(e.terms):
            e.term[t].rows = 0
            for k in <tuple>self.term_columns[t]:
                if self.lengths[k] and e.term[t].rows and self.lengths[k] != e.term[t].rows:
                    return None
                e.term[t].rows = e.term[t].rows or self.lengths[k]
            e.term[t].rows = e.term[t].rows or 1
        return columns if found == self.columns else None

    cdef list read(self, start, data, bounds, fixed, int threads):
        """The columns, if all is plainly right."""
        cdef Solve* s = &self.state
        cdef Py_ssize_t j
        if not (self.read_start(start) and (bounds is None or self.read_bounds(bounds))):
            return None
        for j in range(s.d):
            if not (isfinite(s.start[j]) and s.low[j] <= s.start[j] <= s.high[j]):
                return None
        return self.read_data(data, threads) if self.read_fixed(fixed) else None

    cdef int copy_if_small(self, list columns) except -1:
        """Turn the arrays into bytes, for error bars that need them after the user has refilled them."""
        cdef Py_ssize_t k, size = 0
        for k in range(self.columns):
            size += self.lengths[k]
        for k in range(self.columns if size <= 1 << 17 else 0):
            if self.lengths[k]:
                columns[k] = columns[k].tobytes()
        return 0

    def attempt(self, start, data, bounds, fixed, double tol, Py_ssize_t max_iter, int threads):
        """The answer, the columns, and the start, bounds and mask as bytes; or None to ask the gate."""
        cdef Solve* s = &self.state
        if self.busy:
            return None
        self.busy = True
        try:
            if (columns := self.read(start, data, bounds, fixed, threads)) is None:
                return None
            # The three vectors lie side by side.
            request = packed(s.start, 3 * 8 * rounded_up(s.d)), packed(s.fixed, s.d)
            answer = self.run_solve(tol, max_iter, INFINITY, threads)
            if self.robust or answer.matrix is None:
                self.copy_if_small(columns)
            return answer, columns, request
        finally:
            self.busy = False

    def attempt_step(self, start, data, memory, double eta):
        """What `step` gives, or None to ask the gate."""
        if self.busy:
            return None
        self.busy = True
        try:
            columns = self.read(start, data, None, (), 0)
            return None if columns is None else self.run_step(memory, eta)
        finally:
            self.busy = False


cdef dict NOTHING = {}


# Many independent fits, one after another in one workspace. Each thread of a batch has its own.

cdef enum:  # Added to a parameter's `Mark`; `runtime.batch.records` reads them.
    ON_BOUND = 4
    IS_FIXED = 8

cdef double NEEDS_ROOT = 1e-6  # Below this pivot, error bars come from the whitened rows' factor.

cdef struct Fits:  # Arrays with an entry or a row for each fit, as `runtime.batch` lays them out
    Py_ssize_t count
    Py_ssize_t columns
    Py_ssize_t bounds_step  # 0 if the fits share their bounds
    const double* start
    const double* low
    const double* high
    const char* fixed
    const double** column
    const Py_ssize_t* rows

    int metric              # The one that error bars come from
    unsigned char* status   # A fit that has one already is left out.
    double* x
    double* value
    float* decrement
    int* iterations
    int* evaluations
    char* flags
    char* rooted
    double* information     # NULL unless it is kept
    double* filling         # The same, for the middle of a sandwich covariance


cdef inline void pack_triangle(
    double* out, const double* matrix, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(d):
        for j in range(i + 1):
            out[j] = matrix[i * row_step + j * column_step]
        out += i + 1


cdef void keep_pass(Solve* s, int name, double* out) noexcept nogil:
    """The lower triangle of a metric at the answer, or NaN if it is not finite."""
    cdef Point* at = &s.here
    cdef double unknown = NAN
    if at.name != name:
        at = &s.spare
        copy(at.x, s.here.x, s.d)
        if not evaluate_point(s.evaluator, name, at):
            pack_triangle(out, &unknown, s.d, 0, 0)
            return
    pack_triangle(out, at.m, s.d, s.d, 1)


cdef void keep_information(Solve* s, const Fits* fits, Py_ssize_t i) noexcept nogil:
    """Keep all that error bars need, so that they never read the data again."""
    cdef System* m = &s.system
    cdef Py_ssize_t first = i * (s.d * (s.d + 1) // 2)
    if fits.metric == NATURAL == s.here.name and (m.metric != NATURAL or m.least < NEEDS_ROOT):
        if not m.rooted:
            load_system(m, &s.here, NATURAL, s.held)
            factorise(m, 0, NULL)
        fits.rooted[i] = m.rooted or (m.least < NEEDS_ROOT and take_root(m))
    if fits.rooted[i]:
        pack_triangle(fits.information + first, m.root.data, s.d, 1, s.d + 1)
    else:
        keep_pass(s, fits.metric, fits.information + first)
    if fits.filling:
        keep_pass(s, ROW_OUTER_PRODUCT, fits.filling + first)


cdef void solve_fits(Solve* s, const Fits* fits) noexcept nogil:
    cdef Evaluator* e = s.evaluator
    cdef Py_ssize_t i, j, t, d = s.d
    cdef double x
    for i in range(fits.count):
        if i == 0 or fits.bounds_step:
            copy(s.low, fits.low + i * d, d)
            copy(s.high, fits.high + i * d, d)
            memcpy(s.fixed, fits.fixed + i * d, d)
        if fits.status[i]:
            continue
        if peek(&e.stop):
            return
        for j in range(d):
            s.start[j] = fits.start[i * d + j]
        for t in range(e.terms):
            e.term[t].rows = fits.rows[i * e.terms + t]
            for j in range(fits.columns):
                e.term[t].column[j] = fits.column[(i * e.terms + t) * fits.columns + j]
        fits.status[i] = solve_for_answer(s)
        fits.value[i], fits.decrement[i] = s.here.f, s.decrement
        fits.iterations[i], fits.evaluations[i] = s.iterations, e.evaluations
        for j in range(d):
            x = fits.x[i * d + j] = s.here.x[j]
            fits.flags[i * d + j] = s.marks[j] | (
                IS_FIXED if s.fixed[j] else ON_BOUND if x <= s.low[j] or x >= s.high[j] else 0
            )
        if fits.information and fits.status[i] == CONVERGED:
            keep_information(s, fits, i)


@cython.final
cdef class BatchWorkspace(Workspace):
    def begin(self, double tol, Py_ssize_t max_iter, double max_time, int threads):
        """Set the options of all the fits to come. `max_time` is for all of them together."""
        self.set_limits(tol, max_iter, max_time, threads)

    def interrupt(self):
        """Stop soon. Any thread may call this."""
        post(&self.evaluator.stop, INTERRUPTED)

    def solve_chunk(self, chunk, records, metric):
        """Solve a `runtime.batch.chunk.Chunk` into its `Records`. Gives the status that ended it early, or 0."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k, n = len(chunk.fits), d = e.d, triangle = d * (d + 1) // 2
        cdef Py_ssize_t bounds = len(chunk.low) * d
        cdef Fits fits
        fits.count, fits.columns, fits.bounds_step = n, self.columns, d if len(chunk.low) > 1 else 0
        fits.start = <double*>address_of(chunk.x, 8 * n * d)
        fits.low, fits.high = <double*>address_of(chunk.low, 8 * bounds), <double*>address_of(chunk.high, 8 * bounds)
        fits.fixed = <char*>address_of(chunk.fixed, bounds)
        fits.column = <const double**>address_of(chunk.addresses, sizeof(double*) * n * e.terms * self.columns)
        fits.rows = <Py_ssize_t*>address_of(chunk.rows, sizeof(Py_ssize_t) * n * e.terms)
        fits.status = <unsigned char*>address_of(records.status, n)
        fits.x, fits.value = <double*>address_of(records.x, 8 * n * d), <double*>address_of(records.value, 8 * n)
        fits.decrement = <float*>address_of(records.decrement, 4 * n)
        fits.iterations = <int*>address_of(records.iterations, 4 * n)
        fits.evaluations = <int*>address_of(records.evaluations, 4 * n)
        fits.flags, fits.rooted = <char*>address_of(records.flags, n * d), <char*>address_of(records.rooted, n)
        fits.information = fits.filling = NULL
        if records.information.size:
            fits.metric = PASS_NUMBERS[metric]
            fits.information = <double*>address_of(records.information, 8 * n * triangle)
        if records.filling.size:
            fits.filling = <double*>address_of(records.filling, 8 * n * triangle)
        for t, strides in enumerate(chunk.strides.tolist()):
            for k in range(self.columns):
                e.term[t].stride[k] = strides[k]
        for k in range(self.data_extents):
            e.extent[self.parameter_extents + k] = chunk.extents[k]
        with nogil:
            solve_fits(&self.state, &fits)
        self.raise_errors()
        return e.stop
