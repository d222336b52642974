# Many independent fits, one after another in one workspace. Each thread of a batch has its own.

cdef enum:  # Added to a parameter's `Mark`; `runtime.batch.records` reads them.
    ON_BOUND = 4
    IS_FIXED = 8

cdef double NEEDS_ROOT = 1e-6  # Below this pivot, error bars come from the whitened rows' factor.

cdef struct Fits:  # Arrays with an entry or a row for each fit, as `runtime.batch` lays them out
    Py_ssize_t count
    Py_ssize_t columns
    Py_ssize_t bounds_step  # 0 if the fits share their bounds
    const double* start
    const double* low
    const double* high
    const char* fixed
    const double** column
    const Py_ssize_t* rows

    int metric              # The one that error bars come from
    unsigned char* status   # A fit that has one already is left out.
    double* x
    double* value
    float* decrement
    int* iterations
    int* evaluations
    char* flags
    char* rooted
    double* information     # NULL unless it is kept
    double* filling         # The same, for the middle of a sandwich covariance


cdef inline void pack_triangle(
    double* out, const double* matrix, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(d):
        for j in range(i + 1):
            out[j] = matrix[i * row_step + j * column_step]
        out += i + 1


cdef void keep_pass(Solve* s, int name, double* out) noexcept nogil:
    """The lower triangle of a metric at the answer, or NaN if it is not finite."""
    cdef Point* at = &s.here
    cdef double unknown = NAN
    if at.name != name:
        at = &s.spare
        copy(at.x, s.here.x, s.d)
        if not evaluate_point(s.evaluator, name, at):
            pack_triangle(out, &unknown, s.d, 0, 0)
            return
    pack_triangle(out, at.m, s.d, s.d, 1)


cdef void keep_information(Solve* s, const Fits* fits, Py_ssize_t i) noexcept nogil:
    """Keep all that error bars need, so that they never read the data again."""
    cdef System* m = &s.system
    cdef Py_ssize_t first = i * (s.d * (s.d + 1) // 2)
    if fits.metric == NATURAL == s.here.name and (m.metric != NATURAL or m.least < NEEDS_ROOT):
        if not m.rooted:
            load_system(m, &s.here, NATURAL, s.held)
            factorise(m, 0, NULL)
        fits.rooted[i] = m.rooted or (m.least < NEEDS_ROOT and take_root(m))
    if fits.rooted[i]:
        pack_triangle(fits.information + first, m.root.data, s.d, 1, s.d + 1)
    else:
        keep_pass(s, fits.metric, fits.information + first)
    if fits.filling:
        keep_pass(s, ROW_OUTER_PRODUCT, fits.filling + first)


cdef void solve_fits(Solve* s, const Fits* fits) noexcept nogil:
    cdef Evaluator* e = s.evaluator
    cdef Py_ssize_t i, j, t, d = s.d
    cdef double x
    for i in range(fits.count):
        if i == 0 or fits.bounds_step:
            copy(s.low, fits.low + i * d, d)
            copy(s.high, fits.high + i * d, d)
            memcpy(s.fixed, fits.fixed + i * d, d)
        if fits.status[i]:
            continue
        if peek(&e.stop):
            return
        for j in range(d):
            s.start[j] = fits.start[i * d + j]
        for t in range(e.terms):
            e.term[t].rows = fits.rows[i * e.terms + t]
            for j in range(fits.columns):
                e.term[t].column[j] = fits.column[(i * e.terms + t) * fits.columns + j]
        fits.status[i] = solve_for_answer(s)
        fits.value[i], fits.decrement[i] = s.here.f, s.decrement
        fits.iterations[i], fits.evaluations[i] = s.iterations, e.evaluations
        for j in range(d):
            x = fits.x[i * d + j] = s.here.x[j]
            fits.flags[i * d + j] = s.marks[j] | (
                IS_FIXED if s.fixed[j] else ON_BOUND if x <= s.low[j] or x >= s.high[j] else 0
            )
        if fits.information and fits.status[i] == CONVERGED:
            keep_information(s, fits, i)


@cython.final
cdef class BatchWorkspace(Workspace):
    def begin(self, double tol, Py_ssize_t max_iter, double max_time, int threads):
        """Set the options of all the fits to come. `max_time` is for all of them together."""
        self.set_limits(tol, max_iter, max_time, threads)

    def interrupt(self):
        """Stop soon. Any thread may call this."""
        post(&self.evaluator.stop, INTERRUPTED)

    def solve_chunk(self, chunk, records, metric):
        """Solve a `runtime.batch.chunk.Chunk` into its `Records`. Gives the status that ended it early, or 0."""
        cdef Evaluator* e = &self.evaluator
        cdef Py_ssize_t t, k, n = len(chunk.fits), d = e.d, triangle = d * (d + 1) // 2
        cdef Py_ssize_t bounds = len(chunk.low) * d
        cdef Fits fits
        fits.count, fits.columns, fits.bounds_step = n, self.columns, d if len(chunk.low) > 1 else 0
        fits.start = <double*>address_of(chunk.x, 8 * n * d)
        fits.low, fits.high = <double*>address_of(chunk.low, 8 * bounds), <double*>address_of(chunk.high, 8 * bounds)
        fits.fixed = <char*>address_of(chunk.fixed, bounds)
        fits.column = <const double**>address_of(chunk.addresses, sizeof(double*) * n * e.terms * self.columns)
        fits.rows = <Py_ssize_t*>address_of(chunk.rows, sizeof(Py_ssize_t) * n * e.terms)
        fits.status = <unsigned char*>address_of(records.status, n)
        fits.x, fits.value = <double*>address_of(records.x, 8 * n * d), <double*>address_of(records.value, 8 * n)
        fits.decrement = <float*>address_of(records.decrement, 4 * n)
        fits.iterations = <int*>address_of(records.iterations, 4 * n)
        fits.evaluations = <int*>address_of(records.evaluations, 4 * n)
        fits.flags, fits.rooted = <char*>address_of(records.flags, n * d), <char*>address_of(records.rooted, n)
        fits.information = fits.filling = NULL
        if records.information.size:
            fits.metric = PASS_NUMBERS[metric]
            fits.information = <double*>address_of(records.information, 8 * n * triangle)
        if records.filling.size:
            fits.filling = <double*>address_of(records.filling, 8 * n * triangle)
        for t, strides in enumerate(chunk.strides.tolist()):
            for k in range(self.columns):
                e.term[t].stride[k] = strides[k]
        for k in range(self.data_extents):
            e.extent[self.parameter_extents + k] = chunk.extents[k]
        with nogil:
            solve_fits(&self.state, &fits)
        self.raise_errors()
        return e.stop
