/* BabyAI against games recorded from Minigrid 2.3.0 under AgentBoard's wrapper. */
#include "base/json.h"
#include "env/babyai/expert.h"
#include "env/babyai/text.h"
#include "support/check.h"

enum { TASKS = 112 };

static json_object **read_records(const char *name) {
    esp_str text;
    assert_ok(esp_file_read(test_arena, test_data(name), ESP_MAX_RECORD, &text, &test_err));
    json_object **records = test_alloc(TASKS, sizeof(json_object *));
    for (int i = 0; i < TASKS; i++) {
        size_t end = esp_str_find(text, ESP_STR("\n"), 0);
        assert_true(end != ESP_NOT_FOUND);
        assert_ok(esp_json_parse(test_arena, esp_str_slice(text, 0, end), &records[i], &test_err));
        text = esp_str_from(text, end + 1);
    }
    return records;
}

static const char *text_of(json_object *object, const char *key) {
    return esp_json_str(esp_json_get(object, key)).ptr;
}
static int int_of(json_object *object, const char *key) {
    return json_object_get_int(esp_json_get(object, key));
}
static json_object *item(json_object *array, size_t i) {
    return json_object_array_get_idx(array, i);
}
static int cell_of(json_object *xy) {
    return babyai_cell(json_object_get_int(item(xy, 0)), json_object_get_int(item(xy, 1)));
}

/* The position of a member's value among `words`, or `absent` if it has none. */
static int word_of(json_object *object, const char *key, const char *words, int absent) {
    const char *word = text_of(object, key);
    if (!word) return absent;
    const char *found = strstr(words, word);
    if (!found) FAIL("unknown %s %s", key, word);
    int index = 0;
    for (; words < found; words++) index += *words == ' ';
    return index;
}

static babyai_target target_of(json_object *object) {
    return (babyai_target){
        word_of(object, "type", "- wall door key ball box", BABYAI_ANY),
        word_of(object, "color", "red green blue purple yellow grey", BABYAI_ANY),
        word_of(object, "loc", "- left right front behind", BABYAI_ANYWHERE)};
}

static int load_clause(babyai_game *game, json_object *clause) {
    babyai_op op = word_of(clause, "op", "goto pickup open and before after", 0);
    bool strict = json_object_get_boolean(esp_json_get(clause, "strict"));
    json_object *target = esp_json_get(clause, "target");
    if (!target) {
        int a = load_clause(game, esp_json_get(clause, "a"));
        int b = load_clause(game, esp_json_get(clause, "b"));
        return esp_babyai_add_pair(game, op, a, b, strict);
    }
    int index = esp_babyai_add_part(game, op, target_of(target), strict);
    json_object *cells = esp_json_get(target, "cells");
    babyai_set recorded = 0;
    for (size_t i = 0; i < esp_json_len(cells); i++)
        recorded |= babyai_only(game->world.cells[cell_of(item(cells, i))]);
    assert_int_equal(game->mission.clauses[index].things, recorded);
    return index;
}

static babyai_game load_game(json_object *layout) {
    babyai_game game = {.max_steps = int_of(layout, "max_steps")};
    babyai_world *world = &game.world;
    esp_babyai_world_init(world, int_of(layout, "width"), int_of(layout, "height"),
                          int_of(layout, "room_size"));
    for (int y = 0; y < world->height; y++) {
        const char *row = json_object_get_string(item(esp_json_get(layout, "walls"), (size_t)y));
        for (int x = 0; x < world->width; x++)
            if (row[x] == '#') world->cells[babyai_cell(x, y)] = BABYAI_WALL;
    }
    json_object *objects = esp_json_get(layout, "objects"), *agent = esp_json_get(layout, "agent");
    for (size_t i = 0; i < esp_json_len(objects); i++) {
        json_object *object = item(objects, i);
        babyai_target kind = target_of(object);
        int state = word_of(object, "state", "open closed locked", BABYAI_OPEN);
        int cell = babyai_cell(int_of(object, "x"), int_of(object, "y"));
        esp_babyai_world_add(world, (babyai_thing){(uint8_t)kind.type, (uint8_t)kind.color,
                                                   (uint8_t)state, (int16_t)cell});
    }
    world->agent = cell_of(agent);
    world->direction = json_object_get_int(item(agent, 2));
    load_clause(&game, esp_json_get(layout, "instr"));
    return game;
}

