/* BabyAI against games recorded from Minigrid 2.3.0 under AgentBoard's wrapper. */
#include "babyai_session.h"
#include "env/babyai/layouts.h"
#include "env/babyai/text.h"

enum { TASKS = 112 };
#define LAYOUTS "babyai/layouts.jsonl"
#define TRANSCRIPTS "babyai/transcripts.jsonl"

static json_object **read_records(const char *name) {
    esp_records *file;
    assert_ok(esp_records_open(test_arena, test_data(name), NULL, &file, &test_err));
    assert_int_equal(esp_records_count(file), TASKS);
    json_object **records = test_alloc(TASKS, sizeof(json_object *));
    for (size_t i = 0; i < TASKS; i++)
        assert_ok(esp_records_get(file, i, test_arena, &records[i], &test_err));
    return records;
}

static const char *text_of(json_object *object, const char *key) {
    return esp_json_str(esp_json_get(object, key)).ptr;
}
static json_object *item(json_object *array, size_t i) {
    return json_object_array_get_idx(array, i);
}

/* With no mode, the layouts are played without AgentBoard's tasks. */
static esp_env *open_tasks(const char *mode, const char *text) {
    const char *const options[] = {"agentboard.tasks",
                                   mode ? test_data("agentboard") : NULL,
                                   "agentboard.mode",
                                   mode,
                                   "babyai.text",
                                   text,
                                   NULL};
    esp_env *env;
    assert_ok(try_open_babyai(test_data(LAYOUTS), options, &env));
    return env;
}

static session begin_test(esp_env *env, int index) {
    return begin(env, (esp_task){ESP_SPLIT_TEST, index});
}

static babyai_layouts open_layouts(void) {
    babyai_layouts layouts;
    assert_ok(esp_babyai_open_layouts(test_arena, test_data(LAYOUTS), NULL, &layouts, &test_err));
    return layouts;
}

static void check_step(session *s, json_object *step) {
    const esp_step got = act(s, text_of(step, "action"));
    const bool done = json_object_get_boolean(esp_json_get(step, "done"));
    assert_str(got.observation, text_of(step, "obs"));
    assert_near(got.progress, json_object_get_double(esp_json_get(step, "progress")), 1e-6);
    assert_int_equal(got.success, done);
    assert_int_equal(got.state, done ? ESP_TERMINATED : ESP_RUNNING);
    if (done) return;
    json_object *valid = esp_json_get(step, "valid");
    esp_names actions;
    assert_ok(s->env->ops->actions(s->episode, test_arena, &actions, &test_err));
    assert_int_equal(actions.len, esp_json_len(valid));
    for (size_t i = 0; i < actions.len; i++)
        assert_string_equal(actions.items[i], json_object_get_string(item(valid, i)));
}

TEST(every_recorded_step_is_reproduced) {
    json_object **transcripts = read_records(TRANSCRIPTS);
    json_object **tasks = read_records("agentboard/babyai.jsonl");
    esp_env *env = open_tasks("compatible", NULL);
    int64_t count, total = 0;
    assert_ok(env->ops->count(env, ESP_SPLIT_TEST, &count, &test_err));
    assert_int_equal(count, TASKS);
    assert_int_equal(env->max_turns, 30);
    for (int i = 0; i < TASKS; i++) {
        session s = begin_test(env, i);
        assert_str(s.opening.observation, text_of(transcripts[i], "init_obs"));
        assert_str(s.opening.difficulty, text_of(tasks[i], "difficulty"));
        json_object *steps = esp_json_get(transcripts[i], "steps");
        for (size_t j = 0; j < esp_json_len(steps); j++, total++) {
            /* Play goes on in a copy, after the original has taken the step too. */
            session original = s;
            assert_ok(env->ops->snapshot(original.episode, test_arena, &s.episode, &test_err));
            check_step(&original, item(steps, j));
            check_step(&s, item(steps, j));
        }
    }
    assert_int_equal(total, 1074);
}

