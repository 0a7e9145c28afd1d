#include "text/tokenizer/contents.h"

#include "base/file.h"
#include "text/tokenizer/internal.h"

esp_status esp_tokenizer_contents_read(esp_arena *arena, const esp_tokenizer *tok,
                                       const char *folder, esp_tokenizer_contents *out,
                                       esp_error *err) {
    const char *path = esp_path(arena, folder, "tokenizer.json");
    esp_tokenizer_config config;
    ESP_NEED(path);
    ESP_TRY(esp_tokenizer_document_read(arena, path, &out->document, err));
    ESP_TRY(esp_tokenizer_config_read(arena, folder, &config, err));
    ESP_TRY(esp_tokenizer_config_apply(&config, arena, out->document.root, err));
    ESP_ALLOC(arena, out->tokens, tok->tokens.len);
    for (size_t i = 0; i < out->document.vocab.len; i++) {
        const esp_vocab_entry entry = out->document.vocab.items[i];
        if (entry.id >= esp_tokenizer_size(tok))
            return esp_fail(err, ESP_ERR_INPUT, "%s changed while it was read; try again", path);
        out->tokens[entry.id].spelling = entry.spelling;
    }
    for (const esp_added_token *t = tok->added.items; t < tok->added.items + tok->added.len; t++)
        out->tokens[t->id] = (esp_token_entry){t->content, t};
    return ESP_OK;
}
