/* BabyAI as an environment: babyai:LEVEL. */
#include "env/babyai/expert.h"
#include "env/babyai/tasks.h"
#include "env/babyai/text.h"

typedef enum { REWARD_STEPS, REWARD_SUCCESS } reward_rule;

typedef struct {
    int text;   /* a babyai_form */
    int reward; /* a reward_rule */
} babyai_config;

static const esp_option babyai_options[] = {
    {ESP_FIELD(babyai_config, text), .inherited = true, .initial = "agentboard",
     .choices = BABYAI_FORM_CHOICES,
     .help = "The wording: AgentBoard's, or a terse one for small models."},
    {ESP_FIELD(babyai_config, reward), .initial = "steps", .choices = "steps|success",
     .help = "The reward for a success: 1 - 0.9 x the share of the step limit used, or 1."},
};
static const esp_option_group babyai_group =
    ESP_GROUP("BabyAI", "babyai", babyai_config, babyai_options);

typedef struct {
    esp_env base;
    const babyai_level *level;
    babyai_config config;
} babyai_env;

typedef struct {
    babyai_config config;
    babyai_game game;
} babyai_episode;

static esp_status count_tasks(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    (void)env, (void)split, (void)err;
    *out = 0;
    return ESP_OK;
}

static esp_status begin(esp_env *base, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    const babyai_env *env = (const babyai_env *)base;
    babyai_form form = env->config.text;
    babyai_episode *episode;
    ESP_ALLOC(arena, episode, 1);
    episode->config = env->config;
    ESP_TRY(esp_babyai_make_task(env->level, task.split, task.index, &episode->game, err));

    esp_buf goal = {arena}, view = {arena};
    if (form == BABYAI_AGENTBOARD) esp_buf_text(&goal, "Your goal: ");
    esp_babyai_write_mission(&episode->game.mission, &goal);
    esp_babyai_write_view(&episode->game.world, form, &view);
    *out = (esp_opening){.instructions = esp_babyai_instructions(form)};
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
    bool accepted = esp_babyai_play(game, action, episode->config.text, BABYAI_UNTIL_OVER, &answer);
    *out = (esp_step){
        .progress = esp_babyai_progress(&game->mission),
        .success = game->verdict == BABYAI_WON,
        .rejected = !accepted,
    };
    if (babyai_is_over(game))
        out->state = game->verdict == BABYAI_UNDECIDED ? ESP_TRUNCATED : ESP_TERMINATED;
    if (out->success)
        out->reward = episode->config.reward == REWARD_SUCCESS
                          ? 1
                          : 1 - 0.9 * ((double)game->steps / game->max_steps);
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
    babyai_macro macro = esp_babyai_expert(&episode->game);
    esp_babyai_write_command(&episode->game.world, macro, episode->config.text, &text);
    return esp_buf_finish(&text, action, err);
}

static esp_status open_level(esp_arena *arena, const esp_env_args *args, esp_env **out,
                             esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count_tasks, begin, step,
                                    snapshot,   actions,     expert};
    babyai_env *env;
    ESP_ALLOC(arena, env, 1);
    ESP_TRY(esp_babyai_find_level(arena, args->argument, &env->level, err));
    if (args->config) env->config = *(const babyai_config *)args->config;
    int rooms = env->level->one_room ? 1 : env->level->columns * env->level->rows;
    env->base = (esp_env){&ops, .max_turns = 20 + 10 * rooms};
    *out = &env->base;
    return ESP_OK;
}

const esp_env_kind esp_env_babyai = {
    .name = "babyai",
    .argument = "LEVEL",
    .help =
        "BabyAI's grid world in words, with endless tasks: GoToLocal, PickupLoc, Unlock and more.",
    .options = &babyai_group,
    .open = open_level,
};
