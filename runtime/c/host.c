/* Runs an exported or attached graph over .npy files, prints its values and saves its state.
 *
 *   host GRAPH.onnx STATE.safetensors INPUT=FILE.npy...
 *
 * It knows only the contract in models/README.md. Errors end the process, which also frees its memory. */
#define _POSIX_C_SOURCE 200112L
#include <onnxruntime_c_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(2))
#define ORT(call) do { OrtStatus *s = ort->call; if (s) FAIL("%s", ort->GetErrorMessage(s)); } while (0)
#define IS(t, name) ((t)->type == ONNX_TENSOR_ELEMENT_DATA_TYPE_##name)
enum { MAX_RANK = 8, BATCH = 32 };

/* By ONNX element type: the name in .npy, whose digit is the size, and in safetensors. */
static const char *const TYPES[][2] = {
    [1] = {"<f4", "F32"}, [2] = {"|u1", "U8"},  [3] = {"|i1", "I8"},   [4] = {"<u2", "U16"},
    [5] = {"<i2", "I16"}, [6] = {"<i4", "I32"}, [7] = {"<i8", "I64"},  [9] = {"|b1", "BOOL"},
    [10] = {"<f2", "F16"}, [11] = {"<f8", "F64"}, [12] = {"<u4", "U32"}, [13] = {"<u8", "U64"}};

typedef struct {
  ONNXTensorElementDataType type;
  size_t rank, count; /* count: the elements of a state, or of one sample of a file */
  int64_t shape[MAX_RANK];
  FILE *file;      /* NULL for a state */
  int64_t *totals; /* what has been drained from an int32 state */
  int in_place;    /* a column of records, too large to copy for each batch */
} Tensor;

static const OrtApi *ort;
static OrtAllocator *allocator;

static size_t item_size(const Tensor *t) { return (size_t)(TYPES[t->type][0][2] - '0'); }
static int ends_with(const char *name, const char *last) { return !strcmp(strrchr(name, '.'), last); }
static int feeds_back(const char *output, const char *input) { return !strncmp(output, "next_", 5) && !strcmp(output + 5, input); }
static void *data_of(OrtValue *value) { void *data; ORT(GetTensorMutableData(value, &data)); return data; }

static Tensor describe(const char *name, const OrtTensorTypeAndShapeInfo *info) {
  Tensor t = {.count = 1};
  if (info) ORT(GetTensorElementType(info, &t.type));
  if (info) ORT(GetDimensionsCount(info, &t.rank));
  if (t.type > 13 || !TYPES[t.type][0] || t.rank > MAX_RANK) FAIL("%s is not a tensor of numbers", name);
  ORT(GetDimensions(info, t.shape, t.rank));
  for (size_t i = 0; i < t.rank; i++) t.count *= (size_t)t.shape[i];
  return t;
}

/* Replaces `value` with a tensor shaped as `t`, every byte of which is `fill`. */
static void renew(OrtValue **value, const Tensor *t, size_t count, int fill) {
  ort->ReleaseValue(*value);
  ORT(CreateTensorAsOrtValue(allocator, t->shape, t->rank, t->type, value));
  if (count) memset(data_of(*value), fill, count * item_size(t));
}

/* Takes the shape from a .npy file, and leaves the file at its first sample. */
static void open_npy(Tensor *t, const char *path) {
  unsigned char start[10];
  static char header[65536];
  if (!(t->file = fopen(path, "rb"))) FAIL("cannot open %s", path);
  if (!fread(start, 10, 1, t->file) || memcmp(start, "\x93NUMPY\1", 7)) FAIL("%s is not a .npy file", path);
  header[fread(header, 1, start[8] + 256u * start[9], t->file)] = 0;
  char *at = strchr(header, '('), *end;
  if (!at || !strstr(header, TYPES[t->type][0]) || !strstr(header, "'fortran_order': False"))
    FAIL("%s must hold %s in C order", path, TYPES[t->type][0]);
  for (t->rank = 0, t->count = 1; t->rank < MAX_RANK; t->rank++, at = end) {
    t->shape[t->rank] = strtoll(at + 1, &end, 10);
    if (end == at + 1) break;
    if (t->rank) t->count *= (size_t)t->shape[t->rank];
  }
  if (!t->rank) FAIL("%s must have one row per sample", path);
}

static void print(const char *name, const Tensor *t, const void *data) {
  printf("%s:", name);
  for (size_t i = 0; i < t->count; i++) {
    if (IS(t, INT64)) printf(" %lld", (long long)((const int64_t *)data)[i]);
    else printf(" %.17g", IS(t, DOUBLE) ? ((const double *)data)[i] : ((const float *)data)[i]);
  }
  putchar('\n');
}

