/* The kernels with AVX2, FMA and F16C: sixteen registers of eight floats. */
#define LANES 8
#include "compute/cpu/kernel_table.h"

#include <immintrin.h>

INLINE vf fmadd(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf vmin(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf vsqrt(vf a) { return _mm256_sqrt_ps(a); }
INLINE vf load_f16(const char *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)p)); }

/* On Zen 3, this shuffle leaves the multipliers freer than the instruction made for the purpose. */
INLINE vi load_bytes(const char *p) {
    int64_t eight;
    memcpy(&eight, p, sizeof eight);
    const vu picks = (vu){0, 1, 2, 3, 4, 5, 6, 7} | 0x80808000U;
    return (vi)_mm256_shuffle_epi8(_mm256_set1_epi64x(eight), (__m256i)picks);
}

INLINE vf load_part(const float *p, int64_t count) {
    return _mm256_maskload_ps(p, (__m256i)first_lanes(count));
}

INLINE void store_far(float *p, vf v) { _mm256_stream_ps(p, v); }
INLINE void finish_far_stores(void) { _mm_sfence(); }

INLINE void transpose_square(vf v[LANES]) {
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

const esp_kernels esp_kernels_avx2 = KERNEL_TABLE("cpu (avx2)");
