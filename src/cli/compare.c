#include "cli/compare.h"

#include <inttypes.h>
#include <math.h>

enum { NAME_WIDTH = 19 };

esp_status cli_result_add(cli_result *r, const esp_episode *e, esp_error *err) {
    const bool failed = e->end == ESP_END_FAILED;
    ESP_PUSH(r->scores.arena, r->outcomes,
             failed ? (cli_outcome){NAN, NAN} : (cli_outcome){e->success, e->progress});
    return cli_scores_add(&r->scores, e, err);
}

typedef struct {
    int64_t pairs; /* the tasks on which neither failed */
    double mean;
    esp_interval interval;
} gain;

static gain gain_over(const cli_result *first, const cli_result *r, bool of_success) {
    double sum = 0, squares = 0;
    int64_t pairs = 0;
    for (size_t i = 0; i < r->outcomes.len; i++) {
        const cli_outcome a = first->outcomes.items[i], b = r->outcomes.items[i];
        const double difference = of_success ? b.success - a.success : b.progress - a.progress;
        if (isnan(difference)) continue;
        pairs++;
        sum += difference;
        squares += difference * difference;
    }
    return (gain){pairs, sum / (double)pairs, esp_difference_interval(sum, squares, pairs)};
}

static void put_count(esp_buf *out, int64_t count, const char *what) {
    if (count) esp_buf_printf(out, "%" PRId64 " %s\n", count, what);
}

static void put_own_table(const cli_result *r, esp_buf *out) {
    const esp_tally *t = &r->tally;
    cli_scores_table(&r->scores, t, out);
    cli_dialogue_line(t, out);
    if (r->strategy->retries)
        esp_buf_printf(
            out, "These are the best of %.1f attempts a task; the last made %.1f%% progress\n",
            esp_tally_mean(t, (double)t->attempts), 100 * esp_tally_mean(t, t->last_progress));
    if (r->strategy->searches)
        esp_buf_printf(out, "A task's search took %.1f simulated steps and %.1f calls of a model\n",
                       esp_tally_mean(t, (double)t->simulated),
                       esp_tally_mean(t, (double)t->evaluations));
    if (r->strategy->thinks)
        esp_buf_printf(out, "%" PRId64 " thoughts, of which %" PRId64 " were malformed\n",
                       t->thoughts, t->malformed);
    put_count(out, t->thoughts_without_room, "thoughts had no room; see --thinker.max-context");
    put_count(out, t->unparsed,
              r->strategy->for_teams ? "joint replies lacked a role's part; see --max-new-tokens"
              : t->legs
                  ? "of the executor's replies had no command and verdict; see --max-new-tokens"
                  : "replies named no action; see --action-format and --max-new-tokens");
    put_count(out, r->strategy == &esp_strategy_discussion ? t->misread : 0,
              "revisions were empty, so their drafts stood");
    put_count(out, t->legs - t->legs_finished,
              "sub-tasks were never declared done; see --executor.max-turns");
    put_count(out, t->shortened, "lost their oldest turns to a full context; see --max-context");
    put_count(out, t->ends[ESP_END_CONTEXT_FULL],
              "filled the context; see --window and --max-context");
}

static void put_scores_row(const cli_result *first, const cli_result *r, esp_buf *out) {
    const esp_tally *t = &r->tally;
    esp_buf_printf(out, "%-*s", NAME_WIDTH, r->strategy->name);
    for (int of_success = 1; of_success >= 0; of_success--) {
        const gain g = gain_over(first, r, of_success);
        esp_buf_printf(out, " %7.1f%%",
                       100 * esp_tally_mean(t, of_success ? (double)t->successes : t->progress));
        if (r != first && g.pairs)
            esp_buf_printf(out, " %+6.1f (%+6.1f, %+6.1f)", 100 * g.mean, 100 * g.interval.low,
                           100 * g.interval.high);
        else if (of_success)
            esp_buf_printf(out, "%24s", "");
    }
    esp_buf_char(out, '\n');
}

