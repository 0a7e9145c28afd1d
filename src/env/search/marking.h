/* Marking an answer to a question, or a verdict on a claim. */
#pragma once

#include "env/search/topics.h"
#include "retrieval/measures.h"

/* One with both answers and a label is a question. */
static inline bool esp_topic_is_claim(const esp_topic *t) { return !t->answers.len; }
/* A right answer; empty if none is known. */
esp_str esp_topic_key(const esp_topic *topic);
/* The best match with any right answer. A verdict is wholly right or wholly wrong. */
esp_status esp_topic_mark(const esp_topic *topic, esp_str given, esp_match *out, esp_error *err);
