#include "agent/search/search.h"

#include "base/set.h"

#include <math.h>

#define VISITS_BASE 19652.0 /* exploration grows once a node has about this many visits */

#define FIELD(f) ESP_FIELD(esp_search_config, f)
static const esp_option options[] = {
    {FIELD(algorithm), .initial = "mcts", .choices = "mcts|beam|breadth",
     .help = "MCTS; MCTS with a beam, which extends its paths by several actions at a time; or "
             "breadth first."},
    {FIELD(simulations), .initial = "50", .max = 1e7,
     .help = "Before each move, or in each round of a beam. With 0 the policy decides alone."},
    {FIELD(budget), .initial = "0", .max = 1e9,
     .help = "The most environment steps in an episode, real and simulated; or the most thoughts "
             "to evaluate. With 0, only a beam and breadth first are limited, to 150 a move."},
    {FIELD(depth), .initial = "16", .min = 1, .max = 1e4,
     .help = "How many actions it looks ahead."},
    {FIELD(exploration), .initial = "1.25", .max = 1e6,
     .help = "How much priors and few visits count against values."},
    {FIELD(discount), .initial = "0.99", .max = 1, .inherited = true,
     .help = "Of rewards, for each action that comes before them."},
    {FIELD(beam), .initial = "5", .min = 1, .max = 1024,
     .help = "How many paths a beam keeps, and how many ways each may go on."},
    {FIELD(extension), .initial = "3", .min = 1, .max = 1e4,
     .help = "Actions that a beam's path gains in a round; in decoding, tokens in an action."},
    {FIELD(passes), .initial = "1", .min = 1, .max = 1e6,
     .help = "How often a beam may start from the root, in the same tree, while its budget lasts."},
    {FIELD(alpha), .initial = "0", .max = 1e6,
     .help = "What a beam takes off a path's score for the policy's entropy along it."},
    {FIELD(beta), .initial = "0", .max = 1e6,
     .help = "What it adds for the spread of the returns at its end."},
};
const esp_option_group esp_search_options =
    ESP_GROUP("Tree search", "search", esp_search_config, options);

void esp_search_back_up(const esp_search *s, esp_search_node *node, double value) {
    for (;; node = node->parent) {
        node->visits++;
        node->sum += value;
        node->squares += value * value;
        if (node == s->root) return;
        value = node->reward + s->config->discount * value;
    }
}

static esp_status add_node(esp_search *s, esp_search_node place, esp_search_node **out,
                           esp_error *err) {
    esp_search_node *node = *out = esp_arena_copy(s->arena, &place, 1, sizeof place);
    ESP_NEED(node);
    ESP_TRY(esp_check_stop(s->monitor, err));
    ESP_TRY(s->evaluate(s->context, node, err));
    for (const esp_search_node *up = node->parent; node->count && node->key && up; up = up->parent)
        node->futile |= up->key == node->key;
    if (node->futile) node->count = 0;
    if (!node->count) node->value = 0;
    double total = node->value + node->reward;
    for (size_t i = 0; !s->widens && i < node->count; i++) total += node->priors[i];
    if (!isfinite(total))
        return esp_fail(err, ESP_ERR_NUMERIC,
                        "the search's values or priors are not finite; the model is damaged or has "
                        "diverged, so use an earlier checkpoint or a lower --lr");
    if (node->success && !s->solved) s->solved = node;
    node->children = esp_arena_alloc(s->arena, node->count, sizeof(esp_search_node *));
    ESP_NEED(node->children);
    return ESP_OK;
}

esp_status esp_search_begin(esp_search *s, int64_t depth, esp_error *err) {
    s->solved = NULL;
    ESP_TRY(add_node(s, (esp_search_node){.depth = depth}, &s->root, err));
    esp_search_back_up(s, s->root, s->root->value);
    return ESP_OK;
}

static bool is_futile(const esp_search_node *child) { return child && child->futile; }

/* Going in a circle says nothing of what the nodes above are worth, so it is not backed up. */
static void give_up(const esp_search *s, esp_search_node *node) {
    node->visits = 1;
    while (node != s->root) {
        node = node->parent;
        for (size_t a = 0; a < node->count; a++)
            if (!is_futile(node->children[a])) return;
        node->futile = true;
    }
}

esp_status esp_search_child(esp_search *s, esp_search_node *node, size_t action,
                            esp_search_node **out, esp_error *err) {
    const int64_t cost = s->replays ? node->depth + 1 : 1;
    if ((*out = node->children[action])) return ESP_OK;
    if (cost > s->left) {
        s->left = 0;
        return ESP_OK;
    }
    s->left -= cost;
    ESP_TRY(add_node(s, (esp_search_node){node, action, node->depth + 1}, out, err));
    node->children[action] = *out;
    if ((*out)->futile)
        give_up(s, *out);
    else
        esp_search_back_up(s, *out, (*out)->value);
    return ESP_OK;
}

bool esp_search_is_leaf(const esp_search *s, const esp_search_node *node) {
    return !node->count || node->futile || node->depth - s->root->depth >= s->config->depth;
}

bool esp_search_is_over(const esp_search *s) { return s->left <= 0 || (s->solved && !s->thorough); }

static size_t select_by_uct(const esp_search *s, const esp_search_node *node, double *scores) {
    const double visits = (double)node->visits;
    double top = -INFINITY, room = ceil(2 * sqrt(visits));
    size_t best = 0;
    for (size_t a = 0; a < node->count; a++) {
        const esp_search_node *child = node->children[a];
        double score = !child && room > 0 ? INFINITY : -INFINITY;
        if (child && !child->futile) {
            room--;
            score = esp_search_q(s, child) +
                    s->config->exploration * sqrt(log(visits) / (double)child->visits);
        }
        if (scores) scores[a] = score;
        if (score <= top) continue;
        top = score;
        best = a;
    }
    return best;
}

