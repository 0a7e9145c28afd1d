#include "serve/reply_format.h"

#include "base/json_values.h"
#include "text/form.h"
#include "text/thinking.h"

#define PROBE_TOOLS                                                                                \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"PROBE\", \"description\": "  \
    "\"DESCRIBED\", \"parameters\": {\"type\": \"object\", \"properties\": {}}}}]}"
#define PROBE_ARGUMENTS "{\"k\": 1}"
#define PROBE_CALL                                                                                 \
    "{\"tool_calls\": [{\"id\": \"call00000\", \"type\": \"function\", \"function\": {\"name\": "  \
    "\"PROBE\", \"arguments\": " PROBE_ARGUMENTS "}}]}"
/* Llama 3 may put this before a call, though its template does not. */
#define LLAMA_TAG ESP_STR("<|python_tag|>")

static size_t find(esp_str text, esp_str needle) { return esp_str_find(text, needle, 0); }

static esp_str before(esp_str text, esp_str needle) {
    return esp_str_slice(text, 0, ESP_MIN(text.len, find(text, needle)));
}

/* A template that refuses the chat gives nothing. */
static esp_status try_chat(esp_arena *arena, const esp_codec *codec, const esp_message *chat,
                           size_t count, json_object *variables, esp_str *out, esp_error *err) {
    const bool asks = !strcmp(chat[count - 1].role, "user");
    const esp_status status =
        esp_template_render(codec->template, arena, chat, count, asks, variables, out, err);
    if (status) *out = ESP_STR("");
    return status == ESP_ERR_MEMORY ? status : ESP_OK;
}

static void learn_call(const esp_codec *codec, esp_str written, esp_reply_format *m) {
    for (size_t i = 0; i < codec->end_tokens.len; i++)
        written =
            before(written, esp_tokenizer_bytes(codec->tokenizer, codec->end_tokens.items[i]));
    written = esp_after_thinking(written);
    const size_t object = find(written, ESP_STR("{")), name = find(written, ESP_STR("PROBE")),
                 arguments = find(written, ESP_STR(PROBE_ARGUMENTS));
    if (object > name || name > arguments || arguments == ESP_NOT_FOUND ||
        !esp_object_length(esp_str_from(written, object)))
        return;
    m->opening = esp_str_slice(written, 0, name);
    m->middle = esp_str_trim(esp_str_slice(written, name + strlen("PROBE"), arguments));
    m->closing = esp_str_from(written, arguments + strlen(PROBE_ARGUMENTS));
    m->is_native = true;
}

esp_status esp_reply_format_find(esp_arena *arena, const esp_codec *codec, esp_reply_format *out,
                                 esp_error *err) {
    esp_message chat[] = {
        {"system", ESP_STR("DESCRIBED")}, {"user", ESP_STR("?")}, {"assistant", ESP_STR("")}};
    json_object *tools;
    esp_str briefed, prompt, whole;
    *out = (esp_reply_format){ESP_STR("<tool_call>\n{\"name\": \""), ESP_STR("\", \"arguments\":"),
                              ESP_STR("}\n</tool_call>"), .takes_system = true};
    if (!codec->template || codec->plain) return ESP_OK;
    ESP_TRY(esp_json_parse(arena, ESP_STR(PROBE_TOOLS), &tools, err));
    ESP_TRY(esp_json_parse(arena, ESP_STR(PROBE_CALL), &chat[2].extra, err));
    ESP_TRY(try_chat(arena, codec, chat, 2, codec->variables, &briefed, err));
    ESP_TRY(try_chat(arena, codec, chat + 1, 1, tools, &prompt, err));
    ESP_TRY(try_chat(arena, codec, chat + 1, 2, tools, &whole, err));
    out->takes_system = find(briefed, ESP_STR("DESCRIBED")) != ESP_NOT_FOUND;
    out->thinks = find(esp_template_source(codec->template), ESP_THINK_CLOSE) != ESP_NOT_FOUND;
    if (find(prompt, ESP_STR("DESCRIBED")) != ESP_NOT_FOUND && esp_str_starts(whole, prompt))
        learn_call(codec, esp_str_from(whole, prompt.len), out);
    return ESP_OK;
}

size_t esp_partial_match(esp_str text, esp_str needle) {
    size_t len = needle.len ? ESP_MIN(text.len, needle.len - 1) : 0;
    while (len && !esp_str_starts(needle, esp_str_from(text, text.len - len))) len--;
    return len;
}

static esp_str trim_start(esp_str text) {
    return esp_str_from(text, (size_t)(esp_str_trim(text).ptr - text.ptr));
}

static esp_str trim_end(esp_str text) {
    const esp_str inner = esp_str_trim(text);
    return esp_str_slice(text, 0, inner.len ? (size_t)(inner.ptr - text.ptr) + inner.len : 0);
}

/* Passes over blanks, and then over `word` if it is next. */
static bool skip(esp_str *text, esp_str word) {
    *text = trim_start(*text);
    if (!esp_str_starts(*text, word)) return false;
    *text = trim_start(esp_str_from(*text, word.len));
    return true;
}

