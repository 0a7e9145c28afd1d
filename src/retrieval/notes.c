#include "retrieval/notes.h"

#include "base/top.h"
#include "retrieval/measures.h"

enum { KEPT_CHUNKS = 4, EMBEDDED_CHUNKS = 12 /* of a long page, chosen by their terms */ };
#define LEAST_COSINE 0.3 /* of a sentence that shares no term with the question */

void esp_notes_trim(esp_notes *n, size_t count) {
    for (; n->len > count; n->len--) {
        size_t weakest = 0;
        for (size_t i = 1; i < n->len; i++)
            if (n->items[i].relevance <= n->items[weakest].relevance) weakest = i;
        memmove(&n->items[weakest], &n->items[weakest + 1],
                (n->len - weakest - 1) * sizeof *n->items);
    }
}

esp_status esp_notes_coverage(const esp_notes *n, const esp_findings *f, const esp_bag *wanted,
                              double *out, esp_error *err) {
    esp_bag bags[ESP_MOST_NOTES + 1];
    for (size_t i = 0; i < n->len; i++) bags[i] = n->items[i].sentence.bag;
    return esp_findings_coverage(f, wanted, bags, n->len, out, err);
}

/* Leaves the best `count`, in the document's order. */
static void keep_best(esp_text_chunks *chunks, const float *scores, size_t count) {
    int32_t best[EMBEDDED_CHUNKS];
    const size_t all = chunks->len;
    count = esp_top(best, count, scores, all);
    chunks->len = 0;
    for (size_t i = 0; i < all; i++)
        for (size_t k = 0; k < count; k++)
            if ((size_t)best[k] == i) chunks->items[chunks->len++] = chunks->items[i];
}

static esp_status choose_chunks(esp_arena *scratch, const esp_findings *f, const esp_aim *aim,
                                esp_text_chunks *chunks, esp_error *err) {
    esp_encoders *encoders = f->library->encoders;
    esp_str texts[EMBEDDED_CHUNKS];
    float *scores, *vectors;
    ESP_ALLOC(scratch, scores, chunks->len);
    for (size_t i = 0; i < chunks->len; i++) {
        esp_bag bag;
        double coverage;
        ESP_TRY(esp_bag_of(f->library->analyser, scratch, chunks->items[i].text, &bag, err));
        ESP_TRY(esp_findings_coverage(f, &aim->bag, &bag, 1, &coverage, err));
        scores[i] = (float)coverage;
    }
    keep_best(chunks, scores, aim->vector ? EMBEDDED_CHUNKS : KEPT_CHUNKS);
    if (!aim->vector) return ESP_OK;
    for (size_t i = 0; i < chunks->len; i++) texts[i] = chunks->items[i].text;
    ESP_TRY(esp_encoders_embed(encoders, scratch, texts, chunks->len, &vectors, err));
    for (size_t i = 0; i < chunks->len; i++)
        scores[i] = (float)esp_cosine(vectors + i * encoders->dim, aim->vector, encoders->dim);
    keep_best(chunks, scores, KEPT_CHUNKS);
    return ESP_OK;
}

static size_t shared_terms(const esp_bag *a, const esp_bag *b) {
    size_t shared = 0;
    for (size_t i = 0; i < a->terms.len; i++) shared += esp_bag_count(b, a->terms.items[i].key) > 0;
    return shared;
}

static double likeness(const esp_findings *f, const esp_aim *a, const esp_aim *b) {
    if (a->vector) return esp_cosine(a->vector, b->vector, f->library->encoders->dim);
    return (double)shared_terms(&a->bag, &b->bag) /
           sqrt((double)a->bag.terms.len * (double)b->bag.terms.len);
}

/* A heading that only repeats the question is near it, and says nothing. */
static bool is_an_echo(const esp_aim *sentence, const esp_aim *aim) {
    return shared_terms(&sentence->bag, &aim->bag) == sentence->bag.terms.len &&
           sentence->text.ptr[sentence->text.len - 1] != '.';
}

