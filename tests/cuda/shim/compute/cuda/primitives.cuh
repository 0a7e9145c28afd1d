/* Takes the place of the back end's file of this name, and adds what nvcc builds in. The layouts of
 * fragments are those of the PTX manual's ldmatrix and mma.m16n8k16. */
#pragma once

#include "shim.h"

#include <math.h>
#include <string.h>
#include <tuple>

extern "C" {
#include "compute/tensor.h"
}

#undef __launch_bounds__
#define __launch_bounds__(...)

namespace shim {

enum { SHUFFLE, SYNC, LOAD, MULTIPLY };

template <class... P, size_t... I>
std::tuple<P...> copy_arguments(void **arguments, std::index_sequence<I...>) {
    return {*static_cast<P *>(arguments[I])...};
}

/* Of two pairs of bf16. */
inline float dot(uint32_t a, uint32_t b) {
    return esp_from_bf16(a & 0xFFFF) * esp_from_bf16(b & 0xFFFF) +
           esp_from_bf16(a >> 16) * esp_from_bf16(b >> 16);
}

} // namespace shim

inline void __syncthreads() { shim::block_barrier(); }
inline void __syncwarp() { shim::exchange(shim::SYNC, {}); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int apart) {
    shim::require(mask == 0xFFFFFFFF, "the shim shuffles whole warps only");
    shim::offer own = {};
    memcpy(own.words, &value, sizeof value);
    memcpy(&value, shim::exchange(shim::SHUFFLE, own)[shim::lane() ^ apart].words, sizeof value);
    return value;
}

template <class T> void atomicAdd(T *to, T value) { *to += value; }

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }

namespace esp {

template <class... P>
cudaError_t start_kernel(const cudaLaunchConfig_t &c, void (*kernel)(P...), void **arguments) {
    const auto values = shim::copy_arguments<P...>(arguments, std::index_sequence_for<P...>());
    return shim::launch(reinterpret_cast<const void *>(kernel), c.gridDim, c.blockDim,
                        c.dynamicSmemBytes, c.stream, [=] { std::apply(kernel, values); });
}

using shim::await_turn;
using shim::shared_memory;

inline void prefetch(const void *line) {
    shim::require(shim::is_device(line, 1), "only device memory is prefetched");
}

inline float two_to(float x) { return x < -126 ? 0 : exp2f(x); }
inline float reciprocal(float x) { return 1 / x; }

inline uint32_t round_pair(float low, float high) {
    return esp_to_bf16(low) | uint32_t{esp_to_bf16(high)} << 16;
}

inline void add_pair(float *to, float first, float second) {
    shim::require(reinterpret_cast<uintptr_t>(to) % 8 == 0, "a pair of floats must be aligned");
    to[0] += first;
    to[1] += second;
}

inline void copy_async(void *to, const void *from, bool present) {
    shim::require(shim::is_shared(to, 16) && reinterpret_cast<uintptr_t>(to) % 16 == 0 &&
                      reinterpret_cast<uintptr_t>(from) % 16 == 0,
                  "cp.async takes aligned addresses, and fills shared memory");
    shim::copy_later(to, present ? from : nullptr);
}

inline void await_copies() { shim::land_copies(); }

template <bool TRANSPOSED> void load_matrices(uint32_t (&out)[4], const void *row) {
    shim::require(shim::is_shared(row, 16) && reinterpret_cast<uintptr_t>(row) % 16 == 0,
                  "ldmatrix takes aligned rows of shared memory");
    shim::offer own = {};
    memcpy(own.words, row, 16);
    const shim::offer *rows = shim::exchange(shim::LOAD + 4 * TRANSPOSED, own);
    const unsigned g = shim::lane() / 4, t = shim::lane() % 4;
    for (unsigned m = 0; m < 4; m++) {
        const auto at = [&](unsigned r, unsigned c) {
            return rows[8 * m + r].words[c / 2] >> c % 2 * 16 & 0xFFFF;
        };
        out[m] = TRANSPOSED ? at(2 * t, g) | at(2 * t + 1, g) << 16
                            : at(g, 2 * t) | at(g, 2 * t + 1) << 16;
    }
}

inline void multiply_add(float *c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const shim::offer *lanes = shim::exchange(shim::MULTIPLY, {{a[0], a[1], a[2], a[3], b0, b1}});
    for (unsigned i = 0; i < 4; i++) {
        const unsigned m = shim::lane() / 4 + i / 2 * 8, n = shim::lane() % 4 * 2 + i % 2;
        for (unsigned t = 0; t < 4; t++) {
            const uint32_t *left = lanes[m % 8 * 4 + t].words, *right = lanes[n * 4 + t].words;
            c[i] += shim::dot(left[m / 8], right[4]) + shim::dot(left[m / 8 + 2], right[5]);
        }
    }
}

} // namespace esp
