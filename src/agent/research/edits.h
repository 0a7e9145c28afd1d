/* Edits of a query. They act on its words as they are written, so that a server gets real words. */
#pragma once

#include "retrieval/findings.h"

/* A query's `count` rarest terms, or its commonest; of equal ones, the earlier first. */
esp_status esp_words_by_rarity(const esp_findings *findings, esp_str query, bool rarest,
                               size_t count, esp_words *out, esp_error *err);
/* The best `count` terms that the list's top three have and the query lacks, by idf * tf / length.
 */
esp_status esp_feedback_words(const esp_findings *findings, esp_candidates list, esp_str query,
                              size_t count, esp_words *out, esp_error *err);

esp_status esp_query_without(const esp_findings *findings, esp_str query, const esp_word *word,
                             esp_str *out, esp_error *err);
esp_status esp_query_with(esp_arena *arena, esp_str query, const esp_word *words, size_t count,
                          esp_str *out, esp_error *err);
