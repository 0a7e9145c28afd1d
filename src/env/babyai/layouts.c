#include "env/babyai/layouts.h"

enum { REQUIRED = -2, MOST_OBJECTS = BABYAI_MAX_THINGS - BABYAI_FIRST_THING };
#define COLORS "red|green|blue|purple|yellow|grey"
#define TYPES "door|key|ball|box" /* from BABYAI_DOOR on */

static esp_status missing(const char *key, const char *what, esp_error *err) {
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" is missing or wrong; give %s", key, what);
}

/* Both readers leave *out alone if the member is absent, unless it holds REQUIRED. */
static esp_status read_int(json_object *object, const char *key, int min, int max, int *out,
                           esp_error *err) {
    int64_t value = *out;
    ESP_TRY(esp_json_int(object, key, min, max, &value, err));
    *out = (int)value;
    return *out == REQUIRED ? missing(key, "a whole number", err) : ESP_OK;
}

/* The first of the choices "a|b|c" stands for the value `first`. */
static esp_status read_word(json_object *object, const char *key, const char *choices, int first,
                            int *out, esp_error *err) {
    esp_str word = {0};
    ESP_TRY(esp_json_text(object, key, &word, err));
    if (!word.ptr) return *out == REQUIRED ? missing(key, choices, err) : ESP_OK;
    *out = first;
    for (const char *at = choices; *at; ++*out) {
        const esp_str choice = {at, strcspn(at, "|")};
        if (esp_str_equal(word, choice)) return ESP_OK;
        at += choice.len + (at[choice.len] == '|');
    }
    return esp_fail(err, ESP_ERR_INPUT, "unknown %s \"%.*s\"; use %s", key, ESP_STR_BRIEF(word),
                    choices);
}

static json_object *item(json_object *list, size_t i) {
    return i < esp_json_len(list) ? json_object_array_get_idx(list, i) : NULL;
}

static bool item_below(json_object *list, size_t i, int bound, int *out) {
    *out = json_object_get_int(item(list, i));
    return json_object_is_type(item(list, i), json_type_int) && *out >= 0 && *out < bound;
}

/* From a list that starts with x and y. */
static bool read_cell(const babyai_world *world, json_object *list, int *out) {
    int x, y;
    if (!item_below(list, 0, world->width, &x) || !item_below(list, 1, world->height, &y))
        return false;
    *out = babyai_cell(x, y);
    return true;
}

static esp_status read_walls(json_object *record, babyai_world *world, esp_error *err) {
    int width = REQUIRED, height = REQUIRED;
    ESP_TRY(read_int(record, "width", 3, BABYAI_SIDE, &width, err));
    ESP_TRY(read_int(record, "height", 3, BABYAI_SIDE, &height, err));
    int room_size = ESP_MAX(width, height);
    ESP_TRY(read_int(record, "room_size", 3, BABYAI_SIDE, &room_size, err));
    esp_babyai_world_init(world, width, height, room_size);
    json_object *rows = esp_json_get(record, "walls");
    if (esp_json_len(rows) != (size_t)height)
        return missing("walls", "a list with a text for each of the \"height\" rows", err);
    for (int y = 0; y < height; y++) {
        const esp_str row = esp_json_str(item(rows, (size_t)y));
        if (row.len != (size_t)width || strspn(row.ptr, "#.") != row.len)
            return esp_fail(err, ESP_ERR_INPUT,
                            "row %d of \"walls\" must be %d characters, each # or .", y + 1, width);
        for (int x = 0; x < width; x++) {
            uint8_t *cell = &world->cells[babyai_cell(x, y)];
            if (row.ptr[x] == '#') *cell = BABYAI_WALL;
            if (row.ptr[x] != '#' && *cell == BABYAI_WALL)
                return esp_fail(err, ESP_ERR_INPUT,
                                "row %d of \"walls\" has a gap in the outer wall; close it", y + 1);
        }
    }
    return ESP_OK;
}

static esp_status read_object(json_object *object, babyai_world *world, esp_error *err) {
    int x = REQUIRED, y = REQUIRED, type = REQUIRED, color = REQUIRED, state = REQUIRED;
    ESP_TRY(read_int(object, "x", 0, world->width - 1, &x, err));
    ESP_TRY(read_int(object, "y", 0, world->height - 1, &y, err));
    ESP_TRY(read_word(object, "type", TYPES, BABYAI_DOOR, &type, err));
    ESP_TRY(read_word(object, "color", COLORS, BABYAI_RED, &color, err));
    if (type == BABYAI_DOOR)
        ESP_TRY(read_word(object, "state", "open|closed|locked", BABYAI_OPEN, &state, err));
    else
        state = BABYAI_OPEN;
    const int cell = babyai_cell(x, y);
    if (world->cells[cell] != BABYAI_EMPTY)
        return esp_fail(err, ESP_ERR_INPUT, "a wall or another object is at (%d, %d); move one", x,
                        y);
    esp_babyai_world_add(
        world, (babyai_thing){(uint8_t)type, (uint8_t)color, (uint8_t)state, (int16_t)cell});
    return ESP_OK;
}

