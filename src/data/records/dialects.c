#include "data/records/dialects.h"

#include "data/records/columns.h"

static bool is_list(const json_object *value) {
    return json_object_is_type(value, json_type_array);
}

static json_object *new_text(esp_str text) {
    return json_object_new_string_len(text.len ? text.ptr : "", (int)text.len);
}

/* Takes over the reference, as esp_member_set does. */
static esp_status append(json_object *list, json_object *item, esp_error *err) {
    if (item && !json_object_array_add(list, item)) return ESP_OK;
    json_object_put(item);
    return esp_no_memory(err);
}

static esp_status add_list(json_object *object, const char *key, json_object **out,
                           esp_error *err) {
    return esp_member_set(object, key, *out = json_object_new_array(), err);
}

static esp_status add_message(json_object *chat, const char *role, json_object *content,
                              esp_error *err) {
    json_object *message = json_object_new_object();
    ESP_TRY(append(chat, message, err));
    ESP_TRY(esp_member_set(message, "role", json_object_new_string(role), err));
    return content ? esp_member_set(message, "content", json_object_get(content), err) : ESP_OK;
}

const char *esp_dialect_role(esp_str speaker) {
    static const char *const roles[][2] = {
        {"human", "user"},          {"gpt", "assistant"},     {"user", "user"},
        {"assistant", "assistant"}, {"chatgpt", "assistant"}, {"bing", "assistant"},
        {"bard", "assistant"},      {"model", "assistant"},   {"function_call", "assistant"},
        {"system", "system"},       {"observation", "tool"},  {"tool", "tool"}};
    for (size_t i = 0; i < ESP_COUNT(roles); i++)
        if (esp_caseless_equal(speaker, esp_cstr(roles[i][0]))) return roles[i][1];
    return NULL;
}

/* The value is one call or a list of them, in JSON. */
static esp_status add_calls(esp_arena *arena, json_object *message, esp_str value, esp_error *err) {
    json_object *given, *calls;
    ESP_TRY_AT(esp_json_parse(arena, value, &given, err), err, "a function_call's \"value\"");
    ESP_TRY(add_list(message, "tool_calls", &calls, err));
    for (size_t i = 0; given && i < (is_list(given) ? esp_json_len(given) : 1); i++) {
        json_object *call = json_object_new_object();
        json_object *function = is_list(given) ? json_object_array_get_idx(given, i) : given;
        ESP_TRY(append(calls, call, err));
        ESP_TRY(esp_member_set(call, "type", json_object_new_string("function"), err));
        if (function) ESP_TRY(esp_member_set(call, "function", json_object_get(function), err));
    }
    return ESP_OK;
}

/* A speaker that we do not know gets no role, which the reader of chats then reports. */
static esp_status translate_message(esp_arena *arena, json_object *message, esp_error *err) {
    const char *role = esp_json_str(esp_json_get(message, "role")).ptr;
    const char *speaker = role ? role : esp_json_str(esp_json_get(message, "from")).ptr;
    json_object *value = esp_json_get(message, "value");
    const char *ours = esp_dialect_role(esp_cstr(speaker));
    if (!ours || (role && !esp_caseless_same(role, "human") && !esp_caseless_same(role, "gpt")))
        return ESP_OK;
    const bool calls = esp_caseless_same(speaker, "function_call");
    ESP_TRY(esp_member_set(message, "role", json_object_new_string(ours), err));
    if (!value || esp_json_get(message, "content")) return ESP_OK;
    if (calls) return add_calls(arena, message, esp_json_str(value), err);
    return esp_member_set(message, "content", json_object_get(value), err);
}

/* A message alone becomes a list of one. */
static esp_status translate_chat(esp_arena *arena, json_object *record, const char *key,
                                 esp_error *err) {
    json_object *chat = esp_json_get(record, key);
    if (esp_json_get(chat, "from") || esp_json_get(chat, "role")) {
        json_object *list;
        ESP_TRY(esp_json_parse(arena, ESP_STR("[]"), &list, err));
        ESP_TRY(append(list, json_object_get(chat), err));
        ESP_TRY(esp_member_set(record, key, chat = json_object_get(list), err));
    }
    for (size_t i = 0; i < esp_json_len(chat); i++)
        ESP_TRY(translate_message(arena, json_object_array_get_idx(chat, i), err));
    return ESP_OK;
}

static esp_status start_chat(json_object *record, const char *key, bool has_system,
                             json_object **out, esp_error *err) {
    json_object *system = esp_json_get(record, "system");
    ESP_TRY(add_list(record, key, out, err));
    return esp_json_str(system).len && !has_system ? add_message(*out, "system", system, err)
                                                   : ESP_OK;
}

