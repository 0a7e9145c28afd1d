/* Methods of strings, mappings, lists and loops. */
#include "text/jinja/builtins.h"

#include "text/jinja/chars.h"
#include "text/jinja/eval.h"
#include "text/jinja/format.h"

/* Markup's own versions of these escape their arguments or mark their pieces. */
static esp_status refuse_markup(const jinja_call *call) {
    if (!call->self.markup) return ESP_OK;
    return jinja_unsupported(call->run->err, "'%s' on a string marked safe", call->builtin->name);
}

esp_status esp_jinja_method_strip(const jinja_call *call, jinja_value *out) {
    esp_str set = {0}, s = call->self.str;
    bool has_set = jinja_is_given(call->arg[0]);
    if (has_set) ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &set));
    ESP_TRY(jinja_scan(call->run, s.len * (1 + set.len / JINJA_BYTES_PER_STEP)));
    *out =
        jinja_string(esp_jinja_strip(s, has_set ? &set : NULL, (jinja_side)call->builtin->variant));
    out->markup = call->self.markup;
    return ESP_OK;
}

esp_status esp_jinja_method_case(const jinja_call *call, jinja_value *out) {
    jinja_case wanted = (jinja_case)call->builtin->variant;
    esp_buf b = {call->run->arena};
    ESP_TRY(esp_jinja_write_case(call->run, &b, call->self.str, wanted));
    ESP_TRY(esp_jinja_finish(call->run, &b, out));
    out->markup = call->self.markup && wanted != JINJA_TITLE_WORDS;
    return ESP_OK;
}

esp_status esp_jinja_method_replace(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    esp_str s = call->self.str, old = {0}, new = {0};
    int64_t limit = -1;
    ESP_TRY(refuse_markup(call));
    ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &old));
    ESP_TRY(esp_jinja_string_arg(call, call->arg[1], &new));
    ESP_TRY(esp_jinja_int_arg(call, call->arg[2], &limit));
    ESP_TRY(jinja_scan(run, s.len));
    esp_buf b = {run->arena};
    size_t copied = 0, from = 0, at;
    for (int64_t n = 0; n != limit && (at = esp_str_find(s, old, from)) != ESP_NOT_FOUND; n++) {
        ESP_TRY(jinja_step(run, 1));
        esp_jinja_write(run, &b, esp_str_slice(s, copied, at));
        esp_jinja_write(run, &b, new);
        copied = at + old.len;
        from = old.len ? copied : esp_jinja_char_end(s, at); /* "" matches between characters */
    }
    esp_jinja_write(run, &b, esp_str_from(s, copied));
    return esp_jinja_finish(run, &b, out);
}

/* startswith and endswith. */
static esp_status string_has_affix(const jinja_call *call, jinja_value *out) {
    if (call->arg[1].kind != JINJA_ABSENT)
        return jinja_unsupported(call->run->err, "'%s' with a position", call->builtin->name);
    jinja_items affixes =
        call->arg[0].kind == JINJA_TUPLE ? call->arg[0].list : (jinja_items){call->arg, 1};
    bool found = false;
    for (size_t i = 0; i < affixes.len && !found; i++) {
        esp_str affix = {0};
        ESP_TRY(esp_jinja_string_arg(call, affixes.items[i], &affix));
        ESP_TRY(jinja_scan(call->run, affix.len));
        found = call->builtin->variant == JINJA_LEFT ? esp_str_starts(call->self.str, affix)
                                                     : esp_str_ends(call->self.str, affix);
    }
    *out = jinja_bool(found);
    return ESP_OK;
}

/* removeprefix and removesuffix. */
static esp_status string_remove_affix(const jinja_call *call, jinja_value *out) {
    esp_str s = call->self.str, affix = {0};
    ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &affix));
    if (call->builtin->variant == JINJA_LEFT && esp_str_starts(s, affix))
        s = esp_str_from(s, affix.len);
    if (call->builtin->variant == JINJA_RIGHT && esp_str_ends(s, affix)) s.len -= affix.len;
    *out = jinja_string(s);
    out->markup = call->self.markup;
    return jinja_scan(call->run, affix.len);
}

