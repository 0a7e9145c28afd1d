#include "text/jinja/value.h"

#include "text/jinja/chars.h"

bool esp_jinja_truth(jinja_value v) {
    switch (v.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE: return false;
    case JINJA_BOOL:
    case JINJA_INT: return v.integer != 0;
    case JINJA_FLOAT: return v.real != 0;
    case JINJA_STRING: return v.str.len != 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW: return v.list.len != 0;
    case JINJA_DICT: return v.dict->len != 0;
    default: return true;
    }
}

const char *esp_jinja_kind_name(jinja_value v) {
    static const char *const names[] = {
        [JINJA_ABSENT] = "nothing",
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOL] = "a boolean",
        [JINJA_INT] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_RANGE] = "a range",
        [JINJA_VIEW] = "a mapping's view",
        [JINJA_GENERATOR] = "a generator",
        [JINJA_DICT] = "a mapping",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_FUNCTION] = "a function",
    };
    return names[v.kind];
}

void esp_jinja_describe_misuse(jinja_run *run, const char *action, jinja_value v) {
    if (v.kind == JINJA_UNDEFINED && v.str.len)
        esp_error_set(run->err, "cannot %s '%.*s', which is undefined", action,
                      ESP_STR_BRIEF(v.str));
    else
        esp_error_set(run->err, "cannot %s %s", action, esp_jinja_kind_name(v));
}

esp_status esp_jinja_finish(jinja_run *run, const esp_buf *b, jinja_value *out) {
    *out = jinja_string(ESP_STR(""));
    ESP_TRY(jinja_step(run, 0));
    return esp_buf_finish(b, &out->str, run->err);
}

esp_status esp_jinja_generator(jinja_run *run, jinja_items items, jinja_value *out) {
    *out = (jinja_value){JINJA_GENERATOR};
    JINJA_ALLOC(run, out->unread, 1);
    *out->unread = items;
    return ESP_OK;
}

esp_status esp_jinja_new_dict(jinja_run *run, jinja_value *out) {
    *out = (jinja_value){JINJA_DICT};
    JINJA_ALLOC(run, out->dict, 1);
    return ESP_OK;
}

static esp_status from_json(jinja_run *run, json_object *json, int depth, jinja_value *out);

static esp_status from_array(jinja_run *run, json_object *json, int depth, jinja_value *out) {
    size_t len = esp_json_len(json);
    jinja_value *items;
    JINJA_ALLOC(run, items, len);
    for (size_t i = 0; i < len; i++)
        ESP_TRY(from_json(run, json_object_array_get_idx(json, i), depth + 1, &items[i]));
    *out = jinja_sequence(JINJA_LIST, items, len);
    return ESP_OK;
}

static esp_status from_object(jinja_run *run, json_object *json, int depth, jinja_value *out) {
    ESP_TRY(esp_jinja_new_dict(run, out));
    jinja_dict *dict = out->dict;
    dict->cap = (size_t)json_object_object_length(json);
    JINJA_ALLOC(run, dict->items, dict->cap);
    json_object_iter member;
    json_object_object_foreachC(json, member) {
        jinja_entry *entry = &dict->items[dict->len++];
        entry->key = jinja_string(esp_cstr(member.key));
        ESP_TRY(from_json(run, member.val, depth + 1, &entry->value));
    }
    return ESP_OK;
}

static esp_status from_json(jinja_run *run, json_object *json, int depth, jinja_value *out) {
    if (depth > ESP_MAX_NESTING) return jinja_too_deep(run->err);
    switch (json_object_get_type(json)) {
    case json_type_array: return from_array(run, json, depth, out);
    case json_type_object: return from_object(run, json, depth, out);
    case json_type_string: *out = jinja_string(esp_json_str(json)); break;
    case json_type_boolean: *out = jinja_bool(json_object_get_boolean(json)); break;
    case json_type_double: *out = jinja_float(json_object_get_double(json)); break;
    case json_type_int:
        if (json_object_get_uint64(json) > INT64_MAX)
            return esp_fail(run->err, ESP_ERR_UNSUPPORTED,
                            "a message or variable holds an integer beyond 64 bits; write it as "
                            "a string or a float");
        *out = jinja_int(json_object_get_int64(json));
        break;
    default: *out = jinja_none();
    }
    return ESP_OK;
}

esp_status esp_jinja_from_json(jinja_run *run, json_object *json, jinja_value *out) {
    return from_json(run, json, 0, out);
}

static esp_status characters(jinja_run *run, esp_str s, jinja_items *out) {
    size_t count = esp_jinja_char_count(s);
    jinja_value *items;
    JINJA_ALLOC(run, items, count);
    for (size_t i = 0, at = 0; i < count; i++) {
        size_t end = esp_jinja_char_end(s, at);
        items[i] = jinja_string(esp_str_slice(s, at, end));
        at = end;
    }
    *out = (jinja_items){items, count};
    return jinja_scan(run, s.len);
}

