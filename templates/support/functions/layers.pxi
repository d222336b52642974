# Products of a matrix and a vector in each of a tile's rows. A step of 0 means the same in every row.


cdef void matrix_times(Py_ssize_t rows, Py_ssize_t height, Py_ssize_t width,
                       const double* matrix, Py_ssize_t matrix_step, const double* vector, Py_ssize_t vector_step,
                       double* result, Py_ssize_t result_step) noexcept nogil:
    cdef Py_ssize_t i
    clear(result, rows*result_step)
    for i in range(rows if matrix_step else 1):
        dots(1 if matrix_step else rows, height, width, vector + i*vector_step, vector_step,
             matrix + i*matrix_step, width, result + i*result_step, result_step, False)


cdef void transposed_times(Py_ssize_t rows, Py_ssize_t height, Py_ssize_t width,
                           const double* matrix, Py_ssize_t matrix_step, const double* vector, Py_ssize_t vector_step,
                           double* result, Py_ssize_t result_step) noexcept nogil:
    cdef Py_ssize_t i
    clear(result, rows*result_step)
    for i in range(rows if matrix_step else 1):
        axpys(1 if matrix_step else rows, width, height, vector + i*vector_step, vector_step, 1,
              matrix + i*matrix_step, width, result + i*result_step, result_step, False)


cdef void outer_products(Py_ssize_t rows, Py_ssize_t height, Py_ssize_t width,
                         const double* left, Py_ssize_t left_step, const double* right, Py_ssize_t right_step,
                         double* result, Py_ssize_t result_step) noexcept nogil:
    cdef Py_ssize_t i, j, k
    for i in range(rows):
        for j in range(height):
            for k in range(width):
                result[i*result_step + j*width + k] = left[i*left_step + j]*right[i*right_step + k]


cdef inline void add_gradient(const Call* call, Py_ssize_t parameter, Product p) noexcept nogil:
    # SGD adds the product straight to the weights, which spares it two passes over them.
    if call.products and p.rows == call.stop - call.start:
        call.products[parameter] = p
    else:
        axpys(p.height, p.width, p.rows, p.left, 1, p.left_step, p.right, p.right_step,
              call.g + call.offset[parameter], p.width, False)