static esp_str finish(const esp_buf *buffer) {
    esp_str text;
    assert_ok(esp_buf_finish(buffer, &text, &test_err));
    return text;
}

TEST(missions_and_first_views_match) {
    json_object **layouts = read_records("babyai/layouts.jsonl");
    json_object **transcripts = read_records("babyai/transcripts.jsonl");
    for (int i = 0; i < TASKS; i++) {
        babyai_game game = load_game(layouts[i]);
        esp_buf mission = {test_arena}, view = {test_arena};
        esp_babyai_write_mission(&game.mission, &mission);
        esp_babyai_write_view(&game.world, BABYAI_AGENTBOARD, &view);
        assert_str(finish(&mission), text_of(layouts[i], "mission"));
        assert_str(finish(&view), text_of(transcripts[i], "init_obs"));
    }
}

static esp_str before_ending(esp_str answer) {
    return esp_str_slice(answer, 0, strcspn(answer.ptr, "\n"));
}

static void replay_step(babyai_game *game, json_object *step) {
    esp_buf answer = {test_arena};
    esp_babyai_play(game, esp_cstr(text_of(step, "action")), BABYAI_AGENTBOARD, BABYAI_WHOLE_MACRO,
                    &answer);
    esp_str got = finish(&answer), want = esp_cstr(text_of(step, "obs"));
    check_str(before_ending(got), before_ending(want), __FILE__, __LINE__);

    json_object *agent = esp_json_get(step, "agent"), *valid = esp_json_get(step, "valid");
    assert_int_equal(game->world.agent, cell_of(agent));
    assert_int_equal(game->world.direction, json_object_get_int(item(agent, 2)));
    esp_names commands;
    assert_ok(
        esp_babyai_commands(&game->world, BABYAI_AGENTBOARD, test_arena, &commands, &test_err));
    assert_int_equal(commands.len, esp_json_len(valid));
    for (size_t i = 0; i < commands.len; i++)
        assert_string_equal(commands.items[i], json_object_get_string(item(valid, i)));

    /* The recording also has the completion line for a failure and for full sub-goal progress. */
    bool all_subgoals = json_object_get_double(esp_json_get(step, "progress")) == 1;
    bool strict = game->mission.clauses[0].strict;
    if (game->verdict == BABYAI_WON || (!all_subgoals && !strict)) assert_str(got, want.ptr);
}

TEST(every_recorded_step_matches) {
    json_object **layouts = read_records("babyai/layouts.jsonl");
    json_object **transcripts = read_records("babyai/transcripts.jsonl");
    size_t total = 0;
    for (int i = 0; i < TASKS; i++) {
        babyai_game game = load_game(layouts[i]);
        json_object *steps = esp_json_get(transcripts[i], "steps");
        for (size_t j = 0; j < esp_json_len(steps); j++, total++)
            replay_step(&game, item(steps, j));
    }
    assert_int_equal(total, 1074);
}

TEST(recorded_primitives_win_on_their_last_step) {
    static const char letters[] = "LRFPDT";
    json_object **layouts = read_records("babyai/layouts.jsonl");
    int won = 0;
    for (int i = 0; i < TASKS; i++) {
        babyai_game game = load_game(layouts[i]);
        for (const char *letter = text_of(layouts[i], "expert"); letter && *letter; letter++) {
            assert_false(babyai_is_over(&game));
            esp_babyai_act(&game, (babyai_primitive)(strchr(letters, *letter) - letters));
        }
        won += game.verdict == BABYAI_WON;
    }
    assert_int_equal(won, 108); /* all that have a recording */
}

TEST(our_expert_wins_every_layout) {
    json_object **layouts = read_records("babyai/layouts.jsonl");
    for (int i = 0; i < TASKS; i++) {
        babyai_game game = load_game(layouts[i]);
        for (int turn = 0; turn < 110 && !babyai_is_over(&game); turn++) {
            babyai_menu menu;
            esp_babyai_menu(&game.world, &menu);
            esp_babyai_run(&game, &menu, esp_babyai_expert(&game), BABYAI_UNTIL_OVER);
        }
        if (game.verdict != BABYAI_WON) FAIL("layout %d was not won", i);
    }
}

TEST_MAIN(CASE(missions_and_first_views_match), CASE(every_recorded_step_matches),
          CASE(recorded_primitives_win_on_their_last_step), CASE(our_expert_wins_every_layout))
