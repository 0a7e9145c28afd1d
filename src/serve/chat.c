#include "serve/chat.h"

#include "base/json_values.h"
#include "role/record.h"
#include "serve/tools.h"
#include "text/thinking.h"

#include <assert.h>

#define TOOLS_NOTE "You can use these tools:\n"
#define CALLING_NOTE                                                                               \
    "To use one, write:\n<tool_call>\n{\"name\": \"TOOL\", \"arguments\": {...}}\n</tool_call>\n"  \
    "Its result comes back inside <tool_response> tags."

typedef struct {
    esp_arena *arena;
    json_object *body;
    esp_codec codec; /* with the request's variables */
    const esp_reply_format *reply_format;
    esp_toolbox box;
    bool continues, asks; /* the last message; for a reply of the assistant's */
} reader;

static bool has_role(const esp_utterance *u, const char *role) {
    return !strcmp(u->message.role, role);
}

static esp_status put_member(json_object *object, const char *key, json_object *value,
                             esp_error *err) {
    ESP_NEED(!json_object_object_add(object, key, value));
    json_object_get(value);
    return ESP_OK;
}

static esp_status read_variables(reader *r, esp_error *err) {
    json_object *given = esp_json_get(r->body, "chat_template_kwargs"), *tools = r->box.list;
    json_object *const sources[] = {r->codec.variables, given};
    json_object_iter member;
    if (given && !json_object_is_type(given, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "\"chat_template_kwargs\" must be an object");
    ESP_TRY(esp_json_parse(r->arena, ESP_STR("{}"), &r->codec.variables, err));
    for (size_t i = 0; i < ESP_COUNT(sources); i++) {
        json_object *copy; /* since json-c's counts of references are not for threads to share */
        ESP_TRY(esp_json_defuse(r->arena, i ? r->codec.tokenizer : NULL, sources[i], &copy, err));
        if (!copy) continue;
        json_object_object_foreachC(copy, member)
            ESP_TRY(put_member(r->codec.variables, member.key, member.val, err));
    }
    if (!tools || !r->reply_format->is_native) return ESP_OK;
    ESP_TRY(esp_json_defuse(r->arena, r->codec.tokenizer, tools, &tools, err));
    return put_member(r->codec.variables, "tools", tools, err);
}

static esp_status join(esp_arena *arena, esp_str a, const char *between, esp_str b, esp_str *out,
                       esp_error *err) {
    esp_buf text = {arena};
    esp_buf_add(&text, a);
    if (a.len && b.len) esp_buf_text(&text, between);
    esp_buf_add(&text, b);
    return esp_buf_finish(&text, out, err);
}

/* For a template that knows no tools: a call is the assistant's text, and a result the user's. */
static esp_status spell_out(const reader *r, const esp_parsed_message *said, esp_utterance *u,
                            esp_error *err) {
    const esp_reply_format *m = r->reply_format;
    esp_buf text = {r->arena};
    if (has_role(u, "tool")) esp_buf_text(&text, "<tool_response>\n");
    esp_buf_add(&text, u->message.content);
    if (has_role(u, "tool")) esp_buf_text(&text, "\n</tool_response>");
    for (const esp_tool_call *c = said->calls.items; c < said->calls.items + said->calls.len; c++)
        esp_buf_printf(&text, "%s%.*s%.*s%.*s %.*s%.*s", text.len ? "\n" : "",
                       ESP_STR_ARG(m->opening), ESP_STR_ARG(c->name), ESP_STR_ARG(m->middle),
                       ESP_STR_ARG(c->arguments), ESP_STR_ARG(m->closing));
    if (has_role(u, "tool")) u->message.role = "user";
    json_object_object_del(u->message.extra, "tool_calls");
    return esp_buf_finish(&text, &u->message.content, err);
}

static esp_status adapt(const reader *r, esp_ledger *ledger, uint64_t history, esp_utterance *u,
                        esp_error *err) {
    esp_parsed_message said = {.content = u->message.content};
    json_object *given = u->message.extra;
    if (has_role(u, "developer")) u->message.role = "system";
    if (!has_role(u, "system") && !has_role(u, "user") && !has_role(u, "assistant") &&
        !has_role(u, "tool"))
        return esp_fail(
            err, ESP_ERR_INPUT,
            "the role \"%.40s\" is unknown; use system, developer, user, assistant or tool",
            u->message.role);
    ESP_TRY(esp_calls_read(r->arena, given, &said, err));
    if (ledger) esp_ledger_recall(ledger, r->arena, &said, history, u);
    if (u->len) return ESP_OK;
    ESP_TRY(esp_json_defuse(r->arena, r->codec.tokenizer, given, &u->message.extra, err));
    return r->reply_format->is_native ? ESP_OK : spell_out(r, &said, u, err);
}

static esp_status add_tools_note(const reader *r, esp_dialogue *chat, esp_error *err) {
    esp_buf b = {r->arena};
    esp_str note;
    esp_buf_text(&b, TOOLS_NOTE);
    for (size_t i = 0; i < esp_json_len(r->box.list); i++) {
        json_object *tool = esp_json_get(json_object_array_get_idx(r->box.list, i), "function");
        const char *line = esp_json_print(r->arena, tool);
        ESP_NEED(line);
        esp_buf_printf(&b, "%s\n", line);
    }
    esp_buf_text(&b, CALLING_NOTE);
    ESP_TRY(esp_buf_finish(&b, &note, err));
    if (!has_role(chat->items, "system")) {
        ESP_PUSH(r->arena, *chat, (esp_utterance){0});
        memmove(chat->items + 1, chat->items, (chat->len - 1) * sizeof *chat->items);
        chat->items[0] = (esp_utterance){{"system"}};
    }
    esp_str *system = &chat->items[0].message.content;
    return join(r->arena, *system, "\n\n", note, system, err);
}

typedef struct {
    esp_dialogue chat;
    esp_buf last;     /* the last message's text, once others have joined it */
    uint64_t earlier; /* the hash of the messages before that one */
} builder;

static uint64_t history_of(const builder *b) {
    return b->chat.len ? esp_history_add(b->earlier, &b->chat.items[b->chat.len - 1].message) : 0;
}

/* Many templates want turns to alternate, and some refuse a system message. */
static esp_status append(const reader *r, esp_utterance u, bool is_result, builder *b,
                         esp_error *err) {
    esp_utterance *last = b->chat.len ? &b->chat.items[b->chat.len - 1] : NULL;
    const bool absorbs = last && has_role(last, "system") && !r->reply_format->takes_system;
    if (!last || !has_role(&u, "user") || !(absorbs || (is_result && has_role(last, "user")))) {
        b->earlier = history_of(b);
        b->last = (esp_buf){r->arena};
        ESP_PUSH(r->arena, b->chat, u);
        return ESP_OK;
    }
    last->message.role = "user";
    if (!b->last.len) esp_buf_add(&b->last, last->message.content);
    if (b->last.len) esp_buf_text(&b->last, absorbs ? "\n\n" : "\n");
    esp_buf_add(&b->last, u.message.content);
    return esp_buf_finish(&b->last, &last->message.content, err);
}

static esp_status read_dialogue(const reader *r, esp_ledger *ledger, esp_dialogue *out,
                                esp_error *err) {
    esp_dialogue given = {0};
    builder b = {0};
    ESP_TRY(
        esp_record_messages(r->arena, esp_json_get(r->body, "messages"), "messages", &given, err));
    const size_t count = given.len;
    if (r->box.list && !r->reply_format->is_native) ESP_TRY(add_tools_note(r, &given, err));
    for (size_t i = 0; i < given.len; i++) {
        esp_utterance *u = &given.items[i];
        const bool is_result = has_role(u, "tool");
        const bool may_be_ours = has_role(u, "assistant") && (!r->continues || i + 1 < given.len);
        if (u->message.extra)
            ESP_TRY_AT(
                adapt(r, may_be_ours ? ledger : NULL, may_be_ours ? history_of(&b) : 0, u, err),
                err, "message %zu of \"messages\"", i + 1 + count - given.len);
        ESP_TRY(append(r, *u, is_result, &b, err));
    }
    assert(b.chat.items);
    *out = b.chat;
    return ESP_OK;
}

static esp_status encode(const reader *r, esp_ledger *ledger, esp_prompt *p, esp_error *err) {
    ESP_TRY(read_dialogue(r, ledger, &p->dialogue, err));
    const esp_utterance *last = &p->dialogue.items[p->dialogue.len - 1];
    esp_buf quoted = {r->arena};
    esp_str text;
    p->ids = (esp_ids){0};
    if (r->continues && !has_role(last, "assistant"))
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"continue_final_message\" needs a last message of the assistant's");
    ESP_TRY_AT(esp_codec_context(&r->codec, r->arena, p->dialogue.items,
                                 p->dialogue.len - r->continues, r->continues || r->asks, &p->ids,
                                 err),
               err, "\"messages\"");
    if (!r->continues) return ESP_OK;
    esp_tokenizer_quote(r->codec.tokenizer, last->message.content, &quoted);
    ESP_TRY(esp_buf_finish(&quoted, &text, err));
    return esp_codec_encode(&r->codec, r->arena, text, ESP_ENCODE_CONTINUE, &p->ids, err);
}

