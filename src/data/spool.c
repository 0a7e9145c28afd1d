#include "data/spool.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct esp_spool {
    esp_arena *arena;
    char *held; /* from malloc, so that growing it leaves nothing behind */
    size_t len, cap;
    const char *name; /* the file's, for messages; NULL while there is none */
    int fd;
};

static void release(void *object) {
    esp_spool *s = object;
    free(s->held);
    if (s->name) close(s->fd);
}

esp_status esp_spool_new(esp_arena *arena, esp_spool **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->arena = arena;
    return esp_arena_defer(arena, release, *out, err);
}

static esp_status open_file(esp_spool *s, esp_error *err) {
    /* /tmp is often kept in memory. */
    const char *folder = esp_variable("TMPDIR") ? esp_variable("TMPDIR") : "/var/tmp";
    char *path = esp_path(s->arena, folder, "espalier-XXXXXX");
    const char *name = esp_format(s->arena, "a temporary file in %s (TMPDIR moves it)", folder);
    ESP_NEED(path && name);
    s->fd = mkostemp(path, O_CLOEXEC);
    if (s->fd < 0) return esp_fail_errno(err, "write", name);
    unlink(path);
    s->name = name;
    return ESP_OK;
}

static esp_status flush(esp_spool *s, esp_error *err) {
    if (!s->name) ESP_TRY(open_file(s, err));
    ESP_TRY(esp_fd_write(s->fd, s->name, (esp_str){s->held, s->len}, err));
    free(s->held);
    s->held = NULL;
    s->len = s->cap = 0;
    return ESP_OK;
}

esp_status esp_spool_add(esp_spool *s, esp_str bytes, esp_error *err) {
    if (!bytes.len) return ESP_OK;
    if (s->len + bytes.len > (s->name ? (size_t)ESP_MAPPED_SLICE : ESP_SPOOL_IN_MEMORY))
        ESP_TRY(flush(s, err));
    if (!s->held || s->len + bytes.len > s->cap) {
        const size_t cap = ESP_MAX(2 * s->cap, s->len + bytes.len);
        char *grown = realloc(s->held, cap);
        ESP_NEED(grown);
        s->held = grown;
        s->cap = cap;
    }
    memcpy(s->held + s->len, bytes.ptr, bytes.len);
    s->len += bytes.len;
    return ESP_OK;
}

esp_status esp_spool_finish(esp_spool *s, esp_contents *out, esp_error *err) {
    *out = (esp_contents){s->held ? (esp_str){s->held, s->len} : ESP_STR(""), s->name != NULL};
    if (!out->mapped) return ESP_OK;
    ESP_TRY(flush(s, err));
    return esp_fd_map(s->arena, s->fd, s->name, &out->bytes, err);
}
