/* Training a byte-level BPE (Sennrich et al. 2016). Each distinct word is held once, with its
 * count. A merge visits only the places where its pair occurs, so all of training is O(n log n). */
#include "text/tokenizer/internal.h"

#include "text/tokenizer/chars.h"

#define MAX_TEXT ((size_t)512 << 20) /* keeps counts and indexes within 31 bits */
#define BYTE_LEVEL                                                                                 \
    "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":true,\"use_regex\":true}"

typedef struct {
    esp_str bytes;
    int32_t count;
} word;

typedef struct {
    int32_t left, right, count;
    int32_t first, last; /* its list of places, from left to right; some may be out of date */
} pair;

typedef struct {
    int32_t symbol, next;
} place;

/* Ids here leave out the special tokens: the bytes come first, and then one for each merge. */
typedef struct {
    esp_arena *arena;
    esp_added_set specials;
    ESP_VEC(word) words;
    esp_string_map word_index;
    ESP_VEC(esp_symbol) symbols;
    esp_ids weights; /* by symbol, the count of its word */
    ESP_VEC(pair) pairs;
    esp_pair_map pair_index;
    ESP_VEC(place) places;
    esp_merge_queue queue;
    ESP_VEC(esp_str) spellings; /* by id */
    ESP_VEC(pair) merges;
} trainer;

static esp_status add_special(trainer *t, esp_str content, esp_string_map *seen, esp_error *err) {
    static const esp_added_token any_special = {.special = true};
    if (!content.len || esp_utf8_valid_prefix(content) < content.len)
        return esp_fail(err, ESP_ERR_INPUT, "a special token must be UTF-8 text and not empty");
    if (esp_string_map_get(seen, content) >= 0)
        return esp_fail(err, ESP_ERR_INPUT, "the special token %.*s is given twice",
                        ESP_STR_BRIEF(content));
    /* No merge spells longer ASCII content, because it is cut out of the texts. */
    esp_buf bytes = {t->arena};
    bool in_alphabet = esp_alphabet_read(content, &bytes);
    ESP_NEED(!bytes.failed);
    if (in_alphabet && (bytes.len == 1 || bytes.len < content.len))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the special token %.*s is spelled like an ordinary one; choose another",
                        ESP_STR_BRIEF(content));
    ESP_TRY(esp_string_map_set(t->arena, seen, content, 0, err));
    return esp_added_insert(t->arena, &t->specials, content, &any_special, err);
}

static esp_status count_word(void *context, esp_str bytes, esp_error *err) {
    trainer *t = context;
    int32_t index = esp_string_map_get(&t->word_index, bytes);
    if (index >= 0) {
        t->words.items[index].count++;
        return ESP_OK;
    }
    bytes.ptr = esp_strdup(t->arena, bytes);
    ESP_NEED(bytes.ptr);
    ESP_PUSH(t->arena, t->words, (word){bytes, 1});
    return esp_string_map_set(t->arena, &t->word_index, bytes, (int32_t)t->words.len - 1, err);
}

static esp_status count_words(trainer *t, const esp_str *texts, size_t count, esp_error *err) {
    json_object *stage;
    esp_splitter splitter = {0};
    ESP_TRY(esp_json_parse(t->arena, ESP_STR(BYTE_LEVEL), &stage, err));
    ESP_TRY(esp_splitter_load(t->arena, stage, &splitter, err));
    esp_word_sink sink = {count_word, t, {t->arena}};
    for (size_t i = 0, total = 0; i < count; i++) {
        total += texts[i].len;
        if (total > MAX_TEXT)
            return esp_fail(err, ESP_ERR_INPUT,
                            "a tokenizer trains on at most 512 MiB of text; give it a sample");
        size_t valid = esp_utf8_valid_prefix(texts[i]);
        if (valid < texts[i].len)
            return esp_fail(err, ESP_ERR_INPUT,
                            "text %zu is not UTF-8 at byte %zu; convert it to UTF-8", i + 1,
                            valid + 1);
        for (esp_added_scan scan = {&t->specials, {texts[i]}}; esp_added_next(&scan);) {
            esp_str plain = esp_str_slice(texts[i], scan.begin, scan.end);
            ESP_TRY(esp_split(&splitter, plain, ESP_TEXT_LATER, &sink, err));
        }
    }
    return ESP_OK;
}

