/* A stag hunt. Each hunter can take a hare alone, for a little. The stag is worth twice all the
 * hares, but only if everyone goes to it and each brings another of the tools that it takes. */
#include "env/env.h"

#include <stdlib.h>

enum { PLACES = 12, TOOLS = 6, DECOYS = 4, SIGHTS = DECOYS + 2 };
#define ALL_HARES 0.5

static const char *const places[PLACES] = {"ford", "mill", "dock",  "barn",  "well", "hill",
                                           "cave", "pond", "ridge", "marsh", "gate", "wood"};
static const char *const tools[TOOLS] = {"net", "spear", "horn", "rope", "torch", "bow"};
/* In the order of a prompt. All but the hare are the same for every hunter. */
static const char *const animals[SIGHTS] = {"crow", "stag", "owl", "frog", "hare", "mole"};
enum { STAG = 1, HARE = 4 };

typedef struct {
    esp_env base;
    const char *instructions;
} hunt;

typedef struct {
    size_t hunters;
    int64_t nights_left;
    uint8_t sights[SIGHTS], hares[TOOLS];
} episode;

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    (void)env, (void)split, (void)err;
    *out = 0;
    return ESP_OK;
}

/* The split follows from what every hunter sees, so no two splits share even one role's prompt. */
static esp_split draw(episode *e, esp_rng *rng) {
    const esp_rng order = esp_rng_seed(esp_rng_next(rng));
    esp_rng common = esp_rng_seed(0);
    for (int i = 0; i < SIGHTS; i++) {
        e->sights[i] = (uint8_t)esp_rng_permute(order, i, PLACES);
        if (i != HARE) common = esp_rng_fork(common, e->sights[i]);
    }
    for (size_t i = 0; i < e->hunters; i++)
        e->hares[i] =
            (uint8_t)esp_rng_permute(order, SIGHTS + esp_rng_below(rng, PLACES - SIGHTS), PLACES);
    const uint64_t tenth = esp_rng_below(&common, 10);
    return tenth == 0 ? ESP_SPLIT_TEST : tenth == 1 ? ESP_SPLIT_DEV : ESP_SPLIT_TRAIN;
}

static const char *place_of(const episode *e, size_t hunter, int sight) {
    return places[sight == HARE ? e->hares[hunter] : e->sights[sight]];
}

/* `earlier` is optional, and has what each replied the night before. */
static esp_status describe(const episode *e, const esp_str *earlier, esp_arena *arena,
                           const esp_str **out, esp_error *err) {
    esp_str *prompts;
    ESP_ALLOC(arena, prompts, e->hunters);
    for (size_t i = 0; i < e->hunters; i++) {
        esp_buf b = {arena};
        esp_buf_text(&b, "Tracks:");
        for (int s = 0; s < SIGHTS; s++)
            esp_buf_printf(&b, " %s %s%c", animals[s], place_of(e, i, s),
                           s + 1 < SIGHTS ? ',' : '.');
        for (size_t k = 0; earlier && k < e->hunters; k++)
            if (k != i)
                esp_buf_printf(&b, " Last night another said: %.*s.",
                               (int)esp_utf8_valid_prefix(
                                   (esp_str){earlier[k].ptr, ESP_MIN(earlier[k].len, 24)}),
                               earlier[k].ptr);
        ESP_TRY(esp_buf_finish(&b, &prompts[i], err));
    }
    *out = prompts;
    return ESP_OK;
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    esp_rng rng = esp_rng_fork(esp_rng_seed((uint64_t)task.index), task.split);
    episode *e;
    ESP_ALLOC(arena, e, 1);
    *e = (episode){env->roles, env->max_turns};
    while (draw(e, &rng) != task.split) {
    }
    *handle = e;
    *out = (esp_opening){esp_cstr(((const hunt *)env)->instructions)};
    return describe(e, NULL, arena, &out->prompts, err);
}

/* The index of `word`, or -1. */
static int look_up(const char *const *words, int count, esp_str word) {
    while (count-- && !esp_str_equal(esp_cstr(words[count]), word)) continue;
    return count;
}

