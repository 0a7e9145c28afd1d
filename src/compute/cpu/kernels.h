/* The single-threaded inner loops of the CPU back end. Their source is written once, against
 * simd.h, and compiled for each instruction set. */
#pragma once

#include "compute/ops.h"

/* A packed weight is a row of panels. A panel holds 16 outputs: for each input in turn, those
 * outputs' 16 weights. In bf16, outputs i and i + 8 are neighbours, so that one shift and one mask
 * widen all 16. Outputs past the last are zero. */
enum { ESP_PANEL = 16 };

static inline int64_t esp_panel_place(esp_dtype dtype, int64_t output) {
    return dtype == ESP_BF16 ? output % 8 * 2 + output / 8 : output;
}

static inline size_t esp_panel_bytes(const esp_weight *w) {
    return (size_t)w->cols * ESP_PANEL * esp_dtype_size(w->dtype);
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
    bool chain; /* start the chain from `add`, so that splitting k between calls changes no bit */
} esp_gemm;

typedef struct {
    const char *name;
    void (*gemm)(const esp_gemm *g);
    /* Packs outputs [row, row + rows) and inputs [col, col + cols) of w as fp32 panels of inputs,
     * each `rows` rounded up to 16 long. Both starts are multiples of 16. */
    void (*transpose)(float *panels, const esp_weight *w, int64_t row, int64_t rows, int64_t col,
                      int64_t cols);

    void (*scale)(float *y, const float *x, float scale, int64_t n); /* y = scale * x */
    void (*axpy)(float *y, const float *x, float scale, int64_t n);  /* y += scale * x */
    float (*dot)(const float *x, const float *y, int64_t n);
    float (*max)(const float *x, int64_t n);
    /* y = scale * exp(x - shift), if y is not NULL. Returns the sum of exp(x - shift), in which
     * x[i] is added to lane i % 8. */
    float (*exp)(float *y, const float *x, float shift, float scale, int64_t n);
    /* dp = p * (dp - along) */
    void (*softmax_backward)(float *dp, const float *p, float along, int64_t n);

    void (*norm)(float *y, const float *x, const esp_norm *norm);
    /* dgain, dbias and base are optional. */
    void (*norm_backward)(float *dx, float *dgain, float *dbias, const float *dy, const float *x,
                          const esp_norm *norm, const float *base);
    void (*rotate)(float *head, const float *angles, int64_t half, float direction);
    void (*activate)(float *y, const float *x, const float *up, esp_activation f, int64_t n);
    void (*activate_backward)(float *x, float *up, const float *dy, esp_activation f, int64_t n);
    void (*adamw)(float *p, float *m, float *v, const float *g, const esp_adamw_step *step,
                  int64_t n);
} esp_kernels;

extern const esp_kernels esp_kernels_portable;
#ifdef __x86_64__
extern const esp_kernels esp_kernels_avx2;
#endif
