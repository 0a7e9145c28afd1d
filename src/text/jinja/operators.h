/* Arithmetic, comparison, attributes, subscripts and slices. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    JINJA_OR,
    JINJA_AND,
    JINJA_EQ,
    JINJA_NE,
    JINJA_LT,
    JINJA_LE,
    JINJA_GT,
    JINJA_GE,
    JINJA_IN,
    JINJA_NOT_IN,
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_CONCAT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
} jinja_op;

/* For JINJA_EQ to JINJA_NOT_IN. */
esp_status esp_jinja_compare(jinja_run *run, jinja_op op, jinja_value a, jinja_value b, bool *out);
/* For JINJA_ADD and those after it. */
esp_status esp_jinja_compute(jinja_run *run, jinja_op op, jinja_value a, jinja_value b,
                             jinja_value *out);
/* -v or +v. */
esp_status esp_jinja_sign(jinja_run *run, jinja_value v, bool negate, jinja_value *out);

/* v.name looks for a method before a key; v[key] looks for the key first. */
esp_status esp_jinja_attribute(jinja_run *run, jinja_value v, esp_str name, jinja_value *out);
esp_status esp_jinja_item(jinja_run *run, jinja_value v, jinja_value key, jinja_value *out);
/* v[start:stop:step]; a bound that is left out is none. */
esp_status esp_jinja_slice(jinja_run *run, jinja_value v, const jinja_value bounds[3],
                           jinja_value *out);
