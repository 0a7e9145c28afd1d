#include "env/agentboard.h"

#include "base/regex.h"

#define FIELD(f) ESP_FIELD(esp_agentboard_config, f)
static const esp_option options[] = {
    {FIELD(tasks), .value = "PATH",
     .help =
         "Makes AgentBoard's tasks the test split, scored by their sub-goals: a task file, or a "
         "folder with NAME.jsonl or NAME/test.jsonl for each benchmark."},
    {FIELD(mode), .initial = "compatible", .choices = "compatible|corrected",
     .help =
         "Keeps AgentBoard's faults, for scores that compare with published ones, or mends them."},
};
const esp_option_group esp_agentboard_options =
    ESP_GROUP("AgentBoard", "agentboard", esp_agentboard_config, options);

struct esp_subgoal {
    size_t position;
    esp_str pattern;
    pcre2_code *regex;
};

/* Keeps letters, digits and white space. Bytes beyond ASCII count as letters. */
static esp_status words_of(esp_arena *arena, esp_str text, esp_str *out, esp_error *err) {
    esp_buf kept = {arena};
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.ptr[i];
        if (c >= 0x80 || esp_is_alnum(c) || esp_is_space(c)) esp_buf_char(&kept, (char)c);
    }
    return esp_buf_finish(&kept, out, err);
}

size_t esp_subgoals_count(const esp_subgoals *goals) {
    size_t count = 0;
    for (size_t i = 0; i < goals->list.len; i++)
        count = ESP_MAX(count, goals->list.items[i]->position + 1);
    return count;
}

esp_status esp_subgoals_add(esp_subgoals *goals, esp_arena *arena, size_t position, esp_str pattern,
                            esp_error *err) {
    if (position >= ESP_MOST_SUBGOALS)
        return esp_fail(err, ESP_ERR_INPUT, "a task may have %d sub-goals; remove some",
                        ESP_MOST_SUBGOALS);
    struct esp_subgoal *goal;
    ESP_ALLOC(arena, goal, 1);
    *goal = (struct esp_subgoal){position, {esp_strdup(arena, pattern), pattern.len}};
    ESP_NEED(goal->pattern.ptr);
    /* As Python's re reads a str: only \n ends a line. */
    if (goals->kind == ESP_SUBGOAL_REGEX)
        ESP_TRY_AT(
            esp_regex_compile(arena, goal->pattern, PCRE2_MATCH_INVALID_UTF, &goal->regex, err),
            err, "sub-goal %zu", position + 1);
    if (goals->kind == ESP_SUBGOAL_WORDS) ESP_TRY(words_of(arena, pattern, &goal->pattern, err));
    ESP_PUSH(arena, goals->list, goal);
    return ESP_OK;
}

/* Takes the text before the first separator, or all of it, and leaves `rest` NULL after the last.
 */
static esp_str next_piece(esp_str *rest, esp_str separator) {
    const esp_str all = *rest;
    const size_t at = esp_str_find(all, separator, 0);
    *rest = at == ESP_NOT_FOUND ? (esp_str){0} : esp_str_from(all, at + separator.len);
    return at == ESP_NOT_FOUND ? all : esp_str_slice(all, 0, at);
}

static bool has_fragments(esp_str sentence, esp_str pattern) {
    const bool doubled = esp_str_find(pattern, ESP_STR("**"), 0) != ESP_NOT_FOUND;
    for (esp_str rest = esp_str_trim(pattern); rest.ptr;) {
        esp_str part = next_piece(&rest, esp_cstr(doubled ? "**" : "*"));
        while (esp_str_starts(part, ESP_STR("."))) part = esp_str_from(part, 1);
        while (esp_str_ends(part, ESP_STR("."))) part.len--;
        if (part.len && esp_str_find(sentence, part, 0) == ESP_NOT_FOUND) return false;
    }
    return true;
}

static esp_status search(const struct esp_subgoal *goal, esp_str text, bool *found,
                         esp_error *err) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    ESP_NEED(match);
    const int result = pcre2_match(goal->regex, (PCRE2_SPTR)text.ptr, text.len, 0, 0, match, NULL);
    pcre2_match_data_free(match);
    *found = result >= 0;
    if (*found || result == PCRE2_ERROR_NOMATCH) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "the sub-goal \"%.*s\" takes too long to match; simplify it",
                    ESP_STR_BRIEF(goal->pattern));
}

