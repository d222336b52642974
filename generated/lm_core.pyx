# cython: cdivision=True, boundscheck=False, wraparound=False, binding=False, cpow=True, infer_types=True
# distutils: extra_compile_args = -fno-tree-slp-vectorize
# Packing the few entries of a small problem into vectors costs more in shuffles than it saves.
# symopt's solver core. It reaches a model only through the addresses of its kernels.


# The one interface between a model's kernels and the solver core. `symopt.runtime.abi.PASSES`
# says what each kernel computes.

cdef struct Product:
    # A matrix parameter's gradient, not multiplied out: entry (i, j) is Σₗ left[l, i]·right[l, j].
    Py_ssize_t height, width, rows
    const double* left
    Py_ssize_t left_step
    const double* right
    Py_ssize_t right_step

cdef struct Watch:
    # One thread's way to learn, inside a long kernel, that the solve must stop.
    double work_left            # Until the next look
    bint (*look)(Watch* watch) noexcept nogil
    void* context

cdef struct Call:
    const double* x             # The flat parameters
    const Py_ssize_t* offset    # Where each parameter starts in x, and last the length of x
    const Py_ssize_t* extent    # The shapes of the signature's tables, one after another
    const double** column       # Row 0 of each data variable; a row's own entries are contiguous
    const Py_ssize_t* stride    # Doubles from one row to the next: any sign, and 0 if shared by all
    Py_ssize_t start, stop      # The rows to visit; 0 and 1 for a term without rows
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
    Py_ssize_t row_step, column_step
    double* work                # Scratch space, aligned to 64 bytes
    Py_ssize_t work_size
    # NULL, or one for each parameter. A kernel may leave a parameter's whole gradient there in place of g.
    Product* products
    Watch* watch                # NULL if nothing can stop the kernel

# A kernel returns the doubles of scratch space that it needs, and does nothing if it was given fewer.
ctypedef Py_ssize_t (*Kernel)(const Call* call) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    # To whole cache lines, which are whole vectors too.
    return (count + 7) & ~7


cdef inline bint must_stop(const Call* call, double work) noexcept nogil:
    # Asked ahead of this much work. If so, the kernel returns, and what it has written is discarded.
    if call.watch == NULL:
        return False
    call.watch.work_left -= work
    return call.watch.work_left < 0 and call.watch.look(call.watch)


# Explicit SIMD. `vec` holds LANES doubles, but Cython takes it for one, so that + - * / pass straight to C.
# Declare every vec and mask with cdef, and turn a double into a vec with `splat`, never by assignment.
# A double may stand on either side of + - *, but both sides of / must be vec.

cdef extern from * nogil:
    """
    #if defined(__AVX512F__)
    #define LANES 8
    #define vec_splat(x) {x, x, x, x, x, x, x, x}
    #define vec_numbers {0, 1, 2, 3, 4, 5, 6, 7}
    #define vec_any(m) (__builtin_ia32_cmpq512_mask(m, (vec_mask){0}, 4, 255) != 0)
    #elif defined(__AVX2__)
    #define LANES 4
    #define vec_splat(x) {x, x, x, x}
    #define vec_numbers {0, 1, 2, 3}
    #define vec_any(m) (__builtin_ia32_movmskpd256((vec_double)(m)) != 0)
    #else
    #define LANES 2
    #define vec_splat(x) {x, x}
    #define vec_numbers {0, 1}
    #define vec_any(m) (((m)[0] | (m)[1]) != 0)
    #endif
    typedef double vec_double __attribute__((vector_size(8 * LANES), aligned(8)));
    typedef long long vec_mask __attribute__((vector_size(8 * LANES), aligned(8)));
    #define VEC_INLINE static inline __attribute__((always_inline))
    VEC_INLINE vec_double vec_of(double x) { return (vec_double)vec_splat(x); }
    VEC_INLINE vec_double vec_select(vec_mask m, vec_double a, vec_double b) {
        return (vec_double)((vec_mask)b ^ (((vec_mask)a ^ (vec_mask)b) & m));
    }
    VEC_INLINE double vec_total(vec_double v) {
    #if LANES == 2
        return v[0] + v[1];
    #else
        typedef double quad __attribute__((vector_size(32)));
        typedef double pair __attribute__((vector_size(16)));
        union { vec_double whole; quad part[LANES / 4]; } wide = {v};
        union { quad whole; pair part[2]; } narrow = {wide.part[0]};
        if (LANES == 8) narrow.whole += wide.part[LANES / 8];
        pair p = narrow.part[0] + narrow.part[1];
        return p[0] + p[1];
    #endif
    }
    #define vec_load(p) (*(const vec_double*)(p))
    #define vec_store(p, v) (*(vec_double*)(p) = (v))
    #define vec_lane(v, i) ((v)[i])
    #define vec_lane_numbers() ((vec_double)vec_numbers)
    #define vec_less(a, b) ((vec_mask)((a) < (b)))
    #define vec_less_equal(a, b) ((vec_mask)((a) <= (b)))
    #define vec_equal(a, b) ((vec_mask)((a) == (b)))
    #define vec_not_equal(a, b) ((vec_mask)((a) != (b)))
    #define vec_keep(m, a) ((vec_double)((m) & (vec_mask)(a)))
    """
    ctypedef double vec "vec_double"
    ctypedef long long mask "vec_mask"      # All ones in a lane for true; combined with & | ~
    enum: LANES
    vec splat "vec_of"(double x)
    vec load "vec_load"(const double* source)
    void store "vec_store"(double* target, vec v)
    double lane "vec_lane"(vec v, int i)
    double total "vec_total"(vec v)
    vec lane_numbers "vec_lane_numbers"()
    # One side of a comparison may be a double.
    mask less "vec_less"(vec a, vec b)
    mask less_equal "vec_less_equal"(vec a, vec b)
    mask equal "vec_equal"(vec a, vec b)
    mask not_equal "vec_not_equal"(vec a, vec b)
    bint any_lane "vec_any"(mask m)
    vec select "vec_select"(mask m, vec a, vec b)
    vec keep "vec_keep"(mask m, vec a)      # a where m holds, else 0


# What Python and compiled code agree on, generated from `symopt.runtime.abi`.

cdef enum:
    SUMS_HEAD = 8
    MOST_THREADS = 256
    LARGEST_COPIED = 131072
    UNMARKED = 0
    UNDETERMINED = 1
    RUNS_OFF = 2
    WITHOUT_EFFECT = 3
    AT_EDGE = 4
    MARKS = 7
    ON_BOUND = 8
    IS_FIXED = 16
    FEW_FAILURES = 3

cdef enum:
    RUNNING, CONVERGED, MAX_ITER, MAX_TIME, STOPPED, STALLED, IMPRECISE, DIVERGED, NO_EFFECT, EDGE,
    TOO_SMALL, UNSTABLE, NOT_FINITE, INVALID_START, INVALID_DATA, FINISHED, INTERRUPTED, OUT_OF_MEMORY

cdef enum Output:
    GIVES_VALUE, GIVES_GRADIENT, GIVES_METRIC, GIVES_PRODUCT, GIVES_DIAGONAL, GIVES_RESIDUALS,
    GIVES_JACOBIAN, GIVES_QR

cdef enum:
    VALUE, GRADIENT, NATURAL, HESSIAN, OUTER_PRODUCT, ROW_OUTER_PRODUCT, CUSTOM, NATURAL_TIMES,
    HESSIAN_TIMES, ROW_OUTER_PRODUCT_TIMES, OUTER_PRODUCT_TIMES, NATURAL_DIAGONAL, RESIDUALS, JACOBIAN,
    WHITENED
    PASS_COUNT

cdef Output OUTPUT[PASS_COUNT]
cdef int PRODUCT_WITH[PASS_COUNT]  # The pass that multiplies a metric by a vector
OUTPUT[<int>VALUE] = GIVES_VALUE
OUTPUT[<int>GRADIENT] = GIVES_GRADIENT
OUTPUT[<int>NATURAL] = GIVES_METRIC
PRODUCT_WITH[<int>NATURAL] = NATURAL_TIMES
OUTPUT[<int>HESSIAN] = GIVES_METRIC
PRODUCT_WITH[<int>HESSIAN] = HESSIAN_TIMES
OUTPUT[<int>OUTER_PRODUCT] = GIVES_METRIC
PRODUCT_WITH[<int>OUTER_PRODUCT] = OUTER_PRODUCT_TIMES
OUTPUT[<int>ROW_OUTER_PRODUCT] = GIVES_METRIC
PRODUCT_WITH[<int>ROW_OUTER_PRODUCT] = ROW_OUTER_PRODUCT_TIMES
OUTPUT[<int>CUSTOM] = GIVES_METRIC
OUTPUT[<int>NATURAL_TIMES] = GIVES_PRODUCT
OUTPUT[<int>HESSIAN_TIMES] = GIVES_PRODUCT
OUTPUT[<int>ROW_OUTER_PRODUCT_TIMES] = GIVES_PRODUCT
OUTPUT[<int>OUTER_PRODUCT_TIMES] = GIVES_PRODUCT
OUTPUT[<int>NATURAL_DIAGONAL] = GIVES_DIAGONAL
OUTPUT[<int>RESIDUALS] = GIVES_RESIDUALS
OUTPUT[<int>JACOBIAN] = GIVES_JACOBIAN
OUTPUT[<int>WHITENED] = GIVES_QR

cdef tuple PASS_NAMES = tuple("""
    value gradient natural hessian outer_product row_outer_product custom natural_times hessian_times
    row_outer_product_times outer_product_times natural_diagonal residuals jacobian whitened
""".split())
cdef dict PASS_NUMBERS = dict(zip(PASS_NAMES, range(PASS_COUNT)))


# Memory that compiled code owns, and arrays that it borrows.

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITE, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy, memset

import numpy

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char* memory, Py_ssize_t size, int flags)

cdef struct Arena:  # Blocks that are freed together. Each starts with the address of the one before.
    void* last


cdef void* try_allocate(Arena* arena, Py_ssize_t size) noexcept nogil:
    """Zeroed bytes that start on a cache line, or NULL."""
    cdef void** block = <void**>calloc(size + 128, 1)
    if block == NULL:
        return NULL
    block[0], arena.last = arena.last, block
    return <void*>((<size_t>(block + 1) + 63) & ~<size_t>63)


