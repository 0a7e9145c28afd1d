/* GiGPO (Feng et al. 2025): an episode's advantage in its group, plus each turn's among all the
 * group's turns that began from the same observation.
 *   A = (R - mean R) / F + omega (G - the mean G of those turns) / F'
 * G is the discounted return from the turn on; F and F' are 1 or standard deviations. */
#include "methods/methods.h"
#include "train/policy_gradient.h"

#include <stdlib.h>

typedef struct {
    double omega, gamma;
    int mean_over;
} gigpo_config;
enum { OVER_EPISODES, OVER_TURNS };

static const esp_option options[] = {
    {ESP_FIELD(gigpo_config, omega), .initial = "1", .max = 1e6,
     .help = "The weight of a turn's own advantage."},
    {ESP_FIELD(gigpo_config, gamma), .initial = "0.95", .max = 1,
     .help = "The discount for each turn."},
    {ESP_FIELD(gigpo_config, mean_over), .initial = "episodes", .choices = "episodes|turns",
     .help = "In the group's statistics an episode counts once, or once for each turn."},
};
static const esp_option_group group_of_options = ESP_GROUP("GiGPO", "gigpo", gigpo_config, options);

typedef struct {
    esp_pg pg;
    const gigpo_config *config;
} gigpo;

static esp_status start(esp_trainer *t, void **state, esp_error *err) {
    gigpo *g;
    ESP_ALLOC(t->arena, g, 1);
    g->config = esp_options_get(t->options, &group_of_options);
    *state = g;
    ESP_TRY(esp_trainer_refuse_plans(t, err));
    return esp_pg_init(t, &g->pg, err);
}

typedef struct {
    esp_str anchor;
    size_t index; /* among the group's turns */
} turn;

static int by_anchor(const void *left, const void *right) {
    const turn *a = left, *b = right;
    if (a->anchor.len != b->anchor.len) return a->anchor.len < b->anchor.len ? -1 : 1;
    int order = a->anchor.len ? memcmp(a->anchor.ptr, b->anchor.ptr, a->anchor.len) : 0;
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

/* Replaces each turn's return by its advantage among the turns with the same anchor. */
static void compare_turns(turn *turns, double *returns, double *cluster, size_t count,
                          esp_baseline baseline) {
    qsort(turns, count, sizeof *turns, by_anchor);
    for (size_t first = 0, size; first < count; first += size) {
        for (size = 0; first + size < count; size++) {
            if (!esp_str_equal(turns[first + size].anchor, turns[first].anchor)) break;
            cluster[size] = returns[turns[first + size].index];
        }
        esp_group_advantages(cluster, size, baseline);
        for (size_t i = 0; i < size; i++) returns[turns[first + i].index] = cluster[i];
    }
}

static void compare_episodes(const gigpo *g, const esp_episode_group *group, double *repeated) {
    if (g->config->mean_over == OVER_EPISODES) {
        esp_group_advantages(group->returns, group->count, esp_pg_baseline(&g->pg));
        return;
    }
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++)
        for (size_t t = 0; t < group->episodes[i]->turns.len; t++)
            repeated[count++] = group->returns[i];
    esp_group_advantages(repeated, count, esp_pg_baseline(&g->pg));
    for (size_t i = 0; i < group->count; repeated += group->episodes[i++]->turns.len)
        group->returns[i] = *repeated;
}

static esp_status weigh_group(const gigpo *g, const esp_episode_group *group, esp_batch *batch,
                              esp_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++) count += group->episodes[i]->turns.len;
    turn *turns;
    double *returns, *spare;
    ESP_ALLOC(batch->arena, turns, count);
    ESP_ALLOC(batch->arena, returns, count);
    ESP_ALLOC(batch->arena, spare, count);
    for (size_t i = 0, at = 0; i < group->count; i++) {
        const esp_episode *e = group->episodes[i];
        for (size_t t = 0; t < e->turns.len; t++, at++) {
            turns[at] = (turn){e->turns.items[t].observation, at};
            returns[at] = e->turns.items[t].reward;
        }
        esp_discount(returns + at - e->turns.len, e->turns.len, g->config->gamma);
    }
    compare_turns(turns, returns, spare, count, esp_pg_baseline(&g->pg));
    compare_episodes(g, group, spare);
    for (size_t i = 0; i < group->count; returns += group->episodes[i++]->turns.len) {
        const esp_sample *sample = &batch->samples.items[group->first_sample + i];
        float *advantage = batch->advantage + sample->first;
        for (size_t b = 0; b < sample->trace->branches.len; b++) {
            const esp_ids *turn_of = &sample->trace->branches.items[b].turns;
            for (size_t t = 0; t < turn_of->len; t++)
                *advantage++ = (float)(g->config->omega * returns[turn_of->items[t]]);
        }
    }
    return ESP_OK;
}

static esp_status weigh(void *state, esp_batch *batch, esp_error *err) {
    const gigpo *g = state;
    for (size_t i = 0; i < g->pg.groups.len; i++)
        ESP_TRY(weigh_group(g, &g->pg.groups.items[i], batch, err));
    esp_pg_assign(&g->pg, batch);
    return ESP_OK;
}

const esp_method esp_method_gigpo = {
    .name = "gigpo",
    .help = "GRPO, plus credit for each turn among those that saw the same observation.",
    .options = (const esp_option_group *const[]){&esp_pg_options, &group_of_options, NULL},
    .defaults = (const char *const[]){"advantage_scale", "none", NULL},
    .start = start,
    .gather = esp_pg_gather,
    .weigh = weigh,
    .loss = esp_pg_loss,
};
