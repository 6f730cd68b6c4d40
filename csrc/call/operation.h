/* How an operation declares itself. The rest of this folder and the binding read the declaration,
 * and name no operation. Each operation has a file in ops/; ops/convert.c is the shortest. */
#pragma once

#include "core/summary.h"
#include "cuda/cuda.h"

typedef struct gl_operation gl_operation;
typedef struct gl_call gl_call;
typedef struct gl_staged gl_staged;

/* Operands. Each is known by its index in the declaration. */

enum { GL_MOST_OPERANDS = 10 };

/* A result is an output, which is written whole, or an in-place operand, which is also read. */
typedef enum { GL_INPUT, GL_OUTPUT, GL_IN_PLACE } gl_operand_access;

typedef struct {
    const char *name; /* null if this index is unused */
    gl_operand_access access;
    bool optional; /* a C caller may pass null */
    /* The results that may be the very same view as this input. After any other overlap with a
     * result, the input is copied first. */
    gl_operand_set may_coincide;
} gl_operand_spec;

/* Options. An operation keeps them in a struct of its own, and declares those that callers set. */

typedef struct {
    double real, imag;
    bool is_complex; /* by its Python type, whatever its value */
    bool is_unset;   /* in a default that the check works out */
} gl_scalar;

typedef struct {
    gl_dtype dtype;
    bool is_set;
} gl_dtype_option;

typedef enum {
    GL_OPTION_FLAG,    /* bool */
    GL_OPTION_INTEGER, /* int64_t */
    GL_OPTION_REAL,    /* double */
    GL_OPTION_SCALAR,  /* gl_scalar */
    GL_OPTION_DTYPE,   /* gl_dtype_option */
    GL_OPTION_CHOICE   /* an enum */
} gl_option_type;

typedef struct {
    const char *name; /* of the Python parameter, and of the field of gl_options if there is one */
    gl_option_type type;
    size_t offset;
    const char *const *choices; /* the names of the values from `first_choice` on, then null */
    int first_choice;
} gl_option_spec;

/* Requests. */

/* The operands and options of one operation. The call may change the descriptors and options. */
typedef struct {
    const gl_operation *operation;
    void *options;
    gl_tensor *operands[GL_MOST_OPERANDS]; /* null if absent */
    gl_operand_set new_results;            /* the caller allocates these once they are described */
    bool int32_indices;                    /* new results that hold indices cannot be int64 */

    /* Set by gl_prepare_call: the operands that have elements. Without results it has no work. */
    gl_operand_set inputs, results;
} gl_request;

/* The arithmetic of a checked request. The bytes that it moves are those of its operands. */
typedef struct {
    double flops; /* real additions and multiplications */
    bool in_float64;
    /* How many leading axes of every operand are run one index at a time. The device is chosen for
     * one index, so that the bits do not depend on how many there are. */
    int iterated_axes;
    double gpu_latency; /* the seconds of steps that a GPU must take in turn */
    bool needs_library; /* cuSOLVER on a GPU, and the caller's `factorise` on the CPU */
} gl_cost;

struct gl_operation {
    const gl_operand_spec *operands;
    int operand_count;
    const gl_option_spec *options; /* up to a null name, which is there even if it is alone */
    const void *default_options;   /* Python's; those in its signature are only shown */
    size_t options_bytes;

    /* Checks one request, and passes each result to gl_check_result. It may set an operand that it
     * does not need to null; such a new result is neither allocated nor returned. */
    gl_status (*check)(gl_request *r);
    gl_cost (*cost)(const gl_request *r); /* may be null if it is `memory_bound` */

    /* Null, or reshapes the operands' views for the back ends, once the results have memory. */
    void (*orient)(gl_request *r);

    /* Gets a call that is not empty, and whose operands have been oriented and staged. It does the
     * work; or, given a summary, adds to that what it would do. The summary's `copies` are a
     * gl_operand_set. Some operands may still be empty, and a complex one may have `conj` set. */
    gl_status (*perform)(gl_call *call, gl_summary *explained);

