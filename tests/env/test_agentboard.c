/* AgentBoard's task files, and its three kinds of sub-goal. */
#include "env/agentboard.h"
#include "support/check.h"

static esp_subgoals make(esp_subgoal_kind kind, const char *const *patterns) {
    esp_subgoals goals = {kind};
    for (size_t i = 0; patterns[i]; i++)
        assert_ok(esp_subgoals_add(&goals, test_arena, i, esp_cstr(patterns[i]), &test_err));
    return goals;
}
#define GOALS(kind, ...) make(kind, (const char *const[]){__VA_ARGS__, NULL})

static uint64_t mark(const esp_subgoals *goals, const char *text, bool only_one, uint64_t met) {
    assert_ok(esp_subgoals_mark(goals, esp_cstr(text), only_one, &met, &test_err));
    return met;
}

typedef struct {
    const char *pattern, *text;
    bool meets;
} example;

static void check_examples(esp_subgoal_kind kind, const example *e) {
    for (; e->pattern; e++) {
        const esp_subgoals goals = GOALS(kind, e->pattern);
        if (mark(&goals, e->text, false, 0) != e->meets)
            FAIL("\"%s\" should%s meet \"%s\"", e->text, e->meets ? "" : " not", e->pattern);
    }
}

TEST(a_regular_expression_is_searched_for_as_in_python) {
    static const example examples[] = {
        {"pick up the mug \\d+", "You pick up the mug 12 from the desk 1.", true},
        {"pick up the mug \\d+", "You pick up the mug from the desk 1.", false},
        {"you pick", "You pick", false},
        {"^(?=.* you see)(?=.*a pen \\d)", "On it, you see a cd 1, a pen 2.", true},
        {"^(?=.* you see)(?=.*a pen \\d)", "On it, you see\na pen 2.", false},
        {"^b", "a\nb", false},
        {"a.b", "a\nb", false},
        {"a.b", "a\rb", true},
        {"(?:hot|warm) [a-c]{2,3}s?$", "a warm cab\n", true},
        {"(?:hot|warm) [a-c]{2,3}s?$", "a warm cabb", false},
        {"^\\w.$", "\xC3\xA9\xC2\xB0", true},
        {"mug", "\xFF mug", true},
        {"^$", NULL, true},
        {0},
    };
    check_examples(ESP_SUBGOAL_REGEX, examples);
}

TEST(fragments_must_share_a_sentence) {
    static const example examples[] = {
        {"a red ball ** 1 steps away.", "There is a red ball 2 1 steps away.  And", true},
        {"a red ball ** 1 steps away.", "There is a red ball. A key 1 steps away.", false},
        {"ball**red", "a red ball", true},
        {"red * ball", "a red big ball", true},
        {"red ** ball", "a red-ball", false},
        {"2*3 ** ball", "2 and 3 ball", false},
        {"2*3 ** ball", "2*3 ball", true},
        {"  ..red ball.. ", "Look.red ball", true},
        {"a key. a ball", "a key. a ball", false},
        {"Red", "red", false},
        {"ball **", "ball", false},
        {"ball", NULL, false},
        {0},
    };
    check_examples(ESP_SUBGOAL_FRAGMENTS, examples);
}

TEST(words_are_compared_without_punctuation) {
    static const example examples[] = {
        {"You're in the attic.", "Attic\nYoure in the attic, at last!", true},
        {"trap door opens", "The \"trap door\" opens.", true},
        {"trap door", "the trap-door", false},
        {"trap door", "the Trap door", false},
        {"room 12", "room 13", false},
        {"caf\xC3\xA9", "a caf", false},
        {0},
    };
    check_examples(ESP_SUBGOAL_WORDS, examples);
}

TEST(sub_goals_are_met_in_any_order_and_stay_met) {
    for (esp_subgoal_kind kind = ESP_SUBGOAL_REGEX; kind <= ESP_SUBGOAL_WORDS; kind++) {
        esp_subgoals goals = GOALS(kind, "key", "door", "ball");
        assert_int_equal(mark(&goals, "ball and door", false, 0), 6);
        assert_int_equal(mark(&goals, "ball and door", true, 0), 2);
        assert_int_equal(mark(&goals, "ball and door", true, 2), 6);
        assert_int_equal(mark(&goals, "nothing", true, 5), 5);
        /* Another way to meet the first goes before the later ones, though it was added last. */
        assert_ok(esp_subgoals_add(&goals, test_arena, 0, ESP_STR("card"), &test_err));
        assert_int_equal(esp_subgoals_count(&goals), 3);
        assert_int_equal(mark(&goals, "ball and card", true, 0), 1);
    }
}

TEST(a_task_has_at_most_64_sub_goals) {
    esp_subgoals goals = {ESP_SUBGOAL_WORDS};
    for (size_t i = 0; i < 64; i++)
        assert_ok(esp_subgoals_add(&goals, test_arena, i, ESP_STR("a"), &test_err));
    assert_int_equal(esp_subgoals_met(mark(&goals, "a", false, 0)), 64);
    assert_fails(esp_subgoals_add(&goals, test_arena, 64, ESP_STR("a"), &test_err), ESP_ERR_INPUT,
                 "may have 64 sub-goals");
}

