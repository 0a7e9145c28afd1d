#include "retrieval/open.h"

#include "data/http.h"
#include "retrieval/indexing.h"
#include "retrieval/measures.h"

enum { AUTO, LOCAL, MEDIAWIKI, SEARXNG };

#define FIELD(f) ESP_FIELD(esp_backend_config, f)
static const esp_option options[] = {
    {FIELD(backend), .initial = "auto", .choices = "auto|local|mediawiki|searxng",
     .help = "What is searched; auto is local, and needs --corpus."},
    {FIELD(corpus), .value = "DIR", .input = true, .incidental = true,
     .help = "A folder of text, Markdown and HTML files, or a corpus in BEIR's layout."},
    {FIELD(backend_url), .value = "URL", .incidental = true,
     .help = "The wiki, or the search server."},
    {FIELD(index), .value = "FILE", .incidental = true,
     .help = "Holds the corpus's index, which is otherwise in the user's cache folder."},
    {FIELD(retriever), .initial = "hybrid", .choices = "hybrid|bm25|vectors",
     .help = "How a corpus is searched; hybrid fuses the other two rankings."},
    {FIELD(terms), .initial = "auto", .choices = "auto|ascii|unicode",
     .help = "The letters that words are made of; auto is ascii for a BEIR corpus, as published "
             "figures have it."},
};
const esp_option_group esp_backend_options =
    ESP_GROUP("Search back end", NULL, esp_backend_config, options);

esp_status esp_backend_search(esp_backend *backend, esp_arena *arena, esp_str query, size_t count,
                              size_t page, esp_hits *out, esp_error *err) {
    const size_t first = out->len;
    ESP_TRY(backend->search(backend, arena, query, count, page, out, err));
    for (size_t i = first; !backend->fuses && i < out->len; i++) {
        out->items[i].rank = (int64_t)(page * count + i - first + 1);
        out->items[i].fusion = esp_fusion(out->items[i].rank);
    }
    return ESP_OK;
}

#define LOGIN "ESPALIER_SEARCH_LOGIN"

/* Where the host starts. */
static size_t after_scheme(const char *url) {
    const char *mark = strstr(url, "://");
    return mark ? (size_t)(mark - url) + 3 : 0;
}

static esp_status log_in(esp_arena *arena, const char **url, esp_error *err) {
    esp_buf b = {arena};
    esp_str whole;
    if (!*url || !esp_variable(LOGIN)) return ESP_OK;
    esp_buf_add(&b, (esp_str){*url, after_scheme(*url)});
    esp_http_escape(&b, esp_variable(LOGIN), ":");
    esp_buf_printf(&b, "@%s", *url + after_scheme(*url));
    ESP_TRY(esp_buf_finish(&b, &whole, err));
    *url = whole.ptr;
    return ESP_OK;
}

static esp_status open_web(esp_arena *arena, const esp_options *given, const esp_monitor *monitor,
                           esp_backend **out, esp_error *err) {
    const esp_backend_config *c = esp_options_get(given, &esp_backend_options);
    const void *web = esp_options_get(given, &esp_web_options);
    if (c->corpus || c->index)
        return esp_fail(err, ESP_ERR_INPUT, "--corpus and --index are for --backend local");
    const char *url = c->backend_url;
    ESP_TRY(log_in(arena, &url, err));
    if (c->backend == SEARXNG) return esp_searxng_open(arena, url, web, monitor, out, err);
    if (url) return esp_mediawiki_open(arena, url, web, monitor, out, err);
    return esp_fail(err, ESP_ERR_INPUT,
                    "--backend mediawiki needs --backend-url, such as https://HOST/w/api.php");
}

esp_status esp_backend_open(esp_arena *arena, const esp_options *given, esp_encoders *encoders,
                            esp_backend **out, esp_error *err) {
    const esp_backend_config *c = esp_options_get(given, &esp_backend_options);
    ESP_TRY(esp_backend_check(c, err));
    return c->backend > LOCAL ? open_web(arena, given, encoders->monitor, out, err)
                              : esp_local_open(arena, c, encoders, out, err);
}

esp_status esp_backend_check(const esp_backend_config *c, esp_error *err) {
    const char *host = c->backend_url ? c->backend_url + after_scheme(c->backend_url) : "";
    if (host[strcspn(host, "@/?#")] == '@')
        return esp_fail(
            err, ESP_ERR_INPUT,
            "a run would store the password in --backend-url; put USER:PASSWORD in " LOGIN
            " instead");
    if (c->backend > LOCAL) return ESP_OK;
    if (c->backend_url)
        return esp_fail(err, ESP_ERR_INPUT, "--backend-url needs --backend mediawiki or searxng");
    if (!c->corpus)
        return esp_fail(err, ESP_ERR_INPUT,
                        "there is nothing to search; give --corpus with a folder of documents, or "
                        "--backend mediawiki or searxng");
    if (esp_exists(c->corpus)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the corpus %s does not exist; check its path", c->corpus);
}

esp_status esp_backend_prefer(esp_options *given, const char *data, esp_error *err) {
    const esp_backend_config *c = esp_options_get(given, &esp_backend_options);
    const char *corpus = NULL;
    if (data && esp_is_folder(data) && c->backend <= LOCAL && !c->corpus)
        ESP_TRY(esp_beir_corpus(given->arena, data, &corpus, err));
    return corpus ? esp_options_prefer(given, "corpus", data, err) : ESP_OK;
}
