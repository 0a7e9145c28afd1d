/* Filters that go through a sequence or a mapping. */
#include "text/jinja/builtins.h"

#include "text/jinja/chars.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

static jinja_value path_step(esp_str part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.len; i++) {
        if (part.ptr[i] < '0' || part.ptr[i] > '9' || i == 18) return jinja_string(part);
        index = index * 10 + (part.ptr[i] - '0');
    }
    return part.len ? jinja_int(index) : jinja_string(part);
}

/* Follows an `attribute` argument, such as "function.name" or "parts.0", if one is given. */
static esp_status follow(jinja_run *run, jinja_value v, jinja_value path, jinja_value fallback,
                         jinja_value *out) {
    *out = v;
    ESP_TRY(jinja_step(run, 1));
    for (bool more = jinja_is_given(path); more;) {
        jinja_value key = path;
        more = false;
        if (path.kind == JINJA_STRING) {
            size_t dot = esp_str_find(path.str, ESP_STR("."), 0);
            size_t end = ESP_MIN(dot, path.str.len);
            ESP_TRY(jinja_scan(run, end));
            key = path_step(esp_str_slice(path.str, 0, end));
            more = dot != ESP_NOT_FOUND;
            if (more) path = jinja_string(esp_str_from(path.str, dot + 1));
        }
        ESP_TRY(esp_jinja_item(run, *out, key, out));
        if (out->kind == JINJA_UNDEFINED && jinja_is_given(fallback)) *out = fallback;
    }
    return ESP_OK;
}

static esp_status sort_key(jinja_run *run, jinja_value v, jinja_value path,
                           jinja_value case_sensitive, jinja_value *out) {
    ESP_TRY(follow(run, v, path, jinja_none(), out));
    if (out->kind != JINJA_STRING || esp_jinja_truth(case_sensitive)) return ESP_OK;
    esp_buf b = {run->arena};
    ESP_TRY(esp_jinja_write_case(run, &b, out->str, JINJA_LOWER));
    return esp_jinja_finish(run, &b, out);
}

static esp_status filter_length(const jinja_call *call, jinja_value *out) {
    size_t len;
    ESP_TRY(esp_jinja_length(call->run, call->self, &len));
    *out = jinja_int((int64_t)len);
    return ESP_OK;
}

static esp_status filter_list(const jinja_call *call, jinja_value *out) {
    *out = (jinja_value){JINJA_LIST};
    return esp_jinja_iterate(call->run, call->self, &out->list);
}

static esp_status filter_first(const jinja_call *call, jinja_value *out) {
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    *out = all.len ? all.items[0] : jinja_undefined(ESP_STR(""));
    if (all.len && call->self.kind == JINJA_GENERATOR)
        *call->self.unread = (jinja_items){all.items + 1, all.len - 1};
    return ESP_OK;
}

static esp_status filter_last(const jinja_call *call, jinja_value *out) {
    if (call->self.kind == JINJA_GENERATOR)
        return jinja_misuse(call->run, "take the last item of", call->self);
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    *out = all.len ? all.items[all.len - 1] : jinja_undefined(ESP_STR(""));
    if (call->self.markup) out->markup = true;
    return ESP_OK;
}

static esp_status filter_reverse(const jinja_call *call, jinja_value *out) {
    const jinja_value backward[] = {jinja_none(), jinja_none(), jinja_int(-1)};
    jinja_kind kind = call->self.kind;
    if (kind == JINJA_STRING) return esp_jinja_slice(call->run, call->self, backward, out);
    ESP_TRY(filter_list(call, out));
    ESP_TRY(esp_jinja_slice(call->run, *out, backward, out));
    return kind == JINJA_GENERATOR ? ESP_OK : esp_jinja_generator(call->run, out->list, out);
}

static esp_status filter_items(const jinja_call *call, jinja_value *out) {
    jinja_items pairs = {0};
    if (call->self.kind == JINJA_DICT)
        ESP_TRY(esp_jinja_dict_pairs(call->run, call->self.dict, &pairs));
    else if (call->self.kind != JINJA_UNDEFINED)
        return jinja_misuse(call->run, "take the items of", call->self);
    return esp_jinja_generator(call->run, pairs, out);
}

static esp_status filter_join(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(run, call->self, &all));
    esp_buf b = {run->arena};
    for (size_t i = 0; i < all.len; i++) {
        jinja_value part;
        ESP_TRY(follow(run, all.items[i], call->arg[1], jinja_none(), &part));
        if (i && call->arg[0].kind != JINJA_ABSENT) ESP_TRY(esp_jinja_print(run, &b, call->arg[0]));
        ESP_TRY(esp_jinja_print(run, &b, part));
    }
    return esp_jinja_finish(run, &b, out);
}

