#include "env/env.h"

#include "env/half.h"

const char *esp_split_name(esp_split split) {
    static const char *const names[] = {"train", "dev", "test"};
    return names[split];
}

static int64_t turn_cap(const esp_options *options) {
    const esp_setting *setting = options ? esp_options_find(options, ESP_STR("max_turns")) : NULL;
    return setting ? *(const int64_t *)setting->field : 0;
}

esp_status esp_env_open(esp_arena *arena, const esp_env_kind *const *kinds, const char *spec,
                        const esp_options *options, double timeout, const esp_monitor *monitor,
                        esp_env **out, esp_error *err) {
    esp_str name = {spec, strcspn(spec, ":")};
    esp_buf known = {arena};
    for (size_t i = 0; kinds[i]; i++) {
        const esp_env_kind *kind = kinds[i];
        esp_buf_printf(&known, "%s%s:%s", known.len ? ", " : "", kind->name, kind->argument);
        if (!esp_str_equal(name, esp_cstr(kind->name))) continue;
        if (!spec[name.len] || !spec[name.len + 1])
            return esp_fail(err, ESP_ERR_INPUT, "the environment needs an argument: write %s:%s",
                            kind->name, kind->argument);
        ESP_NEED(spec = esp_strdup(arena, esp_cstr(spec)));
        esp_env_args args = {spec + name.len + 1,
                             NULL,
                             timeout,
                             monitor,
                             .kinds = kinds,
                             .options = options,
                             .half = esp_half_chosen(options),
                             .max_turns = turn_cap(options)};
        if (options) args.agentboard = esp_options_get(options, &esp_agentboard_options);
        if (kind->options) args.config = esp_options_get(options, kind->options);
        ESP_TRY(kind->open(arena, &args, out, err));
        (*out)->spec = spec;
        return kind->halves_itself ? ESP_OK : esp_env_halve(arena, *out, args.half, err);
    }
    ESP_NEED(!known.failed);
    return esp_fail(err, ESP_ERR_INPUT, "unknown environment \"%.*s\"; use one of %.*s",
                    ESP_STR_BRIEF(name), ESP_STR_ARG(known));
}
