# Memory that compiled code owns, and arrays that it borrows.

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITE, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy, memset

import numpy

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char* memory, Py_ssize_t size, int flags)

cdef struct Arena:  # Blocks that are freed together. Each starts with the address of the one before.
    void* last


cdef void* try_allocate(Arena* arena, Py_ssize_t size) noexcept nogil:
    """Zeroed bytes that start on a cache line, or NULL."""
    cdef void** block = <void**>calloc(size + 128, 1)
    if block == NULL:
        return NULL
    block[0], arena.last = arena.last, block
    return <void*>((<size_t>(block + 1) + 63) & ~<size_t>63)


cdef void* allocate(Arena* arena, Py_ssize_t size) except NULL:
    cdef void* memory = try_allocate(arena, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef double* doubles(Arena* arena, Py_ssize_t count) except NULL:
    return <double*>allocate(arena, count * sizeof(double))


cdef Py_ssize_t* integers(Arena* arena, values) except NULL:
    array = numpy.ascontiguousarray(values, numpy.intp)
    return <Py_ssize_t*>memcpy(allocate(arena, array.nbytes), address_of(array, -1), array.nbytes)


cdef void release(Arena* arena) noexcept nogil:
    while arena.last != NULL:
        block, arena.last = arena.last, (<void**>arena.last)[0]
        free(block)


cdef void* address_of(array, Py_ssize_t size) except? NULL:
    """Of an array that the caller keeps alive, and of `size` contiguous bytes unless that is negative."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES if size < 0 else PyBUF_C_CONTIGUOUS)
    cdef void* address = view.buf
    cdef Py_ssize_t found = view.len
    PyBuffer_Release(&view)
    if 0 <= size != found:
        raise ValueError(f"An array of {size} bytes is needed, not {found}.")
    return address


cdef object view_of(const double* values, Py_ssize_t n):
    """An array on compiled code's memory, which must not outlive it."""
    return numpy.frombuffer(PyMemoryView_FromMemory(<char*>values, n * sizeof(double), PyBUF_WRITE))
