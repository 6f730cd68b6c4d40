#include "core/tensor.h"

#include <inttypes.h>
#include <stdio.h>

gl_text gl_shape_text(int ndim, const int64_t *shape) {
    gl_text out = {"("};
    size_t used = 1;
    for (int i = 0; i < ndim; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 i ? ", " : "", shape[i]);
    (void)snprintf(out.text + used, sizeof out.text - used, "%s)", ndim == 1 ? "," : "");
    return out;
}

gl_text gl_device_text(int device) {
    gl_text out = {"cpu"};
    if (device != GL_CPU) (void)snprintf(out.text, sizeof out.text, "cuda:%d", device);
    return out;
}

gl_status gl_check_ndim(int64_t ndim) {
    if (ndim >= 0 && ndim <= GL_MAX_DIMS) return GL_OK;
    return GL_FAIL(GL_BAD_VALUE, "an array has %" PRId64 " dimensions; gemmlet takes 0 to %d", ndim,
                   GL_MAX_DIMS);
}

/* Empty axes count as 1, so that every partial product of an accepted shape fits too. */
static gl_status check_shape(gl_dtype dtype, int ndim, const int64_t *shape) {
    int64_t bytes = gl_dtype_size(dtype);
    for (int i = 0; i < ndim; i++) {
        if (shape[i] < 0)
            return GL_FAIL(GL_BAD_VALUE, "shape %s has a negative length",
                           gl_shape_text(ndim, shape).text);
        if (__builtin_mul_overflow(bytes, gl_max(shape[i], 1), &bytes))
            return GL_FAIL(GL_BAD_VALUE, "the size of a %s array of shape %s overflows 64 bits",
                           gl_dtype_name(dtype), gl_shape_text(ndim, shape).text);
    }
    return GL_OK;
}

gl_status gl_tensor_check(const gl_tensor *t) {
    GL_TRY(check_shape(t->dtype, t->ndim, t->shape));
    if (gl_tensor_size(t) == 0) return GL_OK;
    int64_t span = gl_dtype_size(t->dtype);
    for (int i = 0; i < t->ndim; i++) {
        int64_t reach;
        if (__builtin_mul_overflow(t->shape[i] - 1, t->strides[i], &reach) || reach == INT64_MIN ||
            __builtin_add_overflow(span, gl_abs(reach), &span))
            return GL_FAIL(GL_BAD_VALUE, "shape %s with strides %s overflows 64 bits",
                           gl_shape_text(t->ndim, t->shape).text,
                           gl_shape_text(t->ndim, t->strides).text);
    }
    if (!t->data)
        return GL_FAIL(GL_BAD_VALUE, "an array of shape %s has a null pointer",
                       gl_shape_text(t->ndim, t->shape).text);
    return GL_OK;
}

gl_status gl_tensor_init(gl_tensor *t, gl_dtype dtype, int device, int ndim, const int64_t *shape) {
    GL_TRY(gl_check_ndim(ndim));
    GL_TRY(check_shape(dtype, ndim, shape));
    t->data = 0;
    t->dtype = dtype;
    t->device = device;
    t->ndim = ndim;
    t->readonly = t->swapped = t->conj = false;
    int64_t stride = gl_dtype_size(dtype);
    for (int i = ndim - 1; i >= 0; i--) {
        t->shape[i] = shape[i];
        t->strides[i] = stride;
        stride *= gl_max(shape[i], 1);
    }
    return GL_OK;
}

bool gl_tensor_is_contiguous(const gl_tensor *t) {
    int64_t stride = gl_dtype_size(t->dtype);
    for (int i = t->ndim - 1; i >= 0; i--) {
        if (t->shape[i] != 1 && t->strides[i] != stride) return gl_tensor_size(t) == 0;
        stride *= t->shape[i];
    }
    return true;
}

bool gl_tensor_is_plain(const gl_tensor *t) {
    uintptr_t bits = (uintptr_t)t->data;
    if (t->device == GL_CPU) bits &= (uintptr_t)(gl_dtype_size(gl_part_dtype(t->dtype)) - 1);
    for (int i = 0; i < t->ndim; i++)
        if (t->shape[i] > 1) bits |= (uintptr_t)t->strides[i];
    return !t->swapped && !(bits & (uintptr_t)(gl_dtype_size(t->dtype) - 1));
}

