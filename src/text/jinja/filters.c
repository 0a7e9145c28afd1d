/* Filters of one value: text, numbers and JSON. */
#include "text/jinja/builtins.h"

#include "text/jinja/chars.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static esp_status filter_default(const jinja_call *call, jinja_value *out) {
    bool replaced = call->self.kind == JINJA_UNDEFINED ||
                    (esp_jinja_truth(call->arg[1]) && !esp_jinja_truth(call->self));
    *out = replaced ? call->arg[0] : call->self;
    if (out->kind == JINJA_ABSENT) *out = jinja_string(ESP_STR(""));
    return ESP_OK;
}

static esp_status filter_string(const jinja_call *call, jinja_value *out) {
    return esp_jinja_to_string(call->run, call->self, out);
}

static esp_status filter_safe(const jinja_call *call, jinja_value *out) {
    ESP_TRY(esp_jinja_to_string(call->run, call->self, out));
    out->markup = true;
    return ESP_OK;
}

static esp_status filter_escape(const jinja_call *call, jinja_value *out) {
    return esp_jinja_escape(call->run, call->self, out);
}

static esp_status filter_trim(const jinja_call *call, jinja_value *out) {
    jinja_call method = *call;
    ESP_TRY(esp_jinja_to_string(call->run, call->self, &method.self));
    return esp_jinja_method_strip(&method, out);
}

static esp_status filter_case(const jinja_call *call, jinja_value *out) {
    jinja_call method = *call;
    ESP_TRY(esp_jinja_to_string(call->run, call->self, &method.self));
    return esp_jinja_method_case(&method, out);
}

static esp_status filter_replace(const jinja_call *call, jinja_value *out) {
    jinja_call method = *call;
    ESP_TRY(esp_jinja_to_string(call->run, call->self, &method.self));
    ESP_TRY(esp_jinja_to_string(call->run, call->arg[0], &method.arg[0]));
    ESP_TRY(esp_jinja_to_string(call->run, call->arg[1], &method.arg[1]));
    method.self.markup = false;
    if (!jinja_is_given(method.arg[2])) method.arg[2] = jinja_int(-1);
    return esp_jinja_method_replace(&method, out);
}

static esp_status filter_format(const jinja_call *call, jinja_value *out) {
    if (call->args->named.len)
        return jinja_unsupported(call->run->err, "'format' with named arguments");
    jinja_value format, values = {JINJA_TUPLE, .list = call->args->positional};
    ESP_TRY(esp_jinja_to_string(call->run, call->self, &format));
    return esp_jinja_format_percent(call->run, format, values, out);
}

/* An indent is given as itself or as a number of spaces. */
static esp_status read_indent(jinja_run *run, jinja_value width, esp_str *out) {
    if (width.kind != JINJA_STRING)
        ESP_TRY(esp_jinja_compute(run, JINJA_MULTIPLY, jinja_string(ESP_STR(" ")), width, &width));
    *out = width.str;
    return ESP_OK;
}

static esp_status filter_indent(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    if (call->self.kind != JINJA_STRING) return jinja_misuse(run, "indent", call->self);
    esp_str indent = ESP_STR("    ");
    if (call->arg[0].kind != JINJA_ABSENT) ESP_TRY(read_indent(run, call->arg[0], &indent));
    jinja_value text;
    ESP_TRY(esp_jinja_compute(run, JINJA_CONCAT, call->self, jinja_string(ESP_STR("\n")), &text));
    esp_buf b = {run->arena};
    esp_str rest = text.str;
    for (bool first = true; rest.len; first = false) {
        esp_str line = esp_jinja_take_line(&rest, false);
        ESP_TRY(jinja_scan(run, line.len));
        if (!first) jinja_write_text(run, &b, "\n");
        if (first ? esp_jinja_truth(call->arg[1]) : line.len || esp_jinja_truth(call->arg[2]))
            esp_jinja_write(run, &b, indent);
        esp_jinja_write(run, &b, line);
    }
    ESP_TRY(esp_jinja_finish(run, &b, out));
    out->markup = call->self.markup;
    return ESP_OK;
}

static esp_status filter_tojson(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    jinja_json_style style = {.ascii = esp_jinja_truth(call->arg[0]),
                              .indented = jinja_is_given(call->arg[1]),
                              .sort_keys = esp_jinja_truth(call->arg[3]),
                              .colon = ESP_STR(": ")};
    style.comma = style.indented ? ESP_STR(",") : ESP_STR(", ");
    if (style.indented) ESP_TRY(read_indent(run, call->arg[1], &style.indent));
    if (jinja_is_given(call->arg[2])) {
        jinja_items separators;
        ESP_TRY(esp_jinja_iterate(run, call->arg[2], &separators));
        if (separators.len != 2) return jinja_fail(run, "'tojson' needs two separators");
        ESP_TRY(esp_jinja_string_arg(call, separators.items[0], &style.comma));
        ESP_TRY(esp_jinja_string_arg(call, separators.items[1], &style.colon));
    }
    esp_buf b = {run->arena};
    ESP_TRY(esp_jinja_print_json(run, &b, call->self, &style));
    return esp_jinja_finish(run, &b, out);
}

