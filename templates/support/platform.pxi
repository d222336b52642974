# Memory, the clock and threads.

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcpy, memset
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)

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
    Py_ssize_t claimed

cdef struct Member:
    Team* team
    int thread
    pthread_t handle


cdef void* take_tasks(void* argument) noexcept nogil:
    cdef Member* member = <Member*>argument
    cdef Team* team = member.team
    cdef Py_ssize_t index = claim(&team.claimed)
    while index < team.count:
        team.task(team.context, index, member.thread)
        index = claim(&team.claimed)
    return NULL


cdef void run_tasks(Task task, void* context, Py_ssize_t count, int threads) noexcept nogil:
    """Run tasks 0 to count - 1. The caller is thread 0, and no thread outlives the call, so forks are safe."""
    cdef Team team = Team(task, context, count, 0)
    cdef Member members[MOST_THREADS]
    cdef int started = 1, k
    threads = min(threads, MOST_THREADS)
    for k in range(threads):
        members[k].team, members[k].thread = &team, k
    # If the system refuses a thread, those that did start do its share.
    while started < threads and not pthread_create(&members[started].handle, NULL, take_tasks, &members[started]):
        started += 1
    take_tasks(&members[0])
    for k in range(1, started):
        pthread_join(members[k].handle, NULL)
