/* Attributes, subscripts and slices. */
#include "text/jinja/operators.h"

#include "text/jinja/builtins.h"
#include "text/jinja/chars.h"
#include "text/jinja/eval.h"

/* These leave *out absent if there is no such thing. */

static esp_status find_key(jinja_run *run, const jinja_dict *dict, jinja_value key,
                           jinja_value *out) {
    jinja_value *found;
    ESP_TRY(esp_jinja_dict_find(run, dict, key, &found));
    if (found) *out = *found;
    return ESP_OK;
}

static esp_status find_attribute(jinja_run *run, jinja_value v, esp_str name, jinja_value *out) {
    if (v.kind == JINJA_NAMESPACE) return find_key(run, v.dict, jinja_string(name), out);
    const jinja_builtin *method = esp_jinja_find_method(v, name);
    if (!method)
        return v.kind == JINJA_LOOP ? esp_jinja_loop_attribute(run, v.loop, name, out) : ESP_OK;
    if (method->variant == JINJA_MUTATES) {
        *out = jinja_undefined(name); /* as in the sandbox that transformers uses */
        return ESP_OK;
    }
    if (method->variant == JINJA_PROPERTY)
        return jinja_unsupported(run->err, "the attribute '%s'", method->name);
    jinja_value *self;
    JINJA_ALLOC(run, self, 1);
    *self = v;
    *out = (jinja_value){JINJA_FUNCTION, .function = method, .self = self};
    return ESP_OK;
}

static esp_status find_index(jinja_run *run, jinja_value v, int64_t index, jinja_value *out) {
    size_t len;
    ESP_TRY(esp_jinja_length(run, v, &len));
    if (index < 0) index += (int64_t)len;
    if (index < 0 || (size_t)index >= len) return ESP_OK;
    if (v.kind == JINJA_STRING) {
        size_t at = esp_jinja_char_offset(v.str, (size_t)index);
        *out = jinja_string(esp_str_slice(v.str, at, esp_jinja_char_end(v.str, at)));
        out->markup = v.markup;
    } else {
        *out = v.list.items[index];
    }
    return ESP_OK;
}

esp_status esp_jinja_attribute(jinja_run *run, jinja_value v, esp_str name, jinja_value *out) {
    if (v.kind == JINJA_UNDEFINED) return jinja_misuse(run, "look inside", v);
    *out = (jinja_value){JINJA_ABSENT};
    ESP_TRY(find_attribute(run, v, name, out));
    if (out->kind == JINJA_ABSENT && v.kind == JINJA_DICT)
        ESP_TRY(find_key(run, v.dict, jinja_string(name), out));
    if (out->kind == JINJA_ABSENT) *out = jinja_undefined(name);
    return ESP_OK;
}

esp_status esp_jinja_item(jinja_run *run, jinja_value v, jinja_value key, jinja_value *out) {
    if (v.kind == JINJA_UNDEFINED) return jinja_misuse(run, "look inside", v);
    *out = (jinja_value){JINJA_ABSENT};
    if (v.kind == JINJA_DICT) ESP_TRY(find_key(run, v.dict, key, out));
    if (jinja_is_whole(key) && (jinja_is_indexed(v) || v.kind == JINJA_STRING))
        ESP_TRY(find_index(run, v, key.integer, out));
    if (out->kind == JINJA_ABSENT && key.kind == JINJA_STRING)
        ESP_TRY(find_attribute(run, v, key.str, out));
    if (out->kind == JINJA_ABSENT)
        *out = jinja_undefined(key.kind == JINJA_STRING ? key.str : ESP_STR(""));
    return ESP_OK;
}

typedef struct {
    int64_t start, step;
    size_t count;
} stride;

static int64_t place_bound(jinja_value bound, int64_t len, bool backward, int64_t otherwise) {
    if (!jinja_is_given(bound)) return otherwise;
    int64_t at = bound.integer < 0 ? bound.integer + len : bound.integer;
    return backward ? ESP_MAX(-1, ESP_MIN(at, len - 1)) : ESP_MAX(0, ESP_MIN(at, len));
}

static esp_status resolve_slice(jinja_run *run, const jinja_value bounds[3], int64_t len,
                                stride *out) {
    for (int i = 0; i < 3; i++)
        if (jinja_is_given(bounds[i]) && !jinja_is_whole(bounds[i]))
            return jinja_misuse(run, "bound a slice with", bounds[i]);
    int64_t step = jinja_is_given(bounds[2]) ? bounds[2].integer : 1;
    if (step == 0) return jinja_fail(run, "a slice's step cannot be zero");
    step = ESP_MAX(-len - 1, ESP_MIN(step, len + 1));
    bool backward = step < 0;
    int64_t start = place_bound(bounds[0], len, backward, backward ? len - 1 : 0);
    int64_t stop = place_bound(bounds[1], len, backward, backward ? -1 : len);
    int64_t count = (stop - start + step + (backward ? 1 : -1)) / step;
    *out = (stride){start, step, (size_t)ESP_MAX(count, 0)};
    return ESP_OK;
}

static esp_status slice_string(jinja_run *run, jinja_value v, stride s, jinja_value *out) {
    if (s.step == 1) {
        esp_str tail = esp_str_from(v.str, esp_jinja_char_offset(v.str, (size_t)s.start));
        *out = jinja_string(esp_str_slice(tail, 0, esp_jinja_char_offset(tail, s.count)));
    } else {
        jinja_items chars;
        esp_buf b = {run->arena};
        ESP_TRY(esp_jinja_iterate(run, v, &chars));
        for (size_t i = 0; i < s.count; i++)
            esp_jinja_write(run, &b, chars.items[s.start + (int64_t)i * s.step].str);
        ESP_TRY(esp_jinja_finish(run, &b, out));
    }
    out->markup = v.markup;
    return ESP_OK;
}

esp_status esp_jinja_slice(jinja_run *run, jinja_value v, const jinja_value bounds[3],
                           jinja_value *out) {
    if (v.kind != JINJA_STRING && !jinja_is_indexed(v)) return jinja_misuse(run, "slice", v);
    size_t len;
    stride s;
    ESP_TRY(esp_jinja_length(run, v, &len));
    ESP_TRY(resolve_slice(run, bounds, (int64_t)len, &s));
    if (v.kind == JINJA_STRING) return slice_string(run, v, s, out);
    if (s.step == 1 && s.count) {
        *out = jinja_sequence(v.kind, v.list.items + s.start, s.count);
        return ESP_OK;
    }
    jinja_value *items;
    JINJA_ALLOC(run, items, s.count);
    for (size_t i = 0; i < s.count; i++) items[i] = v.list.items[s.start + (int64_t)i * s.step];
    *out = jinja_sequence(v.kind, items, s.count);
    return ESP_OK;
}
