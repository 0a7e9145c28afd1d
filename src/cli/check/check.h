/* What the parts of `espalier check` share. */
#pragma once

#include "base/set.h"
#include "cli/cli.h"

#include <pthread.h>

/* What is found, as text for people and as JSON. */
typedef struct {
    esp_arena *arena;
    esp_buf text, json;
    bool as_json, in_colour;
    int64_t to_show; /* records or episodes, token by token */
    size_t problem_count;
    esp_names problems; /* the first of them */

    /* This one passes all on to the outer one, but for the warnings, which it keeps. */
    esp_monitor monitor;
    const esp_monitor *outer;
    pthread_mutex_t lock;
    esp_arena *warning_arena;
    esp_set warnings;
    const char *place; /* optional: to put before each warning */
} cli_findings;

/* findings.c */

esp_status cli_findings_open(cli_findings *f, esp_arena *arena, const esp_monitor *outer,
                             bool as_json, esp_error *err);
/* Starts a part of the text, and an object under `key`. */
void cli_findings_begin(cli_findings *f, const char *key, const char *title, const char *name);
/* Ends it, and prints it. */
esp_status cli_findings_end(cli_findings *f, esp_error *err);
/* A line of the text. */
void cli_findings_fact(cli_findings *f, const char *label, const char *format, ...)
    ESP_PRINTF(3, 4);
/* A line for text that came from outside. It shows the start of a long one. */
void cli_findings_quote(cli_findings *f, const char *label, esp_str text);
/* Notes bad input as a problem, and so gives ESP_OK. Any other status it gives back. */
esp_status cli_findings_take(cli_findings *f, esp_status status, esp_error *err);
/* Prints the warnings and problems, and fails if there is a problem. */
esp_status cli_findings_close(cli_findings *f, esp_buf *result, esp_error *err);

static inline const char *cli_plural(size_t count) { return count == 1 ? "" : "s"; }

/* tokens.c */

/* Start with `cli_token_tally t = {arena}`. */
typedef struct {
    esp_arena *arena;
    ESP_VEC(size_t) lengths; /* of each sequence */
    size_t tokens, learned;
    size_t shown;          /* records or episodes */
    esp_buf text, samples; /* those, to follow the figures */
} cli_token_tally;

esp_status cli_tally_trace(cli_token_tally *tally, const esp_trace *trace, esp_error *err);
/* Draws its tokens, with marks on those that carry loss. `cut` more would have followed. */
void cli_show_trace(const cli_findings *f, cli_token_tally *tally, const esp_lm *lm,
                    const char *place, const esp_trace *trace, size_t cut);
void cli_put_token_counts(cli_findings *f, cli_token_tally *tally, int64_t context);
void cli_put_samples(cli_findings *f, const cli_token_tally *tally);

/* data.c */

typedef struct {
    const char *path;
    esp_records *records; /* NULL for a corpus */
    bool is_plain;        /* text; `bytes` and `lines` count it */
    size_t bytes, lines;
    const char *method, *env; /* at most one: what it seems to be for */
} cli_data;

esp_status cli_data_open(cli_call *call, const char *path, bool is_corpus, cli_data *out,
                         esp_error *err);
/* `trainer` has a method, and perhaps a model. It also checks --eval-data. */
esp_status cli_check_data(cli_findings *f, esp_trainer *trainer, const cli_data *data,
                          esp_error *err);

/* env.c */

/* The agent has the environment, and plays that many episodes if it can. */
esp_status cli_check_env(cli_findings *f, const esp_agent *agent, int64_t episodes, int64_t seed,
                         esp_error *err);

/* recipe.c */

esp_status cli_check_recipe(cli_findings *f, const char *path, esp_names settings, esp_error *err);
