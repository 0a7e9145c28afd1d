#include "env/team/coding/verdict.h"

enum { MOST_FAILURES = 5 /* that feedback shows */ };

static size_t passed(const esp_verdict *v) {
    size_t count = 0;
    for (size_t i = 0; i < v->trial.tests.len; i++) count += !v->trial.tests.items[i].error.ptr;
    return count;
}

static bool parses(const esp_verdict *v) { return v->has_main && !v->trial.syntax_error.ptr; }

static bool uses_aux(const esp_verdict *v) { return parses(v) && v->has_aux && v->trial.calls_aux; }

double esp_verdict_reward(const esp_verdict *v) {
    double reward = 0.4 * v->has_aux + 0.6 * v->has_main;
    if (!parses(v)) return reward;
    reward += 0.5 + (double)passed(v) / (double)v->trial.tests.len;
    if (!passed(v) || !uses_aux(v)) return reward;
    return reward + 0.5 + !v->trial.is_wrapper - 0.5 * v->trial.discards;
}

bool esp_verdict_passes(const esp_verdict *v) {
    return parses(v) && passed(v) == v->trial.tests.len;
}

esp_verdict esp_verdict_slice(esp_verdict v, int64_t slice) {
    const size_t all = v.trial.tests.len, kept = ESP_MIN(all, (size_t)(slice < 0 ? -slice : slice));
    if (!kept) return v;
    if (slice < 0) v.trial.tests.items += all - kept;
    v.trial.tests.len = kept;
    return v;
}

static const char *bit(bool value) { return value ? "passed" : "failed"; }

static void describe_levels(const esp_verdict *v, esp_buf *out) {
    const esp_trial *t = &v->trial;
    if (!v->has_aux) esp_buf_text(out, "There is no function aux that returns a value.\n");
    if (!v->has_main) esp_buf_text(out, "There is no main function that returns a value.\n");
    if (t->syntax_error.ptr)
        esp_buf_printf(out, "Syntax error: %.*s\n", ESP_STR_ARG(t->syntax_error));
    if (!parses(v)) return;
    esp_buf_printf(out, "%zu of %zu tests passed.\n", passed(v), t->tests.len);
    for (size_t i = 0, shown = 0; i < t->tests.len && shown < MOST_FAILURES; i++) {
        const esp_test_result *test = &t->tests.items[i];
        if (!test->error.ptr) continue;
        esp_buf_printf(out, "Failed: %.*s\n  %.*s\n", ESP_STR_ARG(test->text),
                       ESP_STR_ARG(test->error));
        shown++;
    }
    if (!v->has_aux) return;
    esp_buf_text(out, !t->calls_aux   ? "The main function does not call aux.\n"
                      : t->discards   ? "The main function throws a result of aux away.\n"
                      : t->is_wrapper ? "The main function only wraps aux.\n"
                                      : "The main function makes use of aux.\n");
}

void esp_verdict_describe(const esp_verdict *v, esp_feedback feedback, esp_buf *out) {
    if (feedback == ESP_FEEDBACK_LEVELS) describe_levels(v, out);
    if (feedback == ESP_FEEDBACK_PASSED)
        esp_buf_printf(out, "The tests %s.\n", bit(esp_verdict_passes(v)));
    if (feedback == ESP_FEEDBACK_LEVELS_PASSED)
        esp_buf_printf(out, "Definitions: %s. Syntax: %s. Tests: %s. Use of aux: %s.\n",
                       bit(v->has_aux && v->has_main), bit(parses(v)), bit(esp_verdict_passes(v)),
                       bit(uses_aux(v) && !v->trial.is_wrapper && !v->trial.discards));
}
