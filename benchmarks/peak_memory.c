/* Linked into a program, this prints its peak resident memory when it ends. The figure of getrusage would not do, as
   it starts at that of the parent. */
#include <stdio.h>
#include <string.h>

__attribute__((destructor)) static void print_peak_memory(void) {
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "VmHWM", 5)) fputs(line, stderr);
}
