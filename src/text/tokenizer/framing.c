/* The post-processor: the tokens around a text, and around and between the two of a pair. */
#include "text/tokenizer/internal.h"

static esp_status read_id(const esp_tokenizer *tok, json_object *id, esp_str name, int32_t *out,
                          esp_error *err) {
    if (!json_object_is_type(id, json_type_int) ||
        (uint64_t)json_object_get_int64(id) >= tok->tokens.len)
        return esp_fail(err, ESP_ERR_INPUT, "%.*s has an id that is not in the vocabulary",
                        ESP_STR_BRIEF(name));
    *out = json_object_get_int(id);
    return ESP_OK;
}

static esp_status add_template_ids(const esp_tokenizer *tok, esp_arena *arena, json_object *part,
                                   json_object *item, esp_ids *out, esp_error *err) {
    esp_str name;
    json_object *ids;
    ESP_TRY(esp_part_text(esp_json_get(item, "SpecialToken"), "id", &name, err));
    json_object *token = esp_json_get(esp_json_get(part, "special_tokens"), name.ptr);
    ESP_TRY_AT(esp_part_list(token, "ids", &ids, err), err, "%.*s", ESP_STR_BRIEF(name));
    for (size_t i = 0; i < esp_json_len(ids); i++) {
        int32_t id;
        ESP_TRY(read_id(tok, json_object_array_get_idx(ids, i), name, &id, err));
        ESP_PUSH(arena, *out, id);
    }
    return ESP_OK;
}

static esp_status load_pair(esp_tokenizer *tok, esp_arena *arena, json_object *part,
                            esp_error *err) {
    json_object *items = esp_json_get(part, "pair");
    size_t uses[3] = {0};
    for (size_t i = 0; i < esp_json_len(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        json_object *text = esp_json_get(item, "Sequence");
        esp_pair_part added = {0};
        int64_t segment = 0;
        if (text)
            added.text = 1 + esp_str_equal(esp_json_str(esp_json_get(text, "id")), ESP_STR("B"));
        else
            ESP_TRY(add_template_ids(tok, arena, part, item, &added.ids, err));
        ESP_TRY(esp_json_int(text ? text : esp_json_get(item, "SpecialToken"), "type_id", 0,
                             INT32_MAX, &segment, err));
        added.segment = (int32_t)segment;
        uses[added.text]++;
        ESP_PUSH(arena, tok->pair, added);
    }
    if (!tok->pair.len || (uses[1] == 1 && uses[2] == 1)) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED, "it must hold the Sequences A and B once each");
}

static esp_status load_template(esp_tokenizer *tok, esp_arena *arena, json_object *part,
                                esp_error *err) {
    json_object *items;
    ESP_TRY(esp_part_check(part, "type single pair special_tokens", err));
    ESP_TRY(esp_part_list(part, "single", &items, err));
    size_t texts = 0;
    for (size_t i = 0; i < esp_json_len(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        esp_ids *side = texts ? &tok->suffix : &tok->prefix;
        if (esp_json_get(item, "Sequence"))
            texts++;
        else
            ESP_TRY(add_template_ids(tok, arena, part, item, side, err));
    }
    if (texts != 1)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "\"single\" must hold exactly one Sequence");
    /* Only encoders read pairs, so no other model is refused for its pair. */
    if (tok->wordpiece.starts) ESP_TRY_AT(load_pair(tok, arena, part, err), err, "pair");
    return ESP_OK;
}

/* Each of its two tokens is [spelling, id]. */
static esp_status load_bert(esp_tokenizer *tok, esp_arena *arena, json_object *part,
                            esp_error *err) {
    static const char *const keys[] = {"cls", "sep"};
    esp_ids *const sides[] = {&tok->prefix, &tok->suffix};
    ESP_TRY(esp_part_check(part, "type cls sep", err));
    for (size_t i = 0; i < ESP_COUNT(keys); i++) {
        json_object *token;
        int32_t id;
        ESP_TRY(esp_part_list(part, keys[i], &token, err));
        ESP_TRY(read_id(tok, json_object_array_get_idx(token, 1), esp_cstr(keys[i]), &id, err));
        ESP_PUSH(arena, *sides[i], id);
    }
    const esp_pair_part parts[] = {
        {tok->prefix}, {.text = 1}, {tok->suffix}, {.text = 2, 1}, {tok->suffix, 0, 1}};
    ESP_EXTEND(arena, tok->pair, parts, ESP_COUNT(parts));
    return ESP_OK;
}

esp_status esp_framing_load(esp_tokenizer *tok, esp_arena *arena, json_object *stage,
                            esp_error *err) {
    esp_parts parts = {0};
    ESP_TRY(esp_part_flatten(stage, "processors", &parts, err));
    bool has_template = false;
    for (size_t i = 0; i < parts.len; i++) {
        if (esp_part_is(parts.items[i], "ByteLevel")) continue; /* it moves only offsets */
        const bool is_bert = esp_part_is(parts.items[i], "BertProcessing");
        if (!is_bert && !esp_part_is(parts.items[i], "TemplateProcessing"))
            return esp_part_refuse(parts.items[i],
                                   "BertProcessing, ByteLevel and TemplateProcessing", err);
        if (has_template)
            return esp_fail(err, ESP_ERR_UNSUPPORTED, "only one TemplateProcessing is supported");
        ESP_TRY((is_bert ? load_bert : load_template)(tok, arena, parts.items[i], err));
        has_template = true;
    }
    return ESP_OK;
}

esp_frame esp_tokenizer_frame(const esp_tokenizer *tok) {
    return (esp_frame){tok->prefix, tok->suffix};
}

/* The longer text gives way until both are cut, and then keeps the odd token. */
static void shorten(esp_ids *first, esp_ids *second, size_t room) {
    esp_ids *longer = first->len > second->len ? first : second;
    esp_ids *shorter = longer == first ? second : first;
    shorter->len = ESP_MIN(shorter->len, room / 2);
    longer->len = ESP_MIN(longer->len, room - shorter->len);
}

esp_status esp_tokenizer_pair(const esp_tokenizer *tok, esp_arena *arena, esp_ids first,
                              esp_ids second, size_t most, esp_ids *ids, esp_ids *segments,
                              bool *was_cut, esp_error *err) {
    size_t added = 0;
    if (!tok->pair.len)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "the tokenizer does not say how to join two texts; use a cross-encoder");
    for (size_t i = 0; i < tok->pair.len; i++) added += tok->pair.items[i].ids.len;
    if (most < added + 2)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%zu tokens have no room for a pair; raise --max-context", most);
    *was_cut = first.len + second.len > most - added;
    shorten(&first, &second, most - added);
    for (const esp_pair_part *p = tok->pair.items; p < tok->pair.items + tok->pair.len; p++) {
        const esp_ids part = p->text == 1 ? first : p->text == 2 ? second : p->ids;
        ESP_EXTEND(arena, *ids, part.items, part.len);
        for (size_t i = 0; i < part.len; i++) ESP_PUSH(arena, *segments, p->segment);
    }
    return ESP_OK;
}
