cdef class OnlineBfgs(OnlineSecant):
    cdef double* inverse            # B
    cdef double* product
    cdef double boldness            # The most by which 1/c may at first lengthen a step in a new direction
    cdef double* restraint          # The factor by which B has been held back for that

    cdef prepare(self, dict options):
        OnlineSecant.prepare(self, options)
        self.inverse = self.remembered("inverse", (self.size, self.size))
        self.product, self.boldness = self.temporary(self.size), options.get("boldness", math.inf)
        self.restraint = self.remembered("restraint", ())

    cdef void multiply(self, const double* v) noexcept nogil:
        set_zero(self.product, self.size)
        dots(1, self.size, self.size, v, 0, self.inverse, self.size, self.product, 0, False)

    cdef void precondition(self) noexcept nogil:
        self.multiply(self.g)
        copy(self.g, self.product, self.size)

    cdef void learn(self, double curvature) noexcept nogil:
        # With r = 1/curvature and u = B y, the update is s w' + w s' for w = r*(c + r*y.u)*s/2 - r*u.
        n, s, w = self.size, self.s, self.product
        if not self.pairs[0]:
            self.restraint[0] = min(1.0, self.boldness*self.c)
            first = self.restraint[0]*curvature/dot(self.y, self.y, n)
            for i in range(n):
                self.inverse[i*n + i] = first
        elif self.restraint[0] < 1 and self.pairs[0] % max(n, 20) == 0:
            # The next pairs undo this in the directions that are already known.
            rescale(self.inverse, 2.0, n*n)
            self.restraint[0] *= 2
        self.multiply(self.y)
        axpby(w, 0.5*(self.c + dot(self.y, w, n)/curvature)/curvature, s, -1.0/curvature, n)
        for i in range(n):
            s_i, w_i = s[i], w[i]
            for j in range(n):
                self.inverse[i*n + j] += s_i*w[j] + w_i*s[j]
