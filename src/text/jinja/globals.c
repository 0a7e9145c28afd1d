/* The functions that a template calls by name. */
#include "text/jinja/builtins.h"

#include "text/jinja/print.h"

enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */

static esp_status global_range(const jinja_call *call, jinja_value *out) {
    int64_t start = 0, stop = 0, step = 1;
    ESP_TRY(
        esp_jinja_int_arg(call, call->arg[0], call->arg[1].kind == JINJA_ABSENT ? &stop : &start));
    ESP_TRY(esp_jinja_int_arg(call, call->arg[1], &stop));
    ESP_TRY(esp_jinja_int_arg(call, call->arg[2], &step));
    if (step == 0) return jinja_fail(call->run, "a range's step cannot be zero");
    /* Unsigned, since the distance between two integers may not fit in one. */
    uint64_t span = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t count = (step > 0 ? start < stop : start > stop) ? (span - 1) / stride + 1 : 0;
    if (count > MAX_RANGE) return jinja_over_limit(call->run->err, "100,000 items in a range");
    ESP_TRY(jinja_step(call->run, 4 * count));
    jinja_value *items;
    JINJA_ALLOC(call->run, items, count);
    for (size_t i = 0; i < count; i++)
        items[i] = jinja_int(i ? items[i - 1].integer + step : start);
    *out = jinja_sequence(JINJA_RANGE, items, count);
    return ESP_OK;
}

static esp_status add_entries(jinja_run *run, jinja_dict *dict, const jinja_dict *from) {
    for (size_t i = 0; i < from->len; i++)
        ESP_TRY(esp_jinja_dict_set(run, dict, from->items[i].key, from->items[i].value));
    return ESP_OK;
}

static esp_status add_pairs(jinja_run *run, jinja_dict *dict, jinja_value from) {
    if (from.kind == JINJA_DICT) return add_entries(run, dict, from.dict);
    if (from.kind == JINJA_UNDEFINED) return jinja_misuse(run, "make a mapping of", from);
    jinja_items pairs, pair;
    ESP_TRY(esp_jinja_iterate(run, from, &pairs));
    for (size_t i = 0; i < pairs.len; i++) {
        ESP_TRY(esp_jinja_iterate(run, pairs.items[i], &pair));
        if (pair.len != 2) return jinja_fail(run, "a mapping is made of pairs");
        ESP_TRY(jinja_step(run, 1));
        ESP_TRY(esp_jinja_dict_set(run, dict, pair.items[0], pair.items[1]));
    }
    return ESP_OK;
}

/* dict() and namespace(). */
static esp_status global_dict(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    jinja_items given = call->args->positional;
    if (given.len > 1) return jinja_fail(run, "too many arguments for '%s'", call->builtin->name);
    ESP_TRY(esp_jinja_new_dict(run, out));
    if (given.len) ESP_TRY(add_pairs(run, out->dict, given.items[0]));
    ESP_TRY(add_entries(run, out->dict, &call->args->named));
    out->kind = (jinja_kind)call->builtin->variant;
    for (size_t i = 0; out->kind == JINJA_NAMESPACE && i < out->dict->len; i++) {
        jinja_value key = out->dict->items[i].key;
        if (key.kind == JINJA_STRING && esp_str_starts(key.str, ESP_STR("_")))
            return jinja_fail(run, "a namespace's field cannot start with an underscore");
    }
    return ESP_OK;
}

static esp_status global_raise(const jinja_call *call, jinja_value *out) {
    ESP_TRY(esp_jinja_to_string(call->run, call->arg[0], out));
    return jinja_fail(call->run, "the template refuses this chat: %.*s",
                      (int)ESP_MIN(out->str.len, 600), out->str.ptr);
}

/* The date is fixed so that runs repeat: midnight on 26 July 2024, which Llama 3.1 has built in. */
static const char *date_field(char directive) {
    static const char *const fields[128] = {
        ['a'] = "Fri",
        ['A'] = "Friday",
        ['b'] = "Jul",
        ['B'] = "July",
        ['h'] = "Jul",
        ['d'] = "26",
        ['e'] = "26",
        ['m'] = "07",
        ['y'] = "24",
        ['Y'] = "2024",
        ['j'] = "208",
        ['u'] = "5",
        ['w'] = "5",
        ['H'] = "00",
        ['I'] = "12",
        ['M'] = "00",
        ['S'] = "00",
        ['f'] = "000000",
        ['p'] = "AM",
        ['z'] = "",
        ['Z'] = "",
        ['D'] = "07/26/24",
        ['x'] = "07/26/24",
        ['F'] = "2024-07-26",
        ['R'] = "00:00",
        ['T'] = "00:00:00",
        ['X'] = "00:00:00",
        ['%'] = "%",
        ['c'] = "Fri Jul 26 00:00:00 2024",
    };
    return (unsigned char)directive < ESP_COUNT(fields) ? fields[(unsigned char)directive] : NULL;
}

static esp_status global_strftime(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    esp_str rest = {0};
    ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &rest));
    ESP_TRY(jinja_scan(run, rest.len));
    esp_buf b = {run->arena};
    for (size_t at; (at = esp_str_find(rest, ESP_STR("%"), 0)) != ESP_NOT_FOUND;) {
        esp_jinja_write(run, &b, esp_str_slice(rest, 0, at));
        rest = esp_str_from(rest, at);
        bool unpadded = esp_str_starts(rest, ESP_STR("%-"));
        size_t len = unpadded ? 3 : 2;
        const char *field = len <= rest.len ? date_field(rest.ptr[len - 1]) : NULL;
        if (!field)
            return jinja_unsupported(run->err, "the date format %.*s", (int)ESP_MIN(len, rest.len),
                                     rest.ptr);
        jinja_write_text(run, &b, field + (unpadded && strlen(field) == 2 && field[0] == '0'));
        rest = esp_str_from(rest, len);
    }
    esp_jinja_write(run, &b, rest);
    return esp_jinja_finish(run, &b, out);
}

static const jinja_builtin globals[] = {
    {"dict", global_dict, .variant = JINJA_DICT, .variadic = true},
    {"namespace", global_dict, .variant = JINJA_NAMESPACE, .variadic = true},
    {"raise_exception", global_raise, {"message"}, 1},
    {"range", global_range, {"", "", ""}, 1},
    {"strftime_now", global_strftime, {"format"}, 1},
    {"cycler"},
    {"joiner"},
    {"lipsum"},
};

const jinja_builtin *esp_jinja_find_global(esp_str name) {
    return esp_jinja_find_builtin(globals, ESP_COUNT(globals), name);
}
