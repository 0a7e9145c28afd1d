#include "text/jinja/format.h"

#include "text/jinja/print.h"

static esp_status write_conversion(jinja_run *run, esp_buf *b, char letter, jinja_value v) {
    if (letter == 's') return esp_jinja_print(run, b, v);
    if (v.kind == JINJA_FLOAT) return jinja_unsupported(run->err, "%%d with a float");
    if (!jinja_is_whole(v)) return jinja_misuse(run, "apply %d to", v);
    return esp_jinja_print(run, b, jinja_int(v.integer));
}

esp_status esp_jinja_format_percent(jinja_run *run, jinja_value format, jinja_value values,
                                    jinja_value *out) {
    if (format.markup) return jinja_unsupported(run->err, "formatting a string marked safe");
    jinja_items given = values.kind == JINJA_TUPLE ? values.list : (jinja_items){&values, 1};
    esp_buf b = {run->arena};
    esp_str rest = format.str;
    size_t used = 0;
    for (size_t at; (at = esp_str_find(rest, ESP_STR("%"), 0)) != ESP_NOT_FOUND;) {
        ESP_TRY(jinja_step(run, 1));
        if (at + 1 == rest.len) return jinja_fail(run, "a format string ends with %%");
        char letter = rest.ptr[at + 1];
        esp_jinja_write(run, &b, esp_str_slice(rest, 0, at + (letter == '%')));
        rest = esp_str_from(rest, at + 2);
        if (letter == '%') continue;
        if (letter != 's' && letter != 'd')
            return jinja_unsupported(run->err, "a %% format other than %%s, %%d and %%%%");
        if (used == given.len) return jinja_fail(run, "too few values for the format string");
        ESP_TRY(write_conversion(run, &b, letter, given.items[used++]));
    }
    /* Python takes whatever has subscripts for a mapping, which need not be used. */
    bool optional = values.kind == JINJA_DICT || values.kind == JINJA_LIST ||
                    values.kind == JINJA_RANGE || values.kind == JINJA_UNDEFINED;
    if (used < given.len && !optional)
        return jinja_fail(run, "too many values for the format string");
    esp_jinja_write(run, &b, rest);
    return esp_jinja_finish(run, &b, out);
}

typedef struct {
    size_t next;   /* the value for the next {} */
    bool numbered; /* a field such as {0} has been seen */
} numbering;

static esp_status field_value(jinja_run *run, esp_str field, const jinja_args *args, numbering *n,
                              jinja_value *out) {
    size_t index = 0, digits = 0;
    for (size_t i = 0; i < field.len; i++) {
        char c = field.ptr[i];
        if (c && strchr(":!.[{", c))
            return jinja_unsupported(run->err, "the format field {%.*s}", ESP_STR_BRIEF(field));
        if (c < '0' || c > '9') continue;
        index = ESP_MIN(index * 10 + (size_t)(c - '0'), args->positional.len);
        digits++;
    }
    const jinja_value *found = NULL;
    if (digits < field.len) {
        jinja_value *named;
        ESP_TRY(esp_jinja_dict_find(run, &args->named, jinja_string(field), &named));
        found = named;
    } else {
        n->numbered |= digits > 0;
        if (!digits) index = n->next++;
        if (n->numbered && n->next) return jinja_fail(run, "a format string mixes {} with {0}");
        if (index < args->positional.len) found = &args->positional.items[index];
    }
    if (!found) return jinja_fail(run, "no value for the field {%.*s}", ESP_STR_BRIEF(field));
    *out = *found;
    return ESP_OK;
}

esp_status esp_jinja_format_braces(jinja_run *run, esp_str format, const jinja_args *args,
                                   jinja_value *out) {
    esp_buf b = {run->arena};
    numbering n = {0};
    for (size_t at = 0; at < format.len; at++) {
        char c = format.ptr[at];
        bool brace = c == '{' || c == '}';
        if (!brace || (at + 1 < format.len && format.ptr[at + 1] == c)) {
            esp_jinja_write(run, &b, (esp_str){&c, 1});
            at += brace;
            continue;
        }
        size_t end = esp_str_find(format, ESP_STR("}"), at + 1);
        if (c == '}' || end == ESP_NOT_FOUND)
            return jinja_fail(run, "a format string has an unmatched %c", c);
        jinja_value v;
        ESP_TRY(field_value(run, esp_str_slice(format, at + 1, end), args, &n, &v));
        ESP_TRY(esp_jinja_print(run, &b, v));
        at = end;
    }
    return esp_jinja_finish(run, &b, out);
}
