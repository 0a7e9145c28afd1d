/* A small network of linear layers with biases, and an activation between each two. */
#pragma once

#include "model/tape.h"

enum { ESP_MLP_MOST_LAYERS = 4 };

typedef struct {
    esp_params *params; /* which may hold other networks too */
    int layers;
    esp_activation activation; /* ReLU, unless it is changed */
    esp_param *weights[ESP_MLP_MOST_LAYERS], *biases[ESP_MLP_MOST_LAYERS];
} esp_mlp;

/* `widths` has the input's, and then each layer's. The names are those of torch's Sequential:
 * NAME.0.weight, NAME.2.weight and so on. */
esp_status esp_mlp_declare(esp_params *params, const char *name, const int64_t *widths, int layers,
                           esp_mlp *out, esp_error *err);
/* Once they are allocated: uniform within 1 / sqrt(inputs), as torch starts a Linear. */
esp_status esp_mlp_fill(const esp_mlp *mlp, esp_rng rng, esp_error *err);

esp_var esp_mlp_apply(const esp_mlp *mlp, esp_tape *tape, esp_var x);

/* These two take any number of rows, a few at a time, and start the tape anew. `y` and `dy` are in
 * the host's memory, a row after a row. The device remembers a failure. */
void esp_mlp_forward(const esp_mlp *mlp, esp_tape *tape, esp_mat x, float *y);
/* Adds to the network's gradients, and sets dx if that is present. */
void esp_mlp_backward(const esp_mlp *mlp, esp_tape *tape, esp_mat x, const float *dy, esp_mat dx);
