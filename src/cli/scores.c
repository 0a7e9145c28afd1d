#include "cli/scores.h"

#include "cli/cli.h"

#include <inttypes.h>

enum { WIDEST_NAME = 27 };

static esp_status keep(esp_arena *arena, esp_str *text, esp_error *err) {
    ESP_NEED(text->ptr = esp_strdup(arena, *text));
    return ESP_OK;
}

static bool comes_before(esp_str a, esp_str b) {
    return strcmp(a.len ? a.ptr : "", b.len ? b.ptr : "") < 0;
}

static esp_status add_to_row(cli_scores *s, esp_labels labels, const esp_episode *e,
                             esp_error *err) {
    size_t at = 0;
    while (at < s->rows.len && !esp_str_equal(s->rows.items[at].labels.member, labels.member)) at++;
    while (at < s->rows.len && esp_str_equal(s->rows.items[at].labels.member, labels.member) &&
           comes_before(s->rows.items[at].labels.difficulty, labels.difficulty))
        at++;
    if (at == s->rows.len || !esp_str_equal(s->rows.items[at].labels.member, labels.member) ||
        !esp_str_equal(s->rows.items[at].labels.difficulty, labels.difficulty)) {
        ESP_TRY(keep(s->arena, &labels.member, err));
        ESP_TRY(keep(s->arena, &labels.difficulty, err));
        ESP_RESERVE(s->arena, s->rows, s->rows.len + 1);
        memmove(s->rows.items + at + 1, s->rows.items + at,
                (s->rows.len++ - at) * sizeof *s->rows.items);
        s->rows.items[at] = (cli_score_row){{labels.member, labels.difficulty}};
    }
    cli_score_row *row = &s->rows.items[at];
    if (!row->labels.version.len && labels.version.len) {
        row->labels.version = labels.version;
        ESP_TRY(keep(s->arena, &row->labels.version, err));
    }
    esp_tally_add(&row->tally, e);
    return ESP_OK;
}

esp_status cli_scores_add(cli_scores *s, const esp_episode *e, esp_error *err) {
    ESP_TRY(add_to_row(s, (esp_labels){e->labels.member, .version = e->labels.version}, e, err));
    return e->labels.difficulty.len ? add_to_row(s, e->labels, e, err) : ESP_OK;
}

typedef struct {
    double mean;
    esp_interval interval;
} share;

typedef struct {
    share success, progress, score;
} shares;

static shares shares_of(const esp_tally *t) {
    const int64_t played = t->episodes - t->failed;
    return (shares){
        {esp_tally_mean(t, (double)t->successes), esp_count_interval(t->successes, played)},
        {esp_tally_mean(t, t->progress),
         esp_mean_interval(t->progress, t->progress_squares, played)},
        {esp_tally_mean(t, t->score), esp_mean_interval(t->score, t->score_squares, played)},
    };
}

static void put_share(esp_buf *out, share s) {
    esp_buf_printf(out, "  %5.1f%% (%3.0f-%3.0f)", 100 * s.mean, 100 * s.interval.low,
                   100 * s.interval.high);
}

static void put_row(esp_buf *out, int width, int indent, esp_str name, const esp_tally *t) {
    const size_t start = out->len;
    esp_buf_printf(out, "%*s", indent, "");
    if (name.len > WIDEST_NAME) { /* the kind is at its start, and paths differ at their ends */
        const size_t half = (WIDEST_NAME - 3) / 2;
        cli_add_harmless(out, esp_str_slice(name, 0, half));
        esp_buf_text(out, "...");
        name = esp_str_from(name, name.len - half);
    }
    cli_add_harmless(out, name);
    esp_buf_printf(out, "%*s %8" PRId64 " %6" PRId64, ESP_MAX(0, width - (int)(out->len - start)),
                   "", t->episodes, t->failed);
    if (t->turns) {
        const shares s = shares_of(t);
        put_share(out, s.success);
        put_share(out, s.progress);
        put_share(out, s.score);
        esp_buf_printf(
            out, " %5.1f%% %5.1f %6.0f", 100 - 100 * (double)t->rejected / (double)t->turns,
            esp_tally_mean(t, (double)t->turns), esp_tally_mean(t, (double)t->tokens_sampled));
    }
    esp_buf_char(out, '\n');
}

