/* FTS5 keeps the postings, and BM25 is computed here, since FTS5's own has other constants. A term
 * is only ever looked up as a value, so no query is parsed. */
#include "base/top.h"
#include "retrieval/knowledge/internal.h"
#include "retrieval/measures.h"

enum { FUSED_DEPTH = 200 /* of each ranking, unless a later page needs more */ };
#define MOST_POSTING_BYTES ((size_t)256 << 20)

static esp_status take_length(void *context, sqlite3_stmt *row, esp_error *err) {
    esp_kb *kb = context;
    ESP_PUSH(kb->view_arena, kb->view.rows, sqlite3_column_int64(row, 0));
    ESP_PUSH(kb->view_arena, kb->view.lengths, sqlite3_column_int(row, 1));
    kb->view.terms += sqlite3_column_int(row, 1);
    return ESP_OK;
}

static esp_status look(esp_kb *kb, esp_error *err) {
    const size_t vectors = kb->view.rows.len * kb->encoders->dim * sizeof(float);
    int64_t version;
    ESP_TRY(esp_db_number(kb->db, "PRAGMA data_version", NULL, &version, err));
    if (kb->view.is_read && kb->view.version == version &&
        esp_arena_bytes(kb->view_arena) < 2 * vectors + MOST_POSTING_BYTES)
        return ESP_OK;
    esp_arena_clear(kb->view_arena);
    kb->view = (esp_kb_view){.version = version};
    ESP_TRY(esp_db_query(kb->db,
                         "SELECT number, length FROM records INDEXED BY in_brief ORDER BY 1", NULL,
                         take_length, kb, err));
    kb->view.is_read = true;
    return ESP_OK;
}

