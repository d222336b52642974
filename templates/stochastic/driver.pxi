# What all stochastic methods share: the loop over minibatches, the rate, bounds, and the method's memory.

cdef class Stochastic:
    """A method takes one step in `step`, and finds and leaves g zero."""

    cdef Minibatches batches
    cdef Py_ssize_t size
    cdef double* x
    cdef double* g
    cdef double* low                # NULL without bounds
    cdef double* high
    cdef double* held               # Whether a bound stops each entry in this step
    cdef double* steps
    cdef double* rows_seen
    cdef double loss                # The present minibatch's mean, before the step
    cdef dict earlier
    cdef list scratch
    cdef readonly dict memory       # All that a later step needs
    cdef object point
    cdef bint cautious              # Whether the method may depart from its formula to be safe
    cdef double end, cooling        # The rate falls evenly to nothing over this many steps before the end

    def __init__(self, Minibatches batches, x, dict earlier, dict options):
        self.batches, self.size, self.earlier, self.memory, self.scratch = batches, len(x), earlier, {}, []
        self.point = aligned_zeros(self.size)
        self.point[:] = x
        self.x, self.g = address_of(self.point), self.temporary(self.size)
        self.steps, self.rows_seen = self.remembered("steps", ()), self.remembered("rows_seen", ())
        self.cautious, self.end, self.cooling = options["cautious"], options["end"], options["cooling"]
        self.prepare(options)

    cdef prepare(self, dict options):
        """Read the options and claim memory."""

    cdef void step(self, double rate) noexcept nogil:
        pass

    def answer(self):
        return self.point.copy()

    def iterate(self):
        return self.memory.get("iterate", self.point).copy()

    cdef double* remembered(self, name, shape) except NULL:
        array = self.memory[name] = aligned_zeros(shape)
        if name in self.earlier:
            array[...] = self.earlier[name]
        return address_of(array)

    cdef double* temporary(self, Py_ssize_t count) except NULL:
        array = aligned_zeros(count)
        self.scratch.append(array)
        return address_of(array)

    def confine(self, low, high):
        """Keep x within these bounds, which are equal for a fixed parameter."""
        if not self.low:
            self.low, self.high = self.temporary(self.size), self.temporary(self.size)
            self.held = self.temporary(self.size)
        copy(self.size, address_of(low), self.low)
        copy(self.size, address_of(high), self.high)

    cdef inline bint is_held(self, Py_ssize_t j) noexcept nogil:
        return self.held != NULL and self.held[j] != 0

    cdef double gradient(self, double* metric) noexcept nogil:
        # Leaves the minibatch's sum in g. Dividing by its rows is folded into the next pass over g.
        cdef double loss = self.batches.evaluate(self.x, self.g, metric)
        cdef Py_ssize_t j
        if self.low:
            for j in range(self.size):
                self.held[j] = (
                    (self.x[j] <= self.low[j] and self.g[j] >= 0) or (self.x[j] >= self.high[j] and self.g[j] <= 0)
                )
            self.drop_held()
        return loss

    cdef double regradient(self, const double* x) noexcept nogil:
        # On the same minibatch, with the same entries held
        cdef double loss = self.batches.evaluate(x, self.g, NULL)
        self.drop_held()
        return loss

    cdef void drop_held(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size if self.held else 0):
            if self.held[j]:
                self.g[j] = 0.0

    cdef void descend(self, double factor) noexcept nogil:
        # x -= factor*g, and g = 0
        cdef double* x = self.x
        cdef double* g = self.g
        cdef double moved, low, high
        cdef Py_ssize_t j, size = self.size
        if not self.low:
            subtract_and_clear(size, factor, g, x)
            return
        self.drop_held()
        for j in range(size):
            # A positive parameter, such as a width, is usually singular at zero: it goes at most halfway.
            low = max(0.5*x[j], DBL_MIN) if self.low[j] == DBL_MIN else self.low[j]
            high = min(0.5*x[j], -DBL_MIN) if self.high[j] == -DBL_MIN else self.high[j]
            moved = x[j] - factor*g[j]
            x[j] = low if moved < low else high if moved > high else moved
            g[j] = 0.0

    def advance(self, Py_ssize_t count, double eta, double decay):
        """Take steps, and give the sum of their minibatches' mean losses. Stops once that is not finite."""
        cdef double cooled, losses = 0.0
        cdef Py_ssize_t _
        with nogil:
            for _ in range(count):
                self.batches.draw(<Py_ssize_t>self.steps[0])
                cooled = min(1.0, (self.end - self.steps[0])/self.cooling)
                self.step(cooled*eta/(1.0 + decay*self.rows_seen[0]))
                self.steps[0] += 1
                self.rows_seen[0] += self.batches.rows
                losses += self.loss
                if not isfinite(losses):
                    break
        return losses

    def natural_rate(self):
        """The rate at which the first step along the gradient would, to first order, remove the whole loss."""
        self.batches.draw(0)
        self.gradient(NULL)
        return self.gradient_scale()

    cdef double gradient_scale(self) noexcept nogil:
        cdef double found = self.batches.sums[1]*self.batches.rows/dot(self.size, self.g, self.g)
        return found if found > 0 and isfinite(found) else 1.0
