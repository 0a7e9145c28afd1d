#include "retrieval/measures.h"
#include "retrieval/notes.h"
#include "role/pooling.h"
#include "support/check.h"
#include "support/slopes.h"

TEST(the_worked_examples_of_search) {
    assert_near(esp_idf(10, 2), 1.4816, 1e-4);
    assert_near(esp_idf(10, 2) * esp_bm25_weight(3, 120, 100), 1.1190, 1e-4);
    const double gains[] = {0, 1, 0, 0, 1}, judged[] = {1, 1, 1};
    assert_near(esp_dcg(gains, 5), 1.0178, 1e-4);
    assert_near(esp_ndcg(gains, 5, judged, 3), 0.4776, 1e-4);
    assert_near(esp_fusion(1) + esp_fusion(3), 0.032266, 1e-6);
    assert_near(esp_list_quality((double[]){0.6, 0.2, 0.1}, 3), 0.7762, 1e-4);
    assert_near(esp_note_worth(0.8, 0.9), 0.29, 1e-9);
    assert_near(esp_note_worth(0.6, 0.1), 0.39, 1e-9);
    float pooled[2];
    esp_pool_tokens(pooled, (float[]){1, 2, 3, 2}, 2, 2, ESP_POOL_MEAN, true);
    assert_near(pooled[0], 0.7071, 1e-4);
    assert_near(pooled[1], 0.7071, 1e-4);
}

TEST(ndcg_counts_ten_ranks_and_sorts_the_grades) {
    const double late[11] = {[10] = 1}, many[12] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    assert_near(esp_ndcg(late, 11, many, 1), 0, 0);
    assert_near(esp_ndcg(many, 12, many, 12), 1, 1e-12);
    assert_near(esp_ndcg((double[]){2, 1}, 2, (double[]){1, 2}, 2), 1, 1e-12);
    assert_near(esp_ndcg(many, 0, many, 1), 0, 0);
    assert_near(esp_list_quality(many, 3), 1, 0);
}

static esp_match match(const char *given, const char *wanted) {
    esp_match m;
    assert_ok(esp_match_answer(esp_cstr(given), esp_cstr(wanted), &m, &test_err));
    return m;
}

TEST(short_answers_are_matched_by_their_words) {
    assert_false(match("The Denver Broncos team", "Denver Broncos").exact);
    assert_near(match("The Denver Broncos team", "Denver Broncos").f1, 0.8, 1e-9);
    assert_true(match(" an  U.S. Open!", "US\topen").exact);
    assert_false(match("b c", "c b").exact);
    assert_near(match("b b b", "b c").f1, 0.4, 1e-9);
    assert_near(match("", "b").f1, 0, 0);
}

TEST(the_worked_example_of_the_rankers_loss) {
    const float scores[] = {2, 1, -1}, want[] = {0.9990F, -0.8302F, 0.1248F};
    float grad[3] = {0};
    assert_near(esp_ranker_loss(scores, (float[]){0, 1, 0}, 3, 1, grad), 2.2668, 1e-4);
    for (int i = 0; i < 3; i++) assert_near(grad[i], want[i], 1e-4);
    assert_near(esp_ranker_loss(scores, (float[]){0, 0, 0}, 3, 1, grad),
                (log1p(exp(2)) + log1p(exp(1)) + log1p(exp(-1))) / 3, 1e-6);
}

typedef struct {
    esp_ranker *ranker;
    esp_tape *tape;
    esp_rank_features rows[5];
} list;

static double list_loss(void *context) {
    list *l = context;
    esp_tape_begin(l->tape, true);
    const esp_view scores = esp_ranker_score(l->ranker, l->tape, l->rows, 5);
    const double loss = esp_ranker_loss(scores.value, (float[]){0, 2, 0, 1, 0}, 5, 1, scores.grad);
    esp_tape_backward(l->tape);
    return loss;
}

TEST(the_rankers_gradient_is_its_slope_and_a_constant_feature_is_unused) {
    esp_rng rng = esp_rng_seed(1);
    esp_device *dev;
    list l;
    assert_ok(esp_device_open(test_arena, ESP_DEVICE_REFERENCE, 1, 0, &dev, &test_err));
    assert_ok(esp_tape_new(test_arena, dev, &l.tape, &test_err));
    assert_ok(esp_ranker_new(test_arena, dev, rng, &l.ranker, &test_err));
    for (int i = 0; i < 5; i++)
        for (int f = 0; f < ESP_RANK_FEATURES; f++)
            l.rows[i].of[f] = f == ESP_RANK_AUTHORITY ? 0.3F : (float)esp_rng_normal(&rng);
    esp_ranker_standardise(l.ranker, l.rows, 5);
    assert_int_equal(test_check_slopes(&l.ranker->params, "", list_loss, &l), 4);
    const double before = list_loss(&l);
    l.rows[0].of[ESP_RANK_AUTHORITY] = 1;
    assert_near(list_loss(&l), before, 0);
}

TEST(authority_goes_by_the_longest_end_of_whole_labels) {
    json_object *table;
    const char *path =
        test_file("a.json", "{\"ads.example.org\": 0, \".org\": 0.7, \"Example.org\": 0.9}");
    assert_ok(esp_authority_load(test_arena, path, &table, &test_err));
    assert_near(esp_authority(table, ESP_STR("https://www.EXAMPLE.org.:8/x")), 0.9, 0);
    assert_near(esp_authority(table, ESP_STR("https://x.ads.example.org")), 0, 0);
    assert_near(esp_authority(table, ESP_STR("https://badexample.org/")), 0.7, 0);
    assert_near(esp_authority(table, ESP_STR("https://example.org@a.test/example.org")), 0.5, 0);
    assert_near(esp_authority(table, ESP_STR("")), 0.5, 0);
    assert_fails(
        esp_authority_load(test_arena, test_file("b.json", "{\"org\": 2}"), &table, &test_err),
        ESP_ERR_INPUT, "from 0 to 1");
}

TEST_MAIN(CASE(the_worked_examples_of_search), CASE(ndcg_counts_ten_ranks_and_sorts_the_grades),
          CASE(short_answers_are_matched_by_their_words),
          CASE(the_worked_example_of_the_rankers_loss),
          CASE(the_rankers_gradient_is_its_slope_and_a_constant_feature_is_unused),
          CASE(authority_goes_by_the_longest_end_of_whole_labels))
