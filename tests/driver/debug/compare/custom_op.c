/* A custom-op library with test.ops::Twice, for float tensors.

   onnxruntime's wheel has no headers. Its C API is a table of functions that only grows at the end,
   so the few that are needed are called by position. */
#include <stddef.h>
#include <stdint.h>

enum { CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, DATA = 51, RANK = 61, DIMENSIONS = 62,
       COUNT = 64, TYPE_AND_SHAPE = 65, INPUT = 90, OUTPUT = 91 };
static void **api;
#define CALL(position, ...) ((void *(*)(__VA_ARGS__))api[position])

static void *create(void *op, void *table, void *info) { return op; }
static const char *name(void *op) { return "Twice"; }
static const char *provider(void *op) { return NULL; }
static int float_type(void *op, size_t index) { return 1; }
static size_t one(void *op) { return 1; }
static int required(void *op, size_t index) { return 0; }
static void destroy(void *kernel) {}

static void compute(void *kernel, void *context) {
  void *input, *output, *info, *x, *y;
  size_t rank, count;
  int64_t shape[8];
  CALL(INPUT, void *, size_t, void **)(context, 0, &input);
  CALL(TYPE_AND_SHAPE, void *, void **)(input, &info);
  CALL(RANK, void *, size_t *)(info, &rank);
  CALL(DIMENSIONS, void *, int64_t *, size_t)(info, shape, rank);
  CALL(COUNT, void *, size_t *)(info, &count);
  CALL(OUTPUT, void *, size_t, int64_t *, size_t, void **)(context, 0, shape, rank, &output);
  CALL(DATA, void *, void **)(input, &x);
  CALL(DATA, void *, void **)(output, &y);
  for (size_t i = 0; i < count; i++) ((float *)y)[i] = 2 * ((float *)x)[i];
}

static struct { uint32_t version; void *functions[32]; } twice = {
    8, {create, name, provider, float_type, one, float_type, one, compute, destroy, required, required}};

void *RegisterCustomOps(void *options, void **(**base)(uint32_t)) {
  void *domain;
  api = base[0](1);
  CALL(CREATE_DOMAIN, const char *, void **)("test.ops", &domain);
  CALL(DOMAIN_ADD, void *, void *)(domain, &twice);
  return CALL(ADD_DOMAIN, void *, void *)(options, domain);
}
