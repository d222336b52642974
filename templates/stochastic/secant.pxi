cdef class OnlineSecant(Stochastic):
    """The step and the pair (s, y) that both online forms of BFGS learn from."""

    cdef double damping, c
    cdef double pair_rows           # How many rows are pooled into a pair; 0 for one minibatch
    cdef bint capped
    cdef double* pairs              # How many it has learnt from
    cdef double* skipped            # Pairs in a row without positive curvature
    cdef double* magnitude          # A running mean of the rows' |loss|
    cdef double* promise            # Recent values of g.B g, since one row's may be small by chance
    cdef double* pooled             # The rows in the pair so far
    cdef double* s                  # Sums over those rows
    cdef double* y
    cdef double* before             # Where the pair's steps are measured from
    cdef double* slope              # The gradient, while g holds B g

    cdef prepare(self, dict options):
        self.damping, self.c = options["damping"], options.get("c", 1.0)
        self.pair_rows, self.capped = options.get("pair_rows", 0), options.get("capped", False)
        self.pairs, self.skipped = self.remembered("pairs", ()), self.remembered("skipped", ())
        self.magnitude, self.pooled = self.remembered("magnitude", ()), self.remembered("pooled", ())
        self.promise = self.remembered("promise", ())
        self.s, self.y = self.remembered("s", self.size), self.remembered("y", self.size)
        self.before, self.slope = self.remembered("before", self.size), self.temporary(self.size)

    cdef void precondition(self) noexcept nogil:
        # g = B g
        pass

    cdef void learn(self, double curvature) noexcept nogil:
        # From s and y, whose dot product is `curvature`
        pass

    cdef void step(self, double rate) noexcept nogil:
        if self.pair_rows:
            self.pooled_step(rate)
        else:
            self.paired_step(rate)

    cdef void paired_step(self, double rate) noexcept nogil:
        self.loss = self.gradient(NULL)
        if self.pooled[0]:
            self.clear_pair()
        copy(self.before, self.x, self.size)
        axpy(self.y, -1.0, self.g, self.size)
        self.move(rate)
        after = self.regradient(self.x)
        if self.cautious:
            self.retreat(after)
        self.pool()
        set_zero(self.g, self.size)
        self.finish_pair()

    cdef void pooled_step(self, double rate) noexcept nogil:
        # A few rows curve in only a few directions, so B would grow without limit in the rest.
        # Their pairs are summed, all measured from one point.
        if not self.pooled[0]:
            copy(self.before, self.x, self.size)
        self.regradient(self.before)
        subtract_and_clear(self.y, 1.0, self.g, self.size)
        self.loss = self.gradient(NULL)
        self.pool()
        self.move(rate)
        if self.pooled[0] >= min(self.pair_rows, 4*self.batches.rows + self.rows_seen[0]/4):  # Sooner at first
            self.finish_pair()

    cdef void move(self, double rate) noexcept nogil:
        cdef double rows = self.batches.rows, factor = rate/(self.c*rows)
        if self.capped:
            copy(self.slope, self.g, self.size)
        if self.pairs[0]:
            self.precondition()
        else:
            rescale(self.g, self.first_scale(), self.size)
        if self.cautious:               # Where f is concave B learns nothing, and could stay tiny for ever
            factor *= pow(2.0, min(self.skipped[0], 20.0))
        if self.capped:
            factor = min(factor, self.longest(rate))
        self.descend(factor)

    cdef double longest(self, double rate) noexcept nogil:
        # A minibatch that can be learnt by heart never objects to a long step. Newton's step would promise
        # twice the loss, and more from the noise of each parameter: one that promises far more is cut.
        cdef double rows = self.batches.rows, promised = dot(self.slope, self.g, self.size)/rows
        cdef double weight = max(1.0/(self.steps[0] + 1.0), min(0.01*rows, 0.5))
        self.magnitude[0] += weight*(self.batches.sums[1]/rows - self.magnitude[0])
        self.promise[0] += weight*(promised - self.promise[0])
        promised = max(self.promise[0], promised*min(1.0, rows/10))     # Else the worst rows would count least
        if promised > 0 and self.magnitude[0] > 0:
            return 4*rate*(1.0 + self.size/rows)*self.magnitude[0]/promised
        return INFINITY

    cdef void retreat(self, double loss) noexcept nogil:
        # A step that raises its own minibatch's loss has overshot, and the curvature out there would mislead.
        for _ in range(12):
            if loss <= self.loss + 1e-13*fabs(self.loss):
                return
            for j in range(self.size):
                self.x[j], self.g[j] = self.before[j] + 0.2*(self.x[j] - self.before[j]), 0.0
            loss = self.regradient(self.x)

    cdef void pool(self) noexcept nogil:
        for j in range(self.size):
            self.s[j] += self.batches.rows*(self.x[j] - self.before[j])
            self.y[j] += self.g[j]
        self.pooled[0] += self.batches.rows

    cdef void finish_pair(self) noexcept nogil:
        rescale(self.s, 1.0/self.pooled[0], self.size)
        axpby(self.y, self.damping, self.s, 1.0/self.pooled[0], self.size)
        curvature = dot(self.s, self.y, self.size)
        if curvature > 1e-290 and isfinite(curvature):
            self.learn(curvature)
            self.pairs[0] += 1
            self.skipped[0] = 0
        else:
            self.skipped[0] += 1
        self.clear_pair()

    cdef void clear_pair(self) noexcept nogil:
        set_zero(self.s, self.size)
        set_zero(self.y, self.size)
        self.pooled[0] = 0

    cdef double first_scale(self) noexcept nogil:
        # B starts so small that the step changes the loss by about 1e-8 of itself, whatever the units.
        # It grows until a pair has positive curvature.
        return self.gradient_scale()*min(1e-8*pow(10.0, self.skipped[0]), 0.1*self.c)
