#include "env/babyai/levels.h"

enum { ANY = BABYAI_ANY };
enum { WEST_ROOM, EAST_ROOM };                                            /* of two */
enum { TOP_ROOM = 1, MIDDLE = 4 };                                        /* of nine */
enum { PLAIN, GREY_ONLY, DOORS_OPEN, BY_COLOR, BY_PLACE, RED_THEN_BLUE }; /* variants */

static babyai_thing *thing(babyai_draft *d, int id) { return &d->game->world.things[id]; }
static bool coin(babyai_draft *d) { return babyai_roll(d, 2); }

static int one_of(babyai_draft *d, babyai_set things) {
    for (int skip = babyai_roll(d, __builtin_popcountll(things)); skip > 0; skip--)
        things &= things - 1;
    return __builtin_ctzll(things);
}

static int other_than(babyai_draft *d, int taken, int choices) {
    return (taken + 1 + babyai_roll(d, choices - 1)) % choices;
}

static babyai_place random_place(babyai_draft *d) { return BABYAI_ON_LEFT + babyai_roll(d, 4); }

static babyai_set all_doors(babyai_draft *d) {
    return esp_babyai_matching(&d->game->world, (babyai_target){BABYAI_DOOR, ANY});
}

static bool all_reachable(babyai_draft *d) {
    return esp_babyai_reachable(&d->game->world, true) == esp_babyai_on_grid(&d->game->world);
}

/* Closed doors of different colours around the middle room. */
static babyai_set place_distinct_doors(babyai_draft *d, int count) {
    babyai_set colors = babyai_only(BABYAI_COLORS) - 1;
    for (int i = 0; i < count; i++) {
        int color = one_of(d, colors);
        colors &= ~babyai_only(color);
        esp_babyai_place_door(d, MIDDLE, ANY, color, BABYAI_CLOSED);
    }
    return all_doors(d);
}

static void place_four_doors(babyai_draft *d) {
    for (int side = 0; side < 4; side++)
        esp_babyai_place_door(d, MIDDLE, side, ANY, coin(d) ? BABYAI_LOCKED : BABYAI_CLOSED);
}

static int place_locked_door(babyai_draft *d, int room, int side, int key_room) {
    int door = esp_babyai_place_door(d, room, side, ANY, BABYAI_LOCKED);
    esp_babyai_place_object(d, key_room, BABYAI_KEY, thing(d, door)->color);
    return door;
}

/* The agent, doors that connect all the rooms, and objects anywhere. */
static babyai_set furnish(babyai_draft *d, int objects) {
    esp_babyai_place_agent(d, ANY);
    esp_babyai_connect_rooms(d, ANY);
    return esp_babyai_scatter(d, ANY, objects, BABYAI_MAY_REPEAT);
}

/* Objects in every room but the locked one, and the agent outside it. */
static void furnish_around(babyai_draft *d, int locked_room, int objects_per_room) {
    for (int room = 0; room < d->rooms; room++)
        if (room != locked_room) esp_babyai_scatter(d, room, objects_per_room, BABYAI_MAY_REPEAT);
    esp_babyai_place_agent(d, other_than(d, locked_room, d->rooms));
    babyai_require(d, all_reachable(d));
}

static babyai_target by_name(babyai_draft *d, int id) {
    return (babyai_target){thing(d, id)->type, thing(d, id)->color};
}

static babyai_target by_type(babyai_type type) { return (babyai_target){(int)type, ANY}; }

/* Any description that fits something, of a type from `first_type` on. */
static babyai_target random_target(babyai_draft *d, babyai_type first_type, bool with_places) {
    babyai_target target;
    for (int tries = 0; tries < 100; tries++) {
        target.type = (int)first_type + babyai_roll(d, BABYAI_BOX + 1 - (int)first_type);
        target.color = ANY + babyai_roll(d, BABYAI_COLORS + 1);
        target.place = with_places && coin(d) ? random_place(d) : BABYAI_ANYWHERE;
        if (esp_babyai_matching(&d->game->world, target)) return target;
    }
    d->rejected = true;
    return target;
}

