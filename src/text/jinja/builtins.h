/* Filters, tests, methods and global functions. Each is a row of a table, which gives its
 * parameters, so that one routine checks every call. */
#pragma once

#include "text/jinja/value.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_items positional;
    jinja_dict named;
} jinja_args;

typedef struct {
    jinja_run *run;
    const jinja_builtin *builtin;
    jinja_value self;                      /* what is filtered or tested, or a method's owner */
    jinja_value arg[JINJA_MAX_PARAMETERS]; /* by the row's parameters; absent if left out */
    const jinja_args *args;                /* as written, for a variadic function */
} jinja_call;

/* Variants with a meaning of their own. */
enum { JINJA_MUTATES = -1, JINJA_PROPERTY = -2 };

struct jinja_builtin {
    const char *name;
    /* NULL where Python has the name, which a template can observe, but we lack the function. */
    esp_status (*function)(const jinja_call *call, jinja_value *out);
    const char *parameters[JINJA_MAX_PARAMETERS]; /* "" for one that cannot be named */
    size_t required;
    int variant; /* tells apart rows that share a function */
    bool variadic;
};

/* Each gives NULL for a name that it does not know. */
const jinja_builtin *esp_jinja_find_builtin(const jinja_builtin *table, size_t count, esp_str name);
const jinja_builtin *esp_jinja_find_filter(esp_str name);
const jinja_builtin *esp_jinja_find_sequence_filter(esp_str name);
const jinja_builtin *esp_jinja_find_test(esp_str name);
const jinja_builtin *esp_jinja_find_method(jinja_value self, esp_str name);
const jinja_builtin *esp_jinja_find_global(esp_str name);

esp_status esp_jinja_call(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                          const jinja_args *args, jinja_value *out);

/* Typed arguments. One that was left out leaves *out alone; another type fails. */
esp_status esp_jinja_string_arg(const jinja_call *call, jinja_value arg, esp_str *out);
esp_status esp_jinja_int_arg(const jinja_call *call, jinja_value arg, int64_t *out);

/* String methods that filters share; `call->self` is a string. */
esp_status esp_jinja_method_strip(const jinja_call *call, jinja_value *out);
esp_status esp_jinja_method_case(const jinja_call *call, jinja_value *out);
esp_status esp_jinja_method_replace(const jinja_call *call, jinja_value *out);
