#include "retrieval/web/wiki_api.h"

#include "retrieval/html.h"

#include <inttypes.h>

enum { MAX_RESULTS = 500, MAX_CONTINUES = 10 }; /* in one reply; of one call */
#define FORMAT "?format=json&formatversion=2&"

static esp_status judge(const char *origin, int code, json_object *json, esp_error *err) {
    const json_object *error = esp_json_get(json, "error");
    if (error) {
        const char *name = esp_json_str(esp_json_get(error, "code")).ptr;
        const char *info = esp_json_str(esp_json_get(error, "info")).ptr;
        return esp_fail(err, ESP_ERR_IO, "the wiki at %s reports %.60s: %.300s", origin,
                        name ? name : "an error", info ? info : "no reason given");
    }
    if (code == 403 || code == 429)
        return esp_fail(err, ESP_ERR_IO,
                        "the wiki at %s turns this client away (status %d); check --web.contact, "
                        "or raise --web.pause",
                        origin, code);
    if (code != 200 || !json_object_is_type(json, json_type_object))
        return esp_fail(err, ESP_ERR_IO, "the wiki at %s gives %s (status %d); try again later",
                        origin, code == 200 ? "no JSON" : "an error", code);
    return ESP_OK;
}

static json_object *site_facts(json_object *reply) {
    return esp_json_get(esp_json_get(reply, "query"), "general");
}

/* ESP_ERR_UNSUPPORTED says that something else lives at the address. */
static esp_status judge_site(const char *origin, int code, json_object *json, esp_error *err) {
    const bool is_error = esp_json_get(esp_json_get(json, "error"), "code");
    if (code == 404 || (code == 200 && !site_facts(json) && !is_error))
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "no wiki");
    return judge(origin, code, json, err);
}

static esp_status try_endpoint(esp_arena *scratch, esp_wiki *wiki, const char *folder,
                               const char *name, esp_error *err) {
    json_object *reply;
    const char *url = esp_format(scratch, "%s%s" FORMAT "action=query&meta=siteinfo", folder, name);
    ESP_NEED(url);
    ESP_TRY(esp_web_call(wiki->web, scratch, url, judge_site, &reply, err));
    esp_str server, path;
    ESP_TRY(esp_web_text(scratch, site_facts(reply), "server", &server, err));
    ESP_TRY(esp_web_text(scratch, site_facts(reply), "articlepath", &path, err));
    const char *origin = wiki->given.origin;
    /* A wiki that serves both http and https names itself "//host". */
    const int scheme = esp_str_starts(server, ESP_STR("//")) ? (int)strcspn(origin, "/") : 0;
    ESP_NEED(wiki->article = esp_format(wiki->arena, "%.*s%s%s", scheme, origin,
                                        server.len ? server.ptr : origin,
                                        strstr(path.ptr, "$1") ? path.ptr : "/index.php?title=$1"));
    ESP_NEED(wiki->endpoint = esp_format(wiki->arena, "%s%s", folder, name));
    return ESP_OK;
}

static esp_status find_endpoint(esp_arena *scratch, esp_wiki *wiki, esp_error *err) {
    const char *url = wiki->given.url;
    esp_status status = ESP_ERR_UNSUPPORTED;
    if (esp_str_ends(esp_cstr(url), ESP_STR("/api.php"))) {
        status = try_endpoint(scratch, wiki, url, "", err);
    } else {
        /* The address may be that of a page: SITE/wiki/TITLE or SITE/index.php/TITLE. */
        const char *path = strchr(strstr(url, "://") + 3, '/');
        const char *page = path ? strstr(path, "/index.php") : NULL;
        const char *pretty = path ? strstr(path, "/wiki") : NULL;
        const char *ends[] = {page ? page : strchr(url, '\0'), pretty};
        for (size_t i = 0; i < 4 && ends[i / 2] && status == ESP_ERR_UNSUPPORTED; i++) {
            const char *folder = esp_strdup(scratch, (esp_str){url, (size_t)(ends[i / 2] - url)});
            ESP_NEED(folder);
            status = try_endpoint(scratch, wiki, folder, i % 2 ? "/api.php" : "/w/api.php", err);
        }
    }
    if (status != ESP_ERR_UNSUPPORTED) return status;
    return esp_fail(err, ESP_ERR_INPUT,
                    "found no MediaWiki API at %s%s; give --backend-url the address of api.php, "
                    "which the wiki's page Special:Version lists",
                    wiki->given.origin, wiki->given.target);
}

