/* Replies kept in a folder, one file for each URL, so that a run can be repeated. */
#pragma once

#include "base/str.h"

typedef struct {
    int code;                    /* 0 if no reply came */
    const char *failure;         /* why, in that case */
    const char *type, *location; /* those headers; NULL if absent */
    esp_str body;
    bool is_cut;
    bool is_stored; /* it was read from a recording */
} esp_web_reply;

/* The file appears whole or not at all. */
esp_status esp_recording_put(esp_arena *scratch, const char *folder, const char *url,
                             const esp_web_reply *reply, esp_error *err);
/* `out->is_stored` says whether there is one. */
esp_status esp_recording_get(esp_arena *arena, const char *folder, const char *url,
                             esp_web_reply *out, esp_error *err);
