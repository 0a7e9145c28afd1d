/* Timed work on random tokens, through the engine and the learner that training uses. */
#pragma once

#include "compute/profile.h"
#include "model/optimizer.h"
#include "role/lm.h"

typedef enum {
    ESP_WORK_PREFILL,
    ESP_WORK_DECODE,
    ESP_WORK_LEARN, /* an update on given sequences */
    ESP_WORK_STEP,  /* rollouts, and an update on them */
    ESP_WORK_TREE,  /* an update of an actor and a critic on given turns */
} esp_work_kind;

typedef struct {
    const char *name;
    esp_work_kind kind;
    int64_t sequences, prompt_tokens;
    int64_t turns, reply_tokens;
    int64_t observed_tokens; /* between two replies */
    bool shared;             /* the sequences have one prompt */
    bool fresh;              /* each turn has a new prompt, and no history */
} esp_workload;

/* The most tokens in one of its contexts. */
int64_t esp_workload_context(const esp_workload *work);

typedef struct {
    double seconds;
    int64_t tokens; /* read, decoded or learned from; in the last, a shared prefix counts once */
    double flop;
    double bytes;      /* when decoding: the weights, keys and values that it must read */
    uint64_t estimate; /* of the peak memory, if it learns */
    esp_profile profile;
} esp_timing;

typedef struct {
    esp_lm *lm;
    esp_profile *profile;     /* attached to its device */
    esp_optimizer *optimizer; /* for work that learns */
    const esp_monitor *monitor;
    esp_lm *critic; /* for work on trees */
    esp_optimizer critic_optimizers[2];
} esp_bench;

/* Runs the work once to warm up, and gives the median of `repeats` more. */
esp_status esp_bench_time(esp_bench *bench, const esp_workload *work, int64_t repeats,
                          esp_timing *out, esp_error *err);
