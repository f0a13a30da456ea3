/* An LD_AUDIT library that logs what glibc's loader looks for and what it loads. See rtld-audit(7).
 *
 * It runs inside other people's programs, so it links nothing, has no thread-local data, holds no
 * descriptor and prints nothing. It has no la_pltenter, which slows every call.
 *
 * Where the overlay library can supply them, it also logs the system's files that are looked for in
 * vain. `absent_files.c` has that part.
 *
 * `needs/watch_log.py` describes the log. After a change here, run `scripts/build-libraries`.
 */

#include <asm/unistd.h>
#include <linux/auxvec.h>
#include <linux/elf.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/resource.h>
#include <linux/uio.h>

#define EXPORT __attribute__((visibility("default")))

enum { LA_ACT_ADD = 1, LA_SER_ORIG = 1, SEEK_END = 2, F_OK = 0 };
enum { MAX_FIELDS = 8, MAX_ANCESTORS = 6, NUMBER_SIZE = 12 };
/* Other processes may append this much between our look at the log's size and our write. */
enum { SIZE_MARGIN = 1 << 20 };

struct link_map {
    unsigned long address;
    const char *name;
    const void *dynamic_section;
    const struct link_map *next;
};

struct record {
    struct iovec parts[2 * MAX_FIELDS + 1];
    int count;
};

/* The loader holds its lock whenever it calls us, so threads do not race for these. */
static char log_path[PATH_MAX]; /* A copy, since programs overwrite their environment. */
static long origin;             /* The pid at exec. A forked child has another. */
static int is_linking;          /* A file is mapped, and the loader is finding what it links. */

/* Makes a system call, and returns a negative number if it fails. */
static long call(long number, long a, long b, long c, long d)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__i386__)
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d) : "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#elif defined(__powerpc64__)
    register long r0 __asm__("r0") = number;
    register long r3 __asm__("r3") = a;
    register long r4 __asm__("r4") = b;
    register long r5 __asm__("r5") = c;
    register long r6 __asm__("r6") = d;
    __asm__ volatile("sc; bns+ 1f; neg 3, 3; 1:"
                     : "+r"(r0), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6) :
                     : "r7", "r8", "r9", "r10", "r11", "r12", "cr0", "ctr", "xer", "memory");
    return r3;
#endif
}

static unsigned long length_of(const char *text)
{
    unsigned long length = 0;
    while (text[length])
        length++;
    return length;
}

/* Copies a string, and returns the end of the copy. */
static char *put_text(char *to, const char *text)
{
    while (*text)
        *to++ = *text++;
    *to = 0;
    return to;
}

/* Writes a number in decimal, and returns the end of the string. */
static char *put_number(char *to, unsigned number)
{
    if (number >= 10)
        to = put_number(to, number / 10);
    *to++ = '0' + number % 10;
    *to = 0;
    return to;
}

/* Returns what follows `prefix` in `text`, or null if `text` does not begin with it. */
static const char *after_prefix(const char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return 0;
    return text;
}

static void add_part(struct record *record, const char *bytes, unsigned long length)
{
    record->parts[record->count].iov_base = (void *)bytes;
    record->parts[record->count].iov_len = length;
    record->count++;
}

static void add_field(struct record *record, const char *key, const char *value)
{
    add_part(record, key, length_of(key));
    add_part(record, value, length_of(value) + 1);
}

/* Says whether the log can grow. A write beyond RLIMIT_FSIZE would kill the process. */
static int has_room(long log)
{
    struct rlimit64 limit;
    if (call(__NR_prlimit64, 0, RLIMIT_FSIZE, 0, (long)&limit) < 0)
        return 0;
    long size = call(__NR_lseek, log, 0, SEEK_END, 0);
    return size >= 0 && (unsigned long long)size + SIZE_MARGIN < limit.rlim_cur;
}

