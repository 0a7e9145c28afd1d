/* Calls to a MediaWiki's api.php. */
#pragma once

#include "retrieval/backend.h"
#include "retrieval/web/client.h"

typedef struct {
    esp_arena *arena;
    esp_web *web;
    esp_url given;
    /* Set by the first call. */
    const char *endpoint;
    const char *article; /* a page's address, with $1 for its title */
} esp_wiki;

/* The pages that hold all of some words, as the wiki ranks them. */
typedef struct {
    esp_hits hits;
    int64_t total; /* in the whole wiki */
} esp_wiki_matches;

/* `words` is percent-encoded. */
esp_status esp_wiki_search(esp_wiki *wiki, esp_arena *arena, const char *words, size_t first,
                           size_t count, esp_wiki_matches *out, esp_error *err);
esp_status esp_wiki_read(esp_wiki *wiki, esp_arena *arena, const char *page_id, esp_document *out,
                         esp_error *err);
