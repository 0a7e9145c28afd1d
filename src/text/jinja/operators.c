/* Comparison and arithmetic. */
#include "text/jinja/operators.h"

#include "text/jinja/format.h"
#include "text/jinja/print.h"

#include <math.h>

static esp_status contains(jinja_run *run, jinja_value whole, jinja_value part, bool *out) {
    *out = false;
    if (whole.kind == JINJA_STRING) {
        if (part.kind != JINJA_STRING) return jinja_misuse(run, "search a string for", part);
        *out = esp_str_find(whole.str, part.str, 0) != ESP_NOT_FOUND;
        return jinja_scan(run, whole.str.len);
    }
    if (whole.kind == JINJA_DICT) {
        jinja_value *found;
        ESP_TRY(esp_jinja_check_key(run, part));
        ESP_TRY(esp_jinja_dict_find(run, whole.dict, part, &found));
        *out = found != NULL;
        return ESP_OK;
    }
    if (whole.kind == JINJA_VIEW &&
        (part.kind == JINJA_LIST || part.kind == JINJA_DICT || part.kind == JINJA_VIEW))
        return jinja_unsupported(run->err, "searching a mapping's view for %s",
                                 esp_jinja_kind_name(part));
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(run, whole, &all));
    size_t read = 0;
    while (read < all.len && !*out) ESP_TRY(esp_jinja_equal(run, part, all.items[read++], out));
    if (*out && whole.kind == JINJA_GENERATOR)
        *whole.unread = (jinja_items){all.items + read, all.len - read};
    return ESP_OK;
}

