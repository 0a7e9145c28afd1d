#include "env/alfworld/library.h"

#include "data/archive.h"
#include "env/alfworld/release.h"

#include <stdlib.h>

enum { MOST_DEPTH = 4, MOST_GAMES = 50000 };

typedef struct {
    esp_arena *arena;
    const esp_monitor *monitor;
    alf_library *library;
    alf_shelf *shelf;
    const alf_entry *first, *stranger;
    const char *within; /* if set, an archive's games count only under a folder of this name */
    bool found;         /* there was such a game */
} reader;

bool esp_alf_is_game(const char *path) {
    return !strcmp(path, ALF_GAME) || esp_str_ends(esp_cstr(path), ESP_STR("/" ALF_GAME));
}

static bool is_zip(const char *path) {
    return esp_str_ends(esp_cstr(path), ESP_STR(".zip")) && !esp_is_folder(path);
}

static esp_str name_of(const char *path) {
    const char *end = strrchr(path, '/'), *start = end;
    if (!end) return esp_cstr(path);
    for (int slashes = 0; start > path && (start[-1] != '/' || ++slashes < 2);) start--;
    return (esp_str){start, (size_t)(end - start)};
}

static esp_status add_game(esp_arena *scratch, reader *r, const char *path, esp_str text,
                           esp_error *err) {
    const esp_str name = name_of(path);
    /* ALFWorld leaves these tasks out, whatever their files say. */
    if (esp_str_starts(name, ESP_STR("pick_and_place_with_movable_recep-")) ||
        esp_str_find(name, ESP_STR("Sliced-"), 0) != ESP_NOT_FOUND)
        return ESP_OK;
    ESP_TRY(esp_check_stop(r->monitor, err));
    alf_entry entry, *kept;
    esp_hash *hash;
    ESP_TRY_AT(esp_alf_load(r->arena, text, &r->library->types, &entry.file, err), err, "%s", path);
    if (!entry.file.solvable) return ESP_OK;
    if (r->shelf->len == MOST_GAMES)
        return esp_fail(err, ESP_ERR_INPUT, "a split may have %d games; remove some", MOST_GAMES);
    ESP_TRY(esp_hash_new(scratch, ESP_SHA256, &hash, err));
    esp_hash_add(hash, text);
    entry.digest = esp_hash_finish(hash);
    ESP_NEED(entry.name = esp_strdup(r->arena, name));
    ESP_NEED(kept = esp_arena_copy(r->arena, &entry, 1, sizeof entry));
    ESP_PUSH(r->arena, *r->shelf, kept);
    if (!r->first) r->first = kept;
    if (!r->stranger && !entry.file.familiar) r->stranger = kept;
    if (entry.file.start.scene->moves == r->first->file.start.scene->moves) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s and %s differ in dialect (\"put\" and \"move\"); use one release's games",
                    path, r->first->name);
}

static bool is_under(const char *path, const char *folder) {
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1)
        if (esp_str_equal((esp_str){path, (size_t)(slash - path)}, esp_cstr(folder))) return true;
    return false;
}

static bool wants_member(void *context, const char *name) {
    const reader *r = context;
    return esp_alf_is_game(name) && (!r->within || is_under(name, r->within));
}

static esp_status add_member(void *context, const char *name, esp_str bytes, esp_error *err) {
    ((reader *)context)->found = true;
    return ESP_WITH_ARENA(add_game, context, name, bytes, err);
}

