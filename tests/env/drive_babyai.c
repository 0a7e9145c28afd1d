/* drive_babyai COUNT: prints the shape of the first COUNT tasks of every level, a JSON line each.
 */
#include "base/json.h"
#include "env/babyai/tasks.h"
#include "env/babyai/text.h"

#include <stdio.h>
#include <stdlib.h>

static esp_status print_shape(const babyai_level *level, int64_t index, esp_arena *arena,
                              esp_error *err) {
    babyai_game game;
    ESP_TRY(esp_babyai_make_task(level, ESP_SPLIT_TRAIN, index, &game, err));
    const babyai_world *world = &game.world;
    int objects = 0, doors[3] = {0};
    for (int id = BABYAI_FIRST_THING; id < world->thing_count; id++) {
        if (babyai_portable(&world->things[id]))
            objects++;
        else
            doors[world->things[id].state]++;
    }
    esp_buf mission = {arena}, line = {arena};
    esp_str text;
    esp_babyai_write_mission(&game.mission, &mission);
    ESP_TRY(esp_buf_finish(&mission, &text, err));
    esp_put_open(&line, NULL, '{');
    esp_put_text(&line, "level", level->name);
    esp_put_str(&line, "mission", text);
    esp_put_int(&line, "width", world->width);
    esp_put_int(&line, "height", world->height);
    esp_put_int(&line, "max_steps", game.max_steps);
    esp_put_int(&line, "objects", objects);
    esp_put_int(&line, "open", doors[BABYAI_OPEN]);
    esp_put_int(&line, "closed", doors[BABYAI_CLOSED]);
    esp_put_int(&line, "locked", doors[BABYAI_LOCKED]);
    esp_put_close(&line, '}');
    ESP_TRY(esp_buf_finish(&line, &text, err));
    puts(text.ptr);
    return ESP_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    esp_arena *arena = esp_arena_new();
    if (!arena) return 1;
    esp_error err;
    esp_status status = ESP_OK;
    int64_t count = strtoll(argv[1], NULL, 10);
    for (const babyai_level *level = esp_babyai_levels; level->name; level++) {
        for (int64_t i = 0; i < count && status == ESP_OK; i++)
            status = print_shape(level, i, arena, &err);
        esp_arena_clear(arena);
    }
    if (status != ESP_OK) fprintf(stderr, "%s\n", err.message);
    esp_arena_free(arena);
    return status != ESP_OK;
}
