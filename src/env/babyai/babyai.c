/* BabyAI as an environment: babyai:LEVEL, or babyai:FILE. */
#include "env/babyai/expert.h"
#include "env/babyai/scoring.h"

#include <inttypes.h>

typedef enum { REWARD_STEPS, REWARD_SUCCESS } reward_rule;

typedef struct {
    int text;   /* a babyai_form */
    int reward; /* a reward_rule */
} babyai_config;

static const esp_option babyai_options[] = {
    {ESP_FIELD(babyai_config, text), .inherited = true, .initial = "agentboard",
     .choices = BABYAI_FORM_CHOICES,
     .help = "The wording: AgentBoard's, a terse one for small models, or BabyAI-Text's with its "
             "six primitive actions."},
    {ESP_FIELD(babyai_config, reward), .initial = "steps", .choices = "steps|success",
     .help = "The reward for a success: 1 - 0.9 x the share of the step limit used, or 1."},
};
static const esp_option_group babyai_group =
    ESP_GROUP("BabyAI", "babyai", babyai_config, babyai_options);

typedef struct {
    esp_env base;
    babyai_config config;
    const esp_monitor *monitor;
    const babyai_level *level; /* NULL for a file */
    babyai_layouts layouts;
    esp_agentboard board;
    const babyai_layout **board_layouts;
} babyai_env;

typedef struct {
    babyai_config config;
    babyai_game game;
    int step_limit;       /* the task's own, even where it is not enforced */
    babyai_scorer scorer; /* without sub-goals, unless the task is AgentBoard's */
} babyai_episode;

static bool is_agentboards(const babyai_env *env, esp_split split) {
    return env->board.records && split == ESP_SPLIT_TEST;
}

static esp_status count_tasks(esp_env *base, esp_split split, int64_t *out, esp_error *err) {
    const babyai_env *env = (const babyai_env *)base;
    *out = 0;
    if (!is_agentboards(env, split))
        return env->level ? ESP_OK : esp_babyai_count_layouts(&env->layouts, split, out, err);
    if (env->level)
        return esp_fail(err, ESP_ERR_INPUT,
                        "AgentBoard's tasks need their layouts, not a level; use babyai:FILE, "
                        "with a file from scripts/babyai_layouts.py");
    *out = (int64_t)env->board.tasks.len;
    return ESP_OK;
}

static esp_status load_task(babyai_env *env, esp_task task, babyai_episode *episode,
                            esp_str *difficulty, esp_error *err) {
    int64_t count;
    ESP_TRY(count_tasks(&env->base, task.split, &count, err));
    if (!env->level && (task.index < 0 || (count && task.index >= count)))
        return esp_fail(err, ESP_ERR_INPUT,
                        "there is no task %" PRId64 "; the %s split has %" PRId64 ", from 0",
                        task.index, esp_split_name(task.split), count);
    babyai_layout layout = {0};
    if (env->level)
        ESP_TRY(esp_babyai_make_task(env->level, task.split, task.index, &layout.game, err));
    else if (is_agentboards(env, task.split))
        layout = *env->board_layouts[task.index];
    else
        ESP_TRY(esp_babyai_get_layout(&env->layouts, task.split, task.index, &layout, err));
    *episode = (babyai_episode){env->config, layout.game, layout.game.max_steps};
    *difficulty = esp_cstr(layout.level);
    if (is_agentboards(env, task.split)) {
        episode->scorer = esp_babyai_scorer(&env->board, (size_t)task.index, &episode->game);
        *difficulty = env->board.tasks.items[task.index].difficulty;
    }
    return ESP_OK;
}

static esp_status begin(esp_env *base, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    babyai_env *env = (babyai_env *)base;
    babyai_form form = env->config.text;
    babyai_episode *episode;
    ESP_ALLOC(arena, episode, 1);
    *out = (esp_opening){.instructions = esp_babyai_instructions(form)};
    ESP_TRY(load_task(env, task, episode, &out->difficulty, err));

    esp_buf goal = {arena}, view = {arena};
    if (form != BABYAI_TERSE) esp_buf_text(&goal, "Your goal: ");
    esp_babyai_write_mission(&episode->game.mission, &goal);
    esp_babyai_write_view(&episode->game.world, form, &view);
    ESP_TRY(esp_buf_finish(&goal, &out->goal, err));
    ESP_TRY(esp_buf_finish(&view, &out->observation, err));
    *handle = episode;
    return ESP_OK;
}

static esp_status check_running(const babyai_episode *episode, esp_error *err) {
    if (!babyai_is_over(&episode->game)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "this BabyAI episode is over; begin another");
}