static esp_status keys(jinja_run *run, const jinja_dict *dict, jinja_items *out) {
    jinja_value *items;
    JINJA_ALLOC(run, items, dict->len);
    for (size_t i = 0; i < dict->len; i++) items[i] = dict->items[i].key;
    *out = (jinja_items){items, dict->len};
    return ESP_OK;
}

esp_status esp_jinja_iterate(jinja_run *run, jinja_value v, jinja_items *out) {
    *out = (jinja_items){0};
    switch (v.kind) {
    case JINJA_UNDEFINED: return ESP_OK;
    case JINJA_STRING: return characters(run, v.str, out);
    case JINJA_DICT: return keys(run, v.dict, out);
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW: *out = v.list; return ESP_OK;
    case JINJA_GENERATOR:
        *out = *v.unread;
        v.unread->len = 0;
        return ESP_OK;
    case JINJA_LOOP: return jinja_unsupported(run->err, "iterating over `loop` itself");
    default: return jinja_misuse(run, "iterate over", v);
    }
}

esp_status esp_jinja_length(jinja_run *run, jinja_value v, size_t *out) {
    *out = 0;
    switch (v.kind) {
    case JINJA_UNDEFINED: return ESP_OK;
    case JINJA_STRING: *out = esp_jinja_char_count(v.str); return jinja_scan(run, v.str.len);
    case JINJA_DICT: *out = v.dict->len; return ESP_OK;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW: *out = v.list.len; return ESP_OK;
    case JINJA_LOOP: return jinja_unsupported(run->err, "taking the length of `loop` itself");
    default: return jinja_misuse(run, "take the length of", v);
    }
}

/* Comparison. Values can nest without end through a namespace, hence `depth`. */

static jinja_order order_numbers(jinja_value a, jinja_value b) {
    if (jinja_is_whole(a) && jinja_is_whole(b))
        return a.integer < b.integer   ? JINJA_LESS
               : a.integer > b.integer ? JINJA_GREATER
                                       : JINJA_SAME;
    /* Wide enough for any integer, which Python compares exactly with a float. */
    long double x = jinja_is_whole(a) ? (long double)a.integer : a.real;
    long double y = jinja_is_whole(b) ? (long double)b.integer : b.real;
    return x < y ? JINJA_LESS : x > y ? JINJA_GREATER : x == y ? JINJA_SAME : JINJA_UNORDERED;
}

static esp_status equal(jinja_run *run, jinja_value a, jinja_value b, int depth, bool *out);

static esp_status find(jinja_run *run, const jinja_dict *dict, jinja_value key, int depth,
                       jinja_value **out) {
    *out = NULL;
    size_t compared = 0; /* bytes, counting a few for each key */
    for (size_t i = 0; i < dict->len && !*out; i++) {
        const jinja_value *other = &dict->items[i].key;
        bool same = false;
        compared += 8;
        if (key.kind != JINJA_STRING) {
            ESP_TRY(equal(run, key, *other, depth, &same));
        } else if (other->kind == JINJA_STRING && other->str.len == key.str.len) {
            same = esp_str_equal(key.str, other->str);
            compared += key.str.len;
        }
        if (same) *out = &dict->items[i].value;
    }
    return jinja_step(run, compared / JINJA_BYTES_PER_STEP);
}

static esp_status equal_dicts(jinja_run *run, const jinja_dict *a, const jinja_dict *b, int depth,
                              bool *out) {
    *out = a->len == b->len;
    for (size_t i = 0; *out && i < a->len; i++) {
        jinja_value *other;
        ESP_TRY(find(run, b, a->items[i].key, depth + 1, &other));
        *out = other != NULL;
        if (other) ESP_TRY(equal(run, a->items[i].value, *other, depth + 1, out));
    }
    return ESP_OK;
}

static esp_status equal(jinja_run *run, jinja_value a, jinja_value b, int depth, bool *out) {
    *out = false;
    if (depth > ESP_MAX_NESTING) return jinja_too_deep(run->err);
    ESP_TRY(jinja_step(run, 1));
    if (jinja_is_number(a) && jinja_is_number(b)) {
        *out = order_numbers(a, b) == JINJA_SAME;
        return ESP_OK;
    }
    if (a.kind != b.kind) return ESP_OK;
    switch (a.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE: *out = true; return ESP_OK;
    case JINJA_STRING:
        *out = esp_str_equal(a.str, b.str);
        return a.str.len == b.str.len ? jinja_scan(run, a.str.len) : ESP_OK;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        *out = a.list.len == b.list.len;
        for (size_t i = 0; *out && i < a.list.len; i++)
            ESP_TRY(equal(run, a.list.items[i], b.list.items[i], depth + 1, out));
        return ESP_OK;
    case JINJA_DICT: return equal_dicts(run, a.dict, b.dict, depth, out);
    case JINJA_NAMESPACE: *out = a.dict == b.dict; return ESP_OK;
    default:
        return jinja_unsupported(run->err, "comparing %s with another", esp_jinja_kind_name(a));
    }
}