static esp_status filter_sum(const jinja_call *call, jinja_value *out) {
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    *out = call->arg[1].kind == JINJA_ABSENT ? jinja_int(0) : call->arg[1];
    if (out->kind == JINJA_STRING) return jinja_misuse(call->run, "start a sum with", *out);
    for (size_t i = 0; i < all.len; i++) {
        jinja_value term;
        ESP_TRY(follow(call->run, all.items[i], call->arg[0], jinja_none(), &term));
        ESP_TRY(esp_jinja_compute(call->run, JINJA_ADD, *out, term, out));
    }
    return ESP_OK;
}

/* min and max. */
static esp_status filter_extreme(const jinja_call *call, jinja_value *out) {
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    *out = jinja_undefined(ESP_STR(""));
    jinja_value best = {0};
    for (size_t i = 0; i < all.len; i++) {
        jinja_value key;
        jinja_order wanted = (jinja_order)call->builtin->variant, order = wanted;
        ESP_TRY(sort_key(call->run, all.items[i], call->arg[1], call->arg[0], &key));
        if (i) ESP_TRY(esp_jinja_order(call->run, key, best, &order));
        if (order != wanted) continue;
        best = key;
        *out = all.items[i];
    }
    return ESP_OK;
}

static esp_status filter_unique(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    jinja_items all;
    ESP_TRY(esp_jinja_iterate(run, call->self, &all));
    jinja_dict seen = {0};
    jinja_values kept = {0};
    for (size_t i = 0; i < all.len; i++) {
        jinja_value key;
        ESP_TRY(sort_key(run, all.items[i], call->arg[1], call->arg[0], &key));
        ESP_TRY(esp_jinja_dict_set(run, &seen, key, jinja_none()));
        if (seen.len > kept.len) JINJA_PUSH(run, kept, all.items[i]);
    }
    return esp_jinja_generator(run, (jinja_items){kept.items, kept.len}, out);
}

static esp_status sorted(jinja_run *run, jinja_items all, jinja_value path,
                         jinja_value case_sensitive, jinja_value reverse, jinja_value *out) {
    if (reverse.kind != JINJA_ABSENT && !jinja_is_whole(reverse))
        return jinja_misuse(run, "set the direction of a sort with", reverse);
    jinja_entry *entries;
    jinja_value *keys, *items;
    JINJA_ALLOC(run, entries, all.len);
    JINJA_ALLOC(run, keys, all.len);
    JINJA_ALLOC(run, items, all.len);
    for (size_t i = 0; i < all.len; i++) {
        ESP_TRY(sort_key(run, all.items[i], path, case_sensitive, &keys[i]));
        /* Jinja wraps each key in a list, so equal keys need have no order. */
        entries[i] = (jinja_entry){jinja_sequence(JINJA_LIST, &keys[i], 1), all.items[i]};
    }
    ESP_TRY(esp_jinja_sort(run, entries, all.len, esp_jinja_truth(reverse)));
    for (size_t i = 0; i < all.len; i++) items[i] = entries[i].value;
    *out = jinja_sequence(JINJA_LIST, items, all.len);
    return ESP_OK;
}

static esp_status filter_sort(const jinja_call *call, jinja_value *out) {
    jinja_value path = call->arg[2];
    if (path.kind == JINJA_STRING && esp_str_find(path.str, ESP_STR(","), 0) != ESP_NOT_FOUND)
        return jinja_unsupported(call->run->err, "'sort' by several attributes");
    jinja_items all;
    ESP_TRY(jinja_scan(call->run, path.kind == JINJA_STRING ? path.str.len : 0));
    ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    return sorted(call->run, all, path, call->arg[1], call->arg[0], out);
}

static esp_status filter_dictsort(const jinja_call *call, jinja_value *out) {
    if (call->self.kind != JINJA_DICT)
        return jinja_misuse(call->run, "take the items of", call->self);
    esp_str by = ESP_STR("key");
    ESP_TRY(esp_jinja_string_arg(call, call->arg[1], &by));
    bool by_value = esp_str_equal(by, ESP_STR("value"));
    if (!by_value && !esp_str_equal(by, ESP_STR("key")))
        return jinja_fail(call->run, "'dictsort' sorts by 'key' or by 'value'");
    jinja_items pairs;
    ESP_TRY(esp_jinja_dict_pairs(call->run, call->self.dict, &pairs));
    return sorted(call->run, pairs, jinja_int(by_value), call->arg[0], call->arg[2], out);
}

