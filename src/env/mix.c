/* Several environments as one: mix:2*babyai:GoToLocal + qa:FILE. */
#include "env/env.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { SPLITS = ESP_SPLIT_TEST + 1 };

typedef struct {
    esp_env *env;
    double weight;
    int64_t tasks[SPLITS]; /* 0 if there is no end to them */
} member;

typedef struct {
    esp_env base;
    esp_env_ops ops;
    ESP_VEC(member) members;
    double weight;
    pthread_mutex_t
        lock; /* guards counting, which may start workers and so waits until it is needed */
    bool counted[SPLITS];
} mixture;

typedef struct {
    const esp_env *env;
    void *state;
} episode;

/* Declares `m`. */
#define EACH_MEMBER(mix)                                                                           \
    for (member *m = (mix)->members.items; m < (mix)->members.items + (mix)->members.len; m++)

static esp_status count_members(mixture *mix, esp_split split, esp_error *err) {
    EACH_MEMBER (mix)
        ESP_TRY_AT(m->env->ops->count(m->env, split, &m->tasks[split], err), err, "%s",
                   m->env->spec);
    mix->base.roles = mix->members.items->env->roles;
    EACH_MEMBER (mix)
        if (m->env->roles != mix->base.roles)
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s and %s are not for teams of one size; mix only tasks that are",
                            mix->members.items->env->spec, m->env->spec);
    mix->counted[split] = true;
    return ESP_OK;
}

static int64_t scored_tasks(const member *m, esp_split split) {
    return m->tasks[split] ? m->tasks[split] : ESP_USUAL_EPISODES;
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    mixture *mix = (mixture *)env;
    pthread_mutex_lock(&mix->lock);
    const esp_status status = mix->counted[split] ? ESP_OK : count_members(mix, split, err);
    pthread_mutex_unlock(&mix->lock);
    ESP_TRY(status);
    *out = 0;
    EACH_MEMBER (mix) *out += split == ESP_SPLIT_TRAIN ? 0 : scored_tasks(m, split);
    return ESP_OK;
}

/* Multiples of the golden ratio fill [0, 1) evenly, so even one batch keeps to the weights. */
static const member *by_weight(const mixture *mix, esp_task *task) {
    double point =
        (double)((uint64_t)task->index * 0x9E3779B97F4A7C15 >> 11) * 0x1p-53 * mix->weight;
    const member *m = mix->members.items;
    while (m + 1 < mix->members.items + mix->members.len && point >= m->weight)
        point -= m++->weight;
    esp_rng rng = esp_rng_seed((uint64_t)task->index);
    if (m->tasks[task->split])
        task->index = (int64_t)esp_rng_below(&rng, (uint64_t)m->tasks[task->split]);
    return m;
}

/* Members take turns, each until its tasks run out, so any first few tasks cover them all. */
static const member *in_turn(const mixture *mix, esp_task *task) {
    for (int64_t left = task->index, round = 0;;) {
        int64_t active = 0, end = INT64_MAX;
        EACH_MEMBER (mix) {
            if (scored_tasks(m, task->split) <= round) continue;
            active++;
            end = ESP_MIN(end, scored_tasks(m, task->split));
        }
        if (!active) return NULL;
        if (left / active >= end - round) {
            left -= active * (end - round);
            round = end;
            continue;
        }
        task->index = round + left / active;
        left %= active;
        EACH_MEMBER (mix)
            if (scored_tasks(m, task->split) > round && !left--) return m;
    }
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    int64_t tasks;
    ESP_TRY(count(env, task.split, &tasks, err));
    const member *m = (task.split == ESP_SPLIT_TRAIN ? by_weight : in_turn)((mixture *)env, &task);
    if (!m)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the mixture's %s split has %" PRId64 " tasks; choose a lower number",
                        esp_split_name(task.split), tasks);
    episode *e;
    ESP_ALLOC(arena, e, 1);
    e->env = m->env;
    *handle = e;
    const esp_status status = m->env->ops->begin(m->env, task, arena, &e->state, out, err);
    out->member = m->env; /* also after a failure, which is counted against it */
    return status;
}

static esp_status step(void *handle, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    const episode *e = handle;
    return e->env->ops->step(e->state, action, arena, out, err);
}

static esp_status lacks(const episode *e, const char *what, esp_error *err) {
    return esp_fail(err, ESP_ERR_UNSUPPORTED, "%s has no %s", e->env->spec, what);
}

static esp_status snapshot(void *handle, esp_arena *arena, void **copy, esp_error *err) {
    episode *e = handle, *twin;
    if (!e->env->ops->snapshot) return lacks(e, "snapshots", err);
    ESP_NEED(*copy = twin = esp_arena_copy(arena, e, 1, sizeof *e));
    return e->env->ops->snapshot(e->state, arena, &twin->state, err);
}

static esp_status actions(void *handle, esp_arena *arena, esp_names *out, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->actions ? e->env->ops->actions(e->state, arena, out, err)
                                : lacks(e, "list of actions", err);
}

static esp_status expert(void *handle, esp_arena *arena, esp_str *action, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->expert ? e->env->ops->expert(e->state, arena, action, err)
                               : lacks(e, "expert", err);
}

