/* A library over a few documents in memory, with no model. */
#pragma once

#include "retrieval/findings.h"
#include "retrieval/open.h"

/* Each text is a document, whose id is its place from "0". The list ends with NULL. */
esp_library test_library(const char *const *texts);
