#include "role/trace.h"

static bool extends(esp_ids longer, esp_ids start) {
    return start.len && start.len <= longer.len &&
           !memcmp(longer.items, start.items, start.len * sizeof *start.items);
}

esp_status esp_trace_add(esp_trace *trace, esp_arena *arena, esp_ids context, const int32_t *reply,
                         const float *logp, size_t len, esp_error *err) {
    if (!trace->branches.len ||
        !extends(context, trace->branches.items[trace->branches.len - 1].ids))
        ESP_PUSH(arena, trace->branches, (esp_branch){0});
    esp_branch *b = &trace->branches.items[trace->branches.len - 1];
    ESP_RESERVE(arena, b->ids, context.len + len);
    while (b->ids.len < context.len) ESP_PUSH(arena, b->ids, context.items[b->ids.len]);
    for (size_t i = 0; i < len; i++) {
        if (b->ids.len) {
            ESP_PUSH(arena, b->written, (int32_t)b->ids.len);
            ESP_PUSH(arena, b->turns, trace->turns);
            if (logp) ESP_PUSH(arena, b->logp, logp[i]);
            trace->written++;
        }
        ESP_PUSH(arena, b->ids, reply[i]);
    }
    trace->turns++;
    return ESP_OK;
}

void esp_trace_truncate(esp_trace *trace, size_t len) {
    for (size_t i = 0; i < trace->branches.len; i++) {
        esp_branch *b = &trace->branches.items[i];
        b->ids.len = ESP_MIN(b->ids.len, len);
        for (; b->written.len && (size_t)b->written.items[b->written.len - 1] >= len;
             trace->written--)
            b->written.len--;
        b->turns.len = b->written.len;
        b->logp.len = ESP_MIN(b->logp.len, b->written.len);
    }
}
