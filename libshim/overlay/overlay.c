/* A library that makes a tree of files appear under /usr, /etc and the like, with no privileges.
 *
 * A distribution's binaries have such paths compiled in. When one of them asks for a path that the
 * machine lacks, and that the tree has, it gets the tree's. Nothing is opened there for writing.
 *
 *     DIR/libshim-overlay.so    a copy of this library
 *     DIR/lib*.so*              links to libraries
 *     DIR/data/                 the tree, which stands for /
 *
 * It exports none of the C library's names, since that would affect a whole process. It rewrites
 * the tables through which chosen objects call those functions. So it does not reach an object's
 * constructors, or what glibc opens for itself, such as message catalogues.
 *
 * After a change to any of its files, run `scripts/build-libraries`.
 */

#include "overlay.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool is_usable;

/* Serves the loaded libraries that DIR links, and what they link. The import hook calls this.
 *
 * Python code that wraps a library may read that library's files too, and can be shown them.
 */
__attribute__((visibility("protected"))) void libshim_overlay_attach(int serves_python)
{
    if (is_usable)
        patch_loaded_objects(serves_python ? FOLDER_AND_PYTHON : FOLDER_OBJECTS);
}

/* Serves all the code in the process, for a file that any of it may look for. */
__attribute__((visibility("protected"))) void libshim_overlay_attach_to_all(void)
{
    if (is_usable)
        patch_loaded_objects(EVERY_OBJECT);
}

/* Says whether this copy is in the program's global scope, where LD_PRELOAD puts it.
 *
 * A second copy is hidden there by the first, and is known by its path.
 */
static bool is_preloaded(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    Dl_info self;
    if (preloaded && dladdr(&is_usable, &self) && strstr(preloaded, self.dli_fname))
        return true;
    void *program = dlopen(0, RTLD_LAZY);
    return dlsym(program, "libshim_overlay_attach") == (void *)libshim_overlay_attach;
}

__attribute__((constructor)) static void start(void)
{
    int saved_errno = errno;
    is_usable = find_own_folder();
    find_real_functions();
    if (is_preloaded())
        libshim_overlay_attach_to_all();
    dlerror(); /* The program must not see the error of a lookup of ours. */
    errno = saved_errno;
}
