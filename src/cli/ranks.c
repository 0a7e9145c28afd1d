/* Commands under mpirun or srun. */
#include "cli/cli.h"

#include <unistd.h>

#define SAME_COMMAND "start every rank with the same command"

void cli_note_binding(const cli_call *call, const esp_world *world) {
    const esp_place place = esp_world_place(world);
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    if (place.host_processors && place.host_processors < online)
        esp_note(call->monitor,
                 "this host's ranks may use %d of its %ld processors; for more, see mpirun "
                 "--bind-to none or srun --cpus-per-task",
                 place.host_processors, online);
}

esp_status cli_perform(cli_call *call, esp_world *world, esp_error *err) {
    const cli_command *command = call->command;
    ESP_TRY(esp_world_match(world, esp_cstr(command->name), "the command", SAME_COMMAND, err));
    call->world = command->on_all_ranks ? world : NULL;
    if (command->on_all_ranks || !esp_rank(world)) ESP_TRY(command->run(call, err));
    return esp_world_wait(world, err);
}

static esp_status match_options(const cli_call *call, const char *remedy, esp_error *err) {
    for (size_t i = 0; call->world && i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        if (s->group == &esp_machine_options) continue;
        esp_buf flag = {call->arena}, value = {call->arena};
        esp_setting_flag(s, &flag);
        if (!esp_setting_inputs(s).len) esp_setting_value(s, &value);
        esp_str name, text;
        ESP_TRY(esp_buf_finish(&flag, &name, err));
        ESP_TRY(esp_buf_finish(&value, &text, err));
        ESP_TRY(esp_world_match(call->world, text, name.ptr, remedy, err));
    }
    return ESP_OK;
}

esp_status cli_match_options(const cli_call *call, esp_error *err) {
    return match_options(call, SAME_COMMAND, err);
}

esp_status cli_match_adopted(const cli_call *call, esp_error *err) {
    return match_options(call,
                         "it comes from the run that --model or --resume names, so give every rank "
                         "that run's whole folder",
                         err);
}

esp_status cli_match_env(const cli_call *call, esp_env *env, esp_error *err) {
    esp_hash *hash;
    if (!call->world || !env->ops->hash) return ESP_OK;
    ESP_TRY(esp_hash_new(call->arena, ESP_SHA256, &hash, err));
    ESP_TRY(env->ops->hash(env, hash, err));
    const esp_digest digest = esp_hash_finish(hash);
    return esp_world_match(call->world, esp_cstr(digest.hex), env->spec, ESP_SAME_FILES, err);
}
