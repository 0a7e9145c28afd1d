/* qa:FILE, questions with known answers. An episode is one turn. */
#include "env/number.h"
#include "env/record_env.h"
#include "role/record.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MATCH_AUTO, MATCH_EXACT, MATCH_NUMERIC };

typedef struct {
    int match;
} qa_config;

static const esp_option qa_options[] = {
    {ESP_FIELD(qa_config, match), .initial = "auto", .choices = "auto|exact|numeric",
     .help = "How a reply is compared with an answer: as trimmed text (exact), by its last number "
             "(numeric), or by its last number when the answer is one (auto)."},
};
static const esp_option_group qa_group = ESP_GROUP("qa", "qa", qa_config, qa_options);

typedef struct {
    esp_record_env record_env;
    int match;
    bool has_warned;
} qa_env;

typedef struct {
    qa_env *env;
    esp_task task;
    bool answered;
} qa_episode;

typedef struct {
    esp_str text;   /* trimmed; perhaps a worked solution */
    esp_str result; /* the number after a last "####", or else all of the text */
    bool is_numeric;
    esp_number number;
} answer;

typedef struct {
    esp_str prompt;
    ESP_VEC(answer) answers;
} question;

static esp_status answer_text(json_object *value, esp_str *out, esp_error *err) {
    *out = esp_str_trim(esp_json_str(value));
    if (esp_json_is_number(value) && isfinite(json_object_get_double(value))) {
        /* json-c clamps whole numbers to these two. */
        if (json_object_is_type(value, json_type_int) &&
            (json_object_get_int64(value) == INT64_MIN ||
             json_object_get_uint64(value) == UINT64_MAX))
            return esp_fail(err, ESP_ERR_INPUT, "\"answer\" is over 64 bits; put it in quotes");
        *out = esp_cstr(json_object_get_string(value));
        ESP_NEED(out->ptr);
    }
    if (!out->len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"answer\" must be text that is not blank, a number, or a list of those");
    return ESP_OK;
}

static esp_status read_answer(json_object *value, int match, answer *out, esp_error *err) {
    *out = (answer){0};
    ESP_TRY(answer_text(value, &out->text, err));
    size_t mark = esp_str_find_last(out->text, ESP_STR("####"));
    esp_str last = esp_str_trim(esp_str_from(out->text, mark == ESP_NOT_FOUND ? 0 : mark + 4));
    bool is_number = esp_number_parse(last, &out->number);
    if (match == MATCH_NUMERIC && !is_number)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the answer \"%.*s\" is not a number; correct it, or use --qa.match auto",
                        ESP_STR_BRIEF(last));
    out->result = is_number ? last : out->text;
    out->is_numeric = is_number && match != MATCH_EXACT;
    return ESP_OK;
}

static esp_status read_fields(esp_arena *arena, const json_object *record, int match, question *out,
                              esp_error *err) {
    json_object *given;
    ESP_TRY(esp_record_question(arena, record, &out->prompt, &given, err));
    if (!esp_str_trim(out->prompt).len)
        return esp_fail(err, ESP_ERR_INPUT, "the record needs text in \"prompt\" or \"question\"");
    if (!given) return esp_fail(err, ESP_ERR_INPUT, "the record needs an \"answer\"");
    size_t listed = esp_json_len(given);
    for (size_t i = 0; i < ESP_MAX(listed, 1); i++) {
        answer one;
        ESP_TRY(
            read_answer(listed ? json_object_array_get_idx(given, i) : given, match, &one, err));
        ESP_PUSH(arena, out->answers, one);
    }
    return ESP_OK;
}

/* Such as 12,5 or 1.234,5, digits of full width, or a spreadsheet's #N/A. */
static bool seems_meant_as_a_number(esp_str text) {
    size_t digits = 0, commas = 0, others = 0;
    for (const char *c = text.ptr; c < text.ptr + text.len; c++) {
        digits += esp_is_digit(*c);
        commas += *c == ',' && c + 1 < text.ptr + text.len && c[1] != ' ';
        others += !strchr("0123456789,.- \u00A0\u202F", *c);
    }
    const bool is_wide =
        text.len > 2 && esp_str_starts(text, ESP_STR("\xEF\xBC")) && (text.ptr[2] & 0xF0) == 0x90;
    return is_wide || (digits && commas == 1 && !others) || esp_str_equal(text, ESP_STR("#N/A")) ||
           (esp_str_starts(text, ESP_STR("#")) && esp_str_ends(text, ESP_STR("!")));
}

