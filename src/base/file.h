/* Files and folders. Writes reach the disk before they are reported as done. */
#pragma once

#include "base/lock.h"
#include "base/str.h"

#define ESP_PARTIAL ".partial" /* ends the name of what is being written */

/* "folder/name"; NULL when out of memory. */
char *esp_path(esp_arena *arena, const char *folder, const char *name);
/* The path from the root, links resolved. It must exist. */
esp_status esp_path_absolute(esp_arena *arena, const char *path, const char **out, esp_error *err);
/* The path of `name` in Espalier's folder of the user's cache. Nothing is made. */
esp_status esp_cache_path(esp_arena *arena, const char *name, const char **out, esp_error *err);
bool esp_exists(const char *path);
/* For where a disk's fault must not pass for absence. A broken link exists. */
esp_status esp_path_exists(const char *path, bool *out, esp_error *err);
bool esp_is_folder(const char *path);
bool esp_is_plain_file(const char *path); /* and no pipe or device */

/* Reads a file or pipe of at most `limit` bytes. The result ends with an uncounted NUL. */
esp_status esp_file_read(esp_arena *arena, const char *path, size_t limit, esp_str *out,
                         esp_error *err);
/* Maps a file read-only, for as long as the arena lives. */
esp_status esp_file_map(esp_arena *arena, const char *path, esp_str *out, esp_error *err);
/* The same for an open file, which may then be closed. */
esp_status esp_fd_map(esp_arena *arena, int fd, const char *path, esp_str *out, esp_error *err);
/* Lets the system drop mapped bytes from this process's memory; they can still be read. */
void esp_file_evict(esp_str mapped);
enum { ESP_MAPPED_SLICE = 2 << 20 /* about how much to read between evictions */ };

/* A file being written. It takes its name at commit; if the arena is released first, nothing of it
 * is left and any older file of that name stays whole. Of several at once, the last to commit
 * stands. A device, a pipe or an open descriptor such as /dev/stdout is written as it comes. */
typedef struct esp_writer esp_writer;
esp_status esp_writer_open(esp_arena *arena, const char *path, esp_writer **out, esp_error *err);
esp_status esp_writer_add(esp_writer *writer, esp_str bytes, esp_error *err);
esp_status esp_writer_commit(esp_writer *writer, esp_error *err);
bool esp_writer_is_stdout(const esp_writer *writer);
/* Open, add and commit in one call. */
esp_status esp_file_write(const char *path, esp_str bytes, esp_error *err);
esp_status esp_fd_write(int fd, const char *path, esp_str bytes, esp_error *err);
/* fsync, where there is such a thing. If it gives false, errno says why. */
bool esp_fd_sync(int fd);
/* Waits until the names in a folder are on the disk. */
esp_status esp_folder_sync(const char *path, esp_error *err);

/* Makes the folder and its parents; one that exists is fine. */
esp_status esp_folder_make(const char *path, esp_error *err);
/* The names in a folder, sorted, without "." and "..". */
typedef ESP_VEC(const char *) esp_names;
esp_status esp_folder_list(esp_arena *arena, const char *path, esp_names *out, esp_error *err);
/* Removes a file or a whole folder, without following links; a missing one is fine. */
esp_status esp_remove(const char *path, esp_error *err);

/* A folder that appears whole or not at all: fill `*staging`, then commit, which replaces any
 * older folder at `path`. If the arena is released first, nothing of it is left. */
esp_status esp_folder_stage(esp_arena *arena, const char *path, const char **staging,
                            esp_error *err);
esp_status esp_folder_commit(const char *staging, const char *path, esp_error *err);
