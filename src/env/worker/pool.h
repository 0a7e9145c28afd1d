/* A pool of worker processes, each of which answers a line of JSON with a line of JSON. */
#pragma once

#include "base/json.h"
#include "base/process.h"

#include <pthread.h>

typedef struct {
    const char *command;
    const char *name; /* for messages */
    esp_str greeting; /* optional: the first request to each; all must answer it alike */
    size_t size;
    esp_process_limits limits;
} esp_workers_config;

typedef struct esp_workers esp_workers;

/* The use of one worker. Start with `esp_lease l = {pool}`, and do not move it while it is held. */
typedef struct {
    esp_workers *pool;
    struct esp_worker *worker; /* NULL unless held */
} esp_lease;

/* The configuration's texts must last as long as the arena. No process starts until one is needed.
 */
esp_status esp_workers_open(esp_arena *arena, esp_workers_config config, esp_workers **out,
                            esp_error *err);

/* Waits for a free worker. If every one is held by a thread that waits here, the pool grows.
 * Prefers the worker that was given back with `stamp`, and says whether it got that one. */
esp_status esp_lease_take(esp_lease *lease, uint64_t stamp, bool *stamped, esp_error *err);
/* `stamp` names the state that the worker is in; 0 for none. Does nothing unless it is held. */
void esp_lease_give(esp_lease *lease, uint64_t stamp);

/* Starts a new process for the lease, and gives its reply to the greeting, if there is one. */
esp_status esp_lease_start(esp_lease *lease, esp_arena *arena, json_object **reply, esp_error *err);
/* A reply is an object without an "error". */
esp_status esp_lease_ask(esp_lease *lease, esp_str request, esp_arena *arena, json_object **reply,
                         esp_error *err);
/* The same for a request that any worker can answer, so it starts a process if need be. */
esp_status esp_lease_ask_any(esp_lease *lease, esp_str request, esp_arena *arena,
                             json_object **reply, esp_error *err);
/* Passes on the status of the operation `op`. After a failure nothing is known of the worker's
 * state, so it is named in the message, stopped and given back. */
esp_status esp_lease_settle(esp_lease *lease, const char *op, esp_status status, esp_error *err);
