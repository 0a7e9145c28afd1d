#include "env/dialogue/match.h"

#include "text/tokenizer/chars.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LEAST_SHARE 0.25 /* of a question's weight that its fact must have */

/* Words that any question or fact may have, each between spaces. */
static const char empty_words[] =
    " a about all also am an and any anything are as at be been before being but by can could "
    "currently d describe did do does during ever for from had has have having he her him his how "
    "i if in into is it its ll m me more my no not of on or other our patient please re recently "
    "respondent s she should so some such t tell than that the their them there these they this "
    "those to us ve was we were what when where whether which who why will with would yes you "
    "your ";

typedef struct {
    char letters[24]; /* a longer word is known by its start */
} stem;

/* Its bytes, if a letter or a digit starts at `at`; else 0. */
static size_t letter_at(esp_str text, size_t at) {
    if ((unsigned char)text.ptr[at] < 128) return esp_is_alnum(text.ptr[at]);
    const size_t len = esp_char_len(text.ptr[at]);
    const bool whole =
        esp_utf8_valid_prefix(esp_str_slice(text, at, ESP_MIN(at + len, text.len))) == len;
    return whole && esp_char_is_word(esp_char_at(text, at)) ? len : 0;
}

/* Takes the next word off the text; it is empty at the end. */
static esp_str next_word(esp_str *text) {
    size_t start = 0, end;
    while (start < text->len && !letter_at(*text, start)) start++;
    for (end = start; end < text->len && letter_at(*text, end);) end += letter_at(*text, end);
    const esp_str word = esp_str_slice(*text, start, end);
    *text = esp_str_from(*text, end);
    return word;
}

static bool is_empty_word(esp_str word) {
    char spaced[sizeof(stem) + 2];
    snprintf(spaced, sizeof spaced, " %.*s ", ESP_STR_ARG(word));
    return strstr(empty_words, spaced);
}

/* Removes the first of these that leaves three letters. */
static void cut_ending(esp_str *word, const char *const *endings) {
    for (; *endings; endings++) {
        const esp_str ending = esp_cstr(*endings);
        if (word->len < ending.len + 3 || !esp_str_ends(*word, ending)) continue;
        word->len -= ending.len;
        return;
    }
}

/* Crude, but it joins smokes and smoking, allergy and allergies, examined and examination. */
static bool stem_of(esp_str word, stem *out) {
    char lower[sizeof out->letters] = "";
    word.len = ESP_MIN(word.len, sizeof lower - 1);
    for (size_t i = 0; i < word.len; i++) lower[i] = esp_lower(word.ptr[i]);
    word.ptr = lower;
    if (is_empty_word(word)) return false;
    if (!esp_str_ends(word, ESP_STR("ss"))) cut_ending(&word, (const char *const[]){"s", NULL});
    cut_ending(&word, (const char *const[]){"ation", "ness", "ing", "ed", "ly", NULL});
    cut_ending(&word, (const char *const[]){"ie", "e", "y", "i", NULL});
    if (word.len > 3 && lower[word.len - 1] == lower[word.len - 2] && !esp_is_digit(*lower))
        word.len--;
    *out = (stem){0};
    memcpy(out->letters, lower, word.len);
    return true;
}

static int compare_stems(const void *a, const void *b) { return memcmp(a, b, sizeof(stem)); }

typedef ESP_VEC(stem) stems;

/* In order, and each once. */
static esp_status stems_of(esp_arena *arena, esp_str text, stems *out, esp_error *err) {
    stems all = {0};
    stem s;
    for (esp_str word; (word = next_word(&text)).len;)
        if (stem_of(word, &s)) ESP_PUSH(arena, all, s);
    if (all.len) qsort(all.items, all.len, sizeof s, compare_stems);
    *out = (stems){all.items};
    for (size_t i = 0; i < all.len; i++)
        if (!out->len || compare_stems(&all.items[i], &out->items[out->len - 1]))
            out->items[out->len++] = all.items[i];
    return ESP_OK;
}

static bool has(const stems *all, const stem *s) {
    return all->len && bsearch(s, all->items, all->len, sizeof *s, compare_stems);
}

/* A word weighs log(1 + facts / the facts that have it), and one that none has as the rarest. */
static esp_status match(esp_arena *arena, const esp_texts *facts, esp_str question, size_t *out,
                        esp_error *err) {
    stems asked, *known;
    double *scores, total = 0;
    ESP_ALLOC(arena, known, facts->len);
    ESP_ALLOC(arena, scores, facts->len);
    ESP_TRY(stems_of(arena, question, &asked, err));
    for (size_t f = 0; f < facts->len; f++)
        ESP_TRY(stems_of(arena, facts->items[f], &known[f], err));
    for (size_t w = 0; w < asked.len; w++) {
        double holders = 0;
        for (size_t f = 0; f < facts->len; f++) holders += has(&known[f], &asked.items[w]);
        const double weight = log1p((double)facts->len / fmax(holders, 1));
        total += weight;
        for (size_t f = 0; f < facts->len; f++)
            scores[f] += weight * has(&known[f], &asked.items[w]);
    }
    size_t best = 0;
    for (size_t f = 1; f < facts->len; f++)
        if (scores[f] > scores[best] + 1e-9) best = f;
    const bool good = facts->len && asked.len && scores[best] > LEAST_SHARE * total - 1e-9;
    *out = good ? best : ESP_NOT_FOUND;
    return ESP_OK;
}

esp_status esp_match_fact(const esp_texts *facts, esp_str question, size_t *out, esp_error *err) {
    return ESP_WITH_ARENA(match, facts, question, out, err);
}

esp_str esp_telling_word(esp_str fact, esp_str known) {
    esp_str best = {0};
    for (esp_str word; (word = next_word(&fact)).len;)
        if (word.len > best.len && stem_of(word, &(stem){0}) &&
            esp_str_find(known, word, 0) == ESP_NOT_FOUND)
            best = word;
    return best;
}