static esp_status search(jinja_run *run, esp_str s, esp_str needle, jinja_side side, size_t *out) {
    if (side == JINJA_LEFT) {
        *out = esp_str_find(s, needle, 0);
        return jinja_scan(run, ESP_MIN(*out, s.len) + ESP_MIN(needle.len, s.len));
    }
    /* Going backward, each place may cost the needle's whole length. */
    for (size_t end = s.len + 1; end-- > needle.len;) {
        ESP_TRY(jinja_step(run, (end % 16 == 0) + needle.len / JINJA_BYTES_PER_STEP));
        *out = end - needle.len;
        if (esp_str_ends(esp_str_slice(s, 0, end), needle)) return ESP_OK;
    }
    *out = ESP_NOT_FOUND;
    return ESP_OK;
}

/* find and rfind. */
static esp_status string_find(const jinja_call *call, jinja_value *out) {
    if (call->arg[1].kind != JINJA_ABSENT)
        return jinja_unsupported(call->run->err, "'%s' with a position", call->builtin->name);
    esp_str s = call->self.str, needle = {0};
    size_t at;
    ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &needle));
    ESP_TRY(search(call->run, s, needle, (jinja_side)call->builtin->variant, &at));
    *out = jinja_int(at == ESP_NOT_FOUND ? -1
                                         : (int64_t)esp_jinja_char_count(esp_str_slice(s, 0, at)));
    return jinja_scan(call->run, s.len);
}

static esp_status string_count(const jinja_call *call, jinja_value *out) {
    if (call->arg[1].kind != JINJA_ABSENT)
        return jinja_unsupported(call->run->err, "'count' with a position");
    esp_str s = call->self.str, needle = {0};
    ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &needle));
    *out = jinja_int(0);
    for (size_t at = 0; (at = esp_str_find(s, needle, at)) != ESP_NOT_FOUND; out->integer++) {
        ESP_TRY(jinja_step(call->run, 1));
        at = needle.len ? at + needle.len : esp_jinja_char_end(s, at);
    }
    return jinja_scan(call->run, s.len);
}

/* Where the first white space from one side starts, and its length; ESP_NOT_FOUND if none. */
static size_t find_space(esp_str s, jinja_side side, size_t *len) {
    for (size_t at = side == JINJA_LEFT ? 0 : s.len; side == JINJA_LEFT ? at < s.len : at > 0;) {
        size_t from = at;
        int32_t code =
            side == JINJA_LEFT ? esp_jinja_decode(s, &at) : esp_jinja_decode_back(s, &at);
        *len = ESP_MAX(from, at) - ESP_MIN(from, at);
        if (esp_jinja_is_space(code)) return ESP_MIN(from, at);
    }
    return ESP_NOT_FOUND;
}

/* split and rsplit. */
static esp_status string_split(const jinja_call *call, jinja_value *out) {
    jinja_run *run = call->run;
    jinja_side side = (jinja_side)call->builtin->variant;
    bool on_space = !jinja_is_given(call->arg[0]);
    esp_str rest = call->self.str, separator = {0};
    int64_t limit = -1;
    ESP_TRY(refuse_markup(call));
    if (!on_space) ESP_TRY(esp_jinja_string_arg(call, call->arg[0], &separator));
    if (!on_space && !separator.len) return jinja_fail(run, "cannot split on an empty string");
    ESP_TRY(esp_jinja_int_arg(call, call->arg[1], &limit));
    ESP_TRY(jinja_scan(run, rest.len));
    jinja_values parts = {0};
    for (;;) {
        if (on_space) rest = esp_jinja_strip(rest, NULL, side);
        if ((int64_t)parts.len == limit) break;
        size_t at, len = separator.len;
        if (on_space)
            at = find_space(rest, side, &len);
        else
            ESP_TRY(search(run, rest, separator, side, &at));
        if (at == ESP_NOT_FOUND) break;
        esp_str before = esp_str_slice(rest, 0, at), after = esp_str_from(rest, at + len);
        JINJA_PUSH(run, parts, jinja_string(side == JINJA_LEFT ? before : after));
        rest = side == JINJA_LEFT ? after : before;
    }
    if (rest.len || !on_space) JINJA_PUSH(run, parts, jinja_string(rest));
    *out = jinja_sequence(JINJA_LIST, parts.items, parts.len);
    if (side == JINJA_LEFT) return ESP_OK;
    const jinja_value backward[] = {jinja_none(), jinja_none(), jinja_int(-1)};
    return esp_jinja_slice(run, *out, backward, out);
}

