#include "methods/glider/losses.h"

#include <math.h>

/* False for a cut-off record's last turn, if nothing says what would have followed. Taking 0 would
 * teach that the episode had ended. */
static bool value_after(const esp_glider_config *c, const esp_transitions *r, size_t turn,
                        double *out) {
    const bool last = turn + 1 == r->turns, paper = c->form == ESP_FORM_PAPER;
    *out = 0;
    if (last && r->tail == ESP_TAIL_ENDED) return true;
    if (last && (r->tail == ESP_TAIL_UNKNOWN || !paper)) return false;
    *out = (paper ? r->v_target : r->q_target)[turn + 1];
    return true;
}

esp_value_losses esp_glider_losses(const esp_glider_config *c, double gamma, double scale,
                                   const esp_transitions *r) {
    const double share = scale / (double)r->turns;
    esp_value_losses total = {0};
    for (size_t t = 0; t < r->turns; t++) {
        double next;
        const double miss =
            value_after(c, r, t, &next) ? r->q[t] - (r->rewards[t] + gamma * next) : 0;
        total.q += share * miss * miss;
        r->dq[t] = (float)(2 * share * miss);
        /* Below 0, the policy's loss would have no floor. */
        r->weights[t] = fmaxf(r->q_target[t], 0);
        if (c->form != ESP_FORM_PAPER) continue;
        const double u = (double)r->q_target[t] - r->v[t],
                     k = u > 0 ? c->expectile : 1 - c->expectile;
        total.v += share * k * u * u;
        r->dv[t] = (float)(-2 * share * k * u);
        r->weights[t] = (float)fmin(exp(u / c->lambda), c->weight_cap);
    }
    return total;
}
