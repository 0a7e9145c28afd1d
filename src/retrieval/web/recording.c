/* A file is one line of JSON, and then the body as it came. Its name is the URL's SHA-256. */
#include "retrieval/web/recording.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"

enum { VERSION = 1 };

static esp_status path_of(esp_arena *arena, const char *folder, const char *url, const char **out,
                          esp_error *err) {
    esp_hash *hash;
    ESP_TRY(esp_hash_new(arena, ESP_SHA256, &hash, err));
    esp_hash_add(hash, esp_cstr(url));
    const esp_digest digest = esp_hash_finish(hash);
    ESP_NEED(*out = esp_format(arena, "%s/%s.reply", folder, digest.hex));
    return ESP_OK;
}

/* A file that could not be kept must end the work, which ESP_ERR_IO would not. */
static esp_status as_final(esp_status status) {
    return status == ESP_ERR_IO ? ESP_ERR_INPUT : status;
}

esp_status esp_recording_put(esp_arena *scratch, const char *folder, const char *url,
                             const esp_web_reply *reply, esp_error *err) {
    esp_buf b = {scratch};
    esp_put_open(&b, NULL, '{');
    esp_put_int(&b, "version", VERSION);
    esp_put_text(&b, "url", url);
    esp_put_int(&b, "code", reply->code);
    esp_put_text(&b, "failure", reply->failure);
    esp_put_text(&b, "type", reply->type);
    esp_put_text(&b, "location", reply->location);
    esp_put_bool(&b, "cut", reply->is_cut);
    esp_put_int(&b, "bytes", (int64_t)reply->body.len);
    esp_put_close(&b, '}');
    esp_buf_char(&b, '\n');
    esp_buf_add(&b, reply->body);
    esp_str file;
    const char *path;
    ESP_TRY(esp_buf_finish(&b, &file, err));
    ESP_TRY(path_of(scratch, folder, url, &path, err));
    return as_final(esp_file_write(path, file, err));
}

static esp_status parse(esp_arena *arena, esp_str file, esp_web_reply *out, esp_error *err) {
    const size_t end = esp_str_find(file, ESP_STR("\n"), 0);
    if (end == ESP_NOT_FOUND) return esp_fail(err, ESP_ERR_INPUT, "it has no first line");
    json_object *head;
    int64_t version = 0, code = 0, bytes = -1;
    ESP_TRY(esp_json_parse(arena, esp_str_slice(file, 0, end), &head, err));
    ESP_TRY(esp_json_int(head, "version", 0, INT32_MAX, &version, err));
    if (version != VERSION)
        return esp_fail(err, ESP_ERR_INPUT, "its format is version %d, and this program reads %d",
                        (int)version, VERSION);
    ESP_TRY(esp_json_int(head, "code", 0, 999, &code, err));
    ESP_TRY(esp_json_int(head, "bytes", 0, INT64_MAX, &bytes, err));
    *out = (esp_web_reply){(int)code,
                           esp_json_str(esp_json_get(head, "failure")).ptr,
                           esp_json_str(esp_json_get(head, "type")).ptr,
                           esp_json_str(esp_json_get(head, "location")).ptr,
                           esp_str_from(file, end + 1),
                           .is_stored = true};
    if (bytes != (int64_t)out->body.len || (!code && !out->failure))
        return esp_fail(err, ESP_ERR_INPUT, "it is not whole");
    return esp_json_bool(head, "cut", &out->is_cut, err);
}

esp_status esp_recording_get(esp_arena *arena, const char *folder, const char *url,
                             esp_web_reply *out, esp_error *err) {
    const char *path;
    esp_str file;
    *out = (esp_web_reply){0};
    ESP_TRY(path_of(arena, folder, url, &path, err));
    if (!esp_exists(path)) return ESP_OK;
    ESP_TRY(as_final(esp_file_read(arena, path, (size_t)2 << 30, &file, err)));
    ESP_TRY_AT(parse(arena, file, out, err), err, "remove %s and record it again", path);
    return ESP_OK;
}
