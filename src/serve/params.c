#include "serve/params.h"

#include "base/json_values.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_RIVALS = 20, MOST_STOPS = 16, MOST_STOP_BYTES = 1024, USUAL_COMPLETION = 16 };

static esp_status read_real(const json_object *body, const char *key, double min, double max,
                            double *out, esp_error *err) {
    ESP_TRY(esp_json_real(body, key, out, err));
    if (!esp_json_get(body, key) || (*out >= min && *out <= max)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be from %g to %g, not %g", key, min, max,
                    *out);
}

static esp_status refuse_unsupported(esp_arena *arena, const json_object *body, esp_error *err) {
    static const struct {
        const char *key, *harmless, *remedy;
    } members[] = {
        {"best_of", "1", "use n"},
        {"suffix", "\"\"", "leave it out"},
        {"functions", "[]", "use tools"},
        {"function_call", "\"none\"", "use tool_choice"},
        {"modalities", "[\"text\"]", "ask for text"},
        {"audio", "null", "ask for text"},
        {"web_search_options", "null", "offer a search as a tool"},
        {"moderation", "null", "leave it out"},
        {"repetition_penalty", "1.0", "use frequency_penalty"},
        {"prompt_logprobs", "null", "use espalier score"},
        {"cache_salt", "null", "run a server for each party that must not share a cache"},
    };
    for (size_t i = 0; i < ESP_COUNT(members); i++) {
        json_object *value = esp_json_get(body, members[i].key);
        if (!value) continue;
        const char *text = esp_json_print(arena, value);
        ESP_NEED(text);
        if (!strcmp(text, members[i].harmless) ||
            (*members[i].harmless == '1' && json_object_get_double(value) == 1))
            continue;
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "\"%s\" is not supported; %s", members[i].key,
                        members[i].remedy);
    }
    return ESP_OK;
}

static esp_status read_stops(esp_arena *arena, json_object *given, esp_names *out, esp_error *err) {
    const bool is_list = json_object_is_type(given, json_type_array);
    if (given) *out = (esp_names){0};
    for (size_t i = 0; given && i < (is_list ? esp_json_len(given) : 1); i++) {
        const esp_str stop = esp_json_str(is_list ? json_object_array_get_idx(given, i) : given);
        if (!stop.ptr || i >= MOST_STOPS || stop.len > MOST_STOP_BYTES ||
            strlen(stop.ptr) < stop.len)
            return esp_fail(err, ESP_ERR_INPUT,
                            "\"stop\" must be text or a list of up to %d, each of at most %d bytes "
                            "and with no NUL",
                            MOST_STOPS, MOST_STOP_BYTES);
        if (stop.len) ESP_PUSH(arena, *out, stop.ptr);
    }
    return ESP_OK;
}

static esp_status read_sampling(esp_arena *arena, const json_object *body, esp_completion_params *o,
                                esp_error *err) {
    esp_sampling_config *s = &o->sampling;
    if (!o->is_chat) s->max_new_tokens = ESP_MIN(s->max_new_tokens, USUAL_COMPLETION);
    ESP_TRY(esp_json_int(body, "max_tokens", 1, INT32_MAX, &s->max_new_tokens, err));
    ESP_TRY(esp_json_int(body, "max_completion_tokens", 1, INT32_MAX, &s->max_new_tokens, err));
    ESP_TRY(read_real(body, "temperature", 0, 100, &s->temperature, err));
    ESP_TRY(read_real(body, "top_p", 0, 1, &s->top_p, err));
    ESP_TRY(esp_json_int(body, "top_k", -1, INT32_MAX, &s->top_k, err));
    if (s->temperature < 1e-6) s->temperature = 0;
    if (s->top_k < 0) s->top_k = 0;
    o->has_seed = esp_json_get(body, "seed") != NULL;
    ESP_TRY(esp_json_int(body, "seed", INT64_MIN, INT64_MAX, &o->seed, err));
    ESP_TRY(esp_json_int(body, "n", 1, ESP_MOST_CHOICES, &o->choices, err));
    return read_stops(arena, esp_json_get(body, "stop"), &s->stop, err);
}

static esp_status read_bias(esp_arena *arena, json_object *bias, int64_t vocab, esp_steering *s,
                            esp_error *err) {
    json_object_iter member;
    if (!bias) return ESP_OK;
    if (!json_object_is_type(bias, json_type_object))
        return esp_fail(err, ESP_ERR_INPUT, "\"logit_bias\" must map token ids to numbers");
    json_object_object_foreachC(bias, member) {
        char *end;
        const long token = strtol(member.key, &end, 10);
        const double amount = json_object_get_double(member.val);
        if (end == member.key || *end || token < 0 || token >= vocab ||
            !esp_json_is_number(member.val) || !(fabs(amount) <= 100))
            return esp_fail(err, ESP_ERR_INPUT,
                            "\"logit_bias\" must map ids from 0 to %" PRId64
                            " to numbers from -100 to 100, and does not at \"%.40s\"",
                            vocab - 1, member.key);
        ESP_PUSH(arena, s->nudges, (esp_nudge){(int32_t)token, (float)amount});
    }
    return ESP_OK;
}