esp_status esp_jinja_equal(jinja_run *run, jinja_value a, jinja_value b, bool *out) {
    return equal(run, a, b, 0, out);
}

static jinja_order order_lengths(size_t a, size_t b) {
    return order_numbers(jinja_int((int64_t)a), jinja_int((int64_t)b));
}

static esp_status order(jinja_run *run, jinja_value a, jinja_value b, int depth, jinja_order *out) {
    if (jinja_is_number(a) && jinja_is_number(b)) {
        *out = order_numbers(a, b);
        return jinja_step(run, 1);
    }
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING) {
        size_t shared = ESP_MIN(a.str.len, b.str.len);
        int sign = shared ? memcmp(a.str.ptr, b.str.ptr, shared) : 0;
        *out = sign < 0   ? JINJA_LESS
               : sign > 0 ? JINJA_GREATER
                          : order_lengths(a.str.len, b.str.len);
        return jinja_scan(run, shared);
    }
    if (a.kind == b.kind && (a.kind == JINJA_LIST || a.kind == JINJA_TUPLE)) {
        for (size_t i = 0; i < a.list.len && i < b.list.len; i++) {
            bool same;
            ESP_TRY(equal(run, a.list.items[i], b.list.items[i], depth + 1, &same));
            if (!same) return order(run, a.list.items[i], b.list.items[i], depth + 1, out);
        }
        *out = order_lengths(a.list.len, b.list.len);
        return jinja_step(run, 1);
    }
    if (a.kind == JINJA_VIEW && b.kind == JINJA_VIEW)
        return jinja_unsupported(run->err, "comparing a mapping's view with another");
    if (a.kind == JINJA_UNDEFINED) return jinja_misuse(run, "compare", a);
    if (b.kind == JINJA_UNDEFINED) return jinja_misuse(run, "compare", b);
    return jinja_fail(run, "cannot put %s and %s in order", esp_jinja_kind_name(a),
                      esp_jinja_kind_name(b));
}

esp_status esp_jinja_order(jinja_run *run, jinja_value a, jinja_value b, jinja_order *out) {
    return order(run, a, b, 0, out);
}

static esp_status check_key(jinja_run *run, jinja_value key, int depth) {
    if (depth > ESP_MAX_NESTING) return jinja_too_deep(run->err);
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT || key.kind == JINJA_VIEW)
        return jinja_misuse(run, "make a key of", key);
    for (size_t i = 0; key.kind == JINJA_TUPLE && i < key.list.len; i++) {
        ESP_TRY(jinja_step(run, 1));
        ESP_TRY(check_key(run, key.list.items[i], depth + 1));
    }
    return ESP_OK;
}

esp_status esp_jinja_check_key(jinja_run *run, jinja_value key) { return check_key(run, key, 0); }

esp_status esp_jinja_dict_find(jinja_run *run, const jinja_dict *dict, jinja_value key,
                               jinja_value **out) {
    return find(run, dict, key, 0, out);
}

esp_status esp_jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key,
                              jinja_value value) {
    jinja_value *old;
    ESP_TRY(check_key(run, key, 0));
    ESP_TRY(find(run, dict, key, 0, &old));
    if (old)
        *old = value;
    else
        JINJA_PUSH(run, *dict, (jinja_entry){key, value});
    return ESP_OK;
}

esp_status esp_jinja_dict_pairs(jinja_run *run, const jinja_dict *dict, jinja_items *out) {
    jinja_value *pairs, *members;
    JINJA_ALLOC(run, pairs, dict->len);
    JINJA_ALLOC(run, members, 2 * dict->len);
    for (size_t i = 0; i < dict->len; i++) {
        members[2 * i] = dict->items[i].key;
        members[2 * i + 1] = dict->items[i].value;
        pairs[i] = jinja_sequence(JINJA_TUPLE, &members[2 * i], 2);
    }
    *out = (jinja_items){pairs, dict->len};
    return ESP_OK;
}

/* Not qsort: the sort must be stable, and a comparison can fail. */
static esp_status merge_sort(jinja_run *run, jinja_entry *entries, jinja_entry *spare, size_t count,
                             jinja_order goes_first) {
    if (count < 2) return ESP_OK;
    size_t half = count / 2;
    ESP_TRY(merge_sort(run, entries, spare, half, goes_first));
    ESP_TRY(merge_sort(run, entries + half, spare, count - half, goes_first));
    memcpy(spare, entries, half * sizeof *spare);
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        jinja_order found = JINJA_SAME;
        if (right < count) ESP_TRY(order(run, entries[right].key, spare[left].key, 0, &found));
        entries[to] = found == goes_first ? entries[right++] : spare[left++];
    }
    return ESP_OK;
}

esp_status esp_jinja_sort(jinja_run *run, jinja_entry *entries, size_t count, bool descending) {
    jinja_entry *spare;
    JINJA_ALLOC(run, spare, count / 2);
    return merge_sort(run, entries, spare, count, descending ? JINJA_GREATER : JINJA_LESS);
}
