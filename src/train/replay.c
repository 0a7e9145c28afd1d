#include "train/replay.h"

#include "agent/transcript.h"

esp_status esp_replay_new(esp_arena *arena, size_t capacity, esp_replay *out, esp_error *err) {
    *out = (esp_replay){capacity};
    ESP_ALLOC(arena, out->slots, capacity);
    for (size_t i = 0; i < capacity; i++) out->slots[i].arena = arena;
    return ESP_OK;
}

static esp_buf *slot_of(const esp_replay *r, size_t index) {
    return &r->slots[(r->oldest + index) % r->capacity];
}

esp_status esp_replay_add(esp_replay *r, const esp_episode *episode, esp_error *err) {
    esp_buf *slot = slot_of(r, r->count);
    if (r->count < r->capacity)
        r->count++;
    else
        r->oldest = (r->oldest + 1) % r->capacity;
    slot->len = 0;
    esp_episode_put(slot, NULL, episode, NULL, 0);
    ESP_NEED(!slot->failed);
    return ESP_OK;
}

esp_status esp_replay_get(const esp_replay *r, size_t index, esp_arena *arena, esp_episode *out,
                          esp_error *err) {
    const esp_buf *slot = slot_of(r, index);
    json_object *record;
    ESP_TRY(esp_json_parse(arena, (esp_str){slot->ptr, slot->len}, &record, err));
    return esp_episode_read(arena, record, out, err);
}

void esp_replay_save(const esp_replay *r, esp_buf *out) {
    esp_put_open(out, "replay", '[');
    for (size_t i = 0; i < r->count; i++)
        esp_put_raw(out, NULL, (esp_str){slot_of(r, i)->ptr, slot_of(r, i)->len});
    esp_put_close(out, ']');
}

static esp_status load_one(esp_arena *scratch, esp_replay *r, json_object *record, esp_error *err) {
    esp_episode episode;
    if (!esp_is_episode(record)) return esp_fail(err, ESP_ERR_INPUT, "it has no turns");
    ESP_TRY(esp_episode_read(scratch, record, &episode, err));
    return esp_replay_add(r, &episode, err);
}

esp_status esp_replay_load(esp_replay *r, const json_object *saved, esp_error *err) {
    const json_object *list = esp_json_get(saved, "replay");
    if (!json_object_is_type(list, json_type_array))
        return esp_fail(err, ESP_ERR_INPUT, "state.json lacks the list \"replay\"");
    for (size_t i = 0; i < esp_json_len(list); i++)
        ESP_TRY_AT(ESP_WITH_ARENA(load_one, r, json_object_array_get_idx(list, i), err), err,
                   "episode %zu of state.json's replay", i + 1);
    return ESP_OK;
}
