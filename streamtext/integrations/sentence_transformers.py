"""The trainers of sentence-transformers, with pipes as their datasets.

For its other trainers and your own subclasses, use `with_pipes` from `integrations.transformers`.
"""

try:
    import sentence_transformers as library
except ModuleNotFoundError as error:
    raise ImportError(
        f"{__name__} needs pip install 'streamtext[sentence-transformers]'"
    ) from error

from ._trainer.sentences import EmbedderTakesPipes, RerankerTakesPipes

__all__ = ["CrossEncoderTrainer", "SentenceTransformerTrainer"]


class SentenceTransformerTrainer(EmbedderTakesPipes, library.SentenceTransformerTrainer):
    """It takes the batches of `contrastive_pipeline`, resumes exactly, and keeps the ranks even.

    Texts are cut at the model's `max_seq_length`, unless the pipe has a `max_length`. `loss` may be
    a dict by source. A kept "label" or "score" goes to the loss. A pipe of rows is batched and
    tokenized as a dataset would be. `loader_options` are as in the transformers `Trainer`.

    >>> import sentence_transformers as sbert
    >>> from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    >>> from streamtext.integrations.sentence_transformers import SentenceTransformerTrainer
    >>> model = sbert.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    >>> rows = st.from_iterable([{"query": "a", "answer": "b"}, {"query": "c", "answer": "d"}])
    >>> args = sbert.SentenceTransformerTrainingArguments("run", max_steps=2, save_strategy="no")
    >>> pipe = st.contrastive_pipeline(rows, model)
    >>> trainer = SentenceTransformerTrainer(model, args, pipe, loss=MultipleNegativesRankingLoss)
    >>> print("steps:", trainer.train().global_step)
    {...}
    steps: 2
    """


class CrossEncoderTrainer(RerankerTakesPipes, library.CrossEncoderTrainer):
    """The same for a reranker, with the scored or labelled pairs of `classification_pipeline`.

    A loss that needs more than a pair and its label, such as a list of documents, takes a pipe of
    rows.

    >>> import sentence_transformers as sbert
    >>> from streamtext.integrations.sentence_transformers import CrossEncoderTrainer
    >>> model = sbert.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    >>> rows = st.from_iterable([{"text": "a", "passage": "b", "label": 0.8}])
    >>> pipe = st.classification_pipeline(rows, model, pair="passage", task="regression")
    >>> args = sbert.CrossEncoderTrainingArguments("run", max_steps=2, save_strategy="no")
    >>> print("steps:", CrossEncoderTrainer(model, args, pipe).train().global_step)
    {...}
    steps: 2
    """
