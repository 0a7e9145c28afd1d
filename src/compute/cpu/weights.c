/* Packing weights into panels, and reading rows back out of them. */
#include "compute/cpu/cpu.h"

static size_t weight_bytes(int64_t rows, int64_t cols, esp_dtype dtype) {
    return (size_t)(esp_round_up(rows, ESP_PANEL) * cols) * esp_dtype_size(dtype);
}

/* The index of a row's first weight; the next ones are ESP_PANEL apart. */
static int64_t row_start(const esp_weight *w, int64_t row) {
    return row / ESP_PANEL * ESP_PANEL * w->cols + esp_panel_place(w->dtype, row % ESP_PANEL);
}

typedef struct {
    const esp_weight *w;
    esp_mat x;
    int64_t row_step, col_step; /* of x */
    float scale;
} pack_job;

static void pack_row(const pack_job *job, int64_t row) {
    const esp_weight *w = job->w;
    const int64_t to = row_start(w, row), from = row * job->row_step, step = job->col_step;
    const char *source = job->x.data;
    if (w->dtype == ESP_F32 && job->x.dtype == ESP_F32) {
        for (int64_t c = 0; c < w->cols; c++) {
            float value;
            memcpy(&value, source + 4 * (from + c * step), sizeof value);
            ((float *)w->data)[to + c * ESP_PANEL] = job->scale * value;
        }
    } else if (w->dtype == job->x.dtype && job->scale == 1) {
        for (int64_t c = 0; c < w->cols; c++)
            memcpy((uint16_t *)w->data + to + c * ESP_PANEL, source + 2 * (from + c * step), 2);
    } else {
        for (int64_t c = 0; c < w->cols; c++)
            esp_store(w->data, w->dtype, to + c * ESP_PANEL,
                      job->scale * esp_load(source, job->x.dtype, from + c * step));
    }
}

static void pack_panels(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const pack_job *job = context;
    const esp_weight *w = job->w;
    if (end * ESP_PANEL > w->rows)
        memset((char *)w->data + (size_t)(end - 1) * esp_panel_bytes(w), 0, esp_panel_bytes(w));
    for (int64_t row = begin * ESP_PANEL; row < ESP_MIN(end * ESP_PANEL, w->rows); row++)
        pack_row(job, row);
}

static void pack(esp_device *dev, const esp_weight *w, esp_mat x, bool transposed, float scale) {
    pack_job job = {w, x, transposed ? 1 : x.stride, transposed ? x.stride : 1, scale};
    esp_cpu_split(esp_cpu_of(dev), esp_ceil_div(w->rows, ESP_PANEL), ESP_PANEL * w->cols,
                  pack_panels, &job);
}

typedef struct {
    esp_mat y;
    const esp_weight *w;
    const int32_t *ids;
    float scale;
    bool add;
} embed_job;

static void embed_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const embed_job *job = context;
    const esp_weight *w = job->w;
    for (int64_t r = begin; r < end; r++) {
        float *y = esp_row(job->y, r);
        for (int64_t c = 0, at = row_start(w, job->ids[r]); c < w->cols; c++, at += ESP_PANEL) {
            float value =
                w->dtype == ESP_F32 ? ((float *)w->data)[at] : esp_load(w->data, w->dtype, at);
            y[c] = job->add ? y[c] + job->scale * value : job->scale * value;
        }
    }
}

static void embed(esp_device *dev, esp_mat y, const esp_weight *w, const int32_t *ids, float scale,
                  bool add) {
    embed_job job = {y, w, ids, scale, add};
    esp_cpu_split(esp_cpu_of(dev), y.rows, 4 * y.cols, embed_rows, &job);
}

void esp_cpu_weight_ops(esp_ops *ops) {
    ops->weight_bytes = weight_bytes;
    ops->pack = pack;
    ops->embed = embed;
}