/* -1 for a record that another process has just added. */
static int32_t place_of(const esp_kb_view *view, int64_t row) {
    size_t low = 0;
    for (size_t high = view->rows.len; low < high;) {
        const size_t middle = (low + high) / 2;
        if (view->rows.items[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low < view->rows.len && view->rows.items[low] == row ? (int32_t)low : -1;
}

typedef struct {
    esp_kb *kb;
    esp_postings list;
} listing;

static esp_status take_occurrence(void *context, sqlite3_stmt *row, esp_error *err) {
    listing *l = context;
    const int32_t place = place_of(&l->kb->view, sqlite3_column_int64(row, 0));
    if (l->list.len && l->list.items[l->list.len - 1].place == place)
        l->list.items[l->list.len - 1].count++;
    else if (place >= 0)
        ESP_PUSH(l->kb->view_arena, l->list, (esp_posting){place, 1});
    return ESP_OK;
}

static esp_status postings_of(esp_kb *kb, esp_str stem, esp_postings *out, esp_error *err) {
    esp_kb_view *view = &kb->view;
    int32_t known = esp_set_find(&view->stems, stem);
    if (known < 0) {
        listing l = {kb};
        ESP_TRY(esp_db_query(kb->db, "SELECT doc FROM occurrences WHERE term = ?",
                             ESP_DB_VALUES(ESP_DB_TEXT(stem)), take_occurrence, &l, err));
        ESP_RESERVE(kb->view_arena, view->postings, view->postings.len + 1);
        ESP_TRY(esp_set_add(&view->stems, kb->view_arena, stem, &known, err));
        view->postings.items[view->postings.len++] = l.list;
    }
    *out = view->postings.items[known];
    return ESP_OK;
}

esp_status esp_kb_measure(esp_kb *kb, esp_kb_size *out, esp_error *err) {
    ESP_TRY(look(kb, err));
    *out = (esp_kb_size){(int64_t)kb->view.rows.len, kb->view.terms};
    return ESP_OK;
}

esp_status esp_kb_holders(esp_kb *kb, esp_str stem, int64_t *out, esp_kb_size *size,
                          esp_error *err) {
    esp_postings list;
    if (!kb->view.is_read) ESP_TRY(look(kb, err));
    ESP_TRY(postings_of(kb, stem, &list, err));
    *out = (int64_t)list.len;
    *size = (esp_kb_size){(int64_t)kb->view.rows.len, kb->view.terms};
    return ESP_OK;
}

static esp_status take_vector(void *context, sqlite3_stmt *row, esp_error *err) {
    const esp_kb *kb = context;
    const int32_t place = place_of(&kb->view, sqlite3_column_int64(row, 0));
    const esp_str bytes = esp_db_bytes(row, 1);
    if (place < 0) return ESP_OK;
    float *vector = kb->view.vectors + (size_t)place * kb->encoders->dim;
    if (bytes.len == kb->encoders->dim * sizeof(float)) memcpy(vector, bytes.ptr, bytes.len);
    if (fabs(esp_cosine(vector, vector, kb->encoders->dim) - 1) < 0.01) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has a damaged vector; move it away, or name another file",
                    esp_db_name(kb->db));
}

static esp_status read_vectors(esp_kb *kb, esp_error *err) {
    if (kb->view.vectors || !kb->embedder) return ESP_OK;
    ESP_ALLOC(kb->view_arena, kb->view.vectors, kb->view.rows.len * kb->encoders->dim);
    const esp_status status =
        esp_db_query(kb->db,
                     "SELECT number, vector FROM records INDEXED BY in_brief "
                     "CROSS JOIN vectors USING(sha256) WHERE embedder = ?",
                     ESP_DB_VALUES(ESP_DB_INT(kb->embedder)), take_vector, kb, err);
    kb->view.is_read = !status;
    return status;
}

static float cosine_at(const esp_kb *kb, size_t place, const float *vector) {
    const size_t dim = kb->encoders->dim;
    return (float)esp_cosine(kb->view.vectors + place * dim, vector, dim);
}

esp_status esp_kb_nearest(esp_kb *kb, const float *vector, double *out, esp_error *err) {
    *out = 0;
    ESP_TRY(look(kb, err));
    ESP_TRY(read_vectors(kb, err));
    for (size_t i = 0; vector && kb->view.vectors && i < kb->view.rows.len; i++)
        *out = fmax(*out, cosine_at(kb, i, vector));
    return ESP_OK;
}

/* Arrays with an item for each record. */
typedef struct {
    size_t depth;
    float *scores, *fusion;
    int32_t *order, *ranks;
} contest;

static esp_status score_by_terms(esp_kb *kb, esp_words terms, float *scores, esp_error *err) {
    const double records = (double)kb->view.rows.len, mean = (double)kb->view.terms / records;
    for (size_t i = 0; i < terms.len; i++) {
        esp_postings list;
        ESP_TRY(postings_of(kb, terms.items[i].stem, &list, err));
        const double idf = esp_idf(records, (double)list.len);
        for (size_t k = 0; k < list.len; k++) {
            const esp_posting p = list.items[k];
            scores[p.place] +=
                (float)(idf * esp_bm25_weight(p.count, kb->view.lengths.items[p.place], mean));
        }
    }
    return ESP_OK;
}

/* Adds the ranking of those that score above `floor`. */
static void enter(const esp_kb *kb, const contest *c, float floor) {
    const size_t found = esp_top(c->order, c->depth, c->scores, kb->view.rows.len);
    for (int32_t i = 0; i < (int32_t)found && c->scores[c->order[i]] > floor; i++) {
        const int32_t place = c->order[i];
        c->fusion[place] += (float)esp_fusion(i + 1);
        if (!c->ranks[place] || c->ranks[place] > i + 1) c->ranks[place] = i + 1;
    }
}

typedef struct {
    esp_arena *arena;
    esp_kb_match match;
    esp_kb_matches *out;
} finding;

static esp_status take_match(void *context, sqlite3_stmt *row, esp_error *err) {
    finding *f = context;
    const float *vector = f->match.record.vector;
    ESP_TRY(esp_kb_read_row(f->arena, row, &f->match.record, err));
    f->match.record.vector = vector;
    ESP_PUSH(f->arena, *f->out, f->match);
    return ESP_OK;
}

static esp_status fetch(esp_kb *kb, size_t place, finding f, esp_error *err) {
    const size_t dim = kb->encoders->dim;
    if (kb->view.vectors)
        ESP_NEED(f.match.record.vector =
                     esp_arena_copy(f.arena, kb->view.vectors + place * dim, dim, sizeof(float)));
    return esp_db_query(kb->db, "SELECT " ESP_KB_COLUMNS " FROM records WHERE number = ?",
                        ESP_DB_VALUES(ESP_DB_INT(kb->view.rows.items[place])), take_match, &f, err);
}

static esp_status search(esp_arena *scratch, esp_kb *kb, esp_str query, esp_retriever by,
                         size_t skip, size_t count, finding f, esp_error *err) {
    const size_t records = kb->view.rows.len;
    esp_words terms = {0};
    float *vector = NULL;
    if (!kb->embedder) by = ESP_BY_BM25;
    contest c = {ESP_MIN(ESP_MAX(skip + count, by == ESP_BY_BOTH ? FUSED_DEPTH : 0), records)};
    ESP_TRY(esp_words_of(kb->analyser, scratch, query, &terms, err));
    if (!terms.len || !records) return ESP_OK;
    ESP_ALLOC(scratch, c.scores, records);
    ESP_ALLOC(scratch, c.fusion, records);
    ESP_ALLOC(scratch, c.order, records);
    ESP_ALLOC(scratch, c.ranks, records);
    ESP_TRY(read_vectors(kb, err));
    if (by != ESP_BY_VECTORS) {
        ESP_TRY(score_by_terms(kb, terms, c.scores, err));
        enter(kb, &c, 0);
    }
    if (by != ESP_BY_BM25) {
        ESP_TRY(esp_encoders_embed(kb->encoders, scratch, &query, 1, &vector, err));
        for (size_t i = 0; i < records; i++) c.scores[i] = cosine_at(kb, i, vector);
        enter(kb, &c, -INFINITY);
    }
    const size_t found = esp_top(c.order, ESP_MIN(skip + count, records), c.fusion, records);
    for (size_t i = skip; i < found && c.ranks[c.order[i]]; i++) {
        f.match.rank = c.ranks[c.order[i]];
        f.match.fusion = (double)c.fusion[c.order[i]] / (by == ESP_BY_BOTH ? 2 : 1);
        ESP_TRY(fetch(kb, (size_t)c.order[i], f, err));
    }
    return ESP_OK;
}

esp_status esp_kb_search(esp_kb *kb, esp_arena *arena, esp_str query, esp_retriever by, size_t skip,
                         size_t count, esp_kb_matches *out, esp_error *err) {
    ESP_TRY(look(kb, err));
    return ESP_WITH_ARENA(search, kb, query, by, skip, count, (finding){arena, .out = out}, err);
}
