#include "agent/episode.h"

#include <math.h>

#define ACTION_MARKER ESP_STR("Action:")

const char *esp_end_name(esp_end end) {
    static const char *const names[] = {"running",      "terminated", "truncated", "turn_limit",
                                        "context_full", "progressed", "malformed", "failed"};
    return names[end];
}

esp_status esp_episode_refuse_test(const esp_episode *e, esp_error *err) {
    if (e->task.split != ESP_SPLIT_TEST) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "this is a test task, from which nothing may be learned; collect episodes with "
                    "--split train");
}

esp_status esp_episode_add_sides(esp_episode *e, const esp_str *prompts, size_t roles,
                                 esp_error *err) {
    e->roles.len = 0;
    for (size_t i = 0; i < roles; i++) {
        const esp_str prompt = {esp_strdup(e->arena, prompts[i]), prompts[i].len};
        ESP_NEED(prompt.ptr);
        ESP_PUSH(e->arena, e->roles,
                 (esp_episode){.arena = e->arena,
                               .system = e->system,
                               .goal = e->goal,
                               .observation = prompt,
                               .fresh = true});
    }
    return ESP_OK;
}

esp_str esp_reply_action(esp_str reply) {
    size_t at = esp_str_find_last(reply, ACTION_MARKER);
    return esp_str_trim(at == ESP_NOT_FOUND ? reply : esp_str_from(reply, at + ACTION_MARKER.len));
}

esp_str esp_reply_action_under(const esp_env_rules *rules, esp_str reply) {
    return rules->whole_reply ? esp_str_trim(reply) : esp_reply_action(reply);
}

esp_str esp_reply_action_line(esp_str reply) {
    size_t at = esp_str_find_last(reply, ACTION_MARKER);
    esp_str rest = esp_str_from(reply, at == ESP_NOT_FOUND ? reply.len : at + ACTION_MARKER.len);
    rest.len = ESP_MIN(rest.len, esp_str_find(rest, ESP_STR("\n"), 0));
    return esp_str_trim(rest);
}

esp_str esp_episode_observation(const esp_episode *e, size_t turn) {
    return turn < e->turns.len ? e->turns.items[turn].observation : e->observation;
}

double esp_episode_peak(const esp_episode *e, size_t turns) {
    double peak = 0;
    for (size_t i = 0; i < turns; i++) peak = fmax(peak, e->turns.items[i].progress);
    return peak;
}

size_t esp_episode_stall(const esp_episode *e, size_t turns) {
    size_t since = 0;
    double peak = 0;
    for (size_t i = 0; i < turns; i++) {
        since = esp_progress_rose(e->turns.items[i].progress, peak) ? 0 : since + 1;
        peak = fmax(peak, e->turns.items[i].progress);
    }
    return since;
}

size_t esp_episode_first_seen(const esp_episode *e, size_t turn, int64_t window) {
    if (e->fresh) return turn;
    const size_t dropped =
        (size_t)(turn < e->turns.len ? e->turns.items[turn].dropped : e->dropped);
    return window < 0 || (size_t)window > turn ? dropped : ESP_MAX(dropped, turn - (size_t)window);
}

/* The last thought with guidance among those given from turn `from` to turn `to`, or NULL. */
static const esp_thought *advice_within(const esp_episode *e, size_t from, size_t to) {
    for (size_t i = e->thoughts.len; i-- && e->thoughts.items[i].turn >= from;)
        if (e->thoughts.items[i].turn <= to && e->thoughts.items[i].guidance.len)
            return &e->thoughts.items[i];
    return NULL;
}

/* Adds a user message: what `text` holds, the observation, and any advice. */
static esp_status add_view(esp_buf text, esp_str observation, const esp_thought *advice,
                           esp_dialogue *out, esp_error *err) {
    esp_utterance user = {{"user", observation}};
    if (text.len || text.failed || advice) {
        esp_buf_add(&text, observation);
        if (advice) esp_buf_text(&text, "\n" ESP_ADVICE_LABEL);
        if (advice) esp_buf_add(&text, advice->guidance);
        ESP_TRY(esp_buf_finish(&text, &user.message.content, err));
    }
    ESP_PUSH(text.arena, *out, user);
    return ESP_OK;
}

esp_status esp_episode_dialogue(const esp_episode *e, size_t turn, int64_t window, esp_arena *arena,
                                esp_dialogue *out, esp_error *err) {
    *out = (esp_dialogue){0};
    if (e->scattered)
        return esp_fail(
            err, ESP_ERR_UNSUPPORTED,
            "this agent's calls were not one plain chat, so their contexts cannot be made again; "
            "train on it with --method grpo, or give sft records of \"messages\"");
    if (e->system.len) ESP_PUSH(arena, *out, (esp_utterance){{"system", e->system}});
    const size_t first = esp_episode_first_seen(e, turn, window);
    esp_buf opening = {arena};
    esp_buf_add(&opening, e->goal.len || e->headed || e->fresh || !first
                              ? e->goal
                              : esp_episode_observation(e, 0));
    if (opening.len) esp_buf_char(&opening, '\n');
    const bool newer = advice_within(e, first + 1, turn);
    ESP_TRY(add_view(opening, esp_episode_observation(e, first),
                     advice_within(e, newer ? first : 0, first), out, err));
    for (size_t i = first; i < turn; i++) {
        const esp_turn *t = &e->turns.items[i];
        ESP_PUSH(arena, *out, (esp_utterance){{"assistant", t->reply}, t->ids, t->id_count});
        ESP_TRY(add_view((esp_buf){arena}, esp_episode_observation(e, i + 1),
                         advice_within(e, i + 1, i + 1), out, err));
    }
    return ESP_OK;
}
