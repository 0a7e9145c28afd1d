/* The operation table: all that model code may do with tensors.
 *
 * Matrices and weights are in the device's memory. Plain pointers, such as ids and results, are in
 * the host's. Outputs come first, and `d` marks a gradient. Operations do not fail one by one: a
 * device remembers a failure until esp_device_check. They may finish after they return, unless they
 * give the host a result.
 *
 * Activations and their gradients have the device's own type or fp32. Parameters, their gradients,
 * `angles`, `lse` and `mean` are fp32.
 *
 * On the CPU, each output of a forward operation is summed in an order that depends only on the
 * weights' shape and the token's depth, never on the other rows. No result, forward or backward,
 * depends on the number of threads. */
#pragma once

#include "compute/tensor.h"

typedef struct esp_device esp_device;

/* A matrix [rows = outputs, cols = inputs] in the layout that the device multiplies fastest. */
typedef struct {
    void *data;
    int64_t rows, cols;
    esp_dtype dtype;
} esp_weight;

/* One product in a sum of products. */
typedef struct {
    esp_mat x;
    const esp_weight *w;
} esp_term;

/* One of the projections that read the same rows. */
typedef struct {
    esp_mat y, bias; /* both optional */
    const esp_weight *w;
    const esp_weight *a, *b; /* an optional low-rank term */
    esp_mat low;
} esp_strip;
enum { ESP_MOST_STRIPS = 3 };

/* Normalises each stretch of gain.cols values in a row: a whole row, or one head. */
typedef struct {
    esp_mat gain, bias; /* one row each; bias is optional */
    float gain_offset;  /* added to the gain */
    float epsilon;
    bool centered; /* LayerNorm; else RMSNorm */
} esp_norm;

typedef enum { ESP_SILU, ESP_GELU_TANH, ESP_GELU, ESP_RELU, ESP_SIGMOID, ESP_TANH } esp_activation;

/* Keys and values are stored in pages. A token's slot is page * ESP_PAGE + its place there. */
enum { ESP_PAGE = 16 };

/* One layer's pages. */
typedef struct {
    void *data;
    int64_t pages, heads, head_dim;
    size_t page_bytes; /* from one page to the next; at least kv_bytes of one */
} esp_kv;

/* What lies between the projections of q, k and v, and attention. */
typedef struct {
    esp_kv kv;
    esp_mat angles;    /* optional */
    esp_mat raw;       /* q and k before their norms; absent if they have none */
    esp_norm norms[2]; /* with no bias */
    esp_mat dgains[2]; /* optional */
} esp_heads;

/* The first `count` tokens of a page. */
typedef struct {
    int32_t page, count;
} esp_run;

/* Rows that follow one another on one path of a tree. The runs list that path's tokens from the
 * root to the last row, so a fork shares its ancestors' pages and copies nothing. */
typedef struct {
    int32_t row, rows;
    int32_t depth; /* of the first row */
    int32_t run_count;
    const esp_run *runs;
} esp_segment;

/* Who attends to whom: each row to itself and its ancestors. The segments cover every row. */
typedef struct {
    const esp_segment *segments;
    int64_t segment_count;
    const int32_t *slots; /* of each row */
    int64_t window;       /* how many of the nearest tokens a row sees; 0 for all */
    float scale;
    bool both_ways; /* a row also sees the rest of its segment, as in an encoder */
} esp_attention;

/* The tokens to score: those of row r are first[r] to first[r + 1] - 1. A fork has several. */
typedef struct {
    const int32_t *first;
    const int32_t *tokens;
    float temperature;
    /* Optional, and shaped like h: `logprobs` stores each row's mean of W's rows under its softmax.
     * That is all that dh needs, so a backward pass with no dw then computes no logits. */
    esp_mat mean;
    esp_mat bias,
        dbias; /* optional rows: one is added to the logits, and gets its gradient with dw */
} esp_targets;

typedef struct {
    int32_t row;       /* of the hidden states; several draws may share one */
    float temperature; /* 0 takes the likeliest token, and scores it at temperature 1 */
    float top_p;       /* applied after top_k; 1 is off */
    int32_t top_k;     /* 0 is off */
    double uniform;    /* the random number, in [0, 1) */
} esp_draw;

