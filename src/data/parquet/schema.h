/* The shape of a Parquet file's rows. */
#pragma once

#include "data/parquet/thrift.h"

typedef enum {
    ESP_PARQUET_STRUCT,
    ESP_PARQUET_LIST,
    ESP_PARQUET_BOOL,
    ESP_PARQUET_SIGNED,
    ESP_PARQUET_UNSIGNED,
    ESP_PARQUET_REAL,
    ESP_PARQUET_TEXT,
    ESP_PARQUET_JSON, /* text that spells a value */
} esp_parquet_kind;

/* Only leaves are stored, each as a column. Every entry of a column has two levels: its definition
 * counts the optional and repeated fields on its path that are there, and its repetition says
 * which list on that path it continues, 0 being a new row (Melnik et al. 2010, section 4.1). */
typedef struct esp_parquet_field {
    const char *name, *path;
    esp_parquet_kind kind;
    size_t width; /* a number's bytes; 0 for text */
    bool optional;
    uint32_t definition; /* reached when this is not null; a list with items reaches one more */
    uint32_t repetition; /* the lists around this */
    ESP_VEC(struct esp_parquet_field *) children; /* a list has one */
    size_t first, end;                            /* the columns under this */
} esp_parquet_field;

typedef struct {
    esp_parquet_field *row;
    ESP_VEC(const esp_parquet_field *) columns;
} esp_parquet_schema;

/* Reads the footer's list of elements. Refuses, by name, a type that JSON lacks. */
esp_status esp_parquet_schema_read(esp_arena *arena, const esp_thrift *elements,
                                   esp_parquet_schema *out, esp_error *err);
