#include "export/encode.h"

#include <float.h>

enum { BLOCK = ESP_QUANT_BLOCK, SCALE_BYTES = 2 };
#define F16_LIMIT 65520.0F /* rounds to infinity */

const char *esp_encoding_name(esp_dtype dtype) {
    static const char *const names[] = {[ESP_F32] = "f32",
                                        [ESP_BF16] = "bf16",
                                        [ESP_F16] = "f16",
                                        [ESP_Q8] = "q8",
                                        [ESP_Q4] = "q4"};
    return names[dtype];
}

size_t esp_encoded_bytes(int64_t count, esp_dtype dtype) {
    if (!esp_is_quantised(dtype)) return (size_t)count * esp_dtype_size(dtype);
    return (size_t)count / BLOCK * (SCALE_BYTES + (dtype == ESP_Q8 ? BLOCK : BLOCK / 2));
}

static float farthest_from_zero(const float *block) {
    float farthest = 0;
    for (int i = 0; i < BLOCK; i++)
        if (fabsf(block[i]) > fabsf(farthest)) farthest = block[i];
    return farthest;
}

/* Writes a block's scale, and gives what turns a value into steps. */
static float put_scale(char *out, float scale) {
    esp_store(out, ESP_F16, 0, scale);
    return fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
}

/* value = scale * code, for codes from -127 to 127. */
static void encode_q8(char *out, const float *block) {
    const float steps = put_scale(out, fabsf(farthest_from_zero(block)) / 127);
    for (int i = 0; i < BLOCK; i++) out[SCALE_BYTES + i] = (char)(int)roundf(block[i] * steps);
}

/* value = scale * (code - 8). The codes reach further below 8 than above it, so the scale's sign
 * puts the largest value there. A byte has a value from each half of the block. */
static void encode_q4(char *out, const float *block) {
    const float steps = put_scale(out, farthest_from_zero(block) / -8);
    for (int i = 0; i < BLOCK / 2; i++) {
        const int low = (int)(block[i] * steps + 8.5F);
        const int high = (int)(block[BLOCK / 2 + i] * steps + 8.5F);
        out[SCALE_BYTES + i] = (char)(ESP_MIN(low, 15) | ESP_MIN(high, 15) << 4);
    }
}

static bool are_below(const float *values, int64_t count, float limit) {
    bool below = true;
    for (int64_t i = 0; i < count; i++) below &= fabsf(values[i]) < limit;
    return below;
}

bool esp_encode(char *out, const float *values, int64_t count, esp_dtype dtype) {
    static const float limits[] = {[ESP_F32] = INFINITY,
                                   [ESP_BF16] = 0x1.FFp127F,
                                   [ESP_F16] = F16_LIMIT,
                                   [ESP_Q8] = 127 * F16_LIMIT,
                                   [ESP_Q4] = 8 * F16_LIMIT};
    if (!are_below(values, count, limits[dtype])) return false;
    if (dtype == ESP_F32) {
        memcpy(out, values, esp_encoded_bytes(count, dtype));
    } else if (esp_is_quantised(dtype)) {
        for (int64_t i = 0; i < count; i += BLOCK)
            (dtype == ESP_Q8 ? encode_q8 : encode_q4)(out + esp_encoded_bytes(i, dtype),
                                                      values + i);
    } else {
        for (int64_t i = 0; i < count; i++) {
            const uint16_t half = dtype == ESP_F16 ? esp_to_f16(values[i]) : esp_to_bf16(values[i]);
            memcpy(out + i * sizeof half, &half, sizeof half);
        }
    }
    return true;
}
