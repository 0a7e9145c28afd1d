/* Reading bytes that may be damaged. */
#pragma once

#include "base/str.h"

#define esp_parquet_damaged(err, how)                                                              \
    esp_fail(err, ESP_ERR_INPUT, "the Parquet data is damaged (%s); get the file again", how)

/* A read past the end gives nothing and sets `broken`, so one check can follow many reads. */
typedef struct {
    esp_str rest;
    bool broken;
} esp_bytes;

static inline esp_str esp_bytes_take(esp_bytes *b, uint64_t count) {
    if (count > b->rest.len) b->broken = true;
    if (b->broken) return ESP_STR("");
    const esp_str taken = esp_str_slice(b->rest, 0, count);
    b->rest = esp_str_from(b->rest, count);
    return taken;
}

static inline uint64_t esp_bytes_fixed(esp_bytes *b, size_t width) {
    const esp_str taken = esp_bytes_take(b, width);
    return esp_little_endian(taken.ptr, taken.len);
}

static inline uint64_t esp_bytes_varint(esp_bytes *b) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = esp_bytes_fixed(b, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
    b->broken = true;
    return 0;
}
