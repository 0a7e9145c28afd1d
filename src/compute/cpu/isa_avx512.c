/* The kernels with AVX-512 F and BW: thirty-two registers of sixteen floats. */
#define LANES 16
#include "compute/cpu/kernel_table.h"

#include <immintrin.h>

INLINE vf fmadd(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vmax(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf vmin(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf vsqrt(vf a) { return _mm512_sqrt_ps(a); }
INLINE vf load_f16(const char *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)p)); }
INLINE vi load_bytes(const char *p) {
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
}

/* Both halves of the register get the step, and each takes its own part of every word. */
INLINE void load_bf16_step(vf out[PARTS], const char *p) {
    __m512i both = _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)p));
    const vu word = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    const vu half = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    const vu bytes = 0x01008080 + 0x04040000 * word + 0x02020000 * half; /* 0x80 gives zero */
    out[0] = (vf)_mm512_shuffle_epi8(both, (__m512i)bytes);
}

INLINE void load_q4_step(vi out[PARTS], const char *p) {
    __m128i once = _mm_loadl_epi64((const void *)p);
    vi both = (vi)_mm512_cvtepu8_epi32(_mm_unpacklo_epi64(once, once));
    out[0] = both >> (vi){0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4} & 15;
}

INLINE vf load_part(const float *p, int64_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), p);
}

INLINE void store_far(float *p, vf v) { _mm512_stream_ps(p, v); }
INLINE void finish_far_stores(void) { _mm_sfence(); }

/* Four perfect shuffles of sixteen rows transpose them. */
INLINE void transpose_square(vf v[LANES]) {
    const vi first = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLL for (int round = 0; round < 4; round++) {
        vf from[LANES];
        UNROLL for (int i = 0; i < LANES; i++) from[i] = v[i];
        UNROLL for (int i = 0; i < LANES; i++) {
            v[i] =
                _mm512_permutex2var_ps(from[i / 2], (__m512i)(first + i % 2 * 8), from[i / 2 + 8]);
        }
    }
}

const esp_kernels esp_kernels_avx512 = KERNEL_TABLE("cpu (avx512)");
