/* Starts a helper program on Windows, where a script cannot stand in for an `.exe`.
 *
 * A copy called NAME.exe reads NAME.exe.txt, which is in UTF-8 and ends each line with a line feed:
 *
 *     C:\full\path\of\the\program.exe
 *     =NAME=VALUE      a variable that is set unless the user has set it
 *     <NAME=VALUE      folders that go first in a search path
 *
 * The program gets the arguments as they were written, and its exit status becomes ours.
 */

#include <windows.h>

#define MAX_TEXT 32768 /* Windows' limit for a path, a command line and a variable. */
#define CANNOT_START 127

static char bytes[MAX_TEXT];
static WCHAR script[MAX_TEXT + 1];
static WCHAR buffer[3 * MAX_TEXT];
static WCHAR inherited[MAX_TEXT];
static STARTUPINFOW startup;
static JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits;

static void fail(const char *message) {
    DWORD written;
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), message, lstrlenA(message), &written, NULL);
    ExitProcess(CANNOT_START);
}

static void read_script(void) {
    DWORD size = 0;
    GetModuleFileNameW(NULL, buffer, MAX_TEXT);
    lstrcatW(buffer, L".txt");
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
    HANDLE file = CreateFileW(buffer, GENERIC_READ, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE || !ReadFile(file, bytes, sizeof bytes, &size, NULL))
        fail("libshim: its files are damaged; run `libshim fix`.\r\n");
    CloseHandle(file);
    MultiByteToWideChar(CP_UTF8, 0, bytes, size, script, MAX_TEXT);
}

/* Ends a text at the first `separator`, and returns what follows that. */
static WCHAR *split(WCHAR *text, WCHAR separator) {
    while (*text && *text != separator) text++;
    if (*text) *text++ = 0;
    return text;
}

static void set_variable(WCHAR *line) {
    WCHAR *name = line + 1;
    WCHAR *value = split(name, L'=');
    BOOL is_set = GetEnvironmentVariableW(name, inherited, MAX_TEXT) > 0;
    if (!is_set) {
        SetEnvironmentVariableW(name, value);
    } else if (line[0] == L'<') {
        lstrcpyW(buffer, value);
        lstrcatW(buffer, L";");
        lstrcatW(buffer, inherited);
        SetEnvironmentVariableW(name, buffer);
    }
}

/* Returns our command line without its first word. */
static const WCHAR *arguments(void) {
    const WCHAR *rest = GetCommandLineW();
    BOOL is_quoted = FALSE;
    for (; *rest && (is_quoted || (*rest != L' ' && *rest != L'\t')); rest++)
        if (*rest == L'"') is_quoted = !is_quoted;
    return rest;
}

/* Has the program end when we are killed. What it starts itself may outlive it. */
static void tie_to_us(HANDLE process) {
    HANDLE job = CreateJobObjectW(NULL, NULL);
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    AssignProcessToJobObject(job, process);
}

/* The program hears Ctrl-C too, and decides what to do. */
static BOOL WINAPI ignore_event(DWORD event) {
    (void)event;
    return TRUE;
}

void start(void) {
    read_script();
    WCHAR *line = split(script, L'\n');
    while (*line) {
        WCHAR *next = split(line, L'\n');
        set_variable(line);
        line = next;
    }

    lstrcpyW(buffer, L"\"");
    lstrcatW(buffer, script);
    lstrcatW(buffer, L"\"");
    lstrcatW(buffer, arguments());
    GetStartupInfoW(&startup);
    SetConsoleCtrlHandler(ignore_event, TRUE);
    PROCESS_INFORMATION child;
    if (!CreateProcessW(script, buffer, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child))
        fail("libshim: a program that it provided is gone; run `libshim fix`.\r\n");
    tie_to_us(child.hProcess);

    DWORD status = CANNOT_START;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    ExitProcess(status);
}
