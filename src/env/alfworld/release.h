/* The copy of ALFWorld's published games in the user's cache. */
#pragma once

#include "base/monitor.h"
#include "base/str.h"

/* The zip's path. If it is not installed, fails with the command that installs it. */
esp_status esp_alf_release_find(esp_arena *arena, const char **path, esp_error *err);
/* Downloads the zip unless it is there, from ESPALIER_ALFWORLD_URL if that is set. */
esp_status esp_alf_release_install(esp_arena *arena, const esp_monitor *monitor, const char **path,
                                   esp_error *err);