static int ask(babyai_draft *d, babyai_op op, babyai_target target) {
    return esp_babyai_add_part(d->game, op, target, false);
}

/* Going to things */

static void go_to_any(babyai_draft *d, const babyai_level *level) {
    babyai_set objects = furnish(d, level->count);
    babyai_require(d, all_reachable(d));
    if (level->variant == DOORS_OPEN)
        for (int id = 0; id < d->game->world.thing_count; id++) thing(d, id)->state = BABYAI_OPEN;
    ask(d, BABYAI_GO_TO, by_name(d, one_of(d, objects)));
}

static void go_to_red_ball(babyai_draft *d, const babyai_level *level) {
    furnish(d, level->count);
    if (level->variant == GREY_ONLY)
        for (int id = BABYAI_FIRST_THING; id < d->game->world.thing_count; id++)
            thing(d, id)->color = BABYAI_GREY;
    int ball = esp_babyai_place_object(d, 0, BABYAI_BALL, BABYAI_RED);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_GO_TO, by_name(d, ball));
}

static void go_to_red_or_blue_ball(babyai_draft *d, const babyai_level *level) {
    babyai_target red = {BABYAI_BALL, BABYAI_RED}, blue = {BABYAI_BALL, BABYAI_BLUE};
    furnish(d, level->count);
    babyai_require(d, !esp_babyai_matching(&d->game->world, red));
    babyai_require(d, !esp_babyai_matching(&d->game->world, blue));
    int ball = esp_babyai_place_object(d, 0, BABYAI_BALL, coin(d) ? BABYAI_RED : BABYAI_BLUE);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_GO_TO, by_name(d, ball));
}

static void go_to_object_or_door(babyai_draft *d, const babyai_level *level) {
    place_four_doors(d);
    esp_babyai_place_agent(d, MIDDLE);
    babyai_set objects = esp_babyai_scatter(d, MIDDLE, level->count, BABYAI_MAY_REPEAT);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_GO_TO, by_name(d, one_of(d, objects | all_doors(d))));
}

static void go_to_locked_room(babyai_draft *d, const babyai_level *level) {
    int room = babyai_roll(d, d->rooms);
    place_locked_door(d, room, ANY, other_than(d, room, d->rooms));
    esp_babyai_connect_rooms(d, ANY);
    furnish_around(d, room, level->count);
    ask(d, BABYAI_GO_TO, by_name(d, esp_babyai_place_object(d, room, ANY, ANY)));
}

static int ask_for_visits(babyai_draft *d, bool two) {
    int a = ask(d, BABYAI_GO_TO, random_target(d, BABYAI_DOOR, false));
    if (!two) return a;
    int b = ask(d, BABYAI_GO_TO, random_target(d, BABYAI_DOOR, false));
    return esp_babyai_add_pair(d->game, BABYAI_AND, a, b, false);
}

static void go_to_several(babyai_draft *d, const babyai_level *level) {
    furnish(d, level->count);
    babyai_require(d, all_reachable(d));
    bool in_order = babyai_roll(d, 3) == 0;
    int a = ask_for_visits(d, coin(d));
    if (!in_order) return;
    int b = ask_for_visits(d, coin(d));
    esp_babyai_add_pair(d->game, coin(d) ? BABYAI_BEFORE : BABYAI_AFTER, a, b, false);
}

/* Picking things up */

static void pick_up_any(babyai_draft *d, const babyai_level *level) {
    babyai_set objects = furnish(d, level->count);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_PICK_UP, by_name(d, one_of(d, objects)));
}

static void pick_up_past_obstacles(babyai_draft *d, const babyai_level *level) {
    babyai_set objects = furnish(d, level->count);
    babyai_require(d, !all_reachable(d));
    ask(d, BABYAI_PICK_UP, by_name(d, one_of(d, objects)));
}