    /* The kernels that can be forced, each list up to a null name. The GPU's is null if it has
     * none, and both are if none can be forced. */
    const char *const *cpu_kernels, *const *gpu_kernels;
    const gl_operation *on_lists; /* null, or what runs when Python passes lists of arrays */
    const char *list_item;        /* null unless it takes lists: what messages call one request */
    bool memory_bound;            /* so host operands are never worth uploading */
    bool takes_any_layout;        /* unaligned and byte-swapped operands too */
    bool returns_indices;         /* so its check reads `int32_indices` */
    bool needs_no_cublas;         /* it never calls gl_cuda_facts, which seeks cuBLAS */
};

/* The first five members of a gl_operation, from two arrays and a struct. */
#define GL_DECLARE(operands, options, defaults)                                                    \
    (operands), sizeof(operands) / sizeof *(operands), (options), &(defaults), sizeof(defaults)

/* One operation on one request, or on a list of them. call/call.h has its life cycle. */
struct gl_call {
    const gl_operation *operation;
    gl_request *requests;
    int64_t count;
    const char *kernel;   /* null for "auto" */
    gl_queue queue;       /* on the device asked for; once prepared, on the one that computes */
    int64_t memory_cap;   /* 0, or a lower memory limit than the GPU's own */
    bool explains;        /* it will be explained, and not run */
    bool has_cpu_library; /* it will be run for a gl_caller that has `factorise` */

    /* Either may be null. They run with the queue entered. `before` gives each new result memory;
     * if it succeeds, `after` follows the work, and its status is the call's. */
    gl_status (*before)(gl_call *call);
    gl_status (*after)(gl_call *call, gl_status status);

    /* Set by gl_prepare_call. */
    int result_device;
    bool is_small;      /* too little work for a GPU, or to repay releasing Python's GIL */
    bool needs_library; /* as in gl_cost */
    bool cpu_will_do;   /* the GPU was the library's own choice */
    const char *device_reason;

    /* The whole-operand copies: see call/staging.h. */
    gl_staged *staged;
    gl_summary copied;
    int64_t device_bytes;
};

/* Null on the CPU. */
static inline gl_queue *gl_queue_of(gl_call *call) {
    return call->queue.device == GL_CPU ? 0 : &call->queue;
}

static inline const char *gl_operand_name(const gl_request *r, int operand) {
    return r->operation->operands[operand].name;
}

static inline bool gl_is_result(const gl_operation *operation, int operand) {
    return operation->operands[operand].access != GL_INPUT;
}

/* These look a name up in a declaration, and return -1 or null if it is not there. */
int gl_find_operand(const gl_operation *operation, const char *name);
const gl_option_spec *gl_find_option(const gl_operation *operation, const char *name);

/* Returns `count` copies of a request, each with its own options, in one block for free(); or null
 * if there is no memory. */
gl_request *gl_repeat_request(const gl_request *r, int64_t count);

/* Checks that a given result can be written and has this shape; `check` must test its type.
 * A new result is described instead: of this type, on the CPU, and without memory. */
gl_status gl_check_result(gl_request *r, int operand, gl_dtype dtype, int ndim,
                          const int64_t *shape);

/* The same for a result whose type is `asked` for, or else `natural`. */
gl_status gl_check_typed_result(gl_request *r, int operand, gl_dtype_option asked, gl_dtype natural,
                                int ndim, const int64_t *shape);

/* The operands that have elements in host memory. */
gl_operand_set gl_host_operands(const gl_request *r);

/* The body of a function of gemmlet.h. `options` is the operation's own struct, to which this adds
 * the fields of `given` that are not 0; it refuses one that the operation does not declare. Each of
 * `arrays`, which are indexed by operand, is null or points to `count` arrays. */
gl_status gl_perform_public(const gl_operation *operation, void *options, int64_t count,
                            const gl_array **arrays, const gl_options *given);
