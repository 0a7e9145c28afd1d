/* --memory: what is spent once, and the room that is left for whatever grows with the tokens. */
#pragma once

#include "engine/cache.h"

typedef struct {
    uint64_t limit;  /* of the whole process */
    uint64_t plenty; /* the part of it to use merely to save time */
    uint64_t spent;
    /* The part of that which follows the machine's options or validation, and so must not decide
     * how a step is cut; and what to allow for it in their place. */
    uint64_t incidental, allowance;
    uint64_t episodes; /* the most that a step's have taken; counted against `plenty` */
    esp_cache *cache;  /* once there is one: its room follows what is left */
    int ranks;         /* that share each optimiser */
    bool on_gpu;
    bool fills_gpu; /* so a larger --memory would not help */
} esp_budget;

/* For 0: most of the machine's memory, but to save time only what other programs leave free.
 * The ranks on one host divide that. On a GPU it is all about the GPU's memory. */
esp_budget esp_budget_of(uint64_t memory, const esp_device *dev, esp_place place);
static inline uint64_t esp_budget_left(const esp_budget *b) { return b->limit - b->spent; }

/* What memory of the host's counts for: nothing, if the budget is a GPU's. */
static inline uint64_t esp_budget_of_host(const esp_budget *b, uint64_t bytes) {
    return b->on_gpu ? 0 : bytes;
}

/* `what` is plural, and `remedy` a command. */
esp_status esp_budget_spend(esp_budget *budget, uint64_t bytes, const char *what,
                            const char *remedy, esp_error *err);
/* Spends on parameters, and if they are trained on this rank's part of their optimiser. */
esp_status esp_budget_afford(esp_budget *budget, const esp_params *params, esp_error *err);
/* Spends on the program itself, with its tokenizer for this vocabulary. */
esp_status esp_budget_start(esp_budget *budget, int64_t tokenizer_size, esp_error *err);
/* Spends on a further model's tokenizer. */
esp_status esp_budget_tokenizer(esp_budget *budget, int64_t size, esp_error *err);
/* Spends on operations' scratch space, and on the sampler's steps unless `replies` is 0. */
esp_status esp_budget_work(esp_budget *budget, esp_policy policy, int64_t context, int64_t replies,
                           esp_error *err);
/* Gives a cache's room all that is left, now and after any later spending. */
esp_status esp_budget_attach(esp_budget *budget, esp_cache *cache, esp_error *err);
/* Between steps: keeps activations out of the memory that a step's episodes were seen to take. */
esp_status esp_budget_note_episodes(esp_budget *budget, uint64_t bytes, esp_error *err);

/* The room to size trees for. */
uint64_t esp_budget_for_trees(const esp_budget *budget);
/* The process's peak if the room meets `demand`. */
uint64_t esp_budget_estimate(const esp_budget *budget, esp_policy policy, esp_demand demand);
