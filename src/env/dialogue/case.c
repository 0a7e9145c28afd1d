#include "env/dialogue/case.h"

#include "role/record.h"

#include <stdlib.h>

#define OPTIONS_MARK "Options: {"

static bool is_same_word(esp_str a, esp_str b) { return a.len && esp_caseless_equal(a, b); }

bool esp_case_is_key(const esp_case *c, esp_str answer) { return is_same_word(answer, c->key); }

bool esp_case_is_label(const esp_case *c, esp_str answer) {
    for (size_t i = 0; i < c->labels.len; i++)
        if (is_same_word(answer, c->labels.items[i])) return true;
    return !c->labels.len && answer.len == 1 && esp_is_alnum(*answer.ptr);
}

esp_status esp_case_pose(esp_arena *arena, esp_str situation, esp_str problem,
                         const esp_case_option *options, size_t count, esp_case *c,
                         esp_error *err) {
    esp_buf b = {arena};
    esp_buf_add(&b, situation);
    esp_buf_text(&b, "\nProblem: ");
    esp_buf_add(&b, problem);
    esp_buf_text(&b, "\n" OPTIONS_MARK);
    for (size_t i = 0; i < count; i++) {
        if (i) esp_buf_text(&b, ", ");
        esp_buf_add_literal(&b, options[i].label);
        esp_buf_text(&b, ": ");
        esp_buf_add_literal(&b, options[i].text);
        ESP_PUSH(arena, c->labels, options[i].label);
        if (esp_case_is_key(c, options[i].label)) c->key_text = options[i].text;
    }
    esp_buf_char(&b, '}');
    return esp_buf_finish(&b, &c->opening, err);
}

/* The keys of the Python dictionary that ends an opening: the strings that a colon follows. */
static esp_status read_labels(esp_arena *arena, esp_case *c, esp_error *err) {
    const esp_str text = c->opening;
    for (size_t at = esp_str_find_last(text, ESP_STR(OPTIONS_MARK)); at < text.len; at++) {
        const char quote = text.ptr[at];
        if (quote != '\'' && quote != '"') continue;
        const size_t start = ++at;
        while (at < text.len && text.ptr[at] != quote) at += text.ptr[at] == '\\' ? 2 : 1;
        if (at + 1 < text.len && text.ptr[at + 1] == ':')
            ESP_PUSH(arena, c->labels, esp_str_slice(text, start, at));
    }
    return ESP_OK;
}

/* "3. It is cold." loses its number, and "3.5 kg were lost." does not. */
static esp_str without_number(esp_str fact) {
    size_t at = 0;
    while (at < fact.len && esp_is_digit(fact.ptr[at])) at++;
    const bool numbered = at && at < fact.len && (fact.ptr[at] == '.' || fact.ptr[at] == ')') &&
                          (at + 1 == fact.len || esp_is_space(fact.ptr[at + 1]));
    return numbered ? esp_str_trim(esp_str_from(fact, at + 1)) : fact;
}

static esp_status read_facts(esp_arena *arena, const json_object *holder, const char *key,
                             esp_case *c, esp_error *err) {
    const json_object *list = esp_json_get(holder, key);
    if (list && !json_object_is_type(list, json_type_array))
        return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list of texts", key);
    for (size_t i = 0; i < esp_json_len(list); i++) {
        esp_str fact = esp_json_str(json_object_array_get_idx(list, i));
        if (!fact.ptr) return esp_fail(err, ESP_ERR_INPUT, "fact %zu must be text", i + 1);
        fact = without_number(esp_str_trim(fact));
        if (fact.len) ESP_PUSH(arena, c->facts, fact);
    }
    if (c->facts.len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the case has no facts; list some in \"%s\"", key);
}

static esp_status require_text(const json_object *holder, const char *key, esp_str *out,
                               esp_error *err) {
    *out = esp_str_trim(esp_json_str(esp_json_get(holder, key)));
    if (out->len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the case needs text in \"%s\"", key);
}

static esp_status read_atpo(esp_arena *arena, json_object *record, esp_case *c, esp_error *err) {
    const json_object *prompt = esp_json_get(record, "prompt");
    const json_object *truth = esp_json_get(record, "ground_truth");
    for (size_t i = 0; i < esp_json_len(prompt); i++) {
        json_object *message = json_object_array_get_idx(prompt, i);
        const esp_str role = esp_json_str(esp_json_get(message, "role"));
        esp_str content;
        ESP_TRY_AT(esp_record_content(arena, message, &content, err), err,
                   "message %zu of \"prompt\"", i + 1);
        content = esp_str_trim(content);
        if (esp_str_equal(role, ESP_STR("system")))
            c->instructions = content;
        else if (esp_str_equal(role, ESP_STR("user")) && !c->opening.len)
            c->opening = content;
        else
            return esp_fail(err, ESP_ERR_INPUT,
                            "\"prompt\" may hold only a system message and one user message");
    }
    if (!c->opening.len)
        return esp_fail(err, ESP_ERR_INPUT, "the case needs a user message in the list \"prompt\"");
    ESP_TRY_AT(require_text(truth, "answer", &c->key, err), err, "\"ground_truth\"");
    c->key_text = esp_json_str(esp_json_get(truth, "answer_info"));
    ESP_TRY(read_labels(arena, c, err));
    return read_facts(arena, esp_json_get(record, "extra_info"), "atomic_facts", c, err);
}

