#include "offer/attention.h"

#include "call/call.h"
#include "core/caller.h"
#include "offer/refusals.h"
#include "ops/attention.h"
#include "ops/operations.h"

/* A taken call costs the host about this much more than PyTorch's fused one, within a model. A
 * program may be waiting for that, and not for the GPU. The math route
 * costs the host more than either. */
enum { HOST_MICROSECONDS = 100 };

/* An offer, restated as a call of gl.attention. */
typedef struct {
    gl_tensor tensors[GL_ATTENTION_ROLES];
    gl_attention_options options;
    gl_request request;
    gl_call call;
} attention_call;

static void begin(attention_call *c, const gl_attention_sizes *s, double scale) {
    const gl_operation *operation = s->backward ? &gl_op_attention_backward : &gl_op_attention;
    c->options = (gl_attention_options){{.real = scale}, s->causal, .rival = s->rival};
    c->request = (gl_request){operation, .options = &c->options};
    c->call = (gl_call){operation, &c->request, 1, .queue.device = (int)s->device};
    /* A cap of 0 would mean none. */
    if (s->device != GL_CPU) c->call.memory_cap = gl_max(gl_cuda_capped_room((int)s->device), 1);
}

static gl_status add_operand(attention_call *c, int role, const int64_t *shape, char *data) {
    gl_tensor *t = c->request.operands[role] = &c->tensors[role];
    GL_TRY(gl_tensor_init(t, GL_F32, c->call.queue.device, 4, shape));
    return t->data = data, GL_OK;
}

/* Plans for contiguous operands, so that the answer depends on the sizes alone. */
static gl_status plan(attention_call *c, const gl_attention_sizes *s) {
    const int64_t out[] = {s->q[0], s->q[1], s->q[2], s->v[3]};
    const int64_t mask[] = {s->q[0], 1, s->q[2], s->k[2]};
    const int64_t *shapes[GL_ATTENTION_ROLES] = {
        s->q, s->k, s->v, s->masked ? mask : 0, out, [GL_ATTENTION_GRAD] = out, s->q, s->k, s->v};
    for (int role = 0; role < c->call.operation->operand_count; role++) {
        if (!shapes[role]) continue;
        GL_TRY(add_operand(c, role, shapes[role], GL_UNALLOCATED));
        if (gl_is_result(c->call.operation, role)) c->request.new_results |= 1u << role;
    }
    c->call.explains = true;
    GL_TRY(gl_prepare_call(&c->call));
    return gl_explain_call(&c->call, &(gl_summary){0});
}

static const char GAINS[] = "";

static const char *weigh(const gl_attention_sizes *s, bool always) {
    attention_call c;
    begin(&c, s, 1);
    /* After a forward pass that stood in for the math route, that route would have to redo it. */
    c.options.must_gain = !always && !(s->backward && s->rival == GL_UNFUSED_RIVAL);
    c.options.host_microseconds = s->rival == GL_FUSED_RIVAL ? HOST_MICROSECONDS : 0;
    gl_status status = plan(&c, s);
    if (status != GL_OK) return status == GL_NO_MEMORY ? GL_NO_ROOM : GL_TOO_LARGE;
    return c.options.is_declined ? "PyTorch is as fast" : GAINS;
}

/* gl.attention would broadcast some of these. PyTorch refuses them, or has its own rules. */
static bool has_usual_shapes(const gl_attention_sizes *s) {
    for (int axis = 0; axis < 4; axis++)
        if (!s->q[axis] || !s->v[axis] || (axis < 3 && s->k[axis] != s->v[axis])) return false;
    return s->q[0] == s->k[0] && s->q[1] % s->k[1] == 0 && s->q[3] == s->k[3];
}

const char *gl_refusal_of_attention(const gl_attention_sizes *s, bool always) {
    int device = (int)s->device;
    if (s->dtype != GL_F32) return "only float32 is served";
    if (!has_usual_shapes(s)) return "its shapes are empty, broadcast or illegal";
    if (device == GL_CPU) return always ? 0 : "it is on the CPU";
    if (gl_cuda_resolve(&device) != GL_OK || gl_cuda_check_usable(device) != GL_OK)
        return "gemmlet cannot use this GPU; show_config() says why";
    uint64_t signature = gl_mix(gl_mix(gl_hash(s, sizeof *s), gl_cuda_capped_room(device)), always);
    const char *why = gl_known_refusal(signature);
    if (!why) gl_remember_refusal(signature, why = weigh(s, always));
    return why == GAINS ? 0 : why;
}

static gl_status describe(attention_call *c, const gl_attention_offer *offer) {
    for (int role = 0; role < c->call.operation->operand_count; role++) {
        char *data = offer->operands[role].data;
        if (!offer->operands[role].shape[0]) continue;
        if (!data) return GL_BAD_VALUE;
        GL_TRY(add_operand(c, role, offer->operands[role].shape, data));
        for (int axis = 0; axis < 4; axis++)
            c->tensors[role].strides[axis] =
                offer->operands[role].strides[axis] * (int64_t)sizeof(float);
    }
    GL_TRY(gl_stream_of((intptr_t)offer->stream, &c->call.queue.stream));
    return gl_prepare_call(&c->call);
}

static gl_status refuse_partition(gl_call *call) {
    return call->queue.partition ? GL_BAD_VALUE : GL_OK;
}

gl_verdict gl_take_attention(const gl_attention_offer *offer) {
    attention_call c;
    begin(&c, &offer->sizes, offer->scale);
    if (describe(&c, offer) != GL_OK) return gl_pass("an argument is illegal");
    gl_allocator allocator = gl_cuda_capped_allocator(
        offer->operands[offer->sizes.backward ? GL_ATTENTION_DQ : GL_ATTENTION_OUT].data);
    if (gl_queue_of(&c.call)) {
        if (!gl_cuda_in_primary_context(c.call.queue.device))
            return gl_pass("the program has a CUDA context of its own");
        c.call.queue.allocator = &allocator;
    }
    c.call.before = refuse_partition;
    const gl_caller *outer = gl_set_caller(0);
    gl_status status = gl_run_call(&c.call);
    gl_set_caller(outer);
    if (status == GL_OK) return gl_take(gl_queue_of(&c.call) ? c.options.kernel : "on the CPU");
    return gl_pass(c.call.queue.partition   ? "it is limited to some of the multiprocessors"
                   : status == GL_NO_MEMORY ? GL_NO_ROOM
                                            : "the GPU failed");
}