static esp_status extend(json_object *chat, const json_object *more, esp_error *err) {
    for (size_t i = 0; i < esp_json_len(more); i++) {
        json_object *message = json_object_array_get_idx(more, i);
        if (!message) return esp_fail(err, ESP_ERR_INPUT, "message %zu is null; remove it", i + 1);
        ESP_TRY(append(chat, json_object_get(message), err));
    }
    return ESP_OK;
}

static esp_status from_sharegpt(esp_arena *arena, json_object *record, const char *key,
                                esp_error *err) {
    const esp_str tools = esp_str_trim(esp_json_str(esp_json_get(record, "tools")));
    json_object *said = esp_json_get(record, key), *chat, *list;
    ESP_TRY(translate_chat(arena, record, key, err));
    const esp_str first = esp_json_str(esp_json_get(json_object_array_get_idx(said, 0), "role"));
    ESP_TRY(start_chat(record, esp_json_get(record, "chosen") ? "prompt" : "messages",
                       esp_str_equal(first, ESP_STR("system")), &chat, err));
    ESP_TRY(extend(chat, said, err));
    if (!tools.ptr) return ESP_OK;
    ESP_TRY_AT(esp_json_parse(arena, tools.len ? tools : ESP_STR("[]"), &list, err), err,
               "\"tools\"");
    json_object_object_del(record, "tools");
    return esp_json_len(list) ? esp_member_set(record, "tools", json_object_get(list), err)
                              : ESP_OK;
}

/* One that came from a table's cell is JSON in a string. */
static esp_status add_history(esp_arena *arena, json_object *chat, json_object *history,
                              esp_error *err) {
    const esp_str text = esp_str_trim(esp_json_str(history));
    if (text.len) ESP_TRY_AT(esp_json_parse(arena, text, &history, err), err, "\"history\"");
    if (history && !is_list(history) && (text.len || !esp_json_str(history).ptr))
        return esp_fail(err, ESP_ERR_INPUT, "\"history\" must be a list of questions and answers");
    for (size_t i = 0; i < esp_json_len(history); i++) {
        const json_object *pair = json_object_array_get_idx(history, i);
        if (esp_json_len(pair) != 2)
            return esp_fail(err, ESP_ERR_INPUT,
                            "item %zu of \"history\" must be a list of a question and an answer",
                            i + 1);
        ESP_TRY(add_message(chat, "user", json_object_array_get_idx(pair, 0), err));
        ESP_TRY(add_message(chat, "assistant", json_object_array_get_idx(pair, 1), err));
    }
    return ESP_OK;
}

static const char *either(const json_object *record, const char *key, const char *other) {
    return esp_json_get(record, key) ? key : other;
}

/* Dolly has a context and a response. */
static esp_status from_alpaca(esp_arena *arena, json_object *record, esp_error *err) {
    json_object *output = esp_json_get(record, either(record, "output", "response"));
    json_object *prompt, *chat, *asked;
    esp_buf b = {arena};
    esp_buf_add(&b, esp_json_str(esp_json_get(record, "instruction")));
    for (const char *const *key = (const char *const[]){"input", "context", NULL}; *key; key++) {
        esp_str more = {0};
        ESP_TRY(esp_json_text(record, *key, &more, err));
        if (!esp_str_trim(more).len) continue;
        if (b.len) esp_buf_text(&b, "\n\n");
        esp_buf_add(&b, more);
    }
    ESP_NEED(!b.failed);
    ESP_TRY(start_chat(record, "prompt", false, &prompt, err));
    ESP_TRY(add_history(arena, prompt, esp_json_get(record, "history"), err));
    ESP_TRY(add_message(prompt, "user", NULL, err));
    asked = json_object_array_get_idx(prompt, esp_json_len(prompt) - 1);
    ESP_TRY(esp_member_set(asked, "content", new_text((esp_str){b.ptr, b.len}), err));
    if (!output) return ESP_OK;
    ESP_TRY(add_list(record, "messages", &chat, err));
    ESP_TRY(extend(chat, prompt, err));
    return add_message(chat, "assistant", output, err);
}

esp_status esp_dialect_translate(esp_arena *arena, json_object *record, esp_error *err) {
    static const char *const chats[] = {"messages", "prompt", "completion", "chosen", "rejected"};
    static const char *const ours[] = {"messages", "message",  "prompt", "completion", "text",
                                       "ids",      "question", "query",  "turns"};
    for (size_t i = 0; i < ESP_COUNT(chats); i++)
        ESP_TRY(translate_chat(arena, record, chats[i], err));
    for (size_t i = 0; i < ESP_COUNT(ours); i++)
        if (esp_json_get(record, ours[i])) return ESP_OK;
    const char *key = either(record, "conversations", "conversation");
    if (esp_json_len(esp_json_get(record, key))) return from_sharegpt(arena, record, key, err);
    return esp_json_str(esp_json_get(record, "instruction")).ptr ? from_alpaca(arena, record, err)
                                                                 : ESP_OK;
}
