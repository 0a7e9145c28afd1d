#include "agent/search/search.h"
#include "support/check.h"

#include <math.h>

/* A walk on the integers, by +1, +3 or -1, that is won at `target`. */
typedef struct {
    int64_t target, evaluations;
    bool keyed, guided;
} walk;

static int64_t place_of(const esp_search_node *node) {
    return node->parent ? place_of(node->parent) + (int64_t[]){1, 3, -1}[node->action] : 0;
}

static esp_status evaluate(void *context, esp_search_node *node, esp_error *err) {
    walk *w = context;
    const int64_t at = place_of(node);
    (void)err;
    w->evaluations += node->parent != NULL;
    node->key = w->keyed ? (uint64_t)(at + 1000) : 0;
    node->reward = node->success = at == w->target;
    node->value = w->guided ? pow(0.9, fabs((double)(at - w->target))) : 0;
    node->count = node->success ? 0 : 3;
    node->priors =
        memcpy(test_alloc(3, sizeof(float)), (float[]){0.5F, 0.3F, 0.2F}, 3 * sizeof(float));
    return ESP_OK;
}

static esp_search *begin(walk *w, esp_search_algorithm algorithm, int64_t simulations,
                         int64_t budget) {
    esp_options *options = test_alloc(1, sizeof *options);
    options->arena = test_arena;
    assert_ok(esp_options_add(options, &esp_search_options, &test_err));
    esp_search_config *c = esp_options_get(options, &esp_search_options);
    esp_search *s = test_alloc(1, sizeof *s);
    c->algorithm = (int)algorithm;
    c->simulations = simulations;
    *s = (esp_search){test_arena, c, evaluate, w, .left = budget};
    assert_ok(esp_search_begin(s, 0, &test_err));
    return s;
}

static esp_search_node *child(esp_search *s, esp_search_node *node, size_t action) {
    assert_ok(esp_search_child(s, node, action, &node, &test_err));
    return node;
}

static esp_search_node *run(esp_search *s) {
    esp_search_node *best;
    assert_ok(esp_search_run(s, &best, &test_err));
    return best;
}

static void set_returns(esp_search_node *node, int64_t visits, double mean) {
    node->visits = visits;
    node->sum = mean * (double)visits;
}

TEST(the_worked_selection) {
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_MCTS, 0, 9);
    double scores[3];
    set_returns(child(s, s->root, 0), 3, 0.5 / 0.99);
    set_returns(child(s, s->root, 1), 1, 0.7 / 0.99);
    set_returns(s->root, 5, 0.4);
    assert_int_equal(esp_search_select(s, s->root, scores), 1);
    assert_near(scores[0], 0.6828, 1e-4);
    assert_near(scores[1], 1.4194, 1e-4);
    assert_near(scores[2], 0.5592, 1e-4);
}

TEST(the_worked_backup) {
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_MCTS, 0, 9);
    esp_search_node *middle = child(s, s->root, 0), *leaf = child(s, middle, 0);
    leaf->reward = 0.5;
    esp_search_back_up(s, leaf, 0.8);
    assert_near(leaf->sum, 0.8, 1e-9);
    assert_near(middle->sum, 1.2920, 1e-4);
    assert_near(s->root->sum, 1.2791, 1e-4);
    assert_int_equal(s->root->visits, 4);
}

TEST(the_worked_shares_of_visits) {
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_MCTS, 0, 9);
    double shares[3];
    for (size_t a = 0; a < 3; a++) child(s, s->root, a)->visits = (int64_t[]){6, 3, 1}[a];
    esp_search_shares(s->root, 0.5, shares);
    assert_near(shares[0], 0.7826, 1e-4);
    assert_near(shares[1], 0.1957, 1e-4);
    assert_near(shares[2], 0.0217, 1e-4);
}

TEST(the_worked_score_of_a_path) {
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_BEAM, 0, 9);
    esp_search_node *middle = child(s, s->root, 0), *last = child(s, middle, 0);
    esp_search_config *c = (esp_search_config *)s->config;
    c->alpha = 0.1;
    c->beta = 0.05;
    middle->priors = s->root->priors = (float[]){0.66524F, 0.24473F, 0.09003F};
    middle->reward = 0.1;
    set_returns(last, 0, 0);
    for (int i = 0; i < 3; i++) esp_search_back_up(s, last, (double[]){0.2, 0.4, 0.9}[i]);
    assert_near(esp_search_entropy(middle), 0.7577, 1e-4);
    assert_near(esp_search_spread(last), 0.2944, 1e-4);
    assert_near(esp_search_path_score(s, last, true), 0.5290, 1e-4);
    assert_near(esp_search_path_score(s, last, false), 0.5143, 1e-4);
}

