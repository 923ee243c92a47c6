"""One class for each kind of task. Each takes raw texts, and gives a result for each, in their order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.dataclass.configs import GenerationConfig
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..checkpoints.replay import Loaded
from ..data_prep.clean import windows
from ..data_prep.new_text import Codec, numbers_of
from ..errors import UserError
from ..plugin.labelling import both_ends

BATCH_TOKENS, BATCH_ROWS = 4096, 512
WINDOW = 4000  # lines that are sorted by length together, and then given out
LONG_LINE = 100  # tokens. The usual limit of 200 on a translation could cut that of a longer line short
MAX_LOGITS = 2**26  # in a language model's batch

Work = Callable[[list[Tensor]], Iterable[Any]]


class TrainedModel:
    does: str

    def __init__(self, loaded: Loaded, codec: Codec, settings: dict[str, Any]) -> None:
        self.model, self.cfg, self.task = loaded
        self.codec, self.settings, self.device = codec, settings, next(self.model.parameters()).device
        self.model.eval().prepare_for_inference_(self.cfg)

    def __getattr__(self, name: str) -> Any:
        hint = f": this run's model can {self.does}" if name in ("translate", "score", "label") else ""
        raise AttributeError(f"A {type(self).__name__} has no {name}{hint}.")

    @torch.no_grad()
    def _in_batches(
        self, rows: list[Tensor], work: Work, tokens: int, on_done: Callable[[int], Any] = int
    ) -> list[Any]:
        """Rows of like length go together. The result for an empty one is None."""
        batches: list[list[int]] = []
        for number in sorted((n for n, row in enumerate(rows) if len(row)), key=lambda n: len(rows[n])):
            if not batches or len(batches[-1]) == BATCH_ROWS or (len(batches[-1]) + 1) * len(rows[number]) > tokens:
                batches.append([])
            batches[-1].append(number)
        found: dict[int, Any] = {}
        for batch in batches:
            found |= zip(batch, work([rows[number].to(self.device) for number in batch]), strict=True)
            on_done(len(batch))
        return [found.get(number) for number in range(len(rows))]


class Translator(TrainedModel):
    does = "translate(texts)"

    def translate(self, texts: Iterable[str]) -> list[str]:
        return [line for lines in self.stream(texts) for line in lines]

    def stream(
        self, texts: Iterable[str], window: int = WINDOW, on_done: Callable[[int], Any] = int
    ) -> Iterator[list[str]]:
        """The translations of so many texts at a time, with the run's own search settings.

        `on_done` is told the size of each finished batch.
        """
        search = {key.partition(".")[2]: value for key, value in self.settings.items() if key.startswith("generation.")}
        generator = self.task.build_generator([self.model], usual := GenerationConfig(**search))
        source, target = self.task.source_dictionary, self.task.target_dictionary

        def translated(rows: list[Tensor]) -> Iterator[str]:
            tokens = collate_tokens(rows, source.pad(), left_pad=self.cfg.task.left_pad_source)
            generator.max_len_b = max(usual.max_len_b, 2 * tokens.shape[1] if tokens.shape[1] > LONG_LINE else 0)
            sample = {"net_input": {"src_tokens": tokens, "src_lengths": tokens.ne(source.pad()).sum(1)}}
            for best, *_ in self.task.inference_step(generator, [self.model], sample):
                numbers = (number for number in best["tokens"].tolist() if number not in (target.eos(), target.bos()))
                yield self.codec.restored([target[number] for number in numbers])

        for lines in windows(enumerate(_checked(texts), 1), window):
            rows = [numbers_of(source, self.codec.tokens(line)) for _, line in lines]
            for (number, _), row in zip(lines, rows, strict=True):
                _refuse_if_long(number, len(row), self.model.encoder.max_positions() - 1)
            ended = [torch.tensor(row + [source.eos()] * bool(row)) for row in rows]
            yield [line or "" for line in self._in_batches(ended, translated, BATCH_TOKENS, on_done)]


class Score(NamedTuple):
    log_probability: float  # natural, of the text and its end mark
    tokens: int  # the end mark included
    unknown: int  # how many of them were scored as <unk>

    @property
    def perplexity(self) -> float:
        return math.exp(-self.log_probability / self.tokens)


class LanguageModel(TrainedModel):
    does = "score(texts)"

    def score(self, texts: Iterable[str]) -> list[Score]:
        """Each text on its own, as the start of a line. A long one is cut into blocks, as the corpus was."""
        words, length, found = self.task.target_dictionary, self.cfg.task.tokens_per_sample, []
        for lines in windows(_checked(texts), WINDOW):
            rows = [
                torch.tensor([words.eos(), *numbers_of(words, self.codec.tokens(line)), words.eos()]) for line in lines
            ]
            blocks = [row.unfold(0, 2, 1).split(length) for row in rows]  # each [T, 2]: an input and its target
            size = min(BATCH_TOKENS, MAX_LOGITS // len(words))
            sums = iter(self._in_batches([block for own in blocks for block in own], self._sums, size))
            for row, own in zip(rows, blocks, strict=True):
                found.append(Score(sum(next(sums) for _ in own), len(row) - 1, int(row.eq(words.unk()).sum())))
        return found

    def _sums(self, blocks: list[Tensor]) -> list[float]:
        words, skipped = self.task.target_dictionary, int(self.cfg.task.add_bos_token)
        pairs = torch.nn.functional.pad(pad_sequence(blocks, True, words.pad()), (0, 0, skipped, 0), value=words.bos())
        inputs, target = (each.contiguous() for each in pairs.unbind(2))  # [B, T]
        lprobs = self.model.get_normalized_probs(self.model(inputs), True, {"target": target})  # [B, T, V]
        own = lprobs.gather(2, target[:, :, None])[:, :, 0].masked_fill(target.eq(words.pad()), 0)
        return own[:, skipped:].sum(1).tolist()


class _Labeller(TrainedModel):
    does = "label(texts)"

    def _labels(self, rows: list[Tensor]) -> list[list[str] | None]:
        """rows: each [T, K]"""
        labels = self.task.labels

        def labelled(batch: list[Tensor]) -> list[list[str]]:
            best = self.model(pad_sequence(batch, True, labels.pad()))[:, :, labels.nspecial :].argmax(2)  # [B, 1 or T]
            return [[labels[labels.nspecial + number] for number in row] for row in best.tolist()]

        return self._in_batches(rows, labelled, BATCH_TOKENS)

    def _row(self, features: list[str]) -> Tensor:
        numbers = torch.tensor(numbers_of(self.task.features, features), dtype=torch.long)
        return numbers.view(-1, self.task.features_in_a_word)


class Classifier(_Labeller):
    def label(self, texts: Iterable[str]) -> list[str]:
        """Of a long text, only the start and the end are read, as in training."""
        whole = (self._row(self.codec.features_of_text(text)) for text in _checked(texts))
        rows = [both_ends(row, self.cfg.task.max_words) for row in whole]
        return [labels[0] for labels in self._labels(rows) if labels]


class Tagger(_Labeller):
    def label(self, texts: Iterable[str | Sequence[str]]) -> list[list[tuple[str, str]]]:
        """Each word with its tag. A text is a sentence, or a list of its words."""
        sentences = [self.codec.words(text) for text in _checked(texts, (str, list, tuple))]
        for number, words in enumerate(sentences, 1):
            _refuse_if_long(number, len(words), self.model.max_positions())
        tags = self._labels([self._row(self.codec.features_of_words(words)) for words in sentences])
        return [list(zip(words, own or [], strict=False)) for words, own in zip(sentences, tags, strict=True)]


def _checked(texts: Iterable[Any], kinds: tuple[type, ...] = (str,)) -> Iterator[Any]:
    if isinstance(texts, (str, bytes)):
        raise TypeError("Give a list of texts, even if there is only one.")
    for number, text in enumerate(texts, 1):
        if not isinstance(text, kinds):
            raise TypeError(f"Text {number:,} is a {type(text).__name__}, not a str.")
        yield text


def _refuse_if_long(number: int, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise UserError(f"Line {number:,} has {tokens:,} tokens, over the model's limit of {limit:,}: split it.")
