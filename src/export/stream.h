/* Tensors on their way out: read, merged, rearranged and rounded some rows at a time, so that the
 * memory taken does not grow with the model. */
#pragma once

#include "export/subject.h"

typedef struct {
    const char *name;
    int64_t rows, cols; /* [outputs, inputs]; 0 rows for a vector */
    esp_mat source;
    bool mapped;
    bool read_transposed, write_transposed; /* as [inputs, outputs] */
    esp_lora lora;                          /* is added, if there is one */
    float offset;                           /* and so is this */
    /* If not 0, the outputs come in heads of this width, and each head's two halves are written
     * interleaved. */
    int64_t interleave;
    esp_dtype dtype;
} esp_outgoing;
typedef ESP_VEC(esp_outgoing) esp_outgoings;

/* One of the model's parameters with the adapter merged in, or one of the adapter's. It has the
 * name and layout that it had, and is fp32. */
esp_status esp_outgoing_of(const esp_subject *s, const esp_param *param, esp_outgoing *out,
                           esp_error *err);
size_t esp_outgoing_bytes(const esp_outgoing *t);

/* What --dtype means for these. Unless it is given, that is their own type, or a wider one if that
 * would round much of the adapter away. `may_take_f16` allows that type where it is not theirs. */
esp_status esp_outgoings_type(esp_subject *s, esp_outgoings list, bool may_take_f16, esp_dtype *out,
                              esp_error *err);

/* Writes their bytes, each padded to a multiple of `alignment`, which is at most 64. */
esp_status esp_outgoings_write(esp_subject *s, esp_outgoings list, size_t alignment,
                               esp_writer *writer, esp_error *err);
