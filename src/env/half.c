#include "env/half.h"

#include "env/splits.h"

typedef struct {
    int half;
} half_config;

static const esp_option options[] = {
    {ESP_FIELD(half_config, half), .initial = "all", .choices = "all|1|2",
     .help = "Keeps one of two halves of the train split, which share no task. The dev and test "
             "splits stay whole."},
};
const esp_option_group esp_half_options = ESP_GROUP("Training tasks", NULL, half_config, options);

esp_half esp_half_chosen(const esp_options *given) {
    const half_config *config = given ? esp_options_get(given, &esp_half_options) : NULL;
    return config ? (esp_half)config->half : ESP_BOTH_HALVES;
}

/* Each pair of neighbours is dealt by a hash: by a fixed rule, kinds that take turns would all fall
 * to one side. */
int64_t esp_half_task(esp_half half, int64_t index) {
    if (half == ESP_BOTH_HALVES) return index;
    esp_rng rng = esp_rng_named(esp_rng_seed((uint64_t)index), "half");
    return 2 * index + (esp_rng_below(&rng, 2) == (half == ESP_FIRST_HALF));
}

esp_status esp_half_count(esp_half half, int64_t count, const char *place, int64_t *out,
                          esp_error *err) {
    *out = half == ESP_BOTH_HALVES ? count : count / 2 + (esp_half_task(half, count / 2) < count);
    if (*out || !count) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%.200s has one train task, and it is in the other half; add some, or leave "
                    "out --half",
                    place);
}

/* Only the table is replaced, so the environment is still the struct that its kind made. */
typedef struct {
    esp_env_ops ops;
    const esp_env_ops *whole;
} halved_ops;

static const esp_env_ops *whole_ops(const esp_env *env) {
    return ((const halved_ops *)env->ops)->whole;
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    ESP_TRY(whole_ops(env)->count(env, split, out, err));
    return split == ESP_SPLIT_TRAIN ? esp_half_count(env->half, *out, env->spec, out, err) : ESP_OK;
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **episode,
                        esp_opening *out, esp_error *err) {
    if (task.split == ESP_SPLIT_TRAIN) {
        int64_t tasks;
        ESP_TRY(count(env, task.split, &tasks, err));
        ESP_TRY_AT(esp_task_check(task, tasks ? tasks : INT64_MAX / 2, env->spec, err), err,
                   "--half %d", (int)env->half);
        task.index = esp_half_task(env->half, task.index);
    }
    return whole_ops(env)->begin(env, task, arena, episode, out, err);
}

esp_status esp_env_halve(esp_arena *arena, esp_env *env, esp_half half, esp_error *err) {
    if (half == ESP_BOTH_HALVES) return ESP_OK;
    halved_ops *halved;
    ESP_ALLOC(arena, halved, 1);
    memcpy(&halved->ops, env->ops, ESP_MIN(env->ops->size, sizeof halved->ops));
    halved->ops.count = count;
    halved->ops.begin = begin;
    halved->whole = env->ops;
    env->ops = &halved->ops;
    env->half = half;
    return ESP_OK;
}
