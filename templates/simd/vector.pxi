# Explicit SIMD. `vec` holds LANES doubles, but Cython takes it for one, so that + - * / pass straight to C.
# Declare every vec and mask with cdef, and turn a double into a vec with `splat`, never by assignment.
# A double may stand on either side of + - *, but both sides of / must be vec.

cdef extern from * nogil:
    """
    #if defined(__AVX512F__)
    #define LANES 8
    #define vec_splat(x) {x, x, x, x, x, x, x, x}
    #define vec_numbers {0, 1, 2, 3, 4, 5, 6, 7}
    #define vec_any(m) (__builtin_ia32_cmpq512_mask(m, (vec_mask){0}, 4, 255) != 0)
    #elif defined(__AVX2__)
    #define LANES 4
    #define vec_splat(x) {x, x, x, x}
    #define vec_numbers {0, 1, 2, 3}
    #define vec_any(m) (__builtin_ia32_movmskpd256((vec_double)(m)) != 0)
    #else
    #define LANES 2
    #define vec_splat(x) {x, x}
    #define vec_numbers {0, 1}
    #define vec_any(m) (((m)[0] | (m)[1]) != 0)
    #endif
    typedef double vec_double __attribute__((vector_size(8 * LANES), aligned(8)));
    typedef long long vec_mask __attribute__((vector_size(8 * LANES), aligned(8)));
    #define VEC_INLINE static inline __attribute__((always_inline))
    VEC_INLINE vec_double vec_of(double x) { return (vec_double)vec_splat(x); }
    VEC_INLINE vec_double vec_select(vec_mask m, vec_double a, vec_double b) {
        return (vec_double)((vec_mask)b ^ (((vec_mask)a ^ (vec_mask)b) & m));
    }
    VEC_INLINE double vec_total(vec_double v) {
    #if LANES == 2
        return v[0] + v[1];
    #else
        typedef double quad __attribute__((vector_size(32)));
        typedef double pair __attribute__((vector_size(16)));
        union { vec_double whole; quad part[LANES / 4]; } wide = {v};
        union { quad whole; pair part[2]; } narrow = {wide.part[0]};
        if (LANES == 8) narrow.whole += wide.part[LANES / 8];
        pair p = narrow.part[0] + narrow.part[1];
        return p[0] + p[1];
    #endif
    }
    #define vec_load(p) (*(const vec_double*)(p))
    #define vec_store(p, v) (*(vec_double*)(p) = (v))
    #define vec_lane(v, i) ((v)[i])
    #define vec_lane_numbers() ((vec_double)vec_numbers)
    #define vec_less(a, b) ((vec_mask)((a) < (b)))
    #define vec_less_equal(a, b) ((vec_mask)((a) <= (b)))
    #define vec_equal(a, b) ((vec_mask)((a) == (b)))
    #define vec_not_equal(a, b) ((vec_mask)((a) != (b)))
    #define vec_keep(m, a) ((vec_double)((m) & (vec_mask)(a)))
    """
    ctypedef double vec "vec_double"
    ctypedef long long mask "vec_mask"      # All ones in a lane for true; combined with & | ~
    enum: LANES
    vec splat "vec_of"(double x)
    vec load "vec_load"(const double* source)
    void store "vec_store"(double* target, vec v)
    double lane "vec_lane"(vec v, int i)
    double total "vec_total"(vec v)
    vec lane_numbers "vec_lane_numbers"()
    # One side of a comparison may be a double.
    mask less "vec_less"(vec a, vec b)
    mask less_equal "vec_less_equal"(vec a, vec b)
    mask equal "vec_equal"(vec a, vec b)
    mask not_equal "vec_not_equal"(vec a, vec b)
    bint any_lane "vec_any"(mask m)
    vec select "vec_select"(mask m, vec a, vec b)
    vec keep "vec_keep"(mask m, vec a)      # a where m holds, else 0
