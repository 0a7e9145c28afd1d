/* The settings and the cache layout that huggingface_hub uses:
 *
 *   CACHE/models--owner--name/refs/REVISION          the commit
 *                             blobs/ETAG             the bytes
 *                             snapshots/COMMIT/FILE  a relative link to a blob
 *                             .no_exist/COMMIT/FILE  empty: the commit has no such file
 *   CACHE/.locks/models--owner--name/ETAG.lock */
#include "data/download.h"
#include "data/hub_repo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

bool esp_hub_is_safe_path(esp_str path) {
    for (size_t start = 0, i = 0; i <= path.len; i++) {
        if (i < path.len && (unsigned char)path.ptr[i] < ' ') return false;
        if (i < path.len && path.ptr[i] != '/') continue;
        if (esp_str_starts(ESP_STR(".."), esp_str_slice(path, start, i))) return false;
        start = i + 1;
    }
    return true;
}

bool esp_hub_is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

static bool variable_is_true(const char *name) {
    static const char *const words[] = {"1", "on", "true", "yes"};
    const char *value = esp_variable(name);
    for (size_t i = 0; value && i < ESP_COUNT(words); i++)
        if (esp_caseless_same(value, words[i])) return true;
    return false;
}

static esp_status read_seconds(const char *name, double *out, esp_error *err) {
    const char *value = esp_variable(name);
    if (!value) return ESP_OK;
    char *end;
    *out = strtod(value, &end);
    if (*out > 0 && !*end) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s must be a number of seconds, not \"%.40s\"", name,
                    value);
}

/* As Python's expanduser and expandvars do, since a value may come from a file that no shell read.
 */
static esp_status expand(esp_arena *arena, const char *text, const char **out, esp_error *err) {
    esp_buf b = {arena};
    if (*text == '~' && (!text[1] || text[1] == '/') && esp_variable("HOME")) {
        esp_buf_text(&b, esp_variable("HOME"));
        text++;
    }
    while (*text) {
        const bool is_braced = text[0] == '$' && text[1] == '{';
        const char *start = text + 1 + is_braced;
        const size_t len = *text == '$' ? strspn(start, NAME_LETTERS) : 0;
        const char *name = len ? esp_strdup(arena, (esp_str){start, len}) : "";
        ESP_NEED(name);
        const char *value = len && (!is_braced || start[len] == '}') ? getenv(name) : NULL;
        esp_buf_add(&b, value ? esp_cstr(value) : (esp_str){text, 1});
        text = value ? start + len + is_braced : text + 1;
    }
    esp_str path;
    ESP_TRY(esp_buf_finish(&b, &path, err));
    *out = path.ptr;
    return ESP_OK;
}

/* The path in a variable, or else PARENT/CHILD; NULL if there is no parent either. */
static esp_status read_path(esp_arena *arena, const char *name, const char *parent,
                            const char *child, const char **out, esp_error *err) {
    *out = esp_variable(name);
    if (*out) return expand(arena, *out, out, err);
    if (parent) ESP_NEED(*out = esp_path(arena, parent, child));
    return ESP_OK;
}

/* The name of a variable, or its older name if it is unset. */
static const char *either(const char *name, const char *older) {
    return esp_variable(name) ? name : older;
}

