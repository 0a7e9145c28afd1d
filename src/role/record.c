#include "role/record.h"

#include "base/json_values.h"

#include <inttypes.h>

esp_status esp_record_content(esp_arena *arena, json_object *message, esp_str *out,
                              esp_error *err) {
    json_object *content = esp_json_get(message, "content");
    *out = esp_json_str(content);
    if (out->ptr) return ESP_OK;
    if (!json_object_is_type(content, json_type_array) &&
        (content || !esp_json_get(message, "tool_calls")))
        return esp_fail(err, ESP_ERR_INPUT, "\"content\" must be text");
    esp_buf joined = {arena};
    for (size_t i = 0; i < esp_json_len(content); i++) {
        json_object *item = json_object_array_get_idx(content, i);
        const esp_str part =
            esp_json_str(esp_json_get(item, "text") ? esp_json_get(item, "text") : item);
        if (!part.ptr)
            return esp_fail(err, ESP_ERR_UNSUPPORTED, "part %zu is not text; remove it", i + 1);
        esp_buf_add(&joined, part);
    }
    return esp_buf_finish(&joined, out, err);
}

static esp_status add_thinking(esp_arena *arena, json_object *message, esp_str *content,
                               esp_error *err) {
    esp_str think = {0};
    ESP_TRY(esp_json_text(message, "think", &think, err));
    if (!esp_str_trim(think).len) return ESP_OK;
    esp_buf b = {arena};
    esp_buf_text(&b, "<think>\n");
    esp_buf_add(&b, esp_str_trim(think));
    esp_buf_text(&b, "\n</think>\n\n");
    esp_buf_add(&b, *content);
    return esp_buf_finish(&b, content, err);
}

void esp_put_message(esp_buf *b, const char *role, esp_str content) {
    esp_put_open(b, NULL, '{');
    esp_put_text(b, "role", role);
    esp_put_str(b, "content", content);
    esp_put_close(b, '}');
}

const char *esp_record_chat_key(const json_object *record) {
    if (esp_json_get(record, "messages")) return "messages";
    return esp_json_len(esp_json_get(record, "message")) ? "message" : NULL;
}

/* Templates take any role, so one that is misspelt would go untrained, or be shown as it is. */
static const char *role_meant(const char *role) {
    static const char *const roles[] = {"assistant", "user", "system", "tool"};
    char letters[16] = "";
    size_t len = 0;
    for (const unsigned char *c = (const unsigned char *)role; *c && len + 1 < sizeof letters;
         c++) {
        const bool is_wide = c[0] == 0xEF && (c[1] == 0xBC || c[1] == 0xBD) && c[2]; /* as in ｕ */
        const int letter = is_wide ? ' ' + (c[1] & 1) * 64 + (c[2] & 63) : *c;
        if (esp_is_alnum(letter)) letters[len++] = esp_lower(letter);
    }
    for (size_t i = 0; i < ESP_COUNT(roles); i++)
        if (!strcmp(letters, roles[i])) return roles[i];
    return esp_str_distance(esp_cstr(role), ESP_STR("assistant")) <= 2 ? "assistant" : role;
}

