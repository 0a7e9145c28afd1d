/* Automatic differentiation for small networks: each operation runs at once, and is noted for the
 * backward pass.
 *
 * Operations do not fail one by one. Once memory has run out they give matrices with no rows, and
 * esp_tape_check says so. */
#pragma once

#include "model/params.h"

typedef struct esp_tape esp_tape;

/* An fp32 matrix on the tape. `grad` is absent unless something that learns went into it. */
typedef struct {
    esp_mat value, grad;
} esp_var;

esp_status esp_tape_new(esp_arena *arena, esp_device *dev, esp_tape **out, esp_error *err);
/* Forgets every matrix, and keeps the memory. Unless it `learns`, nothing gets a gradient. */
void esp_tape_begin(esp_tape *tape, bool learns);
/* Changes that for the operations that follow, as for a target network. */
void esp_tape_learn(esp_tape *tape, bool learns);
esp_status esp_tape_check(esp_tape *tape, esp_error *err);
/* Zeroed host memory until the next beginning, or NULL. */
void *esp_tape_alloc(esp_tape *tape, size_t count, size_t size);

/* A copy of values in the host's memory. A matrix on the device needs none: (esp_var){x}. */
esp_var esp_tape_input(esp_tape *tape, const float *values, int64_t rows, int64_t cols);
/* Row r is the sum of the table's rows ids[i] for which owners[i] is r. */
esp_var esp_tape_lookup(esp_tape *tape, const esp_param *table, const int32_t *ids,
                        const int32_t *owners, int64_t count, int64_t rows);

/* x W^T + bias, which is optional */
esp_var esp_tape_linear(esp_tape *tape, esp_var x, const esp_param *weight, const esp_param *bias);
esp_var esp_tape_activate(esp_tape *tape, esp_var x, esp_activation f);
/* f(x) y, value by value */
esp_var esp_tape_gate(esp_tape *tape, esp_var x, esp_activation f, esp_var y);
/* Gives each row a mean square of 1, after taking off its mean if `centered`. */
esp_var esp_tape_normalise(esp_tape *tape, esp_var x, bool centered, float epsilon);
esp_var esp_tape_add(esp_tape *tape, esp_var x, esp_var y);
/* scale x y^T, and scale x^T x */
esp_var esp_tape_product(esp_tape *tape, esp_var x, esp_var y, float scale);
esp_var esp_tape_gram(esp_tape *tape, esp_var x, float scale);

/* Side by side, and one below the other. */
esp_var esp_tape_join(esp_tape *tape, esp_var left, esp_var right);
esp_var esp_tape_stack(esp_tape *tape, const esp_var *parts, size_t count);
/* Row r is x[rows[r]]. */
esp_var esp_tape_pick(esp_tape *tape, esp_var x, const int32_t *rows, int64_t count);
/* The same values, which pass on only this share of their gradient. */
esp_var esp_tape_throttle(esp_tape *tape, esp_var x, float share);

/* These three are views, which copy nothing. */
esp_var esp_var_rows(esp_var x, int64_t first, int64_t count);
esp_var esp_var_cols(esp_var x, int64_t first, int64_t count);
static inline esp_var esp_var_stop(esp_var x) { return (esp_var){x.value}; }

/* A matrix in the host's memory, for a loss. On a tape that learns, the loss adds its gradient to
 * `grad`, which the backward pass starts from. */
typedef struct {
    float *value, *grad;
    int64_t rows, cols;
} esp_view;
esp_view esp_tape_view(esp_tape *tape, esp_var x);

/* Adds to the gradients of the parameters. */
void esp_tape_backward(esp_tape *tape);
