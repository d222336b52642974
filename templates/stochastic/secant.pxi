cdef class OnlineSecant(Stochastic):
    """The step and the pair (s, y) that both online forms of BFGS learn from."""

    cdef double damping, c
    cdef double* pairs              # How many it has learnt from
    cdef double* skipped            # Pairs in a row without positive curvature
    cdef double* s
    cdef double* y
    cdef double* before

    cdef prepare(self, dict options):
        self.damping, self.c = options["damping"], options.get("c", 1.0)
        self.pairs, self.skipped = self.remembered("pairs", ()), self.remembered("skipped", ())
        self.s, self.y = self.temporary(self.size), self.temporary(self.size)
        self.before = self.temporary(self.size)

    cdef void precondition(self) noexcept nogil:
        # g = B g
        pass

    cdef void learn(self, double curvature) noexcept nogil:
        # From s and y, whose dot product is `curvature`
        pass

    cdef void step(self, double rate) noexcept nogil:
        cdef Py_ssize_t j, n = self.size
        cdef double after, curvature, rows = self.batches.rows
        self.loss = self.gradient(NULL)
        copy(n, self.g, self.y)
        copy(n, self.x, self.before)
        if self.pairs[0]:
            self.precondition()
        else:
            scale(n, self.first_scale(), self.g)
        if self.cautious:               # Where f is concave B learns nothing, and could stay tiny for ever
            rate *= pow(2.0, min(self.skipped[0], 20.0))
        self.descend(rate/(self.c*rows))
        after = self.regradient()
        if self.cautious:
            self.retreat(after)
        for j in range(n):
            self.s[j] = self.x[j] - self.before[j]
            self.y[j] = (self.g[j] - self.y[j])/rows + self.damping*self.s[j]
            self.g[j] = 0.0
        curvature = dot(n, self.s, self.y)
        if curvature > 1e-290 and isfinite(curvature):
            self.learn(curvature)
            self.pairs[0] += 1
            self.skipped[0] = 0
        else:
            self.skipped[0] += 1

    cdef void retreat(self, double loss) noexcept nogil:
        # A step that raises its own minibatch's loss has overshot, and the curvature out there would mislead.
        cdef Py_ssize_t j
        cdef int _
        for _ in range(12):
            if loss <= self.loss + 1e-13*fabs(self.loss):
                return
            for j in range(self.size):
                self.x[j], self.g[j] = self.before[j] + 0.2*(self.x[j] - self.before[j]), 0.0
            loss = self.regradient()

    cdef double first_scale(self) noexcept nogil:
        # B starts so small that the step changes the loss by about 1e-8 of itself, whatever the units.
        # It grows until a pair has positive curvature.
        return self.gradient_scale()*min(1e-8*pow(10.0, self.steps[0]), 0.1*self.c)
