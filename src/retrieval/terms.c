#include "retrieval/terms.h"

#include "base/set.h"

#include <libstemmer.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { LONGEST_WORD = 128, LONGEST_CHARACTER = 4 }; /* bytes; a longer word loses its end */

static const char *const stop_words[] = {
    "a",   "an",    "and",  "are",   "as",    "at",   "be",   "but", "by",  "for",  "if",
    "in",  "into",  "is",   "it",    "no",    "not",  "of",   "on",  "or",  "such", "that",
    "the", "their", "then", "there", "these", "they", "this", "to",  "was", "will", "with"};

struct esp_analyser {
    esp_arena *arena;
    esp_alphabet alphabet;
    struct sb_stemmer *stemmer;
    esp_set words;
    esp_words terms; /* of each of those; a stop word has no stem */
};

static void release_stemmer(void *stemmer) { sb_stemmer_delete(stemmer); }

esp_status esp_analyser_new(esp_arena *arena, esp_alphabet alphabet, esp_analyser **out,
                            esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    esp_analyser *a = *out;
    a->alphabet = alphabet;
    ESP_TRY(esp_arena_child(arena, &a->arena, err));
    ESP_NEED(a->stemmer = sb_stemmer_new("english", "UTF_8"));
    ESP_TRY(esp_arena_defer(a->arena, release_stemmer, a->stemmer, err));
    for (size_t i = 0; i < ESP_COUNT(stop_words); i++) {
        ESP_TRY(esp_set_add(&a->words, a->arena, esp_cstr(stop_words[i]), &(int32_t){0}, err));
        ESP_PUSH(a->arena, a->terms, (esp_word){0});
    }
    return ESP_OK;
}

typedef struct {
    char letters[LONGEST_WORD + LONGEST_CHARACTER];
    size_t len;
    esp_str source;
} word;

/* The common words come early, so those past the limit are not worth remembering. */
static esp_status new_term(esp_analyser *a, esp_arena *arena, esp_str letters, esp_word *out,
                           esp_error *err) {
    const bool has_room = a->terms.len < ESP_REMEMBERED_WORDS;
    const sb_symbol *symbols =
        sb_stemmer_stem(a->stemmer, (const sb_symbol *)letters.ptr, (int)letters.len);
    ESP_NEED(symbols);
    esp_str stem = {(const char *)symbols, (size_t)sb_stemmer_length(a->stemmer)};
    ESP_NEED(stem.ptr = esp_strdup(has_room ? a->arena : arena, stem));
    *out = (esp_word){esp_fingerprint(stem), stem, .count = 1};
    if (!has_room) return ESP_OK;
    ESP_RESERVE(a->arena, a->terms, a->terms.len + 1);
    ESP_TRY(esp_set_add(&a->words, a->arena, letters, &(int32_t){0}, err));
    a->terms.items[a->terms.len++] = *out;
    return ESP_OK;
}

/* Appends the word's term, if it has one, and empties it. */
static esp_status end_word(esp_analyser *a, esp_arena *arena, word *w, esp_words *out,
                           esp_error *err) {
    const esp_str letters = {w->letters, w->len};
    if (!letters.len) return ESP_OK;
    w->len = 0;
    const int32_t known = esp_set_find(&a->words, letters);
    esp_word term;
    if (known < 0)
        ESP_TRY(new_term(a, arena, letters, &term, err));
    else
        term = a->terms.items[known];
    term.written = w->source;
    if (term.stem.len) ESP_PUSH(arena, *out, term);
    return ESP_OK;
}

static void add_letter(word *w, int32_t letter, esp_str source) {
    if (!w->len) w->source.ptr = source.ptr;
    w->source.len = (size_t)(source.ptr + source.len - w->source.ptr);
    if (w->len < LONGEST_WORD)
        w->len += (size_t)utf8proc_encode_char(letter, (utf8proc_uint8_t *)w->letters + w->len);
}

static bool is_ideograph(int32_t c) {
    return (c >= 0x3040 && c <= 0x30FF) || (c >= 0x3400 && c <= 0x9FFF) ||
           (c >= 0x20000 && c <= 0x3FFFF);
}

static esp_status take_letter(esp_analyser *a, esp_arena *arena, int32_t c, esp_str source, word *w,
                              esp_words *out, esp_error *err) {
    const utf8proc_category_t kind = utf8proc_category(c);
    const bool is_accent = c >= 0x300 && c <= 0x36F;
    if (is_accent) return ESP_OK;
    if (kind < UTF8PROC_CATEGORY_LU || kind > UTF8PROC_CATEGORY_NO)
        return end_word(a, arena, w, out, err);
    if (is_ideograph(c)) ESP_TRY(end_word(a, arena, w, out, err));
    add_letter(w, c, source);
    return is_ideograph(c) ? end_word(a, arena, w, out, err) : ESP_OK;
}

esp_status esp_words_of(esp_analyser *a, esp_arena *arena, esp_str text, esp_words *out,
                        esp_error *err) {
    word w = {0};
    for (esp_str one; text.len; text = esp_str_from(text, one.len)) {
        int32_t c = (unsigned char)*text.ptr, parts[32];
        one = (esp_str){text.ptr, 1};
        if (esp_is_alnum(c)) {
            add_letter(&w, esp_lower(c), one);
            continue;
        }
        const utf8proc_ssize_t bytes = c < 0x80 || a->alphabet == ESP_TERMS_ASCII
                                           ? 0
                                           : utf8proc_iterate((const utf8proc_uint8_t *)text.ptr,
                                                              (utf8proc_ssize_t)text.len, &c);
        if (bytes <= 0) {
            ESP_TRY(end_word(a, arena, &w, out, err));
            continue;
        }
        one.len = (size_t)bytes;
        const utf8proc_ssize_t count = utf8proc_decompose_char(
            c, parts, ESP_COUNT(parts),
            UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE, NULL);
        for (utf8proc_ssize_t i = 0; i < count; i++)
            ESP_TRY(take_letter(a, arena, parts[i], one, &w, out, err));
    }
    return end_word(a, arena, &w, out, err);
}

static int compare_terms(const void *left, const void *right) {
    const esp_word *a = left, *b = right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return (a->written.ptr > b->written.ptr) - (a->written.ptr < b->written.ptr);
}

esp_status esp_bag_of(esp_analyser *a, esp_arena *arena, esp_str text, esp_bag *out,
                      esp_error *err) {
    esp_words all = {0};
    ESP_RESERVE(arena, all, text.len / 8);
    ESP_TRY(esp_words_of(a, arena, text, &all, err));
    qsort(all.items, all.len, sizeof *all.items, compare_terms);
    *out = (esp_bag){{all.items}, (int64_t)all.len};
    for (size_t i = 0; i < all.len; i++) {
        if (out->terms.len && all.items[out->terms.len - 1].key == all.items[i].key)
            all.items[out->terms.len - 1].count++;
        else
            all.items[out->terms.len++] = all.items[i];
    }
    return ESP_OK;
}

int64_t esp_bag_count(const esp_bag *bag, uint64_t key) {
    for (size_t low = 0, high = bag->terms.len; low < high;) {
        const size_t middle = (low + high) / 2;
        if (bag->terms.items[middle].key == key) return bag->terms.items[middle].count;
        if (bag->terms.items[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

uint64_t esp_bag_key(const esp_bag *bag) {
    uint64_t key = 1;
    for (size_t i = 0; i < bag->terms.len; i++)
        key = esp_mix(esp_mix(key, bag->terms.items[i].key), (uint64_t)bag->terms.items[i].count);
    return key;
}
