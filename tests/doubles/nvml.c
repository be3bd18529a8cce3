/* A stand-in for libnvidia-ml.so.1, for the unmodified pynvml. FAKE_NVML_* variables shape it:
 *   GPUS, NAME, LAST_NAME    how many, and their model (the last may differ)
 *   WATTS, STEP              GPU i draws WATTS + i * STEP
 *   RAMP_AT, RAMP_S, RAMP_TO the power goes to RAMP_TO over RAMP_S, from that CLOCK_MONOTONIC time
 *   BUSY_WATTS               it draws this much more while the parent of the reading process computes
 *   COUNTER_WATTS            the counter's own rate; negative: there is no counter
 *   MODULE_WATTS, NO_POWER   a Grace Hopper module scope; GetPowerUsage is refused
 *   DENIED, HIDDEN           bit masks: a device cgroup refuses or hides these
 *   REASONS, MIG, USERS      throttle bits; MIG mode; how many processes use each GPU
 *   PIDS                     a file with the ids of those processes, read at each call; else they count from 1
 *   FAIL_AT, FAIL_S          reads fail from that many seconds after init, for that long
 *   BLOCK_AT, INIT           reads never return from then on; init's return code, or -1 to block
 *   LIMITS                   a folder that keeps the power limits (100 to 250 W); without it, setting is forbidden
 *   NODE                     any text. It, or else LIMITS, decides how the UUIDs end: no two machines share a GPU
 *   CURVE                    "250:226 225:211": the watts drawn at each limit; else WATTS, as far as the limit allows
 *   CAP, NO_LIMITS           the node's own cap in watts; the GPUs have no limit to set
 *   FAULTS                   "nvmlDeviceGetName:999": these functions return that code, or with -1 never return
 *   LOST                     bit mask: these have fallen off the bus
 *   BUSY, BUSY_STEP          GPU i ran a kernel for BUSY + i * BUSY_STEP percent of its last sample period
 *   GLITCH                   "3:4294967295": the third power read gives these milliwatts
 * An older driver lacks some functions: rename those away with the compiler's -D.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, SMALL = 7, LOST = 15 };
typedef struct { int board, is_slice; } device;
typedef struct { unsigned id, scope; long long stamp, latency; unsigned type, code; unsigned long long value; } field;
typedef struct { unsigned pid; unsigned long long memory; unsigned instance, slice; } process;

static device boards[64], slices[64];
static int users;
static double started, watts, step, ramp_at, ramp_s, ramp_to, counter_watts, fail_at, fail_s, block_at;

static const char *text(const char *name, const char *otherwise) {
    char variable[64];
    snprintf(variable, sizeof variable, "FAKE_NVML_%s", name);
    return getenv(variable) ? getenv(variable) : otherwise;
}
static double setting(const char *name, double otherwise) { return text(name, 0) ? atof(text(name, 0)) : otherwise; }
static int masked(const char *name, int board) { return ((long)setting(name, 0) >> board) & 1; }
static int count(void) { return setting("GPUS", 4); }
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static double clamp(double x, double high) { return x < 0 ? 0 : x > high ? high : x; }

/* A limit outlives the process that set it, as on a real GPU. */
typedef struct { unsigned milliwatts; double since, joules; } limit;
static limit limit_of(int board) {
    char path[4096];
    limit found = {text("LIMITS", 0) ? 250000 : 400000, 0, 0};
    snprintf(path, sizeof path, "%s/%d", text("LIMITS", ""), board);
    FILE *file = text("LIMITS", 0) ? fopen(path, "r") : 0;
    if (file) fscanf(file, "%u %lf %lf", &found.milliwatts, &found.since, &found.joules), fclose(file);
    return found;
}
static unsigned enforced(limit set) { return clamp(set.milliwatts, 1000 * setting("CAP", 1000)); }
static double limited_power(limit set) {
    double at, drawn;
    int used;
    for (const char *next = text("CURVE", ""); sscanf(next, "%lf:%lf%n", &at, &drawn, &used) == 2; next += used)
        if (1000 * at == enforced(set)) return drawn;
    return clamp(watts, enforced(set) / 1000.0);
}
static double limited_energy(limit set, double t) { return set.joules + limited_power(set) * clamp(t - set.since, 1e18); }

