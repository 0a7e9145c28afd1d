#include "train/events.h"

#include "base/file.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#define PREFIX "events.out.tfevents."

/* Keys of protobuf fields: the number times 8, plus the wire type. */
enum { WALL_TIME = 0x09, STEP = 0x10, FILE_VERSION = 0x1A, SUMMARY = 0x2A, SESSION_LOG = 0x3A };
enum { SUMMARY_VALUE = 0x0A, VALUE_TAG = 0x0A, VALUE_SCALAR = 0x15 };
#define SESSION_START ESP_STR("\x08\x01")

esp_status esp_events_path(esp_arena *arena, const char *folder, const char **out, esp_error *err) {
    esp_names names;
    long long stamp = time(NULL);
    ESP_TRY(esp_folder_list(arena, folder, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        if (!esp_str_starts(esp_cstr(names.items[i]), ESP_STR(PREFIX))) continue;
        const long long earlier = strtoll(names.items[i] + strlen(PREFIX), NULL, 10);
        if (earlier >= stamp && earlier < INT64_MAX) stamp = earlier + 1;
    }
    ESP_NEED(*out = esp_format(arena, "%s/" PREFIX "%010lld.espalier", folder, stamp));
    return ESP_OK;
}

/* CRC-32C, masked. */
static uint32_t checksum(const char *bytes, size_t len) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < len; i++) {
        crc ^= (unsigned char)bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static void put_fixed(esp_buf *b, uint64_t value, int width) {
    for (; width--; value >>= 8) esp_buf_char(b, (char)(value & 0xFF));
}

static void put_varint(esp_buf *b, uint64_t value) {
    for (; value >= 0x80; value >>= 7) esp_buf_char(b, (char)((value & 0x7F) | 0x80));
    esp_buf_char(b, (char)value);
}

static void put_field(esp_buf *b, char key, esp_str bytes) {
    esp_buf_char(b, key);
    put_varint(b, bytes.len);
    esp_buf_add(b, bytes);
}

static void put_checked(esp_buf *out, const esp_buf *part) {
    esp_buf_add(out, (esp_str){part->ptr, part->len});
    put_fixed(out, checksum(part->ptr, part->len), 4);
    out->failed |= part->failed;
}

/* A record of an event that has one field beside its time and step. */
static void put_event(esp_buf *out, int64_t step, char key, esp_str field) {
    esp_buf event = {out->arena}, length = {out->arena};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const union {
        double seconds;
        uint64_t bits;
    } wall = {(double)now.tv_sec + 1e-9 * (double)now.tv_nsec};
    esp_buf_char(&event, WALL_TIME);
    put_fixed(&event, wall.bits, 8);
    esp_buf_char(&event, STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, key, field);
    put_fixed(&length, event.len, 8);
    put_checked(out, &length);
    put_checked(out, &event);
}

/* The first file has a start too, since a reader takes only the later ones for restarts. */
void esp_events_begin(esp_buf *out, int64_t step) {
    put_event(out, 0, FILE_VERSION, ESP_STR("brain.Event:2"));
    put_event(out, step, SESSION_LOG, SESSION_START);
}

void esp_events_add(esp_buf *out, int64_t step, const esp_metric *metrics, size_t count) {
    esp_buf summary = {out->arena}, value = {out->arena}, tag = {out->arena};
    for (const esp_metric *m = metrics; m < metrics + count; m++) {
        const bool validates = esp_str_starts(esp_cstr(m->name), ESP_STR("eval_"));
        const union {
            float value;
            uint32_t bits;
        } scalar = {(float)m->value};
        if (!isfinite(scalar.value)) continue;
        tag.len = value.len = 0;
        esp_buf_printf(&tag, "%s/%s", validates ? "eval" : "train",
                       m->name + (validates ? strlen("eval_") : 0));
        put_field(&value, VALUE_TAG, (esp_str){tag.ptr, tag.len});
        esp_buf_char(&value, VALUE_SCALAR);
        put_fixed(&value, scalar.bits, 4);
        put_field(&summary, SUMMARY_VALUE, (esp_str){value.ptr, value.len});
    }
    put_event(out, step, SUMMARY, (esp_str){summary.ptr, summary.len});
    out->failed |= summary.failed || value.failed || tag.failed;
}
