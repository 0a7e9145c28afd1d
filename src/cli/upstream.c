/* The JSON configuration files of GLIDER's authors. */
#include "cli/cli.h"

enum { TRAINED_TASKS = 23 /* of ScienceWorld's, under their protocol */ };

typedef struct {
    const char *config;
} upstream_config;

static const esp_option options[] = {
    {ESP_FIELD(upstream_config, config), .value = "FILE", .incidental = true,
     .help = "One of GLIDER's own configuration files, for the options that are not given."},
};
const esp_option_group cli_upstream_options =
    ESP_GROUP("GLIDER's configuration", NULL, upstream_config, options);

typedef struct {
    cli_call *call;
    const json_object *root;
    const char *method; /* NULL unless it trains */
    bool tuned;         /* it goes on from a trained model */
    bool plays;
} loader;

/* A flag wins over the file. */
static esp_status set(const loader *l, const char *key, const char *text, esp_error *err) {
    ESP_NEED(text);
    return cli_given(l->call, key) ? ESP_OK
                                   : esp_options_set(&l->call->options, esp_cstr(key), text, err);
}

static esp_status set_all(const loader *l, const char *const *pairs, esp_error *err) {
    for (; *pairs; pairs += 2) ESP_TRY(set(l, pairs[0], pairs[1], err));
    return ESP_OK;
}

static esp_status find_method(loader *l, esp_error *err) {
    static const char *const modes[][2] = {
        {"bc", "glider-bc"}, {"collect", "glider-bc"}, {"rl", "glider"}, {"o2o", "glider-online"}};
    const esp_train_config *train = CLI_CONFIG(l->call, esp_train_options);
    const esp_str mode = esp_json_str(esp_json_get(l->root, "mode"));
    l->tuned = l->plays = true;
    if (!train) return ESP_OK;
    l->method = train->method;
    for (size_t i = 0; !l->method && i < ESP_COUNT(modes); i++)
        if (esp_str_equal(mode, esp_cstr(modes[i][0]))) l->method = modes[i][1];
    if (!l->method)
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"mode\" must be bc, collect, rl or o2o; or give --method");
    l->tuned = !esp_same_key(esp_cstr(l->method), ESP_STR("glider-bc"));
    l->plays = esp_same_key(esp_cstr(l->method), ESP_STR("glider-online"));
    /* What their DeepSpeed settings and their four GPUs come to. */
    return set_all(l,
                   (const char *[]){"method", l->method, "batch_size", "32", "weight_decay", "0.01",
                                    l->tuned ? "critic.weight_decay" : NULL, "0.01", NULL},
                   err);
}

/* The option that a key is, where this command has a use for it; else NULL. */
static const char *option_for(const loader *l, const char *key) {
    const bool critic = l->method && l->tuned, online = l->method && l->plays;
    const struct {
        const char *key, *option;
        bool used;
    } rows[] = {{"seed", "seed", true},
                {"max_new_tokens", "max_new_tokens", l->plays},
                {"temperature", "temperature", l->plays},
                {"env_step_limit", "max_turns", l->plays},
                {"model_name", "model", !l->tuned},
                {"epochs", "epochs", l->method},
                {"lr", "lr", l->method},
                {"actor_lr", "lr", l->method},
                {"eval_freq", "save_every", l->method},
                {"critic_lr", "critic.lr", critic},
                {"gama", "gamma", critic},
                {"tau", "glider.target_rate", critic},
                {"weight_tau", "glider.expectile", critic},
                {"online_data_size", "online.replay", online},
                {"update_k", "online.updates", online}};
    for (size_t i = 0; i < ESP_COUNT(rows); i++)
        if (rows[i].used && !strcmp(key, rows[i].key)) return rows[i].option;
    return NULL;
}

