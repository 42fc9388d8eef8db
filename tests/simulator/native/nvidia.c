/* The query calls of NVML and of the CUDA driver API, for simulated cards. No kernel can run. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OK, MISMATCH, UNLOADED, HANG, CRASH };

typedef struct {
    const char *name, *slot;
    unsigned bus, pci_id;
    int major, minor;
    unsigned long long mib;
} Gpu;

typedef struct {
    char legacy[16];
    unsigned domain, bus, device, pci_id, subsystem;
    char bus_id[32];
} PciInfo;

static Gpu gpus[] = {GPUS};

static int start(int mismatch, int unloaded) {
    if (STATE == HANG) {
        sleep(120);
    }
    if (STATE == CRASH) {
        raise(SIGSEGV);
    }
    return STATE == MISMATCH ? mismatch : STATE == UNLOADED ? unloaded : 0;
}

static int text(char *out, unsigned size, const char *value) {
    snprintf(out, size, "%s", value);
    return 0;
}

int nvmlInit(void) {
    return start(18, 9);
}

int nvmlInit_v2(void) {
    return start(18, 9);
}

int nvmlInitWithFlags(unsigned flags) {
    return start(18, 9);
}

int nvmlShutdown(void) {
    return 0;
}

const char *nvmlErrorString(int code) {
    return code == 18 ? "Driver/library version mismatch" : code == 9 ? "Driver Not Loaded" : "Not Supported";
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    return text(out, size, DRIVER);
}

int nvmlSystemGetNVMLVersion(char *out, unsigned size) {
    snprintf(out, size, "%d.%s", CUDA / 1000, DRIVER);
    return 0;
}

int nvmlSystemGetCudaDriverVersion(int *out) {
    *out = CUDA;
    return 0;
}

int nvmlSystemGetCudaDriverVersion_v2(int *out) {
    *out = CUDA;
    return 0;
}

int nvmlDeviceGetCount(unsigned *out) {
    *out = COUNT;
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *out) {
    *out = COUNT;
    return 0;
}

int nvmlDeviceGetHandleByIndex(unsigned i, Gpu **out) {
    if (i >= COUNT) {
        return 2;
    }
    *out = gpus + i;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned i, Gpu **out) {
    return nvmlDeviceGetHandleByIndex(i, out);
}

int nvmlDeviceGetName(Gpu *g, char *out, unsigned size) {
    return text(out, size, g->name);
}

int nvmlDeviceGetUUID(Gpu *g, char *out, unsigned size) {
    snprintf(out, size, "GPU-5111d000-0000-4000-8000-%012ld", (long)(g - gpus));
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(Gpu *g, int *major, int *minor) {
    *major = g->major;
    *minor = g->minor;
    return 0;
}

int nvmlDeviceGetMemoryInfo(Gpu *g, unsigned long long *m) {
    m[0] = m[1] = g->mib << 20;
    m[2] = 0;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(Gpu *g, unsigned long long *m) {
    m[1] = m[3] = g->mib << 20;
    m[2] = m[4] = 0;
    return 0;
}

int nvmlDeviceGetIndex(Gpu *g, unsigned *out) {
    *out = g - gpus;
    return 0;
}

int nvmlDeviceGetMinorNumber(Gpu *g, unsigned *out) {
    *out = g - gpus;
    return 0;
}

int nvmlDeviceGetComputeMode(Gpu *g, unsigned *out) {
    *out = 0;
    return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(Gpu *g, unsigned *out) {
    *out = 16;
    return 0;
}

int nvmlDeviceGetMaxPcieLinkWidth(Gpu *g, unsigned *out) {
    *out = 16;
    return 0;
}

int nvmlDeviceGetMigMode(Gpu *g, unsigned *current, unsigned *pending) {
    return 3;
}

int nvmlDeviceGetPciInfo_v3(Gpu *g, PciInfo *out) {
    *out = (PciInfo){.bus = g->bus, .pci_id = g->pci_id};
    snprintf(out->bus_id, sizeof out->bus_id, "0000%s", g->slot);
    return text(out->legacy, sizeof out->legacy, g->slot);
}

int cuInit(unsigned flags) {
    return start(803, 100);
}

int cuDriverGetVersion(int *out) {
    *out = CUDA;
    return 0;
}

int cuDeviceGetCount(int *out) {
    *out = COUNT;
    return 0;
}

int cuDeviceGet(int *out, int i) {
    if (i >= COUNT) {
        return 101;
    }
    *out = i;
    return 0;
}

int cuDeviceGetName(char *out, int size, int i) {
    return text(out, size, gpus[i].name);
}

int cuDeviceGetPCIBusId(char *out, int size, int i) {
    return text(out, size, gpus[i].slot);
}

int cuDeviceTotalMem_v2(size_t *out, int i) {
    *out = gpus[i].mib << 20;
    return 0;
}

int cuDeviceComputeCapability(int *major, int *minor, int i) {
    return nvmlDeviceGetCudaComputeCapability(gpus + i, major, minor);
}

int cuDeviceGetAttribute(int *out, int which, int i) {
    *out = which == 75 ? gpus[i].major : which == 76 ? gpus[i].minor : which == 33 ? gpus[i].bus : 0;
    return 0;
}
