/* The nine losses as a user sees them: their options and their columns in the log. */
#include "methods/world/unroll.h"

#include <inttypes.h>

#define COLLAPSED 0.1

#define FIELD(f) ESP_FIELD(esp_losses_config, f)
#define WEIGHT(f, usual, what)                                                                     \
    { FIELD(f), .initial = (usual), .max = 1e6, .help = "The weight of " what }
static const esp_option options[] = {
    WEIGHT(infonce, "0.5", "picking the real next state among the batch's."),
    WEIGHT(covariance, "0.04", "the covariance between the states' dimensions."),
    WEIGHT(dynamics, "1",
           "the next state's squared error, with a floor under the states' variance."),
    WEIGHT(consistency, "0.1", "how far noise in a state moves the next one."),
    WEIGHT(policy_value, "1", "the errors of policy, value, reward, end and legality."),
    WEIGHT(diversity, "0.01", "the likeness of different actions' vectors."),
    WEIGHT(thought_value, "0.1", "the policy's expected value, by the search's estimates."),
    WEIGHT(exploration, "0.01", "the policy's bonus for actions with few visits. It falls to 0."),
    WEIGHT(kl, "0.05", "the divergence from the policy that played."),
    {FIELD(off), .value = "NAMES", .joins = true,
     .help = "Switches losses off, such as infonce,kl. They are still logged."},
    {FIELD(variance), .initial = "floor", .choices = "floor|card",
     .help = "The dynamics loss keeps the variance up; or, as LightBulb's card has it, adds 0.1 "
             "times the variance, which shrinks it."},
    {FIELD(unroll), .initial = "5", .min = 1, .max = 64,
     .help = "Actions that a position is taken through."},
    {FIELD(carry), .initial = "0.5", .max = 1,
     .help = "The share of the gradient that flows from an unrolled state into the one before."},
};
const esp_option_group esp_losses_options =
    ESP_GROUP("World model's losses", "loss", esp_losses_config, options);

esp_status esp_losses_resolve(const esp_losses_config *given, esp_losses_config *out,
                              esp_error *err) {
    const esp_str off = esp_cstr(given->off);
    *out = *given;
    for (size_t at = 0, end; at < off.len; at = end + 1) {
        end = ESP_MIN(esp_str_find(off, ESP_STR(","), at), off.len);
        const esp_str name = esp_str_trim(esp_str_slice(off, at, end));
        esp_error known = {""};
        esp_wm_loss loss = 0;
        for (; loss < ESP_LOSSES && !esp_same_key(name, esp_cstr(options[loss].name)); loss++)
            esp_error_set(&known, "%s%s%s", known.message, loss ? ", " : "", options[loss].name);
        if (loss == ESP_LOSSES)
            return esp_fail(err, ESP_ERR_INPUT, "--loss.off has no \"%.*s\"; use some of %s",
                            ESP_STR_BRIEF(name), known.message);
        out->weights[loss] = 0;
    }
    return ESP_OK;
}

void esp_unrolled_log(const esp_unrolled *u, esp_batch *log) {
    static const char *const columns[ESP_LOSSES] = {
        "loss_infonce",       "loss_covariance",   "loss_dynamics",
        "loss_consistency",   "loss_policy_value", "loss_diversity",
        "loss_thought_value", "loss_exploration",  "loss_kl"};
    for (esp_wm_loss loss = 0; loss < ESP_LOSSES; loss++)
        *esp_batch_metric(log, columns[loss]) += u->losses[loss];
    *esp_batch_metric(log, "state_deviation") += u->deviation;
    *esp_batch_metric(log, "dynamics_accuracy") += u->hits;
}

void esp_warn_of_collapse(esp_batch *log, int64_t step, const esp_monitor *monitor, bool *warned) {
    const double deviation = *esp_batch_metric(log, "state_deviation");
    if (deviation < COLLAPSED && !*warned)
        esp_warn(monitor,
                 "in step %" PRId64
                 " the states have collapsed: their dimensions deviate by %.3f. If "
                 "state_deviation stays below %g, keep the dynamics and infonce losses on with "
                 "--loss.variance floor, or lower --lr",
                 step, deviation, COLLAPSED);
    *warned |= deviation < COLLAPSED;
}
