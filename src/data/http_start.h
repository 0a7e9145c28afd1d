/* Starting libcurl, and with it OpenSSL, once in a process. */
#pragma once

#include <stdbool.h>

/* False if there was no memory for it. */
bool esp_http_start(void);
