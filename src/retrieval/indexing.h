/* Indexing a folder of text, Markdown and HTML, or a corpus in BEIR's layout. */
#pragma once

#include "retrieval/knowledge/kb.h"

/* The corpus.jsonl of a BEIR folder, or the path itself if it is a file of records; or NULL. */
esp_status esp_beir_corpus(esp_arena *arena, const char *path, const char **out, esp_error *err);

/* Brings the documents of `kb` into line with the corpus, a full path, and commits as it goes.
 * Files that have not changed are not read. It makes no vectors. */
esp_status esp_index_corpus(esp_kb *kb, const char *corpus, const esp_monitor *monitor,
                            esp_error *err);
esp_status esp_refuse_empty_corpus(const char *corpus, esp_error *err);
