/* The back ends that reach a server. */
#pragma once

#include "retrieval/backend.h"

extern const esp_option_group esp_web_options;

/* `config` holds that group's values. Neither makes a request until it is searched. */
esp_status esp_mediawiki_open(esp_arena *arena, const char *url, const void *config,
                              const esp_monitor *monitor, esp_backend **out, esp_error *err);
esp_status esp_searxng_open(esp_arena *arena, const char *url, const void *config,
                            const esp_monitor *monitor, esp_backend **out, esp_error *err);
