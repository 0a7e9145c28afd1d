/* Rounding frozen weights to 8 or 4 bits. Each group of an output's inputs becomes
 * offset + scale * code. Products use exactly those values, in fp32, so they keep every promise
 * about the order of sums. */
#pragma once

#include "compute/tensor.h"

enum { ESP_GROUP_SIZE = 32 };

typedef struct {
    uint16_t scale, offset; /* bf16 */
    uint8_t codes[ESP_GROUP_SIZE];
} esp_quantised;

/* The group that starts at input `col` of a row of scale * x, or of its transpose. */
esp_quantised esp_quantise(esp_mat x, bool transposed, float scale, int64_t row, int64_t col,
                           esp_dtype dtype);

/* The product is exact, so a fused multiply-add gives the same. */
static inline float esp_dequantise(uint16_t scale, uint16_t offset, int code) {
    return esp_from_bf16(scale) * (float)code + esp_from_bf16(offset);
}
