#include "engine/room.h"

esp_status esp_room_new(esp_arena *arena, esp_device *dev, size_t bytes, esp_room *out,
                        esp_error *err) {
    *out = (esp_room){.limit = bytes, .plenty = bytes};
    ESP_TRY(esp_block_new(arena, dev, 0, false, &out->spare_row, err));
    return esp_block_new(arena, dev, bytes, true, &out->block, err);
}

esp_status esp_room_resize(esp_room *room, size_t limit, size_t plenty, esp_error *err) {
    room->stash = (esp_stash){0};
    room->limit = limit;
    room->plenty = ESP_MIN(plenty, limit);
    esp_block_empty(room->block);
    return esp_block_reserve(room->block, limit, err);
}

enum { LINE = 128 /* the longest of any device */ };

static size_t whole_lines(size_t bytes) { return bytes / LINE * LINE; }

size_t esp_room_bytes(esp_policy policy, esp_demand demand, int64_t kept) {
    const size_t stash = (size_t)demand.rows * esp_stash_row_bytes(policy, kept);
    return whole_lines(demand.front + stash + LINE - 1);
}

static int64_t most_kept(esp_policy policy, esp_demand demand, int64_t kept, size_t bytes) {
    while (kept >= 0 && esp_room_bytes(policy, demand, kept) > whole_lines(bytes)) kept--;
    return kept;
}

int64_t esp_room_kept(const esp_room *room, esp_policy policy, esp_demand demand) {
    return ESP_MAX(most_kept(policy, demand, policy.model->config.layers, room->plenty),
                   most_kept(policy, demand, 0, room->limit));
}

static esp_stash stash_of(const esp_room *room, int64_t kept) {
    const size_t row_bytes = esp_stash_row_bytes(room->policy, kept);
    const size_t rows = ESP_MIN(room->end / row_bytes, INT32_MAX);
    return esp_stash_at(room->block->data + room->end - rows * row_bytes, room->policy,
                        (int64_t)rows, kept);
}

esp_status esp_room_start_stash(esp_room *room, esp_policy policy, esp_demand demand,
                                esp_error *err) {
    const int64_t kept = most_kept(policy, demand, policy.model->config.layers, room->plenty);
    room->policy = policy;
    room->end = whole_lines(kept < 0 ? room->limit : room->plenty);
    room->rows = 0;
    room->stash = stash_of(room, ESP_MAX(kept, 0));
    return esp_block_reserve(room->spare_row, esp_stash_row_bytes(policy, room->stash.kept), err);
}

/* Rows move towards the end, in order, so none lands on one that has yet to move. The gap that they
 * leave grows, and as many as it holds move at once. */
static void thin(esp_room *room, int64_t kept) {
    esp_device *dev = room->block->dev;
    const esp_mat from = room->stash.rows;
    room->stash = stash_of(room, kept);
    const esp_mat to = room->stash.rows,
                  spare = esp_stash_at(room->spare_row->data, room->policy, 1, kept).rows;
    for (int64_t moved = 0, count; moved < room->rows; moved += count) {
        const int64_t gap = moved * (from.cols - to.cols) / to.cols;
        count = ESP_MIN(ESP_MAX(gap, 1), room->rows - moved);
        const esp_mat source = esp_mat_rows(from, from.rows - moved - count, count);
        if (!gap) ESP_OP(dev, gather, spare, source, NULL);
        ESP_OP(dev, gather, esp_mat_rows(to, to.rows - moved - count, count), gap ? source : spare,
               NULL);
    }
}

bool esp_room_fit(esp_room *room, esp_demand demand) {
    if (!room->stash.rows.data) return false;
    demand.rows = ESP_MAX(demand.rows, room->rows);
    int64_t kept = most_kept(room->policy, demand, room->stash.kept, room->end);
    if (kept < 0) {
        room->stash = (esp_stash){0};
        return false;
    }
    /* A stash that is still growing gives up more than it must, so that it moves only a few times.
     */
    if (kept < room->stash.kept) thin(room, demand.rows > room->rows ? kept - kept / 4 : kept);
    room->rows = demand.rows;
    return true;
}
