/* Reading any page on the web, as its site's robots.txt permits. */
#pragma once

#include "retrieval/backend.h"
#include "retrieval/web/client.h"

typedef struct esp_pages esp_pages;

esp_status esp_pages_open(esp_arena *arena, esp_web *web, size_t max_page, esp_pages **out,
                          esp_error *err);
/* A page that may not or cannot be read gives ESP_ERR_IO. */
esp_status esp_pages_read(esp_pages *pages, esp_arena *arena, esp_str url, esp_document *out,
                          esp_error *err);
