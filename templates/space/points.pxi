# Points, and the steps between them. Only this file knows that the parameters' space is flat.

cdef struct Space:
    Py_ssize_t size         # The entries of a point, which kernels read
    Py_ssize_t d            # The entries of a step or a gradient: the tangent size

cdef struct Point:
    double* x
    double* coordinates     # d of them, which steps and bounds refer to
    double* sums
    double* g
    double* m
    double f
    double magnitude        # Σ|fᵢ|
    int name                # The pass that was run here


cdef int allocate_point(Point* point, Arena* arena, Space space, Py_ssize_t width) except -1:
    point.x = point.coordinates = doubles(arena, space.size)
    point.sums = doubles(arena, SUMS_HEAD + padded(space.d) + space.d * width)
    point.g = point.sums + SUMS_HEAD
    point.m = point.g + padded(space.d)
    return 0


cdef inline void copy_point(Space space, Point* out, const Point* point) noexcept nogil:
    for j in range(space.size):
        out.x[j] = point.x[j]


cdef inline bint plus(
    Space space, Point* out, const Point* origin, double length, const double* step, const Bounds* bounds
) noexcept nogil:
    """out = origin + length·step, projected on the bounds unless they are NULL. True if that cut the step."""
    cdef double* x = out.x
    cdef bint clipped = False
    for j in range(space.d):
        x[j] = origin.x[j] + length * step[j]
    for j in range(space.d if bounds and bounds.any else 0):
        if x[j] < bounds.low[j] or x[j] > bounds.high[j]:
            x[j], clipped = clip(x[j], bounds.low[j], bounds.high[j]), True
    return clipped


cdef inline double minus(Space space, const Point* point, const Point* origin, Py_ssize_t j) noexcept nogil:
    """Entry j of the step from the origin to the point."""
    return point.x[j] - origin.x[j]
