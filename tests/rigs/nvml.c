/* A stand-in libnvidia-ml.so.1 for the real pynvml. nvml.py writes the machine that it plays into FAKE_NVML. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, HANG = -1, CRASH = -2 };
typedef unsigned long long u64;
typedef struct {
    char uuid[64], name[64];
    u64 total, used, held, ecc;
    int parent, error, pid, pending, failed, mode, mig, major, minor, drawing_pid;
} Device;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;

static Device devices[128];
static int device_count, cuda;
static char driver[32];

static int act(int code) {
    while (code == HANG) pause();
    if (code == CRASH) abort();
    return code;
}

int nvmlInitWithFlags(unsigned flags) {
    const char *text = getenv("FAKE_NVML");
    int error, length;
    if (!text || sscanf(text, "%d %31s %d%n", &error, driver, &cuda, &length) != 3) return 9;
    for (device_count = 0;; device_count++) {
        Device *d = &devices[device_count];
        text += length;
        if (sscanf(text, "%63s %63s %llu %llu %llu %llu %d %d %d %d %d %d %d %d %d %d%n", d->uuid, d->name, &d->total,
                   &d->used, &d->held, &d->ecc, &d->parent, &d->error, &d->pid, &d->pending, &d->failed, &d->mode,
                   &d->mig, &d->major, &d->minor, &d->drawing_pid, &length) != 16)
            return act(error);
        for (char *c = d->name; *c; c++)
            if (*c == '_') *c = ' ';
    }
}

static int nth_child(int parent, unsigned n, Device **found) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].parent == parent && n-- == 0) return *found = &devices[i], act(devices[i].error);
    return NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *n) {
    *n = 0;
    for (int i = 0; i < device_count; i++) *n += devices[i].parent < 0;
    return OK;
}

static int list_process(int pid, u64 held, unsigned *n, Process *out) {
    if (pid && !out) return *n = 1, TOO_SMALL;
    if (pid) *out = (Process){pid, held};
    return *n = !!pid, OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device *d, unsigned *n, Process *out) {
    return list_process(d->pid, d->held, n, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device *d, unsigned *n, Process *out) {
    return list_process(d->drawing_pid, d->held, n, out);
}

int nvmlDeviceGetRemappedRows(Device *d, unsigned *corrected, unsigned *not, unsigned *pending, unsigned *failed) {
    return *corrected = 0, *not = d->ecc, *pending = d->pending, *failed = d->failed, OK;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "an error of the stand-in"; }
int nvmlSystemGetDriverVersion(char *out, unsigned n) { return snprintf(out, n, "%s", driver), OK; }
int nvmlSystemGetCudaDriverVersion(int *out) { return *out = cuda, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, Device **out) { return nth_child(-1, i, out); }
int nvmlDeviceGetUUID(Device *d, char *out, unsigned n) { return snprintf(out, n, "%s", d->uuid), OK; }
int nvmlDeviceGetName(Device *d, char *out, unsigned n) { return snprintf(out, n, "%s", d->name), OK; }
int nvmlDeviceGetComputeMode(Device *d, int *out) { return *out = d->mode, OK; }
int nvmlDeviceGetCudaComputeCapability(Device *d, int *a, int *b) { return *a = d->major, *b = d->minor, OK; }
int nvmlDeviceGetTotalEccErrors(Device *d, int kind, int counter, u64 *out) { return *out = d->ecc, OK; }
int nvmlDeviceGetMigMode(Device *d, unsigned *now, unsigned *next) { return *now = *next = d->mig, OK; }
int nvmlDeviceGetMaxMigDeviceCount(Device *d, unsigned *out) { return *out = 7, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned i, Device **out) { return nth_child(d - devices, i, out); }

int nvmlDeviceGetMemoryInfo(Device *d, Memory *out) {
    *out = (Memory){d->total, d->total - d->used, d->used};
    return d->total ? OK : NOT_SUPPORTED;
}

/* As on many real cards. Other functions are absent, as with an old driver. */
int nvmlDeviceGetMemoryInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetRetiredPagesPendingStatus(void) { return NOT_SUPPORTED; }
