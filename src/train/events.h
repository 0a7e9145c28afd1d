/* TensorBoard's event files. Each start of a run writes one of its own. */
#pragma once

#include "train/batch.h"

/* A path in `folder` that sorts after its other event files, as TensorBoard reads them. */
esp_status esp_events_path(esp_arena *arena, const char *folder, const char **out, esp_error *err);
/* Appends what a file starts with. Readers drop the points of earlier files from `step` on. */
void esp_events_begin(esp_buf *out, int64_t step);
/* Appends a step's finite metrics: eval_x as the scalar eval/x, and any other x as train/x. */
void esp_events_add(esp_buf *out, int64_t step, const esp_metric *metrics, size_t count);