cdef void* allocate(Arena* arena, Py_ssize_t size) except NULL:
    cdef void* memory = try_allocate(arena, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef double* doubles(Arena* arena, Py_ssize_t count) except NULL:
    return <double*>allocate(arena, count * sizeof(double))


cdef Py_ssize_t* integers(Arena* arena, values) except NULL:
    array = numpy.ascontiguousarray(values, numpy.intp)
    return <Py_ssize_t*>memcpy(allocate(arena, array.nbytes), address_of(array, -1), array.nbytes)


cdef void release(Arena* arena) noexcept nogil:
    while arena.last != NULL:
        block, arena.last = arena.last, (<void**>arena.last)[0]
        free(block)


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


# The time limit, Ctrl-C, and the way back to Python from code that runs without the GIL.

from cpython.exc cimport PyErr_CheckSignals
from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, timespec

cdef extern from * nogil:
    """
    #define symopt_increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    #define symopt_load(flag) __atomic_load_n(flag, __ATOMIC_RELAXED)
    #define symopt_store(flag, value) __atomic_store_n(flag, value, __ATOMIC_RELAXED)
    """
    Py_ssize_t atomic_increment "symopt_increment"(Py_ssize_t* counter)
    int atomic_load "symopt_load"(int* flag)
    void atomic_store "symopt_store"(int* flag, int value)

cdef enum: CLOCK_WORK = 200000  # Between looks at the clock. Work is counted roughly in arithmetic operations.

cdef double POLL_SECONDS = 0.05

cdef struct Clock:
    int stop            # 0, or the status that ends the run
    double deadline, next_poll
    double unclocked    # Work since the last look
    void* owner


cdef class Owner:
    """Of a run's memory and clock. Every callback is a `with` block on it, whose exception stops the run."""

    cdef Arena arena
    cdef Clock clock
    cdef object error

    def __cinit__(self):
        self.clock.owner, self.clock.deadline = <void*>self, INFINITY

    def __dealloc__(self):
        release(&self.arena)

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        if error is not None:
            self.error = error
            self.interrupt()
        return True

    def interrupt(self):
        """Stop soon. Any thread may call this."""
        atomic_store(&self.clock.stop, INTERRUPTED)

    def is_over(self):
        """For Python that runs on the solve's behalf."""
        if not self.clock.stop and now() > self.clock.deadline:
            atomic_store(&self.clock.stop, MAX_TIME)
        return atomic_load(&self.clock.stop) != 0

    cdef poll(self):
        PyErr_CheckSignals()

    cdef inline void start_clock(self, double seconds) noexcept:
        self.clock.stop, self.clock.next_poll, self.clock.unclocked = 0, 0, 0
        self.clock.deadline = now() + seconds if seconds < INFINITY else INFINITY

    cdef int raise_errors(self) except -1:
        error, self.error = self.error, None
        if error is not None:
            raise error
        if self.clock.stop == OUT_OF_MEMORY:
            raise MemoryError()
        return 0


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef void check_clock(Clock* clock, bint may_expire) noexcept nogil:
    cdef double time = now()
    clock.unclocked = 0
    if time > clock.deadline and may_expire:
        atomic_store(&clock.stop, MAX_TIME)
    else:
        look_for_signals(clock, time)


cdef inline void look_for_signals(Clock* clock, double time) noexcept nogil:
    if clock.next_poll == 0:
        clock.next_poll = time + POLL_SECONDS
    elif time > clock.next_poll:
        with gil, <Owner>clock.owner:
            (<Owner>clock.owner).poll()
        clock.next_poll = now() + POLL_SECONDS


cdef inline bint has_stopped(Watch* watch, Clock* clock) noexcept nogil:
    """Ends a look. After a stop, the watch has no work left, so that every later kernel returns at once."""
    watch.work_left = -1 if atomic_load(&clock.stop) else CLOCK_WORK
    return watch.work_left < 0


cdef inline void spend(Clock* clock, double work) noexcept nogil:
    clock.unclocked += work + CLOCK_WORK // 16  # The cost of a loop in the model is not known.


# Loops over vectors, for batch and stochastic methods alike. What is written comes first.

cdef extern from * nogil:
    """
    /* Out of line, so that the loops of a few entries beside it stay short. */
    static __attribute__((noinline))
    void symopt_long_axpy(double* y, double c, const double* x, Py_ssize_t n) {
        _Pragma("omp simd")
        for (Py_ssize_t i = 0; i < n; i++) y[i] += c * x[i];
    }
    """
    void long_axpy "symopt_long_axpy"(double* y, double c, const double* x, Py_ssize_t n)

cdef enum: SHORT = 16  # Shorter loops are quicker one entry at a time.


cdef double long_dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec p = splat(0.0), q = p, r = p, s = p  # Four sums, so that none waits for another
    cdef double rest = 0
    for _ in range(n // (4 * LANES)):
        p, q = p + load(a) * load(b), q + load(a + LANES) * load(b + LANES)
        r, s = r + load(a + 2 * LANES) * load(b + 2 * LANES), s + load(a + 3 * LANES) * load(b + 3 * LANES)
        a, b = a + 4 * LANES, b + 4 * LANES
    for _ in range(<size_t>n // LANES & 3):
        p, a, b = p + load(a) * load(b), a + LANES, b + LANES
    for i in range(n & (LANES - 1)):
        rest += a[i] * b[i]
    return rest + total((p + q) + (r + s))


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    if n >= SHORT:
        return long_dot(a, b, n)
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void axpy(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    if n >= SHORT:
        long_axpy(y, c, x, n)
        return
    for i in range(n):
        y[i] += c * x[i]


cdef inline void rescale(double* y, double c, Py_ssize_t n) noexcept nogil:
    set_multiple(y, c, y, n)


cdef inline void set_multiple(double* y, double c, const double* x, Py_ssize_t n) noexcept nogil:
    for i in range(n):
        y[i] = c * x[i]


cdef inline void axpby(double* y, double a, const double* x, double b, Py_ssize_t n) noexcept nogil:
    for i in range(n):
        y[i] = b * y[i] + a * x[i]


cdef inline void copy(double* y, const double* x, Py_ssize_t n) noexcept nogil:
    memcpy(y, x, n * sizeof(double))


cdef inline void set_zero(double* y, Py_ssize_t n) noexcept nogil:
    memset(y, 0, n * sizeof(double))


cdef inline double weighted_norm(const double* weight, const double* x, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    for i in range(n):
        total += (weight[i] * x[i]) * (weight[i] * x[i])
    return sqrt(total)


cdef inline bint all_finite(const double* x, Py_ssize_t n) noexcept nogil:
    # Few entries are read one by one: a vector load would wait for the scalar stores that have just filled x.
    if n >= 4 * SHORT and isfinite(long_dot(x, x, n)):
        return True
    for i in range(n):  # The squares may have overflowed.
        if not isfinite(x[i]):
            return False
    return True


cdef inline double pseudorandom(Py_ssize_t j) noexcept nogil:
    """Entry j of a fixed vector without pattern, of magnitude from 0.5 to 1.5."""
    cdef unsigned long long bits = (j + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 31)) * 0xBF58476D1CE4E5B9ULL
    return (0.5 + (bits >> 44) / 1048576.0) * (1 if bits >> 43 & 1 else -1)


# Bounds on the coordinates, and the active set, for batch and stochastic methods alike.

cdef struct Bounds:
    bint any        # Whether anything is bounded, fixed or pinned
    double* low
    double* high
    char* fixed     # By the user
    char* pinned    # By the solver, until it lets go
    char* held      # Either of those, or pressed against a bound


cdef int allocate_bounds(Bounds* b, Arena* arena, Py_ssize_t d) except -1:
    b.low, b.high, b.fixed = doubles(arena, d), doubles(arena, d), <char*>allocate(arena, 3 * d)
    b.pinned, b.held = b.fixed + d, b.fixed + 2 * d
    return 0


cdef int take_bounds(Bounds* b, parameters, Py_ssize_t d) except -1:
    copy(b.low, <double*>address_of(parameters.low, 8 * d), d)
    copy(b.high, <double*>address_of(parameters.high, 8 * d), d)
    memcpy(b.fixed, address_of(parameters.fixed, d), d)
    return 0


cdef inline void reset_bounds(Bounds* b, Py_ssize_t d) noexcept nogil:
    b.any = False
    for j in range(d):
        b.held[j] = b.pinned[j] = False
        b.any |= b.fixed[j] != 0 or b.low[j] > -INFINITY or b.high[j] < INFINITY


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return low if x < low else high if x > high else x


cdef inline bint is_on_bound(const Bounds* b, const double* x, Py_ssize_t j) noexcept nogil:
    return x[j] <= b.low[j] or x[j] >= b.high[j]


cdef inline bint leaves_bounds(const Bounds* b, const double* x, Py_ssize_t j, double change) noexcept nogil:
    return (change < 0 and x[j] <= b.low[j]) or (change > 0 and x[j] >= b.high[j])


cdef inline void hold_active(Bounds* b, const double* x, const double* g, Py_ssize_t d, bint ties) noexcept nogil:
    """Hold what is fixed, and what the gradient presses against a bound or, with `ties`, leaves there."""
    for j in range(d if b.any else 0):
        b.held[j] = (b.fixed[j] | b.pinned[j]) != 0 or leaves_bounds(b, x, j, -g[j])
        b.held[j] |= ties and g[j] == 0 and is_on_bound(b, x, j)


cdef inline void drop_held(const Bounds* b, double* v, Py_ssize_t d) noexcept nogil:
    for j in range(d if b.any else 0):
        if b.held[j]:
            v[j] = 0


# Points, and the steps between them. Only this file knows that the parameters' space is flat.

cdef struct Space:
    Py_ssize_t size         # The entries of a point, which kernels read
    Py_ssize_t d            # The entries of a step or a gradient: the tangent size

cdef struct Point:
    double* x
    double* coordinates     # d of them, which steps and bounds refer to
    double* sums
    double* g
    double* m
    double f
    double magnitude        # Σ|fᵢ|
    int name                # The pass that was run here


cdef int allocate_point(Point* point, Arena* arena, Space space, Py_ssize_t width) except -1:
    point.x = point.coordinates = doubles(arena, space.size)
    point.sums = doubles(arena, SUMS_HEAD + padded(space.d) + space.d * width)
    point.g = point.sums + SUMS_HEAD
    point.m = point.g + padded(space.d)
    return 0


cdef inline void copy_point(Space space, Point* out, const Point* point) noexcept nogil:
    for j in range(space.size):
        out.x[j] = point.x[j]


cdef inline bint plus(
    Space space, Point* out, const Point* origin, double length, const double* step, const Bounds* bounds
) noexcept nogil:
    """out = origin + length·step, projected on the bounds unless they are NULL. True if that cut the step."""
    cdef double* x = out.x
    cdef bint clipped = False
    for j in range(space.d):
        x[j] = origin.x[j] + length * step[j]
    for j in range(space.d if bounds and bounds.any else 0):
        if x[j] < bounds.low[j] or x[j] > bounds.high[j]:
            x[j], clipped = clip(x[j], bounds.low[j], bounds.high[j]), True
    return clipped


cdef inline double minus(Space space, const Point* point, const Point* origin, Py_ssize_t j) noexcept nogil:
    """Entry j of the step from the origin to the point."""
    return point.x[j] - origin.x[j]


# Tasks shared among threads.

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
    int pthread_cond_timedwait(pthread_cond_t*, pthread_mutex_t*, const timespec*)
    int pthread_cond_signal(pthread_cond_t*)

ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

cdef struct Idle:  # What the caller does now and then while it waits for the others
    void (*call)(void* context) noexcept nogil
    void* context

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


cdef void wait_briefly(Team* team, Idle* idle) noexcept nogil:
    cdef timespec until
    clock_gettime(CLOCK_REALTIME, &until)
    cdef long nanoseconds = until.tv_nsec + <long>(1e9 * POLL_SECONDS)
    until.tv_sec, until.tv_nsec = until.tv_sec + nanoseconds // 1000000000, nanoseconds % 1000000000
    if pthread_cond_timedwait(&team.all_done, &team.lock, &until) and idle != NULL:
        pthread_mutex_unlock(&team.lock)
        idle.call(idle.context)
        pthread_mutex_lock(&team.lock)


cdef void leave_team(Team* team, Py_ssize_t finished, bint waits, Idle* idle=NULL) noexcept nogil:
    pthread_mutex_lock(&team.lock)
    team.finished += finished
    if team.finished == team.count:
        pthread_cond_signal(&team.all_done)
    while waits and team.finished < team.count:
        wait_briefly(team, idle)
    team.members -= 1
    cdef bint last = team.members == 0
    pthread_mutex_unlock(&team.lock)
    if last:
        pthread_cond_destroy(&team.all_done)
        pthread_mutex_destroy(&team.lock)
        free(team)


cdef Py_ssize_t take_tasks(Team* team, int thread) noexcept nogil:
    cdef Py_ssize_t index, finished = 0
    while (index := atomic_increment(&team.claimed)) < team.count:
        team.task(team.context, index, thread)
        finished += 1
    return finished


cdef void* help_team(void* argument) noexcept nogil:
    cdef Team* team = <Team*>argument
    leave_team(team, take_tasks(team, atomic_increment(&team.arrived)), False)
    return NULL


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int threads, Idle* idle=NULL) noexcept nogil:
    """Run tasks 0 to count - 1, with the caller as thread 0.

    No pool outlives the call, so forks are safe. The caller waits for tasks, not for threads: on a busy
    machine, a helper may not start until all is done, and then just ends.
    """
    cdef Team* team = <Team*>calloc(1, sizeof(Team)) if threads > 1 else NULL
    cdef pthread_t handle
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
    leave_team(team, take_tasks(team, 0), True, idle)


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


# Decompositions of small row-major matrices.

cdef void absorb_rows(double* r, Py_ssize_t n, double* tile, Py_ssize_t rows, Py_ssize_t step) noexcept nogil:
    """Update the n×n triangle r by Householder reflections, so that rᵀr gains tileᵀtile.

    Column j of the tile starts at tile[j*step]. The tile is destroyed.
    """
    for k in range(n):
        column = tile + k * step
        below = dot(column, column, rows)
        if below < DBL_MIN:
            continue
        diagonal = -copysign(sqrt(r[k * n + k] * r[k * n + k] + below), r[k * n + k])
        head = r[k * n + k] - diagonal
        weight = 1 / (diagonal * head)
        r[k * n + k] = diagonal
        for j in range(k + 1, n):
            amount = (head * r[k * n + j] + dot(column, tile + j * step, rows)) * weight
            r[k * n + j] += amount * head
            axpy(tile + j * step, amount, column, rows)


cdef inline double jacobi_tangent(double first, double second, double between) noexcept nogil:
    """The tangent of the rotation that makes a symmetric 2×2 matrix diagonal."""
    cdef double ratio = (second - first) / (2 * between)
    if fabs(ratio) > 1e100:
        return 0.5 / ratio
    return copysign(1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio))


cdef void rotate(double* p, double* q, Py_ssize_t n, Py_ssize_t step, double tangent) noexcept nogil:
    cdef double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine
    for i in range(n):
        p[i * step], q[i * step] = (
            cosine * p[i * step] - sine * q[i * step], sine * p[i * step] + cosine * q[i * step]
        )


cdef void diagonalise(double* a, Py_ssize_t n, double* values, double* vectors) noexcept nogil:
    """The eigenvalues of a symmetric matrix, which is destroyed, and its eigenvectors as rows."""
    cdef double tangent, negligible = 0.1 * DBL_EPSILON * sqrt(dot(a, a, n * n)) / n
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
    cdef bint rotated
    for sweep in range(40):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                first, second = dot(a + p * width, a + p * width, n), dot(a + q * width, a + q * width, n)
                between = dot(a + p * width, a + q * width, n)
                if fabs(between) > n * DBL_EPSILON * sqrt(first * second) and min(first, second) > 1e-60:
                    rotate(a + p * width, a + q * width, width, 1, jacobi_tangent(first, second, between))
                    rotated = True
        if not rotated:
            break


# Linear systems in a metric M, scaled to a unit diagonal so that the parameters' units do not matter.
# Drivers see a `System` and the `LinearSolver` that serves it. Each solver has a file, and a state of its own.

cdef double DOUBTFUL_PIVOT = 1e-9  # Below it, elimination has lost over half of the digits.
cdef double ELIMINATION_CUTOFF = 1e-14  # The rounding error of a pivot

cdef struct Accuracy:  # Of an iterative solve
    double forcing      # Stop when the residual has fallen by this factor,
    double decisive     # unless the decrement is below this, where it must be known well.
    double radius       # Stop at this weighted length.

cdef struct LinearSolver:
    bint is_iterative   # If so, it has no inverse_form or selected_inverse.
    bint uses_qr
    # Puts M's diagonal in `scale`.
    void (*load)(System* m) noexcept nogil
    void (*multiply)(System* m, const double* v, double* out) noexcept nogil
    # How much the quadratic model says that a step lowers f
    double (*model_decrease)(System* m, const double* step) noexcept nogil
    # Of M + damping·weight². All below refer to that matrix.
    void (*factor)(System* m, double damping, const double* weight) noexcept nogil
    # Factors again by a solver that keeps more digits. NULL if there is none.
    void (*refine)(System* m, double damping, const double* weight) noexcept nogil
    # step = -|M|⁻¹g. Gives the decrement gᵀ|M|⁻¹g.
    double (*solve)(System* m, Accuracy accuracy, double* step) noexcept nogil
    # Gives `least`, having searched further, if need be, for a curvature below `sought`.
    double (*least_pivot)(System* m, double sought) noexcept nogil
    # The step along which the curvature is `least`
    void (*least_direction)(System* m, double* out) noexcept nogil
    # Keeps only the part of a step along which M has no curvature. False if M is not singular.
    bint (*null_part)(System* m, double* v) noexcept nogil
    # bᵀ|M|⁻¹b
    double (*inverse_form)(System* m, const double* b) noexcept nogil
    # Row j of a root of the scaled M⁻¹: entry (i, j) of that is the dot product of two rows.
    void (*selected_inverse)(System* m, Py_ssize_t j, double* row) noexcept nogil

cdef struct System:
    Evaluator* evaluator
    Py_ssize_t d
    LinearSolver* solver    # The one in use
    LinearSolver* direct    # The one that a stored M starts with
    Factor* factors         # What the direct solvers share
    Cholesky* cholesky
    Qr* qr
    Reorthogonalised* reorthogonalised
    Spectral* spectral
    ConjugateGradient* conjugate_gradient

    Point* at
    int metric
    const char* held        # Parameters that may not move
    double summation_noise  # The scaled gradient's rounding error along directions without curvature
    bint signed             # Whether negative curvature keeps its sign, as in the textbook step

    double* scale           # The root of M's diagonal, or 0 for a parameter without effect
    double* inverse_scale   # 0 for a parameter that is held or without effect
    double least            # The least pivot
    double cutoff           # Smaller pivots are taken as zero.
    bint guessed            # Whether the last step has a part of unknown length, for want of curvature
    bint truncated          # Whether an iterative solve ended early
    double* vector          # Scratch, for the files of this folder
    double* product


cdef int prepare_system(System* m, Evaluator* e, plan) except -1:
    cdef Arena* arena = &(<Owner>e.clock.owner).arena
    m.evaluator, m.d = e, e.space.d
    m.scale, m.inverse_scale = doubles(arena, m.d), doubles(arena, m.d)
    m.vector, m.product = doubles(arena, m.d), doubles(arena, m.d)
    prepare_factor(m, arena, plan)
    m.cholesky = <Cholesky*>allocate(arena, sizeof(Cholesky))
    prepare_cholesky(m, arena, plan)
    if plan.linear_solver == "cholesky":
        m.direct = &m.cholesky.solver
    m.qr = <Qr*>allocate(arena, sizeof(Qr))
    prepare_qr(m, arena, plan)
    if plan.linear_solver == "qr":
        m.direct = &m.qr.solver
    m.reorthogonalised = <Reorthogonalised*>allocate(arena, sizeof(Reorthogonalised))
    prepare_reorthogonalised(m, arena, plan)
    if plan.linear_solver == "reorthogonalised":
        m.direct = &m.reorthogonalised.solver
    m.spectral = <Spectral*>allocate(arena, sizeof(Spectral))
    prepare_spectral(m, arena, plan)
    if plan.linear_solver == "spectral":
        m.direct = &m.spectral.solver
    m.conjugate_gradient = <ConjugateGradient*>allocate(arena, sizeof(ConjugateGradient))
    prepare_conjugate_gradient(m, arena, plan)
    if plan.linear_solver == "conjugate_gradient":
        m.direct = &m.conjugate_gradient.solver
    m.solver = m.direct
    return 0


cdef inline double diagonal_entry(System* m, const Point* at, Py_ssize_t j) noexcept nogil:
    """Of the metric that a point holds."""
    return at.m[j * m.evaluator.width + m.evaluator.slot[j]]


cdef inline void leave_out(System* m, Py_ssize_t j) noexcept nogil:
    m.inverse_scale[j] = 0


cdef inline bint may_move(System* m, Py_ssize_t j) noexcept nogil:
    return m.inverse_scale[j] != 0


cdef inline void leave_out_held(System* m) noexcept nogil:
    """And those without effect."""
    for j in range(m.d):
        if m.scale[j] < 1e-150:  # Its square would underflow.
            m.scale[j] = 0
        m.inverse_scale[j] = 0 if m.held[j] or m.scale[j] == 0 else 1 / m.scale[j]


cdef void scale_flat_parameters(System* m) noexcept nogil:
    """Give a scale to those with a zero diagonal entry that still have a slope or meet others in M."""
    for j in range(m.d):
        m.vector[j] = 0 if m.held[j] else pseudorandom(j)
    m.solver.multiply(m, m.vector, m.product)
    for j in range(m.d):
        if m.scale[j] == 0:
            size, slope = fabs(m.at.coordinates[j]) or 1, fabs(m.at.g[j])
            m.scale[j] = sqrt(fabs(m.product[j]))
            if slope * size > DBL_EPSILON * m.at.magnitude:  # On the scale of f, so that a faint slope stays so
                m.scale[j] = sqrt(max(slope * size, m.at.magnitude)) / size


cdef void load_system(System* m, Point* at, int metric, const char* held) noexcept nogil:
    """Take up the metric at a point. If the point does not hold it, it is reached through products."""
    cdef bint flat = False
    m.at, m.metric, m.held, m.truncated, m.guessed = at, metric, held, False, False
    m.solver = m.direct if at.name == metric else &m.conjugate_gradient.solver
    m.solver.load(m)
    for j in range(m.d):
        m.scale[j] = sqrt(fabs(m.scale[j]))
        flat |= m.scale[j] == 0
    if flat:
        scale_flat_parameters(m)
    leave_out_held(m)


cdef inline bint is_doubtful(System* m) noexcept nogil:
    """Whether `refine` would do better than the factor in hand."""
    return not m.least > DOUBTFUL_PIVOT and m.solver.refine != NULL


cdef inline bint may_hide_zero(System* m) noexcept nogil:
    """A pivot p leaves later ones an error of ε/p, so a zero among them can pass for more than the least."""
    return not m.least > 100 * DOUBTFUL_PIVOT and m.solver.refine != NULL


cdef inline double solve_directly(System* m, double* step) noexcept nogil:
    return m.solver.solve(m, Accuracy(0, 0, INFINITY), step)


cdef double decrease_by_product(System* m, const double* step) noexcept nogil:
    m.solver.multiply(m, step, m.product)
    return -dot(m.at.g, step, m.d) - 0.5 * dot(m.product, step, m.d)


# What the direct solvers share: a basis in which the scaled M is diagonal, and all that follows from it.

cdef struct Factor:
    double* basis   # The U of UᵀDU, or the eigenvectors as rows
    double* pivot   # D, or the eigenvalues
    double* slope   # The gradient in the basis
    double* y
    void (*to_basis)(System* m, const double* gradient, double* y) noexcept nogil
    void (*from_basis)(System* m, double* y, double* step) noexcept nogil  # Destroys y.


cdef int prepare_factor(System* m, Arena* arena, plan) except -1:
    cdef Factor* f = <Factor*>allocate(arena, sizeof(Factor))
    m.factors, f.basis = f, doubles(arena, m.d * plan.stored_width)
    f.pivot, f.slope, f.y = doubles(arena, m.d), doubles(arena, m.d), doubles(arena, m.d)
    return 0


cdef double factor_solve(System* m, Accuracy accuracy, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double decrement = 0, noise = -1
    cdef bint is_level
    m.guessed = False
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            f.y[r] = -f.slope[r] / (f.pivot[r] if m.signed else fabs(f.pivot[r]))
        else:  # Without curvature, a real slope calls for a long step, and rounding error for none.
            if noise < 0:
                noise = m.summation_noise + 1e-10 * sqrt(dot(f.slope, f.slope, m.d))
            is_level = m.solver.uses_qr or m.signed or fabs(f.slope[r]) <= noise
            f.y[r] = 0 if is_level else -f.slope[r] / max(m.cutoff, ELIMINATION_CUTOFF)
            m.guessed |= f.y[r] != 0
        decrement -= f.y[r] * f.slope[r]
    f.from_basis(m, f.y, step)
    return decrement


cdef double factor_least_pivot(System* m, double sought) noexcept nogil:
    return m.least


cdef void factor_least_direction(System* m, double* out) noexcept nogil:
    cdef Factor* f = m.factors
    cdef Py_ssize_t r, lowest = 0
    for r in range(m.d):
        if f.pivot[r] < f.pivot[lowest]:
            lowest = r
    set_zero(f.y, m.d)
    f.y[lowest] = 1
    f.from_basis(m, f.y, out)


cdef bint scale_if_singular(System* m, double* v) noexcept nogil:
    cdef bint singular = False
    for r in range(m.d):
        singular |= fabs(m.factors.pivot[r]) <= m.cutoff
    for r in range(m.d if singular else 0):
        v[r] = v[r] * m.scale[r] if may_move(m, r) else 0
    return singular


cdef double factor_inverse_form(System* m, const double* b) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double form = 0
    f.to_basis(m, b, f.y)
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            form += f.y[r] * f.y[r] / fabs(f.pivot[r])
    return form


cdef void factor_selected_inverse(System* m, Py_ssize_t j, double* row) noexcept nogil:
    for r in range(m.d):
        m.vector[r] = m.scale[j] if r == j else 0
    m.factors.to_basis(m, m.vector, row)
    for r in range(m.d):
        if row[r]:
            row[r] /= sqrt(m.factors.pivot[r])


cdef inline bint is_regular(System* m) noexcept nogil:
    """Whether no pivot of a stored M is close to zero, whatever their signs."""
    for r in range(m.d):
        if m.solver.is_iterative or not fabs(m.factors.pivot[r]) > DOUBTFUL_PIVOT:
            return False
    return True


# UᵀDU of a stored M in block-arrow form: groups of parameters that meet only each other and the shared ones,
# and are eliminated first. A dense M has no groups.

cdef enum: LARGEST_ELIMINATED = 400  # LAPACK is quicker on larger dense matrices.

cdef struct Cholesky:
    LinearSolver solver
    Py_ssize_t block_size   # Parameters in each group
    Py_ssize_t grouped      # Parameters in all the groups
    Py_ssize_t width
    Py_ssize_t* order       # The parameter of each row of the factor
    Py_ssize_t* diagonal    # The column of each row's diagonal entry


cdef int prepare_cholesky(System* m, Arena* arena, plan) except -1:
    cdef Cholesky* c = m.cholesky
    c.block_size, c.grouped, c.width = plan.blocks.size, plan.blocks.grouped, plan.blocks.width
    c.order, c.diagonal = integers(arena, plan.blocks.order), integers(arena, plan.blocks.diagonal)
    c.solver = LinearSolver(
        is_iterative=False, uses_qr=False, load=cholesky_load, multiply=cholesky_multiply,
        model_decrease=decrease_by_product, factor=cholesky_factor, refine=refine_dense, solve=factor_solve,
        least_pivot=factor_least_pivot, least_direction=factor_least_direction, null_part=cholesky_null_part,
        inverse_form=factor_inverse_form, selected_inverse=factor_selected_inverse,
    )
    if c.block_size or m.d > LARGEST_DIAGONALISED:
        c.solver.refine = refine_by_products
    return 0


cdef inline Py_ssize_t row_of(Cholesky* c, Py_ssize_t r, Py_ssize_t column) noexcept nogil:
    """The row whose diagonal entry is in this column of row r."""
    return r - c.diagonal[r] + column if column < c.block_size else c.grouped - c.block_size + column


cdef inline double entry(System* m, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef const Py_ssize_t* slot = m.evaluator.slot
    cdef Py_ssize_t width = m.cholesky.width
    return m.at.m[i * width + slot[j]] if slot[i] >= slot[j] else m.at.m[j * width + slot[i]]


cdef void cholesky_load(System* m) noexcept nogil:
    for j in range(m.d):
        m.scale[j] = diagonal_entry(m, m.at, j)


cdef void cholesky_multiply(System* m, const double* v, double* out) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    set_zero(out, m.d)
    for r in range(m.d):
        i = c.order[r]
        out[i] += entry(m, i, i) * v[i]
        for column in range(c.diagonal[r] + 1, c.width):
            j = c.order[row_of(c, r, column)]
            value = entry(m, i, j)
            out[i] += value * v[j]
            out[j] += value * v[i]


cdef void fill_scaled(System* m, double* out, double damping, const double* weight) noexcept nogil:
    """The upper triangle of the scaled M + damping·weight², with the identity for what cannot move."""
    cdef Cholesky* c = m.cholesky
    cdef const double* unit = m.inverse_scale
    for r in range(m.d):
        i, row = c.order[r], out + r * c.width
        for column in range(c.diagonal[r], c.width):
            j = c.order[row_of(c, r, column)]
            row[column] = entry(m, i, j) * unit[i] * unit[j]
        if unit[i] == 0:
            row[c.diagonal[r]] = 1
        elif damping:
            row[c.diagonal[r]] += min(damping * (weight[i] * unit[i]) * (weight[i] * unit[i]), 1e300)


cdef inline void use_triangle(System* m, LinearSolver* solver, double cutoff) noexcept nogil:
    m.solver, m.cutoff = solver, cutoff
    m.factors.to_basis, m.factors.from_basis = substitute_forward, substitute_back


cdef void cholesky_factor(System* m, double damping, const double* weight) noexcept nogil:
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    fill_scaled(m, m.factors.basis, damping, weight)
    if m.d > LARGEST_ELIMINATED and not m.cholesky.block_size and lapack_cholesky(m):
        adopt_triangle(m, m.factors.basis, m.d)
    else:
        eliminate(m)
    substitute_forward(m, m.at.g, m.factors.slope)


cdef bint lapack_cholesky(System* m) noexcept with gil:
    """Whether the matrix is clearly positive definite. If not, it is left as it was."""
    with <Owner>m.evaluator.clock.owner:
        upper = view_of(m.factors.basis, m.d * m.d).reshape(m.d, m.d)
        try:
            root = numpy.linalg.cholesky(upper.T).T
        except numpy.linalg.LinAlgError:
            return False
        if root.diagonal().min() > 1e-6:
            upper[:] = root
            return True
    return False


cdef void adopt_triangle(System* m, const double* r, Py_ssize_t step) noexcept nogil:
    """Take the factor from a triangle whose rᵀr is the scaled matrix."""
    cdef Factor* f = m.factors
    m.least = INFINITY
    for k in range(m.d):
        diagonal = r[k * step + k]
        set_multiple(f.basis + k * m.d + k, 1 / diagonal if diagonal else 0, r + k * step + k, m.d - k)
        f.pivot[k] = diagonal * diagonal
        m.least = min(m.least, f.pivot[k])


cdef inline double eliminate_row(System* m, Py_ssize_t r) noexcept nogil:
    """Gives its pivot, or less if the matrix is plainly indefinite."""
    cdef Cholesky* c = m.cholesky
    cdef Py_ssize_t column, width = c.width
    cdef double* u = m.factors.basis
    cdef double* row = u + r * width
    cdef double least = row[c.diagonal[r]], inverse = 1 / least if fabs(least) > m.cutoff else 0, ratio
    m.factors.pivot[r] = least
    for column in range(c.diagonal[r] + 1, width):
        if inverse == 0 and fabs(row[column]) > 1e-4:  # Only an indefinite matrix has such an entry.
            least = min(least, -fabs(row[column]))
        ratio = row[column] * inverse
        axpy(u + row_of(c, r, column) * width + column, -ratio, row + column, width - column)
        row[column] = ratio
    return least


cdef inline double* diagonal_of(System* m, Py_ssize_t r) noexcept nogil:
    return m.factors.basis + r * m.cholesky.width + m.cholesky.diagonal[r]


cdef void eliminate(System* m) noexcept nogil:
    cdef double least = INFINITY
    for r in range(m.d):
        if 0 < m.cholesky.grouped <= r and fabs(diagonal_of(m, r)[0]) < 1e-11:
            diagonal_of(m, r)[0] = 0  # It has gathered the rounding errors of every group.
        least = min(least, eliminate_row(m, r))
    m.least = least


cdef inline void substitute_until(System* m, const double* gradient, double* y, Py_ssize_t end) noexcept nogil:
    """By the rows whose diagonal entries lie before this column."""
    cdef Cholesky* c = m.cholesky
    cdef const double* u = m.factors.basis
    for r in range(m.d):
        y[r] = gradient[c.order[r]] * m.inverse_scale[c.order[r]]
    for r in range(m.d):
        for column in range(c.diagonal[r] + 1, min(end + 1, c.width)):
            y[row_of(c, r, column)] -= u[r * c.width + column] * y[r]


cdef void substitute_forward(System* m, const double* gradient, double* y) noexcept nogil:
    substitute_until(m, gradient, y, m.cholesky.width)


cdef void substitute_back(System* m, double* y, double* step) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    cdef const double* u = m.factors.basis
    for r in range(m.d - 1, -1, -1):
        rest = y[r]
        for column in range(c.width - 1, c.diagonal[r], -1):
            rest -= u[r * c.width + column] * y[row_of(c, r, column)]
        y[r] = rest
        step[c.order[r]] = rest * m.inverse_scale[c.order[r]]


cdef bint cholesky_null_part(System* m, double* v) noexcept nogil:
    cdef Factor* f = m.factors
    if not scale_if_singular(m, v):
        return False
    for r in range(m.d):
        f.y[r] = v[m.cholesky.order[r]] if fabs(f.pivot[r]) <= m.cutoff else 0
    substitute_back(m, f.y, v)
    return True


# The undamped step of a few parameters, written out for each size so that it stays in registers. In a fit of
# few rows, the loops of `factor` and `solve` would take longer than the pass over the data.
# M is eliminated unscaled, so as not to wait for the scales' roots; the factor that is left is the scaled one.

cdef double solve_1(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    decrement += y0 * inverse * y0
    y0 *= -inverse
    step[0] = y0
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_2(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[2] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[3]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    decrement += y1 * inverse * y1
    y1 *= -inverse
    step[1] = y1
    y0 -= a01 * y1
    step[0] = y0
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_3(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[3] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[4]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[6] * (free0 * free2)
    cdef double a12 = m.at.m[7] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[8]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    y2 -= ratio * y1
    a12, f.basis[5] = ratio, ratio * unit2 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    decrement += y2 * inverse * y2
    y2 *= -inverse
    step[2] = y2
    y1 -= a12 * y2
    step[1] = y1
    y0 -= a02 * y2
    y0 -= a01 * y1
    step[0] = y0
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_4(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[4] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[5]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[8] * (free0 * free2)
    cdef double a12 = m.at.m[9] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[10]
    cdef double unit3 = m.inverse_scale[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[12] * (free0 * free3)
    cdef double a13 = m.at.m[13] * (free1 * free3)
    cdef double a23 = m.at.m[14] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[15]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    y3 -= ratio * y0
    a03, f.basis[3] = ratio, ratio * unit3 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    y2 -= ratio * y1
    a12, f.basis[6] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    y3 -= ratio * y1
    a13, f.basis[7] = ratio, ratio * unit3 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    y3 -= ratio * y2
    a23, f.basis[11] = ratio, ratio * unit3 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, f.slope[3] = 1 / a33, y3 * unit3
    f.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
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
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_5(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[5] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[6]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[10] * (free0 * free2)
    cdef double a12 = m.at.m[11] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[12]
    cdef double unit3 = m.inverse_scale[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[15] * (free0 * free3)
    cdef double a13 = m.at.m[16] * (free1 * free3)
    cdef double a23 = m.at.m[17] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[18]
    cdef double unit4 = m.inverse_scale[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[20] * (free0 * free4)
    cdef double a14 = m.at.m[21] * (free1 * free4)
    cdef double a24 = m.at.m[22] * (free2 * free4)
    cdef double a34 = m.at.m[23] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[24]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    y3 -= ratio * y0
    a03, f.basis[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    y4 -= ratio * y0
    a04, f.basis[4] = ratio, ratio * unit4 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    y2 -= ratio * y1
    a12, f.basis[7] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    y3 -= ratio * y1
    a13, f.basis[8] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    y4 -= ratio * y1
    a14, f.basis[9] = ratio, ratio * unit4 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    y3 -= ratio * y2
    a23, f.basis[13] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    y4 -= ratio * y2
    a24, f.basis[14] = ratio, ratio * unit4 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, f.slope[3] = 1 / a33, y3 * unit3
    f.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    y4 -= ratio * y3
    a34, f.basis[19] = ratio, ratio * unit4 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, f.slope[4] = 1 / a44, y4 * unit4
    f.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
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
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_6(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[6] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[7]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[12] * (free0 * free2)
    cdef double a12 = m.at.m[13] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[14]
    cdef double unit3 = m.inverse_scale[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[18] * (free0 * free3)
    cdef double a13 = m.at.m[19] * (free1 * free3)
    cdef double a23 = m.at.m[20] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[21]
    cdef double unit4 = m.inverse_scale[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[24] * (free0 * free4)
    cdef double a14 = m.at.m[25] * (free1 * free4)
    cdef double a24 = m.at.m[26] * (free2 * free4)
    cdef double a34 = m.at.m[27] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[28]
    cdef double unit5 = m.inverse_scale[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[30] * (free0 * free5)
    cdef double a15 = m.at.m[31] * (free1 * free5)
    cdef double a25 = m.at.m[32] * (free2 * free5)
    cdef double a35 = m.at.m[33] * (free3 * free5)
    cdef double a45 = m.at.m[34] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[35]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    a15 -= ratio * a05
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    y3 -= ratio * y0
    a03, f.basis[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    y4 -= ratio * y0
    a04, f.basis[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    y5 -= ratio * y0
    a05, f.basis[5] = ratio, ratio * unit5 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    y2 -= ratio * y1
    a12, f.basis[8] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    y3 -= ratio * y1
    a13, f.basis[9] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    y4 -= ratio * y1
    a14, f.basis[10] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    y5 -= ratio * y1
    a15, f.basis[11] = ratio, ratio * unit5 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    y3 -= ratio * y2
    a23, f.basis[15] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    y4 -= ratio * y2
    a24, f.basis[16] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    y5 -= ratio * y2
    a25, f.basis[17] = ratio, ratio * unit5 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, f.slope[3] = 1 / a33, y3 * unit3
    f.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    y4 -= ratio * y3
    a34, f.basis[22] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    y5 -= ratio * y3
    a35, f.basis[23] = ratio, ratio * unit5 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, f.slope[4] = 1 / a44, y4 * unit4
    f.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    y5 -= ratio * y4
    a45, f.basis[29] = ratio, ratio * unit5 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, f.slope[5] = 1 / a55, y5 * unit5
    f.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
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
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_7(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[7] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[8]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[14] * (free0 * free2)
    cdef double a12 = m.at.m[15] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[16]
    cdef double unit3 = m.inverse_scale[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[21] * (free0 * free3)
    cdef double a13 = m.at.m[22] * (free1 * free3)
    cdef double a23 = m.at.m[23] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[24]
    cdef double unit4 = m.inverse_scale[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[28] * (free0 * free4)
    cdef double a14 = m.at.m[29] * (free1 * free4)
    cdef double a24 = m.at.m[30] * (free2 * free4)
    cdef double a34 = m.at.m[31] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[32]
    cdef double unit5 = m.inverse_scale[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[35] * (free0 * free5)
    cdef double a15 = m.at.m[36] * (free1 * free5)
    cdef double a25 = m.at.m[37] * (free2 * free5)
    cdef double a35 = m.at.m[38] * (free3 * free5)
    cdef double a45 = m.at.m[39] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[40]
    cdef double unit6 = m.inverse_scale[6], free6 = m.held[6] == 0, y6 = m.at.g[6] * free6
    cdef double a06 = m.at.m[42] * (free0 * free6)
    cdef double a16 = m.at.m[43] * (free1 * free6)
    cdef double a26 = m.at.m[44] * (free2 * free6)
    cdef double a36 = m.at.m[45] * (free3 * free6)
    cdef double a46 = m.at.m[46] * (free4 * free6)
    cdef double a56 = m.at.m[47] * (free5 * free6)
    cdef double a66 = 1 if m.held[6] else m.at.m[48]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
    least = min(least, pivot)
    ratio = a01 * inverse
    a11 -= ratio * a01
    a12 -= ratio * a02
    a13 -= ratio * a03
    a14 -= ratio * a04
    a15 -= ratio * a05
    a16 -= ratio * a06
    y1 -= ratio * y0
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    a26 -= ratio * a06
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    a36 -= ratio * a06
    y3 -= ratio * y0
    a03, f.basis[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    a46 -= ratio * a06
    y4 -= ratio * y0
    a04, f.basis[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    a56 -= ratio * a06
    y5 -= ratio * y0
    a05, f.basis[5] = ratio, ratio * unit5 * m.scale[0]
    ratio = a06 * inverse
    a66 -= ratio * a06
    y6 -= ratio * y0
    a06, f.basis[6] = ratio, ratio * unit6 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    a26 -= ratio * a16
    y2 -= ratio * y1
    a12, f.basis[9] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    a36 -= ratio * a16
    y3 -= ratio * y1
    a13, f.basis[10] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    a46 -= ratio * a16
    y4 -= ratio * y1
    a14, f.basis[11] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    a56 -= ratio * a16
    y5 -= ratio * y1
    a15, f.basis[12] = ratio, ratio * unit5 * m.scale[1]
    ratio = a16 * inverse
    a66 -= ratio * a16
    y6 -= ratio * y1
    a16, f.basis[13] = ratio, ratio * unit6 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    a36 -= ratio * a26
    y3 -= ratio * y2
    a23, f.basis[17] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    a46 -= ratio * a26
    y4 -= ratio * y2
    a24, f.basis[18] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    a56 -= ratio * a26
    y5 -= ratio * y2
    a25, f.basis[19] = ratio, ratio * unit5 * m.scale[2]
    ratio = a26 * inverse
    a66 -= ratio * a26
    y6 -= ratio * y2
    a26, f.basis[20] = ratio, ratio * unit6 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, f.slope[3] = 1 / a33, y3 * unit3
    f.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    a46 -= ratio * a36
    y4 -= ratio * y3
    a34, f.basis[25] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    a56 -= ratio * a36
    y5 -= ratio * y3
    a35, f.basis[26] = ratio, ratio * unit5 * m.scale[3]
    ratio = a36 * inverse
    a66 -= ratio * a36
    y6 -= ratio * y3
    a36, f.basis[27] = ratio, ratio * unit6 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, f.slope[4] = 1 / a44, y4 * unit4
    f.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    a56 -= ratio * a46
    y5 -= ratio * y4
    a45, f.basis[33] = ratio, ratio * unit5 * m.scale[4]
    ratio = a46 * inverse
    a66 -= ratio * a46
    y6 -= ratio * y4
    a46, f.basis[34] = ratio, ratio * unit6 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, f.slope[5] = 1 / a55, y5 * unit5
    f.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
    least = min(least, pivot)
    ratio = a56 * inverse
    a66 -= ratio * a56
    y6 -= ratio * y5
    a56, f.basis[41] = ratio, ratio * unit6 * m.scale[5]
    decrement += y5 * inverse * y5
    y5 *= -inverse
    inverse, f.slope[6] = 1 / a66, y6 * unit6
    f.pivot[6] = pivot = 1 if m.held[6] else a66 * unit6 * unit6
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
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef double solve_8(System* m, double* step) noexcept nogil:
    cdef Factor* f = m.factors
    cdef double inverse, pivot, ratio, least = INFINITY, decrement = 0
    cdef double unit0 = m.inverse_scale[0], free0 = m.held[0] == 0, y0 = m.at.g[0] * free0
    cdef double a00 = 1 if m.held[0] else m.at.m[0]
    cdef double unit1 = m.inverse_scale[1], free1 = m.held[1] == 0, y1 = m.at.g[1] * free1
    cdef double a01 = m.at.m[8] * (free0 * free1)
    cdef double a11 = 1 if m.held[1] else m.at.m[9]
    cdef double unit2 = m.inverse_scale[2], free2 = m.held[2] == 0, y2 = m.at.g[2] * free2
    cdef double a02 = m.at.m[16] * (free0 * free2)
    cdef double a12 = m.at.m[17] * (free1 * free2)
    cdef double a22 = 1 if m.held[2] else m.at.m[18]
    cdef double unit3 = m.inverse_scale[3], free3 = m.held[3] == 0, y3 = m.at.g[3] * free3
    cdef double a03 = m.at.m[24] * (free0 * free3)
    cdef double a13 = m.at.m[25] * (free1 * free3)
    cdef double a23 = m.at.m[26] * (free2 * free3)
    cdef double a33 = 1 if m.held[3] else m.at.m[27]
    cdef double unit4 = m.inverse_scale[4], free4 = m.held[4] == 0, y4 = m.at.g[4] * free4
    cdef double a04 = m.at.m[32] * (free0 * free4)
    cdef double a14 = m.at.m[33] * (free1 * free4)
    cdef double a24 = m.at.m[34] * (free2 * free4)
    cdef double a34 = m.at.m[35] * (free3 * free4)
    cdef double a44 = 1 if m.held[4] else m.at.m[36]
    cdef double unit5 = m.inverse_scale[5], free5 = m.held[5] == 0, y5 = m.at.g[5] * free5
    cdef double a05 = m.at.m[40] * (free0 * free5)
    cdef double a15 = m.at.m[41] * (free1 * free5)
    cdef double a25 = m.at.m[42] * (free2 * free5)
    cdef double a35 = m.at.m[43] * (free3 * free5)
    cdef double a45 = m.at.m[44] * (free4 * free5)
    cdef double a55 = 1 if m.held[5] else m.at.m[45]
    cdef double unit6 = m.inverse_scale[6], free6 = m.held[6] == 0, y6 = m.at.g[6] * free6
    cdef double a06 = m.at.m[48] * (free0 * free6)
    cdef double a16 = m.at.m[49] * (free1 * free6)
    cdef double a26 = m.at.m[50] * (free2 * free6)
    cdef double a36 = m.at.m[51] * (free3 * free6)
    cdef double a46 = m.at.m[52] * (free4 * free6)
    cdef double a56 = m.at.m[53] * (free5 * free6)
    cdef double a66 = 1 if m.held[6] else m.at.m[54]
    cdef double unit7 = m.inverse_scale[7], free7 = m.held[7] == 0, y7 = m.at.g[7] * free7
    cdef double a07 = m.at.m[56] * (free0 * free7)
    cdef double a17 = m.at.m[57] * (free1 * free7)
    cdef double a27 = m.at.m[58] * (free2 * free7)
    cdef double a37 = m.at.m[59] * (free3 * free7)
    cdef double a47 = m.at.m[60] * (free4 * free7)
    cdef double a57 = m.at.m[61] * (free5 * free7)
    cdef double a67 = m.at.m[62] * (free6 * free7)
    cdef double a77 = 1 if m.held[7] else m.at.m[63]
    inverse, f.slope[0] = 1 / a00, y0 * unit0
    f.pivot[0] = pivot = 1 if m.held[0] else a00 * unit0 * unit0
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
    a01, f.basis[1] = ratio, ratio * unit1 * m.scale[0]
    ratio = a02 * inverse
    a22 -= ratio * a02
    a23 -= ratio * a03
    a24 -= ratio * a04
    a25 -= ratio * a05
    a26 -= ratio * a06
    a27 -= ratio * a07
    y2 -= ratio * y0
    a02, f.basis[2] = ratio, ratio * unit2 * m.scale[0]
    ratio = a03 * inverse
    a33 -= ratio * a03
    a34 -= ratio * a04
    a35 -= ratio * a05
    a36 -= ratio * a06
    a37 -= ratio * a07
    y3 -= ratio * y0
    a03, f.basis[3] = ratio, ratio * unit3 * m.scale[0]
    ratio = a04 * inverse
    a44 -= ratio * a04
    a45 -= ratio * a05
    a46 -= ratio * a06
    a47 -= ratio * a07
    y4 -= ratio * y0
    a04, f.basis[4] = ratio, ratio * unit4 * m.scale[0]
    ratio = a05 * inverse
    a55 -= ratio * a05
    a56 -= ratio * a06
    a57 -= ratio * a07
    y5 -= ratio * y0
    a05, f.basis[5] = ratio, ratio * unit5 * m.scale[0]
    ratio = a06 * inverse
    a66 -= ratio * a06
    a67 -= ratio * a07
    y6 -= ratio * y0
    a06, f.basis[6] = ratio, ratio * unit6 * m.scale[0]
    ratio = a07 * inverse
    a77 -= ratio * a07
    y7 -= ratio * y0
    a07, f.basis[7] = ratio, ratio * unit7 * m.scale[0]
    decrement += y0 * inverse * y0
    y0 *= -inverse
    inverse, f.slope[1] = 1 / a11, y1 * unit1
    f.pivot[1] = pivot = 1 if m.held[1] else a11 * unit1 * unit1
    least = min(least, pivot)
    ratio = a12 * inverse
    a22 -= ratio * a12
    a23 -= ratio * a13
    a24 -= ratio * a14
    a25 -= ratio * a15
    a26 -= ratio * a16
    a27 -= ratio * a17
    y2 -= ratio * y1
    a12, f.basis[10] = ratio, ratio * unit2 * m.scale[1]
    ratio = a13 * inverse
    a33 -= ratio * a13
    a34 -= ratio * a14
    a35 -= ratio * a15
    a36 -= ratio * a16
    a37 -= ratio * a17
    y3 -= ratio * y1
    a13, f.basis[11] = ratio, ratio * unit3 * m.scale[1]
    ratio = a14 * inverse
    a44 -= ratio * a14
    a45 -= ratio * a15
    a46 -= ratio * a16
    a47 -= ratio * a17
    y4 -= ratio * y1
    a14, f.basis[12] = ratio, ratio * unit4 * m.scale[1]
    ratio = a15 * inverse
    a55 -= ratio * a15
    a56 -= ratio * a16
    a57 -= ratio * a17
    y5 -= ratio * y1
    a15, f.basis[13] = ratio, ratio * unit5 * m.scale[1]
    ratio = a16 * inverse
    a66 -= ratio * a16
    a67 -= ratio * a17
    y6 -= ratio * y1
    a16, f.basis[14] = ratio, ratio * unit6 * m.scale[1]
    ratio = a17 * inverse
    a77 -= ratio * a17
    y7 -= ratio * y1
    a17, f.basis[15] = ratio, ratio * unit7 * m.scale[1]
    decrement += y1 * inverse * y1
    y1 *= -inverse
    inverse, f.slope[2] = 1 / a22, y2 * unit2
    f.pivot[2] = pivot = 1 if m.held[2] else a22 * unit2 * unit2
    least = min(least, pivot)
    ratio = a23 * inverse
    a33 -= ratio * a23
    a34 -= ratio * a24
    a35 -= ratio * a25
    a36 -= ratio * a26
    a37 -= ratio * a27
    y3 -= ratio * y2
    a23, f.basis[19] = ratio, ratio * unit3 * m.scale[2]
    ratio = a24 * inverse
    a44 -= ratio * a24
    a45 -= ratio * a25
    a46 -= ratio * a26
    a47 -= ratio * a27
    y4 -= ratio * y2
    a24, f.basis[20] = ratio, ratio * unit4 * m.scale[2]
    ratio = a25 * inverse
    a55 -= ratio * a25
    a56 -= ratio * a26
    a57 -= ratio * a27
    y5 -= ratio * y2
    a25, f.basis[21] = ratio, ratio * unit5 * m.scale[2]
    ratio = a26 * inverse
    a66 -= ratio * a26
    a67 -= ratio * a27
    y6 -= ratio * y2
    a26, f.basis[22] = ratio, ratio * unit6 * m.scale[2]
    ratio = a27 * inverse
    a77 -= ratio * a27
    y7 -= ratio * y2
    a27, f.basis[23] = ratio, ratio * unit7 * m.scale[2]
    decrement += y2 * inverse * y2
    y2 *= -inverse
    inverse, f.slope[3] = 1 / a33, y3 * unit3
    f.pivot[3] = pivot = 1 if m.held[3] else a33 * unit3 * unit3
    least = min(least, pivot)
    ratio = a34 * inverse
    a44 -= ratio * a34
    a45 -= ratio * a35
    a46 -= ratio * a36
    a47 -= ratio * a37
    y4 -= ratio * y3
    a34, f.basis[28] = ratio, ratio * unit4 * m.scale[3]
    ratio = a35 * inverse
    a55 -= ratio * a35
    a56 -= ratio * a36
    a57 -= ratio * a37
    y5 -= ratio * y3
    a35, f.basis[29] = ratio, ratio * unit5 * m.scale[3]
    ratio = a36 * inverse
    a66 -= ratio * a36
    a67 -= ratio * a37
    y6 -= ratio * y3
    a36, f.basis[30] = ratio, ratio * unit6 * m.scale[3]
    ratio = a37 * inverse
    a77 -= ratio * a37
    y7 -= ratio * y3
    a37, f.basis[31] = ratio, ratio * unit7 * m.scale[3]
    decrement += y3 * inverse * y3
    y3 *= -inverse
    inverse, f.slope[4] = 1 / a44, y4 * unit4
    f.pivot[4] = pivot = 1 if m.held[4] else a44 * unit4 * unit4
    least = min(least, pivot)
    ratio = a45 * inverse
    a55 -= ratio * a45
    a56 -= ratio * a46
    a57 -= ratio * a47
    y5 -= ratio * y4
    a45, f.basis[37] = ratio, ratio * unit5 * m.scale[4]
    ratio = a46 * inverse
    a66 -= ratio * a46
    a67 -= ratio * a47
    y6 -= ratio * y4
    a46, f.basis[38] = ratio, ratio * unit6 * m.scale[4]
    ratio = a47 * inverse
    a77 -= ratio * a47
    y7 -= ratio * y4
    a47, f.basis[39] = ratio, ratio * unit7 * m.scale[4]
    decrement += y4 * inverse * y4
    y4 *= -inverse
    inverse, f.slope[5] = 1 / a55, y5 * unit5
    f.pivot[5] = pivot = 1 if m.held[5] else a55 * unit5 * unit5
    least = min(least, pivot)
    ratio = a56 * inverse
    a66 -= ratio * a56
    a67 -= ratio * a57
    y6 -= ratio * y5
    a56, f.basis[46] = ratio, ratio * unit6 * m.scale[5]
    ratio = a57 * inverse
    a77 -= ratio * a57
    y7 -= ratio * y5
    a57, f.basis[47] = ratio, ratio * unit7 * m.scale[5]
    decrement += y5 * inverse * y5
    y5 *= -inverse
    inverse, f.slope[6] = 1 / a66, y6 * unit6
    f.pivot[6] = pivot = 1 if m.held[6] else a66 * unit6 * unit6
    least = min(least, pivot)
    ratio = a67 * inverse
    a77 -= ratio * a67
    y7 -= ratio * y6
    a67, f.basis[55] = ratio, ratio * unit7 * m.scale[6]
    decrement += y6 * inverse * y6
    y6 *= -inverse
    inverse, f.slope[7] = 1 / a77, y7 * unit7
    f.pivot[7] = pivot = 1 if m.held[7] else a77 * unit7 * unit7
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
    m.least = least
    use_triangle(m, &m.cholesky.solver, ELIMINATION_CUTOFF)
    return decrement if least > DOUBTFUL_PIVOT else NAN


cdef inline double solve_small(System* m, double* step) noexcept nogil:
    """As `factor` without damping, then `solve`. NaN unless M is small and clearly positive definite."""
    if m.cholesky.block_size or m.solver.factor != cholesky_factor:
        return NAN
    elif m.d == 1:
        return solve_1(m, step)
    elif m.d == 2:
        return solve_2(m, step)
    elif m.d == 3:
        return solve_3(m, step)
    elif m.d == 4:
        return solve_4(m, step)
    elif m.d == 5:
        return solve_5(m, step)
    elif m.d == 6:
        return solve_6(m, step)
    elif m.d == 7:
        return solve_7(m, step)
    elif m.d == 8:
        return solve_8(m, step)
    return NAN


# The natural metric through the QR factor of the whitened rows [J r], which keeps twice the digits.

cdef double SPOILT = 1e-3  # Of a gradient's size: far more than rounding makes two passes differ by

cdef struct Qr:
    LinearSolver solver
    bint is_offered     # Whether the model has whitened rows
    double* triangle    # [R z], of d + 1 rows and columns
    double* work        # Three times as large. Both are allocated when first needed.


cdef int prepare_qr(System* m, Arena* arena, plan) except -1:
    m.qr.is_offered, m.qr.solver = plan.has_whitened, m.cholesky.solver
    m.qr.solver.uses_qr, m.qr.solver.factor, m.qr.solver.model_decrease = True, qr_factor, qr_model_decrease
    return 0


cdef bint keeps_gradient(System* m) noexcept nogil:
    """Whether Rᵀz is g. A row far out in a likelihood's tail has a slope but next to no weight, and spoils z."""
    cdef Py_ssize_t n = m.d + 1
    for j in range(m.d):
        slope = 0.0
        for i in range(j + 1):
            slope += m.qr.triangle[i * n + j] * m.qr.triangle[i * n + m.d]
        size = sqrt(m.at.magnitude) + fabs(m.qr.triangle[j * n + j] * m.at.x[j])
        if fabs(slope - m.at.g[j]) > SPOILT * (fabs(m.at.g[j]) + m.scale[j] * size):
            return False
    return True


cdef bint switch_to_qr(System* m) noexcept nogil:
    """Until the next load, if the metric has such a factor."""
    cdef Qr* qr = m.qr
    cdef Py_ssize_t size = (m.d + 1) * (m.d + 1)
    if qr.triangle == NULL:
        qr.triangle = <double*>try_allocate(&(<Owner>m.evaluator.clock.owner).arena, 4 * size * sizeof(double))
        qr.work = qr.triangle + size
    if qr.triangle == NULL:
        m.evaluator.clock.stop = OUT_OF_MEMORY
    elif m.metric == NATURAL and qr.is_offered and not m.solver.uses_qr:
        if run_pass(m.evaluator, WHITENED, m.at.x, NULL, qr.triangle) and all_finite(qr.triangle, size):
            m.solver = &qr.solver if keeps_gradient(m) else m.solver
    return m.solver.uses_qr


cdef double* scaled_triangle(System* m, double damping, const double* weight) noexcept nogil:
    """[R z] of the scaled whitened rows, with rows appended for damping and for what is held."""
    cdef Py_ssize_t i, j, n = m.d + 1, rows = 2 * m.d
    cdef double* triangle = m.qr.work
    cdef double* tile = triangle + n * n
    set_zero(triangle, n * n + n * rows)
    for j in range(n):
        for i in range(min(j + 1, m.d)):
            tile[j * rows + i] = m.qr.triangle[i * n + j] * (m.inverse_scale[j] if j < m.d else 1)
    for j in range(m.d):
        if not may_move(m, j):
            tile[j * rows + m.d + j] = 1
        elif damping:
            tile[j * rows + m.d + j] = min(sqrt(damping) * weight[j] * m.inverse_scale[j], 1e150)
    absorb_rows(triangle, n, tile, rows, rows)
    return triangle


cdef void qr_factor(System* m, double damping, const double* weight) noexcept nogil:
    cdef Py_ssize_t k, n = m.d + 1
    cdef double* triangle = scaled_triangle(m, damping, weight)
    use_triangle(m, &m.qr.solver, 0)
    adopt_triangle(m, triangle, n)
    for k in range(m.d):
        m.factors.slope[k] = triangle[k * n + k] * triangle[k * n + m.d]


cdef double qr_model_decrease(System* m, const double* step) noexcept nogil:
    cdef Py_ssize_t i, n = m.d + 1
    cdef double change, decrease = 0
    for i in range(m.d):
        change = dot(m.qr.triangle + i * n + i, step + i, m.d - i)
        decrease -= change * (m.qr.triangle[i * n + m.d] + 0.5 * change)
    return decrease


# Elimination that takes its doubtful pivots from products with M, for a metric that has no QR factor.
#
# Pivot r is vᵀMv along v = U⁻¹eᵣ, which elimination makes M-orthogonal to the earlier directions. A stored M
# gives it to within ε|v|². A product forms each row's derivative along v first, so that its cancellation is
# not squared, and gives it as well as QR would. This is Gram-Schmidt in M, started from the rough factor.
#
# A column of the factor is a stage. Groups do not meet, so one product serves a stage of all of them.

cdef double SOUND_PIVOT = 1e-4      # Above it, |v| is too small to matter unless an earlier pivot was doubtful.
cdef double ZERO_PIVOT = (1000 * DBL_EPSILON) ** 2  # Times |v|²: what rounding leaves of a product's zero
cdef double UNSEEN_PIVOT = 1e-12    # Times |v|²: a smaller one may be the rounding error of a sum, or of x.
cdef double JIGGLE = 16 * DBL_EPSILON   # A relative change in x that is as good as none
cdef double STEADY = 1.0 / 32       # The relative change in a real pivot that a jiggle may cause

cdef enum:
    MOST_ROUNDS = 6     # Of products for a stage. Each gains at least three digits.
    JIGGLES = 3         # Rounding error is steady through them once in some thousands of times.

cdef struct Reorthogonalised:
    LinearSolver solver
    double damping
    const double* weight
    Point jiggled
    double* length      # |v|² of each row of the factor, in the scaled parameters
    double* curvature   # vᵀMv of each row of the stage, less its part along the earlier directions
    double* overlap     # That part


cdef int prepare_reorthogonalised(System* m, Arena* arena, plan) except -1:
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef Py_ssize_t n = m.d if plan.stores_metric else 0
    o.length, o.curvature, o.overlap = doubles(arena, n), doubles(arena, n), doubles(arena, n)
    o.solver = m.cholesky.solver
    o.solver.factor, o.solver.refine, o.solver.multiply = reorthogonalised_factor, NULL, iterative_multiply
    return allocate_point(&o.jiggled, arena, m.evaluator.space, 0)


cdef void find_directions(System* m, Py_ssize_t stage) noexcept nogil:
    """Put the sum of the stage's v in `vector`, and set their lengths."""
    cdef Cholesky* c = m.cholesky
    y, length = m.factors.y, m.reorthogonalised.length
    for r in range(m.d):
        y[r] = c.diagonal[r] == stage and may_move(m, c.order[r])
        if c.diagonal[r] == stage:
            length[r] = 0
    substitute_back(m, y, m.vector)
    for r in range(m.d):
        if c.diagonal[r] <= stage:
            length[row_of(c, r, stage)] += y[r] * y[r]


cdef bint measure_stage(System* m, Py_ssize_t stage, const double* x, double size) noexcept nogil:
    """Set its curvatures and overlaps at x, from a product with `size` times v. False if that fails.

    For each earlier row, `y` is left with the multiple of its direction that v still holds.
    """
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    y, pivot = m.factors.y, m.factors.pivot
    find_directions(m, stage)
    rescale(m.vector, size, m.d)
    if not run_pass(m.evaluator, PRODUCT_WITH[m.metric], x, m.vector, m.product):
        return False
    for j in range(m.d):
        if not may_move(m, j):
            m.product[j] = 0
        elif o.damping:
            m.product[j] += o.damping * o.weight[j] * (o.weight[j] * m.vector[j])
    rescale(m.product, 1 / size, m.d)
    substitute_until(m, m.product, y, stage)
    for r in range(m.d - 1, -1, -1):
        if c.diagonal[r] == stage:
            o.curvature[r], o.overlap[r] = y[r], 0
        elif c.diagonal[r] < stage:
            multiple, own = y[r] / pivot[r] if pivot[r] else 0, row_of(c, r, stage)
            o.curvature[own] -= multiple * y[r]
            o.overlap[own] += fabs(multiple * y[r])
            y[r] = multiple
    return all_finite(m.product, m.d)


cdef inline bint is_below(System* m, Py_ssize_t r, double limit) noexcept nogil:
    """Whether the row's diagonal entry is, per unit of |v|²."""
    return fabs(diagonal_of(m, r)[0]) < limit * m.reorthogonalised.length[r]


cdef bint has_doubtful_pivot(System* m, Py_ssize_t stage) noexcept nogil:
    cdef bint small = False
    for r in range(m.d):
        if m.cholesky.diagonal[r] == stage:
            m.reorthogonalised.length[r] = 1
            small |= is_below(m, r, SOUND_PIVOT)
    if small:
        find_directions(m, stage)
    for r in range(m.d if small else 0):
        if m.cholesky.diagonal[r] == stage and is_below(m, r, DOUBTFUL_PIVOT):
            return True
    return False


cdef bint orthogonalise_stage(System* m, Py_ssize_t stage) noexcept nogil:
    """Correct its column of U and its diagonal entries, until those are not differences of larger numbers."""
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef bint settled
    for attempt in range(MOST_ROUNDS):
        if not measure_stage(m, stage, m.at.x, 1):
            return False
        settled = True
        for r in range(m.d):
            if c.diagonal[r] < stage:
                m.factors.basis[r * c.width + stage] += m.factors.y[r]
            elif c.diagonal[r] == stage and may_move(m, c.order[r]):
                diagonal_of(m, r)[0] = o.curvature[r]
                settled &= o.overlap[r] <= max(fabs(o.curvature[r]), ZERO_PIVOT * o.length[r])
                if is_below(m, r, ZERO_PIVOT):
                    diagonal_of(m, r)[0] = 0
        if settled:
            break
    return True


cdef void drop_unsteady_pivots(System* m, Py_ssize_t stage) noexcept nogil:
    """Zero those that change with the rounding of x and v.

    A Hessian's curvature along a bent valley is such a one, as is any that cancels only in a sum over rows.
    """
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef bint suspect, measured
    for turn in range(JIGGLES):
        suspect = False
        for r in range(m.d):
            suspect |= m.cholesky.diagonal[r] == stage and diagonal_of(m, r)[0] != 0 and is_below(m, r, UNSEEN_PIVOT)
            m.vector[r] = JIGGLE * may_move(m, r) * pseudorandom((turn + 1) * m.d + r) * m.at.coordinates[r]
        if not suspect:
            return
        plus(m.evaluator.space, &o.jiggled, m.at, 1, m.vector, NULL)
        measured = measure_stage(m, stage, o.jiggled.x, pseudorandom(turn))
        for r in range(m.d):
            if m.cholesky.diagonal[r] == stage and is_below(m, r, UNSEEN_PIVOT):
                pivot = diagonal_of(m, r)
                if not (measured and fabs(o.curvature[r] - pivot[0]) <= STEADY * fabs(pivot[0])):
                    pivot[0] = 0


cdef void reorthogonalised_factor(System* m, double damping, const double* weight) noexcept nogil:
    cdef Cholesky* c = m.cholesky
    cdef Reorthogonalised* o = m.reorthogonalised
    cdef Factor* f = m.factors
    cdef bint regained, stale = False  # Whether the stored entries lack what a regained pivot takes from them
    use_triangle(m, &o.solver, ZERO_PIVOT)
    fill_scaled(m, f.basis, damping, weight)
    o.damping, o.weight, m.least = damping, weight, INFINITY
    for stage in range(c.width):
        if stale or has_doubtful_pivot(m, stage):
            if not orthogonalise_stage(m, stage):
                cholesky_factor(m, damping, weight)
                return
            drop_unsteady_pivots(m, stage)
        regained = False
        for r in range(m.d):
            if c.diagonal[r] != stage:
                continue
            if is_below(m, r, DOUBTFUL_PIVOT) and (stale or diagonal_of(m, r)[0] != 0):
                # The rest of its row is rounding error. The later stages' products will fill it in.
                set_zero(diagonal_of(m, r) + 1, c.width - stage - 1)
                regained = True
            m.least = min(m.least, eliminate_row(m, r))
        stale |= regained
    substitute_forward(m, m.at.g, f.slope)
    for r in range(m.d):  # A long null direction magnifies the gradient's rounding error.
        if f.pivot[r] == 0 and fabs(f.slope[r]) <= m.summation_noise * sqrt(o.length[r]):
            f.slope[r] = 0


cdef void refine_by_products(System* m, double damping, const double* weight) noexcept nogil:
    """Until the next load, if the metric has products. The outer product need only lead near the minimum."""
    if OUTPUT[PRODUCT_WITH[m.metric]] == GIVES_PRODUCT and m.metric != OUTER_PRODUCT:
        reorthogonalised_factor(m, damping, weight)
    else:
        cholesky_factor(m, damping, weight)


cdef double* take_root(System* m) noexcept nogil:
    """Turn UᵀDU into the R, laid out like U, whose RᵀR is M itself. A row without positive curvature is zero."""
    cdef Cholesky* c = m.cholesky
    for r in range(m.d):
        row, pivot = m.factors.basis + r * c.width, m.factors.pivot[r]
        root = sqrt(pivot) if pivot > m.cutoff and may_move(m, c.order[r]) else 0
        set_zero(row, c.diagonal[r])
        row[c.diagonal[r]] = 1
        for column in range(c.diagonal[r], c.width):
            j = c.order[row_of(c, r, column)]
            row[column] = row[column] * root * m.scale[j] if may_move(m, j) else 0
    return m.factors.basis


# A dense M diagonalised, where elimination is not accurate enough: by the SVD of its QR factor if it has one.

cdef double BLURRED_EIGENVALUE = 1e-11  # A smaller one of a stored M has fewer than four digits.

cdef enum:
    LARGEST_ROTATED = 16  # Larger matrices are diagonalised by LAPACK.
    LARGEST_DIAGONALISED = 2000

cdef struct Spectral:
    LinearSolver solver     # By eigenvalues
    LinearSolver by_svd


cdef int prepare_spectral(System* m, Arena* arena, plan) except -1:
    cdef Spectral* s = m.spectral
    s.solver, s.by_svd = m.cholesky.solver, m.qr.solver
    s.solver.refine = s.by_svd.refine = NULL
    s.solver.null_part = s.by_svd.null_part = spectral_null_part
    return 0


cdef void refine_dense(System* m, double damping, const double* weight) noexcept nogil:
    if damping:  # It removes the null space, so that a triangle is enough.
        if not m.solver.uses_qr and switch_to_qr(m):
            qr_factor(m, damping, weight)
        elif not m.solver.uses_qr and m.least > -DOUBTFUL_PIVOT:
            refine_by_products(m, damping, weight)
        return
    switch_to_qr(m)
    if not m.evaluator.clock.stop:
        decompose(m)
        if not m.solver.uses_qr and fabs(m.least) < BLURRED_EIGENVALUE:
            resolve_eigenvalues(m)


cdef void decompose(System* m) noexcept nogil:
    cdef double largest = 0, rounding
    m.factors.to_basis, m.factors.from_basis = to_eigenvectors, from_eigenvectors
    if m.solver.uses_qr:
        m.solver, rounding = &m.spectral.by_svd, ((1000 + 10 * m.d) * DBL_EPSILON) ** 2
        factor_by_svd(m)
    else:
        m.solver, rounding = &m.spectral.solver, (32 + m.d) * DBL_EPSILON
        factor_by_eigenvalues(m)
    m.least = INFINITY
    for i in range(m.d):
        m.least, largest = min(m.least, m.factors.pivot[i]), max(largest, fabs(m.factors.pivot[i]))
    m.cutoff = (largest or 1) * rounding


cdef void resolve_eigenvalues(System* m) noexcept nogil:
    """Tell small ones from zeros by products. If all are zeros, the eigenvectors stay: they give the shortest step."""
    cdef Py_ssize_t blurred = 0, zeros = 0
    cdef double cutoff = m.cutoff
    for r in range(m.d):
        if fabs(m.factors.pivot[r]) < BLURRED_EIGENVALUE:
            blurred, cutoff = blurred + 1, max(cutoff, fabs(m.factors.pivot[r]))
    refine_by_products(m, 0, NULL)
    for r in range(m.d):
        zeros += m.factors.pivot[r] == 0
    if m.solver != &m.reorthogonalised.solver:
        decompose(m)
    elif zeros >= blurred:
        decompose(m)
        m.cutoff = cutoff


cdef void factor_by_svd(System* m) noexcept nogil:
    cdef Factor* f = m.factors
    cdef Py_ssize_t i, d = m.d
    cdef double* a = scaled_triangle(m, 0, NULL)
    if d > LARGEST_ROTATED:
        lapack_orthogonalise(m, a)
    else:
        orthogonalise(a, d)
    for i in range(d):
        f.pivot[i] = dot(a, a, d)
        set_multiple(f.basis + i * d, 1 / sqrt(f.pivot[i]) if f.pivot[i] else 0, a, d)
        f.slope[i] = sqrt(f.pivot[i]) * a[d]
        a += d + 1


cdef void lapack_orthogonalise(System* m, double* a) noexcept with gil:
    with <Owner>m.evaluator.clock.owner:
        rows = view_of(a, m.d * (m.d + 1)).reshape(m.d, m.d + 1)
        left, singular, right = numpy.linalg.svd(rows[:, :m.d])
        rows[:, :m.d], rows[:, m.d] = singular[:, None] * right, rows[:, m.d] @ left


cdef void factor_by_eigenvalues(System* m) noexcept nogil:
    cdef Py_ssize_t i, j, d = m.d
    cdef double* a = m.qr.work
    fill_scaled(m, a, 0, NULL)
    if balance(m, a):
        fill_scaled(m, a, 0, NULL)
    for i in range(d):
        for j in range(i):
            a[i * d + j] = a[j * d + i]
    if d > LARGEST_ROTATED:
        lapack_diagonalise(m, a)
    else:
        diagonalise(a, d, m.factors.pivot, m.factors.basis)
    to_eigenvectors(m, m.at.g, m.factors.slope)


cdef void lapack_diagonalise(System* m, double* a) noexcept with gil:
    with <Owner>m.evaluator.clock.owner:
        matrix = numpy.nan_to_num(view_of(a, m.d * m.d).reshape(m.d, m.d), posinf=1e150, neginf=-1e150)
        view_of(m.factors.pivot, m.d)[:], columns = numpy.linalg.eigh(matrix)
        view_of(m.factors.basis, m.d * m.d)[:] = columns.T.ravel()


cdef bint balance(System* m, const double* scaled) noexcept nogil:
    """Enlarge the scales where an indefinite matrix's diagonal is dwarfed by the rest. False if nowhere."""
    cdef bint changed = False
    for i in range(m.d):
        largest = 0
        for j in range(m.d):
            largest = max(largest, fabs(scaled[min(i, j) * m.d + max(i, j)]))
        if largest > 100:
            m.scale[i] *= sqrt(largest)
            m.inverse_scale[i], changed = 1 / m.scale[i], True
    return changed


cdef void to_eigenvectors(System* m, const double* gradient, double* y) noexcept nogil:
    for r in range(m.d):
        m.product[r] = gradient[r] * m.inverse_scale[r]
    for r in range(m.d):
        y[r] = dot(m.factors.basis + r * m.d, m.product, m.d)


cdef void from_eigenvectors(System* m, double* y, double* step) noexcept nogil:
    set_zero(step, m.d)
    for r in range(m.d):
        axpy(step, y[r], m.factors.basis + r * m.d, m.d)
    for r in range(m.d):
        step[r] *= m.inverse_scale[r]


cdef bint spectral_null_part(System* m, double* v) noexcept nogil:
    """The singular vectors of zero are not accurate, so the others are taken away."""
    cdef Factor* f = m.factors
    if not scale_if_singular(m, v):
        return False
    for r in range(m.d):
        if fabs(f.pivot[r]) > m.cutoff:
            axpy(v, -dot(f.basis + r * m.d, v, m.d), f.basis + r * m.d, m.d)
    for r in range(m.d):
        v[r] *= m.inverse_scale[r]
    return True


cdef bint has_eigenvalue_within(System* m, double limit) noexcept nogil:
    """Of zero. False unless M has been diagonalised."""
    for r in range(m.d if m.solver.null_part == spectral_null_part else 0):
        if fabs(m.factors.pivot[r]) < limit:
            return True
    return False


# A metric that is known only through its products with vectors.

cdef double NO_CURVATURE = 1e-14  # The rounding error of the scaled M along a direction

cdef struct ConjugateGradient:
    LinearSolver solver
    bint has_diagonal       # Whether the model has a pass for the natural metric's diagonal
    double damping
    const double* weight
    double* residual
    double* direction


cdef int prepare_conjugate_gradient(System* m, Arena* arena, plan) except -1:
    cdef ConjugateGradient* c = m.conjugate_gradient
    c.has_diagonal, c.residual, c.direction = plan.has_diagonal, doubles(arena, m.d), doubles(arena, m.d)
    c.solver = LinearSolver(
        is_iterative=True, uses_qr=False, load=iterative_load, multiply=iterative_multiply,
        model_decrease=decrease_by_product, factor=iterative_factor, refine=NULL, solve=iterative_solve,
        least_pivot=iterative_least_pivot, least_direction=iterative_least_direction,
        null_part=iterative_null_part, inverse_form=NULL, selected_inverse=NULL,
    )
    return 0


cdef void iterative_multiply(System* m, const double* v, double* out) noexcept nogil:
    set_zero(out, m.d)
    run_pass(m.evaluator, PRODUCT_WITH[m.metric], m.at.x, v, out)


cdef void iterative_load(System* m) noexcept nogil:
    """Without a pass for the diagonal, one product gives each array a common scale."""
    if m.metric == NATURAL and m.conjugate_gradient.has_diagonal:
        run_pass(m.evaluator, NATURAL_DIAGONAL, m.at.x, NULL, m.scale)
        return
    for k in range(m.evaluator.variables):
        start = m.evaluator.offset[k]
        n = m.evaluator.offset[k + 1] - start
        set_zero(m.vector, m.d)
        for j in range(start, start + n):
            m.vector[j] = copysign(1, pseudorandom(j))
        iterative_multiply(m, m.vector, m.product)
        typical = sqrt(dot(m.product + start, m.product + start, n) / n)
        for j in range(start, start + n):
            m.scale[j] = typical


cdef void iterative_factor(System* m, double damping, const double* weight) noexcept nogil:
    m.conjugate_gradient.damping, m.conjugate_gradient.weight = damping, weight


cdef double iterative_solve(System* m, Accuracy accuracy, double* step) noexcept nogil:
    set_multiple(m.conjugate_gradient.residual, -1, m.at.g, m.d)
    return iterate(m, accuracy, 4 * m.d + 20, step)


cdef double iterative_least_pivot(System* m, double sought) noexcept nogil:
    cdef ConjugateGradient* c = m.conjugate_gradient
    if not m.least < sought:
        for j in range(m.d):
            c.residual[j] = -pseudorandom(j) * m.scale[j]
        m.summation_noise = c.damping = 0
        iterate(m, Accuracy(1e-4, 0, INFINITY), min(2 * m.d, 50), m.factors.y)
    return m.least


cdef void iterative_least_direction(System* m, double* out) noexcept nogil:
    copy(out, m.conjugate_gradient.direction, m.d)


cdef bint iterative_null_part(System* m, double* v) noexcept nogil:
    return False


cdef double reach(
    const double* weight, const double* x, const double* p, double radius, Py_ssize_t n
) noexcept nogil:
    """The multiple of p that takes x to the weighted radius."""
    cdef double pp = 0, xp = 0, room = radius * radius
    for j in range(n):
        pp += (weight[j] * p[j]) * (weight[j] * p[j])
        xp += (weight[j] * x[j]) * (weight[j] * p[j])
        room -= (weight[j] * x[j]) * (weight[j] * x[j])
    return (sqrt(xp * xp + pp * max(room, 0)) - xp) / pp


cdef double iterate(System* m, Accuracy accuracy, Py_ssize_t products, double* step) noexcept nogil:
    """Solve for the right side in `residual`, with M's diagonal as preconditioner. Gives the decrement.

    It ends at a direction without positive curvature, which `least_direction` then gives.
    """
    cdef ConjugateGradient* c = m.conjugate_gradient
    cdef Py_ssize_t j, iteration, d = m.d
    weight, residual, p = c.weight, c.residual, c.direction
    cdef double size, first = 0, previous = INFINITY, curvature, length, limit, decrement = 0, forcing
    set_zero(step, d)
    set_zero(p, d)
    m.least, m.truncated, m.guessed = INFINITY, False, False
    for iteration in range(products):
        for j in range(d):
            m.vector[j] = residual[j] * m.inverse_scale[j] * m.inverse_scale[j]
        size = dot(m.vector, residual, d)
        first = first or size
        forcing = accuracy.forcing if decrement > accuracy.decisive else min(accuracy.forcing, 1e-5)
        if size <= forcing * forcing * first or (iteration and size <= 1e-2 * m.summation_noise**2):
            return decrement
        axpy(m.vector, size / previous, p, d)
        copy(p, m.vector, d)
        previous = size
        iterative_multiply(m, p, m.product)
        for j in range(d if c.damping else 0):
            m.product[j] += c.damping * weight[j] * weight[j] * p[j]
        curvature, length = dot(p, m.product, d), weighted_norm(m.scale, p, d)
        if m.evaluator.clock.stop or not isfinite(curvature):
            break
        m.least = min(m.least, curvature / length / length)
        if m.least <= NO_CURVATURE and not (m.signed and m.least < -NO_CURVATURE):
            if m.least < -NO_CURVATURE or sqrt(size) > m.summation_noise + 1e-10 * sqrt(first):
                m.guessed = m.least >= -NO_CURVATURE
                length = size / max(fabs(curvature), NO_CURVATURE * length * length)
                if accuracy.radius < INFINITY:
                    length = min(length, reach(weight, step, p, accuracy.radius, d))
                axpy(step, length, p, d)
                decrement += length * size
            rescale(p, 1 / weighted_norm(m.scale, p, d), d)
            return decrement
        length = size / curvature
        limit = reach(weight, step, p, accuracy.radius, d) if accuracy.radius < INFINITY else INFINITY
        axpy(step, min(length, limit), p, d)
        decrement += length * size
        if length > limit:
            break
        axpy(residual, -length, m.product, d)
    else:
        if size <= 1e-4 * first:
            return decrement
    m.truncated = True
    return decrement


# Coordinates in which a stored metric, made positive definite, is the identity.

cdef void factor_definite(System* m, double* weight) noexcept nogil:
    """Of M + weight², with the weights raised as far as that needs."""
    cdef double share = sqrt(ELIMINATION_CUTOFF)
    m.solver.factor(m, 1, weight)
    while m.least <= m.cutoff and share < 1 / DOUBTFUL_PIVOT:
        for j in range(m.d):
            weight[j] = max(weight[j], share * m.scale[j])
        m.solver.factor(m, 1, weight)
        share *= 4


cdef void whiten(System* m, const double* gradient, double* out) noexcept nogil:
    m.factors.to_basis(m, gradient, out)
    for r in range(m.d):
        out[r] /= sqrt(m.factors.pivot[r])


cdef void unwhiten(System* m, const double* y, double* step) noexcept nogil:
    for r in range(m.d):
        m.factors.y[r] = y[r] / sqrt(m.factors.pivot[r])
    m.factors.from_basis(m, m.factors.y, step)


cdef void solve_semidefinite(double* a, Py_ssize_t n) noexcept nogil:
    """Turn the last column of the n rows [A b] into A⁻¹b. It is very long along a direction that A lacks."""
    cdef double least = DBL_MIN
    for i in range(n):
        least = max(least, DBL_EPSILON * a[i * (n + 2)])
    for i in range(n):
        row = a + i * (n + 1)
        rescale(row + i, 1 / max(row[i], least), n + 1 - i)
        for k in range(n):
            if k != i:
                axpy(a + k * (n + 1) + i + 1, -a[k * (n + 1) + i], row + i + 1, n - i)


# The state of a solve, and what every driver does with it. Each driver keeps its own in its file.

cdef double RESOLUTION = 1e-12      # Of the reference: smaller changes of f mean nothing to a user.
cdef double NOISE_MARGIN = 16       # Rounding errors are estimated only roughly.
cdef double HALF_THE_DIGITS = 1.5e-8
cdef double BLURRED_FALL = 1e-10    # Of the reference: the slopes at both ends give a smaller one more digits.
cdef double SUM_ROUNDING = 100 * DBL_EPSILON  # Of a gradient's sum over many rows

cdef struct Problem:
    int method_pass         # The pass that the method's `direction` reads
    int first_metric        # The metric with which `converge` begins
    bint stores_metric      # Whether `converge` forms it
    bint keeps_metric       # Whether the answer holds it
    bint predicts           # Whether there is a natural metric
    bint squares            # Whether f is a sum of squares
    bint likelihood         # Whether f has the units of a log-likelihood
    bint linear             # Whether f is quadratic
    char* amplitude         # Whether each parameter enters the predictions linearly
    double pieces           # The number of fᵢ

cdef struct Scales:  # Of f and of its errors
    double first_value
    double first_extent     # The length of x in the metric, at the first Newton step
    double reference        # The size of f against which the decrement is measured
    double floor            # The decrement that rounding alone would give
    double noise            # The rounding error of f
    double hidden_noise     # As measured, where it is more than can be foreseen

cdef struct Step:
    double* direction
    double rate             # The multiple of it to try, or that was taken
    double* taken           # From `here` to `trial`
    bint clipped            # Whether a bound cut it
    double decrease         # Of f, by the last move

cdef struct Solve:
    Evaluator* evaluator
    Clock* clock
    Space space
    Py_ssize_t d            # The space's tangent size
    Problem problem
    Bounds bounds
    double tol
    Py_ssize_t max_iter
    bint observed           # Whether Python is told of each iterate

    Point start, here
    Point trial             # After a move, the point that was left
    Point spare
    Py_ssize_t iterations
    int metric
    System system
    Scales scales
    Step step

    Method* method
    Method* opening         # NULL, or the method to begin with if the Hessian is indefinite
    Newton* newton
    TrustRegion* region
    Certificate* certificate
    Bundle* bundle
    Solve* second
    bint is_second          # Whether this is one, which wants only f


cdef inline double travel(Solve* s, Py_ssize_t j) noexcept nogil:
    return minus(s.space, &s.here, &s.start, j)


cdef inline double size_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """A length that is natural to parameter j, even if its estimate is zero."""
    return max(fabs(s.here.coordinates[j]), fabs(travel(s, j)))


cdef inline double span_of(Solve* s, Py_ssize_t j) noexcept nogil:
    """As `size_of`. A parameter that started at zero may have shown no size, and 1 then stands in."""
    return size_of(s, j) if s.start.coordinates[j] else max(size_of(s, j), 1)


cdef inline double natural_length(Solve* s, Py_ssize_t j) noexcept nogil:
    """How far parameter j alone must move to change f by the reference. 0 if the metric cannot say."""
    return sqrt(s.scales.reference + s.scales.noise / HALF_THE_DIGITS) / s.system.scale[j] if s.system.scale[j] else 0


cdef inline double resolution(Solve* s) noexcept nogil:
    """The least change of f that counts."""
    return RESOLUTION * s.scales.reference + NOISE_MARGIN * s.scales.noise


cdef inline bint has_own_unit(Solve* s) noexcept nogil:
    """Whether a change of ½ in f is one standard error, however small f is."""
    return s.problem.likelihood and not s.problem.squares


cdef inline double unit_of_f(Solve* s) noexcept nogil:
    """The decrement of a step of one standard error, or what stands for that."""
    return 1 if has_own_unit(s) else s.scales.reference / s.problem.pieces


cdef inline double fall_so_far(Solve* s) noexcept nogil:
    return s.scales.first_value - s.here.f


cdef inline bint has_faded(Solve* s) noexcept nogil:
    """Whether f has shrunk to rounding error, next to what it was."""
    return s.here.magnitude < RESOLUTION**2 * fall_so_far(s)


cdef inline bint is_perfect(Solve* s) noexcept nogil:
    """Nothing is lower than a sum of squares of zero."""
    return s.problem.squares and s.here.f <= resolution(s)


cdef inline int pass_of(Solve* s, int metric) noexcept nogil:
    return metric if s.problem.stores_metric else GRADIENT


cdef inline bint measure_step(Solve* s) noexcept nogil:
    """From `here` to `trial`. False if that is no move."""
    cdef bint moved = False
    for j in range(s.d):
        s.step.taken[j] = minus(s.space, &s.trial, &s.here, j)
        moved |= s.step.taken[j] != 0
    return moved


cdef bint place_trial(Solve* s, double length, const double* direction) noexcept nogil:
    """Put `trial` along a direction, projected on the bounds. False if that is no move."""
    s.step.clipped = plus(s.space, &s.trial, &s.here, length, direction, &s.bounds)
    return measure_step(s)


cdef double first_bound(Solve* s, const double* direction) noexcept nogil:
    """The multiple of a direction that just reaches the nearest bound ahead."""
    cdef double length = INFINITY, bound
    for j in range(s.d if s.bounds.any else 0):
        if direction[j] and not leaves_bounds(&s.bounds, s.here.coordinates, j, direction[j]):
            bound = s.bounds.high[j] if direction[j] > 0 else s.bounds.low[j]
            length = min(length, (bound - s.here.coordinates[j]) / direction[j])
    return length * (1 + 4 * DBL_EPSILON)


cdef inline void report(Solve* s) noexcept nogil:
    if s.observed and not s.clock.stop:
        call_observer(s)


cdef void call_observer(Solve* s) noexcept with gil:
    cdef Workspace owner = <Workspace>s.clock.owner
    with owner:
        x, gradient = view_of(s.here.x, s.space.size).copy(), view_of(s.here.g, s.d).copy()
        if owner.observer(s.iterations, x, s.here.f, gradient):
            atomic_store(&s.clock.stop, STOPPED)


cdef inline bint evaluate_trial(Solve* s) noexcept nogil:
    if all_finite(s.trial.x, s.space.size):
        return evaluate_point(s.evaluator, s.here.name, &s.trial)
    s.trial.f = INFINITY
    return False


cdef double trial_decrease(Solve* s) noexcept nogil:
    """How much lower f is at `trial`. Where rounding hides that, the slopes at both ends tell."""
    cdef double decrease = s.here.f - s.trial.f, blur = s.scales.noise + BLURRED_FALL * s.scales.reference, by_slopes
    if fabs(decrease) > blur:
        return decrease
    by_slopes = -0.5 * (dot(s.here.g, s.step.taken, s.d) + dot(s.trial.g, s.step.taken, s.d))
    return by_slopes if fabs(by_slopes) <= 2 * blur or decrease == 0 else decrease


cdef inline void move(Solve* s) noexcept nogil:
    s.here, s.trial = s.trial, s.here
    s.iterations += 1
    report(s)


cdef void estimate_scales(Solve* s, double extent) noexcept nogil:
    """Find the scales of f and of its errors. `extent` is the length of x in the metric."""
    cdef double magnitude = 2 * s.here.magnitude, root = sqrt(magnitude)
    s.scales.reference = magnitude
    if s.problem.likelihood:
        s.scales.reference = max(min(magnitude, s.problem.pieces), 1.0 if has_own_unit(s) else 0.0)
    elif not s.problem.squares:  # A constant added to f must not loosen the test.
        s.scales.reference = min(magnitude, 2 * max(fall_so_far(s), 0))
    s.scales.floor = (DBL_EPSILON * (root + extent)) ** 2
    s.scales.noise = 2 * DBL_EPSILON * root * (root + extent) + s.scales.floor + s.scales.hidden_noise
    s.system.summation_noise = SUM_ROUNDING * root


cdef bint use_metric(Solve* s, int metric) noexcept nogil:
    """Work in this metric from here on, if it is finite here."""
    cdef int name = pass_of(s, metric)
    if s.here.name != name:
        copy_point(s.space, &s.trial, &s.here)
        if not evaluate_point(s.evaluator, name, &s.trial):
            return False
        s.here, s.trial = s.trial, s.here
    s.metric, s.newton.last_decrement = metric, 0
    return True


# What a file of methods/ supplies, and the step in a metric that several share.

cdef enum:
    LM_MARQUARDT
    LM_IDENTITY

cdef struct LmOptions:
    double damping, scaling

cdef struct Method:
    # A method with a `direction` approaches the minimum by line searches; `converge` then finishes.
    # One without is `converge` itself, in its own metric.
    void (*direction)(Solve*) noexcept nogil    # Sets the step's direction, and the rate to try first
    void (*update)(Solve*) noexcept nogil       # Learns from the step taken and from the gradient at `trial`
    void (*bare_step)(Solve*) noexcept nogil    # Sets the direction for `step`, where that differs
    Py_ssize_t memory_size  # Doubles kept between steps. The first is zero until there is something in them.
    double wolfe_curvature  # A line search ends when the slope has fallen by this factor.
    double fixed_rate       # In place of a line search, unless NaN
    bint has_line_search    # In a bare step
    bint has_trust_region   # In `converge`
    bint unscaled           # Whether that region is a ball in the parameters' own units
    LmOptions lm
    double* memory
    double* gradient        # With zeros for what is held
    double* work


cdef Method* new_method(Arena* arena, recipe, Py_ssize_t d) except NULL:
    cdef Method* method = <Method*>allocate(arena, sizeof(Method))
    method.fixed_rate = NAN
    if recipe.template == "lm":
        method.lm = recipe.options
        define_lm(method, d)
    else:
        raise KeyError(recipe.template)
    method.memory, method.gradient = doubles(arena, method.memory_size + 1), doubles(arena, d)
    method.work = doubles(arena, d)
    return method


cdef double solve_metric(Solve* s, int metric, double damping, bint unscaled) noexcept nogil:
    """direction = -(M + damping·D)⁻¹g, where D is M's diagonal or the identity. Gives the decrement."""
    cdef System* m = &s.system
    cdef double forcing = FULL_ACCURACY if m.signed else LOOSEST_FORCING
    # Estimating the scales takes passes, and they need not be exact.
    if s.here.name == metric or s.iterations & 3 == 0 or m.signed:
        load_system(m, &s.here, metric, s.bounds.held)
    else:
        leave_out_held(m)
    for j in range(s.d):
        s.method.work[j] = 1 if unscaled else m.scale[j]
    m.solver.factor(m, damping, s.method.work)
    if damping == 0 and is_doubtful(m):
        m.solver.refine(m, 0, NULL)
    if m.solver.is_iterative and s.iterations:  # Ever more accurately, for superlinear convergence
        forcing = min(forcing, sqrt(sqrt(fabs(s.step.decrease) / (fabs(fall_so_far(s)) or 1))))
    return m.solver.solve(m, Accuracy(max(forcing, FULL_ACCURACY), 0, INFINITY), s.step.direction)


# A search along a direction, projected on the bounds, for a point that meets the strong Wolfe conditions.

cdef double SUFFICIENT_DECREASE = 1e-4
cdef double LOOSE_SEARCH = 0.9, CLOSE_SEARCH = 0.1  # The usual shares of the slope at which a search ends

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
    if not s.step.clipped:
        return dot(s.trial.g, s.step.direction, s.d)
    for j in range(s.d):
        if not is_on_bound(&s.bounds, s.trial.coordinates, j):
            slope += s.trial.g[j] * s.step.direction[j]
    return slope


cdef bint search_line(Solve* s, double slope, double curvature) noexcept nogil:
    """Leave a lower point in `trial`, and its multiple of `direction` in `rate`. False if none was found."""
    cdef Sample best = Sample(0, 0, slope), before = best, beyond = Sample(INFINITY, INFINITY, 0), sample
    cdef double length = s.step.rate, bound = first_bound(s, s.step.direction), expected
    cdef int attempt, refinements = 0
    for attempt in range(100):
        if not place_trial(s, length, s.step.direction):
            if beyond.length < INFINITY:
                break
            length *= 100
            continue
        sample = Sample(length, INFINITY, 0)
        expected = dot(s.here.g, s.step.taken, s.d) if s.step.clipped else length * slope
        if expected < 0 and evaluate_trial(s):
            sample.change, sample.slope = -trial_decrease(s), trial_slope(s)
        if s.clock.stop:
            return False
        if sample.change > SUFFICIENT_DECREASE * expected or sample.change >= best.change:
            beyond = sample
            if -length * slope < 1e-3 * s.scales.floor:
                break
        else:
            if fabs(sample.slope) <= -curvature * slope or (s.step.clipped and beyond.length < INFINITY):
                s.step.rate, s.step.decrease = length, -sample.change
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
    place_trial(s, best.length, s.step.direction)
    s.step.rate, s.step.decrease = best.length, -best.change
    return True


cdef double steepest_rate(Solve* s) noexcept nogil:
    """The rate to try along the gradient when nothing is known of the curvature."""
    cdef double slope = sqrt(dot(s.method.gradient, s.method.gradient, s.d))
    cdef double length = sqrt(dot(s.here.coordinates, s.here.coordinates, s.d)) or 1
    return min(length, 2 * s.here.magnitude / slope or length) / slope


cdef double unscaled_rate(Solve* s, double decrement) noexcept nogil:
    """The rate to try with a metric on another scale than the Hessian's, from the last step's curvature."""
    cdef double curvature = gradient_change(s, s.method.work) if s.iterations else 0
    if curvature > 0:
        s.system.solver.multiply(&s.system, s.step.taken, s.method.work)
        return fabs(dot(s.step.taken, s.method.work, s.d)) / curvature
    return 1 if s.problem.likelihood else s.here.magnitude / decrement or 1


cdef double gradient_change(Solve* s, double* y) noexcept nogil:
    """y, the change of the free parameters' gradient over the last move s. Gives sᵀy."""
    after, before = s.here.g, s.trial.g
    for j in range(s.d):
        y[j] = after[j] - before[j]
    drop_held(&s.bounds, y, s.d)
    return dot(s.step.taken, y, s.d)


cdef double search_direction(Solve* s) noexcept nogil:
    """Take the method's direction, less what the bounds forbid. Gives the slope along it."""
    hold_active(&s.bounds, s.here.coordinates, s.here.g, s.d, False)
    copy(s.method.gradient, s.here.g, s.d)
    drop_held(&s.bounds, s.method.gradient, s.d)
    s.method.direction(s)
    for j in range(s.d if s.bounds.any else 0):
        if s.bounds.held[j] or leaves_bounds(&s.bounds, s.here.coordinates, j, s.step.direction[j]):
            s.step.direction[j] = 0
    return dot(s.method.gradient, s.step.direction, s.d)


cdef int approach(Solve* s) noexcept nogil:
    """Follow the method's directions until f all but stops falling. Gives 0 then, or else a status."""
    cdef double share = s.tol * (s.tol if isfinite(s.method.fixed_rate) else sqrt(s.tol))
    cdef bint found
    s.method.memory[0] = 0
    while s.iterations < s.max_iter:
        estimate_scales(s, 0)
        negligible = share * max(s.scales.reference, fall_so_far(s)) + 100 * s.scales.floor
        slope = search_direction(s)
        if isfinite(s.method.fixed_rate):
            if not place_trial(s, s.method.fixed_rate, s.step.direction):
                return 0
            if not evaluate_trial(s):
                return UNSTABLE
            found, s.step.decrease = True, -dot(s.here.g, s.step.taken, s.d)
        else:
            found = slope < 0 and 0 < s.step.rate < INFINITY and search_line(s, slope, s.method.wolfe_curvature)
        if found:
            move(s)
            if s.method.update != NULL:
                s.method.update(s)
            if s.step.decrease <= negligible:
                return 0
        elif s.method.memory_size and s.method.memory[0] and not s.clock.stop:
            s.method.memory[0] = 0
        else:
            return 0
    return MAX_ITER


# Levenberg and Marquardt's step, with the damping that keeps it within a trusted radius.

cdef enum:
    FIRST_STEPS = 2         # After them the radius has been tried against f.
    STRAIGHT_STEPS = 10     # Bending the first steps leads more solves astray than it speeds up.
    MOST_TRIALS = 200       # In a step: enough to halve or double the radius across any range of scales
    MOST_RESTRAINTS = 30    # In a step, after which a radius too short for f to tell is given up
    MOST_FADINGS = 3        # In a step. A parameter may also fade because its amplitude does.
    DAMPING_ROUNDS = 30     # Of the search for a damping. After a third of them it takes any step within the radius.

cdef double STRIDE = 2              # The most that a step moves a nonlinear parameter, in its own sizes
cdef double HESSIAN_STRIDE = 0.5    # Less at first, since a Hessian may be indefinite and then says little
cdef double HESSIAN_RADIUS = 0.2    # Of the length of x: the first radius, for the same reason
cdef double FADED = 1e-4            # Of a diagonal entry: a step that leaves less has left the model behind.
cdef double SLACK = 1.1             # A step's length need match the radius no better.
cdef double POOR = 0.25, GOOD = 0.75, PRECISE = 0.01  # Of the ratio of the fall to the predicted one, as is usual
cdef double BEND = 0.15             # Of a step: the length of its correction
cdef double PLAIN_PIVOT = 1e-6      # Above it, the decrement is known to more digits than the ratio needs.
cdef double AMPLITUDES_SHARE = 0.8  # Of the decrement: with so much, the other parameters can wait.

cdef struct TrustRegion:
    double* weight  # Of each parameter, in the length of a step
    double radius   # 0 until it is found afresh
    double damping
    double stride   # In place of the metric's own, unless 0
    double* step
    double* work


cdef TrustRegion* new_trust_region(Arena* arena, Py_ssize_t d) except NULL:
    cdef TrustRegion* region = <TrustRegion*>allocate(arena, sizeof(TrustRegion))
    region.weight, region.step, region.work = doubles(arena, d), doubles(arena, d), doubles(arena, d)
    return region


cdef inline void reset_region(Solve* s) noexcept nogil:
    s.region.radius = 0
    set_zero(s.region.weight, s.d)


cdef inline bint uses_trust_region(Solve* s) noexcept nogil:
    return s.method.has_trust_region and s.metric == s.problem.first_metric


cdef void update_weights(Solve* s) noexcept nogil:
    """Lengths are weighted by the largest scales seen, so that a parameter that fades cannot run off."""
    for j in range(s.d):
        s.region.weight[j] = 1 if s.method.unscaled else max(s.region.weight[j], s.system.scale[j])
    if s.region.radius == 0:
        for j in range(s.d):
            s.region.step[j] = s.here.coordinates[j] if may_move(&s.system, j) else 0
        s.region.radius = weighted_norm(s.region.weight, s.region.step, s.d) or sqrt(2 * s.here.magnitude) or 1
        if s.metric == HESSIAN:
            s.region.radius *= HESSIAN_RADIUS
        if s.problem.linear:
            s.region.radius = INFINITY


cdef inline double stride_limit(Solve* s, Py_ssize_t j) noexcept nogil:
    """The metric has seen the model only here, so it cannot vouch for more. An amplitude holds no surprise."""
    cdef double stride = HESSIAN_STRIDE if s.metric == HESSIAN and s.iterations < FIRST_STEPS else STRIDE
    return INFINITY if s.problem.amplitude[j] else (s.region.stride or stride) * span_of(s, j)


cdef inline void restrain(Solve* s, Py_ssize_t j, double length, double limit) noexcept nogil:
    """Give the parameter so much weight that it moves no further than the limit, in a step of this length."""
    s.region.radius = min(s.region.radius, length)
    s.region.weight[j] = max(s.region.weight[j], s.region.radius / limit)


cdef bint restrain_strides(Solve* s, double length) noexcept nogil:
    """False if the step throws no parameter far."""
    cdef bint found = False
    for j in range(0 if s.method.unscaled else s.d):
        if fabs(s.step.taken[j]) > SLACK * SLACK * stride_limit(s, j):
            restrain(s, j, length, stride_limit(s, j))
            found = True
    return found


cdef bint restrain_surprises(Solve* s, double length, double ratio) noexcept nogil:
    """A lower trial is still suspect if a parameter has lost its effect there, or jumped a pole at zero."""
    cdef bint found = False
    for j in range(s.d if s.here.name == s.metric and not s.method.unscaled else 0):
        x = s.here.coordinates[j]
        if fabs(s.step.taken[j]) > POOR * fabs(x) and not s.problem.amplitude[j] and (
            fabs(diagonal_entry(&s.system, &s.trial, j)) < FADED * s.system.scale[j] ** 2
            or (x * s.trial.coordinates[j] < 0 and ratio > 1 / POOR)
        ):
            restrain(s, j, length, 0.5 * fabs(s.step.taken[j]))
            found = True
    return found


cdef void damp(Solve* s, double* step) noexcept nogil:
    """The damped step whose length is about the radius, by Newton's method on the reciprocal length."""
    cdef System* m = &s.system
    cdef double low = 0, high = 0, length, damping = s.region.damping
    for j in range(s.d):
        if may_move(m, j):
            high += (s.here.g[j] / s.region.weight[j]) ** 2
    high = sqrt(high) / s.region.radius
    for attempt in range(DAMPING_ROUNDS):
        if not low < damping < high:
            damping = max(1e-3 * high, sqrt(low) * sqrt(high))
        m.solver.factor(m, damping, s.region.weight)
        if m.least < RESOLUTION and is_doubtful(m):
            m.solver.refine(m, damping, s.region.weight)
        solve_directly(m, step)
        length = weighted_norm(s.region.weight, step, s.d)
        if m.least < 0 and attempt < 2 * DAMPING_ROUNDS // 3:
            low, high, damping = damping, max(high, 100 * damping), 10 * damping
            continue
        if (2 - SLACK) * s.region.radius * (3 * attempt < DAMPING_ROUNDS) <= length <= SLACK * s.region.radius:
            break
        if length > s.region.radius:
            low = damping
        else:
            high = damping
        for j in range(s.d):
            s.region.work[j] = s.region.weight[j] * (s.region.weight[j] * step[j] / length)
        damping += (length - s.region.radius) / s.region.radius / m.solver.inverse_form(m, s.region.work)
    s.region.damping = damping


cdef double propose(Solve* s, const double* step) noexcept nogil:
    """Place the trial, and give the decrease that the model predicts."""
    if not place_trial(s, 1, step):
        return 0
    projected = s.system.solver.model_decrease(&s.system, s.step.taken)
    if not s.step.clipped:
        return projected
    # Projection can ruin a step through a narrow valley; stopping at the first bound cannot.
    length = min(first_bound(s, step), 1)
    place_trial(s, length, step)
    length = s.system.solver.model_decrease(&s.system, s.step.taken)
    if length > projected:
        return length
    place_trial(s, 1, step)
    return projected


cdef inline bint is_plain_newton(Solve* s) noexcept nogil:
    """Whether the model's decrease along `direction` is half the decrement, without multiplying it out."""
    cdef bint is_exact = not (s.bounds.any or s.system.solver.is_iterative)
    return is_exact and s.system.least > PLAIN_PIVOT and s.newton.decrement > ABRUPT * s.scales.floor


cdef void bend_step(Solve* s, double length) noexcept nogil:
    """A straight step climbs the wall of a curved valley. Try a short second step, back down from there."""
    cdef double radius = s.region.radius, damping = s.region.damping
    cdef bint lower
    s.spare, s.here, s.trial = s.here, s.trial, s.spare
    load_system(&s.system, &s.here, s.metric, s.bounds.held)
    s.region.radius, s.region.damping = BEND * length, 4 * damping
    damp(s, s.region.step)
    s.region.radius, s.region.damping = radius, damping
    lower = place_trial(s, 1, s.region.step) and evaluate_trial(s) and s.trial.f < s.here.f
    if not lower:
        s.here, s.trial = s.trial, s.here
    s.here, s.spare = s.spare, s.here
    measure_step(s)
    s.step.decrease = trial_decrease(s)
    load_system(&s.system, &s.here, s.metric, s.bounds.held)


cdef bint try_bold_step(Solve* s, const double* step, double decrement, double least_ratio) noexcept nogil:
    """Take a step from beyond the radius if f falls about as predicted, and find the radius afresh there."""
    if not (place_trial(s, 1, step) and not s.step.clipped and evaluate_trial(s)):
        return False
    s.step.decrease = trial_decrease(s)
    if not least_ratio < s.step.decrease / (0.5 * decrement) < 1 / least_ratio:
        return False
    s.step.rate = 0
    reset_region(s)
    return True


cdef bint fit_amplitudes(Solve* s) noexcept nogil:
    """Step only in the parameters that enter linearly, if their being too small is most of the misfit.

    While they are, so are the other parameters' derivatives, and so is the radius.
    """
    cdef System* m = &s.system
    cdef Py_ssize_t j, amplitudes = 0
    for j in range(s.d):
        amplitudes += s.problem.amplitude[j]
    if amplitudes == 0 or amplitudes == s.d or m.solver.is_iterative:
        return False
    for j in range(s.d):
        if not s.problem.amplitude[j]:
            leave_out(m, j)
    m.solver.factor(m, 0, NULL)
    decrement = solve_directly(m, s.region.step)
    length = weighted_norm(s.region.weight, s.region.step, s.d)
    if decrement > AMPLITUDES_SHARE * s.newton.decrement and m.least > 10 * CLEAR_PIVOT and length > s.region.radius:
        if try_bold_step(s, s.region.step, decrement, POOR):
            return True
    load_system(m, &s.here, s.metric, s.bounds.held)
    return False


cdef bint leave_start(Solve* s) noexcept nogil:
    """The first radius is a guess, so a longer step may be worth a try."""
    if s.metric == NATURAL:
        return fit_amplitudes(s)
    return s.system.least > -s.system.cutoff and try_bold_step(s, s.step.direction, s.newton.decrement, GOOD)


cdef bint trust_region_step(Solve* s) noexcept nogil:
    """Leave a lower point in `trial`. `rate` is 1 if it is the undamped step. False if there is none."""
    cdef double whole = weighted_norm(s.region.weight, s.step.direction, s.d), length, predicted, ratio
    cdef bint rejected = False, damped
    cdef int restrained = 0
    if s.iterations == 0 and whole > SLACK * s.region.radius and leave_start(s):
        return True
    for attempt in range(MOST_TRIALS):
        damped = not whole <= SLACK * s.region.radius
        if not damped and is_plain_newton(s):
            predicted, length = 0.5 * s.newton.decrement * place_trial(s, 1, s.step.direction), whole
        elif not damped:
            predicted, length = propose(s, s.step.direction), whole
        else:
            if s.system.solver.is_iterative:
                set_multiple(s.region.step, s.region.radius / whole, s.step.direction, s.d)
            else:
                damp(s, s.region.step)
            predicted, length = propose(s, s.region.step), s.region.radius
        if s.clock.stop:
            break
        if restrain_strides(s, length):
            whole, restrained = weighted_norm(s.region.weight, s.step.direction, s.d), restrained + 1
            continue
        if damped and 0 <= predicted <= s.scales.noise and not s.step.clipped:  # Too short for f to tell
            if rejected or restrained > MOST_RESTRAINTS:
                break
            s.region.radius *= 10
            continue
        ratio = -INFINITY
        if predicted > 0 and evaluate_trial(s):
            s.step.decrease = trial_decrease(s)
            ratio = s.step.decrease / predicted
            if ratio > 0 and restrained < MOST_FADINGS and restrain_surprises(s, length, ratio):
                whole, restrained = weighted_norm(s.region.weight, s.step.direction, s.d), restrained + 1
                continue
            if ratio < POOR and s.iterations >= STRAIGHT_STEPS and not (s.step.clipped or s.system.solver.is_iterative):
                bend_step(s, length)
                ratio, damped = s.step.decrease / predicted, True
        if not ratio >= POOR:
            s.region.radius = (0.5 if ratio > -1 else 0.25) * min(s.region.radius, length)
            s.region.damping *= 2
        elif ratio > GOOD:
            s.region.radius = max(s.region.radius, (2 if fabs(ratio - 1) > PRECISE else 4) * length)
            s.region.damping *= 0.5
        if ratio > SUFFICIENT_DECREASE:
            s.step.rate = 0 if damped else 1
            return True
        rejected = True
        if not s.region.radius > 0:
            break
    return False


# Whether the decrement is small enough for the certificate to be asked.

cdef double NEGLIGIBLE = 1e-4       # Of the unit of f: a step of a hundredth of a standard error
cdef double LONG_STEP = 1e-6        # Of a parameter's size. Shorter ones would take it nowhere.
cdef double DYING = 0.1             # Steps to a regular minimum end by shrinking faster than this.
cdef double CURVED_VALLEY = 1e-5    # Below this pivot, only its very floor shows whether a Hessian is singular.
cdef double FORESIGHT = 100         # The most tolerances that the last step is trusted to cover
cdef double MANY_PIECES = 1e4       # With so many, a pass is worth saving whatever the parameters' sizes.


cdef double negligible(Solve* s) noexcept nogil:
    """The most that rounding may excuse: far less than a standard error.

    A perfect fit has none. There it is the last digits of the model, as measured by the start, or else by the
    lesser of the fall and the answer: a start may be far off, and a parameter may fly off.
    """
    cdef double start = min(weighted_norm(s.system.scale, s.start.coordinates, s.d), s.scales.first_extent)
    if s.problem.likelihood:
        return NEGLIGIBLE
    s.system.solver.multiply(&s.system, s.here.coordinates, s.newton.work)
    size = min(fall_so_far(s), fabs(dot(s.newton.work, s.here.coordinates, s.d)))
    return max(NEGLIGIBLE * unit_of_f(s), DBL_EPSILON * size, (RESOLUTION * start) ** 2)


cdef bint is_stationary_within(Solve* s, double rounding) noexcept nogil:
    s.newton.limit = min(rounding, negligible(s))
    return s.newton.decrement <= s.newton.limit and not s.system.truncated


cdef inline bint has_long_steps(Solve* s) noexcept nogil:
    for j in range(s.d):
        if fabs(s.step.direction[j]) > max(max(LONG_STEP, s.tol) * size_of(s, j), DYING * fabs(s.newton.last_step[j])):
            return True
    return False


cdef inline bint is_stationary(Solve* s) noexcept nogil:
    cdef double wanted = s.tol * s.tol * s.scales.reference, decrement = s.newton.decrement
    s.newton.limit = wanted
    if s.system.truncated:
        return False
    if decrement <= s.scales.floor:
        return decrement <= wanted or is_stationary_within(s, s.scales.floor)
    if s.metric == HESSIAN and s.system.least < CURVED_VALLEY and not (s.system.solver.is_iterative or s.is_second):
        return False
    if s.tol > HALF_THE_DIGITS and decrement > DBL_EPSILON * s.scales.reference and has_long_steps(s):
        return False  # A loose tolerance must not hide a parameter that is running off.
    if decrement <= wanted:
        return True
    # The last step is still to be taken, and will shrink the distance as the one before did. That saves a
    # pass, where it is safe: on many rows, or if the step is tiny already.
    if not (decrement <= FORESIGHT**2 * wanted and decrement * decrement <= wanted * s.newton.last_decrement):
        return False
    for j in range(s.d if s.problem.pieces < MANY_PIECES else 0):
        if fabs(s.step.direction[j]) > 2 * FORESIGHT * s.tol * fabs(s.here.coordinates[j]):
            return False
    s.newton.limit = FORESIGHT**2 * wanted
    return True


# A second solve of the same problem, which looks elsewhere while the first keeps its point and its factor.

from libc.math cimport expm1, log, log1p, pow, rint

cdef enum:
    MOVED = -1              # In place of a status: a lower point was found, and the solve goes on from there.
    LONG_DESCENT = 200      # Iterations. Few solves that take more ever converge.

cdef double SECOND_TOL = 1e-7   # Its square is well below the resolution.
cdef double START_SHIFT = 0.1   # Of each parameter: enough to break a symmetry, and to stay the user's start
cdef double SHORT_STRIDE = 0.5  # Of a parameter's size, so that it keeps its sign at first


cdef Solve* second_solve(Solve* s, Py_ssize_t max_iter, double stride) noexcept nogil:
    """Made when first needed. NULL if there is no memory for it, which stops the first."""
    if s.second == NULL:
        with gil, <Owner>s.clock.owner:
            made = <Solve*>allocate(&(<Owner>s.clock.owner).arena, sizeof(Solve))
            prepare_solve(made, s.evaluator, (<Workspace>s.clock.owner).plan)
            s.second, made.is_second = made, True
    if (second := s.second) != NULL:
        second.problem, second.tol, second.max_iter, second.region.stride = s.problem, SECOND_TOL, max_iter, stride
        second.bounds.low, second.bounds.high, second.method.has_trust_region = s.bounds.low, s.bounds.high, True
        memcpy(second.bounds.fixed, s.bounds.fixed, s.d)
    return second


cdef void descend_from_here(Solve* second, int metric, double first_value) noexcept nogil:
    second.metric = second.problem.first_metric = metric
    copy_point(second.space, &second.start, &second.here)
    forget(second, first_value)
    descend(second)


cdef System* factor_aside(Solve* s, int metric, const char* held) noexcept nogil:
    """That metric here, without those parameters. NULL if it is not finite."""
    cdef Solve* second = second_solve(s, 0, 0)
    if second == NULL:
        return NULL
    m = &second.system
    copy_point(s.space, &second.here, &s.here)
    if not evaluate_point(s.evaluator, pass_of(s, metric), &second.here):
        return NULL
    load_system(m, &second.here, metric, held)
    m.solver.factor(m, 0, NULL)
    if may_hide_zero(m):
        m.solver.refine(m, 0, NULL)
    return m


cdef int jump(Solve* s, const Point* point) noexcept nogil:
    """Go to a point that no model of f predicted."""
    memset(s.certificate.marks, UNMARKED, s.d)
    memset(s.bounds.pinned, False, s.d)
    if s.iterations >= s.max_iter:
        return MAX_ITER
    copy_point(s.space, &s.trial, point)
    if not evaluate_trial(s):
        return STALLED
    s.newton.last_decrement = 0
    set_zero(s.newton.last_step, s.d)
    reset_region(s)
    move(s)
    return MOVED


cdef int try_from(Solve* s, const Point* origin, const double* step, double stride, char* held) noexcept nogil:
    """Solve from origin + step, at first without the parameters `held`. MOVED if that ends lower, or else 0."""
    cdef Solve* second = second_solve(s, LONG_DESCENT, stride)
    cdef int metric = s.problem.first_metric
    if second == NULL:
        return 0
    plus(s.space, &second.here, origin, 1, step, &s.bounds)
    if not evaluate_point(s.evaluator, pass_of(s, metric), &second.here):
        return 0
    for turn in range(1 if held == NULL else 0, 2):
        memcpy(second.bounds.fixed, s.bounds.fixed if turn else held, s.d)
        descend_from_here(second, metric, second.here.f)
    return jump(s, &second.here) if second.here.f < s.here.f - resolution(s) - NEGLIGIBLE * unit_of_f(s) else 0


cdef int start_again(Solve* s, int attempt) noexcept nogil:
    """Beside the start, first with short strides and then with any. A failure is often the luck of a step."""
    for j in range(s.d):
        shift = START_SHIFT * pseudorandom(j + attempt * s.d) * (s.start.coordinates[j] or 1)
        s.newton.work[j] = 0 if s.bounds.fixed[j] else shift
    return try_from(s, &s.start, s.newton.work, INFINITY if attempt else SHORT_STRIDE, NULL)


cdef int cross_infinity(Solve* s, Py_ssize_t j, const Point* further) noexcept nogil:
    """A valley that follows powers of parameter j goes on where that has the other sign: a + b·xᶜ at c = 0."""
    x, far = s.here.coordinates, further.coordinates
    cdef double ratio = -sqrt(fabs((s.start.coordinates[j] or 1) / x[j]))
    for i in range(s.d):
        power = rint(log(far[i] / x[i]) / log(far[j] / x[j]))
        s.newton.work[i] = x[i] * (pow(ratio, power) - 1) if isfinite(power) else 0
    return try_from(s, &s.here, s.newton.work, 0, NULL)


# A walk along a valley: one parameter is moved ever further, and after each leg f is minimised over the rest.

cdef enum:
    MOST_LEGS = 48          # Enough to come back from 10³⁰
    LEG_ITERATIONS = 30     # A leg ends close to the valley's floor.

cdef double NUDGE = 1e-3            # Of a parameter's size: a cubic term already shows, and no barrier is jumped.
cdef double LONGEST_STRIDE = 30     # From one leg to the next: a quadratic rise grows by less than ABRUPT.
cdef double SHORTEST_STRIDE = 1.2   # An exponential tail, too, then grows by less than ABRUPT.
cdef double NEAR_STRIDE = 4         # Around the parameter's own size, lest a breakpoint step over all the data
cdef double ABRUPT = 1e4            # A rise of so many resolutions ends a level stretch without warning.

cdef enum End:
    LEVEL, LOWER, RISE, ABRUPT_RISE, BOUND

cdef struct Walk:
    End end
    double reach        # How far f stayed level
    bint is_shrinking   # Whether it ended on the way to zero, before the parameter was as small as at the start


cdef double profile_at(Solve* s, Solve* second, Py_ssize_t j, double target, double nudge) noexcept nogil:
    """The least rise of f with parameter j there, or 0 if that cannot be told from none."""
    c, x, step = s.certificate, s.certificate.last.coordinates, s.newton.work
    cdef double share = (target - x[j]) / c.leg[j], power = log(target / x[j]) / log1p(-c.leg[j] / x[j])
    second.here.f = INFINITY
    for guess in range(3):  # The valley may be straight, a power law, or along this parameter alone.
        for i in range(s.d):
            curved = x[i] * expm1(power * log1p(-c.leg[i] / x[i])) if guess == 1 else NAN
            step[i] = 0 if guess == 2 else curved if isfinite(curved) else share * c.leg[i]
            step[i] += nudge * pseudorandom(i) * min(natural_length(s, i), fabs(x[i]))
            second.bounds.fixed[i] = s.bounds.fixed[i] or c.state[i] == REDUNDANT or i == j
            step[i] = target - x[j] if i == j else 0 if second.bounds.fixed[i] else step[i]
        plus(s.space, &second.trial, &c.last, 1, step, &s.bounds)
        if evaluate_point(s.evaluator, s.here.name, &second.trial) and second.trial.f < second.here.f:
            second.here, second.trial = second.trial, second.here
        if second.here.f <= s.here.f + resolution(s) + nudge * s.scales.reference:
            break
    if second.here.f == INFINITY:
        return INFINITY
    descend_from_here(second, s.metric, s.scales.first_value)
    rise, blur = second.here.f - s.here.f, max(resolution(s), NOISE_MARGIN * second.scales.noise)
    if rise < -blur:
        return rise if rise < -NOISE_MARGIN * rounding_of_f(s, &second.here) else 0
    return rise if rise > blur + (0 if second.system.guessed else second.newton.decrement) else 0


cdef void note_regularity(Solve* s, Solve* second) noexcept nogil:
    """Redundancy is everywhere. A metric that is regular where a walk has led shows that the model has none."""
    m = &second.system
    if not s.newton.was_regular and second.here.name == s.problem.first_metric == NATURAL and isfinite(second.here.f):
        load_system(m, &second.here, NATURAL, s.bounds.fixed)
        for i in range(s.d):
            if not (s.bounds.fixed[i] or m.scale[i] > UNDERFLOWS):  # The factor would leave it out, and seem regular.
                return
        m.solver.factor(m, 0, NULL)
        s.newton.was_regular = m.least > PLAIN_PIVOT and is_regular(m)


cdef Walk walk(Solve* s, Py_ssize_t j, double sign, double farthest, double smallest) noexcept nogil:
    """Until f rises, or has been level for that far. Towards zero it first goes by factors, to `smallest`."""
    cdef Solve* second = second_solve(s, LEG_ITERATIONS, 0)
    c, x, natural = s.certificate, s.here.coordinates[j], natural_length(s, j) or INFINITY
    cdef bint shrinking = sign * x < 0
    cdef Walk found = Walk(LEVEL, 0, shrinking)
    cdef double unit = fabs(x) or min(span_of(s, j), natural), stride = LONGEST_STRIDE, lowest = 0
    cdef double gone = max(NUDGE * min(natural / unit, 1) / stride, DBL_EPSILON)
    cdef double gentle = ABRUPT * max(resolution(s), RESOLUTION * fall_so_far(s) * has_faded(s))
    copy_point(s.space, &c.last, &s.here)
    set_multiple(c.leg, sign * gone * unit / c.direction[j], c.direction, s.d)
    for _ in range(MOST_LEGS if second != NULL else 0):
        if leaves_bounds(&s.bounds, c.last.coordinates, j, sign):
            found.end, found.is_shrinking = found.end or BOUND, found.is_shrinking and found.end != LEVEL
            break
        pace = min(stride, NEAR_STRIDE) if 1 / NEAR_STRIDE <= gone < FAR else stride
        ahead = gone * pace if shrinking or lowest else min(gone * pace, farthest / unit)
        target = clip(x / (1 + ahead) if shrinking else x + sign * unit * ahead, s.bounds.low[j], s.bounds.high[j])
        rise = profile_at(s, second, j, target, NUDGE)  # That keeps the rest off a saddle, but may miss a narrow floor.
        rise = profile_at(s, second, j, target, 0) if rise > gentle else rise
        if rise > gentle:
            note_regularity(s, second)
        if s.clock.stop or (lowest and not rise < lowest):
            break
        if found.end == LEVEL and rise > gentle and found.reach and pace > SHORTEST_STRIDE:
            stride = sqrt(pace)
            continue
        if found.end == LEVEL or rise < 0:
            found.end = LOWER if rise < 0 else ABRUPT_RISE if rise > gentle else RISE if rise else LEVEL
            found.reach = found.reach if rise else fabs(target - x)
        if rise > NEGLIGIBLE * unit_of_f(s):  # A lower barrier may still hide a fall.
            break
        for i in range(s.d):
            c.leg[i] = minus(s.space, &second.here, &c.last, i)
        copy_point(s.space, &c.last, &second.here)
        gone, lowest = ahead, min(rise, 0)
        if shrinking and fabs(target) <= smallest and not lowest:  # Then on through zero
            shrinking, found.is_shrinking, gone = False, found.end != LEVEL, 2 / min(stride, NEAR_STRIDE)
        if not (shrinking or lowest) and max(gone, 1 if sign * x < 0 else 0) >= farthest / unit:
            break
    return found


# Whether a point at which the steps have ended is a minimum that the data determine. The checks only choose
# the directions that are in doubt, at next to no cost; `follow` then asks f itself. Each gives 0 if it finds
# nothing, MOVED if it found a lower point and went there, or the status with which the solve fails.

cdef enum:
    MOST_WEAK = 16          # Parameters to follow. More are weak only by chance, or for one reason.
    MOST_DIRECTIONS = 4     # The first is a mixture of all that lack curvature.
    FEW = 8                 # Parameters. With more, a long walk costs as much as hundreds of solves.
    LONG_SOLVE = 30         # Iterations, next to which a Hessian is cheap
    MOST_COMPARED = 200     # Parameters whose paths are compared in pairs

cdef double WEAK = 1e-11            # Of the reference: the most effect that an exponential tail has when it stops
cdef double FAR = 4096              # A parameter's growth that is no mere correction of its start
cdef double PLATEAU = 0.02          # Of its size: a parameter that can move further is undetermined.
cdef double TAKES_PART = 1e-6       # Of a direction's scaled length: smaller entries are its rounding error.
cdef double CLEAR_PIVOT = 1e-3      # A direction with more curvature is no weaker than its parameters are.
cdef double HESSIAN_BLUR = 1e-7     # The slope that remains gives a level valley this much scaled curvature.
cdef double UNSETTLED = 1.2         # A regular metric changes by a far smaller factor in the last step.
cdef double INFLATED = 1e8          # Of the reference: more effect than a regular metric gives a parameter's path
cdef double UNDERFLOWS = 1e-140     # The square of a residual this small leaves no digits for the tolerance.

cdef enum: OPEN, SETTLED, REDUNDANT  # Of a parameter: not yet judged; held or followed; followed along a level valley

cdef struct Certificate:
    char* marks         # What it found about each parameter
    char* state
    char* is_sound      # Whether each seems weak only because its estimate is zero
    double* direction   # The one in doubt
    Point last          # The furthest point of a walk at which f had not risen
    double* leg         # The step that led there


cdef Certificate* new_certificate(Arena* arena, Space space) except NULL:
    cdef Certificate* c = <Certificate*>allocate(arena, sizeof(Certificate))
    c.marks, c.direction, c.leg = <char*>allocate(arena, 3 * space.d), doubles(arena, space.d), doubles(arena, space.d)
    c.state, c.is_sound = c.marks + space.d, c.marks + 2 * space.d
    allocate_point(&c.last, arena, space, 0)
    return c


cdef inline double faint(Solve* s) noexcept nogil:
    return WEAK * s.scales.reference + ABRUPT * s.scales.noise


cdef inline double effect(Solve* s, Py_ssize_t j) noexcept nogil:
    """How much the metric says that f changes, if this parameter alone moves by its own size."""
    return (s.system.scale[j] * size_of(s, j)) ** 2


cdef inline bint is_weak(Solve* s, Py_ssize_t j) noexcept nogil:
    return effect(s, j) <= faint(s) and not (s.certificate.state[j] or s.certificate.is_sound[j])


cdef inline bint has_symmetry(Solve* s, System* m) noexcept nogil:
    """Whether a metric of many parameters has been singular all along. To follow that would show nothing."""
    return s.d > FEW and not s.newton.was_regular and fabs(m.least) <= m.cutoff


cdef void mark_along(Solve* s, const double* v, char mark) noexcept nogil:
    cdef double least = TAKES_PART * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        if fabs(v[j]) * s.system.scale[j] > least:
            s.certificate.marks[j] = mark


cdef bint rises_at(Solve* s, double length) noexcept nogil:
    """Along the direction in doubt, with nothing adapting."""
    place_trial(s, length, s.certificate.direction)
    return not evaluate_trial(s) or s.trial.f > s.here.f + resolution(s)


cdef int follow(Solve* s, Py_ssize_t j, bint weak) noexcept nogil:
    """Judge the direction in doubt by f on both sides, as parameter j moves and the rest adapt."""
    c, x, size, start = s.certificate, s.here.coordinates[j], span_of(s, j), fabs(s.start.coordinates[j]) or 1
    cdef bint has_grown = fabs(x) > FAR * start, is_bounded = is_on_bound(&s.bounds, s.here.coordinates, j)
    # A weak parameter is sought only nearby, since a solve is local, unless a bound has put it where it is.
    cdef double reach = 1 if s.d > FEW else 1 / RESOLUTION if is_bounded else 1 if weak else FAR * FAR
    cdef double extent = max(size, natural_length(s, j)), smallest = start if has_grown else fabs(x)
    cdef Walk inward = walk(s, j, -copysign(1, x), reach * extent, smallest / clip(reach, 10, FAR)), outward = inward
    cdef bint has_limit = inward.is_shrinking and (weak or has_grown or inward.end == RISE), has_ends
    if inward.end != LOWER:
        outward = walk(s, j, copysign(1, x), max(sqrt(FAR) * size * has_limit, reach * extent), 0)
    if outward.end == LOWER or (has_limit and outward.end == BOUND and outward.reach):
        verdict, s.bounds.pinned[j] = jump(s, &c.last), AT_LIMIT * (outward.end == BOUND)
        return verdict
    if has_limit and outward.end == LEVEL:
        for i in range(s.d):
            c.marks[i] = RUNS_OFF if i == j or fabs(c.last.coordinates[i]) > 2 * size_of(s, i) > 0 else c.marks[i]
        return cross_infinity(s, j, &c.last) or DIVERGED
    reach, c.state[j] = max(inward.reach, outward.reach), SETTLED
    if not weak and reach > PLATEAU * extent:
        # Redundancy has no end, and the natural metric always shows it. A peak shrunk onto one row is not that.
        has_ends = (inward.is_shrinking or outward.end == ABRUPT_RISE) and (
            has_grown or (s.newton.was_regular and s.problem.first_metric == NATURAL and not is_perfect(s))
        )
        c.state[j] = REDUNDANT
        mark_along(s, c.direction, WITHOUT_EFFECT if has_ends else UNDETERMINED)
        return NO_EFFECT if has_ends else 0
    if weak and reach > PLATEAU * (extent if (reach * s.system.scale[j]) ** 2 > resolution(s) / ABRUPT else size):
        has_ends = inward.end == outward.end == ABRUPT_RISE
        set_zero(c.direction, s.d)
        c.direction[j] = 0.5 * size
        c.marks[j] = UNDETERMINED if has_ends or (rises_at(s, 1) and rises_at(s, -1)) else WITHOUT_EFFECT
    return 0


cdef int follow_direction(Solve* s) noexcept nogil:
    """By the parameter that changes most for its size, and above all by one that has grown or is not an amplitude."""
    cdef Py_ssize_t j, leader = -1
    v = s.certificate.direction
    cdef double best = 0, least = sqrt(TAKES_PART) * weighted_norm(s.system.scale, v, s.d)
    for j in range(s.d):
        score = fabs(v[j]) / size_of(s, j) * (1 + log1p(fabs(s.here.coordinates[j] / (s.start.coordinates[j] or 1))))
        score *= 1 if s.problem.amplitude[j] else LONGEST_STRIDE
        if fabs(v[j]) * s.system.scale[j] > least and score > best and not s.certificate.state[j]:
            leader, best = j, score
    return follow(s, leader, False) if leader >= 0 else 0


cdef int excuse_silenced(Solve* s) noexcept nogil:
    """A rate has no effect while its amplitude is held at zero. Another rate may set that free, though."""
    cdef bint presses, silences, found = False
    c, v, scale = s.certificate, s.certificate.direction, s.system.scale
    for j in range(s.d):
        presses = fabs(s.here.g[j]) * span_of(s, j) > NEGLIGIBLE * unit_of_f(s)
        silences = s.bounds.held[j] and scale[j] and (s.here.coordinates[j] == 0 if s.bounds.fixed[j] else presses)
        v[j] = copysign(NUDGE * sqrt(s.here.magnitude or 1) / scale[j], s.here.g[j]) if silences else 0
    plus(s.space, &s.trial, &s.here, 1, v, NULL)
    for j in range(s.d if s.bounds.any and evaluate_trial(s) else 0):
        if scale[j] == 0 and not c.state[j] and fabs(s.trial.g[j]) > FAR * fabs(s.here.g[j]):
            c.marks[j], c.state[j], found = UNDETERMINED, SETTLED, True
        v[j] *= not s.bounds.fixed[j]
    if found and s.d <= MOST_RETRIED and (verdict := try_from(s, &s.here, v, 0, s.bounds.held)):
        return verdict
    for j in range(s.d if found and s.d <= FEW else 0):
        set_zero(v, s.d)
        v[j] = s.here.coordinates[j] or 1
        if c.marks[j] and walk(s, j, copysign(1, v[j]), FAR * FAR * span_of(s, j), 0).end == LOWER:
            return jump(s, &c.last)
    return 0


cdef void excuse_unread(Solve* s) noexcept nogil:
    """An array may have entries that no row reads."""
    c, v, scale, offset = s.certificate, s.certificate.direction, s.system.scale, s.evaluator.offset
    for k in range(s.evaluator.variables):
        alive = dot(scale + offset[k], scale + offset[k], offset[k + 1] - offset[k])
        for j in range(offset[k], offset[k + 1]):
            v[j] = fabs(pseudorandom(j)) * (s.here.coordinates[j] or 1) if alive and not (scale[j] or c.state[j]) else 0
    for length in (-FAR, -1.0, 1.0, FAR):
        if place_trial(s, length, v) and not (evaluate_trial(s) and fabs(s.trial.f - s.here.f) <= s.scales.noise):
            return
    for j in range(s.d):
        if v[j]:
            c.marks[j], c.state[j] = UNDETERMINED, SETTLED


cdef void excuse_zeros(Solve* s) noexcept nogil:
    """An estimate of zero has no size, and so seems weak. It is sound if its slope grows as the metric says."""
    v, is_sound, m = s.certificate.direction, s.certificate.is_sound, &s.system
    for j in range(s.d):
        v[j] = is_weak(s, j) * (sqrt(ABRUPT * resolution(s)) or UNDERFLOWS) * pseudorandom(j) * m.inverse_scale[j]
    if place_trial(s, 1, v) and evaluate_trial(s):
        m.solver.multiply(m, s.step.taken, v)
        for j in range(s.d):
            is_sound[j] = 2 * fabs(s.trial.g[j] - s.here.g[j] - v[j]) < fabs(s.step.taken[j]) * m.scale[j] ** 2


cdef Py_ssize_t find_weakest(Solve* s) noexcept nogil:
    """Or -1. The direction is that of all the weak, as they may run off together or have an effect only so."""
    cdef Py_ssize_t j, weakest = -1
    for j in range(s.d):
        s.certificate.direction[j] = s.here.coordinates[j] or pseudorandom(j) if is_weak(s, j) else 0
        if s.certificate.direction[j] and (weakest < 0 or effect(s, j) < effect(s, weakest)):
            weakest = j
    return weakest


cdef bint have_run_off(Solve* s) noexcept nogil:
    """Whether f rises the way that the weak came, and is level beyond. In a walk, others may take over."""
    v, marks = s.certificate.direction, s.certificate.marks
    for j in range(s.d):
        v[j] = travel(s, j) if effect(s, j) <= faint(s) else 0
    if rises_at(s, 1) or not rises_at(s, DYING - 1):
        return False
    for j in range(s.d):
        marks[j] = RUNS_OFF if v[j] else marks[j]
    return True


cdef int check_weak(Solve* s) noexcept nogil:
    """Follow the parameters that f hardly depends on."""
    cdef Py_ssize_t j, followed = 0
    cdef bint is_dead = False
    marks = s.certificate.marks
    if find_weakest(s) < 0:
        return 0
    if verdict := excuse_silenced(s):
        return verdict
    excuse_unread(s)
    excuse_zeros(s)
    while (j := find_weakest(s)) >= 0 and (followed < MOST_WEAK or not (is_dead or s.system.scale[j])):
        if verdict := follow(s, j, True) or s.clock.stop:
            return verdict
        if marks[j] == WITHOUT_EFFECT and not is_dead and have_run_off(s):
            return DIVERGED
        followed, is_dead = followed + 1, is_dead or marks[j] == WITHOUT_EFFECT
    for j in range(s.d if is_dead else 0):
        if marks[j] == WITHOUT_EFFECT or is_weak(s, j):
            marks[j] = UNDETERMINED if is_perfect(s) else WITHOUT_EFFECT
    return NO_EFFECT if is_dead and not is_perfect(s) else 0


cdef inline bint may_be_inflated(Solve* s) noexcept nogil:
    """At the edge of a likelihood's domain the natural metric grows without limit, and hides the slope."""
    for j in range(s.d if has_own_unit(s) and s.here.name == NATURAL and s.iterations else 0):
        if fabs(s.here.g[j]) * size_of(s, j) > NUDGE and not s.bounds.held[j] and (
            s.system.scale[j] ** 2 > UNSETTLED * diagonal_entry(&s.system, &s.trial, j)
            or (s.system.scale[j] * travel(s, j)) ** 2 > INFLATED * s.scales.reference
        ):
            return True
    return False


cdef int check_step(Solve* s) noexcept nogil:
    """The steps to a regular minimum die away, Newton's very fast, and f rises beyond it as the metric says."""
    cdef double decrement = s.newton.decrement, rise = max(NUDGE**2 * unit_of_f(s), ABRUPT * s.scales.noise)
    cdef bint is_doubted = has_long_steps(s) or (s.here.name == HESSIAN and s.newton.is_slow)
    if (s.newton.has_stalled or may_be_inflated(s)) and place_trial(s, sqrt(2 * rise / decrement), s.step.direction):
        if not evaluate_trial(s):
            mark_along(s, s.step.direction, AT_EDGE)
            return EDGE
        if s.step.clipped and s.trial.f < s.here.f:  # The edge is a bound.
            return jump(s, &s.trial)
        is_doubted |= not (s.step.clipped or s.trial.f - s.here.f > DYING * rise)
    if not is_doubted or s.problem.linear or (s.here.name == HESSIAN and has_symmetry(s, &s.system)):
        return 0
    copy(s.certificate.direction, s.step.direction, s.d)
    return follow_direction(s)


cdef bint find_flat_direction(Solve* s, System* m) noexcept nogil:
    """One along which the metric curves downward, or too little to be seen within the parameters' sizes."""
    cdef double least = m.solver.least_pivot(m, -HESSIAN_BLUR) if m.metric == HESSIAN else m.least, longest = 0
    v = s.certificate.direction
    if least > (-HESSIAN_BLUR if m.solver.is_iterative else CLEAR_PIVOT):
        return False
    for j in range(s.d):
        v[j] = pseudorandom(j) * m.inverse_scale[j]
    if least >= -HESSIAN_BLUR and m.solver.null_part(m, v):
        return True
    m.solver.least_direction(m, v)
    for j in range(s.d):
        longest = max(longest, fabs(v[j]) / size_of(s, j) if v[j] else 0)
    cdef bint is_blurred = m.metric == HESSIAN and least < HESSIAN_BLUR
    return not s.problem.linear and (is_blurred or least < faint(s) * longest**2)


cdef int check_curvature(Solve* s, int metric) noexcept nogil:
    """Follow the metric's flat directions. After each, it is factored again without the parameter that led."""
    cdef System* m = &s.system
    for turn in range(MOST_DIRECTIONS if s.d <= FEW and not s.problem.linear else 1):
        if turn or metric != s.metric or may_hide_zero(m) or memcmp(s.bounds.held, s.certificate.state, s.d):
            m = factor_aside(s, metric, s.certificate.state)
        if m == NULL or not find_flat_direction(s, m):
            break
        if s.problem.linear or has_symmetry(s, m):
            mark_along(s, s.certificate.direction, UNDETERMINED)
        elif verdict := follow_direction(s):
            return verdict
    return 0


cdef bint may_be_saddle(Solve* s) noexcept nogil:
    """Whether a solve in the natural metric calls for the exact Hessian.

    Saddles repel that metric's steps, so these reach one only along a line of symmetry: some parameter stays
    where it began, or two move alike.
    """
    cdef System* m = &s.system
    if s.metric != NATURAL or s.problem.linear or m.solver.is_iterative or is_perfect(s):
        return False
    if not 2 <= s.iterations <= LONG_SOLVE or m.least < DOUBTFUL_PIVOT or s.problem.pieces <= 2 * s.d:
        return True
    for i in range(s.d):
        if not s.bounds.held[i] and (travel(s, i) * m.scale[i]) ** 2 <= RESOLUTION * s.scales.reference:
            return True
        for j in range(i if s.d <= MOST_COMPARED and not s.bounds.held[i] else 0):
            if fabs(fabs(travel(s, j) / travel(s, i)) - 1) <= HALF_THE_DIGITS:
                return True
    return False


cdef int certify(Solve* s, int status) noexcept nogil:
    """That status, with which the steps ended, unless a closer look gives another or MOVED."""
    c, m = s.certificate, &s.system
    for j in range(s.d):
        c.marks[j], c.state[j], c.is_sound[j] = UNMARKED, s.bounds.held[j], False
        if c.state[j] and not (s.bounds.fixed[j] or s.bounds.pinned[j]):  # A bound that f does not press holds nothing.
            c.state[j] = not s.newton.is_noise[j] and fabs(s.here.g[j]) * span_of(s, j) > faint(s)
        if s.problem.squares and (  # Values or derivatives so small, yet not zero, that their squares vanish
            (s.here.magnitude < DBL_MIN and 0 < fabs(s.here.coordinates[j]) * m.scale[j] < UNDERFLOWS)
            or (s.here.name == NATURAL and diagonal_entry(m, &s.here, j) < DBL_MIN and not s.bounds.held[j]
                and fabs(s.here.g[j] * s.here.coordinates[j]) > RESOLUTION * s.here.magnitude)
        ):
            return TOO_SMALL
    # A fit passes for perfect by the size of its derivatives, and beside a pole those are as large. So ask f.
    if status == CONVERGED and s.newton.decrement > NEGLIGIBLE * unit_of_f(s):
        if shake(s, &s.here, s.here.name, 1) and s.spare.f < DYING * s.here.f:
            return jump(s, &s.spare)
    if s.newton.has_stalled or s.evaluator.evaluations > LONG_SOLVE:
        if (rounding := rounding_of_f(s, &s.here)) > max(ABRUPT * s.scales.noise, negligible(s)):
            s.newton.decrement = 2 * rounding
            return IMPRECISE
    if has_faded(s) and not s.problem.squares:  # What is left of f may be the cancellation of larger terms.
        s.scales.noise += DBL_EPSILON * weighted_norm(m.scale, s.here.coordinates, s.d) ** 2
    return status if s.bundle.is_vertex else (
        check_step(s) or check_weak(s) or check_curvature(s, s.metric)
        or (check_curvature(s, HESSIAN) if may_be_saddle(s) else 0) or status
    )


# No gradient vanishes on a kink. The point is stationary if some weighted mean of the gradients around it does,
# and otherwise that mean leads along the kinks. This is the proximal bundle method, keeping only the active cuts.

from libc.string cimport memmove

cdef enum: NULL_STEPS = 30  # In a row, for each parameter and one more

cdef double LOCALITY = 1e-3     # A cut from afar is lowered by this share of its climb, since f need not be convex.
cdef double STIFFNESS = 1e-2    # Of f: the curvature lent over a parameter's size, as |r| has none

cdef struct Bundle:  # Cuts are planes below f, each from the gradient at a point nearby.
    Py_ssize_t count
    bint is_vertex      # Whether the solve ended where f rises linearly in every direction
    double* cuts        # Records of a `Cut` and two vectors, in coordinates in which the metric is the identity
    double* gram
    double* mean        # Of the gradients
    double* offset      # Of the trial from here

cdef struct Cut:
    double share, next_share
    double gap          # How far it passes below f here


cdef inline Cut* cut_at(Solve* s, Py_ssize_t i) noexcept nogil:
    return <Cut*>(s.bundle.cuts + i * (3 + 2 * s.d))


cdef inline double* slope_of(Cut* cut) noexcept nogil:
    """Its gradient, which is followed by the offset of its point."""
    return <double*>(cut + 1)


cdef double error_of(Cut* cut, Py_ssize_t d) noexcept nogil:
    offset = slope_of(cut) + d
    return max(cut.gap, LOCALITY * max(fabs(dot(slope_of(cut), offset, d)), dot(offset, offset, d)))


cdef void weigh_cuts(Solve* s, double rate) noexcept nogil:
    """Minimise ½·rate·‖mean‖² + the mean error over the shares, dropping any that reaches zero."""
    b, d = s.bundle, s.d
    cdef Py_ssize_t i, k, n, leaving = 0
    while leaving >= 0:
        n, leaving, length = b.count - 1, -1, 1.0
        last = cut_at(s, n)
        for i in range(n):  # Normal equations in the differences from the last cut
            copy(b.mean, slope_of(cut_at(s, i)), d)
            axpy(b.mean, -1, slope_of(last), d)
            along = dot(b.mean, slope_of(last), d)
            for k in range(n):
                b.gram[i * (n + 1) + k] = dot(b.mean, slope_of(cut_at(s, k)), d) - along
            b.gram[i * (n + 1) + n] = (error_of(last, d) - error_of(cut_at(s, i), d)) / rate - along
        solve_semidefinite(b.gram, n)
        last.next_share = 1
        for i in range(n):
            cut_at(s, i).next_share = b.gram[i * (n + 1) + n]
            last.next_share -= b.gram[i * (n + 1) + n]
        for i in range(n + 1):
            cut = cut_at(s, i)
            if not cut.next_share >= 0 and not cut.share > length * (cut.share - cut.next_share):
                leaving, length = i, cut.share / (cut.share - cut.next_share) if cut.next_share < 0 else 0
        for i in range(n + 1 if length else 0):
            cut = cut_at(s, i)
            cut.share = max(cut.share + length * (cut.next_share - cut.share), 0) if leaving >= 0 else cut.next_share
        if leaving >= 0:
            drop_cut(s, leaving)


cdef void drop_cut(Solve* s, Py_ssize_t i) noexcept nogil:
    s.bundle.count -= 1
    memmove(cut_at(s, i), cut_at(s, s.bundle.count), (3 + 2 * s.d) * sizeof(double))


cdef void add_cut(Solve* s, Point* point) noexcept nogil:
    cut = cut_at(s, s.bundle.count)
    whiten(&s.system, point.g, slope_of(cut))
    copy(slope_of(cut) + s.d, s.bundle.offset, s.d)
    cut.share, cut.gap = s.bundle.count == 0, max(s.here.f - point.f + dot(slope_of(cut), s.bundle.offset, s.d), 0)
    s.bundle.count += 1


cdef bint start_bundle(Solve* s) noexcept nogil:
    """With the metric made positive definite."""
    m, b, d, weight = &s.system, s.bundle, s.d, s.newton.work
    if b.cuts == NULL:
        b.cuts = <double*>try_allocate(&(<Owner>s.clock.owner).arena, (d + 3) * (3 * d + 8) * sizeof(double))
        b.gram = b.cuts + (d + 3) * (2 * d + 3)
        b.mean, b.offset = b.gram + (d + 3) * (d + 3), b.gram + (d + 3) * (d + 4)
    if b.cuts == NULL:
        return False
    cdef bint has_rows = s.metric == HESSIAN and s.evaluator.width == d and s.problem.pieces > d
    copy_point(s.space, &s.spare, &s.here)
    if has_rows and evaluate_point(s.evaluator, ROW_OUTER_PRODUCT, &s.spare):
        axpby(s.spare.m, 1, s.here.m, s.problem.pieces / s.here.magnitude, d * d)
        load_system(m, &s.spare, ROW_OUTER_PRODUCT, s.bounds.held)
    else:
        load_system(m, &s.here, s.metric, s.bounds.held)
    for j in range(d):
        weight[j] = sqrt(STIFFNESS * max(fabs(s.here.g[j]) * span_of(s, j), s.here.magnitude)) / span_of(s, j)
        weight[j] *= m.metric == HESSIAN or m.scale[j] < NUDGE * weight[j]
        m.scale[j] = max(m.scale[j], weight[j])
    leave_out_held(m)
    factor_definite(m, weight)
    b.count = 0
    set_zero(b.offset, d)
    add_cut(s, &s.here)
    return True


cdef Py_ssize_t count_free(Solve* s) noexcept nogil:
    cdef Py_ssize_t count = 0
    for j in range(s.d):
        count += not s.bounds.held[j]
    return count


cdef bint slide(Solve* s) noexcept nogil:
    """From a kink between `here` and `trial`. True if it ends where zero is a subgradient."""
    cdef double rate = 1, first = s.here.f, error, slope, gain, last_gain = INFINITY
    cdef double finest = RESOLUTION * s.here.magnitude, most = max(negligible(s), finest)  # Cuts rest on f itself.
    cdef Py_ssize_t i, null_steps = 0, d = s.d
    b = s.bundle
    if not start_bundle(s):
        return False
    add_cut(s, &s.trial)
    while null_steps < NULL_STEPS * (d + 1) and b.count <= d + 2 and s.iterations < s.max_iter:
        weigh_cuts(s, rate)
        set_zero(b.mean, d)
        error = 0
        for i in range(b.count):
            axpy(b.mean, cut_at(s, i).share, slope_of(cut_at(s, i)), d)
            error += cut_at(s, i).share * error_of(cut_at(s, i), d)
        slope, null_steps = dot(b.mean, b.mean, d), null_steps + 1
        gain = rate * slope + error
        limit = min(DYING * max(resolution(s), finest) * null_steps, most)  # It eases while f cannot judge steps.
        if slope + error <= limit:
            if b.count == 1 or s.scales.noise > most:  # It has left the kinks, or f is too coarse to vouch for them.
                break
            if first - s.here.f > s.here.magnitude / s.problem.pieces and start_bundle(s):  # The metric is out of date.
                first, rate, last_gain = s.here.f, 1, INFINITY
                continue
            s.newton.decrement, s.newton.limit, b.is_vertex = slope + error, limit, b.count > count_free(s)
            set_zero(s.step.direction, d)
            load_system(&s.system, &s.here, s.metric, s.bounds.held)
            s.system.solver.factor(&s.system, 0, NULL)
            return True
        if gain <= DYING * limit or not gain < last_gain:  # The step is too short to tell, or too long for the cuts.
            rate, last_gain, null_steps = rate * (16 if gain <= DYING * limit else 0.1), INFINITY, null_steps + d
            continue
        last_gain = gain
        set_multiple(b.offset, -rate, b.mean, d)
        unwhiten(&s.system, b.offset, s.newton.work)
        length = min(first_bound(s, s.newton.work), 1)
        rescale(b.offset, length, d)
        if not place_trial(s, length, s.newton.work) or s.clock.stop:
            break
        if not evaluate_trial(s):
            continue
        add_cut(s, &s.trial)
        fall = s.here.f - s.trial.f
        if fall > DYING * length * gain:
            for i in reversed(range(b.count)):
                cut = cut_at(s, i)
                cut.gap -= fall + dot(slope_of(cut), b.offset, d)
                axpy(slope_of(cut) + d, -1, b.offset, d)
                if cut.gap < -resolution(s) and b.count > 1:  # f is not convex, and this cut would bar the way.
                    drop_cut(s, i)
            rate, last_gain, null_steps = rate * (2 if fall > 0.5 * gain else 1), INFINITY, 0
            move(s)
            if s.step.clipped:
                break
    return False


# Steps that are blocked by a kink, or by a wall beyond which f is not finite. If that belongs to one parameter,
# as when a breakpoint meets a data point, the parameter is pinned while the others converge.

cdef enum: AT_KINK = 1, AT_WALL = 2, AT_LIMIT = 3  # Why a parameter is pinned

cdef enum: MOST_UNBLOCKED = 200  # Parameters. Each costs a pass, and a step of the bundle costs their cube.

cdef double JUMP_SHARE = 0.01  # A kink keeps more than this of a change of slope, however closely it is bracketed.


cdef double slope_at(Solve* s, double length) noexcept nogil:
    place_trial(s, length, s.step.direction)
    return trial_slope(s) if evaluate_trial(s) else NAN


cdef bint find_kink(Solve* s, double within) noexcept nogil:
    """Where the slope along the step jumps upward, just ahead. Go to its lower side; `trial` is the other."""
    cdef double near = 0, far = within
    cdef double before = dot(s.here.g, s.step.direction, s.d)
    after = slope_at(s, far)
    jump = after - before
    while jump > -DYING * before and after - before > JUMP_SHARE * jump:  # A smooth change shrinks with the interval.
        if (far - near) * fabs(before) <= DYING * s.scales.noise and far - near < within * JUMP_SHARE**2:
            place_trial(s, near, s.step.direction)
            s.trial, s.spare = s.spare, s.trial
            if not (evaluate_point(s.evaluator, s.here.name, &s.spare) and isfinite(slope_at(s, far))):
                break
            s.here, s.spare = s.spare, s.here
            if s.trial.f < s.here.f:
                s.here, s.trial = s.trial, s.here
            return True
        middle = 0.5 * (near + far)
        if not near < middle < far:
            break
        slope = slope_at(s, middle)
        if slope - before > min(after - slope, -before):
            far, after = middle, slope
        else:
            near, before = middle, slope
    return False


cdef bint pin_at_kink(Solve* s) noexcept nogil:
    """If only one parameter's slope jumps between `here` and `trial`, and changes sign."""
    cdef Py_ssize_t j, chosen = 0
    jump = s.newton.work
    for j in range(s.d):
        jump[j] = fabs(s.trial.g[j] - s.here.g[j]) * s.system.inverse_scale[j]
        if s.bounds.pinned[j] == AT_KINK:  # Where several meet, the bundle is quicker.
            return False
        chosen = j if jump[j] > jump[chosen] else chosen
    if s.trial.g[chosen] * s.here.g[chosen] >= 0 or dot(jump, jump, s.d) > (1 + JUMP_SHARE**2) * jump[chosen] ** 2:
        return False
    s.bounds.pinned[chosen], s.bounds.any = AT_KINK, True
    return True


cdef bint pin_at_walls(Solve* s) noexcept nogil:
    """Each parameter that cannot go downhill by itself. False if there is none."""
    cdef bint found = False
    set_zero(s.newton.work, s.d)
    for j in range(s.d):
        s.newton.work[j] = -copysign(4 * fabs(s.newton.last_step[j]) + HALF_THE_DIGITS * span_of(s, j), s.here.g[j])
        if not s.bounds.held[j] and s.here.g[j] and place_trial(s, 1, s.newton.work) and not evaluate_trial(s):
            s.bounds.pinned[j], s.bounds.any, found = AT_WALL, True, True
        s.newton.work[j] = 0
    return found


cdef int unblock(Solve* s, double released) noexcept nogil:
    """Gives CONVERGED at a minimum on kinks, and otherwise MOVED. `released` is f when pins were last let go."""
    cdef double length = weighted_norm(s.system.scale, s.step.direction, s.d), most = 1
    for j in range(s.d):  # What lies further off is no kink, however faint the derivatives are.
        most = min(most, DYING * span_of(s, j) / fabs(s.step.direction[j]))
    cdef double close = min(HALF_THE_DIGITS * sqrt(s.here.magnitude) / length, most)
    cdef double crawled = min(close + 4 * weighted_norm(s.system.scale, s.newton.last_step, s.d) / length, most)
    if s.d > MOST_UNBLOCKED or s.system.solver.is_iterative:
        return MOVED
    if not isfinite(slope_at(s, crawled)) and pin_at_walls(s):
        reset_region(s)
    elif find_kink(s, close) or (crawled > 2 * close and find_kink(s, crawled)):
        if s.here.f < released - resolution(s) and pin_at_kink(s):
            reset_region(s)
        elif slide(s):
            return CONVERGED
    return MOVED


cdef int release_pins(Solve* s, double released) noexcept nogil:
    """Once the rest have ended. Gives 0 if there were none, and EDGE if walls have let f fall no further."""
    cdef int status = 0
    cdef bint has_fallen = s.here.f < released - NEGLIGIBLE * unit_of_f(s)
    for j in range(s.d if s.bounds.any else 0):
        s.certificate.marks[j] = AT_EDGE if s.bounds.pinned[j] == AT_WALL and not has_fallen else UNMARKED
        if s.bounds.pinned[j] in (AT_KINK, AT_WALL):
            s.bounds.pinned[j], status = False, EDGE if s.certificate.marks[j] else status or MOVED
    return status


# The Newton or Gauss-Newton step at a point, within the active set.

cdef double LOOSEST_FORCING = 0.1, TIGHTEST_FORCING = 1e-4  # Of an iterative solve's residual, as steps converge
cdef double FULL_ACCURACY = 1e-12
cdef double NEAR = 1e-6             # Of the reference: below this decrement, steps are about digits.
cdef double FAINT_DERIVATIVE = 1e-10, FAINT_CURVATURE = 1e-6  # Of the model's size: either may be rounding error.
cdef double SHAKE = 64 * DBL_EPSILON  # Of x: enough to change every rounding
cdef double SHAKEN = 1e-3           # Of a diagonal entry: a real one changes a billion times less with that.

cdef struct Newton:
    double decrement        # gᵀM⁻¹g
    double limit            # What that was last held to
    double last_decrement   # Before the last move, if that was a whole Newton step; else 0
    double* last_step
    bint careful            # Whether every doubtful factor is refined
    bint met_flat_slope     # Whether an iterative solve last ended on a slope without curvature
    bint is_slow            # Whether the last whole steps that rounding left alone converged only linearly
    bint was_regular        # Whether the metric was clearly not singular at any point so far
    bint has_stalled        # Whether the steps ended because no remedy led lower
    char* is_noise          # Whether each parameter is held because its derivative is only rounding error
    double* work


cdef Newton* new_newton(Arena* arena, Py_ssize_t d) except NULL:
    cdef Newton* newton = <Newton*>allocate(arena, sizeof(Newton))
    newton.last_step, newton.work = doubles(arena, d), doubles(arena, d)
    newton.is_noise = <char*>allocate(arena, d)
    return newton


cdef void find_newton_step(Solve* s) noexcept nogil:
    cdef System* m = &s.system
    cdef double forcing = LOOSEST_FORCING, radius = s.region.radius if uses_trust_region(s) else INFINITY, decisive
    if m.solver.is_iterative:
        if s.newton.last_decrement:
            forcing = sqrt(sqrt(s.newton.last_decrement / (fall_so_far(s) or 1)))
            forcing = clip(forcing, TIGHTEST_FORCING, LOOSEST_FORCING)
        if s.newton.met_flat_slope:  # Only an accurate step is sure to show it again.
            forcing = FULL_ACCURACY
        decisive = (FORESIGHT * s.tol) ** 2 * s.scales.reference + s.scales.noise
        m.solver.factor(m, 0, s.region.weight)
        s.newton.decrement = m.solver.solve(m, Accuracy(forcing, decisive, radius), s.step.direction)
        s.newton.met_flat_slope = m.guessed
        return
    s.newton.decrement = solve_small(m, s.step.direction)
    if s.newton.decrement >= 0:
        return
    m.solver.factor(m, 0, NULL)
    s.newton.decrement = solve_directly(m, s.step.direction)
    # A step that will be damped anyway need not be accurate.
    if is_doubtful(m) and (
        s.newton.careful or m.guessed or s.newton.decrement <= NEAR * s.scales.reference + s.scales.noise
        or not weighted_norm(s.region.weight, s.step.direction, s.d) > SLACK * radius
    ):
        m.solver.refine(m, 0, NULL)
        s.newton.decrement = solve_directly(m, s.step.direction)


cdef bint shake(Solve* s, const Point* point, int name, double sign) noexcept nogil:
    """Run a pass at `spare`, which differs from the point only in its last digits."""
    for j in range(s.d):
        s.newton.work[j] = SHAKE * pseudorandom(j) * point.coordinates[j]
    plus(s.space, &s.spare, point, sign, s.newton.work, &s.bounds)
    return evaluate_point(s.evaluator, name, &s.spare)


cdef double rounding_of_f(Solve* s, const Point* point) noexcept nogil:
    """As found by shaking, since a formula may cancel digits unseen. Unlike a cusp, rounding shows both ways."""
    cdef double one_way = fabs(s.spare.f - point.f) if shake(s, point, point.name, 1) else 0
    return min(one_way, fabs(s.spare.f - point.f)) if shake(s, point, point.name, -1) else 0


cdef void hold_noise(Solve* s, double extent) noexcept nogil:
    """A derivative that is only rounding error changes altogether when x does in its last digits."""
    cdef double root = sqrt(2 * s.here.magnitude) + HALF_THE_DIGITS * extent
    cdef double faintest = (root + extent) * (FAINT_CURVATURE if s.metric == HESSIAN else FAINT_DERIVATIVE)
    cdef bint is_doubted = False
    m, is_noise = &s.system, s.newton.is_noise
    for j in range(s.d):
        is_noise[j] = m.scale[j] * span_of(s, j) < faintest and may_move(m, j) and s.here.name == s.metric
        is_doubted |= is_noise[j]
    if not is_doubted:
        return
    is_doubted = shake(s, &s.here, s.metric, 1)
    for j in range(s.d):
        change = fabs(diagonal_entry(m, &s.spare, j) - diagonal_entry(m, &s.here, j))
        is_noise[j] &= is_doubted and change + ((s.spare.g[j] - s.here.g[j]) / root) ** 2 > SHAKEN * m.scale[j] ** 2
        if is_noise[j]:
            s.bounds.held[j] = s.bounds.any = True
            m.scale[j] = 0
            leave_out(m, j)


cdef void assess_point(Solve* s) noexcept nogil:
    """Find the undamped step within the active set, and its decrement."""
    cdef System* m = &s.system
    cdef bint again = True
    hold_active(&s.bounds, s.here.coordinates, s.here.g, s.d, False)
    load_system(m, &s.here, s.metric, s.bounds.held)
    extent = weighted_norm(m.scale, s.here.coordinates, s.d)
    estimate_scales(s, extent)
    if s.scales.first_extent < 0:
        s.scales.first_extent = extent
    if s.bounds.any or not s.newton.last_decrement:  # A whole Newton step has broken any symmetry.
        hold_noise(s, extent)
    if uses_trust_region(s):
        update_weights(s)
    while again:
        find_newton_step(s)
        again = False
        for j in range(s.d if s.bounds.any else 0):
            if may_move(m, j) and leaves_bounds(&s.bounds, s.here.coordinates, j, s.step.direction[j]):
                s.bounds.held[j] = again = True
                leave_out(m, j)
    if s.newton.last_decrement > ABRUPT * s.scales.floor:
        s.newton.is_slow = s.newton.decrement > DYING**2 * s.newton.last_decrement
    s.newton.was_regular = s.newton.was_regular or (s.metric == s.problem.first_metric and is_regular(m))


cdef void take_last_step(Solve* s) noexcept nogil:
    """The step in hand is free accuracy. It needs no pass unless it changes f noticeably."""
    if s.newton.decrement <= s.scales.floor and s.system.least > CLEAR_PIVOT:
        return
    if s.iterations >= s.max_iter or not place_trial(s, 1, s.step.direction):
        return
    if s.newton.decrement <= 10 * RESOLUTION * s.scales.reference and not s.step.clipped and is_short(s):
        copy_point(s.space, &s.here, &s.trial)
        s.here.f -= 0.5 * s.newton.decrement
        s.iterations += 1
        report(s)
    elif evaluate_trial(s) and s.trial.f <= s.here.f + (s.scales.noise if s.here.f else 0):
        move(s)


cdef inline bint is_short(Solve* s) noexcept nogil:
    """Whether the step is too short for the metric to change along it, or for f to leave its domain."""
    for j in range(s.d):
        if fabs(s.step.taken[j]) > NUDGE * fabs(s.here.coordinates[j]) and not s.problem.amplitude[j]:
            return False
    return weighted_norm(s.system.scale, s.step.taken, s.d) ** 2 <= HALF_THE_DIGITS * s.scales.reference


# Newton or Gauss-Newton steps until the point is stationary, and what is tried when they fail.

cdef enum:
    MOST_IDLE = 5           # Steps in a row that lower neither f nor the decrement; one, within rounding
    FIRST_PATIENCE = 4      # Slow or crawling steps before something else is tried
    POLISHING = 8           # Newton steps that are enough near a minimum
    LONG_POLISHING = 50     # And those that get to show whether the other metric does better

cdef double SLOW = 0.2          # Of the last fall: the Hessian pays if the next is no smaller.
cdef double CRAWL = 1e-4        # Of the decrement: a step that gains less is blocked by something.
cdef double NO_GAIN = 0.9       # Of the least decrement so far
cdef double VANISHING = 0.02    # Of a parameter: steps this long towards zero are those of x⁵⁰ or a lower power.
cdef double BOTTOMLESS = -1e250  # Below it, squares of slopes overflow.

cdef struct Progress:
    int idle                # Steps in a row that lowered neither f nor the decrement
    int slow                # Steps in a row that converged only linearly
    int patience            # How many of those call for the Hessian
    int polishing           # Steps in the Hessian that are left before the natural metric returns
    int crawling            # Steps that gained far less than the undamped one promised
    int home                # The metric to return to
    bint resolved           # Whether the natural metric has had its say on a singular Hessian
    int remedies            # Those tried since f last fell
    double released         # f when parameters were last let go from their pins


cdef bint try_zeros(Solve* s) noexcept nogil:
    """Where f and some parameters tend to zero together, no relative test ever holds: go to the limit."""
    for j in range(s.d):
        s.newton.work[j] = -s.here.coordinates[j] if s.step.direction[j] / s.here.coordinates[j] < -VANISHING else 0
    if not (place_trial(s, 1, s.newton.work) and evaluate_trial(s)) or s.trial.magnitude > NEAR * s.here.magnitude:
        return False
    s.step.rate, s.step.decrease = 0, s.here.f - s.trial.f
    return s.step.decrease >= 0


cdef bint find_lower_point(Solve* s) noexcept nogil:
    if has_faded(s) and try_zeros(s):
        return True
    # f cannot judge so small a step, but g will.
    if s.newton.decrement <= s.scales.noise and not s.system.guessed and place_trial(s, 1, s.step.direction):
        if evaluate_trial(s) and s.trial.f <= s.here.f + 2 * s.scales.noise:
            s.step.rate, s.step.decrease = 1, 0
            return True
    if uses_trust_region(s) and not (s.system.guessed and s.system.least > -10 * ELIMINATION_CUTOFF):
        return trust_region_step(s)
    s.step.rate = 1
    for j in range(s.d):
        s.step.rate = min(s.step.rate, stride_limit(s, j) / fabs(s.step.direction[j]))
    curvature = CLOSE_SEARCH if s.system.guessed else LOOSE_SEARCH
    return s.newton.decrement > 0 and search_line(s, -s.newton.decrement, curvature)


cdef void choose_metric(Solve* s, Progress* progress, double last_decrease) noexcept nogil:
    """Large residuals or a robust loss slow the natural metric down near the minimum, but not the Hessian."""
    if s.metric != progress.home:
        progress.polishing -= 1
        if progress.polishing <= 0:
            use_metric(s, progress.home)
    elif s.metric == NATURAL and not progress.resolved:
        if SLOW * last_decrease < s.step.decrease < 10 * NEAR * s.scales.reference:
            progress.slow += 1
        else:
            progress.slow = max(progress.slow - 1, 0)
        if progress.slow >= progress.patience:
            progress.slow, progress.patience, progress.polishing = 0, FIRST_PATIENCE * progress.patience, POLISHING
            use_metric(s, HESSIAN)


cdef bint needs_whitened_rows(Solve* s, Progress* progress) noexcept nogil:
    """A Hessian that seems singular may only be ill-conditioned, as with an offset in the data. QR can tell."""
    cdef System* m = &s.system
    if s.metric != HESSIAN or progress.resolved or not (m.qr.is_offered and m.least > -DOUBTFUL_PIVOT):
        return False
    progress.resolved = has_eigenvalue_within(m, RESOLUTION)
    if not (progress.resolved and use_metric(s, NATURAL)):
        return False
    progress.home, s.region.radius = NATURAL, 0
    return True


cdef inline bint is_crawling(Solve* s, Progress* progress) noexcept nogil:
    """True ever more rarely while steps gain next to nothing of what the model promises."""
    if not 0 < s.step.decrease < CRAWL * s.newton.decrement:
        return False
    progress.crawling += 1
    return progress.crawling >= FIRST_PATIENCE and progress.crawling & (progress.crawling - 1) == 0


cdef void measure_noise(Solve* s) noexcept nogil:
    """Find f's rounding error from its fourth differences, since a formula may cancel digits unseen."""
    cdef double values[8]
    cdef double largest = 0
    for j in range(s.d):
        if fabs(s.step.direction[j]) > NUDGE * size_of(s, j):
            return
    for k in range(8):
        place_trial(s, (k + 1) / 64.0, s.step.direction)
        if not evaluate_trial(s):
            return
        values[k] = s.trial.f - s.here.f
    for k in range(4):
        largest = max(
            largest, fabs(values[k] + values[k + 4] - 4 * (values[k + 1] + values[k + 3]) + 6 * values[k + 2])
        )
    s.scales.hidden_noise = max(s.scales.hidden_noise, largest)


cdef int remedy_stall(Solve* s, Progress* progress) noexcept nogil:
    """Try the next way out of a point from which no step led lower. Gives MOVED while there is hope."""
    progress.idle, s.newton.last_decrement = 0, 0
    if is_stationary_within(s, max(resolution(s), FORESIGHT * s.scales.floor) if progress.remedies < 2 else INFINITY):
        s.scales.hidden_noise = max(s.scales.hidden_noise, s.newton.decrement - s.scales.noise)
        return CONVERGED
    progress.remedies += 1
    reset_region(s)
    if progress.remedies == 1:
        return unblock(s, progress.released)
    if progress.remedies == 2:
        s.newton.careful = True
        measure_noise(s)
    elif progress.remedies == 3 and s.problem.predicts:
        progress.polishing = LONG_POLISHING
        use_metric(s, NATURAL if s.metric == HESSIAN else HESSIAN)
    else:
        return IMPRECISE if s.newton.decrement <= NOISE_MARGIN**2 * s.scales.noise else STALLED
    return MOVED


cdef int descend(Solve* s) noexcept nogil:
    """Step until the point is stationary, which gives CONVERGED, or until that fails."""
    cdef Progress progress = Progress(0, 0, FIRST_PATIENCE, 0, 0, s.problem.first_metric, False, 0, INFINITY)
    cdef double last_decrease, previous = INFINITY, checkpoint = s.here.f, lowest = INFINITY
    cdef bint stalled = False
    cdef int status
    while not s.clock.stop:
        s.bundle.is_vertex = False
        if s.here.f < BOTTOMLESS:
            return DIVERGED
        assess_point(s)
        if needs_whitened_rows(s, &progress):
            assess_point(s)
        if checkpoint - s.here.f > NEAR * s.scales.reference + resolution(s):
            checkpoint, progress.remedies = s.here.f, 0
        if s.here.f < lowest - s.scales.noise or not s.newton.decrement > NO_GAIN * previous:
            progress.idle, lowest, previous = 0, min(lowest, s.here.f), s.newton.decrement
        else:
            progress.idle += 1
        stalled |= progress.idle > (1 if s.newton.decrement <= s.scales.noise else MOST_IDLE)
        s.newton.has_stalled = stalled and progress.remedies > 0
        if is_stationary(s):
            status = CONVERGED
        elif stalled:
            status = remedy_stall(s, &progress)
        elif s.iterations >= s.max_iter:
            return MAX_ITER
        elif is_crawling(s, &progress):
            status = unblock(s, progress.released)
        else:
            last_decrease = s.step.decrease
            stalled = not find_lower_point(s)
            if not stalled:
                s.newton.last_decrement = s.newton.decrement if s.step.rate == 1 and not s.step.clipped else 0
                copy(s.newton.last_step, s.step.taken, s.d)
                move(s)
                choose_metric(s, &progress, last_decrease)
            continue
        stalled, previous, s.step.decrease = status != MOVED, INFINITY, 0
        if stalled:
            if (status := release_pins(s, progress.released) or status) != MOVED:
                return status
            progress.released, progress.remedies = s.here.f, 0
    return s.clock.stop


# A whole solve, and a bare step.

cdef enum:
    CHEAP_PASS = 10000000   # The work of a last pass that spares error bars from reading the data again
    MOST_RETRIED = 100      # Parameters. With more, a failure is seldom the luck of the first steps.
    RETRIES = 2             # A third rescues next to nothing more.
    MOST_RESCUES = 20       # Of a solve whose steps keep failing
    OPENING_STEPS = 10      # For each parameter: together they cost about as much as a few of Newton's.

cdef double BEYOND_REASON = 1e30  # Growth that no change of units accounts for
cdef double NEAR_OVERFLOW = 1e100  # Beyond it, squares overflow or vanish, so that no certificate holds.


cdef int prepare_solve(Solve* s, Evaluator* e, plan) except -1:
    """Allocate all that a solve needs to follow a `runtime.compiled.plan.Plan`."""
    cdef Arena* arena = &(<Owner>e.clock.owner).arena
    cdef Py_ssize_t d = e.space.d, k
    s.evaluator, s.clock, s.space, s.d = e, e.clock, e.space, d
    s.problem = Problem(
        method_pass=PASS_NUMBERS[plan.method_pass], first_metric=PASS_NUMBERS[plan.metric],
        stores_metric=plan.stores_metric, keeps_metric=plan.keeps_metric, predicts=plan.predicts,
        squares=plan.squares, likelihood=plan.likelihood, linear=plan.linear,
        amplitude=<char*>allocate(arena, d), pieces=0,
    )
    for k in plan.amplitudes:
        memset(s.problem.amplitude + e.offset[k], True, e.offset[k + 1] - e.offset[k])
    allocate_bounds(&s.bounds, arena, d)
    allocate_point(&s.start, arena, s.space, 0)
    allocate_point(&s.here, arena, s.space, plan.stored_width)
    allocate_point(&s.trial, arena, s.space, plan.stored_width)
    allocate_point(&s.spare, arena, s.space, plan.stored_width)
    s.step.direction, s.step.taken = doubles(arena, d), doubles(arena, d)
    s.method, s.newton = new_method(arena, plan.recipe, d), new_newton(arena, d)
    s.region, s.certificate = new_trust_region(arena, d), new_certificate(arena, s.space)
    s.bundle = <Bundle*>allocate(arena, sizeof(Bundle))
    s.opening = new_method(arena, plan.opening, d) if plan.opening else NULL
    return prepare_system(&s.system, e, plan)


cdef int name_runaways(Solve* s, int status) noexcept nogil:
    """A solve that ended once parameters had grown beyond all reason has diverged."""
    cdef double limit = NEAR_OVERFLOW if status == CONVERGED else BEYOND_REASON
    cdef bint marked = False
    if status == UNSTABLE or memchr(s.certificate.marks, RUNS_OFF, s.d) != NULL:
        return status
    for j in range(s.d):
        if fabs(s.here.coordinates[j]) > limit * (fabs(s.start.coordinates[j]) or 1):
            s.certificate.marks[j], marked = RUNS_OFF, True
    return DIVERGED if marked else status


cdef void forget(Solve* s, double first_value) noexcept nogil:
    """Any earlier solve."""
    s.iterations, s.system.solver = 0, s.system.direct
    s.step.decrease = s.scales.hidden_noise = s.region.damping = s.region.radius = 0
    s.scales.first_value, s.scales.first_extent = first_value, -1
    s.newton.decrement = s.newton.limit = NAN
    s.newton.last_decrement, s.newton.careful, s.newton.met_flat_slope = 0, False, False
    s.newton.was_regular = s.newton.is_slow = False
    reset_bounds(&s.bounds, s.d)
    for j in range(s.d):
        s.newton.last_step[j] = s.region.weight[j] = s.certificate.marks[j] = 0


cdef bint begin(Solve* s, int name) noexcept nogil:
    """Evaluate the start."""
    copy_point(s.space, &s.here, &s.start)
    s.problem.pieces = 0
    for j in range(s.evaluator.terms):
        s.problem.pieces += s.evaluator.term[j].rows * s.evaluator.term[j].pieces
    cdef bint is_finite = evaluate_point(s.evaluator, name, &s.here)
    forget(s, s.here.f)
    estimate_scales(s, 0)
    return is_finite


cdef bint is_worth_retrying(Solve* s, int status) noexcept nogil:
    """After a failure, or where parameters have lost an effect that they had or a bound took from them."""
    if not (s.method.has_trust_region and s.d <= MOST_RETRIED):
        return False
    if status == CONVERGED:
        return (s.newton.was_regular or s.bounds.any) and memchr(s.certificate.marks, UNDETERMINED, s.d) != NULL
    return status in (STALLED, IMPRECISE, DIVERGED, NO_EFFECT, EDGE, RUNNING)


cdef int converge(Solve* s) noexcept nogil:
    """Descend until the certificate is satisfied. A long descent pauses for it too, with the status RUNNING."""
    cdef int status = MOVED, rescues = 0, retries = 0
    cdef Py_ssize_t max_iter = s.max_iter, pause = s.iterations + LONG_DESCENT if s.d <= FEW else max_iter
    while status in (MOVED, RUNNING):
        s.max_iter = min(pause, max_iter)
        status, s.max_iter = descend(s), max_iter
        if status == MAX_ITER and s.iterations < max_iter:
            pause, status = 2 * s.iterations, RUNNING
        rescues += status != CONVERGED
        if status == CONVERGED or (status in (STALLED, IMPRECISE, RUNNING) and rescues <= MOST_RESCUES):
            status = certify(s, status)
        while retries < RETRIES and is_worth_retrying(s, status):
            status, retries = start_again(s, retries) or status, retries + 1
    if status == CONVERGED:
        take_last_step(s)
    return status


cdef void leave_indefinite_start(Solve* s) noexcept nogil:
    """An indefinite Hessian says little of where to go, and a large one is dear: take secant steps first."""
    cdef Py_ssize_t max_iter = s.max_iter
    load_system(&s.system, &s.here, HESSIAN, s.bounds.fixed)
    s.system.solver.factor(&s.system, 0, NULL)
    if s.system.least < -CLEAR_PIVOT and evaluate_point(s.evaluator, GRADIENT, &s.here):
        s.method, s.opening, s.max_iter = s.opening, s.method, min(OPENING_STEPS * s.d, (max_iter + 1) // 2)
        approach(s)
        s.method, s.opening, s.max_iter = s.opening, s.method, max_iter


cdef int run_solve(Solve* s) noexcept nogil:
    """Minimise from `start`, within the bounds. The answer is `here`. Gives the status."""
    cdef int status = 0
    s.evaluator.evaluations, s.system.signed = 0, False
    if not begin(s, s.problem.method_pass):
        return s.clock.stop or NOT_FINITE
    report(s)
    if s.method.direction != NULL:
        status = approach(s)
    elif s.opening != NULL:
        leave_indefinite_start(s)
    if status == 0:
        status = converge(s) if use_metric(s, s.problem.first_metric) else STALLED
    status = s.clock.stop or name_runaways(s, status)
    if status == CONVERGED and s.problem.predicts and s.problem.keeps_metric and s.here.name != NATURAL:
        if pass_work(s.evaluator, NATURAL) < CHEAP_PASS:
            use_metric(s, NATURAL)
    return status


cdef int run_step(Solve* s, double eta) noexcept nogil:
    """One bare step from `start` to `here`, with the memory in place. Gives 0 or a status."""
    s.system.signed = True
    if not begin(s, s.problem.method_pass):
        return s.clock.stop or NOT_FINITE
    if s.method.direction != NULL:
        slope = search_direction(s)
    else:
        s.method.bare_step(s)
    if not isfinite(eta):
        eta = s.method.fixed_rate
    if isfinite(eta) or not s.method.has_line_search:
        place_trial(s, eta if isfinite(eta) else 1, s.step.direction)
        if s.method.update != NULL:
            evaluate_trial(s)
    elif not (slope < 0 and search_line(s, slope, s.method.wolfe_curvature)):
        return s.clock.stop
    move(s)
    if s.method.update != NULL and s.here.f < INFINITY:
        s.method.update(s)
    return s.clock.stop


# Levenberg-Marquardt: the step is -(JᵀJ + λD)⁻¹g.

cdef void lm_step(Solve* s) noexcept nogil:
    solve_metric(s, NATURAL, s.method.lm.damping, s.method.unscaled)


cdef void define_lm(Method* method, Py_ssize_t d) noexcept nogil:
    method.bare_step, method.has_trust_region, method.unscaled = lm_step, True, method.lm.scaling == LM_IDENTITY


# The evaluator as a Python object.

cdef object EMPTY = numpy.empty

cdef enum: LARGE_RESULT = 1 << 24  # Doubles, from which Python checks that there is memory


cdef class Passes(Owner):
    """Runs a model's passes for one layout of the parameters. It serves one thread at a time.

    `host` is a `runtime.compiled.host.Host`, which does what needs Python.
    """

    cdef Evaluator evaluator
    cdef Py_ssize_t columns, parameter_extents, data_extents
    cdef bint grouped       # Whether metrics are stored by groups
    cdef object host
    cdef object data        # Kept alive while the evaluator points into it

    def __init__(self, host, layout, blocks):
        cdef Py_ssize_t t
        e, arena, signature = &self.evaluator, &self.arena, host.kernels.signature
        self.host, self.columns, self.grouped = host, len(signature.data), blocks.size > 0
        self.parameter_extents, self.data_extents = len(layout.extents), 0
        for variable in signature.data:
            self.data_extents += variable.rank
        e.clock, e.space = &self.clock, Space(size=layout.size, d=len(blocks.slots))
        e.variables, e.terms, e.width = len(signature.params), len(signature.terms), blocks.width
        e.offset, e.slot = integers(arena, layout.offsets), integers(arena, blocks.slots)
        e.extent = integers(arena, layout.extents + (0,) * self.data_extents)
        e.term = <TermRows*>allocate(arena, e.terms * sizeof(TermRows))
        e.kernels = <Kernel*>allocate(arena, PASS_COUNT * e.terms * sizeof(Kernel))
        for t, term in enumerate(signature.terms):
            e.term[t].column = <const double**>allocate(arena, self.columns * sizeof(double*))
            e.term[t].stride = <Py_ssize_t*>allocate(arena, self.columns * sizeof(Py_ssize_t))
            e.term[t].cost, e.term[t].pieces = term.cost, term.pieces
            e.term[t].residuals, e.term[t].whitened = term.residuals, max(term.whitened, 1)

    def __dealloc__(self):
        for k in range(MOST_THREADS):
            free(self.evaluator.scratch[k].work.data)
            free(self.evaluator.scratch[k].tile.data)
        free(self.evaluator.partial.data)

    cdef attach(self, data):
        """Read this checked data from now on."""
        cdef Evaluator* e = &self.evaluator
        self.data, e.is_remote = data, data.is_remote
        for t in range(e.terms):
            e.term[t].rows = data.rows[t]
            if not e.is_remote:
                columns, strides = data.of_term(t)
                for k in range(self.columns):
                    e.term[t].column[k], e.term[t].stride[k] = <double*>address_of(columns[k], -1), strides[k]
        for k in range(0 if e.is_remote else self.data_extents):
            e.extent[self.parameter_extents + k] = data.extents[k]

    def run(self, name, data, x, v, int threads, bint keep):
        """A pass's sums or rows, flat. With `keep`, the data stays attached."""
        cdef Evaluator* e = &self.evaluator
        cdef int number = PASS_NUMBERS[name]
        cdef Py_ssize_t t, size = result_size(e, number)
        if data is not self.data:
            self.attach(data)
        for t in range(0 if size else e.terms):
            size += e.term[t].rows * e.term[t].residuals * row_length(e, number)
        out = EMPTY(size) if size < LARGE_RESULT else self.host.large_result(name, size)
        cdef const double* at = <double*>address_of(x, 8 * e.space.size)
        cdef const double* times = NULL if v is None else <double*>address_of(v, 8 * e.space.d)
        cdef double* result = <double*>address_of(out, 8 * size)
        e.threads = threads
        self.start_clock(INFINITY)
        with nogil:
            run_pass(e, number, at, times, result)
        if not keep:
            self.data = None
        self.raise_errors()
        return out


# A solve as a Python object.

from cpython.bytes cimport PyBytes_FromStringAndSize

cdef object NEW_RECORD = tuple.__new__  # A named tuple's own constructor would show in the time of a small fit.


cdef inline bytes packed(const void* values, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>values, size)


cdef class Workspace(Passes):
    """All the memory of a solve that follows a plan. It can be used again and again."""

    cdef Solve state
    cdef readonly object plan
    cdef object observer, answer_type
    cdef Py_ssize_t default_max_iter
    cdef double default_tol, seconds

    def __init__(self, host, plan):
        Passes.__init__(self, host, plan.layout, plan.blocks)
        prepare_solve(&self.state, &self.evaluator, plan)
        self.plan, self.answer_type = plan, host.answer_type
        self.default_max_iter, self.default_tol = plan.max_iter, plan.tol

    cdef int take_inputs(self, inputs) except -1:
        cdef Solve* s = &self.state
        self.attach(inputs.data)
        copy(s.start.x, <double*>address_of(inputs.parameters.x, 8 * s.space.size), s.space.size)
        return take_bounds(&s.bounds, inputs.parameters, s.d)

    cpdef int set_limits(self, limits) except -1:
        """From a `runtime.abi.Limits`, or the defaults for None. The time runs from now."""
        cdef Solve* s = &self.state
        s.tol, s.max_iter, self.evaluator.threads = self.default_tol, self.default_max_iter, 0
        if limits is not None:
            s.tol = s.tol if limits.tol is None else limits.tol
            s.max_iter = s.max_iter if limits.max_iter is None else limits.max_iter
            self.evaluator.threads = limits.threads
        self.seconds = INFINITY if limits is None else limits.max_time
        self.start_clock(self.seconds)
        return 0

    def solve(self, inputs, limits, observer):
        """The `runtime.abi.Answer` for checked inputs."""
        try:
            self.take_inputs(inputs)
            self.set_limits(limits)
            self.observer, self.state.observed = observer, observer is not None
            return self.run_solve()
        finally:
            self.data, self.observer, self.state.observed = None, None, False

    cdef object run_solve(self):
        cdef Solve* s = &self.state
        with nogil:
            status = run_solve(s)
        self.raise_errors()
        value, decrement, iterations, evaluations = s.here.f, s.newton.decrement, s.iterations, s.evaluator.evaluations
        limit = self.seconds if status == MAX_TIME else s.newton.limit
        x, marks = packed(s.here.x, 8 * s.space.size), packed(s.certificate.marks, s.d)
        metric = matrix = qr = None
        if s.problem.keeps_metric and (s.here.name == NATURAL or s.here.name == HESSIAN):
            metric, matrix = PASS_NAMES[s.here.name], packed(s.here.m, 8 * s.d * s.d)
            if s.system.solver.uses_qr and status == CONVERGED:
                qr = packed(s.system.qr.triangle, 8 * (s.d + 1) * (s.d + 1))
        return NEW_RECORD(self.answer_type, (status, x, value, iterations, evaluations, decrement, limit, marks, metric, matrix, qr))

    def step(self, inputs, memory, double eta):
        """The parameters and the method's memory after one bare step, or None if f is not finite."""
        try:
            self.take_inputs(inputs)
            return self.run_step(memory, eta)
        finally:
            self.data = None

    cdef tuple run_step(self, memory, double eta):
        cdef Solve* s = &self.state
        cdef Py_ssize_t size = s.method.memory_size
        if memory is None:
            set_zero(s.method.memory, size)
        else:
            copy(s.method.memory, <double*>address_of(memory, 8 * size), size)
        self.set_limits(None)
        with nogil:
            status = run_step(s, eta)
        self.raise_errors()
        if status == NOT_FINITE:
            return None
        return view_of(s.here.x, s.space.size).copy(), view_of(s.method.memory, size).copy() if size else None


# The quick way in for small fits, where Python's validation would take longer than the solve. It accepts only
# what is plainly right, and declines anything else without saying why: Python has the last word.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport rint

cdef enum:
    SCAN_PART = 1 << 16     # The values that a thread checks at a time
    PARTS_PER_THREAD = 6    # The least that repay starting one

cdef struct Range:
    double low, high
    bint integer


cdef bint is_within(const double* values, Py_ssize_t n, Py_ssize_t stride, Range allowed) noexcept nogil:
    cdef Py_ssize_t i, good = 0
    if stride == 1:
        for i in range(n):
            good += (values[i] >= allowed.low) & (values[i] <= allowed.high)
    else:
        for i in range(n):
            good += (values[i * stride] >= allowed.low) & (values[i * stride] <= allowed.high)
    if allowed.integer and good == n:
        for i in range(n):
            good -= values[i * stride] != rint(values[i * stride])
    return good == n


cdef struct Scan:
    const double* values
    Py_ssize_t n, stride
    Range allowed
    int faulty


cdef void scan_part(void* context, Py_ssize_t part, int thread) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t start = part * SCAN_PART, n = min(SCAN_PART, scan.n - start)
    if not is_within(scan.values + start * scan.stride, n, scan.stride, scan.allowed):
        atomic_store(&scan.faulty, True)


cdef inline double plain_number(value) noexcept:
    """NaN unless it is a float, or an int that a float holds exactly."""
    cdef int overflow
    cdef long long whole
    if type(value) is float or type(value) is FLOAT64:  # Another subclass may carry a unit.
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


cdef object NDARRAY = numpy.ndarray, DOUBLE = numpy.dtype(float), FLOAT64 = numpy.float64
cdef double EXACT = 2.0**53 - 1  # Integers that convert to no more than this were not rounded.
cdef str REALS = "?bBhHiIlLqQfd"  # The dtypes that Python converts without a word


@cython.final
cdef class Shortcut(Workspace):
    """A workspace for a plain problem of scalars that also reads and checks the user's own inputs."""

    cdef dict parameter_places, data_places
    cdef tuple term_columns
    cdef Range* allowed     # Of each column
    cdef double* shared     # The values that all rows share
    cdef Py_ssize_t* lengths
    cdef bint busy, robust
    cdef object request_type

    def __init__(self, host, plan, low, high):
        cdef Py_ssize_t k
        Workspace.__init__(self, host, plan)
        signature = host.kernels.signature
        self.parameter_places, self.data_places, self.request_type = {}, {}, host.request_type
        self.robust = signature.robust
        self.term_columns = tuple([term.columns for term in signature.terms])
        self.allowed = <Range*>allocate(&self.arena, (self.columns + self.state.d) * sizeof(Range))
        self.shared = doubles(&self.arena, self.columns)
        self.lengths = integers(&self.arena, [0] * self.columns)
        for k, variable in enumerate(signature.data):
            self.data_places[variable.name] = k
            self.allowed[k] = Range(variable.low, variable.high, variable.integer)
        for k, variable in enumerate(signature.params):
            self.parameter_places[variable.name] = k
            self.allowed[self.columns + k] = Range(low[k], high[k], False)

    cdef inline Py_ssize_t place_of(self, dict places, key) except -2:
        return places.get(key if type(key) is str else getattr(key, "name", None), -1)

    cdef bint read_start(self, start) except -1:
        cdef Solve* s = &self.state
        cdef Py_buffer view
        for j in range(s.d):
            s.start.x[j], s.bounds.fixed[j], allowed = NAN, False, self.allowed[self.columns + j]
            s.bounds.low[j], s.bounds.high[j] = allowed.low, allowed.high
        if type(start) is dict and len(<dict>start) == s.d:
            for key, value in (<dict>start).items():
                if (j := self.place_of(self.parameter_places, key)) < 0:
                    return False
                s.start.x[j] = plain_number(value)
        elif (type(start) is list or type(start) is tuple) and len(start) == s.d:
            for j in range(s.d):
                s.start.x[j] = plain_number(start[j])
        elif read_vector(start, &view):
            for j in range(s.d if view.shape[0] == s.d else 0):
                s.start.x[j] = (<double*>(<char*>view.buf + j * view.strides[0]))[0]
            PyBuffer_Release(&view)
        return True

    cdef bint read_bounds(self, bounds) except -1:
        cdef Solve* s = &self.state
        if type(bounds) is not dict:
            return False
        for key, pair in (<dict>bounds).items():
            j = self.place_of(self.parameter_places, key)
            if j < 0 or type(pair) is not tuple or len(<tuple>pair) != 2:
                return False
            low = -INFINITY if (<tuple>pair)[0] is None else plain_number((<tuple>pair)[0])
            high = INFINITY if (<tuple>pair)[1] is None else plain_number((<tuple>pair)[1])
            s.bounds.low[j], s.bounds.high[j] = max(s.bounds.low[j], low), min(s.bounds.high[j], high)
            if not (low < high and s.bounds.low[j] < s.bounds.high[j]):
                return False
        return True

    cdef bint read_fixed(self, fixed) except -1:
        if type(fixed) is not tuple and type(fixed) is not list:
            return False
        for key in fixed:
            if (j := self.place_of(self.parameter_places, key)) < 0:
                return False
            self.state.bounds.fixed[j] = True
        return True

    cdef bint is_sound(self, Scan scan, int threads) except -1:
        cdef Py_ssize_t parts = (scan.n + SCAN_PART - 1) // SCAN_PART
        if parts < 2 * PARTS_PER_THREAD:
            return is_within(scan.values, scan.n, scan.stride, scan.allowed)
        threads = min(threads or <int>self.host.default_threads(), parts // PARTS_PER_THREAD)
        with nogil:
            run_tasks(scan_part, &scan, parts, threads)
        return not scan.faulty

    cdef list read_data(self, data, int threads):
        """The columns in order, or None."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t k, t, stride, found = 0
        cdef Py_buffer view
        cdef Range allowed
        cdef list columns = [None] * self.columns
        if self.columns and type(data) is not dict:
            return None
        for key, value in (<dict>data if self.columns else NOTHING).items():
            if (k := self.place_of(self.data_places, key)) < 0:
                if type(key) is str or hasattr(key, "name"):
                    continue
                return None
            allowed = self.allowed[k]
            if type(value) is list:
                value = numpy.array([plain_number(entry) for entry in <list>value])
            elif type(value) is NDARRAY and value.dtype is not DOUBLE:
                if value.dtype.kind != "f":
                    allowed.low, allowed.high = max(allowed.low, -EXACT), min(allowed.high, EXACT)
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
            if not self.is_sound(Scan(values, self.lengths[k] or 1, stride, allowed, False), threads):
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
        if not (self.read_start(start) and (bounds is None or self.read_bounds(bounds))):
            return None
        for j in range(s.d):
            if not (isfinite(s.start.x[j]) and s.bounds.low[j] <= s.start.x[j] <= s.bounds.high[j]):
                return None
        return self.read_data(data, threads) if self.read_fixed(fixed) else None

    cdef int copy_if_small(self, list columns) except -1:
        """Turn the arrays into bytes, for error bars that need them after the user has refilled them."""
        cdef Py_ssize_t k, size = 0
        for k in range(self.columns):
            size += self.lengths[k]
        for k in range(self.columns if size <= LARGEST_COPIED else 0):
            if self.lengths[k]:
                columns[k] = columns[k].tobytes()
        return 0

    def attempt(self, start, data, bounds, fixed, limits):
        """An `Answer` and a `Request` of `runtime.abi`, or None to leave it to Python."""
        cdef Solve* s = &self.state
        if self.busy:
            return None
        self.busy = True
        try:
            self.set_limits(limits)
            if (columns := self.read(start, data, bounds, fixed, self.evaluator.threads)) is None:
                return None
            answer = self.run_solve()
            if self.robust or not s.problem.keeps_metric or s.here.name not in (NATURAL, HESSIAN):
                self.copy_if_small(columns)
            plan, start, fixed = self.plan, packed(s.start.x, 8 * s.d), packed(s.bounds.fixed, s.d)
            low, high = packed(s.bounds.low, 8 * s.d), packed(s.bounds.high, 8 * s.d)
            return answer, NEW_RECORD(self.request_type, (plan, columns, start, low, high, fixed))
        finally:
            self.busy = False

    def attempt_step(self, start, data, memory, double eta):
        """What `step` gives, or None to leave it to Python."""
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

cdef double NEEDS_FACTOR = 1e-6  # Below this pivot, error bars come from a factor that keeps twice the digits.
cdef double STEEP = 1e-06
cdef double LEAST_RISE = 0.75  # Of the Hessian's forecast. A look to one side is rough, so Python has the last word.

cdef struct Chunk:  # An entry or a row for each fit, as in `runtime.inputs.chunk`
    Py_ssize_t count, columns
    bint shares_bounds
    const double* start
    const double* low
    const double* high
    const char* fixed
    const double** column
    const Py_ssize_t* rows

cdef struct Records:  # Those of `runtime.abi`, with NULL for an empty array
    unsigned char* status
    double* x
    double* value
    double* decrement
    double* limit
    int* iterations
    int* evaluations
    unsigned char* flags
    Py_ssize_t* omitted
    Py_ssize_t* zero_weights
    char* is_factor
    double* information
    double* meat


cdef inline void pack_triangle(
    double* out, const double* matrix, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    for i in range(d):
        for j in range(i + 1):
            out[j] = matrix[i * row_step + j * column_step]
        out += i + 1


cdef Point* point_with(Solve* s, int name) noexcept nogil:
    """The answer with this metric, or NULL if that is not finite."""
    if s.here.name == name:
        return &s.here
    copy_point(s.space, &s.spare, &s.here)
    return &s.spare if evaluate_point(s.evaluator, name, &s.spare) else NULL


cdef bint may_be_on_kink(Solve* s, Point* at) noexcept nogil:
    """Whether a likelihood's Hessian fails to account for its slope here, or for its rise over a standard error."""
    cdef System* m = &s.system
    cdef double forecast = 0
    cdef bint is_sound
    for j in range(s.d):
        if not s.bounds.held[j] and at.g[j] * at.g[j] >= STEEP * diagonal_entry(m, at, j):
            return True
    if s.evaluator.evaluations - s.iterations <= FEW_FAILURES:
        return False
    load_system(m, at, HESSIAN, s.bounds.held)
    m.solver.factor(m, 0, NULL)
    for r in range(s.d):
        is_sound = m.factors.pivot[r] > DOUBTFUL_PIVOT and may_move(m, r)
        m.factors.y[r] = 1 / sqrt(s.d * m.factors.pivot[r]) if is_sound else 0
        forecast += 0.5 * is_sound / s.d
    m.factors.from_basis(m, m.factors.y, s.step.direction)
    plus(s.space, &s.trial, &s.here, 1, s.step.direction, NULL)
    return evaluate_point(s.evaluator, HESSIAN, &s.trial) and s.trial.f - at.f < LEAST_RISE * forecast


cdef void keep_matrix(Solve* s, int name, bint as_factor, double* out) noexcept nogil:
    """The lower triangle of a metric at the answer, or of an L whose LLᵀ it is. NaN if it will not do."""
    cdef System* m = &s.system
    cdef Point* at = point_with(s, name)
    cdef double unknown = NAN
    if at == NULL or (name == HESSIAN and not s.problem.predicts and may_be_on_kink(s, at)):
        pack_triangle(out, &unknown, s.d, 0, 0)
    elif not as_factor:
        pack_triangle(out, at.m, s.d, s.d, 1)
    else:
        if not (m.solver.uses_qr and name == NATURAL):
            load_system(m, at, name, s.bounds.held)
        if switch_to_qr(m):
            pack_triangle(out, m.qr.triangle, s.d, 1, s.d + 1)
        else:
            refine_by_products(m, 0, NULL)
            pack_triangle(out, take_root(m), s.d, 1, s.d)


cdef void keep_information(Solve* s, int metric, const Records* records, Py_ssize_t i) noexcept nogil:
    """Keep all that error bars need, so that they need not read the data again."""
    cdef System* m = &s.system
    cdef Py_ssize_t first = i * (s.d * (s.d + 1) // 2)
    for j in range(s.d):
        s.bounds.held[j] = records.flags[i * s.d + j] & (IS_FIXED | ON_BOUND) != 0
    records.is_factor[i] = m.solver.uses_qr or m.least < NEEDS_FACTOR
    keep_matrix(s, metric, records.is_factor[i], records.information + first)
    if records.meat:
        keep_matrix(s, ROW_OUTER_PRODUCT, records.is_factor[i], records.meat + first)


cdef void solve_fits(Solve* s, const Chunk* chunk, int metric, const Records* records) noexcept nogil:
    """A fit that has a status already is left out."""
    cdef Evaluator* e = s.evaluator
    cdef Py_ssize_t i, j, t, d = s.d, size = s.space.size
    for i in range(chunk.count):
        if i == 0 or not chunk.shares_bounds:
            copy(s.bounds.low, chunk.low + i * d, d)
            copy(s.bounds.high, chunk.high + i * d, d)
            memcpy(s.bounds.fixed, chunk.fixed + i * d, d)
        if records.status[i]:
            continue
        if atomic_load(&s.clock.stop):
            return
        for j in range(size):
            s.start.x[j] = chunk.start[i * size + j]
        for t in range(e.terms):
            e.term[t].rows = chunk.rows[i * e.terms + t]
            for j in range(chunk.columns):
                e.term[t].column[j] = chunk.column[(i * e.terms + t) * chunk.columns + j]
        records.status[i] = run_solve(s)
        records.value[i], records.decrement[i], records.limit[i] = s.here.f, s.newton.decrement, s.newton.limit
        records.iterations[i], records.evaluations[i] = s.iterations, e.evaluations
        for j in range(size):
            records.x[i * size + j] = s.here.x[j]
        for j in range(d):
            records.flags[i * d + j] = s.certificate.marks[j] | (
                IS_FIXED if s.bounds.fixed[j] else ON_BOUND * is_on_bound(&s.bounds, s.here.coordinates, j)
            )
        if records.information and records.status[i] == CONVERGED:
            keep_information(s, metric, records, i)


@cython.final
cdef class BatchWorkspace(Workspace):
    """`set_limits` is for all the fits to come, and `max_time` for all of them together."""

    def solve_chunk(self, chunk, records, metric):
        """Solve a `Chunk` into its `Records`, keeping that metric. Gives the status that ended it early, or 0."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k, n = len(chunk.fits), bounds = len(chunk.low) * e.space.d
        cdef int kept = PASS_NUMBERS.get(metric, NATURAL)
        cdef Records out
        cdef Chunk fits = Chunk(
            count=n, columns=self.columns, shares_bounds=len(chunk.low) == 1,
            start=<double*>address_of(chunk.x, 8 * n * e.space.size),
            low=<double*>address_of(chunk.low, 8 * bounds), high=<double*>address_of(chunk.high, 8 * bounds),
            fixed=<char*>address_of(chunk.fixed, bounds),
            column=<const double**>address_of(chunk.addresses, sizeof(double*) * n * e.terms * self.columns),
            rows=<Py_ssize_t*>address_of(chunk.rows, sizeof(Py_ssize_t) * n * e.terms),
        )
        out.status = <unsigned char*>rows_of(records.status, n)
        out.x = <double*>rows_of(records.x, n)
        out.value = <double*>rows_of(records.value, n)
        out.decrement = <double*>rows_of(records.decrement, n)
        out.limit = <double*>rows_of(records.limit, n)
        out.iterations = <int*>rows_of(records.iterations, n)
        out.evaluations = <int*>rows_of(records.evaluations, n)
        out.flags = <unsigned char*>rows_of(records.flags, n)
        out.omitted = <Py_ssize_t*>rows_of(records.omitted, n)
        out.zero_weights = <Py_ssize_t*>rows_of(records.zero_weights, n)
        out.is_factor = <char*>rows_of(records.is_factor, n)
        out.information = <double*>rows_of(records.information, n)
        out.meat = <double*>rows_of(records.meat, n)
        for t, strides in enumerate(chunk.strides.tolist()):
            for k in range(self.columns):
                e.term[t].stride[k] = strides[k]
        for k in range(self.data_extents):
            e.extent[self.parameter_extents + k] = chunk.extents[k]
        with nogil:
            solve_fits(&self.state, &fits, kept, &out)
        self.raise_errors()
        return self.clock.stop


cdef void* rows_of(array, Py_ssize_t count) except? NULL:
    return address_of(array, count * array[:1].nbytes) if array.size else NULL


# The inverses behind error bars, for one fit or for many.

@cython.final
cdef class Inverter(Owner):
    """Inverts small dense matrices of one size. It keeps the GIL, so threads may share it."""

    cdef Evaluator evaluator
    cdef System system
    cdef Point point
    cdef char* none_held
    cdef double* root

    def __init__(self, plan):
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t d = plan.stored_width
        e.clock, e.space, e.width = &self.clock, Space(d, d), d
        e.slot = integers(&self.arena, plan.blocks.slots)
        allocate_point(&self.point, &self.arena, e.space, 0)
        prepare_system(&self.system, e, plan)
        self.point.name = HESSIAN
        self.none_held, self.root = <char*>allocate(&self.arena, d), doubles(&self.arena, d * d)

    cdef double invert_one(self, const double* matrix, const char* held, double* root) noexcept:
        cdef System* m = &self.system
        self.point.m = <double*>matrix
        load_system(m, &self.point, HESSIAN, held)
        if not solve_small(m, m.vector) >= 0:
            m.solver.factor(m, 0, NULL)
        if not m.least > 0:
            return INFINITY
        for j in range(m.d):
            m.solver.selected_inverse(m, j, root + j * m.d)
        return dot(root, root, m.d * m.d)

    def invert(self, matrices, held):
        """For each lower triangle: the scales, a root of the scaled inverse, and that inverse's trace.

        What is held or has no information gets a scale of 0. The trace is infinite if elimination fails.
        """
        cdef Py_ssize_t i, d = self.system.d, n = len(matrices)
        scales, roots, traces = EMPTY((n, d)), numpy.zeros((n, d, d)), EMPTY(n)
        cdef const double* matrix = <double*>address_of(matrices, 8 * n * d * d)
        cdef const char* is_held = <char*>address_of(held, n * d)
        cdef double* scale = <double*>address_of(scales, -1)
        cdef double* root = <double*>address_of(roots, -1)
        cdef double* trace = <double*>address_of(traces, -1)
        for i in range(n):
            trace[i] = self.invert_one(matrix + i * d * d, is_held + i * d, root + i * d * d)
            copy(scale + i * d, self.system.inverse_scale, d)
        return scales, roots, traces

    def inverse(self, matrix, double largest_trace):
        """The whole inverse of one matrix, in its own units; None if it is too near singular."""
        cdef Py_ssize_t i, j, d = self.system.d
        cdef const double* scale = self.system.inverse_scale
        if not self.invert_one(<double*>address_of(matrix, 8 * d * d), self.none_held, self.root) < largest_trace:
            return None
        inverse = EMPTY((d, d))
        cdef double* out = <double*>address_of(inverse, -1)
        for i in range(d):
            if scale[i] == 0:
                return None
            for j in range(i + 1):
                out[i * d + j] = out[j * d + i] = dot(self.root + i * d, self.root + j * d, d) * scale[i] * scale[j]
        return inverse


@cython.final
cdef class Factoriser(Passes):
    """Factors a model's metrics by products, where the matrices themselves have lost their digits."""

    cdef System system
    cdef Point point

    def __init__(self, host, layout, plan):
        Passes.__init__(self, host, layout, plan.blocks)
        allocate_point(&self.point, &self.arena, self.evaluator.space, plan.stored_width)
        prepare_system(&self.system, &self.evaluator, plan)

    def factor(self, name, data, x, held):
        """The rows of the R whose RᵀR is the metric, in the order of elimination. None if it is not finite."""
        cdef Evaluator* e = &self.evaluator
        cdef int metric = PASS_NUMBERS[name]
        cdef const char* is_held = <char*>address_of(held, e.space.d)
        cdef bint is_finite
        self.attach(data)
        copy(self.point.x, <double*>address_of(x, 8 * e.space.size), e.space.size)
        self.start_clock(INFINITY)
        with nogil:
            if is_finite := evaluate_point(e, metric, &self.point):
                load_system(&self.system, &self.point, metric, is_held)
                refine_by_products(&self.system, 0, NULL)
        self.raise_errors()
        return view_of(take_root(&self.system), e.space.d * e.width).reshape(-1, e.width).copy() if is_finite else None