static void put_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fprintf(out, *c < ' ' ? "\\u%04x" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
  fputc('"', out);
}

/* zlib's CRC-32 of the whole file. */
static uint32_t checksum(FILE *file) {
  uint32_t table[256], crc = 0xFFFFFFFF;
  for (uint32_t i = 0; i < 256; i++) {
    table[i] = i;
    for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xEDB88320 : 0);
  }
  fseek(file, 0, SEEK_SET);
  for (int byte; (byte = getc(file)) != EOF;) crc = crc >> 8 ^ table[(crc ^ (uint32_t)byte) & 255];
  return ~crc;
}

static void save(const char *path, OrtModelMetadata *metadata, size_t n, char **names, Tensor *inputs, OrtValue **values) {
  unsigned long long stream; /* tells this run's samples from any other's */
  FILE *random = fopen("/dev/urandom", "rb");
  if (!random || !fread(&stream, sizeof stream, 1, random)) FAIL("cannot read /dev/urandom");
  FILE *out = fopen(path, "w+b");
  if (!out) FAIL("cannot write %s", path);
  long digits = fprintf(out, "%8s{\"__metadata__\":{\"graphmetrics.crc32\":\"", "");
  fprintf(out, "00000000\",\"graphmetrics.streams\":\"%016llx\"", stream);
  char **keys, *value;
  int64_t key_count;
  ORT(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &key_count));
  for (int64_t k = 0; k < key_count; k++) {
    if (strncmp(keys[k], "graphmetrics.", 13)) continue;
    ORT(ModelMetadataLookupCustomMetadataMap(metadata, allocator, keys[k], &value));
    fputc(',', out), put_string(out, keys[k]), fputc(':', out), put_string(out, value);
  }
  fputc('}', out);
  for (size_t i = 0, offset = 0; i < n; i++) {
    const Tensor *t = &inputs[i];
    if (t->file) continue;
    fprintf(out, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", names[i] + strlen("state."), TYPES[t->type][1]);
    for (size_t axis = 0; axis < t->rank; axis++) fprintf(out, axis ? ",%lld" : "%lld", (long long)t->shape[axis]);
    fprintf(out, "],\"data_offsets\":[%zu,%zu]}", offset, offset + t->count * item_size(t));
    offset += t->count * item_size(t);
  }
  for (fputc('}', out); ftell(out) % 8 > 0;) fputc(' ', out);
  uint64_t header_size = (uint64_t)ftell(out) - 8; /* little-endian, as the tensors are */
  for (size_t i = 0; i < n; i++) {
    const Tensor *t = &inputs[i];
    if (!t->file) fwrite(t->totals ? t->totals : data_of(values[i]), item_size(t), t->count, out);
  }
  if (fseek(out, 0, SEEK_SET) || !fwrite(&header_size, 8, 1, out)) FAIL("cannot write %s", path);
  unsigned long crc = checksum(out);
  if (fseek(out, digits, SEEK_SET) || fprintf(out, "%08lx", crc) != 8 || ferror(out) || fclose(out))
    FAIL("cannot write %s", path);
}