esp_status esp_record_messages(esp_arena *arena, json_object *list, const char *key,
                               esp_dialogue *out, esp_error *err) {
    if (!esp_json_len(list))
        return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list of at least one message", key);
    for (size_t i = 0; i < esp_json_len(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        esp_message message = {esp_json_str(esp_json_get(item, "role")).ptr, .extra = item};
        const esp_str speaker = esp_json_str(esp_json_get(item, "from"));
        if (!message.role && speaker.ptr)
            return esp_fail(err, ESP_ERR_INPUT,
                            "message %zu of \"%s\" is from \"%.*s\"; write human, gpt or system",
                            i + 1, key, ESP_STR_BRIEF(speaker));
        if (!message.role)
            return esp_fail(err, ESP_ERR_INPUT,
                            "message %zu of \"%s\" needs a \"role\" and a \"content\"", i + 1, key);
        if (!esp_caseless_same(role_meant(message.role), message.role))
            return esp_fail(err, ESP_ERR_INPUT,
                            "message %zu of \"%s\" has the role \"%s\"; write \"%s\"", i + 1, key,
                            message.role, role_meant(message.role));
        message.role = role_meant(message.role);
        ESP_TRY_AT(esp_record_content(arena, item, &message.content, err), err,
                   "message %zu of \"%s\"", i + 1, key);
        if (!strcmp(message.role, "assistant"))
            ESP_TRY_AT(add_thinking(arena, item, &message.content, err), err,
                       "message %zu of \"%s\"", i + 1, key);
        ESP_PUSH(arena, *out, (esp_utterance){message});
    }
    return ESP_OK;
}

/* *asked is the content of a chat's one user message, and *said that of a reply to it. */
static esp_status read_exchange(esp_arena *arena, const json_object *record, const char *key,
                                esp_str *asked, json_object **said, esp_error *err) {
    esp_dialogue chat = {0};
    ESP_TRY(esp_record_messages(arena, esp_json_get(record, key), key, &chat, err));
    if (!chat.len || chat.len > 2 || strcmp(chat.items[0].message.role, "user") != 0 ||
        (chat.len == 2 && strcmp(chat.items[1].message.role, "assistant") != 0))
        return esp_fail(err, ESP_ERR_INPUT,
                        "as a question, \"%s\" may hold only a user's message and its reply; give "
                        "a system message as --system",
                        key);
    *asked = chat.items[0].message.content;
    if (chat.len == 1 || *said) return ESP_OK;
    esp_buf b = {arena};
    esp_put_str(&b, NULL, chat.items[1].message.content);
    ESP_NEED(!b.failed);
    return esp_json_parse(arena, (esp_str){b.ptr, b.len}, said, err);
}

esp_status esp_record_question(esp_arena *arena, const json_object *record, esp_str *question,
                               json_object **answer, esp_error *err) {
    const char *key = esp_json_get(record, "prompt") ? "prompt" : "question";
    const char *chat = esp_record_chat_key(record);
    *question = (esp_str){0};
    *answer = esp_json_get(record, "answer");
    if (esp_json_len(esp_json_get(record, key)))
        return read_exchange(arena, record, chat && !*answer ? chat : key, question, answer, err);
    if (chat && !esp_json_get(record, key))
        return read_exchange(arena, record, chat, question, answer, err);
    return esp_json_text(record, key, question, err);
}

esp_status esp_record_codec(const esp_codec *codec, esp_arena *arena, json_object *record,
                            const esp_codec **out, esp_error *err) {
    *out = codec;
    json_object *tools = esp_json_get(record, "tools");
    if (!tools) return ESP_OK;
    esp_codec *copy = esp_arena_copy(arena, codec, 1, sizeof *codec);
    const char *variables = codec->variables ? esp_json_print(arena, codec->variables) : "{}";
    ESP_NEED(copy && variables);
    ESP_TRY(esp_json_parse(arena, esp_cstr(variables), &copy->variables, err));
    ESP_NEED(json_object_object_add(copy->variables, "tools", tools) == 0);
    json_object_get(tools);
    *out = copy;
    return ESP_OK;
}

esp_status esp_record_id_list(const esp_codec *codec, esp_arena *arena, json_object *list,
                              const char *key, esp_ids *out, esp_error *err) {
    if (!json_object_is_type(list, json_type_array))
        return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list of token ids", key);
    for (size_t i = 0; i < esp_json_len(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        int64_t id = json_object_is_type(item, json_type_int) ? json_object_get_int64(item) : -1;
        if (id < 0 || id >= codec->vocab)
            return esp_fail(err, ESP_ERR_INPUT,
                            "item %zu of \"%s\" must be a whole number from 0 to %" PRId64, i + 1,
                            key, codec->vocab - 1);
        ESP_PUSH(arena, *out, (int32_t)id);
    }
    return ESP_OK;
}

esp_status esp_record_ids(const esp_codec *codec, esp_arena *arena, json_object *record,
                          bool generation_prompt, esp_ids *out, esp_error *err) {
    if (esp_json_get(record, "ids"))
        return esp_record_id_list(codec, arena, esp_json_get(record, "ids"), "ids", out, err);
    /* An Alpaca record's "messages" end with the reply that is to be written. */
    const bool asks = generation_prompt && esp_json_len(esp_json_get(record, "prompt")) &&
                      esp_json_get(record, "instruction");
    const char *key = asks                           ? "prompt"
                      : esp_record_chat_key(record)  ? esp_record_chat_key(record)
                      : esp_json_get(record, "text") ? "text"
                      : generation_prompt            ? "prompt"
                                                     : NULL;
    json_object *value = key ? esp_json_get(record, key) : NULL;
    if (!value)
        return esp_fail(err, ESP_ERR_INPUT, "the record needs \"text\", \"messages\" or \"ids\"");
    if (!strcmp(key, "text") || (!strcmp(key, "prompt") && !esp_json_len(value))) {
        esp_str text = {0};
        ESP_TRY(esp_json_text(record, key, &text, err));
        return esp_codec_encode(codec, arena, text, ESP_ENCODE_WRAP, out, err);
    }
    esp_dialogue chat = {0};
    ESP_TRY(esp_record_messages(arena, value, key, &chat, err));
    ESP_TRY(esp_record_codec(codec, arena, record, &codec, err));
    return esp_codec_context(codec, arena, chat.items, chat.len, generation_prompt, out, err);
}

esp_status esp_check_context(size_t len, int64_t context, const char *remedy, esp_error *err) {
    if ((int64_t)len <= context) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%zu tokens do not fit the context of %" PRId64
                    "; raise --max-context if the model allows, or %s",
                    len, context, remedy);
}

bool esp_record_is_test(const json_object *record) {
    return esp_caseless_equal(esp_json_str(esp_json_get(record, "split")), ESP_STR("test"));
}
