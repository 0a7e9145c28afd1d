/* The kernels with NEON: thirty-two registers of four floats. */
#define LANES 4
#include "compute/cpu/kernel_table.h"

#include <arm_neon.h>

INLINE vf fmadd(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vmax(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vf vmin(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf vsqrt(vf a) { return vsqrtq_f32(a); }

INLINE vf load_f16(const char *p) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)p)));
}

INLINE vi load_bytes(const char *p) {
    uint32_t four;
    memcpy(&four, p, sizeof four);
    return (vi)(((vu)vdupq_n_u32(four) >> (vu){0, 8, 16, 24}) & 255);
}

INLINE vf load_part(const float *p, int64_t count) {
    return (vf){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

INLINE void store_far(float *p, vf v) { store(p, v); }
INLINE void finish_far_stores(void) {}

INLINE void transpose_square(vf v[LANES]) {
    UNROLL for (int round = 0; round < 2; round++) {
        const vf a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = vzip1q_f32(a, c);
        v[1] = vzip2q_f32(a, c);
        v[2] = vzip1q_f32(b, d);
        v[3] = vzip2q_f32(b, d);
    }
}

const esp_kernels esp_kernels_neon = KERNEL_TABLE("cpu (neon)");
