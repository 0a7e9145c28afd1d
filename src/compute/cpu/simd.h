/* Vectors of eight floats. Arithmetic is the compiler's; the rest is here, for AVX2 when
 * ESP_SIMD_AVX2 is defined and in plain C otherwise. */
#pragma once

#include "compute/cpu/kernels.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum { LANES = 8 };
typedef float vf __attribute__((vector_size(32)));
typedef int32_t vi __attribute__((vector_size(32)));
typedef uint32_t vu __attribute__((vector_size(32)));

INLINE vf splat(float x) { return (vf){x, x, x, x, x, x, x, x}; }

INLINE vf load(const void *p) {
    vf v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(float *p, vf v) { memcpy(p, &v, sizeof v); }

/* All ones in the first `count` lanes. */
INLINE vi first_lanes(int64_t count) {
    return (vi){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)ESP_MIN(count, LANES);
}

INLINE vf choose(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

#ifdef ESP_SIMD_AVX2
#include <immintrin.h>

INLINE vf fmadd(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); } /* b if either is NaN */
INLINE vf vmin(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf vsqrt(vf a) { return _mm256_sqrt_ps(a); }
INLINE vf load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }

/* Up to `count` values; the other lanes are zero, or left unwritten. */
INLINE vf load_n(const float *p, int64_t count) {
    return count >= LANES ? load(p) : (vf)_mm256_maskload_ps(p, (__m256i)first_lanes(count));
}

INLINE void transpose8(vf v[8]) {
    vf pairs[8], quads[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    UNROLL for (int i = 0; i < 8; i += 2) {
        int from = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xEE);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
#else
INLINE vf fmadd(vf a, vf b, vf c) {
#ifdef __FP_FAST_FMAF
    UNROLL for (int i = 0; i < LANES; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE vf vmax(vf a, vf b) { return choose(a > b, a, b); }
INLINE vf vmin(vf a, vf b) { return choose(a < b, a, b); }

INLINE vf vsqrt(vf a) {
    for (int i = 0; i < LANES; i++) a[i] = sqrtf(a[i]);
    return a;
}

INLINE vf load_f16(const void *p) {
    vf v = {0};
    for (int i = 0; i < LANES; i++) v[i] = esp_load(p, ESP_F16, i);
    return v;
}

INLINE vf load_n(const float *p, int64_t count) {
    if (count >= LANES) return load(p);
    vf v = {0};
    for (int i = 0; i < count; i++) v[i] = p[i];
    return v;
}

INLINE void transpose8(vf v[8]) {
    vf from[8];
    memcpy(from, v, sizeof from);
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) v[i][j] = from[j][i];
}
#endif

INLINE void store_n(float *p, vf v, int64_t count) {
    if (count >= LANES) {
        store(p, v);
        return;
    }
    float lanes[LANES];
    store(lanes, v);
    for (int i = 0; i < count; i++) p[i] = lanes[i];
}

INLINE float lane_sum(vf v) {
    return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

/* One step of a panel, as its outputs 0 to 7 and 8 to 15. */
INLINE void widen(vf out[2], const char *p, esp_dtype dtype) {
    if (dtype == ESP_BF16) {
        vu both = (vu)load(p);
        out[0] = (vf)(both << 16);
        out[1] = (vf)(both & 0xFFFF0000U);
    } else {
        out[0] = dtype == ESP_F16 ? load_f16(p) : load(p);
        out[1] = dtype == ESP_F16 ? load_f16(p + 16) : load(p + 32);
    }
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
