#include "role/endpoint.h"

#include "base/json_values.h"
#include "data/api.h"
#include "role/record.h"

enum { MOST_STOPS = 4 /* that the API takes; all are applied here too */ };

#define FIELD(f) ESP_FIELD(esp_endpoint_config, f)
static const esp_option options[] = {
    {FIELD(key_variable), .initial = "OPENAI_API_KEY", .value = "NAME", .incidental = true,
     .help = "The environment variable that holds the key. If it is unset, none is sent."},
    {FIELD(concurrency), .initial = "16", .min = 1, .max = 4096, .incidental = true,
     .help = "The most requests in flight."},
    {FIELD(timeout), .initial = "600", .min = 0.001, .max = 1e6, .incidental = true,
     .help = "Seconds that one try may take."},
    {FIELD(retries), .initial = "2", .max = 100, .incidental = true,
     .help = "Further tries after a lost connection, a timeout or a busy server."},
    {FIELD(extra), .value = "JSON",
     .help = "Members to set in each request, such as {\"reasoning_effort\": \"low\"}; null "
             "removes one."},
};
const esp_option_group esp_endpoint_options =
    ESP_GROUP("Endpoints", "endpoint", esp_endpoint_config, options);

/* Servers fill gaps with defaults of their own, so every setting is sent. These are not known
 * everywhere: once a server has refused one by name, it is left out, or spelled the other way. */
enum { TOP_K, TOP_P, MIN_P, SEED, STOP, MAX_TOKENS, VARIABLES, DOUBTFUL };
static const char *const doubtful[DOUBTFUL] = {
    "top_k", "top_p", "min_p", "seed", "stop", "max_tokens", "chat_template_kwargs"};

struct esp_endpoint {
    esp_api *api;
    const char *base, *model, *name, *key_variable;
    const char *variables; /* JSON, for the server's template; optional */
    ESP_VEC(const char *) extra_keys;
    esp_buf extra; /* as members of an object */
    atomic_uint refused;
};

bool esp_is_endpoint(const char *model) { return model && strstr(model, "://"); }
const char *esp_endpoint_name(const esp_endpoint *e) { return e->name; }

static esp_status refusal(const esp_endpoint *e, const esp_api_reply *r, esp_error *err) {
    const bool locked = r->code == 401 || r->code == 403;
    const char *remedy = locked ? "put a valid key in $"
                         : r->code == 404 || r->code / 100 == 3
                             ? "check the address, which usually ends in /v1, and the name after #"
                         : r->code == 429
                             ? "lower --endpoint.concurrency, or raise --endpoint.retries"
                         : r->code < 500 ? "change the sampling options, or see --endpoint.extra"
                                         : "check the server";
    return esp_fail(err, ESP_ERR_IO, "%s answered %d (%s); %s%s", e->base, r->code, r->complaint,
                    remedy, locked ? e->key_variable : "");
}

static esp_status ask_for_model(esp_arena *arena, esp_endpoint *e, esp_error *err) {
    esp_api_reply reply;
    ESP_TRY(esp_api_call(e->api, "/models", (esp_str){0}, esp_rng_seed(0), arena, &reply, err));
    if (!reply.body) return refusal(e, &reply, err);
    json_object *list = esp_json_get(reply.body, "data");
    esp_buf names = {arena};
    for (size_t i = 0; i < esp_json_len(list); i++) {
        e->model = esp_json_str(esp_json_get(json_object_array_get_idx(list, i), "id")).ptr;
        if (e->model && names.len < 400)
            esp_buf_printf(&names, "%s%.100s", i ? ", " : "; it has ", e->model);
    }
    if (e->model && esp_json_len(list) == 1) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "name the model, as in %s#NAME%.*s", e->base,
                    ESP_STR_ARG(names));
}

