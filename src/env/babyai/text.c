#include "env/babyai/text.h"

#include <assert.h>
#include <stdlib.h>

static const char *const type_names[] = {"object", "wall", "door", "key", "ball", "box"};
static const char *const color_names[] = {"red", "green", "blue", "purple", "yellow", "grey"};
static const char *const door_names[] = {"open door", "closed door", "locked door"};
static const char *const verb_names[] = {
    [BABYAI_DO_TURN_LEFT] = "turn left",
    [BABYAI_DO_TURN_RIGHT] = "turn right",
    [BABYAI_DO_MOVE_FORWARD] = "move forward",
    [BABYAI_DO_DROP] = "drop",
    [BABYAI_DO_TOGGLE] = "toggle",
    [BABYAI_DO_PICKUP] = "pickup",
    [BABYAI_DO_GO_THROUGH] = "go through",
    [BABYAI_DO_TOGGLE_AND_GO] = "toggle and go through",
    [BABYAI_DO_GO_TO] = "go to",
};
static const char *const primitive_names[] = {"turn left", "turn right", "go forward",
                                              "pick up",   "drop",       "toggle"};
#define HELP_COMMAND "check available actions"

esp_str esp_babyai_instructions(babyai_form form) {
    if (form == BABYAI_TEXT)
        return ESP_STR("You are in a grid of rooms and see only what is ahead. Give one command a "
                       "turn: turn left, turn right, go forward, pick up, drop, toggle. The last "
                       "three act on the cell 1 step forward, and toggle opens a door. You carry "
                       "one thing at most. A locked door needs a key of its color.");
    if (form == BABYAI_TERSE)
        return ESP_STR("you are in a grid of rooms and see only what is ahead. give one command a "
                       "turn: turn left, turn right, move forward, go to red ball, pickup red "
                       "ball, drop, toggle, go through red open door, toggle and go through red "
                       "closed door. you carry one thing at most. a locked door needs a key of "
                       "its color.");
    return ESP_STR(
        "You are in a grid of rooms and see only what is ahead. Give one command a turn, "
        "naming things as shown: turn left, turn right, move forward, go to red ball 1, "
        "pickup red ball 1, drop, toggle, go through red open door 1, toggle and go "
        "through red closed door 1, " HELP_COMMAND ". You carry one thing at most. A "
        "locked door needs a key of its color.");
}

/* A number below 100 between two texts, without the cost of printf. */
static void write_number(esp_buf *out, const char *before, int number, const char *after) {
    assert(number >= 0 && number < 100);
    esp_buf_text(out, before);
    if (number >= 10) esp_buf_char(out, (char)('0' + number / 10));
    esp_buf_char(out, (char)('0' + number % 10));
    esp_buf_text(out, after);
}

static const char *noun(const babyai_thing *thing) {
    return thing->type == BABYAI_DOOR ? door_names[thing->state] : type_names[thing->type];
}

static void write_name(esp_buf *out, const char *before, const babyai_thing *thing) {
    esp_buf_text(out, before);
    esp_buf_text(out, color_names[thing->color]);
    esp_buf_char(out, ' ');
    esp_buf_text(out, noun(thing));
}

/* Missions */

static void write_target(const babyai_clause *part, esp_buf *out) {
    static const char *const places[] = {"", " on your left", " on your right", " in front of you",
                                         " behind you"};
    babyai_target target = part->target;
    esp_buf_text(out, __builtin_popcountll(part->things) > 1 ? "a " : "the ");
    if (target.color != BABYAI_ANY) {
        esp_buf_text(out, color_names[target.color]);
        esp_buf_char(out, ' ');
    }
    esp_buf_text(out, type_names[target.type == BABYAI_ANY ? BABYAI_EMPTY : target.type]);
    esp_buf_text(out, places[target.place]);
}

static void write_clause(const babyai_mission *mission, int index, esp_buf *out) {
    static const char *const words[] = {"go to ", "pick up ", "open ",
                                        " and ",  ", then ",  " after you "};
    const babyai_clause *clause = &mission->clauses[index];
    if (babyai_is_part(clause)) {
        esp_buf_text(out, words[clause->op]);
        write_target(clause, out);
        return;
    }
    write_clause(mission, clause->a, out);
    if (mission->hides_order)
        esp_buf_text(out, clause->op == BABYAI_BEFORE ? ", and " : " and ");
    else
        esp_buf_text(out, words[clause->op]);
    write_clause(mission, clause->b, out);
}

