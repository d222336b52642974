cdef class Sgd(Stochastic):
    cdef double momentum
    cdef double* velocity
    cdef double* mean               # Of the iterates, from step number `average_from` on
    cdef double average_from
    cdef Product* products          # NULL unless the gradient may be left in factors
    cdef double* scaled
    cdef Py_ssize_t room

    cdef prepare(self, dict options):
        self.momentum, self.average_from = options["momentum"], options["average_from"]
        if self.momentum:
            self.velocity = self.remembered("velocity", self.size)
        if options["average"]:
            # Callers see the mean, so the iterate itself must be remembered.
            self.mean, self.x = self.x, self.remembered("iterate", self.size)
            if "iterate" not in self.earlier:
                copy(self.x, self.mean, self.size)
        if not self.momentum and self.batches.terms == 1:
            self.products = <Product*>self.temporary(self.batches.parameters*sizeof(Product)//8)

    cdef void step(self, double rate) noexcept nogil:
        cdef double weight = 1.0/max(self.steps[0] - self.average_from + 1.0, 1.0)
        self.batches.call.products = NULL if self.bounds.any else self.products
        self.loss = self.gradient(NULL)
        if self.batches.call.products:
            self.descend_by_products(rate/self.batches.rows)
            self.batches.call.products = NULL
        elif self.velocity:
            axpby(self.velocity, 1.0/self.batches.rows, self.g, self.momentum, self.size)
            copy(self.g, self.velocity, self.size)
            self.descend(rate)
        else:
            self.descend(rate/self.batches.rows)
        if self.mean:
            for j in range(self.size):
                self.mean[j] = self.x[j] + (1.0 - weight)*(self.mean[j] - self.x[j])

    cdef void descend_by_products(self, double factor) noexcept nogil:
        # The matrices go first, since a factor may be one of the other parameters.
        cdef const Py_ssize_t* offset = self.batches.call.offset
        for k in range(self.batches.parameters):
            p = self.products + k
            if p.rows*p.height > self.room:
                with gil:
                    self.scaled, self.room = self.temporary(p.rows*p.height), p.rows*p.height
            for l in range(p.rows):
                for i in range(p.height):
                    self.scaled[l*p.height + i] = -factor*p.left[l*p.left_step + i]
            if p.rows:
                axpys(p.height, p.width, p.rows, self.scaled, 1, p.height, p.right, p.right_step,
                      self.x + offset[k], p.width, False)
        for k in range(self.batches.parameters):
            if not self.products[k].rows:
                subtract_and_clear(self.x + offset[k], factor, self.g + offset[k], offset[k + 1] - offset[k])
            self.products[k].rows = 0
