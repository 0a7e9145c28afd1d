/* Beam search over tokens. The beams share their prefixes in the engine's cache. */
#pragma once

#include "role/role.h"

typedef ESP_VEC(esp_reply) esp_replies;

/* For a job of the model's engine. Keeps the `width` likeliest sequences, sets aside those that
 * end, and stops when that many have. Gives the best `width`, by their mean log-probability. */
esp_status esp_role_beam(const esp_role *role, esp_arena *arena, esp_ids prompt, size_t width,
                         esp_replies *out, esp_error *err);

/* The sum of its log-probabilities, and their mean. */
double esp_reply_logp(const esp_reply *reply);
static inline double esp_reply_mean(const esp_reply *r) {
    return esp_reply_logp(r) / (double)r->len;
}
/* The prompt and then the ids, in the arena. */
esp_status esp_ids_joined(esp_arena *arena, esp_ids prompt, const int32_t *ids, size_t len,
                          esp_ids *out, esp_error *err);
/* A new ticket for the request that has been given the first `len` tokens of a reply. */
esp_status esp_ticket_after(const esp_request *request, const esp_reply *reply, size_t len,
                            esp_arena *arena, esp_ticket *out, esp_error *err);
