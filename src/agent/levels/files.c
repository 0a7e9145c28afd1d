#include "agent/levels/files.h"

#include <math.h>

enum { HEADER, OBS, OUTPUT, REWARD, SCORE, DONE };
static const char *const column_names[ESP_LEVELS][ESP_GLIDER_COLUMNS] = {
    [ESP_FLAT] = {"task_description", "obs", "action", "reward", "score", "done"},
    [ESP_PLANNER] = {"task_description", "obs", "subtask", "reward", "score", "done"},
    [ESP_EXECUTOR] = {"subtask", "obs", "action", "reward", "score", "done"},
};

static bool is_list(const json_object *value) {
    return json_object_is_type(value, json_type_array);
}

bool esp_glider_layout(const json_object *root, esp_level *level) {
    const json_object *task = esp_json_get(root, "task_description");
    *level = !task ? ESP_EXECUTOR : is_list(task) ? ESP_PLANNER : ESP_FLAT;
    return esp_json_get(root, "obs") && (task || esp_json_get(root, "subtask"));
}

static esp_status check_length(const json_object *list, const char *name, size_t want,
                               esp_error *err) {
    if (!is_list(list)) return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list", name);
    if (esp_json_len(list) == want) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" has %zu items where %zu belong; write it again",
                    name, esp_json_len(list), want);
}

static esp_status text_in(const json_object *list, const char *name, size_t index, esp_str *out,
                          esp_error *err) {
    *out = esp_json_str(json_object_array_get_idx(list, index));
    if (out->ptr) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "item %zu of \"%s\" must be text", index + 1, name);
}

static esp_status number_in(const json_object *list, const char *name, size_t index, double *out,
                            esp_error *err) {
    const json_object *item = json_object_array_get_idx(list, index);
    const bool fits = esp_json_is_number(item) || json_object_is_type(item, json_type_boolean);
    if (fits && isfinite(*out = json_object_get_double(item))) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "item %zu of \"%s\" must be a finite number or a boolean",
                    index + 1, name);
}

/* `lists` are a record's own. `next` is optional: the observation after each turn, where the
 * observations themselves lack the last. */
static esp_status read_turns(json_object *const *lists, const char *const *names,
                             const json_object *next, esp_episode *e, esp_error *err) {
    const size_t count = esp_json_len(lists[OUTPUT]);
    ESP_TRY(check_length(lists[OUTPUT], names[OUTPUT], count, err));
    ESP_TRY(check_length(lists[OBS], names[OBS], count + !next, err));
    if (next) ESP_TRY(check_length(next, "next_obs", count, err));
    for (int c = REWARD; c <= DONE; c++)
        if (c == DONE || lists[c]) ESP_TRY(check_length(lists[c], names[c], count, err));
    e->end = ESP_END_TRUNCATED;
    for (size_t i = 0; i < count && e->end != ESP_END_TERMINATED; i++) {
        esp_turn t = {0};
        double done;
        ESP_TRY(text_in(lists[OBS], names[OBS], i, &t.observation, err));
        ESP_TRY(text_in(lists[OUTPUT], names[OUTPUT], i, &t.reply, err));
        ESP_TRY(next ? text_in(next, "next_obs", i, &e->observation, err)
                     : text_in(lists[OBS], names[OBS], i + 1, &e->observation, err));
        if (lists[REWARD]) ESP_TRY(number_in(lists[REWARD], names[REWARD], i, &t.reward, err));
        if (lists[SCORE]) ESP_TRY(number_in(lists[SCORE], names[SCORE], i, &t.progress, err));
        ESP_TRY(number_in(lists[DONE], names[DONE], i, &done, err));
        t.action = t.reply;
        e->progress = t.progress = fmin(fmax(t.progress, 0), 1);
        e->reward += t.reward;
        if (done != 0) e->end = ESP_END_TERMINATED;
        ESP_PUSH(e->arena, e->turns, t);
    }
    e->success = e->end == ESP_END_TERMINATED && e->progress >= 1;
    return ESP_OK;
}

/* Of a sub-task that stops before turn `end`, where a file does not say. */
static bool seems_finished(const esp_episode *e, size_t end) {
    return end < e->turns.len || (end == e->turns.len && esp_episode_has_ended(e));
}

