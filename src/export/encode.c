#include "export/encode.h"

#include <float.h>

enum { BLOCK = ESP_QUANT_BLOCK, SCALE_BYTES = 2 };
#define F16_LIMIT 65520.0F /* rounds to infinity */
#define BELOW_HALF 0x1.FFFFFEp-2F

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

/* Sizes compare as their bits do, which compilers can vectorise, and NaN is then the largest. */
static inline float largest_size(const float *values, int64_t count) {
    int32_t largest = 0, bits;
    float size;
    for (int64_t i = 0; i < count; i++) {
        memcpy(&bits, &values[i], sizeof bits);
        largest = ESP_MAX(largest, bits & INT32_MAX);
    }
    memcpy(&size, &largest, sizeof size);
    return size;
}

/* Writes a block's scale, and gives what turns a value into steps. */
static float put_scale(char *out, float scale) {
    esp_store(out, ESP_F16, 0, scale);
    return fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
}

/* value = scale * code, for codes from -127 to 127. They are rounded as by roundf. */
static void encode_q8(char *restrict out, const float *block, float largest) {
    const float steps = put_scale(out, largest / 127);
    for (int i = 0; i < BLOCK; i++)
        out[SCALE_BYTES + i] = (char)(int)(block[i] * steps + copysignf(BELOW_HALF, block[i]));
}

/* value = scale * (code - 8). The codes reach further below 8 than above it, so the scale's sign
 * puts the largest value there. A byte has a value from each half of the block. */
static void encode_q4(char *restrict out, const float *block, float largest) {
    int at = 0;
    while (fabsf(block[at]) != largest) at++;
    const float steps = put_scale(out, block[at] / -8);
    for (int i = 0; i < BLOCK / 2; i++) {
        const int low = (int)(block[i] * steps + 8.5F);
        const int high = (int)(block[BLOCK / 2 + i] * steps + 8.5F);
        out[SCALE_BYTES + i] = (char)(ESP_MIN(low, 15) | ESP_MIN(high, 15) << 4);
    }
}

/* Inlined, so that whole blocks have a constant length. */
__attribute__((always_inline)) static inline bool
encode_block(char *restrict out, const float *block, int64_t count, esp_dtype dtype) {
    static const float limits[] = {[ESP_F32] = INFINITY,
                                   [ESP_BF16] = 0x1.FFp127F,
                                   [ESP_F16] = F16_LIMIT,
                                   [ESP_Q8] = 127 * F16_LIMIT,
                                   [ESP_Q4] = 8 * F16_LIMIT};
    const float largest = largest_size(block, count);
    uint16_t halves[BLOCK];
    if (!(largest < limits[dtype])) return false;
    switch (dtype) {
    case ESP_F32: memcpy(out, block, count * sizeof *block); return true;
    case ESP_Q8: encode_q8(out, block, largest); return true;
    case ESP_Q4: encode_q4(out, block, largest); return true;
    case ESP_BF16:
        for (int64_t i = 0; i < count; i++) halves[i] = esp_to_bf16(block[i]);
        break;
    case ESP_F16:
        for (int64_t i = 0; i < count; i++) halves[i] = esp_to_f16(block[i]);
        break;
    }
    memcpy(out, halves, count * sizeof *halves);
    return true;
}

bool esp_encode(char *out, const float *values, int64_t count, esp_dtype dtype) {
    for (; count >= BLOCK; count -= BLOCK, values += BLOCK, out += esp_encoded_bytes(BLOCK, dtype))
        if (!encode_block(out, values, BLOCK, dtype)) return false;
    return !count || encode_block(out, values, count, dtype);
}

void esp_decode(float *values, const char *bytes, int64_t count, esp_dtype dtype) {
    uint16_t halves[BLOCK];
    int64_t done = 0;
    /* The usual type, in blocks that compilers can vectorise. */
    for (; dtype == ESP_BF16 && done + BLOCK <= count; done += BLOCK) {
        memcpy(halves, bytes + done * sizeof *halves, sizeof halves);
        for (int i = 0; i < BLOCK; i++) values[done + i] = esp_from_bf16(halves[i]);
    }
    for (; done < count; done++) values[done] = esp_load(bytes, dtype, done);
}