static esp_status string_splitlines(const jinja_call *call, jinja_value *out) {
    ESP_TRY(refuse_markup(call));
    jinja_values lines = {0};
    int64_t keep_ends = 0;
    ESP_TRY(esp_jinja_int_arg(call, call->arg[0], &keep_ends));
    for (esp_str rest = call->self.str; rest.len;)
        JINJA_PUSH(call->run, lines, jinja_string(esp_jinja_take_line(&rest, keep_ends)));
    *out = jinja_sequence(JINJA_LIST, lines.items, lines.len);
    return jinja_scan(call->run, call->self.str.len);
}

static esp_status string_join(const jinja_call *call, jinja_value *out) {
    jinja_items parts;
    ESP_TRY(refuse_markup(call));
    ESP_TRY(esp_jinja_iterate(call->run, call->arg[0], &parts));
    ESP_TRY(jinja_step(call->run, parts.len));
    esp_buf b = {call->run->arena};
    for (size_t i = 0; i < parts.len; i++) {
        esp_str part = {0};
        ESP_TRY(esp_jinja_string_arg(call, parts.items[i], &part));
        if (i) esp_jinja_write(call->run, &b, call->self.str);
        esp_jinja_write(call->run, &b, part);
    }
    return esp_jinja_finish(call->run, &b, out);
}

static esp_status string_format(const jinja_call *call, jinja_value *out) {
    ESP_TRY(refuse_markup(call));
    ESP_TRY(jinja_scan(call->run, 4 * call->self.str.len));
    return esp_jinja_format_braces(call->run, call->self.str, call->args, out);
}

static const jinja_builtin string_methods[] = {
    {"capitalize", esp_jinja_method_case, .variant = JINJA_CAPITALIZE},
    {"count", string_count, {"", "", ""}, 1},
    {"endswith", string_has_affix, {"", "", ""}, 1, JINJA_RIGHT},
    {"find", string_find, {"", "", ""}, 1, JINJA_LEFT},
    {"format", string_format, .variadic = true},
    {"join", string_join, {""}, 1},
    {"lower", esp_jinja_method_case, .variant = JINJA_LOWER},
    {"lstrip", esp_jinja_method_strip, {""}, 0, JINJA_LEFT},
    {"removeprefix", string_remove_affix, {""}, 1, JINJA_LEFT},
    {"removesuffix", string_remove_affix, {""}, 1, JINJA_RIGHT},
    {"replace", esp_jinja_method_replace, {"", "", ""}, 2},
    {"rfind", string_find, {"", "", ""}, 1, JINJA_RIGHT},
    {"rsplit", string_split, {"sep", "maxsplit"}, 0, JINJA_RIGHT},
    {"rstrip", esp_jinja_method_strip, {""}, 0, JINJA_RIGHT},
    {"split", string_split, {"sep", "maxsplit"}, 0, JINJA_LEFT},
    {"splitlines", string_splitlines, {"keepends"}},
    {"startswith", string_has_affix, {"", "", ""}, 1, JINJA_LEFT},
    {"strip", esp_jinja_method_strip, {""}, 0, JINJA_BOTH},
    {"title", esp_jinja_method_case, .variant = JINJA_TITLE},
    {"upper", esp_jinja_method_case, .variant = JINJA_UPPER},
    /* clang-format off */
    {"casefold"}, {"center"}, {"encode"}, {"expandtabs"}, {"format_map"}, {"index"}, {"isalnum"},
    {"isalpha"}, {"isascii"}, {"isdecimal"}, {"isdigit"}, {"isidentifier"}, {"islower"},
    {"isnumeric"}, {"isprintable"}, {"isspace"}, {"istitle"}, {"isupper"}, {"ljust"}, {"maketrans"},
    {"partition"}, {"rindex"}, {"rjust"}, {"rpartition"}, {"swapcase"}, {"translate"}, {"zfill"},
    /* clang-format on */
};

static esp_status dict_get(const jinja_call *call, jinja_value *out) {
    jinja_value *found;
    ESP_TRY(esp_jinja_check_key(call->run, call->arg[0]));
    ESP_TRY(esp_jinja_dict_find(call->run, call->self.dict, call->arg[0], &found));
    *out = found ? *found : call->arg[1].kind == JINJA_ABSENT ? jinja_none() : call->arg[1];
    return ESP_OK;
}

