/* Usage: drive_branches ENV [OPTIONS] -- ACTION...
 * Plays test task 0 with a snapshot before each action, and then plays each snapshot on from there.
 * Each step prints a line: the action's index, the reward, the progress and the observation. */
#include "base/json.h"
#include "env/env.h"

#include <stdio.h>

static const esp_env_kind *const kinds[] = {&esp_env_python, &esp_env_jericho, &esp_env_locks,
                                            &esp_env_search, NULL};

static esp_status step(esp_arena *arena, const esp_env *env, void *episode, int index,
                       const char *action, esp_error *err) {
    esp_step result;
    esp_buf line = {arena};
    esp_str text;
    ESP_TRY(env->ops->step(episode, esp_cstr(action), arena, &result, err));
    esp_put_open(&line, NULL, '[');
    esp_put_int(&line, NULL, index);
    esp_put_real(&line, NULL, result.reward);
    esp_put_real(&line, NULL, result.progress);
    esp_put_str(&line, NULL, result.observation);
    esp_put_close(&line, ']');
    ESP_TRY(esp_buf_finish(&line, &text, err));
    puts(text.ptr);
    return ESP_OK;
}

static esp_status drive(esp_arena *arena, int argc, char **argv, esp_error *err) {
    esp_options options = {arena};
    esp_names words = {0};
    int end = 2;
    while (end < argc && strcmp(argv[end], "--") != 0) end++;
    if (end >= argc) return esp_fail(err, ESP_ERR_INPUT, "give ENV [OPTIONS] -- ACTION...");
    for (size_t i = 0; kinds[i]; i++)
        if (kinds[i]->options) ESP_TRY(esp_options_add(&options, kinds[i]->options, err));
    ESP_TRY(esp_options_add(&options, &esp_agentboard_options, err));
    ESP_TRY(esp_options_parse(&options, end - 2, argv + 2, &words, err));
    char **actions = argv + end + 1;
    const int count = argc - end - 1;
    esp_env *env;
    esp_opening opening;
    void *episode, **copies;
    ESP_ALLOC(arena, copies, count);
    ESP_TRY(esp_env_open(arena, kinds, argv[1], &options, 120, NULL, &env, err));
    ESP_TRY(env->ops->begin(env, (esp_task){ESP_SPLIT_TEST}, arena, &episode, &opening, err));
    for (int i = 0; i < count; i++) {
        ESP_TRY(env->ops->snapshot(episode, arena, &copies[i], err));
        ESP_TRY(step(arena, env, episode, i, actions[i], err));
    }
    for (int ahead = 0; ahead < count; ahead++) /* in turns, so that each step needs a restore */
        for (int i = count - ahead - 1; i >= 0; i--)
            ESP_TRY(step(arena, env, copies[i], i + ahead, actions[i + ahead], err));
    return ESP_OK;
}

int main(int argc, char **argv) {
    esp_error error, *err = &error;
    if (!ESP_WITH_ARENA(drive, argc, argv, err)) return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
