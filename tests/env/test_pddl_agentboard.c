/* AgentBoard's four domains, against episodes recorded from its own environment. */
#include "env/pddl/suite.h"
#include "support/pddl.h"

enum { COMPATIBLE = ESP_AGENTBOARD_COMPATIBLE, CORRECTED = ESP_AGENTBOARD_CORRECTED };

static esp_env *benchmark(int mode) {
    return open_env(test_data("pddl"), test_data("agentboard"), mode);
}

static const char *text_of(json_object *object, const char *key) {
    return esp_json_str(esp_json_get(object, key)).ptr;
}

/* The entries of the list before the requests, which start with the only word "check". */
static int shown_moves(const game *g) {
    esp_str list = act(g, "check valid actions").observation;
    int count = 0;
    list.len = esp_str_find(list, ESP_STR("check"), 0);
    for (size_t at = 0; (at = esp_str_find(list, ESP_STR(", "), at)) != ESP_NOT_FOUND; at++)
        count++;
    return count;
}

static void replay(esp_env *env) {
    esp_records *records;
    size_t total = 0;
    assert_ok(esp_records_open(test_arena, test_data("pddl/transcripts.jsonl"), NULL, &records,
                               &test_err));
    assert_int_equal(count_of(env, ESP_SPLIT_TEST), 60);
    for (size_t i = 0; i < esp_records_count(records); i++) {
        json_object *record;
        assert_ok(esp_records_get(records, i, test_arena, &record, &test_err));
        const game g = start(env, ESP_SPLIT_TEST, (int64_t)i);
        assert_str(g.opening.goal, text_of(record, "goal"));
        assert_str(g.opening.observation, text_of(record, "init_obs"));
        json_object *steps = esp_json_get(record, "steps");
        for (size_t k = 0; k < esp_json_len(steps); k++, total++) {
            json_object *want = json_object_array_get_idx(steps, k);
            const esp_step got = act(&g, text_of(want, "action"));
            assert_str(got.observation, text_of(want, "obs"));
            assert_int_equal(!got.rejected, json_object_get_boolean(esp_json_get(want, "ok")));
            assert_int_equal(got.success, json_object_get_boolean(esp_json_get(want, "done")));
            assert_near(got.progress, json_object_get_double(esp_json_get(want, "progress")), 1e-6);
            assert_int_equal(shown_moves(&g),
                             json_object_get_int(esp_json_get(want, "n_applicable")));
        }
    }
    assert_int_equal(total, 720);
}

TEST(every_recorded_step_is_reproduced) {
    replay(benchmark(COMPATIBLE));
    replay(open_env(test_data("pddl"), NULL, COMPATIBLE));
}

TEST(the_task_file_gives_difficulty_and_turns) {
    esp_env *all = benchmark(COMPATIBLE), *plain = open_env(test_data("pddl"), NULL, COMPATIBLE);
    esp_env *one = open_env(test_data("pddl/blockworld"), test_data("agentboard"), COMPATIBLE);
    assert_int_equal(all->max_turns, 30);
    assert_int_equal(plain->max_turns, 100);
    assert_str(start(all, ESP_SPLIT_TEST, 22).opening.difficulty, "easy");
    assert_str(start(all, ESP_SPLIT_TEST, 23).opening.difficulty, "hard");
    assert_str(start(plain, ESP_SPLIT_TEST, 23).opening.difficulty, "blockworld");
    assert_int_equal(count_of(one, ESP_SPLIT_TEST), 10);
    assert_str(start(one, ESP_SPLIT_TEST, 3).opening.goal,
               start(all, ESP_SPLIT_TEST, 23).opening.goal.ptr);

    static const char *const bad[][2] = {
        {"\"subtask\": \"hanoi\"", "has no domain \"hanoi\""},
        {"\"subtask\": \"gripper\"", "the goal is not that of"},
        {"", "needs its domain"},
    };
    for (size_t i = 0; i < ESP_COUNT(bad); i++) {
        const char *line = esp_format(
            test_arena, "\n{\"goal\": \"x\", \"subgoals\": [\"x\"], \"additional_info\": {%s}}",
            bad[i][0]);
        assert_fails(try_open(test_data("pddl"), test_file("t.jsonl", line), COMPATIBLE, &one),
                     ESP_ERR_INPUT, bad[i][1]);
        assert_true(has(esp_cstr(test_err.message), "line 2"));
    }
}