static esp_status read_token(esp_hub_repo *repo, const char *home, esp_error *err) {
    const char *path;
    if (variable_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return ESP_OK;
    ESP_TRY(read_path(repo->arena, "HF_TOKEN_PATH", home, "token", &path, err));
    esp_str token =
        esp_str_trim(esp_cstr(esp_variable(either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"))));
    if (!token.len && path && access(path, R_OK) == 0)
        ESP_TRY(esp_file_read(repo->arena, path, 1 << 20, &token, err));
    token = esp_str_trim(token);
    if (token.len) ESP_NEED(repo->token = esp_strdup(repo->arena, token));
    return ESP_OK;
}

esp_status esp_hub_repo_open(esp_arena *arena, esp_hub_kind kind, const char *name,
                             const char *revision, const esp_monitor *monitor, esp_hub_repo *out,
                             esp_error *err) {
    *out =
        (esp_hub_repo){arena, monitor, kind, name, revision, .head_timeout = 10, .get_timeout = 30};
    const char *caches, *home, *cache;
    ESP_TRY(read_path(arena, "XDG_CACHE_HOME", esp_variable("HOME"), ".cache", &caches, err));
    ESP_TRY(read_path(arena, "HF_HOME", caches, "huggingface", &home, err));
    ESP_TRY(read_path(arena, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub", &cache,
                      err));
    if (!cache) return esp_fail(err, ESP_ERR_INPUT, "downloads have no cache folder; set HF_HOME");
    out->cache = cache;
    int owner_len = (int)strcspn(name, "/");
    const char *flat = name[owner_len]
                           ? esp_format(arena, "%.*s--%s", owner_len, name, name + owner_len + 1)
                           : name;
    ESP_NEED(flat);
    ESP_NEED(out->folder = esp_format(arena, "%s/%s--%s", cache, esp_hub_shelf(out), flat));
    ESP_NEED(out->locks = esp_format(arena, "%s/.locks/%s--%s", cache, esp_hub_shelf(out), flat));

    esp_str endpoint = esp_cstr(esp_variable("HF_ENDPOINT"));
    while (esp_str_ends(endpoint, ESP_STR("/"))) endpoint.len--;
    if (!endpoint.len) endpoint = ESP_STR("https://huggingface.co");
    if (!esp_str_starts(endpoint, ESP_STR("https://")) &&
        !esp_str_starts(endpoint, ESP_STR("http://")))
        return esp_fail(err, ESP_ERR_INPUT, "HF_ENDPOINT must start with https:// or http://");
    ESP_NEED(out->endpoint = esp_strdup(arena, endpoint));
    out->is_offline = variable_is_true(either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    out->avoids_links = variable_is_true("HF_HUB_DISABLE_SYMLINKS");
    ESP_TRY(read_seconds("HF_HUB_ETAG_TIMEOUT", &out->head_timeout, err));
    ESP_TRY(read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", &out->get_timeout, err));
    return read_token(out, home, err);
}

/* Makes the folders that lead to `path`, which is NULL if building it ran out of memory. */
static esp_status make_parent(esp_arena *arena, const char *path, esp_error *err) {
    ESP_NEED(path);
    const char *parent =
        esp_strdup(arena, (esp_str){path, esp_str_find_last(esp_cstr(path), ESP_STR("/"))});
    ESP_NEED(parent);
    return esp_folder_make(parent, err);
}

esp_status esp_hub_lock(const esp_hub_repo *repo, const char *name, esp_arena *arena,
                        esp_error *err) {
    const char *path = esp_format(arena, "%s/%s.lock", repo->locks, name);
    ESP_TRY(make_parent(arena, path, err));
    return esp_download_lock(arena, path, repo->name, repo->monitor, err);
}

esp_status esp_hub_tag_cache(const esp_hub_repo *repo, esp_error *err) {
    const char *path = esp_path(repo->arena, repo->cache, "CACHEDIR.TAG");
    ESP_NEED(path);
    if (!esp_exists(path)) /* the cache works without it */
        esp_file_write(path, ESP_STR("Signature: 8a477f597d28d172789f06886806bc55\n"), err);
    return ESP_OK;
}

static const char *ref_path(const esp_hub_repo *repo) {
    return esp_format(repo->arena, "%s/refs/%s", repo->folder, repo->revision);
}

esp_status esp_hub_ref_read(const esp_hub_repo *repo, const char **commit, esp_error *err) {
    *commit = repo->revision;
    if (esp_hub_is_hex(*commit, 40)) return ESP_OK;
    *commit = NULL;
    const char *path = ref_path(repo);
    ESP_NEED(path);
    if (!esp_exists(path)) return ESP_OK;
    esp_str text;
    ESP_TRY(esp_file_read(repo->arena, path, 1 << 20, &text, err));
    const char *found = esp_strdup(repo->arena, esp_str_trim(text));
    ESP_NEED(found);
    if (esp_hub_is_hex(found, 40)) *commit = found;
    return ESP_OK;
}

esp_status esp_hub_ref_write(const esp_hub_repo *repo, const char *commit, esp_error *err) {
    const char *old, *path = ref_path(repo);
    ESP_TRY(esp_hub_ref_read(repo, &old, err));
    if (old && !strcmp(old, commit)) return ESP_OK;
    ESP_TRY(make_parent(repo->arena, path, err));
    esp_arena *held;
    ESP_TRY(esp_arena_child(repo->arena, &held, err));
    esp_status status = esp_hub_lock(repo, "refs", held, err);
    if (!status) status = esp_file_write(path, esp_cstr(commit), err);
    esp_arena_clear(held);
    return status;
}

static const char *entry_path(const esp_hub_repo *repo, const char *kind, const char *commit,
                              const char *name) {
    return esp_format(repo->arena, "%s/%s/%s/%s", repo->folder, kind, commit, name);
}

esp_status esp_hub_look(const esp_hub_repo *repo, const char *commit, const char *name,
                        esp_hub_presence *out, esp_error *err) {
    const char *link = entry_path(repo, "snapshots", commit, name);
    const char *mark = entry_path(repo, ".no_exist", commit, name);
    ESP_NEED(link && mark);
    *out = esp_exists(link)   ? ESP_HUB_PRESENT
           : esp_exists(mark) ? ESP_HUB_MISSING
                              : ESP_HUB_UNKNOWN;
    return ESP_OK;
}

esp_status esp_hub_mark_missing(const esp_hub_repo *repo, const char *commit, const char *name,
                                esp_error *err) {
    const char *path = entry_path(repo, ".no_exist", commit, name);
    ESP_TRY(make_parent(repo->arena, path, err));
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) return esp_fail_errno(err, "write", path);
    close(fd);
    return ESP_OK;
}

esp_status esp_hub_link(const esp_hub_repo *repo, const esp_hub_file *file, esp_error *err) {
    const char *path = entry_path(repo, "snapshots", file->commit, file->name);
    ESP_TRY(make_parent(repo->arena, path, err));
    if (esp_exists(path)) return ESP_OK;
    esp_buf up = {repo->arena};
    for (const char *c = file->name; *c; c++)
        if (*c == '/') esp_buf_text(&up, "../");
    esp_buf_printf(&up, "../../blobs/%s", file->etag);
    esp_str target;
    ESP_TRY(esp_buf_finish(&up, &target, err));
    unlink(path); /* a link whose blob is gone */
    if (!repo->avoids_links) {
        if (symlink(target.ptr, path) == 0 || errno == EEXIST) return ESP_OK;
        if (errno != EPERM && errno != ENOTSUP) return esp_fail_errno(err, "write", path);
    }
    /* Without links, the snapshot holds the file itself. */
    const char *blob = esp_format(repo->arena, "%s/blobs/%s", repo->folder, file->etag);
    ESP_NEED(blob);
    return rename(blob, path) ? esp_fail_errno(err, "write", path) : ESP_OK;
}
