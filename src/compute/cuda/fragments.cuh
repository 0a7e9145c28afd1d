/* 16 x 16 matrices on the tensor cores, and the tiles of shared memory that they are read from. */
#pragma once

#include "compute/cuda/views.cuh"

namespace esp {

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

} // namespace esp