bool gl_tensors_mirror(const gl_tensor *a, const gl_tensor *b) {
    if (a->data != b->data || a->dtype != b->dtype || a->swapped != b->swapped ||
        a->ndim != b->ndim || a->ndim < 2)
        return false;
    for (int i = 0; i < a->ndim; i++) {
        int j = i < a->ndim - 2 ? i : 2 * a->ndim - 3 - i;
        if (a->shape[i] != b->shape[j] || (a->shape[i] > 1 && a->strides[i] != b->strides[j]))
            return false;
    }
    return true;
}

void gl_tensor_conjugate(gl_tensor *t) { t->conj = !t->conj && gl_dtype_is_complex(t->dtype); }

void gl_tensor_swap_axes(gl_tensor *t, int i, int j) {
    int64_t length = t->shape[i], stride = t->strides[i];
    t->shape[i] = t->shape[j];
    t->strides[i] = t->strides[j];
    t->shape[j] = length;
    t->strides[j] = stride;
}

void gl_tensor_insert_axis(gl_tensor *t, int axis) {
    t->shape[t->ndim] = 1;
    t->strides[t->ndim] = 0;
    for (int i = t->ndim++; i > axis; i--) gl_tensor_swap_axes(t, i, i - 1);
}

void gl_tensor_remove_axis(gl_tensor *t, int axis) {
    t->ndim--;
    for (int i = axis; i < t->ndim; i++) gl_tensor_swap_axes(t, i, i + 1);
}

void gl_tensor_narrow(gl_tensor *t, int axis, int64_t start, int64_t length) {
    t->shape[axis] = length;
    if (gl_tensor_size(t) > 0) t->data += start * t->strides[axis];
}

bool gl_tensor_broadcast(gl_tensor *t, int ndim, const int64_t *shape) {
    int added = ndim - t->ndim;
    if (added < 0) return false;
    for (int i = 0; i < t->ndim; i++)
        if (t->shape[i] != 1 && t->shape[i] != shape[added + i]) return false;
    for (int i = ndim - 1; i >= 0; i--) {
        t->strides[i] = i >= added && t->shape[i - added] != 1 ? t->strides[i - added] : 0;
        t->shape[i] = shape[i];
    }
    t->ndim = ndim;
    return true;
}

void gl_tensor_unbroadcast(gl_tensor *t, int first_axis) {
    for (int i = first_axis; i < t->ndim; i++)
        if (t->strides[i] == 0) t->shape[i] = gl_min(t->shape[i], 1);
}

bool gl_tensor_axes_join(const gl_tensor *t, int outer, int inner) {
    int64_t stride;
    return !__builtin_mul_overflow(t->strides[inner], t->shape[inner], &stride) &&
           stride == t->strides[outer];
}

bool gl_tensor_reshape(gl_tensor *t, int ndim, const int64_t *shape) {
    gl_tensor view;
    if (gl_tensor_init(&view, t->dtype, t->device, ndim, shape) != GL_OK) return false;
    view.data = t->data;
    view.readonly = t->readonly;
    view.swapped = t->swapped;
    view.conj = t->conj;

    /* From the innermost axis out, each new axis takes its length from a run of old axes that
     * step through memory as one. `left` is what remains of the run. */
    int64_t left = 1, stride = 0;
    int old = t->ndim, inner = 0;
    for (int i = gl_tensor_size(t) > 0 ? ndim - 1 : -1; i >= 0; i--) {
        while (left % shape[i] != 0) {
            if (t->shape[--old] == 1) continue;
            if (left == 1)
                stride = t->strides[old];
            else if (!gl_tensor_axes_join(t, old, inner))
                return false;
            left *= t->shape[old];
            inner = old;
        }
        if (shape[i] == 1) continue;
        view.strides[i] = stride;
        left /= shape[i];
        if (left > 1) stride *= shape[i];
    }
    *t = view;
    return true;
}
