#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

char *esp_path(esp_arena *arena, const char *folder, const char *name) {
    bool has_slash = esp_str_ends(esp_cstr(folder), ESP_STR("/"));
    return esp_format(arena, "%s%s%s", folder, has_slash ? "" : "/", name);
}

esp_status esp_path_absolute(esp_arena *arena, const char *path, const char **out, esp_error *err) {
    char resolved[PATH_MAX];
    if (!realpath(path, resolved)) return esp_fail_errno(err, "find", path);
    ESP_NEED(*out = esp_strdup(arena, esp_cstr(resolved)));
    return ESP_OK;
}

esp_status esp_cache_path(esp_arena *arena, const char *name, const char **out, esp_error *err) {
    const char *cache = esp_variable("XDG_CACHE_HOME"), *home = esp_variable("HOME");
    if (!cache && !home)
        return esp_fail(err, ESP_ERR_INPUT, "there is no cache folder; set XDG_CACHE_HOME");
    ESP_NEED(*out = esp_format(arena, "%s%s/espalier/%s", cache ? cache : home,
                               cache ? "" : "/.cache", name));
    return ESP_OK;
}

bool esp_exists(const char *path) { return access(path, F_OK) == 0; }

esp_status esp_path_exists(const char *path, bool *out, esp_error *err) {
    struct stat info;
    *out = lstat(path, &info) == 0;
    if (*out || errno == ENOENT || errno == ENOTDIR) return ESP_OK;
    return esp_fail_errno(err, "find", path);
}

bool esp_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool esp_is_plain_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

static esp_status read_all(esp_arena *arena, int fd, const char *path, size_t limit, esp_str *out,
                           esp_error *err) {
    struct stat info;
    if (fstat(fd, &info)) return esp_fail_errno(err, "read", path);
    if (S_ISDIR(info.st_mode)) info.st_size = 0; /* so that read names the true cause */
    ESP_VEC(char) bytes = {0};
    for (size_t expected = (size_t)info.st_size; ESP_MAX(expected, bytes.len) <= limit;) {
        ESP_RESERVE(arena, bytes, ESP_MAX(expected, bytes.len) + 2);
        ssize_t got = read(fd, bytes.items + bytes.len, bytes.cap - bytes.len - 1);
        if (got < 0 && errno != EINTR) return esp_fail_errno(err, "read", path);
        if (got > 0) bytes.len += (size_t)got;
        if (got == 0) {
            *out = (esp_str){bytes.items, bytes.len};
            return ESP_OK;
        }
    }
    return esp_fail(err, ESP_ERR_INPUT, "%s is over the limit of %zu MiB for this kind of file",
                    path, limit >> 20);
}

esp_status esp_file_read(esp_arena *arena, const char *path, size_t limit, esp_str *out,
                         esp_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return esp_fail_errno(err, "read", path);
    esp_status status = read_all(arena, fd, path, limit, out, err);
    close(fd);
    return status;
}

static void unmap(void *object) {
    const esp_str *mapped = object;
    munmap((void *)mapped->ptr, mapped->len);
}

esp_status esp_fd_map(esp_arena *arena, int fd, const char *path, esp_str *out, esp_error *err) {
    struct stat info;
    if (fstat(fd, &info)) return esp_fail_errno(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return esp_fail(err, ESP_ERR_INPUT, "%s is not an ordinary file; name one", path);
    *out = ESP_STR("");
    if (!info.st_size) return ESP_OK;
    esp_str *mapped;
    ESP_ALLOC(arena, mapped, 1);
    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) return esp_fail_errno(err, "map", path);
    *out = *mapped = (esp_str){bytes, (size_t)info.st_size};
    return esp_arena_defer(arena, unmap, mapped, err);
}

esp_status esp_file_map(esp_arena *arena, const char *path, esp_str *out, esp_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return esp_fail_errno(err, "read", path);
    esp_status status = esp_fd_map(arena, fd, path, out, err);
    close(fd);
    return status;
}

void esp_file_evict(esp_str mapped) {
    size_t offset = (uintptr_t)mapped.ptr % (size_t)sysconf(_SC_PAGESIZE);
    if (mapped.len) madvise((void *)(mapped.ptr - offset), mapped.len + offset, MADV_DONTNEED);
}

esp_status esp_fd_write(int fd, const char *path, esp_str bytes, esp_error *err) {
    while (bytes.len) {
        ssize_t put = write(fd, bytes.ptr, bytes.len);
        if (put < 0 && errno != EINTR) return esp_fail_errno(err, "write", path);
        if (put > 0) bytes = esp_str_from(bytes, (size_t)put);
    }
    return ESP_OK;
}

