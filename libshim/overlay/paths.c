/* Decides which paths are taken from the tree.
 *
 * This may run in a signal handler or after vfork, so it neither allocates nor locks.
 */

#include "overlay.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const SYSTEM_PREFIXES[] = {
    "/usr/", "/etc/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/opt/", "/var/lib/", 0,
};

static char folder[PATH_MAX]; /* DIR, with a slash at its end. */
static char root[PATH_MAX];

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Writes two texts one after the other, and says whether they fit. */
static bool join(char buffer[PATH_MAX], const char *first, const char *second)
{
    if (strlen(first) + strlen(second) >= PATH_MAX)
        return false;
    strcpy(stpcpy(buffer, first), second);
    return true;
}

/* Returns 0 if a path exists, or else the error number. errno is left as it was.
 *
 * A preloaded library may wrap `access`, and call a function that leads back here.
 */
static int probe(const char *path)
{
    int saved_errno = errno;
    int error = syscall(SYS_faccessat, AT_FDCWD, path, F_OK) ? errno : 0;
    errno = saved_errno;
    return error;
}

/* Learns DIR from the path that this library was loaded by, and says whether it could. */
bool find_own_folder(void)
{
    Dl_info self;
    if (!dladdr(folder, &self) || self.dli_fname[0] != '/' || !join(folder, self.dli_fname, ""))
        return false;
    strrchr(folder, '/')[1] = '\0';
    return join(root, folder, "data");
}

static bool is_system_path(const char *path)
{
    for (const char *const *prefix = SYSTEM_PREFIXES; *prefix; prefix++) {
        if (starts_with(path, *prefix))
            return true;
    }
    return false;
}

/* Returns what follows a store entry's folder in a path, or else the whole path.
 *
 * Some libraries look beside their own real file, for what another package would have put there.
 */
static const char *without_store_entry(const char *path)
{
    for (const char *rest = path; (rest = strstr(rest, "/entries/")); rest++) {
        const char *inside = strchr(rest + strlen("/entries/"), '/');
        if (inside && starts_with(inside, "/root/")) /* The entry is a prefix. */
            inside += strlen("/root");
        if (inside && is_system_path(inside))
            return inside;
    }
    return path;
}

/* Returns the path to use: `path` itself, or the tree's, which is written to `buffer`. */
const char *redirect(const char *path, char buffer[PATH_MAX])
{
    if (!path)
        return path;
    const char *in_package = without_store_entry(path);
    if (!is_system_path(in_package) || probe(path) != ENOENT)
        return path;
    if (!join(buffer, root, in_package) || probe(buffer) != 0)
        return path;
    return buffer;
}

/* Redirects a pattern for `glob`, if the folder before its first wildcard would be. */
const char *redirect_pattern(const char *pattern, char buffer[PATH_MAX])
{
    char fixed_part[PATH_MAX];
    if (!pattern || !is_system_path(pattern) || !join(fixed_part, pattern, ""))
        return pattern;
    char *wildcard = strpbrk(fixed_part, "*?[{");
    if (wildcard) {
        *wildcard = '\0';
        *strrchr(fixed_part, '/') = '\0';
    }
    if (redirect(fixed_part, buffer) != buffer)
        return pattern;
    if (!join(buffer, root, without_store_entry(pattern)))
        return pattern;
    return buffer;
}

/* Says whether DIR has a library of this name. */
bool folder_has(const char *name)
{
    char path[PATH_MAX];
    return *name && !strchr(name, '/') && join(path, folder, name) && probe(path) == 0;
}

/* Says whether a path is one that `redirect` may have given. */
bool is_in_tree(const char *path)
{
    return starts_with(path, root) && path[strlen(root)] == '/';
}

static bool read_status(const char *path, struct stat *status)
{
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0;
}

/* Says whether a loaded library is in DIR or its tree, or is the very file that DIR links. */
bool is_from_folder(const char *library)
{
    if (starts_with(library, folder))
        return true;
    const char *slash = strrchr(library, '/');
    char link[PATH_MAX];
    struct stat linked, loaded;
    if (!slash || !join(link, folder, slash + 1))
        return false;
    if (!read_status(link, &linked) || !read_status(library, &loaded))
        return false;
    return linked.st_dev == loaded.st_dev && linked.st_ino == loaded.st_ino;
}
