/* All that the kernels need beyond CUDA C++. The tests' shim has its own form of this file, and
 * runs every other file as it is. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

namespace esp {

template <class... P>
cudaError_t start_kernel(const cudaLaunchConfig_t &config, void (*kernel)(P...), void **arguments) {
    return cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(kernel), arguments);
}

/* The block's shared memory, whose size the launch gave. */
__device__ inline void *shared_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}

/* Every kernel calls this before it reads or writes memory. From compute capability 9.0, a kernel
 * starts while the one before it runs, and waits here until that has ended. */
__device__ inline void await_turn() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Starts to bring 128 aligned bytes into the cache. It may come before await_turn. */
__device__ inline void prefetch(const void *line) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(line)));
}

/* 2^x to 22 bits, and 0 in place of the subnormal numbers. */
__device__ inline float two_to(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* 1 / x to 23 bits. */
__device__ inline float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Two values rounded to bf16, the first in the low half. */
__device__ inline uint32_t round_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Adds to two floats in global memory, each atomically. `to` is a multiple of 8. */
__device__ inline void add_pair(float *to, float first, float second) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
    atomicAdd(reinterpret_cast<float2 *>(to), make_float2(first, second));
#else
    atomicAdd(to, first);
    atomicAdd(to + 1, second);
#endif
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Starts to fill 16 aligned bytes of shared memory: from global memory, or with zeros. */
__device__ inline void copy_async(void *to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
                   "r"(present ? 16 : 0)
                 : "memory");
}

/* Waits for this thread's copies. Other threads see them after a barrier. */
__device__ inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/* The whole warp loads four 8 x 8 matrices of 16-bit values. Lane 8 m + r gives row r of matrix m.
 * Lane 4 g + t gets, in out[m], columns 2 t and 2 t + 1 of row g: of the matrix or its transpose.
 */
template <bool TRANSPOSED>
__device__ inline void load_matrices(uint32_t (&out)[4], const void *row) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
}

/* The whole warp adds A B^T to C, for bf16 A [16, 16] and B [8, 16] and fp32 C [16, 8]. Each is cut
 * into 8 x 8 matrices, listed down and then across, which the lanes hold as above. */
__device__ inline void multiply_add(float *c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

} // namespace esp