static jinja_value take_argument(jinja_args *args) {
    if (!args->positional.len) return (jinja_value){JINJA_ABSENT};
    args->positional.len--;
    return *args->positional.items++;
}

/* Applies the filter or test that the first argument names, passing it the other arguments. */
static esp_status apply_named(const jinja_call *call, bool test, jinja_value v, jinja_args args,
                              jinja_value *out) {
    jinja_run *run = call->run;
    esp_str name = ESP_STR("");
    ESP_TRY(esp_jinja_string_arg(call, take_argument(&args), &name));
    const jinja_builtin *builtin = test ? esp_jinja_find_test(name) : esp_jinja_find_filter(name);
    if (!builtin)
        return jinja_unsupported(run->err, "the %s '%.*s'", test ? "test" : "filter",
                                 ESP_STR_BRIEF(name));
    if (run->calls == ESP_MAX_NESTING) return jinja_too_deep(run->err); /* map('map', ...) */
    run->calls++;
    esp_status status = esp_jinja_call(run, builtin, v, &args, out);
    run->calls--;
    return status;
}

static esp_status map_attribute(const jinja_call *call, jinja_value v, jinja_value *out) {
    const jinja_dict *named = &call->args->named;
    jinja_value *path, *fallback;
    ESP_TRY(esp_jinja_dict_find(call->run, named, jinja_string(ESP_STR("attribute")), &path));
    ESP_TRY(esp_jinja_dict_find(call->run, named, jinja_string(ESP_STR("default")), &fallback));
    if (!path || named->len > (fallback ? 2 : 1))
        return jinja_fail(call->run, "'map' takes a filter's name, or an attribute and a default");
    return follow(call->run, v, *path, fallback ? *fallback : jinja_none(), out);
}

static esp_status filter_map(const jinja_call *call, jinja_value *out) {
    jinja_items all = {0};
    if (esp_jinja_truth(call->self)) ESP_TRY(esp_jinja_iterate(call->run, call->self, &all));
    jinja_value *items;
    JINJA_ALLOC(call->run, items, all.len);
    for (size_t i = 0; i < all.len; i++)
        ESP_TRY(call->args->positional.len
                    ? apply_named(call, false, all.items[i], *call->args, &items[i])
                    : map_attribute(call, all.items[i], &items[i]));
    return esp_jinja_generator(call->run, (jinja_items){items, all.len}, out);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

/* select, reject, selectattr and rejectattr. */
static esp_status filter_select(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    bool rejects = call->builtin->variant & REJECTS;
    jinja_items all = {0};
    if (esp_jinja_truth(call->self)) ESP_TRY(esp_jinja_iterate(run, call->self, &all));
    jinja_args args = *call->args;
    jinja_value path = call->builtin->variant & BY_ATTRIBUTE ? take_argument(&args) : jinja_none();
    if (all.len && path.kind == JINJA_ABSENT)
        return jinja_fail(run, "too few arguments for '%s'", call->builtin->name);
    jinja_values kept = {0};
    for (size_t i = 0; i < all.len; i++) {
        jinja_value v;
        ESP_TRY(follow(run, all.items[i], path, jinja_none(), &v));
        if (args.positional.len) ESP_TRY(apply_named(call, true, v, args, &v));
        if (esp_jinja_truth(v) != rejects) JINJA_PUSH(run, kept, all.items[i]);
    }
    return esp_jinja_generator(run, (jinja_items){kept.items, kept.len}, out);
}

static const jinja_builtin filters[] = {
    {"count", filter_length},
    {"dictsort", filter_dictsort, {"case_sensitive", "by", "reverse"}},
    {"first", filter_first},
    {"items", filter_items},
    {"join", filter_join, {"d", "attribute"}},
    {"last", filter_last},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map, .variadic = true},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, 0, JINJA_GREATER},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, 0, JINJA_LESS},
    {"reject", filter_select, .variant = REJECTS, .variadic = true},
    {"rejectattr", filter_select, .variant = REJECTS | BY_ATTRIBUTE, .variadic = true},
    {"reverse", filter_reverse},
    {"select", filter_select, .variadic = true},
    {"selectattr", filter_select, .variant = BY_ATTRIBUTE, .variadic = true},
    {"sort", filter_sort, {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, {"attribute", "start"}},
    {"unique", filter_unique, {"case_sensitive", "attribute"}},
};

const jinja_builtin *esp_jinja_find_sequence_filter(esp_str name) {
    return esp_jinja_find_builtin(filters, ESP_COUNT(filters), name);
}
