#include "agent/levels/views.h"

#define PLANNER                                                                                    \
    "You plan for an executor. You are given a task and, each time, the commands of the last "     \
    "sub-task and the latest observation. Reply with the next simple sub-task, and nothing else."
#define EXECUTOR                                                                                   \
    "You carry out one sub-task, a command at a time. Reply with one command that can be run, a "  \
    "semicolon, and True if that command completes the sub-task or else False."

static const esp_option planner_options[] = {
    {ESP_FIELD(esp_planner_config, instruction), .value = "TEXT", .inherited = true,
     .help = "What opens the planner's context, in place of the usual words; empty for nothing."},
    {ESP_FIELD(esp_planner_config, sees_commands), .initial = "true", .inherited = true,
     .help = "It sees the last sub-task's commands, beside the latest observation."},
};
const esp_option_group esp_planner_options =
    ESP_GROUP("Planner", "planner", esp_planner_config, planner_options);

static const esp_option executor_options[] = {
    {ESP_FIELD(esp_executor_config, instruction), .value = "TEXT", .inherited = true,
     .help = "What opens the executor's context, in place of the usual words; empty for nothing."},
    {ESP_FIELD(esp_executor_config, max_turns), .initial = "0", .max = 1e6, .inherited = true,
     .help = "The most turns in a sub-task, after which the planner is asked again; 0 is no cap."},
    {ESP_FIELD(esp_executor_config, model), .value = "X", .input = true, .incidental = true,
     .inherited = true,
     .help = "A frozen model or an endpoint that executes, so that --model only plans."},
};
const esp_option_group esp_executor_options =
    ESP_GROUP("Executor", "executor", esp_executor_config, executor_options);

esp_str esp_executor_command(esp_str reply, bool *finished) {
    *finished = false;
    for (size_t at = 0, line = 0; at < reply.len; at++) {
        if (reply.ptr[at] == '\n') line = at + 1;
        if (reply.ptr[at] != ';') continue;
        const esp_str verdict = esp_str_trim(esp_str_from(reply, at + 1));
        const esp_str command = esp_str_trim(esp_str_slice(reply, line, at));
        const bool yes = esp_caseless_starts(verdict, ESP_STR("true"));
        if (!yes && !esp_caseless_starts(verdict, ESP_STR("false"))) continue;
        *finished = yes && command.len;
        return command;
    }
    return ESP_STR("");
}

size_t esp_leg_end(const esp_episode *e, size_t leg) {
    return leg + 1 < e->legs.len ? e->legs.items[leg + 1].turn : e->turns.len;
}

/* What the environment last said before `turn`. A reminder is not its word. */
static esp_str latest(const esp_episode *e, size_t turn) {
    while (turn && e->turns.items[turn - 1].unparsed) turn--;
    return esp_episode_observation(e, turn);
}

static esp_status write_header(esp_arena *arena, const char *instruction, const char *label,
                               esp_str text, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    esp_buf_text(&b, instruction);
    if (b.len && (*label || text.len)) esp_buf_char(&b, ' ');
    esp_buf_text(&b, label);
    esp_buf_add(&b, text);
    return esp_buf_finish(&b, out, err);
}

/* What the planner sees after the turns from `first` to `end`. */
static esp_status write_report(const esp_levels *levels, const esp_episode *e, size_t first,
                               size_t end, esp_arena *arena, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    if (levels->planner->sees_commands) {
        esp_buf_text(&b, ESP_COMMANDS_LABEL "[");
        for (size_t i = first, listed = 0; i < end; i++) {
            if (e->turns.items[i].unparsed) continue;
            if (listed++) esp_buf_text(&b, ", ");
            esp_buf_add_literal(&b, e->turns.items[i].action);
        }
        esp_buf_text(&b, "]. " ESP_LATEST_LABEL);
    }
    esp_buf_add(&b, latest(e, end));
    return esp_buf_finish(&b, out, err);
}