/* A request, which is made again for as long as the wiki has more to say. */
typedef struct {
    const char *parameters;
    json_object *reply;
    int rounds;
} call;

static bool has_more(const call *c) {
    return !c->rounds ||
           (c->rounds <= MAX_CONTINUES &&
            json_object_is_type(esp_json_get(c->reply, "continue"), json_type_object));
}

static esp_status ask(esp_wiki *wiki, esp_arena *arena, call *c, const char *first_only,
                      esp_error *err) {
    ESP_NEED(c->parameters && first_only);
    if (!wiki->endpoint) ESP_TRY(ESP_WITH_ARENA(find_endpoint, wiki, err));
    esp_buf b = {arena};
    esp_buf_printf(&b, "%s" FORMAT "%s%s", wiki->endpoint, c->parameters,
                   c->rounds ? "" : first_only);
    if (c->rounds++) {
        json_object_object_foreach(esp_json_get(c->reply, "continue"), key, value) {
            esp_buf_char(&b, '&');
            esp_http_escape(&b, key, "");
            esp_buf_char(&b, '=');
            esp_http_escape(&b, value ? json_object_get_string(value) : "", "");
        }
    }
    esp_str url;
    ESP_TRY(esp_buf_finish(&b, &url, err));
    return esp_web_call(wiki->web, arena, url.ptr, judge, &c->reply, err);
}

static esp_status address_of(const esp_wiki *wiki, esp_arena *arena, esp_str title, esp_str *out,
                             esp_error *err) {
    char *name = esp_strdup(arena, title);
    ESP_NEED(name);
    for (char *space = name; (space = strchr(space, ' '));) *space = '_';
    const char *slot = strstr(wiki->article, "$1");
    esp_buf b = {arena};
    esp_buf_add(&b, (esp_str){wiki->article, (size_t)(slot - wiki->article)});
    esp_http_escape(&b, name, ";@$!*(),/:");
    esp_buf_text(&b, slot + 2);
    return esp_buf_finish(&b, out, err);
}

/* What a server sent is never the user's fault. */
static esp_status read_html(esp_arena *arena, esp_str html, esp_str *out, esp_error *err) {
    esp_document document;
    const esp_status status = esp_html_read(arena, html, "utf-8", &document, err);
    if (status) return status == ESP_ERR_INPUT ? ESP_ERR_IO : status;
    *out = document.text;
    return ESP_OK;
}

static esp_status add_match(const esp_wiki *wiki, esp_arena *arena, json_object *match,
                            esp_hits *out, esp_error *err) {
    const int64_t id = json_object_get_int64(esp_json_get(match, "pageid"));
    if (id <= 0) return ESP_OK;
    esp_hit hit = {esp_cstr(esp_format(arena, "%" PRId64, id))};
    ESP_NEED(hit.id.ptr);
    ESP_TRY(esp_web_text(arena, match, "title", &hit.title, err));
    ESP_TRY(esp_web_text(arena, match, "snippet", &hit.snippet, err));
    ESP_TRY(read_html(arena, hit.snippet, &hit.snippet, err));
    ESP_TRY(address_of(wiki, arena, hit.title, &hit.url, err));
    ESP_PUSH(arena, *out, hit);
    return ESP_OK;
}

