#include "train/ranks.h"

static int sampler_of(const esp_batch *b, size_t item) {
    return b->samples.items[b->items.items[item].sample].trace->sampler;
}

static uint64_t unsampled_tokens(const esp_batch *b, size_t begin, size_t end) {
    uint64_t tokens = 0;
    for (size_t i = begin; i < end; i++)
        if (!sampler_of(b, i)) tokens += b->items.items[i].branch->ids.len;
    return tokens;
}

esp_status esp_batch_keep_own(esp_batch *b, const esp_world *world, esp_error *err) {
    if (!world) return ESP_OK;
    const uint64_t total = ESP_MAX(1, unsampled_tokens(b, 0, b->items.len));
    const uint64_t ranks = (uint64_t)esp_ranks(world);
    uint64_t before = 0;
    esp_items own = {0};
    for (size_t begin = 0, end; begin < b->items.len; begin = end) {
        end = esp_batch_unit_end(b, begin);
        const uint64_t tokens = unsampled_tokens(b, begin, end);
        const int owner = sampler_of(b, begin) ? sampler_of(b, begin) - 1
                                               : (int)((before + tokens / 2) * ranks / total);
        before += tokens;
        if (owner == esp_rank(world))
            ESP_EXTEND(b->arena, own, b->items.items + begin, end - begin);
    }
    b->items = own;
    return ESP_OK;
}

void esp_metrics_split(esp_batch *b, const esp_world *world) {
    if (esp_rank(world)) b->metric_count = 0; /* what is there already must count once */
}

/* By name, since a rank with no items may not have met them all. */
esp_status esp_metrics_join(esp_batch *b, esp_world *world, esp_error *err) {
    if (!world) return ESP_OK;
    esp_buf packed = {b->arena};
    for (const esp_metric *m = b->metrics; m < b->metrics + b->metric_count; m++) {
        esp_buf_add(&packed, (esp_str){(const char *)&m->value, sizeof m->value});
        esp_buf_add(&packed, (esp_str){m->name, strlen(m->name) + 1});
    }
    esp_str mine, *all;
    ESP_TRY(esp_buf_finish(&packed, &mine, err));
    ESP_TRY(esp_world_share(world, b->arena, mine, &all, err));
    b->metric_count = 0;
    for (int r = 0; r < esp_ranks(world); r++) {
        for (size_t at = 0; at < all[r].len;) {
            double value;
            memcpy(&value, all[r].ptr + at, sizeof value);
            const char *name = all[r].ptr + at + sizeof value;
            *esp_batch_metric(b, name) += value;
            at += sizeof value + strlen(name) + 1;
        }
    }
    return ESP_OK;
}
