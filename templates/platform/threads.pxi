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
