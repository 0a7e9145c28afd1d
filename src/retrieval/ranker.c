#include "retrieval/ranker.h"

#include "base/top.h"
#include "model/sigmoid.h"

enum { HIDDEN = 32 };

esp_status esp_ranker_new(esp_arena *arena, esp_device *dev, esp_rng rng, esp_ranker **out,
                          esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    esp_ranker *r = *out;
    r->params = (esp_params){arena, dev, .trainable = true};
    ESP_TRY(esp_mlp_declare(&r->params, "ranker", (int64_t[]){ESP_RANK_FEATURES, HIDDEN, 1}, 2,
                            &r->network, err));
    ESP_TRY(esp_params_allocate(&r->params, err));
    ESP_TRY(esp_mlp_fill(&r->network, rng, err));
    esp_params_refresh(&r->params);
    return ESP_OK;
}

void esp_ranker_standardise(esp_ranker *r, const esp_rank_features *rows, size_t count) {
    for (int f = 0; f < ESP_RANK_FEATURES; f++) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < count; i++) mean += rows[i].of[f] / (double)count;
        for (size_t i = 0; i < count; i++) variance += pow(rows[i].of[f] - mean, 2) / (double)count;
        r->means.of[f] = (float)mean;
        r->deviations.of[f] = variance > 1e-14 ? (float)sqrt(variance) : 0;
    }
}

esp_view esp_ranker_score(const esp_ranker *r, esp_tape *tape, const esp_rank_features *rows,
                          size_t count) {
    esp_rank_features *x = esp_tape_alloc(tape, count, sizeof *x);
    if (!x) return (esp_view){0};
    for (size_t i = 0; i < count; i++)
        for (int f = 0; f < ESP_RANK_FEATURES; f++)
            if (r->deviations.of[f] > 0)
                x[i].of[f] = (rows[i].of[f] - r->means.of[f]) / r->deviations.of[f];
    const esp_var input = esp_tape_input(tape, (const float *)x, (int64_t)count, ESP_RANK_FEATURES);
    return esp_tape_view(tape, esp_mlp_apply(&r->network, tape, input));
}

double esp_ranker_loss(const float *scores, const float *grades, size_t count, double weight,
                       float *grad) {
    const double lse = esp_log_sum_exp(scores, count);
    double total = 0, loss = 0;
    for (size_t i = 0; i < count; i++) total += grades[i];
    for (size_t i = 0; i < count; i++) {
        const double s = scores[i], relevant = grades[i] > 0;
        double slope = (esp_sigmoid(s) - relevant) / (double)count;
        loss += esp_softplus(relevant > 0 ? -s : s) / (double)count;
        if (total > 0) {
            loss += grades[i] / total * (lse - s);
            slope += exp(s - lse) - grades[i] / total;
        }
        grad[i] += (float)(weight * slope);
    }
    return loss;
}

void esp_ranker_put(const esp_ranker *r, esp_buf *out) {
    esp_put_floats(out, "means", r->means.of, ESP_RANK_FEATURES);
    esp_put_floats(out, "deviations", r->deviations.of, ESP_RANK_FEATURES);
}

static esp_status get_row(const json_object *object, const char *key, esp_rank_features *out,
                          esp_error *err) {
    const json_object *list = esp_json_get(object, key);
    bool sound = esp_json_len(list) == ESP_RANK_FEATURES;
    for (size_t f = 0; sound && f < ESP_RANK_FEATURES; f++) {
        const json_object *item = json_object_array_get_idx(list, f);
        out->of[f] = (float)json_object_get_double(item);
        sound = esp_json_is_number(item) && isfinite(out->of[f]);
    }
    if (sound) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be %d numbers; train the ranker again", key,
                    ESP_RANK_FEATURES);
}

esp_status esp_ranker_get(esp_ranker *r, const json_object *object, esp_error *err) {
    ESP_TRY(get_row(object, "means", &r->means, err));
    return get_row(object, "deviations", &r->deviations, err);
}

esp_status esp_authority_load(esp_arena *arena, const char *path, json_object **out,
                              esp_error *err) {
    ESP_TRY(esp_json_load(arena, path, out, err));
    json_object_object_foreach(*out, host, value) {
        const double trust = json_object_get_double(value);
        if (!esp_json_is_number(value) || !(trust >= 0 && trust <= 1))
            return esp_fail(err, ESP_ERR_INPUT, "%s: give \"%.100s\" a number from 0 to 1", path,
                            host);
    }
    return ESP_OK;
}

static esp_str host_of(esp_str url) {
    const size_t scheme = esp_str_find(url, ESP_STR("://"), 0);
    if (scheme == ESP_NOT_FOUND) return (esp_str){0};
    esp_str host = {url.ptr + scheme + 3, 0};
    for (const char *c = host.ptr; c < url.ptr + url.len && !strchr("/?#\\", *c); c++)
        host = *c == '@' ? (esp_str){c + 1, 0} : (esp_str){host.ptr, host.len + 1};
    host.len = ESP_MIN(esp_str_find(host, ESP_STR(":"), 0), host.len);
    host.len -= esp_str_ends(host, ESP_STR("."));
    return host;
}

double esp_authority(json_object *table, esp_str url) {
    const esp_str host = host_of(url);
    double trust = 0.5;
    size_t longest = 0;
    if (!table) return trust;
    json_object_object_foreach(table, key, value) {
        const esp_str end = esp_cstr(key + (*key == '.'));
        if (end.len <= longest || end.len > host.len) continue;
        const char *tail = host.ptr + host.len - end.len;
        if (!esp_caseless_equal((esp_str){tail, end.len}, end) ||
            (tail > host.ptr && tail[-1] != '.'))
            continue;
        longest = end.len;
        trust = json_object_get_double(value);
    }
    return trust;
}