bool esp_fd_sync(int fd) {
    int result;
    do result = fsync(fd);
    while (result && errno == EINTR);
    return !result || errno == EINVAL || errno == ENOTSUP;
}

/* A folder may be ours to write and not to read, and some file systems refuse to sync one. */
esp_status esp_folder_sync(const char *path, esp_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const bool done = (fd >= 0 && esp_fd_sync(fd)) || errno == EACCES || errno == EBADF;
    const esp_status status = done ? ESP_OK : esp_fail_errno(err, "write", path);
    if (fd >= 0) close(fd);
    return status;
}

static esp_status sync_parent(const char *path, esp_error *err) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return esp_folder_sync(dirname(copy), err);
}

struct esp_writer {
    const char *path;
    const char *partial; /* NULL when writing straight to the path, and after commit */
    int fd;
};

static void abandon(void *object) {
    const esp_writer *writer = object;
    if (writer->partial) unlink(writer->partial);
    if (writer->fd >= 0) close(writer->fd);
}

static bool is_open_as(const struct stat *file, int fd) {
    struct stat info;
    return !fstat(fd, &info) && info.st_dev == file->st_dev && info.st_ino == file->st_ino;
}

/* The descriptor that a path such as /dev/stdout or /dev/fd/3 stands for, or -1. A file behind one
 * is not ours to replace, and opening it anew would lose the place that the shell left it at. */
static int descriptor_behind(const char *path, const struct stat *file) {
    struct stat link;
    const char *name = strrchr(path, '/');
    const int number = name ? (int)strtol(name + 1, NULL, 10) : 0;
    if (lstat(path, &link) || !S_ISLNK(link.st_mode)) return -1;
    if (number > 0 && is_open_as(file, number)) return number;
    if (is_open_as(file, STDOUT_FILENO)) return STDOUT_FILENO;
    return is_open_as(file, STDERR_FILENO) ? STDERR_FILENO : -1;
}

/* One that a dead writer left is used again. While another writer has it, the next name is. */
static esp_status open_partial(esp_arena *arena, esp_writer *writer, esp_error *err) {
    for (int n = 0; !writer->partial; n++) {
        const char *name = n ? esp_format(arena, "%s.%d" ESP_PARTIAL, writer->path, n)
                             : esp_format(arena, "%s" ESP_PARTIAL, writer->path);
        esp_lock_state state;
        ESP_NEED(name);
        if (writer->fd >= 0) close(writer->fd);
        writer->fd = esp_open_locked(name, &state);
        if (writer->fd < 0) return esp_fail_errno(err, "write", writer->path);
        if (state != ESP_LOCK_BUSY) writer->partial = name;
    }
    return ftruncate(writer->fd, 0) ? esp_fail_errno(err, "write", writer->path) : ESP_OK;
}

esp_status esp_writer_open(esp_arena *arena, const char *path, esp_writer **out, esp_error *err) {
    struct stat info;
    ESP_ALLOC(arena, *out, 1);
    esp_writer *writer = *out;
    *writer = (esp_writer){esp_strdup(arena, esp_cstr(path)), .fd = -1};
    ESP_NEED(writer->path);
    ESP_TRY(esp_arena_defer(arena, abandon, writer, err));
    if (stat(path, &info)) return open_partial(arena, writer, err);
    const int given = descriptor_behind(path, &info);
    if (given >= 0 || !S_ISREG(info.st_mode)) {
        writer->fd =
            given >= 0 ? fcntl(given, F_DUPFD_CLOEXEC, 0) : open(path, O_WRONLY | O_CLOEXEC);
        return writer->fd < 0 ? esp_fail_errno(err, "write", path) : ESP_OK;
    }
    /* Replace what a link points to, not the link; and a private file stays so. */
    ESP_TRY(esp_path_absolute(arena, path, &writer->path, err));
    ESP_TRY(open_partial(arena, writer, err));
    fchmod(writer->fd, (info.st_mode & 0777) | S_IRUSR | S_IWUSR);
    return ESP_OK;
}

bool esp_writer_is_stdout(const esp_writer *writer) {
    struct stat info;
    return !fstat(writer->fd, &info) && is_open_as(&info, STDOUT_FILENO);
}

esp_status esp_writer_add(esp_writer *writer, esp_str bytes, esp_error *err) {
    return esp_fd_write(writer->fd, writer->path, bytes, err);
}

