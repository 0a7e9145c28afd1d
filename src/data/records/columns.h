/* What a table's cells stand for. A cell has no type, so its column's name decides: it is text,
 * exactly as written, unless the readers of that member want something else. */
#pragma once

#include "base/json.h"

/* In lower case, with _ for each space. NULL when out of memory. */
char *esp_column_name(esp_arena *arena, esp_str written);
/* Whether that would give `name`. */
bool esp_column_is_named(esp_str written, esp_str name);
/* Whether the name, in any letter case, is one that marks a row as a header. */
bool esp_column_is_main(esp_str name);
/* Adds a cell that is not blank to a record. */
esp_status esp_column_add(esp_arena *arena, json_object *record, const char *name, esp_str cell,
                          esp_error *err);
/* Turns an episode's numbers and booleans that are given as text into what they spell. Any record
 * may have those, if it has been through a spreadsheet. */
esp_status esp_columns_settle(esp_arena *arena, json_object *record, bool is_row, esp_error *err);

/* Sets a member, and takes over the reference to `value`. NULL is a failed allocation. */
esp_status esp_member_set(json_object *object, const char *key, json_object *value, esp_error *err);