TEST(noise_is_dirichlet_with_that_share) {
    enum { DRAWS = 4000 };
    esp_rng rng = esp_rng_seed(1);
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_MCTS, 0, 9);
    double sum = 0, squares = 0;
    for (int i = 0; i < DRAWS; i++) {
        s->root->priors = (float[]){1, 0, 0};
        assert_ok(esp_search_add_noise(s, 0.25, 0.3, &rng, &test_err));
        const double noise = s->root->priors[1] / 0.25;
        sum += noise / DRAWS;
        squares += noise * noise / DRAWS;
    }
    assert_near(sum, 1.0 / 3, 0.02);
    assert_near(squares - sum * sum, 2.0 / 9 / (3 * 0.3 + 1), 0.01);
}

TEST(each_algorithm_stops_at_a_success_and_within_its_budget) {
    for (esp_search_algorithm algorithm = 0; algorithm <= ESP_SEARCH_BREADTH; algorithm++) {
        walk near = {11, .keyed = true, .guided = true}, far = {99, .keyed = true, .guided = true};
        const esp_search_node *best = run(begin(&near, algorithm, 500, 400));
        assert_true(best->success && place_of(best) == 11 && near.evaluations < 400);
        best = run(begin(&far, algorithm, 500, 17));
        assert_true(!best->success && place_of(best) > 0);
        assert_int_equal(far.evaluations, 17);
    }
}

TEST(breadth_first_finds_a_shortest_path_and_expands_each_state_once) {
    walk keyed = {13, .keyed = true}, blind = {13};
    assert_int_equal(run(begin(&keyed, ESP_SEARCH_BREADTH, 0, 999))->depth, 5);
    assert_int_equal(run(begin(&blind, ESP_SEARCH_BREADTH, 0, 999))->depth, 5);
    assert_true(keyed.evaluations < 60 && blind.evaluations > 120);
}

TEST(a_leaf_is_backed_up_again_without_an_evaluation) {
    walk w = {1};
    esp_search *s = begin(&w, ESP_SEARCH_MCTS, 30, 99);
    ((esp_search_config *)s->config)->depth = 1;
    s->thorough = true;
    run(s);
    assert_int_equal(w.evaluations, 3);
    assert_int_equal(s->root->visits, 31);
    assert_int_equal(esp_search_favourite(s->root), 0);
}

TEST(a_return_to_an_ancestors_state_is_never_chosen_and_costs_them_nothing) {
    esp_search *s = begin(&(walk){99, .keyed = true, .guided = true}, ESP_SEARCH_MCTS, 0, 9);
    esp_search_node *there = child(s, s->root, 0);
    there->priors = (float[]){0, 0, 1};
    assert_true(child(s, there, 2)->futile && there->visits == 1);
    assert_int_equal(esp_search_select(s, there, NULL), 0);
    assert_int_equal(esp_search_favourite(there), 0);
}

TEST(a_search_of_known_leaves_can_be_stopped) {
    atomic_bool stop = false;
    esp_search *s = begin(&(walk){99}, ESP_SEARCH_MCTS, 30, 99);
    ((esp_search_config *)s->config)->depth = 1;
    s->monitor = &(esp_monitor){.stop = &stop};
    esp_search_node *best = run(s);
    stop = true;
    assert_int_equal(esp_search_run(s, &best, &test_err), ESP_ERR_INTERRUPTED);
}

TEST(a_beam_merges_paths_that_end_in_the_same_state) {
    walk keyed = {99, .keyed = true, .guided = true}, blind = {99, .guided = true};
    walk *const both[] = {&keyed, &blind};
    for (int i = 0; i < 2; i++) {
        esp_search *s = begin(both[i], ESP_SEARCH_BEAM, 0, 9999);
        esp_search_config *c = (esp_search_config *)s->config;
        c->extension = 1;
        c->depth = 3;
        c->beam = 9;
        assert_int_equal(place_of(run(s)), 9);
    }
    assert_int_equal(blind.evaluations, 3 + 9 + 27);
    assert_int_equal(keyed.evaluations, 3 + 9 + 3 * 4); /* of -2, 2, 4 and 6; 0 is the root's */
}

TEST_MAIN(CASE(the_worked_selection), CASE(the_worked_backup), CASE(the_worked_shares_of_visits),
          CASE(the_worked_score_of_a_path), CASE(noise_is_dirichlet_with_that_share),
          CASE(each_algorithm_stops_at_a_success_and_within_its_budget),
          CASE(breadth_first_finds_a_shortest_path_and_expands_each_state_once),
          CASE(a_leaf_is_backed_up_again_without_an_evaluation),
          CASE(a_return_to_an_ancestors_state_is_never_chosen_and_costs_them_nothing),
          CASE(a_search_of_known_leaves_can_be_stopped),
          CASE(a_beam_merges_paths_that_end_in_the_same_state))
