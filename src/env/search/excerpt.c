#include "env/search/excerpt.h"

#include "retrieval/sentences.h"

enum { MOST_TERMS = 64 /* of a query, one for each bit */ };

/* The length of the space or line break that `text` starts with; 0 if it does not. */
static size_t blank_length(esp_str text) {
    static const char *const breaks[] = {"\xC2\x85", "\xE2\x80\xA8", "\xE2\x80\xA9"};
    for (size_t i = 0; i < ESP_COUNT(breaks); i++)
        if (esp_str_starts(text, esp_cstr(breaks[i]))) return strlen(breaks[i]);
    return (unsigned char)*text.ptr <= ' ';
}

/* With no "<" a page can open or close no tag, and with no line break it can start no result. */
static esp_status disarm(esp_arena *arena, esp_str text, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    bool after_space = true;
    for (size_t i = 0; i < text.len; i++) {
        const size_t blank = blank_length(esp_str_from(text, i));
        const bool is_space = blank > 0;
        if (text.ptr[i] == '<')
            esp_buf_text(&b, "&lt;");
        else if (!is_space)
            esp_buf_char(&b, text.ptr[i]);
        else if (!after_space)
            esp_buf_char(&b, ' ');
        after_space = is_space;
        i += blank - is_space;
    }
    ESP_TRY(esp_buf_finish(&b, out, err));
    *out = esp_str_trim(*out);
    return ESP_OK;
}

static esp_status terms_in(esp_arena *scratch, esp_analyser *analyser, const esp_bag *query,
                           esp_str sentence, uint64_t *out, esp_error *err) {
    esp_bag bag;
    ESP_TRY(esp_bag_of(analyser, scratch, sentence, &bag, err));
    for (size_t i = 0; i < ESP_MIN(query->terms.len, MOST_TERMS); i++)
        if (esp_bag_count(&bag, query->terms.items[i].key)) *out |= UINT64_C(1) << i;
    return ESP_OK;
}

/* Were it always the start, no query could bring up the end of a passage. Of equally good runs it
 * takes the first that opens with a term, since what follows a match tends to explain it. */
static esp_status best_run(esp_arena *scratch, esp_analyser *analyser, const esp_bag *query,
                           size_t limit, esp_str *text, esp_error *err) {
    esp_sentences s;
    uint64_t *terms;
    int best = -1;
    ESP_TRY(esp_split_sentences(scratch, *text, (esp_ids){0}, limit, &s, err));
    ESP_ALLOC(scratch, terms, s.len);
    for (size_t i = 0; i < s.len; i++)
        ESP_TRY(terms_in(scratch, analyser, query, s.items[i], &terms[i], err));
    for (size_t first = 0; first < s.len; first++) {
        esp_str run = s.items[first];
        uint64_t held = terms[first];
        for (size_t i = first + 1; i < s.len; i++) {
            const size_t len = (size_t)(s.items[i].ptr - run.ptr) + s.items[i].len;
            if (len > limit) break;
            run.len = len;
            held |= terms[i];
        }
        const int score = 2 * __builtin_popcountll(held) + (terms[first] != 0);
        if (score > best) *text = run;
        best = ESP_MAX(best, score);
    }
    return ESP_OK;
}

esp_status esp_excerpt(esp_arena *scratch, esp_analyser *analyser, const esp_bag *query,
                       esp_str title, esp_str text, size_t limit, esp_buf *out, esp_error *err) {
    const size_t start = out->len;
    ESP_TRY(disarm(scratch, title, &title, err));
    ESP_TRY(disarm(scratch, text, &text, err));
    title = esp_text_head(title, text.len ? limit / 3 : limit);
    esp_buf_add(out, title);
    if (title.len && text.len)
        esp_buf_text(out, strchr(".?!:", title.ptr[title.len - 1]) ? " " : ": ");
    limit -= out->len - start;
    if (text.len > limit) ESP_TRY(best_run(scratch, analyser, query, limit, &text, err));
    esp_buf_add(out, text);
    return ESP_OK;
}
