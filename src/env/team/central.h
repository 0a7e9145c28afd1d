/* A team's task as one for a single role, the coordinator, who writes every role's reply. */
#pragma once

#include "env/env.h"

esp_status esp_env_centralize(esp_arena *arena, esp_env *team, esp_env **out, esp_error *err);
