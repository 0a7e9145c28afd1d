/* What transformers takes from tokenizer_config.json and special_tokens_map.json. Like it, this
 * leaves add_bos_token and add_eos_token unread: the post-processor decides. */
#include "text/tokenizer/internal.h"

#include "base/file.h"

#include <stdlib.h>

static esp_status read_optional(esp_arena *arena, const char *folder, const char *name,
                                json_object **out, esp_error *err) {
    const char *path = esp_path(arena, folder, name);
    ESP_NEED(path);
    return esp_exists(path) ? esp_json_load(arena, path, out, err) : ESP_OK;
}

static bool has_class(const esp_tokenizer_config *config, const char *name) {
    esp_str given = esp_json_str(esp_json_get(config->tokenizer_config, "tokenizer_class"));
    return esp_str_starts(given, esp_cstr(name)); /* "Fast" may follow */
}

esp_status esp_tokenizer_config_read(esp_arena *arena, const char *folder,
                                     esp_tokenizer_config *out, esp_error *err) {
    *out = (esp_tokenizer_config){0};
    ESP_TRY(read_optional(arena, folder, "tokenizer_config.json", &out->tokenizer_config, err));
    if (!esp_json_get(out->tokenizer_config, "added_tokens_decoder"))
        ESP_TRY(
            read_optional(arena, folder, "special_tokens_map.json", &out->special_tokens_map, err));
    if (has_class(out, "LlamaTokenizer"))
        ESP_TRY(read_optional(arena, folder, "config.json", &out->model_config, err));
    return ESP_OK;
}

static esp_status set_member(esp_arena *arena, json_object *object, const char *key,
                             const char *json, esp_error *err) {
    json_object *value;
    ESP_NEED(json);
    ESP_TRY(esp_json_parse(arena, esp_cstr(json), &value, err));
    ESP_NEED(json_object_object_add(object, key, value) == 0);
    json_object_get(value); /* the arena holds the first reference */
    return ESP_OK;
}

/* Llama 2's tokenizer.json puts a space after every special token. Its config's `legacy` says
 * whether that is meant. */
static esp_status apply_llama(json_object *settings, esp_arena *arena, json_object *root,
                              esp_error *err) {
    bool prefix = true, legacy = false;
    ESP_TRY(esp_json_bool(settings, "add_prefix_space", &prefix, err));
    ESP_TRY(esp_json_bool(settings, "legacy", &legacy, err));
    const char *scheme = legacy ? "always" : "first";
    const char *metaspace = esp_format(
        arena,
        "{\"type\":\"Metaspace\",\"replacement\":\"▁\",\"split\":false,\"prepend_scheme\":\"%s\"}",
        prefix ? scheme : "never");
    ESP_TRY(set_member(arena, root, "normalizer", "null", err));
    return set_member(arena, root, "pre_tokenizer", metaspace, err);
}

/* The steps of a stage. If it is malformed, loading it will say so. */
static esp_parts steps_of(json_object *root, const char *stage, const char *key) {
    esp_parts parts = {0};
    esp_error unused;
    esp_part_flatten(esp_json_get(root, stage), key, &parts, &unused);
    return parts;
}

static json_object *find_byte_level(json_object *root) {
    esp_parts parts = steps_of(root, "pre_tokenizer", "pretokenizers");
    for (size_t i = 0; i < parts.len; i++)
        if (esp_part_is(parts.items[i], "ByteLevel")) return parts.items[i];
    return NULL;
}

/* Whether the file does nothing but rewrite spaces, in either of Llama 2's two forms. */
static bool has_llama_form(json_object *root) {
    esp_parts steps = steps_of(root, "normalizer", "normalizers");
    json_object *splitter = esp_json_get(root, "pre_tokenizer");
    if (splitter) return !steps.len && esp_part_is(splitter, "Metaspace");
    for (size_t i = 0; i < steps.len; i++)
        if (!esp_part_is(steps.items[i], "Prepend") && !esp_part_is(steps.items[i], "Replace"))
            return false;
    return steps.len > 0;
}

static esp_status apply_bert(json_object *settings, esp_arena *arena, json_object *normalizer,
                             esp_error *err) {
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    for (size_t i = 0; i < ESP_COUNT(keys); i++) {
        bool on = false;
        if (!esp_json_get(settings, keys[i][0])) continue;
        ESP_TRY(esp_json_bool(settings, keys[i][0], &on, err));
        ESP_TRY(set_member(arena, normalizer, keys[i][1], on ? "true" : "false", err));
    }
    return ESP_OK;
}

