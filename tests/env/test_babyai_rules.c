/* BabyAI's wording and missions, in rooms laid out by hand. */
#include "env/babyai/text.h"
#include "support/check.h"

static babyai_game game;

/* The agent stands at (1, 3), facing east, with the wall 6 ahead. */
static void empty_room(void) {
    game = (babyai_game){.max_steps = 100};
    esp_babyai_world_init(&game.world, 8, 8, 8);
    game.world.agent = babyai_cell(1, 3);
}

static babyai_target put(babyai_type type, babyai_color color, int x, int y) {
    babyai_thing thing = {(uint8_t)type, (uint8_t)color, .cell = (int16_t)babyai_cell(x, y)};
    if (type == BABYAI_DOOR) thing.state = BABYAI_CLOSED;
    esp_babyai_world_add(&game.world, thing);
    return (babyai_target){(int)type, (int)color};
}

static int ask(babyai_op op, babyai_target target) {
    return esp_babyai_add_part(&game, op, target, false);
}

static esp_str play(babyai_form form, const char *line, bool accepted) {
    esp_buf answer = {test_arena};
    esp_str text;
    assert_int_equal(esp_babyai_play(&game, esp_cstr(line), form, BABYAI_UNTIL_OVER, &answer),
                     accepted);
    assert_ok(esp_buf_finish(&answer, &text, &test_err));
    return text;
}

static void perform(const char *letters) {
    static const char known[] = "LRFPDT";
    for (; *letters; letters++)
        esp_babyai_act(&game, (babyai_primitive)(strchr(known, *letters) - known));
}

TEST(terse_views_and_refusals) {
    empty_room();
    put(BABYAI_BALL, BABYAI_RED, 3, 2);
    put(BABYAI_KEY, BABYAI_GREY, 5, 3);
    ask(BABYAI_PICK_UP, put(BABYAI_BOX, BABYAI_BLUE, 1, 5));
    const char *refusal = "you cannot. you see blue box 2 right, red ball 2 ahead 1 left, grey key "
                          "4 ahead. wall 6 ahead.";
    assert_str(play(BABYAI_TERSE, "drop", false), refusal);
    assert_str(play(BABYAI_TERSE, "go to green ball", false), refusal);
    assert_str(play(BABYAI_TERSE, "turn left 1", false), refusal);
    assert_str(play(BABYAI_TERSE, "", false), refusal);
    assert_int_equal(game.steps, 0);
    assert_str(play(BABYAI_TERSE, " Pickup Grey Key\n", true),
               "you see nothing. wall 3 ahead. you carry grey key.");
    assert_str(play(BABYAI_TERSE, "check", true),
               "you can turn left, turn right, move forward, drop. you see nothing. wall 3 ahead. "
               "you carry grey key.");
}

TEST(only_terse_commands_may_omit_the_number) {
    empty_room();
    put(BABYAI_BALL, BABYAI_RED, 3, 3);
    put(BABYAI_BALL, BABYAI_RED, 6, 4);
    ask(BABYAI_PICK_UP, put(BABYAI_KEY, BABYAI_BLUE, 6, 6));
    esp_names commands;
    assert_ok(esp_babyai_commands(&game.world, BABYAI_TERSE, test_arena, &commands, &test_err));
    assert_int_equal(commands.len, 9);
    assert_string_equal(commands.items[6], "go to red ball");
    assert_string_equal(commands.items[7], "go to red ball 2");

    play(BABYAI_AGENTBOARD, "go to red ball", false);
    play(BABYAI_TERSE, "go to red ball 12", false);
    play(BABYAI_TERSE, "go to red ball 1", true);
    assert_int_equal(babyai_front(&game.world), babyai_cell(3, 3));
    play(BABYAI_TERSE, "go to red ball 2", true);
    assert_int_equal(babyai_front(&game.world), babyai_cell(6, 4));
}

TEST(refusals_that_no_recording_shows) {
    empty_room();
    put(BABYAI_DOOR, BABYAI_GREEN, 7, 3);
    ask(BABYAI_OPEN_DOOR, put(BABYAI_DOOR, BABYAI_RED, 7, 1));
    for (int y = 1; y <= 6; y++) put(BABYAI_KEY, BABYAI_BLUE, 4, y);
    put(BABYAI_BALL, BABYAI_RED, 6, 3);
    assert_str(play(BABYAI_AGENTBOARD, " ", false), "No change in state.");
    assert_str(play(BABYAI_AGENTBOARD, "go to red ball 1", false),
               "You cannot go to red ball 1, as there is no path leading to it.");
    assert_str(play(BABYAI_AGENTBOARD, "toggle and go through red closed door 1", false),
               "You cannot toggle and go through red closed door {'green closed door': 1, 'red "
               "closed door': 1}, as there is no path leading to it.");
    game.world.things[BABYAI_FIRST_THING].state = BABYAI_LOCKED;
    play(BABYAI_AGENTBOARD, "pickup blue key 1", true);
    assert_str(play(BABYAI_AGENTBOARD, "toggle and go through green locked door 1", false),
               "You cannot toggle and go through green locked door 1, as the color of the key you "
               "are carrying does not match the color of door.");
}

