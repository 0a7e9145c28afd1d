/* A loss: the policy gradient behind a smooth gate, in place of PPO's clip.
 *
 *   r = exp(logp - logp_old)      L = -sum_t w A tanh(k (r - 1)) / k
 *
 * At r = 1 its gradient is the plain one, which fades as a token's probability moves away. */
#include "soft_clip.h"

#include <math.h>

double soft_clip(void *context, const esp_own_tokens *tokens, float *dlogp) {
    const double k = *(const double *)context;
    double loss = 0;
    for (size_t t = 0; t < tokens->count; t++) {
        const double r = exp((double)tokens->logp[t] - tokens->logp_old[t]);
        const double gate = tanh(k * (r - 1));
        const double credit = (double)tokens->weight[t] * tokens->advantage[t];
        loss -= credit * gate / k;
        dlogp[t] = (float)(-credit * (1 - gate * gate) * r);
    }
    return loss;
}