static esp_status add_path(esp_arena *scratch, reader *r, const char *path, int depth,
                           esp_error *err) {
    if (!esp_is_folder(path)) {
        const esp_archive_visitor visitor = {wants_member, add_member, r, ALF_GAME_LIMIT};
        if (is_zip(path) || esp_str_ends(esp_cstr(path), ESP_STR(".tar.xz")))
            return esp_archive_walk(path, &visitor, err);
        esp_str text;
        ESP_TRY(esp_file_read(scratch, path, ALF_GAME_LIMIT, &text, err));
        return add_game(scratch, r, path, text, err);
    }
    esp_names names;
    ESP_TRY(esp_folder_list(scratch, path, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        const char *inner = esp_path(scratch, path, names.items[i]);
        ESP_NEED(inner);
        if (esp_is_folder(inner) ? depth < MOST_DEPTH : !strcmp(names.items[i], ALF_GAME))
            ESP_TRY(ESP_WITH_ARENA(add_path, r, inner, depth + 1, err));
    }
    return ESP_OK;
}

static int by_name(const void *a, const void *b) {
    const alf_entry *x = *(const alf_entry *const *)a, *y = *(const alf_entry *const *)b;
    const int order = strcmp(x->name, y->name);
    return order ? order : strcmp(x->digest.hex, y->digest.hex);
}

static esp_status fill(reader *r, esp_split split, const char *path, esp_error *err) {
    r->shelf = &r->library->splits[split];
    r->found = false;
    ESP_TRY(ESP_WITH_ARENA(add_path, r, path, 0, err));
    if (r->within && !r->found) return ESP_OK;
    if (!r->shelf->len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has no solvable " ALF_GAME "; give the folder that holds ALFWorld's "
                        "valid_unseen (see docs/alfworld.md)",
                        path);
    qsort((void *)r->shelf->items, r->shelf->len, sizeof(const alf_entry *), by_name);
    return ESP_OK;
}

static esp_status check_unseen(const alf_shelf *seen, const alf_shelf *unseen, esp_error *err) {
    for (size_t i = 0; i < seen->len; i++)
        for (size_t k = 0; k < unseen->len; k++)
            if (seen->items[i]->file.room == unseen->items[k]->file.room)
                return esp_fail(err, ESP_ERR_INPUT,
                                "%s is in the room of the test game %s; remove one of them",
                                seen->items[i]->name, unseen->items[k]->name);
    return ESP_OK;
}

/* Leaves the split empty if `path` does not have it. */
static esp_status fill_if_there(reader *r, esp_split split, const char *path, esp_error *err) {
    static const char *const folders[] = {"train", "valid_seen", "valid_unseen"};
    /* Archives come first, since a folder beside one may be only partly unpacked. */
    static const char *const endings[] = {".tar.xz", ".zip", ""};
    if (is_zip(path)) {
        r->within = folders[split];
        const esp_status status = fill(r, split, path, err);
        r->within = NULL;
        return status;
    }
    for (size_t i = 0; i < ESP_COUNT(endings); i++) {
        const char *source = esp_format(r->arena, "%s%s", folders[split], endings[i]);
        ESP_NEED(source && (source = esp_path(r->arena, path, source)));
        if (esp_exists(source)) return fill(r, split, source, err);
    }
    return ESP_OK;
}

static esp_status fill_all(reader *r, const char *path, esp_error *err) {
    for (esp_split split = 0; split <= ESP_SPLIT_TEST; split++)
        ESP_TRY(fill_if_there(r, split, path, err));
    return r->first ? ESP_OK : fill(r, ESP_SPLIT_TEST, path, err);
}

esp_status esp_alf_library_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                                alf_library *out, esp_error *err) {
    const bool installed = !strcmp(path, ALF_INSTALLED);
    if (installed) ESP_TRY(esp_alf_release_find(arena, &path, err));
    reader r = {arena, monitor, out};
    const esp_status status = fill_all(&r, path, err);
    /* `install` does nothing while the file is there. */
    if (installed && status == ESP_ERR_INPUT)
        return esp_fail(err, status,
                        "%.430s. To replace the zip, delete it and run: espalier install alfworld",
                        err->message);
    ESP_TRY(status);
    for (esp_split split = 0; split < ESP_SPLIT_TEST; split++)
        ESP_TRY_AT(check_unseen(&out->splits[split], &out->splits[ESP_SPLIT_TEST], err), err, "%s",
                   path);
    if (r.stranger)
        esp_warn(monitor,
                 "%s has a domain or grammar of no known ALFWorld release; it is played "
                 "by the usual rules",
                 r.stranger->name);
    out->version = r.first && r.first->file.start.scene->moves ? "move dialect" : "put dialect";
    return ESP_OK;
}