/* Counts the pair that starts at a symbol, if one does. */
static esp_status count_pair(trainer *t, int32_t at, esp_error *err) {
    const esp_symbol *symbols = t->symbols.items;
    if (at < 0 || symbols[at].next < 0) return ESP_OK;
    int32_t left = symbols[at].id, right = symbols[symbols[at].next].id;
    int32_t index = esp_pair_map_get(&t->pair_index, left, right), here = (int32_t)t->places.len;
    ESP_PUSH(t->arena, t->places, (place){at, -1});
    if (index < 0) {
        ESP_PUSH(t->arena, t->pairs, (pair){left, right, t->weights.items[at], here, here});
        return esp_pair_map_set(t->arena, &t->pair_index, left, right, (int32_t)t->pairs.len - 1,
                                err);
    }
    pair *p = &t->pairs.items[index];
    p->count += t->weights.items[at];
    t->places.items[p->last].next = here;
    p->last = here;
    return ESP_OK;
}

static void uncount_pair(trainer *t, int32_t at) {
    const esp_symbol *symbols = t->symbols.items;
    if (at < 0 || symbols[at].next < 0) return;
    int32_t index = esp_pair_map_get(&t->pair_index, symbols[at].id, symbols[symbols[at].next].id);
    t->pairs.items[index].count -= t->weights.items[at];
}

static esp_status lay_out_word(trainer *t, word w, esp_error *err) {
    for (size_t i = 0; i < w.bytes.len; i++) {
        int32_t at = (int32_t)t->symbols.len, previous = i ? at - 1 : -1;
        ESP_PUSH(t->arena, t->symbols, (esp_symbol){(uint8_t)w.bytes.ptr[i], previous, -1});
        ESP_PUSH(t->arena, t->weights, w.count);
        if (i) t->symbols.items[previous].next = at;
        ESP_TRY(count_pair(t, previous, err));
    }
    return ESP_OK;
}

static esp_status add_spelling(trainer *t, const esp_buf *b, esp_error *err) {
    esp_str spelling;
    ESP_TRY(esp_buf_finish(b, &spelling, err));
    ESP_PUSH(t->arena, t->spellings, spelling);
    return ESP_OK;
}

static esp_status merge_pair(trainer *t, pair p, esp_error *err) {
    int32_t id = (int32_t)t->spellings.len;
    esp_buf spelling = {t->arena};
    esp_buf_add(&spelling, t->spellings.items[p.left]);
    esp_buf_add(&spelling, t->spellings.items[p.right]);
    ESP_TRY(add_spelling(t, &spelling, err));
    ESP_PUSH(t->arena, t->merges, p);

    esp_symbol *symbols = t->symbols.items;
    for (int32_t i = p.first; i >= 0; i = t->places.items[i].next) {
        int32_t at = t->places.items[i].symbol, next = symbols[at].next;
        if (symbols[at].id != p.left || next < 0 || symbols[next].id != p.right) continue;
        uncount_pair(t, symbols[at].previous);
        uncount_pair(t, at);
        uncount_pair(t, next);
        esp_symbol_merge(symbols, at, id);
        ESP_TRY(count_pair(t, symbols[at].previous, err));
        ESP_TRY(count_pair(t, at, err));
    }
    return ESP_OK;
}

static uint32_t priority(pair p) { return (uint32_t)(INT32_MAX - p.count); }

static esp_status enqueue(trainer *t, size_t index, esp_error *err) {
    if (t->pairs.items[index].count < 2) return ESP_OK;
    esp_queued entry = {priority(t->pairs.items[index]), (uint32_t)index};
    return esp_merge_queue_push(t->arena, &t->queue, entry, err);
}

/* Merges the most frequent pair, and among equals the first seen, until there are `size` tokens.
 * Once queued, a pair's count can only fall, so it is enough to check it on the way out. */
