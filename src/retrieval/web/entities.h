/* The names of characters that HTML5 added to HTML 4's. */
#pragma once

#include "base/str.h"

/* Appends what `name` stands for, as numbered references; false if it is none of them. */
bool esp_entity_add(esp_buf *out, const char *name);