/* Parquet keeps no order of keys. "2" comes before "10". */
static int compare_options(const void *left, const void *right) {
    const esp_str a = ((const esp_case_option *)left)->label,
                  b = ((const esp_case_option *)right)->label;
    if (a.len != b.len) return a.len < b.len ? -1 : 1;
    size_t at = 0;
    while (at < a.len && esp_lower(a.ptr[at]) == esp_lower(b.ptr[at])) at++;
    return at < a.len ? (uint8_t)esp_lower(a.ptr[at]) - (uint8_t)esp_lower(b.ptr[at]) : 0;
}

static esp_status read_mediq(esp_arena *arena, json_object *record, esp_case *c, esp_error *err) {
    json_object *context = esp_json_get(record, "context"), *map = esp_json_get(record, "options");
    ESP_VEC(esp_case_option) options = {0};
    esp_str situation = {0}, problem;
    ESP_TRY(read_facts(arena, record, "facts", c, err));
    if (esp_json_len(context))
        situation = esp_str_trim(esp_json_str(json_object_array_get_idx(context, 0)));
    if (!situation.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the case needs a first sentence in the list \"context\"");
    ESP_TRY(require_text(record, "question", &problem, err));
    ESP_TRY(require_text(record, "answer_idx", &c->key, err));
    if (json_object_is_type(map, json_type_object)) {
        json_object_object_foreach(map, label, text) {
            if (text && !esp_json_str(text).ptr)
                return esp_fail(err, ESP_ERR_INPUT, "option %.20s must be text", label);
            if (text)
                ESP_PUSH(arena, options, (esp_case_option){esp_cstr(label), esp_json_str(text)});
        }
    }
    if (!options.len)
        return esp_fail(err, ESP_ERR_INPUT, "the case needs \"options\", from letters to texts");
    qsort(options.items, options.len, sizeof *options.items, compare_options);
    for (size_t i = 1; i < options.len; i++)
        if (!compare_options(&options.items[i - 1], &options.items[i]))
            return esp_fail(err, ESP_ERR_INPUT, "two options have the letter %.*s; change one",
                            ESP_STR_BRIEF(options.items[i].label));
    return esp_case_pose(arena, situation, problem, options.items, options.len, c, err);
}

esp_status esp_case_read(esp_arena *arena, json_object *record, esp_case *out, esp_error *err) {
    *out = (esp_case){0};
    if (!esp_json_get(record, "answer_idx") &&
        (esp_json_get(record, "prompt") || esp_json_get(record, "ground_truth")))
        ESP_TRY(read_atpo(arena, record, out, err));
    else if (esp_json_get(record, "options") || esp_json_get(record, "facts"))
        ESP_TRY(read_mediq(arena, record, out, err));
    else
        return esp_fail(err, ESP_ERR_INPUT,
                        "this is no case; give \"prompt\", \"ground_truth\" and \"extra_info\", or "
                        "\"context\", \"question\", \"options\", \"answer_idx\" and \"facts\"");
    if (esp_case_is_label(out, out->key)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the answer \"%.*s\" is no option's letter; correct it",
                    ESP_STR_BRIEF(out->key));
}

void esp_case_put(esp_buf *b, const esp_case *c) {
    esp_put_open(b, "prompt", '[');
    if (c->instructions.len) esp_put_message(b, "system", c->instructions);
    esp_put_message(b, "user", c->opening);
    esp_put_close(b, ']');
    esp_put_open(b, "ground_truth", '{');
    esp_put_str(b, "answer", c->key);
    esp_put_str(b, "answer_info", c->key_text);
    esp_put_close(b, '}');
    esp_put_open(b, "extra_info", '{');
    esp_put_open(b, "atomic_facts", '[');
    esp_buf fact = {b->arena};
    for (size_t i = 0; i < c->facts.len; i++, fact.len = 0) {
        esp_buf_printf(&fact, "%zu. ", i + 1);
        esp_buf_add(&fact, c->facts.items[i]);
        esp_put_str(b, NULL, (esp_str){fact.ptr, fact.len});
    }
    b->failed |= fact.failed;
    esp_put_close(b, ']');
    esp_put_close(b, '}');
}
