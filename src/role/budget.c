#include "role/budget.h"

#include "base/memory.h"
#include "engine/scheduler.h"

/* Measured on Linux with glibc. */
enum {
    PROGRAM_BYTES = 14 << 20, /* code, libraries and small allocations */
    SCRATCH_BYTES = 8 << 20,  /* of operations, and the ends of huge pages */
    TOKENIZER_BYTES = 400,    /* for each token */
    REPLY_BYTES = 64 << 10,   /* a thread's stack and its episode */
    SAMPLED_AT_ONCE = 64,     /* rows of logits */
};

esp_budget esp_budget_of(uint64_t memory) {
    const uint64_t machine = esp_memory_limit();
    if (memory) return (esp_budget){ESP_MIN(memory, 4 * machine), ESP_MIN(memory, machine)};
    return (esp_budget){machine / 5 * 4, ESP_MIN(machine, esp_memory_available()) / 5 * 4};
}

static esp_status resize(const esp_budget *b, esp_error *err) {
    if (!b->cache) return ESP_OK;
    return esp_cache_resize(b->cache, esp_budget_left(b), b->plenty - ESP_MIN(b->plenty, b->spent),
                            err);
}

esp_status esp_budget_spend(esp_budget *b, uint64_t bytes, const char *what, const char *remedy,
                            esp_error *err) {
    if (bytes >= esp_budget_left(b))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s need %s, but %s of memory is left; raise --memory%s%s", what,
                        esp_size(bytes).text, esp_size(esp_budget_left(b)).text,
                        remedy ? " or " : "", remedy ? remedy : "");
    b->spent += bytes;
    return resize(b, err);
}

esp_status esp_budget_afford(esp_budget *b, const esp_params *params, esp_error *err) {
    if (!params->trainable)
        return esp_budget_spend(b, esp_params_bytes(params), "the weights",
                                "use a lower --dtype (bf16, q8, q4) or a smaller model", err);
    return esp_budget_spend(b,
                            esp_params_bytes(params) + 2 * sizeof(float) * esp_params_count(params),
                            "the trained weights with their gradients and optimiser",
                            "train a small adapter, as with --lora-rank 16", err);
}

esp_status esp_budget_start(esp_budget *b, const esp_model *model, bool tokenizer, esp_error *err) {
    const uint64_t tokens = tokenizer ? (uint64_t)model->config.vocab : 0;
    return esp_budget_spend(b, PROGRAM_BYTES + SCRATCH_BYTES + TOKENIZER_BYTES * tokens,
                            "the program and its tokenizer", NULL, err);
}

esp_status esp_budget_sample(esp_budget *b, esp_policy policy, int64_t replies, esp_error *err) {
    const int64_t logits = ESP_MIN(replies, SAMPLED_AT_ONCE) * policy.model->config.vocab;
    b->sampling = esp_scheduler_step_bytes(policy, replies) + sizeof(float) * (uint64_t)logits +
                  REPLY_BYTES * (uint64_t)replies;
    return esp_budget_spend(b, b->sampling, "the sampler's buffers", "lower --concurrency", err);
}

esp_status esp_budget_attach(esp_budget *b, esp_cache *cache, esp_error *err) {
    b->cache = cache;
    return resize(b, err);
}

uint64_t esp_budget_estimate(const esp_budget *b, esp_policy policy, esp_demand demand,
                             bool samples) {
    const esp_room *room = &b->cache->room;
    const size_t bytes =
        esp_room_bytes(policy, demand, ESP_MAX(0, esp_room_kept(room, policy, demand)));
    return b->spent - (samples ? 0 : b->sampling) + ESP_MIN(bytes, room->limit);
}
