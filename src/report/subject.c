#include "report/subject.h"

#include "base/skim.h"
#include "role/source.h"
#include "train/stages.h"

#include <sys/stat.h>

#define WHAT_TO_NAME "name a run, a recipe's folder, or what eval wrote with --out or --json"

static void find_log(esp_survey *s, const char *path, esp_subject_log *out) {
    struct stat info;
    if (stat(path, &info) || !info.st_size) return;
    *out = (esp_subject_log){path, (uint64_t)info.st_size};
    s->mark = s->mark * 1000003 + out->bytes + (uint64_t)info.st_mtime;
}

static esp_status has_file(esp_arena *arena, const char *folder, const char *name, bool *out,
                           esp_error *err) {
    const char *path = esp_path(arena, folder, name);
    ESP_NEED(path);
    *out = esp_exists(path);
    return ESP_OK;
}

/* The mark is looked for first, so that the logs of a run that counts as finished are whole. */
static esp_status look_at_run(esp_arena *arena, const char *folder, esp_survey *s, esp_subject *run,
                              esp_error *err) {
    bool has_logs;
    ESP_TRY(esp_run_config(arena, folder, &run->config, err));
    ESP_TRY(has_file(arena, folder, esp_log_names[ESP_LOG_METRICS], &has_logs, err));
    ESP_TRY(has_file(arena, folder, ESP_UNFINISHED_FILE, &run->unfinished, err));
    run->unfinished |= !has_logs;
    for (esp_log log = 0; log < ESP_LOGS; log++) {
        const char *path = esp_path(arena, folder, esp_log_names[log]);
        ESP_NEED(path);
        find_log(s, path, &run->logs[log]);
    }
    return ESP_OK;
}

static esp_status holds_episodes(esp_arena *scratch, const char *path, bool *out, esp_error *err) {
    esp_str text;
    ESP_TRY(esp_file_map(scratch, path, &text, err));
    text = esp_str_trim(text);
    *out = false;
    for (esp_skim first = {esp_str_take(&text, '\n')}; esp_skim_next(&first);)
        *out |= ESP_SKIM_AT(first, "turns") && *first.value.ptr == '[';
    return ESP_OK;
}

static esp_status look_at_stage(esp_arena *arena, const char *path, json_object *record,
                                esp_survey *s, esp_subject *stage, esp_error *err) {
    const char *file = esp_format(arena, "%s.jsonl", path);
    bool is_run, has_episodes = false;
    ESP_NEED(file);
    stage->options = esp_json_get(record, "options");
    stage->command = esp_json_str(esp_json_get(stage->options, "command")).ptr;
    stage->result = esp_json_get(record, "result");
    stage->unfinished = !stage->result;
    ESP_TRY(has_file(arena, path, ESP_CONFIG_FILE, &is_run, err));
    if (is_run) return look_at_run(arena, path, s, stage, err);
    if (esp_exists(file)) ESP_TRY(ESP_WITH_ARENA(holds_episodes, file, &has_episodes, err));
    if (has_episodes) find_log(s, file, &stage->logs[ESP_LOG_EPISODES]);
    return ESP_OK;
}

static esp_status add(esp_arena *arena, esp_survey *s, const esp_subject *subject, esp_error *err) {
    s->unfinished |= subject->unfinished;
    s->mark = s->mark * 1000003 + 1 + subject->unfinished;
    ESP_PUSH(arena, s->subjects, *subject);
    return ESP_OK;
}

/* `title` is optional, and goes before each stage's name. */
static esp_status add_stages(esp_arena *arena, const char *folder, const char *title,
                             const esp_stages *stages, esp_survey *s, esp_error *err) {
    s->unfinished |= stages->left > 0;
    json_object_object_foreach(stages->started, name, record) {
        esp_subject stage = {title ? esp_path(arena, title, name) : name};
        const char *path = esp_path(arena, folder, name);
        ESP_NEED(stage.name && path);
        if (strchr(name, '/') || *name == '.')
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s/" ESP_STAGES_FILE " has the stage \"%.100s\", which no recipe can "
                            "name; remove it",
                            folder, name);
        ESP_TRY(look_at_stage(arena, path, record, s, &stage, err));
        ESP_TRY(add(arena, s, &stage, err));
    }
    return ESP_OK;
}

static esp_status add_folder(esp_arena *arena, const char *folder, const char *title, bool alone,
                             esp_survey *s, esp_error *err) {
    esp_stages stages;
    esp_subject run = {title, "train"};
    bool is_run;
    ESP_TRY(esp_stages_load(arena, folder, &stages, err));
    if (stages.started) return add_stages(arena, folder, alone ? NULL : title, &stages, s, err);
    ESP_TRY(has_file(arena, folder, ESP_CONFIG_FILE, &is_run, err));
    if (!is_run)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has no " ESP_CONFIG_FILE " and no " ESP_STAGES_FILE "; " WHAT_TO_NAME,
                        folder);
    ESP_TRY(look_at_run(arena, folder, s, &run, err));
    return add(arena, s, &run, err);
}