int main(int argc, char **argv) {
  if (argc < 4) FAIL("usage: host GRAPH.onnx STATE.safetensors INPUT=FILE.npy...");
  OrtEnv *env;
  OrtSessionOptions *options;
  OrtSession *session;
  OrtModelMetadata *metadata;
  char *about[3];
  size_t n, output_count, fetched = 0;
  setenv("ORT_DISABLE_TELEMETRY", "1", 0); /* the official builds report their use unless told not to */
  ort = OrtGetApiBase()->GetApi(17);
  ORT(CreateEnv(ORT_LOGGING_LEVEL_ERROR, "graphmetrics", &env));
  ORT(DisableTelemetryEvents(env));
  ORT(CreateSessionOptions(&options));
  ORT(CreateSession(env, argv[1], options, &session));
  ORT(GetAllocatorWithDefaultOptions(&allocator));
  ORT(SessionGetModelMetadata(session, &metadata));
  ORT(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "graphmetrics.format", &about[0]));
  ORT(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "graphmetrics.config", &about[1]));
  ORT(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "graphmetrics.in_place", &about[2]));
  if (!about[0] || !about[1] || strcmp(about[0], "1")) FAIL("%s holds no metrics of format 1", argv[1]);
  ORT(SessionGetInputCount(session, &n));
  ORT(SessionGetOutputCount(session, &output_count));

  /* The state starts as zeros, and every other input comes from a file. */
  char *names[n], *fetch[output_count];
  Tensor inputs[n];
  OrtValue *feed[n], *results[output_count];
  int64_t samples = -1, fixed_batch = 0;
  int files = 0, drains = 0, labelled = 0; /* only a label can mark a sample as padding */
  for (size_t i = 0; i < n; i++) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    ORT(SessionGetInputName(session, i, allocator, &names[i]));
    ORT(SessionGetInputTypeInfo(session, i, &type));
    ORT(CastTypeInfoToTensorInfo(type, &info));
    Tensor *t = &inputs[i];
    *t = describe(names[i], info);
    feed[i] = NULL;
    if (!strncmp(names[i], "state.", 6)) {
      renew(&feed[i], t, t->count, 0);
      if (IS(t, INT32)) t->totals = calloc(t->count, sizeof(int64_t)), drains = 1;
      t->in_place = about[2] && strstr(about[2], names[i]);
      continue;
    }
    if (t->rank && t->shape[0] > 0) fixed_batch = t->shape[0];
    labelled |= !strcmp(names[i], "target");
    size_t length = strlen(names[i]);
    for (int a = 3; a < argc; a++)
      if (!strncmp(argv[a], names[i], length) && argv[a][length] == '=') open_npy(t, argv[a] + length + 1);
    if (!t->file) FAIL("give the input %s as %s=FILE.npy", names[i], names[i]);
    if (files++ && samples != t->shape[0]) FAIL("the files hold different numbers of samples");
    samples = t->shape[0];
  }
  if (files != argc - 3) FAIL("the graph takes %d files, not %d", files, argc - 3);
  if (samples < 1) FAIL("the files hold no samples");
  if (fixed_batch && samples % fixed_batch && !(drains && labelled))
    FAIL("the number of samples must be a multiple of the graph's batch, %lld", (long long)fixed_batch);

  /* A model's own outputs come first, then the next state, then the values. */
  for (size_t i = 0; i < output_count; i++) {
    ORT(SessionGetOutputName(session, i, allocator, &fetch[fetched]));
    if (fetched || !strncmp(fetch[0], "next_state.", 11)) results[fetched++] = NULL;
  }

  int64_t batch = fixed_batch ? fixed_batch : BATCH;
  for (int64_t done = 0; done < samples; done += batch) {
    size_t rows = (size_t)(samples - done < batch ? samples - done : batch);
    for (size_t i = 0; i < n; i++) {
      Tensor *t = &inputs[i];
      if (!t->file && ends_with(names[i], ".summarize")) *(int64_t *)data_of(feed[i]) = done + batch >= samples;
      if (!t->file) continue;
      t->shape[0] = fixed_batch ? fixed_batch : (int64_t)rows;
      renew(&feed[i], t, t->count * (size_t)t->shape[0], strcmp(names[i], "target") ? 0 : 0xFF); /* pads with -1 */
      if (fread(data_of(feed[i]), item_size(t), rows * t->count, t->file) != rows * t->count)
        FAIL("the file for %s is cut short", names[i]);
    }
    for (size_t o = 0; o < fetched; o++) ort->ReleaseValue(results[o]), results[o] = NULL;
    for (size_t i = 0; i < n; i++)
      for (size_t o = 0; o < fetched; o++)
        if (inputs[i].in_place && feeds_back(fetch[o], names[i])) results[o] = feed[i];
    ORT(Run(session, NULL, (const char **)names, (const OrtValue **)feed, n, (const char **)fetch, fetched, results));
    for (size_t i = 0; i < n; i++)
      for (size_t o = 0; o < fetched; o++) {
        if (inputs[i].file || !feeds_back(fetch[o], names[i])) continue;
        if (inputs[i].totals) { /* drained after every batch, so the graph's int32 cannot overflow */
          const int32_t *counts = data_of(results[o]);
          for (size_t k = 0; k < inputs[i].count; k++) inputs[i].totals[k] += counts[k];
          if (ends_with(names[i], ".saw_logits")) inputs[i].totals[0] = inputs[i].totals[0] > 0; /* a flag */
        } else {
          if (feed[i] != results[o]) ort->ReleaseValue(feed[i]);
          feed[i] = results[o], results[o] = NULL;
        }
      }
  }

  for (size_t o = 0; o < fetched; o++) {
    if (!strncmp(fetch[o], "next_state.", 11)) continue;
    OrtTensorTypeAndShapeInfo *info;
    ORT(GetTensorTypeAndShape(results[o], &info));
    Tensor t = describe(fetch[o], info);
    print(fetch[o], &t, data_of(results[o]));
  }
  for (size_t i = 0; i < n; i++) {
    Tensor *t = &inputs[i];
    if (t->totals) t->type = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
    if (!t->file && (ends_with(names[i], ".invalid") || ends_with(names[i], ".overflow")))
      print(names[i], t, t->totals ? t->totals : data_of(feed[i]));
  }
  save(argv[2], metadata, n, names, inputs, feed);
  return 0;
}
