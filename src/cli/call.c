#include "cli/cli.h"
#include "env/dialogue/patient.h"
#include "env/half.h"
#include "retrieval/open.h"

#include <libgen.h>
#include <sys/stat.h>

/* Those of environments that no one kind owns. */
static const esp_option_group *const env_groups[] = {&esp_half_options,
                                                     &esp_agentboard_options,
                                                     ESP_RETRIEVAL_OPTIONS,
                                                     &esp_patient_lm_options,
                                                     &esp_patient_sampling_options,
                                                     &esp_patient_endpoint_options,
                                                     NULL};

static esp_status add_groups(cli_call *call, const esp_option_group *const *groups,
                             esp_error *err) {
    for (; *groups; groups++) ESP_TRY(esp_options_add(&call->options, *groups, err));
    return ESP_OK;
}

esp_status cli_call_init(cli_call *call, esp_arena *arena, const cli_command *command,
                         const esp_monitor *monitor, esp_error *err) {
    *call = (cli_call){
        arena, command, {arena, .aliases = cli_aliases}, .monitor = monitor, .result = {arena}};
    call->env_kinds = cli_env_kinds;
    ESP_TRY(add_groups(call, command->options, err));
    for (const esp_method *const *m = cli_methods; command->takes_method && *m; m++)
        ESP_TRY(add_groups(call, (*m)->options, err));
    for (const esp_env_kind *const *k = cli_env_kinds; command->takes_env && *k; k++)
        if ((*k)->options) ESP_TRY(esp_options_add(&call->options, (*k)->options, err));
    if (command->takes_env) ESP_TRY(add_groups(call, env_groups, err));
    return cli_prefer(call, command->defaults, err);
}

esp_status cli_prefer(cli_call *call, const char *const *defaults, esp_error *err) {
    for (; defaults && *defaults; defaults += 2)
        ESP_TRY(esp_options_prefer(&call->options, defaults[0], defaults[1], err));
    return ESP_OK;
}

bool cli_given(const cli_call *call, const char *key) {
    const esp_setting *setting = esp_options_find(&call->options, esp_cstr(key));
    return setting && setting->given;
}

esp_status cli_require(const void *value, const char *flag, esp_error *err) {
    if (value) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s is missing; --help shows the usage", flag);
}

esp_status cli_open_env(cli_call *call, const char *spec, esp_env **out, esp_error *err) {
    const esp_agent_config *config = CLI_CONFIG(call, esp_agent_options);
    ESP_TRY(cli_require(spec, "--env", err));
    ESP_TRY(esp_env_open(call->arena, call->env_kinds, spec, &call->options, config->env_timeout,
                         call->monitor, out, err));
    ESP_TRY(cli_centralize(call, out, err));
    ESP_PUSH(call->arena, call->envs, *out);
    return cli_match_env(call, *out, err);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat left, right;
    return b && !stat(a, &left) && !stat(b, &right) && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
}

esp_status cli_prepare_output(const cli_call *call, const char *path, esp_error *err) {
    const esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    if (esp_str_ends(esp_cstr(path), ESP_STR(".parquet")))
        esp_warn(call->monitor, "%s will hold JSON Lines, since Parquet is only read", path);
    if (agent && agent->env && is_same_file(path, strchr(agent->env, ':') + 1))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is the environment's own file; choose another --out", path);
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_names inputs = esp_setting_inputs(&call->options.settings.items[i]);
        for (size_t k = 0; k < inputs.len; k++)
            if (is_same_file(path, inputs.items[k]))
                return esp_fail(err, ESP_ERR_INPUT,
                                "%s is this command's input; choose another --out", path);
    }
    char *copy = esp_strdup(call->arena, esp_cstr(path));
    ESP_NEED(copy);
    return esp_folder_make(dirname(copy), err);
}

void cli_add_harmless(esp_buf *out, esp_str text) {
    for (size_t plain = 0, i = 0; i <= text.len; i++) {
        unsigned char c = i < text.len ? (unsigned char)text.ptr[i] : 0;
        if ((c >= ' ' && c != 0x7F) || c == '\n' || c == '\t') continue;
        esp_buf_add_lossy(out, esp_str_slice(text, plain, i));
        if (i < text.len) esp_buf_printf(out, "\\x%02x", c);
        plain = i + 1;
    }
}
