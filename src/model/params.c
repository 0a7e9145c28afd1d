#include "model/params.h"

#include <assert.h>
#include <stdio.h>

/* Declares `p`. */
#define EACH_PARAM(params)                                                                         \
    for (esp_param *const *at_ = (params)->list.items, *p;                                         \
         at_ != (params)->list.items + (params)->list.len && (p = *at_); at_++)

static int64_t height(const esp_param *p) { return ESP_MAX(p->rows, 1); }

static esp_tensor_shape file_shape(const esp_param *p) {
    return p->transposed ? (esp_tensor_shape){p->name, p->cols, p->rows}
                         : (esp_tensor_shape){p->name, p->rows, p->cols};
}

esp_status esp_params_declare(esp_params *params, const char *name, int64_t rows, int64_t cols,
                              esp_param **out, esp_error *err) {
    ESP_NEED(name);
    ESP_ALLOC(params->arena, *out, 1);
    **out = (esp_param){name, rows, cols, .scale = 1, .weight = {NULL, rows, cols, ESP_F32}};
    ESP_PUSH(params->arena, params->list, *out);
    return ESP_OK;
}

int64_t esp_params_count(const esp_params *params) {
    int64_t count = 0;
    EACH_PARAM (params) count += height(p) * p->cols;
    return count;
}

/* Gives each parameter its place in `memory`, or with NULL only measures. */
static size_t lay_out(const esp_params *params, char *memory, size_t *value_bytes) {
    esp_carver carver = {memory};
    EACH_PARAM (params) {
        if (p->rows && !params->trainable) continue;
        esp_mat value = esp_carve(&carver, height(p), p->cols);
        if (memory) p->value = value;
    }
    *value_bytes = carver.used;
    if (params->trainable) esp_carve_bytes(&carver, *value_bytes);
    for (int apart = 0; apart < 2; apart++) {
        EACH_PARAM (params) {
            if (!p->rows || p->apart != apart) continue;
            size_t bytes = params->dev->ops->weight_bytes(p->rows, p->cols, p->weight.dtype);
            void *weight = esp_carve_bytes(&carver, bytes);
            if (memory) p->weight.data = weight;
        }
    }
    return carver.used;
}

size_t esp_params_bytes(const esp_params *params) {
    size_t value_bytes;
    return lay_out(params, NULL, &value_bytes);
}

esp_status esp_params_allocate(esp_params *params, esp_error *err) {
    esp_block *block;
    size_t value_bytes;
    ESP_TRY(
        esp_block_new(params->arena, params->dev, esp_params_bytes(params), false, &block, err));
    lay_out(params, block->data, &value_bytes);
    if (!params->trainable) return ESP_OK;
    params->values = esp_matrix(block->data, 1, (int64_t)(value_bytes / sizeof(float)));
    params->grads = esp_matrix(block->data + value_bytes, 1, params->values.cols);
    EACH_PARAM (params) p->grad = esp_param_part(params, p, params->grads);
    return ESP_OK;
}

esp_mat esp_param_part(const esp_params *params, const esp_param *param, esp_mat row) {
    assert(params->trainable);
    esp_mat part = param->value;
    part.data = (char *)row.data + ((char *)param->value.data - (char *)params->values.data);
    return part;
}

esp_part esp_param_span(const esp_params *params, const esp_param *param) {
    assert(params->trainable);
    return (esp_part){(float *)param->value.data - (float *)params->values.data,
                      height(param) * param->cols};
}

/* Checkpoints that came from TensorFlow call a LayerNorm's tensors gamma and beta. */
static esp_tensor *find_named(const esp_tensors *tensors, const char *name) {
    esp_tensor *tensor = esp_tensors_find(tensors, name);
    const char *norm = strstr(name, "LayerNorm.");
    if (tensor || !norm) return tensor;
    char old[128];
    snprintf(old, sizeof old, "%.*sLayerNorm.%s", (int)(norm - name), name,
             strcmp(norm, "LayerNorm.bias") ? "gamma" : "beta");
    return esp_tensors_find(tensors, old);
}

