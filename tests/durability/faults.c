/* Makes one call of a program fail, in whichever library it is made. It is loaded with LD_PRELOAD,
 * so the program under test is the one that ships. support/faults.py builds and drives it.
 *
 *   FAULT_ROOT   Only calls on files in this folder count.
 *   FAULT_KIND   What is counted: "memory" for allocations, "disk" for calls on files.
 *   FAULT_AT     Which of them fails, from 1. With 0 none does, and each is logged.
 *   FAULT_MODE   "once"; "always", from then on, as on a full disk; or "kill", with SIGKILL.
 *   FAULT_LOG    The log, which otherwise gets the call that failed and its stack.
 *   FAULT_SYSTEM "lockless" or "nfs", for a file system to imitate. */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* NOLINTBEGIN: these are the C library's own names and signatures. */
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(&name) real_;                                                            \
        real_ ? real_ : (real_ = dlsym(RTLD_NEXT, #name));                                         \
    })

enum { DEEPEST = 40, NFS_MAGIC = 0x6969 };
static enum { NOTHING, MEMORY, DISK } counted;
static const char *root = "", *mode = "", *file_system = "";
static long target;
static atomic_long calls;
static uintptr_t program_start, program_end;
static int log_file = -1;
static __thread __attribute__((tls_model("initial-exec"))) bool is_within;

/* A line is the call, its paths, and its stack. A frame is an offset in the program, or "-" and a
 * library's address within its page, which are the same in every process. */
static void record(const char *call, const char *path, const char *other) {
    void *stack[DEEPEST];
    char line[2 * PATH_MAX + 16 * DEEPEST];
    is_within = true;
    const int depth = backtrace(stack, DEEPEST);
    int len = snprintf(line, sizeof line, "%s\t%s\t%s\t", call, path, other);
    for (int i = 2; i < depth; i++) {
        const uintptr_t at = (uintptr_t)stack[i];
        const bool is_ours = at >= program_start && at < program_end;
        len += sprintf(line + len, is_ours ? " %x" : " -%x",
                       (unsigned)(is_ours ? at - program_start : at & 0xFFF));
    }
    line[len++] = '\n';
    REAL(write)(log_file, line, (size_t)len);
    if (target) backtrace_symbols_fd(stack, depth, log_file);
    is_within = false;
}

static bool is_due(const char *call, const char *path, const char *other, bool lasts) {
    const long number = ++calls;
    if (!target || number == target) record(call, path, other);
    return number == target || (target && number > target && lasts && !strcmp(mode, "always"));
}

static bool no_memory(void) {
    if (counted != MEMORY || is_within || !is_due("allocate", "", "", true)) return false;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size) { return no_memory() ? NULL : REAL(malloc)(size); }
void *calloc(size_t count, size_t size) { return no_memory() ? NULL : REAL(calloc)(count, size); }
void *realloc(void *old, size_t size) {
    return size && no_memory() ? NULL : REAL(realloc)(old, size);
}
char *strdup(const char *text) {
    const size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}
int posix_memalign(void **out, size_t alignment, size_t size) {
    return no_memory() ? ENOMEM : REAL(posix_memalign)(out, alignment, size);
}
void *aligned_alloc(size_t alignment, size_t size) {
    return no_memory() ? NULL : REAL(aligned_alloc)(alignment, size);
}

/* AddressSanitizer calls this as a thread starts, and gives up if it fails. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
    is_within = true;
    const int code = REAL(pthread_getattr_np)(thread, attributes);
    is_within = false;
    return code;
}

/* Calls that need room fail as on a full disk, and the others as on a bad one. */
typedef enum { OTHER, NEEDS_ROOM } need;

static bool breaks(const char *call, const char *path, const char *other, need n) {
    if (counted != DISK || is_within) return false;
    if (*path == '/' && strncmp(path, root, strlen(root))) return false;
    if (!is_due(call, path, other, n == NEEDS_ROOM)) return false;
    errno = n == NEEDS_ROOM ? ENOSPC : EIO;
    return true;
}

static int failure(void) {
    if (!strcmp(mode, "kill")) raise(SIGKILL);
    return -1;
}

static bool fd_breaks(const char *call, int fd, need n) {
    char link[32], path[PATH_MAX];
    if (counted != DISK) return false;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const ssize_t len = readlink(link, path, sizeof path - 1);
    if (len <= 0 || *path != '/') return false;
    path[len] = '\0';
    return breaks(call, path, "", n);
}

