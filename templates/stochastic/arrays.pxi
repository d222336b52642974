# Flat arrays and the loops over them.

from libc.float cimport DBL_MIN
from libc.math cimport fabs, isfinite, isnan, pow, sqrt
from libc.string cimport memcpy

import math

import numpy


cdef extern from * nogil:
    """
    #define share_of(count, part, parts) ((Py_ssize_t)((__int128)(count) * (part) / (parts)))
    """
    Py_ssize_t share_of(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts)
    void prefetch "__builtin_prefetch"(const void* address)


cdef object aligned_zeros(shape):
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    whole = numpy.zeros(size + 8)
    first = -whole.ctypes.data % 64//8
    return whole[first:first + size].reshape(shape)


cdef double* address_of(array) except NULL:
    return <double*><size_t>array.ctypes.data


cdef inline void copy(Py_ssize_t n, const double* source, double* target) noexcept nogil:
    memcpy(target, source, n*sizeof(double))


cdef void scale(Py_ssize_t n, double factor, double* target) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        target[j] *= factor


cdef void blend(Py_ssize_t n, double factor, const double* source, double kept, double* target) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        target[j] = kept*target[j] + factor*source[j]


cdef void subtract_and_clear(Py_ssize_t n, double factor, double* source, double* target) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        target[j] -= factor*source[j]
        source[j] = 0.0


cdef inline double dot(Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    cdef vec partial = splat(0.0)
    cdef double found = 0.0
    cdef Py_ssize_t j = 0
    while j + LANES <= n:
        partial += load(a + j)*load(b + j)
        j += LANES
    for j in range(j, min(n, j + LANES - 1)):
        found += a[j]*b[j]
    return found + total(partial)
