#include "env/worker/replies.h"

#include <math.h>

static esp_status require(const json_object *reply, const char *key, esp_error *err) {
    if (esp_json_get(reply, key)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" is missing or null", key);
}

esp_status esp_reply_text(const json_object *reply, const char *key, esp_str *out, esp_error *err) {
    ESP_TRY(require(reply, key, err));
    return esp_json_text(reply, key, out, err);
}

esp_status esp_reply_names(const json_object *reply, const char *key, esp_arena *arena,
                           esp_names *out, esp_error *err) {
    *out = (esp_names){0};
    ESP_TRY(require(reply, key, err));
    const json_object *list = esp_json_get(reply, key);
    bool ok = json_object_is_type(list, json_type_array);
    for (size_t i = 0; ok && i < esp_json_len(list); i++) {
        esp_str name = esp_json_str(json_object_array_get_idx(list, i));
        ok = name.ptr && strlen(name.ptr) == name.len;
        ESP_PUSH(arena, *out, name.ptr);
    }
    return ok ? ESP_OK : esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list of texts", key);
}

esp_status esp_reply_each(const json_object *reply, const char *key, size_t roles, esp_str *out,
                          esp_error *err) {
    const json_object *list = esp_json_get(reply, key);
    bool ok = esp_json_len(list) == roles;
    for (size_t i = 0; ok && i < roles; i++)
        ok = (out[i] = esp_json_str(json_object_array_get_idx(list, i))).ptr;
    if (ok) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must list a text for each of the %zu roles", key,
                    roles);
}

static esp_status read_prompts(const json_object *reply, size_t roles, esp_arena *arena,
                               const esp_str **out, esp_error *err) {
    esp_str *prompts;
    ESP_ALLOC(arena, prompts, roles);
    *out = prompts;
    return esp_reply_each(reply, "prompts", roles, prompts, err);
}

static esp_status read_first_sight(const json_object *reply, esp_arena *arena, esp_reset_reply *out,
                                   esp_error *err) {
    if (!esp_json_get(reply, "prompts"))
        return esp_reply_text(reply, "observation", &out->opening.observation, err);
    out->roles = esp_json_len(esp_json_get(reply, "prompts"));
    if (!out->roles || out->roles > ESP_MOST_ROLES)
        return esp_fail(err, ESP_ERR_INPUT, "\"prompts\" must list from 1 to %d texts",
                        ESP_MOST_ROLES);
    return read_prompts(reply, out->roles, arena, &out->opening.prompts, err);
}

esp_status esp_reply_reset(const json_object *reply, esp_arena *arena, esp_reset_reply *out,
                           esp_error *err) {
    *out = (esp_reset_reply){0};
    ESP_TRY(read_first_sight(reply, arena, out, err));
    ESP_TRY(esp_json_text(reply, "instructions", &out->opening.instructions, err));
    ESP_TRY(esp_json_text(reply, "goal", &out->opening.goal, err));
    ESP_TRY(esp_json_text(reply, "difficulty", &out->opening.difficulty, err));
    ESP_TRY(esp_json_text(reply, "version", &out->version, err));
    esp_names supports = {0};
    if (esp_json_get(reply, "supports"))
        ESP_TRY(esp_reply_names(reply, "supports", arena, &supports, err));
    for (size_t i = 0; i < supports.len; i++) {
        const esp_str name = esp_cstr(supports.items[i]);
        out->has_expert |= esp_str_equal(name, ESP_STR("expert"));
        out->has_actions |= esp_str_equal(name, ESP_STR("actions"));
        out->has_snapshot |= esp_str_equal(name, ESP_STR("snapshot"));
    }
    return esp_json_int(reply, "tasks", 1, INT64_C(1) << 53, &out->tasks, err);
}

static esp_status read_outcome(const json_object *reply, esp_step *out, esp_error *err) {
    *out = (esp_step){0};
    bool done = false, truncated = false, valid = true;
    ESP_TRY(require(reply, "reward", err));
    ESP_TRY(esp_json_real(reply, "reward", &out->reward, err));
    ESP_TRY(require(reply, "done", err));
    ESP_TRY(esp_json_bool(reply, "done", &done, err));
    ESP_TRY(esp_json_bool(reply, "truncated", &truncated, err));
    ESP_TRY(esp_json_bool(reply, "valid", &valid, err));
    out->rejected = !valid;
    out->state = truncated ? ESP_TRUNCATED : done ? ESP_TERMINATED : ESP_RUNNING;
    return ESP_OK;
}

static esp_status read_progress(const json_object *reply, esp_step *out, esp_error *err) {
    ESP_TRY(esp_json_real(reply, "progress", &out->progress, err));
    if (out->progress >= 0 && out->progress <= 1) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"progress\" must be from 0 to 1, not %g", out->progress);
}

esp_status esp_reply_step(const json_object *reply, esp_totals *totals, esp_step *out,
                          esp_error *err) {
    esp_str observation = {0};
    ESP_TRY(esp_reply_text(reply, "observation", &observation, err));
    ESP_TRY(read_outcome(reply, out, err));
    out->observation = observation;
    totals->reward += out->reward;
    out->success = out->state == ESP_TERMINATED && totals->reward > 0;
    ESP_TRY(esp_json_bool(reply, "success", &out->success, err));
    out->progress = out->success ? 1 : totals->progress;
    ESP_TRY(read_progress(reply, out, err));
    totals->progress = out->progress;
    return ESP_OK;
}

esp_status esp_reply_joint_step(const json_object *reply, size_t roles, esp_arena *arena,
                                esp_step *out, esp_error *err) {
    ESP_TRY(read_outcome(reply, out, err));
    out->progress = fmin(fmax(out->reward, 0), 1);
    ESP_TRY(read_progress(reply, out, err));
    out->success = out->progress == 1;
    ESP_TRY(esp_json_bool(reply, "success", &out->success, err));
    return out->state == ESP_RUNNING ? read_prompts(reply, roles, arena, &out->prompts, err)
                                     : ESP_OK;
}
