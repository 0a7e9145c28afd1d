#include "report/report.h"

#include "report/logs.h"

#include <stdlib.h>
#include <time.h>

#define IDLE_SHARE 10 /* following waits this many times as long as it writes, to spare the run */

static int by_size(const void *left, const void *right) {
    const esp_subject_log *const *a = left, *const *b = right;
    return ((*a)->bytes > (*b)->bytes) - ((*a)->bytes < (*b)->bytes);
}

/* Each log may take an equal part of what the smaller ones left, so only the largest are sampled.
 */
static esp_status add_transcripts(esp_sheet *sheet, const esp_report_plan *plan, esp_survey *survey,
                                  esp_error *err) {
    ESP_VEC(esp_subject_log *) logs = {0};
    for (size_t i = 0; i < survey->subjects.len; i++) {
        esp_subject *s = &survey->subjects.items[i];
        for (esp_log log = ESP_LOG_EPISODES; log < ESP_LOGS; log++)
            if (s->logs[log].path) ESP_PUSH(sheet->arena, logs, &s->logs[log]);
    }
    if (logs.len) qsort(logs.items, logs.len, sizeof(esp_subject_log *), by_size);
    for (size_t i = 0; i < logs.len; i++) {
        const uint64_t left =
            plan->transcript_bytes - ESP_MIN(sheet->bytes, plan->transcript_bytes);
        ESP_TRY(
            esp_transcripts_add(sheet, logs.items[i], left / (logs.len - i), plan->monitor, err));
    }
    return ESP_OK;
}

static esp_status put_subject(esp_arena *scratch, const esp_report_plan *plan, const esp_subject *s,
                              esp_buf *out, esp_error *err) {
    static const char *const keys[ESP_LOGS] = {"metrics", "episodes", "trees"};
    esp_put_open(out, NULL, '{');
    esp_subject_put(out, s);
    if (s->needs_scoring) {
        esp_put_open(out, "result", '{');
        ESP_TRY(plan->score(scratch, s->logs[ESP_LOG_EPISODES].path, plan->monitor, out, err));
        esp_put_close(out, '}');
    }
    for (esp_log log = 0; log < ESP_LOGS; log++) {
        const esp_subject_log *l = &s->logs[log];
        if (!l->path) continue;
        esp_put_open(out, keys[log], '{');
        if (log == ESP_LOG_METRICS) ESP_TRY(esp_metrics_put(l->path, plan->monitor, out, err));
        esp_buf_add(out, (esp_str){l->index.ptr, l->index.len});
        esp_put_close(out, '}');
    }
    esp_put_close(out, '}');
    return ESP_OK;
}

/* `refresh` is the seconds after which the page is to load itself again, or 0. */
static esp_status write_sheet(esp_arena *arena, const esp_report_plan *plan, esp_survey *survey,
                              double refresh, esp_error *err) {
    esp_sheet sheet;
    esp_buf b = {arena};
    ESP_TRY(esp_sheet_open(arena, plan->out, &sheet, err));
    ESP_TRY(add_transcripts(&sheet, plan, survey, err));
    esp_put_open(&b, NULL, '{');
    esp_put_text(&b, "espalier", esp_version());
    esp_put_int(&b, "written", time(NULL));
    esp_put_real(&b, "refresh", refresh);
    esp_put_bool(&b, "unfinished", survey->unfinished);
    esp_transcripts_put_legend(&b);
    esp_put_open(&b, "titles", '[');
    for (size_t i = 0; i < survey->titles.len; i++) esp_put_text(&b, NULL, survey->titles.items[i]);
    esp_put_close(&b, ']');
    esp_put_open(&b, "subjects", '[');
    for (size_t i = 0; i < survey->subjects.len; i++)
        ESP_TRY(ESP_WITH_ARENA(put_subject, plan, &survey->subjects.items[i], &b, err));
    esp_buf_text(&b, "]}");
    ESP_TRY(esp_sheet_add(&sheet, &b, err));
    return esp_sheet_commit(&sheet, err);
}

typedef struct {
    esp_report_plan plan;
    double wait;
    bool is_live; /* the page that is there reloads */
    uint64_t mark;
} follower;

static esp_status update(esp_arena *arena, follower *f, esp_error *err) {
    const double began = esp_now();
    esp_survey survey;
    ESP_TRY(esp_survey_take(arena, f->plan.paths, &survey, err));
    const bool goes_on = f->plan.follow > 0 && survey.unfinished;
    if (goes_on && f->is_live && survey.mark == f->mark) return ESP_OK;
    ESP_TRY(write_sheet(arena, &f->plan, &survey, goes_on ? f->wait : 0, err));
    f->wait = ESP_MAX(f->plan.follow, IDLE_SHARE * (esp_now() - began));
    f->is_live = goes_on;
    f->mark = survey.mark;
    return ESP_OK;
}

esp_status esp_report_write(const esp_report_plan *plan, esp_error *err) {
    follower f = {*plan, plan->follow};
    ESP_TRY(ESP_WITH_ARENA(update, &f, err));
    if (!f.is_live) return ESP_OK;
    esp_note(plan->monitor, "following: open %s, which reloads until the end or Ctrl-C", plan->out);
    const esp_monitor quiet = {.stop = plan->monitor ? plan->monitor->stop : NULL};
    esp_status status = ESP_OK;
    f.plan.monitor = &quiet; /* its warnings would only repeat */
    while (f.is_live && !status) {
        status = esp_pause(&quiet, f.wait, err);
        if (!status) status = ESP_WITH_ARENA(update, &f, err);
    }
    if (status != ESP_ERR_INTERRUPTED) return status;
    f.plan.follow = 0; /* so that the page stops reloading */
    f.plan.monitor = NULL;
    ESP_TRY(ESP_WITH_ARENA(update, &f, err));
    return status;
}
