#include "model/mlp.h"

#include <assert.h>

enum { ROWS_AT_ONCE = 192 };

esp_status esp_mlp_declare(esp_params *params, const char *name, const int64_t *widths, int layers,
                           esp_mlp *out, esp_error *err) {
    assert(layers > 0 && layers <= ESP_MLP_MOST_LAYERS);
    *out = (esp_mlp){params, layers};
    for (int i = 0; i < layers; i++) {
        ESP_TRY(esp_params_declare(params, esp_format(params->arena, "%s.%d.weight", name, 2 * i),
                                   widths[i + 1], widths[i], &out->weights[i], err));
        ESP_TRY(esp_params_declare(params, esp_format(params->arena, "%s.%d.bias", name, 2 * i), 0,
                                   widths[i + 1], &out->biases[i], err));
    }
    return ESP_OK;
}

esp_status esp_mlp_fill(const esp_mlp *mlp, esp_rng rng, esp_error *err) {
    for (int i = 0; i < mlp->layers; i++) {
        const double size = 1 / sqrt((double)mlp->weights[i]->cols);
        ESP_TRY(esp_param_fill(mlp->params, mlp->weights[i], ESP_FILL_UNIFORM, size, rng, err));
        ESP_TRY(esp_param_fill(mlp->params, mlp->biases[i], ESP_FILL_UNIFORM, size, rng, err));
    }
    return ESP_OK;
}

static size_t lay_out(const esp_mlp *mlp, char *memory, esp_mlp_space *out) {
    esp_carver carver = {memory};
    int64_t widest = 0;
    for (int i = 0; i < mlp->layers; i++) {
        const int64_t width = mlp->weights[i]->rows;
        out->sums[i] = esp_carve(&carver, ROWS_AT_ONCE, width);
        out->outputs[i] = esp_carve(&carver, ROWS_AT_ONCE, width);
        widest = ESP_MAX(widest, width);
    }
    out->grad = esp_carve(&carver, ROWS_AT_ONCE, widest);
    return carver.used;
}

esp_status esp_mlp_space_new(esp_arena *arena, const esp_mlp *mlp, esp_mlp_space *out,
                             esp_error *err) {
    esp_block *block;
    ESP_TRY(esp_block_new(arena, mlp->params->dev, lay_out(mlp, NULL, out), false, &block, err));
    lay_out(mlp, block->data, out);
    return ESP_OK;
}

static esp_mat input_of(const esp_mlp_space *space, esp_mat x, int layer) {
    return layer ? esp_mat_rows(space->outputs[layer - 1], 0, x.rows) : x;
}

/* Gives the last layer's sums. */
static esp_mat run(const esp_mlp *mlp, const esp_mlp_space *space, esp_mat x) {
    esp_device *dev = mlp->params->dev;
    for (int i = 0;; i++) {
        const esp_mat sums = esp_mat_rows(space->sums[i], 0, x.rows);
        const esp_term term = {input_of(space, x, i), &mlp->weights[i]->weight};
        ESP_OP(dev, linear, sums, &term, 1, ESP_NO_MAT, mlp->biases[i]->value);
        if (i + 1 == mlp->layers) return sums;
        ESP_OP(dev, activate, input_of(space, x, i + 1), sums, ESP_NO_MAT, ESP_RELU);
    }
}

static esp_mat rows_from(esp_mat x, int64_t first) {
    return x.data ? esp_mat_rows(x, first, ESP_MIN(ROWS_AT_ONCE, x.rows - first)) : x;
}

void esp_mlp_forward(const esp_mlp *mlp, const esp_mlp_space *space, esp_mat x, float *y) {
    for (int64_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        const esp_mat sums = run(mlp, space, rows_from(x, first));
        ESP_OP(mlp->params->dev, download, y + first * sums.cols, sums);
    }
}

/* Each layer's sums make way for their gradients. */
static void run_back(const esp_mlp *mlp, const esp_mlp_space *space, esp_mat x, esp_mat dx) {
    esp_device *dev = mlp->params->dev;
    for (int i = mlp->layers; i--;) {
        const esp_param *weight = mlp->weights[i];
        const esp_term term = {esp_mat_rows(space->sums[i], 0, x.rows), &weight->weight};
        ESP_OP(dev, outer, weight->grad, term.x, input_of(space, x, i), 1);
        ESP_OP(dev, sum_rows, mlp->biases[i]->grad, term.x);
        const esp_mat grad =
            i ? esp_mat_cols(esp_mat_rows(space->grad, 0, x.rows), 0, weight->cols) : dx;
        if (grad.data) ESP_OP(dev, linear_backward, grad, &term, 1, ESP_NO_MAT);
        if (i)
            ESP_OP(dev, activate_backward, esp_mat_rows(space->sums[i - 1], 0, x.rows), ESP_NO_MAT,
                   grad, ESP_RELU);
    }
}

void esp_mlp_backward(const esp_mlp *mlp, const esp_mlp_space *space, esp_mat x, const float *dy,
                      esp_mat dx) {
    for (int64_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        const esp_mat sums = run(mlp, space, rows_from(x, first));
        ESP_OP(mlp->params->dev, upload, sums,
               esp_matrix((float *)dy + first * sums.cols, sums.rows, sums.cols), false);
        run_back(mlp, space, rows_from(x, first), rows_from(dx, first));
    }
}