static esp_status read_ends(esp_arena *arena, const json_object *body, const esp_codec *codec,
                            esp_ids *out, esp_error *err) {
    const json_object *given = esp_json_get(body, "stop_token_ids");
    bool ignores = false, is_sound = !given || json_object_is_type(given, json_type_array);
    ESP_TRY(esp_json_bool(body, "ignore_eos", &ignores, err));
    if (!ignores) ESP_EXTEND(arena, *out, codec->end_tokens.items, codec->end_tokens.len);
    for (size_t i = 0; is_sound && i < esp_json_len(given); i++) {
        const json_object *item = json_object_array_get_idx(given, i);
        const int64_t id = json_object_get_int64(item);
        is_sound = json_object_is_type(item, json_type_int) && id >= 0 && id < codec->vocab &&
                   i < MOST_STOPS;
        ESP_PUSH(arena, *out, (int32_t)id);
    }
    if (is_sound) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "\"stop_token_ids\" must be a list of up to %d ids from 0 to %" PRId64,
                    MOST_STOPS, codec->vocab - 1);
}

static esp_status read_logprobs(const json_object *body, esp_completion_params *o, esp_error *err) {
    int64_t *rivals = &o->steering.rivals;
    if (o->is_chat) {
        ESP_TRY(esp_json_bool(body, "logprobs", &o->gives_logprobs, err));
        ESP_TRY(esp_json_int(body, "top_logprobs", 0, MOST_RIVALS, rivals, err));
        if (*rivals && !o->gives_logprobs)
            return esp_fail(err, ESP_ERR_INPUT, "\"top_logprobs\" needs \"logprobs\": true");
        return ESP_OK;
    }
    o->gives_logprobs = esp_json_get(body, "logprobs") != NULL;
    ESP_TRY(esp_json_int(body, "logprobs", 0, MOST_RIVALS, rivals, err));
    ESP_TRY(esp_json_bool(body, "echo", &o->echoes, err));
    if (!o->echoes || !o->gives_logprobs) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "\"echo\" is not supported with \"logprobs\"; espalier score gives a prompt's");
}

static esp_status read_format(json_object *format, bool *wants_object, esp_error *err) {
    const esp_str type = esp_json_str(esp_json_get(format, "type"));
    *wants_object = esp_str_equal(type, ESP_STR("json_object"));
    if (!format || *wants_object || esp_str_equal(type, ESP_STR("text"))) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "\"response_format\" must have the \"type\" text or json_object; a schema is "
                    "not enforced, so describe it in a message");
}

esp_status esp_completion_params_read(esp_arena *arena, json_object *body, bool is_chat,
                                      const esp_codec *codec, const esp_sampling_config *usual,
                                      esp_completion_params *o, esp_error *err) {
    *o = (esp_completion_params){is_chat, 1, .sampling = *usual};
    ESP_TRY(refuse_unsupported(arena, body, err));
    ESP_TRY(read_sampling(arena, body, o, err));
    ESP_TRY(read_ends(arena, body, codec, &o->end_tokens, err));
    ESP_TRY(read_real(body, "presence_penalty", -2, 2, &o->steering.presence, err));
    ESP_TRY(read_real(body, "frequency_penalty", -2, 2, &o->steering.frequency, err));
    ESP_TRY(read_real(body, "min_p", 0, 1, &o->steering.min_p, err));
    ESP_TRY(read_bias(arena, esp_json_get(body, "logit_bias"), codec->vocab, &o->steering, err));
    ESP_TRY(read_logprobs(body, o, err));
    o->steering.rivals = ESP_MIN(o->steering.rivals, codec->vocab);
    ESP_TRY(read_format(esp_json_get(body, "response_format"), &o->wants_object, err));
    ESP_TRY(esp_json_bool(body, "stream", &o->streams, err));
    ESP_TRY(esp_json_bool(esp_json_get(body, "stream_options"), "include_usage", &o->streams_usage,
                          err));
    ESP_TRY(esp_json_bool(body, "return_token_ids", &o->gives_ids, err));
    return esp_json_bool(body, "include_stop_str_in_output", &o->keeps_stop, err);
}