static esp_status joint_step(void *handle, const esp_str *replies, esp_arena *arena, esp_step *out,
                             esp_error *err) {
    episode *e = handle;
    unsigned at_stag = 0; /* a bit for each tool that is there */
    *out = (esp_step){.state = --e->nights_left ? ESP_RUNNING : ESP_TERMINATED};
    for (size_t i = 0; i < e->hunters; i++) {
        const size_t gap = ESP_MIN(esp_str_find(replies[i], ESP_STR(" "), 0), replies[i].len);
        const int place = look_up(places, PLACES, esp_str_slice(replies[i], 0, gap));
        const int tool = look_up(tools, TOOLS, esp_str_trim(esp_str_from(replies[i], gap)));
        out->rejected |= place < 0 || tool < 0;
        if (tool < 0) continue;
        if (place == e->sights[STAG]) at_stag |= 1U << tool;
        if (place == e->hares[i]) out->reward += ALL_HARES / (double)e->hunters;
    }
    out->success = at_stag == (1U << e->hunters) - 1;
    out->progress = out->reward += out->success;
    return out->state ? ESP_OK : describe(e, replies, arena, &out->prompts, err);
}

static esp_status snapshot(void *handle, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, handle, 1, sizeof(episode)));
    return ESP_OK;
}

static esp_status actions(void *handle, size_t role, esp_arena *arena, esp_names *out,
                          esp_error *err) {
    *out = (esp_names){0};
    for (int i = 0; i < SIGHTS * TOOLS; i++) {
        const char *reply =
            esp_format(arena, "%s %s", place_of(handle, role, i / TOOLS), tools[i % TOOLS]);
        ESP_NEED(reply);
        ESP_PUSH(arena, *out, reply);
    }
    return ESP_OK;
}

static esp_status joint_expert(void *handle, esp_arena *arena, esp_str *replies, esp_error *err) {
    const episode *e = handle;
    for (size_t i = 0; i < e->hunters; i++) {
        replies[i] = esp_cstr(esp_format(arena, "%s %s", place_of(e, i, STAG), tools[i]));
        ESP_NEED(replies[i].ptr);
    }
    return ESP_OK;
}

static esp_status write_instructions(hunt *h, esp_arena *arena, esp_error *err) {
    esp_buf b = {arena};
    esp_str text;
    esp_buf_printf(&b, "You are one of %zu hunters. Reply with a place and one of the tools",
                   h->base.roles);
    for (size_t i = 0; i < TOOLS; i++) esp_buf_printf(&b, " %s,", tools[i]);
    esp_buf_text(&b, " as in \"gate bow\". Any tool takes your own hare, for a little. The stag is "
                     "worth more, but takes all of you, who must bring between you:");
    for (size_t i = 0; i < h->base.roles; i++)
        esp_buf_printf(&b, " %s%c", tools[i], i + 1 < h->base.roles ? ',' : '.');
    ESP_TRY(esp_buf_finish(&b, &text, err));
    h->instructions = text.ptr;
    return ESP_OK;
}

static esp_status open_hunt(esp_arena *arena, const esp_env_args *args, esp_env **out,
                            esp_error *err) {
    static const esp_env_ops ops = {sizeof ops,
                                    count,
                                    begin,
                                    .snapshot = snapshot,
                                    .joint_step = joint_step,
                                    .joint_expert = joint_expert,
                                    .role_actions = actions};
    char *end;
    const long hunters = strtol(args->argument, &end, 10);
    if (*end || hunters < 1 || hunters > TOOLS)
        return esp_fail(err, ESP_ERR_INPUT,
                        "hunt takes a number of hunters from 1 to %d, as in hunt:2", TOOLS);
    hunt *h;
    ESP_ALLOC(arena, h, 1);
    h->base = (esp_env){&ops, .max_turns = ESP_MAX(args->max_turns, 1), .rules.whole_reply = true,
                        .roles = (size_t)hunters};
    *out = &h->base;
    return write_instructions(h, arena, err);
}

const esp_env_kind esp_env_hunt = {
    .name = "hunt",
    .argument = "HUNTERS",
    .help = "A team's task: a hare for each alone, or a stag for all who agree on place and tools.",
    .open = open_hunt,
};