static esp_status check(const esp_record_env *record_env, const json_object *record,
                        esp_arena *scratch, esp_error *err) {
    qa_env *env = (qa_env *)record_env;
    question q = {0};
    ESP_TRY(read_fields(scratch, record, env->match, &q, err));
    for (size_t i = 0; i < q.answers.len && env->match == MATCH_AUTO && !env->has_warned; i++)
        if ((env->has_warned = !q.answers.items[i].is_numeric &&
                               seems_meant_as_a_number(q.answers.items[i].text)))
            esp_warn(record_env->splits.monitor,
                     "%s: the answer \"%.*s\" is compared as text; write a number as 1234.5",
                     record_env->splits.path, ESP_STR_BRIEF(q.answers.items[i].text));
    return ESP_OK;
}

static esp_status read_question(const qa_episode *e, esp_arena *arena, question *out,
                                esp_error *err) {
    json_object *record;
    ESP_TRY(esp_record_env_take(&e->env->record_env, e->task, arena, &record, err));
    *out = (question){0};
    return read_fields(arena, record, e->env->match, out, err);
}

static esp_status qa_begin(esp_env *base, esp_task task, esp_arena *arena, void **episode,
                           esp_opening *out, esp_error *err) {
    const qa_episode fresh = {(qa_env *)base, task};
    question asked;
    ESP_TRY(read_question(&fresh, arena, &asked, err));
    ESP_NEED(*episode = esp_arena_copy(arena, &fresh, 1, sizeof fresh));
    *out = (esp_opening){.observation = asked.prompt};
    return ESP_OK;
}

/* An accent may be part of its letter or follow it, as macOS stores it. */
static bool is_same_text(esp_str a, esp_str b) {
    const esp_str given[] = {a, b};
    utf8proc_uint8_t *composed[] = {NULL, NULL};
    utf8proc_ssize_t len[2];
    if (esp_str_equal(a, b)) return true;
    for (size_t i = 0; i < 2; i++)
        len[i] =
            utf8proc_map((const utf8proc_uint8_t *)given[i].ptr, (utf8proc_ssize_t)given[i].len,
                         &composed[i], UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    const bool same =
        len[0] > 0 && len[0] == len[1] && !memcmp(composed[0], composed[1], (size_t)len[0]);
    free(composed[0]);
    free(composed[1]);
    return same;
}

static bool accepts(const answer *wanted, esp_str reply) {
    esp_number number;
    if (wanted->is_numeric)
        return esp_number_find_last(reply, &number) && esp_number_equal(number, wanted->number);
    return is_same_text(reply, wanted->result) || is_same_text(reply, wanted->text);
}

static esp_status qa_step(void *object, esp_str action, esp_arena *arena, esp_step *out,
                          esp_error *err) {
    qa_episode *episode = object;
    if (episode->answered)
        return esp_fail(err, ESP_ERR_INPUT, "the episode is over; begin another");
    question asked;
    ESP_TRY(read_question(episode, arena, &asked, err));
    bool correct = false;
    for (size_t i = 0; i < asked.answers.len && !correct; i++)
        correct = accepts(&asked.answers.items[i], esp_str_trim(action));
    episode->answered = true;
    *out = (esp_step){.observation = esp_cstr(correct ? "Correct." : "Incorrect."),
                      .reward = correct,
                      .progress = correct,
                      .success = correct,
                      .state = ESP_TERMINATED};
    return ESP_OK;
}

static esp_status qa_snapshot(void *episode, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, episode, 1, sizeof(qa_episode)));
    return ESP_OK;
}

static esp_status qa_expert(void *object, esp_arena *arena, esp_str *action, esp_error *err) {
    const qa_episode *episode = object;
    question asked;
    ESP_TRY(read_question(episode, arena, &asked, err));
    *action = asked.answers.items[0].text;
    return ESP_OK;
}

static const esp_env_ops qa_ops = {.size = sizeof(esp_env_ops),
                                   .count = esp_record_env_count,
                                   .begin = qa_begin,
                                   .step = qa_step,
                                   .snapshot = qa_snapshot,
                                   .expert = qa_expert,
                                   .hash = esp_record_env_hash};

static esp_status qa_open(esp_arena *arena, const esp_env_args *args, esp_env **out,
                          esp_error *err) {
    qa_env *env;
    ESP_ALLOC(arena, env, 1);
    env->record_env.base = (esp_env){&qa_ops, .max_turns = 1};
    env->match = ((const qa_config *)args->config)->match;
    *out = &env->record_env.base;
    return esp_record_env_open(&env->record_env, arena, args, "questions", check, err);
}

const esp_env_kind esp_env_qa = {
    .name = "qa",
    .argument = "FILE",
    .help = "Questions with known answers, from a file of records; one turn each.",
    .options = &qa_group,
    .open = qa_open,
};