static esp_status read_groups(const json_object *root, esp_episode *e, esp_error *err) {
    const json_object *groups = esp_json_get(root, "group_action");
    const json_object *labels = esp_json_get(root, "subtask");
    const json_object *actions = esp_json_get(root, "action");
    const json_object *finished = esp_json_get(root, "finished");
    size_t at = 0;
    if (!groups && !labels) return ESP_OK;
    ESP_TRY(check_length(labels, "subtask", esp_json_len(labels), err));
    ESP_TRY(check_length(groups, "group_action", esp_json_len(labels), err));
    if (finished) ESP_TRY(check_length(finished, "finished", esp_json_len(labels), err));
    for (size_t g = 0; g < esp_json_len(groups); g++) {
        const json_object *group = json_object_array_get_idx(groups, g);
        esp_leg leg = {at, .finished = seems_finished(e, at + esp_json_len(group))};
        if (finished)
            leg.finished = json_object_get_boolean(json_object_array_get_idx(finished, g));
        bool joins = esp_json_len(group) && at + esp_json_len(group) <= esp_json_len(actions);
        for (size_t i = 0; joins && i < esp_json_len(group); i++)
            joins = json_object_equal(json_object_array_get_idx(group, i),
                                      json_object_array_get_idx(actions, at++));
        if (!joins)
            return esp_fail(err, ESP_ERR_INPUT,
                            "group %zu of \"group_action\" is not the next commands of \"action\"; "
                            "cut the episode again",
                            g + 1);
        ESP_TRY(text_in(labels, "subtask", g, &leg.text, err));
        if (leg.turn < e->turns.len) ESP_PUSH(e->arena, e->legs, leg);
    }
    return check_length(actions, "action", at, err);
}

esp_status esp_glider_read_episode(esp_arena *arena, const json_object *root, esp_episode *out,
                                   esp_error *err) {
    const char *const *names = column_names[ESP_FLAT];
    json_object *lists[ESP_GLIDER_COLUMNS];
    *out = (esp_episode){.arena = arena};
    for (int c = 0; c < ESP_GLIDER_COLUMNS; c++) lists[c] = esp_json_get(root, names[c]);
    ESP_TRY(esp_json_text(root, names[HEADER], &out->goal, err));
    if (!lists[REWARD] || !esp_json_get(root, "next_obs"))
        return esp_fail(err, ESP_ERR_INPUT, "an episode needs \"next_obs\" and \"reward\"");
    ESP_TRY(read_turns(lists, names, esp_json_get(root, "next_obs"), out, err));
    ESP_TRY(esp_json_bool(root, "success", &out->success, err));
    ESP_TRY(esp_json_bool(root, "planned", &out->planned, err));
    return read_groups(root, out, err);
}

esp_status esp_glider_count_rows(const json_object *root, esp_level level, size_t *out,
                                 esp_error *err) {
    const char *const *names = column_names[level];
    *out = esp_json_len(esp_json_get(root, names[HEADER]));
    for (int c = 0; c < ESP_GLIDER_COLUMNS; c++) {
        const json_object *column = esp_json_get(root, names[c]);
        const size_t len = esp_json_len(column);
        if (!is_list(column))
            return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list", names[c]);
        if (len == *out || (!len && level == ESP_EXECUTOR && (c == REWARD || c == SCORE))) continue;
        return esp_fail(
            err, ESP_ERR_INPUT,
            "record %zu is in only one of the columns \"%s\" and \"%s\", which have %zu "
            "and %zu; write the file again",
            ESP_MIN(len, *out) + 1, names[HEADER], names[c], *out, len);
    }
    return ESP_OK;
}

/* The authors' converter leaves out a space and a full stop that their agent writes. */
static esp_status respell(esp_arena *arena, esp_str *report, esp_error *err) {
    const esp_str old = ESP_STR("Group action:[");
    if (!esp_str_starts(*report, old)) return ESP_OK;
    const size_t label = esp_str_find(*report, ESP_STR("Current observation:"), 0);
    if (label == ESP_NOT_FOUND) return ESP_OK;
    const size_t bracket = esp_str_find_last(esp_str_slice(*report, 0, label), ESP_STR("]"));
    if (bracket == ESP_NOT_FOUND) return ESP_OK;
    esp_buf b = {arena};
    esp_buf_text(&b, ESP_COMMANDS_LABEL "[");
    esp_buf_add(&b, esp_str_slice(*report, old.len, bracket));
    esp_buf_text(&b, "]. ");
    esp_buf_add(&b, esp_str_from(*report, label));
    return esp_buf_finish(&b, report, err);
}

