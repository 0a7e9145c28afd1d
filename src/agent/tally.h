/* Summing up episodes. */
#pragma once

#include "agent/episode.h"

/* Of an episode's L actions, or the L observations that answered them, each trimmed. */
typedef struct {
    double diversity;  /* distinct ones / L */
    double repetition; /* those that occur more than once / L */
    double stutter;    /* those equal to the one before / (L - 1) */
} esp_exploration;

/* Sums over the episodes that are dialogues. */
typedef struct {
    int64_t count, correct, valid_answers, turns;
    int64_t questions, refusals; /* that the respondent got, and of those left unanswered */
} esp_dialogue_tally;

/* Sums over episodes. Failed ones are counted, and left out of everything else. Scores are of a
 * task's best attempt, and costs of all its attempts. A branch counts from its origin. */
typedef struct {
    int64_t episodes, failed;
    int64_t successes;
    int64_t ends[ESP_END_FAILED];
    double reward;
    double score, score_squares; /* the reward, held between 0 and 1; or a team's progress */
    double progress, progress_squares;
    double last_progress; /* of each task's last attempt */
    esp_exploration actions, observations;
    int64_t explored; /* the episodes in those two: the ones with a turn */
    esp_dialogue_tally dialogues;

    int64_t attempts, turns, rejected, unparsed, cut_off_replies, misread;
    int64_t shortened; /* attempts in which a role's context lost turns */
    int64_t thoughts, malformed, thoughts_without_room;
    int64_t legs, legs_finished;
    int64_t simulated, evaluations;
    int64_t advised; /* episodes, failed ones too, whose last thought was well formed */
    int64_t tokens_read, tokens_sampled;
    int64_t thinker_read, thinker_sampled; /* its part of those */
    double seconds[ESP_SPEAKERS];
    esp_error first_failure;
} esp_tally;

void esp_tally_add(esp_tally *tally, const esp_episode *episode);
/* A sum's mean over the episodes that did not fail; NaN if all did. */
double esp_tally_mean(const esp_tally *tally, double sum);
/* The share of dialogues that ended by naming an option, and of their questions that were refused.
 * The first is NaN where there was no dialogue, and the second 0 where there was no question. */
double esp_tally_valid_answers(const esp_tally *tally);
double esp_tally_refusals(const esp_tally *tally);
/* Whether no episode got as far as one turn. That is in order where every thought was malformed,
 * since the actor was then never asked. */
bool esp_tally_is_fruitless(const esp_tally *tally);
/* Fails, with the cause, if it is fruitless. */
esp_status esp_tally_check(const esp_tally *tally, esp_error *err);

typedef struct {
    double low, high;
} esp_interval;
/* 95% intervals: Wilson's for a count, the normal one for a mean of shares, and Student's for a
 * mean of differences between shares. */
esp_interval esp_count_interval(int64_t hits, int64_t count);
esp_interval esp_mean_interval(double sum, double squares, int64_t count);
esp_interval esp_difference_interval(double sum, double squares, int64_t count);
