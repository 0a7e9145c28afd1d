/* A recipe: named stages, each one a command with its options. */
#pragma once

#include "cli/cli.h"

typedef struct {
    const char *name;
    cli_call call;
    const char *out; /* NULL for a command that writes nothing */
} cli_stage;
typedef ESP_VEC(cli_stage) cli_stages;

typedef struct {
    const char *path, *out;
    const char *seed;   /* optional: for every stage that takes one */
    esp_names settings; /* KEY=VALUE, for a variable; STAGE.OPTION=VALUE, for one option */
} cli_recipe;

/* Reads and checks all stages, so that a mistake in the last is found before the first runs. */
esp_status cli_recipe_read(esp_arena *arena, const cli_recipe *recipe, const esp_monitor *monitor,
                           cli_stages *out, esp_error *err);