esp_status esp_glider_read_row(esp_arena *arena, const json_object *root, esp_level level,
                               size_t row, esp_episode *out, bool *rewarded, esp_error *err) {
    const char *const *names = column_names[level];
    json_object *lists[ESP_GLIDER_COLUMNS];
    *out = (esp_episode){.arena = arena};
    for (int c = 0; c < ESP_GLIDER_COLUMNS; c++)
        lists[c] = json_object_array_get_idx(esp_json_get(root, names[c]), row);
    if (level == ESP_EXECUTOR && !esp_json_len(lists[REWARD])) lists[REWARD] = lists[SCORE] = NULL;
    if (level == ESP_PLANNER)
        ESP_TRY(check_length(lists[REWARD], "reward", esp_json_len(lists[OUTPUT]), err));
    *rewarded = lists[REWARD];
    out->goal = esp_json_str(lists[HEADER]);
    if (!out->goal.ptr) return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be text", names[HEADER]);
    ESP_TRY(read_turns(lists, names, NULL, out, err));
    for (size_t i = 0; i < out->turns.len; i++)
        ESP_TRY(respell(arena, &out->turns.items[i].observation, err));
    return respell(arena, &out->observation, err);
}

/* With its point, so that Python reads a float. */
static void put_number(esp_buf *b, double value) {
    const size_t start = b->len;
    esp_put_real(b, NULL, value);
    if (!b->failed && !memchr(b->ptr + start, '.', b->len - start) &&
        !memchr(b->ptr + start, 'e', b->len - start))
        esp_buf_text(b, ".0");
}

/* One of a record's lists. `scores` is optional, and replaces the running sum of the rewards. */
static void put_list(esp_buf *b, const char *key, int column, const esp_episode *e,
                     const double *scores) {
    double sum = 0;
    esp_put_open(b, key, '[');
    for (size_t i = 0; i < e->turns.len; i++) {
        const esp_turn *t = &e->turns.items[i];
        sum += t->reward;
        if (column == OBS || column == OUTPUT)
            esp_put_str(b, NULL, column == OBS ? t->observation : t->reply);
        else if (column == DONE)
            esp_put_bool(b, NULL, i + 1 == e->turns.len && esp_episode_has_ended(e));
        else
            put_number(b, column == REWARD ? t->reward : scores ? scores[i] : sum);
    }
    if (column == OBS && !key) esp_put_str(b, NULL, e->observation);
    esp_put_close(b, ']');
}

static void put_commands(esp_buf *b, const char *key, const esp_episode *e, size_t first,
                         size_t end) {
    esp_put_open(b, key, '[');
    for (size_t i = first; i < end; i++)
        if (!e->turns.items[i].unparsed) esp_put_str(b, NULL, e->turns.items[i].action);
    esp_put_close(b, ']');
}

static bool has_a_command(const esp_episode *e, size_t leg) {
    for (size_t i = e->legs.items[leg].turn; i < esp_leg_end(e, leg); i++)
        if (!e->turns.items[i].unparsed) return true;
    return false;
}

/* Keys of our own, for what a reader could not tell from theirs. */
static void put_corrections(esp_buf *b, const esp_episode *e) {
    double score = 0;
    bool as_it_seems = true;
    for (size_t i = 0; i < e->turns.len; i++) score += e->turns.items[i].reward;
    if (e->success && !(esp_episode_has_ended(e) && score >= 1)) esp_put_bool(b, "success", true);
    if (e->planned) esp_put_bool(b, "planned", true);
    for (size_t i = 0; i < e->legs.len; i++)
        as_it_seems &= e->legs.items[i].finished == seems_finished(e, esp_leg_end(e, i));
    if (as_it_seems && !e->planned) return;
    esp_put_open(b, "finished", '[');
    for (size_t i = 0; i < e->legs.len; i++)
        if (has_a_command(e, i)) esp_put_bool(b, NULL, e->legs.items[i].finished);
    esp_put_close(b, ']');
}

