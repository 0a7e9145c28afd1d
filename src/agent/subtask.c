#include "agent/subtask.h"

#include "agent/transcript.h"

enum { SUBTASK_VERSION = 1, MOST_STEPS = 1000000 };

#define FIELD(f) ESP_FIELD(esp_difficulty_config, f)
static const esp_option options[] = {
    {FIELD(easy_steps), .initial = "5", .max = MOST_STEPS,
     .help = "A sub-task is easy if the actor makes progress within this many turns. Otherwise the "
             "thinker is shown them."},
    {FIELD(hard_steps), .initial = "15", .min = 1, .max = MOST_STEPS,
     .help = "It is hard if the actor makes none within this many. A thought has the difference "
             "to prove itself in; a sifted sub-task keeps the one it was sifted with."},
};
const esp_option_group esp_difficulty_options =
    ESP_GROUP("Sub-tasks", NULL, esp_difficulty_config, options);

esp_status esp_difficulty_check(const esp_difficulty_config *c, esp_error *err) {
    if (c->easy_steps < c->hard_steps) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "--hard-steps must be more than --easy-steps");
}

const char *esp_class_name(esp_class class) {
    static const char *const names[] = {"easy", "medium", "hard", "ended_early"};
    return names[class];
}

esp_class esp_subtask_class(const esp_difficulty_config *c, const esp_episode *e) {
    const bool soon = (int64_t)(e->turns.len - e->origin->turns) <= c->easy_steps;
    if (e->end == ESP_END_PROGRESSED) return soon ? ESP_EASY : ESP_MEDIUM;
    return soon ? ESP_ENDED_EARLY : ESP_HARD;
}

/* Another actor may go on from here, with its own tokens and its own context. */
static void forget_the_player(esp_episode *e) {
    e->thoughts.len = e->others.len = 0;
    for (size_t i = 0; i < e->turns.len; i++) {
        esp_turn *t = &e->turns.items[i];
        t->ids = NULL;
        t->id_count = 0;
        t->dropped = 0;
    }
}

void esp_subtask_write(const esp_episode *e, size_t turns, esp_str env, const char *class,
                       int64_t steps, esp_buf *b) {
    esp_episode start = {e->task, .labels = e->labels, .goal = e->goal,
                         .observation = esp_episode_observation(e, turns)};
    start.labels.strategy = (esp_str){0};
    start.turns.items = esp_arena_copy(b->arena, e->turns.items, turns, sizeof(esp_turn));
    start.turns.len = start.turns.items ? turns : 0;
    b->failed |= !start.turns.items;
    forget_the_player(&start);
    for (size_t i = 0; i < turns; i++) {
        start.reward += e->turns.items[i].reward;
        start.progress = e->turns.items[i].progress;
    }
    esp_put_open(b, NULL, '{');
    esp_put_int(b, "version", SUBTASK_VERSION);
    esp_put_text(b, "kind", "subtask");
    esp_put_str(b, "env", env);
    if (class) esp_put_text(b, "class", class);
    if (steps) esp_put_int(b, "steps", steps);
    esp_episode_put(b, "episode", &start, NULL, 0);
    esp_buf_text(b, "}\n");
}

static esp_status read_record(const esp_subtasks *s, json_object *record, esp_arena *arena,
                              esp_origin *out, esp_error *err) {
    json_object *stored = esp_json_get(record, "episode");
    int64_t version = SUBTASK_VERSION, steps = s->steps;
    esp_episode *e;
    ESP_TRY(esp_json_int(record, "version", 1, INT32_MAX, &version, err));
    if (!esp_str_equal(esp_json_str(esp_json_get(record, "kind")), ESP_STR("subtask")))
        return esp_fail(err, ESP_ERR_INPUT,
                        "this is no sub-task; espalier subtasks cuts episodes into some");
    if (version > SUBTASK_VERSION)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "the sub-task has format version %d; use a newer Espalier", (int)version);
    if (!esp_is_episode(stored))
        return esp_fail(err, ESP_ERR_INPUT, "the sub-task needs an \"episode\" with \"turns\"");
    if (!s->same_steps) ESP_TRY(esp_json_int(record, "steps", 1, MOST_STEPS, &steps, err));
    ESP_ALLOC(arena, e, 1);
    ESP_TRY(esp_episode_read(arena, stored, e, err));
    if (e->task.index < 0 || e->task.seed < 0 || e->task.seed > INT32_MAX)
        return esp_fail(err, ESP_ERR_INPUT, "the episode's \"task\" or \"seed\" is out of range");
    forget_the_player(e);
    *out = esp_origin_at(e, e->turns.len);
    out->steps = steps;
    out->thinking = s->thinking;
    return ESP_OK;
}

esp_status esp_subtask_read(const esp_subtasks *s, size_t index, esp_arena *arena, esp_origin **out,
                            esp_error *err) {
    json_object *record;
    ESP_ALLOC(arena, *out, 1);
    ESP_TRY(esp_records_get(s->records, index, arena, &record, err));
    return esp_records_blame(s->records, index, read_record(s, record, arena, *out, err), err);
}
