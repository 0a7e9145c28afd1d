/* Playing one question to its end, by a script or a policy. */
#pragma once

#include "agent/research/marks.h"
#include "agent/research/networks.h"

typedef ESP_VEC(esp_deed) esp_script;
#define ESP_FIXED_PIPELINE "search,read*3,answer"
/* Names of actions with commas between, each perhaps with *N. */
esp_status esp_script_parse(esp_arena *arena, const char *text, esp_script *out, esp_error *err);

typedef struct {
    /* With actions, it takes those that can apply. Otherwise the policy chooses, but at random with
     * the chance `exploration`, which must be 1 if it has no networks. */
    esp_script script;
    const esp_research_policy *policy;
    double exploration;
    unsigned deeds; /* that it may choose from */
    bool is_flat;
    const esp_judge *judge; /* optional */
    bool serves_a_person;   /* so a policy that abstains must have something to show */
} esp_conduct;

typedef struct {
    esp_deed deed;
    esp_str query;
    double cost;
    const char *failure; /* NULL if there was none */
} esp_footprint;

typedef struct {
    esp_inquiry inquiry;
    ESP_VEC(esp_footprint) trace;
    esp_trail trail; /* of a long script, only its first steps */
    double answer_score, reward;
} esp_quest;

/* Rewards come from whatever the topic has besides its text. Fails if every search did, and the
 * knowledge base had nothing either. A local scribe or judge needs a job of its engine. */
esp_status esp_quest_play(const esp_desk *desk, const esp_conduct *conduct, const esp_topic *topic,
                          esp_rng rng, esp_arena *arena, esp_quest *out, esp_error *err);

/* The member "trace" of an open JSON object. */
void esp_quest_put_trace(const esp_quest *quest, esp_buf *out);
