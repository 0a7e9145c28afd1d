/* The only file compiled with AVX2, FMA and F16C. */
#define ESP_SIMD_AVX2
#include "compute/cpu/kernel_table.h"

const esp_kernels esp_kernels_avx2 = KERNEL_TABLE("cpu (avx2)");
