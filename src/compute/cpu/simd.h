/* Vectors of LANES floats. Arithmetic is the compiler's. The rest comes from the isa_*.c file that
 * includes this one: it defines LANES before, and the functions declared here after. */
#pragma once

#include "compute/cpu/kernels.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

enum { PARTS = ESP_PANEL / LANES /* vectors in one step of a panel */ };
typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));

INLINE vf fmadd(vf a, vf b, vf c);
INLINE vf vmax(vf a, vf b); /* NaN if b is */
INLINE vf vmin(vf a, vf b);
INLINE vf vsqrt(vf a);
INLINE vf load_f16(const char *p);
INLINE vi load_bytes(const char *p); /* unsigned, one to a lane */
/* A step of a panel in which outputs i and i + 8 share a word, or a byte. */
INLINE void load_bf16_step(vf out[PARTS], const char *p);
INLINE void load_q4_step(vi out[PARTS], const char *p);
/* Fewer than LANES values; the other lanes are zero. */
INLINE vf load_part(const float *p, int64_t count);
/* An aligned store that need not read or displace a cache line, and the wait for such stores. */
INLINE void store_far(float *p, vf v);
INLINE void finish_far_stores(void);
INLINE void transpose_square(vf v[LANES]);

INLINE vf splat(float x) { return x - (vf){0}; }

INLINE vf load(const void *p) {
    vf v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(float *p, vf v) { memcpy(p, &v, sizeof v); }

/* All ones in the first `count` lanes. */
INLINE vi first_lanes(int64_t count) {
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)load(lanes) < (int32_t)ESP_MIN(count, LANES);
}

INLINE vf choose(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

/* Up to `count` values; the other lanes are zero, or left unwritten. */
INLINE vf load_n(const float *p, int64_t count) {
    return count >= LANES ? load(p) : load_part(p, count);
}

INLINE void store_n(float *p, vf v, int64_t count) {
    if (count >= LANES) {
        store(p, v);
        return;
    }
    float lanes[LANES];
    store(lanes, v);
    for (int i = 0; i < count; i++) p[i] = lanes[i];
}

#if LANES <= 8
INLINE void load_bf16_step(vf out[PARTS], const char *p) {
    UNROLL for (ptrdiff_t i = 0; i < PARTS / 2; i++) {
        vu both = (vu)load(p + i * 4 * LANES);
        out[i] = (vf)(both << 16);
        out[i + PARTS / 2] = (vf)(both & 0xFFFF0000U);
    }
}

INLINE void load_q4_step(vi out[PARTS], const char *p) {
    UNROLL for (ptrdiff_t i = 0; i < PARTS / 2; i++) {
        vi both = load_bytes(p + i * LANES);
        out[i] = both & 15;
        out[i + PARTS / 2] = both >> 4;
    }
}
#endif

INLINE float lane_sum(vf v) {
    float lanes[LANES];
    store(lanes, v);
    UNROLL for (int half = LANES / 2; half; half /= 2) {
        UNROLL for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    }
    return lanes[0];
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2, and e^r by its Taylor series to 5e-9. Gives 0 below -87,
 * stops growing at 88, and keeps NaN. */
INLINE vf vexp(vf x) {
    const vf to_integer =
        splat(0x1.8p23F); /* adding it leaves the nearest integer in the low bits */
    vf clamped = vmin(splat(88), vmax(splat(-87), x));
    vf shifted = fmadd(clamped, splat((float)M_LOG2E), to_integer);
    vf n = shifted - to_integer;
    vf r = fmadd(n, splat(-0x1.62ep-1F), clamped); /* ln 2 in two parts, the first exact times n */
    r = fmadd(n, splat((float)(0x1.62ep-1 - M_LN2)), r);
    static const float factorials[] = {720, 120, 24, 6, 2, 1, 1};
    vf sum = splat(1.0F / 5040);
    UNROLL for (int i = 0; i < 7; i++) sum = fmadd(sum, r, splat(1 / factorials[i]));
    vf power = (vf)(((vu)shifted + 127) << 23);
    return (vf)((vi)(sum * power) & ~(x < -87));
}
