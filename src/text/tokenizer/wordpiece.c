#include "text/tokenizer/wordpiece.h"

#include "text/tokenizer/chars.h"

bool esp_is_wordpiece(const esp_tokenizer_document *doc) {
    json_object *model = esp_json_get(doc->root, "model");
    /* Early files name no type. */
    return esp_part_is(model, "WordPiece") ||
           (!esp_json_get(model, "type") && esp_json_get(model, "max_input_chars_per_word"));
}

esp_status esp_wordpiece_load(esp_arena *arena, const esp_tokenizer_document *doc,
                              const esp_string_map *ids, esp_wordpiece *out, esp_error *err) {
    json_object *model = esp_json_get(doc->root, "model");
    esp_str unk, prefix;
    ESP_TRY(esp_part_check(
        model, "type vocab unk_token continuing_subword_prefix max_input_chars_per_word", err));
    ESP_TRY(esp_part_text(model, "unk_token", &unk, err));
    ESP_TRY(esp_part_text(model, "continuing_subword_prefix", &prefix, err));
    *out = (esp_wordpiece){ids, .unk = esp_string_map_get(ids, unk), .longest_word = 100};
    if (out->unk < 0)
        return esp_fail(err, ESP_ERR_INPUT, "unk_token: \"%.*s\" is not in \"vocab\"",
                        ESP_STR_BRIEF(unk));
    ESP_TRY(esp_json_int(model, "max_input_chars_per_word", 0, INT64_MAX, &out->longest_word, err));
    for (size_t i = 0; i < doc->vocab.len; i++) {
        const esp_vocab_entry entry = doc->vocab.items[i];
        out->longest_token = ESP_MAX(out->longest_token, entry.spelling.len);
        if (!esp_str_starts(entry.spelling, prefix)) continue;
        esp_str rest = esp_str_from(entry.spelling, prefix.len);
        ESP_NEED(rest.ptr = esp_strdup(arena, rest));
        ESP_TRY(esp_string_map_set(arena, &out->continuations, rest, entry.id, err));
    }
    return ESP_OK;
}

static bool is_too_long(const esp_wordpiece *model, esp_str word) {
    int64_t chars = 0;
    for (size_t at = 0; at < word.len; at += esp_char_len(word.ptr[at])) chars++;
    return chars > model->longest_word;
}

/* The length of the longest token that `text` starts with, or 0. A token is whole characters, so
 * no part of one matches. */
static size_t longest_match(const esp_string_map *tokens, esp_str text, size_t most, int32_t *id) {
    size_t len = ESP_MIN(text.len, most);
    while (len && (*id = esp_string_map_get(tokens, (esp_str){text.ptr, len})) < 0) len--;
    return len;
}

esp_status esp_wordpiece_encode(const esp_wordpiece *model, esp_str word, esp_arena *arena,
                                esp_ids *out, esp_error *err) {
    const size_t before = out->len;
    size_t at = 0;
    for (size_t len = !is_too_long(model, word); len && at < word.len; at += len) {
        int32_t id = model->unk;
        len = longest_match(at ? &model->continuations : model->starts, esp_str_from(word, at),
                            model->longest_token, &id);
        ESP_PUSH(arena, *out, id);
    }
    if (at == word.len) return ESP_OK;
    out->len = before;
    ESP_PUSH(arena, *out, model->unk);
    return ESP_OK;
}
