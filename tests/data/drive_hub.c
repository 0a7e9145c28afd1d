/* drive_hub ID: prints a model's folder. Notes, progress and errors go to standard error. */
#include "data/hub.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

static atomic_bool stop;

static void on_interrupt(int number) {
    (void)number;
    stop = true;
}

static void print_note(void *context, bool warning, const char *text) {
    fprintf(context, "%s: %s\n", warning ? "warning" : "note", text);
}

static void print_progress(void *context, const esp_progress *p) {
    fprintf(context, "progress: %s %" PRId64 "/%" PRId64 "\n", p->label, p->done, p->total);
}

int main(int argc, char **argv) {
    if (argc != 2) return 64;
    esp_arena *arena = esp_arena_new();
    if (!arena) return 1;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    esp_monitor monitor = {stderr, print_note, print_progress, &stop};
    esp_error err;
    const char *folder;
    esp_status status = esp_hub_model(arena, argv[1], &monitor, &folder, &err);
    if (status)
        fprintf(stderr, "error: %s\n", err.message);
    else
        puts(folder);
    esp_arena_free(arena);
    if (status == ESP_ERR_INTERRUPTED) return 130;
    return status == ESP_ERR_INPUT ? 2 : status != ESP_OK;
}
