/* A search's result as a model sees it. */
#pragma once

#include "retrieval/terms.h"

/* Appends the title and the text as one line of at most `limit` bytes, with no tag in it. Of a text
 * that is too long it keeps the run of sentences that has most of the query's terms. */
esp_status esp_excerpt(esp_arena *scratch, esp_analyser *analyser, const esp_bag *query,
                       esp_str title, esp_str text, size_t limit, esp_buf *out, esp_error *err);
