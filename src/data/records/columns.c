#include "data/records/columns.h"

#include "data/records/dialects.h"

#include <math.h>

enum {
    MAIN = 1,     /* a header has at least one of these */
    NESTED = 2,   /* a list or an object, if it starts as one */
    CHAT = 4,     /* text, or else messages or an episode */
    TEXTS = 8,    /* text, or else a list of texts */
    KEYWORD = 16, /* in any letter case */
    /* These three hold in an episode or a sub-task. */
    NUMBER = 32,
    BOOLEAN = 64,
    LEARNED = 128, /* so a table's cell that is neither is refused */
};

static const struct {
    const char *name;
    int holds;
} columns[] = {
    /* clang-format off */
    {"text", MAIN}, {"question", MAIN}, {"query", MAIN}, {"content", MAIN}, {"instruction", MAIN},
    {"input", MAIN}, {"output", MAIN}, {"puzzles", MAIN}, {"rank", MAIN},
    {"prompt", MAIN | CHAT}, {"completion", MAIN | CHAT}, {"message", CHAT}, {"conversation", CHAT},
    {"chosen", MAIN | CHAT | TEXTS}, {"rejected", MAIN | CHAT | TEXTS},
    {"answer", MAIN | TEXTS}, {"context", TEXTS},
    {"messages", MAIN | NESTED}, {"conversations", MAIN | NESTED}, {"ids", MAIN | NESTED},
    {"history", NESTED}, {"tools", NESTED}, {"prompts", NESTED},
    {"answers", NESTED}, {"relevant", NESTED}, {"evidence", NESTED}, {"metadata", NESTED},
    {"options", NESTED}, {"facts", NESTED}, {"ground_truth", NESTED}, {"extra_info", NESTED},
    {"test_list", NESTED}, {"test_imports", NESTED},
    {"subgoals", MAIN | NESTED}, {"subgoals_1", NESTED}, {"additional_info", NESTED},
    {"turns", MAIN | NESTED}, {"episode", NESTED}, {"thoughts", NESTED}, {"subtasks", NESTED},
    {"other_attempts", NESTED},
    {"version", NUMBER}, {"task", NUMBER}, {"seed", NUMBER}, {"step", NUMBER}, {"steps", NUMBER},
    {"reward", NUMBER | LEARNED}, {"progress", NUMBER | LEARNED}, {"success", BOOLEAN | LEARNED},
    {"attempt", NUMBER}, {"misread", NUMBER},
    {"tokens_read", NUMBER}, {"tokens_sampled", NUMBER}, {"simulated_steps", NUMBER},
    {"evaluations", NUMBER},
    {"dialogue", BOOLEAN}, {"forfeited", BOOLEAN}, {"planned", BOOLEAN}, {"scattered", BOOLEAN},
    {"split", KEYWORD}, {"end", KEYWORD},
    /* clang-format on */
};

static int holds(esp_str name) {
    for (size_t i = 0; i < ESP_COUNT(columns); i++)
        if (esp_caseless_equal(name, esp_cstr(columns[i].name))) return columns[i].holds;
    return 0;
}

bool esp_column_is_main(esp_str name) { return holds(name) & MAIN; }

static char folded(char c) { return (char)(c == ' ' ? '_' : esp_lower(c)); }

char *esp_column_name(esp_arena *arena, esp_str written) {
    char *name = esp_strdup(arena, written);
    for (char *c = name; c && *c; c++) *c = folded(*c);
    return name;
}

bool esp_column_is_named(esp_str written, esp_str name) {
    if (written.len != name.len) return false;
    for (size_t i = 0; i < name.len; i++)
        if (folded(written.ptr[i]) != name.ptr[i]) return false;
    return true;
}

esp_status esp_member_set(json_object *object, const char *key, json_object *value,
                          esp_error *err) {
    if (value && !json_object_object_add(object, key, value)) return ESP_OK;
    json_object_put(value);
    return esp_no_memory(err);
}

/* Takes the mark, and the space after it. */
static bool take(esp_str *text, const char *mark) {
    if (!esp_str_starts(*text, esp_cstr(mark))) return false;
    *text = esp_str_trim(esp_str_from(*text, strlen(mark)));
    return true;
}

static bool take_quote(esp_str *text) { return take(text, "\"") || take(text, "'"); }

/* Takes all up to the value of the next member of that name. */
static bool take_key(esp_str *cell, const char *key) {
    for (size_t at; (at = esp_str_find(*cell, esp_cstr(key), 0)) != ESP_NOT_FOUND;) {
        *cell = esp_str_from(*cell, at + strlen(key));
        if (take_quote(cell) && take(cell, ":")) return true;
    }
    return false;
}

