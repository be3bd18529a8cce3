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
 * Health. Each of these, and REASONS, may end in _N to set GPU N alone:
 *   CLOCK, MEMORY_CLOCK      in MHz
 *   TEMPERATURE              of the core; the memory is 4 degrees warmer
 *   REASONS_SHARE            the share of time that the counters give the reasons, unseen by a poll; without it all
 *   NO_REASON_COUNTERS       a driver from before those fields
 *   PCIE_WIDTH, PCIE_GEN     under load; an idle link has generation 1
 *   CORRECTED, UNCORRECTED   ECC errors, beside 5 and 1 from before; they come ERRORS_AT (0.2) seconds after init
 *   NO_ECC                   ECC is off
 *   ROWS, PENDING, FAILURE   remapped rows; a V100 has retired pages instead
 *   LINKS, LINKS_DOWN        NVLinks
 *   XID                      this event comes at ERRORS_AT, to a set that was registered by then
 *   VBIOS, DRIVER            versions
 * An older driver lacks some functions: rename those away with the compiler's -D.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, SMALL = 7, LOST = 15 };
enum { TIMEOUT = 10, VERSION_MISMATCH = 25 };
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
static const char *own_text(const char *name, int board, const char *otherwise) {
    char own[48];
    snprintf(own, sizeof own, "%s_%d", name, board);
    return text(own, text(name, otherwise));
}
static double own(const char *name, int board, double otherwise) {
    const char *value = own_text(name, board, 0);
    return value ? atof(value) : otherwise;
}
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
    return put(out, size, text("DRIVER", "555.00"));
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
static int retires_pages(void) { return strstr(text("NAME", ""), "V100") != 0; }
static int errors_came(void) { return now() - started >= setting("ERRORS_AT", 0.2); }
static int whole(field *f, int type, unsigned long long value) {
    /* An unsigned int fills only half of the union. */
    return f->type = type, f->code = OK, f->value = type == 1 ? value | 0xdeadULL << 32 : value, 1;
}
static int health_field(int board, field *f) {
    unsigned bit = f->id == 74 ? 0x4 : f->id == 76 ? 0x10 : f->id >= 269 && f->id <= 271 ? 0x20 << (f->id - 269) : 0;
    if (bit) {
        if (f->id >= 269 && text("NO_REASON_COUNTERS", 0)) return 0;
        double share = (unsigned)own("REASONS", board, 0) & bit ? own("REASONS_SHARE", board, 1) : 0;
        return whole(f, 3, 7e9 + 1e9 * share * (now() - started)); /* in ns, since the driver was loaded */
    }
    switch (f->id) {
    case 29: return retires_pages() && whole(f, 1, own("ROWS", board, 0));
    case 30: return retires_pages() && whole(f, 1, 0);
    case 31: return retires_pages() && whole(f, 1, own("PENDING", board, 0));
    case 38: case 45: case 52: case 59: return own("LINKS", board, 12) && whole(f, 3, 2);
    case 82: return whole(f, 1, own("TEMPERATURE", board, 60) + 4);
    case 91: return whole(f, 1, own("LINKS", board, 12));
    case 94: return whole(f, 1, 3);
    }
    return 0;
}
int nvmlDeviceGetFieldValues(device *d, int n, field *fields) {
    CHECKED(check_sensor(d));
    if (!fields) return INVALID;
    for (field *f = fields; f < fields + n; f++) {
        if (health_field(d->board, f)) continue;
        /* The call succeeds and the value is rubbish wherever the entry's own code says no. */
        int averages = !strstr(text("NAME", "A100"), "A100");
        int known = (f->id == 186 || (f->id == 185 && averages)) && (f->scope == 0 || (f->scope == 1 && text("MODULE_WATTS", 0)));
        f->type = 1, f->code = known ? OK : UNSUPPORTED;
        f->value = !known ? 987654321 : 1000 * (f->scope ? setting("MODULE_WATTS", 0) : power(d->board, now()));
    }
    return OK;
}
static unsigned long long reasons(int board) { return own_text("REASONS_SHARE", board, 0) ? 0 : own("REASONS", board, 0); }
#define ANSWER(test, value) do { CHECKED(test); return out ? (*out = (value), OK) : INVALID; } while (0)
int nvmlDeviceGetCurrentClocksEventReasons(device *d, unsigned long long *out) { ANSWER(check_sensor(d), reasons(d->board)); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device *d, unsigned long long *out) { ANSWER(check_sensor(d), reasons(d->board)); }
int nvmlDeviceGetClockInfo(device *d, unsigned type, unsigned *out) {
    if (type > 3) return INVALID;
    unsigned core = reasons(d->board) & 1 ? 210 : own("CLOCK", d->board, 1410);
    ANSWER(check_sensor(d), type == 2 ? own("MEMORY_CLOCK", d->board, 1215) : core);
}
int nvmlDeviceGetTemperature(device *d, unsigned sensor, unsigned *out) {
    if (sensor) return INVALID;
    ANSWER(check_sensor(d), own("TEMPERATURE", d->board, 60));
}
typedef struct { unsigned version, sensor; int degrees; } temperature;
int nvmlDeviceGetTemperatureV(device *d, temperature *out) {
    CHECKED(check_sensor(d));
    if (!out || out->sensor) return INVALID;
    if (out->version != (sizeof *out | 1 << 24)) return VERSION_MISMATCH;
    return out->degrees = own("TEMPERATURE", d->board, 60), OK;
}
int nvmlDeviceGetCurrPcieLinkWidth(device *d, unsigned *out) { ANSWER(check_sensor(d), own("PCIE_WIDTH", d->board, 16)); }
int nvmlDeviceGetCurrPcieLinkGeneration(device *d, unsigned *out) {
    ANSWER(check_sensor(d), reasons(d->board) & 1 ? 1 : own("PCIE_GEN", d->board, 4));
}
int nvmlDeviceGetTotalEccErrors(device *d, unsigned type, unsigned counter, unsigned long long *out) {
    CHECKED(check_sensor(d));
    if (type > 1 || counter > 1) return INVALID;
    double fresh = errors_came() ? own(type ? "UNCORRECTED" : "CORRECTED", d->board, 0) : 0;
    ANSWER(own("NO_ECC", d->board, 0) ? UNSUPPORTED : OK, (type ? 1 : 5) + 100 * counter + fresh);
}
int nvmlDeviceGetRemappedRows(device *d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failure) {
    CHECKED(check(d));
    if (!corrected || !uncorrected || !pending || !failure) return INVALID;
    if (retires_pages() || setting("MIG", 0)) return UNSUPPORTED;
    *corrected = own("ROWS", d->board, 0), *uncorrected = 0;
    return *pending = own("PENDING", d->board, 0), *failure = own("FAILURE", d->board, 0), OK;
}
int nvmlDeviceGetNvLinkState(device *d, unsigned link, unsigned *out) {
    CHECKED(check(d));
    if (link >= 36) return INVALID;
    ANSWER(link < own("LINKS", d->board, 12) ? OK : UNSUPPORTED, link >= own("LINKS_DOWN", d->board, 0));
}
int nvmlDeviceGetSerial(device *d, char *out, unsigned size) {
    char serial[30];
    CHECKED(check(d));
    if (strstr(text("NAME", ""), "GeForce")) return UNSUPPORTED;
    sprintf(serial, "16500000000%02d", d->board);
    return out ? put(out, size, serial) : INVALID;
}
int nvmlDeviceGetVbiosVersion(device *d, char *out, unsigned size) {
    CHECKED(check(d));
    return out ? put(out, size, own_text("VBIOS", d->board, "92.00.19.00.10")) : INVALID;
}
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; } pci;
int nvmlDeviceGetPciInfo_v3(device *d, pci *out) {
    CHECKED(check(d));
    if (!out) return INVALID;
    *out = (pci){"", 0, 0x17 + d->board, 0, 0x20b010de, 0x134f10de, ""};
    sprintf(out->legacy, "0000:%02X:00.0", out->bus & 0xff), sprintf(out->address, "00000000:%02X:00.0", out->bus & 0xff);
    return OK;
}

