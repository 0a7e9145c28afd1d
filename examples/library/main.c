/* A new tiny model copies weak play in lift.c, and then improves by the loss in soft_clip.c. It
 * writes its runs in the current folder, and downloads nothing. */
#include "lift.h"
#include "soft_clip.h"

#include <stdio.h>
#include <string.h>

static double sharpness = 2;
static const esp_own_loss loss = {
    .size = sizeof(esp_own_loss),
    .name = "soft-clip",
    .base = "grpo",
    .context = &sharpness,
    .compute = soft_clip,
};

static void note(void *context, bool warning, const char *text) {
    (void)context;
    fprintf(stderr, "%s%s\n", warning ? "warning: " : "", text);
}
static const esp_watcher watcher = {.size = sizeof(esp_watcher), .note = note};

typedef struct {
    const char *name, *value;
} option;

/* The agent sees its goal and the latest floor, and answers with a bare action. */
static const option common[] = {{"strategy", "act"}, {"system", ""},   {"window", "0"},
                                {"max-turns", "12"}, {"threads", "1"}, {0}};

static const struct stage {
    const char *command;
    option options[12];
} stages[] = {
    {"init", {{"env", "own:lift"}, {"dim", "64"}, {"layers", "2"}, {"heads", "4"}, {"out", "new"}}},
    {"collect",
     {{"env", "own:lift"},
      {"expert", "true"},
      {"noise", "0.6"},
      {"episodes", "3000"},
      {"out", "weak.jsonl"}}},
    {"train",
     {{"method", "sft"},
      {"model", "new"},
      {"data", "weak.jsonl"},
      {"lora-rank", "0"},
      {"lr", "3e-3"},
      {"warmup", "20"},
      {"schedule", "cosine"},
      {"save-every", "0"},
      {"out", "clone"}}},
    {"eval",
     {{"model", "clone"},
      {"env", "own:lift"},
      {"episodes", "300"},
      {"temperature", "1"},
      {"max-new-tokens", "4"}}},
    {"train",
     {{"method", "own:soft-clip"},
      {"model", "clone"},
      {"env", "own:lift"},
      {"lora-rank", "0"},
      {"steps", "40"},
      {"updates", "2"},
      {"lr", "6e-4"},
      {"schedule", "linear"},
      {"max-new-tokens", "4"},
      {"out", "agent"}}},
    {"eval",
     {{"model", "agent"},
      {"env", "own:lift"},
      {"episodes", "300"},
      {"temperature", "1"},
      {"max-new-tokens", "4"}}},
};

static esp_status set_all(esp_command *command, const option *options, esp_error *err) {
    esp_status status = ESP_OK;
    for (const option *o = options; o->name && !status; o++)
        status = esp_command_set(command, o->name, o->value, err);
    return status;
}

static esp_status run(esp_arena *arena, const struct stage *stage, esp_error *err) {
    esp_command *command;
    esp_status status = esp_command_new(arena, stage->command, &command, err);
    if (!status) status = esp_command_watch(command, &watcher, err);
    if (!status) status = esp_command_add_env(command, &lift_env, err);
    if (!status) status = esp_command_add_loss(command, &loss, err);
    if (!status) status = set_all(command, common, err);
    if (!status) status = set_all(command, stage->options, err);
    if (!status) status = esp_command_run(command, err);
    if (status || strcmp(stage->command, "eval") != 0) return status;
    double success;
    status = esp_command_number(command, "success", &success, err);
    if (!status) printf("success: %.3f\n", success);
    return status;
}

int main(void) {
    esp_error err;
    esp_status status = ESP_OK;
    esp_arena *arena = esp_arena_new();
    for (size_t i = 0; i < sizeof stages / sizeof *stages && !status; i++)
        status = run(arena, &stages[i], &err);
    if (status) fprintf(stderr, "%s\n", err.message);
    esp_arena_free(arena);
    return status ? 1 : 0;
}