static bool has_key(esp_str cell, const char *key) { return take_key(&cell, key); }

/* Whether some member "from" names one who speaks in ShareGPT's chats. */
static bool names_speaker(esp_str cell) {
    while (take_key(&cell, "from")) {
        if (!take_quote(&cell)) continue;
        size_t len = 0;
        while (len < cell.len && cell.ptr[len] != '"' && cell.ptr[len] != '\'') len++;
        if (esp_dialect_role(esp_str_slice(cell, 0, len))) return true;
    }
    return false;
}

/* Whether a cell is meant as more than text, be it in JSON or in Python's notation. */
static bool is_nested(esp_str cell, int kinds) {
    const bool is_list = take(&cell, "["), has_object = take(&cell, "{");
    const bool is_closed = is_list && esp_str_ends(cell, ESP_STR("]"));
    if (kinds & NESTED) return has_object || is_closed;
    if (!has_object) return kinds & TEXTS && is_closed && take_quote(&cell);
    return kinds & CHAT && ((has_key(cell, "role") && has_key(cell, "content")) ||
                            (names_speaker(cell) && has_key(cell, "value")) ||
                            (has_key(cell, "turns") && has_key(cell, "observation")));
}

esp_status esp_column_add(esp_arena *arena, json_object *record, const char *name, esp_str cell,
                          esp_error *err) {
    json_object *value;
    if (!is_nested(esp_str_trim(cell), holds(esp_cstr(name))))
        return esp_member_set(record, name, json_object_new_string_len(cell.ptr, (int)cell.len),
                              err);
    ESP_TRY_AT(esp_json_parse(arena, cell, &value, err), err,
               "write a list or an object in JSON, as json.dumps does");
    return esp_member_set(record, name, json_object_get(value), err);
}

static esp_status read_scalar(esp_arena *arena, json_object *record, const char *name, int kinds,
                              esp_error *err) {
    const esp_str cell = esp_str_trim(esp_json_str(esp_json_get(record, name)));
    json_object *number = NULL;
    if (!cell.len) return ESP_OK;
    if (kinds & KEYWORD) {
        const char *word = esp_column_name(arena, cell);
        return esp_member_set(record, name, word ? json_object_new_string(word) : NULL, err);
    }
    const bool is_true =
        esp_caseless_equal(cell, ESP_STR("true")) || esp_caseless_equal(cell, ESP_STR("1"));
    if (kinds & BOOLEAN && (is_true || esp_caseless_equal(cell, ESP_STR("false")) ||
                            esp_caseless_equal(cell, ESP_STR("0"))))
        return esp_member_set(record, name, json_object_new_boolean(is_true), err);
    ESP_NEED(!(kinds & NUMBER) || esp_json_parse(arena, cell, &number, err) != ESP_ERR_MEMORY);
    if (esp_json_is_number(number) && isfinite(json_object_get_double(number)))
        return esp_member_set(record, name, json_object_get(number), err);
    if (!(kinds & LEARNED)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be %s, not \"%.*s\"", name,
                    kinds & NUMBER ? "a number such as 1234.5" : "true or false",
                    ESP_STR_BRIEF(cell));
}

esp_status esp_columns_settle(esp_arena *arena, json_object *record, bool is_row, esp_error *err) {
    const bool is_episode = json_object_is_type(esp_json_get(record, "turns"), json_type_array) ||
                            json_object_is_type(esp_json_get(record, "episode"), json_type_object);
    if (!is_episode) return is_row ? read_scalar(arena, record, "split", KEYWORD, err) : ESP_OK;
    const int kept =
        is_row ? ~0 : ~LEARNED; /* other programs' JSON may have its own use for a name */
    for (size_t i = 0; i < ESP_COUNT(columns); i++)
        if (columns[i].holds & (NUMBER | BOOLEAN | KEYWORD))
            ESP_TRY(read_scalar(arena, record, columns[i].name, columns[i].holds & kept, err));
    const json_object *turns = esp_json_get(record, "turns");
    for (size_t i = 0; i < esp_json_len(turns); i++) {
        ESP_TRY(read_scalar(arena, json_object_array_get_idx(turns, i), "reward", NUMBER, err));
        ESP_TRY(read_scalar(arena, json_object_array_get_idx(turns, i), "progress", NUMBER, err));
    }
    return ESP_OK;
}