typedef struct {
    float rate, beta1, beta2, epsilon, decay;
    float correction1, correction2; /* 1 - beta^t */
    float grad_scale;               /* clipping */
} esp_adamw_step;

typedef struct {
    /* Zeroed memory, or NULL. `sparse` says that most of it may never be used, and that it need not
     * be zeroed. */
    void *(*alloc)(esp_device *dev, size_t bytes, bool sparse);
    void (*release)(esp_device *dev, void *block, size_t bytes);
    /* Optional, for a device that works on its own. Both return once it has done all operations. */
    void (*wait)(esp_device *dev);
    esp_status (*check)(esp_device *dev, esp_error *err);

    size_t (*weight_bytes)(int64_t rows, int64_t cols, esp_dtype dtype);
    size_t (*kv_bytes)(int64_t pages, int64_t heads, int64_t head_dim);
    size_t (*attention_backward_bytes)(int64_t pages, int64_t query_heads, int64_t heads,
                                       int64_t head_dim);

    /* About the most that operations take for themselves on this many threads, beside the scratch
     * that they are given. `draws` is the most that are sampled at once. Optional. */
    size_t (*scratch_bytes)(int threads, int64_t vocab, int64_t context, int64_t draws);

    /* y = x, or its transpose, for x in host memory and of any type. */
    void (*upload)(esp_device *dev, esp_mat y, esp_mat x, bool transposed);
    void (*download)(esp_device *dev, float *y, esp_mat x);
    /* w = scale * x, or its transpose, for x on the host or the device and of any type. */
    void (*pack)(esp_device *dev, const esp_weight *w, esp_mat x, bool transposed, float scale);
    void (*zero)(esp_device *dev, esp_mat y);
    /* y[r] = x[rows[r]], or x[r] if rows is NULL */
    void (*gather)(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows);
    /* y[rows[r]] = x[r], for rows that do not repeat and are not read soon */
    void (*scatter)(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows);
    /* y[rows[r]] += scale * x[r]; rows may repeat */
    void (*scatter_add)(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows, float scale);
    /* y[r] = scale * w[ids[r]], or += if `add` */
    void (*embed)(esp_device *dev, esp_mat y, const esp_weight *w, const int32_t *ids, float scale,
                  bool add);

    /* y = base + bias + sum of x W^T. Base and bias are optional, and base may be y. A term that
     * may be much smaller than another comes after it. */
    void (*linear)(esp_device *dev, esp_mat y, const esp_term *terms, int count, esp_mat base,
                   esp_mat bias);
    /* dx = base + sum of x W, where each term's x is an output's gradient. */
    void (*linear_backward)(esp_device *dev, esp_mat dx, const esp_term *terms, int count,
                            esp_mat base);
    /* dw += scale * dy^T x */
    void (*outer)(esp_device *dev, esp_mat dw, esp_mat dy, esp_mat x, float scale);
    /* dbias += the sum of dy's rows */
    void (*sum_rows)(esp_device *dev, esp_mat dbias, esp_mat dy);

    void (*norm)(esp_device *dev, esp_mat y, esp_mat x, const esp_norm *norm);
    /* dx = base + the gradient; dx may be base or dy. Adds to dgain and dbias where present. */
    void (*norm_backward)(esp_device *dev, esp_mat dx, esp_mat dgain, esp_mat dbias, esp_mat dy,
                          esp_mat x, const esp_norm *norm, esp_mat base);
    /* Rotates, in place, value i of each head with value i + half. A row of `angles` is as wide as
     * a head: its cosines, then its sines. Backward is the inverse rotation. */
    void (*rotate)(esp_device *dev, esp_mat x, esp_mat angles, bool backward);
    /* y = f(x) * up, or f(x) if up is absent */
    void (*activate)(esp_device *dev, esp_mat y, esp_mat x, esp_mat up, esp_activation f);
    /* Replaces x and up by their gradients. */
    void (*activate_backward)(esp_device *dev, esp_mat x, esp_mat up, esp_mat dy, esp_activation f);

    void (*store_kv)(esp_device *dev, esp_kv kv, esp_mat k, esp_mat v, const int32_t *slots);
    /* lse [rows, heads] is optional: the log of each softmax's divisor, for the backward pass. */
    void (*attention)(esp_device *dev, esp_mat y, esp_mat lse, esp_mat q, esp_kv kv,
                      const esp_attention *plan);
    /* For a plan whose rows are all of its tokens. qkv and dqkv hold q, k and v side by side;
     * `shape` gives the numbers of pages and heads, and its data is attention_backward_bytes of
     * scratch. */
    void (*attention_backward)(esp_device *dev, esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse,
                               esp_mat qkv, esp_kv shape, const esp_attention *plan);

    /* logp[i] = log softmax((h W^T + bias) / temperature)[tokens[i]], without holding all logits at
     * once. lse [rows] is for the backward pass. */
    void (*logprobs)(esp_device *dev, float *logp, double *lse, esp_mat h, const esp_weight *w,
                     const esp_targets *targets);
    /* Adds to dh, and to dw if it is present. */
    void (*logprobs_backward)(esp_device *dev, esp_mat dh, esp_mat dw, const float *dlogp,
                              const double *lse, esp_mat h, const esp_weight *w,
                              const esp_targets *targets);
    /* Makes each draw. logp is what `logprobs` gives for it: top-k and top-p do not
     * enter. The token is -1 if the logits are not finite. */
    void (*sample)(esp_device *dev, int32_t *tokens, float *logp, esp_mat h, const esp_weight *w,
                   const esp_draw *draws, int64_t count);

    /* These two take matrices of one row. */
    double (*sum_squares)(esp_device *dev, esp_mat x);
    void (*adamw)(esp_device *dev, esp_mat p, esp_mat m, esp_mat v, esp_mat g,
                  const esp_adamw_step *step);

    /* Optional: the runs of operations in compound.h, each at once. False leaves it undone. */
    bool (*fan)(esp_device *dev, esp_mat x, const esp_strip *strips, int count, esp_mat base);
    bool (*ready_heads)(esp_device *dev, esp_mat qkv, const esp_heads *heads, const int32_t *slots);
    bool (*ready_heads_backward)(esp_device *dev, esp_mat dqkv, const esp_heads *heads);

    /* Optional. Work that measures the device's limits: nothing but multiply-adds, for some tens of
     * milliseconds, giving how many; and nothing but reading the memory once. */
    double (*multiply_idly)(esp_device *dev);
    void (*read_idly)(esp_device *dev, const void *memory, size_t bytes);
} esp_ops;

