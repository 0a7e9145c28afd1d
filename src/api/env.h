/* own:NAME, a kind of environment for those that the library's caller wrote. */
#pragma once

#include "env/env.h"

typedef struct api_envs api_envs;

/* Puts that kind, as yet with no environments, at the head of a copy of the list `*kinds`. */
esp_status api_envs_new(esp_arena *arena, const esp_env_kind *const **kinds, api_envs **out,
                        esp_error *err);
esp_status api_envs_add(api_envs *envs, const esp_own_env *given, esp_error *err);
