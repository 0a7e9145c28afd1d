#include "env/search/marking.h"

/* In the order of esp_claim_label. Matching deletes underscores, so spaces are a second form. */
static const char *const verdicts[] = {"", "SUPPORT", "CONTRADICT", "NOT_ENOUGH_INFO"};
#define SPACED_VERDICT "NOT ENOUGH INFO"

esp_str esp_topic_key(const esp_topic *t) {
    return esp_topic_is_claim(t) ? esp_cstr(verdicts[t->label]) : t->answers.items[0];
}

/* An answer such as "A" or "+" has no word left to compare, and would match any other like it. */
static esp_status improve(esp_str given, esp_str wanted, esp_match *best, esp_error *err) {
    esp_match match, with_nothing;
    ESP_TRY(esp_match_answer(given, wanted, &match, err));
    ESP_TRY(esp_match_answer(ESP_STR(""), wanted, &with_nothing, err));
    if (with_nothing.exact) {
        match.exact = esp_caseless_equal(given, wanted);
        match.f1 = match.exact;
    }
    *best = (esp_match){best->exact || match.exact, fmax(best->f1, match.f1)};
    return ESP_OK;
}

esp_status esp_topic_mark(const esp_topic *t, esp_str given, esp_match *out, esp_error *err) {
    *out = (esp_match){0};
    for (size_t i = 0; i < t->answers.len; i++)
        ESP_TRY(improve(given, t->answers.items[i], out, err));
    if (!esp_topic_is_claim(t)) return ESP_OK;
    ESP_TRY(improve(given, esp_topic_key(t), out, err));
    if (t->label == ESP_NOT_ENOUGH_INFO) ESP_TRY(improve(given, ESP_STR(SPACED_VERDICT), out, err));
    out->f1 = out->exact;
    return ESP_OK;
}
