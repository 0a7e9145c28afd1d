/* A subject's logs, as the page gets them. Each function adds members to an open object. A line
 * that is cut off or is no JSON is left out; unless it is the last, which a live run may be
 * writing, it is counted in "damaged", with a warning. */
#pragma once

#include "report/sheet.h"
#include "report/subject.h"

/* The metrics as columns, and the signs of a collapse in them. */
esp_status esp_metrics_put(const char *path, const esp_monitor *monitor, esp_buf *out,
                           esp_error *err);

/* Adds episodes or trees to the sheet, in parcels of whole groups, and a row of figures for each to
 * the log's index. If they would take over `allowance` bytes, evenly spread parcels are left out,
 * though never the first or the last. */
esp_status esp_transcripts_add(esp_sheet *sheet, esp_subject_log *log, uint64_t allowance,
                               const esp_monitor *monitor, esp_error *err);
/* What the numbers in those rows stand for. */
void esp_transcripts_put_legend(esp_buf *out);
