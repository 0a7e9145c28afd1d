#include "agent/tally.h"

#include "agent/branch.h"

#include <inttypes.h>
#include <math.h>

#define Z95 1.959964

typedef esp_str entry_fn(const esp_episode *e, size_t turn);

static esp_str action_of(const esp_episode *e, size_t turn) { return e->turns.items[turn].action; }

static esp_str answer_to(const esp_episode *e, size_t turn) {
    return esp_str_trim(esp_episode_observation(e, turn + 1));
}

static bool occurs(const esp_episode *e, entry_fn *entry, esp_str text, size_t from, size_t to) {
    while (from < to && !esp_str_equal(entry(e, from), text)) from++;
    return from < to;
}

static void explore(esp_exploration *sums, const esp_episode *e, entry_fn *entry, size_t first) {
    const size_t end = e->turns.len;
    double distinct = 0, repeated = 0, stutters = 0, count = (double)(end - first);
    for (size_t i = first; i < end; i++) {
        const esp_str text = entry(e, i);
        const bool seen = occurs(e, entry, text, first, i);
        distinct += !seen;
        repeated += seen || occurs(e, entry, text, i + 1, end);
        stutters += i > first && esp_str_equal(entry(e, i - 1), text);
    }
    sums->diversity += distinct / count;
    sums->repetition += repeated / count;
    sums->stutter += stutters / fmax(count - 1, 1);
}

static void add_cost(esp_tally *t, const esp_episode *e, size_t first) {
    bool shortened = false;
    t->attempts++;
    t->simulated += e->simulated;
    t->evaluations += e->evaluations;
    t->misread += e->misread;
    t->tokens_read += e->tokens_read;
    t->tokens_sampled += e->tokens_sampled;
    for (esp_speaker s = 0; s < ESP_SPEAKERS; s++) t->seconds[s] += e->seconds[s];
    for (size_t i = first; i < e->turns.len; i++) {
        const esp_turn *turn = &e->turns.items[i];
        t->turns++;
        t->rejected += turn->rejected;
        t->unparsed += turn->unparsed;
        t->cut_off_replies += turn->cut_off;
        shortened |= turn->dropped > 0;
    }
    for (size_t i = 0; i < e->thoughts.len; i++) {
        const esp_thought *thought = &e->thoughts.items[i];
        if (thought->turn < first) continue;
        t->thoughts_without_room += thought->no_room;
        if (thought->no_room) continue;
        t->thoughts++;
        t->malformed += !thought->guidance.len;
        t->thinker_read += thought->tokens_read;
        t->thinker_sampled += thought->tokens_sampled;
        shortened |= thought->dropped > 0;
    }
    for (const esp_leg *leg = e->legs.items; leg < e->legs.items + e->legs.len; leg++) {
        t->legs++;
        t->legs_finished += leg->finished;
        shortened |= leg->dropped > 0;
    }
    t->shortened += shortened;
}

static void add_dialogue(esp_dialogue_tally *d, const esp_episode *e, size_t first) {
    d->count++;
    d->correct += e->success;
    for (size_t i = first; i < e->turns.len; i++) {
        const esp_move move = e->turns.items[i].move;
        d->turns++;
        d->valid_answers += move == ESP_MOVE_ANSWER;
        d->questions += move == ESP_MOVE_TOLD || move == ESP_MOVE_REFUSED;
        d->refusals += move == ESP_MOVE_REFUSED;
    }
}

void esp_tally_add(esp_tally *t, const esp_episode *e) {
    t->episodes++;
    t->advised += e->thoughts.len && e->thoughts.items[e->thoughts.len - 1].guidance.len;
    if (e->end == ESP_END_FAILED) {
        if (t->failed++) return;
        esp_error_set(&t->first_failure, "%s", e->failure);
        if (e->trace.sampler) esp_error_prefix(&t->first_failure, "rank %d", e->trace.sampler - 1);
        return;
    }
    const double score = e->roles.len ? e->progress : fmin(fmax(e->reward, 0), 1);
    const size_t first = e->origin ? e->origin->turns : 0;
    const esp_episode *last = e;
    t->ends[e->end]++;
    t->successes += e->success;
    t->reward += e->reward;
    t->score += score;
    t->score_squares += score * score;
    t->progress += e->progress;
    t->progress_squares += e->progress * e->progress;
    add_cost(t, e, first);
    if (e->dialogue) add_dialogue(&t->dialogues, e, first);
    for (size_t i = 0; i < e->others.len; i++) {
        add_cost(t, &e->others.items[i], 0);
        if (e->others.items[i].attempt > last->attempt) last = &e->others.items[i];
    }
    t->last_progress += last->progress;
    if (e->turns.len <= first || e->roles.len) return;
    t->explored++;
    explore(&t->actions, e, action_of, first);
    explore(&t->observations, e, answer_to, first);
}

double esp_tally_mean(const esp_tally *t, double sum) {
    return t->episodes > t->failed ? sum / (double)(t->episodes - t->failed) : NAN;
}

double esp_tally_valid_answers(const esp_tally *t) {
    return t->dialogues.count ? (double)t->dialogues.valid_answers / (double)t->dialogues.count
                              : NAN;
}

double esp_tally_refusals(const esp_tally *t) {
    return (double)t->dialogues.refusals / (double)ESP_MAX(t->dialogues.questions, 1);
}

bool esp_tally_is_fruitless(const esp_tally *t) {
    return !t->turns && (t->advised || !t->thoughts);
}

esp_status esp_tally_check(const esp_tally *t, esp_error *err) {
    if (!esp_tally_is_fruitless(t)) return ESP_OK;
    if (t->failed)
        return esp_fail(err, ESP_ERR_IO, "%" PRId64 " episodes failed; the first: %s", t->failed,
                        t->first_failure.message);
    return esp_fail(
        err, ESP_ERR_INPUT,
        "no episode's first prompt fits the context; raise --%smax-context if the model "
        "allows, or shorten the prompts",
        t->thoughts_without_room && !t->advised ? "thinker." : "");
}

esp_interval esp_count_interval(int64_t hits, int64_t count) {
    double n = (double)count, p = (double)hits / n, pull = Z95 * Z95 / n;
    double middle = (p + pull / 2) / (1 + pull);
    double half = Z95 * sqrt(p * (1 - p) / n + pull / (4 * n)) / (1 + pull);
    return (esp_interval){hits ? middle - half : 0, hits < count ? middle + half : 1};
}

static esp_interval around_mean(double sum, double squares, int64_t count, double errors,
                                double least) {
    double n = (double)count, mean = sum / n;
    double half = errors * sqrt(fmax(0, squares - sum * mean) / (n - 1) / n);
    return (esp_interval){fmax(least, mean - half), fmin(1, mean + half)};
}

esp_interval esp_mean_interval(double sum, double squares, int64_t count) {
    return count < 2 ? (esp_interval){0, 1} : around_mean(sum, squares, count, Z95, 0);
}

/* The 97.5% point, to 0.02%: Abramowitz and Stegun 26.7.5, where that is close enough. */
static double student(int64_t freedom) {
    static const double few[] = {12.7062, 4.3027, 3.1824, 2.7764};
    if (freedom <= (int64_t)ESP_COUNT(few)) return few[freedom - 1];
    const double x = 1 / (double)freedom;
    return Z95 + x * (2.372271 + x * (2.822499 + x * (2.555850 + x * 1.589534)));
}

esp_interval esp_difference_interval(double sum, double squares, int64_t count) {
    return count < 2 ? (esp_interval){-1, 1}
                     : around_mean(sum, squares, count, student(count - 1), -1);
}
