"""Fine-tune a cross-encoder on exported training rows, and report the change on the test split, whatever it is.

python eval/finetune.py SUBSET [SUBSET ...] --allow-test-questions

The training settings are fixed, and nothing is chosen on the test split. The intervals are over traces, for one seed.
"""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import datasets
import pandas as pd
from sentence_transformers.cross_encoder import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments
from sentence_transformers.cross_encoder.losses import MultipleNegativesRankingLoss

import asq_datasets as asq
from asq_datasets.display import render

K = 3
TRAINING_TOKENS = 128  # Enough for a passage's opening, and few enough to train on a CPU in minutes.


def training_rows(subsets: list[asq.Traces], work: Path, allow_test_questions: bool) -> datasets.Dataset:
    folders = [work / f"rows-{number}" for number in range(len(subsets))]
    for traces, folder in zip(subsets, folders, strict=True):
        asq.export(traces, folder, to="training", allow_test_questions=allow_test_questions)
    return datasets.Dataset.from_json([str(folder / "train.jsonl") for folder in folders], cache_dir=str(work))


def train(name: str, rows: datasets.Dataset, out: Path, seed: int) -> None:
    model = CrossEncoder(name)
    whole, model.max_seq_length = model.max_seq_length, TRAINING_TOKENS
    settings = CrossEncoderTrainingArguments(
        str(out),
        num_train_epochs=1,
        per_device_train_batch_size=8,
        learning_rate=2e-5,
        warmup_steps=0.1,
        seed=seed,
        use_cpu=model.device.type == "cpu",
        save_strategy="no",
        report_to="none",
    )
    # A softmax over the logits of a row's positive, its hard negatives and one text from another row.
    loss = MultipleNegativesRankingLoss(model, num_negatives=1, scale=1, activation_fn=None)
    with redirect_stdout(sys.stderr):
        CrossEncoderTrainer(model, settings, rows, loss=loss).train()
    model.max_seq_length = whole  # Before and after must read the same text.
    model.save_pretrained(str(out))


def held_out_change(traces: asq.Traces, before: str, after: str, depth: int) -> pd.DataFrame:
    pipelines = {
        name: asq.pipeline("cross-encoder", traces.collection, model=model, depth=depth)
        for name, model in (("before", before), ("after", after))
    }
    report = asq.replay(traces.split("test"), pipelines, k=K, measures=[asq.EvidenceRecall, f"nDCG@{K}"])
    change = report.compare("before").query("pipeline == 'after'").set_index("measure")[["delta", "low", "high"]]
    means = report.summary.loc[list(pipelines), change.index].T
    return means.join(change).assign(traces=len(report.traces))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subsets", nargs="+", metavar="SUBSET")
    parser.add_argument("--model", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--depth", type=int, default=10, help="BM25 results to re-rank (default: 10)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--allow-test-questions", action="store_true", help="as in asq export")
    args = parser.parse_args()
    subsets = [asq.load(subset) for subset in args.subsets]
    with tempfile.TemporaryDirectory() as scratch:
        rows, tuned = training_rows(subsets, Path(scratch), args.allow_test_questions), Path(scratch, "tuned")
        train(args.model, rows, tuned, args.seed)
        tables = {traces.name: held_out_change(traces, args.model, str(tuned), args.depth) for traces in subsets}
    print(f"{args.model} over BM25's top {args.depth}, after one epoch on {len(rows):,} rows. Test split, k={K}:\n")
    print(render(pd.concat(tables, names=["subset", "measure"]), "markdown"))


if __name__ == "__main__":
    try:
        main()
    except asq.AsqError as error:
        sys.exit(str(error))
