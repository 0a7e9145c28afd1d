#include "env/search/reply.h"

#include "text/thinking.h"

#define SEARCH ESP_STR("<search>")
#define ANSWER ESP_STR("<answer>")

/* What follows the thoughts that come before the first tag. A prompt may have opened one. */
static esp_str past_thoughts(esp_str reply) {
    for (bool is_start = true;; is_start = false) {
        const size_t open = esp_str_find(reply, ESP_THINK_OPEN, 0),
                     close = esp_str_find(reply, ESP_THINK_CLOSE, 0);
        const size_t tag = ESP_MIN(esp_str_find(reply, SEARCH, 0), esp_str_find(reply, ANSWER, 0));
        if (open >= tag && !(is_start && close < open)) return reply;
        if (close == ESP_NOT_FOUND) return ESP_STR("");
        reply = esp_str_from(reply, close + ESP_THINK_CLOSE.len);
    }
}

/* Only the first tag counts: a model that writes on invents its own results. The end of the reply
 * closes it too, since --stop takes the closing tag away. */
esp_tagged_reply esp_tagged_reply_parse(esp_str reply) {
    const esp_str said = past_thoughts(reply);
    const size_t search_at = esp_str_find(said, SEARCH, 0),
                 answer_at = esp_str_find(said, ANSWER, 0);
    const bool searches = search_at < answer_at;
    if (!searches && answer_at == ESP_NOT_FOUND) return (esp_tagged_reply){0};
    esp_str text = esp_str_from(said, searches ? search_at + SEARCH.len : answer_at + ANSWER.len);
    text.len =
        ESP_MIN(text.len, esp_str_find(text, esp_cstr(searches ? "</search>" : "</answer>"), 0));
    text = esp_str_trim(text);
    static const char *const strays[] = {"<search>", "</search>", "<answer>", "</answer>"};
    for (size_t i = 0; i < ESP_COUNT(strays); i++)
        if (esp_str_find(text, esp_cstr(strays[i]), 0) != ESP_NOT_FOUND) text.len = 0;
    if (!text.len) return (esp_tagged_reply){0};
    return (esp_tagged_reply){searches ? ESP_ASKS_SEARCH : ESP_ASKS_ANSWER, text};
}
