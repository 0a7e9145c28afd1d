/* The rewards of the teams' tasks, and finding each role's part in one reply. */
#include "env/team/coding/source.h"
#include "env/team/coding/verdict.h"
#include "env/team/joint.h"
#include "env/team/prose.h"
#include "support/check.h"

static bool split(const char *reply, esp_str parts[2]) {
    const esp_env env = {&(esp_env_ops){0}, .roles = 2};
    bool whole;
    assert_ok(
        esp_joint_split((esp_brief){&env}, esp_cstr(reply), test_arena, parts, &whole, &test_err));
    return whole;
}

TEST(tags_ignore_case_spaces_and_order) {
    esp_str parts[2];
    assert_true(split("x <AGENT_1> b </agent_1>< agent_0 >a</ agent_0>", parts));
    assert_str(parts[0], "a");
    assert_str(parts[1], "b");
    assert_false(split("<agent_0>a</agent_0><agent_1>b", parts));
    assert_str(parts[0], "a");
    assert_str(parts[1], "");
    assert_false(split("<agent_0> </agent_0><agent_1>b</agent_1>", parts));
    assert_false(split("<", parts));
}

TEST(the_writing_rewards_add_up_by_level) {
    int levels;
    assert_near(esp_prose_reward(ESP_TLDR, (esp_prose){{8, 256}, 1.5, 1.65, 3, 0.015}, &levels),
                2.05, 1e-9);
    assert_near(esp_prose_reward(ESP_ARXIV, (esp_prose){{128, 200}, 1.7, 1.4, 5, 0.115}, &levels),
                2.165, 1e-9);
    assert_near(esp_prose_reward(ESP_TLDR, (esp_prose){{9, 9}, 2, 50, 12, 1}, &levels),
                ESP_BEST_PROSE, 1e-9);
    assert_int_equal(levels, 4);
    assert_near(esp_prose_reward(ESP_TLDR, (esp_prose){{7, 20}, 2, 2, 3, 1}, &levels), 0, 0);
    assert_near(esp_prose_reward(ESP_TLDR, (esp_prose){{9, 20}, 5.1, 2, 3, 1}, &levels), 0.5, 0);
    assert_near(esp_prose_reward(ESP_ARXIV, (esp_prose){{130, 130}, 1.4, 1.8, 3, 1}, &levels), 1.5,
                0);
    assert_int_equal(levels, 2);
}

TEST(fault_15_transitions_are_whole_words) {
    const esp_str replies[] = {ESP_STR("However, the Café's cat"),
                               ESP_STR("Butter was thence; for  EXAMPLE CAFÉ dog dog")};
    esp_prose p;
    assert_ok(esp_prose_measure(ESP_TLDR, replies, test_arena, &p, &test_err));
    assert_int_equal(p.transitions, 1);
    assert_int_equal(p.words[1], 8);
    assert_near(p.length, 44.0 / 23, 1e-9);
    assert_near(p.variety, 7.0 / 5, 1e-9);
    assert_near(p.overlap, 1.0 / 7, 1e-9);
    assert_ok(esp_prose_measure(ESP_ARXIV, replies, test_arena, &p, &test_err));
    assert_int_equal(p.transitions, 2);
    assert_ok(esp_prose_measure(ESP_TLDR, (esp_str[]){ESP_STR(""), ESP_STR("the \xff")}, test_arena,
                                &p, &test_err));
    assert_near(p.overlap, 1, 0);
}

TEST(a_function_is_its_def_and_its_body) {
    const char *whole =
        "def f(\n    a, b: Dict[str, int] = {1: 2}, *c\n) -> int:\n    '''x\ny'''\n# z\n"
        "    def g():\n        return 1\n\n    return g()";
    const char *reply = esp_format(test_arena, "def ff(): pass\n```python\n%s\n\n```\nf(1)", whole);
    const esp_str found = esp_source_function(esp_cstr(reply), ESP_STR("f"));
    esp_buf arguments = {test_arena};
    assert_str(found, whole);
    esp_source_put_arguments(esp_source_signature(found), &arguments);
    assert_str(((esp_str){arguments.ptr, arguments.len}), "a, b, *c");
    assert_null(esp_source_function(esp_cstr(reply), ESP_STR("aux")).ptr);
    assert_true(esp_source_returns(ESP_STR("def f(x): return(x)")));
    assert_false(esp_source_returns(ESP_STR(
        "def f():\n  '''\n  return 1\n  '''\n  returned = 1\n  # so: return 2\n  return # x")));
}

TEST(code_is_split_by_the_first_way_that_finds_both_parts) {
#define AUX "def aux(): return 1"
#define MAIN "def f(): return aux()"
    const char *const replies[] = {
        "### Main function:\n" MAIN "\n**Auxiliary**\n```python\n" AUX "\n```\n",
        "Here: {\"main\": \"" MAIN "\", \"auxiliary\": \"" AUX "\"}",
        "```\n" AUX "\n```\nand\n```py\n" MAIN "\n```",
        "```\n" MAIN "\n" AUX "\n```",
    };
    for (size_t i = 0; i < ESP_COUNT(replies); i++) {
        esp_str parts[2] = {ESP_STR("only one tag")};
        assert_ok(
            esp_source_split(esp_cstr(replies[i]), ESP_STR("f"), test_arena, parts, &test_err));
        assert_str(parts[0], AUX);
        assert_str(parts[1], MAIN);
    }
    esp_str parts[2] = {ESP_STR("```\ntagged\n```")};
    assert_ok(esp_source_split(ESP_STR(MAIN), ESP_STR("f"), test_arena, parts, &test_err));
    assert_str(parts[0], "tagged");
    assert_str(parts[1], MAIN);
}

TEST(feedback_shows_only_its_slice_of_the_tests) {
    esp_test_result tests[] = {{ESP_STR("first")}, {ESP_STR("last"), ESP_STR("Wrong")}};
    const esp_verdict v = {true, true, {.tests = {tests, 2}, .calls_aux = true}};
    const struct {
        int64_t slice;
        esp_feedback feedback;
        const char *want;
    } cases[] = {
        {1, ESP_FEEDBACK_PASSED, "The tests passed.\n"},
        {0, ESP_FEEDBACK_PASSED, "The tests failed.\n"},
        {0, ESP_FEEDBACK_PLAIN, ""},
        {9, ESP_FEEDBACK_LEVELS_PASSED,
         "Definitions: passed. Syntax: passed. Tests: failed. Use of aux: passed.\n"},
        {-1, ESP_FEEDBACK_LEVELS,
         "0 of 1 tests passed.\nFailed: last\n  Wrong\nThe main function makes use of aux.\n"},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        const esp_verdict shown = esp_verdict_slice(v, cases[i].slice);
        esp_buf b = {test_arena};
        esp_verdict_describe(&shown, cases[i].feedback, &b);
        assert_str(((esp_str){b.ptr, b.len}), cases[i].want);
    }
}

TEST_MAIN(CASE(tags_ignore_case_spaces_and_order), CASE(the_writing_rewards_add_up_by_level),
          CASE(fault_15_transitions_are_whole_words), CASE(a_function_is_its_def_and_its_body),
          CASE(code_is_split_by_the_first_way_that_finds_both_parts),
          CASE(feedback_shows_only_its_slice_of_the_tests))
