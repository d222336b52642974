cdef class Sgd(Stochastic):
    cdef double momentum
    cdef double* velocity
    cdef double* mean               # Of the iterates, from step number `average_from` on
    cdef double average_from

    cdef prepare(self, dict options):
        self.momentum, self.average_from = options["momentum"], options["average_from"]
        if self.momentum:
            self.velocity = self.remembered("velocity", self.size)
        if options["average"]:
            # Callers see the mean, so the iterate itself must be remembered.
            self.mean, self.x = self.x, self.remembered("iterate", self.size)
            if not self.earlier:
                copy(self.size, self.mean, self.x)

    cdef void step(self, double rate) noexcept nogil:
        cdef double weight = 1.0/max(self.steps[0] - self.average_from + 1.0, 1.0)
        cdef Py_ssize_t j
        self.loss = self.gradient(NULL)
        if self.velocity:
            blend(self.size, 1.0/self.batches.rows, self.g, self.momentum, self.velocity)
            copy(self.size, self.velocity, self.g)
            self.descend(rate)
        else:
            self.descend(rate/self.batches.rows)
        if self.mean:
            for j in range(self.size):
                self.mean[j] = self.x[j] + (1.0 - weight)*(self.mean[j] - self.x[j])
