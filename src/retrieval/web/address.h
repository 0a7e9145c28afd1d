/* The address rule: a page that a stranger names may not lead into this machine or its network. */
#pragma once

struct sockaddr;

/* Why an address is not public: "loopback", "private", "link-local", ... NULL if it is. */
const char *esp_address_refusal(const struct sockaddr *address);
/* The same for a URL's host, without a look-up. Of names, only localhost's are known. */
const char *esp_host_refusal(const char *host);
