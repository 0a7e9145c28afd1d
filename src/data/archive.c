#include "data/archive.h"

#include "base/file.h"
#include "data/zip.h"

#include <lzma.h>
#include <stdlib.h>

#define DECODER_MEMORY ((uint64_t)256 << 20) /* xz -9 needs 65 MiB */

typedef struct {
    char name[100], owner[24], size[12], time[12], checksum[8], type, link[100], magic[8];
    char users[80], prefix[155], padding[12];
} header;
_Static_assert(sizeof(header) == 512, "a tar block");

static esp_status damaged(esp_error *err) {
    return esp_fail(err, ESP_ERR_INPUT, "this is no whole .tar.xz archive; get it again");
}

static esp_status take(lzma_stream *xz, void *out, size_t bytes, esp_error *err) {
    xz->next_out = out;
    xz->avail_out = bytes;
    while (xz->avail_out) {
        const lzma_ret result = lzma_code(xz, LZMA_FINISH);
        if (result == LZMA_MEM_ERROR) return esp_no_memory(err);
        if (result != LZMA_OK && (result != LZMA_STREAM_END || xz->avail_out)) return damaged(err);
    }
    return ESP_OK;
}

/* The checksum of what was read comes after the padding. */
static esp_status finish(lzma_stream *xz, esp_error *err) {
    uint8_t padding[4096];
    lzma_ret result = LZMA_OK;
    while (result == LZMA_OK) {
        xz->next_out = padding;
        xz->avail_out = sizeof padding;
        result = lzma_code(xz, LZMA_FINISH);
    }
    return result == LZMA_STREAM_END ? ESP_OK : damaged(err);
}

/* A pax header is lines of "LENGTH KEY=VALUE". */
static esp_str pax_path(esp_str lines) {
    const size_t at = esp_str_find(lines, ESP_STR(" path="), 0);
    if (at == ESP_NOT_FOUND) return (esp_str){0};
    const char *path = lines.ptr + at + strlen(" path=");
    return (esp_str){path, strcspn(path, "\n")};
}

static void release(void *xz) { lzma_end(xz); }

static esp_status walk_tar(esp_arena *arena, esp_str packed, const esp_archive_visitor *visitor,
                           esp_error *err) {
    lzma_stream *xz;
    ESP_ALLOC(arena, xz, 1);
    ESP_NEED(lzma_stream_decoder(xz, DECODER_MEMORY, LZMA_CONCATENATED) == LZMA_OK);
    ESP_TRY(esp_arena_defer(arena, release, xz, err));
    xz->next_in = (const uint8_t *)packed.ptr;
    xz->avail_in = packed.len;
    ESP_VEC(char) body = {0};
    for (esp_buf name = {arena};;) {
        header h;
        ESP_TRY(take(xz, &h, sizeof h, err));
        if (!h.name[0]) return finish(xz, err);
        if (memcmp(h.magic, "ustar", 5) != 0) return damaged(err);
        h.time[0] = '\0';
        const size_t size = strtoull(h.size, NULL, 8);
        if (size > visitor->limit)
            return esp_fail(err, ESP_ERR_INPUT, "%.100s has over %zu MiB; leave it out", h.name,
                            visitor->limit >> 20);
        const size_t padded = (size + sizeof h - 1) / sizeof h * sizeof h;
        ESP_RESERVE(arena, body, padded + 1);
        ESP_TRY(take(xz, body.items, padded, err));
        body.items[size] = '\0';
        const esp_str bytes = {body.items, size};
        if (h.type == 'x' || h.type == 'L') { /* the next member's long name: pax's, or GNU's */
            name.len = 0;
            esp_buf_add(&name, h.type == 'x' ? pax_path(bytes) : esp_cstr(bytes.ptr));
            continue;
        }
        const bool prefixed = !h.magic[5] && h.prefix[0];
        if (!name.len)
            esp_buf_printf(&name, "%.*s%s%.100s", prefixed ? 155 : 0, h.prefix, prefixed ? "/" : "",
                           h.name);
        esp_str whole;
        ESP_TRY(esp_buf_finish(&name, &whole, err));
        if ((h.type == '0' || !h.type) && visitor->wants(visitor->context, whole.ptr))
            ESP_TRY(visitor->visit(visitor->context, whole.ptr, bytes, err));
        name.len = 0;
    }
}

static esp_status open_and_walk(esp_arena *arena, const char *path,
                                const esp_archive_visitor *visitor, esp_error *err) {
    const bool is_zip = esp_str_ends(esp_cstr(path), ESP_STR(".zip"));
    esp_str packed;
    ESP_TRY(esp_file_map(arena, path, &packed, err));
    ESP_TRY_AT((is_zip ? esp_zip_walk : walk_tar)(arena, packed, visitor, err), err, "%s", path);
    return ESP_OK;
}

esp_status esp_archive_walk(const char *path, const esp_archive_visitor *visitor, esp_error *err) {
    return ESP_WITH_ARENA(open_and_walk, path, visitor, err);
}
