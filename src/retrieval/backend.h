/* Where searches go: a local corpus, a wiki or a search server. */
#pragma once

#include "base/monitor.h"
#include "base/options.h"

typedef struct {
    esp_str id, url, title, snippet; /* valid UTF-8; all but the first may be empty */

    /* Set by esp_backend_search, unless the back end fuses several rankings itself. */
    int64_t rank;  /* its best in any of them, from 1 */
    double fusion; /* the mean over them of 1 / (60 + rank) */

    /* Optional, from a back end that has its documents at hand. */
    esp_str text;
    const float *vector;
    esp_str whole; /* the id of the file that it is a passage of */
} esp_hit;
typedef ESP_VEC(esp_hit) esp_hits;

typedef struct {
    esp_str title, text;     /* valid UTF-8, with a blank line between paragraphs */
    esp_ids sentence_starts; /* optional: offsets in the text */
} esp_document;

/* One thread at a time uses it. An implementation embeds this as its struct's first member.
 *
 * A server that is down, or a page that may not or cannot be read, gives ESP_ERR_IO, and callers
 * may carry on. Any other failure ends their work. */
typedef struct esp_backend esp_backend;
struct esp_backend {
    /* Appends at most `count` results, best first. Pages count from 0. The query is only ever
     * words, whatever quotes and operators it holds; one with no words finds nothing. */
    esp_status (*search)(esp_backend *backend, esp_arena *arena, esp_str query, size_t count,
                         size_t page, esp_hits *out, esp_error *err);
    esp_status (*fetch)(esp_backend *backend, esp_arena *arena, esp_str id, esp_document *out,
                        esp_error *err);
    const char *name;     /* for messages: its folder or its host */
    struct esp_kb *index; /* of a local corpus; NULL on the web */
    bool fuses;           /* BM25's ranking with the vectors' */
};

esp_status esp_backend_search(esp_backend *backend, esp_arena *arena, esp_str query, size_t count,
                              size_t page, esp_hits *out, esp_error *err);
