/* The respondent, who answers one question from a case's facts and remembers nothing. */
#pragma once

#include "base/hash.h"
#include "env/dialogue/case.h"
#include "role/role.h"

#define ESP_REFUSAL "I do not know."

/* The options of any model, under --patient. */
extern const esp_option_group esp_patient_lm_options, esp_patient_sampling_options,
    esp_patient_endpoint_options;

typedef struct {
    esp_str text;
    bool refused;
    size_t fact; /* that the question seems to be about, or ESP_NOT_FOUND */
} esp_response;

/* With no role, the best-matching fact is the reply. A local model must be asked from a job of its
 * engine. Where a model gives no reply, this fails. */
esp_status esp_patient_ask(const esp_role *role, const esp_case *c, esp_str question, esp_rng rng,
                           esp_arena *arena, esp_response *out, esp_error *err);
