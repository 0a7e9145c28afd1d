/* All kernels, compiled for the instruction set of the file that includes this one. */
#pragma once

#include "compute/cpu/kernel_gemm.h"
#include "compute/cpu/kernel_limits.h"
#include "compute/cpu/kernel_rows.h"

#define KERNEL_TABLE(label)                                                                        \
    {                                                                                              \
        .name = (label), .gemm = gemm, .widen = widen_part, .transpose = transpose_part,           \
        .multiply_idly = multiply_idly, .read_idly = read_idly, .send = send_rows,                 \
        .scale = scale_row, .axpy = axpy, .dot = dot, .max = max_row, .exp = exp_row,              \
        .softmax_backward = softmax_backward, .norm = norm_row, .norm_backward = norm_backward,    \
        .rotate = rotate, .activate = activate, .activate_backward = activate_backward,            \
        .adamw = adamw,                                                                            \
    }
