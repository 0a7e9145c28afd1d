#include "env/search/reply.h"

#include "text/thinking.h"

/* Only the first tag counts: a model that writes on invents its own results. The end of the reply
 * closes it too, since --stop takes the closing tag away. */
esp_tagged_reply esp_tagged_reply_parse(esp_str reply) {
    const esp_str said = esp_after_thinking(reply);
    const esp_str search = ESP_STR("<search>"), answer = ESP_STR("<answer>");
    const size_t search_at = esp_str_find(said, search, 0),
                 answer_at = esp_str_find(said, answer, 0);
    const bool searches = search_at < answer_at;
    if (!searches && answer_at == ESP_NOT_FOUND) return (esp_tagged_reply){0};
    esp_str text = esp_str_from(said, searches ? search_at + search.len : answer_at + answer.len);
    text.len =
        ESP_MIN(text.len, esp_str_find(text, esp_cstr(searches ? "</search>" : "</answer>"), 0));
    text = esp_str_trim(text);
    static const char *const strays[] = {"<search>", "</search>", "<answer>", "</answer>"};
    for (size_t i = 0; i < ESP_COUNT(strays); i++)
        if (esp_str_find(text, esp_cstr(strays[i]), 0) != ESP_NOT_FOUND) text.len = 0;
    if (!text.len) return (esp_tagged_reply){0};
    return (esp_tagged_reply){searches ? ESP_ASKS_SEARCH : ESP_ASKS_ANSWER, text};
}
