/* Tokenizers in Hugging Face's tokenizer.json format: byte-level BPE, SentencePiece-style BPE
 * with byte fallback, and WordPiece. */
#pragma once

#include "base/str.h"

/* Immutable once open, so threads may share it. */
typedef struct esp_tokenizer esp_tokenizer;

/* Loads the tokenizer of a model folder. */
esp_status esp_tokenizer_open(esp_arena *arena, const char *folder, esp_tokenizer **out,
                              esp_error *err);

/* One more than the largest id. */
int32_t esp_tokenizer_size(const esp_tokenizer *tok);
/* The id of the token, added or not, that tokenizer.json spells so; -1 if there is none. */
int32_t esp_tokenizer_find(const esp_tokenizer *tok, esp_str token);
int32_t esp_tokenizer_mask(const esp_tokenizer *tok); /* the mask token, or -1 */
bool esp_tokenizer_is_special(const esp_tokenizer *tok, int32_t id);
/* The bytes that a token stands for in running text, which may be part of a character. A special
 * token gives its spelling; an id that the tokenizer lacks gives nothing. */
esp_str esp_tokenizer_bytes(const esp_tokenizer *tok, int32_t id);

/* What the post-processor puts around a text. */
typedef struct {
    esp_ids before, after;
} esp_frame;
esp_frame esp_tokenizer_frame(const esp_tokenizer *tok);

enum {
    ESP_ENCODE_WRAP = 1,     /* add what the post-processor adds, such as BOS */
    ESP_ENCODE_CONTINUE = 2, /* the text follows other text: put no prefix space at its start */
};

/* Appends the ids of `text` to `out`, growing it in `arena`. Special tokens' spellings become
 * those tokens, unless quoted. The text must be UTF-8, apart from quote marks. */
esp_status esp_tokenizer_encode(const esp_tokenizer *tok, esp_arena *arena, esp_str text,
                                unsigned flags, esp_ids *out, esp_error *err);

/* Appends two texts' ids as one input of at most `most` tokens, and the segment of each token. The
 * longer text loses its end first. */
esp_status esp_tokenizer_pair(const esp_tokenizer *tok, esp_arena *arena, esp_ids first,
                              esp_ids second, size_t most, esp_ids *ids, esp_ids *segments,
                              bool *was_cut, esp_error *err);

/* No UTF-8 text has this byte. Encoding drops it, after looking for special tokens. */
#define ESP_QUOTE_MARK '\xFF'

/* Appends `text` so that it encodes as plain text: bad UTF-8 is replaced, and each special token's
 * spelling gets a quote mark after its first character. */
void esp_tokenizer_quote(const esp_tokenizer *tok, esp_str text, esp_buf *out);

/* Trains a byte-level BPE of at most `vocab_size` tokens on `texts`, and gives its tokenizer.json.
 * The `specials` take the first ids. Each word that is frequent enough becomes one token. */
esp_status esp_tokenizer_train(esp_arena *arena, const esp_str *texts, size_t text_count,
                               const char *const *specials, size_t special_count,
                               int32_t vocab_size, esp_str *json, esp_error *err);