esp_status esp_writer_commit(esp_writer *writer, esp_error *err) {
    if (!writer->partial) return ESP_OK;
    if (!esp_fd_sync(writer->fd) || rename(writer->partial, writer->path))
        return esp_fail_errno(err, "write", writer->path);
    close(writer->fd); /* fsync has reported all that this could */
    *writer = (esp_writer){writer->path, .fd = -1};
    return sync_parent(writer->path, err);
}

static esp_status write_whole(esp_arena *arena, const char *path, esp_str bytes, esp_error *err) {
    esp_writer *writer;
    ESP_TRY(esp_writer_open(arena, path, &writer, err));
    ESP_TRY(esp_writer_add(writer, bytes, err));
    return esp_writer_commit(writer, err);
}

esp_status esp_file_write(const char *path, esp_str bytes, esp_error *err) {
    return ESP_WITH_ARENA(write_whole, path, bytes, err);
}

esp_status esp_folder_make(const char *path, esp_error *err) {
    char prefix[PATH_MAX];
    size_t len = strlen(path);
    if (!len || len >= sizeof prefix)
        return esp_fail(err, ESP_ERR_INPUT, "a folder's path is empty or too long; use another");
    for (size_t end = 1; end <= len; end++) {
        if (end < len && path[end] != '/') continue;
        snprintf(prefix, end + 1, "%s", path);
        if (mkdir(prefix, 0777) == 0) {
            const esp_status status = sync_parent(prefix, err);
            if (!status) continue;
            rmdir(prefix); /* or a second try would take it for lasting */
            return status;
        }
        const int code = errno;
        if (esp_is_folder(prefix)) continue;
        errno = code == EEXIST ? ENOTDIR : code;
        return esp_fail_errno(err, "make the folder", prefix);
    }
    return ESP_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static esp_status read_names(esp_arena *arena, DIR *folder, const char *path, esp_names *out,
                             esp_error *err) {
    for (const struct dirent *entry; (errno = 0, entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        const char *name = esp_strdup(arena, esp_cstr(entry->d_name));
        ESP_NEED(name);
        ESP_PUSH(arena, *out, name);
    }
    if (errno) return esp_fail_errno(err, "list", path);
    if (out->len) qsort(out->items, out->len, sizeof *out->items, compare_names);
    return ESP_OK;
}

esp_status esp_folder_list(esp_arena *arena, const char *path, esp_names *out, esp_error *err) {
    *out = (esp_names){0};
    DIR *folder = opendir(path);
    if (!folder) return esp_fail_errno(err, "list", path);
    esp_status status = read_names(arena, folder, path, out, err);
    closedir(folder);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

esp_status esp_remove(const char *path, esp_error *err) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) && errno != ENOENT)
        return esp_fail_errno(err, "remove", path);
    return ESP_OK;
}

static int without_end_slashes(const char *path) {
    size_t len = strlen(path);
    while (len > 1 && path[len - 1] == '/') len--;
    return (int)len;
}

static void drop_staging(void *path) { esp_remove(path, &(esp_error){""}); }

esp_status esp_folder_stage(esp_arena *arena, const char *path, const char **staging,
                            esp_error *err) {
    ESP_NEED(*staging = esp_format(arena, "%.*s" ESP_PARTIAL, without_end_slashes(path), path));
    ESP_TRY(esp_remove(*staging, err));
    ESP_TRY(esp_arena_defer(arena, drop_staging, (void *)*staging, err));
    return esp_folder_make(*staging, err);
}

esp_status esp_folder_commit(const char *staging, const char *path, esp_error *err) {
#ifdef RENAME_EXCHANGE
    /* Where the system can swap the two, there is no moment without a folder at `path`. */
    if (renameat2(AT_FDCWD, staging, AT_FDCWD, path, RENAME_EXCHANGE) == 0) {
        ESP_TRY(sync_parent(path, err));
        return esp_remove(staging, err);
    }
#endif
    char aside[PATH_MAX + 16];
    snprintf(aside, sizeof aside, "%.*s" ESP_PARTIAL ".old", without_end_slashes(path), path);
    ESP_TRY(esp_remove(aside, err));
    if (rename(path, aside) && errno != ENOENT) return esp_fail_errno(err, "replace", path);
    if (rename(staging, path)) {
        esp_status status = esp_fail_errno(err, "write", path);
        rename(aside, path);
        return status;
    }
    ESP_TRY(sync_parent(path, err));
    return esp_remove(aside, err);
}
