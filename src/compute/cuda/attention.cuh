/* What attention's forward and backward kernels share: 16 x 16 tiles on the tensor cores.
 *
 * A segment's queries for one key head are taken as one list: each row's heads in turn. So heads
 * that share keys also share the loading of them. */
#pragma once

#include "compute/cuda/views.cuh"

namespace esp {

constexpr int WARPS = 4, THREADS = WARPS * WARP, LARGEST_HEAD = 256;
constexpr float LOG2_E = 1.44269504F;

/* In shared memory. The padding puts the rows that a load reads together in different banks. */
template <int ROWS, int COLS> struct alignas(16) tile { bf16 at[ROWS][COLS + 8]; };

/* A warp's 16 x 16 matrices: bf16 factors, and fp32 sums. Value e of a lane's sums is at row
 * lane_row(e / 2 % 2) and column lane_col(e). */
struct factor {
    uint32_t pairs[4];
};
using square = octet;

__device__ inline int lane() { return static_cast<int>(threadIdx.x % WARP); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / WARP); }
__device__ inline int lane_row(int half) { return lane() / 4 + 8 * half; }
__device__ inline int lane_col(int e) { return lane() % 4 * 2 + e % 2 + e / 4 * 8; }

template <class T> __device__ factor load_factor(const T &t, int row, int col) {
    factor f;
    load_matrices<false>(f.pairs, &t.at[row + lane() % 16][col + lane() / 16 * 8]);
    return f;
}

template <class T> __device__ factor load_transposed(const T &t, int row, int col) {
    uint32_t p[4];
    load_matrices<true>(p, &t.at[row + lane() % 16][col + lane() / 16 * 8]);
    return {{p[0], p[2], p[1], p[3]}};
}

template <class T> __device__ void store_factor(T &t, int row, int col, const factor &f) {
    UNROLLED (i, 4)
        *reinterpret_cast<uint32_t *>(&t.at[row + lane_row(i % 2)][col + lane_col(2 * i)]) =
            f.pairs[i];
}

__device__ inline factor as_factor(const square &s) {
    const uint4 p = narrow(s);
    return {{p.x, p.y, p.z, p.w}};
}

/* sum += a b^T */
__device__ inline void multiply(square &sum, const factor &a, const factor &b) {
    multiply_add(sum.values, a.pairs, b.pairs[0], b.pairs[2]);
    multiply_add(sum.values + 4, a.pairs, b.pairs[1], b.pairs[3]);
}

struct place {
    int row, head;
};

/* Starts to fill a tile. Row i is head locate(i) of m while i < count; all else is zeros. */
template <int ROWS, int COLS, class F>
__device__ void fill(tile<ROWS, COLS> &t, const view &m, int head_dim, int count, F locate) {
    for (int i = static_cast<int>(threadIdx.x); i < ROWS * COLS / 8; i += THREADS) {
        const int r = i / (COLS / 8), c = i % (COLS / 8) * 8;
        auto *to = reinterpret_cast<uint4 *>(&t.at[r][c]);
        if (r >= count || c >= head_dim) {
            *to = make_uint4(0, 0, 0, 0);
            continue;
        }
        const place p = locate(r);
        const view head = m.part(p.head, head_dim);
        if (head.dtype == ESP_BF16 && head.whole(c))
            copy_async(to, head.at<void>(p.row, c), true);
        else
            *to = narrow(load(head, p.row, c));
    }
}

struct heads {
    int32_t keys, group;   /* how many key heads, and query heads for each */
    int32_t size, width;   /* of one, and that in whole octets */
    int32_t window, ahead; /* how far a query sees back, and forward */
    float scale;

    heads(int64_t query_cols, const esp_kv &kv, const esp_attention *plan)
        : keys(static_cast<int32_t>(kv.heads)),
          group(static_cast<int32_t>(query_cols / kv.head_dim / kv.heads)),
          size(static_cast<int32_t>(kv.head_dim)), width((size + 7) / 8 * 8),
          window(static_cast<int32_t>(plan->window ? ESP_MIN(plan->window, 1 << 30) : 1 << 30)),
          ahead(plan->both_ways ? 1 << 30 : 0), scale(plan->scale) {}

    __device__ bool sees(int behind) const { return behind >= -ahead && behind < window; }

    /* Query `index` of a segment that starts at `row`, for this block's key head. */
    __device__ place query(int row, int index) const {
        return {row + index / group, static_cast<int>(blockIdx.y) * group + index % group};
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
