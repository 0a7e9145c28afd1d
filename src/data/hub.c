/* Which of a repository's files make up a model, and when the cache may stand in for the Hub. */
#include "data/hub.h"

#include "base/json.h"
#include "data/hub_repo.h"
#include "data/model_files.h"

#define CONFIG "config.json"
#define GENERATION "generation_config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define TOKENIZER "tokenizer.json"
#define QUICK_CHECK 5.0 /* seconds that a cached model waits to hear of a newer commit */

static bool is_name(esp_str name) {
    for (size_t i = 0; i < name.len; i++) {
        char c = name.ptr[i];
        if (esp_is_alnum(c) || c == '_') continue;
        if ((c != '-' && c != '.') || i == 0 || i + 1 == name.len || name.ptr[i - 1] == c)
            return false;
    }
    return name.len >= 1 && name.len <= 96;
}

bool esp_hub_is_id(const char *name) {
    esp_str repo = {name, strcspn(name, "@")};
    if (name[repo.len] && !esp_hub_is_safe_path(esp_cstr(name + repo.len + 1))) return false;
    size_t slash = esp_str_find(repo, ESP_STR("/"), 0);
    if (slash == ESP_NOT_FOUND) return is_name(repo);
    return is_name(esp_str_slice(repo, 0, slash)) && is_name(esp_str_from(repo, slash + 1));
}

/* One walk over a commit's files: to see whether the cache has them, or to fetch those it lacks. */
typedef struct {
    esp_hub_repo *repo;
    const char *commit;
    bool may_fetch;
    bool is_adapter;
    esp_names missing; /* as the Hub said during this walk */
} snapshot;

static const char *snapshot_folder(esp_arena *arena, const snapshot *s) {
    return esp_format(arena, "%s/snapshots/%s", s->repo->folder, s->commit);
}

static esp_status want(snapshot *s, const char *name, bool *present, esp_error *err) {
    esp_hub_presence presence;
    ESP_TRY(esp_hub_look(s->repo, s->commit, name, &presence, err));
    *present = presence == ESP_HUB_PRESENT;
    if (presence != ESP_HUB_UNKNOWN || !s->may_fetch) return ESP_OK;
    esp_hub_file file;
    ESP_TRY(esp_hub_describe(s->repo, s->commit, name, &file, err));
    *present = file.exists;
    if (file.exists) return esp_hub_download(s->repo, &file, err);
    ESP_PUSH(s->repo->arena, s->missing, name);
    return ESP_OK;
}

static esp_status fail_uncached(const char *what, esp_error *err) {
    return esp_fail(err, ESP_ERR_INPUT,
                    "the cache lacks %s and HF_HUB_OFFLINE is set; unset it to download", what);
}

static esp_status need_shards(snapshot *s, esp_error *err) {
    esp_arena *arena = s->repo->arena;
    const char *folder = snapshot_folder(arena, s);
    const char *path = folder ? esp_path(arena, folder, INDEX) : NULL;
    ESP_NEED(path);
    json_object *index;
    ESP_TRY(esp_json_load(arena, path, &index, err));
    json_object *map = esp_json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || !json_object_object_length(map))
        return esp_fail(err, ESP_ERR_INPUT, "%s has no \"weight_map\"; use another revision", path);
    esp_str previous = {0};
    json_object_iter entry;
    json_object_object_foreachC(map, entry) {
        esp_str shard = esp_json_str(entry.val);
        if (!esp_str_ends(shard, ESP_STR(".safetensors")) || !esp_hub_is_safe_path(shard))
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s puts \"%.120s\" in no safetensors file of the repository; use "
                            "another revision",
                            path, entry.key);
        if (esp_str_equal(shard, previous)) continue;
        previous = shard;
        bool present;
        ESP_TRY(want(s, shard.ptr, &present, err));
        if (!present && !s->may_fetch) return fail_uncached(shard.ptr, err);
        if (!present)
            return esp_fail(err, ESP_ERR_INPUT,
                            "the repository lacks %s, which its index names; use another revision",
                            shard.ptr);
    }
    return ESP_OK;
}

static esp_status need_weights(snapshot *s, bool has_config, esp_error *err) {
    bool present = false;
    if (has_config) ESP_TRY(want(s, WEIGHTS, &present, err));
    if (present) return ESP_OK;
    if (has_config) ESP_TRY(want(s, INDEX, &present, err));
    if (present) return need_shards(s, err);
    ESP_TRY(want(s, ADAPTER_CONFIG, &s->is_adapter, err));
    if (s->is_adapter) ESP_TRY(want(s, ADAPTER_WEIGHTS, &present, err));
    if (present) return ESP_OK;
    if (!s->may_fetch) return fail_uncached(has_config ? "its weights" : "the model", err);
    if (!has_config && !s->is_adapter)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the repository has no " CONFIG "; name a transformers model or a PEFT "
                        "adapter");
    return esp_fail(err, ESP_ERR_INPUT,
                    "the repository has no safetensors weights; convert them with save_pretrained, "
                    "and give that folder");
}

static esp_status want_part(snapshot *s, esp_model_part part, esp_error *err) {
    bool is_first = true, present;
    for (const esp_model_file *file = esp_model_files; file->name; file++) {
        if (file->part != part || !file->is_read) continue;
        ESP_TRY(want(s, file->name, &present, err));
        if (part == ESP_FILE_POOLING && is_first && !present) break;
        is_first = false;
    }
    return ESP_OK;
}

