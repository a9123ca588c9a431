"""A sentence, and a list of answers."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from emma.cells.values import Names, Notation, clean, json_list, parse_list
from emma.errors import CaptureError, PredictionSchemaError
from emma.metrics.base import Array, as_array
from emma.metrics.captions import FactF1, tokenize
from emma.metrics.classification import ExactMatch, as_list
from emma.targets.base import (
    PADDING,
    BoundTask,
    Learner,
    ProbeScenes,
    Target,
    cross_entropy,
    known_class,
    padded_codes,
)

if TYPE_CHECKING:
    from torch import Tensor


def _indices(values: Any) -> Array | None:
    """Indices, from indices or logits; None for text."""
    first = values[0] if len(values) else ""
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, str) or (numbers := as_array(values)).dtype.kind not in "iuf":
        return None
    return numbers.argmax(axis=-1) if numbers.dtype.kind == "f" else numbers


def _as_json(cells: Any) -> Array:
    return np.array([cell if isinstance(cell, str) else json.dumps(as_list(cell)) for cell in cells], object)


def _names(task: BoundTask, codes: Array) -> list[list[str]]:
    return [[task.classes[code] for code in row if code != PADDING] for row in codes.tolist()]


@lru_cache(maxsize=1 << 14)
def _sentences(cell: str) -> list[list[str]]:
    """The words of each sentence in a JSON list. Every fold asks for most of them again."""
    return [tokenize(text) for text in as_list(cell)]


def bags_of_words(cells: Array, words: list[str]) -> Array:
    """Which of `words` each prompt of each JSON list in `cells` has: shape (scenes, prompts, words)."""
    scenes, numbers = [as_list(cell or "[]") for cell in cells], {"": 0}
    width = max(map(len, scenes))
    codes = [
        [numbers.setdefault(text, len(numbers)) for text in own + [""] * (width - len(own))] for own in scenes
    ]
    bags = [[word in own for word in words] for own in (set(tokenize(text)) for text in numbers)]
    return np.array(bags, np.uint8)[np.array(codes, int)]


def _by_question(prompts: Array) -> dict[bytes, tuple[Array, ...]]:
    """For each distinct bag of words in `prompts`: the scenes that ask it, and at which of their places."""
    scenes, places = np.nonzero(prompts.any(-1))
    bags = prompts[scenes, places].view(f"V{prompts.shape[-1] * prompts.itemsize}").ravel()
    questions, codes = np.unique(bags, return_inverse=True)
    return {bytes(bag): (scenes[codes == code], places[codes == code]) for code, bag in enumerate(questions)}


class _Words(Target):
    """A label is a JSON list."""

    scenes_per_shot = 10

    def typed(self, text: str, name: str, where: str) -> Any:
        if not text.startswith(("[", "array([")):
            return [text]
        if (items := parse_list(text)) is None:
            raise CaptureError(f'{where}: {name} is not a valid JSON list, such as ["yes", "two"].')
        return items

    def shown(self, cell: Any) -> Any:
        return json_list(cell) or cell


class TextTarget(_Words):
    """A label lists reference sentences, and a prediction is one sentence."""

    name = "text"
    metric = FactF1
    head = "CaptionHead"
    head_family = "captions"
    output = "rows of {} logits, one per word, and may add one for the end"

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"vocab_size": task.size}

    def targets(self, task: BoundTask, references: Array) -> Array:
        """Shape (scenes, references, words), with room for the end mark."""
        scenes = [_sentences(cell) for cell in _as_json(references)]
        width = 1 + max(len(words) for sentences in scenes for words in sentences)
        count = min(map(len, scenes))
        rows = [words for sentences in scenes for words in sentences[:count]]
        return padded_codes(task, rows, width).reshape(len(scenes), count, width)

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        texts = (
            "".join(f" {word}" if word[0].isalnum() else word for word in words)
            for words in _names(task, decisions)
        )
        return np.array([text.strip() for text in texts], object)

    def comparable(self, task: BoundTask, predictions: Any, references: Any) -> tuple[Any, Any]:
        def texts(values: Any) -> Array:
            if (codes := _indices(values)) is None:
                return _as_json(values)
            if not task.classes:
                raise PredictionSchemaError(
                    f"Bind {task.spec.id} to a release to score indices of its words."
                )
            return task.cells(codes[:, 0] if codes.ndim == 3 else codes)

        return texts(predictions), texts(references)

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        known = set(task.classes)
        rows = [[word for word in tokenize(cell) if word in known] for cell in cells]
        return padded_codes(task, rows, 1 + max(map(len, rows)))

    def perfect(self, references: Array) -> Array:
        return np.array([as_list(cell)[0] for cell in references], object)

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        """The training caption whose words are nearest to those that the head expects."""
        captions = targets[:, 0]
        bags = np.zeros((len(captions), captions.max() + 2))
        np.add.at(bags, (np.arange(len(captions))[:, None], captions), captions != PADDING)
        expected, lengths = head.regress(training.features, bags, queries.features), (bags**2).sum(axis=1)
        blocks = np.array_split(expected, len(expected) // 256 + 1)
        return captions[np.concatenate([(lengths - 2 * block @ bags.T).argmin(axis=1) for block in blocks])]

    def fits(self, shape: tuple[int, ...], size: int) -> bool:
        return len(shape) == 2 and shape[1] in (size, size + 1)

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        words = targets[:, 0, : outputs.shape[1]]
        is_end = (words == PADDING) & (outputs.shape[2] > size)
        return cross_entropy(outputs[:, : words.shape[1]], words.where(~is_end, size))

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        words = outputs.argmax(-1)
        return words.where((words == size).cumsum(1) == 0, PADDING)


class ListTarget(_Words):
    """A label and a prediction list one answer for each of the scene's prompts."""

    name = "list"
    metric = ExactMatch
    head = "QAHead"
    head_family = "answers"

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"vocab_size": task.size, "question_dim": len(task.prompt_words)}

    def targets(self, task: BoundTask, references: Array) -> Array:
        return padded_codes(task, [as_list(cell) for cell in references])

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        return np.array([json.dumps(answers) for answers in _names(task, decisions)], object)

    def parsed(self, cell: Any) -> Any:
        return json_list(cell)

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        if (answers := parse_list(text)) is None:
            raise ValueError('is not a list of answers, such as ["yes", "two"].')
        return json.dumps([known_class(clean(str(answer)), task, notation, classes) for answer in answers])

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        answers = json_list(cell)
        is_known = answers is not None and all(answer in task.classes for answer in answers)
        return None if is_known else "not a list of known answers"

    def comparable(self, task: BoundTask, predictions: Any, references: Any) -> tuple[Any, Any]:
        def lists(values: Any) -> Array:
            if (codes := _indices(values)) is None:
                return _as_json([cell if str(cell).startswith("[") else [cell] for cell in values])
            rows = codes.reshape(len(codes), -1)
            return task.cells(rows) if task.classes else _as_json([row[row != PADDING] for row in rows])

        return lists(predictions), lists(references)

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        """One classifier for each question. A question that was never asked gets the commonest answer."""
        assert training.prompts is not None and queries.prompts is not None
        commonest = np.bincount(targets[targets != PADDING]).argmax()
        answers = np.where(queries.prompts.any(-1), commonest, PADDING)
        asked = _by_question(training.prompts)
        for question, (scenes, places) in _by_question(queries.prompts).items():
            if question in asked:
                features, given = training.features[asked[question][0]], targets[asked[question]]
                ranked = head.rank(features, given, np.ones(len(given)), queries.features[scenes])
                answers[scenes, places] = ranked[:, 0]
        return answers

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        assert prompts is not None
        return outputs.argmax(-1).where(prompts.bool().any(-1), PADDING)