TEST(the_corrected_mode_mends_each_fault) {
    for (int mended = 0; mended < 2; mended++) {
        esp_env *env = benchmark(mended ? CORRECTED : COMPATIBLE);
        game g = start(env, ESP_SPLIT_TEST, 25); /* half of its goal holds from the start */
        assert_near(act(&g, "jump").progress, mended ? 0.5 : 0, 0);

        g = start(env, ESP_SPLIT_TEST, 0);
        assert_int_equal(act(&g, "drop? no: move rooma roomb").rejected, mended);
        g = start(env, ESP_SPLIT_TEST, 0);
        assert_true(has(act(&g, "pick ball1 rooma left and check").observation,
                        mended ? "Carry ball1 left" : "Valid actions are: Move from"));
        assert_true(has(act(&g, "pick ball2 rooma right").observation,
                        mended ? "Carry ball2 right" : "Ball2 is carrying right."));

        g = start(env, ESP_SPLIT_TEST, 30);
        assert_str(act(&g, "grasp left shot1").observation,
                   mended ? "Holding left shot1" : "You are holding left. ");
        assert_true(has(act(&g, "fill-shot shot1 ingredient1 left right dispenser1").observation,
                        mended ? "Used shot1 ingredient1" : "Pour shot1 from a shot glass"));
        assert_true(has(act(&g, "Look around").observation, "Shot4 is clean."));

        g = start(env, ESP_SPLIT_TEST, 30);
        act(&g, "grasp left shaker1");
        const esp_str list = act(&g, "check").observation;
        assert_int_equal(has(list, "clean-shaker"), !mended);
        assert_true(esp_str_ends(list, ESP_STR(", check valid actions, look around")));
        assert_true(act(&g, "clean-shaker left right shaker1").rejected);
    }
}

TEST(the_expert_solves_all_sixty) {
    esp_env *env = benchmark(COMPATIBLE);
    int in_time = 0;
    for (int i = 0; i < 60; i++) {
        const game g = start(env, ESP_SPLIT_TEST, i);
        const int turns = solve(&g);
        assert_true(turns > 0);
        in_time += turns <= 30;
        /* To carry an even number n of balls across takes 3n - 1 moves at best. */
        if (i < 5) assert_int_equal(turns, 3 * (4 + 2 * i) - 1);
    }
    assert_in_range(in_time, 54, 60);
}

TEST(the_expert_takes_over_generated_problems) {
    esp_env *env = benchmark(COMPATIBLE);
    esp_rng rng = esp_rng_seed(1);
    assert_int_equal(count_of(env, ESP_SPLIT_TRAIN) + count_of(env, ESP_SPLIT_DEV), 0);
    for (int i = 0; i < 60; i++) {
        const esp_split split = i / 4 % 2 ? ESP_SPLIT_DEV : ESP_SPLIT_TRAIN;
        game g = start(env, split, i);
        assert_in_range(solve(&g), 1, 30);
        g = start(env, split, i);
        advice(&g); /* a plan that is then left behind */
        bool won = false;
        for (int k = 0; k < 8 && !won; k++) {
            const esp_names names = valid(&g);
            const esp_step step = act(&g, names.items[esp_rng_below(&rng, names.len)]);
            assert_false(step.rejected);
            won = step.success;
        }
        /* Only in barman can a move be beyond repair. */
        if (!won && !solve(&g)) assert_str(g.opening.difficulty, "barman");
    }
}

static uint64_t shape_of(const pddl_suite *suite, esp_split split, int64_t index) {
    pddl_task task;
    uint64_t shape;
    assert_ok(esp_pddl_task(suite, (esp_task){split, index}, test_arena, &task, &test_err));
    assert_ok(esp_pddl_shape(test_arena, &task.problem, &shape, &test_err));
    return shape;
}

TEST(splits_share_no_problem) {
    pddl_suite suite;
    esp_set seen = {0};
    assert_ok(
        esp_pddl_open(test_arena, &(esp_env_args){test_data("pddl")}, NULL, &suite, &test_err));
    static const int counts[] = {2000, 400, 60}, least[] = {1000, 150, 30};
    for (esp_split split = ESP_SPLIT_TRAIN; split <= ESP_SPLIT_TEST; split++) {
        const size_t earlier = seen.keys.len;
        for (int i = 0; i < counts[split]; i++) {
            const uint64_t shape = shape_of(&suite, split, i);
            int32_t id;
            assert_ok(esp_set_add(&seen, test_arena, pddl_shape_key(&shape), &id, &test_err));
            assert_true((size_t)id >= earlier);
        }
        assert_in_range(seen.keys.len - earlier, least[split], counts[split]);
    }

    /* Task 20 with its blocks renamed and its lists in another order, and then with a new goal. */
    for (int changed = 0; changed < 2; changed++) {
        const char *text =
            esp_format(test_arena,
                       "(define (problem p) (:objects z y x) (:init (clear x) (on x z) "
                       "(on z y) (on-table y) (arm-empty)) (:goal (and (on x y) (on %s))))",
                       changed ? "y z" : "z x");
        pddl_problem problem;
        uint64_t shape;
        assert_ok(esp_pddl_parse_problem(test_arena, suite.test.items[20].problem.domain,
                                         esp_cstr(text), &problem, &test_err));
        assert_ok(esp_pddl_shape(test_arena, &problem, &shape, &test_err));
        assert_int_equal(shape == shape_of(&suite, ESP_SPLIT_TEST, 20), !changed);
    }
}

TEST_MAIN(CASE(every_recorded_step_is_reproduced), CASE(the_task_file_gives_difficulty_and_turns),
          CASE(the_corrected_mode_mends_each_fault), CASE(the_expert_solves_all_sixty),
          CASE(the_expert_takes_over_generated_problems), CASE(splits_share_no_problem))
