/* Whether this CPU can run the kernels. Like all the C files, it is compiled for any CPU of the architecture. */
#include "library.h"

#include <stdio.h>

#ifdef __x86_64__
#include <cpuid.h>

static unsigned saved_state(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

static bool is_present(const struct feature *feature) {
    unsigned words[4];
    return __get_cpuid_count(feature->leaf, feature->subleaf, &words[0], &words[1], &words[2], &words[3]) &&
           words[feature->word] >> feature->bit & 1 && (saved_state() & feature->saved_state) == feature->saved_state;
}
#else
#include <sys/auxv.h>

static bool is_present(const struct feature *feature) {
    return getauxval(feature->leaf) >> feature->bit & 1;
}
#endif

int check_features(handle *model) {
    char lacking[1024];
    size_t length = 0;
    for (const struct feature *feature = needed_features; feature->name && length < sizeof lacking; feature++)
        if (!is_present(feature))
            length += snprintf(lacking + length, sizeof lacking - length, "%s%s", length ? ", " : "", feature->name);
    if (!length) return 0;
    return fail(model, "this CPU lacks %s, which the library needs since it was compiled for %s; compile it again with "
                "a --target that this CPU has", lacking, TARGET);
}
