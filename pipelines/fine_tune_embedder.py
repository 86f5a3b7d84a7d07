"""Fine-tune an embedder on pairs, such as questions and passages. Run it again to resume.

python pipelines/fine_tune_embedder.py pairs.jsonl embedder --held-out other_pairs.jsonl
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sentence_transformers import SentenceTransformer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers.trainer_utils import get_last_checkpoint

import streamtext as st
from streamtext.integrations.sentence_transformers import SentenceTransformerTrainer


def train(model: SentenceTransformer, args: argparse.Namespace) -> None:
    prompts = {role: model.prompts.get(role) or "" for role in ("query", "document")}
    pipe = st.contrastive_pipeline(
        args.data, model, columns=args.columns, prompts=prompts, batch_size=args.batch_size
    )
    arguments = SentenceTransformerTrainingArguments(
        str(args.folder),
        num_train_epochs=args.epochs,
        learning_rate=args.learning_rate,
        warmup_steps=0.1,
        save_total_limit=1,
        report_to="none",
    )
    loss = MultipleNegativesRankingLoss(model)
    trainer = SentenceTransformerTrainer(model, arguments, train_dataset=pipe, loss=loss)
    trainer.train(get_last_checkpoint(args.folder) if args.folder.exists() else None)
    trainer.save_model()


def score(model: SentenceTransformer, args: argparse.Namespace) -> str:
    """Each held-out question is looked up among all the held-out passages."""
    question, passage = args.columns[:2]
    rows = {str(n): row for n, row in enumerate(st.read_jsonl(args.held_out))}
    passages = {row[passage]: row[passage] for row in rows.values()}
    questions = {name: row[question] for name, row in rows.items()}
    answers = {name: {row[passage]} for name, row in rows.items()}
    scores = InformationRetrievalEvaluator(questions, passages, answers)(model)
    prefix = model.similarity_fn_name
    return f"nDCG@10 {scores[f'{prefix}_ndcg@10']:.3f}, top 1 {scores[f'{prefix}_accuracy@1']:.1%}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="files of pairs, in any format")
    parser.add_argument("folder", type=Path, help="for the checkpoints and the model")
    parser.add_argument("--held-out", help="JSON Lines of pairs, to score before and after")
    parser.add_argument("--columns", nargs="+", default=["question", "context"])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-length", type=int, help="by default, the model's")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    args = parser.parse_args(argv)
    model = SentenceTransformer(args.model)
    model.max_seq_length = args.max_length or model.max_seq_length
    if args.held_out:
        print("before:", score(model, args))
    train(model, args)
    if args.held_out:
        print("after:", score(model, args))


if __name__ == "__main__":
    main()
