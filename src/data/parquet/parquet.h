/* Parquet files, read as JSON Lines. */
#pragma once

#include "base/str.h"

bool esp_is_parquet(esp_str file);

/* Takes one row as a JSON object and a newline, which last until it returns. */
typedef esp_status esp_parquet_sink(void *context, esp_str line, esp_error *err);

/* Gives `sink` every row, in order. Null members are left out, since that is how Parquet stores
 * absent ones. `name` is for messages. */
esp_status esp_parquet_rows(esp_arena *scratch, const char *name, esp_str file,
                            esp_parquet_sink *sink, void *context, esp_error *err);
