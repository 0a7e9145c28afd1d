/* What eval, collect and sift share: an agent that plays, a file for what comes of it, and a
 * journal from which to resume. */
#pragma once

#include "cli/cli.h"

typedef struct {
    int64_t seed, batch_size;
    bool expert, resume, json;
    double noise;
    const char *out;
} cli_playing_config;
extern const esp_option_group cli_playing_options;

typedef struct {
    cli_call *call;
    const cli_playing_config *config;
    esp_agent agent;
    const esp_subtasks *subtasks; /* optional: played in place of the environment's tasks */
    esp_writer *writer;           /* on rank 0, if there is an --out */
    esp_buf line;
    int64_t written, failed;
    esp_journal *journal;
    const char *journal_path;
} cli_player;

/* Settles the options, and opens the environment, the roles and the files. */
esp_status cli_player_open(cli_call *call, const esp_subtasks *subtasks, cli_player *out,
                           esp_error *err);
/* The same, in an environment of the command's own. */
esp_status cli_player_open_in(cli_call *call, esp_env *env, cli_player *out, esp_error *err);
/* Fills in the plan's stream, journal and sub-tasks. */
esp_status cli_player_play(cli_player *player, esp_evaluation plan, esp_tally *out, esp_error *err);
/* Moves `line` to the file. */
esp_status cli_player_write(cli_player *player, esp_error *err);
/* Gives the file its name. */
esp_status cli_player_close(cli_player *player, esp_error *err);

/* Adds the call's options to an open object. */
void cli_put_settings(esp_buf *out, const cli_call *call, bool incidental_too);
/* Returns `status`. If that is a failure, first removes a journal that holds nothing. */
esp_status cli_player_abandon_if(const cli_player *player, esp_status status);