esp_status esp_glider_put_episode(esp_buf *b, const esp_episode *e, esp_error *err) {
    esp_episode flat;
    ESP_TRY(esp_commands_view(e, b->arena, &flat, err));
    esp_put_open(b, NULL, '{');
    esp_put_str(b, "task_description", e->goal);
    esp_put_open(b, "subtask", '[');
    for (size_t i = 0; i < e->legs.len; i++)
        if (has_a_command(e, i)) esp_put_str(b, NULL, e->legs.items[i].text);
    esp_put_close(b, ']');
    put_commands(b, "action", e, 0, e->turns.len);
    esp_put_open(b, "group_action", '[');
    for (size_t i = 0; i < e->legs.len; i++)
        if (has_a_command(e, i)) put_commands(b, NULL, e, e->legs.items[i].turn, esp_leg_end(e, i));
    esp_put_close(b, ']');
    put_list(b, "obs", OBS, &flat, NULL);
    esp_put_open(b, "next_obs", '[');
    for (size_t i = 0; i < flat.turns.len; i++)
        esp_put_str(b, NULL, esp_episode_observation(&flat, i + 1));
    esp_put_close(b, ']');
    for (int c = REWARD; c <= DONE; c++) put_list(b, column_names[ESP_FLAT][c], c, &flat, NULL);
    put_corrections(b, e);
    esp_put_close(b, '}');
    return ESP_OK;
}

static void add_row(esp_glider_table *table, const esp_episode *view, const double *scores,
                    bool rewarded) {
    for (int c = 0; c < ESP_GLIDER_COLUMNS; c++) {
        esp_buf *b = &table->columns[c];
        b->arena = table->arena;
        if (c == HEADER)
            esp_put_str(b, NULL, view->goal);
        else if (rewarded || (c != REWARD && c != SCORE))
            put_list(b, NULL, c, view, scores);
        else
            esp_put_raw(b, NULL, ESP_STR("[]"));
    }
    table->rows++;
}

static esp_status add_rows(esp_arena *scratch, esp_glider_table *table, const esp_levels *levels,
                           const esp_episode *e, esp_error *err) {
    esp_episode view;
    for (size_t i = 0; table->level == ESP_EXECUTOR && i < e->legs.len; i++) {
        ESP_TRY(esp_executor_view(levels, e, i, scratch, &view, err));
        if (view.turns.len) add_row(table, &view, NULL, !e->planned);
    }
    if (table->level == ESP_EXECUTOR) return ESP_OK;
    /* The planner's "score" adds up running scores. That means nothing, but is the format. */
    double *scores, running = 0;
    ESP_ALLOC(scratch, scores, e->legs.len);
    for (size_t i = 0; i < e->legs.len; i++)
        for (size_t t = e->legs.items[i].turn; t < esp_leg_end(e, i); t++)
            scores[i] += running += e->turns.items[t].reward;
    ESP_TRY(esp_planner_view(levels, e, scratch, &view, err));
    add_row(table, &view, scores, true);
    return ESP_OK;
}

esp_status esp_glider_table_add(esp_glider_table *table, const esp_levels *levels,
                                const esp_episode *e, esp_error *err) {
    return ESP_WITH_ARENA(add_rows, table, levels, e, err);
}

static esp_status save(esp_arena *scratch, const esp_glider_table *table, const char *path,
                       esp_error *err) {
    esp_buf b = {scratch};
    esp_put_open(&b, NULL, '{');
    for (int c = 0; c < ESP_GLIDER_COLUMNS; c++) {
        esp_put_open(&b, column_names[table->level][c], '[');
        esp_buf_add(&b, (esp_str){table->columns[c].ptr, table->columns[c].len});
        esp_put_close(&b, ']');
        b.failed |= table->columns[c].failed;
    }
    esp_put_close(&b, '}');
    return esp_json_save(&b, path, err);
}

esp_status esp_glider_table_save(const esp_glider_table *table, const char *path, esp_error *err) {
    return ESP_WITH_ARENA(save, table, path, err);
}