/* Gives what follows the reasoning. */
static esp_str take_reasoning(esp_str reply, bool in_thought, bool is_whole, esp_str *reasoning) {
    esp_str rest = reply;
    const bool opens = skip(&rest, ESP_THINK_OPEN);
    if (!opens && !is_whole && esp_str_starts(ESP_THINK_OPEN, rest)) return ESP_STR("");
    if (!opens && !in_thought) return reply;
    esp_str thought = before(rest, ESP_THINK_CLOSE);
    rest = esp_str_from(rest, thought.len);
    if (!skip(&rest, ESP_THINK_CLOSE) && !is_whole)
        thought.len -= esp_partial_match(thought, ESP_THINK_CLOSE);
    *reasoning = esp_str_trim(thought);
    return rest;
}

/* As the model spelled them if possible, since json-c would round a long number. */
static esp_status spell_arguments(esp_arena *arena, esp_str call, const char *key,
                                  json_object *arguments, esp_str *out, esp_error *err) {
    esp_str rest = esp_str_from(call, before(call, esp_cstr(key)).len);
    json_object *spelled = NULL;
    if (skip(&rest, esp_cstr(key)) && skip(&rest, ESP_STR("\"")) && skip(&rest, ESP_STR(":"))) {
        *out = esp_str_slice(rest, 0, esp_object_length(rest));
        if (!esp_json_parse(arena, *out, &spelled, err) && json_object_equal(spelled, arguments))
            return ESP_OK;
    }
    *out = esp_cstr(esp_json_print(arena, arguments));
    ESP_NEED(out->ptr);
    return ESP_OK;
}

/* Takes the call that `text` starts with, if it does. With no marker, it takes more to be one. */
static esp_status take_call(esp_arena *arena, esp_str *text, bool is_marked,
                            esp_parsed_message *said, bool *taken, esp_error *err) {
    const esp_str spelled = esp_str_slice(*text, 0, esp_object_length(*text));
    json_object *object;
    const esp_status status = esp_json_parse(arena, spelled, &object, err);
    *taken = false;
    if (status) return status == ESP_ERR_MEMORY ? status : ESP_OK;
    const char *key = esp_json_get(object, "parameters") ? "parameters" : "arguments";
    json_object *arguments = esp_json_get(object, key);
    esp_tool_call call = {esp_json_str(esp_json_get(object, "name")), ESP_STR("{}")};
    if (!call.name.len ||
        (arguments ? !json_object_is_type(arguments, json_type_object) : !is_marked))
        return ESP_OK;
    if (arguments) ESP_TRY(spell_arguments(arena, spelled, key, arguments, &call.arguments, err));
    ESP_PUSH(arena, said->calls, call);
    *text = esp_str_from(*text, spelled.len);
    *taken = true;
    return ESP_OK;
}

/* Leaves what follows the last call. */
static esp_status take_calls(esp_arena *arena, const esp_reply_format *m, esp_str marker,
                             esp_str *text, esp_parsed_message *said, esp_error *err) {
    const esp_str end =
        esp_str_trim(esp_str_from(m->closing, esp_str_find_last(m->closing, ESP_STR("}")) + 1));
    for (bool taken;;) {
        esp_str rest = *text;
        if (!skip(&rest, ESP_STR(","))) skip(&rest, ESP_STR(";"));
        skip(&rest, marker.len ? marker : LLAMA_TAG);
        ESP_TRY(take_call(arena, &rest, marker.len, said, &taken, err));
        if (!taken) return ESP_OK;
        skip(&rest, end);
        *text = rest;
    }
}

/* Where a call may begin, or the length if nowhere. One with no marker must open the reply. */
static size_t call_start(esp_str text, esp_str marker, bool is_whole) {
    const esp_str first = trim_start(text);
    if (!marker.len)
        return esp_str_starts(first, ESP_STR("{")) || esp_str_starts(first, LLAMA_TAG) ||
                       esp_str_starts(LLAMA_TAG, first)
                   ? 0
                   : text.len;
    const size_t at = find(text, marker);
    return at != ESP_NOT_FOUND ? at : text.len - (is_whole ? 0 : esp_partial_match(text, marker));
}

esp_status esp_parsed_message_read(esp_arena *arena, esp_reply_parsing r, esp_str reply,
                                   bool is_whole, esp_parsed_message *out, esp_error *err) {
    *out = (esp_parsed_message){0};
    if (r.reply_format && r.reply_format->thinks)
        reply = take_reasoning(reply, r.in_thought, is_whole, &out->reasoning);
    out->content = reply;
    if (!r.reply_format || !r.most_calls) return ESP_OK;
    const esp_str marker = esp_str_trim(before(r.reply_format->opening, ESP_STR("{")));
    const size_t at = call_start(reply, marker, is_whole);
    esp_str rest = esp_str_from(reply, at);
    if (is_whole) ESP_TRY(take_calls(arena, r.reply_format, marker, &rest, out, err));
    if (is_whole && !out->calls.len) return ESP_OK;
    out->calls.len = ESP_MIN(out->calls.len, r.most_calls);
    out->content = trim_end(esp_str_slice(reply, 0, at));
    if (!is_whole || !rest.len) return ESP_OK;
    esp_buf joined = {arena};
    esp_buf_add(&joined, out->content);
    if (joined.len) esp_buf_char(&joined, '\n');
    esp_buf_add(&joined, rest);
    return esp_buf_finish(&joined, &out->content, err);
}
