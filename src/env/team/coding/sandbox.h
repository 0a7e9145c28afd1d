/* Running a model's code. Each program gets a new bubblewrap sandbox, with no network, none of the
 * user's files or variables, and a small work folder. python/espalier/runner.py runs inside. */
#pragma once

#include "base/json.h"
#include "base/monitor.h"

#include <semaphore.h>

typedef struct {
    const char *interpreter;
    int64_t workers;
    double timeout;  /* of each test */
    uint64_t memory; /* of the program */
} esp_sandbox_config;

typedef struct {
    esp_sandbox_config config;
    const char *command;
    const esp_monitor *monitor;
    sem_t places;
} esp_sandbox;

typedef struct {
    esp_str preamble, aux, main, name;
    const json_object *problem; /* with "test", or "test_list" and "test_imports" */
} esp_program;

typedef struct {
    esp_str text, error; /* the second has no `ptr` if the test passed */
} esp_test_result;

typedef struct {
    esp_str syntax_error; /* no `ptr` if the program parses */
    ESP_VEC(esp_test_result) tests;
    bool calls_aux, is_wrapper, discards;
} esp_trial;

/* Fails, with the remedy, unless a program can be run. */
esp_status esp_sandbox_open(esp_arena *arena, esp_sandbox_config config, const esp_monitor *monitor,
                            esp_sandbox *out, esp_error *err);
/* Whatever the program does is in the trial. A failure is the sandbox's own, or the tests'. */
esp_status esp_sandbox_try(esp_sandbox *sandbox, esp_program program, esp_arena *arena,
                           esp_trial *out, esp_error *err);
