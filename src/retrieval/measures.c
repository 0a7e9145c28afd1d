#include "retrieval/measures.h"

#include "base/set.h"

double esp_cosine(const float *a, const float *b, size_t dim) {
    enum { LANES = 16 }; /* separate sums, which the compiler can keep in vectors */
    float sums[LANES] = {0};
    double sum = 0;
    size_t i = 0;
    for (; i + LANES <= dim; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < dim; i++) sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

double esp_dcg(const double *gains, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < ESP_MIN(count, ESP_TOP); i++) sum += gains[i] / log2((double)i + 2);
    return sum;
}

double esp_ndcg(const double *gains, size_t count, const double *judged, size_t judged_count) {
    double ideal[ESP_TOP + 1] = {0};
    for (size_t i = 0; i < judged_count; i++) {
        size_t at = ESP_TOP;
        for (; at && ideal[at - 1] < judged[i]; at--) ideal[at] = ideal[at - 1];
        ideal[at] = judged[i];
    }
    return ideal[0] > 0 ? esp_dcg(gains, count) / esp_dcg(ideal, ESP_TOP) : 0;
}

/* Appends each word's number in `known`. */
static esp_status number_words(esp_arena *arena, esp_str text, esp_set *known, esp_ids *out,
                               esp_error *err) {
    esp_buf word = {arena};
    for (size_t i = 0; i <= text.len; i++) {
        const unsigned char c = i < text.len ? (unsigned char)text.ptr[i] : ' ';
        if (c >= 0x80 || esp_is_alnum(c)) esp_buf_char(&word, esp_lower(c));
        ESP_NEED(!word.failed);
        if (c > ' ' || !word.len) continue;
        const esp_str whole = {word.ptr, word.len};
        int32_t number;
        word.len = 0;
        if (esp_str_equal(whole, ESP_STR("a")) || esp_str_equal(whole, ESP_STR("an")) ||
            esp_str_equal(whole, ESP_STR("the")))
            continue;
        ESP_TRY(esp_set_add(known, arena, whole, &number, err));
        ESP_PUSH(arena, *out, number);
    }
    return ESP_OK;
}

static esp_status match(esp_arena *scratch, esp_str given, esp_str wanted, esp_match *out,
                        esp_error *err) {
    esp_set known = {0};
    esp_ids a = {0}, b = {0};
    int64_t *unmatched, shared = 0;
    ESP_TRY(number_words(scratch, given, &known, &a, err));
    ESP_TRY(number_words(scratch, wanted, &known, &b, err));
    ESP_ALLOC(scratch, unmatched, known.keys.len);
    out->exact = a.len == b.len;
    for (size_t i = 0; i < b.len; i++) unmatched[b.items[i]]++;
    for (size_t i = 0; i < a.len; i++) {
        shared += unmatched[a.items[i]]-- > 0;
        out->exact = out->exact && a.items[i] == b.items[i];
    }
    out->f1 = out->exact ? 1 : esp_f1((double)shared, (double)a.len, (double)b.len);
    return ESP_OK;
}

esp_status esp_match_answer(esp_str given, esp_str wanted, esp_match *out, esp_error *err) {
    return ESP_WITH_ARENA(match, given, wanted, out, err);
}