static esp_status check_thought(const reader *r, esp_prompt *p, esp_error *err) {
    esp_buf b = {r->arena};
    esp_str end;
    for (size_t i = p->ids.len - ESP_MIN(p->ids.len, 2 * ESP_THINK_OPEN.len); i < p->ids.len; i++)
        esp_buf_add(&b, esp_tokenizer_bytes(r->codec.tokenizer, p->ids.items[i]));
    ESP_TRY(esp_buf_finish(&b, &end, err));
    p->reading.in_thought = esp_str_ends(esp_str_trim(end), ESP_THINK_OPEN);
    return ESP_OK;
}

/* Writes the start of the reply, after closing any think block that the prompt opened. */
static esp_status begin_reply(const reader *r, esp_str start, esp_prompt *p, esp_error *err) {
    const size_t prompt_len = p->ids.len;
    ESP_TRY(join(r->arena, p->reading.in_thought ? ESP_STR("</think>\n\n") : ESP_STR(""), "", start,
                 &p->begun, err));
    ESP_TRY(esp_codec_encode(&r->codec, r->arena, p->begun, ESP_ENCODE_CONTINUE, &p->ids, err));
    p->begun_ids = p->ids.len - prompt_len;
    return ESP_OK;
}

/* We write what leaves the model no choice, so that it is split into its usual tokens. */
static esp_status force_call(const reader *r, esp_prompt *p, esp_error *err) {
    const esp_reply_format *m = r->reply_format;
    const size_t count = r->box.forced.len;
    esp_str start = m->opening;
    esp_form *form;
    esp_str *heads;
    ESP_ALLOC(r->arena, form, 1);
    ESP_ALLOC(r->arena, heads, count);
    for (size_t i = 0; i < count; i++)
        ESP_TRY(join(r->arena, esp_cstr(r->box.forced.items[i]), "", m->middle, &heads[i], err));
    *form = (esp_form){heads, count > 1 ? count : 0, m->closing};
    p->form = form;
    if (count == 1) ESP_TRY(join(r->arena, start, "", heads[0], &start, err));
    return begin_reply(r, start, p, err);
}

esp_status esp_chat_read(esp_arena *arena, json_object *body, const esp_codec *codec,
                         const esp_reply_format *reply_format, bool wants_object,
                         esp_ledger *ledger, esp_prompt *out, esp_error *err) {
    reader r = {arena, body, *codec, reply_format, .asks = true};
    ESP_TRY(esp_codec_require(codec, true, err));
    ESP_TRY(esp_json_bool(body, "continue_final_message", &r.continues, err));
    ESP_TRY(esp_json_bool(body, "add_generation_prompt", &r.asks, err));
    ESP_TRY(esp_toolbox_read(arena, body, &r.box, err));
    ESP_TRY(read_variables(&r, err));
    *out = (esp_prompt){.reading = {reply_format, r.box.most_calls}};
    /* Mistral's template counts turns by their calls, and so may refuse those as text. */
    if (!ledger || encode(&r, ledger, out, err)) ESP_TRY(encode(&r, NULL, out, err));
    ESP_TRY(check_thought(&r, out, err));
    if (r.box.forced.len) return force_call(&r, out, err);
    return wants_object ? begin_reply(&r, ESP_STR(""), out, err) : ESP_OK;
}
