#include "env/alfworld/release.h"

#include "base/file.h"
#include "data/download.h"
#include "data/zip.h"
#include "env/alfworld/library.h"

#define NAME "json_2.1.2_tw-pddl.zip"
#define URL "https://github.com/alfworld/alfworld/releases/download/0.4.0/" NAME
#define MIRROR "ESPALIER_ALFWORLD_URL"
enum { MOST_BYTES = 1 << 30, SILENT_SECONDS = 30 };

static esp_status locate(esp_arena *arena, const char **folder, const char **path, esp_error *err) {
    ESP_TRY(esp_cache_path(arena, "data", folder, err));
    ESP_NEED(*path = esp_path(arena, *folder, NAME));
    return ESP_OK;
}

esp_status esp_alf_release_find(esp_arena *arena, const char **path, esp_error *err) {
    const char *folder;
    ESP_TRY(locate(arena, &folder, path, err));
    if (esp_exists(*path)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "ALFWorld's games are not installed; run: espalier install alfworld");
}

typedef struct {
    const esp_monitor *monitor;
    size_t games;
} census;

static bool is_game(void *context, const char *name) {
    (void)context;
    return esp_alf_is_game(name);
}

static esp_status count_game(void *context, const char *name, esp_str bytes, esp_error *err) {
    (void)name, (void)bytes;
    census *c = context;
    c->games++;
    return esp_check_stop(c->monitor, err);
}

static esp_status check_games(esp_arena *scratch, const esp_monitor *monitor, const char *path,
                              esp_error *err) {
    census c = {monitor};
    const esp_archive_visitor visitor = {is_game, count_game, &c, ALF_GAME_LIMIT};
    esp_str mapped;
    ESP_TRY(esp_file_map(scratch, path, &mapped, err));
    ESP_TRY(esp_zip_walk(scratch, mapped, &visitor, err));
    return c.games ? ESP_OK : esp_fail(err, ESP_ERR_INPUT, "the zip holds no " ALF_GAME);
}

static esp_status check(const void *monitor, const char *path, esp_error *err) {
    const esp_status status = ESP_WITH_ARENA(check_games, monitor, path, err);
    if (status == ESP_ERR_INPUT) esp_error_prefix(err, "what the server sent was discarded");
    return status;
}

static esp_status install(esp_arena *scratch, const char *folder, const char *path,
                          const esp_monitor *monitor, esp_error *err) {
    const char *lock = esp_format(scratch, "%s.lock", path), *mirror = esp_variable(MIRROR);
    ESP_NEED(lock);
    ESP_TRY(esp_folder_make(folder, err));
    ESP_TRY(esp_download_lock(scratch, lock, NAME, monitor, err));
    if (esp_exists(path)) return ESP_OK; /* the process that we waited for got it */
    esp_download download = {.monitor = monitor,
                             .url = mirror ? mirror : URL,
                             .name = NAME,
                             .size = MOST_BYTES,
                             .may_be_shorter = true,
                             .timeout = SILENT_SECONDS,
                             .may_retry = true,
                             .check = check,
                             .context = monitor};
    ESP_TRY(esp_http_new(scratch, monitor, &download.http, err));
    /* A mirror's URL may hold a password, so it is not shown. */
    esp_note(monitor, "Downloading ALFWorld's games (MIT licence) from %s", mirror ? MIRROR : URL);
    const esp_status status = esp_download_to(&download, path, err);
    if (!status || status == ESP_ERR_INTERRUPTED || status == ESP_ERR_MEMORY) return status;
    return esp_fail(err, status,
                    "%s%.300s. To get the games by hand, download " URL
                    " and give --env alfworld:" NAME,
                    mirror ? MIRROR ": " : "", err->message);
}

esp_status esp_alf_release_install(esp_arena *arena, const esp_monitor *monitor, const char **path,
                                   esp_error *err) {
    const char *folder;
    ESP_TRY(locate(arena, &folder, path, err));
    const bool was_there = esp_exists(*path);
    if (!was_there) ESP_TRY(ESP_WITH_ARENA(install, folder, *path, monitor, err));
    esp_note(monitor, "ALFWorld's games are %s; use --env alfworld:" ALF_INSTALLED,
             was_there ? "already installed" : "installed");
    return ESP_OK;
}
