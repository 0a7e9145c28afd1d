/* What `check` shares with `train`. */
#pragma once

#include "cli/cli.h"

#define CLI_TRAINING_OPTIONS                                                                       \
    &esp_train_options, &esp_tuning_options, &esp_optimizer_options, CLI_ACTOR_OPTIONS,            \
        CLI_THINKER_OPTIONS, CLI_LEVEL_OPTIONS, CLI_TEAM_OPTIONS, &cli_upstream_options,           \
        &esp_machine_options

/* Another method's option would silently do nothing. */
void cli_warn_of_strays(const cli_call *call, const esp_method *method);
/* Sets the defaults that follow from the method, and from the run that made the model. */
esp_status cli_settle_method(cli_call *call, const esp_method *method, esp_speaker *learner,
                             esp_error *err);
/* These two fail unless the method can learn from what it is given. `env` may be NULL. */
esp_status cli_vet_sources(const esp_train_config *config, const esp_method *method,
                           const char *env, esp_error *err);
esp_status cli_vet_players(const esp_method *method, const esp_env *env, esp_error *err);
/* Fails unless the call names a method, and what that learns from. It opens nothing. */
esp_status cli_vet_training(cli_call *call, esp_error *err);