void esp_babyai_write_mission(const babyai_mission *mission, esp_buf *out) {
    write_clause(mission, mission->count - 1, out);
}

/* Views */

static void write_agentboard_view(const babyai_world *world, const babyai_sight *sight,
                                  esp_buf *out) {
    esp_buf_text(out, sight->count || sight->any_wall
                          ? "In front of you in this room, you can see several objects: "
                          : "You cannot see any objects within sight.");
    for (int i = 0; i < sight->count; i++) {
        babyai_sighting seen = sight->things[i];
        write_name(out, "There is a ", &world->things[seen.id]);
        write_number(out, " ", seen.number, " ");
        if (seen.right == 0) {
            write_number(out, "right in front of you ", seen.ahead, " steps away.  ");
        } else {
            write_number(out, "", seen.ahead, " steps in front of you");
            write_number(out, " and ", abs(seen.right), " steps to your ");
            esp_buf_text(out, seen.right > 0 ? "right.  " : "left.  ");
        }
    }
    esp_buf_text(out, "The room has walls around you. ");
    if (sight->barrier_ahead) {
        bool is_wall = sight->barrier_ahead == sight->wall_ahead;
        write_number(out, is_wall ? "You are facing a wall " : "You are facing a box ",
                     sight->barrier_ahead, " steps away. ");
    }
    if (world->held)
        write_name(out, "You are carrying a ", &world->things[world->held]);
    else
        esp_buf_text(out, "You are not carrying anything");
    esp_buf_char(out, '.');
}

static void write_terse_view(const babyai_world *world, const babyai_sight *sight, esp_buf *out) {
    esp_buf_text(out, sight->count ? "you see" : "you see nothing");
    for (int i = 0; i < sight->count; i++) {
        babyai_sighting seen = sight->things[i];
        write_name(out, i ? ", " : " ", &world->things[seen.id]);
        if (seen.ahead) write_number(out, " ", seen.ahead, " ahead");
        if (seen.right)
            write_number(out, " ", abs(seen.right), seen.right > 0 ? " right" : " left");
    }
    if (sight->wall_ahead) write_number(out, ". wall ", sight->wall_ahead, " ahead");
    if (world->held) write_name(out, ". you carry ", &world->things[world->held]);
    esp_buf_char(out, '.');
}

static void write_steps(esp_buf *out, const char *before, int steps, const char *way) {
    write_number(out, before, steps, steps == 1 ? " step " : " steps ");
    esp_buf_text(out, way);
}

/* Along a line from the agent, and only if the wall is the first thing on it. */
static int steps_to_wall(const babyai_view *view, int ahead, int right) {
    for (int steps = 1; steps < (ahead ? BABYAI_VIEW : BABYAI_VIEW_HALF + 1); steps++) {
        const int row = steps * ahead, id = view->ids[row][BABYAI_VIEW_HALF + steps * right];
        if (id != BABYAI_EMPTY) return id == BABYAI_WALL ? steps : 0;
    }
    return 0;
}

static void write_text_thing(esp_buf *out, const babyai_thing *thing, int ahead, int right) {
    static const char *const states[] = {"open ", "closed ", "locked "};
    esp_buf_text(out, "You see a ");
    if (thing->type == BABYAI_DOOR) esp_buf_text(out, states[thing->state]);
    if (thing->type != BABYAI_WALL) {
        esp_buf_text(out, color_names[thing->color]);
        esp_buf_char(out, ' ');
    }
    esp_buf_text(out, type_names[thing->type]);
    if (right) write_steps(out, " ", abs(right), right > 0 ? "right" : "left");
    if (ahead) write_steps(out, right ? " and " : " ", ahead, "forward");
}

static void write_text_view(const babyai_world *world, esp_buf *out) {
    static const struct { int ahead, right; } lines[] = {{1, 0}, {0, -1}, {0, 1}};
    const size_t start = out->len;
    babyai_view view;
    esp_babyai_view(world, &view);
    if (world->held) write_name(out, "You carry a ", &world->things[world->held]);
    for (size_t i = 0; i < ESP_COUNT(lines); i++) {
        const int steps = steps_to_wall(&view, lines[i].ahead, lines[i].right);
        if (!steps) continue;
        if (out->len > start) esp_buf_text(out, ", ");
        write_text_thing(out, &world->things[BABYAI_WALL], steps * lines[i].ahead,
                         steps * lines[i].right);
    }
    for (int right = -BABYAI_VIEW_HALF; right <= BABYAI_VIEW_HALF; right++) {
        for (int ahead = BABYAI_VIEW - 1; ahead >= 0; ahead--) {
            const int id = view.ids[ahead][right + BABYAI_VIEW_HALF];
            if (id < BABYAI_FIRST_THING) continue;
            if (out->len > start) esp_buf_text(out, ", ");
            write_text_thing(out, &world->things[id], ahead, right);
        }
    }
}

