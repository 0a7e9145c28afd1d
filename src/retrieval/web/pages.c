#include "retrieval/web/pages.h"

#include "base/set.h"
#include "retrieval/html.h"
#include "retrieval/web/charset.h"
#include "retrieval/web/robots.h"

enum { MAX_ROBOTS = 512 << 10, MAX_CACHE = 32 << 20 };
enum { KEEP_RULES = 24 * 3600, KEEP_FAILURE = 600 }; /* seconds */

typedef struct {
    esp_robots rules;
    const char *failure; /* if they could not be read, which forbids everything */
    double expires;
} site;

struct esp_pages {
    esp_web *web;
    size_t max_page;
    esp_arena *cache; /* holds the rest */
    esp_set origins;
    ESP_VEC(site) sites;
};

esp_status esp_pages_open(esp_arena *arena, esp_web *web, size_t max_page, esp_pages **out,
                          esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_pages){web, max_page};
    return esp_arena_child(arena, &(*out)->cache, err);
}

static esp_status read_rules(esp_arena *scratch, esp_pages *pages, const esp_url *page,
                             esp_robots *out, esp_error *err) {
    esp_web_request request = {.limit = MAX_ROBOTS, .is_fresh = true};
    esp_web_reply reply;
    ESP_TRY(esp_web_locate(scratch, page->url, "/robots.txt", &request.url, err));
    ESP_TRY(esp_web_get(pages->web, scratch, request, &reply, err));
    if (reply.code / 100 == 4 && reply.code != 429) return ESP_OK;
    if (reply.code / 100 != 2)
        return esp_fail(err, ESP_ERR_IO,
                        "the robots.txt of %s gives status %d, which forbids its pages for now",
                        page->origin, reply.code);
    /* Half a rule could allow more than the whole. */
    while (reply.is_cut && reply.body.len && !strchr("\r\n", reply.body.ptr[reply.body.len - 1]))
        reply.body.len--;
    return esp_robots_parse(pages->cache, reply.body, ESP_ROBOTS_TOKEN, out, err);
}

static esp_status site_of(esp_pages *pages, const esp_url *url, const site **out, esp_error *err) {
    if (esp_arena_bytes(pages->cache) > MAX_CACHE) {
        esp_arena_clear(pages->cache);
        *pages = (esp_pages){pages->web, pages->max_page, pages->cache};
    }
    int32_t index;
    ESP_RESERVE(pages->cache, pages->sites, pages->sites.len + 1);
    ESP_TRY(esp_set_add(&pages->origins, pages->cache, esp_cstr(url->origin), &index, err));
    site *known = &pages->sites.items[index];
    *out = known;
    if ((size_t)index == pages->sites.len) *known = (site){0}, pages->sites.len++;
    if (esp_now() < known->expires) return ESP_OK;

    *known = (site){0};
    const esp_status status = ESP_WITH_ARENA(read_rules, pages, url, &known->rules, err);
    if (status != ESP_ERR_IO) ESP_TRY(status);
    if (status) ESP_NEED(known->failure = esp_strdup(pages->cache, esp_cstr(err->message)));
    known->expires = esp_now() + (status ? KEEP_FAILURE : KEEP_RULES);
    return ESP_OK;
}

static esp_status check_robots(void *pages, esp_arena *arena, const esp_url *url, esp_error *err) {
    const site *known;
    bool is_allowed;
    ESP_TRY(site_of(pages, url, &known, err));
    if (known->failure) return esp_fail(err, ESP_ERR_IO, "%s", known->failure);
    ESP_TRY(esp_robots_allow(arena, &known->rules, esp_cstr(url->target), &is_allowed, err));
    if (is_allowed) return ESP_OK;
    return esp_fail(err, ESP_ERR_IO, "the robots.txt of %s forbids %.120s", url->origin,
                    url->target);
}

static bool has_type(const char *type, const char *start) {
    return esp_caseless_starts(esp_cstr(type), esp_cstr(start));
}

static bool is_html(const char *type) {
    return has_type(type, "text/html") || has_type(type, "application/xhtml+xml");
}

static bool is_text(const char *type) { return is_html(type) || has_type(type, "text/"); }

static bool has_text(const esp_http_response *response) {
    return response->code / 100 == 2 && is_text(esp_http_header(response, "Content-Type"));
}

static esp_status read_plain(esp_arena *arena, esp_str text, esp_document *out, esp_error *err) {
    esp_buf b = {arena};
    text = esp_str_trim(text);
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.ptr[i];
        if (c == '\r' && i + 1 < text.len && text.ptr[i + 1] == '\n') continue;
        esp_buf_char(&b, (char)(c == '\r' || c == '\n' ? '\n' : c < ' ' ? ' ' : c));
    }
    *out = (esp_document){.title = ESP_STR("")};
    return esp_buf_finish(&b, &out->text, err);
}

static esp_status read_body(esp_arena *scratch, const esp_web_reply *reply, esp_arena *arena,
                            esp_document *out, esp_error *err) {
    char charset[ESP_CHARSET_NAME];
    const bool has_charset = esp_charset_named_in(esp_cstr(reply->type), charset);
    const esp_charset_rule rule = {has_charset ? charset : NULL, is_html(reply->type), true};
    esp_str text;
    ESP_TRY(esp_charset_decode(scratch, reply->body, rule, &text, err));
    return rule.is_html ? esp_html_read(arena, text, "utf-8", out, err)
                        : read_plain(arena, text, out, err);
}

static esp_status read_page(esp_arena *scratch, esp_pages *pages, esp_str id, esp_arena *arena,
                            esp_document *out, esp_error *err) {
    esp_web_request request = {
        .limit = pages->max_page, .wants_body = has_text, .check = check_robots, .context = pages};
    esp_web_reply reply;
    const char *url = esp_strdup(scratch, id);
    ESP_NEED(url);
    ESP_TRY(esp_web_locate(scratch, url, NULL, &request.url, err));
    ESP_TRY(esp_web_get(pages->web, scratch, request, &reply, err));
    if (reply.code / 100 != 2) return esp_fail(err, ESP_ERR_IO, "it gives status %d", reply.code);
    if (!is_text(reply.type))
        return esp_fail(err, ESP_ERR_IO, "its type is %.60s, and only text and HTML are read",
                        reply.type ? reply.type : "not given");
    if (reply.is_cut)
        return esp_fail(err, ESP_ERR_IO, "it is over %zu bytes long; raise --web.max-page",
                        reply.body.len);
    const esp_status status = read_body(scratch, &reply, arena, out, err);
    return status == ESP_ERR_INPUT ? ESP_ERR_IO : status; /* the fault is not the user's */
}

esp_status esp_pages_read(esp_pages *pages, esp_arena *arena, esp_str url, esp_document *out,
                          esp_error *err) {
    ESP_TRY_AT(ESP_WITH_ARENA(read_page, pages, url, arena, out, err), err, "cannot read %.*s",
               ESP_STR_BRIEF(url));
    return ESP_OK;
}
