/* The single-threaded inner loops of the CPU back end. Their source is written once, against
 * simd.h, and compiled for each instruction set. */
#pragma once

#include "compute/ops.h"
#include "compute/quantise.h"

/* A packed weight is a row of panels. A panel holds 16 outputs: for each input in turn, a step of
 * those outputs' 16 weights. In bf16 and in 4 bits, outputs i and i + 8 are neighbours, so that one
 * shift and one mask widen all 16. A quantised panel has a header before each group of steps: a
 * bf16 step of scales, and one of offsets. Outputs past the last are zero. */
enum { ESP_PANEL = 16, ESP_HEADER = 4 * ESP_PANEL /* bytes */ };

static inline int64_t esp_panel_place(esp_dtype dtype, int64_t output) {
    return dtype == ESP_BF16 || dtype == ESP_Q4 ? output % 8 * 2 + output / 8 : output;
}

static inline int64_t esp_step_bytes(esp_dtype dtype) {
    return dtype == ESP_F32 ? 64 : dtype == ESP_Q8 ? 16 : dtype == ESP_Q4 ? 8 : 32;
}

/* The bytes of a panel's first `inputs`, in whole groups if it is quantised. */
static inline int64_t esp_steps_bytes(esp_dtype dtype, int64_t inputs) {
    if (!esp_is_quantised(dtype)) return inputs * esp_step_bytes(dtype);
    return esp_ceil_div(inputs, ESP_GROUP_SIZE) *
           (ESP_HEADER + ESP_GROUP_SIZE * esp_step_bytes(dtype));
}

static inline int64_t esp_panel_bytes(const esp_weight *w) {
    return esp_steps_bytes(w->dtype, w->cols);
}

/* The panel that holds output `row`. */
static inline char *esp_panel_of(const esp_weight *w, int64_t row) {
    return (char *)w->data + row / ESP_PANEL * esp_panel_bytes(w);
}

/* C[m, n] = add + A[m, k] B[k, n]. Each output is one chain of multiply-adds over k, in order,
 * whatever m and n are. B must be readable up to a whole panel. */
typedef struct {
    int64_t m, n, k;
    const float *a;
    int64_t a_row, a_step; /* floats between rows, and between values of k */
    const void *b;
    int64_t b_panel, b_step; /* bytes between panels, and between values of k */
    esp_dtype b_type;
    float *c;
    int64_t c_row;
    const float *add; /* optional; may be c */
    int64_t add_row;
    /* Optional, for fp32: k runs through these pages of B, which are b_page bytes apart. The chain
     * then starts from `add`, so that splitting k between calls changes no bit. */
    const esp_run *runs;
    int64_t b_page;
} esp_gemm;

typedef struct {
    int64_t row, rows, col, cols;
} esp_part;

typedef struct {
    const char *name;
    void (*gemm)(const esp_gemm *g);
    /* Both make fp32 panels of a part of w that starts at multiples of 16. `widen` keeps panels of
     * outputs, and `transpose` makes panels of inputs. A panel's length is rounded up to 16. */
    void (*widen)(float *panels, const esp_weight *w, esp_part part);
    void (*transpose)(float *panels, const esp_weight *w, esp_part part);

    /* y[rows[r]] = x[r], past the caches where the processor can */
    void (*send)(esp_mat y, esp_mat x, const int32_t *rows);
    void (*scale)(float *y, const float *x, float scale, int64_t n); /* y = scale * x */
    void (*axpy)(float *y, const float *x, float scale, int64_t n);  /* y += scale * x */
    float (*dot)(const float *x, const float *y, int64_t n);
    float (*max)(const float *x, int64_t n);
    /* y = scale * exp(x - shift), if y is not NULL. Returns the sum of exp(x - shift), in which
     * x[i] is added to lane i % LANES. */
    float (*exp)(float *y, const float *x, float shift, float scale, int64_t n);
    /* p = exp(p - lse), then dp = p * (dp - along), with one lse and one `along` for each row */
    void (*softmax_backward)(esp_mat dp, esp_mat p, const float *lse, const float *along);

    void (*norm)(float *y, const float *x, const esp_norm *norm);
    /* dgain, dbias and base are optional. */
    void (*norm_backward)(float *dx, float *dgain, float *dbias, const float *dy, const float *x,
                          const esp_norm *norm, const float *base);
    void (*rotate)(float *head, const float *angles, int64_t half, float direction);
    void (*activate)(float *y, const float *x, const float *up, esp_activation f, int64_t n);
    void (*activate_backward)(float *x, float *up, const float *dy, esp_activation f, int64_t n);
    void (*adamw)(float *p, float *m, float *v, const float *g, const esp_adamw_step *step,
                  int64_t n);

    /* For measuring the machine: nothing but multiply-adds, giving how many; and nothing but reads.
     */
    double (*multiply_idly)(int64_t rounds);
    float (*read_idly)(const char *memory, int64_t bytes);
} esp_kernels;

/* Only those for the processor's own family are built. */
extern const esp_kernels esp_kernels_portable, esp_kernels_avx2, esp_kernels_avx512,
    esp_kernels_neon;