/* Means in which rows count alike, whatever their sizes. */
static const struct plain_mean {
    const char *title, *key;
    bool of_kinds;
    double fewest; /* rows, for it to be reported */
} plain_means[] = {
    {"mean of members", "mean_of_members", false, 2},
    {"mean of kinds", "mean_of_kinds", true, 1},
};

/* False if there are too few rows. One whose episodes all failed has no figures to add. */
static bool take_mean(const cli_scores *s, const struct plain_mean *mean, shares *out) {
    double rows = 0;
    *out = (shares){0};
    for (const cli_score_row *row = s->rows.items; row < s->rows.items + s->rows.len; row++) {
        const bool is_kind = row->labels.difficulty.len;
        const bool counts = mean->of_kinds ? is_kind : !is_kind && row->labels.member.len;
        if (!counts || row->tally.failed == row->tally.episodes) continue;
        const shares own = shares_of(&row->tally);
        rows++;
        out->success.mean += (own.success.mean - out->success.mean) / rows;
        out->progress.mean += (own.progress.mean - out->progress.mean) / rows;
        out->score.mean += (own.score.mean - out->score.mean) / rows;
    }
    return rows >= mean->fewest;
}

void cli_scores_table(const cli_scores *s, const esp_tally *all, esp_buf *out) {
    int width = 3;
    for (size_t i = 0; i < s->rows.len; i++) {
        const esp_labels *l = &s->rows.items[i].labels;
        width = ESP_MAX(
            width, (int)ESP_MIN(ESP_MAX(l->member.len, l->difficulty.len + 2), WIDEST_NAME + 2));
    }
    esp_buf_printf(out, "%*s episodes failed  %16s  %16s  %16s  valid steps tokens\n", width, "",
                   "success (95%)", "progress (95%)", "score (95%)");
    put_row(out, width, 0, ESP_STR("all"), all);
    for (size_t i = 0; i < s->rows.len; i++) {
        const esp_labels *l = &s->rows.items[i].labels;
        if (l->difficulty.len || l->member.len)
            put_row(out, width, l->difficulty.len ? 2 : 0,
                    l->difficulty.len ? l->difficulty : l->member, &s->rows.items[i].tally);
    }
    for (size_t i = 0; i < ESP_COUNT(plain_means); i++) {
        shares mean;
        if (!take_mean(s, &plain_means[i], &mean)) continue;
        esp_buf_printf(out, "%-*s  %5.1f%% %16.1f%% %16.1f%%\n", width + 16, plain_means[i].title,
                       100 * mean.success.mean, 100 * mean.progress.mean, 100 * mean.score.mean);
    }
}

static void put_exploration(esp_buf *b, const char *key, esp_exploration sums, int64_t count) {
    esp_put_open(b, key, '{');
    esp_put_real(b, "diversity", sums.diversity / (double)count);
    esp_put_real(b, "repetition", sums.repetition / (double)count);
    esp_put_real(b, "stutter", sums.stutter / (double)count);
    esp_put_close(b, '}');
}

void cli_put_interval(esp_buf *b, const char *key, esp_interval interval) {
    esp_put_open(b, key, '[');
    esp_put_real(b, NULL, interval.low);
    esp_put_real(b, NULL, interval.high);
    esp_put_close(b, ']');
}

static double per_dialogue(const esp_tally *t, int64_t sum) {
    return (double)sum / (double)t->dialogues.count;
}

void cli_dialogue_line(const esp_tally *t, esp_buf *out) {
    if (!t->dialogues.count) return;
    esp_buf_printf(out,
                   "%" PRId64 " dialogues: accuracy %.1f%%, valid answers %.1f%%, %.1f turns each, "
                   "%.1f%% of questions refused\n",
                   t->dialogues.count, 100 * per_dialogue(t, t->dialogues.correct),
                   100 * esp_tally_valid_answers(t), per_dialogue(t, t->dialogues.turns),
                   100 * esp_tally_refusals(t));
}

