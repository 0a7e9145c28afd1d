/* How kernels read and write matrices, eight values at a time, and how threads combine results. */
#pragma once

#include "compute/cuda/gpu.cuh"

#include <float.h>
#include <math.h>

/* Arrays stay in registers only if every loop over them is unrolled. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; (i) < (count); (i)++)

namespace esp {

using bf16 = uint16_t;
enum { WARP = 32 };
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr float LOG2_E = 1.44269504F;

/* An esp_mat of fp32 or bf16 as a kernel's argument. */
struct view {
    char *data;
    int64_t rows, cols, stride;
    int32_t dtype;
    int32_t aligned; /* every row starts on 16 bytes */

    view(const esp_mat &m)
        : data(static_cast<char *>(m.data)), rows(m.rows), cols(m.cols), stride(m.stride),
          dtype(m.dtype), aligned(reinterpret_cast<uintptr_t>(m.data) % 16 == 0 &&
                                  (m.rows == 1 || m.stride * esp_dtype_size(m.dtype) % 16 == 0)) {}

    __device__ int size() const { return dtype == ESP_F32 ? 4 : 2; }
    template <class T> __device__ T *at(int64_t r, int64_t c) const {
        return reinterpret_cast<T *>(data + (r * stride + c) * size());
    }
    /* Whether the eight values from column c, a multiple of 8, can move as one. */
    __device__ bool whole(int64_t c) const { return aligned && c + 8 <= cols; }
    /* One of the stretches of `width` columns, such as a head. */
    __device__ view part(int64_t index, int64_t width) const {
        view v = *this;
        if (data) v.data = at<char>(0, index * width);
        v.cols = width;
        v.aligned = aligned && index * width * size() % 16 == 0;
        return v;
    }
};

struct octet {
    float values[8];
    __device__ float &operator[](int i) { return values[i]; }
    __device__ float operator[](int i) const { return values[i]; }
};

__device__ inline octet widen(uint4 packed) {
    const uint32_t pairs[] = {packed.x, packed.y, packed.z, packed.w};
    octet x;
    UNROLLED (i, 8) x[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xFFFF0000 : pairs[i / 2] << 16);
    return x;
}

__device__ inline uint4 narrow(const octet &x) {
    return make_uint4(round_pair(x[0], x[1]), round_pair(x[2], x[3]), round_pair(x[4], x[5]),
                      round_pair(x[6], x[7]));
}

__device__ inline float load_one(const view &m, int64_t r, int64_t c) {
    return m.dtype == ESP_F32 ? *m.at<float>(r, c) : esp_from_bf16(*m.at<bf16>(r, c));
}

__device__ inline octet load_floats(const float *aligned) {
    const auto *fours = reinterpret_cast<const float4 *>(aligned);
    const float4 a = fours[0], b = fours[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

/* Zeros past the row's end, and for a matrix that is absent. */
__device__ inline octet load(const view &m, int64_t r, int64_t c) {
    octet x = {};
    if (!m.data) return x;
    if (!m.whole(c)) {
        UNROLLED (i, 8) x[i] = c + i < m.cols ? load_one(m, r, c + i) : 0;
        return x;
    }
    if (m.dtype == ESP_BF16) return widen(*m.at<uint4>(r, c));
    return load_floats(m.at<float>(r, c));
}

__device__ inline void store_one(const view &m, int64_t r, int64_t c, float value) {
    if (m.dtype == ESP_F32)
        *m.at<float>(r, c) = value;
    else
        *m.at<bf16>(r, c) = static_cast<bf16>(round_pair(value, 0));
}

/* Leaves out what is past the row's end. */
__device__ inline void store(const view &m, int64_t r, int64_t c, const octet &x) {
    if (!m.whole(c)) {
        UNROLLED (i, 8)
            if (c + i < m.cols) store_one(m, r, c + i, x[i]);
    } else if (m.dtype == ESP_BF16) {
        *m.at<uint4>(r, c) = narrow(x);
    } else {
        *m.at<float4>(r, c) = make_float4(x[0], x[1], x[2], x[3]);
        *m.at<float4>(r, c + 4) = make_float4(x[4], x[5], x[6], x[7]);
    }
}

inline unsigned power_of_two(int64_t at_least, unsigned at_most) {
    unsigned power = 1;
    while (power < at_least && power < at_most) power *= 2;
    return power;
}

inline unsigned blocks(int64_t count, int64_t each) {
    return static_cast<unsigned>(esp_ceil_div(count, each));
}

/* A launch of this shape may call each_octet. */
inline shape octets(int64_t rows, int64_t cols) {
    const unsigned across = power_of_two(esp_ceil_div(cols, 8), 128), down = 128 / across;
    return {{blocks(rows, down), ESP_MIN(blocks(cols, 8L * across), 65535U)}, {across, down}};
}
inline shape octets(const esp_mat &m) { return octets(m.rows, m.cols); }

template <class F> __device__ void each_octet(int64_t rows, int64_t cols, F visit) {
    const int64_t r = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    const int64_t step = 8 * int64_t{gridDim.y} * blockDim.x;
    if (r >= rows) return;
    for (int64_t c = 8 * (int64_t{blockIdx.y} * blockDim.x + threadIdx.x); c < cols; c += step)
        visit(r, c);
}

struct plus {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct larger {
    template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

/* Gives every lane the result for its aligned group of `lanes`. The whole warp must call it. */
template <class T, class F> __device__ T across_lanes(T value, unsigned lanes, F combine) {
    for (int apart = static_cast<int>(lanes) / 2; apart; apart /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
    return value;
}

/* The same for a block of whole warps. It takes the first BLOCK_SCRATCH bytes of shared memory. */
enum { BLOCK_SCRATCH = WARP * sizeof(double) };
template <class T, class F> __device__ T across_block(T value, F combine) {
    T *of_warps = static_cast<T *>(shared_memory());
    value = across_lanes(value, WARP, combine);
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
}

/* A launch of this shape gives each stretch of `width` columns a team: a warp, or part of one. */
inline shape teams(const esp_mat &m, int64_t width) {
    const unsigned lanes = power_of_two(esp_ceil_div(width, 8), WARP);
    return {blocks(m.rows * (m.cols / width), 128 / lanes), {lanes, 128 / lanes}};
}

/* A team past the last stretch has no columns, but still takes part in its warp's sums. */
struct team {
    int64_t index, row, part, width;

    __device__ team(const view &m, int64_t stretch)
        : index(int64_t{blockIdx.x} * blockDim.y + threadIdx.y) {
        row = index / (m.cols / stretch);
        part = index % (m.cols / stretch);
        width = row < m.rows ? stretch : 0;
    }
    __device__ bool leads() const { return width && !threadIdx.x; }
    __device__ octet load(const view &m, int64_t c) const {
        return esp::load(m.part(part, width), row, c);
    }
    __device__ void store(const view &m, int64_t c, const octet &x) const {
        esp::store(m.part(part, width), row, c, x);
    }
    template <class F> __device__ void each_octet(F visit) const {
        for (int64_t c = 8 * int64_t{threadIdx.x}; c < width; c += 8 * int64_t{blockDim.x})
            visit(c);
    }
    static __device__ float sum(float value) { return across_lanes(value, blockDim.x, plus()); }
};

} // namespace esp
