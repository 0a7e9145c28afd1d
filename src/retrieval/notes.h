/* Reading a document for the few sentences that bear on a question. */
#pragma once

#include "retrieval/findings.h"
#include "retrieval/sentences.h"

typedef struct {
    esp_aim sentence;
    const esp_candidate *source;
    double relevance; /* its coverage of the question; with vectors, the mean of that and their
                         cosine */
} esp_quote;

enum { ESP_MOST_NOTES = 8, ESP_NOTES_IN_A_READ = 2, ESP_CONDENSED_NOTES = 3 };
typedef struct {
    esp_quote items[ESP_MOST_NOTES + 1]; /* in the order in which they were taken */
    size_t len;
} esp_notes;

/* What a sentence would add, from its relevance and its likeness to the nearest note. */
static inline double esp_note_worth(double relevance, double overlap) {
    return 0.7 * relevance - 0.3 * overlap;
}

/* Takes notes for `aim` from a candidate that has its document. `chunks` gets the parts of it that
 * were nearest. */
esp_status esp_notes_take(esp_notes *notes, const esp_findings *findings, const esp_aim *aim,
                          const esp_candidate *source, esp_text_chunks *chunks, esp_error *err);
/* Drops the least relevant until `count` are left. */
void esp_notes_trim(esp_notes *notes, size_t count);
/* The share of a text's idf that they hold. */
esp_status esp_notes_coverage(const esp_notes *notes, const esp_findings *findings,
                              const esp_bag *wanted, double *out, esp_error *err);
