/* Questions to search for, with whatever is known of their answers. */
#pragma once

#include "env/splits.h"

/* Of a claim. */
typedef enum { ESP_NO_LABEL, ESP_SUPPORTED, ESP_CONTRADICTED, ESP_NOT_ENOUGH_INFO } esp_claim_label;

typedef struct {
    esp_str document;
    size_t sentence; /* from 0 */
} esp_evidence;

/* All but the first two are optional. */
typedef struct {
    esp_str id, text;
    ESP_VEC(esp_str) answers; /* short ones, any of which is right */
    esp_claim_label label;
    ESP_VEC(esp_str) relevant; /* documents, with their grades above 0 */
    ESP_VEC(double) grades;
    ESP_VEC(esp_evidence) evidence;
} esp_topic;

typedef struct {
    ESP_VEC(esp_topic) all;
    esp_splits splits;
    esp_digest digest; /* of what was read */
} esp_topics;

/* Reads a BEIR folder's queries.jsonl and qrels/SPLIT.tsv, or a file of records: "question", and
 * optionally "id", "split", "answer" (one or a list), "label", "relevant" and "evidence". */
esp_status esp_topics_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                           esp_topics **out, esp_error *err);
/* Where there is no dev split, every tenth training question becomes it. */
esp_status esp_topics_hold_out(esp_arena *arena, esp_topics *topics, esp_error *err);
esp_status esp_topics_get(esp_topics *topics, esp_split split, int64_t index, const esp_topic **out,
                          esp_error *err);
/* Whether any question has a relevant document. */
bool esp_topics_are_judged(const esp_topics *topics);
/* The document's place in `relevant`, or ESP_NOT_FOUND. */
size_t esp_topic_find(const esp_topic *topic, esp_str document);