void esp_babyai_write_view(const babyai_world *world, babyai_form form, esp_buf *out) {
    if (form == BABYAI_TEXT) {
        write_text_view(world, out);
        return;
    }
    babyai_sight sight;
    esp_babyai_sight(world, &sight);
    if (form == BABYAI_TERSE)
        write_terse_view(world, &sight, out);
    else
        write_agentboard_view(world, &sight, out);
}

/* Commands */

void esp_babyai_write_command(const babyai_world *world, babyai_macro macro, babyai_form form,
                              esp_buf *out) {
    esp_buf_text(out, verb_names[macro.verb]);
    if (!babyai_names_thing(macro.verb)) return;
    write_name(out, " ", &world->things[macro.object.id]);
    if (form != BABYAI_TERSE || macro.object.number > 1)
        write_number(out, " ", macro.object.number, "");
}

void esp_babyai_write_primitive(babyai_primitive primitive, esp_buf *out) {
    esp_buf_text(out, primitive_names[primitive]);
}

esp_status esp_babyai_commands(const babyai_world *world, babyai_form form, esp_arena *arena,
                               esp_names *out, esp_error *err) {
    *out = (esp_names){0};
    if (form == BABYAI_TEXT) {
        ESP_EXTEND(arena, *out, primitive_names, ESP_COUNT(primitive_names));
        return ESP_OK;
    }
    babyai_menu menu;
    esp_babyai_menu(world, &menu);
    ESP_RESERVE(arena, *out, (size_t)menu.count + 1);
    for (int i = 0; i < menu.count; i++) {
        if (menu.macros[i].refusal) continue;
        esp_buf text = {arena};
        esp_str command;
        esp_babyai_write_command(world, menu.macros[i], form, &text);
        ESP_TRY(esp_buf_finish(&text, &command, err));
        ESP_PUSH(arena, *out, command.ptr);
    }
    if (form != BABYAI_TERSE) ESP_PUSH(arena, *out, HELP_COMMAND);
    return ESP_OK;
}

/* Takes `words` off the front of `input`, in either letter case. */
static bool take(esp_str *input, const char *words) {
    if (!esp_caseless_starts(*input, esp_cstr(words))) return false;
    *input = esp_str_from(*input, strlen(words));
    return true;
}

static bool is_number(esp_str digits, int number) {
    char text[] = {(char)('0' + number / 10), (char)('0' + number % 10), '\0'};
    return take(&digits, text + (number < 10)) && !digits.len;
}

static bool spells(esp_str input, const babyai_world *world, babyai_macro macro, babyai_form form) {
    if (!take(&input, verb_names[macro.verb])) return false;
    if (!babyai_names_thing(macro.verb)) return !input.len;
    const babyai_thing *thing = &world->things[macro.object.id];
    if (!take(&input, " ") || !take(&input, color_names[thing->color])) return false;
    if (!take(&input, " ") || !take(&input, noun(thing))) return false;
    if (!input.len) return form == BABYAI_TERSE && macro.object.number == 1;
    return take(&input, " ") && is_number(input, macro.object.number);
}

/* The allowed macro of that name, or else a refused one, or else NULL. */
static const babyai_macro *find_macro(esp_str input, const babyai_world *world,
                                      const babyai_menu *menu, babyai_form form) {
    const babyai_macro *found = NULL;
    for (int i = 0; i < menu->count && (!found || found->refusal); i++)
        if (spells(input, world, menu->macros[i], form)) found = &menu->macros[i];
    return found;
}

static bool asks_for_help(esp_str input) {
    for (; input.len; input = esp_str_from(input, 1))
        if (take(&input, "check")) return true;
    return false;
}

/* Answers */

static void write_help(const babyai_world *world, const babyai_menu *menu, babyai_form form,
                       esp_buf *out) {
    esp_buf_text(out, form == BABYAI_TERSE ? "you can " : "You can take the following actions: ");
    for (int i = 0; i < menu->count; i++) {
        if (menu->macros[i].refusal) continue;
        if (i) esp_buf_text(out, ", ");
        esp_babyai_write_command(world, menu->macros[i], form, out);
    }
    esp_buf_text(out, form == BABYAI_TERSE ? ". " : ", " HELP_COMMAND);
}

