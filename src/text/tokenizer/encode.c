/* Text to ids, and the quoting that keeps special tokens out of it. */
#include "text/tokenizer/internal.h"

#include "text/tokenizer/chars.h"

typedef struct {
    const esp_tokenizer *tok;
    esp_arena *arena; /* the caller's, which holds only `out` */
    esp_ids *out;
    esp_word_sink sink;
    esp_bpe_memory memory;
} encoder;

static esp_status encode_word(void *context, esp_str word, esp_error *err) {
    encoder *e = context;
    if (e->tok->wordpiece.starts)
        return esp_wordpiece_encode(&e->tok->wordpiece, word, e->arena, e->out, err);
    return esp_bpe_encode(&e->tok->bpe, &e->memory, word, e->arena, e->out, err);
}

static esp_status encode_piece(encoder *e, esp_marked_text piece, esp_text_place place,
                               esp_error *err) {
    const esp_tokenizer *tok = e->tok;
    ESP_TRY(
        esp_normalize(&tok->normalizer, &e->sink.memory, place != ESP_TEXT_RESUMED, &piece, err));
    for (esp_added_scan scan = {&tok->after_normalizing, piece}; esp_added_next(&scan);) {
        esp_str plain = esp_str_slice(piece.text, scan.begin, scan.end);
        ESP_TRY(esp_split(&tok->splitter, plain, place, &e->sink, err));
        if (scan.token) ESP_PUSH(e->arena, *e->out, scan.token->id);
        place = ESP_TEXT_LATER;
    }
    return ESP_OK;
}

/* Checks that the text is UTF-8, and takes the quote marks out of it. */
static esp_status read_marks(esp_arena *scratch, esp_str text, esp_marked_text *out,
                             esp_error *err) {
    *out = (esp_marked_text){text};
    if (esp_utf8_valid_prefix(text) == text.len) return ESP_OK;
    char *plain, *quoted;
    ESP_ALLOC(scratch, plain, text.len);
    ESP_ALLOC(scratch, quoted, text.len);
    size_t len = 0;
    for (size_t at = 0; at < text.len; at++) {
        size_t valid = esp_utf8_valid_prefix(esp_str_from(text, at));
        memcpy(plain + len, text.ptr + at, valid);
        len += valid;
        at += valid;
        if (at == text.len) break;
        if (text.ptr[at] != ESP_QUOTE_MARK)
            return esp_fail(err, ESP_ERR_INPUT,
                            "the text is not UTF-8 at byte %zu; convert it to UTF-8", at + 1);
        if (len) quoted[len - 1] = 1;
    }
    *out = (esp_marked_text){{plain, len}, quoted};
    return ESP_OK;
}

static esp_status encode(encoder *e, esp_str text, unsigned flags, esp_error *err) {
    const esp_tokenizer *tok = e->tok;
    esp_marked_text source;
    ESP_TRY(read_marks(e->memory.arena, text, &source, err));
    bool wrap = flags & ESP_ENCODE_WRAP;
    if (wrap) ESP_EXTEND(e->arena, *e->out, tok->prefix.items, tok->prefix.len);
    esp_text_place place = flags & ESP_ENCODE_CONTINUE ? ESP_TEXT_RESUMED : ESP_TEXT_START;
    for (esp_added_scan scan = {&tok->before_normalizing, source}; esp_added_next(&scan);) {
        ESP_TRY(encode_piece(e, esp_marked_slice(source, scan.begin, scan.end), place, err));
        if (scan.token) ESP_PUSH(e->arena, *e->out, scan.token->id);
        place = ESP_TEXT_LATER;
    }
    if (wrap) ESP_EXTEND(e->arena, *e->out, tok->suffix.items, tok->suffix.len);
    return ESP_OK;
}

esp_status esp_tokenizer_encode(const esp_tokenizer *tok, esp_arena *arena, esp_str text,
                                unsigned flags, esp_ids *out, esp_error *err) {
    esp_arena *scratch = esp_arena_new();
    ESP_NEED(scratch);
    encoder e = {tok, arena, out, {encode_word, &e, {scratch}}, {scratch}};
    size_t old_len = out->len;
    esp_status status = encode(&e, text, flags, err);
    if (status != ESP_OK) out->len = old_len;
    esp_arena_free(scratch);
    return status;
}

/* Marks every spelling, also where they overlap, and one that the end of the text cuts short, so
 * that two quoted texts cannot make a special token between them. */
static void mark_spellings(const esp_tokenizer *tok, esp_str text, bool mark_all, esp_buf *out) {
    size_t copied = 0;
    for (size_t at = 0, end; at < text.len; at = end) {
        end = at + esp_char_len(text.ptr[at]);
        if (!mark_all && !esp_added_may_start(&tok->specials, esp_str_from(text, at))) continue;
        esp_buf_add(out, esp_str_slice(text, copied, end));
        esp_buf_char(out, ESP_QUOTE_MARK);
        copied = end;
    }
    esp_buf_add(out, esp_str_from(text, copied));
}

/* Whether normalising would make a special token out of text that does not spell it. */
static esp_status hides_special(const esp_tokenizer *tok, esp_arena *scratch, esp_str quoted,
                                bool *hides, esp_error *err) {
    esp_search_memory memory = {scratch};
    esp_marked_text text;
    ESP_TRY(read_marks(scratch, quoted, &text, err));
    ESP_TRY(esp_normalize(&tok->normalizer, &memory, false, &text, err));
    *hides = false;
    for (size_t at = 0, end; at < text.text.len && !*hides; at = end) {
        end = at + esp_char_len(text.text.ptr[at]);
        *hides = esp_added_may_start(&tok->normalized_specials, esp_str_from(text.text, at)) &&
                 !esp_marked_any(text, at, end);
    }
    return ESP_OK;
}

void esp_tokenizer_quote(const esp_tokenizer *tok, esp_str text, esp_buf *out) {
    if (esp_utf8_valid_prefix(text) < text.len) {
        esp_buf repaired = {out->arena};
        esp_buf_add_lossy(&repaired, text);
        out->failed |= repaired.failed;
        text = (esp_str){repaired.ptr, repaired.len};
    }
    size_t start = out->len;
    mark_spellings(tok, text, false, out);
    if (!tok->normalized_specials.nodes.len || !text.len || out->failed) return;

    /* Where a hidden one came from is not known, so every character gets a mark. That is also the
     * safe answer if the check fails. */
    bool hides = true;
    esp_error unused;
    esp_arena *scratch = esp_arena_new();
    esp_str quoted = {out->ptr + start, out->len - start};
    if (scratch) hides_special(tok, scratch, quoted, &hides, &unused);
    esp_arena_free(scratch);
    if (!hides) return;
    out->len = start;
    mark_spellings(tok, text, true, out);
}