size_t esp_search_select(const esp_search *s, const esp_search_node *node, double *scores) {
    if (s->widens) return select_by_uct(s, node, scores);
    const double visits = (double)node->visits;
    const double reach =
        sqrt(visits) * (s->config->exploration + log((visits + VISITS_BASE + 1) / VISITS_BASE));
    double low = esp_search_mean(node), high = low, top = -INFINITY;
    size_t best = 0;
    for (size_t a = 0; a < node->count; a++) {
        if (!node->children[a] || node->children[a]->futile) continue;
        low = fmin(low, esp_search_q(s, node->children[a]));
        high = fmax(high, esp_search_q(s, node->children[a]));
    }
    for (size_t a = 0; a < node->count; a++) {
        const esp_search_node *child = node->children[a];
        const double worth = child ? (esp_search_q(s, child) - low) / fmax(high - low, 1e-8) : 0;
        const double score =
            is_futile(child)
                ? -INFINITY
                : worth + node->priors[a] * reach / (1 + (double)esp_search_visits(node, a));
        if (scores) scores[a] = score;
        if (score <= top) continue;
        top = score;
        best = a;
    }
    return best;
}

esp_status esp_search_simulate(esp_search *s, esp_search_node *node, esp_error *err) {
    ESP_TRY(esp_check_stop(s->monitor, err));
    while (!esp_search_is_leaf(s, node)) {
        const size_t action = esp_search_select(s, node, NULL);
        if (!node->children[action]) return esp_search_child(s, node, action, &node, err);
        node = node->children[action];
    }
    esp_search_back_up(s, node, node->value);
    return ESP_OK;
}

size_t esp_search_favourite(const esp_search_node *node) {
    size_t best = 0;
    for (size_t a = 1; a < node->count; a++) {
        const int64_t lead = esp_search_visits(node, a) - esp_search_visits(node, best);
        if (lead > 0 || (!lead && node->priors && node->priors[a] > node->priors[best])) best = a;
    }
    return best;
}

esp_search_node *esp_search_toward(const esp_search_node *from, esp_search_node *to) {
    while (to && to->parent != from) to = to->parent;
    return to;
}

static esp_status run_mcts(esp_search *s, esp_search_node **best, esp_error *err) {
    for (int64_t i = 0; i < s->config->simulations && !esp_search_is_over(s); i++)
        ESP_TRY(esp_search_simulate(s, s->root, err));
    for (esp_search_node *next = s->root; next;
         next = next->count ? next->children[esp_search_favourite(next)] : NULL)
        *best = next;
    return ESP_OK;
}

/* Without a success, the best path is the one with the highest return at a guess. */
static esp_status run_breadth(esp_arena *scratch, esp_search *s, esp_search_node **best,
                              esp_error *err) {
    ESP_VEC(esp_search_node *) queue = {0};
    esp_set seen = {0};
    double top = -INFINITY;
    ESP_PUSH(scratch, queue, s->root);
    for (size_t i = 0; i < queue.len; i++) {
        esp_search_node *node = queue.items[i], *child;
        for (size_t a = 0; !esp_search_is_leaf(s, node) && a < node->count; a++) {
            if (!node->children[a] && esp_search_is_over(s)) continue;
            ESP_TRY(esp_search_child(s, node, a, &child, err));
            if (!child || child->futile) continue;
            const size_t known = seen.keys.len;
            ESP_TRY(esp_set_add(&seen, scratch,
                                (esp_str){(const char *)&child->key, sizeof child->key},
                                &(int32_t){0}, err));
            if (child->key && seen.keys.len == known) continue;
            ESP_PUSH(scratch, queue, child);
            if (esp_search_path_score(s, child, false) <= top) continue;
            top = esp_search_path_score(s, child, false);
            *best = child;
        }
    }
    return ESP_OK;
}

esp_status esp_search_run(esp_search *s, esp_search_node **best, esp_error *err) {
    const esp_search_algorithm algorithm = s->config->algorithm;
    *best = s->root;
    if (s->solved != s->root && !esp_search_toward(s->root, s->solved)) s->solved = NULL;
    ESP_TRY(algorithm == ESP_SEARCH_MCTS   ? run_mcts(s, best, err)
            : algorithm == ESP_SEARCH_BEAM ? esp_search_beam(s, best, err)
                                           : ESP_WITH_ARENA(run_breadth, s, best, err));
    if (s->solved) *best = s->solved;
    return ESP_OK;
}

esp_status esp_search_add_noise(esp_search *s, double share, double concentration, esp_rng *rng,
                                esp_error *err) {
    esp_search_node *root = s->root;
    double *noise, sum = 0;
    ESP_ALLOC(s->arena, noise, root->count);
    for (size_t a = 0; a < root->count; a++) sum += noise[a] = esp_rng_gamma(rng, concentration);
    for (size_t a = 0; sum > 0 && a < root->count; a++)
        root->priors[a] = (float)((1 - share) * root->priors[a] + share * noise[a] / sum);
    return ESP_OK;
}

void esp_search_shares(const esp_search_node *node, double temperature, double *out) {
    const double most = (double)esp_search_visits(node, esp_search_favourite(node));
    double sum = 0;
    for (size_t a = 0; a < node->count; a++)
        sum += out[a] =
            most > 0 ? pow(fmax(0, (double)esp_search_visits(node, a)) / most, 1 / temperature)
                     : node->priors[a];
    for (size_t a = 0; a < node->count; a++) out[a] /= sum;
}
