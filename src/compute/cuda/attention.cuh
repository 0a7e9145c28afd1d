/* What attention's forward and backward kernels share.
 *
 * A segment's queries for one key head are taken as one list: each row's heads in turn. So heads
 * that share keys also share the loading of them. */
#pragma once

#include "compute/cuda/fragments.cuh"

namespace esp {

constexpr int WARPS = 4, THREADS = WARPS * WARP, LARGEST_HEAD = 256;

/* A page holds, for each head, its keys and then its values. */
struct pages {
    char *data;
    uint64_t page_bytes;
    int64_t width;

    pages(const esp_kv &kv)
        : data(static_cast<char *>(kv.data)), page_bytes(kv.page_bytes),
          width(esp_round_up(kv.head_dim, 8)) {}
    __device__ uint4 *at(int page, int64_t head, int is_value, int token, int64_t c) const {
        const int64_t index = ((2 * head + is_value) * ESP_PAGE + token) * width + c;
        return reinterpret_cast<uint4 *>(data + page * page_bytes + index * sizeof(bf16));
    }
};

struct place {
    int row, head;
};

/* Starts to fill a tile. Row i is head locate(i) of m while i < count; all else is zeros. */
template <int ROWS, int COLS, class F>
__device__ void fill(tile<ROWS, COLS> &t, const view &m, int head_dim, int count, F locate) {
    if (m.dtype == ESP_BF16 && m.aligned && head_dim % 8 == 0) {
        const int c = static_cast<int>(threadIdx.x % (COLS / 8) * 8);
        UNROLLED (pass, ROWS * COLS / 8 / THREADS) {
            const int r = static_cast<int>((pass * THREADS + threadIdx.x) / (COLS / 8));
            const bool present = r < count && c < head_dim;
            const place p = locate(present ? r : 0);
            const int64_t at = p.row * m.stride + (p.head * head_dim + (present ? c : 0));
            copy_async(&t.at[r][c], reinterpret_cast<bf16 *>(m.data) + at, present);
        }
        return;
    }
    for (int i = static_cast<int>(threadIdx.x); i < ROWS * COLS / 8; i += THREADS) {
        const int r = i / (COLS / 8), c = i % (COLS / 8) * 8;
        const place p = locate(r);
        *reinterpret_cast<uint4 *>(&t.at[r][c]) =
            narrow(r < count ? load(m.part(p.head, head_dim), p.row, c) : octet{});
    }
}

struct heads {
    int32_t keys, group;   /* how many key heads, and query heads for each */
    int32_t size, width;   /* of one, and that in whole octets */
    int32_t window, ahead; /* how far a query sees back, and forward */
    float scale, scale_in_bits;
    uint64_t per_group; /* 2^40 / group, rounded up */

    heads(int64_t query_cols, const esp_kv &kv, const esp_attention *plan)
        : keys(static_cast<int32_t>(kv.heads)),
          group(static_cast<int32_t>(query_cols / kv.head_dim / kv.heads)),
          size(static_cast<int32_t>(kv.head_dim)), width((size + 7) / 8 * 8),
          window(static_cast<int32_t>(plan->window ? ESP_MIN(plan->window, 1 << 30) : 1 << 30)),
          ahead(plan->both_ways ? 1 << 30 : 0), scale(plan->scale), scale_in_bits(scale * LOG2_E),
          per_group(esp_ceil_div(int64_t{1} << 40, group)) {}

    __device__ bool sees(int behind) const { return behind >= -ahead && behind < window; }

    /* Query `index` of a segment that starts at `row`, for this block's key head. */
    __device__ place query(int row, int index) const {
        const auto down = static_cast<int>(index * per_group >> 40); /* a quicker index / group */
        return {row + down, (static_cast<int>(blockIdx.y) - down) * group + index};
    }
};

template <int N> struct sized { static constexpr int value = N; };

/* Calls use(sized<D>) for the least tile width D that holds a head. */
template <class F> void with_head_size(gpu *g, int size, F use) {
    if (size <= 64)
        use(sized<64>());
    else if (size <= 128)
        use(sized<128>());
    else if (size <= LARGEST_HEAD)
        use(sized<LARGEST_HEAD>());
    else
        fail(g, ESP_ERR_UNSUPPORTED,
             "the model's attention heads have %d values, and the GPU kernels take up to %d; use "
             "--device cpu",
             size, LARGEST_HEAD);
}

} // namespace esp