esp_status esp_jinja_compare(jinja_run *run, jinja_op op, jinja_value a, jinja_value b, bool *out) {
    if (op == JINJA_EQ || op == JINJA_NE) {
        ESP_TRY(esp_jinja_equal(run, a, b, out));
    } else if (op == JINJA_IN || op == JINJA_NOT_IN) {
        ESP_TRY(contains(run, b, a, out));
    } else {
        jinja_order order;
        ESP_TRY(esp_jinja_order(run, a, b, &order));
        *out = order == (op == JINJA_LT || op == JINJA_LE ? JINJA_LESS : JINJA_GREATER) ||
               (order == JINJA_SAME && (op == JINJA_LE || op == JINJA_GE));
    }
    if (op == JINJA_NE || op == JINJA_NOT_IN) *out = !*out;
    return ESP_OK;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out) {
    for (*out = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*out, base, out)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static esp_status compute_integers(jinja_run *run, jinja_op op, int64_t a, int64_t b,
                                   jinja_value *out) {
    int64_t result = 0;
    bool overflow = false;
    switch (op) {
    case JINJA_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case JINJA_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case JINJA_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case JINJA_POWER: overflow = power_overflows(a, b, &result); break;
    default: /* Python rounds a quotient down, so a remainder takes the divisor's sign */
        overflow = a == INT64_MIN && b == -1;
        if (overflow) break;
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = op == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflow) return jinja_unsupported(run->err, "an integer beyond 64 bits");
    *out = jinja_int(result);
    return ESP_OK;
}

static double floor_modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double compute_reals(jinja_op op, double a, double b) {
    switch (op) {
    case JINJA_ADD: return a + b;
    case JINJA_SUBTRACT: return a - b;
    case JINJA_MULTIPLY: return a * b;
    case JINJA_DIVIDE: return a / b;
    case JINJA_FLOOR_DIVIDE: return copysign(round((a - floor_modulo(a, b)) / b), a / b);
    case JINJA_MODULO: return floor_modulo(a, b);
    default: return pow(a, b);
    }
}

static esp_status compute_numbers(jinja_run *run, jinja_op op, jinja_value a, jinja_value b,
                                  jinja_value *out) {
    double x = jinja_real(a), y = jinja_real(b);
    if (y == 0 && (op == JINJA_DIVIDE || op == JINJA_FLOOR_DIVIDE || op == JINJA_MODULO))
        return jinja_fail(run, "division by zero");
    if (jinja_is_whole(a) && jinja_is_whole(b) && op != JINJA_DIVIDE &&
        (op != JINJA_POWER || y >= 0))
        return compute_integers(run, op, a.integer, b.integer, out);
    *out = jinja_float(compute_reals(op, x, y));
    if (op == JINJA_POWER && !isfinite(out->real))
        return jinja_unsupported(run->err, "a power that is not a finite real number");
    return ESP_OK;
}

/* Extends `a` in place when nothing follows it in its buffer. Other values that share the buffer
 * keep their lengths, so building a string piece by piece takes linear time and memory. */
static esp_status join_strings(jinja_run *run, jinja_value a, esp_str b, jinja_value *out) {
    esp_buf *buffer = a.buffer;
    if (!buffer || buffer->len != a.str.len) {
        JINJA_ALLOC(run, buffer, 1);
        buffer->arena = run->arena;
        esp_jinja_write(run, buffer, a.str);
    }
    esp_jinja_write(run, buffer, b);
    ESP_TRY(esp_jinja_finish(run, buffer, out));
    out->buffer = buffer;
    return ESP_OK;
}

static esp_status add_strings(jinja_run *run, jinja_value a, jinja_value b, jinja_value *out) {
    bool markup = a.markup || b.markup;
    if (markup) ESP_TRY(esp_jinja_escape(run, a, &a));
    if (markup) ESP_TRY(esp_jinja_escape(run, b, &b));
    ESP_TRY(join_strings(run, a, b.str, out));
    out->markup = markup;
    return ESP_OK;
}

static esp_status add_lists(jinja_run *run, jinja_value a, jinja_items b, jinja_value *out) {
    size_t len = a.list.len + b.len;
    jinja_value *items;
    JINJA_ALLOC(run, items, len);
    for (size_t i = 0; i < len; i++)
        items[i] = i < a.list.len ? a.list.items[i] : b.items[i - a.list.len];
    *out = jinja_sequence(a.kind, items, len);
    return ESP_OK;
}

static esp_status repeat(jinja_run *run, jinja_value v, int64_t times, jinja_value *out) {
    size_t count = times > 0 && esp_jinja_truth(v) ? (size_t)times : 0;
    if (v.kind == JINJA_STRING) {
        esp_buf b = {run->arena};
        for (size_t i = 0; i < count && !run->exhausted; i++) esp_jinja_write(run, &b, v.str);
        ESP_TRY(esp_jinja_finish(run, &b, out));
        out->markup = v.markup;
        return jinja_scan(run, 4 * count);
    }
    size_t len = ESP_MIN(count, JINJA_MAX_MEMORY) * v.list.len;
    jinja_value *items;
    JINJA_ALLOC(run, items, len);
    for (size_t i = 0; i < len; i++) items[i] = v.list.items[i % v.list.len];
    *out = jinja_sequence(v.kind, items, len);
    return ESP_OK;
}

static bool is_joinable(jinja_value v) {
    return v.kind == JINJA_STRING || v.kind == JINJA_LIST || v.kind == JINJA_TUPLE;
}

esp_status esp_jinja_compute(jinja_run *run, jinja_op op, jinja_value a, jinja_value b,
                             jinja_value *out) {
    if (op == JINJA_CONCAT) {
        ESP_TRY(esp_jinja_to_string(run, a, &a));
        ESP_TRY(esp_jinja_to_string(run, b, &b));
        return join_strings(run, a, b.str, out);
    }
    if (op == JINJA_ADD && a.kind == b.kind && is_joinable(a))
        return a.kind == JINJA_STRING ? add_strings(run, a, b, out)
                                      : add_lists(run, a, b.list, out);
    if (jinja_is_number(a) && jinja_is_number(b)) return compute_numbers(run, op, a, b, out);
    if (op == JINJA_MULTIPLY && is_joinable(a) && jinja_is_whole(b))
        return repeat(run, a, b.integer, out);
    if (op == JINJA_MULTIPLY && is_joinable(b) && jinja_is_whole(a))
        return repeat(run, b, a.integer, out);
    if (op == JINJA_MODULO && a.kind == JINJA_STRING)
        return esp_jinja_format_percent(run, a, b, out);
    if (op == JINJA_SUBTRACT && (a.kind == JINJA_VIEW || b.kind == JINJA_VIEW))
        return jinja_unsupported(run->err, "a difference of sets");
    if (a.kind == JINJA_UNDEFINED) return jinja_misuse(run, "compute with", a);
    if (b.kind == JINJA_UNDEFINED) return jinja_misuse(run, "compute with", b);
    static const char *const verbs[] = {[JINJA_ADD] = "add",
                                        [JINJA_SUBTRACT] = "subtract",
                                        [JINJA_MULTIPLY] = "multiply",
                                        [JINJA_DIVIDE] = "divide",
                                        [JINJA_FLOOR_DIVIDE] = "divide",
                                        [JINJA_MODULO] = "divide",
                                        [JINJA_POWER] = "take a power of"};
    return jinja_fail(run, "cannot %s %s and %s", verbs[op], esp_jinja_kind_name(a),
                      esp_jinja_kind_name(b));
}

esp_status esp_jinja_sign(jinja_run *run, jinja_value v, bool negate, jinja_value *out) {
    if (!jinja_is_number(v)) return jinja_misuse(run, "put a sign before", v);
    return compute_numbers(run, JINJA_MULTIPLY, jinja_int(negate ? -1 : 1), v, out);
}
