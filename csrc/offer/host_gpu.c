/* Whether a call on host arrays goes to a GPU. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "call/device_cost.h"
#include "core/loader_lock.h"
#include "cpu/processor.h"
#include "cuda/cuda.h"
#include "offer/sides.h"

/* Seconds that one call must save. Starting CUDA takes about 0.6 s, so 30 of them repay it. */
static const double MIN_SAVING_TO_START = 0.02;

/* The same for cuSOLVER, which starts in 0.25 s, and whose small calls are hard to predict. */
static const double MIN_SAVING_BY_CUSOLVER = 0.005;

/* An answer is a GPU's ordinal, or one of these. */
enum { NOT_RUNNING = -1, ABSENT = -2, BUSY = -3, LEFT_TO_PROGRAM = -4, WORKER = -5 };

static const char *const reasons[] = {[-NOT_RUNNING] = "it is too small to start CUDA for",
                                      [-ABSENT] = "no GPU is available",
                                      [-BUSY] = GL_LOADER_IS_BUSY,
                                      [-LEFT_TO_PROGRAM] =
                                          "the program may want to start CUDA itself",
                                      [-WORKER] = "only one of a job's processes starts CUDA"};

typedef struct {
    bool has_driver, has_client;
} libraries;

/* Clients are libraries that may start CUDA: NVIDIA's own, and packages that load those only when
 * they do. This reads /proc, since dl_iterate_phdr takes a lock of the loader's. */
static libraries loaded_libraries(void) {
    static const char *const clients[] = {
        "/libcudart", "/libcublas.", "/cuda/bindings/", "/cupy",        "/jaxlib/",   "/numba/",
        "/pycuda/",   "/triton/",    "/tensorflow/",    "/onnxruntime", "/libxgboost"};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return (libraries){true, true};
    libraries found = {0};
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);) {
        if (!strstr(line, "r-xp")) continue;
        found.has_driver |= strstr(line, "/libcuda.so") != 0;
        for (size_t i = 0; i < sizeof clients / sizeof *clients; i++)
            found.has_client |= strstr(line, clients[i]) != 0;
    }
    (void)fclose(maps);
    return found;
}

/* Asks the driver, since any call to the runtime would initialise it. Forked children could then
 * not use CUDA, and CUDA_VISIBLE_DEVICES would have been read. */
static bool driver_is_initialised(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*count_devices)(int *count) = 0;
    if (driver) *(void **)&count_devices = dlsym(driver, "cuDeviceGetCount");
    return count_devices && count_devices(&(int){0}) == 0;
}

static int create_context(int device) {
    gl_queue q = {.device = device};
    if (gl_cuda_enter(&q) != GL_OK) return ABSENT;
    gl_cuda_leave(&q);
    gl_cuda_seek_library(GL_CUBLAS);
    return q.device;
}

static int find_running(const gl_offer *offer) {
    (void)offer;
    int device;
    if (!loaded_libraries().has_driver) return NOT_RUNNING;
    if (!gl_loader_is_free()) return BUSY;
    return driver_is_initialised() && gl_cuda_current_device(&device) == GL_OK &&
                   gl_cuda_in_primary_context(device)
               ? create_context(device)
               : NOT_RUNNING;
}

/* A CUDA context takes about 0.5 GB, so only one process under a `run` creates one. It holds the
 * flock until it exits. */
static bool is_first_of_run(int run) {
    static atomic_int lock_fd = -1;
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d", run);
    int none = -1, file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0 && !atomic_compare_exchange_strong(&lock_fd, &none, file)) close(file);
    return lock_fd < 0 || flock(lock_fd, LOCK_EX | LOCK_NB) == 0;
}

static int start(const gl_offer *offer) {
    int running = find_running(offer);
    if (running != NOT_RUNNING) return running;
    libraries found = loaded_libraries();
    if (found.has_client || (found.has_driver && !driver_is_initialised())) return LEFT_TO_PROGRAM;
    if (!offer->may_start_cuda) return WORKER;
    if (!gl_loader_is_free()) return BUSY;
    if (gl_cuda_device_count(&(int){0}) != GL_OK) return ABSENT;
    return !offer->run || is_first_of_run(offer->run) ? create_context(GL_ANY_GPU) : WORKER;
}

static int find_cusolver(const gl_offer *offer) {
    (void)offer;
    return gl_loader_is_free() && gl_cuda_seek_library(GL_CUSOLVER);
}

/* An answer in the low 32 bits, and the PID that asked in the rest: a forked child asks again. */
typedef _Atomic uint64_t cached_answer;
static cached_answer is_running, can_start, has_cusolver;

static int ask_once(cached_answer *q, int (*ask)(const gl_offer *offer), const gl_offer *offer) {
    uint64_t known = *q, process = (uint64_t)getpid();
    if (known >> 32 == process) return (int32_t)known;
    int answer = ask(offer);
    return atomic_compare_exchange_strong(q, &known, process << 32 | (uint32_t)answer)
               ? answer
               : ask_once(q, ask, offer);
}

/* Tells without loading CUDA, from the files of the kernel's driver on Linux, WSL and Jetson. It
 * decides only the reason that is reported. */
static bool may_have_gpu(void) {
#ifndef GL_WITHOUT_CUDA
    static const char *const files[] = {"/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg",
                                        "/dev/nvmap"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        if (access(files[i], F_OK) == 0) return true;
#endif
    return false;
}

void gl_forget_gpu_for_host(void) { is_running = can_start = has_cusolver = 0; }

const char *gl_gpu_for_host(const gl_offer *offer, const gl_workload *workload, bool needs_cusolver,
                            int *device) {
    gl_cpu cpu = gl_cpu_facts();
    double max_saving = gl_gpu_saving(workload, &cpu, 0);
    if (max_saving <= 0) return GL_CPU_IS_FASTER;
    int gpu = ask_once(&is_running, find_running, offer);
    if (gpu == NOT_RUNNING && max_saving >= MIN_SAVING_TO_START)
        gpu = ask_once(&can_start, start, offer);
    if (gpu < 0) return reasons[may_have_gpu() ? -gpu : -ABSENT];
    if (gl_gpu_saving(workload, &cpu, &gl_cuda_info(gpu)->facts) <= 0) return GL_CPU_IS_FASTER;
    if (needs_cusolver) {
        if (max_saving < MIN_SAVING_BY_CUSOLVER) return "it is too small for cuSOLVER";
        if (!ask_once(&has_cusolver, find_cusolver, offer)) return "gemmlet did not find cuSOLVER";
    }
    *device = gpu;
    return 0;
}
