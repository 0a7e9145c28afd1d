#include "env/team/central.h"

#include "env/team/joint.h"

typedef struct {
    esp_env base;
    esp_env *team;
} central;

static esp_env *team_of(esp_env *env) { return ((central *)env)->team; }

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    esp_env *team = team_of(env);
    ESP_TRY(team->ops->count(team, split, out, err));
    env->version = team->version;
    if (team->roles) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s is no team's task; give --collaboration-mode decentralized", team->spec);
}

/* Replaces the roles' prompts by the coordinator's. */
static esp_status join_prompts(esp_brief brief, esp_arena *arena, const esp_str **prompts,
                               esp_error *err) {
    esp_str *joint;
    ESP_ALLOC(arena, joint, 1);
    brief.prompts = *prompts;
    *prompts = joint;
    return esp_joint_prompt(brief, arena, joint, err);
}

/* An episode is an esp_brief. */
static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **episode,
                        esp_opening *out, esp_error *err) {
    esp_env *team = team_of(env);
    esp_brief *brief;
    ESP_ALLOC(arena, brief, 1);
    brief->env = team;
    *episode = brief;
    ESP_TRY(team->ops->begin(team, task, arena, &brief->episode, out, err));
    return join_prompts(*brief, arena, &out->prompts, err);
}

static esp_status joint_step(void *episode, const esp_str *reply, esp_arena *arena, esp_step *out,
                             esp_error *err) {
    const esp_brief *brief = episode;
    esp_str parts[ESP_MOST_ROLES];
    bool whole;
    ESP_TRY(esp_joint_split(*brief, *reply, arena, parts, &whole, err));
    ESP_TRY(brief->env->ops->joint_step(brief->episode, parts, arena, out, err));
    out->unparsed = !whole;
    return out->prompts ? join_prompts(*brief, arena, &out->prompts, err) : ESP_OK;
}

static esp_status joint_expert(void *episode, esp_arena *arena, esp_str *reply, esp_error *err) {
    const esp_brief *brief = episode;
    esp_str parts[ESP_MOST_ROLES];
    if (!brief->env->ops->joint_expert)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "%s has no expert; use --model",
                        brief->env->spec);
    ESP_TRY(brief->env->ops->joint_expert(brief->episode, arena, parts, err));
    return esp_joint_reply(*brief, parts, arena, reply, err);
}

static esp_status snapshot(void *episode, esp_arena *arena, void **copy, esp_error *err) {
    esp_brief *brief = episode, *twin;
    if (!brief->env->ops->snapshot)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "%s has no snapshots", brief->env->spec);
    ESP_NEED(*copy = twin = esp_arena_copy(arena, brief, 1, sizeof *brief));
    return brief->env->ops->snapshot(brief->episode, arena, &twin->episode, err);
}

static void cast(esp_env *env, const struct esp_role *patient) {
    team_of(env)->ops->cast(team_of(env), patient);
}

static esp_status hash(esp_env *env, esp_hash *digest, esp_error *err) {
    esp_env *team = team_of(env);
    return team->ops->hash ? team->ops->hash(team, digest, err) : ESP_OK;
}

esp_status esp_env_centralize(esp_arena *arena, esp_env *team, esp_env **out, esp_error *err) {
    static const esp_env_ops ops = {sizeof ops,
                                    count,
                                    begin,
                                    .snapshot = snapshot,
                                    .hash = hash,
                                    .cast = cast,
                                    .joint_step = joint_step,
                                    .joint_expert = joint_expert};
    central *c;
    ESP_ALLOC(arena, c, 1);
    *c = (central){{&ops, team->spec, team->max_turns, .rules.whole_reply = true,
                    .has_patient = team->has_patient, .roles = 1},
                   team};
    *out = &c->base;
    return ESP_OK;
}
