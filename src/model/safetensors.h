/* The safetensors format: a JSON header that locates raw little-endian tensors. */
#pragma once

#include "base/file.h"
#include "base/hash.h"
#include "compute/tensor.h"

typedef struct {
    const char *name, *file;
    const char *type; /* as the header spells it */
    int rank;
    int64_t shape[2]; /* the first two dimensions */
    esp_str bytes;    /* mapped */
    bool used;        /* by esp_tensor_view, so that leftovers can be reported */
} esp_tensor;

/* The tensors of one file or of all shards, sorted by name. */
typedef struct {
    const char *path;
    ESP_VEC(esp_tensor) list;
} esp_tensors;

esp_status esp_tensors_open(esp_arena *arena, const char *path, esp_tensors *out, esp_error *err);
/* Opens a model folder's model.safetensors, or the shards that its index names. */
esp_status esp_tensors_open_model(esp_arena *arena, const char *folder, esp_tensors *out,
                                  esp_error *err);
esp_tensor *esp_tensors_find(const esp_tensors *tensors, const char *name); /* or NULL */
/* Adds every name and value to a digest, which so does not depend on the sharding. */
esp_status esp_tensors_hash(const esp_tensors *tensors, esp_hash *hash, const esp_monitor *monitor,
                            esp_error *err);

/* A floating-point tensor as a matrix, checked against a shape. 0 rows asks for a vector. */
esp_status esp_tensor_view(esp_tensor *tensor, int64_t rows, int64_t cols, esp_mat *out,
                           esp_error *err);

typedef struct {
    const char *name;
    int64_t rows, cols; /* 0 rows for a vector */
    esp_dtype dtype;    /* not a quantised one */
} esp_tensor_shape;

/* Starts a file of tensors. The caller adds their bytes in this order, and commits. */
esp_status esp_tensors_create(esp_arena *arena, const char *path, const esp_tensor_shape *shapes,
                              size_t count, esp_writer **out, esp_error *err);