static esp_status add_file(esp_arena *arena, const char *path, const char *title, esp_survey *s,
                           esp_error *err) {
    esp_subject eval = {title, "eval"};
    ESP_TRY(ESP_WITH_ARENA(holds_episodes, path, &eval.needs_scoring, err));
    if (eval.needs_scoring) {
        find_log(s, path, &eval.logs[ESP_LOG_EPISODES]);
        return add(arena, s, &eval, err);
    }
    const esp_status status = esp_json_load(arena, path, &eval.result, err);
    if (status && status != ESP_ERR_INPUT) return status;
    if (status || !esp_json_get(eval.result, "intervals"))
        return esp_fail(err, ESP_ERR_INPUT, "%s has no episodes and no scores; " WHAT_TO_NAME,
                        path);
    return add(arena, s, &eval, err);
}

static const char *last_part(const char *absolute) { return strrchr(absolute, '/') + 1; }

/* A path's last part, or all of it as it was given where that would not tell it from another. */
static esp_status find_titles(esp_arena *arena, esp_names paths, esp_names *out, esp_error *err) {
    const char **absolute;
    ESP_ALLOC(arena, absolute, paths.len);
    for (size_t i = 0; i < paths.len; i++) {
        if (!esp_exists(paths.items[i]))
            return esp_fail(err, ESP_ERR_INPUT, "%s does not exist; " WHAT_TO_NAME, paths.items[i]);
        ESP_TRY(esp_path_absolute(arena, paths.items[i], &absolute[i], err));
    }
    for (size_t i = 0; i < paths.len; i++) {
        size_t alike = 0;
        for (size_t k = 0; k < paths.len; k++)
            alike += !strcmp(last_part(absolute[i]), last_part(absolute[k]));
        ESP_PUSH(arena, *out, alike > 1 ? paths.items[i] : last_part(absolute[i]));
    }
    return ESP_OK;
}

esp_status esp_survey_take(esp_arena *arena, esp_names paths, esp_survey *out, esp_error *err) {
    *out = (esp_survey){0};
    ESP_TRY(find_titles(arena, paths, &out->titles, err));
    for (size_t i = 0; i < out->titles.len; i++) {
        const char *path = paths.items[i], *title = out->titles.items[i];
        ESP_TRY(esp_is_folder(path) ? add_folder(arena, path, title, paths.len == 1, out, err)
                                    : add_file(arena, path, title, out, err));
    }
    return ESP_OK;
}

static void put_yaml(esp_buf *b, const char *key, const esp_yaml *node) {
    const bool is_map = node->kind == ESP_YAML_MAP;
    if (!is_map && node->kind != ESP_YAML_LIST) {
        esp_put_text(b, key, node->kind == ESP_YAML_TEXT ? node->text : NULL);
        return;
    }
    esp_put_open(b, key, is_map ? '{' : '[');
    for (size_t i = 0; i < node->count; i++)
        put_yaml(b, is_map ? node->items[i].key : NULL, &node->items[i]);
    esp_put_close(b, is_map ? '}' : ']');
}

/* json-c would write NaN as it read it, which a browser refuses. */
static void put_json(esp_buf *b, const char *key, json_object *value) {
    if (json_object_is_type(value, json_type_object)) {
        esp_put_open(b, key, '{');
        json_object_object_foreach(value, name, member) put_json(b, name, member);
        esp_put_close(b, '}');
    } else if (json_object_is_type(value, json_type_array)) {
        esp_put_open(b, key, '[');
        for (size_t i = 0; i < esp_json_len(value); i++)
            put_json(b, NULL, json_object_array_get_idx(value, i));
        esp_put_close(b, ']');
    } else if (esp_json_is_number(value)) {
        esp_put_real(b, key, json_object_get_double(value));
    } else if (json_object_is_type(value, json_type_boolean)) {
        esp_put_bool(b, key, json_object_get_boolean(value));
    } else {
        esp_put_text(b, key, esp_json_str(value).ptr);
    }
}

void esp_subject_put(esp_buf *out, const esp_subject *s) {
    esp_put_text(out, "name", s->name);
    esp_put_text(out, "command", s->command);
    esp_put_bool(out, "unfinished", s->unfinished);
    if (s->config) put_yaml(out, "config", s->config);
    if (s->options) put_json(out, "options", s->options);
    if (s->result) put_json(out, "result", s->result);
}
