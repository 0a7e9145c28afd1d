/* Where a dialogue's cases come from: a file, or the generator. */
#pragma once

#include "data/records.h"
#include "env/dialogue/case.h"
#include "env/splits.h"

#define ESP_GENERATED "generated"

typedef struct {
    const esp_records *records; /* NULL for generated cases */
    esp_splits splits;
} esp_casebook;

/* Checks every case of a file. Those that are empty or malformed are reported and left out. */
esp_status esp_casebook_open(esp_arena *arena, const char *name, const esp_monitor *monitor,
                             esp_casebook *out, esp_error *err);
esp_status esp_casebook_count(esp_casebook *book, esp_split split, int64_t *out, esp_error *err);
esp_status esp_casebook_find(esp_casebook *book, esp_task task, size_t *id, esp_error *err);
/* The case as it is played. */
esp_status esp_casebook_get(const esp_casebook *book, size_t id, esp_arena *arena, esp_case *out,
                            esp_error *err);
/* Writes every case in ATPO's layout, a line each, with its split if the book has splits. Of
 * the train split, only the half. */
esp_status esp_casebook_write(esp_casebook *book, esp_half half, esp_writer *writer,
                              int64_t *written, esp_error *err);
