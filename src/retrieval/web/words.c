#include "retrieval/web/words.h"

#include "data/http.h"
#include "retrieval/web/charset.h"

#include <utf8proc.h>

enum { MAX_WORD = 120, MAX_QUERY = 4096 }; /* bytes */

static const char common[] =
    " a about after all also am an and any are aren't as at be because been before being between "
    "both but by can can't could describe did didn't do does doesn't don't during each explain for "
    "from had has have he her here him his how i if in into is isn't it its many may me might much "
    "must my no nor not of on or other our over please she should so some such tell than that the "
    "their them then there these they this those through to under up very was wasn't we were what "
    "when where whether which while who whom whose why will with would you your ";

/* The character at `at`, and its length. A bad byte, or the end, reads as a space. */
static int32_t character_at(esp_str text, size_t at, size_t *len) {
    int32_t code = ' ';
    const utf8proc_ssize_t step = at < text.len
                                      ? utf8proc_iterate((const utf8proc_uint8_t *)text.ptr + at,
                                                         (utf8proc_ssize_t)(text.len - at), &code)
                                      : 0;
    *len = step > 0 ? (size_t)step : 1;
    return step < 1 ? ' ' : code == 0x2019 ? '\'' : code;
}

static bool is_in_word(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code); /* letters, marks, numbers */
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

/* Of punctuation, a word keeps only what "3.14", "o'clock" and "c++" need. */
static esp_status take_word(esp_arena *arena, esp_str query, size_t *at, esp_web_word *out,
                            esp_error *err) {
    esp_buf b = {arena};
    for (size_t len, unused;; *at += len) {
        const int32_t code = character_at(query, *at, &len);
        const bool goes_on = is_in_word(character_at(query, *at + len, &unused));
        if (!is_in_word(code) && !((code == '.' || code == '\'') && goes_on) &&
            !((code == '+' || code == '#') && !goes_on))
            break;
        const int32_t lower = utf8proc_tolower(code);
        out->is_name |= (lower != code && *at) || esp_is_digit(code);
        if (b.len < MAX_WORD) esp_buf_add_code_point(&b, lower);
    }
    esp_str text;
    ESP_TRY(esp_buf_finish(&b, &text, err));
    out->text = text.ptr;
    return ESP_OK;
}

static void keep_what_fits(esp_web_words *words, size_t max_bytes) {
    size_t count = 0;
    for (size_t bytes = 0; count < words->len; count++)
        if ((bytes += strlen(words->items[count].text) + (count > 0)) > max_bytes) break;
    words->len = count;
}

esp_status esp_query_words(esp_arena *arena, esp_str query, size_t max_bytes, esp_web_words *out,
                           esp_error *err) {
    *out = (esp_web_words){0};
    query.len = ESP_MIN(query.len, MAX_QUERY);
    for (size_t at = 0, len; at < query.len;) {
        if (!is_in_word(character_at(query, at, &len))) {
            at += len;
            continue;
        }
        esp_web_word word = {0};
        ESP_TRY(take_word(arena, query, &at, &word, err));
        ESP_PUSH(arena, *out, word);
    }
    keep_what_fits(out, max_bytes);
    return ESP_OK;
}

static bool is_common(const char *word) {
    const size_t len = strlen(word);
    for (const char *at = common; (at = strstr(at + 1, word));)
        if (at[-1] == ' ' && at[len] == ' ') return true;
    return false;
}

static bool holds(const esp_web_words *words, const char *text) {
    for (size_t i = 0; i < words->len; i++)
        if (!strcmp(words->items[i].text, text)) return true;
    return false;
}

esp_status esp_query_keywords(esp_arena *arena, esp_str query, size_t max_bytes, esp_web_words *out,
                              esp_error *err) {
    esp_web_words all, rare = {0}, usual = {0};
    ESP_TRY(esp_query_words(arena, query, SIZE_MAX, &all, err));
    for (size_t i = 0; i < all.len; i++) {
        esp_web_word word = all.items[i];
        const esp_str text = esp_cstr(word.text);
        if (esp_str_ends(text, ESP_STR("'s")))
            ESP_NEED(word.text = esp_strdup(arena, esp_str_slice(text, 0, text.len - 2)));
        esp_web_words *kept = is_common(word.text) ? &usual : &rare;
        if (!holds(kept, word.text)) ESP_PUSH(arena, *kept, word);
    }
    *out = rare.len ? rare : usual;
    keep_what_fits(out, max_bytes);
    return ESP_OK;
}

esp_status esp_words_escape(esp_arena *arena, const esp_web_word *words, size_t count,
                            const char **out, esp_error *err) {
    esp_buf b = {arena};
    for (size_t i = 0; i < count; i++) {
        if (i) esp_buf_text(&b, "%20");
        esp_http_escape(&b, words[i].text, "");
    }
    esp_str escaped;
    ESP_TRY(esp_buf_finish(&b, &escaped, err));
    *out = escaped.ptr;
    return ESP_OK;
}
