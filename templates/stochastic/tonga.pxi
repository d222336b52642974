cdef in_lanes(matrices, shape):
    """Regroup them, if the state was saved on a CPU with vectors of another width."""
    if matrices.shape == shape:
        return matrices
    each = numpy.resize(matrices.transpose(0, 3, 1, 2), (shape[0], LANES, shape[1], shape[2]))
    return each.transpose(0, 2, 3, 1)


cdef class Tonga(Stochastic):
    """Each block's C is X X', with the columns of X stored as rows.

    Rather than shrink C and the damping by gamma at every step, each new column is enlarged, and a refresh
    settles the difference. The small matrices of LANES blocks are worked on together.
    """

    cdef Py_ssize_t rank, refresh, capacity, blocks
    cdef double gamma
    cdef double* damping
    cdef bint chooses_damping
    cdef double share               # The default damping over a block's mean squared gradient
    cdef double* squares            # The sum of the first gradients' squared norms
    cdef double* kept               # The columns that the last refresh left
    cdef Py_ssize_t* spans          # The first entry and the length of each run of parameters in a block
    cdef Py_ssize_t* first_span
    cdef Py_ssize_t* place          # Where each block starts, with all padded to whole cache lines
    cdef double* columns
    cdef double* gram
    cdef double* factor
    cdef double* small
    cdef double* wide

    cdef prepare(self, dict options):
        self.rank, self.refresh, self.gamma = int(options["rank"]), int(options["refresh"]), options["gamma"]
        self.capacity = self.rank + self.refresh
        spans, first_span = options["spans"], options["first_span"]
        lengths = (numpy.add.reduceat(spans[:, 1], first_span[:len(first_span) - 1]) + 7)//8*8
        self.blocks = len(lengths)
        self.spans, self.first_span = integers(&self.arena, spans), integers(&self.arena, first_span)
        self.place = integers(&self.arena, numpy.append(0, lengths.cumsum()))
        self.columns = self.remembered("columns", self.capacity*self.place[self.blocks])
        shape = ((self.blocks + LANES - 1)//LANES, self.capacity, self.capacity, LANES)
        self.earlier = {name: in_lanes(array, shape) if name in ("gram", "factor") else array
                        for name, array in self.earlier.items()}
        self.gram, self.factor = self.remembered("gram", shape), self.remembered("factor", shape)
        self.kept, self.damping = self.remembered("kept", ()), self.remembered("damping", ())
        self.squares, self.chooses_damping = self.remembered("squares", ()), isnan(options["damping"])
        self.share = options["damping_share"]
        if not self.chooses_damping:
            self.damping[0] = options["damping"]
        self.small = self.temporary((8 + self.rank)*self.capacity + 8*self.capacity**2)
        self.wide = self.temporary(self.rank*lengths.max())

    def natural_rate(self):
        return Stochastic.natural_rate(self)*(1 + 1/self.share)     # The damping shortens steps that much

    cdef void step(self, double rate) noexcept nogil:
        cdef Py_ssize_t age = <Py_ssize_t>self.steps[0] % self.refresh
        cdef Py_ssize_t last = <Py_ssize_t>self.kept[0] + age, first = 0
        cdef double enlarged = pow(self.gamma, -0.5*age), rows = self.batches.rows
        self.loss = self.gradient(NULL)
        if self.chooses_damping and (self.rows_seen[0] < 100 or not self.damping[0]):
            self.choose_damping(last)
        while first < self.blocks:
            self.precondition(first, last, enlarged/rows)
            if age + 1 == self.refresh:
                self.truncate(first, last + 1)
            first += LANES
        if age + 1 == self.refresh:
            self.kept[0] = min(self.rank, last + 1)
        self.descend(rate*self.damping[0]/enlarged)

    cdef void choose_damping(self, Py_ssize_t used) noexcept nogil:
        rows, first = self.batches.rows, 0
        self.squares[0] += self.share*dot(self.g, self.g, self.size)/(rows*rows*self.blocks)
        self.damping[0] = self.squares[0]/(self.steps[0] + 1.0)
        while first < self.blocks:
            self.factorise(first, 0, used)
            first += LANES

    cdef void factorise(self, Py_ssize_t first, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        # These rows of the factors of the blocks from `first` on
        cdef Py_ssize_t i, n = self.capacity
        for i in range(start, stop):
            extend_factor(n, i, <vec*>(self.gram + first*n*n), max(self.damping[0], DBL_MIN),
                          <vec*>(self.factor + first*n*n))

    cdef void precondition(self, Py_ssize_t first, Py_ssize_t last, double weight) noexcept nogil:
        # Makes weight*g the last column of these blocks, and replaces g by X*alpha.
        cdef Py_ssize_t block, j, length, n = self.capacity
        cdef double* gram = self.gram + first*n*n
        for block in range(first, min(first + LANES, self.blocks)):
            columns, length = self.columns + n*self.place[block], self.place[block + 1] - self.place[block]
            self.transfer(block, columns + last*length, weight, False)
            for j in range(last + 1):
                gram[(last*n + j)*LANES + block - first] = 0.0
            row_dots(last + 1, length, columns + last*length, columns, length,
                     gram + last*n*LANES + block - first, LANES)
        self.factorise(first, last, last + 1)
        solve_for_last(n, last, <vec*>(self.factor + first*n*n), <vec*>self.small)
        for block in range(first, min(first + LANES, self.blocks)):
            columns, length = self.columns + n*self.place[block], self.place[block + 1] - self.place[block]
            set_zero(self.wide, length)
            row_axpys(length, last + 1, self.small + block - first, LANES, columns, length, self.wide)
            self.transfer(block, self.wide, 1.0, True)

    cdef inline void transfer(self, Py_ssize_t block, double* packed, double weight, bint back) noexcept nogil:
        # Between the block's scattered entries of g and a packed vector
        for span in range(self.first_span[block], self.first_span[block + 1]):
            g, length = self.g + self.spans[2*span], self.spans[2*span + 1]
            if back:
                copy(g, packed, length)
            else:
                for j in range(length):
                    packed[j] = weight*g[j]
            packed += length

    cdef void truncate(self, Py_ssize_t first, Py_ssize_t used) noexcept nogil:
        cdef Py_ssize_t block, i, j, best, length, own, n = self.capacity, kept = min(self.rank, used)
        cdef double settled = pow(self.gamma, 0.5*self.refresh)
        cdef double* gram = self.gram + first*n*n
        cdef double* values = self.small
        cdef double* vectors = values + n*LANES
        cdef double* chosen = vectors + n*n*LANES
        diagonalise(n, used, <vec*>gram, <vec*>vectors)
        for i in range(used):
            store(values + i*LANES, load(gram + (i*n + i)*LANES))
        set_zero(gram, kept*n*LANES)
        for block in range(first, min(first + LANES, self.blocks)):
            own = block - first
            for i in range(kept):
                best = 0
                for j in range(used):
                    if values[j*LANES + own] > values[best*LANES + own]:
                        best = j
                gram[(i*n + i)*LANES + own] = settled*settled*values[best*LANES + own]
                values[best*LANES + own] = -INFINITY
                for j in range(used):
                    chosen[i*n + j] = settled*vectors[(best*n + j)*LANES + own]
            columns, length = self.columns + n*self.place[block], self.place[block + 1] - self.place[block]
            set_zero(self.wide, kept*length)
            axpys(kept, length, used, chosen, n, 1, columns, length, self.wide, length, False)
            copy(columns, self.wide, kept*length)
        self.factorise(first, 0, kept)