static void pick_up_by_place(babyai_draft *d, const babyai_level *level) {
    esp_babyai_scatter(d, 0, level->count, BABYAI_MAY_REPEAT);
    esp_babyai_place_agent(d, 0);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_PICK_UP, random_target(d, BABYAI_KEY, true));
}

static void pick_up_by_trait(babyai_draft *d, const babyai_level *level) {
    babyai_set objects = esp_babyai_scatter(d, 0, level->count, BABYAI_ALL_DIFFERENT);
    esp_babyai_place_agent(d, 0);
    babyai_target target = by_name(d, one_of(d, objects));
    int omitted = babyai_roll(d, 3);
    if (omitted == 0) target.type = ANY;
    if (omitted == 1) target.color = ANY;
    esp_babyai_add_part(d->game, BABYAI_PICK_UP, target, level->strict);
    /* Moving another object aside would fail a strict mission. */
    const babyai_world *world = &d->game->world;
    if (level->strict)
        babyai_require(d, esp_babyai_matching(world, target) & esp_babyai_reachable(world, false));
}

static void pick_up_above(babyai_draft *d, const babyai_level *level) {
    (void)level;
    int object = esp_babyai_place_object(d, TOP_ROOM, ANY, ANY);
    esp_babyai_place_door(d, MIDDLE, BABYAI_NORTH, ANY, BABYAI_CLOSED);
    esp_babyai_place_agent(d, MIDDLE);
    esp_babyai_connect_rooms(d, ANY);
    ask(d, BABYAI_PICK_UP, by_name(d, object));
}

static void find_object(babyai_draft *d, const babyai_level *level) {
    (void)level;
    int object = esp_babyai_place_object(d, ANY, ANY, ANY);
    esp_babyai_place_agent(d, MIDDLE);
    esp_babyai_connect_rooms(d, ANY);
    ask(d, BABYAI_PICK_UP, by_type(thing(d, object)->type));
}

/* Opening doors */

static void open_any(babyai_draft *d, const babyai_level *level) {
    furnish(d, level->count);
    babyai_require(d, all_reachable(d));
    ask(d, BABYAI_OPEN_DOOR, by_name(d, one_of(d, all_doors(d))));
}

static void open_red_door(babyai_draft *d, const babyai_level *level) {
    (void)level;
    int door = esp_babyai_place_door(d, WEST_ROOM, BABYAI_EAST, BABYAI_RED, BABYAI_CLOSED);
    esp_babyai_place_agent(d, WEST_ROOM);
    ask(d, BABYAI_OPEN_DOOR, by_name(d, door));
}

static void open_one_of_four(babyai_draft *d, const babyai_level *level) {
    babyai_target target = by_name(d, one_of(d, place_distinct_doors(d, 4)));
    esp_babyai_place_agent(d, MIDDLE);
    if (level->variant == BY_PLACE || (level->variant == PLAIN && coin(d)))
        target = (babyai_target){BABYAI_DOOR, ANY, random_place(d)};
    esp_babyai_add_part(d->game, BABYAI_OPEN_DOOR, target, level->strict);
}

static void open_west_then_east(babyai_draft *d, const babyai_level *level) {
    bool fixed = level->variant == RED_THEN_BLUE;
    int first = fixed ? BABYAI_RED : babyai_roll(d, BABYAI_COLORS);
    int second = fixed ? BABYAI_BLUE : other_than(d, first, BABYAI_COLORS);
    int west = esp_babyai_place_door(d, MIDDLE, BABYAI_WEST, first, BABYAI_CLOSED);
    int east = esp_babyai_place_door(d, MIDDLE, BABYAI_EAST, second, BABYAI_CLOSED);
    esp_babyai_place_agent(d, MIDDLE);
    int a = esp_babyai_add_part(d->game, BABYAI_OPEN_DOOR, by_name(d, west), level->strict);
    int b = ask(d, BABYAI_OPEN_DOOR, by_name(d, east));
    esp_babyai_add_pair(d->game, BABYAI_BEFORE, a, b, false);
}

