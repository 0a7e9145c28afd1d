#include "compute/quantise.h"

#include <math.h>

enum { REFITS = 3 };

/* Gives each value the nearest code of the grid, once that is rounded to bf16. */
static void encode(esp_quantised *q, const float *values, float scale, float offset, float top) {
    q->scale = esp_to_bf16(scale);
    q->offset = esp_to_bf16(offset);
    const float low = esp_from_bf16(q->offset),
                steps = scale > 1e-30F ? 1 / esp_from_bf16(q->scale) : 0;
    for (int i = 0; i < ESP_GROUP_SIZE; i++) {
        float code = (values[i] - low) * steps + 0.5F;
        code = code > 0 ? code : 0; /* also for NaN, which the scale then carries */
        q->codes[i] = (uint8_t)(int)(code < top ? code : top);
    }
}

/* The line through (code, value) by least squares, which may clip the extremes to serve the rest.
 */
static void refit(esp_quantised *q, const float *values, float top) {
    float sum = 0, product = 0;
    int codes = 0, squares = 0;
    for (int i = 0; i < ESP_GROUP_SIZE; i++) {
        codes += q->codes[i];
        squares += q->codes[i] * q->codes[i];
        sum += values[i];
        product += values[i] * (float)q->codes[i];
    }
    const int spread = ESP_GROUP_SIZE * squares - codes * codes;
    if (!spread) return;
    const float scale = (ESP_GROUP_SIZE * product - (float)codes * sum) / (float)spread;
    encode(q, values, scale, (sum - scale * (float)codes) / ESP_GROUP_SIZE, top);
}

esp_quantised esp_quantise(esp_mat x, bool transposed, float scale, int64_t row, int64_t col,
                           esp_dtype dtype) {
    const int64_t count = (transposed ? x.rows : x.cols) - col, step = transposed ? x.stride : 1;
    const int64_t first = row * (transposed ? 1 : x.stride) + col * step;
    float values[ESP_GROUP_SIZE], low = INFINITY, high = -INFINITY, damage = 0;
    for (int64_t i = 0; i < ESP_GROUP_SIZE; i++) {
        /* A short last group repeats its values. */
        values[i] = scale * esp_load(x.data, x.dtype, first + (i < count ? i : i % count) * step);
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        damage += values[i] * 0; /* NaN if a weight is not finite, which must not be hidden */
    }
    const float top = dtype == ESP_Q8 ? 255 : 15;
    esp_quantised q;
    encode(&q, values, (high - low) / top + damage, low, top);
    for (int i = 0; dtype == ESP_Q4 && i < REFITS; i++) refit(&q, values, top);
    return q;
}