/* For a door out of reach, AgentBoard prints its running count of doors in place of the number,
 * as a Python dictionary. */
static void write_door_counts(const babyai_world *world, const babyai_sight *sight, int last_id,
                              esp_buf *out) {
    uint8_t counts[UINT8_MAX + 1] = {0};
    int len = 0;
    do counts[babyai_look(&world->things[sight->things[len].id])]++;
    while (sight->things[len++].id != last_id);
    const char *before = " {'";
    for (int i = 0; i < len; i++) {
        const babyai_thing *thing = &world->things[sight->things[i].id];
        if (thing->type != BABYAI_DOOR || sight->things[i].number > 1) continue;
        write_name(out, before, thing);
        write_number(out, "': ", counts[babyai_look(thing)], "");
        before = ", '";
    }
    esp_buf_char(out, '}');
}

static void write_refusal(const babyai_world *world, const babyai_menu *menu, babyai_macro macro,
                          esp_buf *out) {
    static const char *const reasons[] = {
        [BABYAI_BARRIER_AHEAD] = "There is a barrier in front of you, you can't move forward.",
        [BABYAI_NO_ROOM] =
            "You cannot drop the object, as there is already an object in front of you.",
        [BABYAI_EMPTY_HANDED] = "You cannot drop the object, as you are not carrying anything.",
        [BABYAI_NO_PATH] = ", as there is no path leading to it.",
        [BABYAI_DOOR_CLOSED] = ", as it is closed. You should toggle it first.",
        [BABYAI_NO_KEY] = ", as you are not carrying a key.",
        [BABYAI_WRONG_KEY] =
            ", as the color of the key you are carrying does not match the color of door.",
    };
    if (babyai_names_thing(macro.verb)) {
        esp_buf_text(out, "You cannot ");
        esp_buf_text(out, verb_names[macro.verb]);
        write_name(out, " ", &world->things[macro.object.id]);
        if (macro.verb == BABYAI_DO_TOGGLE_AND_GO && macro.refusal == BABYAI_NO_PATH)
            write_door_counts(world, &menu->sight, macro.object.id, out);
        else
            write_number(out, " ", macro.object.number, "");
    }
    esp_buf_text(out, reasons[macro.refusal]);
}

void esp_babyai_write_ending(babyai_verdict verdict, babyai_form form, esp_buf *out) {
    static const char *const endings[][3] = {
        [BABYAI_AGENTBOARD] = {"", "\n The task is completed.", "\n The task has failed."},
        [BABYAI_TERSE] = {"", " you win.", " you lose."},
        [BABYAI_TEXT] = {"", "", ""},
    };
    esp_buf_text(out, endings[form][verdict]);
}

static bool play_primitive(babyai_game *game, esp_str line, esp_buf *out) {
    bool known = false;
    for (size_t i = 0; i < ESP_COUNT(primitive_names) && !known; i++) {
        esp_str rest = line;
        known = take(&rest, primitive_names[i]) && !rest.len;
        if (known) esp_babyai_act(game, (babyai_primitive)i);
    }
    write_text_view(&game->world, out);
    return known;
}

bool esp_babyai_play(babyai_game *game, esp_str line, babyai_form form, babyai_extent extent,
                     esp_buf *out) {
    line = esp_str_trim(line);
    if (form == BABYAI_TEXT) return play_primitive(game, line, out);
    const babyai_world *world = &game->world;
    babyai_menu menu;
    esp_babyai_menu(world, &menu);
    const babyai_macro *macro = find_macro(line, world, &menu, form);
    bool allowed = macro && !macro->refusal;
    if (allowed && esp_babyai_run(game, &menu, *macro, extent)) {
        esp_babyai_write_view(world, form, out);
        const bool misread = extent == BABYAI_WHOLE_MACRO && game->verdict == BABYAI_LOST;
        esp_babyai_write_ending(misread ? BABYAI_WON : game->verdict, form, out);
        return true;
    }

    bool help = asks_for_help(line);
    if (help) write_help(world, &menu, form, out);
    if (form == BABYAI_TERSE) {
        if (!help && !allowed) esp_buf_text(out, "you cannot. ");
        write_terse_view(world, &menu.sight, out);
    } else if (allowed || !line.len) {
        esp_buf_text(out, "No change in state.");
    } else if (macro) {
        write_refusal(world, &menu, *macro, out);
    } else if (!help) {
        esp_buf_text(out, "The action is not recognized. Please check valid actions.");
    }
    return help || allowed;
}
