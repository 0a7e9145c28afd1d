/* Searching a MediaWiki. It finds only pages that hold every word, and a question seldom has one:
 * then each word is searched alone, and the pages with the most and the rarest words come first. */
#include "base/set.h"
#include "data/address.h"
#include "retrieval/web/web.h"
#include "retrieval/web/wiki_api.h"
#include "retrieval/web/words.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_QUERY = 290 /* Wikipedia takes 300 characters */, MAX_ALONE = 8, HITS_OF_A_WORD = 50 };

typedef struct {
    esp_backend backend;
    esp_wiki wiki;
} mediawiki;

typedef struct {
    esp_hit hit;
    double score;
    size_t rank, order; /* its best for any word; when it was first seen */
} candidate;

typedef struct {
    esp_set ids;
    ESP_VEC(candidate) candidates;
} pool;

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    return a->order < b->order ? -1 : a->order > b->order;
}

static esp_status add_to_pool(esp_arena *arena, pool *p, const esp_wiki_matches *matches,
                              esp_error *err) {
    for (size_t rank = 0; rank < matches->hits.len; rank++) {
        const esp_hit hit = matches->hits.items[rank];
        int32_t index;
        ESP_TRY(esp_set_add(&p->ids, arena, hit.id, &index, err));
        if ((size_t)index >= p->candidates.len)
            ESP_PUSH(arena, p->candidates, (candidate){hit, 0, rank, (size_t)index});
        candidate *c = &p->candidates.items[index];
        c->score += 1 / log2(1 + (double)matches->total);
        c->rank = ESP_MIN(c->rank, rank);
    }
    return ESP_OK;
}

/* Names and long words are the likeliest to be what a question is about. */
static size_t promise(esp_web_word word) { return strlen(word.text) + (word.is_name ? 1000 : 0); }

static void keep_likeliest(esp_web_words *words) {
    for (; words->len > MAX_ALONE; words->len--) {
        size_t worst = 0;
        for (size_t i = 1; i < words->len; i++)
            if (promise(words->items[i]) <= promise(words->items[worst])) worst = i;
        for (size_t i = worst; i + 1 < words->len; i++) words->items[i] = words->items[i + 1];
    }
}

static esp_status match_all(esp_wiki *wiki, esp_arena *arena, const esp_web_word *words, size_t len,
                            size_t first, size_t count, esp_wiki_matches *out, esp_error *err) {
    const char *escaped;
    ESP_TRY(esp_words_escape(arena, words, len, &escaped, err));
    return esp_wiki_search(wiki, arena, escaped, first, count, out, err);
}

static esp_status match_some(esp_wiki *wiki, esp_arena *arena, esp_web_words words, size_t first,
                             size_t count, esp_wiki_matches *out, esp_error *err) {
    const size_t asked = words.len;
    keep_likeliest(&words);
    pool p = {0};
    size_t known = 0;
    bool saw_all = true;
    for (size_t i = 0; i < words.len; i++) {
        esp_wiki_matches alone;
        ESP_TRY(match_all(wiki, arena, &words.items[i], 1, 0, HITS_OF_A_WORD, &alone, err));
        ESP_TRY(add_to_pool(arena, &p, &alone, err));
        if (alone.total) words.items[known++] = words.items[i];
        saw_all &= alone.total == (int64_t)alone.hits.len;
    }
    /* In a large wiki the pool may lack the pages that have all of the words that are left. */
    if (!saw_all && known < asked) {
        ESP_TRY(match_all(wiki, arena, words.items, known, first, count, out, err));
        if (out->total) return ESP_OK;
    }
    if (!p.candidates.len) return ESP_OK;
    qsort(p.candidates.items, p.candidates.len, sizeof(candidate), compare_candidates);
    for (size_t i = first; i < ESP_MIN(first + count, p.candidates.len); i++)
        ESP_PUSH(arena, out->hits, p.candidates.items[i].hit);
    return ESP_OK;
}

static esp_status copy(esp_arena *arena, esp_str *text, esp_error *err) {
    ESP_NEED(text->ptr = esp_strdup(arena, *text));
    return ESP_OK;
}

static esp_status find(esp_arena *scratch, esp_wiki *wiki, esp_str query, size_t first,
                       size_t count, esp_arena *arena, esp_hits *out, esp_error *err) {
    esp_web_words words;
    esp_wiki_matches matches;
    ESP_TRY(esp_query_keywords(scratch, query, MAX_QUERY, &words, err));
    if (!words.len) return ESP_OK;
    ESP_TRY(match_all(wiki, scratch, words.items, words.len, first, count, &matches, err));
    /* The total decides, so that every page of a query comes from the same list. */
    if (!matches.total && words.len > 1)
        ESP_TRY(match_some(wiki, scratch, words, first, count, &matches, err));
    for (size_t i = 0; i < matches.hits.len; i++) {
        esp_hit hit = matches.hits.items[i];
        ESP_TRY(copy(arena, &hit.id, err));
        ESP_TRY(copy(arena, &hit.url, err));
        ESP_TRY(copy(arena, &hit.title, err));
        ESP_TRY(copy(arena, &hit.snippet, err));
        ESP_PUSH(arena, *out, hit);
    }
    return ESP_OK;
}

static esp_status search(esp_backend *backend, esp_arena *arena, esp_str query, size_t count,
                         size_t page, esp_hits *out, esp_error *err) {
    if (!count || page >= SIZE_MAX / count) return ESP_OK;
    return ESP_WITH_ARENA(find, &((mediawiki *)backend)->wiki, query, page * count, count, arena,
                          out, err);
}

static esp_status read_page(esp_arena *scratch, esp_wiki *wiki, esp_str id, esp_arena *arena,
                            esp_document *out, esp_error *err) {
    const char *number = esp_strdup(scratch, id);
    ESP_NEED(number);
    if (!id.len || id.len > 18 || strspn(number, "0123456789") != id.len)
        return esp_fail(err, ESP_ERR_IO, "\"%.*s\" is not the number of a wiki's page",
                        ESP_STR_BRIEF(id));
    ESP_TRY(esp_wiki_read(wiki, scratch, number, out, err));
    ESP_TRY(copy(arena, &out->title, err));
    return copy(arena, &out->text, err);
}

static esp_status fetch(esp_backend *backend, esp_arena *arena, esp_str id, esp_document *out,
                        esp_error *err) {
    return ESP_WITH_ARENA(read_page, &((mediawiki *)backend)->wiki, id, arena, out, err);
}

esp_status esp_mediawiki_open(esp_arena *arena, const char *url, const void *config,
                              const esp_monitor *monitor, esp_backend **out, esp_error *err) {
    const esp_web_config *settings = config;
    if (!url)
        return esp_fail(err, ESP_ERR_INPUT,
                        "name the wiki with --backend-url, such as https://en.wikipedia.org");
    mediawiki *m;
    ESP_ALLOC(arena, m, 1);
    m->wiki.arena = arena;
    ESP_TRY(esp_web_base(arena, url, &m->wiki.given, err));
    const char *host = m->wiki.given.host;
    if (!esp_str_trim(esp_cstr(settings->contact)).len && !settings->replay &&
        !esp_host_is_loopback(host))
        return esp_fail(err, ESP_ERR_INPUT,
                        "wikis block clients that do not say who runs them; for %s, give "
                        "--web.contact your e-mail address or web page",
                        host);
    m->backend = (esp_backend){search, fetch, host};
    ESP_TRY(esp_web_open(arena, settings, monitor, &m->wiki.web, err));
    *out = &m->backend;
    return ESP_OK;
}
