/* The functions that patched objects call in place of the C library's. */

#include "overlay.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINK_DEPTH = 16 };

/* Each row is a function, the argument that is its path, and the path to pass on. All of these take
 * at most six arguments, which are integers or pointers, so one kind of wrapper serves them all. */
#define PATH_FUNCTIONS(X) \
    X(open, a, for_flags(a, b, buffer)) \
    X(open64, a, for_flags(a, b, buffer)) \
    X(__open_2, a, for_flags(a, b, buffer)) \
    X(__open64_2, a, for_flags(a, b, buffer)) \
    X(openat, b, for_flags(b, c, buffer)) \
    X(openat64, b, for_flags(b, c, buffer)) \
    X(__openat_2, b, for_flags(b, c, buffer)) \
    X(__openat64_2, b, for_flags(b, c, buffer)) \
    X(fopen, a, for_mode(a, b, buffer)) \
    X(fopen64, a, for_mode(a, b, buffer)) \
    X(freopen, a, for_mode(a, b, buffer)) \
    X(freopen64, a, for_mode(a, b, buffer)) \
    X(opendir, a, redirect(a, buffer)) \
    X(scandir, a, redirect(a, buffer)) \
    X(scandir64, a, redirect(a, buffer)) \
    X(stat, a, redirect(a, buffer)) \
    X(stat64, a, redirect(a, buffer)) \
    X(lstat, a, redirect(a, buffer)) \
    X(lstat64, a, redirect(a, buffer)) \
    X(fstatat, b, redirect(b, buffer)) \
    X(fstatat64, b, redirect(b, buffer)) \
    X(statx, b, redirect(b, buffer)) \
    X(__xstat, b, redirect(b, buffer)) \
    X(__xstat64, b, redirect(b, buffer)) \
    X(__lxstat, b, redirect(b, buffer)) \
    X(__lxstat64, b, redirect(b, buffer)) \
    X(__fxstatat, c, redirect(c, buffer)) \
    X(__fxstatat64, c, redirect(c, buffer)) \
    X(access, a, for_access(a, b, buffer)) \
    X(eaccess, a, for_access(a, b, buffer)) \
    X(euidaccess, a, for_access(a, b, buffer)) \
    X(faccessat, b, for_access(b, c, buffer)) \
    X(realpath, a, redirect(a, buffer)) \
    X(__realpath_chk, a, redirect(a, buffer)) \
    X(canonicalize_file_name, a, redirect(a, buffer)) \
    X(readlink, a, redirect(a, buffer)) \
    X(__readlink_chk, a, redirect(a, buffer)) \
    X(readlinkat, b, redirect(b, buffer)) \
    X(chdir, a, redirect(a, buffer)) \
    X(glob, a, redirect_pattern(a, buffer)) \
    X(glob64, a, redirect_pattern(a, buffer)) \
    X(execv, a, redirect(a, buffer)) \
    X(execve, a, redirect(a, buffer)) \
    X(execvp, a, redirect(a, buffer)) \
    X(execvpe, a, redirect(a, buffer)) \
    X(posix_spawn, b, redirect(b, buffer)) \
    X(posix_spawnp, b, redirect(b, buffer))

/* These have wrappers of their own. */
#define OTHER_FUNCTIONS(X) X(execl) X(execlp) X(execle) X(dlopen) X(dlsym) X(dladdr)

#define DEFINE_INDEX(name, ...) HOOK_##name,
enum { PATH_FUNCTIONS(DEFINE_INDEX) OTHER_FUNCTIONS(DEFINE_INDEX) HOOK_COUNT };

static struct hook hooks[HOOK_COUNT];

typedef const void *word;
typedef word path_function(word, word, word, word, word, word);
typedef void *dlopen_function(const char *, int);
typedef void *dlsym_function(void *, const char *);
typedef int dladdr_function(const void *, Dl_info *);

struct kept_path {
    struct kept_path *next;
    char text[];
};

