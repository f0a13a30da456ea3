/* Chooses among the loaded objects, and points their calls at the wrappers. */

#include "overlay.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { CALL = R_X86_64_JUMP_SLOT, ADDRESS = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { CALL = R_AARCH64_JUMP_SLOT, ADDRESS = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#endif

static const char *const UNPATCHED_PREFIXES[] = {
    "ld-linux", "linux-vdso", "libc.so", "libdl.so", "libpthread.so", "librt.so", "libm.so",
    "libresolv.so", "libnss_", LIBRARY_NAME, 0,
};

struct object {
    const char *path;
    Elf64_Addr base;
    const Elf64_Phdr *segments;
    int segment_count;
    const Elf64_Dyn *dynamic;
    const char *soname;
    bool is_chosen; /* All its calls are patched. */
    bool has_python;
    bool has_ctypes;
};

struct object_list {
    struct object *items; /* NULL while they are only counted. */
    int count;
};

/* These change only under the lock that `dl_iterate_phdr` holds. */
static enum scope scope;
static unsigned long long loads_seen; /* The loader's count of loads, when we last patched. */

/* Returns an object's segment of some type that holds an address, or NULL. */
static const Elf64_Phdr *segment_at(const struct object *object, Elf64_Word type,
                                    const void *address)
{
    for (int index = 0; index < object->segment_count; index++) {
        const Elf64_Phdr *segment = &object->segments[index];
        Elf64_Addr offset = (Elf64_Addr)address - object->base - segment->p_vaddr;
        if (segment->p_type == type && offset < segment->p_memsz)
            return segment;
    }
    return 0;
}

static Elf64_Xword dynamic_value(const struct object *object, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    }
    return 0;
}

/* Returns a table's address. The loader has added the base, unless the section is read-only. */
static const void *dynamic_table(const struct object *object, Elf64_Sxword tag)
{
    Elf64_Addr address = dynamic_value(object, tag);
    if (address && address < object->base)
        address += object->base;
    return (const void *)address;
}

static const char *dynamic_string(const struct object *object, Elf64_Xword offset)
{
    return (const char *)dynamic_table(object, DT_STRTAB) + offset;
}

static int add_object(struct dl_phdr_info *info, size_t size, void *data)
{
    struct object_list *list = data;
    struct object object = {info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
    for (int index = 0; index < info->dlpi_phnum; index++) {
        if (info->dlpi_phdr[index].p_type == PT_DYNAMIC)
            object.dynamic = (const Elf64_Dyn *)(object.base + info->dlpi_phdr[index].p_vaddr);
    }
    Elf64_Xword soname = dynamic_value(&object, DT_SONAME);
    object.soname = soname ? dynamic_string(&object, soname) : "";
    if (list->items)
        list->items[list->count] = object;
    list->count++;
    return 0;
}

/* Chooses an object and, from `first` on in the list, what it links. A library may have another,
 * such as libstdc++, GLib or SQLite, open its files for it. */
static void choose(struct object *object, const struct object_list *list, int first)
{
    if (object->is_chosen || !object->dynamic)
        return;
    for (const char *const *prefix = UNPATCHED_PREFIXES; *prefix; prefix++) {
        if (strncmp(object->soname, *prefix, strlen(*prefix)) == 0)
            return;
    }
    /* It hands the paths of fonts to other code, which would not find them. */
    if (scope != EVERY_OBJECT && strcmp(object->soname, "libfontconfig.so.1") == 0)
        return;
    object->is_chosen = true;
    for (const Elf64_Dyn *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED || scope == EVERY_OBJECT)
            continue;
        const char *needed = dynamic_string(object, entry->d_un.d_val);
        for (int index = first; index < list->count; index++) {
            if (strcmp(list->items[index].soname, needed) == 0)
                choose(&list->items[index], list, first);
        }
    }
}

/* Says whether an address is in any library with this soname. */
static bool is_in_library(const void *address, const char *soname, const struct object_list *list)
{
    for (const struct object *object = list->items; object < list->items + list->count; object++) {
        if (strcmp(object->soname, soname) == 0 && segment_at(object, PT_LOAD, address))
            return true;
    }
    return false;
}

/* Writes a slot, even on a page that the loader has made read-only after relocating it. */
static void write_slot(const struct object *object, void **slot, void *value)
{
    const Elf64_Phdr *segment = segment_at(object, PT_LOAD, slot);
    if (!segment || !(segment->p_flags & PF_W))
        return;
    Elf64_Addr page_size = getpagesize();
    Elf64_Addr page = (Elf64_Addr)slot & -page_size;
    /* A page that the protected range ends in the middle of stays writable. */
    bool is_protected = segment_at(object, PT_GNU_RELRO, (void *)(page + page_size - 1));
    if (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0)
        return;
    *slot = value;
    if (is_protected)
        mprotect((void *)page, page_size, PROT_READ);
}

/* Says whether an object's calls of one function are to be patched.
 *
 * Some packages load a private copy of a library, to have its variables to themselves. ctypes's
 * dlsym is patched so that such a copy is noticed before it is called.
 */
