#include "env/babyai/macros.h"

#include <string.h>

static void offer(babyai_menu *menu, babyai_verb verb, babyai_refusal refusal) {
    menu->macros[menu->count++] = (babyai_macro){verb, refusal};
}

static void offer_on(babyai_menu *menu, babyai_verb verb, babyai_sighting object,
                     babyai_refusal refusal) {
    menu->macros[menu->count++] = (babyai_macro){verb, refusal, object};
}

static babyai_arrival arrival_of(babyai_verb verb) {
    return verb == BABYAI_DO_GO_THROUGH ? BABYAI_ONTO : BABYAI_FACING;
}

static babyai_refusal check_path(const babyai_menu *menu, babyai_verb verb,
                                 babyai_sighting object) {
    bool found = esp_babyai_has_path(menu->board, object, arrival_of(verb));
    return found ? BABYAI_ALLOWED : BABYAI_NO_PATH;
}

/* "pickup" and "go to", whose numbers count only the things that can be reached. */
static void offer_approaches(const babyai_world *world, babyai_menu *menu, babyai_verb verb) {
    uint8_t reached[UINT8_MAX + 1] = {0};
    for (int i = 0; i < menu->sight.count; i++) {
        babyai_sighting object = menu->sight.things[i];
        const babyai_thing *thing = &world->things[object.id];
        if (verb == BABYAI_DO_PICKUP && !babyai_portable(thing)) continue;
        babyai_refusal refusal = check_path(menu, verb, object);
        object.number = reached[babyai_look(thing)] + 1;
        if (!refusal) reached[babyai_look(thing)]++;
        offer_on(menu, verb, object, refusal);
    }
}

static void offer_door(const babyai_world *world, babyai_menu *menu, babyai_sighting object) {
    const babyai_thing *door = &world->things[object.id], *held = &world->things[world->held];
    if (door->state == BABYAI_OPEN) {
        offer_on(menu, BABYAI_DO_GO_THROUGH, object,
                 check_path(menu, BABYAI_DO_GO_THROUGH, object));
        return;
    }
    babyai_refusal refusal = check_path(menu, BABYAI_DO_TOGGLE_AND_GO, object);
    if (door->state == BABYAI_CLOSED)
        offer_on(menu, BABYAI_DO_GO_THROUGH, object, BABYAI_DOOR_CLOSED);
    else if (held->type != BABYAI_KEY)
        refusal = BABYAI_NO_KEY;
    else if (held->color != door->color)
        refusal = BABYAI_WRONG_KEY;
    offer_on(menu, BABYAI_DO_TOGGLE_AND_GO, object, refusal);
    if (!refusal && door->cell == babyai_front(world))
        offer(menu, BABYAI_DO_TOGGLE, BABYAI_ALLOWED);
}

static babyai_refusal check_drop(const babyai_world *world) {
    if (!world->held) return BABYAI_EMPTY_HANDED;
    int ahead = babyai_at(world, babyai_front(world))->type;
    /* Dropping onto a door is accepted, and does nothing. */
    return ahead == BABYAI_EMPTY || ahead == BABYAI_DOOR ? BABYAI_ALLOWED : BABYAI_NO_ROOM;
}

void esp_babyai_menu(const babyai_world *world, babyai_menu *out) {
    const babyai_sight *sight = &out->sight;
    esp_babyai_sight(world, &out->sight);
    out->board = esp_babyai_board(world, &sight->view);
    out->count = 0;
    offer(out, BABYAI_DO_TURN_LEFT, BABYAI_ALLOWED);
    offer(out, BABYAI_DO_TURN_RIGHT, BABYAI_ALLOWED);
    offer(out, BABYAI_DO_MOVE_FORWARD,
          sight->barrier_ahead == 1 ? BABYAI_BARRIER_AHEAD : BABYAI_ALLOWED);
    if (!world->held) offer_approaches(world, out, BABYAI_DO_PICKUP);
    offer(out, BABYAI_DO_DROP, check_drop(world));
    for (int i = 0; i < sight->count; i++)
        if (world->things[sight->things[i].id].type == BABYAI_DOOR)
            offer_door(world, out, sight->things[i]);
    offer_approaches(world, out, BABYAI_DO_GO_TO);
}

static void append(babyai_path *path, babyai_primitive primitive) {
    path->primitives[path->len++] = (uint8_t)primitive;
}

static void expand(const babyai_menu *menu, babyai_macro macro, babyai_path *out) {
    out->len = 0;
    if (babyai_names_thing(macro.verb))
        esp_babyai_find_path(menu->board, macro.object, arrival_of(macro.verb), out);
    switch (macro.verb) {
    case BABYAI_DO_TURN_LEFT: append(out, BABYAI_LEFT); break;
    case BABYAI_DO_TURN_RIGHT: append(out, BABYAI_RIGHT); break;
    case BABYAI_DO_MOVE_FORWARD: append(out, BABYAI_FORWARD); break;
    case BABYAI_DO_DROP: append(out, BABYAI_DROP); break;
    case BABYAI_DO_TOGGLE: append(out, BABYAI_TOGGLE); break;
    case BABYAI_DO_PICKUP: append(out, BABYAI_PICKUP); break;
    case BABYAI_DO_TOGGLE_AND_GO:
        append(out, BABYAI_TOGGLE);
        append(out, BABYAI_FORWARD);
        break;
    case BABYAI_DO_GO_THROUGH:
    case BABYAI_DO_GO_TO: break;
    }
}

bool esp_babyai_run(babyai_game *game, const babyai_menu *menu, babyai_macro macro,
                    babyai_extent extent) {
    babyai_path path;
    expand(menu, macro, &path);
    babyai_view before = menu->sight.view, after;
    for (int i = 0; i < path.len; i++) {
        esp_babyai_act(game, path.primitives[i]);
        if (i + 1 == path.len || (extent == BABYAI_UNTIL_OVER && babyai_is_over(game))) break;
        /* An unchanged view is taken for a bump, even where the agent did move. */
        esp_babyai_view(&game->world, &after);
        if (memcmp(before.looks, after.looks, sizeof after.looks) == 0) break;
        before = after;
    }
    return path.len > 0;
}
