#include "cli/cli.h"
#include "methods/methods.h"

const cli_command *const cli_commands[] = {
    &cli_train,    &cli_eval,       &cli_collect,   &cli_run,    &cli_init,
    &cli_score,    &cli_serve,      &cli_generate,  &cli_plan,   &cli_research_command,
    &cli_index,    &cli_perplexity, &cli_embed,     &cli_unmask, &cli_thoughts,
    &cli_subtasks, &cli_sift,       &cli_dialogues, &cli_cases,  &cli_cut,
    &cli_convert,  &cli_lightbulb,  &cli_play,      &cli_envs,   &cli_install,
    &cli_bench,    &cli_report,     &cli_export,    &cli_check,  NULL,
};

const esp_method *const cli_methods[] = {
    &esp_method_sft,         &esp_method_grpo,
    &esp_method_dr_grpo,     &esp_method_dapo,
    &esp_method_gspo,        &esp_method_rloo,
    &esp_method_reinforce,   &esp_method_gigpo,
    &esp_method_dpo,         &esp_method_ttexplore,
    &esp_method_ppo,         &esp_method_treepo,
    &esp_method_atpo,        &esp_method_glider_bc,
    &esp_method_glider,      &esp_method_glider_online,
    &esp_method_magrpo,      &esp_method_mareinforce,
    &esp_method_marloo,      &esp_method_maremax,
    &esp_method_iac,         &esp_method_maac,
    &esp_method_madpo,       &esp_method_marlhf,
    &esp_method_lm,          &esp_method_mlm,
    &esp_method_draft,       &esp_method_text_world_model,
    &esp_method_world_model, &esp_method_ranker,
    &esp_method_research,    NULL,
};

const esp_strategy *const cli_strategies[] = {
    &esp_strategy_react,
    &esp_strategy_act,
    &esp_strategy_ttexplore,
    &esp_strategy_reflexion,
    &esp_strategy_best_of_n,
    &esp_strategy_ttexplore_best_of_n,
    &esp_strategy_hierarchical,
    &esp_strategy_decentralized,
    &esp_strategy_centralized,
    &esp_strategy_pipeline,
    &esp_strategy_discussion,
    &esp_strategy_mcts,
    NULL,
};

const esp_env_kind *const cli_env_kinds[] = {
    &esp_env_babyai,  &esp_env_alfworld,
    &esp_env_pddl,    &esp_env_locks,
    &esp_env_game24,  &esp_env_scienceworld,
    &esp_env_jericho, &esp_env_textworld,
    &esp_env_gym,     &esp_env_openenv,
    &esp_env_qa,      &esp_env_dialogue,
    &esp_env_search,  &esp_env_hunt,
    &esp_env_tldr,    &esp_env_arxiv,
    &esp_env_coding,  &esp_env_python,
    &esp_env_exec,    &esp_env_agent,
    &esp_env_mix,     NULL,
};

/* Defines the function that looks a name up in a table. */
#define FINDER(function, type, table, what)                                                        \
    esp_status function(const char *name, const type **out, esp_error *err) {                      \
        esp_error known = {""};                                                                    \
        for (size_t i = 0; (*out = (table)[i]); i++) {                                             \
            if (name && esp_same_key(esp_cstr((*out)->name), esp_cstr(name))) return ESP_OK;       \
            esp_error_set(&known, "%s%s%s", known.message, i ? ", " : "", (*out)->name);           \
        }                                                                                          \
        if (!name)                                                                                 \
            return esp_fail(err, ESP_ERR_INPUT, "the " what " is missing; use one of %s",          \
                            known.message);                                                        \
        return esp_fail(err, ESP_ERR_INPUT, "unknown " what " \"%.100s\"; use one of %s", name,    \
                        known.message);                                                            \
    }

FINDER(cli_find_command, cli_command, cli_commands, "command")
FINDER(cli_find_method, esp_method, cli_methods, "method")
static FINDER(find_strategy, esp_strategy, cli_strategies, "strategy")

    esp_status cli_find_strategy(const char *name, const esp_strategy **out, esp_error *err) {
    for (size_t i = 0; (*out = cli_strategies[i]); i++)
        if (esp_caseless_same(name, (*out)->name) ||
            ((*out)->alias && esp_caseless_same(name, (*out)->alias)))
            return ESP_OK;
    return find_strategy(name, out, err);
}