static esp_status dict_items(const jinja_call *call, jinja_value *out) {
    *out = (jinja_value){JINJA_VIEW};
    return esp_jinja_dict_pairs(call->run, call->self.dict, &out->list);
}

static esp_status dict_keys(const jinja_call *call, jinja_value *out) {
    *out = (jinja_value){JINJA_VIEW};
    return esp_jinja_iterate(call->run, call->self, &out->list);
}

static esp_status dict_values(const jinja_call *call, jinja_value *out) {
    const jinja_dict *dict = call->self.dict;
    jinja_value *values;
    JINJA_ALLOC(call->run, values, dict->len);
    for (size_t i = 0; i < dict->len; i++) values[i] = dict->items[i].value;
    *out = jinja_sequence(JINJA_VIEW, values, dict->len);
    return ESP_OK;
}

/* Lists and mappings never change, so each is its own copy. */
static esp_status copy(const jinja_call *call, jinja_value *out) {
    *out = call->self;
    return ESP_OK;
}

static const jinja_builtin dict_methods[] = {
    {"copy", copy},
    {"get", dict_get, {"", ""}, 1},
    {"items", dict_items},
    {"keys", dict_keys},
    {"values", dict_values},
    {"fromkeys"},
    {"clear", .variant = JINJA_MUTATES},
    {"pop", .variant = JINJA_MUTATES},
    {"popitem", .variant = JINJA_MUTATES},
    {"setdefault", .variant = JINJA_MUTATES},
    {"update", .variant = JINJA_MUTATES},
};

static esp_status sequence_count(const jinja_call *call, jinja_value *out) {
    *out = jinja_int(0);
    for (size_t i = 0; i < call->self.list.len; i++) {
        bool same;
        ESP_TRY(esp_jinja_equal(call->run, call->self.list.items[i], call->arg[0], &same));
        out->integer += same;
    }
    return ESP_OK;
}

static esp_status sequence_index(const jinja_call *call, jinja_value *out) {
    if (call->arg[1].kind != JINJA_ABSENT)
        return jinja_unsupported(call->run->err, "'index' with a position");
    for (size_t i = 0; i < call->self.list.len; i++) {
        bool same;
        ESP_TRY(esp_jinja_equal(call->run, call->self.list.items[i], call->arg[0], &same));
        *out = jinja_int((int64_t)i);
        if (same) return ESP_OK;
    }
    return jinja_fail(call->run, "'index' did not find the item");
}

/* A list's other methods change it, so the sandbox leaves them undefined. */
static const jinja_builtin sequence_methods[] = {
    {"count", sequence_count, {""}, 1},
    {"index", sequence_index, {"", "", ""}, 1},
    {"copy", copy}, /* last, as only a list has it */
};

static const jinja_builtin number_methods[] = {
    {"denominator", .variant = JINJA_PROPERTY},
    {"imag", .variant = JINJA_PROPERTY},
    {"numerator", .variant = JINJA_PROPERTY},
    {"real", .variant = JINJA_PROPERTY},
    {"bit_length"},
    {"is_integer"},
};

static const jinja_builtin loop_methods[] = {
    {"changed", esp_jinja_loop_changed, .variadic = true},
    {"cycle", esp_jinja_loop_cycle, .variadic = true},
};

const jinja_builtin *esp_jinja_find_method(jinja_value self, esp_str name) {
    if (self.kind == JINJA_DICT)
        return esp_jinja_find_builtin(dict_methods, ESP_COUNT(dict_methods), name);
    if (self.kind == JINJA_STRING)
        return esp_jinja_find_builtin(string_methods, ESP_COUNT(string_methods), name);
    if (self.kind == JINJA_LOOP)
        return esp_jinja_find_builtin(loop_methods, ESP_COUNT(loop_methods), name);
    if (jinja_is_indexed(self))
        return esp_jinja_find_builtin(
            sequence_methods, ESP_COUNT(sequence_methods) - (self.kind != JINJA_LIST), name);
    if (jinja_is_number(self))
        return esp_jinja_find_builtin(number_methods, ESP_COUNT(number_methods), name);
    return NULL;
}
