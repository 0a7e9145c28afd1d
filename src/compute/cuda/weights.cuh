/* A weight on the GPU is row-major bf16, whatever its checkpoint's type. A quantised one has, in
 * each row, its codes and then each group's scale and offset. Rows start on 16 bytes. */
#pragma once

#include "compute/cuda/views.cuh"

extern "C" {
#include "compute/quantise.h"
}

namespace esp {

struct weight_view {
    uint8_t *data;
    int64_t cols, row_bytes;
    int32_t bits; /* of a value */
    int32_t code_bytes;

    weight_view(const esp_weight *w)
        : data(static_cast<uint8_t *>(w->data)), cols(w->cols), bits(w->dtype == ESP_Q4   ? 4
                                                                     : w->dtype == ESP_Q8 ? 8
                                                                                          : 16) {
        const int64_t groups = bits == 16 ? 0 : esp_ceil_div(cols, ESP_GROUP_SIZE);
        code_bytes = static_cast<int32_t>(groups * ESP_GROUP_SIZE * bits / 8);
        row_bytes = esp_round_up(groups ? code_bytes + groups * 4 : cols * 2, 16);
    }

    template <class T> __device__ T *codes(int64_t r, int64_t c) const {
        return reinterpret_cast<T *>(data + r * row_bytes + (c >> 3) * bits);
    }
    __device__ bf16 *grid(int64_t r, int64_t c) const {
        return reinterpret_cast<bf16 *>(data + r * row_bytes + code_bytes) + c / ESP_GROUP_SIZE * 2;
    }
};

/* Eight values of a quantised weight, as bf16. */
__device__ inline uint4 dequantise(const weight_view &w, int64_t r, int64_t c) {
    const uint64_t codes = w.bits == 8 ? *w.codes<uint64_t>(r, c) : *w.codes<uint32_t>(r, c);
    const uint32_t grid = *reinterpret_cast<const uint32_t *>(w.grid(r, c));
    octet x;
    UNROLLED (i, 8)
        x[i] = esp_dequantise(grid & 0xFFFF, grid >> 16,
                              static_cast<int>(codes >> i * w.bits) & ((1 << w.bits) - 1));
    return narrow(x);
}

/* The values that products see, which are bf16. Those past the row's end are arbitrary. */
__device__ inline octet load(const weight_view &w, int64_t r, int64_t c) {
    return widen(w.bits == 16 ? *w.codes<uint4>(r, c) : dequantise(w, r, c));
}

} // namespace esp
