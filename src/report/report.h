/* One HTML file about runs, evaluations and recipes, which needs no other file and no network. */
#pragma once

#include "base/file.h"
#include "base/monitor.h"

#define ESP_REPORT_FILE "report.html"

/* Adds the members that `eval --json` would have printed for a file of episodes. */
typedef esp_status esp_scoring_fn(esp_arena *arena, const char *path, const esp_monitor *monitor,
                                  esp_buf *out, esp_error *err);

typedef struct {
    esp_names paths; /* of runs, of recipes' folders, and of what eval wrote or printed */
    const char *out;
    uint64_t transcript_bytes; /* about the most that episodes and trees take; past it, a sample */
    double follow; /* the least seconds between rewrites, until all have finished; 0 writes once */
    esp_scoring_fn *score;
    const esp_monitor *monitor;
} esp_report_plan;

/* The file appears whole or not at all, and replaces only another report. */
esp_status esp_report_write(const esp_report_plan *plan, esp_error *err);
