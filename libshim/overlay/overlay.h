/* What the overlay library's files share. `overlay.c` describes the library. */

#define _GNU_SOURCE
#include <limits.h>
#include <stdbool.h>

#define LIBRARY_NAME "libshim-overlay.so"

/* A function of the C library that takes a path, and ours that is called in its place. */
struct hook {
    const char *name;
    void *wrapper;
    void *real;     /* NULL if this C library has no such function. */
    void *previous; /* The wrapper of another overlay, which ours has displaced. */
};

/* paths.c */
bool find_own_folder(void);
const char *redirect(const char *path, char buffer[PATH_MAX]);
const char *redirect_pattern(const char *pattern, char buffer[PATH_MAX]);
bool is_in_tree(const char *path);
bool folder_has(const char *name);
bool is_from_folder(const char *library);

/* hooks.c */
void find_real_functions(void);
bool runs_code(const struct hook *hook);
struct hook *find_hook(const char *name);

/* objects.c */
enum scope { EVERY_OBJECT, FOLDER_OBJECTS, FOLDER_AND_PYTHON };
void patch_loaded_objects(enum scope scope);
void patch_new_objects(void);
