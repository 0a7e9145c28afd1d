/* A frozen model behind the OpenAI chat completions API: http(s)://HOST/v1#NAME. */
#pragma once

#include "role/role.h"

typedef struct {
    const char *key_variable, *extra;
    int64_t concurrency, retries;
    double timeout;
    const char *variables; /* no option of this group: a JSON object for the server's template */
} esp_endpoint_config;
extern const esp_option_group esp_endpoint_options;

bool esp_is_endpoint(const char *model);
/* Without #NAME, asks the server, which must have just one model. Threads may share the result. */
esp_status esp_endpoint_open(esp_arena *arena, const char *address,
                             const esp_endpoint_config *config, const esp_monitor *monitor,
                             esp_endpoint **out, esp_error *err);
/* The address with its model's name. */
const char *esp_endpoint_name(const esp_endpoint *endpoint);
/* The reply has text but no ids. */
esp_status esp_endpoint_answer(esp_endpoint *endpoint, const esp_sampling_config *sampling,
                               esp_arena *arena, const esp_dialogue *dialogue, esp_rng rng,
                               esp_answer *out, esp_error *err);
