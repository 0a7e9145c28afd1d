/* What a search server or a wiki answers. The parts are its kind (searxng or wiki), then each
 * reply in turn. */
#include "fuzz/fuzz.h"

#include "retrieval/web/client.h"
#include "retrieval/web/web.h"

enum { PER_PAGE = 2 };

static bool search(esp_backend *backend, esp_arena *arena, size_t page, esp_hits *out,
                   esp_error *err) {
    const size_t before = out->len;
    if (!TAKES(esp_backend_search(backend, arena, ESP_STR("pear trees"), PER_PAGE, page, out, err)))
        return false;
    REQUIRE(out->len - before <= PER_PAGE);
    for (size_t i = before; i < out->len; i++) {
        const esp_hit *hit = &out->items[i];
        REQUIRE(hit->id.len && fuzz_is_utf8(hit->id) && fuzz_is_utf8(hit->url));
        REQUIRE(fuzz_is_utf8(hit->title) && fuzz_is_utf8(hit->snippet));
    }
    return true;
}

static bool run(esp_arena *arena, esp_str input, esp_error *err) {
    static const esp_web_config config = {.timeout = 1, .max_page = FUZZ_LONGEST};
    const bool is_wiki = esp_str_starts(fuzz_part(arena, &input), ESP_STR("w"));
    esp_backend *backend;
    esp_hits hits = {0};
    esp_document page;
    fuzz_peer = (fuzz_script){input, 200};
    MUST((is_wiki ? esp_mediawiki_open : esp_searxng_open)(arena, "http://localhost", &config, NULL,
                                                           &backend, err));
    if (!search(backend, arena, 0, &hits, err)) return false;
    /* The pages that SearXNG lists are the `web` target's. */
    if (is_wiki && hits.len) {
        if (!TAKES(backend->fetch(backend, arena, hits.items[0].id, &page, err))) return false;
        REQUIRE(fuzz_is_utf8(page.title) && fuzz_is_utf8(page.text));
    }
    return search(backend, arena, 1, &hits, err);
}

const fuzz_target fuzz_backends = {
    run, "searxng wiki results url title content error unresponsive_engines http:// magnet: @ % # "
         "query general server articlepath $1 // search pageid snippet searchinfo totalhits "
         "continue sroffset pages extract missing invalid parse text * code info <b> &amp;"};