static esp_status mark(esp_arena *scratch, const esp_subgoals *goals, esp_str text, bool only_one,
                       uint64_t *met, esp_error *err) {
    uint64_t fresh = 0;
    if (!text.ptr) text = ESP_STR("");
    if (goals->kind == ESP_SUBGOAL_WORDS) ESP_TRY(words_of(scratch, text, &text, err));
    for (size_t i = 0; i < goals->list.len; i++) {
        const struct esp_subgoal *goal = goals->list.items[i];
        bool found = false;
        if (*met >> goal->position & 1) continue;
        if (goals->kind == ESP_SUBGOAL_REGEX) ESP_TRY(search(goal, text, &found, err));
        if (goals->kind == ESP_SUBGOAL_WORDS)
            found = esp_str_find(text, goal->pattern, 0) != ESP_NOT_FOUND;
        for (esp_str rest = text; goals->kind == ESP_SUBGOAL_FRAGMENTS && rest.ptr && !found;)
            found = has_fragments(next_piece(&rest, ESP_STR(".")), goal->pattern);
        fresh |= (uint64_t)found << goal->position;
    }
    *met |= only_one ? fresh & -fresh : fresh;
    return ESP_OK;
}

esp_status esp_subgoals_mark(const esp_subgoals *goals, esp_str observation, bool only_one,
                             uint64_t *met, esp_error *err) {
    return ESP_WITH_ARENA(mark, goals, observation, only_one, met, err);
}

static esp_status read_subgoals(esp_arena *arena, json_object *list, const char *key,
                                esp_subgoals *out, esp_error *err) {
    if (!esp_json_len(list))
        return esp_fail(err, ESP_ERR_INPUT, "the task needs \"%s\", a list of texts", key);
    for (size_t i = 0; i < esp_json_len(list); i++) {
        const esp_str pattern = esp_json_str(json_object_array_get_idx(list, i));
        if (!pattern.ptr)
            return esp_fail(err, ESP_ERR_INPUT, "item %zu of \"%s\" must be text", i + 1, key);
        ESP_TRY(esp_subgoals_add(out, arena, i, pattern, err));
    }
    return ESP_OK;
}

static esp_status read_task(esp_arena *arena, json_object *record, const char *name,
                            esp_agentboard_task *out, esp_error *err) {
    esp_str benchmark = esp_cstr(name);
    ESP_TRY(esp_json_text(record, "task", &benchmark, err));
    if (!esp_str_equal(benchmark, esp_cstr(name)))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the task is for %.*s, not %s; give that benchmark's file, or their folder",
                        ESP_STR_BRIEF(benchmark), name);
    ESP_TRY(esp_json_text(record, "goal", &out->goal, err));
    ESP_TRY(esp_json_text(record, "difficulty", &out->difficulty, err));
    out->info = esp_json_get(record, "additional_info");
    ESP_TRY(
        read_subgoals(arena, esp_json_get(record, "subgoals"), "subgoals", &out->subgoals, err));
    json_object *others = esp_json_get(record, "subgoals_1");
    return others ? read_subgoals(arena, others, "subgoals_1", &out->subgoals, err) : ESP_OK;
}

static esp_status find_file(esp_arena *arena, const char *given, const char *name, const char **out,
                            esp_error *err) {
    *out = given;
    if (!esp_is_folder(given)) return ESP_OK;
    ESP_NEED(*out = esp_format(arena, "%s/%s.jsonl", given, name));
    if (!esp_exists(*out)) ESP_NEED(*out = esp_format(arena, "%s/%s/test.jsonl", given, name));
    if (esp_exists(*out)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has neither %s.jsonl nor %s/test.jsonl; add AgentBoard's file, or leave "
                    "out --agentboard.tasks",
                    given, name, name);
}

esp_status esp_agentboard_open(esp_arena *arena, const esp_env_args *args, const char *name,
                               esp_subgoal_kind kind, esp_agentboard *out, esp_error *err) {
    const esp_agentboard_config *config = args->agentboard;
    *out = (esp_agentboard){.corrected = config && config->mode == ESP_AGENTBOARD_CORRECTED};
    if (!config || !config->tasks) return ESP_OK;
    const char *path;
    esp_records *records;
    ESP_TRY(find_file(arena, config->tasks, name, &path, err));
    ESP_TRY(esp_records_open(arena, path, args->monitor, &records, err));
    out->records = records;
    for (size_t i = 0; i < esp_records_count(records); i++) {
        json_object *record;
        esp_agentboard_task task = {.subgoals.kind = kind};
        ESP_TRY(esp_records_get(records, i, arena, &record, err));
        ESP_TRY(esp_records_blame(records, i, read_task(arena, record, name, &task, err), err));
        ESP_PUSH(arena, out->tasks, task);
    }
    return ESP_OK;
}