static esp_tensor *find_tensor(const esp_param *p, const esp_tensors *tensors, const char *prefix) {
    esp_tensor *tensor = find_named(tensors, p->name);
    if (tensor || !esp_str_starts(esp_cstr(p->name), esp_cstr(prefix))) return tensor;
    return find_named(tensors, p->name + strlen(prefix));
}

esp_status esp_param_find(const esp_param *param, const esp_tensors *tensors, const char *prefix,
                          esp_mat *out, esp_error *err) {
    esp_tensor *tensor = find_tensor(param, tensors, prefix);
    if (!tensor)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s lacks the tensor %s; check that the files belong to the same model",
                        tensors->path, param->name);
    esp_tensor_shape shape = file_shape(param);
    return esp_tensor_view(tensor, shape.rows, shape.cols, out, err);
}

static void set_param(esp_params *params, const esp_param *p, esp_mat source, bool transposed) {
    if (p->value.data) ESP_OP(params->dev, upload, p->value, source, transposed);
    if (p->rows) ESP_OP(params->dev, pack, &p->weight, source, transposed, p->scale);
    params->version++;
}

/* Takes a tensor from its mapped file a slice of rows at a time, so that it is never all resident.
 */
static void load_param(esp_params *params, const esp_param *p, esp_mat source) {
    const int64_t row_bytes = p->cols * (int64_t)esp_dtype_size(source.dtype);
    const int64_t step =
        p->transposed ? p->rows : esp_round_up(ESP_MAPPED_SLICE / row_bytes + 1, ESP_WEIGHT_ROWS);
    for (int64_t first = 0; first < height(p); first += step) {
        const int64_t rows = ESP_MIN(step, height(p) - first);
        const esp_mat slice = p->transposed ? source : esp_mat_rows(source, first, rows);
        esp_param part = *p;
        if (p->value.data) part.value = esp_mat_rows(p->value, first, rows);
        if (p->rows) part.weight = esp_weight_rows(params->dev, &p->weight, first, rows);
        set_param(params, &part, slice, p->transposed);
        esp_file_evict((esp_str){source.data, (size_t)((first + rows) * row_bytes)});
    }
}

esp_status esp_params_load(esp_params *params, const esp_tensors *tensors, const char *prefix,
                           esp_error *err) {
    EACH_PARAM (params) {
        esp_mat source;
        ESP_TRY(esp_param_find(p, tensors, prefix, &source, err));
        load_param(params, p, source);
    }
    return esp_device_check(params->dev, err);
}

