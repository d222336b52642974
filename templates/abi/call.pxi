# The one interface between a model's kernels and the solver core. `symopt.runtime.abi.PASSES`
# says what each kernel computes.

cdef struct Product:
    # A matrix parameter's gradient, not multiplied out: entry (i, j) is Σₗ left[l, i]·right[l, j].
    Py_ssize_t height, width, rows
    const double* left
    Py_ssize_t left_step
    const double* right
    Py_ssize_t right_step

cdef struct Watch:
    # One thread's way to learn, inside a long kernel, that the solve must stop.
    double work_left            # Until the next look
    bint (*look)(Watch* watch) noexcept nogil
    void* context

cdef struct Call:
    const double* x             # The flat parameters
    const Py_ssize_t* offset    # Where each parameter starts in x, and last the length of x
    const Py_ssize_t* extent    # The shapes of the signature's tables, one after another
    const double** column       # Row 0 of each data variable; a row's own entries are contiguous
    const Py_ssize_t* stride    # Doubles from one row to the next: any sign, and 0 if shared by all
    Py_ssize_t start, stop      # The rows to visit; 0 and 1 for a term without rows
    double* f                   # f[0] += Σ fᵢ, f[1] += Σ |fᵢ|
    double* g                   # += the gradient
    # Entry (i, j) of a metric is added once, to m[i*width + slot[j]], where slot[i] >= slot[j].
    # Dense: slot[j] = j and width = d. With grouped parameters, the s shared ones may instead take
    # slots 0 to s-1 in order, and every entry of the k-th grouped array slot s + k.
    double* m
    const Py_ssize_t* slot
    Py_ssize_t width
    const double* v             # The vector that a product multiplies
    # A product or a diagonal is added to out. Rows overwrite it: with R of them per row of data, entry j
    # of the k-th of row i goes to out[((i - start)*R + k)*row_step + j*column_step].
    double* out
    Py_ssize_t row_step, column_step
    double* work                # Scratch space, aligned to 64 bytes
    Py_ssize_t work_size
    # NULL, or one for each parameter. A kernel may leave a parameter's whole gradient there in place of g.
    Product* products
    Watch* watch                # NULL if nothing can stop the kernel

# A kernel returns the doubles of scratch space that it needs, and does nothing if it was given fewer.
ctypedef Py_ssize_t (*Kernel)(const Call* call) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    # To whole cache lines, which are whole vectors too.
    return (count + 7) & ~7


cdef inline bint must_stop(const Call* call, double work) noexcept nogil:
    # Asked ahead of this much work. If so, the kernel returns, and what it has written is discarded.
    if call.watch == NULL:
        return False
    call.watch.work_left -= work
    return call.watch.work_left < 0 and call.watch.look(call.watch)
