# What all stochastic methods share: the loop over minibatches, the rate, bounds, and the method's memory.

from libc.math cimport isnan, pow

import math


cdef object aligned_zeros(shape):
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    whole = numpy.zeros(size + 8)
    first = -whole.ctypes.data % 64//8
    return whole[first:first + size].reshape(shape)


cdef void subtract_and_clear(double* target, double factor, double* source, Py_ssize_t n) noexcept nogil:
    for j in range(n):
        target[j] -= factor*source[j]
        source[j] = 0.0


cdef class Stochastic:
    """A method takes one step in `step`, and finds and leaves g zero."""

    cdef Minibatches batches
    cdef Py_ssize_t size
    cdef double* x
    cdef double* g
    cdef Bounds bounds
    cdef Arena arena
    cdef double work                # Of a step, beside its rows
    cdef double losses, counted     # Since `recent_loss` was last read
    cdef double* steps
    cdef double* rows_seen
    cdef double loss                # The present minibatch's mean, before the step
    cdef dict earlier
    cdef readonly dict memory       # All that a later step needs
    cdef object point
    cdef bint cautious              # Whether the method may depart from its formula to be safe
    cdef double end, cooling        # The rate falls evenly to nothing over this many steps before the end

    def __init__(self, Minibatches batches, x, dict earlier, dict options):
        self.batches, self.size, self.earlier, self.memory, self.work = batches, len(x), earlier, {}, len(x)
        self.point = aligned_zeros(self.size)
        self.point[:] = x
        self.x, self.g = <double*>address_of(self.point, -1), self.temporary(self.size)
        self.steps, self.rows_seen = self.remembered("steps", ()), self.remembered("rows_seen", ())
        self.cautious, self.end, self.cooling = options["cautious"], options["end"], options["cooling"]
        self.prepare(options)

    def __dealloc__(self):
        release(&self.arena)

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
        self.work += array.size
        return <double*>address_of(array, -1)

    cdef double* temporary(self, Py_ssize_t count) except NULL:
        return doubles(&self.arena, count)

    def confine(self, parameters):
        """Keep x within these parameters' bounds."""
        allocate_bounds(&self.bounds, &self.arena, self.size)
        take_bounds(&self.bounds, parameters, self.size)
        reset_bounds(&self.bounds, self.size)

    def pin_active(self, gradient):
        """Hold, until the next call, what this gradient presses against a bound."""
        cdef const double* g = <double*>address_of(gradient, 8*self.size)
        for j in range(self.size if self.bounds.any else 0):
            self.bounds.pinned[j] = leaves_bounds(&self.bounds, self.x, j, -g[j])

    cdef inline bint is_held(self, Py_ssize_t j) noexcept nogil:
        return self.bounds.any and self.bounds.held[j]

    cdef double gradient(self, double* metric) noexcept nogil:
        # Leaves the minibatch's sum in g. Dividing by its rows is folded into the next pass over g.
        cdef double loss = self.batches.evaluate(self.x, self.g, metric)
        hold_active(&self.bounds, self.x, self.g, self.size, True)  # No row of it may read the parameter.
        drop_held(&self.bounds, self.g, self.size)
        return loss

    cdef double regradient(self, const double* x) noexcept nogil:
        # On the same minibatch, with the same entries held
        cdef double loss = self.batches.evaluate(x, self.g, NULL)
        drop_held(&self.bounds, self.g, self.size)
        return loss

    cdef void descend(self, double factor) noexcept nogil:
        # x -= factor*g, and g = 0
        x, g, size = self.x, self.g, self.size
        if not self.bounds.any:
            subtract_and_clear(x, factor, g, size)
            return
        drop_held(&self.bounds, g, size)
        for j in range(size):
            # A positive parameter, such as a width, is usually singular at zero: it goes at most halfway.
            low, high = self.bounds.low[j], self.bounds.high[j]
            low = max(0.5*x[j], low) if low == DBL_MIN else low
            high = min(0.5*x[j], high) if high == -DBL_MIN else high
            x[j], g[j] = clip(x[j] - factor*g[j], low, high), 0.0

    def advance(self, Py_ssize_t count, double eta, double decay):
        """Take steps until time runs out, and give the sum of their mean losses. Stops once that is not finite."""
        cdef Clock* clock = &self.batches.clock
        cdef double cooled, losses = 0.0
        with nogil:
            check_clock(clock, True)
            for _ in range(count):
                if clock.stop or not isfinite(losses):
                    break
                self.batches.draw(<Py_ssize_t>self.steps[0])
                cooled = min(1.0, (self.end - self.steps[0])/self.cooling)
                self.step(cooled*eta/(1.0 + decay*self.rows_seen[0]))
                self.steps[0] += 1
                self.rows_seen[0] += self.batches.rows
                losses, self.losses, self.counted = losses + self.loss, self.losses + self.loss, self.counted + 1
                spend(clock, self.work + self.batches.work)
                if clock.unclocked > CLOCK_WORK:
                    check_clock(clock, True)
        self.batches.raise_errors()
        return losses

    def recent_loss(self):
        mean, self.losses, self.counted = self.losses/self.counted if self.counted else self.loss, 0, 0
        return mean

    def natural_rate(self):
        """The rate at which the first step along the gradient would, to first order, remove the whole loss."""
        self.batches.draw(0)
        self.gradient(NULL)
        return self.gradient_scale()

    cdef double gradient_scale(self) noexcept nogil:
        cdef double found = self.batches.sums[1]*self.batches.rows/dot(self.g, self.g, self.size)
        return found if found > 0 and isfinite(found) else 1.0
