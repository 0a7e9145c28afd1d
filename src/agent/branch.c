#include "agent/branch.h"

#include <assert.h>

#define REPLAY_REMEDY                                                                              \
    "use the --env and the options that it was first played with, and let the task and its seed "  \
    "decide all chance"

esp_origin esp_origin_at(const esp_episode *episode, size_t turns) {
    assert(turns <= episode->turns.len);
    return (esp_origin){episode, turns, NULL, PTHREAD_MUTEX_INITIALIZER};
}

esp_status esp_origin_now(const esp_play *p, esp_arena *arena, esp_origin *out, esp_error *err) {
    const esp_env_ops *ops = p->agent->env->ops;
    void *copy = NULL;
    const esp_status status =
        ops->snapshot ? ops->snapshot(p->state, arena, &copy, err) : ESP_ERR_UNSUPPORTED;
    *out = esp_origin_at(p->episode, p->episode->turns.len);
    if (!status) out->snapshot = copy;
    return status == ESP_ERR_UNSUPPORTED ? ESP_OK : status;
}

bool esp_origin_passed(const esp_origin *origin, const esp_episode *branch) {
    return esp_progress_rose(branch->progress, esp_episode_peak(origin->episode, origin->turns));
}

static esp_status check_same(esp_str got, esp_str want, size_t turns, esp_error *err) {
    if (esp_str_equal(got, want)) return ESP_OK;
    size_t same = 0;
    while (same < got.len && same < want.len && got.ptr[same] == want.ptr[same]) same++;
    same -= ESP_MIN(same, 20);
    return esp_fail(err, ESP_ERR_IO,
                    "after %zu turns of a replay the environment says \"%.*s\" where it had said "
                    "\"%.*s\"; " REPLAY_REMEDY,
                    turns, ESP_STR_BRIEF(esp_str_from(got, same)),
                    ESP_STR_BRIEF(esp_str_from(want, same)));
}

/* How a step differs from its record, or NULL. A sub-task is judged against the record's progress.
 */
static const char *fault_of(const esp_step *step, const esp_turn *turn) {
    if (step->state != ESP_RUNNING) return "ends the episode";
    if (step->reward != turn->reward) return "has another reward";
    return step->progress != turn->progress ? "has another progress" : NULL;
}

/* Whether each role is told before `turn` what it was told in the record. */
static esp_status check_sights(const esp_episode *from, size_t turn, const esp_step *step,
                               esp_error *err) {
    for (size_t i = 0; i < esp_episode_roles(from); i++)
        ESP_TRY(check_same(step->prompts ? step->prompts[i] : step->observation,
                           esp_episode_observation(esp_episode_side(from, i), turn), turn, err));
    return ESP_OK;
}

static esp_status repeat(const esp_episode *from, size_t turn, const esp_play *p, esp_step *out,
                         esp_error *err) {
    const esp_env_ops *ops = p->agent->env->ops;
    esp_str replies[ESP_MOST_ROLES];
    if (!from->roles.len)
        return ops->step(p->state, from->turns.items[turn].action, p->scratch, out, err);
    for (size_t i = 0; i < from->roles.len; i++)
        replies[i] = esp_str_trim(from->roles.items[i].turns.items[turn].reply);
    return ops->joint_step(p->state, replies, p->scratch, out, err);
}

static esp_status replay(const esp_origin *origin, esp_play *p, esp_error *err) {
    const esp_episode *from = origin->episode, *e = p->episode;
    ESP_TRY(esp_play_begin(p, err));
    if (e->end) return ESP_OK;
    ESP_TRY(check_same(e->goal, from->goal, 0, err));
    for (size_t i = 0; i < esp_episode_roles(e); i++)
        ESP_TRY(check_same(esp_episode_side(e, i)->observation,
                           esp_episode_observation(esp_episode_side(from, i), 0), 0, err));
    for (size_t i = 0; i < origin->turns; i++) {
        const esp_turn *turn = &from->turns.items[i];
        if (turn->unparsed && !from->roles.len) continue;
        esp_step step = {0};
        ESP_TRY(esp_check_stop(p->agent->monitor, err));
        ESP_TRY(repeat(from, i, p, &step, err));
        ESP_TRY(check_sights(from, i + 1, &step, err));
        const char *fault = fault_of(&step, turn);
        if (fault)
            return esp_fail(err, ESP_ERR_IO, "turn %zu of a replay %s; " REPLAY_REMEDY, i + 1,
                            fault);
        esp_arena_clear(p->scratch);
    }
    return ESP_OK;
}

static esp_status copy_snapshot(esp_origin *origin, esp_play *p, esp_error *err) {
    const esp_episode *from = origin->episode;
    esp_episode *e = p->episode;
    e->labels = from->labels;
    e->system = from->system;
    e->goal = from->goal;
    e->instructions = from->instructions;
    e->instructed = from->instructed;
    e->max_turns = from->max_turns;
    pthread_mutex_lock(&origin->lock);
    const esp_status status =
        p->agent->env->ops->snapshot(origin->snapshot, p->lease, &p->state, err);
    pthread_mutex_unlock(&origin->lock);
    return status;
}

static esp_status restore_sides(const esp_origin *origin, esp_episode *e, esp_error *err) {
    const esp_episode *sides = origin->episode->roles.items;
    esp_str prompts[ESP_MOST_ROLES];
    for (size_t i = 0; i < origin->episode->roles.len; i++)
        prompts[i] = esp_episode_observation(&sides[i], origin->turns);
    ESP_TRY(esp_episode_add_sides(e, prompts, origin->episode->roles.len, err));
    for (size_t i = 0; i < e->roles.len; i++)
        ESP_EXTEND(e->arena, e->roles.items[i].turns, sides[i].turns.items, origin->turns);
    return ESP_OK;
}

esp_status esp_origin_restore(esp_origin *origin, esp_play *p, esp_error *err) {
    const esp_episode *from = origin->episode;
    esp_episode *e = p->episode;
    *e = (esp_episode){from->task, e->rng, e->arena, origin};
    ESP_TRY(esp_play_absorb(
        p, origin->snapshot ? copy_snapshot(origin, p, err) : replay(origin, p, err), err));
    if (e->end) return ESP_OK;
    e->observation = esp_episode_observation(from, origin->turns);
    if (origin->steps) e->max_turns = (int64_t)origin->turns + origin->steps;
    if (p->agent->traced == ESP_ACTOR) e->trace.turns = (int32_t)origin->turns;
    ESP_EXTEND(e->arena, e->turns, from->turns.items, origin->turns);
    for (size_t i = 0; i < origin->turns; i++) {
        e->reward += e->turns.items[i].reward;
        e->progress = e->turns.items[i].progress;
        e->dropped = e->turns.items[i].dropped;
    }
    for (size_t i = 0; i < from->thoughts.len && from->thoughts.items[i].turn < origin->turns; i++)
        ESP_PUSH(e->arena, e->thoughts, from->thoughts.items[i]);
    return restore_sides(origin, e, err);
}
