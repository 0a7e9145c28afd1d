/* ReAct (Yao et al. 2023): read the history, think aloud, act, observe, and again. TTExplore (Chen
 * et al. 2026) is the same loop, in which a thinker now and then adds advice to an observation. */
#include "agent/play.h"

esp_status esp_play_out(esp_play *p, esp_error *err) {
    const esp_agent *agent = p->agent;
    const esp_episode *e = p->episode;
    while (!e->end) {
        if (agent->strategy->thinks && esp_thought_is_due(agent->thinker.config, e))
            ESP_TRY(esp_think(p, err));
        if (!e->end) ESP_TRY(esp_play_act(p, err));
    }
    return ESP_OK;
}

const esp_strategy esp_strategy_react = {
    .name = "react",
    .help = "Reason, then give a command after \"Action:\".",
    ESP_REACT_WORDING,
    .play = esp_play_out,
};

const esp_strategy esp_strategy_act = {
    .name = "act",
    .help = "Give only the command.",
    ESP_ACT_WORDING,
    .play = esp_play_out,
};

const esp_strategy esp_strategy_ttexplore = {
    .name = "ttexplore",
    .alias = "ReAct_TTExplore",
    .help = "ReAct, with a thinker who guesses the hidden rules and revises the plan.",
    ESP_REACT_WORDING,
    .thinks = true,
    .play = esp_play_out,
};