static esp_status read_extra(esp_arena *arena, esp_endpoint *e, const char *text, esp_error *err) {
    json_object *extra;
    e->extra.arena = arena;
    if (!text) return ESP_OK;
    ESP_TRY_AT(esp_json_parse(arena, esp_cstr(text), &extra, err), err, "--endpoint.extra");
    if (!json_object_is_type(extra, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "--endpoint.extra must be a JSON object");
    json_object_object_foreach(extra, key, value) {
        if (!strcmp(key, "model") || !strcmp(key, "messages") || !strcmp(key, "stream"))
            return esp_fail(err, ESP_ERR_INPUT, "--endpoint.extra cannot set \"%s\"; leave it out",
                            key);
        ESP_PUSH(arena, e->extra_keys, key);
        if (value) esp_put_value(&e->extra, key, value);
    }
    ESP_NEED(!e->extra.failed);
    return ESP_OK;
}

static esp_status read_variables(esp_arena *arena, esp_endpoint *e, const char *text,
                                 esp_error *err) {
    json_object *variables;
    if (!text) return ESP_OK;
    ESP_TRY(esp_codec_variables(arena, text, &variables, err));
    ESP_NEED(e->variables = esp_json_print(arena, variables));
    return ESP_OK;
}

esp_status esp_endpoint_open(esp_arena *arena, const char *address,
                             const esp_endpoint_config *config, const esp_monitor *monitor,
                             esp_endpoint **out, esp_error *err) {
    esp_str base = {address, strcspn(address, "#")};
    const char *name = address + base.len + (address[base.len] == '#');
    if (!esp_str_starts(base, ESP_STR("http://")) && !esp_str_starts(base, ESP_STR("https://")))
        return esp_fail(err, ESP_ERR_INPUT, "write an endpoint as https://HOST/v1#NAME");
    if (strcspn(address, "@?") < base.len) /* an address is written into results */
        return esp_fail(err, ESP_ERR_INPUT,
                        "an endpoint's address may hold no password or query; put its key in $%s",
                        config->key_variable);
    while (esp_str_ends(base, ESP_STR("/"))) base.len--;
    esp_endpoint *e;
    ESP_ALLOC(arena, e, 1);
    ESP_NEED(e->base = esp_strdup(arena, base));
    e->key_variable = config->key_variable;
    e->model = name;
    ESP_TRY(read_extra(arena, e, config->extra, err));
    ESP_TRY(read_variables(arena, e, config->variables, err));
    const esp_api_config api = {e->base,
                                esp_variable(config->key_variable),
                                config->concurrency,
                                config->retries,
                                config->timeout,
                                monitor};
    ESP_TRY(esp_api_open(arena, &api, &e->api, err));
    if (!*name) ESP_TRY(ask_for_model(arena, e, err));
    ESP_NEED(e->name = esp_format(arena, "%s#%s", e->base, e->model));
    *out = e;
    return ESP_OK;
}

typedef struct {
    esp_endpoint *endpoint;
    const esp_sampling_config *sampling;
    const esp_dialogue *dialogue;
    int64_t seed;
    unsigned refused; /* when the request was made */
} question;

static bool is_ours(const question *q, const char *key) {
    for (size_t i = 0; i < q->endpoint->extra_keys.len; i++)
        if (!strcmp(key, q->endpoint->extra_keys.items[i])) return false;
    return true;
}

static bool sends(const question *q, int which) {
    if (which == STOP && !q->sampling->stop.len) return false;
    if (which == VARIABLES && !q->endpoint->variables) return false;
    return !(q->refused >> which & 1) && is_ours(q, doubtful[which]);
}

static esp_status write_request(const question *q, esp_arena *arena, esp_str *out, esp_error *err) {
    const esp_sampling_config *s = q->sampling;
    esp_buf b = {arena};
    esp_put_open(&b, NULL, '{');
    esp_put_text(&b, "model", q->endpoint->model);
    esp_put_open(&b, "messages", '[');
    for (const esp_utterance *u = q->dialogue->items; u < q->dialogue->items + q->dialogue->len;
         u++)
        esp_put_message(&b, u->message.role, u->message.content);
    esp_put_close(&b, ']');
    if (is_ours(q, "temperature")) esp_put_real(&b, "temperature", s->temperature);
    if (sends(q, TOP_P)) esp_put_real(&b, "top_p", s->top_p);
    if (sends(q, TOP_K)) esp_put_int(&b, "top_k", s->top_k ? s->top_k : -1);
    if (sends(q, MIN_P)) esp_put_int(&b, "min_p", 0);
    if (sends(q, SEED)) esp_put_int(&b, "seed", q->seed);
    if (is_ours(q, "max_tokens") && is_ours(q, "max_completion_tokens"))
        esp_put_int(&b, sends(q, MAX_TOKENS) ? "max_tokens" : "max_completion_tokens",
                    s->max_new_tokens);
    if (sends(q, VARIABLES)) esp_put_raw(&b, doubtful[VARIABLES], esp_cstr(q->endpoint->variables));
    if (sends(q, STOP)) {
        esp_put_open(&b, "stop", '[');
        for (size_t i = 0; i < ESP_MIN(s->stop.len, MOST_STOPS); i++)
            esp_put_text(&b, NULL, s->stop.items[i]);
        esp_put_close(&b, ']');
    }
    if (q->endpoint->extra.len)
        esp_put_raw(&b, NULL, (esp_str){q->endpoint->extra.ptr, q->endpoint->extra.len});
    esp_put_close(&b, '}');
    return esp_buf_finish(&b, out, err);
}

static bool says(const esp_api_reply *r, const char *key, const char *value) {
    return esp_str_equal(esp_json_str(esp_json_get(r->error, key)), esp_cstr(value));
}

/* As OpenAI, llama.cpp, vLLM and SGLang say it. */
static bool is_overlong(const esp_api_reply *r) {
    return r->code == 400 && (says(r, "code", "context_length_exceeded") ||
                              says(r, "type", "exceed_context_size_error") ||
                              strstr(r->complaint, "maximum context length") ||
                              strstr(r->complaint, "longer than the model's context length"));
}

/* Those that the complaint is about, and that can go without changing what the user asked for. */
static unsigned dispensable(const question *q, const esp_api_reply *r) {
    unsigned named = 0;
    for (int i = 0; (r->code == 400 || r->code == 422) && i < DOUBTFUL; i++)
        if (sends(q, i) && !(i == TOP_K && q->sampling->top_k) &&
            !(i == TOP_P && q->sampling->top_p < 1) &&
            (says(r, "param", doubtful[i]) || strstr(r->complaint, doubtful[i])))
            named |= 1U << i;
    /* A server may know max_tokens and only dislike its value. */
    return strstr(r->complaint, "max_completion_tokens") ? named : named & ~(1U << MAX_TOKENS);
}

static esp_status keep_text(esp_arena *arena, esp_str text, esp_str *out, esp_error *err) {
    esp_buf valid = {arena};
    esp_buf_add_lossy(&valid, text);
    return esp_buf_finish(&valid, out, err);
}

/* Half a reply from a server that gave up must not be scored as the model's. */
static esp_status check_whole(esp_str finish, json_object *choice, esp_error *err) {
    static const char *const faults[] = {"abort", "error", "insufficient_system_resource"};
    if (esp_str_equal(finish, ESP_STR("content_filter")))
        return esp_fail(err, ESP_ERR_IO, "its filter withheld the reply");
    bool broken = esp_json_get(choice, "error");
    for (size_t i = 0; i < ESP_COUNT(faults); i++)
        broken |= esp_str_equal(finish, esp_cstr(faults[i]));
    if (!broken) return ESP_OK;
    return esp_fail(err, ESP_ERR_IO, "the server broke off the reply; check the server");
}

static esp_status read_answer(const question *q, json_object *body, esp_arena *arena,
                              esp_answer *out, esp_error *err) {
    json_object *choices = esp_json_get(body, "choices"), *usage = esp_json_get(body, "usage");
    json_object *choice = esp_json_len(choices) ? json_object_array_get_idx(choices, 0) : NULL;
    json_object *message = esp_json_get(choice, "message");
    const esp_str finish = esp_json_str(esp_json_get(choice, "finish_reason"));
    esp_str text = {0}, reasoning = {0};
    int64_t read = 0;
    ESP_TRY(esp_json_text(message, "content", &text, err));
    /* To decline is the model's move, and leaving it uncounted would raise the score. */
    if (!text.len) ESP_TRY(esp_json_text(message, "refusal", &text, err));
    ESP_TRY(esp_json_text(message, "reasoning_content", &reasoning, err));
    ESP_TRY(esp_json_text(message, "reasoning", &reasoning, err));
    ESP_TRY(esp_json_int(usage, "prompt_tokens", 0, INT32_MAX, &read, err));
    ESP_TRY(esp_json_int(usage, "completion_tokens", 0, INT32_MAX, &out->tokens, err));
    out->context_len = (size_t)read;
    out->reply.finish =
        esp_str_equal(finish, ESP_STR("length")) ? ESP_FINISH_LENGTH : ESP_FINISH_END;
    ESP_TRY(check_whole(finish, choice, err));
    if (!text.len && !finish.len) text.ptr = NULL; /* nothing shows that a model ran */
    /* A model may use up its tokens on reasoning that it does not show. */
    if (!text.ptr && !reasoning.ptr && out->reply.finish != ESP_FINISH_LENGTH)
        return esp_fail(err, ESP_ERR_IO, "it has no choices[0].message.content");
    for (size_t i = 0; i < q->sampling->stop.len; i++) {
        const esp_str stop = esp_cstr(q->sampling->stop.items[i]);
        const size_t at = stop.len ? esp_str_find(text, stop, 0) : ESP_NOT_FOUND;
        if (at == ESP_NOT_FOUND) continue;
        text.len = at;
        out->reply.finish = ESP_FINISH_STOP;
    }
    ESP_TRY(keep_text(arena, reasoning, &out->reasoning, err));
    return keep_text(arena, text, &out->reply.text, err);
}

static esp_status ask(esp_arena *scratch, question *q, esp_rng rng, esp_arena *arena,
                      esp_answer *out, esp_error *err) {
    esp_endpoint *e = q->endpoint;
    for (;;) { /* each further round leaves out one more */
        esp_str request;
        esp_api_reply reply;
        q->refused = atomic_load(&e->refused);
        ESP_TRY(write_request(q, scratch, &request, err));
        ESP_TRY(esp_api_call(e->api, "/chat/completions", request, rng, scratch, &reply, err));
        if (reply.body) {
            ESP_TRY_AT(read_answer(q, reply.body, arena, out, err), err,
                       "the answer of %s is of no use", e->base);
            return ESP_OK;
        }
        out->no_room = is_overlong(&reply);
        if (out->no_room) return ESP_OK;
        if (!dispensable(q, &reply)) return refusal(e, &reply, err);
        atomic_fetch_or(&e->refused, dispensable(q, &reply));
    }
}

esp_status esp_endpoint_answer(esp_endpoint *e, const esp_sampling_config *sampling,
                               esp_arena *arena, const esp_dialogue *dialogue, esp_rng rng,
                               esp_answer *out, esp_error *err) {
    question q = {e, sampling, dialogue, (int64_t)esp_rng_below(&rng, INT32_MAX)};
    *out = (esp_answer){0};
    return ESP_WITH_ARENA(ask, &q, rng, arena, out, err);
}
