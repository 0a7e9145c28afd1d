/* The replies of a trace, token by token, as a run's logs give them. */
#pragma once

#include "role/role.h"

/* One sampled reply. All zeros comes before the first. */
typedef struct {
    size_t branch, first, len; /* among that branch's written tokens */
    int32_t turn;              /* of the trace */
} esp_sampled;

/* Moves on to the next reply; false if there is none. */
bool esp_sampled_next(const esp_trace *trace, esp_sampled *reply);
const int32_t *esp_sampled_ids(const esp_trace *trace, esp_sampled reply);
/* Adds "tokens" and "logprobs" to an open object. A character that several tokens spell is the text
 * of the last of them. */
void esp_sampled_put(esp_buf *out, const esp_trace *trace, esp_sampled reply, const esp_role *role);
