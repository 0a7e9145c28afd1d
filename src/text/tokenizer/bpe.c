#include "text/tokenizer/bpe.h"

#include "text/tokenizer/chars.h"

#include <stdio.h>

static esp_status load_settings(json_object *model, esp_bpe *bpe, esp_error *err) {
    /* Early files name no type. */
    if (esp_json_get(model, "type") && !esp_part_is(model, "BPE"))
        return esp_part_refuse(model, "BPE or WordPiece", err);
    if (!json_object_is_type(esp_json_get(model, "vocab"), json_type_object) ||
        !json_object_is_type(esp_json_get(model, "merges"), json_type_array))
        return esp_fail(err, ESP_ERR_INPUT,
                        "a BPE model needs the object \"vocab\" and the list \"merges\"");
    ESP_TRY(esp_part_check(model,
                           "type vocab merges unk_token fuse_unk byte_fallback ignore_merges "
                           "dropout continuing_subword_prefix end_of_word_suffix",
                           err));
    double dropout = 0;
    esp_str prefix = {0}, suffix = {0};
    ESP_TRY(esp_json_real(model, "dropout", &dropout, err));
    ESP_TRY(esp_json_text(model, "continuing_subword_prefix", &prefix, err));
    ESP_TRY(esp_json_text(model, "end_of_word_suffix", &suffix, err));
    if (dropout != 0)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "\"dropout\" is not supported; set it to null");
    if (prefix.len || suffix.len)
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "\"%s\" is not supported; use another model",
                        prefix.len ? "continuing_subword_prefix" : "end_of_word_suffix");
    ESP_TRY(esp_json_bool(model, "fuse_unk", &bpe->fuse_unk, err));
    ESP_TRY(esp_json_bool(model, "byte_fallback", &bpe->byte_fallback, err));
    ESP_TRY(esp_json_bool(model, "ignore_merges", &bpe->ignore_merges, err));
    return ESP_OK;
}

esp_status esp_bpe_load_vocab(esp_arena *arena, const esp_tokenizer_document *doc, esp_bpe *bpe,
                              esp_error *err) {
    if (!doc->vocab.len) return esp_fail(err, ESP_ERR_INPUT, "\"vocab\" is empty");
    ESP_TRY(esp_string_map_reserve(arena, &bpe->ids, doc->vocab.len, err));
    if (bpe->byte_level) ESP_TRY(esp_string_map_reserve(arena, &bpe->words, doc->vocab.len, err));
    esp_buf bytes = {arena};
    for (size_t i = 0; i < doc->vocab.len; i++) {
        esp_vocab_entry entry = doc->vocab.items[i];
        entry.spelling.ptr = esp_strdup(arena, entry.spelling);
        ESP_NEED(entry.spelling.ptr);
        ESP_TRY(esp_string_map_set(arena, &bpe->ids, entry.spelling, entry.id, err));
        if (bpe->ids.len == i)
            return esp_fail(err, ESP_ERR_INPUT, "\"vocab\" has \"%.*s\" twice",
                            ESP_STR_BRIEF(entry.spelling));
        bpe->size = ESP_MAX(bpe->size, entry.id + 1);

        bytes.len = 0;
        if (!bpe->byte_level || !esp_alphabet_read(entry.spelling, &bytes)) continue;
        esp_str word;
        ESP_TRY(esp_buf_finish(&bytes, &word, err));
        word.ptr = word.len == entry.spelling.len ? entry.spelling.ptr : esp_strdup(arena, word);
        ESP_NEED(word.ptr);
        ESP_TRY(esp_string_map_set(arena, &bpe->words, word, entry.id, err));
    }
    if (!bpe->byte_level) bpe->words = bpe->ids;
    ESP_ALLOC(arena, bpe->is_whole_word, (size_t)bpe->size);
    return ESP_OK;
}

static esp_status require_id(const esp_bpe *bpe, esp_str spelling, int32_t *id, esp_error *err) {
    *id = esp_string_map_get(&bpe->ids, spelling);
    if (*id >= 0) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%.*s\" is not in \"vocab\"", ESP_STR_BRIEF(spelling));
}

static esp_status load_merge(esp_arena *arena, esp_merge_entry merge, int32_t rank, esp_buf *both,
                             esp_bpe *bpe, esp_error *err) {
    int32_t left, right;
    esp_str spelling;
    both->len = 0;
    esp_buf_add(both, merge.left);
    esp_buf_add(both, merge.right);
    ESP_TRY(esp_buf_finish(both, &spelling, err));
    ESP_TRY(require_id(bpe, merge.left, &left, err));
    ESP_TRY(require_id(bpe, merge.right, &right, err));
    ESP_TRY(require_id(bpe, spelling, &bpe->merged[rank], err));
    return esp_pair_map_set(arena, &bpe->ranks, left, right, rank, err);
}

static esp_status load_fallbacks(json_object *model, esp_bpe *bpe, esp_error *err) {
    for (int byte = 0; byte < 256; byte++) {
        char word = (char)byte, name[8];
        snprintf(name, sizeof name, "<0x%02X>", (unsigned)byte);
        bpe->byte_ids[byte] = esp_string_map_get(&bpe->words, (esp_str){&word, 1});
        bpe->fallback_ids[byte] = esp_string_map_get(&bpe->ids, esp_cstr(name));
        if (bpe->byte_level && bpe->byte_fallback && bpe->byte_ids[byte] < 0)
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "\"byte_fallback\" is not supported with ByteLevel; use another model");
    }
    esp_str unk = {0};
    ESP_TRY(esp_json_text(model, "unk_token", &unk, err));
    if (unk.ptr) ESP_TRY_AT(require_id(bpe, unk, &bpe->unk, err), err, "unk_token");
    return ESP_OK;
}