/* A rank on the CPU stands in for a GPU's load. Its sampler is its child, and sees only its GPU. */
static double busy_joules;
static double busy_watts(void) {
    static double since, drawn;
    char path[64], state = 0;
    if (!text("BUSY_WATTS", 0)) return 0;
    snprintf(path, sizeof path, "/proc/%d/stat", getppid());
    FILE *file = fopen(path, "r");
    if (file) fscanf(file, "%*d (%*[^)]) %c", &state), fclose(file);
    double t = now(), current = state == 'R' ? setting("BUSY_WATTS", 0) : 0;
    busy_joules += since ? (t - since) * (drawn + current) / 2 : 0;
    return since = t, drawn = current;
}

static double power(int board, double t) {
    if (text("LIMITS", 0)) return limited_power(limit_of(board));
    return watts + busy_watts() + board * step + (ramp_to - watts) * clamp(t - ramp_at, ramp_s) / ramp_s;
}
static double energy(int board, double t) {
    if (text("LIMITS", 0)) return limited_energy(limit_of(board), t);
    double in = clamp(t - ramp_at, ramp_s), after = clamp(t - ramp_at - ramp_s, 1e18);
    return busy_joules + (watts + board * step) * t + (ramp_to - watts) * (in * in / ramp_s / 2 + after);
}
static int fault(const char *function) {
    const char *entry = strstr(text("FAULTS", ""), function);
    int code = entry && entry[strlen(function)] == ':' ? atoi(entry + strlen(function) + 1) : OK;
    while (code < 0) pause();
    return code;
}
static int check_for(const char *function, device *d) {
    if (!users) return UNINITIALIZED;
    if (!(d >= boards && d < boards + 64) && !(d >= slices && d < slices + 64)) return INVALID;
    return fault(function);
}
static int check_sensor_for(const char *function, device *d) {
    if (check_for(function, d)) return check_for(function, d);
    if (d->is_slice) return UNSUPPORTED;
    double age = now() - started;
    while (age >= block_at) pause();
    return age >= fail_at && age < fail_at + fail_s ? LOST : OK;
}
#define check(d) check_for(__func__, d)
#define check_sensor(d) check_sensor_for(__func__, d)
#define check_limit(d) (check(d) ? check(d) : d->is_slice || text("NO_LIMITS", 0) ? UNSUPPORTED : OK)
static int hand_out(device *d, device **out) {
    return masked("DENIED", d->board) ? NO_PERMISSION : masked("LOST", d->board) ? LOST : (*out = d, OK);
}
static int put(char *out, unsigned size, const char *value) {
    if (strlen(value) >= size) return SMALL;
    strcpy(out, value);
    return OK;
}
static void uuid(device *d, char *out) {
    unsigned long long node = 0x444444444444;
    for (const char *c = text("NODE", text("LIMITS", "")); *c; c++) node = (node * 131 + *c) & 0xffffffffffff;
    sprintf(out, "%s-%02x000000-1111-2222-3333-%012llx", d->is_slice ? "MIG" : "GPU", 0xa0 + d->board + 16 * d->is_slice, node);
}
#define CHECKED(test) do { int code = (test); if (code) return code; } while (0)