static bool is_served(const struct object *object, const struct hook *hook)
{
    if (object->is_chosen)
        return true;
    if (object->has_ctypes && strcmp(hook->name, "dlsym") == 0)
        return true;
    return object->has_python && scope == FOLDER_AND_PYTHON && !runs_code(hook);
}

/* Patches the slots that one table of relocations fills with a hooked function's address. */
static void patch_table(const struct object *object, Elf64_Sxword table_tag, Elf64_Sxword size_tag,
                        const struct object_list *list)
{
    const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const Elf64_Rela *table = dynamic_table(object, table_tag);
    size_t count = dynamic_value(object, size_tag) / sizeof *table;
    for (const Elf64_Rela *relocation = table; relocation < table + count; relocation++) {
        Elf64_Word type = ELF64_R_TYPE(relocation->r_info);
        if (type != CALL && type != ADDRESS && type != POINTER)
            continue;
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocation->r_info)];
        struct hook *hook = symbol->st_shndx == SHN_UNDEF ? find_hook(names + symbol->st_name) : 0;
        void **slot = (void **)(object->base + relocation->r_offset);
        if (!hook || *slot == hook->wrapper)
            continue;
        if (!is_served(object, hook))
            continue;
        /* In a watched command, `real` is the audit library's wrapper. */
        bool is_original = *slot == hook->real || is_in_library(*slot, "libc.so.6", list);
        if (is_in_library(*slot, LIBRARY_NAME, list)) {
            /* Only an overlay that came earlier is chained to, so none loops. */
            if (loads_seen && *slot != hook->previous)
                continue;
            hook->previous = *slot;
        } else if (type == POINTER && !is_original) {
            continue; /* It is a variable, and the program has changed it. */
        }
        write_slot(object, slot, hook->wrapper);
    }
}

/* Says whether an object is from DIR, or has the soname of one that is. */
static bool is_ours_or_a_copy(const struct object *object, const struct object_list *list)
{
    for (const struct object *other = list->items; other <= object; other++) {
        bool is_namesake = *object->soname && strcmp(other->soname, object->soname) == 0;
        if ((other == object || is_namesake) && is_from_folder(other->path))
            return true;
    }
    return false;
}

/* Marks the objects that hold Python and its ctypes. Either may be the program itself. */
static void mark_python(const struct object_list *list)
{
    struct object *python = list->items;
    struct object *ctypes = 0;
    for (struct object *object = list->items; object < list->items + list->count; object++) {
        if (strstr(object->path, "/_ctypes."))
            ctypes = object;
        if (strncmp(object->soname, "libpython", strlen("libpython")) == 0)
            python = object;
    }
    python->has_python = true;
    (ctypes ? ctypes : python)->has_ctypes = true;
}

/* Patches the objects that were loaded since the last time, which are the last in the list.
 *
 * This is called back for the first object, so that the list cannot change meanwhile. It gives up,
 * with -1, if the count of loads is no longer `*expected_loads`.
 */
static int patch_under_lock(struct dl_phdr_info *info, size_t size, void *expected_loads)
{
    if (info->dlpi_adds != *(unsigned long long *)expected_loads)
        return -1;
    struct object_list counted = {0};
    dl_iterate_phdr(add_object, &counted);
    struct object objects[counted.count];
    struct object_list list = {objects};
    dl_iterate_phdr(add_object, &list);

    unsigned long long new_count = info->dlpi_adds - loads_seen;
    int first = new_count < list.count ? list.count - new_count : 0;
    for (int index = first; index < list.count; index++) {
        struct object *object = &objects[index];
        if (scope == EVERY_OBJECT || is_ours_or_a_copy(object, &list))
            choose(object, &list, first);
    }
    if (!loads_seen)
        mark_python(&list);
    for (int index = first; index < list.count; index++) {
        if (objects[index].is_chosen || objects[index].has_python || objects[index].has_ctypes) {
            patch_table(&objects[index], DT_JMPREL, DT_PLTRELSZ, &list);
            patch_table(&objects[index], DT_RELA, DT_RELASZ, &list);
        }
    }
    loads_seen = info->dlpi_adds;
    return 1;
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *loads)
{
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

/* Patches what has been loaded since the last call. errno and dlerror are left as they were. */
void patch_new_objects(void)
{
    int saved_errno = errno;
    unsigned long long loads;
    Dl_info unused;
    do {
        dl_iterate_phdr(read_load_count, &loads);
        if (loads == loads_seen)
            break;
        /* An object is listed before it is relocated. This waits for another thread's dlopen. */
        dladdr(&scope, &unused);
    } while (dl_iterate_phdr(patch_under_lock, &loads) < 0);
    errno = saved_errno;
}

/* Patches what is loaded now. The first call settles which objects are chosen from then on. */
void patch_loaded_objects(enum scope first_scope)
{
    if (!loads_seen)
        scope = first_scope;
    patch_new_objects();
}