TEST(a_macro_stops_when_the_mission_is_done) {
    empty_room();
    ask(BABYAI_GO_TO, put(BABYAI_BALL, BABYAI_RED, 4, 3));
    assert_str(play(BABYAI_TERSE, "pickup red ball", true),
               "you see red ball 1 ahead. wall 4 ahead. you win.");
    assert_int_equal(game.steps, 2);
}

/* A left turn faces the target of a, and a right turn that of b. */
static void two_visits(babyai_op op, bool strict) {
    empty_room();
    int a = ask(BABYAI_GO_TO, put(BABYAI_BALL, BABYAI_RED, 1, 2));
    int b = ask(BABYAI_GO_TO, put(BABYAI_BOX, BABYAI_BLUE, 1, 4));
    esp_babyai_add_pair(&game, op, a, b, strict);
}

TEST(parts_count_in_their_order) {
    static const struct {
        babyai_op op;
        bool strict;
        const char *primitives;
        babyai_verdict verdict;
        double progress;
    } cases[] = {
        {BABYAI_AND, false, "R", BABYAI_UNDECIDED, 0.5},
        {BABYAI_AND, false, "RLL", BABYAI_WON, 1},
        {BABYAI_AND, false, "LRR", BABYAI_WON, 1},
        {BABYAI_BEFORE, false, "LRR", BABYAI_WON, 1},
        {BABYAI_BEFORE, false, "RLL", BABYAI_UNDECIDED, 0.5},
        {BABYAI_BEFORE, true, "LRR", BABYAI_WON, 1},
        {BABYAI_BEFORE, true, "R", BABYAI_LOST, 0},
        {BABYAI_AFTER, false, "RLL", BABYAI_WON, 1},
        {BABYAI_AFTER, false, "L", BABYAI_UNDECIDED, 0},
        {BABYAI_AFTER, true, "L", BABYAI_LOST, 0},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        two_visits(cases[i].op, cases[i].strict);
        perform(cases[i].primitives);
        assert_int_equal(game.verdict, cases[i].verdict);
        assert_near(esp_babyai_progress(&game.mission), cases[i].progress, 0);
    }
}

TEST(a_taken_target_keeps_its_cell_until_a_drop) {
    two_visits(BABYAI_BEFORE, false);
    perform("RPLLRR");
    assert_int_equal(game.verdict, BABYAI_WON);
    two_visits(BABYAI_BEFORE, false);
    perform("RPLLDRR");
    assert_int_equal(game.verdict, BABYAI_UNDECIDED);
}

TEST(a_strict_pickup_fails_on_another_object) {
    empty_room();
    put(BABYAI_KEY, BABYAI_RED, 2, 3);
    esp_babyai_add_part(&game, BABYAI_PICK_UP, put(BABYAI_BALL, BABYAI_RED, 5, 5), true);
    assert_true(esp_str_ends(play(BABYAI_AGENTBOARD, "pickup red key 1", true),
                             ESP_STR("\n The task has failed.")));
    assert_int_equal(game.verdict, BABYAI_LOST);
}

TEST(toggling_flips_a_door_and_destroys_a_box) {
    empty_room();
    put(BABYAI_BOX, BABYAI_RED, 2, 3);
    put(BABYAI_DOOR, BABYAI_RED, 3, 3);
    ask(BABYAI_PICK_UP, put(BABYAI_BALL, BABYAI_RED, 5, 5));
    perform("TFTTF");
    assert_int_equal(game.world.agent, babyai_cell(2, 3));
    perform("TF");
    assert_int_equal(game.world.agent, babyai_cell(3, 3));
}

TEST_MAIN(CASE(terse_views_and_refusals), CASE(only_terse_commands_may_omit_the_number),
          CASE(refusals_that_no_recording_shows), CASE(a_macro_stops_when_the_mission_is_done),
          CASE(parts_count_in_their_order), CASE(a_taken_target_keeps_its_cell_until_a_drop),
          CASE(a_strict_pickup_fails_on_another_object),
          CASE(toggling_flips_a_door_and_destroys_a_box))
