// Runs an exported or attached graph over .npy files, prints its values and saves its state.
//
//   node host.mjs GRAPH.onnx STATE.safetensors INPUT=FILE.npy...
//
// It knows only the contract in models/README.md. `Meter` uses nothing of Node's, so a page can take it as is.
import { readFileSync, writeFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

// By element type: the array that holds it, and its name in .npy and in safetensors.
const TYPES = {
  float16: [Uint16Array, "<f2", "F16"], float32: [Float32Array, "<f4", "F32"], float64: [Float64Array, "<f8", "F64"],
  int8: [Int8Array, "|i1", "I8"], int16: [Int16Array, "<i2", "I16"], int32: [Int32Array, "<i4", "I32"],
  int64: [BigInt64Array, "<i8", "I64"], uint8: [Uint8Array, "|u1", "U8"], uint16: [Uint16Array, "<u2", "U16"],
  uint32: [Uint32Array, "<u4", "U32"], uint64: [BigUint64Array, "<u8", "U64"], bool: [Uint8Array, "|b1", "BOOL"],
};
const product = (shape) => shape.reduce((a, b) => a * b, 1);
const zeros = (type, shape) => new ort.Tensor(type, new TYPES[type][0](product(shape)), shape);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const text = (bytes) => new TextDecoder().decode(bytes);

const hex = (word) => (word >>> 0).toString(16).padStart(8, "0");

// zlib's CRC-32.
function crc32(bytes) {
  const table = Uint32Array.from({ length: 256 }, (_, entry) => {
    for (let bit = 0; bit < 8; bit++) entry = (entry >>> 1) ^ (entry & 1 ? 0xedb88320 : 0);
    return entry;
  });
  return ~bytes.reduce((crc, byte) => (crc >>> 8) ^ table[(crc ^ byte) & 255], ~0);
}

// onnxruntime-web does not show a model's metadata, so this walks the fields of a protobuf message.
function* fields(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128, more = bytes[at++] > 127) value += (bytes[at] & 127) * scale;
    return value;
  };
  while (at < bytes.length) {
    const [tag, size] = [varint(), varint()];
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(at, (at += size))];
  }
}

class Meter {
  state = {};
  totals = {}; // what has been drained from an int32 state
  values = {};
  stream = Array.from(crypto.getRandomValues(new Uint32Array(2)), hex).join(""); // tells its samples from any other's

  static async open(bytes) {
    const session = await ort.InferenceSession.create(bytes, { logSeverityLevel: 3 });
    const entries = [...fields(bytes)].filter(([number]) => number === 14);
    const metadata = Object.fromEntries(entries.map(([, entry]) => [...fields(entry)].map(([, part]) => text(part))));
    if (metadata["graphmetrics.format"] !== "1") throw new Error("the graph holds no metrics of format 1");
    return new Meter(session, metadata);
  }

  constructor(session, metadata) {
    Object.assign(this, { session, metadata });
    this.inputs = session.inputMetadata.filter(({ name }) => !name.startsWith("state."));
    for (const { name, type, shape } of session.inputMetadata.filter((input) => !this.inputs.includes(input))) {
      this.state[name] = zeros(type, shape);
      if (type === "int32") this.totals[name] = zeros("int64", shape);
    }
    // A model's own outputs come first, then the next state, then the values.
    this.fetches = session.outputNames.slice(session.outputNames.findIndex((name) => name.startsWith("next_state.")));
  }

  // A detection graph gives values only for a batch that it is told to `summarize` after.
  async update(feed, summarize = false) {
    for (const name in this.state) if (name.endsWith(".summarize")) this.state[name].data[0] = BigInt(summarize);
    const results = await this.session.run({ ...feed, ...this.state }, this.fetches);
    for (const name of this.fetches) {
      const [result, fed] = [results[name], name.slice("next_".length)];
      if (!name.startsWith("next_state.")) this.values[name] = result;
      else if (!(fed in this.totals)) this.state[fed] = result;
      else if (fed.endsWith(".saw_logits")) this.totals[fed].data[0] |= BigInt(result.data[0]); // a flag
      else result.data.forEach((count, i) => (this.totals[fed].data[i] += BigInt(count)));
    }
  }

