/* The pre-tokenizer, which cuts text into words. No merge crosses a word's edge. */
#pragma once

#include "text/tokenizer/document.h"
#include "text/tokenizer/pattern.h"

typedef struct {
    ESP_VEC(struct esp_splitter_step) steps;
    bool byte_level; /* a word is a string of bytes, not of characters */
} esp_splitter;

esp_status esp_splitter_load(esp_arena *arena, json_object *stage, esp_splitter *out,
                             esp_error *err);

typedef enum {
    ESP_TEXT_START,   /* the piece begins the text */
    ESP_TEXT_RESUMED, /* it begins a text that follows another, and gets no prefix space */
    ESP_TEXT_LATER,
} esp_text_place;

/* Receives words, which are valid only during the call. */
typedef struct {
    esp_status (*take)(void *context, esp_str word, esp_error *err);
    void *context;
    esp_search_memory memory;
} esp_word_sink;

esp_status esp_split(const esp_splitter *splitter, esp_str piece, esp_text_place place,
                     esp_word_sink *sink, esp_error *err);