/* A back end embeds this first in its own struct. One thread at a time uses a device. */
struct esp_device {
    const esp_ops *ops;
    const char *name; /* with the instruction set: "cpu (avx2)" */
    int threads;
    int64_t span_rows;               /* how many rows to take through a layer's products together */
    esp_dtype activations;           /* their type */
    bool out_of_memory;              /* an operation was skipped for want of scratch space */
    struct esp_profile *profile;     /* if one is attached */
    const struct esp_link_ops *link; /* to other ranks' devices; NULL on CPUs */
    uint64_t memory;                 /* bytes of its own; 0 if its memory is the host's */
};

/* A weight's rows from a multiple of ESP_WEIGHT_ROWS on, which are a weight themselves. */
enum { ESP_WEIGHT_ROWS = 64 };
static inline esp_weight esp_weight_rows(const esp_device *dev, const esp_weight *w, int64_t first,
                                         int64_t count) {
    return (esp_weight){(char *)w->data + dev->ops->weight_bytes(first, w->cols, w->dtype), count,
                        w->cols, w->dtype};
}

/* ESP_OP(dev, zero, y) calls dev->ops->zero(dev, y). */
#define ESP_OP(dev, op, ...) ((dev)->ops->op(dev, __VA_ARGS__))
#define ESP_NO_MAT ((esp_mat){0})
