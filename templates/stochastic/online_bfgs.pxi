cdef class OnlineBfgs(OnlineSecant):
    cdef double* inverse            # B
    cdef double* product
    cdef double boldness            # The most by which 1/c may lengthen a step in a new direction

    cdef prepare(self, dict options):
        OnlineSecant.prepare(self, options)
        self.inverse = self.remembered("inverse", (self.size, self.size))
        self.product, self.boldness = self.temporary(self.size), options.get("boldness", math.inf)

    cdef void multiply(self, const double* v) noexcept nogil:
        clear(self.product, self.size)
        dots(1, self.size, self.size, v, 0, self.inverse, self.size, self.product, 0, False)

    cdef void precondition(self) noexcept nogil:
        self.multiply(self.g)
        copy(self.size, self.product, self.g)

    cdef void learn(self, double curvature) noexcept nogil:
        # With r = 1/curvature and u = B y, the update is s w' + w s' for w = r*(c + r*y.u)*s/2 - r*u.
        cdef Py_ssize_t i, j, n = self.size
        cdef double* s = self.s
        cdef double* w = self.product
        cdef double first, s_i, w_i
        if not self.pairs[0]:
            first = min(1.0, self.boldness*self.c)*curvature/dot(n, self.y, self.y)
            for i in range(n):
                self.inverse[i*n + i] = first
        self.multiply(self.y)
        blend(n, 0.5*(self.c + dot(n, self.y, w)/curvature)/curvature, s, -1.0/curvature, w)
        for i in range(n):
            s_i, w_i = s[i], w[i]
            for j in range(n):
                self.inverse[i*n + j] += s_i*w[j] + w_i*s[j]
