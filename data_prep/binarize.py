"""Write text in the memory-mapped format of `fairseq-preprocess`."""

import itertools
from pathlib import Path

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype

from .clean import windows
from .vocabulary import Vocabulary


def binarize(text: Path, vocabulary: Vocabulary, prefix: Path) -> np.ndarray:
    """Write PREFIX.bin and PREFIX.idx. Returns each line's length in tokens, its end mark included."""
    dtype, end = best_fitting_int_dtype(len(vocabulary.dictionary)), vocabulary.dictionary.eos()
    lengths = []
    with text.open(encoding="utf-8") as source, open(f"{prefix}.bin", "wb") as target:
        for lines in windows(source):
            encoded = vocabulary.encode([line.rstrip("\n") for line in lines])
            for numbers in encoded:
                numbers.append(end)
            target.write(np.fromiter(itertools.chain.from_iterable(encoded), dtype).tobytes())
            lengths.append(np.fromiter(map(len, encoded), np.int64))
    sizes = np.concatenate(lengths)
    with MMapIndexedDataset.Index.writer(f"{prefix}.idx", dtype) as index:
        index.write(sizes.tolist())
    return sizes
