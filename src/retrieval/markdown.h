/* The readable text of a Markdown file. */
#pragma once

#include "retrieval/backend.h"

/* Headings, items and a table's rows each become a paragraph. A first heading is the title. */
esp_status esp_markdown_read(esp_arena *arena, esp_str text, esp_document *out, esp_error *err);
