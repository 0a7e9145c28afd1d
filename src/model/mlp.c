#include "model/mlp.h"

#include <assert.h>

enum { ROWS_AT_ONCE = 192 };

esp_status esp_mlp_declare(esp_params *params, const char *name, const int64_t *widths, int layers,
                           esp_mlp *out, esp_error *err) {
    assert(layers > 0 && layers <= ESP_MLP_MOST_LAYERS);
    *out = (esp_mlp){params, layers, ESP_RELU};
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

esp_var esp_mlp_apply(const esp_mlp *mlp, esp_tape *tape, esp_var x) {
    for (int i = 0; i < mlp->layers; i++) {
        if (i) x = esp_tape_activate(tape, x, mlp->activation);
        x = esp_tape_linear(tape, x, mlp->weights[i], mlp->biases[i]);
    }
    return x;
}

static esp_mat rows_from(esp_mat x, int64_t first) {
    return esp_mat_rows(x, first, ESP_MIN(ROWS_AT_ONCE, x.rows - first));
}

void esp_mlp_forward(const esp_mlp *mlp, esp_tape *tape, esp_mat x, float *y) {
    for (int64_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        esp_tape_begin(tape, false);
        const esp_mat sums = esp_mlp_apply(mlp, tape, (esp_var){rows_from(x, first)}).value;
        if (!sums.data) return;
        ESP_OP(mlp->params->dev, download, y + first * sums.cols, sums);
    }
}

void esp_mlp_backward(const esp_mlp *mlp, esp_tape *tape, esp_mat x, const float *dy, esp_mat dx) {
    esp_device *dev = mlp->params->dev;
    if (dx.data) ESP_OP(dev, zero, dx);
    for (int64_t first = 0; first < x.rows; first += ROWS_AT_ONCE) {
        const esp_var input = {rows_from(x, first), dx.data ? rows_from(dx, first) : dx};
        esp_tape_begin(tape, true);
        const esp_mat grad = esp_mlp_apply(mlp, tape, input).grad;
        if (!grad.data) return;
        ESP_OP(dev, upload, grad, esp_matrix((float *)dy + first * grad.cols, grad.rows, grad.cols),
               false);
        esp_tape_backward(tape);
    }
}
