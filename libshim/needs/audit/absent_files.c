/* The part of `audit.c` that logs which of the system's files a program looks for in vain.
 *
 * The loader binds calls to the wrappers below. Each looks for itself, with a system call, and then
 * jumps to the C library's function. So that sets errno, and sees the caller that it expects.
 */

/* Each row is a function and the argument that is its path. All take at most six, in registers. */
#define PATH_FUNCTIONS(X) \
    X(open, a) X(open64, a) X(__open_2, a) X(__open64_2, a) X(openat, b) X(openat64, b) \
    X(fopen, a) X(fopen64, a) X(opendir, a) X(scandir, a) X(scandir64, a) \
    X(stat, a) X(stat64, a) X(lstat, a) X(lstat64, a) X(fstatat, b) X(fstatat64, b) X(statx, b) \
    X(__xstat, b) X(__xstat64, b) X(__lxstat, b) X(__lxstat64, b) \
    X(access, a) X(faccessat, b)

enum { MAX_ABSENT_FILES = 1024 };

typedef const void *word;
typedef word path_function(word, word, word, word, word, word);

/* Hashes of the paths that are logged, since a server may look for one file all day. */
static unsigned logged_hashes[MAX_ABSENT_FILES];
static unsigned logged_count;

static int contains(const char *text, const char *part)
{
    for (; *text; text++)
        if (after_prefix(text, part))
            return 1;
    return 0;
}

/* Says whether a path is to be logged, and notes that it has been. */
static int is_new(const char *path)
{
    unsigned hash = 1;
    while (*path)
        hash = 33 * hash + *path++;
    for (unsigned index = 0; index < logged_count && index < MAX_ABSENT_FILES; index++)
        if (logged_hashes[index] == hash)
            return 0;
    if (logged_count >= MAX_ABSENT_FILES)
        return 0;
    logged_hashes[logged_count++ % MAX_ABSENT_FILES] = hash;
    return 1;
}

/* Says whether a path is among a package's files, on the machine or in a copy of its tree. */
static int is_packages_path(const char *path)
{
    if (!path || *path != '/' || contains(path, "/python") || contains(path, "/usr/bin/"))
        return 0;
    return contains(path, "/usr/") || contains(path, "/etc/") || contains(path, "/var/lib/");
}

__attribute__((noinline)) static void log_if_absent(const char *path)
{
    if (!is_packages_path(path) || call(__NR_faccessat, AT_FDCWD, (long)path, F_OK, 0) != -ENOENT)
        return;
    const char *fields[] = {"file=", path, 0};
    if (is_new(path))
        log_event("absent", fields);
}

#define DEFINE_WRAPPER(name, path) \
    static path_function *real_##name; \
    static word wrap_##name(word a, word b, word c, word d, word e, word f) \
    { \
        log_if_absent(path); \
        __attribute__((musttail)) return real_##name(a, b, c, d, e, f); \
    }
PATH_FUNCTIONS(DEFINE_WRAPPER)

/* Returns a new object's flags: its calls are watched if they go to the program's own C library. */
static unsigned choose_bindings(const struct link_map *map, long namespace)
{
    if (!origin || namespace != 0)
        return 0;
    return contains(map->name, "/libc.so.") ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

/* Called once for each function that an object takes from the C library. Returns what it calls. */
EXPORT word la_symbind64(const Elf64_Sym *symbol, unsigned index, word from, word to,
                         unsigned *flags, const char *name)
{
    path_function *real = (path_function *)symbol->st_value;
    const char *rest;
#define BIND_WRAPPER(function, path) \
    rest = after_prefix(name, #function); \
    if (rest && !*rest && (!real_##function || real_##function == real)) { \
        real_##function = real; \
        return wrap_##function; \
    }
    PATH_FUNCTIONS(BIND_WRAPPER)
    return real;
}
