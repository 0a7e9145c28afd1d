/* From options to a back end. */
#pragma once

#include "retrieval/backend.h"
#include "retrieval/knowledge/kb.h"
#include "retrieval/web/web.h"

typedef struct {
    int backend;
    const char *corpus, *backend_url, *index;
    int retriever, terms;
} esp_backend_config;
extern const esp_option_group esp_backend_options;
#define ESP_RETRIEVAL_OPTIONS &esp_backend_options, &esp_encoders_options, &esp_web_options

/* Makes `data` the --corpus, if it is a folder that has one and the options name no back end. */
esp_status esp_backend_prefer(esp_options *options, const char *data, esp_error *err);
/* Fails unless they name one. It is quick, so it can come before any model is loaded. */
esp_status esp_backend_check(const esp_backend_config *config, esp_error *err);
/* Opens the back end that the options name. A local one first updates its index. */
esp_status esp_backend_open(esp_arena *arena, const esp_options *options, esp_encoders *encoders,
                            esp_backend **out, esp_error *err);

/* local.c */
esp_status esp_local_open(esp_arena *arena, const esp_backend_config *config,
                          esp_encoders *encoders, esp_backend **out, esp_error *err);
/* A record of a knowledge base as a result. */
esp_hit esp_hit_of(const esp_kb_match *match);
