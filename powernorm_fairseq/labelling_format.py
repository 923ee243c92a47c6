"""The files of a labelled data-bin, which `data_prep` writes and `--task labelling` reads.

Besides these two it has dict.txt for the labels, and the datasets SPLIT (labels) and SPLIT.features.
"""

DESCRIPTION = "labelling.json"
FEATURE_DICTIONARY = "dict.features.txt"