esp_status esp_wiki_search(esp_wiki *wiki, esp_arena *arena, const char *words, size_t first,
                           size_t count, esp_wiki_matches *out, esp_error *err) {
    *out = (esp_wiki_matches){0};
    /* Without srwhat, a wiki that has no search extension looks only at titles. */
    call c = {esp_format(arena,
                         "action=query&list=search&srwhat=text&srinfo=totalhits&srprop=snippet"
                         "&srsearch=%s&srlimit=%zu",
                         words, ESP_MIN(count, MAX_RESULTS))};
    while (out->hits.len < count && has_more(&c)) {
        ESP_TRY(ask(wiki, arena, &c, esp_format(arena, "&sroffset=%zu", first), err));
        const json_object *query = esp_json_get(c.reply, "query");
        const json_object *matches = esp_json_get(query, "search");
        for (size_t i = 0; i < esp_json_len(matches) && out->hits.len < count; i++)
            ESP_TRY(add_match(wiki, arena, esp_web_item(matches, i), &out->hits, err));
        const int64_t total =
            json_object_get_int64(esp_json_get(esp_json_get(query, "searchinfo"), "totalhits"));
        out->total = ESP_MAX(out->total, ESP_MAX(total, (int64_t)out->hits.len));
    }
    return ESP_OK;
}

/* The format's first version, which an old wiki falls back on, keys the pages by their ids. */
static json_object *page_in(json_object *reply, const char *id) {
    const json_object *pages = esp_json_get(esp_json_get(reply, "query"), "pages");
    return esp_json_len(pages) ? esp_web_item(pages, 0) : esp_json_get(pages, id);
}

/* An extract has a line for each paragraph. */
static esp_status read_extract(esp_arena *arena, esp_str text, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    for (size_t at = 0, end; at < text.len; at = end + 1) {
        end = esp_str_find(text, ESP_STR("\n"), at);
        end = ESP_MIN(end, text.len);
        const esp_str line = esp_str_trim(esp_str_slice(text, at, end));
        if (line.len && b.len) esp_buf_text(&b, "\n\n");
        esp_buf_add_lossy(&b, line);
    }
    return esp_buf_finish(&b, out, err);
}

/* For a wiki without TextExtracts. */
static esp_status read_rendered(esp_wiki *wiki, esp_arena *arena, const char *id, esp_str *out,
                                esp_error *err) {
    call c = {esp_format(arena,
                         "action=parse&prop=text&disableeditsection=1&disabletoc=1"
                         "&disablelimitreport=1&pageid=%s",
                         id)};
    ESP_TRY(ask(wiki, arena, &c, "", err));
    json_object *text = esp_json_get(esp_json_get(c.reply, "parse"), "text");
    const esp_str html = esp_json_str(esp_json_get(text, "*") ? esp_json_get(text, "*") : text);
    if (!html.ptr)
        return esp_fail(err, ESP_ERR_IO,
                        "the wiki at %s gives no text for page %s; install TextExtracts there",
                        wiki->given.origin, id);
    return read_html(arena, html, out, err);
}

esp_status esp_wiki_read(esp_wiki *wiki, esp_arena *arena, const char *page_id, esp_document *out,
                         esp_error *err) {
    call c = {esp_format(
        arena, "action=query&prop=extracts&explaintext=1&exsectionformat=plain&pageids=%s",
        page_id)};
    esp_str extract = {0};
    *out = (esp_document){0};
    do {
        ESP_TRY(ask(wiki, arena, &c, "", err));
        json_object *page = page_in(c.reply, page_id);
        if (!page || esp_json_get(page, "missing") || esp_json_get(page, "invalid"))
            return esp_fail(err, ESP_ERR_IO, "the wiki at %s has no page %s", wiki->given.origin,
                            page_id);
        ESP_TRY(esp_web_text(arena, page, "title", &out->title, err));
        extract = esp_json_str(esp_json_get(page, "extract"));
    } while (!extract.ptr && has_more(&c));
    /* An extract leaves out tables, which may be all that a page has. */
    if (!esp_str_trim(extract).len) return read_rendered(wiki, arena, page_id, &out->text, err);
    return read_extract(arena, extract, &out->text, err);
}
