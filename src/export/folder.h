/* The Hugging Face folders: an adapter for PEFT, or a whole model for transformers. */
#pragma once

#include "export/subject.h"

/* Makes the folder. */
esp_status esp_export_folder(esp_subject *s, const char *folder, esp_error *err);