esp_status esp_bpe_load(esp_arena *arena, const esp_tokenizer_document *doc, bool byte_level,
                        esp_bpe *out, esp_error *err) {
    json_object *model = esp_json_get(doc->root, "model");
    *out = (esp_bpe){.byte_level = byte_level, .unk = -1};
    ESP_TRY(load_settings(model, out, err));
    ESP_TRY(esp_bpe_load_vocab(arena, doc, out, err));
    ESP_TRY(load_fallbacks(model, out, err));
    ESP_ALLOC(arena, out->merged, doc->merges.len);
    ESP_TRY(esp_pair_map_reserve(arena, &out->ranks, doc->merges.len, err));
    esp_buf both = {arena};
    for (size_t i = 0; i < doc->merges.len; i++)
        ESP_TRY_AT(load_merge(arena, doc->merges.items[i], (int32_t)i, &both, out, err), err,
                   "merge %zu", i + 1);
    return ESP_OK;
}

static void add_symbol(esp_bpe_memory *memory, int32_t id) {
    int32_t at = (int32_t)memory->symbols.len++;
    memory->symbols.items[at] = (esp_symbol){id, at - 1, at + 1};
}

static bool add_fallback(const esp_bpe *bpe, esp_bpe_memory *memory, esp_str character) {
    if (!bpe->byte_fallback) return false;
    for (size_t i = 0; i < character.len; i++)
        if (bpe->fallback_ids[(uint8_t)character.ptr[i]] < 0) return false;
    for (size_t i = 0; i < character.len; i++)
        add_symbol(memory, bpe->fallback_ids[(uint8_t)character.ptr[i]]);
    return true;
}

/* As in the reference, an unknown character is dropped if there is no unk token, and an unk waits
 * for the next known character even past fallback bytes. */
static void add_characters(const esp_bpe *bpe, esp_bpe_memory *memory, esp_str word) {
    bool unk_waits = false;
    for (size_t at = 0, len; at < word.len; at += len) {
        len = bpe->byte_level ? 1 : esp_char_len(word.ptr[at]);
        esp_str character = {word.ptr + at, len};
        int32_t id = len == 1 ? bpe->byte_ids[(uint8_t)word.ptr[at]]
                              : esp_string_map_get(&bpe->words, character);
        if (id >= 0) {
            if (unk_waits) add_symbol(memory, bpe->unk);
            unk_waits = false;
            add_symbol(memory, id);
        } else if (!add_fallback(bpe, memory, character) && bpe->unk >= 0) {
            if (unk_waits && !bpe->fuse_unk) add_symbol(memory, bpe->unk);
            unk_waits = true;
        }
    }
    if (unk_waits) add_symbol(memory, bpe->unk);
}

/* The rank of merging a symbol with the next one, or -1. */
static int32_t rank_at(const esp_bpe *bpe, const esp_symbol *symbols, int32_t at) {
    if (at < 0 || symbols[at].id < 0 || symbols[at].next < 0) return -1;
    return esp_pair_map_get(&bpe->ranks, symbols[at].id, symbols[symbols[at].next].id);
}

static esp_status offer(const esp_bpe *bpe, esp_bpe_memory *memory, int32_t at, esp_error *err) {
    int32_t rank = rank_at(bpe, memory->symbols.items, at);
    if (rank < 0) return ESP_OK;
    esp_queued merge = {(uint32_t)rank, (uint32_t)at};
    return esp_merge_queue_push(memory->arena, &memory->queue, merge, err);
}

static esp_status merge_symbols(const esp_bpe *bpe, esp_bpe_memory *memory, esp_error *err) {
    esp_symbol *symbols = memory->symbols.items;
    int32_t last = (int32_t)memory->symbols.len - 1;
    symbols[last].next = -1;
    for (int32_t at = 0; at < last; at++) ESP_TRY(offer(bpe, memory, at, err));
    while (memory->queue.len) {
        esp_queued best = esp_merge_queue_pop(&memory->queue);
        int32_t at = (int32_t)best.item, rank = (int32_t)best.priority;
        if (rank_at(bpe, symbols, at) != rank) continue; /* another merge took one of the two */
        esp_symbol_merge(symbols, at, bpe->merged[rank]);
        ESP_TRY(offer(bpe, memory, symbols[at].previous, err));
        ESP_TRY(offer(bpe, memory, at, err));
    }
    return ESP_OK;
}

esp_status esp_bpe_encode(const esp_bpe *bpe, esp_bpe_memory *memory, esp_str word,
                          esp_arena *arena, esp_ids *out, esp_error *err) {
    int32_t whole = esp_string_map_get(&bpe->words, word);
    if (whole >= 0 && (bpe->ignore_merges ||
                       atomic_load_explicit(&bpe->is_whole_word[whole], memory_order_relaxed))) {
        ESP_PUSH(arena, *out, whole);
        return ESP_OK;
    }
    if (word.len > INT32_MAX)
        return esp_fail(err, ESP_ERR_INPUT, "a word is over the limit of 2 GiB; split the text");
    memory->symbols.len = memory->queue.len = 0;
    ESP_RESERVE(memory->arena, memory->symbols, word.len);
    add_characters(bpe, memory, word);
    if (!memory->symbols.len) return ESP_OK;
    ESP_TRY(merge_symbols(bpe, memory, err));

    const esp_symbol *symbols = memory->symbols.items;
    for (int32_t at = 0; at >= 0; at = symbols[at].next) ESP_PUSH(arena, *out, symbols[at].id);
    if (symbols[0].id == whole && symbols[0].next < 0)
        atomic_store_explicit(&bpe->is_whole_word[whole], true, memory_order_relaxed);
    return ESP_OK;
}