int nvmlInitWithFlags(unsigned flags) {
    while (setting("INIT", 0) < 0) pause();
    CHECKED(setting("INIT", 0));
    for (int i = 0; i < 64; i++) boards[i] = (device){i, 0}, slices[i] = (device){i, 1};
    started = now(), watts = setting("WATTS", 300), step = setting("STEP", 0);
    ramp_at = setting("RAMP_AT", 0), ramp_s = setting("RAMP_S", 1), ramp_to = setting("RAMP_TO", watts);
    counter_watts = setting("COUNTER_WATTS", setting("MODULE_WATTS", 1e9));
    fail_at = setting("FAIL_AT", 1e18), fail_s = setting("FAIL_S", 1e18), block_at = setting("BLOCK_AT", 1e18);
    users++;
    return OK;
}
int nvmlShutdown(void) { return users ? (users--, OK) : UNINITIALIZED; }
const char *nvmlErrorString(int code) { return "fake NVML error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    CHECKED(users ? fault(__func__) : UNINITIALIZED);
    return put(out, size, "555.00");
}
int nvmlDeviceGetCount_v2(unsigned *out) {
    if (!users) return UNINITIALIZED;
    *out = 0;
    for (int i = 0; i < count(); i++) *out += !masked("HIDDEN", i);
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **out) {
    if (!users) return UNINITIALIZED;
    for (int i = 0; i < count(); i++)
        if (!masked("HIDDEN", i) && index-- == 0) return hand_out(boards + i, out);
    return INVALID;
}
int nvmlDeviceGetHandleByUUID(const char *wanted, device **out) {
    char name[96];
    if (!users) return UNINITIALIZED;
    if (!wanted || !out) return INVALID;
    if (setting("LOST", 0)) return LOST; /* any lost GPU fails this call */
    for (int i = 0; i < count() * (setting("MIG", 0) ? 2 : 1); i++) {
        device *d = i < count() ? boards + i : slices + i - count();
        uuid(d, name);
        if (!strcmp(name, wanted) && !masked("HIDDEN", d->board)) return hand_out(d, out);
    }
    return NOT_FOUND;
}
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device *d, device **out) {
    CHECKED(check(d));
    return d->is_slice ? (*out = boards + d->board, OK) : INVALID;
}
int nvmlDeviceGetIndex(device *d, unsigned *out) {
    CHECKED(check(d));
    *out = 0;
    for (int i = 0; i < d->board && !d->is_slice; i++) *out += !masked("HIDDEN", i);
    return OK;
}
int nvmlDeviceGetUUID(device *d, char *out, unsigned size) {
    char name[96];
    CHECKED(check(d));
    uuid(d, name);
    return put(out, size, name);
}
int nvmlDeviceGetName(device *d, char *out, unsigned size) {
    CHECKED(check(d));
    const char *name = text("NAME", "NVIDIA A100-SXM4-40GB");
    return put(out, size, d->board == count() - 1 ? text("LAST_NAME", name) : name);
}
int nvmlDeviceGetMigMode(device *d, unsigned *current, unsigned *pending) {
    CHECKED(check(d));
    if (d->is_slice) return INVALID;
    return strstr(text("NAME", ""), "GeForce") ? UNSUPPORTED : (*current = *pending = setting("MIG", 0) != 0, OK);
}
int nvmlDeviceGetEnforcedPowerLimit(device *d, unsigned *out) {
    CHECKED(check(d)); /* a GPU whose limit cannot be set still has one */
    return *out = enforced(limit_of(d->board)), OK;
}
int nvmlDeviceGetPowerManagementLimit(device *d, unsigned *out) {
    CHECKED(check_limit(d));
    return *out = limit_of(d->board).milliwatts, OK;
}
int nvmlDeviceGetPowerManagementLimitConstraints(device *d, unsigned *low, unsigned *high) {
    CHECKED(check_limit(d));
    return *low = 100000, *high = text("LIMITS", 0) ? 250000 : 400000, OK;
}
int nvmlDeviceSetPowerManagementLimit(device *d, unsigned milliwatts) {
    char path[4096], scratch[4200];
    CHECKED(check_limit(d));
    if (!text("LIMITS", 0)) return NO_PERMISSION;
    if (milliwatts < 100000 || milliwatts > 250000) return INVALID;
    snprintf(path, sizeof path, "%s/%d", text("LIMITS", 0), d->board);
    snprintf(scratch, sizeof scratch, "%s.%d", path, getpid());
    double t = now();
    FILE *file = fopen(scratch, "w");
    fprintf(file, "%u %f %f\n", milliwatts, t, limited_energy(limit_of(d->board), t));
    fclose(file), rename(scratch, path);
    file = fopen(strcat(path, ".log"), "a");
    fprintf(file, "%u\n", milliwatts / 1000);
    return fclose(file), OK;
}
int nvmlDeviceGetPowerUsage(device *d, unsigned *out) {
    static unsigned reads;
    unsigned glitch_at;
    CHECKED(check_sensor(d));
    if (sscanf(text("GLITCH", ""), "%u:%u", &glitch_at, out) == 2 && ++reads == glitch_at) return OK;
    return getenv("FAKE_NVML_NO_POWER") ? UNSUPPORTED : (*out = 1000 * power(d->board, now()) + 0.5, OK);
}
int nvmlDeviceGetTotalEnergyConsumption(device *d, unsigned long long *out) {
    CHECKED(check_sensor(d));
    double tick = (long long)(now() * 10) / 10.0;
    if (counter_watts < 0) return UNSUPPORTED;
    return *out = 1000 * (counter_watts < 1e9 ? 5000 + counter_watts * tick : energy(d->board, tick)), OK;
}
typedef struct { unsigned gpu, memory; } utilization;
int nvmlDeviceGetUtilizationRates(device *d, utilization *out) {
    CHECKED(check_sensor(d));
    if (!out) return INVALID;
    if (setting("MIG", 0)) return UNSUPPORTED; /* for the board too */
    unsigned busy = clamp(setting("BUSY", 100) + d->board * setting("BUSY_STEP", 0), 100);
    return *out = (utilization){busy, busy / 3}, OK;
}
int nvmlDeviceGetFieldValues(device *d, int n, field *fields) {
    CHECKED(check_sensor(d));
    if (!fields) return INVALID;
    for (field *f = fields; f < fields + n; f++) {
        /* The call succeeds and the value is rubbish wherever the entry's own code says no. */
        int averages = !strstr(text("NAME", "A100"), "A100");
        int known = (f->id == 186 || (f->id == 185 && averages)) && (f->scope == 0 || (f->scope == 1 && text("MODULE_WATTS", 0)));
        f->type = 1, f->code = known ? OK : UNSUPPORTED;
        f->value = !known ? 987654321 : 1000 * (f->scope ? setting("MODULE_WATTS", 0) : power(d->board, now()));
    }
    return OK;
}
int nvmlDeviceGetCurrentClocksEventReasons(device *d, unsigned long long *out) {
    CHECKED(check_sensor(d));
    return *out = setting("REASONS", 0), OK;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(device *d, unsigned long long *out) {
    CHECKED(check_sensor(d));
    return *out = setting("REASONS", 0), OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *n, process *out) {
    CHECKED(check(d));
    if (!n || (*n && !out)) return INVALID;
    if (setting("MIG", 0) && !d->is_slice) return NO_PERMISSION; /* a whole board's list takes privileges */
    unsigned room = *n, pids[64];
    FILE *file = fopen(text("PIDS", ""), "r");
    for (*n = 0; *n < setting("USERS", 0); ++*n) pids[*n] = *n + 1;
    while (file && *n < 64 && fscanf(file, "%u", &pids[*n]) == 1) ++*n;
    if (file) fclose(file);
    if (*n > room) return SMALL;
    for (unsigned i = 0; i < *n; i++) out[i] = (process){pids[i], 1 << 20, 0, 0};
    return OK;
}

/* torch loads the library itself, to name the other processes when a GPU is out of memory. */
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, device **out) { return nvmlDeviceGetHandleByIndex_v2(0, out); }
int nvmlDeviceGetComputeRunningProcesses(device *d, unsigned *n, void *out) { return *n = 0, check(d); }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return UNSUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return UNSUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(void) { return UNSUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { return *out = 13020, OK; }