typedef struct { unsigned long long boards, delivered; } event_set;
typedef struct { device *source; unsigned long long type, data; unsigned instance, slice; } event;
int nvmlEventSetCreate(event_set **out) { ANSWER(users ? fault(__func__) : UNINITIALIZED, calloc(1, sizeof(event_set))); }
int nvmlEventSetFree(event_set *set) { return users ? (free(set), OK) : UNINITIALIZED; }
int nvmlDeviceRegisterEvents(device *d, unsigned long long types, event_set *set) {
    CHECKED(check(d));
    if (!set || !types) return INVALID;
    if (types & 0x8 && !errors_came()) set->boards |= 1ULL << d->board;
    return OK;
}
int nvmlEventSetWait_v2(event_set *set, event *out, unsigned milliseconds) {
    CHECKED(users ? fault(__func__) : UNINITIALIZED);
    if (!set || !out) return INVALID;
    for (int i = 0; i < count() && errors_came(); i++)
        if ((set->boards & ~set->delivered) >> i & 1 && own("XID", i, 0))
            return set->delivered |= 1ULL << i, *out = (event){boards + i, 0x8, own("XID", i, 0), ~0u, ~0u}, OK;
    if (milliseconds) usleep(1000 * milliseconds);
    return TIMEOUT;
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