/* Reads a string as Python's int() would if `whole` is set and it can, else as float() would.
 * *out is none if neither accepts it. */
static esp_status parse_number(jinja_run *run, esp_str s, bool whole, jinja_value *out) {
    ESP_TRY(jinja_scan(run, s.len));
    s = esp_jinja_strip(s, NULL, JINJA_BOTH);
    *out = jinja_none();
    char *text, *end;
    JINJA_ALLOC(run, text, s.len + 1);
    size_t len = 0;
    for (size_t i = 0; i < s.len; i++) {
        char c = s.ptr[i];
        if (c == 'x' || c == 'X' || c == '(') return ESP_OK; /* forms that only C reads */
        bool groups = c == '_' && i && i + 1 < s.len && esp_is_digit(s.ptr[i - 1]) &&
                      esp_is_digit(s.ptr[i + 1]);
        if (!groups) text[len++] = c;
    }
    if (!len) return ESP_OK;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (whole && end == text + len && !errno) {
        *out = jinja_int(integer);
        return ESP_OK;
    }
    double real = strtod(text, &end);
    if (end == text + len) *out = jinja_float(real);
    return ESP_OK;
}

/* int and float. */
static esp_status filter_number(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    bool whole = call->builtin->variant == JINJA_INT;
    jinja_value v = call->self;
    if (call->arg[1].kind != JINJA_ABSENT) return jinja_unsupported(run->err, "'int' with a base");
    if (v.kind == JINJA_UNDEFINED) return jinja_misuse(run, "make a number of", v);
    if (v.kind == JINJA_STRING) ESP_TRY(parse_number(run, v.str, whole, &v));
    bool unusable = whole && v.kind == JINJA_FLOAT &&
                    (isnan(v.real) || (isinf(v.real) && call->self.kind == JINJA_STRING));
    if (!jinja_is_number(v) || unusable) {
        *out = call->arg[0];
        if (out->kind == JINJA_ABSENT) *out = whole ? jinja_int(0) : jinja_float(0);
    } else if (!whole) {
        *out = jinja_float(jinja_real(v));
    } else if (jinja_is_whole(v)) {
        *out = jinja_int(v.integer);
    } else if (fabs(v.real) < 0x1p63) {
        *out = jinja_int((int64_t)v.real);
    } else {
        return jinja_unsupported(run->err, "an integer beyond 64 bits");
    }
    return ESP_OK;
}

static esp_status filter_abs(const jinja_call *call, jinja_value *out) {
    jinja_value v = call->self;
    return esp_jinja_sign(call->run, v, jinja_is_number(v) && signbit(jinja_real(v)), out);
}

static esp_status filter_round(const jinja_call *call, jinja_value *out) {
    int64_t decimals = 0;
    ESP_TRY(esp_jinja_int_arg(call, call->arg[0], &decimals));
    if (decimals < 0 || decimals > 30 || call->arg[1].kind != JINJA_ABSENT)
        return jinja_unsupported(call->run->err, "'round' with a method or outside 0 to 30 places");
    if (call->self.kind != JINJA_FLOAT) return esp_jinja_sign(call->run, call->self, false, out);
    char text[360]; /* printf rounds the exact value, as Python does */
    snprintf(text, sizeof text, "%.*f", (int)decimals, call->self.real);
    *out = jinja_float(strtod(text, NULL));
    return jinja_step(call->run, strlen(text));
}

static const jinja_builtin filters[] = {
    {"abs", filter_abs},
    {"capitalize", filter_case, .variant = JINJA_CAPITALIZE},
    {"d", filter_default, {"default_value", "boolean"}},
    {"default", filter_default, {"default_value", "boolean"}},
    {"e", filter_escape},
    {"escape", filter_escape},
    {"float", filter_number, {"default"}, 0, JINJA_FLOAT},
    {"format", filter_format, .variadic = true},
    {"indent", filter_indent, {"width", "first", "blank"}},
    {"int", filter_number, {"default", "base"}, 0, JINJA_INT},
    {"lower", filter_case, .variant = JINJA_LOWER},
    {"replace", filter_replace, {"old", "new", "count"}, 2},
    {"round", filter_round, {"precision", "method"}},
    {"safe", filter_safe},
    {"string", filter_string},
    {"title", filter_case, .variant = JINJA_TITLE_WORDS},
    {"tojson", filter_tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, {"chars"}, 0, JINJA_BOTH},
    {"upper", filter_case, .variant = JINJA_UPPER},
};

const jinja_builtin *esp_jinja_find_filter(esp_str name) {
    const jinja_builtin *filter = esp_jinja_find_builtin(filters, ESP_COUNT(filters), name);
    return filter ? filter : esp_jinja_find_sequence_filter(name);
}
