/* The roles of one command. The first local model hosts the rest: they share its device, engine and
 * memory. */
#pragma once

#include "role/endpoint.h"

typedef struct {
    esp_arena *arena;
    esp_machine_config machine;
    const esp_monitor *monitor;
    esp_lm *host;    /* NULL until there is one */
    bool only_reads; /* its models hold no chats, so they need no template */
} esp_company;

typedef struct {
    const esp_lm_config *config; /* must outlive the role */
    const esp_endpoint_config *server;
    esp_tuning_config *tuning; /* NULL if it is frozen, as an endpoint must be */
    esp_rng rng;               /* starts a new adapter */
} esp_part_to_cast;

/* Leaves the role's sampling alone. */
esp_status esp_company_cast(esp_company *company, esp_part_to_cast part, esp_role *role,
                            esp_error *err);
