/* A tokenizer laid open, for writing it in another program's format. */
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/document.h"

typedef struct {
    esp_str spelling;             /* as in tokenizer.json; `ptr` is NULL for an id with no token */
    const esp_added_token *added; /* or NULL */
} esp_token_entry;

typedef struct {
    esp_tokenizer_document document; /* with the changes that tokenizer_config.json makes to it */
    esp_token_entry *tokens;         /* by id, up to esp_tokenizer_size */
} esp_tokenizer_contents;

/* `tok` is the folder's tokenizer, and must outlive the result. */
esp_status esp_tokenizer_contents_read(esp_arena *arena, const esp_tokenizer *tok,
                                       const char *folder, esp_tokenizer_contents *out,
                                       esp_error *err);
