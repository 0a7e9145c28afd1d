/* Template values, which behave as Python's do. Only a namespace ever changes, so values share
 * their strings and items freely, with each other and with the caller's messages. */
#pragma once

#include "text/jinja/run.h"

typedef enum {
    JINJA_ABSENT, /* an argument that was left out; templates never see it */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,      /* from a mapping's keys(), values() or items() */
    JINJA_GENERATOR, /* from a filter such as select: always true, and read only once */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_value jinja_value;
typedef struct jinja_entry jinja_entry;
typedef struct jinja_builtin jinja_builtin;
typedef struct jinja_loop jinja_loop;
typedef struct jinja_node jinja_node;
typedef struct jinja_scope jinja_scope;

typedef struct {
    const jinja_value *items;
    size_t len;
} jinja_items;

typedef ESP_VEC(jinja_value) jinja_values;
typedef ESP_VEC(jinja_entry) jinja_dict; /* in order of insertion */

struct jinja_value {
    jinja_kind kind;
    bool markup; /* a string from `safe`; Jinja escapes whatever is joined to it with + */
    union {
        int64_t integer; /* a bool too */
        double real;
        struct {
            esp_str str;     /* of an undefined value, the name that was missing */
            esp_buf *buffer; /* optional: where the string was built, and may be extended */
        };
        jinja_items list;    /* list, tuple, range and view */
        jinja_items *unread; /* generator */
        jinja_dict *dict;    /* dict and namespace */
        jinja_loop *loop;
        struct {
            const jinja_node *macro;
            jinja_scope *closure;
        };
        struct {
            const jinja_builtin *function;
            const jinja_value *self; /* of a method */
        };
    };
};

struct jinja_entry {
    jinja_value key, value;
};

static inline jinja_value jinja_undefined(esp_str name) {
    return (jinja_value){JINJA_UNDEFINED, .str = name};
}
static inline jinja_value jinja_none(void) { return (jinja_value){JINJA_NONE}; }
static inline jinja_value jinja_bool(bool b) { return (jinja_value){JINJA_BOOL, .integer = b}; }
static inline jinja_value jinja_int(int64_t i) { return (jinja_value){JINJA_INT, .integer = i}; }
static inline jinja_value jinja_float(double x) { return (jinja_value){JINJA_FLOAT, .real = x}; }
static inline jinja_value jinja_string(esp_str s) { return (jinja_value){JINJA_STRING, .str = s}; }
static inline jinja_value jinja_sequence(jinja_kind kind, const jinja_value *items, size_t len) {
    return (jinja_value){kind, .list = {items, len}};
}

static inline bool jinja_is_given(jinja_value v) {
    return v.kind != JINJA_ABSENT && v.kind != JINJA_NONE;
}
static inline bool jinja_is_whole(jinja_value v) {
    return v.kind == JINJA_BOOL || v.kind == JINJA_INT;
}
static inline bool jinja_is_number(jinja_value v) {
    return jinja_is_whole(v) || v.kind == JINJA_FLOAT;
}
static inline bool jinja_is_indexed(jinja_value v) {
    return v.kind == JINJA_LIST || v.kind == JINJA_TUPLE || v.kind == JINJA_RANGE;
}
static inline double jinja_real(jinja_value number) {
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

bool esp_jinja_truth(jinja_value v);
/* For messages: "a list". */
const char *esp_jinja_kind_name(jinja_value v);
/* Fails with "cannot ACTION a list", or for an undefined value with its name. */
#define jinja_misuse(run, action, v) (esp_jinja_describe_misuse(run, action, v), ESP_ERR_INPUT)
void esp_jinja_describe_misuse(jinja_run *run, const char *action, jinja_value v);

/* The string that has been written to `b`, unless a write failed. */
esp_status esp_jinja_finish(jinja_run *run, const esp_buf *b, jinja_value *out);
esp_status esp_jinja_generator(jinja_run *run, jinja_items items, jinja_value *out);
esp_status esp_jinja_new_dict(jinja_run *run, jinja_value *out);
/* Borrows the strings of `json`, which is only read. */
esp_status esp_jinja_from_json(jinja_run *run, json_object *json, jinja_value *out);

/* What a `for` would visit. This uses a generator up. */
esp_status esp_jinja_iterate(jinja_run *run, jinja_value v, jinja_items *out);
esp_status esp_jinja_length(jinja_run *run, jinja_value v, size_t *out);

esp_status esp_jinja_equal(jinja_run *run, jinja_value a, jinja_value b, bool *out);
typedef enum { JINJA_LESS, JINJA_SAME, JINJA_GREATER, JINJA_UNORDERED /* NaN */ } jinja_order;
esp_status esp_jinja_order(jinja_run *run, jinja_value a, jinja_value b, jinja_order *out);

/* Fails for a value that Python cannot hash. */
esp_status esp_jinja_check_key(jinja_run *run, jinja_value key);
/* *out is NULL if the key is missing. */
esp_status esp_jinja_dict_find(jinja_run *run, const jinja_dict *dict, jinja_value key,
                               jinja_value **out);
esp_status esp_jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);
/* Tuples of key and value. */
esp_status esp_jinja_dict_pairs(jinja_run *run, const jinja_dict *dict, jinja_items *out);

/* Sorts entries by key, keeping the order of equal ones. */
esp_status esp_jinja_sort(jinja_run *run, jinja_entry *entries, size_t count, bool descending);