static esp_status read_world(json_object *record, babyai_world *world, esp_error *err) {
    ESP_TRY(read_walls(record, world, err));
    json_object *objects = esp_json_get(record, "objects"), *agent = esp_json_get(record, "agent");
    if (!esp_json_len(objects) || esp_json_len(objects) > MOST_OBJECTS)
        return esp_fail(err, ESP_ERR_INPUT, "\"objects\" must be a list of 1 to %d", MOST_OBJECTS);
    for (size_t i = 0; i < esp_json_len(objects); i++)
        ESP_TRY_AT(read_object(item(objects, i), world, err), err, "object %zu", i + 1);
    if (!read_cell(world, agent, &world->agent) || !item_below(agent, 2, 4, &world->direction))
        return missing("agent", "[x, y, direction], within the grid and from 0 to 3", err);
    const babyai_thing *under = babyai_at(world, world->agent);
    if (under->type != BABYAI_EMPTY && (under->type != BABYAI_DOOR || under->state != BABYAI_OPEN))
        return esp_fail(err, ESP_ERR_INPUT, "the agent is on a wall or an object; move it");
    return ESP_OK;
}

/* Minigrid lists walls among the grey objects. They can never be acted on. */
static bool lists_exactly(const babyai_world *world, json_object *cells, babyai_set things) {
    babyai_set listed = 0;
    for (size_t i = 0; i < esp_json_len(cells); i++) {
        int cell;
        if (!read_cell(world, item(cells, i), &cell)) return false;
        listed |= babyai_only(world->cells[cell]);
    }
    return (listed & ~babyai_only(BABYAI_WALL)) == things;
}

static esp_status read_target(json_object *object, const babyai_world *world, babyai_op op,
                              babyai_target *out, esp_error *err) {
    if (!json_object_is_type(object, json_type_object))
        return missing("target", "an object with a type or a color", err);
    int place = BABYAI_ANYWHERE;
    *out = (babyai_target){BABYAI_ANY, BABYAI_ANY};
    ESP_TRY(read_word(object, "type", TYPES, BABYAI_DOOR, &out->type, err));
    ESP_TRY(read_word(object, "color", COLORS, BABYAI_RED, &out->color, err));
    ESP_TRY(read_word(object, "loc", "left|right|front|behind", BABYAI_ON_LEFT, &place, err));
    out->place = (babyai_place)place;
    if (op != BABYAI_GO_TO && (op == BABYAI_OPEN_DOOR) != (out->type == BABYAI_DOOR))
        return esp_fail(err, ESP_ERR_INPUT,
                        "only a door can be opened, and none picked up; change the target's type");
    const babyai_set things = esp_babyai_matching(world, *out);
    if (!things) return esp_fail(err, ESP_ERR_INPUT, "no object fits the target; add one");
    json_object *cells = esp_json_get(object, "cells");
    if (cells && !lists_exactly(world, cells, things))
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"cells\" are not those of the objects that fit the target; correct them, "
                        "or leave them out");
    return ESP_OK;
}

/* `count` is that of the clauses begun so far. The new one ends up last. */
static esp_status read_clause(json_object *clause, babyai_game *game, int *count, esp_error *err) {
    if (++*count > BABYAI_MAX_CLAUSES)
        return esp_fail(err, ESP_ERR_INPUT, "a mission may have %d targets; remove some",
                        (BABYAI_MAX_CLAUSES + 1) / 2);
    int op = REQUIRED;
    bool strict = false;
    ESP_TRY(read_word(clause, "op", "goto|pickup|open|and|before|after", BABYAI_GO_TO, &op, err));
    ESP_TRY(esp_json_bool(clause, "strict", &strict, err));
    if (op < BABYAI_AND) {
        babyai_target target;
        ESP_TRY(read_target(esp_json_get(clause, "target"), &game->world, op, &target, err));
        esp_babyai_add_part(game, op, target, strict);
        return ESP_OK;
    }
    ESP_TRY_AT(read_clause(esp_json_get(clause, "a"), game, count, err), err, "a");
    const int a = game->mission.count - 1;
    ESP_TRY_AT(read_clause(esp_json_get(clause, "b"), game, count, err), err, "b");
    esp_babyai_add_pair(game, op, a, game->mission.count - 1, strict);
    return ESP_OK;
}

