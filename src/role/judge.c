#include "role/judge.h"

#include "text/thinking.h"

#include <stdlib.h>

static const esp_option options[] = {
    {ESP_FIELD(esp_judge_config, instruction), .value = "TEXT",
     .initial = "Judge how well the replies below, taken together, do what their prompts ask.",
     .help = "What the judge is to look for. It is then asked for a score from 0 to 10."},
};
const esp_option_group esp_judge_options = ESP_GROUP("Judge", "judge", esp_judge_config, options);
const esp_option_group esp_judge_lm_options = {"The judge's model", "judge",
                                               .like = &esp_lm_options};
const esp_option_group esp_judge_sampling_options = {
    "The judge's sampling", "judge", .like = &esp_sampling_options,
    .initials = (const char *const[]){"temperature", "0", "max_new_tokens", "256", NULL}};
const esp_option_group esp_judge_endpoint_options = {"The judge's endpoint", "judge.endpoint",
                                                     .like = &esp_endpoint_options};

double esp_judge_score(esp_str reply) {
    const esp_str label = ESP_STR("Score:");
    size_t at = ESP_NOT_FOUND;
    reply = esp_after_thinking(reply);
    for (size_t i = 0; i + label.len <= reply.len; i++)
        if (esp_caseless_starts(esp_str_from(reply, i), label)) at = i;
    esp_str rest = at == ESP_NOT_FOUND ? reply : esp_str_from(reply, at + label.len);
    char digits[32] = "", *end;
    while (rest.len && (*rest.ptr == ' ' || *rest.ptr == '*')) rest = esp_str_from(rest, 1);
    if (rest.len) memcpy(digits, rest.ptr, ESP_MIN(rest.len, sizeof digits - 1));
    const double score = strtod(digits, &end);
    const bool whole = end > digits && (at != ESP_NOT_FOUND || !*end);
    return whole && score >= 0 && score <= ESP_BEST_SCORE ? score : NAN;
}

esp_status esp_judge_ask(const esp_judge *j, esp_arena *arena, esp_str matter, esp_rng rng,
                         double *out, esp_error *err) {
    esp_buf text = {arena};
    esp_utterance request = {{"user"}};
    esp_answer answer;
    *out = NAN;
    esp_buf_text(&text, j->config->instruction);
    esp_buf_add(&text, matter);
    esp_buf_printf(&text, "\n\nEnd your answer with \"Score:\" and a number from 0 to %d.",
                   ESP_BEST_SCORE);
    ESP_TRY(esp_buf_finish(&text, &request.message.content, err));
    ESP_TRY(esp_role_answer(&j->role, arena, (esp_question){&(esp_dialogue){&request, 1}, rng},
                            &answer, err));
    if (!answer.no_room) *out = esp_judge_score(answer.reply.text);
    return ESP_OK;
}

esp_status esp_judge_grade(const esp_judge *j, esp_arena *arena, esp_str matter, esp_rng rng,
                           const esp_monitor *monitor, double *out, esp_error *err) {
    ESP_TRY_AT(esp_judge_ask(j, arena, matter, rng, out, err), err, "the judge");
    if (isnan(*out))
        esp_warn(monitor, "the judge gave no score, which counts as 0; see --judge.max-new-tokens");
    *out = isnan(*out) ? 0 : *out / ESP_BEST_SCORE;
    return ESP_OK;
}

esp_status esp_judge_load(esp_role_set *role_set, const esp_options *given, esp_judge **out,
                          esp_error *err) {
    const esp_role_spec part = {esp_options_get(given, &esp_judge_lm_options),
                                esp_options_get(given, &esp_judge_endpoint_options)};
    *out = NULL;
    if (!part.config->model && esp_options_any_given(given, "judge."))
        return esp_fail(err, ESP_ERR_INPUT, "the judge's options need --judge.model");
    if (!part.config->model) return ESP_OK;
    ESP_ALLOC(role_set->arena, *out, 1);
    (*out)->config = esp_options_get(given, &esp_judge_options);
    (*out)->role.sampling =
        *(esp_sampling_config *)esp_options_get(given, &esp_judge_sampling_options);
    ESP_TRY_AT(esp_role_set_load(role_set, part, &(*out)->role, err), err, "the judge");
    return ESP_OK;
}
