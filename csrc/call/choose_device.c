#include "call/choose_device.h"

#include <stdatomic.h>
#include <string.h>

#include "call/device_cost.h"
#include "cpu/processor.h"

gl_status gl_locate_call(gl_call *call) {
    int *device = &call->result_device;
    *device = GL_CPU;
    for (const gl_request *r = call->requests; r < call->requests + call->count; r++)
        for (int i = 0; i < call->operation->operand_count; i++) {
            const gl_tensor *t = r->operands[i];
            if (!t || gl_in_set(r->new_results, i) || t->device == GL_CPU) continue;
            if (*device != GL_CPU && *device != t->device)
                return GL_FAIL(GL_BAD_VALUE, "operands are on %s and %s; move them to one GPU",
                               gl_device_text(*device).text, gl_device_text(t->device).text);
            *device = t->device;
        }
    return GL_OK;
}

static gl_status check_kernel(const gl_call *call) {
    const char *const *cpu_kernels = call->operation->cpu_kernels;
    const char *const *gpu_kernels = call->operation->gpu_kernels;
    bool cpu = gl_find_name(cpu_kernels, call->kernel) >= 0;
    bool gpu = gpu_kernels && gl_find_name(gpu_kernels, call->kernel) >= 0;
    if (call->queue.device == GL_CPU ? cpu : gpu) return GL_OK;
    if (cpu || gpu || strcmp(call->kernel, "cublas") == 0)
        return GL_FAIL(GL_BAD_VALUE, "kernel '%s' cannot run this operation on %s; use 'auto'",
                       call->kernel, call->queue.device == GL_CPU ? "the CPU" : "a GPU");
    return GL_FAIL(GL_BAD_VALUE, "unknown kernel '%s'; use 'auto' or '%s'", call->kernel,
                   gl_find_name(cpu_kernels, "reference") >= 0 ? "reference" : *cpu_kernels);
}

static bool find_usable_gpu(int *device) {
    *device = GL_ANY_GPU;
    return gl_cuda_resolve(device) == GL_OK && !gl_cuda_info(*device)->unusable;
}

/* For host operands and device=None. Sets the device, and returns the reason. */
static const char *choose_device(gl_call *call) {
    static _Atomic double forgone; /* racing threads may lose a little of it */
    call->queue.device = GL_CPU;
    if (call->is_small) return "it is too small for a GPU";
    if (call->operation->memory_bound)
        return "the CPU reads host memory faster than it can be uploaded";
#ifdef GL_WITHOUT_CUDA
    return "no GPU can be used by a build without CUDA";
#endif

    gl_queue trial = {0};
    if (call->needs_library && !call->has_cpu_library && find_usable_gpu(&trial.device)) {
        call->queue.device = trial.device;
        return "only a GPU has a library for it";
    }

    gl_workload workload = {0};
    for (int64_t i = 0; i < call->count; i++) gl_add_workload(&workload, &call->requests[i]);
    gl_cpu cpu = gl_cpu_facts();
    double most = gl_gpu_saving(&workload, &cpu, 0), tally = forgone;
    if (most <= 0) return GL_CPU_IS_FASTER;
    bool worth_it = gl_cuda_is_started(GL_ANY_GPU) || gl_start_pays(most, &tally);
    if (!call->explains) forgone = tally;
    if (!worth_it) return "starting CUDA would cost more than a GPU could save";

    if (!find_usable_gpu(&trial.device)) return "no GPU is available";
    if (gl_gpu_saving(&workload, &cpu, &gl_cuda_info(trial.device)->facts) <= 0)
        return GL_CPU_IS_FASTER;
    if (gl_cuda_enter(&trial) != GL_OK) return "the GPU could not be started";
    gl_cuda_leave(&trial);
    call->queue.device = trial.device;
    call->cpu_will_do = true;
    return "the GPU is predicted faster, transfers included";
}

gl_status gl_place_call(gl_call *call) {
    call->device_reason = "the device was asked for";
    if (call->result_device != GL_CPU) {
        if (call->queue.device >= GL_CPU && call->queue.device != call->result_device)
            return GL_FAIL(
                GL_BAD_VALUE,
                "device is '%s', but an operand is on %s; move it, or leave device unset",
                gl_device_text(call->queue.device).text, gl_device_text(call->result_device).text);
        call->queue.device = call->result_device;
        call->device_reason = "an operand is on this GPU";
    } else if (call->queue.device == GL_ANY_DEVICE && call->kernel && call->count > 0) {
        bool on_cpu = gl_find_name(call->operation->cpu_kernels, call->kernel) >= 0;
        call->queue.device = on_cpu ? GL_CPU : GL_ANY_GPU;
        call->device_reason = "the kernel was asked for";
    } else if (call->queue.device == GL_ANY_DEVICE) {
        call->device_reason = choose_device(call);
    }
    if (call->kernel && call->count > 0) GL_TRY(check_kernel(call));
    if (call->queue.device == GL_CPU) return GL_OK;
    GL_TRY(gl_cuda_resolve(&call->queue.device));
    return gl_cuda_check_usable(call->queue.device);
}
