/* Packing weights into panels, and reading rows back out of them. */
#include "compute/cpu/cpu.h"

static size_t weight_bytes(int64_t rows, int64_t cols, esp_dtype dtype) {
    return (size_t)(esp_ceil_div(rows, ESP_PANEL) * esp_steps_bytes(dtype, cols));
}

/* The index of a row's first weight; the next ones are ESP_PANEL apart. */
static int64_t row_start(const esp_weight *w, int64_t row) {
    return row / ESP_PANEL * ESP_PANEL * w->cols + esp_panel_place(w->dtype, row % ESP_PANEL);
}

typedef struct {
    const esp_weight *w;
    esp_mat x;
    bool transposed;
    float scale;
} pack_job;

static void pack_row(const pack_job *job, int64_t row) {
    const esp_weight *w = job->w;
    const int64_t to = row_start(w, row), from = job->transposed ? row : row * job->x.stride;
    const int64_t step = job->transposed ? job->x.stride : 1;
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

/* Where a row's scale is in a group's header; its offset is a step further. */
static int64_t header_place(int64_t row) { return esp_panel_place(ESP_BF16, row % ESP_PANEL); }

static void quantise_row(const pack_job *job, int64_t row) {
    const esp_weight *w = job->w;
    const int64_t place = esp_panel_place(w->dtype, row % ESP_PANEL),
                  step = esp_step_bytes(w->dtype);
    for (int64_t col = 0; col < w->cols; col += ESP_GROUP_SIZE) {
        esp_quantised q = esp_quantise(job->x, job->transposed, job->scale, row, col, w->dtype);
        uint16_t *header = (uint16_t *)(esp_panel_of(w, row) + esp_steps_bytes(w->dtype, col));
        uint8_t *codes = (uint8_t *)header + ESP_HEADER;
        header[header_place(row)] = q.scale;
        header[header_place(row) + ESP_PANEL] = q.offset;
        for (int64_t i = 0; i < ESP_GROUP_SIZE; i++) {
            if (w->dtype == ESP_Q8)
                codes[i * step + place] = q.codes[i];
            else
                codes[i * step + place / 2] |= (uint8_t)(q.codes[i] << place % 2 * 4);
        }
    }
}

static float quantised_at(const esp_weight *w, int64_t row, int64_t col) {
    const int64_t place = esp_panel_place(w->dtype, row % ESP_PANEL), within = col % ESP_GROUP_SIZE;
    const uint16_t *header =
        (uint16_t *)(esp_panel_of(w, row) + esp_steps_bytes(w->dtype, col - within));
    const uint8_t *step = (const uint8_t *)header + ESP_HEADER + within * esp_step_bytes(w->dtype);
    return esp_dequantise(header[header_place(row)], header[header_place(row) + ESP_PANEL],
                          w->dtype == ESP_Q8 ? step[place] : step[place / 2] >> place % 2 * 4 & 15);
}

static void pack_panels(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const pack_job *job = context;
    const esp_weight *w = job->w;
    for (int64_t row = begin * ESP_PANEL; row < ESP_MIN(end * ESP_PANEL, w->rows); row++) {
        if (row % ESP_PANEL == 0 && (w->dtype == ESP_Q4 || row + ESP_PANEL > w->rows))
            memset(esp_panel_of(w, row), 0, (size_t)esp_panel_bytes(w));
        (esp_is_quantised(w->dtype) ? quantise_row : pack_row)(job, row);
    }
}

static void pack(esp_device *dev, const esp_weight *w, esp_mat x, bool transposed, float scale) {
    pack_job job = {w, x, transposed, scale};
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
            float value = w->dtype == ESP_F32          ? ((float *)w->data)[at]
                          : esp_is_quantised(w->dtype) ? quantised_at(w, job->ids[r], c)
                                                       : esp_load(w->data, w->dtype, at);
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
