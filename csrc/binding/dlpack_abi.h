/* The DLPack 1.x structures that gemmlet uses, declared from the specification. */
#pragma once

#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 0 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct {
    uint32_t major, minor;
} dl_version;

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; null for C order */
    uint64_t byte_offset;
} dl_tensor;

/* In a capsule named "dltensor". */
typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *);
} dl_legacy;

/* In a capsule named "dltensor_versioned". */
typedef struct dl_versioned {
    dl_version version;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* In a capsule named "dlpack_exchange_api", at a type's __dlpack_c_exchange_api__. Its functions
 * order no streams, and return 0, or -1 with a Python exception set. */
typedef struct dl_exchange {
    dl_version version;
    const struct dl_exchange *older;
    void *allocate;
    int (*export_managed)(void *object, dl_versioned **out);
    void *import_managed;
    int (*export_view)(void *object, dl_tensor *out); /* may be null */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
} dl_exchange;
