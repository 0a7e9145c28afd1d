/* A model or an adapter as llama.cpp expects to find it in a GGUF file. */
#pragma once

#include "export/gguf.h"

#define ESP_USE_MERGED "give --format merged"

/* llama_model.c */
esp_status esp_export_gguf(esp_subject *s, const char *path, esp_error *err);

/* llama_vocab.c: adds the tokenizer and the chat template. */
esp_status esp_gguf_add_vocabulary(esp_gguf *g, const esp_subject *s, esp_error *err);
