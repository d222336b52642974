cdef class SecondOrderSgd(Stochastic):
    cdef double* metric             # Lower triangles, all three
    cdef double* sample
    cdef double* factor

    cdef prepare(self, dict options):
        self.metric = self.remembered("metric", (self.size, self.size))
        self.sample, self.factor = self.temporary(self.size**2), self.temporary(self.size**2)

    cdef void step(self, double rate) noexcept nogil:
        # Minibatch t has weight t in the mean, so that the metric at the start is soon forgotten.
        cdef double weight = 2.0/(self.steps[0] + 2.0)
        cdef double shift = 0.0
        cdef Py_ssize_t i, n = self.size
        cdef double thinness = n/(self.rows_seen[0] + self.batches.rows)
        set_zero(self.sample, n*n)
        self.loss = self.gradient(self.sample)
        axpby(self.metric, weight/self.batches.rows, self.sample, 1.0 - weight, n*n)
        if self.cautious and thinness > 0.2:    # From so few rows, the metric is nearly singular
            shift = thinness*thinness
        while not self.factorise(shift) and shift < 1e30:
            shift = max(4.0*shift, 1e-3)
        if shift:
            self.factorise(2.0*shift)   # The least shift that works may leave it nearly singular
        for i in range(n):
            self.g[i] = (self.g[i] - dot(self.factor + i*n, self.g, i))*self.factor[i*n + i]
        for i in range(n - 1, -1, -1):
            self.g[i] *= self.factor[i*n + i]
            axpy(self.g, -self.g[i], self.factor + i*n, i)
        self.descend(rate/self.batches.rows)

    cdef bint factorise(self, double shift) noexcept nogil:
        # Cholesky, with the diagonal raised by `shift` times itself. The factor's diagonal is inverted.
        # By dot products, which on large matrices are quicker than the batch core's elimination.
        cdef Py_ssize_t i, j, n = self.size
        for i in range(n):
            row = self.factor + i*n
            diagonal = self.metric[i*n + i]
            if self.is_held(i):
                set_zero(row, i + 1)
                continue
            for j in range(i):
                row[j] = (self.metric[i*n + j] - dot(row, self.factor + j*n, j))*self.factor[j*n + j]
            pivot = diagonal + shift*(fabs(diagonal) if diagonal else 1.0) - dot(row, row, i)
            if pivot == 0 and diagonal == 0 and self.g[i] == 0:
                pivot = 1.0             # No row so far has touched this parameter
            if pivot <= 1e-13*fabs(diagonal):
                return False
            row[i] = 1.0/sqrt(pivot)
        return True
