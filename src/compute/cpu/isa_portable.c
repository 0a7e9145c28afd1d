/* The kernels in plain C. */
#define LANES 4
#include "compute/cpu/kernel_table.h"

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
INLINE vf vsqrt(vf a) { return (vf){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])}; }

INLINE vf load_f16(const char *p) {
    return (vf){esp_load(p, ESP_F16, 0), esp_load(p, ESP_F16, 1), esp_load(p, ESP_F16, 2),
                esp_load(p, ESP_F16, 3)};
}

INLINE vi load_bytes(const char *p) {
    return (vi){(uint8_t)p[0], (uint8_t)p[1], (uint8_t)p[2], (uint8_t)p[3]};
}

INLINE vf load_part(const float *p, int64_t count) {
    return (vf){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

INLINE void store_far(float *p, vf v) { store(p, v); }
INLINE void finish_far_stores(void) {}

INLINE void transpose_square(vf v[LANES]) {
    const vf a = v[0], b = v[1], c = v[2], d = v[3];
    UNROLL for (int i = 0; i < LANES; i++) v[i] = (vf){a[i], b[i], c[i], d[i]};
}

const esp_kernels esp_kernels_portable = KERNEL_TABLE("cpu (portable)");
