"""Error rates beside torchmetrics' and jiwer's, and wav2vec 2.0 on synthesised speech.

    python -m benchmarks speech

Needs the `dev` extra. The last table also needs `transformers` and `piper-tts`, and its first run downloads
facebook/wav2vec2-base-960h and a voice (440 MB).
"""

import shutil
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jiwer
import numpy as np
import onnxruntime as ort
import torch
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly
from torchmetrics import text

import graphmetrics as gm
from benchmarks.timing import duration, heading, race, row

SENTENCES, LONG = 10_000, 10_000
MODEL, VOICE = "facebook/wav2vec2-base-960h", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FOLDER = Path(__file__).parents[1] / ".cache" / "wav2vec2"
WHO = "The old harbour pilot", "A quiet girl from Leeds", "My neighbour's parrot", "Nobody in the village"
DID = "painted", "weighed", "would not sell", "had already wrapped"
WHAT = "two wooden oars", "the blue kettle", "a sack of barley flour", "eight pairs of knitted gloves"
WHEN = "at dawn", "before the tide turned", "on a wet Wednesday in February", "twice"


def sentences(random):
    """Of 5 to 24 words, with 2 to 10 letters. A tenth of the words are changed, dropped or added."""
    words = ["".join(random.choice(list("etaoinshrdlucmfw"), random.integers(2, 11))) for _ in range(5000)]
    labels = [random.integers(0, len(words), random.integers(5, 25)).tolist() for _ in range(SENTENCES)]

    def heard(word):
        other = random.integers(len(words))
        return [[other], [], [word, other], [word]][min(3, random.integers(30))]

    preds = [[each for word in label for each in heard(word)] for label in labels]
    return [[" ".join(words[word] for word in each) for each in side] for side in (preds, labels)]


def scored(metric, preds, labels):
    metric.reset()
    metric.update(preds, labels)
    return float(metric.compute())


def error_rates(random, only):
    preds, labels = sentences(random)
    longer = [[*side, " ".join(side)[:LONG].strip()] for side in (preds, labels)]
    columns = "metric", "graphmetrics", "torchmetrics", "lead", "jiwer", "lead"
    heading(f"update and compute, {SENTENCES:,} sentences, one thread", *columns)
    for label, name, function, batch in (
        ("CharErrorRate", "CharErrorRate", jiwer.cer, (preds, labels)),
        ("WordErrorRate", "WordErrorRate", jiwer.wer, (preds, labels)),
        (f"CharErrorRate, with one of {LONG:,} characters", "CharErrorRate", jiwer.cer, longer),
    ):
        if only not in label:
            continue
        results, calls = {}, {"ours": partial(scored, gm.METRICS[name](threads=1), *batch)}
        calls |= {"torchmetrics": partial(scored, getattr(text, name)(), *batch)} if label == name else {}
        calls["jiwer"] = partial(function, *batch[::-1])
        times = race({key: partial(_keep, results, key, call) for key, call in calls.items()}, seconds=2)
        if not np.allclose([*results.values()], results["ours"], rtol=1e-6):
            raise SystemExit(f"the results for {label} differ: {results}")
        peers = [times.get(key) for key in ("torchmetrics", "jiwer")]
        cells = [(duration(each), f"{each / times['ours']:.1f}x" if each else "") for each in peers]
        row(label, duration(times["ours"]), *cells[0], *cells[1])


def _keep(results, key, call):
    results[key] = call()


def exported():
    """The model, with the two files that Optimum would leave beside it."""
    from transformers import Wav2Vec2ForCTC

    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in "vocab.json", "preprocessor_config.json":
        shutil.copy(hf_hub_download(MODEL, name), FOLDER)
    if not (path := FOLDER / "model.onnx").exists():
        axes = {"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}}
        names = {"input_names": ["input_values"], "output_names": ["logits"], "dynamic_axes": axes}
        model = Wav2Vec2ForCTC.from_pretrained(MODEL, attn_implementation="eager").eval()
        torch.onnx.export(model, (torch.zeros(1, 16_000),), path, dynamo=False, **names)
    return path


def spoken(texts):
    """At 16 kHz, and with none of the voice's random variation."""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")))
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    for each in texts:
        clip = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(each, config)])
        yield resample_poly(clip, 16_000, voice.config.sample_rate).astype(np.float32)


def wav2vec2(random):
    """The peer is Hugging Face's processor around the same ONNX file, one clip a call, and then jiwer."""
    from transformers import Wav2Vec2Processor

    texts = [" ".join(random.choice(part) for part in (WHO, DID, WHAT, WHEN)) for _ in range(20)]
    model, clips = exported(), list(spoken(texts))
    padded = np.stack([np.pad(clip, (0, max(map(len, clips)) - len(clip))) for clip in clips])
    np.savez(data := FOLDER / "speech.npz", x=padded, lengths=[*map(len, clips)], text=texts)
    processor, session = Wav2Vec2Processor.from_pretrained(MODEL), ort.InferenceSession(model)
    heading(f"{MODEL}, {len(texts)} synthesised sentences", "clips", "wer", "jiwer's", "cer", "jiwer's")
    for label, rows, lengths in ("cut to their lengths", clips, "lengths"), ("padded", padded, "full"):
        feeds = (processor(clip, sampling_rate=16_000, return_tensors="np").input_values for clip in rows)
        heard = [processor.decode(session.run(None, {"input_values": x})[0][0].argmax(-1)) for x in feeds]
        theirs = [function([each.upper() for each in texts], heard) for function in (jiwer.wer, jiwer.cer)]
        report = gm.evaluate(model, data, task="ctc", classes=FOLDER / "vocab.json", lengths=lengths)
        ours = [report.to_dict()["metrics"][key] for key in ("wer", "cer")]
        if not np.allclose(ours, theirs, rtol=0, atol=1e-11):
            raise SystemExit(f"the error rates differ: {ours} and {theirs}")
        row(label, *(f"{value:.6f}" for pair in zip(ours, theirs, strict=True) for value in pair))


def main(seed=0, only=""):
    torch.set_num_threads(1)
    error_rates(np.random.default_rng(seed), only)
    if only in MODEL and find_spec("transformers") and find_spec("piper"):
        wav2vec2(np.random.default_rng(seed))
    elif only in MODEL:
        print(f"\n{MODEL} is left out: it needs `pip install transformers piper-tts`.")
