cdef class OnlineLbfgs(OnlineSecant):
    cdef Py_ssize_t capacity
    cdef double* moves              # Rings of the last pairs' s, y, s.y and s.y/y.y
    cdef double* changes
    cdef double* curvatures
    cdef double* scales
    cdef double* shares

    cdef prepare(self, dict options):
        OnlineSecant.prepare(self, options)
        self.capacity = int(options["memory"])
        self.moves = self.remembered("moves", (self.capacity, self.size))
        self.changes = self.remembered("changes", (self.capacity, self.size))
        self.curvatures = self.remembered("curvatures", self.capacity)
        self.scales = self.remembered("scales", self.capacity)
        self.shares = self.temporary(self.capacity)

    cdef void precondition(self) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.size, pairs = <Py_ssize_t>self.pairs[0]
        cdef Py_ssize_t stored = min(pairs, self.capacity)
        cdef double returned, scales = 0.0
        for i in range(pairs - 1, pairs - stored - 1, -1):
            k = i % self.capacity
            self.shares[k] = dot(self.moves + k*n, self.g, n)/self.curvatures[k]
            axpy(self.g, -self.shares[k], self.changes + k*n, n)
            scales += self.scales[k]
        rescale(self.g, scales/stored, n)
        for i in range(pairs - stored, pairs):
            k = i % self.capacity
            returned = dot(self.changes + k*n, self.g, n)/self.curvatures[k]
            axpy(self.g, self.shares[k] - returned, self.moves + k*n, n)

    cdef void learn(self, double curvature) noexcept nogil:
        cdef Py_ssize_t n = self.size, k = <Py_ssize_t>self.pairs[0] % self.capacity
        copy(self.moves + k*n, self.s, n)
        copy(self.changes + k*n, self.y, n)
        self.curvatures[k] = curvature
        self.scales[k] = curvature/dot(self.y, self.y, n)