esp_status esp_tokenizer_config_apply(const esp_tokenizer_config *config, esp_arena *arena,
                                      json_object *root, esp_error *err) {
    json_object *settings = config->tokenizer_config, *byte_level = find_byte_level(root);
    json_object *normalizer = esp_json_get(root, "normalizer");
    if (esp_part_is(normalizer, "BertNormalizer"))
        return apply_bert(settings, arena, normalizer, err);
    /* Mistral's config names Llama's class too, and there transformers keeps to the file. */
    esp_str family = esp_json_str(esp_json_get(config->model_config, "model_type"));
    bool is_llama = has_class(config, "LlamaTokenizer") &&
                    (!family.ptr || esp_str_equal(family, ESP_STR("llama")));
    if (is_llama && has_llama_form(root)) return apply_llama(settings, arena, root, err);

    bool reads_prefix = has_class(config, "GPT2Tokenizer") || has_class(config, "Qwen2Tokenizer");
    if (!reads_prefix || !byte_level || !esp_json_get(settings, "add_prefix_space")) return ESP_OK;
    bool prefix = false;
    ESP_TRY(esp_json_bool(settings, "add_prefix_space", &prefix, err));
    return set_member(arena, byte_level, "add_prefix_space", prefix ? "true" : "false", err);
}

typedef struct {
    long id;
    json_object *entry;
} numbered_token;

static int compare_ids(const void *a, const void *b) {
    long x = ((const numbered_token *)a)->id, y = ((const numbered_token *)b)->id;
    return (x > y) - (x < y);
}

static esp_status add_numbered(json_object *table, esp_arena *arena, esp_tokenizer *tok,
                               esp_error *err) {
    if (!json_object_is_type(table, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "it must be an object of tokens by id");
    ESP_VEC(numbered_token) tokens = {0};
    json_object_object_foreach(table, key, entry) {
        char *end;
        ESP_PUSH(arena, tokens, (numbered_token){strtol(key, &end, 10), entry});
        if (end == key || *end) return esp_fail(err, ESP_ERR_INPUT, "\"%.80s\" is no id", key);
    }
    if (tokens.len) qsort(tokens.items, tokens.len, sizeof *tokens.items, compare_ids);
    for (size_t i = 0; i < tokens.len; i++)
        ESP_TRY_AT(esp_tokenizer_add(tok, arena, tokens.items[i].entry, false, err), err, "id %ld",
                   tokens.items[i].id);
    return ESP_OK;
}

static esp_str content_of(json_object *entry) {
    return esp_json_str(esp_json_str(entry).ptr ? entry : esp_json_get(entry, "content"));
}

/* A token that is already added stays as it is. */
static esp_status add_special(json_object *entry, esp_arena *arena, esp_tokenizer *tok,
                              esp_error *err) {
    if (!entry || esp_string_map_get(&tok->added_index, content_of(entry)) >= 0) return ESP_OK;
    return esp_tokenizer_add(tok, arena, entry, true, err);
}

/* Adds the setting's token, or its list or table of them. */
static esp_status add_setting(json_object *value, bool several, esp_arena *arena,
                              esp_tokenizer *tok, esp_error *err) {
    if (!several) return add_special(value, arena, tok, err);
    for (size_t i = 0; i < esp_json_len(value); i++)
        ESP_TRY(add_special(json_object_array_get_idx(value, i), arena, tok, err));
    if (!json_object_is_type(value, json_type_object)) return ESP_OK;
    json_object_object_foreach(value, name, entry) {
        ESP_TRY_AT(add_special(entry, arena, tok, err), err, "%.80s", name);
    }
    return ESP_OK;
}

esp_status esp_tokenizer_config_add_tokens(const esp_tokenizer_config *config, esp_arena *arena,
                                           esp_tokenizer *tok, esp_error *err) {
    json_object *numbered = esp_json_get(config->tokenizer_config, "added_tokens_decoder");
    if (numbered)
        ESP_TRY_AT(add_numbered(numbered, arena, tok, err), err,
                   "tokenizer_config.json: added_tokens_decoder");
    static const char *const keys[] = {"bos_token",
                                       "eos_token",
                                       "unk_token",
                                       "sep_token",
                                       "pad_token",
                                       "cls_token",
                                       "mask_token",
                                       "extra_special_tokens",
                                       "additional_special_tokens"};
    for (size_t i = 0; i < ESP_COUNT(keys); i++) {
        json_object *value = esp_json_get(config->special_tokens_map, keys[i]);
        const char *file = value ? "special_tokens_map.json" : "tokenizer_config.json";
        if (!value) value = esp_json_get(config->tokenizer_config, keys[i]);
        bool several = esp_str_ends(esp_cstr(keys[i]), ESP_STR("tokens"));
        ESP_TRY_AT(add_setting(value, several, arena, tok, err), err, "%s: %s", file, keys[i]);
        if (!strcmp(keys[i], "mask_token"))
            tok->mask = esp_tokenizer_find(tok, value ? content_of(value) : ESP_STR("[MASK]"));
    }
    return ESP_OK;
}
