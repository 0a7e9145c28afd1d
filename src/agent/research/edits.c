#include "agent/research/edits.h"

#include "base/top.h"

enum { FEEDBACK_DOCUMENTS = 3 };

typedef struct {
    esp_set keys;
    esp_words words;
    ESP_VEC(float) scores;
} tally;

/* *out is the word's score, until the next call. */
static esp_status enter(esp_arena *arena, tally *t, const esp_word *word, float **out,
                        esp_error *err) {
    int32_t number;
    ESP_TRY(esp_set_add(&t->keys, arena, word->stem, &number, err));
    if ((size_t)number == t->words.len) {
        ESP_PUSH(arena, t->words, *word);
        ESP_PUSH(arena, t->scores, 0);
    }
    *out = &t->scores.items[number];
    return ESP_OK;
}

static esp_status take_best(esp_arena *scratch, const tally *t, size_t count, esp_arena *arena,
                            esp_words *out, esp_error *err) {
    int32_t *order;
    ESP_ALLOC(scratch, order, count);
    count = esp_top(order, count, t->scores.items, t->scores.len);
    *out = (esp_words){0};
    for (size_t i = 0; i < ESP_MIN(count, t->words.len); i++)
        ESP_PUSH(arena, *out, t->words.items[order[i]]);
    return ESP_OK;
}

static esp_status by_rarity(esp_arena *scratch, const esp_findings *f, esp_str query, bool rarest,
                            size_t count, esp_words *out, esp_error *err) {
    esp_words all = {0};
    tally t = {0};
    ESP_TRY(esp_words_of(f->library->analyser, f->arena, query, &all, err));
    for (size_t i = 0; i < all.len; i++) {
        double idf;
        float *score;
        ESP_TRY(esp_findings_idf(f, &all.items[i], &idf, err));
        ESP_TRY(enter(scratch, &t, &all.items[i], &score, err));
        *score = (float)(rarest ? idf : -idf);
    }
    return take_best(scratch, &t, count, f->arena, out, err);
}

esp_status esp_words_by_rarity(const esp_findings *f, esp_str query, bool rarest, size_t count,
                               esp_words *out, esp_error *err) {
    return ESP_WITH_ARENA(by_rarity, f, query, rarest, count, out, err);
}

static esp_status feedback(esp_arena *scratch, const esp_findings *f, esp_candidates list,
                           esp_str query, size_t count, esp_words *out, esp_error *err) {
    esp_bag own;
    tally t = {0};
    ESP_TRY(esp_bag_of(f->library->analyser, scratch, query, &own, err));
    for (size_t d = 0; d < ESP_MIN(list.len, FEEDBACK_DOCUMENTS); d++) {
        const esp_bag *bag = &list.items[d]->bag;
        for (size_t i = 0; i < bag->terms.len; i++) {
            const esp_word *word = &bag->terms.items[i];
            double idf;
            float *score;
            if (esp_bag_count(&own, word->key)) continue;
            ESP_TRY(esp_findings_idf(f, word, &idf, err));
            ESP_TRY(enter(scratch, &t, word, &score, err));
            *score += (float)(idf * (double)word->count / (double)bag->length);
        }
    }
    return take_best(scratch, &t, count, f->arena, out, err);
}

esp_status esp_feedback_words(const esp_findings *f, esp_candidates list, esp_str query,
                              size_t count, esp_words *out, esp_error *err) {
    return ESP_WITH_ARENA(feedback, f, list, query, count, out, err);
}

esp_status esp_query_without(const esp_findings *f, esp_str query, const esp_word *word,
                             esp_str *out, esp_error *err) {
    esp_words all = {0};
    esp_buf b = {f->arena};
    size_t done = 0;
    ESP_TRY(esp_words_of(f->library->analyser, f->arena, query, &all, err));
    for (size_t i = 0; i < all.len; i++) {
        const size_t at = (size_t)(all.items[i].written.ptr - query.ptr);
        if (all.items[i].key != word->key || at < done) continue;
        esp_buf_add(&b, esp_str_slice(query, done, at));
        done = at + all.items[i].written.len;
        done += done < query.len && query.ptr[done] == ' ' && (!at || query.ptr[at - 1] == ' ');
    }
    esp_buf_add(&b, esp_str_from(query, done));
    ESP_TRY(esp_buf_finish(&b, out, err));
    *out = esp_str_trim(*out);
    return ESP_OK;
}

esp_status esp_query_with(esp_arena *arena, esp_str query, const esp_word *words, size_t count,
                          esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    esp_buf_add(&b, query);
    for (size_t i = 0; i < count; i++) {
        if (b.len) esp_buf_char(&b, ' ');
        esp_buf_add(&b, words[i].written);
    }
    return esp_buf_finish(&b, out, err);
}