static void put_dialogues(esp_buf *b, const esp_tally *t) {
    esp_put_int(b, "dialogues", t->dialogues.count);
    esp_put_real(b, "accuracy", per_dialogue(t, t->dialogues.correct));
    esp_put_real(b, "valid_answers", esp_tally_valid_answers(t));
    esp_put_real(b, "turns_per_dialogue", per_dialogue(t, t->dialogues.turns));
    esp_put_real(b, "refusals", esp_tally_refusals(t));
}

void cli_put_tally(esp_buf *b, const esp_tally *t) {
    const shares s = shares_of(t);
    esp_put_int(b, "episodes", t->episodes);
    esp_put_int(b, "failed", t->failed);
    esp_put_real(b, "score", s.score.mean);
    esp_put_real(b, "success", s.success.mean);
    esp_put_real(b, "progress", s.progress.mean);
    esp_put_real(b, "reward", esp_tally_mean(t, t->reward));
    if (t->dialogues.count) put_dialogues(b, t);
    esp_put_open(b, "intervals", '{');
    cli_put_interval(b, "score", s.score.interval);
    cli_put_interval(b, "success", s.success.interval);
    cli_put_interval(b, "progress", s.progress.interval);
    esp_put_close(b, '}');
    esp_put_real(b, "rejected", (double)t->rejected / (double)t->turns);
    esp_put_open(b, "ends", '{');
    for (esp_end end = ESP_END_TERMINATED; end <= ESP_END_CONTEXT_FULL; end++)
        esp_put_int(b, esp_end_name(end), t->ends[end]);
    esp_put_close(b, '}');
    esp_put_real(b, "last_attempt_progress", esp_tally_mean(t, t->last_progress));
    esp_put_int(b, "unparsed", t->unparsed);
    if (t->misread) esp_put_int(b, "misread", t->misread);
    esp_put_int(b, "shortened", t->shortened);
    if (t->legs) esp_put_int(b, "subtasks", t->legs);
    if (t->legs) esp_put_int(b, "subtasks_finished", t->legs_finished);
    esp_put_int(b, "malformed_thoughts", t->malformed);
    esp_put_int(b, "thoughts_without_room", t->thoughts_without_room);
    esp_put_open(b, "exploration", '{');
    put_exploration(b, "actions", t->actions, t->explored);
    put_exploration(b, "observations", t->observations, t->explored);
    esp_put_close(b, '}');
    esp_put_open(b, "cost", '{');
    esp_put_int(b, "attempts", t->attempts);
    esp_put_int(b, "turns", t->turns);
    esp_put_int(b, "thoughts", t->thoughts);
    if (t->simulated || t->evaluations) {
        esp_put_int(b, "simulated_steps", t->simulated);
        esp_put_int(b, "evaluations", t->evaluations);
    }
    esp_put_int(b, "tokens_read", t->tokens_read);
    esp_put_int(b, "tokens_sampled", t->tokens_sampled);
}

static void put_label(esp_buf *b, const char *key, esp_str label) {
    esp_put_text(b, key, label.len ? label.ptr : NULL);
}

void cli_put_score_rows(esp_buf *b, const cli_scores *s) {
    esp_put_open(b, "groups", '[');
    for (const cli_score_row *row = s->rows.items; row < s->rows.items + s->rows.len; row++) {
        esp_put_open(b, NULL, '{');
        put_label(b, "member", row->labels.member);
        put_label(b, "difficulty", row->labels.difficulty);
        put_label(b, "env_version", row->labels.version);
        cli_put_tally(b, &row->tally);
        esp_put_close(b, '}');
        esp_put_close(b, '}');
    }
    esp_put_close(b, ']');
    for (size_t i = 0; i < ESP_COUNT(plain_means); i++) {
        shares mean;
        if (!take_mean(s, &plain_means[i], &mean)) continue;
        esp_put_open(b, plain_means[i].key, '{');
        esp_put_real(b, "score", mean.score.mean);
        esp_put_real(b, "success", mean.success.mean);
        esp_put_real(b, "progress", mean.progress.mean);
        esp_put_close(b, '}');
    }
}