typedef ESP_VEC(esp_quote) quotes;

static esp_status list_quotes(const esp_findings *f, const esp_aim *aim,
                              const esp_candidate *source, const esp_sentences *sentences,
                              esp_text_chunks chunks, quotes *out, esp_error *err) {
    const esp_library *l = f->library;
    ESP_VEC(esp_str) texts = {0};
    float *vectors;
    for (size_t c = 0, next = 0; c < chunks.len; c++)
        for (next = ESP_MAX(next, chunks.items[c].first);
             next < chunks.items[c].first + chunks.items[c].count; next++) {
            esp_quote q = {{sentences->items[next]}, source};
            ESP_TRY(esp_bag_of(l->analyser, f->arena, q.sentence.text, &q.sentence.bag, err));
            if (!q.sentence.bag.length || is_an_echo(&q.sentence, aim)) continue;
            ESP_PUSH(f->arena, *out, q);
            ESP_PUSH(f->arena, texts, q.sentence.text);
        }
    ESP_TRY(esp_encoders_embed(l->encoders, f->arena, texts.items, texts.len, &vectors, err));
    for (size_t i = 0; i < out->len; i++) {
        esp_quote *q = &out->items[i];
        const esp_bag bags[] = {q->sentence.bag, source->title};
        double coverage, with_title;
        ESP_TRY(esp_findings_coverage(f, &aim->bag, bags, 1, &coverage, err));
        ESP_TRY(esp_findings_coverage(f, &aim->bag, bags, 2, &with_title, err));
        q->sentence.vector = vectors ? vectors + i * l->encoders->dim : NULL;
        const double cosine = vectors ? likeness(f, &q->sentence, aim) : 0;
        q->relevance = vectors ? (cosine + coverage) / 2 : coverage > 0 ? coverage : with_title / 4;
        if (with_title == 0 && cosine < LEAST_COSINE) q->relevance = 0;
    }
    return ESP_OK;
}

/* NULL if none is both relevant and new. */
static esp_quote *best_quote(const esp_notes *n, const esp_findings *f, quotes all) {
    esp_quote *best = NULL;
    double most = -INFINITY;
    for (size_t k = 0; k < all.len; k++) {
        esp_quote *q = &all.items[k];
        double overlap = 0;
        for (size_t i = 0; i < n->len; i++) {
            overlap = fmax(overlap, likeness(f, &q->sentence, &n->items[i].sentence));
            if (esp_str_equal(q->sentence.text, n->items[i].sentence.text)) q->relevance = 0;
        }
        if (q->relevance <= 0 || esp_note_worth(q->relevance, overlap) <= most) continue;
        most = esp_note_worth(q->relevance, overlap);
        best = q;
    }
    return best;
}

esp_status esp_notes_take(esp_notes *n, const esp_findings *f, const esp_aim *aim,
                          const esp_candidate *source, esp_text_chunks *chunks, esp_error *err) {
    const esp_document *d = &source->document;
    esp_sentences sentences;
    quotes all = {0};
    ESP_TRY(esp_split_sentences(f->arena, d->text, d->sentence_starts, ESP_CHUNK_BYTES, &sentences,
                                err));
    ESP_TRY(esp_pack_chunks(f->arena, sentences, ESP_CHUNK_BYTES, true, chunks, err));
    if (chunks->len > KEPT_CHUNKS) ESP_TRY(ESP_WITH_ARENA(choose_chunks, f, aim, chunks, err));
    ESP_TRY(list_quotes(f, aim, source, &sentences, *chunks, &all, err));
    for (int i = 0; i < ESP_NOTES_IN_A_READ; i++) {
        esp_quote *best = best_quote(n, f, all);
        if (!best) break;
        n->items[n->len++] = *best;
        best->relevance = 0;
        esp_notes_trim(n, ESP_MOST_NOTES);
    }
    return ESP_OK;
}
