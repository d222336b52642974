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
