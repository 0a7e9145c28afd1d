/* A row of locked doors, with two rules that nobody states and that differ from task to task: which
 * of a door's three marks names its key, and what must be done just before the key is used. */
#include "env/env.h"

#include <stdlib.h>

enum { MOST_DOORS = 32, MARKS = 3, KINDS = 6, REMEDIES = 6, TURNS_PER_DOOR = 6 };

static const char *const marks[MARKS][KINDS] = {
    {"red", "green", "blue", "white", "black", "yellow"},
    {"round", "square", "oval", "tall", "wide", "arched"},
    {"iron", "brass", "copper", "tin", "silver", "gold"},
};
static const char *const remedies[REMEDIES] = {"oil", "wipe", "blow", "warm", "knock", "push"};
/* Remedy i cures symptoms i and i + 1, so a symptom leaves two to try. */
static const char *const symptoms[REMEDIES] = {"stiff", "sticky", "dusty",
                                               "damp",  "frozen", "stuck"};

#define INSTRUCTIONS                                                                               \
    "You stand before locked doors, and have a key for every word that describes one. The "        \
    "commands are \"use WORD key\", \"oil\", \"wipe\", \"blow\", \"warm\", \"knock\" and "         \
    "\"push\"."

typedef struct {
    esp_env base;
    int doors;
} locks;

typedef struct {
    uint8_t key_mark, remedy, symptom;
    uint8_t kinds[MOST_DOORS][MARKS];
    int doors, opened;
    bool eased; /* the last action was the remedy */
} episode;

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    (void)env, (void)split, (void)err;
    *out = 0;
    return ESP_OK;
}

/* A task's split follows from its contents, so no two splits share one. */
static esp_split draw(episode *e, esp_rng *rng) {
    e->key_mark = (uint8_t)esp_rng_below(rng, MARKS);
    e->remedy = (uint8_t)esp_rng_below(rng, REMEDIES);
    e->symptom = (uint8_t)((e->remedy + esp_rng_below(rng, 2)) % REMEDIES);
    esp_rng contents = esp_rng_fork(esp_rng_seed(e->key_mark), e->remedy);
    for (int door = 0; door < e->doors; door++) {
        for (int mark = 0; mark < MARKS; mark++) {
            e->kinds[door][mark] = (uint8_t)esp_rng_below(rng, KINDS);
            contents = esp_rng_fork(contents, e->kinds[door][mark]);
        }
    }
    const uint64_t tenth = esp_rng_below(&contents, 10);
    return tenth == 0 ? ESP_SPLIT_TEST : tenth == 1 ? ESP_SPLIT_DEV : ESP_SPLIT_TRAIN;
}

static const char *mark_of(const episode *e, int mark) {
    return marks[mark][e->kinds[e->opened][mark]];
}

static esp_status describe(const episode *e, esp_buf *b, esp_str *out, esp_error *err) {
    if (e->opened < e->doors)
        esp_buf_printf(b, "%sDoor: %s %s %s.", b->len ? " " : "", mark_of(e, 0), mark_of(e, 1),
                       mark_of(e, 2));
    return esp_buf_finish(b, out, err);
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    esp_rng rng = esp_rng_fork(esp_rng_seed((uint64_t)task.index), task.split);
    episode *e;
    ESP_ALLOC(arena, e, 1);
    e->doors = ((const locks *)env)->doors;
    while (draw(e, &rng) != task.split) {
    }
    *handle = e;
    *out = (esp_opening){ESP_STR(INSTRUCTIONS), ESP_STR("Open every door.")};
    return describe(e, &(esp_buf){arena}, &out->observation, err);
}

static bool is_key(esp_str action, const char *word) {
    const esp_str before = ESP_STR("use "), after = ESP_STR(" key");
    return action.len == before.len + strlen(word) + after.len && esp_str_starts(action, before) &&
           esp_str_starts(esp_str_from(action, before.len), esp_cstr(word)) &&
           esp_str_ends(action, after);
}

static esp_status step(void *handle, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    episode *e = handle;
    esp_buf b = {arena};
    const bool eased = e->eased, fits = is_key(action, mark_of(e, e->key_mark));
    bool remedy = false, key = false;
    for (int i = 0; i < REMEDIES; i++) remedy |= esp_str_equal(action, esp_cstr(remedies[i]));
    for (int i = 0; i < MARKS * KINDS; i++) key |= is_key(action, marks[i / KINDS][i % KINDS]);
    e->eased = esp_str_equal(action, esp_cstr(remedies[e->remedy]));
    if (fits && !eased)
        esp_buf_printf(&b, "It fits, but is %s.", symptoms[e->symptom]);
    else
        esp_buf_text(&b, fits     ? "It opens."
                         : key    ? "No fit."
                         : remedy ? "Done."
                                  : "Unknown command.");
    e->opened += fits && eased;
    const bool won = e->opened == e->doors;
    *out = (esp_step){.reward = fits && eased ? 1.0 / e->doors : 0,
                      .progress = (double)e->opened / e->doors,
                      .success = won,
                      .rejected = !key && !remedy,
                      .state = won ? ESP_TERMINATED : ESP_RUNNING};
    return describe(e, &b, &out->observation, err);
}

static esp_status snapshot(void *handle, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, handle, 1, sizeof(episode)));
    return ESP_OK;
}

static const char *key_command(const episode *e, int mark, esp_arena *arena) {
    return esp_format(arena, "use %s key", mark_of(e, mark));
}

static esp_status actions(void *handle, esp_arena *arena, esp_names *out, esp_error *err) {
    *out = (esp_names){0};
    for (int mark = 0; mark < MARKS; mark++) {
        const char *command = key_command(handle, mark, arena);
        ESP_NEED(command);
        ESP_PUSH(arena, *out, command);
    }
    ESP_EXTEND(arena, *out, remedies, REMEDIES);
    return ESP_OK;
}

/* It knows the rules. */
static esp_status expert(void *handle, esp_arena *arena, esp_str *action, esp_error *err) {
    const episode *e = handle;
    *action = esp_cstr(e->eased ? key_command(e, e->key_mark, arena) : remedies[e->remedy]);
    ESP_NEED(action->ptr);
    return ESP_OK;
}

static esp_status open_locks(esp_arena *arena, const esp_env_args *args, esp_env **out,
                             esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count, begin, step, snapshot, actions, expert};
    char *end;
    const long doors = strtol(args->argument, &end, 10);
    if (*end || doors < 1 || doors > MOST_DOORS)
        return esp_fail(err, ESP_ERR_INPUT,
                        "locks takes a number of doors from 1 to %d, as in locks:4", MOST_DOORS);
    locks *env;
    ESP_ALLOC(arena, env, 1);
    *env = (locks){{&ops, .max_turns = TURNS_PER_DOOR * (doors + 1)}, (int)doors};
    *out = &env->base;
    return ESP_OK;
}

const esp_env_kind esp_env_locks = {
    .name = "locks",
    .argument = "DOORS",
    .help = "Locked doors, whose unstated rules differ from task to task.",
    .open = open_locks,
};
