#include "env/dialogue/patient.h"

#include "env/dialogue/match.h"
#include "env/dialogue/reply.h"
#include "role/endpoint.h"

const esp_option_group esp_patient_lm_options = {"The patient's model", "patient",
                                                 .like = &esp_lm_options};
const esp_option_group esp_patient_sampling_options = {
    "The patient's sampling", "patient", .like = &esp_sampling_options,
    .initials = (const char *const[]){"temperature", "0.8", "max_new_tokens", "1024", NULL}};
const esp_option_group esp_patient_endpoint_options = {"The patient's endpoint", "patient.endpoint",
                                                       .like = &esp_endpoint_options};

#define REQUEST                                                                                    \
    "Someone asks you a question about a case. Answer it briefly, from the facts below alone. "    \
    "Infer nothing, and add nothing that was not asked for. If no fact answers the question, "     \
    "reply only: " ESP_REFUSAL

static esp_status write_prompt(const esp_case *c, esp_str question, esp_arena *arena, esp_str *out,
                               esp_error *err) {
    esp_buf b = {arena};
    esp_buf_text(&b, REQUEST "\n\nFacts:\n");
    for (const esp_str *fact = c->facts.items; fact < c->facts.items + c->facts.len; fact++) {
        for (size_t i = 0; i < fact->len; i++)
            esp_buf_add(&b, fact->ptr[i] == '\n' ? ESP_STR(" ") : esp_str_slice(*fact, i, i + 1));
        esp_buf_char(&b, '\n');
    }
    esp_buf_text(&b, "\n" ESP_QUESTION_MARK " ");
    esp_buf_add(&b, question);
    return esp_buf_finish(&b, out, err);
}

/* Models put it in quotes, and go on where the full stop should be. */
static bool is_refusal(esp_str text) {
    const size_t len = strlen(ESP_REFUSAL) - 1;
    if (esp_str_starts(text, ESP_STR("\""))) text = esp_str_from(text, 1);
    return esp_caseless_starts(text, (esp_str){ESP_REFUSAL, len});
}

static esp_status ask_model(const esp_role *role, const esp_case *c, esp_str question, esp_rng rng,
                            esp_arena *arena, esp_str *out, esp_error *err) {
    esp_utterance user = {{"user"}};
    esp_answer answer;
    ESP_TRY(write_prompt(c, question, arena, &user.message.content, err));
    ESP_TRY(
        esp_role_answer(role, arena, (esp_question){&(esp_dialogue){&user, 1}, rng}, &answer, err));
    if (answer.no_room)
        return esp_fail(err, ESP_ERR_IO,
                        "the facts and the question do not fit its context; raise "
                        "--patient.max-context if the model allows, or use another model");
    *out = esp_after_thinking(answer.reply.text);
    if (out->len) return ESP_OK;
    return esp_fail(err, ESP_ERR_IO,
                    "its reply is empty; turn its thinking off, or raise --patient.max-new-tokens");
}

esp_status esp_patient_ask(const esp_role *role, const esp_case *c, esp_str question, esp_rng rng,
                           esp_arena *arena, esp_response *out, esp_error *err) {
    ESP_TRY(esp_match_fact(&c->facts, question, &out->fact, err));
    if (!role) {
        out->refused = out->fact == ESP_NOT_FOUND;
        out->text = out->refused ? ESP_STR(ESP_REFUSAL) : c->facts.items[out->fact];
        return ESP_OK;
    }
    const esp_status status = ask_model(role, c, question, rng, arena, &out->text, err);
    if (status && status != ESP_ERR_INTERRUPTED) esp_error_prefix(err, "the patient");
    ESP_TRY(status);
    out->refused = is_refusal(out->text);
    return ESP_OK;
}
