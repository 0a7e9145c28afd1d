#include "retrieval/files.h"

#include "base/encoding.h"
#include "retrieval/html.h"
#include "retrieval/markdown.h"
#include "retrieval/sentences.h"

#include <sys/stat.h>

enum { LARGEST_FILE = 16 << 20, LONGEST_TITLE = 200, NAMED_IN_A_NOTE = 5 };
typedef enum { OTHER, PLAIN, MARKDOWN, HTML } file_kind;

static const char *name_of(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static file_kind kind_of(const char *path) {
    static const struct {
        const char *ending;
        file_kind kind;
    } known[] = {{".txt", PLAIN},   {".text", PLAIN},        {".rst", PLAIN},
                 {".md", MARKDOWN}, {".markdown", MARKDOWN}, {".mdx", MARKDOWN},
                 {".html", HTML},   {".htm", HTML},          {".xhtml", HTML}};
    const char *ending = strrchr(name_of(path), '.');
    for (size_t i = 0; ending && i < ESP_COUNT(known); i++)
        if (esp_caseless_same(ending, known[i].ending)) return known[i].kind;
    return ending ? OTHER : PLAIN;
}

typedef struct {
    esp_arena *arena;
    const char *root;
    const esp_monitor *monitor;
    esp_names *documents, others;
} walk;

/* `below` is empty, or ends with a slash. Links to folders are not followed, as they may loop. */
static esp_status descend(walk *w, const char *below, esp_error *err) {
    const char *folder = esp_path(w->arena, w->root, below);
    esp_names names = {0};
    ESP_NEED(folder);
    ESP_TRY(esp_check_stop(w->monitor, err));
    const esp_status status = esp_folder_list(w->arena, folder, &names, err);
    if (status != ESP_OK && (status != ESP_ERR_INPUT || !*below)) return status;
    if (status) esp_warn(w->monitor, "skipped a folder: %s", err->message);
    for (size_t i = 0; !status && i < names.len; i++) {
        const char *name = esp_format(w->arena, "%s%s", below, names.items[i]);
        const char *path = name ? esp_path(w->arena, w->root, name) : NULL;
        struct stat info;
        ESP_NEED(path);
        if (*names.items[i] == '.') continue;
        if (!lstat(path, &info) && S_ISDIR(info.st_mode)) {
            ESP_NEED(name = esp_path(w->arena, name, ""));
            ESP_TRY(descend(w, name, err));
        } else if (kind_of(name) && esp_is_plain_file(path)) {
            ESP_PUSH(w->arena, *w->documents, name);
        } else {
            ESP_PUSH(w->arena, w->others, name);
        }
    }
    return ESP_OK;
}

esp_status esp_list_documents(esp_arena *arena, const char *folder, const esp_monitor *monitor,
                              esp_names *out, esp_error *err) {
    walk w = {arena, folder, monitor, out};
    esp_buf names = {arena};
    if (!esp_is_folder(folder)) {
        ESP_PUSH(arena, *out, name_of(folder));
        return ESP_OK;
    }
    ESP_TRY(descend(&w, "", err));
    for (size_t i = 0; i < ESP_MIN(w.others.len, NAMED_IN_A_NOTE); i++)
        esp_buf_printf(&names, "%s%s", i ? ", " : "", w.others.items[i]);
    if (w.others.len > NAMED_IN_A_NOTE)
        esp_buf_printf(&names, " and %zu more", w.others.len - NAMED_IN_A_NOTE);
    if (w.others.len)
        esp_note(monitor, "skipped what is no text, Markdown or HTML file: %.*s",
                 ESP_STR_ARG(names));
    return ESP_OK;
}

static esp_status read_plain(esp_arena *arena, const char *path, esp_str bytes,
                             const esp_monitor *monitor, esp_str *out, esp_error *err) {
    const bool is_wide = esp_wide_encoding(bytes, &(size_t){0});
    if (is_wide || !memchr(bytes.ptr, 0, bytes.len)) {
        ESP_TRY(esp_text_decode(arena, name_of(path), bytes, monitor, out, err));
        if (!memchr(out->ptr, 0, out->len)) return ESP_OK;
    }
    return esp_fail(err, ESP_ERR_INPUT, "it is binary");
}

esp_status esp_read_document(esp_arena *arena, const char *path, const esp_monitor *monitor,
                             esp_document *out, esp_error *err) {
    const file_kind kind = kind_of(path);
    struct stat info;
    esp_str bytes;
    *out = (esp_document){0};
    if (!stat(path, &info) && info.st_size > LARGEST_FILE)
        return esp_fail(err, ESP_ERR_INPUT, "it is over the limit of 16 MiB; split it");
    ESP_TRY(esp_file_read(arena, path, LARGEST_FILE, &bytes, err));
    ESP_TRY(kind == HTML ? esp_html_read(arena, bytes, NULL, out, err)
                         : read_plain(arena, path, bytes, monitor, &out->text, err));
    if (kind == MARKDOWN) ESP_TRY(esp_markdown_read(arena, out->text, out, err));
    esp_buf title = {arena};
    const char *name = name_of(path), *ending = strrchr(name, '.');
    esp_buf_add_lossy(
        &title, out->title.len ? esp_text_head(out->title, LONGEST_TITLE)
                               : (esp_str){name, ending ? (size_t)(ending - name) : strlen(name)});
    return esp_buf_finish(&title, &out->title, err);
}
