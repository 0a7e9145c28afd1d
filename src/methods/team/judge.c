#include "methods/team/judge.h"

#include "agent/play.h"
#include "methods/team/comparator.h"
#include "text/thinking.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define BEST 10

typedef struct {
    const char *instruction;
} judge_config;

static const esp_option options[] = {
    {ESP_FIELD(judge_config, instruction), .value = "TEXT",
     .initial = "Judge how well the replies below, taken together, do what their prompts ask.",
     .help = "What the judge is to look for. It is then asked for a score from 0 to 10."},
};
const esp_option_group esp_judge_options = ESP_GROUP("Judge", "judge", judge_config, options);
const esp_option_group esp_judge_lm_options = {"The judge's model", "judge",
                                               .like = &esp_lm_options};
const esp_option_group esp_judge_sampling_options = {
    "The judge's sampling", "judge", .like = &esp_sampling_options,
    .initials = (const char *const[]){"temperature", "0", "max_new_tokens", "256", NULL}};
const esp_option_group esp_judge_endpoint_options = {"The judge's endpoint", "judge.endpoint",
                                                     .like = &esp_endpoint_options};

typedef struct {
    const judge_config *config;
    esp_role role;
} judge;

double esp_judge_score(esp_str reply) {
    const esp_str label = ESP_STR("Score:");
    size_t at = ESP_NOT_FOUND;
    reply = esp_after_thinking(reply);
    for (size_t i = 0; i + label.len <= reply.len; i++)
        if (!strncasecmp(reply.ptr + i, label.ptr, label.len)) at = i;
    esp_str rest = at == ESP_NOT_FOUND ? reply : esp_str_from(reply, at + label.len);
    char digits[32] = "", *end;
    while (rest.len && (*rest.ptr == ' ' || *rest.ptr == '*')) rest = esp_str_from(rest, 1);
    if (rest.len) memcpy(digits, rest.ptr, ESP_MIN(rest.len, sizeof digits - 1));
    const double score = strtod(digits, &end);
    const bool whole = end > digits && (at != ESP_NOT_FOUND || !*end);
    return whole && score >= 0 && score <= BEST ? score : NAN;
}

static esp_status score(const void *context, esp_play *p, size_t first, double *out,
                        esp_error *err) {
    const judge *j = context;
    esp_episode *e = p->episode;
    esp_buf text = {p->scratch};
    esp_utterance request = {{"user"}};
    esp_answer answer;
    *out = NAN;
    if (first == e->turns.len) return ESP_OK;
    esp_buf_text(&text, j->config->instruction);
    for (size_t turn = first; turn < e->turns.len; turn++)
        ESP_TRY(esp_team_describe(e, turn, turn > first ? 0 : -1, true, SIZE_MAX, &text, err));
    esp_buf_printf(&text, "\n\nEnd your answer with \"Score:\" and a number from 0 to %d.", BEST);
    ESP_TRY(esp_buf_finish(&text, &request.message.content, err));
    const esp_question question = {&(esp_dialogue){&request, 1}, esp_rng_named(e->rng, "judge")};
    ESP_TRY(esp_play_absorb(p, esp_role_answer(&j->role, p->scratch, question, &answer, err), err));
    if (e->end != ESP_END_FAILED && !answer.no_room) *out = esp_judge_score(answer.reply.text);
    return ESP_OK;
}

esp_status esp_judge_open(esp_trainer *t, esp_oracle *out, esp_error *err) {
    const esp_part_to_cast part = {esp_options_get(t->options, &esp_judge_lm_options),
                                   esp_options_get(t->options, &esp_judge_endpoint_options)};
    esp_company company = esp_company_of(t);
    judge *j;
    if (!part.config->model && esp_options_any_given(t->options, "judge."))
        return esp_fail(err, ESP_ERR_INPUT, "the judge's options need --judge.model");
    if (!part.config->model) return ESP_OK;
    ESP_ALLOC(t->arena, j, 1);
    j->config = esp_options_get(t->options, &esp_judge_options);
    j->role.sampling =
        *(esp_sampling_config *)esp_options_get(t->options, &esp_judge_sampling_options);
    ESP_TRY_AT(esp_company_cast(&company, part, &j->role, err), err, "the judge");
    *out = (esp_oracle){score, j};
    return esp_role_hash(&j->role, t->monitor, t->partners, err);
}
