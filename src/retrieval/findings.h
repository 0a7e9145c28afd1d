/* All that searches have found for one question, in the ranker's order. */
#pragma once

#include "base/set.h"
#include "retrieval/backend.h"
#include "retrieval/knowledge/kb.h"
#include "retrieval/ranker.h"

/* What a search has to work with. One thread at a time uses it. */
typedef struct {
    esp_backend *backend;
    esp_encoders *encoders;
    esp_analyser *analyser;
    esp_tape *tape;
    /* Each is optional. With no ranker, results keep the order of their fusion. */
    esp_kb *memory;
    const esp_ranker *ranker;
    json_object *authority;
} esp_library;

/* Gives it a knowledge base, which with no path lives in memory. */
esp_status esp_memory_open(esp_arena *arena, const char *path, esp_library *library,
                           esp_error *err);

/* A text that others are compared with. */
typedef struct {
    esp_str text;
    esp_bag bag;
    const float *vector; /* NULL with no embedder */
} esp_aim;
esp_status esp_aim_at(const esp_library *library, esp_arena *arena, esp_str text, esp_aim *out,
                      esp_error *err);

typedef struct {
    esp_hit hit;
    size_t number; /* in the order in which they were found */
    /* Of its title with its text; on the web, with its snippet until it is read. */
    esp_str content;
    esp_bag bag, title;
    esp_rank_features features;
    double bm25, fusion; /* the second summed over the lists */
    double score, chance;
    bool is_recalled; /* it came from the knowledge base, and is read from there */
    bool is_read;
    esp_document document;
} esp_candidate;
typedef ESP_VEC(esp_candidate *) esp_candidates;

/* What judgements and citations call it: a passage goes by its file. */
static inline esp_str esp_cited_id(const esp_hit *hit) {
    return hit->whole.len ? hit->whole : hit->id;
}

typedef struct {
    const esp_library *library;
    esp_arena *arena;
    esp_aim question;
    esp_candidates found, ranked;
    esp_set ids;
    int64_t lists;
} esp_findings;

esp_status esp_findings_begin(const esp_library *library, esp_arena *arena, esp_str question,
                              esp_findings *out, esp_error *err);
/* Adds a list of results, and ranks anew. `list` gets them in their own order. */
esp_status esp_findings_add(esp_findings *findings, esp_hits hits, esp_candidates *list,
                            esp_error *err);
/* Runs the cross-encoder on those of the top `count` that lack its score. */
esp_status esp_findings_cross(esp_findings *findings, size_t count, esp_error *err);
/* Gives a candidate its document. */
esp_status esp_findings_fetch(esp_findings *findings, esp_candidate *candidate, esp_error *err);

/* From a local corpus; on the web, from the findings and the knowledge base. */
esp_status esp_findings_idf(const esp_findings *findings, const esp_word *word, double *out,
                            esp_error *err);
/* The share of the idf of `wanted` that any of the bags holds. */
esp_status esp_findings_coverage(const esp_findings *findings, const esp_bag *wanted,
                                 const esp_bag *bags, size_t count, double *out, esp_error *err);
/* U, the quality of those of the findings that are in `list`. */
double esp_findings_quality(const esp_findings *findings, esp_candidates list);
