#include "env/dialogue/reply.h"

static size_t count_of(esp_str text, esp_str mark) {
    size_t count = 0;
    for (size_t at = 0; (at = esp_str_find(text, mark, at)) != ESP_NOT_FOUND; at += mark.len)
        count++;
    return count;
}

/* Some templates open the block in the prompt, so a closing tag alone makes one. */
static bool thinks_in_order(esp_str reply, bool must_think) {
    const size_t blocks = count_of(reply, ESP_THINK_CLOSE);
    return blocks <= 1 && blocks >= must_think && count_of(reply, ESP_THINK_OPEN) <= blocks;
}

esp_parsed_reply esp_reply_parse(esp_str reply, bool must_think) {
    const esp_str said = esp_after_thinking(reply);
    const esp_str answer = ESP_STR(ESP_ANSWER_MARK), question = ESP_STR(ESP_QUESTION_MARK);
    const bool in_order = thinks_in_order(reply, must_think);
    if (in_order && esp_str_starts(said, answer))
        return (esp_parsed_reply){ESP_REPLY_ANSWER, esp_str_trim(esp_str_from(said, answer.len))};
    if (count_of(said, answer)) return (esp_parsed_reply){ESP_REPLY_MALFORMED_ANSWER};
    const size_t at = esp_str_find(said, question, 0);
    if (!in_order || at == ESP_NOT_FOUND) return (esp_parsed_reply){ESP_REPLY_MALFORMED};
    const esp_str text = esp_str_trim(esp_str_from(said, at + question.len));
    return (esp_parsed_reply){text.len ? ESP_REPLY_QUESTION : ESP_REPLY_MALFORMED, text};
}
