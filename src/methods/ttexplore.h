/* The advantages of TTExplore's thinker. */
#pragma once

#include "train/advantage.h"

typedef struct {
    int train_actor_or_thinker;
    bool only_one_deepthink_node, control;
    bool adv_revise;
    double adv_format_reward_coef, adv_format_reward_min;
    double adv_other_reward_coef, adv_other_reward_min;
} esp_ttexplore_config;

/* `returns` holds o + c_f f for each thought of a group, and `formats` f. Replaces the first by
 *   Z(o + c_f f),   or with adv_revise   c_f max(Z(f), min_f) + c_o max(Z(o), min_o).
 * Upstream names these settings without defining them, so the second form is our own. */
void esp_ttexplore_advantages(const esp_ttexplore_config *config, esp_baseline z, double *returns,
                              double *formats, size_t count);