static esp_status joint_step(void *handle, const esp_str *replies, esp_arena *arena, esp_step *out,
                             esp_error *err) {
    const episode *e = handle;
    return e->env->ops->joint_step(e->state, replies, arena, out, err);
}

static esp_status joint_expert(void *handle, esp_arena *arena, esp_str *replies, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->joint_expert ? e->env->ops->joint_expert(e->state, arena, replies, err)
                                     : lacks(e, "expert", err);
}

static esp_status role_actions(void *handle, size_t role, esp_arena *arena, esp_names *out,
                               esp_error *err) {
    const episode *e = handle;
    return e->env->ops->role_actions ? e->env->ops->role_actions(e->state, role, arena, out, err)
                                     : lacks(e, "list of actions", err);
}

static esp_status find_parts(void *handle, esp_str reply, esp_arena *arena, esp_str *parts,
                             esp_error *err) {
    const episode *e = handle;
    return e->env->ops->find_parts ? e->env->ops->find_parts(e->state, reply, arena, parts, err)
                                   : ESP_OK;
}

static esp_status features(void *handle, esp_arena *arena, esp_ids *out, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->features(e->state, arena, out, err);
}

static esp_status slots(void *handle, esp_arena *arena, esp_ids *out, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->slots(e->state, arena, out, err);
}

static esp_status winning(void *handle, esp_arena *arena, esp_ids *out, esp_error *err) {
    const episode *e = handle;
    return e->env->ops->winning(e->state, arena, out, err);
}

/* A world model gets what all the members offer. Slots mean the same only within a kind. */
static void offer_what_all_have(mixture *mix) {
    const esp_env *first = mix->members.items->env;
    mix->base.slots = first->slots;
    EACH_MEMBER (mix) {
        if (!m->env->ops->features) mix->ops.features = NULL;
        if (!m->env->ops->winning) mix->ops.winning = NULL;
        if (m->env->ops->slots != first->ops->slots) mix->base.slots = 0;
    }
}

static esp_status hash(esp_env *env, esp_hash *digest, esp_error *err) {
    EACH_MEMBER ((mixture *)env)
        if (m->env->ops->hash) ESP_TRY(m->env->ops->hash(m->env, digest, err));
    return ESP_OK;
}

static void cast(esp_env *env, const struct esp_role *patient) {
    EACH_MEMBER ((mixture *)env)
        if (m->env->has_patient) m->env->ops->cast(m->env, patient);
}

static const esp_env *member_of(void *handle) { return ((const episode *)handle)->env; }

static esp_status add_member(esp_arena *arena, mixture *mix, esp_str text, const esp_env_args *args,
                             esp_error *err) {
    const char *spec = esp_strdup(arena, esp_str_trim(text));
    ESP_NEED(spec);
    member m = {.weight = 1};
    if (spec[strcspn(spec, "*:")] == '*') {
        char *end;
        m.weight = strtod(spec, &end);
        end += strspn(end, " ");
        if (*end != '*' || !(m.weight > 0) || m.weight > 1e9)
            return esp_fail(
                err, ESP_ERR_INPUT,
                "the weight of \"%.100s\" must be a number above 0, as in 2*babyai:GoToLocal",
                spec);
        spec = end + 1 + strspn(end + 1, " ");
    }
    if (esp_str_starts(esp_cstr(spec), ESP_STR("mix:")))
        return esp_fail(err, ESP_ERR_INPUT,
                        "a mixture cannot hold another; list all the members in one");
    ESP_TRY(esp_env_open(arena, args->kinds, spec, args->options, args->timeout, args->monitor,
                         &m.env, err));
    if (m.env->ops->delegate) return esp_fail(err, ESP_ERR_UNSUPPORTED, ESP_NO_STEPS);
    mix->weight += m.weight;
    mix->base.roles = ESP_MAX(mix->base.roles, m.env->roles);
    mix->base.has_patient |= m.env->has_patient;
    ESP_PUSH(arena, mix->members, m);
    return ESP_OK;
}

static esp_status open_mixture(esp_arena *arena, const esp_env_args *args, esp_env **out,
                               esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count,        begin,        step,       snapshot,
                                    actions,    expert,       hash,         cast,       member_of,
                                    joint_step, joint_expert, role_actions, find_parts, features,
                                    slots,      winning};
    mixture *mix;
    ESP_ALLOC(arena, mix, 1);
    *mix = (mixture){{&mix->ops}, ops, .lock = PTHREAD_MUTEX_INITIALIZER};
    const esp_str all = esp_cstr(args->argument), plus = ESP_STR(" + ");
    for (size_t at = 0, end; at <= all.len; at = end + plus.len) {
        end = ESP_MIN(esp_str_find(all, plus, at), all.len);
        ESP_TRY_AT(add_member(arena, mix, esp_str_slice(all, at, end), args, err), err,
                   "member %zu of the mixture", mix->members.len + 1);
    }
    offer_what_all_have(mix);
    *out = &mix->base;
    return ESP_OK;
}

const esp_env_kind esp_env_mix = {
    .name = "mix",
    .argument = "E + WEIGHT*E",
    .help = "Several environments. Training draws from them by weight; evaluation plays each one's "
            "tasks.",
    .open = open_mixture,
    .halves_itself = true, /* it draws from its members' halves */
};