  // The state as a safetensors file.
  async save() {
    const about = Object.entries(this.metadata).filter(([key]) => key.startsWith("graphmetrics."));
    const own = { "graphmetrics.crc32": "00000000", "graphmetrics.streams": this.stream };
    const [header, parts] = [{ __metadata__: { ...own, ...Object.fromEntries(about) } }, []];
    let end = 0;
    for (const [name, { type, dims, data }] of Object.entries({ ...this.state, ...this.totals })) {
      const data_offsets = [end, (end += data.byteLength)];
      header[name.slice("state.".length)] = { dtype: TYPES[type][2], shape: dims, data_offsets };
      parts.push(data);
    }
    const json = new TextEncoder().encode(JSON.stringify(header));
    const padding = " ".repeat(-json.length & 7);
    const file = new Blob([BigUint64Array.of(BigInt(json.length + padding.length)), json, padding, ...parts]);
    const bytes = new Uint8Array(await file.arrayBuffer());
    const digits = 8 + '{"__metadata__":{"graphmetrics.crc32":"'.length;
    bytes.set(new TextEncoder().encode(hex(crc32(bytes))), digits);
    return bytes;
  }
}

function readNpy(path, type) {
  const bytes = readFileSync(path);
  if (bytes.toString("latin1", 0, 7) !== "\x93NUMPY\x01") throw new Error(`${path} is not a .npy file`);
  const start = 10 + bytes.readUInt16LE(8);
  const header = bytes.toString("latin1", 10, start);
  if (!header.includes(TYPES[type][1]) || !header.includes("'fortran_order': False"))
    throw new Error(`${path} must hold ${TYPES[type][1]} in C order`);
  const [rows = 0, ...sample] = (header.split("(")[1].match(/\d+/g) ?? []).map(Number);
  const stride = product(sample) * TYPES[type][0].BYTES_PER_ELEMENT;
  if (bytes.length < start + rows * stride) throw new Error(`${path} is cut short`);
  return { rows, sample, stride, bytes: bytes.subarray(start, start + rows * stride) };
}

async function main(graph, statePath, ...pairs) {
  if (!pairs.length) throw new Error("usage: node host.mjs GRAPH.onnx STATE.safetensors INPUT=FILE.npy...");
  ort.env.wasm.numThreads = 1;
  const meter = await Meter.open(readFileSync(graph));
  const files = meter.inputs.map(({ name, type }) => {
    const pair = pairs.find((pair) => pair.startsWith(`${name}=`));
    if (!(type in TYPES)) throw new Error(`${name} is not a tensor of numbers`);
    if (!pair) throw new Error(`give the input ${name} as ${name}=FILE.npy`);
    return { name, type, ...readNpy(pair.slice(name.length + 1), type) };
  });
  const samples = files[0].rows;
  const fixedBatch = meter.inputs.map(({ shape }) => shape[0]).find((size) => size > 0 && size < 2 ** 31); // -1 wraps
  if (files.length !== pairs.length) throw new Error(`the graph takes ${files.length} files, not ${pairs.length}`);
  if (files.some(({ rows }) => rows !== samples)) throw new Error("the files hold different numbers of samples");
  if (!samples) throw new Error("the files hold no samples");
  const pads = Object.keys(meter.totals).length && files.some(({ name }) => name === "target"); // with the label -1
  if (fixedBatch && samples % fixedBatch && !pads)
    throw new Error(`the number of samples must be a multiple of the graph's batch, ${fixedBatch}`);

  for (let done = 0, batch = fixedBatch ?? 32; done < samples; done += batch) {
    const feed = {};
    for (const { name, type, sample, stride, bytes } of files) {
      feed[name] = zeros(type, [fixedBatch ?? Math.min(batch, samples - done), ...sample]);
      const rows = bytes.subarray(done * stride, (done + batch) * stride);
      bytesOf(feed[name].data).fill(name === "target" ? 0xff : 0).set(rows); // pads with -1
    }
    await meter.update(feed, done + batch >= samples);
  }

  const invalid = Object.entries({ ...meter.state, ...meter.totals }).filter(([name]) => /\.(invalid|overflow)$/.test(name));
  for (const [name, { data }] of [...Object.entries(meter.values), ...invalid]) console.log(`${name}: ${data.join(" ")}`);
  writeFileSync(statePath, await meter.save());
}

await main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message ?? error);
  process.exitCode = 2;
});