static void open_in_order(babyai_draft *d, const babyai_level *level) {
    babyai_set doors = place_distinct_doors(d, level->count);
    esp_babyai_place_agent(d, MIDDLE);
    int first = one_of(d, doors), second = one_of(d, doors & ~babyai_only(first));
    int a = esp_babyai_add_part(d->game, BABYAI_OPEN_DOOR, by_name(d, first), level->strict);
    if (babyai_roll(d, 3) == 0) return;
    int b = esp_babyai_add_part(d->game, BABYAI_OPEN_DOOR, by_name(d, second), level->strict);
    esp_babyai_add_pair(d->game, coin(d) ? BABYAI_BEFORE : BABYAI_AFTER, a, b, false);
}

/* Locks */

static void unlock_in_maze(babyai_draft *d, const babyai_level *level) {
    int room = babyai_roll(d, d->rooms);
    int door = place_locked_door(d, room, ANY, other_than(d, room, d->rooms));
    esp_babyai_connect_rooms(d, coin(d) ? thing(d, door)->color : ANY);
    furnish_around(d, room, level->count);
    ask(d, BABYAI_OPEN_DOOR, by_name(d, door));
}

static void unlock_here(babyai_draft *d, const babyai_level *level) {
    place_locked_door(d, MIDDLE, ANY, MIDDLE);
    esp_babyai_scatter(d, MIDDLE, level->count, BABYAI_ALL_DIFFERENT);
    esp_babyai_place_agent(d, MIDDLE);
    ask(d, BABYAI_OPEN_DOOR, by_type(BABYAI_DOOR));
}

static void unlock_for_box(babyai_draft *d, const babyai_level *level) {
    int box = esp_babyai_place_object(d, EAST_ROOM, BABYAI_BOX, ANY);
    place_locked_door(d, WEST_ROOM, BABYAI_EAST, WEST_ROOM);
    esp_babyai_scatter(d, ANY, level->count, BABYAI_ALL_DIFFERENT);
    esp_babyai_place_agent(d, WEST_ROOM);
    ask(d, BABYAI_PICK_UP, by_name(d, box));
}

static void unlock_blocked_door(babyai_draft *d, const babyai_level *level) {
    (void)level;
    esp_babyai_place_object(d, EAST_ROOM, BABYAI_BOX, ANY);
    babyai_thing door =
        *thing(d, esp_babyai_place_door(d, WEST_ROOM, BABYAI_EAST, ANY, BABYAI_LOCKED));
    babyai_thing ball = {BABYAI_BALL, (uint8_t)babyai_roll(d, BABYAI_COLORS),
                         .cell = (int16_t)babyai_next(door.cell, BABYAI_WEST)};
    esp_babyai_world_add(&d->game->world, ball);
    esp_babyai_place_object(d, WEST_ROOM, BABYAI_KEY, door.color);
    esp_babyai_place_agent(d, WEST_ROOM);
    ask(d, BABYAI_PICK_UP, by_type(BABYAI_BOX));
}

static void unlock_twice(babyai_draft *d, const babyai_level *level) {
    (void)level;
    enum { BALL_ROOM, START_ROOM, KEY_ROOM };
    int last = place_locked_door(d, START_ROOM, BABYAI_WEST, KEY_ROOM);
    int first = place_locked_door(d, START_ROOM, BABYAI_EAST, START_ROOM);
    babyai_require(d, thing(d, first)->color != thing(d, last)->color);
    esp_babyai_place_object(d, BALL_ROOM, BABYAI_BALL, ANY);
    esp_babyai_place_agent(d, START_ROOM);
    ask(d, BABYAI_PICK_UP, by_type(BABYAI_BALL));
}

