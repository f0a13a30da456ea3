/* The part of `audit.c` that logs which of the system's files a program looks for in vain.
 *
 * The loader binds calls to the wrappers below. Each looks for itself, with a system call, and then
 * jumps to the C library's function. So that sets errno, and sees the caller that it expects.
 *
 * The loader offers only calls through the PLT, and before glibc 2.35 only those that are bound
 * lazily. conda's builds and Rust's use no PLT. So we bind their calls ourselves: before `main`, and
 * at the first `dlsym` after an object is loaded.
 */

/* Each row is a function and the argument that is its path. All take at most six, in registers. */
#define PATH_FUNCTIONS(X) \
    X(open, a) X(open64, a) X(__open_2, a) X(__open64_2, a) X(openat, b) X(openat64, b) \
    X(fopen, a) X(fopen64, a) X(opendir, a) X(scandir, a) X(scandir64, a) \
    X(stat, a) X(stat64, a) X(lstat, a) X(lstat64, a) X(fstatat, b) X(fstatat64, b) X(statx, b) \
    X(__xstat, b) X(__xstat64, b) X(__lxstat, b) X(__lxstat64, b) \
    X(access, a) X(faccessat, b) X(execv, a) X(execve, a) X(posix_spawn, b)

enum { LA_FLG_BINDTO = 1, LA_FLG_BINDFROM = 2, LA_SYMB_DLSYM = 8 };
enum { MAX_ABSENT_FILES = 1024 };
#if defined(__x86_64__)
enum { GLOB_DAT = 6 }; /* The type of relocation that fills a slot with a function's address. */
#else
enum { GLOB_DAT = 1025 };
#endif

typedef const void *word;
typedef word path_function(word, word, word, word, word, word);

/* Hashes of the paths that are logged, since a server may look for one file all day. */
static unsigned logged_hashes[MAX_ABSENT_FILES];
static unsigned logged_count;

/* The loader holds its lock whenever these change. */
static const struct link_map *first_object;
static unsigned unbound_count; /* Of the objects that were loaded last. */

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
    if (!path || *path != '/' || contains(path, "/python") || contains(path, "/usr/local/"))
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

static int is_c_library(const struct link_map *map)
{
    return contains(map->name, "/libc.so.");
}

/* Notes a new object, and returns its flags. Calls to the program's own C library are watched. */
static unsigned watch_calls(const struct link_map *map, long namespace)
{
    if (!origin || namespace != 0)
        return 0;
    if (!first_object)
        first_object = map;
    unbound_count++;
    return is_c_library(map) ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

/* Returns the wrapper that leads to a function, or the function itself if there is none. */
static word find_wrapper(const char *name, word function)
{
    const char *rest;
#define RETURN_WRAPPER(known, path) \
    rest = after_prefix(name, #known); \
    if (rest && !*rest && function && (!real_##known || real_##known == function)) { \
        real_##known = function; \
        return wrap_##known; \
    }
    PATH_FUNCTIONS(RETURN_WRAPPER)
    return function;
}

static unsigned long dynamic_value(const struct link_map *map, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = map->dynamic_section; entry && entry->d_tag; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* Returns a table's address. The loader has added the base, unless the section is read-only. */
static word dynamic_table(const struct link_map *map, Elf64_Sxword tag)
{
    unsigned long address = dynamic_value(map, tag);
    return (word)(address < map->address ? address + map->address : address);
}

/* Writes a slot. Its page may be read-only by now, which does not stop a write to this file. */
static void write_slot(const word *slot, word value)
{
    long memory = call(__NR_openat, AT_FDCWD, (long)"/proc/self/mem", O_WRONLY | O_CLOEXEC, 0);
    if (memory < 0)
        return;
    call(__NR_pwrite64, memory, (long)&value, sizeof value, (long)slot);
    call(__NR_close, memory, 0, 0, 0);
}

/* Binds an object's calls that use no PLT. */
static void bind_direct_calls(const struct link_map *map)
{
    const Elf64_Sym *symbols = dynamic_table(map, DT_SYMTAB);
    const char *names = dynamic_table(map, DT_STRTAB);
    const Elf64_Rela *table = dynamic_table(map, DT_RELA);
    unsigned long count = dynamic_value(map, DT_RELASZ) / sizeof *table;
    for (unsigned long index = 0; index < count; index++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(table[index].r_info)];
        if (ELF64_R_TYPE(table[index].r_info) != GLOB_DAT || symbol->st_shndx != SHN_UNDEF)
            continue;
        const word *slot = (word *)(map->address + table[index].r_offset);
        word wrapper = find_wrapper(names + symbol->st_name, *slot);
        if (wrapper != *slot)
            write_slot(slot, wrapper);
    }
}

static void bind_new_objects(void)
{
    unsigned left = 0;
    for (const struct link_map *map = first_object; map && unbound_count; map = map->next)
        left++;
    for (const struct link_map *map = first_object; left; map = map->next, left--)
        if (left <= unbound_count && !is_c_library(map))
            bind_direct_calls(map);
    unbound_count = 0;
}

/* Called just before `main`. */
EXPORT void la_preinit(void *cookie)
{
    bind_new_objects();
}

/* Called for each function that an object takes from the C library, and for each `dlsym`. */
EXPORT word la_symbind64(const Elf64_Sym *symbol, unsigned index, const struct link_map **caller,
                         const struct link_map **definer, unsigned *flags, const char *name)
{
    if (*flags & LA_SYMB_DLSYM)
        bind_new_objects();
    if (!is_c_library(*definer))
        return (word)symbol->st_value;
    return find_wrapper(name, (word)symbol->st_value);
}
