/* Named parameters: those of a model, an adapter or a head. */
#pragma once

#include "base/rng.h"
#include "compute/shards.h"
#include "model/safetensors.h"

typedef struct {
    const char *name;   /* in files */
    int64_t rows, cols; /* [outputs, inputs]; 0 rows for a vector */
    bool transposed;    /* files hold [inputs, outputs] */
    bool apart;        /* its weight lies after the others', so that those may follow one another */
    float scale;       /* weight = scale * value */
    esp_weight weight; /* of a matrix: what products read */
    esp_mat value;     /* fp32; a frozen matrix has none */
    esp_mat grad;      /* a frozen parameter has none */
} esp_param;

/* Start with `esp_params p = {arena, dev}`, declare each parameter, allocate, then fill. */
typedef struct {
    esp_arena *arena;
    esp_device *dev;
    ESP_VEC(esp_param *) list;
    bool trainable;
    esp_mat values, grads;    /* all of them as one row, when trainable */
    uint64_t version;         /* rises whenever the weights change */
    const esp_shards *shards; /* optional: the ranks that train them together */
} esp_params;

/* A NULL name, as from a failed esp_format, is taken as running out of memory. */
esp_status esp_params_declare(esp_params *params, const char *name, int64_t rows, int64_t cols,
                              esp_param **out, esp_error *err);
int64_t esp_params_count(const esp_params *params);
/* The device memory that esp_params_allocate takes. */
size_t esp_params_bytes(const esp_params *params);
/* Makes every parameter zero. Set `trainable`, and each matrix's weight.dtype, before. */
esp_status esp_params_allocate(esp_params *params, esp_error *err);

/* Finds a parameter's tensor in the shape that files give it. The name may lack `prefix`. */
esp_status esp_param_find(const esp_param *param, const esp_tensors *tensors, const char *prefix,
                          esp_mat *out, esp_error *err);
/* Fills every parameter from its tensor. */
esp_status esp_params_load(esp_params *params, const esp_tensors *tensors, const char *prefix,
                           esp_error *err);

typedef enum { ESP_FILL_CONSTANT, ESP_FILL_UNIFORM, ESP_FILL_NORMAL, ESP_FILL_ARBITRARY } esp_fill;
/* Fills with `size`, with values within +-size, or with that standard deviation. ARBITRARY
 * is uniform too, but each row is the one before moved along, which is far quicker. The stream is
 * derived from `rng` and the parameter's name. */
esp_status esp_param_fill(esp_params *params, esp_param *param, esp_fill fill, double size,
                          esp_rng rng, esp_error *err);

/* Brings the weights up to date after the values have changed. */
void esp_params_refresh(esp_params *params);

/* Copies its values to a row that is laid out like them, and takes them from one. */
void esp_params_keep(const esp_params *params, esp_mat values);
void esp_params_copy(esp_params *params, esp_mat values);

/* A parameter's part of a row that is laid out like `values`, such as `grads`. */
esp_mat esp_param_part(const esp_params *params, const esp_param *param, esp_mat row);
/* The same part, as places in that row. */
esp_part esp_param_span(const esp_params *params, const esp_param *param);
/* Writes such a row as a safetensors file of the parameters' names and shapes, and reads it. */
esp_status esp_params_write(const esp_params *params, esp_mat row, const char *path,
                            esp_error *err);
esp_status esp_params_read(const esp_params *params, esp_mat row, const char *path, esp_error *err);
/* The same files, for a row of which each rank holds only its shard. All ranks call the first, and
 * rank 0 writes. */
esp_status esp_params_write_shards(const esp_params *params, esp_mat shard, const char *path,
                                   esp_error *err);
esp_status esp_params_read_shard(const esp_params *params, esp_mat shard, const char *path,
                                 esp_error *err);