static void put_cost_row(const cli_result *r, esp_buf *out) {
    const esp_tally *t = &r->tally;
    const double tasks = (double)(t->episodes - t->failed);
    esp_buf_printf(out, "%-*s %8.1f %6.1f %8.1f %11.0f %8.0f %11.0f %8.3f\n", NAME_WIDTH,
                   r->strategy->name, (double)t->attempts / tasks,
                   (double)(t->turns + t->simulated) / tasks, (double)t->thoughts / tasks,
                   (double)t->tokens_read / tasks, (double)t->tokens_sampled / tasks,
                   (double)t->thinker_sampled / tasks, r->seconds / (double)t->episodes);
}

static void put_exploration_row(const cli_result *r, esp_buf *out) {
    const esp_exploration both[] = {r->tally.actions, r->tally.observations};
    const double count = (double)r->tally.explored;
    esp_buf_printf(out, "%-*s", NAME_WIDTH, r->strategy->name);
    for (size_t i = 0; i < ESP_COUNT(both); i++)
        esp_buf_printf(out, " %*.2f %10.2f %7.2f", i ? 23 : 18, both[i].diversity / count,
                       both[i].repetition / count, both[i].stutter / count);
    esp_buf_char(out, '\n');
}

void cli_results_table(const cli_result *results, size_t count, esp_buf *out) {
    for (size_t i = 0; i < count; i++) {
        if (count > 1) esp_buf_printf(out, "\n%s\n", results[i].strategy->name);
        put_own_table(&results[i], out);
    }
    if (count == 1) return;
    esp_buf_printf(out, "\n%-*s  success %23s progress %23s\n", NAME_WIDTH, "Scores",
                   "paired gain (95%)", "paired gain (95%)");
    for (size_t i = 0; i < count; i++) put_scores_row(results, &results[i], out);
    esp_buf_printf(out,
                   "\n%-*s attempts  steps thoughts tokens read  sampled the thinker  seconds\n",
                   NAME_WIDTH, "Cost of a task");
    for (size_t i = 0; i < count; i++) put_cost_row(&results[i], out);
    if (results->strategy->for_teams) return;
    esp_buf_printf(
        out,
        "\n%-*s actions: diversity repetition stutter observations: diversity repetition stutter\n",
        NAME_WIDTH, "Exploration");
    for (size_t i = 0; i < count; i++) put_exploration_row(&results[i], out);
}

static void put_role_cost(esp_buf *b, esp_speaker speaker, const esp_tally *t) {
    const bool acts = speaker == ESP_ACTOR;
    esp_put_open(b, esp_speaker_name(speaker), '{');
    esp_put_int(b, "tokens_read", acts ? t->tokens_read - t->thinker_read : t->thinker_read);
    esp_put_int(b, "tokens_sampled",
                acts ? t->tokens_sampled - t->thinker_sampled : t->thinker_sampled);
    esp_put_real(b, "seconds", t->seconds[speaker]);
    esp_put_close(b, '}');
}

static void put_result(esp_buf *b, const cli_result *r) {
    esp_put_text(b, "strategy", r->strategy->name);
    cli_put_tally(b, &r->tally);
    esp_put_int(b, "tokens_computed", (int64_t)r->tokens_computed);
    esp_put_real(b, "seconds", r->seconds);
    for (esp_speaker s = 0; r->strategy->thinks && s < ESP_SPEAKERS; s++)
        put_role_cost(b, s, &r->tally);
    esp_put_close(b, '}');
    cli_put_score_rows(b, &r->scores);
}

static void put_gain(esp_buf *b, const char *key, gain g) {
    esp_put_open(b, key, '{');
    esp_put_real(b, "mean", g.mean);
    cli_put_interval(b, "interval", g.interval);
    esp_put_int(b, "pairs", g.pairs);
    esp_put_close(b, '}');
}

void cli_put_results(esp_buf *b, const cli_result *results, size_t count) {
    put_result(b, results);
    if (count == 1) return;
    esp_put_open(b, "strategies", '[');
    for (const cli_result *r = results; r < results + count; r++) {
        esp_put_open(b, NULL, '{');
        put_result(b, r);
        if (r != results) {
            put_gain(b, "success_gain", gain_over(results, r, true));
            put_gain(b, "progress_gain", gain_over(results, r, false));
        }
        esp_put_close(b, '}');
    }
    esp_put_close(b, ']');
}
