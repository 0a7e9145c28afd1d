/* The two frozen encoders that search uses, and the cache of what they have computed. */
#pragma once

#include "retrieval/lru.h"
#include "role/encoder.h"

typedef struct {
    const char *embedder, *cross_encoder, *cache;
} esp_encoders_config;
extern const esp_option_group esp_encoders_options;
#define ESP_NO_ENCODER "none"

typedef struct {
    esp_encoder *model; /* NULL if there is none */
    const char *name;   /* a Hub id or a full path; or ESP_NO_ENCODER */
    esp_digest identity;
} esp_cached_encoder;

/* One thread at a time uses them. */
typedef struct {
    esp_arena *arena;
    const esp_encoders_config *config;
    esp_machine_config machine;
    const esp_monitor *monitor;
    esp_lru *cache;
    esp_cached_encoder embedder, cross;
    size_t dim;       /* of a vector; 0 with no embedder */
    int64_t computed; /* texts and pairs that the cache lacked */
} esp_encoders;

/* Opens the cache and the embedder. If the usual model cannot be had, it warns and does without. */
esp_status esp_encoders_open(esp_arena *arena, const esp_options *options,
                             const esp_monitor *monitor, esp_encoders **out, esp_error *err);
/* The same for the cross-encoder, which few callers need. */
esp_status esp_encoders_open_cross(esp_encoders *encoders, esp_error *err);

/* *out is [count, dim], each of length 1; NULL with no embedder. */
esp_status esp_encoders_embed(esp_encoders *encoders, esp_arena *arena, const esp_str *texts,
                              size_t count, float **out, esp_error *err);
/* The cross-encoder's logit for the question with each text. */
esp_status esp_encoders_compare(esp_encoders *encoders, esp_arena *arena, esp_str question,
                                const esp_str *texts, size_t count, float **out, esp_error *err);