/* What the environment does not tell: where the agent is, and the actions after the end. */
TEST(every_recorded_position_matches) {
    json_object **transcripts = read_records(TRANSCRIPTS);
    const babyai_layouts layouts = open_layouts();
    for (int i = 0; i < TASKS; i++) {
        babyai_game game = layouts.splits[ESP_SPLIT_TEST].items[i].game;
        json_object *steps = esp_json_get(transcripts[i], "steps");
        for (size_t j = 0; j < esp_json_len(steps); j++) {
            json_object *step = item(steps, j), *agent = esp_json_get(step, "agent");
            esp_buf answer = {test_arena};
            esp_babyai_play(&game, esp_cstr(text_of(step, "action")), BABYAI_AGENTBOARD,
                            BABYAI_WHOLE_MACRO, &answer);
            assert_int_equal(babyai_x(game.world.agent), json_object_get_int(item(agent, 0)));
            assert_int_equal(babyai_y(game.world.agent), json_object_get_int(item(agent, 1)));
            assert_int_equal(game.world.direction, json_object_get_int(item(agent, 2)));
            json_object *valid = esp_json_get(step, "valid");
            esp_names commands;
            assert_ok(esp_babyai_commands(&game.world, BABYAI_AGENTBOARD, test_arena, &commands,
                                          &test_err));
            assert_int_equal(commands.len, esp_json_len(valid));
            for (size_t k = 0; k < commands.len; k++)
                assert_string_equal(commands.items[k], json_object_get_string(item(valid, k)));
        }
    }
}

TEST(recorded_primitives_win_on_their_last_step) {
    static const char letters[] = "LRFPDTN"; /* N does nothing, in a task that starts solved */
    static const char *const commands[] = {"turn left", "turn right", "go forward", "pick up",
                                           "drop",      "toggle",     "drop"};
    json_object **layouts = read_records(LAYOUTS);
    esp_env *env = open_tasks(NULL, "babyai-text");
    int won = 0;
    for (int i = 0; i < TASKS; i++) {
        session s = begin_test(env, i);
        assert_str(esp_str_from(s.opening.goal, strlen("Your goal: ")),
                   text_of(layouts[i], "mission"));
        for (const char *letter = text_of(layouts[i], "expert"); letter && *letter; letter++)
            act(&s, commands[strchr(letters, *letter) - letters]);
        won += s.last.success;
    }
    assert_int_equal(won, 108); /* all that have a recording */
}

static int expert_wins(const char *mode, const char *text) {
    esp_env *env = open_tasks(mode, text);
    int won = 0;
    for (int i = 0; i < TASKS; i++) {
        session s = begin_test(env, i);
        for (int turn = 0; turn < env->max_turns && s.last.state == ESP_RUNNING; turn++)
            assert_false(act(&s, expert_action(&s)).rejected);
        won += s.last.success;
    }
    return won;
}

TEST(the_experts_scores_are_those_of_the_manual) {
    assert_int_equal(expert_wins(NULL, NULL), TASKS);
    assert_int_equal(expert_wins(NULL, "babyai-text"), TASKS);
    assert_int_equal(expert_wins("corrected", NULL), TASKS);
    assert_int_equal(expert_wins("compatible", NULL), 110);
}

TEST(worked_example_task_0) {
    session s = begin_test(open_tasks("compatible", NULL), 0);
    assert_near(act(&s, "turn left").progress, 0.5, 0);
    assert_non_null(strstr(s.last.observation.ptr, "red ball 1 right in front of you 4 steps"));
}

TEST(all_28_levels_are_generated_like_their_layouts_and_never_the_same) {
    const babyai_layouts layouts = open_layouts();
    const babyai_layout *tests = layouts.splits[ESP_SPLIT_TEST].items;
    int avoided = 0;
    assert_int_equal(layouts.levels.len, 28);
    for (int i = 0; i < 28 * 100; i++) {
        const esp_split split = i / 28 % 4 ? ESP_SPLIT_TRAIN : ESP_SPLIT_DEV;
        const babyai_world *like = &tests[(size_t)(i % 28) * 4].game.world;
        babyai_layout drawn;
        babyai_game plain;
        assert_ok(esp_babyai_get_layout(&layouts, split, i, &drawn, &test_err));
        assert_ok(
            esp_babyai_make_task(layouts.levels.items[i % 28], split, i / 28, &plain, &test_err));
        assert_int_equal(drawn.game.world.width, like->width);
        assert_int_equal(drawn.game.world.room_size, like->room_size);
        const uint64_t hashes[] = {esp_babyai_hash(&drawn.game), esp_babyai_hash(&plain)};
        for (int j = 0; j < TASKS; j++) {
            const uint64_t test = esp_babyai_hash(&tests[j].game);
            assert_true(hashes[0] != test);
            avoided += hashes[1] == test;
        }
    }
    assert_true(avoided > 0); /* the levels alone do draw some of the 112 */
}

TEST_MAIN(CASE(every_recorded_step_is_reproduced), CASE(every_recorded_position_matches),
          CASE(recorded_primitives_win_on_their_last_step),
          CASE(the_experts_scores_are_those_of_the_manual), CASE(worked_example_task_0),
          CASE(all_28_levels_are_generated_like_their_layouts_and_never_the_same))