static esp_status step(void *handle, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    babyai_episode *episode = handle;
    babyai_game *game = &episode->game;
    ESP_TRY(check_running(episode, err));
    esp_buf answer = {arena};
    babyai_scorer *scorer = &episode->scorer;
    const babyai_form form = episode->config.text;
    bool accepted;
    if (scorer->subgoals)
        ESP_TRY(esp_babyai_play_scored(game, scorer, action, form, &answer, &accepted, err));
    else
        accepted = esp_babyai_play(game, action, form, BABYAI_UNTIL_OVER, &answer);
    *out = (esp_step){
        .progress = scorer->subgoals ? esp_babyai_scored_progress(scorer)
                                     : esp_babyai_progress(&game->mission),
        .success = game->verdict == BABYAI_WON,
        .rejected = !accepted,
    };
    if (babyai_is_over(game))
        out->state = game->verdict == BABYAI_UNDECIDED ? ESP_TRUNCATED : ESP_TERMINATED;
    const double used = (double)ESP_MIN(game->steps, episode->step_limit) / episode->step_limit;
    if (out->success) out->reward = episode->config.reward == REWARD_SUCCESS ? 1 : 1 - 0.9 * used;
    return esp_buf_finish(&answer, &out->observation, err);
}

static esp_status snapshot(void *handle, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, handle, 1, sizeof(babyai_episode)));
    return ESP_OK;
}

static esp_status actions(void *handle, esp_arena *arena, esp_names *out, esp_error *err) {
    const babyai_episode *episode = handle;
    *out = (esp_names){0};
    if (babyai_is_over(&episode->game)) return ESP_OK;
    return esp_babyai_commands(&episode->game.world, episode->config.text, arena, out, err);
}

static esp_status expert(void *handle, esp_arena *arena, esp_str *action, esp_error *err) {
    const babyai_episode *episode = handle;
    ESP_TRY(check_running(episode, err));
    esp_buf text = {arena};
    babyai_game game = episode->game;
    game.mission.hasty = false; /* or it would never dare to open the first door */
    if (episode->config.text == BABYAI_TEXT) {
        esp_babyai_write_primitive(esp_babyai_expert_primitive(&game), &text);
    } else {
        const bool whole = episode->scorer.subgoals && !episode->scorer.corrected;
        babyai_macro macro = whole ? esp_babyai_expert_whole(&game) : esp_babyai_expert(&game);
        esp_babyai_write_command(&game.world, macro, episode->config.text, &text);
    }
    return esp_buf_finish(&text, action, err);
}

static esp_status hash_tasks(esp_env *base, esp_hash *hash, esp_error *err) {
    const babyai_env *env = (const babyai_env *)base;
    if (env->board.records) ESP_TRY(esp_records_hash(env->board.records, hash, env->monitor, err));
    return esp_records_hash(env->layouts.records, hash, env->monitor, err);
}

static int64_t turns_for(const babyai_env *env, int rooms) {
    if (env->config.text == BABYAI_TEXT) return 64 * (int64_t)rooms;
    return env->board_layouts ? ESP_AGENTBOARD_TURNS : 20 + 10 * rooms;
}

static esp_status open_level(esp_arena *arena, const char *name, babyai_env *env, esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count_tasks, begin, step,
                                    snapshot,   actions,     expert};
    ESP_TRY(esp_babyai_find_level(arena, name, &env->level, err));
    int rooms = env->level->one_room ? 1 : env->level->columns * env->level->rows;
    env->base = (esp_env){&ops, .max_turns = turns_for(env, rooms)};
    return ESP_OK;
}

static esp_status open_file(esp_arena *arena, const char *path, babyai_env *env, esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count_tasks, begin,  step,
                                    snapshot,   actions,     expert, hash_tasks};
    ESP_TRY(esp_babyai_open_layouts(arena, path, env->monitor, &env->layouts, err));
    if (env->board.records) {
        ESP_TRY(esp_babyai_pair_tasks(arena, &env->board, &env->layouts, &env->board_layouts, err));
        env->base.version = env->board.corrected ? "AgentBoard, corrected" : "AgentBoard";
    }
    env->base.ops = &ops;
    env->base.max_turns = turns_for(env, env->layouts.rooms);
    return ESP_OK;
}

static esp_status open_env(esp_arena *arena, const esp_env_args *args, esp_env **out,
                           esp_error *err) {
    babyai_env *env;
    ESP_ALLOC(arena, env, 1);
    if (args->config) env->config = *(const babyai_config *)args->config;
    env->monitor = args->monitor;
    ESP_TRY(esp_agentboard_open(arena, args, "babyai", ESP_SUBGOAL_FRAGMENTS, &env->board, err));
    const bool is_file = strpbrk(args->argument, "./");
    ESP_TRY((is_file ? open_file : open_level)(arena, args->argument, env, err));
    *out = &env->base;
    return ESP_OK;
}

const esp_env_kind esp_env_babyai = {
    .name = "babyai",
    .argument = "LEVEL",
    .help =
        "BabyAI's grid world in words: a level with endless tasks (GoToLocal, PickupLoc, Unlock "
        "and more), or a file of layouts.",
    .options = &babyai_group,
    .open = open_env,
    .needs = "Nothing for a level. AgentBoard's tasks need its task file, and the layouts that "
             "scripts/babyai_layouts.py writes for it.",
};