/* How sentence-transformers pools an encoder. No other model is asked for that. */
static esp_status want_pooling(snapshot *s, esp_error *err) {
    esp_arena *arena = s->repo->arena;
    const char *folder = snapshot_folder(arena, s);
    const char *path = folder ? esp_path(arena, folder, CONFIG) : NULL;
    ESP_NEED(path);
    json_object *config;
    const esp_status status = esp_json_load(arena, path, &config, err);
    if (status) return status == ESP_ERR_INPUT ? ESP_OK : status; /* opening the model reports it */
    const esp_str type = esp_json_str(esp_json_get(config, "model_type"));
    return esp_str_equal(type, ESP_STR("bert")) ? want_part(s, ESP_FILE_POOLING, err) : ESP_OK;
}

/* The weights come last, so that a snapshot which has them is whole. */
static esp_status gather(snapshot *s, esp_error *err) {
    bool has_config, present;
    ESP_TRY(want(s, CONFIG, &has_config, err));
    ESP_TRY(want(s, GENERATION, &present, err));
    ESP_TRY(want_part(s, ESP_FILE_TEMPLATE, err));
    ESP_TRY(want_part(s, ESP_FILE_TOKENIZER, err));
    if (has_config) ESP_TRY(want_pooling(s, err));
    ESP_TRY(need_weights(s, has_config, err));
    if (s->may_fetch || s->is_adapter) return ESP_OK;
    /* Another client may have cached the weights alone. */
    esp_hub_presence tokenizer;
    ESP_TRY(esp_hub_look(s->repo, s->commit, TOKENIZER, &tokenizer, err));
    return tokenizer == ESP_HUB_UNKNOWN ? fail_uncached(TOKENIZER, err) : ESP_OK;
}

/* Asks which commit the revision stands for, through a file that the repository should have. */
static esp_status find_commit(esp_hub_repo *repo, bool expect_adapter, const char **commit,
                              esp_error *err) {
    const char *const probes[] = {expect_adapter ? ADAPTER_CONFIG : CONFIG,
                                  expect_adapter ? CONFIG : ADAPTER_CONFIG};
    for (size_t i = 0; i < ESP_COUNT(probes); i++) {
        esp_hub_file file;
        ESP_TRY(esp_hub_describe(repo, repo->revision, probes[i], &file, err));
        *commit = file.commit;
        if (*commit) return ESP_OK;
    }
    return esp_hub_fail_unknown(repo, err);
}

/* `cached` is a snapshot to fall back on, or NULL. With one, the Hub gets a single brief chance,
 * unless it turns out to have something newer. */
static esp_status update(snapshot *s, const snapshot *cached, esp_error *err) {
    esp_hub_repo *repo = s->repo;
    double patient_timeout = repo->head_timeout;
    repo->may_retry = !cached;
    if (cached) repo->head_timeout = ESP_MIN(patient_timeout, QUICK_CHECK);
    s->commit = repo->revision;
    if (!esp_hub_is_hex(s->commit, 40))
        ESP_TRY(find_commit(repo, cached && cached->is_adapter, &s->commit, err));
    if (cached && strcmp(cached->commit, s->commit) != 0) {
        repo->may_retry = true;
        repo->head_timeout = patient_timeout;
    }
    ESP_TRY(gather(s, err));
    /* Recorded only on success, so that a mirror which lacks a model cannot hide it for good. */
    for (size_t i = 0; i < s->missing.len; i++)
        ESP_TRY(esp_hub_mark_missing(repo, s->commit, s->missing.items[i], err));
    return esp_hub_ref_write(repo, s->commit, err);
}

static esp_status find_snapshot(esp_hub_repo *repo, snapshot *out, esp_error *err) {
    snapshot cached = {repo};
    ESP_TRY(esp_hub_ref_read(repo, &cached.commit, err));
    esp_error problem;
    esp_status status = cached.commit ? gather(&cached, &problem) : fail_uncached("it", &problem);
    bool is_cached = status == ESP_OK;
    if (!repo->is_offline && status != ESP_ERR_MEMORY) {
        *out = (snapshot){repo, .may_fetch = true};
        status = update(out, is_cached ? &cached : NULL, &problem);
        if (!status) return ESP_OK;
    }
    if (!is_cached || status == ESP_ERR_INTERRUPTED || status == ESP_ERR_MEMORY) {
        *err = problem;
        return status;
    }
    if (status) esp_warn(repo->monitor, "using the cached %s: %s", repo->name, problem.message);
    *out = cached;
    return ESP_OK;
}

static esp_status find_model(esp_arena *scratch, const char *id, const esp_monitor *monitor,
                             esp_arena *arena, const char **folder, esp_error *err) {
    size_t at = strcspn(id, "@");
    const char *name = esp_strdup(scratch, (esp_str){id, at});
    ESP_NEED(name);
    esp_hub_repo repo;
    ESP_TRY(esp_hub_repo_open(scratch, ESP_HUB_MODEL, name, id[at] ? id + at + 1 : "main", monitor,
                              &repo, err));
    snapshot found;
    ESP_TRY(find_snapshot(&repo, &found, err));
    ESP_NEED(*folder = snapshot_folder(arena, &found));
    return ESP_OK;
}

esp_status esp_hub_model(esp_arena *arena, const char *id, const esp_monitor *monitor,
                         const char **folder, esp_error *err) {
    if (!esp_hub_is_id(id))
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"%.200s\" is no Hub id; write OWNER/NAME, or OWNER/NAME@REVISION", id);
    esp_arena *scratch = esp_arena_new();
    ESP_NEED(scratch);
    esp_status status = find_model(scratch, id, monitor, arena, folder, err);
    esp_arena_free(scratch);
    if (status && status != ESP_ERR_INTERRUPTED) esp_error_prefix(err, "%s", id);
    return status;
}