/* They lie beside the expert's high file. */
static esp_status take_medium(const loader *l, const json_object *names, esp_error *err) {
    const char *data = ((esp_train_config *)CLI_CONFIG(l->call, esp_train_options))->data;
    const int folder = data && strrchr(data, '/') ? (int)(strrchr(data, '/') + 1 - data) : 0;
    if (!data || cli_given(l->call, "medium_data")) return ESP_OK;
    for (size_t i = 0; i < ESP_MAX(esp_json_len(names), 1); i++) {
        const esp_str name =
            esp_json_len(names) ? esp_json_str(json_object_array_get_idx(names, i)) : (esp_str){0};
        if (!name.len) return esp_fail(err, ESP_ERR_INPUT, "it must list the names of files");
        const char *path = esp_format(l->call->arena, "%.*s%s", folder, data, name.ptr);
        ESP_NEED(path);
        ESP_TRY(esp_options_set(&l->call->options, ESP_STR("medium_data"), path, err));
    }
    return ESP_OK;
}

static esp_status take_for_play(const loader *l, const char *key, json_object *value, bool *used,
                                esp_error *err) {
    const bool collects = l->call->command == &cli_collect;
    const int64_t number = json_object_get_int64(value);
    *used = true;
    if (!strcmp(key, "do_sample")) return ESP_OK; /* taken first, to come before the temperature */
    if (!strcmp(key, "benchmark") && !strcmp(json_object_get_string(value), "scienceworld"))
        return set_all(
            l, (const char *[]){"env", "scienceworld:all", "scienceworld.protocol", "glider", NULL},
            err);
    /* It names the half that the model learned from, and the other is played. */
    if (collects && !strcmp(key, "half")) return set(l, "half", number ? "1" : "2", err);
    if (collects && !strcmp(key, "collect_vari_num"))
        return set(l, "episodes",
                   esp_format(l->call->arena, "%.0f", (double)number * TRAINED_TASKS), err);
    *used = false;
    return ESP_OK;
}

static esp_status take(const loader *l, const char *key, json_object *value, bool *used,
                       esp_error *err) {
    const char *option = option_for(l, key), *text = json_object_get_string(value);
    *used = value;
    if (!value) return ESP_OK;
    if (option) return set(l, option, text, err);
    if (!strcmp(key, "alg_name"))
        return set(l, "strategy",
                   esp_str_starts(esp_cstr(text), ESP_STR("glider")) ? "hierarchical" : "act", err);
    if (l->method && !strcmp(key, "mode")) return ESP_OK;
    if (l->method && l->tuned && !l->plays && !strcmp(key, "medium_dataset"))
        return take_medium(l, value, err);
    if (!l->tuned && !strcmp(key, "use_lora"))
        return json_object_get_boolean(value)
                   ? set(l, "lora_targets", "q_proj,k_proj,v_proj,o_proj", err)
                   : set(l, "lora_rank", "0", err);
    *used = false;
    return l->plays ? take_for_play(l, key, value, used, err) : ESP_OK;
}

static esp_status load(loader *l, const char *path, esp_error *err) {
    bool samples = true;
    ESP_TRY(find_method(l, err));
    if (l->tuned && !cli_given(l->call, "model"))
        return esp_fail(err, ESP_ERR_INPUT,
                        "it names only a base model; give the run of the stage before as --model");
    ESP_TRY(esp_json_bool(l->root, "do_sample", &samples, err));
    if (!samples) ESP_TRY(set(l, "temperature", "0", err));
    if (!l->tuned) ESP_TRY(set(l, "layout", "plain", err)); /* a trained model keeps its own */
    json_object_object_foreach(l->root, key, value) {
        bool used;
        ESP_TRY_AT(take(l, key, value, &used, err), err, "\"%.100s\"", key);
        if (!used) esp_warn(l->call->monitor, "%s: \"%.100s\" is ignored", path, key);
    }
    return ESP_OK;
}

esp_status cli_read_upstream(cli_call *call, esp_error *err) {
    upstream_config *c = CLI_CONFIG(call, cli_upstream_options);
    const char *path = c->config;
    json_object *root;
    if (!path) return ESP_OK;
    c->config = NULL; /* a run stores what came of it, and resumes without it */
    ESP_TRY(esp_json_load(call->arena, path, &root, err));
    ESP_TRY_AT(load(&(loader){call, root}, path, err), err, "%s", path);
    return ESP_OK;
}