esp_status esp_planner_view(const esp_levels *levels, const esp_episode *e, esp_arena *arena,
                            esp_episode *out, esp_error *err) {
    const char *instruction = levels->planner->instruction;
    const size_t start = e->legs.len ? e->legs.items->turn : e->turns.len;
    *out = (esp_episode){e->task, .arena = arena, .end = e->end, .success = e->success};
    ESP_TRY(write_header(arena, instruction ? instruction : PLANNER, "", e->goal, &out->goal, err));
    ESP_TRY(write_report(levels, e, start, start, arena, &out->observation, err));
    for (size_t i = 0; i < e->legs.len; i++) {
        const esp_leg *leg = &e->legs.items[i];
        esp_turn turn = {out->observation,
                         leg->text,
                         leg->text,
                         leg->ids,
                         leg->id_count,
                         .cut_off = leg->cut_off,
                         .dropped = out->dropped = leg->dropped};
        for (size_t k = leg->turn; k < esp_leg_end(e, i); k++)
            turn.reward += e->turns.items[k].reward;
        ESP_PUSH(arena, out->turns, turn);
        ESP_TRY(
            write_report(levels, e, leg->turn, esp_leg_end(e, i), arena, &out->observation, err));
    }
    return ESP_OK;
}

static esp_status join(esp_arena *arena, esp_str a, esp_str b, esp_str *out, esp_error *err) {
    esp_buf both = {arena};
    esp_buf_add(&both, a);
    esp_buf_add(&both, b);
    return esp_buf_finish(&both, out, err);
}

esp_status esp_executor_view(const esp_levels *levels, const esp_episode *e, size_t index,
                             esp_arena *arena, esp_episode *out, esp_error *err) {
    const char *instruction = levels->executor->instruction;
    const esp_leg *leg = &e->legs.items[index];
    const size_t end = esp_leg_end(e, index);
    const bool over = leg->finished || (end == e->turns.len && e->end == ESP_END_TERMINATED);
    *out = (esp_episode){e->task, .arena = arena, .success = leg->finished,
                         .end = over ? ESP_END_TERMINATED : ESP_END_TRUNCATED};
    ESP_TRY(write_header(arena, instruction ? instruction : EXECUTOR, ESP_SUBTASK_LABEL,
                         esp_str_trim(leg->text), &out->goal, err));
    ESP_TRY(join(arena, ESP_STR("Obs: "), latest(e, leg->turn), &out->observation, err));
    for (size_t i = leg->turn; i < end; i++) {
        esp_turn turn = e->turns.items[i];
        const bool finishes = leg->finished && i + 1 == end;
        if (!e->planned) {
            turn = (esp_turn){.action = turn.action};
            ESP_TRY(join(arena, turn.action, esp_cstr(finishes ? "; True" : "; False"), &turn.reply,
                         err));
        }
        turn.observation = out->observation;
        turn.reward = finishes;
        out->dropped = turn.dropped = ESP_MIN(turn.dropped, (int32_t)out->turns.len);
        ESP_PUSH(arena, out->turns, turn);
        ESP_TRY(join(arena, ESP_STR("Obs: "), esp_episode_observation(e, i + 1), &out->observation,
                     err));
    }
    return ESP_OK;
}

esp_status esp_commands_view(const esp_episode *e, esp_arena *arena, esp_episode *out,
                             esp_error *err) {
    esp_episode view = *e;
    view.arena = arena;
    view.turns.items = NULL;
    view.turns.len = view.turns.cap = 0;
    for (size_t i = 0; i < e->turns.len; i++) {
        esp_turn turn = e->turns.items[i];
        if (turn.unparsed) continue;
        if (e->planned)
            turn = (esp_turn){.reply = turn.action,
                              .action = turn.action,
                              .reward = turn.reward,
                              .progress = turn.progress,
                              .rejected = turn.rejected};
        turn.observation = latest(e, i);
        turn.dropped = ESP_MIN(turn.dropped, (int32_t)view.turns.len);
        ESP_PUSH(arena, view.turns, turn);
    }
    view.observation = latest(e, e->turns.len);
    if (view.turns.len < e->turns.len) view.thoughts.len = 0; /* they count turns */
    view.legs.items = NULL;
    view.legs.len = view.legs.cap = 0;
    view.planned = false;
    *out = view;
    return ESP_OK;
}

void esp_episode_place_reward(esp_episode *e) {
    for (size_t i = 0; i < e->turns.len; i++)
        if (e->turns.items[i].reward != 0) return;
    e->turns.items[e->turns.len - 1].reward = e->reward;
}

esp_status esp_flat_view(const esp_episode *e, esp_arena *arena, esp_episode *out, esp_error *err) {
    if (e->planned) return esp_commands_view(e, arena, out, err);
    *out = *e;
    out->legs.len = 0;
    return ESP_OK;
}

void esp_view_suit(esp_episode *view, const esp_role *reader) {
    if (!reader->lm || !reader->lm->codec.plain) return;
    view->system = view->goal;
    view->goal = (esp_str){0};
    view->headed = view->system.len > 0;
}