TEST(an_expression_that_backtracks_without_end_is_an_error) {
    const esp_subgoals goals = GOALS(ESP_SUBGOAL_REGEX, "^(a|a)+$");
    uint64_t met = 0;
    assert_fails(esp_subgoals_mark(&goals, ESP_STR("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!"),
                                   false, &met, &test_err),
                 ESP_ERR_INPUT, "takes too long");
}

static esp_status open_path(const char *path, const char *name, esp_agentboard *out) {
    const esp_agentboard_config config = {path, ESP_AGENTBOARD_CORRECTED};
    return esp_agentboard_open(test_arena, &(esp_env_args){.agentboard = &config}, name,
                               ESP_SUBGOAL_REGEX, out, &test_err);
}

#define TASK                                                                                       \
    "{\"task\": \"toy\", \"goal\": \"win\", \"difficulty\": \"hard\", \"subgoals\": [\"a\", "      \
    "\"b\"], \"additional_info\": {\"var\": 3}"

TEST(tasks_come_from_a_file_or_from_either_kind_of_folder) {
    esp_agentboard board;
    assert_ok(esp_agentboard_open(test_arena, &(esp_env_args){0}, "toy", ESP_SUBGOAL_REGEX, &board,
                                  &test_err));
    assert_true(!board.records && !board.corrected);
    assert_ok(esp_folder_make(test_path("data/toy"), &test_err));
    assert_fails(open_path(test_path("data"), "toy", &board), ESP_ERR_INPUT,
                 "neither toy.jsonl nor toy/test.jsonl");
    assert_fails(open_path(test_path("none"), "toy", &board), ESP_ERR_INPUT, "cannot read");
    test_file("data/toy/test.jsonl", TASK "}\n" TASK "}\n");
    assert_ok(open_path(test_path("data"), "toy", &board));
    assert_int_equal(board.tasks.len, 2);

    const char *file = test_file("data/toy.jsonl", TASK ", \"subgoals_1\": [\"c\", \"d\"]}");
    const char *const paths[] = {file, test_path("data")};
    for (size_t i = 0; i < ESP_COUNT(paths); i++) {
        assert_ok(open_path(paths[i], "toy", &board));
        assert_true(board.tasks.len == 1 && board.corrected);
        const esp_agentboard_task *task = board.tasks.items;
        assert_str(task->goal, "win");
        assert_str(task->difficulty, "hard");
        assert_int_equal(json_object_get_int(esp_json_get(task->info, "var")), 3);
        assert_int_equal(esp_subgoals_count(&task->subgoals), 2);
        assert_int_equal(mark(&task->subgoals, "a d", false, 0), 3);
    }
}

/* Of two members with one name, the later counts. */
TEST(a_bad_task_is_reported_with_its_line) {
    static const char *const cases[][2] = {
        {"\"task\": \"pddl\"", "is for pddl, not toy"},
        {"\"goal\": 1", "\"goal\" must be"},
        {"\"difficulty\": []", "\"difficulty\" must be"},
        {"\"subgoals\": null", "needs \"subgoals\""},
        {"\"subgoals\": []", "needs \"subgoals\""},
        {"\"subgoals\": [\"a\", 2]", "item 2 of \"subgoals\""},
        {"\"subgoals\": [\"(a\"]", "bad regular expression \"(a\""},
        {"\"subgoals_1\": 1", "needs \"subgoals_1\""},
        {"", "bad JSON"},
    };
    esp_agentboard board;
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        const char *text = esp_format(test_arena, TASK "}\n\n" TASK ", %s}\n", cases[i][0]);
        assert_fails(open_path(test_file("bad.jsonl", text), "toy", &board), ESP_ERR_INPUT,
                     cases[i][1]);
        assert_non_null(strstr(test_err.message, "bad.jsonl, line 3"));
    }
    assert_fails(open_path(test_file("empty.jsonl", "\n"), "toy", &board), ESP_ERR_INPUT,
                 "empty.jsonl");
}

TEST(agentboards_own_files_are_read) {
    static const struct {
        const char *name;
        esp_subgoal_kind kind;
        size_t tasks;
    } files[] = {{"babyai", ESP_SUBGOAL_FRAGMENTS, 112},
                 {"pddl", ESP_SUBGOAL_WORDS, 60},
                 {"scienceworld", ESP_SUBGOAL_REGEX, 90}};
    const esp_agentboard_config config = {test_data("agentboard")};
    for (size_t i = 0; i < ESP_COUNT(files); i++) {
        esp_agentboard board;
        assert_ok(esp_agentboard_open(test_arena, &(esp_env_args){.agentboard = &config},
                                      files[i].name, files[i].kind, &board, &test_err));
        assert_int_equal(board.tasks.len, files[i].tasks);
    }
}

TEST_MAIN(CASE(a_regular_expression_is_searched_for_as_in_python),
          CASE(fragments_must_share_a_sentence), CASE(words_are_compared_without_punctuation),
          CASE(sub_goals_are_met_in_any_order_and_stay_met), CASE(a_task_has_at_most_64_sub_goals),
          CASE(an_expression_that_backtracks_without_end_is_an_error),
          CASE(tasks_come_from_a_file_or_from_either_kind_of_folder),
          CASE(a_bad_task_is_reported_with_its_line), CASE(agentboards_own_files_are_read))