/* The middle column is a corridor, with the key on its west and the ball locked up on its east. */
static void unlock_off_corridor(babyai_draft *d, const babyai_level *level) {
    for (int row = 1; row < level->rows; row++)
        esp_babyai_remove_wall(d, 3 * row + 1, BABYAI_NORTH);
    int ball_room = 3 * babyai_roll(d, level->rows) + 2, key_room = 3 * babyai_roll(d, level->rows);
    place_locked_door(d, ball_room, BABYAI_WEST, key_room);
    esp_babyai_place_object(d, ball_room, BABYAI_BALL, ANY);
    esp_babyai_place_agent(d, 3 * (level->rows / 2) + 1);
    esp_babyai_connect_rooms(d, ANY);
    ask(d, BABYAI_PICK_UP, by_type(BABYAI_BALL));
}

const babyai_level esp_babyai_levels[] = {
    /* name, recipe, columns, rows, room size, count */
    {"GoToObj", go_to_any, 1, 1, 8, 1},
    {"GoToObjS4", go_to_any, 1, 1, 4, 1},
    {"GoToObjS6", go_to_any, 1, 1, 6, 1},
    {"GoToRedBall", go_to_red_ball, 1, 1, 8, 7},
    {"GoToRedBallGrey", go_to_red_ball, 1, 1, 8, 7, .variant = GREY_ONLY},
    {"GoToRedBallNoDists", go_to_red_ball, 1, 1, 8, 0},
    {"GoToRedBlueBall", go_to_red_or_blue_ball, 1, 1, 8, 7},
    {"GoToLocal", go_to_any, 1, 1, 8, 8},
    {"GoToLocalS5N2", go_to_any, 1, 1, 5, 2},
    {"GoToLocalS6N2", go_to_any, 1, 1, 6, 2},
    {"GoToLocalS6N3", go_to_any, 1, 1, 6, 3},
    {"GoToLocalS6N4", go_to_any, 1, 1, 6, 4},
    {"GoToLocalS7N4", go_to_any, 1, 1, 7, 4},
    {"GoToLocalS7N5", go_to_any, 1, 1, 7, 5},
    {"GoToLocalS8N2", go_to_any, 1, 1, 8, 2},
    {"GoToLocalS8N3", go_to_any, 1, 1, 8, 3},
    {"GoToLocalS8N4", go_to_any, 1, 1, 8, 4},
    {"GoToLocalS8N5", go_to_any, 1, 1, 8, 5},
    {"GoToLocalS8N6", go_to_any, 1, 1, 8, 6},
    {"GoToLocalS8N7", go_to_any, 1, 1, 8, 7},
    {"GoToDoor", go_to_object_or_door, 3, 3, 7, 0, .one_room = true},
    {"GoToObjDoor", go_to_object_or_door, 3, 3, 8, 8, .one_room = true},
    {"GoTo", go_to_any, 3, 3, 8, 18},
    {"GoToOpen", go_to_any, 3, 3, 8, 18, .variant = DOORS_OPEN},
    {"GoToObjMaze", go_to_any, 3, 3, 8, 1},
    {"GoToObjMazeOpen", go_to_any, 3, 3, 8, 1, .variant = DOORS_OPEN},
    {"GoToObjMazeS4R2", go_to_any, 2, 2, 4, 1},
    {"GoToObjMazeS4", go_to_any, 3, 3, 4, 1},
    {"GoToObjMazeS5", go_to_any, 3, 3, 5, 1},
    {"GoToObjMazeS6", go_to_any, 3, 3, 6, 1},
    {"GoToObjMazeS7", go_to_any, 3, 3, 7, 1},
    {"GoToImpUnlock", go_to_locked_room, 3, 3, 8, 2},
    {"GoToSeq", go_to_several, 3, 3, 8, 18},
    {"GoToSeqS5R2", go_to_several, 2, 2, 5, 4},

    {"Pickup", pick_up_any, 3, 3, 8, 18},
    {"PickupLoc", pick_up_by_place, 1, 1, 8, 8},
    {"PickupDist", pick_up_by_trait, 1, 1, 7, 5},
    {"PickupDistDebug", pick_up_by_trait, 1, 1, 7, 5, .strict = true},
    {"PickupAbove", pick_up_above, 3, 3, 6, .step_factor = 8},
    {"UnblockPickup", pick_up_past_obstacles, 3, 3, 8, 20},
    {"FindObjS5", find_object, 3, 3, 5, .step_factor = 20},
    {"FindObjS6", find_object, 3, 3, 6, .step_factor = 20},
    {"FindObjS7", find_object, 3, 3, 7, .step_factor = 20},

    {"Open", open_any, 3, 3, 8, 18},
    {"OpenRedDoor", open_red_door, 2, 1, 5, .one_room = true},
    {"OpenDoor", open_one_of_four, 3, 3, 8, .one_room = true},
    {"OpenDoorColor", open_one_of_four, 3, 3, 8, .variant = BY_COLOR, .one_room = true},
    {"OpenDoorLoc", open_one_of_four, 3, 3, 8, .variant = BY_PLACE, .one_room = true},
    {"OpenDoorDebug", open_one_of_four, 3, 3, 8, .strict = true, .one_room = true},
    {"OpenTwoDoors", open_west_then_east, 3, 3, 6, .step_factor = 20, .one_room = true},
    {"OpenRedBlueDoors", open_west_then_east, 3, 3, 6, .step_factor = 20, .variant = RED_THEN_BLUE,
     .one_room = true},
    {"OpenRedBlueDoorsDebug", open_west_then_east, 3, 3, 6, .step_factor = 20,
     .variant = RED_THEN_BLUE, .strict = true, .one_room = true},
    {"OpenDoorsOrderN2", open_in_order, 3, 3, 6, 2, .step_factor = 20, .one_room = true},
    {"OpenDoorsOrderN4", open_in_order, 3, 3, 6, 4, .step_factor = 20, .one_room = true},
    {"OpenDoorsOrderN2Debug", open_in_order, 3, 3, 6, 2, .step_factor = 20, .strict = true,
     .one_room = true},
    {"OpenDoorsOrderN4Debug", open_in_order, 3, 3, 6, 4, .step_factor = 20, .strict = true,
     .one_room = true},

    {"Unlock", unlock_in_maze, 3, 3, 8, 3},
    {"UnlockLocal", unlock_here, 3, 3, 8, 0, .one_room = true},
    {"UnlockLocalDist", unlock_here, 3, 3, 8, 3, .one_room = true},
    {"UnlockPickup", unlock_for_box, 2, 1, 6, 0},
    {"UnlockPickupDist", unlock_for_box, 2, 1, 6, 4},
    {"BlockedUnlockPickup", unlock_blocked_door, 2, 1, 6, .step_factor = 16},
    {"UnlockToUnlock", unlock_twice, 3, 1, 6, .step_factor = 30},
    {"KeyCorridor", unlock_off_corridor, 3, 3, 6, .step_factor = 30},
    {"KeyCorridorS3R1", unlock_off_corridor, 3, 1, 3, .step_factor = 30},
    {"KeyCorridorS3R2", unlock_off_corridor, 3, 2, 3, .step_factor = 30},
    {"KeyCorridorS3R3", unlock_off_corridor, 3, 3, 3, .step_factor = 30},
    {"KeyCorridorS4R3", unlock_off_corridor, 3, 3, 4, .step_factor = 30},
    {"KeyCorridorS5R3", unlock_off_corridor, 3, 3, 5, .step_factor = 30},
    {"KeyCorridorS6R3", unlock_off_corridor, 3, 3, 6, .step_factor = 30},
    {0},
};

bool esp_babyai_draw(const babyai_level *level, esp_rng *rng, babyai_game *out) {
    babyai_draft draft = esp_babyai_draft(out, rng, level->columns, level->rows, level->room_size);
    level->recipe(&draft, level);
    int factor = level->step_factor;
    if (!factor) factor = draft.rooms * esp_babyai_count_parts(&out->mission);
    out->max_steps = factor * level->room_size * level->room_size;
    return !draft.rejected;
}