static int count_rooms(const babyai_world *world) {
    const int pitch = world->room_size - 1;
    return ESP_MAX((world->width - 1) / pitch, 1) * ESP_MAX((world->height - 1) / pitch, 1);
}

static esp_status read_game(json_object *record, babyai_game *game, esp_error *err) {
    const babyai_world *world = &game->world;
    int clauses = 0;
    ESP_TRY(read_world(record, &game->world, err));
    ESP_TRY_AT(read_clause(esp_json_get(record, "instr"), game, &clauses, err), err, "instr");
    game->max_steps = count_rooms(world) * esp_babyai_count_parts(&game->mission) *
                      world->room_size * world->room_size;
    return read_int(record, "max_steps", 1, 1000000, &game->max_steps, err);
}

static esp_status note_level(esp_arena *arena, babyai_layouts *layouts, const babyai_layout *layout,
                             esp_error *err) {
    const char *name = layout->level;
    /* Until Minigrid 2.4, as in AgentBoard, this level had the smaller room by mistake. */
    if (!strcmp(name, "GoToObjS6") && layout->game.world.room_size == 4) name = "GoToObjS4";
    const babyai_level *level = esp_babyai_level_named(esp_cstr(name));
    for (size_t i = 0; i < layouts->levels.len; i++)
        if (layouts->levels.items[i] == level) return ESP_OK;
    if (level) ESP_PUSH(arena, layouts->levels, level);
    return ESP_OK;
}

static esp_status add_layout(esp_arena *arena, babyai_layouts *layouts, json_object *record,
                             size_t index, esp_error *err) {
    babyai_layout layout = {.id = (int64_t)index};
    int split = ESP_SPLIT_TEST;
    esp_str level = {0};
    ESP_TRY(read_game(record, &layout.game, err));
    ESP_TRY(esp_json_int(record, "id", 0, INT64_MAX, &layout.id, err));
    ESP_TRY(read_word(record, "split", ESP_SPLIT_CHOICES, ESP_SPLIT_TRAIN, &split, err));
    ESP_TRY(esp_json_text(record, "level", &level, err));
    if (level.len) {
        ESP_NEED(layout.level = esp_strdup(arena, esp_babyai_short_name(level)));
        ESP_TRY(note_level(arena, layouts, &layout, err));
    }
    layouts->rooms = ESP_MAX(layouts->rooms, count_rooms(&layout.game.world));
    ESP_PUSH(arena, layouts->hashes, esp_babyai_hash(&layout.game));
    ESP_PUSH(arena, layouts->splits[split], layout);
    return ESP_OK;
}

static esp_status read_line(esp_arena *scratch, esp_arena *arena, babyai_layouts *layouts,
                            size_t index, esp_error *err) {
    json_object *record;
    ESP_TRY(esp_records_get(layouts->records, index, scratch, &record, err));
    return esp_records_blame(layouts->records, index,
                             add_layout(arena, layouts, record, index, err), err);
}

esp_status esp_babyai_open_layouts(esp_arena *arena, const char *path, const esp_monitor *monitor,
                                   babyai_layouts *out, esp_error *err) {
    esp_records *records;
    ESP_TRY(esp_records_open(arena, path, monitor, &records, err));
    *out = (babyai_layouts){path, records};
    for (size_t i = 0; i < esp_records_count(records); i++)
        ESP_TRY(ESP_WITH_ARENA(read_line, arena, out, i, err));
    esp_babyai_sort_hashes(&out->hashes);
    return ESP_OK;
}

esp_status esp_babyai_count_layouts(const babyai_layouts *layouts, esp_split split, int64_t *out,
                                    esp_error *err) {
    *out = (int64_t)layouts->splits[split].len;
    if (*out || layouts->levels.len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%.200s has no %s tasks; give some layouts that \"split\", or a \"level\" to "
                    "draw such tasks from",
                    layouts->path, esp_split_name(split));
}

esp_status esp_babyai_get_layout(const babyai_layouts *layouts, esp_split split, int64_t index,
                                 babyai_layout *out, esp_error *err) {
    if (layouts->splits[split].len) {
        *out = layouts->splits[split].items[index];
        return ESP_OK;
    }
    const int64_t levels = (int64_t)layouts->levels.len;
    const babyai_level *level = layouts->levels.items[index % levels];
    *out = (babyai_layout){.id = index, .level = level->name};
    return esp_babyai_make_new_task(level, split, index / levels, layouts->hashes, &out->game, err);
}
