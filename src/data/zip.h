/* Zip archives: stored and deflated members, and zip64. */
#pragma once

#include "data/archive.h"

/* As esp_archive_walk, whatever the file is called. Members come in the order of their names, each
 * checked against its CRC. Messages do not name the archive. */
esp_status esp_zip_walk(esp_arena *scratch, esp_str zip, const esp_archive_visitor *visitor,
                        esp_error *err);