static esp_status learn(trainer *t, size_t size, esp_error *err) {
    for (int value = 0; value < 256; value++) {
        char byte = (char)value;
        esp_buf spelling = {t->arena};
        esp_alphabet_spell((esp_str){&byte, 1}, &spelling);
        ESP_TRY(add_spelling(t, &spelling, err));
    }
    for (size_t i = 0; i < t->words.len; i++) ESP_TRY(lay_out_word(t, t->words.items[i], err));
    for (size_t queued = 0; t->spellings.len < size;) {
        for (; queued < t->pairs.len; queued++) ESP_TRY(enqueue(t, queued, err));
        if (!t->queue.len) break;
        esp_queued best = esp_merge_queue_pop(&t->queue);
        pair p = t->pairs.items[best.item];
        ESP_TRY(priority(p) == best.priority ? merge_pair(t, p, err) : enqueue(t, best.item, err));
    }
    return ESP_OK;
}

static void write_model(const trainer *t, const char *const *specials, size_t special_count,
                        esp_buf *b) {
    esp_put_open(b, "model", '{');
    esp_put_text(b, "type", "BPE");
    esp_put_open(b, "vocab", '{');
    for (size_t i = 0; i < special_count; i++) esp_put_int(b, specials[i], (int64_t)i);
    for (size_t i = 0; i < t->spellings.len; i++)
        esp_put_int(b, t->spellings.items[i].ptr, (int64_t)(special_count + i));
    esp_put_close(b, '}');
    esp_put_open(b, "merges", '[');
    for (size_t i = 0; i < t->merges.len; i++) {
        esp_put_open(b, NULL, '[');
        esp_put_str(b, NULL, t->spellings.items[t->merges.items[i].left]);
        esp_put_str(b, NULL, t->spellings.items[t->merges.items[i].right]);
        esp_put_close(b, ']');
    }
    esp_put_close(b, ']');
    esp_put_close(b, '}');
}

static void write_json(const trainer *t, const char *const *specials, size_t special_count,
                       esp_buf *b) {
    esp_put_open(b, NULL, '{');
    esp_put_text(b, "version", "1.0");
    esp_put_open(b, "added_tokens", '[');
    for (size_t i = 0; i < special_count; i++) {
        esp_put_open(b, NULL, '{');
        esp_put_int(b, "id", (int64_t)i);
        esp_put_text(b, "content", specials[i]);
        esp_put_bool(b, "single_word", false);
        esp_put_bool(b, "lstrip", false);
        esp_put_bool(b, "rstrip", false);
        esp_put_bool(b, "normalized", false);
        esp_put_bool(b, "special", true);
        esp_put_close(b, '}');
    }
    esp_put_close(b, ']');
    esp_put_text(b, "normalizer", NULL);
    esp_put_raw(b, "pre_tokenizer", ESP_STR(BYTE_LEVEL));
    esp_put_text(b, "post_processor", NULL);
    esp_put_raw(b, "decoder", ESP_STR(BYTE_LEVEL));
    write_model(t, specials, special_count, b);
    esp_put_close(b, '}');
    esp_buf_char(b, '\n');
}

esp_status esp_tokenizer_train(esp_arena *arena, const esp_str *texts, size_t text_count,
                               const char *const *specials, size_t special_count,
                               int32_t vocab_size, esp_str *json, esp_error *err) {
    if (vocab_size < (int64_t)special_count + 256 || vocab_size > ESP_MAX_TOKENS)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the vocabulary size must be from %zu (256 bytes and %zu special tokens) "
                        "to %d, not %d",
                        special_count + 256, special_count, ESP_MAX_TOKENS, vocab_size);
    trainer t = {.arena = esp_arena_new()};
    ESP_NEED(t.arena);
    esp_string_map seen = {0};
    esp_status status = ESP_OK;
    for (size_t i = 0; i < special_count && !status; i++)
        status = add_special(&t, esp_cstr(specials[i]), &seen, err);
    if (!status) status = count_words(&t, texts, text_count, err);
    if (!status) status = learn(&t, (size_t)vocab_size - special_count, err);
    if (!status) {
        esp_buf b = {arena};
        write_json(&t, specials, special_count, &b);
        status = esp_buf_finish(&b, json, err);
    }
    esp_arena_free(t.arena);
    return status;
}