#define ON_PATH(name, path, n, ...)                                                                \
    (breaks(#name, path, "", n) ? failure() : REAL(name)(__VA_ARGS__))
#define ON_FD(name, n, fd, ...)                                                                    \
    (fd_breaks(#name, fd, n) ? failure() : REAL(name)(fd, ##__VA_ARGS__))

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t permissions = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    const bool creates = flags & O_CREAT && access(path, F_OK);
    if (breaks(creates ? "create" : "open", path, "", creates)) return failure();
    return REAL(open)(path, flags, permissions);
}

/* The write that fails is torn: half of it is in the file. */
ssize_t write(int fd, const void *bytes, size_t len) {
    if (!fd_breaks("write", fd, NEEDS_ROOM)) return REAL(write)(fd, bytes, len);
    if (calls == target) REAL(write)(fd, bytes, len / 2);
    return errno = ENOSPC, failure();
}

ssize_t pwrite(int fd, const void *bytes, size_t len, off_t at) {
    if (!fd_breaks("write", fd, NEEDS_ROOM)) return REAL(pwrite)(fd, bytes, len, at);
    if (calls == target) REAL(pwrite)(fd, bytes, len / 2, at);
    return errno = ENOSPC, failure();
}

int rename(const char *from, const char *to) {
    return breaks("rename", from, to, NEEDS_ROOM) ? failure() : REAL(rename)(from, to);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    if (!strcmp(file_system, "nfs")) return errno = EINVAL, -1;
    if (!access(to, F_OK) && breaks("rename", from, to, NEEDS_ROOM)) return failure();
    return REAL(renameat2)(from_folder, from, to_folder, to, flags);
}

int mkdir(const char *path, mode_t permissions) {
    if (!access(path, F_OK)) return errno = EEXIST, -1;
    return ON_PATH(mkdir, path, NEEDS_ROOM, path, permissions);
}

/* Linux closes it whatever the result. */
int close(int fd) {
    const bool fails = fd_breaks("close", fd, OTHER);
    const int result = REAL(close)(fd);
    return fails ? (errno = EIO, failure()) : result;
}

void *mmap(void *place, size_t len, int protection, int flags, int fd, off_t at) {
    if (fd < 0 ? no_memory() : fd_breaks("map", fd, OTHER) && failure()) return MAP_FAILED;
    return REAL(mmap)(place, len, protection, flags, fd, at);
}

DIR *opendir(const char *path) {
    return breaks("list", path, "", OTHER) && failure() ? NULL : REAL(opendir)(path);
}

FILE *fopen(const char *path, const char *how) {
    return breaks("open", path, "", OTHER) && failure() ? NULL : REAL(fopen)(path, how);
}

ssize_t read(int fd, void *bytes, size_t len) { return ON_FD(read, OTHER, fd, bytes, len); }
ssize_t pread(int fd, void *bytes, size_t len, off_t at) {
    return ON_FD(pread, OTHER, fd, bytes, len, at);
}
int fsync(int fd) { return ON_FD(fsync, NEEDS_ROOM, fd); }
int fdatasync(int fd) { return ON_FD(fdatasync, NEEDS_ROOM, fd); }
int ftruncate(int fd, off_t len) { return ON_FD(ftruncate, OTHER, fd, len); }
int lstat(const char *path, struct stat *info) { return ON_PATH(lstat, path, OTHER, path, info); }
int unlink(const char *path) { return ON_PATH(unlink, path, OTHER, path); }
int remove(const char *path) { return ON_PATH(remove, path, OTHER, path); }

int flock(int fd, int operation) {
    if (!strcmp(file_system, "lockless")) return errno = ENOSYS, -1;
    return REAL(flock)(fd, operation);
}

int statfs(const char *path, struct statfs *info) {
    const int result = REAL(statfs)(path, info);
    if (!strcmp(file_system, "nfs")) info->f_type = NFS_MAGIC;
    return result;
}

/* SQLite calls these by their other names. */
__asm__(".globl open64, pread64, pwrite64, ftruncate64, mmap64\n"
        ".set open64, open\n.set pread64, pread\n.set pwrite64, pwrite\n"
        ".set ftruncate64, ftruncate\n.set mmap64, mmap");

/* The loader keeps the first. Without memory, json-c loses its copy of the key,
 * libyaml the node that it was adding, and libxml2 parts of a parser that it was making. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:/ld-linux\nleak:json_object_object_add_ex\nleak:yaml_parser_load\n"
           "leak:htmlNewParserCtxt\nleak:xmlAllocParserInputBuffer\nleak:xmlBufCreate";
}

typedef int main_fn(int, char **, char **);
static main_fn *program;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static int find_program(struct dl_phdr_info *first, size_t size, void *unused) {
    (void)size, (void)unused;
    program_start = first->dlpi_addr;
    for (const ElfW(Phdr) *p = first->dlpi_phdr; p < first->dlpi_phdr + first->dlpi_phnum; p++)
        if (p->p_type == PT_LOAD) program_end = program_start + p->p_vaddr + p->p_memsz;
    return 1;
}

/* What runs before and after main is the loader's and the sanitizers' own. */
static int watched_main(int argc, char **argv, char **variables) {
    void *frame;
    backtrace(&frame, 1);   /* the first call loads the unwinder */
    unsetenv("LD_PRELOAD"); /* workers are left alone */
    dl_iterate_phdr(find_program, NULL);
    root = setting("FAULT_ROOT");
    mode = setting("FAULT_MODE");
    file_system = setting("FAULT_SYSTEM");
    target = atol(setting("FAULT_AT"));
    log_file =
        open(setting("FAULT_LOG"), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    counted = !strcmp(setting("FAULT_KIND"), "memory") ? MEMORY
              : !strcmp(setting("FAULT_KIND"), "disk") ? DISK
                                                       : NOTHING;
    const int status = program(argc, argv, variables);
    counted = NOTHING;
    return status;
}

int __libc_start_main(main_fn *, int, char **, void *, void *, void *, void *);
int __libc_start_main(main_fn *start, int argc, char **argv, void *init, void *fini,
                      void *loader_fini, void *stack) {
    program = start;
    return REAL(__libc_start_main)(watched_main, argc, argv, init, fini, loader_fini, stack);
}
/* NOLINTEND */
