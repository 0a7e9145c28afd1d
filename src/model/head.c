/* The host does this arithmetic. It is one row's worth beside a whole model's, and a GPU's bf16
 * products would round a value to under three digits. */
#include "model/head.h"

enum { VALUES_AT_ONCE = 1 << 18 };

static esp_status load(esp_arena *scratch, esp_head *head, const char *folder, esp_error *err) {
    const char *path = esp_path(scratch, folder, ESP_HEAD_FILE);
    ESP_NEED(path);
    if (!(head->was_read = esp_exists(path))) return ESP_OK;
    esp_tensors tensors;
    ESP_TRY(esp_tensors_open(scratch, path, &tensors, err));
    return esp_params_load(&head->params, &tensors, "", err);
}

esp_status esp_head_open(esp_arena *arena, esp_device *dev, int64_t dim, const char *folder,
                         esp_rng rng, esp_head **out, esp_error *err) {
    esp_head *head;
    ESP_ALLOC(arena, head, 1);
    head->params = (esp_params){arena, dev, .trainable = true};
    ESP_TRY(esp_params_declare(&head->params, "value_head.weight", 1, dim, &head->weight, err));
    ESP_TRY(esp_params_declare(&head->params, "value_head.bias", 0, 1, &head->bias, err));
    ESP_TRY(esp_params_allocate(&head->params, err));
    /* As torch starts a Linear. A head of 0 would pass no gradient to the model below it. */
    ESP_TRY(esp_param_fill(&head->params, head->weight, ESP_FILL_UNIFORM, 1 / sqrt((double)dim),
                           rng, err));
    *out = head;
    return folder ? ESP_WITH_ARENA(load, head, folder, err) : ESP_OK;
}

static esp_status save(esp_arena *scratch, const esp_head *head, const char *folder,
                       esp_error *err) {
    const char *path = esp_path(scratch, folder, ESP_HEAD_FILE);
    ESP_NEED(path);
    return esp_params_write(&head->params, head->params.values, path, err);
}

esp_status esp_head_save(const esp_head *head, const char *folder, esp_error *err) {
    return ESP_WITH_ARENA(save, head, folder, err);
}

static esp_status fetch(esp_arena *scratch, esp_device *dev, esp_mat from, float **out,
                        esp_error *err) {
    ESP_ALLOC(scratch, *out, from.rows * from.cols);
    ESP_OP(dev, download, *out, from);
    return ESP_OK;
}

static int64_t rows_at_once(esp_mat hidden) {
    return ESP_MIN(hidden.rows, esp_ceil_div(VALUES_AT_ONCE, hidden.cols));
}

static esp_status forward(esp_arena *scratch, const esp_head *head, esp_mat hidden, float *values,
                          esp_error *err) {
    esp_device *dev = head->params.dev;
    const int64_t dim = hidden.cols, step = rows_at_once(hidden);
    float *w, *b, *h;
    ESP_TRY(fetch(scratch, dev, head->weight->value, &w, err));
    ESP_TRY(fetch(scratch, dev, head->bias->value, &b, err));
    ESP_ALLOC(scratch, h, step * dim);
    for (int64_t first = 0; first < hidden.rows; first += step) {
        const int64_t rows = ESP_MIN(step, hidden.rows - first);
        ESP_OP(dev, download, h, esp_mat_rows(hidden, first, rows));
        for (int64_t r = 0; r < rows; r++) {
            double sum = *b;
            for (int64_t i = 0; i < dim; i++) sum += (double)w[i] * h[r * dim + i];
            values[first + r] = (float)sum;
        }
    }
    return esp_device_check(dev, err);
}

esp_status esp_head_forward(const esp_head *head, esp_mat hidden, float *values, esp_error *err) {
    return ESP_WITH_ARENA(forward, head, hidden, values, err);
}

static esp_status backward(esp_arena *scratch, const esp_head *head, esp_mat hidden,
                           const float *dvalues, esp_mat dhidden, esp_error *err) {
    esp_device *dev = head->params.dev;
    const int64_t dim = hidden.cols, step = rows_at_once(hidden);
    float *w, *dw, *db, *h;
    ESP_TRY(fetch(scratch, dev, head->weight->value, &w, err));
    ESP_TRY(fetch(scratch, dev, head->weight->grad, &dw, err));
    ESP_TRY(fetch(scratch, dev, head->bias->grad, &db, err));
    ESP_ALLOC(scratch, h, step * dim);
    for (int64_t first = 0; first < hidden.rows; first += step) {
        const int64_t rows = ESP_MIN(step, hidden.rows - first);
        ESP_OP(dev, download, h, esp_mat_rows(hidden, first, rows));
        for (int64_t r = 0; r < rows; r++) {
            const float dv = dvalues[first + r];
            *db += dv;
            for (int64_t i = 0; i < dim; i++) {
                dw[i] += dv * h[r * dim + i];
                h[r * dim + i] = dv * w[i];
            }
        }
        ESP_OP(dev, upload, esp_mat_rows(dhidden, first, rows), esp_matrix(h, rows, dim), false);
    }
    ESP_OP(dev, upload, head->weight->grad, esp_matrix(dw, 1, dim), false);
    ESP_OP(dev, upload, head->bias->grad, esp_matrix(db, 1, 1), false);
    return esp_device_check(dev, err);
}

esp_status esp_head_backward(const esp_head *head, esp_mat hidden, const float *dvalues,
                             esp_mat dhidden, esp_error *err) {
    return ESP_WITH_ARENA(backward, head, hidden, dvalues, dhidden, err);
}
