/* The vocabulary and the merges are nearly all of a tokenizer.json, and are scanned here in place:
 * json-c would be several times slower, and cuts a token at a NUL. It gets the rest. */
#include "text/tokenizer/document.h"

#include "base/file.h"
#include "text/tokenizer/chars.h"

#include <stdlib.h>

#define MAX_FILE ((size_t)512 << 20)

typedef struct {
    esp_arena *arena;
    const char *at, *end; /* *end is NUL */
    esp_buf unescaped;
} scanner;

static char peek(scanner *s) {
    while (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t') s->at++;
    return *s->at;
}

static bool take(scanner *s, char c) {
    if (peek(s) != c) return false;
    s->at++;
    return true;
}

/* Reads \uXXXX; -1 if that is not what follows. */
static int32_t take_code_unit(scanner *s) {
    char digits[5] = {0};
    if (s->at[0] != '\\' || s->at[1] != 'u') return -1;
    for (int i = 0; i < 4; i++) {
        digits[i] = s->at[2 + i];
        if (!esp_is_hex(digits[i])) return -1;
    }
    s->at += 6;
    return (int32_t)strtol(digits, NULL, 16);
}

static bool take_escape(scanner *s) {
    static const char names[] = "\"\\/bfnrt", values[] = "\"\\/\b\f\n\r\t";
    const char *name = s->at[1] ? strchr(names, s->at[1]) : NULL;
    if (name) {
        esp_buf_char(&s->unescaped, values[name - names]);
        s->at += 2;
        return true;
    }
    int32_t code = take_code_unit(s);
    if (code < 0 || (code >= 0xDC00 && code < 0xE000)) return false;
    if (code >= 0xD800 && code < 0xDC00) {
        int32_t low = take_code_unit(s);
        if (low < 0xDC00 || low >= 0xE000) return false;
        code = 0x10000 + (code - 0xD800) * 0x400 + (low - 0xDC00);
    }
    esp_char_add(&s->unescaped, code);
    return true;
}

static bool take_string(scanner *s, esp_str *out) {
    if (!take(s, '"')) return false;
    const char *start = s->at;
    while (*s->at && *s->at != '"' && *s->at != '\\') s->at++;
    *out = (esp_str){start, (size_t)(s->at - start)};
    if (*s->at != '\\') return take(s, '"');

    /* A buffer that grows leaves its old storage in the arena, so earlier strings stay valid. */
    size_t first = s->unescaped.len;
    esp_buf_add(&s->unescaped, *out);
    while (*s->at && *s->at != '"') {
        if (*s->at != '\\')
            esp_buf_char(&s->unescaped, *s->at++);
        else if (!take_escape(s))
            return false;
    }
    if (s->unescaped.failed) return false;
    *out = (esp_str){s->unescaped.ptr + first, s->unescaped.len - first};
    return take(s, '"');
}

static bool take_id(scanner *s, int32_t *id) {
    if (!esp_is_digit(peek(s))) return false;
    for (*id = 0; esp_is_digit(*s->at) && *id < ESP_MAX_TOKENS; s->at++)
        *id = *id * 10 + (*s->at - '0');
    return *id < ESP_MAX_TOKENS;
}

static esp_status read_vocab(scanner *s, esp_tokenizer_document *doc, esp_error *err) {
    for (size_t count = 0; peek(s) != '}'; count++) {
        esp_vocab_entry entry;
        if ((count && !take(s, ',')) || !take_string(s, &entry.spelling) || !take(s, ':') ||
            !take_id(s, &entry.id) || (peek(s) != ',' && peek(s) != '}'))
            return esp_fail(err, ESP_ERR_INPUT,
                            "model: vocab entry %zu must be a token and an id from 0 to %d",
                            count + 1, ESP_MAX_TOKENS - 1);
        ESP_PUSH(s->arena, doc->vocab, entry);
    }
    return ESP_OK;
}

static bool take_merge(scanner *s, esp_merge_entry *merge) {
    if (take(s, '['))
        return take_string(s, &merge->left) && take(s, ',') && take_string(s, &merge->right) &&
               take(s, ']');
    esp_str both;
    if (!take_string(s, &both)) return false;
    size_t space = esp_str_find(both, ESP_STR(" "), 0);
    if (space == ESP_NOT_FOUND) return false;
    *merge = (esp_merge_entry){esp_str_slice(both, 0, space), esp_str_from(both, space + 1)};
    return !memchr(merge->right.ptr, ' ', merge->right.len);
}

static esp_status read_merges(scanner *s, esp_tokenizer_document *doc, esp_error *err) {
    for (size_t count = 0; peek(s) != ']'; count++) {
        esp_merge_entry merge;
        if ((count && !take(s, ',')) || !take_merge(s, &merge))
            return esp_fail(err, ESP_ERR_INPUT,
                            "model: merge %zu must be two tokens, as \"a b\" or [\"a\", \"b\"]",
                            count + 1);
        ESP_PUSH(s->arena, doc->merges, merge);
    }
    return ESP_OK;
}

/* Reads the two tables, and copies all other text to `rest` without checking it. */
static esp_status read_tables(scanner *s, esp_tokenizer_document *doc, esp_buf *rest,
                              esp_error *err) {
    const char *copied = s->at;
    bool in_model = false;
    for (int depth = 0; peek(s);) {
        if (*s->at != '"') {
            depth += (*s->at == '{' || *s->at == '[') - (*s->at == '}' || *s->at == ']');
            s->at++;
            continue;
        }
        esp_str key;
        if (!take_string(s, &key)) break;
        if (!take(s, ':')) continue;
        if (depth == 1) in_model = esp_str_equal(key, ESP_STR("model"));
        if (depth != 2 || !in_model) continue;
        bool is_vocab = esp_str_equal(key, ESP_STR("vocab")) && take(s, '{');
        bool is_merges = esp_str_equal(key, ESP_STR("merges")) && take(s, '[');
        if (!is_vocab && !is_merges) continue;
        esp_buf_add(rest, (esp_str){copied, (size_t)(s->at - copied)});
        ESP_TRY(is_vocab ? read_vocab(s, doc, err) : read_merges(s, doc, err));
        copied = s->at++;
    }
    esp_buf_add(rest, (esp_str){copied, (size_t)(s->end - copied)});
    return ESP_OK;
}

static esp_status parse(esp_arena *arena, esp_str text, esp_tokenizer_document *doc,
                        esp_error *err) {
    if (esp_utf8_valid_prefix(text) < text.len) return esp_fail(err, ESP_ERR_INPUT, "not UTF-8");
    scanner s = {arena, text.ptr, text.ptr + text.len, {arena}};
    esp_buf rest = {arena};
    esp_status status = read_tables(&s, doc, &rest, err);
    ESP_NEED(!s.unescaped.failed);
    ESP_TRY(status);
    ESP_TRY(esp_buf_finish(&rest, &text, err));
    return esp_json_parse(arena, text, &doc->root, err);
}

esp_status esp_tokenizer_document_read(esp_arena *arena, const char *path,
                                       esp_tokenizer_document *out, esp_error *err) {
    esp_str text;
    ESP_TRY(esp_file_read(arena, path, MAX_FILE, &text, err));
    if (esp_str_starts(text, ESP_STR("\xEF\xBB\xBF"))) text = esp_str_from(text, 3);
    *out = (esp_tokenizer_document){0};
    esp_status status = parse(arena, text, out, err);
    /* If the file is not JSON at all, json-c can say where. */
    if (status == ESP_ERR_INPUT)
        ESP_TRY_AT(esp_json_parse(arena, text, &out->root, err), err, "%s", path);
    ESP_TRY_AT(status, err, "%s", path);
    return ESP_OK;
}

static bool has_word(const char *words, const char *word) {
    while (*words) {
        size_t len = strcspn(words, " ");
        if (esp_str_equal((esp_str){words, len}, esp_cstr(word))) return true;
        words += len + (words[len] == ' ');
    }
    return false;
}

esp_status esp_part_check(json_object *part, const char *known, esp_error *err) {
    if (!json_object_is_type(part, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "expected an object with the entries: %s", known);
    json_object_object_foreach(part, key, value) {
        if (value && !has_word(known, key))
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "the entry \"%.80s\" is not supported; the known ones are: %s", key,
                            known);
    }
    return ESP_OK;
}

bool esp_part_is(json_object *part, const char *type) {
    return esp_str_equal(esp_json_str(esp_json_get(part, "type")), esp_cstr(type));
}

esp_status esp_part_refuse(json_object *part, const char *supported, esp_error *err) {
    esp_str type;
    ESP_TRY(esp_part_text(part, "type", &type, err));
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "the type \"%.*s\" is not supported; use a model whose tokenizer needs only %s",
                    ESP_STR_BRIEF(type), supported);
}

esp_status esp_part_text(json_object *part, const char *key, esp_str *out, esp_error *err) {
    *out = esp_json_str(esp_json_get(part, key));
    if (!out->ptr) return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be given, as text", key);
    return ESP_OK;
}

esp_status esp_part_list(json_object *part, const char *key, json_object **out, esp_error *err) {
    *out = esp_json_get(part, key);
    if (!json_object_is_type(*out, json_type_array))
        return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be given, as a list", key);
    return ESP_OK;
}

/* The JSON reader's nesting limit bounds the recursion. */
esp_status esp_part_flatten(json_object *stage, const char *key, esp_parts *out, esp_error *err) {
    if (esp_part_is(stage, "Sequence")) {
        json_object *list;
        ESP_TRY(esp_part_list(stage, key, &list, err));
        for (size_t i = 0; i < esp_json_len(list); i++)
            ESP_TRY(esp_part_flatten(json_object_array_get_idx(list, i), key, out, err));
    } else if (stage) {
        if (out->len == ESP_MAX_PARTS)
            return esp_fail(err, ESP_ERR_UNSUPPORTED, "over the limit of %d steps", ESP_MAX_PARTS);
        out->items[out->len++] = stage;
    }
    return ESP_OK;
}