/* Appends one record in one write. `fields` holds keys and values in turn, and ends with null. */
static void log_event(const char *event, const char *const *fields)
{
    long flags = O_WRONLY | O_APPEND | O_CLOEXEC | O_LARGEFILE;
    long log = call(__NR_openat, AT_FDCWD, (long)log_path, flags, 0);
    if (log < 0)
        return;

    char pid[NUMBER_SIZE], thread[NUMBER_SIZE], origin_pid[NUMBER_SIZE];
    put_number(pid, call(__NR_getpid, 0, 0, 0, 0));
    put_number(thread, call(__NR_gettid, 0, 0, 0, 0));
    put_number(origin_pid, origin);

    struct record record;
    record.count = 0;
    add_field(&record, "event=", event);
    add_field(&record, "pid=", pid);
    add_field(&record, "thread=", thread);
    add_field(&record, "origin=", origin_pid);
    for (; *fields; fields += 2)
        add_field(&record, fields[0], fields[1]);
    add_part(&record, "", 1);

    if (has_room(log))
        call(__NR_writev, log, (long)record.parts, record.count, 0);
    call(__NR_close, log, 0, 0, 0);
}

/* Returns a process's parent, or 0. Its `stat` file begins "PID (NAME) STATE PARENT ". */
static long parent_of(long pid)
{
    char text[128];
    put_text(put_number(put_text(text, "/proc/"), pid), "/stat");
    long file = call(__NR_openat, AT_FDCWD, (long)text, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0)
        return 0;
    long size = call(__NR_read, file, (long)text, sizeof text, 0);
    call(__NR_close, file, 0, 0, 0);

    long at = size - 1;
    while (at > 0 && text[at] != ')')
        at--;
    long parent = 0;
    for (at += 4; at < size && text[at] != ' '; at++)
        parent = 10 * parent + text[at] - '0';
    return parent;
}

/* Lists the parent, its parent and so on, because a subshell does not exec and so logs nothing. */
static void put_ancestors(char *to)
{
    long pid = call(__NR_getppid, 0, 0, 0, 0);
    to = put_number(to, pid);
    for (int count = 1; count < MAX_ANCESTORS && pid > 1; count++) {
        pid = parent_of(pid);
        to = put_number(put_text(to, " "), pid);
    }
}

__attribute__((constructor)) static void start(int argc, char **argv, char **envp)
{
    for (; *envp; envp++) {
        const char *path = after_prefix(*envp, "LIBSHIM_WATCH_LOG=");
        if (path && length_of(path) < sizeof log_path)
            put_text(log_path, path);
    }
    if (call(__NR_faccessat, AT_FDCWD, (long)log_path, F_OK, 0) < 0)
        return;
    origin = call(__NR_getpid, 0, 0, 0, 0);

    /* The auxiliary vector follows the environment. */
    const char *invoked = "";
    for (unsigned long *entry = (unsigned long *)(envp + 1); entry[0] != AT_NULL; entry += 2)
        if (entry[0] == AT_EXECFN)
            invoked = (const char *)entry[1];

    char program[PATH_MAX];
    long size = call(__NR_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program, PATH_MAX - 1);
    program[size < 0 ? 0 : size] = 0;

    char ancestors[MAX_ANCESTORS * NUMBER_SIZE];
    put_ancestors(ancestors);

    const char *fields[] = {"ancestors=", ancestors, "program=", program, "invoked=", invoked, 0};
    log_event("start", fields);
}

#if defined(__x86_64__) || defined(__aarch64__)
#include "absent_files.c"
#else
#define watch_calls(map, namespace) 0
#endif

/* Accepts any version: the functions below are the same in all of them. */
EXPORT unsigned la_version(unsigned version)
{
    return version;
}

/* Called with the name that is asked for, and then with each path that is tried for it. */
EXPORT const char *la_objsearch(const char *name, struct link_map **requester, unsigned flag)
{
    if (flag == LA_SER_ORIG) {
        const char *how = is_linking ? "linked" : "opened";
        const char *fields[] = {"name=", name, "requester=", (*requester)->name, "how=", how, 0};
        log_event("search", fields);
    } else if (call(__NR_faccessat, AT_FDCWD, (long)name, F_OK, 0) == 0) {
        const char *fields[] = {"file=", name, 0};
        log_event("tried", fields);
    }
    return name;
}

EXPORT unsigned la_objopen(struct link_map *map, long namespace, void *cookie)
{
    /* Not at LA_ACT_ADD: if the file then cannot be mapped, some loaders never signal the end. */
    is_linking = 1;
    const char *fields[] = {"file=", map->name, 0};
    log_event("loaded", fields);
    return watch_calls(map, namespace);
}

EXPORT void la_activity(void *cookie, unsigned flag)
{
    if (flag != LA_ACT_ADD)
        is_linking = 0;
}