static struct kept_path *kept_paths;

/* Redirects the path of an `open`, unless it writes or creates. */
static const char *for_flags(const char *path, word flags, char buffer[PATH_MAX])
{
    if ((long)flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC))
        return path;
    return redirect(path, buffer);
}

/* Redirects the path of an `fopen`, unless it writes or creates. */
static const char *for_mode(const char *path, const char *mode, char buffer[PATH_MAX])
{
    if (mode[0] != 'r' || strchr(mode, '+'))
        return path;
    return redirect(path, buffer);
}

/* Redirects the path of an `access`, unless it asks whether it may write there. */
static const char *for_access(const char *path, word mode, char buffer[PATH_MAX])
{
    return (long)mode & W_OK ? path : redirect(path, buffer);
}

/* Returns the function to call next. Another overlay gets its turn at a path that is not ours. */
static void *next_function(int index, bool is_ours)
{
    if (is_ours || !hooks[index].previous)
        return hooks[index].real;
    return hooks[index].previous;
}

#define DEFINE_WRAPPER(name, path, new_path) \
    static word wrap_##name(word a, word b, word c, word d, word e, word f) \
    { \
        char buffer[PATH_MAX]; \
        path = new_path; \
        path_function *next = next_function(HOOK_##name, path == buffer); \
        return next(a, b, c, d, e, f); \
    }
PATH_FUNCTIONS(DEFINE_WRAPPER)

/* Defines a wrapper that gathers a list of arguments, of any length, and calls `vector_form`. */
#define DEFINE_LIST_WRAPPER(name, vector_form, has_environment) \
    static word wrap_##name(const char *path, const char *first, ...) \
    { \
        va_list list; \
        int count = 1; \
        va_start(list, first); \
        for (word argument = first; argument; argument = va_arg(list, word)) \
            count++; \
        word environment = has_environment ? va_arg(list, word) : 0; \
        va_end(list); \
        word arguments[count]; \
        arguments[0] = first; \
        va_start(list, first); \
        for (int index = 1; index < count; index++) \
            arguments[index] = va_arg(list, word); \
        va_end(list); \
        return wrap_##vector_form(path, arguments, environment, 0, 0, 0); \
    }
DEFINE_LIST_WRAPPER(execl, execv, false)
DEFINE_LIST_WRAPPER(execlp, execvp, false)
DEFINE_LIST_WRAPPER(execle, execve, true)

/* Opens a library, and first whatever it links that only DIR has. This library's RPATH finds those.
 *
 * The loader does not apply the RPATH of dlopen's caller to the dependencies of what it opens. Its
 * error begins with the name that it missed, in every language.
 */
static void *open_with_links(const char *file, int mode, int depth)
{
    dlopen_function *real = hooks[HOOK_dlopen].real;
    char missed[NAME_MAX + 1] = "";
    for (;;) {
        void *handle = real(file, mode);
        if (handle || (mode & RTLD_NOLOAD) || depth == MAX_LINK_DEPTH)
            return handle;
        const char *error = dlerror();
        size_t length = error ? strcspn(error, ":") : 0;
        if (!length || length > NAME_MAX || (!strncmp(missed, error, length) && !missed[length]))
            break;
        memcpy(missed, error, length);
        missed[length] = '\0';
        if (!strcmp(missed, file) || !folder_has(missed))
            break;
        if (!open_with_links(missed, RTLD_LAZY, depth + 1))
            break;
    }
    return real(file, mode); /* It fails again, which leaves the error for the caller to read. */
}

/* Opens a library if it is in the tree or in DIR, and says whether it is. */
__attribute__((noinline)) static bool open_if_ours(const char *file, int mode, void **handle)
{
    char buffer[PATH_MAX];
    file = redirect(file, buffer);
    int saved_errno = errno;
    bool is_ours = file[0] == '/' ? is_from_folder(file) : folder_has(file);
    errno = saved_errno;
    if (is_ours) {
        *handle = open_with_links(file, mode, 0);
        patch_new_objects();
    }
    return is_ours;
}

/* The loader tells by the return address whose RUNPATH and $ORIGIN apply, and what RTLD_NEXT means.
 * So these two end in a jump, and what such a dlopen loads is patched at the next dlsym. */
static void *wrap_dlopen(const char *file, int mode)
{
    void *handle;
    if (file && open_if_ours(file, mode, &handle))
        return handle;
    dlopen_function *next = next_function(HOOK_dlopen, false);
    __attribute__((musttail)) return next(file, mode);
}

static void *wrap_dlsym(void *handle, const char *name)
{
    patch_new_objects();
    /* Code that has to run on old systems too looks up a function such as statx in this way. */
    struct hook *hook = handle == RTLD_DEFAULT ? find_hook(name) : 0;
    if (hook && !runs_code(hook))
        return hook->wrapper;
    dlsym_function *next = next_function(HOOK_dlsym, false);
    __attribute__((musttail)) return next(handle, name);
}

/* Returns a copy of a path that is never freed, or NULL. Each path is kept about once. */
static const char *keep_path(const char *path)
{
    struct kept_path *kept = __atomic_load_n(&kept_paths, __ATOMIC_ACQUIRE);
    for (; kept; kept = kept->next) {
        if (strcmp(kept->text, path) == 0)
            return kept->text;
    }
    kept = malloc(sizeof *kept + strlen(path) + 1);
    if (!kept)
        return 0;
    strcpy(kept->text, path);
    kept->next = __atomic_load_n(&kept_paths, __ATOMIC_ACQUIRE);
    /* Another thread's entry may be lost from the list here, and then stays valid all the same. */
    __atomic_store_n(&kept_paths, kept, __ATOMIC_RELEASE);
    return kept->text;
}

/* Names a plugin in the tree by its real path, as `realpath` does.
 *
 * A host compares the two, to learn that a symbol is the plugin's own and no dependency's.
 */
static int wrap_dladdr(const void *address, Dl_info *info)
{
    dladdr_function *next = next_function(HOOK_dladdr, false);
    if (!next(address, info))
        return 0;
    int saved_errno = errno;
    char buffer[PATH_MAX];
    if (info->dli_fname && is_in_tree(info->dli_fname) && realpath(info->dli_fname, buffer)) {
        const char *kept = keep_path(buffer);
        if (kept)
            info->dli_fname = kept;
    }
    errno = saved_errno;
    return 1;
}

#define DEFINE_HOOK(name, ...) {#name, wrap_##name},
static struct hook hooks[HOOK_COUNT] = {PATH_FUNCTIONS(DEFINE_HOOK) OTHER_FUNCTIONS(DEFINE_HOOK)};

/* Says whether an address is in the program itself, rather than in a library. */
static bool is_in_program(void *address)
{
    Dl_info info;
    struct link_map *object;
    return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) && !object->l_prev;
}

/* Looks up what each wrapper passes its call on to, which may be a preloaded library's function. */
void find_real_functions(void)
{
    for (struct hook *hook = hooks; hook < hooks + HOOK_COUNT; hook++) {
        hook->real = dlsym(RTLD_DEFAULT, hook->name);
        void *next = dlsym(RTLD_NEXT, hook->name);
        /* A program that takes a function's address has a stub for it, which leads back here. */
        if (hook->real != next && is_in_program(hook->real))
            hook->real = next;
    }
}

/* Says whether a function starts a program or is the loader's. Those come last in the table. */
bool runs_code(const struct hook *hook)
{
    return hook >= &hooks[HOOK_execv];
}

/* Returns the hook for a function, or NULL if calls to it are left alone. */
struct hook *find_hook(const char *name)
{
    for (struct hook *hook = hooks; hook < hooks + HOOK_COUNT; hook++) {
        if (hook->name[0] == name[0] && hook->real && strcmp(hook->name, name) == 0)
            return hook;
    }
    return 0;
}
