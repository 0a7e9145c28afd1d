/* Writing a model for other tools: PEFT, transformers and llama.cpp. */
#pragma once

#include "base/monitor.h"
#include "base/options.h"

enum { ESP_EXPORT_MERGED, ESP_EXPORT_PEFT, ESP_EXPORT_GGUF };

typedef struct {
    const char *model, *adapter, *out;
    int format;
    bool adapter_only;
    int dtype; /* an esp_precision */
    const char *chat_template;
    int64_t threads;
} esp_export_config;
extern const esp_option_group esp_export_options;

typedef struct {
    const char *dtype;
    int64_t weights, bytes; /* in its tensors */
} esp_exported;

/* The result appears at `out` whole or not at all. Nothing may be there but an empty folder. */
esp_status esp_export(const esp_export_config *config, const esp_monitor *monitor,
                      esp_exported *out, esp_error *err);
