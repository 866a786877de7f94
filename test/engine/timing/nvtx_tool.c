/* What Nsight is to NVTX: a library that it loads and calls. This one logs the ranges. */
#include <stdio.h>
#include <string.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static void *keep(const char *text) { return strdup(text); }

static void *keep_in_domain(void *domain, const char *text) { return strdup(text); }

static int push(const char *domain, const nvtxEventAttributes_t *range) {
    printf("%s: push %s\n", domain, range->message.ascii);
    return fflush(stdout);
}

static int pop(const char *domain) {
    printf("%s: pop\n", domain);
    return fflush(stdout);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
    const NvtxExportTableCallbacks *callbacks = table_of(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)keep;
    *table[NVTX_CBID_CORE2_DomainRegisterStringA] = (NvtxFunctionPointer)keep_in_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
