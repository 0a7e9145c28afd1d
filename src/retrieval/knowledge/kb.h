/* The knowledge base: texts in SQLite, found by their terms and by their vectors. The index of a
 * corpus is one, and so is what the research agent remembers. Every change is saved at once. */
#pragma once

#include "retrieval/database.h"
#include "retrieval/encoders.h"
#include "retrieval/terms.h"

typedef enum {
    ESP_KB_DOCUMENT, /* of a corpus */
    ESP_KB_SOURCE,   /* a part of a document that was read */
    ESP_KB_SUMMARY,  /* an answer, which is never cited: its sources are */
} esp_kb_kind;

typedef struct {
    esp_kb_kind kind;
    esp_str id, url, title, text;
    esp_str origin;  /* optional: the file that it came from */
    esp_str details; /* optional JSON: "sentence_starts", or a summary's "sources" */
    /* Of one that was found. The vector is optional, and lasts until the next call. */
    int64_t fetched_at;
    const float *vector;
} esp_kb_record;

/* One thread at a time uses it. */
typedef struct esp_kb esp_kb;
/* With no path it lives in memory. The alphabet is that of a new one; a file keeps its own. */
esp_status esp_kb_open(esp_arena *arena, const char *path, esp_alphabet alphabet,
                       esp_encoders *encoders, esp_kb **out, esp_error *err);
esp_db *esp_kb_database(const esp_kb *kb); /* for transactions over many changes */
esp_encoders *esp_kb_encoders(const esp_kb *kb);
esp_analyser *esp_kb_analyser(const esp_kb *kb);
esp_alphabet esp_kb_alphabet(const esp_kb *kb);

/* What is indexed and embedded: the title, a space and the text. */
esp_status esp_kb_content(esp_arena *arena, esp_str title, esp_str text, esp_str *out,
                          esp_error *err);

/* Does nothing if that content is known; where either is a document, under the same id too. *row is
 * its number either way. A `vector` is stored as the embedder's. */
esp_status esp_kb_add(esp_kb *kb, const esp_kb_record *record, int64_t *row, esp_error *err);
/* Gives each record that lacks one a vector by the present embedder, and keeps those of others. */
esp_status esp_kb_embed(esp_kb *kb, bool shows_progress, esp_error *err);

esp_status esp_kb_remove_row(esp_kb *kb, int64_t row, esp_error *err);
/* Removes the records of that id, and the summaries that cite them. */
esp_status esp_kb_remove(esp_kb *kb, esp_str id, int64_t *removed, esp_error *err);
/* For a page as it now is: removes the parts that it no longer has, and if there were any, the
 * summaries that cite it. */
esp_status esp_kb_retire(esp_kb *kb, const esp_kb_record *page, esp_error *err);
/* Frees the vectors of records that are gone. Until then, text that comes back finds its vector. */
esp_status esp_kb_tidy(esp_kb *kb, esp_error *err);

typedef ESP_VEC(esp_kb_record) esp_kb_records;
/* Appends the records of that id, oldest first. */
esp_status esp_kb_get(esp_kb *kb, esp_arena *arena, esp_str id, esp_kb_records *out,
                      esp_error *err);
/* Adds every record's id and content. */
esp_status esp_kb_hash(esp_kb *kb, esp_hash *hash, esp_error *err);

/* ranking.c */

typedef struct {
    int64_t records, terms;
} esp_kb_size;
esp_status esp_kb_measure(esp_kb *kb, esp_kb_size *out, esp_error *err);
/* The number of records that hold the term, and the size at that moment. */
esp_status esp_kb_holders(esp_kb *kb, esp_str stem, int64_t *out, esp_kb_size *size,
                          esp_error *err);
/* The highest cosine of any record; 0 if there is none, or no vector. */
esp_status esp_kb_nearest(esp_kb *kb, const float *vector, double *out, esp_error *err);

typedef enum { ESP_BY_BOTH, ESP_BY_BM25, ESP_BY_VECTORS } esp_retriever;
typedef struct {
    esp_kb_record record;
    int64_t rank; /* these two are as in an esp_hit */
    double fusion;
} esp_kb_match;
typedef ESP_VEC(esp_kb_match) esp_kb_matches;
/* Appends `count` matches after the best `skip`. Both rankings are fused by their reciprocal ranks;
 * with no embedder there is only BM25's. Their vectors are copies. */
esp_status esp_kb_search(esp_kb *kb, esp_arena *arena, esp_str query, esp_retriever by, size_t skip,
                         size_t count, esp_kb_matches *out, esp_error *err);
