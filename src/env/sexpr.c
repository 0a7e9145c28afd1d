#include "env/sexpr.h"

#include "base/json.h"

typedef struct {
    esp_arena *arena;
    char *at, *end;
    int32_t line;
    ESP_VEC(esp_sexpr) open; /* the items so far of every list that is open */
} reader;

static bool is_blank(char c) { return (unsigned char)c <= ' ' || c == ','; }

static void skip_blanks(reader *r) {
    for (bool comment = false; r->at < r->end && (comment || is_blank(*r->at) || *r->at == ';');
         r->at++) {
        comment = *r->at == ';' || (comment && *r->at != '\n');
        r->line += *r->at == '\n';
    }
}

static esp_str read_word(reader *r) {
    const char *first = r->at;
    do {
        *r->at = esp_lower(*r->at);
        r->at++;
    } while (r->at < r->end && !is_blank(*r->at) && !strchr("();?", *r->at));
    return (esp_str){first, (size_t)(r->at - first)};
}

static esp_status read_items(reader *r, int depth, esp_sexpr *list, esp_error *err) {
    const size_t first = r->open.len;
    if (depth > ESP_MAX_NESTING)
        return esp_sexpr_fail(list, err,
                              "over the limit of %d levels of nesting; flatten the lists",
                              ESP_MAX_NESTING);
    for (skip_blanks(r); r->at < r->end && *r->at != ')'; skip_blanks(r)) {
        esp_sexpr item = {.line = r->line};
        if (*r->at == '(') {
            r->at++;
            ESP_TRY(read_items(r, depth + 1, &item, err));
            if (r->at == r->end)
                return esp_sexpr_fail(&item, err, "this ( is never closed; add a )");
            r->at++;
        } else {
            item.word = read_word(r);
        }
        ESP_PUSH(r->arena, r->open, item);
    }
    list->count = r->open.len - first;
    if (list->count)
        ESP_NEED(list->items =
                     esp_arena_copy(r->arena, r->open.items + first, list->count, sizeof *list));
    r->open.len = first;
    return ESP_OK;
}

esp_status esp_sexpr_parse(esp_arena *arena, esp_str text, esp_sexpr *out, esp_error *err) {
    if (esp_str_starts(text, ESP_STR("\xEF\xBB\xBF"))) text = esp_str_from(text, 3);
    char *copy = esp_strdup(arena, text);
    ESP_NEED(copy);
    reader r = {arena, copy, copy + text.len, 1};
    *out = (esp_sexpr){.line = 1};
    ESP_TRY(read_items(&r, 0, out, err));
    return r.at == r.end ? ESP_OK : esp_sexpr_fail(&r, err, "this ) closes nothing; remove it");
}

const esp_sexpr *esp_sexpr_find(const esp_sexpr *e, const char *word) {
    for (size_t i = 0; i < e->count; i++)
        if (esp_sexpr_heads(&e->items[i], word)) return &e->items[i];
    return NULL;
}
