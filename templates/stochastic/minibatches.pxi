# Shuffling rows, gathering a minibatch of them, and calling the kernels on it.

cdef extern from * nogil:
    """
    #define share_of(count, part, parts) ((Py_ssize_t)((__int128)(count) * (part) / (parts)))
    """
    Py_ssize_t share_of(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts)
    void prefetch "__builtin_prefetch"(const void* address)

cdef struct Source:
    # One term's rows
    Kernel gradient, value
    const double** column
    Py_ssize_t* stride
    Py_ssize_t* width           # Doubles in a row of each column; 0 if it is shared, or not this term's
    double** gathered           # Where a minibatch's rows are copied to
    bint spread                 # Whether every minibatch takes a share of the whole term, as of a penalty
    bint shuffled
    Py_ssize_t rows
    Py_ssize_t* order
    Py_ssize_t drawn            # Its rows in the present minibatch


cdef inline unsigned long long next_random(unsigned long long* state) noexcept nogil:
    # SplitMix64
    state[0] += 0x9e3779b97f4a7c15ULL
    cdef unsigned long long z = (state[0] ^ (state[0] >> 30))*0xbf58476d1ce4e5b9ULL
    z = (z ^ (z >> 27))*0x94d049bb133111ebULL
    return z ^ (z >> 31)


cdef void gather_rows(const Source* source, Py_ssize_t k, Py_ssize_t first) noexcept nogil:
    cdef const double* column = source.column[k]
    cdef const Py_ssize_t* order = source.order + first
    cdef double* target = source.gathered[k]
    cdef Py_ssize_t i, j, stride = source.stride[k], width = source.width[k]
    if width == 1:
        for i in range(source.drawn):
            target[i] = column[order[i]*stride]
        return
    for i in range(source.drawn):
        if first + i + 2 < source.rows:
            for j in range(0, width, 8):
                prefetch(column + order[i + 2]*stride + j)
        memcpy(target + i*width, column + order[i]*stride, width*sizeof(double))


cdef bint is_interrupted(Watch* watch) noexcept nogil:
    # The time limit waits for the end of the step, whose point is the answer.
    look_for_signals(<Clock*>watch.context, now())
    return has_stopped(watch, <Clock*>watch.context)


