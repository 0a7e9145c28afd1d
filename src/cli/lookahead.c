/* From options to what a searching agent looks ahead with. */
#include "cli/cli.h"

esp_status cli_find_world_model(cli_call *call, esp_error *err) {
    esp_lookahead_config *c = CLI_CONFIG(call, esp_lookahead_options);
    esp_lm_config *lm = CLI_CONFIG(call, esp_lm_options);
    esp_wm_card card;
    if (!lm) return ESP_OK;
    ESP_TRY(esp_wm_card_read(call->arena, lm->model, &card, err));
    if (card.folder && (!c || (c->world_model && strcmp(c->world_model, lm->model) != 0)))
        return esp_fail(
            err, ESP_ERR_INPUT,
            "%s is a world model, which writes no text; give it to eval or plan, in place "
            "of --world-model",
            lm->model);
    if (card.folder) {
        ESP_TRY(esp_options_set(&call->options, ESP_STR("world_model"), lm->model, err));
        lm->model = NULL;
    }
    if (!c || !c->world_model) return ESP_OK;
    if (!cli_given(call, "strategy"))
        ESP_TRY(esp_options_set(&call->options, ESP_STR("strategy"), esp_strategy_mcts.name, err));
    ESP_TRY(esp_wm_card_read(call->arena, c->world_model, &card, err));
    if (!card.folder) return ESP_OK;
    if (!lm->model) lm->adapter = card.adapter;
    if (!lm->model) lm->model = card.model;
    return esp_run_inherit(card.folder, NULL, &call->options, NULL, err);
}

esp_status cli_open_lookahead(cli_call *call, int64_t seed, esp_agent *agent, esp_error *err) {
    esp_machine_config machine = *(esp_machine_config *)CLI_CONFIG(call, esp_machine_options);
    esp_lookahead *l;
    ESP_ALLOC(call->arena, l, 1);
    *l = (esp_lookahead){CLI_CONFIG(call, esp_lookahead_options),
                         CLI_CONFIG(call, esp_search_options)};
    if (!l->config || !call->envs.len)
        return esp_fail(err, ESP_ERR_INPUT, "%s cannot search; use --strategy react",
                        call->command->name);
    machine.world = call->world;
    agent->lookahead = l;
    ESP_TRY(esp_lookahead_open(call->arena, l, call->envs.items[0], agent->actor, &machine,
                               esp_rng_seed((uint64_t)seed), call->monitor, err));
    for (size_t i = 1; i < call->envs.len; i++)
        ESP_TRY(esp_lookahead_check(l, call->envs.items[i], err));
    return ESP_OK;
}

void cli_warn_of_idle_search(const cli_call *call) {
    if (call->command == &cli_train) return; /* which warns of every other method's options */
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        if (!s->given || (s->group != &esp_search_options && s->group != &esp_lookahead_options))
            continue;
        esp_buf flag = {call->arena};
        esp_setting_flag(s, &flag);
        esp_warn(call->monitor, "%.*s has no effect without --strategy mcts", ESP_STR_ARG(flag));
    }
}
