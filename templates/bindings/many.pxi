# Many independent fits, one after another in one workspace. Each thread of a batch has its own.

cdef double NEEDS_FACTOR = 1e-6  # Below this pivot, error bars come from a factor that keeps twice the digits.
cdef double STEEP = {{ abi.STEEP }}
cdef double LEAST_RISE = 0.75  # Of the Hessian's forecast. A look to one side is rough, so Python has the last word.

cdef struct Chunk:  # An entry or a row for each fit, as in `runtime.inputs.chunk`
    Py_ssize_t count, columns
    bint shares_bounds
    const double* start
    const double* low
    const double* high
    const char* fixed
    const double** column
    const Py_ssize_t* rows

cdef struct Records:  # Those of `runtime.abi`, with NULL for an empty array
{% for name, array in abi.record_arrays().items() %}
    {{ array.c_type }}* {{ name }}
{% endfor %}


cdef inline void pack_triangle(
    double* out, const double* matrix, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    for i in range(d):
        for j in range(i + 1):
            out[j] = matrix[i * row_step + j * column_step]
        out += i + 1


cdef Point* point_with(Solve* s, int name) noexcept nogil:
    """The answer with this metric, or NULL if that is not finite."""
    if s.here.name == name:
        return &s.here
    copy_point(s.space, &s.spare, &s.here)
    return &s.spare if evaluate_point(s.evaluator, name, &s.spare) else NULL


cdef bint may_be_on_kink(Solve* s, Point* at) noexcept nogil:
    """Whether a likelihood's Hessian fails to account for its slope here, or for its rise over a standard error."""
    cdef System* m = &s.system
    cdef double forecast = 0
    cdef bint is_sound
    for j in range(s.d):
        if not s.bounds.held[j] and at.g[j] * at.g[j] >= STEEP * diagonal_entry(m, at, j):
            return True
    if s.evaluator.evaluations - s.iterations <= FEW_FAILURES:
        return False
    load_system(m, at, HESSIAN, s.bounds.held)
    m.solver.factor(m, 0, NULL)
    for r in range(s.d):
        is_sound = m.factors.pivot[r] > DOUBTFUL_PIVOT and may_move(m, r)
        m.factors.y[r] = 1 / sqrt(s.d * m.factors.pivot[r]) if is_sound else 0
        forecast += 0.5 * is_sound / s.d
    m.factors.from_basis(m, m.factors.y, s.step.direction)
    plus(s.space, &s.trial, &s.here, 1, s.step.direction, NULL)
    return evaluate_point(s.evaluator, HESSIAN, &s.trial) and s.trial.f - at.f < LEAST_RISE * forecast


cdef void keep_matrix(Solve* s, int name, bint as_factor, double* out) noexcept nogil:
    """The lower triangle of a metric at the answer, or of an L whose LLᵀ it is. NaN if it will not do."""
    cdef System* m = &s.system
    cdef Point* at = point_with(s, name)
    cdef double unknown = NAN
    if at == NULL or (name == HESSIAN and not s.problem.predicts and may_be_on_kink(s, at)):
        pack_triangle(out, &unknown, s.d, 0, 0)
    elif not as_factor:
        pack_triangle(out, at.m, s.d, s.d, 1)
    else:
        if not (m.solver.uses_qr and name == NATURAL):
            load_system(m, at, name, s.bounds.held)
        if switch_to_qr(m):
            pack_triangle(out, m.qr.triangle, s.d, 1, s.d + 1)
        else:
            refine_by_products(m, 0, NULL)
            pack_triangle(out, take_root(m), s.d, 1, s.d)


cdef void keep_information(Solve* s, int metric, const Records* records, Py_ssize_t i) noexcept nogil:
    """Keep all that error bars need, so that they need not read the data again."""
    cdef System* m = &s.system
    cdef Py_ssize_t first = i * (s.d * (s.d + 1) // 2)
    for j in range(s.d):
        s.bounds.held[j] = records.flags[i * s.d + j] & (IS_FIXED | ON_BOUND) != 0
    records.is_factor[i] = m.solver.uses_qr or m.least < NEEDS_FACTOR
    keep_matrix(s, metric, records.is_factor[i], records.information + first)
    if records.meat:
        keep_matrix(s, ROW_OUTER_PRODUCT, records.is_factor[i], records.meat + first)


cdef void solve_fits(Solve* s, const Chunk* chunk, int metric, const Records* records) noexcept nogil:
    """A fit that has a status already is left out."""
    cdef Evaluator* e = s.evaluator
    cdef Py_ssize_t i, j, t, d = s.d, size = s.space.size
    for i in range(chunk.count):
        if i == 0 or not chunk.shares_bounds:
            copy(s.bounds.low, chunk.low + i * d, d)
            copy(s.bounds.high, chunk.high + i * d, d)
            memcpy(s.bounds.fixed, chunk.fixed + i * d, d)
        if records.status[i]:
            continue
        if atomic_load(&s.clock.stop):
            return
        for j in range(size):
            s.start.x[j] = chunk.start[i * size + j]
        for t in range(e.terms):
            e.term[t].rows = chunk.rows[i * e.terms + t]
            for j in range(chunk.columns):
                e.term[t].column[j] = chunk.column[(i * e.terms + t) * chunk.columns + j]
        records.status[i] = run_solve(s)
        records.value[i], records.decrement[i], records.limit[i] = s.here.f, s.newton.decrement, s.newton.limit
        records.iterations[i], records.evaluations[i] = s.iterations, e.evaluations
        for j in range(size):
            records.x[i * size + j] = s.here.x[j]
        for j in range(d):
            records.flags[i * d + j] = s.certificate.marks[j] | (
                IS_FIXED if s.bounds.fixed[j] else ON_BOUND * is_on_bound(&s.bounds, s.here.coordinates, j)
            )
        if records.information and records.status[i] == CONVERGED:
            keep_information(s, metric, records, i)


@cython.final
cdef class BatchWorkspace(Workspace):
    """`set_limits` is for all the fits to come, and `max_time` for all of them together."""

    def solve_chunk(self, chunk, records, metric):
        """Solve a `Chunk` into its `Records`, keeping that metric. Gives the status that ended it early, or 0."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k, n = len(chunk.fits), bounds = len(chunk.low) * e.space.d
        cdef int kept = PASS_NUMBERS.get(metric, NATURAL)
        cdef Records out
        cdef Chunk fits = Chunk(
            count=n, columns=self.columns, shares_bounds=len(chunk.low) == 1,
            start=<double*>address_of(chunk.x, 8 * n * e.space.size),
            low=<double*>address_of(chunk.low, 8 * bounds), high=<double*>address_of(chunk.high, 8 * bounds),
            fixed=<char*>address_of(chunk.fixed, bounds),
            column=<const double**>address_of(chunk.addresses, sizeof(double*) * n * e.terms * self.columns),
            rows=<Py_ssize_t*>address_of(chunk.rows, sizeof(Py_ssize_t) * n * e.terms),
        )
{% for name, array in abi.record_arrays().items() %}
        out.{{ name }} = <{{ array.c_type }}*>rows_of(records.{{ name }}, n)
{% endfor %}
        for t, strides in enumerate(chunk.strides.tolist()):
            for k in range(self.columns):
                e.term[t].stride[k] = strides[k]
        for k in range(self.data_extents):
            e.extent[self.parameter_extents + k] = chunk.extents[k]
        with nogil:
            solve_fits(&self.state, &fits, kept, &out)
        self.raise_errors()
        return self.clock.stop


cdef void* rows_of(array, Py_ssize_t count) except? NULL:
    return address_of(array, count * array[:1].nbytes) if array.size else NULL