cdef class Minibatches(Owner):
    """An epoch deals every term's rows out evenly over `per_epoch` minibatches."""

    cdef Source* sources
    cdef Call call
    cdef Watch watch
    cdef object kept_alive, on_poll
    cdef double work                    # Of a minibatch
    cdef Py_ssize_t terms, columns, parameters, shuffled_for
    cdef readonly Py_ssize_t size, per_epoch, evaluations
    cdef readonly double rows           # In a minibatch, on average
    cdef bint spreads
    cdef double share                   # Of a spread term
    cdef unsigned long long seed
    cdef double sums[2]

    def __init__(self, terms, offsets, extents, rows, per_epoch, share, seed):
        """The terms are `runtime.abi.MinibatchTerm`s."""
        cdef Arena* arena = &self.arena
        self.kept_alive = terms
        self.terms, self.size, self.rows, self.per_epoch = len(terms), max(offsets), rows, per_epoch
        self.share, self.seed, self.shuffled_for = share, seed, -1
        self.sources = <Source*>allocate(arena, self.terms*sizeof(Source))
        self.call.offset, self.call.extent = integers(arena, offsets), integers(arena, extents)
        self.call.slot, self.call.width = integers(arena, numpy.arange(self.size)), self.size
        self.call.f, self.parameters = self.sums, len(offsets) - 1
        self.watch, self.call.watch = Watch(CLOCK_WORK, is_interrupted, &self.clock), &self.watch
        for t, term in enumerate(terms):
            source = self.sources + <Py_ssize_t>t
            source.gradient, source.value = <Kernel><size_t>term.gradient, <Kernel><size_t>term.value
            source.rows = source.drawn = max(term.rows, 1)
            source.spread, source.shuffled = term.spread, per_epoch > 1 and not term.spread
            self.spreads |= source.spread
            self.work += <double>term.cost*source.rows/(per_epoch if source.shuffled else 1)
            self.columns = len(term.columns)
            addresses = [<size_t>address_of(column, -1) for column in term.columns]
            source.column, source.stride = <const double**>integers(arena, addresses), integers(arena, term.strides)
            source.gathered, source.width = <double**>integers(arena, addresses), integers(arena, term.widths)
            if source.shuffled:
                source.order = <Py_ssize_t*>allocate(arena, term.rows*sizeof(Py_ssize_t))
                for k, width in enumerate(term.widths):
                    if width:
                        source.gathered[k] = doubles(arena, width*(term.rows//per_epoch + 1))

    def limit(self, double seconds, on_poll):
        """Set the time for all the steps to come, and a function to call now and then."""
        self.start_clock(seconds)
        self.on_poll = on_poll

    @property
    def is_out_of_time(self):
        return self.clock.stop == MAX_TIME

    cdef poll(self):
        Owner.poll(self)
        if self.on_poll is not None:
            self.on_poll()

    cdef void shuffle(self, Py_ssize_t epoch) noexcept nogil:
        # The order depends only on the seed and the epoch, so that every trial of a rate sees the same rows.
        cdef unsigned long long state = self.seed
        state = next_random(&state) + epoch
        state = next_random(&state)
        for t in range(self.terms):
            order = self.sources[t].order
            for i in range(self.sources[t].rows if self.sources[t].shuffled else 0):
                j = next_random(&state) % <unsigned long long>(i + 1)
                order[i] = order[j]
                order[j] = i
        self.shuffled_for = epoch

    cdef void draw(self, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t t, k, first, place = step % self.per_epoch
        if self.per_epoch == 1:
            return
        if step//self.per_epoch != self.shuffled_for:
            self.shuffle(step//self.per_epoch)
        for t in range(self.terms):
            source = self.sources + t
            if not source.shuffled:
                continue
            first = share_of(source.rows, place, self.per_epoch)
            source.drawn = share_of(source.rows, place + 1, self.per_epoch) - first
            for k in range(self.columns):
                if source.width[k]:
                    gather_rows(source, k, first)

    cdef void add_terms(self, bint spread) noexcept nogil:
        for t in range(self.terms):
            source = self.sources + t
            if source.spread == spread and source.drawn:
                self.call.column = <const double**>source.gathered
                self.call.stride = source.width if source.shuffled else source.stride
                self.call.stop = source.drawn
                kernel = source.gradient if self.call.g else source.value
                needed = kernel(&self.call)
                if needed > self.call.work_size:
                    with gil:
                        self.call.work = doubles(&self.arena, needed)
                        self.call.work_size = needed
                    kernel(&self.call)

    cdef double evaluate(self, const double* x, double* g, double* metric) noexcept nogil:
        # Gives the minibatch's mean loss. Unless NULL, g and metric must be zero, and get its sums.
        self.call.x, self.call.g, self.call.m = x, g, metric
        self.sums[0] = self.sums[1] = 0.0
        self.evaluations += g != NULL
        if self.spreads:
            self.add_terms(True)
            rescale(self.sums, self.share, 2)
            if g:
                rescale(g, self.share, self.size)
            if metric:
                rescale(metric, self.share, self.size*self.size)
        self.add_terms(False)
        return self.sums[0]/self.rows

    def sample_loss(self, x, Py_ssize_t count):
        """The means of the loss and its size over the first epoch's last minibatches, unseen by a short trial."""
        point = numpy.ascontiguousarray(x)
        cdef const double* address = <double*>address_of(point, 8*self.size)
        cdef double losses = 0.0, magnitudes = 0.0
        with nogil:
            for i in range(count):
                self.draw(self.per_epoch - 1 - i)
                losses += self.evaluate(address, NULL, NULL)
                magnitudes += self.sums[1]/self.rows
        self.raise_errors()
        return losses/count, magnitudes/count