static esp_status fill_param(esp_arena *scratch, esp_params *params, const esp_param *param,
                             esp_fill fill, double size, esp_rng rng, esp_error *err) {
    const int64_t stride = fill == ESP_FILL_ARBITRARY ? 1 : param->cols;
    const int64_t count = (height(param) - 1) * stride + param->cols;
    float *values;
    ESP_ALLOC(scratch, values, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(size * (fill == ESP_FILL_NORMAL     ? esp_rng_normal(&rng)
                                    : fill == ESP_FILL_CONSTANT ? 1
                                                                : 2 * esp_rng_uniform(&rng) - 1));
    set_param(params, param, (esp_mat){values, height(param), param->cols, stride}, false);
    return ESP_OK;
}

esp_status esp_param_fill(esp_params *params, esp_param *param, esp_fill fill, double size,
                          esp_rng rng, esp_error *err) {
    return ESP_WITH_ARENA(fill_param, params, param, fill, size, esp_rng_named(rng, param->name),
                          err);
}

void esp_params_refresh(esp_params *params) {
    EACH_PARAM (params) {
        if (p->rows) ESP_OP(params->dev, pack, &p->weight, p->value, false, p->scale);
    }
    params->version++;
}

/* How many rows to write at a time, so that saving takes little memory. */
static int64_t rows_at_once(const esp_param *p) {
    return p->transposed ? p->rows : ESP_MIN(height(p), esp_ceil_div(1 << 18, p->cols));
}

static esp_status write_row(esp_arena *arena, const esp_params *params, const esp_shards *shards,
                            esp_mat shard, const char *path, esp_error *err) {
    ESP_VEC(esp_tensor_shape) shapes = {0};
    int64_t largest = 0;
    EACH_PARAM (params) {
        ESP_PUSH(arena, shapes, file_shape(p));
        largest = ESP_MAX(largest, rows_at_once(p) * p->cols);
    }
    float *plain, *turned;
    ESP_ALLOC(arena, plain, largest);
    ESP_ALLOC(arena, turned, largest);
    esp_writer *writer = NULL;
    if (!esp_rank(esp_shards_world(shards)))
        ESP_TRY(esp_tensors_create(arena, path, shapes.items, shapes.len, &writer, err));
    EACH_PARAM (params) {
        for (int64_t first = 0; first < height(p); first += rows_at_once(p)) {
            const int64_t count = ESP_MIN(rows_at_once(p), height(p) - first) * p->cols;
            const esp_part part = {esp_param_span(params, p).first + first * p->cols, count};
            ESP_TRY(esp_shards_fetch(shards, params->dev, plain, shard, params->values.cols, part,
                                     err));
            if (!writer) continue;
            for (int64_t i = 0; p->transposed && i < count; i++)
                turned[i] = plain[i % p->rows * p->cols + i / p->rows];
            esp_str bytes = {(const char *)(p->transposed ? turned : plain), count * sizeof(float)};
            ESP_TRY(esp_writer_add(writer, bytes, err));
        }
    }
    return writer ? esp_writer_commit(writer, err) : ESP_OK;
}

/* Fills `to` with a parameter's values from `at` on. They may begin and end within its rows. */
static void upload_stretch(esp_device *dev, esp_mat to, const esp_param *p, esp_mat source,
                           int64_t at) {
    for (int64_t done = 0; done < to.cols;) {
        const int64_t row = (at + done) / p->cols, col = (at + done) % p->cols;
        const int64_t cols = ESP_MIN(p->cols - col, to.cols - done);
        const int64_t rows = cols == p->cols ? (to.cols - done) / cols : 1;
        const esp_mat from = p->transposed
                                 ? esp_mat_cols(esp_mat_rows(source, col, cols), row, rows)
                                 : esp_mat_cols(esp_mat_rows(source, row, rows), col, cols);
        ESP_OP(dev, upload, esp_matrix(esp_mat_cols(to, done, rows * cols).data, rows, cols), from,
               p->transposed);
        done += rows * cols;
    }
}

static esp_status read_row(esp_arena *arena, const esp_params *params, const esp_shards *shards,
                           esp_mat shard, const char *path, esp_error *err) {
    const esp_part own = esp_shards_own(shards, params->values.cols);
    esp_tensors tensors;
    ESP_TRY(esp_tensors_open(arena, path, &tensors, err));
    EACH_PARAM (params) {
        const esp_part span = esp_param_span(params, p), part = esp_part_overlap(span, own);
        esp_mat source;
        ESP_TRY(esp_param_find(p, &tensors, "", &source, err));
        if (!part.count) continue;
        upload_stretch(params->dev, esp_mat_cols(shard, part.first - own.first, part.count), p,
                       source, part.first - span.first);
        esp_file_evict(find_tensor(p, &tensors, "")->bytes);
    }
    return esp_device_check(params->dev, err);
}

esp_status esp_params_write(const esp_params *params, esp_mat row, const char *path,
                            esp_error *err) {
    return ESP_WITH_ARENA(write_row, params, NULL, row, path, err);
}

esp_status esp_params_read(const esp_params *params, esp_mat row, const char *path,
                           esp_error *err) {
    return ESP_WITH_ARENA(read_row, params, NULL, row, path, err);
}

esp_status esp_params_write_shards(const esp_params *params, esp_mat shard, const char *path,
                                   esp_error *err) {
    return ESP_WITH_ARENA(write_row, params, params->shards, shard, path, err);
}

esp_status esp_params_read_shard(const esp_params *params, esp_mat shard, const char *path,
                                 esp_error *err) {
    return ESP_WITH_ARENA(read_row, params, params->shards, shard, path, err);
}

void esp_params_keep(const esp_params *params, esp_mat values) {
    ESP_OP(params->dev, gather, values, params->values, NULL);
}

void esp_params_copy(esp_params *params, esp_mat values) {
    ESP_OP(params->dev, gather, params->values, values, NULL);
    esp_params_refresh(params);
}
