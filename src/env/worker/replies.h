/* Reading a worker's replies. One that breaks the protocol fails with ESP_ERR_INPUT. */
#pragma once

#include "base/json.h"
#include "env/env.h"

typedef struct {
    esp_opening opening;
    esp_str version;
    int64_t tasks; /* 0 if there is no end to them */
    size_t roles;  /* 0 unless it is a team's task */
    bool has_expert, has_actions, has_snapshot;
} esp_reset_reply;

/* What the defaults of an episode's next step depend on. */
typedef struct {
    double reward, progress;
} esp_totals;

esp_status esp_reply_reset(const json_object *reply, esp_arena *arena, esp_reset_reply *out,
                           esp_error *err);
esp_status esp_reply_step(const json_object *reply, esp_totals *totals, esp_step *out,
                          esp_error *err);
/* The same for a team's step, whose progress is by default its reward, held between 0 and 1. */
esp_status esp_reply_joint_step(const json_object *reply, size_t roles, esp_arena *arena,
                                esp_step *out, esp_error *err);
/* A list of a text for each role. */
esp_status esp_reply_each(const json_object *reply, const char *key, size_t roles, esp_str *out,
                          esp_error *err);
esp_status esp_reply_text(const json_object *reply, const char *key, esp_str *out, esp_error *err);
esp_status esp_reply_names(const json_object *reply, const char *key, esp_arena *arena,
                           esp_names *out, esp_error *err);
