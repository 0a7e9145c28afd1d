/* --memory: what is spent once, and the room that is left for whatever grows with the tokens. */
#pragma once

#include "engine/cache.h"

typedef struct {
    uint64_t limit;  /* of the whole process */
    uint64_t plenty; /* the part of it to use merely to save time */
    uint64_t spent;
    uint64_t sampling; /* the part of that which only sampling touches */
    esp_cache *cache;  /* once there is one: its room follows what is left */
} esp_budget;

/* For 0: most of the machine's memory, but to save time only what other programs leave free. */
esp_budget esp_budget_of(uint64_t memory);
static inline uint64_t esp_budget_left(const esp_budget *b) { return b->limit - b->spent; }

/* `what` is plural, and `remedy` a command. */
esp_status esp_budget_spend(esp_budget *budget, uint64_t bytes, const char *what,
                            const char *remedy, esp_error *err);
/* Spends on parameters, and if they are trained on their optimiser too. */
esp_status esp_budget_afford(esp_budget *budget, const esp_params *params, esp_error *err);
/* Spends on the program itself, with a tokenizer and scratch space for this vocabulary. */
esp_status esp_budget_start(esp_budget *budget, const esp_model *model, bool tokenizer,
                            esp_error *err);
/* Spends on the sampler's steps. */
esp_status esp_budget_sample(esp_budget *budget, esp_policy policy, int64_t replies,
                             esp_error *err);
/* Gives a cache's room all that is left, now and after any later spending. */
esp_status esp_budget_attach(esp_budget *budget, esp_cache *cache, esp_error *err);

/* The process's peak if the room meets `demand`. */
uint64_t esp_budget_estimate(const esp_budget *budget, esp_policy policy, esp_demand demand,
                             bool samples);
