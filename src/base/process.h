/* A child process that answers each line with a line. One thread at a time may use it.
 *
 * The child leads its own process group, and the whole group is killed when the arena is released
 * or this process dies. Signal dispositions are left alone, and no SIGPIPE is delivered. */
#pragma once

#include "base/file.h"
#include "base/monitor.h"

typedef struct esp_process esp_process;

typedef struct {
    double timeout;             /* seconds for one request and its reply together */
    size_t reply_limit;         /* bytes */
    const char *timeout_option; /* the flag that raises the timeout, for messages */
    const esp_monitor *monitor; /* its stop flag ends a call early */
    bool echo;                  /* what the child writes to standard error becomes notes */
    esp_names variables;        /* NAME=VALUE, in place of ours of those names */
} esp_process_limits;

/* Runs `/bin/sh -c command`, with none of our descriptors, and never as a rank of our job. */
esp_status esp_process_start(esp_arena *arena, const char *command, esp_process_limits limits,
                             esp_process **out, esp_error *err);

/* `word` as the shell must be given it; NULL when out of memory. */
const char *esp_shell_quote(esp_arena *arena, const char *word);

/* Sends `request`, which ends with a newline, and waits for a line that is not blank. The reply
 * lasts until the next call. After a failure the process is of no more use. Messages continue a
 * sentence whose subject is the child: "exited with status 3 ...". */
esp_status esp_process_ask(esp_process *process, esp_str request, esp_str *reply, esp_error *err);

/* In place of that: sends all of its input, and waits for it to exit with status 0. Gives its last
 * line that is not blank. The timeout runs from `last_active(context)`, a time of esp_now's, if
 * that is later than the start. */
esp_status esp_process_finish(esp_process *process, esp_str input, double (*last_active)(void *),
                              void *context, esp_str *line, esp_error *err);

/* Whether the last call failed because the child had left without reading any of its request, so
 * that the request may safely go to another. */
bool esp_process_left_early(const esp_process *process);

/* Kills the group, and appends the end of its standard error to the message in `err`. */
void esp_process_abandon(esp_process *process, esp_error *err);

/* Closes the child's input. From now it has a second to exit, which releasing it waits for. */
void esp_process_dismiss(esp_process *process);
